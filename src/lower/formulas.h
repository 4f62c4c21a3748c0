/* Small formulas over primitives that rules of several families share. */
#ifndef TSM_LOWER_FORMULAS_H
#define TSM_LOWER_FORMULAS_H

#include "lower/arguments.h"

/* ---- Elementwise ---- */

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

tsm_value tsm_clip(tsm_graph *graph, tsm_value x, double low, double high);

/* `x` in a type fit for real arithmetic: its working type, or float64 if it is an integer. */
tsm_value tsm_as_real(tsm_graph *graph, tsm_value x);

/* ---- Movement ---- */

/* Axes `first` and later, of a tensor of `rank` axes. */
static inline tsm_axes tsm_axes_from(int first, int rank) {
    return tsm_all_axes(rank) & ~tsm_all_axes(first);
}

/* `x` with axes of extent 1 appended, so that when it broadcasts against a tensor of `rank` axes,
 * its own first axis meets that tensor's `axis`. */
tsm_value tsm_align(tsm_graph *graph, tsm_value x, int axis, int rank);

/* 0 to `count - 1`, along `axis` of a tensor of `rank` axes. */
tsm_value tsm_positions(tsm_graph *graph, int64_t count, int axis, int rank);

/* `x` as one axis, and `x` as two: those before `axis`, and the rest. */
tsm_value tsm_ravel(tsm_graph *graph, tsm_value x);
tsm_value tsm_flatten(tsm_graph *graph, tsm_value x, int axis);

tsm_value tsm_reverse(tsm_graph *graph, tsm_value x, int axis);

/* Pads or crops one axis. */
tsm_value tsm_pad_axis(tsm_graph *graph, tsm_value x, double fill, int axis, int64_t before,
                       int64_t after);

/* Lengthens `axis` by repeating all of it (abab), or each element (aabb). */
tsm_value tsm_tile(tsm_graph *graph, tsm_value x, int axis, int64_t times);
tsm_value tsm_repeat(tsm_graph *graph, tsm_value x, int axis, int64_t times);

/* ---- Indexing ---- */

/* Folds any int64 `indices` into an axis, as if it had a mirror at each end. The mirrors stand on
 * the end elements or, if `doubles_ends`, just beyond them. */
tsm_value tsm_reflect(tsm_graph *graph, tsm_value indices, int64_t extent, bool doubles_ends);

/* tsm_wrap_index(), for indices that may not count from the end. */
tsm_value tsm_wrap_natural_index(tsm_graph *graph, tsm_value indices, int64_t extent);

/* For each element of `indices`, the offset into `x` of the element with the same coordinates, but
 * for the one on `axis`, which is the index. The indices are checked. */
tsm_value tsm_element_offsets(tsm_graph *graph, tsm_value x, tsm_value indices, int axis);

/* The elements at those offsets. */
tsm_value tsm_gather_elements(tsm_graph *graph, tsm_value x, tsm_value indices, int axis);

/* ---- Reductions: they keep their axes ---- */

static inline tsm_value tsm_sum(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    return tsm_reduce(graph, TSM_OP_ADD, x, axes);
}

tsm_value tsm_mean(tsm_graph *graph, tsm_value x, tsm_axes axes);
tsm_value tsm_norm(tsm_graph *graph, tsm_value x, tsm_axes axes, double order);
tsm_value tsm_softmax(tsm_graph *graph, tsm_value x, tsm_axes axes);
tsm_value tsm_log_softmax(tsm_graph *graph, tsm_value x, tsm_axes axes);

/* Where `x` equals `peak`, its maximum or minimum. As in NumPy, a NaN is both. */
tsm_value tsm_is_peak(tsm_graph *graph, tsm_value x, tsm_value peak);

/* The first or last position on `axis` where `x` has its maximum or minimum. */
tsm_value tsm_find_peak(tsm_graph *graph, tsm_primitive combine, tsm_value x, int axis, bool last);

/* ---- Products ---- */

/* numpy.matmul(): a vector is a row on the left, or a column on the right. */
tsm_value tsm_numpy_matmul(tsm_graph *graph, tsm_value a, tsm_value b);

/* Its first and last steps: making matrices of the factors, and taking out of their product `y` the
 * axes that the original `a` and `b` lacked. */
void tsm_promote_vectors(tsm_graph *graph, tsm_value *a, tsm_value *b);
tsm_value tsm_demote_vectors(tsm_graph *graph, tsm_value y, tsm_value a, tsm_value b);

#endif
