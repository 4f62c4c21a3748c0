/* Checks and prints graphs. */
#ifndef TSM_GRAPH_INSPECT_H
#define TSM_GRAPH_INSPECT_H

#include "base/text.h"
#include "graph/graph.h"

/* Whether the graph and its bodies keep the invariants in graph.h and every type rule. If not, the
 * graph is failed with the first node that breaks one. */
bool tsm_verify(tsm_graph *graph);

/* Appends the nodes that the outputs need, one to a line, with bodies indented. */
void tsm_print_graph(tsm_text *text, tsm_graph *graph);

#endif
