/* Most new versions of an operator only accept more. The table lists those that changed what an
 * existing node means or how it is spelt, from opset 7 on, since tensmith runs little older. */
#include "model/upgrade.h"

#include <string.h>

#include "model/edit.h"

#define WRAPPER_DOMAIN "ai.tensmith.opsets"

/* One node on its way to a newer opset. */
typedef struct {
    tsm_editor *editor;
    const tsm_model_node *original;
    tsm_model_node node;
    tsm_model_nodes before, after;
    int64_t target;
} upgrade;

/* False if the node cannot be rewritten. `argument` is the table's. */
typedef bool adapter(upgrade *self, const char *argument);

static const char *fresh_name(upgrade *self) {
    return tsm_edit_name(self->editor, tsm_name_at(self->original->outputs, 0), "_part");
}

static const char *add_constant(upgrade *self, tsm_dtype dtype, const tsm_shape *shape,
                                const void *elements) {
    const char *name = fresh_name(self);
    TSM_APPEND(self->editor->arena, &self->before,
               tsm_make_constant(self->editor, name, dtype, shape, elements ? elements : ""));
    return name;
}

static tsm_model_node *add_before(upgrade *self, const char *operator_name, tsm_names inputs) {
    TSM_APPEND(self->editor->arena, &self->before,
               tsm_make_node(self->editor, "", operator_name, inputs, TSM_NAMES(fresh_name(self))));
    return &self->before.items[self->before.count - 1];
}

static bool has_string(const upgrade *self, const char *name, const char *value) {
    const tsm_model_attribute *attribute = tsm_find_attribute(&self->node, name, TSM_KIND_STRING);
    return attribute && strcmp(attribute->strings[0].data, value) == 0;
}

/* ---- Attributes that became inputs ---- */

static void move_list(upgrade *self, const char *name, int index) {
    const tsm_model_attribute *list = tsm_find_attribute(&self->node, name, TSM_KIND_INTEGERS);
    if (!list) return;
    const char *constant = add_constant(self, TSM_INT64, TSM_SHAPE(list->count), list->integers);
    tsm_set_node_input(self->editor, &self->node, index, constant);
    tsm_remove_attribute(&self->node, name);
}

/* It must take the first input's type, which only CastLike can know. */
static bool move_float(upgrade *self, const char *name, int index) {
    const tsm_model_attribute *real = tsm_find_attribute(&self->node, name, TSM_KIND_FLOAT);
    if (!real) return true;
    const char *constant = add_constant(self, TSM_FLOAT32, TSM_SCALAR_SHAPE, real->floats);
    const tsm_model_node *cast =
        add_before(self, "CastLike", TSM_NAMES(constant, tsm_name_at(self->node.inputs, 0)));
    tsm_set_node_input(self->editor, &self->node, index, cast->outputs.items[0]);
    tsm_remove_attribute(&self->node, name);
    return self->target >= 15;
}

static bool list_to_input(upgrade *self, const char *name) {
    move_list(self, name, 1);
    return true;
}

/* An empty attribute removed every axis of extent 1, and an empty input would remove none. */
static bool adapt_squeeze(upgrade *self, const char *name) {
    const tsm_model_attribute *list = tsm_find_attribute(&self->node, name, TSM_KIND_INTEGERS);
    if (list && !list->count) tsm_remove_attribute(&self->node, name);
    return list_to_input(self, name);
}

static bool adapt_slice(upgrade *self, const char *name) {
    move_list(self, name, 1);
    move_list(self, "ends", 2);
    move_list(self, "axes", 3);
    return true;
}

static bool adapt_clip(upgrade *self, const char *name) {
    return move_float(self, name, 1) && move_float(self, "max", 2);
}

static bool adapt_pad(upgrade *self, const char *name) {
    const tsm_model_attribute *value = tsm_find_attribute(&self->node, "value", TSM_KIND_FLOAT);
    if (value && value->floats[0] == 0) tsm_remove_attribute(&self->node, "value");
    return list_to_input(self, name) && move_float(self, "value", 2);
}

static bool move_integer(upgrade *self, const char *name, const tsm_shape *shape, int index) {
    int64_t value = tsm_integer_attribute(&self->node, name, 1);
    tsm_set_node_input(self->editor, &self->node, index,
                       add_constant(self, TSM_INT64, shape, &value));
    tsm_remove_attribute(&self->node, name);
    return true;
}

static bool adapt_top_k(upgrade *self, const char *name) {
    return move_integer(self, name, TSM_SHAPE(1), 1);
}

static bool adapt_fourier(upgrade *self, const char *name) {
    return move_integer(self, name, TSM_SCALAR_SHAPE, 2);
}

