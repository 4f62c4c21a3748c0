/* One caller at a time owns the pool. It writes the job, opens the gate and starts on the tasks. A
 * worker joins by counting itself into an open gate, and only then reads the job. When no task is
 * left to claim, the caller closes the gate and waits for that count to reach zero. So a worker
 * that is late or has no core delays nobody, and the job never changes under a reader.
 *
 * Atomics are sequentially consistent unless marked. Sleeping depends on that: a worker raises
 * `asleep` and then reads the gate, while the caller writes the gate and then reads `asleep`. */
#include "base/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/machine.h"

/* Long enough to bridge the serial steps between one run's jobs. */
#define SPIN_SECONDS 300e-6

/* A longer wait may mean that the system has put the awaited thread on the waiting one's core. */
#define YIELD_AFTER_SECONDS 10e-6

/* CPUs fetch cache lines in pairs, so words that different threads write are kept this far apart.
 */
#define APART _Alignas(2 * TSM_ALIGNMENT)

enum { SPINS_PER_CHECK = 64, STACK_BYTES = 4 << 20 };

/* The gate's fields, from the lowest bit: the workers inside; the job's threads, which is 0 while
 * the gate is closed; and the job's number. */
enum { FIELD_MASK = 0xFFF, THREADS_SHIFT = 12, NUMBER_SHIFT = 24 };

typedef struct {
    APART _Atomic int64_t next;
    int64_t end;
} share;

typedef struct {
    APART atomic_bool asleep;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
} sleeper;

static struct {
    APART _Atomic uint64_t gate;
    tsm_task *task;
    void *context;
    uint64_t float_mode;
    int threads;

    APART atomic_bool owned;
    bool handles_fork;
    int workers; /* They are numbered from 1, since the caller is worker 0. */

    APART atomic_int cores;

    share shares[TSM_MAX_THREADS];
    sleeper sleepers[TSM_MAX_THREADS];
} pool;

/* The mode is the rounding direction and the treatment of denormals. */
#if defined(__x86_64__)
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3FU; /* Not the flags. */ }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
static void pause_core(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
static uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void pause_core(void) { __asm__ volatile("isb"); }
#else
#include <fenv.h>
static uint64_t float_mode(void) { return (uint64_t)fegetround(); }
static void set_float_mode(uint64_t mode) { fesetround((int)mode); }
static void pause_core(void) {}
#endif

static int gate_inside(uint64_t gate) { return (int)(gate & FIELD_MASK); }
static int gate_threads(uint64_t gate) { return (int)(gate >> THREADS_SHIFT & FIELD_MASK); }
static uint64_t gate_number(uint64_t gate) { return gate >> NUMBER_SHIFT; }

static bool admits(uint64_t gate, int worker, uint64_t last_job) {
    return worker < gate_threads(gate) && gate_number(gate) != last_job;
}

typedef struct {
    int spins;
    double start, seconds; /* Kept up to date only every SPINS_PER_CHECK spins. */
} waiting;

static void spin_once(waiting *wait, int threads) {
    bool crowded = threads > atomic_load_explicit(&pool.cores, memory_order_relaxed);
    if (!crowded && ++wait->spins < SPINS_PER_CHECK) {
        pause_core();
        return;
    }
    double now = tsm_seconds(), start = wait->start == 0 ? now : wait->start;
    *wait = (waiting){0, start, now - start};
    if (crowded || wait->seconds > YIELD_AFTER_SECONDS) sched_yield();
}

static void run_tasks(int worker) {
    tsm_task *task = pool.task;
    void *context = pool.context;
    int threads = pool.threads;
    for (int step = 0; step < threads; step++) {
        share *tasks = &pool.shares[(worker + step) % threads];
        /* Looking first leaves the cache line of a finished share unwritten. */
        while (atomic_load_explicit(&tasks->next, memory_order_relaxed) < tasks->end) {
            int64_t index = atomic_fetch_add_explicit(&tasks->next, 1, memory_order_relaxed);
            if (index < tasks->end) task(context, index, worker);
        }
    }
}

static void sleep_until_woken(int worker, uint64_t last_job) {
    sleeper *self = &pool.sleepers[worker];
    pthread_mutex_lock(&self->mutex);
    self->asleep = true;
    if (admits(pool.gate, worker, last_job)) self->asleep = false;
    while (self->asleep) pthread_cond_wait(&self->wake, &self->mutex);
    pthread_mutex_unlock(&self->mutex);
}

static void wake(sleeper *worker) {
    if (!worker->asleep) return;
    pthread_mutex_lock(&worker->mutex);
    worker->asleep = false;
    pthread_mutex_unlock(&worker->mutex);
    pthread_cond_signal(&worker->wake);
}

/* Returns once this worker is inside the gate, with the number of the job that it joined. */
static uint64_t join_job(int worker, uint64_t last_job, int last_threads) {
    for (waiting wait = {0};; spin_once(&wait, last_threads)) {
        if (wait.seconds > SPIN_SECONDS) {
            sleep_until_woken(worker, last_job);
            wait = (waiting){0};
        }
        uint64_t gate = atomic_load_explicit(&pool.gate, memory_order_relaxed);
        while (admits(gate, worker, last_job)) {
            if (atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1)) return gate_number(gate);
        }
    }
}

