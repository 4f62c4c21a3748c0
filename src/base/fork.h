/* A child of fork() has the parent's objects, but only one of its threads. A lock that another held
 * stays locked for ever, and what it guards may be half changed.
 *
 * fork() does not wait for such locks: their holder may be in an endless loop, or in a callback
 * that needs the forking thread. Instead an object notes the process that it was made in, and is
 * mended on its first use in another. */
#ifndef TSM_BASE_FORK_H
#define TSM_BASE_FORK_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/common.h"

/* A number that is larger in each child than in its parent. */
unsigned tsm_count_forks(void);

/* `*forks` starts as tsm_count_forks(). The first thread to get here in a child calls `mend`, and
 * the others wait for it. A fork during `mend` repeats it, so it must renew its locks last. */
void tsm_mend_after_fork(atomic_uint *forks, void (*mend)(void *object), void *object);

/* These two are for `mend`. */
bool tsm_was_held(pthread_mutex_t *lock);
void tsm_renew_lock(pthread_mutex_t *lock);

#endif
