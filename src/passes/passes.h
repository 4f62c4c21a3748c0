/* The passes between lowering and planning. Each replaces a graph's outputs, and those of its
 * bodies, by values of the same type and shape. Inputs keep their indices. Failures stick. */
#ifndef TSM_PASSES_PASSES_H
#define TSM_PASSES_PASSES_H

#include "graph/graph.h"

/* Replaces spelt-out attention by its primitive. */
void tsm_recognize(tsm_graph *graph);

/* Simplifies arithmetic and movement, and cancels the transposes around channels-last primitives.
 */
void tsm_simplify(tsm_graph *graph);

#endif