static void *serve(void *own_sleeper) {
    int worker = (int)((sleeper *)own_sleeper - pool.sleepers), threads = worker + 1;
    for (uint64_t job = UINT64_MAX;;) {
        job = join_job(worker, job, threads);
        threads = pool.threads;
        if (float_mode() != pool.float_mode) set_float_mode(pool.float_mode);
        run_tasks(worker);
        pool.gate--;
    }
    return NULL;
}

/* A child of fork() has none of the workers, nor the thread that may have owned the pool. */
static void forget_workers(void) {
    pool.gate = 0;
    pool.workers = 0;
    pool.owned = false;
}

static bool start_worker(sleeper *worker) {
    worker->asleep = false;
    worker->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    worker->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_t thread;
    bool started = pthread_create(&thread, &attributes, serve, worker) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

static void add_workers(int wanted) {
    if (!pool.handles_fork) pool.handles_fork = pthread_atfork(NULL, NULL, forget_workers) == 0;
    if (!pool.handles_fork) return;
    pool.cores = tsm_available_cores();
    /* Workers inherit this mask, which leaves the host's signals to the host's threads. Faults stay
     * open, because a blocked one kills the process without running its crash handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int i = 0; i < TSM_COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    while (pool.workers < wanted && start_worker(&pool.sleepers[pool.workers + 1])) pool.workers++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static void open_job(int threads, int64_t count, tsm_task *task, void *context) {
    int64_t each = count / threads, extra = count % threads, first = 0;
    for (int worker = 0; worker < threads; worker++) {
        atomic_store_explicit(&pool.shares[worker].next, first, memory_order_relaxed);
        first += each + (worker < extra);
        pool.shares[worker].end = first;
    }
    pool.task = task;
    pool.context = context;
    pool.float_mode = float_mode();
    pool.threads = threads;
    pool.gate += (uint64_t)1 << NUMBER_SHIFT | (uint64_t)threads << THREADS_SHIFT;
    for (int worker = 1; worker < threads; worker++) wake(&pool.sleepers[worker]);
}

static void close_job(int threads) {
    pool.gate -= (uint64_t)threads << THREADS_SHIFT;
    for (waiting wait = {0}; gate_inside(pool.gate) > 0;) spin_once(&wait, threads);
}

void tsm_parallel(int threads, int64_t count, tsm_task *task, void *context) {
    threads = (int)tsm_min(tsm_min(threads, count), TSM_MAX_THREADS);
    if (threads <= 1 || atomic_exchange(&pool.owned, true)) {
        for (int64_t index = 0; index < count; index++) task(context, index, 0);
        return;
    }
    if (pool.workers < threads - 1) add_workers(threads - 1);
    threads = (int)tsm_clamp(pool.workers + 1, 1, threads);
    open_job(threads, count, task, context);
    run_tasks(0);
    close_job(threads);
    atomic_store_explicit(&pool.owned, false, memory_order_release);
}
