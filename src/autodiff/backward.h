/* The backward pass over one graph, for the rest of autodiff. */
#ifndef TSM_AUTODIFF_BACKWARD_H
#define TSM_AUTODIFF_BACKWARD_H

#include "autodiff/autodiff.h"

/* For each x its gradient, in its working type, or NULL if no y depends on it. The list is NULL
 * after failing the graph. The xs and ys are all nodes of `graph`, or all of one that encloses it.
 * The time taken is linear in the number of nodes between them. */
const tsm_value *tsm_pull_back(tsm_graph *graph, tsm_objective objective);

/* The same, for nodes of `graph` itself, but few of the forward values have to be kept. */
const tsm_value *tsm_pull_back_recomputing(tsm_graph *graph, tsm_objective objective);

/* Appends to a list, or fails the graph. */
static inline void tsm_append_value(tsm_graph *graph, tsm_values *list, tsm_value value) {
    if (!TSM_PUSH(graph->arena, list, value)) tsm_fail_allocation(graph);
}

#endif
