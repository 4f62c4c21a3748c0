/* Finds a model's parts, changes its nodes and how they are joined, and serves libFuzzer. */
#include "mutate.h"

#include "lower/families.h"

/* ---- The parts ---- */

static void survey_graph(mutator *self, tsm_model_graph *graph);

static void survey_nodes(mutator *self, scope place) {
    TSM_APPEND(self->arena, &self->scopes, place);
    for (int i = 0; i < place.nodes->count; i++) {
        tsm_model_node *node = &place.nodes->items[i];
        TSM_APPEND(self->arena, &self->nodes, node);
        for (int j = 0; j < node->outputs.count; j++) {
            TSM_APPEND(self->arena, &self->names, node->outputs.items[j]);
        }
        for (int j = 0; j < node->attributes.count; j++) {
            tsm_model_attribute *attribute = &node->attributes.items[j];
            TSM_APPEND(self->arena, &self->attributes, attribute);
            if (attribute->kind == TSM_KIND_TENSOR && attribute->count) {
                TSM_APPEND(self->arena, &self->tensors, (tsm_model_tensor *)attribute->tensors);
            }
            for (int k = 0; k < tsm_attribute_graph_count(attribute); k++) {
                survey_graph(self, (tsm_model_graph *)&attribute->graphs[k]);
            }
        }
    }
}

static void survey_graph(mutator *self, tsm_model_graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++) {
        tsm_model_value *input = &graph->inputs.items[i];
        if (input->type.size) TSM_APPEND(self->arena, &self->inputs, input);
        TSM_APPEND(self->arena, &self->names, input->info.name);
    }
    for (int i = 0; i < graph->initializers.count; i++) {
        TSM_APPEND(self->arena, &self->tensors, &graph->initializers.items[i]);
        TSM_APPEND(self->arena, &self->names, graph->initializers.items[i].name);
    }
    survey_nodes(self, (scope){&graph->nodes, graph});
}

static void survey(mutator *self) {
    *self = (mutator){self->model, self->arena, self->random};
    survey_graph(self, &self->model->graph);
    for (int i = 0; i < self->model->functions.count; i++) {
        survey_nodes(self, (scope){&self->model->functions.items[i].nodes});
    }
}

/* ---- Names ---- */

static const char *new_name(mutator *self) {
    char *name = TSM_NEW(self->arena, char, 8);
    snprintf(name, 8, "%x", (unsigned)pick(self, 1 << 24));
    return name;
}

static const char *any_name(mutator *self) {
    return self->names.count ? ANY(self, self->names) : "";
}

static void add_port(mutator *self, tsm_model_values *ports, const char *name) {
    TSM_APPEND(self->arena, ports, (tsm_model_value){{name}});
}

/* A stored tensor, which half of the time is given to the run instead. */
static const char *add_initializer(mutator *self, tsm_model_tensor tensor) {
    tsm_model_graph *graph = &self->model->graph;
    TSM_APPEND(self->arena, &graph->initializers, tensor);
    if (one_in(self, 2)) add_port(self, &graph->inputs, tensor.name);
    return tensor.name;
}

static const char *any_input(mutator *self) {
    if (one_in(self, 2)) return any_name(self);
    return one_in(self, 8) ? "" : add_initializer(self, new_tensor(self, new_name(self)));
}

/* ---- Operators ---- */

#define AS_TABLE(family) tsm_##family##_operators,
static const tsm_operator *const families[] = {TSM_OPERATOR_FAMILIES(AS_TABLE)};

static const char *short_name(const tsm_operator *row) {
    const char *colon = strchr(row->name, ':');
    return colon ? colon + 1 : row->name;
}

/* Any of the rows that have the name, or of all if that is NULL. NULL if there are none. */
static const tsm_operator *any_row(mutator *self, const char *name) {
    const tsm_operator *chosen = NULL;
    for (int i = 0, seen = 0; i < TSM_COUNT_OF(families); i++) {
        for (const tsm_operator *row = families[i]; row->name; row++) {
            if ((!name || strcmp(short_name(row), name) == 0) && one_in(self, ++seen)) chosen = row;
        }
    }
    return chosen;
}

static void import(mutator *self, const char *domain, int64_t version) {
    if (tsm_opset_version(&self->model->opsets, domain) >= version) return;
    TSM_APPEND(self->arena, &self->model->opsets, (tsm_model_opset){domain, version});
}

