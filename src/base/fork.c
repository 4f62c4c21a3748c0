#include "base/fork.h"

static unsigned forks_so_far; /* Written only while a child has its one thread. */
static pthread_mutex_t mending = PTHREAD_MUTEX_INITIALIZER;

void tsm_renew_lock(pthread_mutex_t *lock) { pthread_mutex_init(lock, NULL); }

bool tsm_was_held(pthread_mutex_t *lock) {
    if (pthread_mutex_trylock(lock) != 0) return true;
    pthread_mutex_unlock(lock);
    return false;
}

static void enter_child(void) {
    forks_so_far++;
    tsm_renew_lock(&mending);
}

static void install_handler(void) { pthread_atfork(NULL, NULL, enter_child); }

unsigned tsm_count_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    return forks_so_far;
}

void tsm_mend_after_fork(atomic_uint *forks, void (*mend)(void *object), void *object) {
    if (*forks == forks_so_far) return;
    pthread_mutex_lock(&mending);
    if (*forks != forks_so_far) mend(object);
    *forks = forks_so_far;
    pthread_mutex_unlock(&mending);
}
