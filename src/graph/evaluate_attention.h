/* The scalar evaluator's attention, and its gradient. Each fails only if memory runs out. */
#ifndef TSM_GRAPH_EVALUATE_ATTENTION_H
#define TSM_GRAPH_EVALUATE_ATTENTION_H

#include "graph/graph.h"

tsm_status tsm_evaluate_attention(tsm_value node, const void *const *operands, void *const *results,
                                  const tsm_allocator *allocator, tsm_error *error);

#endif
