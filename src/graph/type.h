/* The type rules: what each primitive accepts, and the type and shape that it gives. */
#ifndef TSM_GRAPH_TYPE_H
#define TSM_GRAPH_TYPE_H

#include "graph/graph.h"

typedef struct {
    tsm_dtype dtype;
    tsm_shape shape;
} tsm_type;

/* Checks `draft` and sets its type, shape and count, or fails the graph and returns false. The
 * shape is an operand's, the draft's own, or `*storage`. A tuple's own type is a bool scalar, and
 * means nothing. */
bool tsm_infer_type(tsm_graph *graph, tsm_node *draft, tsm_shape *storage);

int tsm_result_count(tsm_value tuple);
tsm_type tsm_result_type(tsm_value tuple, int index);

#endif
