/* Takes a whole model into a builder: to go on from it, under its own names, or to inline it, under
 * fresh ones. Nodes are copied, and all else is borrowed. The model has been checked as a whole
 * beforehand, so each name resolves and there is no cycle. */
#ifndef TSM_BUILDER_ADOPT_H
#define TSM_BUILDER_ADOPT_H

#include "builder/builder.h"
#include "model/edit.h"

/* The names that one of the model's graphs defines, each to its tensor in the builder. */
typedef struct tsm_scope {
    const struct tsm_scope *outer;
    tsm_table tensors;
} tsm_scope;

typedef struct {
    tsm_builder *builder;
    tsm_workshop *workshop;
    tsm_model *source;
    const char *prefix; /* Of the new names. NULL keeps the old ones. */
    tsm_model context;  /* The opsets and functions that the builder will have. */
    tsm_table calls;    /* Each of the source's functions that is renamed, to its new name. */
    tsm_scope main;
    tsm_built_tensors *uses;           /* Of the main graph's node that is being copied. */
    tsm_built_tensors visible, hidden; /* The new tensors, of the main graph and of its bodies. */
} tsm_adoption;

/* Checks the source, and takes a share of it for the builder. */
void tsm_begin_adoption(tsm_adoption *self);

/* The tensor for a name that one of the source's graphs defines. */
tsm_built_tensor *tsm_adopt_name(tsm_adoption *self, tsm_scope *names, const char *name);

/* Its elements are taken as known only if it `is_fixed`. */
void tsm_describe_stored(tsm_adoption *self, tsm_built_tensor *tensor,
                         const tsm_model_tensor *stored, bool is_fixed);

/* Appends the main graph's nodes to `nodes`, each after those that it needs, and infers them. */
void tsm_adopt_nodes(tsm_adoption *self, tsm_model_nodes *nodes);

/* With no `names`, the nodes are a function's, and only the functions that they call are renamed.
 */
tsm_model_nodes tsm_copy_nodes(tsm_adoption *self, const tsm_scope *names, tsm_model_nodes nodes);

/* For `calls`. */
const char *tsm_function_key(tsm_adoption *self, const char *domain, const char *name);

/* The tensor of one of the source's outputs, completed by its declaration. */
tsm_built_tensor *tsm_describe_output(tsm_adoption *self, const tsm_tensor_info *declared);

/* Makes the new tensors exist, and cannot fail. `bodies` is a dummy, to own the hidden ones. */
void tsm_commit_adoption(tsm_adoption *self, tsm_builder *bodies);

#endif
