/* Only an initializer of the main graph can be a variable. So this moves the bodies' float
 * initializers there, and replaces by its nodes each call of a function that has a batch
 * normalisation or a dropout, whose statistics and modes are then within reach. */
#include <string.h>

#include "base/dtype.h"
#include "builder/training.h"

typedef enum { UNSEEN, PLAIN, HAS_LAYERS } function_kind;

typedef struct {
    tsm_editor *editor;
    function_kind *kinds;
    tsm_table defined, repeated; /* Names that one graph defines, and that several do. */
    int calls;                   /* That are being expanded. */
} flattener;

/* The expansion of one call. */
typedef struct {
    const tsm_model_function *function;
    const tsm_model_node *node;
    const char *prefix;
} expansion;

typedef struct scope {
    const struct scope *outer;
    const expansion *call; /* NULL outside functions. */
    tsm_table names;       /* The old, to the new. */
} scope;

/* ---- The survey ---- */

static bool has_layers(flattener *self, int index);

typedef struct {
    flattener *flattener;
    function_kind *kind;
} layer_search;

static void note_layer(void *context, const tsm_model_node *node) {
    const layer_search *search = context;
    int callee = tsm_find_function(search->flattener->editor->model, node);
    bool is_layer =
        !*node->domain && tsm_is_listed(" BatchNormalization Dropout ", node->operator_name);
    if (is_layer || has_layers(search->flattener, callee)) *search->kind = HAS_LAYERS;
}

static bool has_layers(flattener *self, int index) {
    if (index < 0) return false;
    if (self->kinds[index] == UNSEEN && self->calls < TSM_MAX_NESTING) {
        self->kinds[index] = PLAIN;
        self->calls++;
        tsm_visit_nodes(self->editor->model->functions.items[index].nodes, note_layer,
                        &(layer_search){self, &self->kinds[index]});
        self->calls--;
    }
    return self->kinds[index] == HAS_LAYERS;
}

static void note_name(void *context, const char *name) {
    flattener *self = context;
    tsm_table *table = tsm_find_named(&self->defined, name) ? &self->repeated : &self->defined;
    tsm_set_named(table, self->editor->arena, name, name);
}

/* ---- Names ---- */

static const char *define(flattener *self, scope *names, const char *name, bool must_be_unique) {
    const char *given = tsm_find_named(&names->names, name);
    if (given || !*name) return given ? given : name;
    if (names->call) {
        given = tsm_edit_name(self->editor, names->call->prefix, name);
    } else {
        bool clashes = must_be_unique && tsm_find_named(&self->repeated, name);
        given = clashes ? tsm_edit_name(self->editor, name, "") : name;
    }
    tsm_set_named(&names->names, self->editor->arena, name, given);
    return given;
}

static const char *look_up(const scope *names, const char *name) {
    for (; names; names = names->outer) {
        const char *given = tsm_find_named(&names->names, name);
        if (given) return given;
    }
    return name;
}

/* ---- Nodes ---- */

static void add_nodes(flattener *self, scope *names, tsm_model_nodes nodes, tsm_model_nodes *list);

static void flatten_body(flattener *self, const scope *outer, tsm_model_graph *body) {
    tsm_arena *arena = self->editor->arena;
    const tsm_model_graph source = *body;
    *body = (tsm_model_graph){source.name, source.description};
    if (!outer->call) body->rest = source.rest; /* It describes tensors by their old names. */
    scope names = {outer, outer->call};
    for (int i = 0; i < source.inputs.count; i++) {
        tsm_model_value input = source.inputs.items[i];
        input.info.name = define(self, &names, input.info.name, false);
        TSM_APPEND(arena, &body->inputs, input);
    }
    tsm_table moved = {0};
    for (int i = 0; i < source.initializers.count; i++) {
        tsm_model_tensor stored = source.initializers.items[i];
        bool moves =
            tsm_dtype_is(stored.dtype, TSM_FLOAT) && !tsm_find_named(&names.names, stored.name);
        stored.name = define(self, &names, stored.name, moves);
        if (moves || names.call) stored.sparse = NULL; /* That form has the old name. */
        if (moves) {
            tsm_set_named(&moved, arena, stored.name, self);
            tsm_edit_add_initializer(self->editor, stored);
        } else {
            TSM_APPEND(arena, &body->initializers, stored);
        }
    }
    add_nodes(self, &names, source.nodes, &body->nodes);
    for (int i = 0; i < source.outputs.count; i++) {
        tsm_model_value output = source.outputs.items[i];
        const char *name = output.info.name = look_up(&names, output.info.name);
        if (tsm_find_named(&moved, name)) { /* A body must define its own outputs. */
            output.info.name = tsm_edit_name(self->editor, name, "_output");
            TSM_APPEND(arena, &body->nodes,
                       tsm_make_node(self->editor, "", "Identity", TSM_NAMES(name),
                                     TSM_NAMES(output.info.name)));
        }
        TSM_APPEND(arena, &body->outputs, output);
    }
}

static const tsm_model_attribute *find_argument(const expansion *call, const char *name) {
    const tsm_model_attributes *lists[] = {&call->node->attributes, &call->function->defaults};
    for (int i = 0; i < TSM_COUNT_OF(lists); i++) {
        for (int j = 0; j < lists[i]->count; j++) {
            if (strcmp(lists[i]->items[j].name, name) == 0) return &lists[i]->items[j];
        }
    }
    return NULL;
}

