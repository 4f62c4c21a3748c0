/* What the host tells the heavy kernels. Both sides read this file. Every field is a tsm_index,
 * which the host fills in 64 bits, and narrows to 32 for a kernel whose offsets all fit.
 *
 * Strides count elements, and may be zero or negative. A work-group always has TSM_GROUP_SIZE
 * items. */
#ifndef TSM_GPU_KERNELS_ARGUMENTS_H
#define TSM_GPU_KERNELS_ARGUMENTS_H

enum {
    TSM_GROUP_SIZE = 256,
    TSM_SLAB = 64,       /* A tile has one or two slabs of rows, and of columns. */
    TSM_TILE_DEPTH = 16, /* The terms that a tile holds at once. */
    TSM_FEW_ROWS = 4,    /* With the next two, the tile of a product that has few rows. */
    TSM_FEW_COLUMNS = 32,
    TSM_FEW_DEPTH = 128,
    TSM_BATCH_AXES = 4,
    TSM_FILTER_AXES = 5
};

/* Below 2^31, x / value is (x + the high half of x * magic) >> shift. */
typedef struct {
    tsm_index value, magic, shift;
} tsm_divisor;

/* One side of a product: `extent` lines of terms. It is read in quads, four elements that follow
 * each other along a line or across lines. If it is aligned, a quad is one load. */
typedef struct {
    tsm_index extent, stride, term_stride, is_along_terms, is_aligned;
} tsm_factor;

/* As tsm_window_axis in graph/graph.h. Output `phase + step * phases` is counted by its step. The
 * outputs of one phase meet the holes of a dilated input at the same taps. */
typedef struct {
    tsm_index input, output, stride, dilation, before;
    tsm_index residue; /* `before` modulo the input dilation. */
    tsm_divisor size, input_dilation, phases, steps;
} tsm_device_axis;

/* A window on dense x[batch, 3 axes, channels]. Its terms are numbered tap by tap, and each tap has
 * `tap_terms`: the `depth` channels of a group, and then zeros up to a whole quad. */
typedef struct {
    tsm_device_axis axes[3];
    tsm_index channels, depth, taps;
    tsm_divisor tap_terms;
    tsm_divisor features, group_features;
} tsm_device_window;

typedef struct {
    tsm_divisor extent;
    tsm_index a_stride, b_stride, result_stride;
} tsm_batch_axis;

/* result[batch..., row, column] is the sum over terms of a[row, term] * b[column, term]. The terms
 * are cut into splits, and split i writes its sums `i * count` elements further on. */
typedef struct {
    tsm_factor a, b;
    tsm_index terms, split_terms, count;
    tsm_index row_stride, column_stride, is_result_aligned;
    tsm_divisor column_tiles, row_tiles, splits;
    tsm_index batch_rank;
    tsm_batch_axis batch[TSM_BATCH_AXES]; /* The fastest first. */
    tsm_divisor block;                    /* Of quantised weights, in codes. */
    tsm_index images, parts;              /* Of a filter's gradient, whose terms are pixels. */
    tsm_device_window window;
} tsm_product_arguments;

typedef struct {
    tsm_index count, splits;
} tsm_sum_arguments;

typedef struct {
    tsm_divisor extent;
    tsm_index limit, stride;
} tsm_packed_axis;

/* A dense copy of strided weights, fastest axis first, with zeros from each axis's limit on. */
typedef struct {
    tsm_index count;
    tsm_packed_axis axes[TSM_FILTER_AXES];
} tsm_pack_arguments;

typedef struct {
    tsm_index count, is_maximum;
    tsm_device_window window;
} tsm_pool_arguments;

/* For each head of each batch, a vector at each position: queries, keys, values or dy. */
typedef struct {
    tsm_index batch_stride, head_stride, elements;
    tsm_factor positions;
} tsm_vectors;

typedef struct {
    tsm_index batch_stride, head_stride, query_stride, key_stride;
} tsm_cells;

typedef struct {
    tsm_vectors query, key, value, dy;
    tsm_cells bias, keep, fill;
    tsm_divisor column_tiles, row_tiles, heads, splits;
    tsm_index scale_bits, has_bias, has_mask, zero_undefined_rows, wants_log_totals;
} tsm_attention_arguments;

/* For scatter and scan, which see a tensor as [outer, length, inner]. An item takes one place on
 * the middle axis of [outer, pieces, inner], where a piece is an index or a chunk. */
typedef struct {
    tsm_index count, length;
    tsm_divisor inner, pieces;
    tsm_index chunk; /* How many indices or elements follow each other in a piece. */
    tsm_index wants_totals, has_carries;
} tsm_slices_arguments;

/* Merges the sorted runs of each row into longer ones. Keys are clamped below a `limit` other than
 * 0. */
typedef struct {
    tsm_index count, run, limit;
    tsm_divisor columns, merged;
} tsm_sort_arguments;

#endif