/* Gives the node the attributes that the row requires, and about one more. */
static void add_attributes(mutator *self, tsm_model_node *node, const tsm_operator *row) {
    int odds = 1 + (int)strlen(row->attributes) / 16;
    for (const char *name = row->attributes, *colon; (colon = strchr(name, ':'));) {
        const char *copy = tsm_arena_string(self->arena, name, (size_t)(colon - name));
        tsm_model_attribute attribute = new_attribute(self, copy, colon[1]);
        bool is_lacking = colon[2] == '!' && !tsm_find_attribute(node, copy, attribute.kind);
        if (attribute.kind && (is_lacking || one_in(self, odds))) {
            tsm_remove_attribute(node, copy);
            TSM_APPEND(self->arena, &node->attributes, attribute);
        }
        name = colon + 2 + strspn(colon + 2, "! ");
    }
}

static void become(mutator *self, tsm_model_node *node, const tsm_operator *row) {
    node->operator_name = short_name(row);
    size_t length = (size_t)tsm_max(node->operator_name - row->name - 1, 0);
    node->domain = tsm_arena_string(self->arena, row->name, length);
    import(self, node->domain, row->since);
    for (int i = node->attributes.count - 1; i >= 0; i--) {
        const char *name = node->attributes.items[tsm_min(i, node->attributes.count - 1)].name;
        if (!strstr(row->attributes, name)) tsm_remove_attribute(node, name);
        if (!node->attributes.count) break;
    }
    add_attributes(self, node, row);
    if (row->max_inputs >= 0)
        node->inputs.count = (int)tsm_min(node->inputs.count, row->max_inputs);
    if (row->max_outputs >= 0)
        node->outputs.count = (int)tsm_min(node->outputs.count, row->max_outputs);
    while (node->inputs.count < row->min_inputs) {
        TSM_APPEND(self->arena, &node->inputs, any_input(self));
    }
}

/* ---- Mutations ---- */

static void change_operator(mutator *self) {
    if (self->nodes.count) become(self, ANY(self, self->nodes), any_row(self, NULL));
}

static void change_attribute_list(mutator *self) {
    if (!self->nodes.count) return;
    tsm_model_node *node = ANY(self, self->nodes);
    const tsm_operator *row = any_row(self, node->operator_name);
    if (node->attributes.count && one_in(self, 4)) {
        tsm_remove_attribute(node, ANY(self, node->attributes).name);
    } else if (row) {
        add_attributes(self, node, row);
    }
}

static void change_inputs(mutator *self) {
    if (!self->nodes.count) return;
    tsm_names *inputs = &ANY(self, self->nodes)->inputs;
    int index = pick(self, inputs->count + 1);
    if (index == inputs->count) TSM_APPEND(self->arena, inputs, "");
    inputs->items[index] = any_input(self);
    if (one_in(self, 8)) inputs->count = index;
}

static void change_outputs(mutator *self) {
    scope place = ANY(self, self->scopes);
    if (!place.graph || !place.nodes->count) return;
    tsm_model_values *ports = &place.graph->outputs;
    tsm_names *outputs = &ANY(self, *place.nodes).outputs;
    if (ports->count && one_in(self, 2)) {
        ANY(self, *ports) = (tsm_model_value){{any_name(self)}};
    } else if (ports->count && outputs->count && one_in(self, 2)) {
        ports->count--;
        outputs->count -= pick(self, 2);
    } else {
        const char *name = new_name(self);
        TSM_APPEND(self->arena, outputs, name);
        add_port(self, ports, name);
    }
}

/* Makes a stored input a constant, or a constant an input. */
static void change_what_is_given(mutator *self) {
    tsm_model_graph *graph = &self->model->graph;
    if (!graph->initializers.count) return;
    const char *name = ANY(self, graph->initializers).name;
    tsm_model_values *inputs = &graph->inputs;
    if (one_in(self, 3)) inputs->count = 0; /* All may then be folded. */
    for (int i = 0; i < inputs->count; i++) {
        if (strcmp(inputs->items[i].info.name, name) != 0) continue;
        inputs->items[i] = inputs->items[--inputs->count];
        return;
    }
    if (inputs->count || one_in(self, 4)) add_port(self, inputs, name);
}

static void change_versions(mutator *self) {
    if (one_in(self, 2)) {
        self->model->version = pick(self, 8);
    } else {
        ANY(self, self->model->opsets).version = 1 + pick(self, 29);
    }
}

/* Puts `node`, which has an input and an output, between a tensor and all that read it. */
static void insert(mutator *self, tsm_model_node node) {
    scope place = ANY(self, self->scopes);
    tsm_names *outputs = place.nodes->count ? &ANY(self, *place.nodes).outputs : NULL;
    if (!outputs || !outputs->count) return;
    const char **name = &ANY(self, *outputs);
    node.outputs.items[0] = *name;
    node.inputs.items[0] = *name = new_name(self);
    TSM_APPEND(self->arena, place.nodes, node);
}

