/* Operators that read or write at positions given by a tensor. The primitives index one axis, so
 * the indexed axes are merged and their coordinates become one offset. Every coordinate is checked
 * against its own axis first. */
#include "lower/families.h"
#include "lower/formulas.h"

static tsm_value index_input(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    return tsm_onnx_typed_input(graph, node, index, TSM_INTEGER);
}

static void lower_gather(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    int axis = tsm_onnx_axis(graph, node, 0, x);
    tsm_value indices = tsm_wrap_index(graph, index_input(graph, node, 1), tsm_extent(x, axis));
    tsm_onnx_set_output(graph, node, 0, tsm_gather(graph, x, indices, axis));
}

static void lower_gather_elements(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), indices = index_input(graph, node, 1);
    int axis = tsm_onnx_axis(graph, node, 0, x);
    tsm_onnx_set_output(graph, node, 0, tsm_gather_elements(graph, x, indices, axis));
}

/* Rows of `table`, which is the data with its indexed axes merged into the first. */
typedef struct {
    tsm_value table, rows;
} selection;

/* The last axis of `indices` holds coordinates on the axes of `x` after the first `batch_axes`. */
static selection select_tuples(tsm_graph *graph, tsm_value x, tsm_value indices, int batch_axes) {
    selection none = {TSM_POISON, TSM_POISON};
    int last = tsm_rank(indices) - 1;
    int64_t length = tsm_extent(indices, last);
    if (!tsm_require_rank(graph, indices, "indices", batch_axes + 1, TSM_MAX_RANK) ||
        !TSM_REQUIRE(graph, length <= tsm_rank(x) - batch_axes,
                     "each index has %" PRId64 " coordinates, but the data has %d axes to index",
                     length, tsm_rank(x) - batch_axes)) {
        return none;
    }
    int end = batch_axes + (int)length;
    tsm_value rows = tsm_iota(graph, tsm_shape_product(x->shape, 0, batch_axes));
    tsm_shape shape = *indices->shape;
    for (int axis = batch_axes; axis <= last; axis++) shape.extents[axis] = 1;
    for (int axis = 0; axis < batch_axes; axis++) {
        if (shape.extents[axis] != tsm_extent(x, axis)) {
            TSM_INVALID(graph, "the data and the indices differ on axis %d, a batch axis", axis);
        }
    }
    rows = tsm_reshape(graph, rows, &shape);
    for (int axis = batch_axes; axis < end; axis++) {
        tsm_value coordinate = tsm_slice_axis(graph, indices, last, axis - batch_axes, 1, 1);
        coordinate = tsm_wrap_index(graph, coordinate, tsm_extent(x, axis));
        rows = tsm_add(graph, tsm_times(graph, rows, (double)tsm_extent(x, axis)), coordinate);
    }
    shape = *indices->shape;
    shape.rank--;
    rows = tsm_broadcast(graph, tsm_squeeze(graph, rows, tsm_axis_bit(last)), &shape);
    shape = *TSM_SHAPE(tsm_shape_product(x->shape, 0, end));
    for (int axis = end; axis < tsm_rank(x); axis++) {
        tsm_append_extent(graph, &shape, tsm_extent(x, axis));
    }
    return (selection){tsm_reshape(graph, x, &shape), rows};
}

static void lower_gather_nd(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), indices = index_input(graph, node, 1);
    int batch_axes = (int)tsm_onnx_bounded(graph, node, "batch_dims", 0, 0, tsm_rank(x) - 1);
    selection chosen = select_tuples(graph, x, indices, batch_axes);
    tsm_onnx_set_output(graph, node, 0, tsm_gather(graph, chosen.table, chosen.rows, 0));
}

