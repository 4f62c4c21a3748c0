/* Short spellings of a few builders together, for lowering rules and gradient rules alike. */
#ifndef TSM_GRAPH_SHORTHAND_H
#define TSM_GRAPH_SHORTHAND_H

#include "graph/build.h"

/* A scalar of the same type as `x`. A double holds every extent and index exactly. */
static inline tsm_value tsm_like(tsm_graph *graph, tsm_value x, double value) {
    return tsm_scalar(graph, x->dtype, value);
}

static inline tsm_value tsm_plus(tsm_graph *graph, tsm_value x, double term) {
    return term == 0 ? x : tsm_add(graph, x, tsm_like(graph, x, term));
}

static inline tsm_value tsm_times(tsm_graph *graph, tsm_value x, double factor) {
    return factor == 1 ? x : tsm_multiply(graph, x, tsm_like(graph, x, factor));
}

static inline tsm_value tsm_over(tsm_graph *graph, tsm_value x, double divisor) {
    return divisor == 1 ? x : tsm_divide(graph, x, tsm_like(graph, x, divisor));
}

static inline tsm_value tsm_raise(tsm_graph *graph, tsm_value x, double exponent) {
    return exponent == 1 ? x : tsm_power(graph, x, tsm_like(graph, x, exponent));
}

static inline tsm_value tsm_is_below(tsm_graph *graph, tsm_value x, double limit) {
    return tsm_less(graph, x, tsm_like(graph, x, limit));
}

static inline tsm_value tsm_is_above(tsm_graph *graph, tsm_value x, double limit) {
    return tsm_less(graph, tsm_like(graph, x, limit), x);
}

static inline tsm_value tsm_is_exactly(tsm_graph *graph, tsm_value x, double value) {
    return tsm_equal(graph, x, tsm_like(graph, x, value));
}

static inline tsm_value tsm_square(tsm_graph *graph, tsm_value x) {
    return tsm_multiply(graph, x, x);
}

static inline tsm_value tsm_reciprocal(tsm_graph *graph, tsm_value x) {
    return tsm_divide(graph, tsm_like(graph, x, 1), x);
}

static inline tsm_value tsm_is_nan(tsm_graph *graph, tsm_value x) {
    return tsm_not(graph, tsm_equal(graph, x, x));
}

/* `x`, with `fill` wherever `condition` holds. */
static inline tsm_value tsm_fill_where(tsm_graph *graph, tsm_value condition, tsm_value x,
                                       double fill) {
    return tsm_select(graph, condition, tsm_like(graph, x, fill), x);
}

static inline tsm_value tsm_sum(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    return tsm_reduce(graph, TSM_OP_ADD, x, axes);
}

/* Where `x` equals `peak`, its maximum or minimum. As in NumPy, a NaN is both. */
tsm_value tsm_is_peak(tsm_graph *graph, tsm_value x, tsm_value peak);

tsm_value tsm_reverse(tsm_graph *graph, tsm_value x, int axis);

/* Pads or crops one axis. */
tsm_value tsm_pad_axis(tsm_graph *graph, tsm_value x, double fill, int axis, int64_t before,
                       int64_t after);

/* Replaces `axis` by two: `count` places of the window, and its taps. Its padding holds `fill`, and
 * it has no input dilation. */
tsm_value tsm_unfold_axis(tsm_graph *graph, tsm_value x, double fill, int axis,
                          const tsm_window_axis *window, int64_t count);

#endif
