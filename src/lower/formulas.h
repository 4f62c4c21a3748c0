/* Small formulas over primitives that rules of several families share. */
#ifndef TSM_LOWER_FORMULAS_H
#define TSM_LOWER_FORMULAS_H

#include "graph/marks.h"
#include "graph/shorthand.h"
#include "lower/arguments.h"

/* ---- Elementwise ---- */

/* The bounds are scalars, or NULL. An `x` that is on one still has its gradient. */
tsm_value tsm_clip_between(tsm_graph *graph, tsm_value x, tsm_value low, tsm_value high);
tsm_value tsm_clip(tsm_graph *graph, tsm_value x, double low, double high);

/* The last step of a norm. Its gradient at 0 is taken to be 0. */
tsm_value tsm_root(tsm_graph *graph, tsm_value x, double order);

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

tsm_value tsm_mean(tsm_graph *graph, tsm_value x, tsm_axes axes);
tsm_value tsm_norm(tsm_graph *graph, tsm_value x, tsm_axes axes, double order);
tsm_value tsm_softmax(tsm_graph *graph, tsm_value x, tsm_axes axes);
tsm_value tsm_log_softmax(tsm_graph *graph, tsm_value x, tsm_axes axes);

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
