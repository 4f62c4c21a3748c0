#include "lower/formulas.h"

#include <math.h>

static tsm_value gradient_clip(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    enum { X = 1, LOW, HIGH };
    tsm_value x = y->operands[X], zero = tsm_like(graph, dy, 0);
    if (operand == X) return tsm_select(graph, tsm_equal(graph, x, y), dy, zero);
    tsm_value on_high = tsm_less(graph, y->operands[HIGH], tsm_maximum(graph, x, y->operands[LOW]));
    tsm_value dx = operand == HIGH ? tsm_select(graph, on_high, dy, zero)
                                   : tsm_select(graph, on_high, zero, dy);
    if (operand == LOW) dx = tsm_select(graph, tsm_less(graph, x, y->operands[LOW]), dx, zero);
    return tsm_reshape(graph, tsm_sum(graph, dx, tsm_all_axes(tsm_rank(dx))), TSM_SCALAR_SHAPE);
}

tsm_value tsm_clip_between(tsm_graph *graph, tsm_value x, tsm_value low, tsm_value high) {
    tsm_value y = low ? tsm_maximum(graph, x, low) : x;
    if (high) y = tsm_minimum(graph, y, high);
    if (!tsm_keeps_marks(graph)) return y;
    if (!low) low = tsm_like(graph, x, -INFINITY);
    if (!high) high = tsm_like(graph, x, INFINITY);
    return TSM_WITH_GRADIENT(graph, gradient_clip, 0, y, x, low, high);
}

tsm_value tsm_clip(tsm_graph *graph, tsm_value x, double low, double high) {
    tsm_value least = tsm_like(graph, x, low);
    return tsm_clip_between(graph, x, least, tsm_like(graph, x, high));
}

/* y / (order * x), with 1 / order as the last operand. */
static tsm_value gradient_root(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value x = y->operands[operand], is_zero = tsm_is_exactly(graph, x, 0);
    tsm_value slope = tsm_divide(graph, y, tsm_fill_where(graph, is_zero, x, 1));
    return tsm_multiply(graph, dy, tsm_multiply(graph, slope, y->operands[2]));
}

tsm_value tsm_root(tsm_graph *graph, tsm_value x, double order) {
    if (order == 1) return x;
    tsm_value exponent = tsm_like(graph, x, 1 / order);
    tsm_value y = order == 2 ? tsm_sqrt(graph, x) : tsm_power(graph, x, exponent);
    return TSM_WITH_GRADIENT(graph, gradient_root, 0, y, x, exponent);
}

tsm_value tsm_as_real(tsm_graph *graph, tsm_value x) {
    return tsm_dtype_is(x->dtype, TSM_FLOAT) ? tsm_widen(graph, x)
                                             : tsm_cast(graph, x, TSM_FLOAT64);
}

tsm_value tsm_align(tsm_graph *graph, tsm_value x, int axis, int rank) {
    tsm_shape shape = *x->shape;
    for (int end = axis + shape.rank; end < rank; end++) tsm_append_extent(graph, &shape, 1);
    return tsm_reshape(graph, x, &shape);
}

tsm_value tsm_positions(tsm_graph *graph, int64_t count, int axis, int rank) {
    return tsm_align(graph, tsm_iota(graph, count), axis, rank);
}

tsm_value tsm_ravel(tsm_graph *graph, tsm_value x) {
    return tsm_reshape(graph, x, TSM_SHAPE(x->count));
}

tsm_value tsm_flatten(tsm_graph *graph, tsm_value x, int axis) {
    if (tsm_failed(graph)) return TSM_POISON;
    int64_t rows = tsm_shape_product(x->shape, 0, axis);
    return tsm_reshape(graph, x, TSM_SHAPE(rows, tsm_shape_product(x->shape, axis, tsm_rank(x))));
}

