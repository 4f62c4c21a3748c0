/* Makes one model from another. The new one starts as the same lists of the same nodes and tensors,
 * so an edit replaces a list or appends to it, and never writes into one that it did not make.
 * Any failure, running out of memory included, jumps back to tsm_edit(). */
#ifndef TSM_MODEL_EDIT_H
#define TSM_MODEL_EDIT_H

#include "base/error.h"
#include "base/table.h"
#include "model/model.h"

typedef struct {
    tsm_model *model; /* The new one. */
    tsm_arena *arena; /* Its arena. */
    tsm_table names;  /* That are taken, in any graph. Filled on first use. */
    tsm_error error;
    jmp_buf escape;
} tsm_editor;

typedef void tsm_edit_action(tsm_editor *editor, void *request);

/* The caller owns `*result`, which holds a share of `source`. A share is no change to a model. */
tsm_status tsm_edit(const tsm_model *source, tsm_edit_action *action, void *request,
                    tsm_model **result, tsm_error *error);

_Noreturn void tsm_edit_fail(tsm_editor *editor, tsm_status status, const char *format, ...)
    TSM_PRINTF(3, 4);

/* ---- Names ---- */

/* A table by name, in an arena that escapes. */
void *tsm_find_named(const tsm_table *table, const char *name);
void tsm_set_named(tsm_table *table, tsm_arena *arena, const char *name, const void *value);

const char *tsm_join_names(tsm_arena *arena, const char *first, const char *second);

/* Whether `name` is one of the words of `list`, each of which is between spaces. */
bool tsm_is_listed(const char *list, const char *name);

/* Calls `visit` on each name that `graph` or any of its bodies defines, once for each definition.
 */
typedef void tsm_name_visitor(void *context, const char *name);
void tsm_visit_definitions(const tsm_model_graph *graph, tsm_name_visitor *visit, void *context);

/* Whether any graph of the source defines `name`, or tsm_edit_name() has given it out. */
bool tsm_edit_has_name(tsm_editor *editor, const char *name);

/* `stem` and `suffix` together, and a number too if that is taken. */
const char *tsm_edit_name(tsm_editor *editor, const char *stem, const char *suffix);

/* ---- Nodes ---- */

#define TSM_NAMES(...) \
    ((tsm_names){(const char *[]){__VA_ARGS__}, TSM_COUNT_OF(((const char *[]){__VA_ARGS__}))})

/* A node with copies of the lists, in which NULL stands for "". */
tsm_model_node tsm_make_node(tsm_editor *editor, const char *domain, const char *operator_name,
                             tsm_names inputs, tsm_names outputs);

/* A copy of `node` whose lists may be changed. */
tsm_model_node tsm_copy_node(tsm_editor *editor, const tsm_model_node *node);

/* A Constant node, which means the same at every opset, with a copy of `elements`. */
tsm_model_node tsm_make_constant(tsm_editor *editor, const char *name, tsm_dtype dtype,
                                 const tsm_shape *shape, const void *elements);

/* A stored tensor with a copy of `elements`, or with none if that is NULL. */
tsm_model_tensor tsm_make_tensor(tsm_arena *arena, const char *name, tsm_dtype dtype,
                                 const tsm_shape *shape, const void *elements);

/* These change a node that one of the above gave. The node borrows the strings. */
void tsm_set_node_input(tsm_editor *editor, tsm_model_node *node, int index, const char *name);
void tsm_set_integer(tsm_editor *editor, tsm_model_node *node, const char *name, int64_t value);
void tsm_set_string(tsm_editor *editor, tsm_model_node *node, const char *name, const char *value);
void tsm_remove_attribute(tsm_model_node *node, const char *name);

/* NULL if it is absent, or has no value of that kind. */
const tsm_model_attribute *tsm_find_attribute(const tsm_model_node *node, const char *name,
                                              tsm_model_kind kind);
int64_t tsm_integer_attribute(const tsm_model_node *node, const char *name, int64_t fallback);

/* "" if it is left out. */
static inline const char *tsm_name_at(tsm_names names, int index) {
    return index < names.count ? names.items[index] : "";
}

/* ONNX's own Gradient reads tensors that its string attributes name. */
bool tsm_names_tensors(const tsm_model_node *node, const tsm_model_attribute *attribute);

/* The index of the model's function that `node` calls, or -1. */
int tsm_find_function(const tsm_model *model, const tsm_model_node *node);

/* Calls `visit` on each of `nodes`, and on each node of their bodies. */
typedef void tsm_node_visitor(void *context, const tsm_model_node *node);
void tsm_visit_nodes(tsm_model_nodes nodes, tsm_node_visitor *visit, void *context);

/* Appends to the main graph's initializers. */
void tsm_edit_add_initializer(tsm_editor *editor, tsm_model_tensor tensor);

#endif
