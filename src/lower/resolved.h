/* The inside of a program. Every tensor of every graph has one number, whatever its scope, so a
 * body reads an outer value as it reads its own. Each call of a function has a block to itself.
 * Only the driver and the rules that have bodies include this. */
#ifndef TSM_LOWER_RESOLVED_H
#define TSM_LOWER_RESOLVED_H

#include "lower/program.h"
#include "lower/rule.h"

/* In place of a tensor's number, for an input or output that is left out. */
#define TSM_ABSENT (-1)

typedef TSM_LIST(int) tsm_numbers;

typedef struct {
    const char *name;
    const tsm_model_tensor *constant; /* An initializer, or a Constant node's value; or NULL. */
    bool is_initializer;
    bool is_watched; /* A node asks for a gradient with respect to it. */
} tsm_program_tensor;

typedef struct {
    const tsm_model_attribute *value; /* Its own name may be the one that a caller gave it. */
    const char *name;
    const tsm_block *body;          /* Of a graph. */
    const tsm_model_tensor *tensor; /* The value as one, unless it is a graph or a type. */
} tsm_step_attribute;

/* A node, resolved. */
typedef struct {
    const tsm_operator *row; /* NULL for a call of a function. */
    const tsm_block *callee;
    tsm_origin origin;
    tsm_numbers uses; /* Its inputs, and then the outer tensors that its bodies read. */
    int input_count, output_count, attribute_count;
    int stream; /* Its number among the program's random nodes, if it is one. */
    const int *outputs;
    const tsm_step_attribute *attributes;
    const void *prepared;
    tsm_numbers named;   /* For ONNX's Gradient: y, the xs and the zs. */
    bool differentiates; /* It, or a node inside it, asks for a gradient. */
} tsm_step;

struct tsm_block {
    const tsm_model_graph *source; /* NULL for a function. */
    int first_tensor, end_tensor;  /* Those that it defines, not counting its bodies'. */
    tsm_numbers inputs, outputs;
    TSM_LIST(tsm_step) steps; /* Each comes after those that it needs. */
};

struct tsm_program {
    tsm_arena arena;
    TSM_LIST(tsm_program_tensor) tensors;
    const tsm_block *main;
    tsm_table names; /* Of the main graph, each to an int. */
    tsm_ports inputs, optional_inputs, outputs;
    int stream_count, gradient_count;
    int64_t step_count; /* In all of its blocks. */
};

/* The rows of tsm_gradient_operators that the resolver has to know. */
enum { TSM_GRADIENT_OF_INPUTS, TSM_GRADIENT_BY_NAME };

static inline bool tsm_defines(const tsm_block *block, int tensor) {
    return tensor >= block->first_tensor && tensor < block->end_tensor;
}

/* In these two, `needed` has a flag for each tensor that `block` defines. */
static inline void tsm_mark_uses(const tsm_block *block, const tsm_numbers *uses, bool *needed) {
    for (int i = 0; i < uses->count; i++) {
        int tensor = uses->items[i];
        if (tsm_defines(block, tensor)) needed[tensor - block->first_tensor] = true;
    }
}

static inline bool tsm_is_needed(const tsm_block *block, const tsm_step *step, const bool *needed) {
    for (int i = 0; i < step->output_count; i++) {
        int tensor = step->outputs[i];
        if (tensor != TSM_ABSENT && needed[tensor - block->first_tensor]) return true;
    }
    return false;
}

/* ---- While lowering ---- */

struct tsm_onnx_node {
    tsm_lowering *lowering;
    const tsm_step *step;
    const tsm_value *inputs;
    tsm_value iteration; /* A loop sets this to an int64 scalar before it lowers its body. */
    tsm_values carried;  /* What an unrolled loop's last iteration gave, for a stage to keep. */
};

/* The node's graph attribute `name`, or NULL if it is absent. */
const tsm_block *tsm_onnx_body(const tsm_onnx_node *node, const char *name);

/* Lowers `block` into `graph`, with `arguments` as its first inputs, and returns its outputs. NULL
 * after failing `graph`. */
tsm_value *tsm_lower_block(tsm_graph *graph, const tsm_onnx_node *node, const tsm_block *block,
                           const tsm_value *arguments, int argument_count);

/* Whether tsm_iterate_rest() is possible here. */
bool tsm_can_iterate(const tsm_graph *graph, const tsm_onnx_node *node);

/* Has the session run the node's loop on from `arguments`, which are its body's inputs, and returns
 * the last states and the scan outputs. It fills in `loop.operand_count`. NULL after failing. */
const tsm_value *tsm_iterate_rest(tsm_graph *graph, const tsm_onnx_node *node, tsm_open_loop loop,
                                  const tsm_value *arguments);

/* What `tensor`, which has been lowered, would be if the `count` tensors `given` had `values`. */
tsm_value tsm_lower_again(tsm_graph *graph, const tsm_onnx_node *node, int tensor, const int *given,
                          const tsm_value *values, int count);

/* As tsm_lowering_live_values(), for the graph that `node` is being lowered into. */
tsm_values tsm_values_in_use(tsm_graph *graph, const tsm_onnx_node *node);

/* Forgets the failure of a body that a rule will do without. False, after failing `graph`, if it is
 * one that trying another way must not hide. */
bool tsm_drop_body(tsm_graph *graph, const tsm_onnx_node *node, const tsm_graph *body);

static inline bool tsm_same_type(tsm_value a, tsm_value b) {
    return a->dtype == b->dtype && a->shape == b->shape;
}

/* `x`, which must have one element of type `dtype`, as a scalar. `role` names it in the error. */
tsm_value tsm_control_scalar(tsm_graph *graph, tsm_value x, tsm_dtype dtype, const char *role);

tsm_rule tsm_lower_loop, tsm_lower_scan, tsm_lower_batched_scan;

#endif