/* The floor of the mean. Quotients and remainders are summed apart, so that nothing overflows. */
static tsm_value scatter_integer_mean(tsm_graph *graph, selection at, tsm_value updates,
                                      tsm_value counts) {
    tsm_value shares = tsm_gather(graph, counts, at.rows, 0), sums[2];
    for (int i = 0; i < 2; i++) {
        tsm_primitive part = i == 0 ? TSM_OP_DIVIDE : TSM_OP_REMAINDER;
        tsm_value own = tsm_binary(graph, part, at.table, counts);
        tsm_value added = tsm_binary(graph, part, updates, shares);
        sums[i] = tsm_scatter(graph, own, at.rows, added, 0, TSM_OP_ADD);
    }
    tsm_value truncated = tsm_add(graph, sums[0], tsm_divide(graph, sums[1], counts));
    tsm_value too_high = tsm_is_below(graph, tsm_remainder(graph, sums[1], counts), 0);
    return tsm_subtract(graph, truncated, tsm_cast(graph, too_high, counts->dtype));
}

/* The mean of each element and the updates that address it, in a type wide enough to sum in. */
static tsm_value scatter_mean(tsm_graph *graph, selection at, tsm_value updates) {
    bool is_float = tsm_dtype_is(updates->dtype, TSM_FLOAT);
    tsm_dtype dtype = updates->dtype == TSM_UINT64 ? TSM_UINT64 : TSM_INT64;
    if (is_float) dtype = TSM_FLOAT64;
    at.table = tsm_cast(graph, at.table, dtype);
    updates = tsm_cast(graph, updates, dtype);
    tsm_value ones = tsm_full(graph, dtype, at.rows->shape, 1);
    tsm_value counts = tsm_full(graph, dtype, TSM_SHAPE(tsm_extent(at.table, 0)), 1);
    counts = tsm_scatter(graph, counts, at.rows, ones, 0, TSM_OP_ADD);
    counts = tsm_align(graph, counts, 0, tsm_rank(at.table));
    if (!is_float) return scatter_integer_mean(graph, at, updates, counts);
    return tsm_divide(graph, tsm_scatter(graph, at.table, at.rows, updates, 0, TSM_OP_ADD), counts);
}

/* What the reductions none, add, mul, max and min combine by. */
static const tsm_primitive on_numbers[] = {TSM_REPLACE, TSM_OP_ADD, TSM_OP_MULTIPLY, TSM_OP_MAXIMUM,
                                           TSM_OP_MINIMUM};
static const tsm_primitive on_bools[] = {TSM_REPLACE, TSM_OP_MAXIMUM, TSM_OP_MINIMUM,
                                         TSM_OP_MAXIMUM, TSM_OP_MINIMUM};

/* The data, with what Gather would pick replaced by the updates, or combined with them. */
static void lower_put(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0),
              updates = tsm_onnx_same_type_input(graph, node, 2);
    int axis = tsm_onnx_axis(graph, node, 0, x);
    int reduction = tsm_onnx_choice(graph, node, "reduction", "none, add, mul, max, min");
    tsm_value indices = tsm_wrap_index(graph, index_input(graph, node, 1), tsm_extent(x, axis));
    tsm_value picked = tsm_gather(graph, x, indices, axis);
    if (!tsm_require_shape(graph, updates, "updates", picked->shape)) return;
    tsm_shape listed = *x->shape;
    listed.extents[axis] = indices->count;
    updates = tsm_reshape(graph, updates, &listed);
    tsm_primitive combine = (x->dtype == TSM_BOOL ? on_bools : on_numbers)[reduction];
    tsm_value y = tsm_scatter(graph, x, tsm_ravel(graph, indices), updates, axis, combine);
    tsm_onnx_set_output(graph, node, 0, y);
}

/* Sets the output to the data after input 2, the updates, which has a slice of the table for each
 * row. */
static void set_scattered(tsm_graph *graph, tsm_onnx_node *node, selection at) {
    tsm_value x = tsm_onnx_input(graph, node, 0), y;
    tsm_value updates = tsm_onnx_same_type_input(graph, node, 2);
    int reduction = tsm_onnx_choice(graph, node, "reduction", "none, add, mul, max, min, mean");
    tsm_shape expected = *at.rows->shape, listed = *at.table->shape;
    for (int axis = 1; axis < listed.rank; axis++) {
        tsm_append_extent(graph, &expected, listed.extents[axis]);
    }
    if (!tsm_require_shape(graph, updates, "updates", &expected)) return;
    listed.extents[0] = at.rows->count;
    updates = tsm_reshape(graph, updates, &listed);
    at.rows = tsm_ravel(graph, at.rows);
    if (reduction < TSM_COUNT_OF(on_numbers)) {
        tsm_primitive combine = (x->dtype == TSM_BOOL ? on_bools : on_numbers)[reduction];
        y = tsm_scatter(graph, at.table, at.rows, updates, 0, combine);
    } else {
        tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
        y = scatter_mean(graph, at, updates);
    }
    tsm_onnx_set_rounded(graph, node, 0, tsm_reshape(graph, y, x->shape));
}