/* Broadcasts along a new axis, `copies`, which is next to `axis`, and merges the two. */
static tsm_value replicate(tsm_graph *graph, tsm_value x, int axis, int copies, int64_t times) {
    if (times == 1) return x;
    tsm_value spread = tsm_unsqueeze(graph, x, tsm_axis_bit(copies));
    if (tsm_failed(graph)) return TSM_POISON;
    tsm_shape shape = *spread->shape;
    shape.extents[copies] = times;
    spread = tsm_broadcast(graph, spread, &shape);
    if (tsm_failed(graph)) return TSM_POISON;
    shape = *x->shape;
    shape.extents[axis] *= times;
    return tsm_reshape(graph, spread, &shape);
}

tsm_value tsm_tile(tsm_graph *graph, tsm_value x, int axis, int64_t times) {
    return replicate(graph, x, axis, axis, times);
}

tsm_value tsm_repeat(tsm_graph *graph, tsm_value x, int axis, int64_t times) {
    return replicate(graph, x, axis, axis + 1, times);
}

tsm_value tsm_reflect(tsm_graph *graph, tsm_value indices, int64_t extent, bool doubles_ends) {
    int64_t period = 2 * (extent - 1 + doubles_ends);
    tsm_value image =
        tsm_subtract(graph, tsm_integer(graph, TSM_INT64, -(int)doubles_ends), indices);
    tsm_value distance = tsm_maximum(graph, indices, image);
    tsm_value phase = tsm_remainder(graph, distance, tsm_integer(graph, TSM_INT64, period));
    image = tsm_subtract(graph, tsm_integer(graph, TSM_INT64, period - doubles_ends), phase);
    return tsm_minimum(graph, phase, image);
}

tsm_value tsm_wrap_natural_index(tsm_graph *graph, tsm_value indices, int64_t extent) {
    indices = tsm_cast(graph, indices, TSM_INT64);
    /* A negative index is pushed out of range, which tsm_report_fault() undoes. */
    tsm_value beyond =
        tsm_maximum(graph, indices, tsm_integer(graph, TSM_INT64, INT64_MIN + extent));
    beyond = tsm_subtract(graph, beyond, tsm_integer(graph, TSM_INT64, extent));
    indices = tsm_select(graph, tsm_is_below(graph, indices, 0), beyond, indices);
    const tsm_origin *origin = graph->origin;
    if (origin && origin->natural) graph->origin = origin->natural;
    indices = tsm_wrap_index(graph, indices, extent);
    graph->origin = origin;
    return indices;
}

tsm_value tsm_element_offsets(tsm_graph *graph, tsm_value x, tsm_value indices, int axis) {
    int rank = tsm_rank(x);
    if (!tsm_require_rank(graph, indices, "indices", rank, rank)) return TSM_POISON;
    tsm_value offsets = tsm_wrap_index(graph, indices, tsm_extent(x, axis));
    offsets = tsm_times(graph, offsets, (double)tsm_shape_product(x->shape, axis + 1, rank));
    for (int other = 0; other < rank; other++) {
        int64_t extent = tsm_extent(indices, other);
        if (other == axis) continue;
        if (extent > tsm_extent(x, other)) {
            return TSM_INVALID(graph, "indices is %s, which is longer on axis %d than the data, %s",
                               tsm_type_of(indices).text, other, tsm_type_of(x).text);
        }
        if (extent == 1) continue;
        double stride = (double)tsm_shape_product(x->shape, other + 1, rank);
        tsm_value positions = tsm_positions(graph, extent, other, rank);
        offsets = tsm_add(graph, offsets, tsm_times(graph, positions, stride));
    }
    return offsets;
}

tsm_value tsm_gather_elements(tsm_graph *graph, tsm_value x, tsm_value indices, int axis) {
    tsm_value offsets = tsm_element_offsets(graph, x, indices, axis);
    return tsm_gather(graph, tsm_ravel(graph, x), offsets, 0);
}

tsm_value tsm_mean(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    int64_t count = 1;
    for (int axis = 0; axis < tsm_rank(x); axis++) {
        if (tsm_has_axis(axes, axis)) count *= tsm_extent(x, axis);
    }
    return tsm_over(graph, tsm_sum(graph, x, axes), (double)count);
}

