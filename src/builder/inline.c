/* Adds a whole model to a builder, under fresh names. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "builder/adopt.h"

typedef struct {
    tsm_model *model;
    const tsm_link *inputs;
    size_t input_count;
    const tsm_link **outputs;
    size_t *output_count;
} inline_request;

static void check_link(tsm_adoption *self, const tsm_tensor_info *declared,
                       const tsm_tensor_info *given) {
    if (declared->kind != TSM_TENSOR) return;
    bool has_ranks = declared->rank >= 0 && given->rank >= 0;
    bool fits = (!declared->dtype || !given->dtype || declared->dtype == given->dtype) &&
                (!has_ranks || declared->rank == given->rank);
    for (int axis = 0; fits && has_ranks && axis < given->rank; axis++) {
        fits = declared->shape[axis] < 0 || given->shape[axis] < 0 ||
               declared->shape[axis] == given->shape[axis];
    }
    if (fits) return;
    tsm_abandon(self->workshop, TSM_INVALID_INPUT, "input \"%s\" is %s, but the model takes %s",
                declared->name, tsm_format_type(given->dtype, given->rank, given->shape).text,
                tsm_format_type(declared->dtype, declared->rank, declared->shape).text);
}

static bool find_source(const tsm_model *model, const char *name, tsm_tensor_info *info) {
    for (int i = 0; i < model->graph.inputs.count; i++) {
        *info = model->graph.inputs.items[i].info;
        if (strcmp(info->name, name) == 0) return true;
    }
    for (size_t i = 0; tsm_model_initializer_at(model, i, info); i++) {
        if (strcmp(info->name, name) == 0) return true;
    }
    return false;
}

static void link_input(tsm_adoption *self, tsm_link link) {
    tsm_workshop *workshop = self->workshop;
    tsm_require(workshop, link.name, "an input's name");
    tsm_require(workshop, link.tensor, "an input's tensor");
    tsm_tensor_info declared;
    if (!find_source(self->source, link.name, &declared)) {
        tsm_abandon(workshop, TSM_INVALID_INPUT, "the model has no input \"%s\"", link.name);
    }
    if (tsm_find_named(&self->main.tensors, link.name)) {
        tsm_abandon(workshop, TSM_INVALID_INPUT, "input \"%s\" is given twice", link.name);
    }
    tsm_built_tensor *tensor = tsm_visible_tensor(self->builder, link.tensor);
    check_link(self, &declared, &tensor->info);
    tsm_record_capture(self->builder, tensor);
    tsm_set_named(&self->main.tensors, &workshop->scratch, declared.name, tensor);
}

/* Initializers go to the outermost graph, where every later copy of the model can see them. */
static tsm_built_tensors share_initializers(tsm_adoption *self, tsm_builder *root,
                                            tsm_model_graph *grown) {
    tsm_workshop *workshop = self->workshop;
    tsm_built_tensors shared = {0};
    for (int i = 0; i < self->source->graph.initializers.count; i++) {
        const tsm_model_tensor *stored = &self->source->graph.initializers.items[i];
        if (tsm_find_named(&self->main.tensors, stored->name)) continue;
        const void *key = tsm_arena_copy(workshop->arena, &stored, sizeof(void *));
        tsm_table_entry *entry =
            tsm_table_insert(&workshop->borrowed, workshop->arena, key, sizeof(void *));
        tsm_built_tensor *tensor = entry->value;
        if (!tensor || !tensor->owner) {
            entry->value = tensor = tsm_adopt_name(self, &self->main, stored->name);
            tsm_describe_stored(self, tensor, stored, true);
            tsm_model_tensor renamed = *stored;
            renamed.name = tensor->info.name;
            renamed.sparse = NULL;
            TSM_APPEND(workshop->arena, &grown->initializers, renamed);
        }
        tsm_set_named(&self->main.tensors, &workshop->scratch, stored->name, tensor);
        TSM_APPEND(&workshop->scratch, &shared, tensor);
        for (tsm_builder *inner = self->builder; inner != root; inner = inner->parent) {
            TSM_APPEND(workshop->arena, &inner->captures, tensor);
        }
    }
    return shared;
}

