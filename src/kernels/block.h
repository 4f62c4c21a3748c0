/* How a loop that was generated as C is called: for one block of a nest's rows and columns at a
 * time. Freestanding. */
#ifndef TSM_KERNELS_BLOCK_H
#define TSM_KERNELS_BLOCK_H

#include "base/common.h"

/* An access within a block. Numbers count bytes, or positions if the access has no buffer. */
typedef struct {
    char *base;
    int64_t offset, row_stride, column_stride;
} tsm_cursor;

typedef struct {
    const tsm_cursor *cursors; /* One for each access. */
    const int64_t *bounds;     /* Each instruction's `extent` and `stride`, if any has them. */
    int64_t rows, columns;
    void *scratch; /* Aligned to TSM_ALIGNMENT. */
    bool streams;  /* The nest is far larger than the caches, so its result should bypass them. */

    /* The loop sets these at the first index that is out of range, and carries on. */
    bool has_bad_index;
    int bad_instruction;
    int64_t bad_index;
} tsm_loop_block;

typedef void tsm_loop_function(tsm_loop_block *block);

#define TSM_FEW 8 /* The most columns that a loop is specialised for. */

/* What a loop holds in scratch at once: a strip of one row or, of a transposed access, a tile. */
#define TSM_STRIP 1024
#define TSM_TILE_PITCH (TSM_STRIP + 16) /* Elements from one row of a tile to the next. */

/* A tile fits the first cache, unless memory is the limit: that wants long runs both ways. */
static inline int64_t tsm_tile_rows(int64_t rows, bool streams) {
    return tsm_min(rows, streams ? 128 : 32);
}
static inline int64_t tsm_tile_columns(bool streams) { return streams ? TSM_STRIP : 128; }

/* An odd number of cache lines keeps the arrays in scratch from all falling in the same sets. */
static inline int64_t tsm_scratch_span(int64_t bytes) {
    return tsm_round_up(bytes, TSM_ALIGNMENT) | TSM_ALIGNMENT;
}

#endif