static bool adapt_upsample(upgrade *self, const char *name) {
    const tsm_model_attribute *scales = tsm_find_attribute(&self->node, name, TSM_KIND_FLOATS);
    if (!scales) return false;
    const char *constant =
        add_constant(self, TSM_FLOAT32, TSM_SHAPE(scales->count), scales->floats);
    tsm_set_node_input(self->editor, &self->node, 1, constant);
    tsm_remove_attribute(&self->node, name);
    return true;
}

/* ---- Other changes ---- */

static bool refuse(upgrade *self, const char *unused) {
    (void)self, (void)unused;
    return false;
}

static bool rename_to(upgrade *self, const char *name) {
    self->node.operator_name = name;
    return true;
}

static bool drop(upgrade *self, const char *name) {
    tsm_remove_attribute(&self->node, name);
    return true;
}

/* Later opsets always act as if the attribute were 1. */
static bool drop_if_set(upgrade *self, const char *name) {
    int64_t fallback = strcmp(name, "spatial") == 0;
    return tsm_integer_attribute(&self->node, name, fallback) == 1 && drop(self, name);
}

static bool drop_broadcast(upgrade *self, const char *name) {
    return !tsm_find_attribute(&self->node, "axis", TSM_KIND_INTEGER) && drop(self, name);
}

static bool keep_first_output(upgrade *self, const char *unused) {
    (void)unused;
    tsm_names *outputs = &self->node.outputs;
    while (outputs->count > 1 && !*outputs->items[outputs->count - 1]) outputs->count--;
    return outputs->count == 1;
}

static bool count_outputs(upgrade *self, const char *name) {
    if (!*tsm_name_at(self->node.inputs, 1)) {
        tsm_set_integer(self->editor, &self->node, name, self->node.outputs.count);
    }
    return true;
}

/* It used to take all axes from `axis` on as one. */
static bool adapt_softmax(upgrade *self, const char *name) {
    int64_t axis = tsm_integer_attribute(&self->node, name, 1);
    if (axis == -1) return true;
    const char *x = tsm_name_at(self->node.inputs, 0), *y = tsm_name_at(self->node.outputs, 0);
    const char *shape = add_before(self, "Shape", TSM_NAMES(x))->outputs.items[0];
    tsm_model_node *flatten = add_before(self, "Flatten", TSM_NAMES(x));
    tsm_set_integer(self->editor, flatten, "axis", axis);
    const char *rows = fresh_name(self);
    self->node = tsm_make_node(self->editor, "", self->node.operator_name, flatten->outputs,
                               TSM_NAMES(rows));
    self->node.name = self->original->name;
    TSM_APPEND(self->editor->arena, &self->after,
               tsm_make_node(self->editor, "", "Reshape", TSM_NAMES(rows, shape), TSM_NAMES(y)));
    return true;
}

/* The nearest element was rounded down in growing, which is all that Upsample does, and up in
 * shrinking. */
static bool adapt_resize(upgrade *self, const char *name) {
    bool only_grows = strcmp(self->original->operator_name, "Upsample") == 0;
    tsm_set_node_input(self->editor, &self->node, 2, tsm_name_at(self->node.inputs, 1));
    self->node.inputs.items[1] = add_constant(self, TSM_FLOAT32, TSM_SHAPE(0), NULL);
    tsm_set_string(self->editor, &self->node, name, "asymmetric");
    tsm_set_string(self->editor, &self->node, "nearest_mode", "floor");
    return only_grows || has_string(self, "mode", "linear");
}

static bool check_resize(upgrade *self, const char *name) {
    return !has_string(self, name, "tf_half_pixel_for_nn");
}

static bool adapt_grid_sample(upgrade *self, const char *name) {
    if (has_string(self, name, "bilinear"))
        tsm_set_string(self->editor, &self->node, name, "linear");
    if (has_string(self, name, "bicubic")) tsm_set_string(self->editor, &self->node, name, "cubic");
    return true;
}

static bool adapt_roi_align(upgrade *self, const char *name) {
    tsm_set_string(self->editor, &self->node, name, "output_half_pixel");
    return true;
}

