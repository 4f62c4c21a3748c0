/* Batch normalisation and dropout, in training and in inference. */
#include <string.h>

#include "base/dtype.h"
#include "builder/training.h"

enum { SCALE = 1, BIAS, MEAN, VARIANCE };

/* In this opset, both operators say whether they train. */
enum { SWITCHABLE_OPSET = 15 };

typedef struct {
    tsm_editor *editor;
    tsm_layers *layers;
    tsm_model_nodes nodes;       /* The new ones, of the present graph. */
    const tsm_model_node *owner; /* Of that graph, if it is a body. */
    tsm_table stored;            /* Each initializer's name, to a tensor with its elements. */
    tsm_table slots; /* Each name, to a bit for each input of a normalisation that it is. */
    tsm_table kept;  /* The statistics that the caller updates. */
} pass;

static bool is_operator(const tsm_model_node *node, const char *name) {
    return !*node->domain && strcmp(node->operator_name, name) == 0;
}

static int64_t opset_of(const pass *self, const tsm_model_node *node) {
    return node->opset ? node->opset : tsm_opset_version(&self->editor->model->opsets, "");
}

static void append(pass *self, tsm_model_node node) {
    TSM_APPEND(self->editor->arena, &self->nodes, node);
}

/* ---- Initializers of their own ---- */

static unsigned slots_of(const pass *self, const char *name) {
    const unsigned *slots = tsm_find_named(&self->slots, name);
    return slots ? *slots : 0;
}

static void note_slots(void *context, const tsm_model_node *node) {
    pass *self = context;
    tsm_arena *arena = self->editor->arena;
    for (int slot = SCALE; is_operator(node, "BatchNormalization") && slot <= VARIANCE; slot++) {
        const char *name = tsm_name_at(node->inputs, slot);
        unsigned slots = slots_of(self, name) | 1U << slot;
        tsm_set_named(&self->slots, arena, name, tsm_arena_copy(arena, &slots, sizeof slots));
    }
}

static void survey(pass *self) {
    tsm_arena *arena = self->editor->arena;
    const tsm_model_graph *graph = &self->editor->model->graph;
    for (int i = 0; i < graph->initializers.count; i++) {
        const tsm_model_tensor *stored = &graph->initializers.items[i];
        tsm_set_named(&self->stored, arena, stored->name, stored);
    }
    for (int i = 0; i < self->layers->statistics.count; i++) {
        tsm_set_named(&self->kept, arena, self->layers->statistics.items[i].name, self);
    }
    tsm_visit_nodes(graph->nodes, note_slots, self);
}

static void add_twin(pass *self, const tsm_model_tensor *stored, const char *name) {
    tsm_model_tensor twin = *stored;
    twin.name = name;
    twin.sparse = NULL;
    tsm_edit_add_initializer(self->editor, twin);
    tsm_set_named(&self->stored, self->editor->arena, name, stored);
}

static bool is_output(const tsm_model_graph *graph, const char *name) {
    for (int i = 0; i < graph->outputs.count; i++) {
        if (strcmp(graph->outputs.items[i].info.name, name) == 0) return true;
    }
    return false;
}

/* PyTorch's exporter stores parameters that happen to be equal, as fresh biases are, only once, and
 * makes the others Identity nodes. They must be able to part. Parameters that are really tied have
 * one name there. */
static bool becomes_initializer(pass *self, const tsm_model_node *node) {
    const tsm_model *model = self->editor->model;
    const char *name = tsm_name_at(node->outputs, 0);
    bool is_statistic = slots_of(self, name) >> MEAN != 0;
    const tsm_model_tensor *stored = NULL;
    if (is_operator(node, "Identity") && (is_statistic || !strcmp(model->producer, "pytorch"))) {
        stored = tsm_find_named(&self->stored, tsm_name_at(node->inputs, 0));
    } else if (is_operator(node, "Constant") && is_statistic) {
        const tsm_model_attribute *value = tsm_find_attribute(node, "value", TSM_KIND_TENSOR);
        stored = value ? value->tensors : NULL;
    }
    if (!stored || !*name || !tsm_dtype_is(stored->dtype, TSM_FLOAT) ||
        is_output(&model->graph, name)) {
        return false;
    }
    add_twin(self, stored, name);
    return true;
}

