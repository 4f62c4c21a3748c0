/* fork() while another thread is inside a session. That thread is held still by a callback, so each
 * test forks at known places, and also shows that fork() does not wait for it. */
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "restless_models.h"
#include "scratch_folder.h"
#include "served_model.h"

static sem_t has_stopped, may_go_on;
static _Atomic int allocations_until_pause = -1;
static _Atomic bool has_paused;

static void pause_for_the_fork(void) {
    has_paused = true;
    sem_post(&has_stopped);
    sem_wait(&may_go_on);
}

static void *allocate_or_pause(void *context, size_t bytes, size_t alignment) {
    if (allocations_until_pause-- == 0) pause_for_the_fork();
    return counted_allocate(context, bytes, alignment);
}

static counter count = {INT64_MAX};
static const tsm_allocator pausing = {allocate_or_pause, counted_release, &count};

typedef bool action(void *handle);

typedef struct {
    action *act;
    void *handle;
    bool is_right;
} errand;

static void *run_errand(void *untyped) {
    errand *self = untyped;
    self->is_right = self->act(self->handle);
    allocations_until_pause = -1;
    if (!has_paused) sem_post(&has_stopped);
    return NULL;
}

static bool holds_in_a_child(action *act, void *handle) {
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        alarm(60);
        _exit(!act(handle));
    }
    int status;
    return waitpid(child, &status, 0) == child && status == 0;
}

/* Forks when `in_thread` pauses, or else when it ends. Gives whether it paused. */
static bool fork_during(action *in_thread, action *in_child, void *handle, int allocations) {
    errand other = {in_thread, handle};
    pthread_t thread;
    has_paused = false;
    allocations_until_pause = allocations;
    REQUIRE(!pthread_create(&thread, NULL, run_errand, &other));
    sem_wait(&has_stopped);
    CHECK(holds_in_a_child(in_child, handle));
    if (has_paused) sem_post(&may_go_on);
    CHECK(!pthread_join(thread, NULL) && other.is_right);
    return has_paused;
}

/* ---- Planning and compiling ---- */

static bool runs(void *session) { return run(session, 9, 2) == TSM_OK; }

static bool runs_and_closes(void *session) {
    bool is_right =
        statistics_of(session).plans_built > 0 && runs(session) && gives_the_curve(session, 5);
    tsm_session_close(session);
    return is_right;
}

static void fork_at_each_allocation(tsm_options options, action *in_thread, action *in_child) {
    options.size = sizeof options;
    options.allocator = &pausing;
    bool was_inside = true;
    for (int allocations = 0; was_inside; allocations++) {
        tsm_session *session;
        REQUIRE(tsm_session_create(model, &options, &session, NULL) == TSM_OK);
        CHECK(gives_the_curve(session, 5));
        was_inside = fork_during(in_thread, in_child, session, allocations);
        CHECK(was_inside || allocations > 5);
        tsm_session_close(session);
        CHECK(count.live == 0);
    }
}

static void a_child_plans_for_itself(void) {
    fork_at_each_allocation((tsm_options){.plan_cache_capacity = 1}, runs, runs_and_closes);
}

static bool compiles(void *session) {
    return tsm_session_compile(session, NULL) == TSM_OK && statistics_of(session).loops_compiled &&
           gives_the_curve(session, 5);
}

static void a_child_compiles_for_itself(void) {
    fork_at_each_allocation((tsm_options){0}, compiles, compiles);
}

/* ---- State ---- */

static bool updates_once(void *session) {
    bool had_ended = state_was_updated(session, 1);
    return runs(session) && state_was_updated(session, had_ended ? 2 : 1);
}

static void variables_are_whole_until_a_run_begins_to_write(void) {
    /* Nothing is allocated after the outputs, so no pause comes during the writing. */
    tsm_options options = {sizeof options, .allocator = &pausing,
                           .variables = &(tsm_variable){"state", "next"}, .variable_count = 1};
    for (int allocations = 0, was_inside = 1; was_inside; allocations += 7) {
        tsm_session *session;
        REQUIRE(tsm_session_create(model, &options, &session, NULL) == TSM_OK);
        was_inside = fork_during(runs, updates_once, session, allocations);
        tsm_session_close(session);
    }
}

static int pause_and_stop(void *unused) {
    (void)unused;
    pause_for_the_fork();
    return 1;
}

static tsm_status double_for_ever(tsm_session *session, tsm_error *error) {
    float x = 1, y;
    tsm_tensor input = {NULL, TSM_FLOAT32, .data = &x}, output = {NULL, TSM_FLOAT32, .data = &y};
    return tsm_session_run(session, &input, 1, &output, 1, error);
}

static bool is_cancelled(void *session) { return double_for_ever(session, NULL) == TSM_CANCELLED; }

static bool refuses_its_variables(void *session) {
    tsm_error error;
    tsm_tensor kept = {"kept"};
    bool refuses = double_for_ever(session, &error) == TSM_INVALID_ARGUMENT &&
                   strstr(error.message, "forked") &&
                   tsm_session_get_variable(session, &kept, NULL) == TSM_INVALID_ARGUMENT;
    tsm_session_close(session);
    return refuses;
}

static void half_changed_variables_are_refused(void) {
    tsm_model *endless = make_endless_doubler();
    tsm_options options = {sizeof options, .variables = &(tsm_variable){"kept", "x"},
                           .variable_count = 1, .watcher = {pause_and_stop}};
    tsm_session *session;
    REQUIRE(tsm_session_create(endless, &options, &session, NULL) == TSM_OK);
    CHECK(fork_during(is_cancelled, refuses_its_variables, session, -1));
    CHECK(tsm_session_set_variable(session, &(tsm_tensor){"kept", TSM_FLOAT32, .data = inputs},
                                   NULL) == TSM_OK);
    tsm_session_close(session);
    tsm_model_close(endless);
}

static const tsm_tensor batch = {NULL, TSM_FLOAT32, 2, {2, WIDTH}, inputs};

static bool steps(void *trainer) {
    return tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, NULL) == TSM_OK;
}

static bool refuses_to_step(void *trainer) {
    tsm_error error;
    bool refuses = tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, &error) != TSM_OK &&
                   strstr(error.message, "forked");
    tsm_trainer_close(trainer);
    return refuses;
}

static void a_trainer_serves_a_child_unless_it_was_in_a_step(void) {
    tsm_trainer *trainer = make_trainer(&pausing);
    CHECK(fork_during(steps, refuses_to_step, trainer, 3));
    CHECK(holds_in_a_child(steps, trainer));
    CHECK(steps_of(trainer) == 1);
    tsm_trainer_close(trainer);
}

int main(void) {
    alarm(600); /* A deadlock becomes a failure. */
    make_scratch();
    build_model();
    REQUIRE(!sem_init(&has_stopped, 0, 0) && !sem_init(&may_go_on, 0, 0));
    /* Otherwise each fork before the first compile has ended would start another compiler. */
    tsm_session *session;
    REQUIRE(tsm_session_create(model, NULL, &session, NULL) == TSM_OK);
    CHECK(gives_the_curve(session, 5) && compiles(session));
    tsm_session_close(session);

    RUN(a_child_plans_for_itself);
    RUN(a_child_compiles_for_itself);
    RUN(variables_are_whole_until_a_run_begins_to_write);
    RUN(half_changed_variables_are_refused);
    RUN(a_trainer_serves_a_child_unless_it_was_in_a_step);
    tsm_model_close(model);
    remove_scratch();
    return finish();
}
