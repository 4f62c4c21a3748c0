/* Eight threads on one session. `make test-threads` runs this under ThreadSanitizer. */
#include <pthread.h>
#include <unistd.h>

#include "restless_models.h"
#include "scratch_folder.h"
#include "served_model.h"

enum { THREADS = 8, TURNS = 20 };

/* One turn of a thread's work, which gives whether all was right. */
typedef bool turn(void *shared, uint64_t *seed);

typedef struct {
    turn *take_turn;
    void *shared;
    uint64_t seed;
    bool has_failed;
} worker;

static void *work(void *untyped) {
    worker *self = untyped;
    for (int i = 0; i < TURNS; i++) self->has_failed |= !self->take_turn(self->shared, &self->seed);
    return NULL;
}

static bool all_threads(turn *take_turn, void *shared) {
    pthread_t threads[THREADS];
    worker workers[THREADS];
    bool is_right = true;
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){take_turn, shared, (uint64_t)i};
        REQUIRE(!pthread_create(&threads[i], NULL, work, &workers[i]));
    }
    for (int i = 0; i < THREADS; i++) {
        is_right &= !pthread_join(threads[i], NULL) && !workers[i].has_failed;
    }
    return is_right;
}

static bool run_any_shape(void *session, uint64_t *seed) {
    return run(session, (int)random_between(seed, 0, 9) * 10, 2) == TSM_OK;
}

static bool profiles(tsm_session *session) {
    tsm_tensor x = {NULL, TSM_FLOAT32, 2, {3, WIDTH}, inputs};
    char *json;
    bool is_right = tsm_session_profile(session, &x, 1, 2, &json, NULL) == TSM_OK;
    tsm_free(json);
    return is_right;
}

static bool do_anything(void *session, uint64_t *seed) {
    switch (random_between(seed, 0, 7)) {
    case 0: return profiles(session);
    case 1: return tsm_session_set_seed(session, *seed), tsm_session_cancel(session), true;
    case 2: return run_any_shape(session, seed);
    default: return gives_the_curve(session, MOST_ROWS - (int)random_between(seed, 0, 5));
    }
}

/* The first turn lasts until the machine code has been swapped in. */
static bool outlast_the_compiler(void *session, uint64_t *seed) {
    bool is_right = do_anything(session, seed);
    while (is_right && !statistics_of(session).loops_compiled) {
        is_right = do_anything(session, seed);
        if (statistics_of(session).compiler_starts) usleep(20000); /* It needs a core too. */
    }
    return is_right;
}

static void shapes_change_and_plans_are_evicted_while_loops_are_compiled(void) {
    tsm_options options = {sizeof options, .threads = 3, .plan_cache_capacity = 3};
    tsm_session *session;
    REQUIRE(tsm_session_create(model, &options, &session, NULL) == TSM_OK);
    CHECK(all_threads(outlast_the_compiler, session));
    tsm_statistics statistics = statistics_of(session);
    CHECK(statistics.compiler_starts > 0 && statistics.plans_built > 10 * statistics.plans_cached);
    tsm_session_close(session);
}

static void no_update_of_a_variable_is_lost(void) {
    tsm_session *session;
    REQUIRE(open_session(NULL, 3, 1, &session) == TSM_OK);
    CHECK(all_threads(run_any_shape, session));
    CHECK(state_was_updated(session, THREADS * TURNS));
    tsm_session_close(session);
}

static bool grow_from_any_start(void *session, uint64_t *seed) {
    int iterations = (int)random_between(seed, 1, 4);
    float start = (float)(16 >> iterations);
    tsm_tensor x = {NULL, TSM_FLOAT32, 1, {1}, &start}, sums = {0};
    bool is_right = tsm_session_run(session, &x, 1, &sums, 1, NULL) == TSM_OK &&
                    sums.shape[0] == iterations && ((float *)sums.data)[iterations - 1] == 16;
    tsm_free(sums.data);
    return is_right;
}

static void the_plans_of_a_growing_loop_are_shared(void) {
    tsm_model *grower = make_grower();
    tsm_options options = {sizeof options, .plan_cache_capacity = 2};
    tsm_session *session;
    REQUIRE(tsm_session_create(grower, &options, &session, NULL) == TSM_OK);
    CHECK(all_threads(grow_from_any_start, session));
    tsm_session_close(session);
    tsm_model_close(grower);
}

static bool open_run_and_close(void *unused, uint64_t *seed) {
    (void)unused;
    tsm_session *session;
    bool is_right =
        tsm_session_create(model, NULL, &session, NULL) == TSM_OK && run_any_shape(session, seed);
    tsm_session_close(session);
    return is_right;
}

static void sessions_share_a_model(void) { CHECK(all_threads(open_run_and_close, NULL)); }

static bool train_and_evaluate(void *trainer, uint64_t *seed) {
    tsm_tensor x = {NULL, TSM_FLOAT32, 2, {random_between(seed, 1, 3), WIDTH}, inputs}, y = {0};
    bool is_right = tsm_trainer_step(trainer, &x, 1, NULL, 0, NULL, NULL) == TSM_OK &&
                    tsm_trainer_evaluate(trainer, &x, 1, &y, 1, NULL) == TSM_OK;
    tsm_free(y.data);
    return is_right;
}

static void no_training_step_is_lost(void) {
    tsm_trainer *trainer = make_trainer(NULL);
    CHECK(all_threads(train_and_evaluate, trainer));
    CHECK(steps_of(trainer) == (uint64_t)THREADS * TURNS);
    tsm_trainer_close(trainer);
}

int main(void) {
    alarm(600); /* A deadlock becomes a failure. */
    make_scratch();
    build_model();
    RUN(shapes_change_and_plans_are_evicted_while_loops_are_compiled);
    RUN(no_update_of_a_variable_is_lost);
    RUN(the_plans_of_a_growing_loop_are_shared);
    RUN(sessions_share_a_model);
    RUN(no_training_step_is_lost);
    tsm_model_close(model);
    remove_scratch();
    return finish();
}
