#include "model/edit.h"

#include <stdio.h>
#include <string.h>

#include "base/dtype.h"

static bool try_action(tsm_editor *editor, tsm_edit_action *action, void *request) {
    if (setjmp(editor->escape)) return false;
    action(editor, request);
    return true;
}

tsm_status tsm_edit(const tsm_model *source, tsm_edit_action *action, void *request,
                    tsm_model **result, tsm_error *error) {
    *result = NULL;
    tsm_model *model = tsm_model_create(&source->arena.allocator);
    if (!model) return tsm_out_of_memory(error);
    model->base = tsm_model_share((tsm_model *)source);
    tsm_model_imitate(model, source);
    tsm_editor editor = {model, &model->arena};
    model->arena.escape = &editor.escape;
    bool succeeded = try_action(&editor, action, request);
    model->arena.escape = NULL;
    if (succeeded) {
        *result = model;
        return TSM_OK;
    }
    tsm_model_close(model);
    return editor.error.status ? tsm_pass_on(error, &editor.error) : tsm_out_of_memory(error);
}

void tsm_edit_fail(tsm_editor *editor, tsm_status status, const char *format, ...) {
    tsm_report(&editor->error, status, "%s", "");
    va_list arguments;
    va_start(arguments, format);
    tsm_report_more_v(&editor->error, format, arguments);
    va_end(arguments);
    longjmp(editor->escape, 1);
}

/* ---- Names ---- */

void *tsm_find_named(const tsm_table *table, const char *name) {
    return tsm_table_find(table, name, strlen(name));
}

void tsm_set_named(tsm_table *table, tsm_arena *arena, const char *name, const void *value) {
    tsm_table_insert(table, arena, name, strlen(name))->value = (void *)value;
}

const char *tsm_join_names(tsm_arena *arena, const char *first, const char *second) {
    size_t second_size = strlen(second) + 1;
    char *joined = tsm_arena_allocate(arena, strlen(first) + second_size);
    memcpy(stpcpy(joined, first), second, second_size);
    return joined;
}

bool tsm_is_listed(const char *list, const char *name) {
    if (!*name || strchr(name, ' ')) return false;
    for (const char *found = list; (found = strstr(found, name)); found++) {
        if (found[-1] == ' ' && found[strlen(name)] == ' ') return true;
    }
    return false;
}

typedef struct {
    tsm_name_visitor *visit;
    void *context;
} name_walk;

static void visit_sources(const name_walk *walk, const tsm_model_graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++)
        walk->visit(walk->context, graph->inputs.items[i].info.name);
    for (int i = 0; i < graph->initializers.count; i++)
        walk->visit(walk->context, graph->initializers.items[i].name);
}

static void visit_node_names(void *context, const tsm_model_node *node) {
    const name_walk *walk = context;
    for (int i = 0; i < node->outputs.count; i++)
        walk->visit(walk->context, node->outputs.items[i]);
    for (int i = 0; i < node->attributes.count; i++) {
        const tsm_model_attribute *attribute = &node->attributes.items[i];
        for (int j = 0; j < tsm_attribute_graph_count(attribute); j++) {
            visit_sources(walk, &attribute->graphs[j]);
        }
    }
}

void tsm_visit_definitions(const tsm_model_graph *graph, tsm_name_visitor *visit, void *context) {
    name_walk walk = {visit, context};
    visit_sources(&walk, graph);
    tsm_visit_nodes(graph->nodes, visit_node_names, &walk);
}

static void take(void *context, const char *name) {
    tsm_editor *editor = context;
    tsm_set_named(&editor->names, editor->arena, name, name);
}

bool tsm_edit_has_name(tsm_editor *editor, const char *name) {
    if (!editor->names.count) {
        const tsm_model *source = editor->model->base;
        take(editor, "");
        tsm_visit_definitions(&source->graph, take, editor);
        for (int i = 0; i < source->functions.count; i++) {
            const tsm_model_function *function = &source->functions.items[i];
            for (int j = 0; j < function->inputs.count; j++)
                take(editor, function->inputs.items[j]);
            tsm_visit_definitions(&(tsm_model_graph){.nodes = function->nodes}, take, editor);
        }
    }
    return tsm_find_named(&editor->names, name) != NULL;
}

const char *tsm_edit_name(tsm_editor *editor, const char *stem, const char *suffix) {
    const char *plain = tsm_join_names(editor->arena, stem, suffix), *name = plain;
    for (int number = 1; tsm_edit_has_name(editor, name); number++) {
        char digits[16];
        snprintf(digits, sizeof digits, "_%d", number);
        name = tsm_join_names(editor->arena, plain, digits);
    }
    take(editor, name);
    return name;
}

/* ---- Nodes ---- */

static tsm_names copy_names(tsm_arena *arena, tsm_names names) {
    tsm_names copy = {0};
    for (int i = 0; i < names.count; i++) {
        TSM_APPEND(arena, &copy, names.items[i] ? names.items[i] : "");
    }
    return copy;
}

tsm_model_node tsm_make_node(tsm_editor *editor, const char *domain, const char *operator_name,
                             tsm_names inputs, tsm_names outputs) {
    tsm_model_node node = {"", domain, operator_name, ""};
    node.inputs = copy_names(editor->arena, inputs);
    node.outputs = copy_names(editor->arena, outputs);
    return node;
}

tsm_model_node tsm_copy_node(tsm_editor *editor, const tsm_model_node *node) {
    tsm_model_node copy = *node;
    copy.inputs = copy_names(editor->arena, node->inputs);
    copy.outputs = copy_names(editor->arena, node->outputs);
    copy.attributes = (tsm_model_attributes){0};
    for (int i = 0; i < node->attributes.count; i++) {
        TSM_APPEND(editor->arena, &copy.attributes, node->attributes.items[i]);
    }
    return copy;
}