/* One tensor of ones may have been given as both a scale and a variance. */
static void part_statistics(pass *self, tsm_model_node *node) {
    for (int slot = MEAN; slot <= VARIANCE; slot++) {
        const char *name = tsm_name_at(node->inputs, slot);
        const tsm_model_tensor *stored = tsm_find_named(&self->stored, name);
        if (!stored || slots_of(self, name) == 1U << slot) continue;
        name = tsm_edit_name(self->editor, tsm_name_at(node->outputs, 0),
                             slot == MEAN ? "_running_mean" : "_running_variance");
        add_twin(self, stored, name);
        node->inputs.items[slot] = name;
    }
}

/* ---- Batch normalisation ---- */

/* A statistic that several nodes share passes through each in turn. */
static void update_statistic(pass *self, tsm_model_node *node, int slot) {
    tsm_editor *editor = self->editor;
    tsm_statistics_list *statistics = &self->layers->statistics;
    const char *name = tsm_name_at(node->inputs, slot);
    const char **update = &node->outputs.items[1 + slot - MEAN];
    if (tsm_find_named(&self->kept, name)) return;
    if (!tsm_find_named(&self->stored, name)) {
        if (**update) return; /* The model hands it in and out itself. */
        tsm_edit_fail(editor, TSM_UNSUPPORTED,
                      "BatchNormalization node \"%s\" cannot be in training mode: its statistic "
                      "\"%s\" is no initializer, so it cannot be updated",
                      tsm_node_label(node), name);
    }
    if (self->owner) {
        tsm_edit_fail(editor, TSM_UNSUPPORTED,
                      "BatchNormalization node \"%s\" cannot be in training mode: it is inside %s "
                      "node \"%s\", where \"%s\" cannot be updated; set batch_norm to inference",
                      tsm_node_label(node), self->owner->operator_name, tsm_node_label(self->owner),
                      name);
    }
    if (!**update) *update = tsm_edit_name(editor, name, "@updated");
    for (int i = 0; i < statistics->count; i++) {
        if (strcmp(statistics->items[i].name, name) != 0) continue;
        node->inputs.items[slot] = statistics->items[i].update;
        statistics->items[i].update = *update;
        return;
    }
    TSM_APPEND(editor->arena, statistics, (tsm_variable){name, *update});
}

static void train_normalization(pass *self, tsm_model_node *node) {
    if (tsm_integer_attribute(node, "spatial", 1) != 1) {
        tsm_edit_fail(self->editor, TSM_UNSUPPORTED,
                      "BatchNormalization node \"%s\" cannot be in training mode with spatial = 0",
                      tsm_node_label(node));
    }
    tsm_remove_attribute(node, "spatial");
    tsm_remove_attribute(node, "is_test");
    tsm_set_integer(self->editor, node, "training_mode", 1);
    node->opset = SWITCHABLE_OPSET;
    while (node->outputs.count < 3) TSM_APPEND(self->editor->arena, &node->outputs, "");
    node->outputs.count = 3;
    update_statistic(self, node, MEAN);
    update_statistic(self, node, VARIANCE);
}

/* Whatever read the running statistics now gets them unchanged. */
static void freeze_normalization(pass *self, tsm_model_node *node) {
    for (int slot = MEAN; slot <= VARIANCE; slot++) {
        const char *running = tsm_name_at(node->outputs, 1 + slot - MEAN);
        if (!*running) continue;
        append(self, tsm_make_node(self->editor, "", "Identity",
                                   TSM_NAMES(tsm_name_at(node->inputs, slot)), TSM_NAMES(running)));
    }
    node->outputs.count = (int)tsm_min(node->outputs.count, 1);
    tsm_remove_attribute(node, "training_mode");
    if (opset_of(self, node) < 7) tsm_set_integer(self->editor, node, "is_test", 1);
}

static void set_normalization(pass *self, tsm_model_node node) {
    part_statistics(self, &node);
    bool trains = tsm_integer_attribute(&node, "training_mode", 0) ||
                  (opset_of(self, &node) < 14 && *tsm_name_at(node.outputs, 1));
    tsm_layer_mode mode = self->layers->batch_norm;
    if (mode == TSM_TRAINING_MODE || (mode == TSM_AS_WRITTEN && trains)) {
        train_normalization(self, &node);
    } else if (trains) {
        freeze_normalization(self, &node);
    }
    append(self, node);
}

/* ---- Dropout ---- */