tsm_value tsm_norm(tsm_graph *graph, tsm_value x, tsm_axes axes, double order) {
    tsm_value powers = tsm_raise(graph, tsm_abs(graph, x), order);
    return tsm_root(graph, tsm_sum(graph, powers, axes), order);
}

/* Shifting by the maximum keeps exp() finite. The attention pass recognises this spelling. */
static tsm_value below_peak(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    return tsm_subtract(graph, x, tsm_reduce(graph, TSM_OP_MAXIMUM, x, axes));
}

static tsm_value gradient_softmax(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)operand;
    tsm_value mean = tsm_sum(graph, tsm_multiply(graph, dy, y), y->axes);
    return tsm_multiply(graph, tsm_subtract(graph, dy, mean), y);
}

tsm_value tsm_softmax(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    tsm_value weights = tsm_exp(graph, below_peak(graph, x, axes));
    tsm_value y = tsm_divide(graph, weights, tsm_sum(graph, weights, axes));
    return TSM_WITH_GRADIENT(graph, gradient_softmax, axes, y, x);
}

static tsm_value gradient_log_softmax(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)operand;
    tsm_value total = tsm_sum(graph, dy, y->axes);
    return tsm_subtract(graph, dy, tsm_multiply(graph, tsm_exp(graph, y), total));
}

/* Each maximum adds exactly 1 to the total. Those are summed apart, so that they do not swamp the
 * other terms, which are all there is to a confident row's log-probability. */
tsm_value tsm_log_softmax(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    tsm_value shifted = below_peak(graph, x, axes);
    tsm_value ones = tsm_cast(graph, tsm_is_exactly(graph, shifted, 0), x->dtype);
    tsm_value rest = tsm_sum(graph, tsm_subtract(graph, tsm_exp(graph, shifted), ones), axes);
    tsm_value ties = tsm_plus(graph, tsm_sum(graph, ones, axes), -1);
    tsm_value y = tsm_subtract(graph, shifted, tsm_log1p(graph, tsm_add(graph, rest, ties)));
    return TSM_WITH_GRADIENT(graph, gradient_log_softmax, axes, y, x);
}

tsm_value tsm_find_peak(tsm_graph *graph, tsm_primitive combine, tsm_value x, int axis, bool last) {
    int64_t extent = tsm_extent(x, axis);
    tsm_value found = tsm_is_peak(graph, x, tsm_reduce(graph, combine, x, tsm_axis_bit(axis)));
    tsm_value positions = tsm_positions(graph, extent, axis, tsm_rank(x));
    tsm_value loser = tsm_integer(graph, TSM_INT64, last ? 0 : extent);
    tsm_value candidates = tsm_select(graph, found, positions, loser);
    return tsm_reduce(graph, last ? TSM_OP_MAXIMUM : TSM_OP_MINIMUM, candidates,
                      tsm_axis_bit(axis));
}

void tsm_promote_vectors(tsm_graph *graph, tsm_value *a, tsm_value *b) {
    if (tsm_rank(*a) == 1) *a = tsm_unsqueeze(graph, *a, tsm_axis_bit(0));
    if (tsm_rank(*b) == 1) *b = tsm_unsqueeze(graph, *b, tsm_axis_bit(1));
}

tsm_value tsm_demote_vectors(tsm_graph *graph, tsm_value y, tsm_value a, tsm_value b) {
    bool is_row = tsm_rank(a) == 1, is_column = tsm_rank(b) == 1;
    if (tsm_failed(graph)) return TSM_POISON;
    tsm_axes added = is_row ? tsm_axis_bit(tsm_rank(y) - 2) : 0;
    return tsm_squeeze(graph, y, is_column ? added | tsm_axis_bit(tsm_rank(y) - 1) : added);
}

tsm_value tsm_numpy_matmul(tsm_graph *graph, tsm_value a, tsm_value b) {
    tsm_value left = a, right = b;
    tsm_promote_vectors(graph, &left, &right);
    return tsm_demote_vectors(graph, tsm_matmul(graph, left, right), a, b);
}