/* In the order of the opsets, so that a node meets its changes one after another. */
static const struct {
    int opset;
    const char *operators; /* Each is between spaces. */
    adapter *adapt;
    const char *argument;
} changes[] = {
    {2, " LabelEncoder ", refuse},
    {5, " TreeEnsembleClassifier TreeEnsembleRegressor ", refuse},
    {7, " Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor ", drop_broadcast, "broadcast"},
    {7, " BatchNormalization ", drop, "is_test"},
    {7, " Dropout ", drop_if_set, "is_test"},
    {7, " GRU LSTM RNN ", drop, "output_sequence"},
    {7, " PRelu ", refuse},
    {9, " BatchNormalization ", drop_if_set, "spatial"},
    {9, " Scan ", refuse},
    {9, " Upsample ", adapt_upsample, "scales"},
    {10, " Dropout ", keep_first_output},
    {10, " Slice ", adapt_slice, "starts"},
    {10, " TopK ", adapt_top_k, "k"},
    {10, " Upsample ", rename_to, "Resize"},
    {11, " Clip ", adapt_clip, "min"},
    {11, " Pad ", adapt_pad, "pads"},
    {11, " Resize ", adapt_resize, "coordinate_transformation_mode"},
    {11, " Scatter ", rename_to, "ScatterElements"},
    {12, " Dropout ", drop, "ratio"},
    {13, " Hardmax LogSoftmax Softmax ", adapt_softmax, "axis"},
    {13, " ReduceSum Unsqueeze ", list_to_input, "axes"},
    {13, " Resize ", check_resize, "coordinate_transformation_mode"},
    {13, " Split ", list_to_input, "split"},
    {13, " Squeeze ", adapt_squeeze, "axes"},
    {14, " BatchNormalization ", keep_first_output},
    {16, " RoiAlign ", adapt_roi_align, "coordinate_transformation_mode"},
    {18, " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ", list_to_input, "axes"},
    {18, " ReduceMean ReduceMin ReduceProd ReduceSumSquare ", list_to_input, "axes"},
    {18, " Split ", count_outputs, "num_outputs"},
    {20, " DFT ", adapt_fourier, "axis"},
    {20, " GridSample ", adapt_grid_sample, "mode"},
    {21, " GroupNormalization ", refuse},
    {29, " HammingWindow ", refuse},
};

static bool has_references(const tsm_model_node *node) {
    for (int i = 0; i < node->attributes.count; i++) {
        if (*node->attributes.items[i].reference) return true;
    }
    return false;
}

static bool adapt(upgrade *self, int64_t version) {
    const char *domain = self->node.domain;
    if (*domain && strcmp(domain, "ai.onnx.ml") != 0) return true;
    for (int i = 0; i < TSM_COUNT_OF(changes); i++) {
        if (changes[i].opset <= version || changes[i].opset > self->target) continue;
        if (!tsm_is_listed(changes[i].operators, self->node.operator_name)) continue;
        if (has_references(&self->node) || !changes[i].adapt(self, changes[i].argument))
            return false;
    }
    return true;
}

/* ---- The model ---- */

typedef struct {
    tsm_editor *editor;
    const tsm_model_opsets *opsets; /* That the nodes had, unless they have their own. */
    bool has_wrapped;
} unifier;

static void import(tsm_editor *editor, tsm_model_opsets *opsets, const char *domain,
                   int64_t version) {
    tsm_model_opsets fresh = {0};
    TSM_APPEND(editor->arena, &fresh, (tsm_model_opset){domain, version});
    for (int i = 0; i < opsets->count; i++) {
        if (strcmp(opsets->items[i].domain, domain) == 0) continue;
        TSM_APPEND(editor->arena, &fresh, opsets->items[i]);
    }
    *opsets = fresh;
}

/* A call of a new function that is `node` at its old version. */
static tsm_model_node wrap(tsm_editor *editor, const tsm_model_node *node, int64_t version) {
    for (int i = 0; i < node->attributes.count; i++) {
        if (!tsm_attribute_graph_count(&node->attributes.items[i])) continue;
        tsm_edit_fail(editor, TSM_UNSUPPORTED,
                      "%s node \"%s\", of opset %d, cannot be saved beside nodes of a later opset",
                      node->operator_name, tsm_node_label(node), (int)version);
    }
    const char *name = tsm_edit_name(editor, node->operator_name, tsm_name_at(node->outputs, 0));
    tsm_model_function function = {name, WRAPPER_DOMAIN, ""};
    tsm_model_node inner = tsm_copy_node(editor, node);
    tsm_model_node call =
        tsm_make_node(editor, WRAPPER_DOMAIN, name, (tsm_names){0}, (tsm_names){0});
    for (int i = 0; i < node->inputs.count; i++) {
        if (!*node->inputs.items[i]) continue;
        inner.inputs.items[i] = tsm_edit_name(editor, node->inputs.items[i], "_argument");
        TSM_APPEND(editor->arena, &function.inputs, inner.inputs.items[i]);
        TSM_APPEND(editor->arena, &call.inputs, node->inputs.items[i]);
    }
    for (int i = 0; i < node->outputs.count; i++) {
        if (*node->outputs.items[i])
            TSM_APPEND(editor->arena, &call.outputs, node->outputs.items[i]);
    }
    function.outputs = call.outputs;
    inner.opset = 0;
    TSM_APPEND(editor->arena, &function.nodes, inner);
    TSM_APPEND(editor->arena, &function.opsets, (tsm_model_opset){node->domain, version});
    TSM_APPEND(editor->arena, &editor->model->functions, function);
    import(editor, &editor->model->opsets, WRAPPER_DOMAIN, 1);
    return call;
}