static void import_missing(tsm_adoption *self, tsm_model_opsets *opsets) {
    const tsm_model_opsets *source = &self->source->opsets;
    for (int i = source->count - 1; i >= 0; i--) {
        if (tsm_opset_version(opsets, source->items[i].domain)) continue;
        TSM_APPEND(self->workshop->arena, opsets, source->items[i]);
    }
}

static void adopt_functions(tsm_adoption *self, int64_t number) {
    tsm_workshop *workshop = self->workshop;
    tsm_model_functions functions = self->source->functions;
    char suffix[32];
    snprintf(suffix, sizeof suffix, "_%" PRId64, number);
    tsm_table taken = {0};
    for (int i = 0; i < self->context.functions.count; i++) {
        tsm_set_named(&taken, &workshop->scratch, self->context.functions.items[i].name, self);
    }
    for (int i = 0; i < functions.count; i++) {
        const char *name = functions.items[i].name;
        const char *key = tsm_function_key(self, functions.items[i].domain, name);
        if (tsm_find_named(&self->calls, key)) continue; /* Overloads keep one name. */
        do {
            name = tsm_join_names(workshop->arena, name, suffix);
        } while (tsm_find_named(&taken, name));
        tsm_set_named(&self->calls, &workshop->scratch, key, name);
    }
    for (int i = 0; i < functions.count; i++) {
        tsm_model_function function = functions.items[i];
        function.name =
            tsm_find_named(&self->calls, tsm_function_key(self, function.domain, function.name));
        function.nodes = tsm_copy_nodes(self, NULL, function.nodes);
        function.opsets.capacity = function.opsets.count;
        import_missing(self, &function.opsets);
        TSM_APPEND(workshop->arena, &self->context.functions, function);
    }
}

static void inline_model(tsm_builder *builder, void *request) {
    tsm_workshop *workshop = builder->workshop;
    const inline_request *given = request;
    tsm_adoption self = {builder, workshop, given->model};
    tsm_begin_adoption(&self);
    if (given->input_count) tsm_require(workshop, given->inputs, "inputs");
    int64_t number = workshop->name_count++;
    char prefix[32];
    snprintf(prefix, sizeof prefix, "model_%" PRId64 "/", number);
    self.prefix = prefix;
    self.context.opsets = workshop->store->opsets;
    self.context.functions = workshop->store->functions;
    import_missing(&self, &self.context.opsets);
    adopt_functions(&self, number);

    tsm_builder *root = builder;
    while (root->parent) root = root->parent;
    tsm_model_graph grown = {.nodes = builder->graph.nodes,
                             .initializers = root->graph.initializers};
    for (size_t i = 0; i < given->input_count; i++) link_input(&self, given->inputs[i]);
    tsm_built_tensors shared = share_initializers(&self, root, &grown);
    const tsm_model_graph *graph = &self.source->graph;
    for (int i = 0; i < graph->inputs.count; i++) {
        const char *name = graph->inputs.items[i].info.name;
        if (tsm_find_named(&self.main.tensors, name)) continue;
        tsm_abandon(workshop, TSM_INVALID_INPUT, "input \"%s\" is missing", name);
    }
    tsm_adopt_nodes(&self, &grown.nodes);
    tsm_link *outputs = TSM_NEW(workshop->arena, tsm_link, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++) {
        const tsm_tensor_info *declared = &graph->outputs.items[i].info;
        outputs[i] = (tsm_link){declared->name, tsm_describe_output(&self, declared)->info.name};
    }

    tsm_commit_adoption(&self, TSM_NEW(workshop->arena, tsm_builder, 1));
    for (int i = 0; i < shared.count; i++) shared.items[i]->owner = root;
    builder->graph.nodes = grown.nodes;
    root->graph.initializers = grown.initializers;
    workshop->store->ir_version = tsm_max(workshop->store->ir_version, self.source->ir_version);
    if (given->outputs) *given->outputs = outputs;
    if (given->output_count) *given->output_count = (size_t)graph->outputs.count;
}

tsm_status tsm_builder_inline(tsm_builder *builder, tsm_model *model, const tsm_link *inputs,
                              size_t input_count, const tsm_link **outputs, size_t *output_count,
                              tsm_error *error) {
    inline_request request = {model, inputs, input_count, outputs, output_count};
    return tsm_attempt(builder, inline_model, &request, error);
}