static selection select_elements(tsm_graph *graph, tsm_value x, tsm_value indices, int axis) {
    tsm_value offsets = tsm_element_offsets(graph, x, indices, axis);
    return (selection){tsm_ravel(graph, x), offsets};
}

static void lower_scatter_elements(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), indices = index_input(graph, node, 1);
    selection at = select_elements(graph, x, indices, tsm_onnx_axis(graph, node, 0, x));
    set_scattered(graph, node, at);
}

static void lower_scatter_nd(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), indices = index_input(graph, node, 1);
    selection at = select_tuples(graph, x, indices, 0);
    set_scattered(graph, node, at);
}

static void lower_tensor_scatter(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value cache = tsm_onnx_input(graph, node, 0), update = tsm_onnx_input(graph, node, 1);
    int axis = tsm_onnx_axis(graph, node, -2, cache), rank = tsm_rank(cache);
    int64_t capacity = tsm_extent(cache, axis), length = tsm_extent(update, axis);
    tsm_shape shape = *cache->shape;
    shape.extents[axis] = tsm_min(length, capacity);
    if (!TSM_REQUIRE(graph, axis > 0, "axis must not be the batch axis") ||
        !tsm_require_shape(graph, update, "update", &shape)) {
        return;
    }
    tsm_value slots = tsm_iota(graph, length), starts = tsm_onnx_optional_input(node, 2);
    if (starts && tsm_require_shape(graph, starts, "write_indices", TSM_SHAPE(shape.extents[0]))) {
        slots = tsm_add(graph, tsm_align(graph, starts, 0, axis + 1), slots);
    }
    if (tsm_onnx_choice(graph, node, "mode", "linear, circular") == 1) {
        slots = tsm_remainder(graph, slots, tsm_integer(graph, TSM_INT64, capacity));
    }
    int64_t lanes = tsm_shape_product(&shape, 0, axis);
    int64_t width = tsm_shape_product(&shape, axis + 1, rank);
    shape.rank = axis + 1;
    slots = tsm_broadcast(graph, tsm_wrap_natural_index(graph, slots, capacity), &shape);
    tsm_value firsts = tsm_times(graph, tsm_positions(graph, lanes, 0, 2), (double)capacity);
    tsm_value rows = tsm_ravel(graph, tsm_add(graph, firsts, tsm_flatten(graph, slots, axis)));
    tsm_value table = tsm_flatten(graph, cache, axis + 1);
    update = tsm_reshape(graph, update, TSM_SHAPE(lanes * length, width));
    table = tsm_scatter(graph, table, rows, update, 0, TSM_REPLACE);
    tsm_onnx_set_output(graph, node, 0, tsm_reshape(graph, table, cache->shape));
}

static void lower_reverse_sequence(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), lengths = index_input(graph, node, 1);
    int time = (int)tsm_onnx_bounded(graph, node, "time_axis", 0, 0, 1);
    int batch = (int)tsm_onnx_bounded(graph, node, "batch_axis", 1, 1 - time, 1 - time);
    int64_t steps = tsm_extent(x, time);
    if (!tsm_require_rank(graph, x, "input", 2, TSM_MAX_RANK) ||
        !tsm_require_shape(graph, lengths, "sequence_lens", TSM_SHAPE(tsm_extent(x, batch)))) {
        return;
    }
    lengths = tsm_wrap_natural_index(graph, lengths, steps + 1);
    tsm_value last = tsm_plus(graph, tsm_align(graph, lengths, batch, 2), -1);
    tsm_value now = tsm_positions(graph, steps, time, 2), mirrored = tsm_subtract(graph, last, now);
    tsm_value sources = tsm_select(graph, tsm_less(graph, last, now), now, mirrored);
    tsm_value samples = tsm_positions(graph, tsm_extent(x, batch), batch, 2);
    tsm_value rows = tsm_times(graph, time == 0 ? sources : samples, (double)tsm_extent(x, 1));
    rows = tsm_add(graph, rows, time == 0 ? samples : sources);
    tsm_value y = tsm_gather(graph, tsm_flatten(graph, x, 2), rows, 0);
    tsm_onnx_set_output(graph, node, 0, tsm_reshape(graph, y, x->shape));
}

