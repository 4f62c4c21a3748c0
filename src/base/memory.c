#include "base/memory.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/budget.h"

/* ASan is told which bytes of a block and of an arena are padding, or it would miss most overruns.
 */
#if defined(__has_feature) && !defined(__SANITIZE_ADDRESS__)
#if __has_feature(address_sanitizer)
#define __SANITIZE_ADDRESS__
#endif
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
enum { ARENA_GAP = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
enum { ARENA_GAP = 0 };
#endif

/* Sits just below each block. */
typedef struct {
    tsm_allocator allocator; /* Never a budget, but its source. */
    void *start;
    tsm_budget *budget; /* NULL if the block is not counted. */
    size_t bytes;
} block_header;

enum { SMALL_PAGE = 4 << 10, FEWEST_MAPPED = 3 * SMALL_PAGE, HUGE_PAGE = 2 << 20 };

/* Weights and arenas are walked from end to end, so small pages cost a TLB miss every 4 KiB. */
static void prefer_huge_pages(char *start, size_t bytes) {
#ifdef MADV_HUGEPAGE
    size_t skip = -(uintptr_t)start % HUGE_PAGE;
    if (bytes < skip + HUGE_PAGE) return;
    madvise(start + skip, (bytes - skip) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#else
    (void)start, (void)bytes;
#endif
}

/* One call maps a range's pages for much less than a fault on each would cost. */
static void map_pages(char *start, size_t bytes) {
#ifdef MADV_POPULATE_WRITE
    size_t skip = -(uintptr_t)start % SMALL_PAGE;
    if (bytes >= skip + FEWEST_MAPPED) madvise(start + skip, bytes - skip, MADV_POPULATE_WRITE);
#else
    (void)start, (void)bytes;
#endif
}

static tsm_allocator source_of(const tsm_allocator *allocator) {
    const tsm_budget *budget = tsm_budget_of(allocator);
    return budget ? budget->source : tsm_allocator_or_default(allocator);
}

void *tsm_allocate(const tsm_allocator *allocator, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) return NULL;
    /* Aligning by hand keeps small blocks on malloc's fast path, which posix_memalign leaves. */
    size_t padded = bytes + sizeof(block_header) + TSM_ALIGNMENT;
    block_header header = {source_of(allocator), NULL, tsm_budget_of(allocator), padded};
    if (header.budget && !tsm_budget_charge(header.budget, padded)) return NULL;
    if (header.allocator.allocate) {
        header.start =
            header.allocator.allocate(header.allocator.context, padded, _Alignof(max_align_t));
    } else {
        header.start = malloc(padded);
        if (header.start) prefer_huge_pages(header.start, padded);
    }
    if (!header.start && header.budget) {
        header.budget->refused = 0;
        tsm_budget_refund(header.budget, padded);
    }
    if (!header.start) return NULL;
    char *memory = (char *)header.start + sizeof header;
    memory += -(uintptr_t)memory % TSM_ALIGNMENT;
    memcpy(memory - sizeof header, &header, sizeof header);
    ASAN_POISON_MEMORY_REGION(memory + bytes, (char *)header.start + padded - (memory + bytes));
    return memory;
}

void *tsm_allocate_zeroed(const tsm_allocator *allocator, size_t bytes) {
    void *memory = tsm_allocate(allocator, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void tsm_hand_over(void *memory) {
    block_header *header = memory ? (block_header *)memory - 1 : NULL;
    if (!header || !header->budget) return;
    tsm_budget_refund(header->budget, header->bytes);
    header->budget = NULL;
}

void tsm_free(void *memory) {
    if (!memory) return;
    tsm_hand_over(memory);
    block_header header = ((block_header *)memory)[-1];
    ASAN_UNPOISON_MEMORY_REGION(header.start, header.bytes);
    if (header.allocator.allocate) {
        header.allocator.release(header.allocator.context, header.start);
    } else {
        free(header.start);
    }
}

struct tsm_arena_chunk {
    _Alignas(16) struct tsm_arena_chunk *previous;
    size_t bytes;
};

/* The largest stays below the size at which malloc maps fresh pages for each request. */
enum { FIRST_CHUNK = 2 << 10, LARGEST_CHUNK = 64 << 10 };
enum { MOST_KEPT = 32 << 20 };

/* For tests: with a block for each piece of an arena, an allocator can fail any one of them. */
#ifdef TSM_SEPARATE_ALLOCATIONS
static const bool shares_chunks = false;
#else
static const bool shares_chunks = true;
#endif

static void *exhausted(tsm_arena *arena) {
    if (arena->escape) longjmp(*arena->escape, 1);
    return NULL;
}

static char *add_chunk(tsm_arena *arena, size_t bytes) {
    struct tsm_arena_chunk *chunk = tsm_allocate(&arena->allocator, sizeof *chunk + bytes);
    if (!chunk) return exhausted(arena);
    *chunk = (struct tsm_arena_chunk){arena->chunks, bytes};
    arena->chunks = chunk;
    return (char *)(chunk + 1);
}

void *tsm_arena_allocate(tsm_arena *arena, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2) return exhausted(arena);
    if (!shares_chunks) return add_chunk(arena, bytes);
    size_t padded = (bytes + ARENA_GAP + 15) & ~(size_t)15;
    if (!arena->next || padded > (size_t)(arena->end - arena->next)) {
        size_t grown =
            (size_t)tsm_clamp(2 * (int64_t)arena->chunk_bytes, FIRST_CHUNK, LARGEST_CHUNK);
        if (padded > grown / 2) return add_chunk(arena, bytes);
        char *fresh = add_chunk(arena, grown);
        if (!fresh) return NULL;
        if (!source_of(&arena->allocator).allocate) map_pages(fresh, grown);
        ASAN_POISON_MEMORY_REGION(fresh, grown);
        arena->next = fresh;
        arena->end = fresh + grown;
        arena->chunk_bytes = grown;
    }
    void *memory = arena->next;
    arena->next += padded;
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memory;
}

void *tsm_arena_array(tsm_arena *arena, size_t count, size_t element_bytes) {
    size_t bytes;
    if (__builtin_mul_overflow(count, element_bytes, &bytes)) return exhausted(arena);
    void *memory = tsm_arena_allocate(arena, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *tsm_arena_copy(tsm_arena *arena, const void *source, size_t bytes) {
    void *memory = tsm_arena_allocate(arena, bytes);
    return memory && bytes ? memcpy(memory, source, bytes) : memory;
}

char *tsm_arena_string(tsm_arena *arena, const char *text, size_t length) {
    char *copy = tsm_arena_allocate(arena, length + 1);
    if (!copy) return NULL;
    if (length) memcpy(copy, text, length);
    copy[length] = '\0';
    return copy;
}

void tsm_arena_release(tsm_arena *arena) {
    struct tsm_arena_chunk *chunk = arena->chunks;
    *arena = tsm_arena_make(&arena->allocator);
    while (chunk) {
        struct tsm_arena_chunk *previous = chunk->previous;
        tsm_free(chunk);
        chunk = previous;
    }
}

void tsm_arena_reset(tsm_arena *arena) {
    struct tsm_arena_chunk *chunk = arena->chunks;
    if (!chunk) return;
    if (chunk->previous) { /* One chunk takes the place of many, with room to spare. */
        size_t bytes = 0;
        for (; chunk; chunk = chunk->previous) bytes += chunk->bytes + chunk->bytes / 4;
        tsm_arena_release(arena);
        if (!shares_chunks || bytes > MOST_KEPT || !add_chunk(arena, bytes)) return;
        chunk = arena->chunks;
    }
    arena->next = (char *)(chunk + 1);
    arena->end = arena->next + chunk->bytes;
    ASAN_POISON_MEMORY_REGION(arena->next, chunk->bytes);
}

bool tsm_list_grow(tsm_arena *arena, void *items, int *capacity, size_t element_bytes) {
    if (*capacity > INT_MAX / 2) return exhausted(arena) != NULL;
    int grown = *capacity ? 2 * *capacity : 4;
    void *fresh = tsm_arena_allocate(arena, (size_t)grown * element_bytes);
    if (!fresh) return false;
    void *old;
    memcpy(&old, items, sizeof old);
    if (*capacity) memcpy(fresh, old, (size_t)*capacity * element_bytes);
    memcpy(items, &fresh, sizeof fresh);
    *capacity = grown;
    return true;
}