static tsm_model_nodes unify_nodes(unifier *self, tsm_model_nodes nodes);

static void unify_bodies(unifier *self, tsm_model_node *node) {
    for (int i = 0; i < node->attributes.count; i++) {
        tsm_model_attribute *attribute = &node->attributes.items[i];
        int count = tsm_attribute_graph_count(attribute);
        if (!count) continue;
        tsm_model_graph *graphs =
            tsm_arena_copy(self->editor->arena, attribute->graphs, (size_t)count * sizeof *graphs);
        for (int j = 0; j < count; j++) graphs[j].nodes = unify_nodes(self, graphs[j].nodes);
        attribute->graphs = graphs;
    }
}

static void append_all(tsm_arena *arena, tsm_model_nodes *nodes, tsm_model_nodes more) {
    for (int i = 0; i < more.count; i++) TSM_APPEND(arena, nodes, more.items[i]);
}

static tsm_model_nodes unify_nodes(unifier *self, tsm_model_nodes nodes) {
    tsm_editor *editor = self->editor;
    tsm_model_nodes unified = {0};
    for (int i = 0; i < nodes.count; i++) {
        const tsm_model_node *node = &nodes.items[i];
        int64_t version = node->opset ? node->opset : tsm_opset_version(self->opsets, node->domain);
        upgrade step = {editor, node, tsm_copy_node(editor, node),
                        .target = tsm_opset_version(&editor->model->opsets, node->domain)};
        step.node.opset = 0;
        unify_bodies(self, &step.node);
        if (version && !adapt(&step, version)) {
            step = (upgrade){.node = wrap(editor, node, version)};
            self->has_wrapped = true;
        }
        append_all(editor->arena, &unified, step.before);
        TSM_APPEND(editor->arena, &unified, step.node);
        append_all(editor->arena, &unified, step.after);
    }
    return unified;
}

static void raise_opset(tsm_editor *editor, const char *domain, int64_t version) {
    tsm_model_opsets *opsets = &editor->model->opsets;
    if (version > tsm_opset_version(opsets, domain)) import(editor, opsets, domain, version);
}

static void raise_for_node(void *editor, const tsm_model_node *node) {
    raise_opset(editor, node->domain, node->opset);
}

/* ONNX's checker wants a function's operators to be the same versions as the model's. One that has
 * a node which cannot be rewritten stays as it was. */
static void unify_function(tsm_editor *editor, int index) {
    tsm_model *model = editor->model;
    tsm_model_function function = model->functions.items[index];
    int function_count = model->functions.count;
    unifier self = {editor, &model->base->functions.items[index].opsets};
    function.nodes = unify_nodes(&self, function.nodes);
    model->functions.count = function_count;
    if (self.has_wrapped) return;
    for (int i = 0; i < self.opsets->count; i++) {
        const char *domain = self.opsets->items[i].domain;
        import(editor, &function.opsets, domain, tsm_opset_version(&model->opsets, domain));
    }
    model->functions.items[index] = function;
}

static void unify(tsm_editor *editor, void *request) {
    (void)request;
    tsm_model *model = editor->model;
    tsm_model_functions functions = model->functions;
    model->functions.items = tsm_arena_copy(editor->arena, functions.items,
                                            (size_t)functions.count * sizeof *functions.items);
    tsm_visit_nodes(model->graph.nodes, raise_for_node, editor);
    for (int i = 0; i < functions.count; i++) {
        tsm_model_opsets opsets = functions.items[i].opsets;
        for (int j = 0; j < opsets.count; j++) {
            raise_opset(editor, opsets.items[j].domain, opsets.items[j].version);
        }
    }
    for (int i = 0; i < functions.count; i++) unify_function(editor, i);
    model->graph.nodes = unify_nodes(&(unifier){editor, &model->base->opsets}, model->graph.nodes);
    int oldest = tsm_ir_version_for(tsm_opset_version(&model->opsets, ""));
    model->ir_version = tsm_max(model->ir_version, oldest);
}

static void note_own_opset(void *is_mixed, const tsm_model_node *node) {
    if (node->opset) *(bool *)is_mixed = true;
}

tsm_status tsm_unify_opsets(const tsm_model *model, tsm_model **unified, tsm_error *error) {
    bool is_mixed = false;
    tsm_visit_nodes(model->graph.nodes, note_own_opset, &is_mixed);
    if (is_mixed) return tsm_edit(model, unify, NULL, unified, error);
    *unified = tsm_model_share((tsm_model *)model);
    return TSM_OK;
}
