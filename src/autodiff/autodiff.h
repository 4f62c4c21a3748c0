/* Reverse-mode differentiation. A gradient is more graph, so it is simplified, fused, exported and
 * differentiated like any other. */
#ifndef TSM_AUTODIFF_AUTODIFF_H
#define TSM_AUTODIFF_AUTODIFF_H

#include "graph/marks.h"

/* What to differentiate: the sum of all the elements of each y times its seed. */
typedef struct {
    tsm_values ys;
    const tsm_value *seeds; /* Each in the shape and the working type of its y. */
    tsm_values xs;
} tsm_objective;

typedef struct {
    bool recompute;    /* Keeps only some forward values, and computes the others again. */
    tsm_values in_use; /* The graph's other values that will be needed. */
} tsm_gradient_options;

/* A gradient for each x, in its type, or NULL after failing the graph. Each x came from
 * tsm_watch(). Values may belong to `graph` or to one that encloses it. */
const tsm_value *tsm_differentiate(tsm_graph *graph, tsm_objective objective,
                                   tsm_gradient_options options);

#endif
