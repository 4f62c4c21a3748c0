/* The scalar evaluator: each primitive's definition, one element at a time. It folds small
 * constants, and it is the reference that plans are tested against, so it shares no code with the
 * kernels. Sums and products of floats accumulate in float64, and maths comes from libm. */
#ifndef TSM_GRAPH_EVALUATE_H
#define TSM_GRAPH_EVALUATE_H

#include "graph/graph.h"

/* A run's status word: the first index that was found out of range. */
typedef struct {
    bool raised;
    const tsm_origin *origin;
    int64_t index, extent;
} tsm_fault;

/* TSM_INVALID_INPUT, with a message that names the node, the index and the range. */
tsm_status tsm_report_fault(tsm_error *error, const tsm_fault *fault);

/* Computes `node`, which is no leaf, tuple or projection, from its operands' dense elements. It
 * allocates nothing. `node` may be a draft whose type, shape and count are set. */
void tsm_evaluate_node(const tsm_node *node, const void *const *operands, void *result,
                       tsm_fault *fault);

/* Computes all of the graph's outputs from dense inputs. Outputs are written only once everything
 * has succeeded, so they may share memory with inputs. */
tsm_status tsm_evaluate_in(tsm_run_context *context, const tsm_graph *graph,
                           const void *const *inputs, void *const *outputs, tsm_error *error);

/* The same as a run of its own, so no output may be a string that the graph makes. */
tsm_status tsm_evaluate_graph(const tsm_graph *graph, const void *const *inputs,
                              void *const *outputs, const tsm_allocator *allocator,
                              tsm_error *error);

#endif
