/* What tsm_emit() computes instead of storing. */
#ifndef TSM_GRAPH_FOLD_H
#define TSM_GRAPH_FOLD_H

#include "graph/graph.h"

/* A simpler value for a well-typed draft that is small and constant, is empty, or has an empty
 * operand; otherwise NULL. No kernel therefore ever sees an extent of 0. */
tsm_value tsm_fold(tsm_graph *graph, const tsm_node *draft);

#endif
