/* Heap blocks, arenas, and lists that grow in an arena. All of the library's memory comes from
 * tsm_allocate(), so a caller's tsm_allocator sees every byte. */
#ifndef TSM_BASE_MEMORY_H
#define TSM_BASE_MEMORY_H

#include <setjmp.h>

#include "base/common.h"
#include "tensmith.h"

/* The caller's allocator as a value that can be kept: all zeros stands for libc's. */
static inline tsm_allocator tsm_allocator_or_default(const tsm_allocator *allocator) {
    return allocator ? *allocator : (tsm_allocator){0};
}

/* Uninitialised memory aligned to TSM_ALIGNMENT, or NULL. `bytes` may be 0. The block remembers
 * its allocator, so tsm_free() needs nothing else. */
void *tsm_allocate(const tsm_allocator *allocator, size_t bytes);
void *tsm_allocate_zeroed(const tsm_allocator *allocator, size_t bytes);

/* Stops counting a block against its budget, because it is now the caller's. NULL is ignored. */
void tsm_hand_over(void *memory);

/* Memory that is released all at once. An arena that runs out returns NULL or, if `escape` is set,
 * longjmps there: a stage that owns nothing but arena memory then needs no check after each call.
 */
typedef struct {
    tsm_allocator allocator;
    struct tsm_arena_chunk *chunks;
    char *next, *end;
    size_t chunk_bytes;
    jmp_buf *escape;
} tsm_arena;

static inline tsm_arena tsm_arena_make(const tsm_allocator *allocator) {
    return (tsm_arena){.allocator = tsm_allocator_or_default(allocator)};
}

/* Releases everything. The arena is then empty, and may be used again. */
void tsm_arena_release(tsm_arena *arena);

/* Empties an arena that will be filled much the same again, and keeps the memory for that. */
void tsm_arena_reset(tsm_arena *arena);

/* All of these align to 16 bytes. Only tsm_arena_array() zeroes, and it checks for overflow. */
void *tsm_arena_allocate(tsm_arena *arena, size_t bytes);
void *tsm_arena_array(tsm_arena *arena, size_t count, size_t element_bytes);
void *tsm_arena_copy(tsm_arena *arena, const void *source, size_t bytes);
char *tsm_arena_string(tsm_arena *arena, const char *text, size_t length); /* Adds the NUL. */

#define TSM_NEW(arena, type, count) ((type *)tsm_arena_array(arena, (size_t)(count), sizeof(type)))

/* A list is empty when zeroed. Growing it moves its items. */
#define TSM_LIST(type) \
    struct {           \
        type *items;   \
        int count;     \
        int capacity;  \
    }

/* Appends a value, and is false if memory ran out. `list` is evaluated more than once. */
#define TSM_PUSH(arena, list, ...)                                                            \
    (((list)->count < (list)->capacity ||                                                     \
      tsm_list_grow(arena, (void *)&(list)->items, &(list)->capacity, sizeof *(list)->items)) \
         ? ((list)->items[(list)->count] = (__VA_ARGS__), (list)->count++, true)              \
         : false)

/* TSM_PUSH, for an arena that escapes when memory runs out. */
#define TSM_APPEND(arena, list, ...) ((void)TSM_PUSH(arena, list, __VA_ARGS__))

bool tsm_list_grow(tsm_arena *arena, void *items, int *capacity, size_t element_bytes);

#endif
