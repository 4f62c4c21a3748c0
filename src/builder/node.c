/* Adds a node: copies it into the store, has it checked, and only then appends it. */
#include <string.h>

#include "builder/builder.h"

enum { LONGEST_LIST = 1 << 30 };

_Static_assert(+TSM_ATTRIBUTE_FLOAT == TSM_KIND_FLOAT && +TSM_ATTRIBUTE_STRINGS == TSM_KIND_STRINGS,
               "both are numbered as in ONNX");

/* A node on its way into a builder. */
typedef struct {
    tsm_builder *builder;
    tsm_workshop *workshop;
    tsm_model_node node;
    tsm_built_tensors uses, outputs;
} draft;

static int checked_length(tsm_workshop *workshop, const void *list, size_t count,
                          const char *role) {
    if (count) tsm_require(workshop, list, role);
    if (count <= LONGEST_LIST) return (int)count;
    tsm_abandon(workshop, TSM_INVALID_ARGUMENT, "%s has %zu entries", role, count);
}

static void use(draft *self, tsm_built_tensor *tensor) {
    if (tensor->last_attempt == self->workshop->attempt) return;
    tensor->last_attempt = self->workshop->attempt;
    TSM_APPEND(&self->workshop->scratch, &self->uses, tensor);
}

static const tsm_span *keep_strings(tsm_workshop *workshop, const char *const *strings, int count) {
    tsm_span *kept = TSM_NEW(workshop->arena, tsm_span, count);
    for (int i = 0; i < count; i++) {
        tsm_require(workshop, strings[i], "an attribute's string");
        kept[i] = (tsm_span){tsm_keep_string(workshop, strings[i]), strlen(strings[i])};
    }
    return kept;
}

static const tsm_model_graph *keep_subgraph(draft *self, const char *name,
                                            const tsm_builder *body) {
    if (!body || body->parent != self->builder) {
        tsm_abandon(self->workshop, TSM_INVALID_ARGUMENT,
                    "attribute \"%s\" must be a subgraph of the builder that gets the node", name);
    }
    for (int i = 0; i < body->captures.count; i++) use(self, body->captures.items[i]);
    return tsm_arena_copy(self->workshop->arena, &body->graph, sizeof body->graph);
}

static tsm_model_attribute keep_attribute(draft *self, const tsm_attribute *given) {
    tsm_workshop *workshop = self->workshop;
    tsm_arena *arena = workshop->arena;
    tsm_require(workshop, given->name, "an attribute's name");
    tsm_model_attribute kept = {tsm_keep_string(workshop, given->name), "",
                                (tsm_model_kind)given->kind, 1};
    bool is_list = given->kind >= TSM_ATTRIBUTE_FLOATS;
    if (is_list) kept.count = checked_length(workshop, given->floats, given->count, kept.name);
    size_t count = (size_t)kept.count;
    switch (given->kind) {
    case TSM_ATTRIBUTE_FLOAT:
    case TSM_ATTRIBUTE_FLOATS:
        kept.floats =
            tsm_arena_copy(arena, is_list ? given->floats : &given->real, count * sizeof(float));
        return kept;
    case TSM_ATTRIBUTE_INTEGER:
    case TSM_ATTRIBUTE_INTEGERS:
        kept.integers = tsm_arena_copy(arena, is_list ? given->integers : &given->integer,
                                       count * sizeof(int64_t));
        return kept;
    case TSM_ATTRIBUTE_STRING:
    case TSM_ATTRIBUTE_STRINGS:
        kept.strings =
            keep_strings(workshop, is_list ? given->strings : &given->string, kept.count);
        return kept;
    case TSM_ATTRIBUTE_TENSOR: {
        tsm_require(workshop, given->tensor, kept.name);
        tsm_model_tensor tensor = tsm_keep_tensor(workshop, given->tensor, kept.name);
        kept.tensors = tsm_arena_copy(arena, &tensor, sizeof tensor);
        return kept;
    }
    case TSM_ATTRIBUTE_GRAPH:
        kept.graphs = keep_subgraph(self, kept.name, given->graph);
        return kept;
    }
    tsm_abandon(workshop, TSM_INVALID_ARGUMENT, "attribute \"%s\" has no valid kind", kept.name);
}

