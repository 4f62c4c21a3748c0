/* What the movement and layout rules need to know about permutations and reshapes. */
#ifndef TSM_PASSES_AXES_H
#define TSM_PASSES_AXES_H

#include "graph/graph.h"

tsm_permutation tsm_invert(const tsm_permutation *permutation, int rank);

/* The one permutation that does `first` and then `second`. */
tsm_permutation tsm_compose(const tsm_permutation *first, const tsm_permutation *second, int rank);

tsm_shape tsm_permute_shape(const tsm_shape *shape, const tsm_permutation *permutation);

/* Whether transposing a tensor of `shape` moves only axes of extent 1, and so no element. */
bool tsm_keeps_order(const tsm_shape *shape, const tsm_permutation *permutation);

/* tsm_transpose(), but merged with the transpose that `x` may be. */
tsm_value tsm_retranspose(tsm_graph *graph, tsm_value x, const tsm_permutation *permutation);

/* A reshape turns runs of neighbouring axes into runs with as many elements. This pairs the
 * shortest such runs up: each axis of `to` gets the set of the axes of `from` that its run is made
 * from. Axes of extent 1 belong to no run. The shapes have the same, nonzero, count. */
void tsm_pair_runs(const tsm_shape *from, const tsm_shape *to, tsm_axes *runs);

#endif