tsm_model_tensor tsm_make_tensor(tsm_arena *arena, const char *name, tsm_dtype dtype,
                                 const tsm_shape *shape, const void *elements) {
    tsm_model_tensor tensor = {name, dtype, shape->rank};
    tensor.extents = tsm_arena_copy(arena, shape->extents, (size_t)shape->rank * sizeof(int64_t));
    if (!elements) return tensor;
    size_t count = (size_t)tsm_shape_product(shape, 0, shape->rank);
    tensor.bytes = tsm_packed_bytes(dtype, count);
    uint8_t *data = tsm_arena_allocate(arena, tensor.bytes);
    tsm_pack_elements(dtype, data, elements, count);
    for (size_t i = 0; dtype == TSM_BOOL && i < count; i++) data[i] = data[i] != 0;
    for (size_t i = 0; dtype == TSM_STRING && i < count; i++) {
        const char *text = tsm_load_string(data, (int64_t)i);
        ((const char **)data)[i] = tsm_arena_string(arena, text, strlen(text));
    }
    tensor.data = data;
    return tensor;
}

/* A new attribute of one value, which is copied. */
static void set_attribute(tsm_editor *editor, tsm_model_node *node, const char *name,
                          tsm_model_kind kind, const void *value, size_t bytes) {
    tsm_model_attribute attribute = {name, "", kind, 1};
    attribute.tensors = tsm_arena_copy(editor->arena, value, bytes); /* Any member of the union. */
    tsm_remove_attribute(node, name);
    TSM_APPEND(editor->arena, &node->attributes, attribute);
}

tsm_model_node tsm_make_constant(tsm_editor *editor, const char *name, tsm_dtype dtype,
                                 const tsm_shape *shape, const void *elements) {
    tsm_model_node node = tsm_make_node(editor, "", "Constant", (tsm_names){0}, TSM_NAMES(name));
    tsm_model_tensor value = tsm_make_tensor(editor->arena, "", dtype, shape, elements);
    set_attribute(editor, &node, "value", TSM_KIND_TENSOR, &value, sizeof value);
    return node;
}

void tsm_set_node_input(tsm_editor *editor, tsm_model_node *node, int index, const char *name) {
    while (node->inputs.count <= index) TSM_APPEND(editor->arena, &node->inputs, "");
    node->inputs.items[index] = name;
}

void tsm_set_integer(tsm_editor *editor, tsm_model_node *node, const char *name, int64_t value) {
    set_attribute(editor, node, name, TSM_KIND_INTEGER, &value, sizeof value);
}

void tsm_set_string(tsm_editor *editor, tsm_model_node *node, const char *name, const char *value) {
    tsm_span text = {value, strlen(value)};
    set_attribute(editor, node, name, TSM_KIND_STRING, &text, sizeof text);
}

void tsm_remove_attribute(tsm_model_node *node, const char *name) {
    int kept = 0;
    for (int i = 0; i < node->attributes.count; i++) {
        tsm_model_attribute attribute = node->attributes.items[i];
        if (strcmp(attribute.name, name) != 0) node->attributes.items[kept++] = attribute;
    }
    node->attributes.count = kept;
}

const tsm_model_attribute *tsm_find_attribute(const tsm_model_node *node, const char *name,
                                              tsm_model_kind kind) {
    for (int i = 0; i < node->attributes.count; i++) {
        const tsm_model_attribute *attribute = &node->attributes.items[i];
        if (attribute->kind != kind || *attribute->reference) continue;
        if (strcmp(attribute->name, name) == 0) return attribute;
    }
    return NULL;
}

int64_t tsm_integer_attribute(const tsm_model_node *node, const char *name, int64_t fallback) {
    const tsm_model_attribute *attribute = tsm_find_attribute(node, name, TSM_KIND_INTEGER);
    return attribute ? attribute->integers[0] : fallback;
}

bool tsm_names_tensors(const tsm_model_node *node, const tsm_model_attribute *attribute) {
    return (attribute->kind == TSM_KIND_STRING || attribute->kind == TSM_KIND_STRINGS) &&
           strcmp(node->operator_name, "Gradient") == 0 &&
           strcmp(node->domain, "ai.onnx.preview.training") == 0;
}

int tsm_find_function(const tsm_model *model, const tsm_model_node *node) {
    for (int i = 0; i < model->functions.count; i++) {
        const tsm_model_function *function = &model->functions.items[i];
        if (strcmp(function->name, node->operator_name) == 0 &&
            strcmp(function->domain, node->domain) == 0 &&
            strcmp(function->overload, node->overload) == 0) {
            return i;
        }
    }
    return -1;
}

void tsm_visit_nodes(tsm_model_nodes nodes, tsm_node_visitor *visit, void *context) {
    for (int i = 0; i < nodes.count; i++) {
        const tsm_model_node *node = &nodes.items[i];
        visit(context, node);
        for (int j = 0; j < node->attributes.count; j++) {
            const tsm_model_attribute *attribute = &node->attributes.items[j];
            for (int k = 0; k < tsm_attribute_graph_count(attribute); k++) {
                tsm_visit_nodes(attribute->graphs[k].nodes, visit, context);
            }
        }
    }
}

void tsm_edit_add_initializer(tsm_editor *editor, tsm_model_tensor tensor) {
    tsm_model *model = editor->model;
    model->ir_version = tsm_max(model->ir_version, TSM_FREE_INITIALIZERS_IR);
    TSM_APPEND(editor->arena, &model->graph.initializers, tensor);
}