static const char *add_scalar(pass *self, const tsm_model_node *node, const char *suffix,
                              tsm_dtype dtype, const void *value) {
    const char *name = tsm_edit_name(self->editor, tsm_name_at(node->outputs, 0), suffix);
    append(self, tsm_make_constant(self->editor, name, dtype, TSM_SCALAR_SHAPE, value));
    return name;
}

static void train_dropout(pass *self, tsm_model_node node) {
    tsm_editor *editor = self->editor;
    int64_t opset = opset_of(self, &node);
    const tsm_model_attribute *ratio = tsm_find_attribute(&node, "ratio", TSM_KIND_FLOAT);
    if (ratio) {
        tsm_set_node_input(editor, &node, 1,
                           add_scalar(self, &node, "@ratio", TSM_FLOAT32, ratio->floats));
    }
    tsm_set_node_input(editor, &node, 2,
                       add_scalar(self, &node, "@trains", TSM_BOOL, &(bool){true}));
    tsm_remove_attribute(&node, "ratio");
    tsm_remove_attribute(&node, "is_test");
    node.opset = SWITCHABLE_OPSET;
    const char *mask = tsm_name_at(node.outputs, 1);
    append(self, node);
    if (opset >= 10 || !*mask) return;
    node.outputs.items[1] = tsm_edit_name(editor, mask, "@bool"); /* It had the data's type. */
    tsm_model_node cast =
        tsm_make_node(editor, "", "CastLike",
                      TSM_NAMES(node.outputs.items[1], node.inputs.items[0]), TSM_NAMES(mask));
    cast.opset = SWITCHABLE_OPSET;
    append(self, cast);
}

static void set_dropout(pass *self, tsm_model_node node) {
    if (self->layers->dropout == TSM_TRAINING_MODE) {
        train_dropout(self, node);
        return;
    }
    if (self->layers->dropout == TSM_INFERENCE_MODE) {
        node.inputs.count = (int)tsm_min(node.inputs.count, 2);
        if (opset_of(self, &node) < 7) tsm_set_integer(self->editor, &node, "is_test", 1);
    }
    append(self, node);
}

/* ---- Graphs ---- */

static tsm_model_nodes set_nodes(pass *self, tsm_model_nodes nodes);

static void set_bodies(pass *self, tsm_model_node node) {
    const tsm_model_node *outer = self->owner;
    self->owner = &node;
    for (int i = 0; i < node.attributes.count; i++) {
        tsm_model_attribute *attribute = &node.attributes.items[i];
        int count = tsm_attribute_graph_count(attribute);
        if (!count) continue;
        tsm_model_graph *bodies =
            tsm_arena_copy(self->editor->arena, attribute->graphs, (size_t)count * sizeof *bodies);
        for (int j = 0; j < count; j++) bodies[j].nodes = set_nodes(self, bodies[j].nodes);
        attribute->graphs = bodies;
    }
    self->owner = outer;
    append(self, node);
}

static tsm_model_nodes set_nodes(pass *self, tsm_model_nodes nodes) {
    tsm_model_nodes outer = self->nodes;
    self->nodes = (tsm_model_nodes){0};
    for (int i = 0; i < nodes.count; i++) {
        tsm_model_node node = tsm_copy_node(self->editor, &nodes.items[i]);
        if (is_operator(&node, "BatchNormalization")) {
            set_normalization(self, node);
        } else if (is_operator(&node, "Dropout")) {
            set_dropout(self, node);
        } else {
            set_bodies(self, node);
        }
    }
    nodes = self->nodes;
    self->nodes = outer;
    return nodes;
}

void tsm_set_layer_modes(tsm_editor *editor, void *layers) {
    tsm_flatten_for_training(editor);
    pass self = {editor, layers};
    tsm_statistics_list given = self.layers->statistics;
    self.layers->statistics = (tsm_statistics_list){0};
    for (int i = 0; i < given.count; i++) {
        TSM_APPEND(editor->arena, &self.layers->statistics, given.items[i]);
    }
    survey(&self);
    tsm_model_nodes nodes = editor->model->graph.nodes, computed = {0};
    for (int i = 0; i < nodes.count; i++) {
        if (becomes_initializer(&self, &nodes.items[i])) continue;
        TSM_APPEND(editor->arena, &computed, nodes.items[i]);
    }
    editor->model->graph.nodes = set_nodes(&self, computed);
}
