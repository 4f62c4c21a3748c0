#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/pool.h"
#include "check.h"

enum { MOST_TASKS = 200 };

/* `runs` and `busy` are plain memory, so that ThreadSanitizer judges the pool's ordering. */
typedef struct {
    int threads;
    int runs[MOST_TASKS];
    bool busy[TSM_MAX_THREADS];
    atomic_bool broken;
} tally;

static void count_run(void *context, int64_t index, int worker) {
    tally *job = context;
    volatile bool *busy = &job->busy[worker];
    if (worker >= job->threads || *busy) job->broken = true;
    *busy = true;
    job->runs[index]++;
    *busy = false;
}

static bool runs_each_task_once(int threads, int count) {
    tally job = {.threads = threads};
    tsm_parallel(threads, count, count_run, &job);
    for (int i = 0; i < MOST_TASKS; i++) job.broken |= job.runs[i] != (i < count);
    return !job.broken;
}

static void *run_many_jobs(void *failed) {
    uint64_t seed = 1;
    for (int i = 0; i < 3000; i++) {
        int threads = (int)random_between(&seed, 1, 6);
        int count = (int)random_between(&seed, 0, MOST_TASKS);
        if (!runs_each_task_once(threads, count)) *(bool *)failed = true;
    }
    return NULL;
}

static void callers_share_the_pool(void) {
    pthread_t others[2];
    bool failed[3] = {0};
    run_many_jobs(&failed[2]);
    for (int i = 0; i < 2; i++)
        REQUIRE(!pthread_create(&others[i], NULL, run_many_jobs, failed + i));
    for (int i = 0; i < 2; i++) pthread_join(others[i], NULL);
    CHECK(!failed[0] && !failed[1] && !failed[2]);
}

static void start_inner_job(void *context, int64_t index, int worker) {
    (void)worker;
    ((bool *)context)[index] = runs_each_task_once(3, 50);
}

static void a_task_may_start_a_job(void) {
    bool held[4] = {0};
    tsm_parallel(4, 4, start_inner_job, held);
    CHECK(held[0] && held[1] && held[2] && held[3]);
}

enum { GUESTS = 4 };

typedef struct {
    atomic_int arrived;
    int worker[GUESTS];
    bool blocks_interrupt[GUESTS];
    float third[GUESTS];
} meeting;

/* No task ends until all have begun, so each runs on a thread of its own. */
static void meet(void *context, int64_t index, int worker) {
    meeting *all = context;
    all->arrived++;
    while (all->arrived < GUESTS) sched_yield();
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    volatile float one = 1;
    all->worker[index] = worker;
    all->blocks_interrupt[index] = sigismember(&mask, SIGINT);
    all->third[index] = one / 3;
}

static void sleeping_workers_wake_to_their_own_shares(void) {
    for (int round = 0; round < 20; round++) {
        meeting all = {0};
        tsm_parallel(GUESTS, GUESTS, meet, &all);
        for (int i = 0; i < GUESTS; i++) {
            CHECK(all.worker[i] == i);
            CHECK(all.blocks_interrupt[i] == (i > 0));
        }
        nanosleep(&(struct timespec){.tv_nsec = 100000L * round}, NULL);
    }
}

static void workers_take_the_callers_float_mode(void) {
    meeting down = {0}, nearest = {0};
    fesetround(FE_DOWNWARD);
    tsm_parallel(GUESTS, GUESTS, meet, &down);
    fesetround(FE_TONEAREST);
    tsm_parallel(GUESTS, GUESTS, meet, &nearest);
    for (int i = 0; i < GUESTS; i++) {
        CHECK(down.third[i] == 0x1.555554p-2F);
        CHECK(nearest.third[i] == 0x1.555556p-2F);
    }
}

/* ThreadSanitizer otherwise refuses to let such a child start threads. */
const char *__tsan_default_options(void);
__attribute__((visibility("default"))) const char *__tsan_default_options(void) {
    return "die_after_fork=0";
}

static void *meet_in_a_child(void *unused) {
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        alarm(60);
        meeting all = {0};
        tsm_parallel(GUESTS, GUESTS, meet, &all);
        _exit(all.worker[GUESTS - 1] != GUESTS - 1);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    return unused;
}

/* The newest thread forks, since qemu 7 aborts if the child of any other starts a thread. */
static void a_forked_child_gets_its_own_workers(void) {
    CHECK(runs_each_task_once(GUESTS, 100));
    pthread_t newest;
    REQUIRE(!pthread_create(&newest, NULL, meet_in_a_child, NULL));
    pthread_join(newest, NULL);
    CHECK(runs_each_task_once(GUESTS, 100));
}

int main(void) {
    RUN(callers_share_the_pool);
    RUN(a_task_may_start_a_job);
    RUN(sleeping_workers_wake_to_their_own_shares);
    RUN(workers_take_the_callers_float_mode);
    RUN(a_forked_child_gets_its_own_workers);
    return finish();
}
