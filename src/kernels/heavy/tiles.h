/* The microkernels, which every heavy kernel ends in. They hold a tile of results in registers
 * while they sweep over its terms.
 *
 * A result's terms are combined one by one, in the order of the sweeps. So its bits do not depend
 * on the tile that it falls in. Offsets and steps here count bytes. */
#ifndef TSM_KERNELS_HEAVY_TILES_H
#define TSM_KERNELS_HEAVY_TILES_H

#include "kernels/heavy.h"
#include "kernels/simd.h"
#include "kernels/target.h"

/* The usual tile is TSM_TILE_ROWS by one panel, which fills three quarters of the registers. */
#define TSM_TILE_ROWS 6
#define TSM_PANEL_VECTORS (TSM_REGISTERS / 8)
#define TSM_PANEL_BYTES ((int64_t)TSM_PANEL_VECTORS * TSM_VECTOR_BYTES)

/* The most rows that callers gather for one call, since their addresses are kept on the stack. */
#define TSM_MAX_ROWS 240

/* What one term does to result[row][column], given a place in `a` and a row of `b`. */
typedef enum {
    TSM_TILE_PRODUCT,   /* Adds a[row][0] * b[column]. */
    TSM_TILE_DEPTHWISE, /* Adds a[row][column] * b[column]. */
    TSM_TILE_SUM,       /* Adds a[row][column]. */
    TSM_TILE_MAXIMUM    /* Takes the maximum with a[row][column]. */
} tsm_tile_operation;

typedef struct {
    int64_t count, a_step, b_step;
} tsm_sweep;

#define TSM_SWEEPS 4

/* Rows of the result that have the same terms, each counted from its own place in `a`. */
typedef struct {
    int64_t rows;
    const int64_t *a_offsets, *result_offsets; /* One for each row. */
    int64_t b_offset;
    /* Nested loops, innermost first. Only the first may be empty, and its `a_step` is not 0. */
    tsm_sweep sweeps[TSM_SWEEPS];
} tsm_patch;

/* Puts `next` around the `*count` sweeps so far. Sweeps that continue each other are merged, so
 * that the taps of a row of an image with three channels are one loop. */
static inline void tsm_add_sweep(tsm_patch *patch, int *count, tsm_sweep next) {
    if (next.count == 1) return;
    tsm_sweep *inner = &patch->sweeps[tsm_max(*count - 1, 0)];
    if (*count > 0 && next.a_step == inner->count * inner->a_step &&
        next.b_step == inner->count * inner->b_step) {
        inner->count *= next.count;
    } else {
        patch->sweeps[(*count)++] = next;
    }
}

/* A matrix as the microkernels read it: in panels, each holding TSM_PANEL_BYTES of the result's
 * columns. That describes a row-major matrix as well as a packed one. */
typedef struct {
    const char *data;
    int64_t row_step, panel_step;
    bool is_padded; /* Up to a whole vector of columns, as one of 16-bit floats or int8 must be. */
} tsm_panels;

typedef struct {
    tsm_tile_operation operation;
    tsm_dtype dtype, b_dtype; /* Without `b`, the two are equal and b.data is any valid address. */
    const char *a;
    tsm_panels b;
    char *result;
    int64_t columns;
    bool accumulates; /* A sum of products is added to what the result holds, once complete. */
    /* So that memory is never waited for, this much of each panel is fetched evenly while the one
     * before is used, and `afterwards` while the last is. */
    int64_t panel_bytes;
    tsm_upcoming afterwards;
    bool has_vnni;     /* As in tsm_machine. */
    bool holds_quads;  /* Each int32 is four bytes, as tsm_vector_add_quad_products() takes them. */
    tsm_finish finish; /* From `result` on. */
} tsm_tiling;

TSM_SIMD bool tsm_tiles_finish(tsm_tile_operation operation, tsm_dtype b_dtype) {
    return operation == TSM_TILE_PRODUCT && b_dtype == TSM_FLOAT32;
}

void TSM_KERNEL(run_patches)(const tsm_tiling *tiling, const tsm_patch *patches, int count);

/* The product of rows of `a` with `b`. */
typedef struct {
    int64_t rows, depth;
    int64_t a_row_step, result_row_step;
    int64_t a_column_step; /* 0 stands for contiguous rows. */
} tsm_product;

void TSM_KERNEL(multiply)(const tsm_tiling *tiling, const tsm_product *product);

/* The same for floats where each row of `a` and each column of `b` is contiguous, and `b.row_step`
 * leads from one column to the next. It needs no packing, so it suits few rows. It sums in an order
 * of its own, which depends on the depth alone. */
void TSM_KERNEL(multiply_by_dots)(const tsm_tiling *tiling, const tsm_product *product);

#endif