static void add_node(mutator *self) {
    tsm_editor editor = {self->model, self->arena};
    tsm_model_node node = tsm_make_node(&editor, "", "", TSM_NAMES(""), TSM_NAMES(""));
    become(self, &node, any_row(self, NULL));
    insert(self, node);
}

static void add_gradient(mutator *self) {
    tsm_model_graph *graph = &self->model->graph;
    if (!graph->outputs.count) return;
    tsm_editor editor = {self->model, self->arena};
    const char *y = ANY(self, graph->outputs).info.name, *gradient = new_name(self);
    const char *x = graph->initializers.count && !one_in(self, 4)
                        ? ANY(self, graph->initializers).name
                        : any_name(self);
    tsm_model_node node =
        tsm_make_node(&editor, "ai.tensmith", "Gradient", TSM_NAMES(y, "", x), TSM_NAMES(gradient));
    if (one_in(self, 4)) tsm_set_integer(&editor, &node, "recompute", 1);
    import(self, node.domain, 1);
    TSM_APPEND(self->arena, &graph->nodes, node);
    add_port(self, &graph->outputs, gradient);
}

/* Takes a node of `donor`, with those of its inputs that are stored there. */
static void transplant(mutator *self, const tsm_model *donor) {
    const tsm_model_graph *graph = &donor->graph;
    if (!graph->nodes.count) return;
    tsm_model_node node = ANY(self, graph->nodes);
    if (!node.inputs.count || !node.outputs.count) return;
    for (int i = 1; i < node.inputs.count; i++) {
        const char *name = node.inputs.items[i];
        if (*name) node.inputs.items[i] = any_name(self);
        for (int j = 0; j < graph->initializers.count; j++) {
            tsm_model_tensor tensor = graph->initializers.items[j];
            if (strcmp(tensor.name, name) != 0) continue;
            tensor.name = new_name(self);
            node.inputs.items[i] = add_initializer(self, tensor);
        }
    }
    for (int i = 1; i < node.outputs.count; i++) node.outputs.items[i] = new_name(self);
    import(self, node.domain, tsm_opset_version(&donor->opsets, node.domain));
    insert(self, node);
}

/* ---- For libFuzzer ---- */

/* Each is listed as often as it deserves. */
static void (*const mutations[])(mutator *) = {
    change_attribute,      change_attribute,     change_attribute,
    change_attribute,      change_elements,      change_elements,
    change_elements,       change_shape,         change_shape,
    change_shape,          change_each_number,   change_each_number,
    change_each_number,    change_each_number,   change_each_number,
    change_each_number,    change_each_dtype,    change_attribute_list,
    change_attribute_list, change_input,         change_inputs,
    change_outputs,        change_what_is_given, change_what_is_given,
    change_versions,       change_operator,      add_node,
    add_gradient,
};

static bool try_changing(mutator *self, const tsm_model *donor, jmp_buf escape) {
    if (setjmp(escape)) return false;
    do {
        survey(self);
        if (donor) {
            transplant(self, donor);
            return true;
        }
        ANY_OF(self, mutations)(self);
    } while (one_in(self, 3));
    return true;
}

/* Writes the changed model to `bytes`, and closes it. Gives its size, or 0 if that went wrong. */
static size_t change(tsm_model *model, const tsm_model *donor, uint8_t *bytes, size_t room,
                     unsigned seed) {
    if (!model) return 0;
    jmp_buf escape;
    model->arena.escape = &escape;
    bool has_changed = try_changing(&(mutator){model, &model->arena, seed}, donor, escape);
    model->arena.escape = NULL;
    void *written = NULL;
    size_t size = 0;
    if (has_changed) tsm_model_serialize(model, &written, &size, NULL);
    if (size > room) size = 0;
    if (size) memcpy(bytes, written, size);
    tsm_free(written);
    tsm_model_close(model);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t room, unsigned seed) {
    size_t changed = seed % 16 ? change(parse(bytes, size), NULL, bytes, room, seed) : 0;
    return changed ? changed : LLVMFuzzerMutate(bytes, size, room);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t room, unsigned seed) {
    if (seed % 4) return 0; /* libFuzzer would spend half of its time here. */
    tsm_model *donor = parse(second, second_size);
    size_t size = donor ? change(parse(first, first_size), donor, bytes, room, seed) : 0;
    tsm_model_close(donor);
    return size;
}
