/* The gradients of reductions and scans. Those of products never divide, so zeros need no care. */
#include "autodiff/rules.h"

/* `x` moved `distance` places along an axis, towards its end if that is positive. */
static tsm_value shift(tsm_graph *graph, tsm_value x, int axis, int64_t distance, double fill) {
    return tsm_pad_axis(graph, x, fill, axis, distance, -distance);
}

static tsm_value scan_backwards(tsm_graph *graph, tsm_primitive combine, tsm_value x, int axis) {
    return tsm_reverse(graph, tsm_scan(graph, combine, tsm_reverse(graph, x, axis), axis), axis);
}

/* `dy` times the product of all the elements but one's own, an axis at a time. */
static tsm_value gradient_product(tsm_graph *graph, tsm_value x, tsm_value dy, tsm_axes axes) {
    for (int axis = 0; axis < tsm_rank(dy); axis++) {
        if (!tsm_has_axis(axes, axis)) continue;
        tsm_value before = shift(graph, tsm_scan(graph, TSM_OP_MULTIPLY, x, axis), axis, 1, 1);
        tsm_value after =
            shift(graph, scan_backwards(graph, TSM_OP_MULTIPLY, x, axis), axis, -1, 1);
        dy = tsm_multiply(graph, dy, tsm_multiply(graph, before, after));
        x = tsm_reduce(graph, TSM_OP_MULTIPLY, x, tsm_axis_bit(axis));
    }
    return dy;
}

/* Ties for a maximum or a minimum share evenly. */
static tsm_value gradient_reduce(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value x = y->operands[operand];
    if (y->combine == TSM_OP_ADD) return tsm_broadcast(graph, dy, x->shape);
    if (y->combine == TSM_OP_MULTIPLY) return gradient_product(graph, x, dy, y->axes);
    tsm_value wins = tsm_is_peak(graph, x, y);
    tsm_value ties = tsm_sum(graph, tsm_cast(graph, wins, x->dtype), y->axes);
    tsm_value share = tsm_divide(graph, dy, ties);
    return tsm_select(graph, wins, share, tsm_like(graph, dy, 0));
}

/* dx[i] = y[i - 1] * r[i], where r[i] = dy[i] + x[i + 1] * r[i + 1]. Each round doubles the number
 * of terms that r holds, and `link` is the product that leads to the next of them. */
static tsm_value gradient_running_product(tsm_graph *graph, tsm_value y, tsm_value dy) {
    int axis = (int)y->axis;
    tsm_value link = shift(graph, y->operands[0], axis, -1, 0), r = dy;
    for (int64_t span = 1; span < tsm_extent(y, axis); span *= 2) {
        r = tsm_add(graph, r, tsm_multiply(graph, link, shift(graph, r, axis, -span, 0)));
        link = tsm_multiply(graph, link, shift(graph, link, axis, -span, 0));
    }
    return tsm_multiply(graph, r, shift(graph, y, axis, 1, 1));
}

/* Each gradient goes to the latest element that held the record. */
static tsm_value gradient_running_peak(tsm_graph *graph, tsm_value y, tsm_value dy) {
    const tsm_shape flat = {1, {y->count}};
    tsm_value offsets = tsm_reshape(graph, tsm_iota(graph, y->count), y->shape);
    tsm_value is_record = tsm_is_peak(graph, y->operands[0], y);
    offsets = tsm_select(graph, is_record, offsets, tsm_like(graph, offsets, 0));
    offsets = tsm_reshape(graph, tsm_scan(graph, TSM_OP_MAXIMUM, offsets, (int)y->axis), &flat);
    tsm_value dx = tsm_full(graph, dy->dtype, &flat, 0);
    dx = tsm_scatter(graph, dx, offsets, tsm_reshape(graph, dy, &flat), 0, TSM_OP_ADD);
    return tsm_reshape(graph, dx, y->shape);
}

static tsm_value gradient_scan(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)operand;
    if (y->combine == TSM_OP_ADD) return scan_backwards(graph, TSM_OP_ADD, dy, (int)y->axis);
    return y->combine == TSM_OP_MULTIPLY ? gradient_running_product(graph, y, dy)
                                         : gradient_running_peak(graph, y, dy);
}

const tsm_derivatives tsm_reduction_derivatives = {
    [TSM_OP_REDUCE] = {gradient_reduce},
    [TSM_OP_SCAN] = {gradient_scan},
};
