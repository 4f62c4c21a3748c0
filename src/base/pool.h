/* The process's one thread pool. It is made on first use, grows to the most threads that were asked
 * for, spins briefly between jobs and then sleeps, pins nothing, and starts afresh after fork(). */
#ifndef TSM_BASE_POOL_H
#define TSM_BASE_POOL_H

#include "base/common.h"

#define TSM_MAX_THREADS 256

/* `worker` is below the job's `threads`, and no two tasks run at once with the same one. */
typedef void tsm_task(void *context, int64_t index, int worker);

/* Runs tasks 0 to `count - 1` on up to `threads` threads, the caller's included, and returns when
 * all have ended. Worker w starts on the w-th contiguous share of the tasks and then helps the
 * others, so successive jobs over the same data tend to find it in the same core's cache. It cannot
 * fail: if the pool is busy or no thread can be made, the caller does the work alone. Every task
 * runs in the caller's floating-point mode. */
void tsm_parallel(int threads, int64_t count, tsm_task *task, void *context);

#endif