/* An argument has its new names already. One that the call leaves out is absent. */
static void add_attribute(flattener *self, const scope *names, tsm_model_node *node,
                          tsm_model_attribute attribute) {
    tsm_arena *arena = self->editor->arena;
    if (names->call && *attribute.reference) {
        const tsm_model_attribute *argument = find_argument(names->call, attribute.reference);
        if (!argument) return;
        const char *name = attribute.name;
        attribute = *argument;
        attribute.name = name;
    } else if (tsm_attribute_graph_count(&attribute)) {
        tsm_model_graph *bodies =
            tsm_arena_copy(arena, attribute.graphs, (size_t)attribute.count * sizeof *bodies);
        for (int i = 0; i < attribute.count; i++) flatten_body(self, names, &bodies[i]);
        attribute.graphs = bodies;
    } else if (tsm_names_tensors(node, &attribute)) {
        tsm_span *strings = TSM_NEW(arena, tsm_span, attribute.count);
        for (int i = 0; i < attribute.count; i++) {
            const char *name = look_up(names, attribute.strings[i].data);
            strings[i] = (tsm_span){name, strlen(name)};
        }
        attribute.strings = strings;
    }
    TSM_APPEND(arena, &node->attributes, attribute);
}

static tsm_model_node renamed(flattener *self, const scope *names, const tsm_model_node *source) {
    tsm_model_node node = tsm_copy_node(self->editor, source);
    for (int i = 0; i < node.inputs.count; i++) {
        node.inputs.items[i] = look_up(names, node.inputs.items[i]);
    }
    for (int i = 0; i < node.outputs.count; i++) {
        node.outputs.items[i] = look_up(names, node.outputs.items[i]);
    }
    node.attributes.count = 0;
    for (int i = 0; i < source->attributes.count; i++) {
        add_attribute(self, names, &node, source->attributes.items[i]);
    }
    if (!names->call) return node;
    if (*node.name) node.name = tsm_edit_name(self->editor, names->call->prefix, node.name);
    node.opset = (int)tsm_opset_version(&names->call->function->opsets, node.domain);
    if (node.opset == tsm_opset_version(&self->editor->model->opsets, node.domain)) node.opset = 0;
    return node;
}

static void expand(flattener *self, const tsm_model_function *function, const tsm_model_node *node,
                   tsm_model_nodes *list) {
    tsm_editor *editor = self->editor;
    if (++self->calls > TSM_MAX_NESTING) {
        tsm_edit_fail(editor, TSM_INVALID_MODEL, "calls of \"%s\" nest too deep", function->name);
    }
    const expansion call = {function, node,
                            tsm_join_names(editor->arena, tsm_node_label(node), "/")};
    scope names = {NULL, &call};
    for (int i = 0; i < function->inputs.count; i++) {
        tsm_set_named(&names.names, editor->arena, function->inputs.items[i],
                      tsm_name_at(node->inputs, i));
    }
    tsm_model_nodes copies = {0}; /* Of an output that is an input, or is given twice. */
    for (int i = 0; i < function->outputs.count; i++) {
        const char *output = tsm_name_at(node->outputs, i);
        const char *same = tsm_find_named(&names.names, function->outputs.items[i]);
        if (!*output) continue;
        if (same) {
            TSM_APPEND(editor->arena, &copies,
                       tsm_make_node(editor, "", "Identity", TSM_NAMES(same), TSM_NAMES(output)));
        } else {
            tsm_set_named(&names.names, editor->arena, function->outputs.items[i], output);
        }
    }
    add_nodes(self, &names, function->nodes, list);
    for (int i = 0; i < copies.count; i++) TSM_APPEND(editor->arena, list, copies.items[i]);
    self->calls--;
}

static void add_nodes(flattener *self, scope *names, tsm_model_nodes nodes, tsm_model_nodes *list) {
    const tsm_model *model = self->editor->model;
    for (int i = 0; i < nodes.count; i++) {
        tsm_names outputs = nodes.items[i].outputs;
        for (int j = 0; j < outputs.count; j++) define(self, names, outputs.items[j], false);
    }
    for (int i = 0; i < nodes.count; i++) {
        tsm_model_node node = renamed(self, names, &nodes.items[i]);
        int callee = tsm_find_function(model, &node);
        if (has_layers(self, callee)) {
            expand(self, &model->functions.items[callee], &node, list);
        } else {
            TSM_APPEND(self->editor->arena, list, node);
        }
    }
}

void tsm_flatten_for_training(tsm_editor *editor) {
    tsm_model *model = editor->model;
    flattener self = {editor, TSM_NEW(editor->arena, function_kind, model->functions.count)};
    tsm_visit_definitions(&model->graph, note_name, &self);
    tsm_model_nodes nodes = {0};
    add_nodes(&self, &(scope){0}, model->graph.nodes, &nodes);
    model->graph.nodes = nodes;
    tsm_model_functions kept = {0};
    for (int i = 0; i < model->functions.count; i++) {
        if (!has_layers(&self, i)) TSM_APPEND(editor->arena, &kept, model->functions.items[i]);
    }
    model->functions = kept;
}
