/* What a lowering rule is written with. A rule reads a node's inputs and attributes, builds
 * primitives (graph/build.h), and sets the node's outputs. It runs again for every new set of input
 * shapes, so it should be quick. On a failure it may carry on with poison: the accessors below
 * always return something that is safe to use. The driver adds the node's name and its inputs'
 * types to every error. */
#ifndef TSM_LOWER_RULE_H
#define TSM_LOWER_RULE_H

#include "graph/build.h"

typedef struct tsm_onnx_node tsm_onnx_node;
typedef void tsm_rule(tsm_graph *graph, tsm_onnx_node *node);

/* Work on a node's attributes that is done once, when the model is opened. It has no inputs, and
 * builds no primitives: `graph` takes its failure and lends its arena for scratch. Its result
 * lives in `kept`, for tsm_onnx_prepared(). Neither arena returns NULL. */
typedef const void *tsm_preparation(tsm_graph *graph, const tsm_onnx_node *node, tsm_arena *kept);

/* One version of an operator. It serves from opset `since` until a later row for the same name. */
typedef struct {
    const char *name; /* "Softmax", or "domain:Name" outside the default domain. */
    int since;
    tsm_rule *rule;             /* NULL for Constant, which is resolved when the model is opened. */
    int min_inputs, max_inputs; /* The first `min_inputs` are present. TSM_VARIADIC: no limit. */
    int max_outputs;            /* Likewise. */
    /* Those it understands, as "name:kind" with spaces between; a `!` after the kind marks one that
     * is required. Kinds: i, f, s, t, p, g (integer, float, string, tensor, sparse tensor, graph),
     * y (a type, which is not read) and I, F, S for lists. Any other attribute, or kind, is refused
     * when the model is opened. */
    const char *attributes;
    int variant;              /* For a rule that serves several rows: often a tsm_primitive. */
    tsm_preparation *prepare; /* May be NULL. */
    bool takes_containers;    /* Otherwise its rule is only given tensors: see container.h. */
} tsm_operator;

/* Each family's file defines `const tsm_operator tsm_<family>_operators[]`, ending in {0}, and has
 * its name in families.h. */

int tsm_onnx_opset(const tsm_onnx_node *node);
int tsm_onnx_variant(const tsm_onnx_node *node);
const void *tsm_onnx_prepared(const tsm_onnx_node *node);

/* ---- Inputs and outputs ---- */

int tsm_onnx_input_count(const tsm_onnx_node *node);
int tsm_onnx_output_count(const tsm_onnx_node *node);

/* NULL if the input is left out. */
tsm_value tsm_onnx_optional_input(const tsm_onnx_node *node, int index);

/* Fails if the input is left out. */
tsm_value tsm_onnx_input(tsm_graph *graph, const tsm_onnx_node *node, int index);

/* Whether the output has a name. Setting one that has none is allowed, and does nothing. */
bool tsm_onnx_has_output(const tsm_onnx_node *node, int index);
void tsm_onnx_set_output(tsm_graph *graph, tsm_onnx_node *node, int index, tsm_value value);

/* ---- Randomness ---- */

/* A uint64 scalar that differs for each seed, run, node, call of a function and loop iteration. It
 * is never constant. `own_seed` is NULL for the session's. Only for the rules in random.c. */
tsm_value tsm_onnx_random_key(tsm_graph *graph, const tsm_onnx_node *node, const int64_t *own_seed);

/* ---- Attributes: their kinds were checked against the row ---- */

typedef struct {
    const int64_t *items;
    int count;
    bool present;
} tsm_integers;

typedef struct {
    const float *items;
    int count;
    bool present;
} tsm_floats;

bool tsm_onnx_has(const tsm_onnx_node *node, const char *name);
int64_t tsm_onnx_integer(const tsm_onnx_node *node, const char *name, int64_t fallback);
float tsm_onnx_float(const tsm_onnx_node *node, const char *name, float fallback);
const char *tsm_onnx_string(const tsm_onnx_node *node, const char *name, const char *fallback);
tsm_integers tsm_onnx_integers(const tsm_onnx_node *node, const char *name);
tsm_floats tsm_onnx_floats(const tsm_onnx_node *node, const char *name);

/* One of a list of strings, or NULL past its end. */
const char *tsm_onnx_string_at(const tsm_onnx_node *node, const char *name, int index);

/* NULL if absent. The tensor is ready for tsm_weight(). A number or a string is given as a scalar,
 * and a list of them as a vector. */
const tsm_model_tensor *tsm_onnx_tensor(const tsm_onnx_node *node, const char *name);

#endif