static void keep_inputs(draft *self, const tsm_node_info *given) {
    int count = checked_length(self->workshop, given->inputs, given->input_count, "inputs");
    for (int i = 0; i < count; i++) {
        const char *name = given->inputs[i];
        tsm_built_tensor *tensor = name && *name ? tsm_visible_tensor(self->builder, name) : NULL;
        if (tensor) use(self, tensor);
        TSM_APPEND(self->workshop->arena, &self->node.inputs, tensor ? tensor->info.name : "");
    }
}

static void keep_outputs(draft *self, const tsm_node_info *given) {
    tsm_workshop *workshop = self->workshop;
    int count =
        given->output_count ? checked_length(workshop, given, given->output_count, "outputs") : 1;
    tsm_built_tensor **tensors = TSM_NEW(&workshop->scratch, tsm_built_tensor *, count);
    /* The given names go first, so that none that is made up can take one of them. */
    for (int i = 0; given->outputs && i < count; i++) {
        const char *name = given->outputs[i];
        if (name && *name) tensors[i] = tsm_reserve_tensor(workshop, name, NULL);
    }
    for (int i = 0; i < count; i++) {
        if (!given->outputs || !given->outputs[i]) {
            tensors[i] = tsm_reserve_tensor(workshop, NULL, given->operator_name);
        }
        TSM_APPEND(workshop->arena, &self->node.outputs, tensors[i] ? tensors[i]->info.name : "");
        if (tensors[i]) TSM_APPEND(&workshop->scratch, &self->outputs, tensors[i]);
    }
}

void tsm_record_capture(tsm_builder *builder, tsm_built_tensor *tensor) {
    for (; builder != tensor->owner; builder = builder->parent) {
        TSM_APPEND(builder->workshop->arena, &builder->captures, tensor);
    }
}

static draft add_node(tsm_builder *builder, const tsm_node_info *given) {
    tsm_workshop *workshop = builder->workshop;
    tsm_require(workshop, given, "node");
    tsm_require(workshop, given->operator_name, "the node's operator");
    draft self = {builder, workshop, .node.overload = ""};
    self.node.name = tsm_keep_string(workshop, given->name);
    self.node.domain = tsm_keep_domain(workshop, given->domain);
    self.node.operator_name = tsm_keep_string(workshop, given->operator_name);
    keep_inputs(&self, given);
    keep_outputs(&self, given);
    int count = checked_length(workshop, given->attributes, given->attribute_count, "attributes");
    for (int i = 0; i < count; i++) {
        TSM_APPEND(workshop->arena, &self.node.attributes,
                   keep_attribute(&self, &given->attributes[i]));
    }
    tsm_model_opsets opsets = workshop->store->opsets;
    if (!tsm_opset_version(&opsets, self.node.domain)) {
        TSM_APPEND(workshop->arena, &opsets, (tsm_model_opset){self.node.domain, 1});
    }
    if (!*self.node.domain && workshop->opset != tsm_opset_version(&opsets, "")) {
        self.node.opset = workshop->opset;
    }
    tsm_model context = {.opsets = opsets, .functions = workshop->store->functions};
    tsm_infer_node(workshop, &self.node, &context, self.uses, self.outputs);
    for (int i = 0; i < self.uses.count; i++) tsm_record_capture(builder, self.uses.items[i]);
    TSM_APPEND(workshop->arena, &builder->graph.nodes, self.node);

    workshop->store->opsets = opsets;
    for (int i = 0; i < self.outputs.count; i++) {
        self.outputs.items[i]->owner = builder;
        self.outputs.items[i]->is_computed = true;
    }
    return self;
}

tsm_built_tensor *tsm_add_identity(tsm_builder *builder, const char *input) {
    return add_node(builder, &(tsm_node_info){"Identity", &input, 1}).outputs.items[0];
}

typedef struct {
    const tsm_node_info *node;
    const char **names;
} node_request;

static void add_requested_node(tsm_builder *builder, void *request) {
    const node_request *given = request;
    tsm_names outputs = add_node(builder, given->node).node.outputs;
    for (int i = 0; given->names && i < outputs.count; i++) given->names[i] = outputs.items[i];
}

tsm_status tsm_builder_add_node(tsm_builder *builder, const tsm_node_info *node, const char **names,
                                tsm_error *error) {
    return tsm_attempt(builder, add_requested_node, &(node_request){node, names}, error);
}
