/* A program is a model with its names, attributes, operators and node order resolved, so that
 * lowering it for one more set of shapes looks nothing up by name. It is immutable, and borrows its
 * model. The main graph's tensors are known by index. */
#ifndef TSM_LOWER_PROGRAM_H
#define TSM_LOWER_PROGRAM_H

#include "graph/graph.h"

typedef struct tsm_program tsm_program;

/* Checks all that can be checked without shapes: every name is defined once, there is no cycle, and
 * every operator, attribute and type is supported. All unsupported operators go into one error. */
tsm_status tsm_program_create(const tsm_model *model, const tsm_allocator *allocator,
                              tsm_program **program, tsm_error *error);
void tsm_program_destroy(tsm_program *program);

typedef struct {
    const tsm_tensor_info *infos;
    const int *tensors;
    int count;
} tsm_ports;

/* The main graph's inputs without an initializer, those with one, and its outputs. */
tsm_ports tsm_program_inputs(const tsm_program *program);
tsm_ports tsm_program_optional_inputs(const tsm_program *program);
tsm_ports tsm_program_outputs(const tsm_program *program);

/* The index of the main graph's tensor `name`, or -1. */
int tsm_program_find(const tsm_program *program, const char *name);

/* The initializer that defines a tensor, or NULL. */
const tsm_model_tensor *tsm_program_initializer(const tsm_program *program, int tensor);

/* Stands for a uint64[2] that holds the seed and the run's number, for random nodes to draw from.
 * If one needs it and it was not bound, it becomes the graph's next input. */
#define TSM_RANDOM_STATE (-2)

/* Whether any node may be random. */
bool tsm_program_is_random(const tsm_program *program);

typedef struct {
    int tensor; /* An input, an initializer whose stored value this replaces, or TSM_RANDOM_STATE.
                 */
    tsm_value value;
} tsm_binding;

/* One lowering of a program. It lives in the graph's arena. */
typedef struct tsm_lowering tsm_lowering;

/* NULL after failing the graph. */
tsm_lowering *tsm_lowering_create(tsm_graph *graph, const tsm_program *program,
                                  const tsm_binding *bindings, int binding_count);

/* Lowers the nodes that the `wanted` tensors need, and adds those to the graph's outputs in order.
 * A container adds its parts. Returns the wanted values, or NULL after failing the graph.
 * The same arguments, and the same answers from the stager, give the same nodes with the same ids.
 */
const tsm_value *tsm_lower(tsm_lowering *lowering, const int *wanted, int wanted_count);

/* For the stager: the values of the main graph that the rest of this lowering may still use, the
 * current node's inputs included. A stage keeps what they need, so that it is not computed again.
 */
tsm_values tsm_lowering_live_values(tsm_lowering *lowering);

#endif
