/* The inside of a builder. All that it keeps is in the arena of one model, the store, and is only
 * ever appended to. A copy of a graph's lists is therefore a snapshot, and a finished model is such
 * a copy that holds a share of the store.
 *
 * Each call is an attempt: a failure, running out of memory included, jumps back to its start. So
 * an attempt makes nothing visible until the last thing that can fail is behind it. */
#ifndef TSM_BUILDER_BUILDER_H
#define TSM_BUILDER_BUILDER_H

#include "base/error.h"
#include "lower/program.h"

/* Symbolic shapes are followed under this many assignments of their symbols: see infer.c. */
enum { TSM_PROBES = 8 };

/* A tensor under one probe. */
typedef struct {
    const int64_t *extents; /* NULL if the probe has no value for this tensor. */
    const void *elements;   /* NULL if they are known only at run time. */
} tsm_sample;

typedef struct {
    tsm_tensor_info info;
    tsm_sample samples[TSM_PROBES];
    bool elements_vary; /* Between the probes. */
    bool is_computed, is_output;
    const tsm_builder *owner; /* NULL until the attempt that defines it has succeeded. */
    int64_t last_attempt;     /* That named it. */
} tsm_built_tensor;

typedef TSM_LIST(tsm_built_tensor *) tsm_built_tensors;

/* What a builder shares with its subgraphs. */
typedef struct {
    tsm_model *store;
    tsm_arena *arena;  /* The store's. */
    tsm_table tensors; /* By name. */
    tsm_table symbols; /* Each to its number. */
    int64_t symbol_count, name_count, attempt;
    int opset; /* Of the default domain, for new nodes. */

    /* The models that it borrows from. The store holds no share of them, since one of them may hold
     * a share of the store: the builder does, and so does each model that it finishes. */
    tsm_models lenders;
    tsm_table borrowed; /* The address of each inlined initializer, to its tensor. */

    /* These last for one attempt. Only `probes` returns NULL when memory runs out. */
    tsm_arena scratch, probes;
    tsm_program *program;
    tsm_error error;
    jmp_buf escape;
} tsm_workshop;

struct tsm_builder {
    tsm_workshop *workshop;
    tsm_builder *parent;
    int depth;
    tsm_model_graph graph;
    tsm_built_tensors captures; /* The outer tensors that it or its subgraphs read. May repeat. */
};

/* ---- builder.c ---- */

typedef void tsm_action(tsm_builder *builder, void *request);

tsm_status tsm_attempt(tsm_builder *builder, tsm_action *action, void *request, tsm_error *error);

/* Releases the program and the probes, for an attempt that infers more than one node. */
void tsm_end_inference(tsm_workshop *workshop);

_Noreturn void tsm_abandon(tsm_workshop *workshop, tsm_status status, const char *format, ...)
    TSM_PRINTF(3, 4);

/* Abandons the attempt if `pointer`, which is the argument `role`, is NULL. */
void tsm_require(tsm_workshop *workshop, const void *pointer, const char *role);

/* A copy in the store. NULL gives "". */
const char *tsm_keep_string(tsm_workshop *workshop, const char *string);
const char *tsm_keep_domain(tsm_workshop *workshop, const char *domain);
tsm_model_tensor tsm_keep_tensor(tsm_workshop *workshop, const tsm_tensor *tensor,
                                 const char *name);

/* A tensor of which nothing is known, and that exists once it is given an owner. If `name` is NULL,
 * one is made from `stem`. */
tsm_built_tensor *tsm_reserve_tensor(tsm_workshop *workshop, const char *name, const char *stem);

/* Whether a tensor has the name, or the present attempt has reserved it. */
bool tsm_is_name_taken(const tsm_workshop *workshop, const char *name);

/* The tensor `name`, which `builder` must be able to see. */
tsm_built_tensor *tsm_visible_tensor(const tsm_builder *builder, const char *name);

/* ---- node.c ---- */

/* Adds a node whose only output is returned. */
tsm_built_tensor *tsm_add_identity(tsm_builder *builder, const char *input);

/* Notes that `builder` reads `tensor`. A capture too many does no harm, so this need not be undone
 * if the attempt then fails. */
void tsm_record_capture(tsm_builder *builder, tsm_built_tensor *tensor);

/* ---- infer.c ---- */

/* Gives a tensor whose info is set a sample for each probe. Returns their extents, one probe after
 * another, or NULL if none is symbolic. */
int64_t *tsm_sample_info(tsm_workshop *workshop, tsm_built_tensor *tensor, const void *elements);

/* Checks `node`, and fills in its `outputs`: those that have names. `uses` are the distinct tensors
 * that it or its bodies read, and `context` has the opsets and the functions that it needs. */
void tsm_infer_node(tsm_workshop *workshop, const tsm_model_node *node, const tsm_model *context,
                    tsm_built_tensors uses, tsm_built_tensors outputs);

#endif
