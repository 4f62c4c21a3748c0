/* An allocator that counts its live blocks, and fails once it has made `allowed` of them. */
#ifndef TSM_TESTS_COUNTING_ALLOCATOR_H
#define TSM_TESTS_COUNTING_ALLOCATOR_H

#include "check.h"
#include "tensmith.h"

typedef struct {
    _Atomic int64_t allowed, live;
} counter;

static inline void *counted_allocate(void *context, size_t bytes, size_t alignment) {
    counter *count = context;
    void *memory = NULL;
    if (count->allowed-- > 0 && posix_memalign(&memory, alignment, bytes) == 0) count->live++;
    return memory;
}

static inline void counted_release(void *context, void *memory) {
    ((counter *)context)->live--;
    free(memory);
}

static inline tsm_allocator counting_allocator(counter *count) {
    return (tsm_allocator){counted_allocate, counted_release, count};
}

#endif
