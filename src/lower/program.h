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

/* Stands for the int64 number of an iteration that encloses a body, which random nodes draw from
 * too. It may be bound several times, the innermost first. */
#define TSM_OUTER_ITERATION (-3)

/* Whether any node may be random. */
bool tsm_program_is_random(const tsm_program *program);

typedef struct {
    int tensor; /* An input, an initializer whose stored value this replaces, or one of the above.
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

/* ---- Loops that run while lowering ---- */

typedef struct tsm_block tsm_block;

/* What is left of a Loop whose shapes change: at least one iteration. It points only into the
 * program. Its operands are the iteration's number, the condition, the states, and then whatever
 * else the body reads. */
typedef struct {
    const tsm_block *body;
    const tsm_origin *origin;
    const int *results; /* The body's tensors: the condition, the states and the scans' rows. */
    int operand_count, state_count, scan_count;
    int64_t limit;
    bool heeds_condition;
} tsm_open_loop;

enum { TSM_FIRST_STATE = 2 };

/* Runs the loop to its end, for the run that is being planned. Gives the last states and then the
 * scan outputs, as new inputs of the graph; or NULL after failing it. It gets the stager's context.
 */
typedef const tsm_value *tsm_iterator(void *context, tsm_graph *graph, const tsm_open_loop *loop,
                                      const tsm_binding *operands);

/* Without an iterator, such loops are unrolled. If `body` is not NULL, this lowering is of one of
 * its iterations instead of the main graph, and its bindings were that loop's operands. */
void tsm_lowering_allow_iteration(tsm_lowering *lowering, tsm_iterator *iterator,
                                  const tsm_block *body);

/* For the stager: the values of the main graph that the rest of this lowering may still use, the
 * current node's inputs included. A stage keeps what they need, so that it is not computed again.
 */
tsm_values tsm_lowering_live_values(tsm_lowering *lowering);

#endif