/* The offsets of the elements of `x` that are not zero. The running count gives each its slot,
 * counting from 1; the zeros all land in slot 0, which is dropped. */
static tsm_value nonzero_offsets(tsm_graph *graph, tsm_value x) {
    tsm_value found = tsm_cast(graph, tsm_cast(graph, tsm_ravel(graph, x), TSM_BOOL), TSM_INT64);
    int64_t count = tsm_read_integer(graph, tsm_sum(graph, found, tsm_axis_bit(0)), "the count");
    tsm_value slots = tsm_multiply(graph, found, tsm_scan(graph, TSM_OP_ADD, found, 0));
    tsm_value offsets = tsm_full(graph, TSM_INT64, TSM_SHAPE(count + 1), 0);
    offsets = tsm_scatter(graph, offsets, slots, tsm_iota(graph, x->count), 0, TSM_REPLACE);
    return tsm_slice_axis(graph, offsets, 0, 1, 1, count);
}

static void lower_non_zero(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), offsets = nonzero_offsets(graph, x);
    int rank = tsm_rank(x);
    int64_t strides[TSM_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++) {
        strides[axis] = tsm_shape_product(x->shape, axis + 1, rank);
    }
    const tsm_shape *column = TSM_SHAPE(rank, 1);
    tsm_value y = tsm_divide(graph, offsets, tsm_literal(graph, TSM_INT64, column, strides));
    y = tsm_remainder(graph, y, tsm_literal(graph, TSM_INT64, column, x->shape->extents));
    tsm_onnx_set_output(graph, node, 0, y);
}

static void lower_compress(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_value condition = tsm_onnx_typed_input(graph, node, 1, TSM_BOOLEAN);
    tsm_require_rank(graph, condition, "condition", 1, 1);
    if (!tsm_onnx_has(node, "axis")) x = tsm_ravel(graph, x);
    int axis = tsm_onnx_axis(graph, node, 0, x);
    tsm_value kept = nonzero_offsets(graph, condition);
    if (condition->count > tsm_extent(x, axis)) {
        kept = tsm_wrap_index(graph, kept, tsm_extent(x, axis));
    }
    tsm_onnx_set_output(graph, node, 0, tsm_gather(graph, x, kept, axis));
}

const tsm_operator tsm_indexing_operators[] = {
    {"Compress", 9, lower_compress, 2, 2, 1, "axis:i"},
    {"Gather", 1, lower_gather, 2, 2, 1, "axis:i"},
    {"GatherElements", 11, lower_gather_elements, 2, 2, 1, "axis:i"},
    {"GatherND", 11, lower_gather_nd, 2, 2, 1, ""},
    {"GatherND", 12, lower_gather_nd, 2, 2, 1, "batch_dims:i"},
    {"NonZero", 9, lower_non_zero, 1, 1, 1, ""},
    {"ReverseSequence", 10, lower_reverse_sequence, 2, 2, 1, "batch_axis:i time_axis:i"},
    {"Scatter", 9, lower_scatter_elements, 3, 3, 1, "axis:i"},
    {"ScatterElements", 11, lower_scatter_elements, 3, 3, 1, "axis:i"},
    {"ScatterElements", 16, lower_scatter_elements, 3, 3, 1, "axis:i reduction:s"},
    {"ScatterND", 11, lower_scatter_nd, 3, 3, 1, ""},
    {"ScatterND", 16, lower_scatter_nd, 3, 3, 1, "reduction:s"},
    {"TensorScatter", 24, lower_tensor_scatter, 2, 3, 1, "axis:i mode:s"},
    {"ai.tensmith:Put", 1, lower_put, 3, 3, 1, "axis:i reduction:s"},
    {0},
};
