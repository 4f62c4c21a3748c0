/* Takes a whole model into a builder: to go on from it, under its own names, or to inline it, under
 * fresh ones. Nodes are copied, and all else is borrowed. The model has been checked as a whole
 * beforehand, so each name resolves and there is no cycle. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "builder/builder.h"
#include "model/edit.h"

/* The names that one of the model's graphs defines, each to its tensor in the builder. */
typedef struct scope {
    const struct scope *outer;
    tsm_table tensors;
} scope;

typedef struct {
    tsm_model_node node;
    tsm_built_tensors uses, outputs;
} pending_node;

typedef struct {
    tsm_builder *builder;
    tsm_workshop *workshop;
    tsm_model *source;
    const char *prefix; /* Of the new names. NULL keeps the old ones. */
    tsm_model context;  /* The opsets and functions that the builder will have. */
    tsm_table calls;    /* Each of the source's functions that is renamed, to its new name. */
    scope main;
    tsm_built_tensors *uses;           /* Of the main graph's node that is being copied. */
    tsm_built_tensors visible, hidden; /* The new tensors, of the main graph and of its bodies. */
} adoption;

/* ---- Names ---- */

static const char *new_name(adoption *self, const char *name) {
    return self->prefix && *name ? tsm_join_names(self->workshop->arena, self->prefix, name) : name;
}

static tsm_built_tensor *define(adoption *self, scope *names, const char *name) {
    tsm_workshop *workshop = self->workshop;
    tsm_built_tensor *tensor = tsm_find_named(&names->tensors, name);
    if (tensor) return tensor; /* An input that has an initializer. */
    const char *wanted = new_name(self, name);
    bool is_taken = tsm_is_name_taken(workshop, wanted); /* Bodies may repeat each other's names. */
    tensor = tsm_reserve_tensor(workshop, is_taken ? NULL : wanted, "tensor");
    tsm_set_named(&names->tensors, &workshop->scratch, name, tensor);
    TSM_APPEND(&workshop->scratch, names->outer ? &self->hidden : &self->visible, tensor);
    return tensor;
}

static void define_outputs(adoption *self, scope *names, tsm_model_nodes nodes) {
    for (int i = 0; i < nodes.count; i++) {
        tsm_names outputs = nodes.items[i].outputs;
        for (int j = 0; j < outputs.count; j++) {
            if (*outputs.items[j]) define(self, names, outputs.items[j])->is_computed = true;
        }
    }
}

static const char *look_up(adoption *self, const scope *names, const char *name) {
    if (!*name) return "";
    tsm_built_tensor *tensor;
    while (!(tensor = tsm_find_named(&names->tensors, name)) && names->outer) names = names->outer;
    if (!tensor) tsm_abandon(self->workshop, TSM_INVALID_MODEL, "\"%s\" is not defined", name);
    bool is_new_use = !names->outer;
    for (int i = 0; is_new_use && i < self->uses->count; i++) {
        is_new_use = self->uses->items[i] != tensor;
    }
    if (is_new_use) TSM_APPEND(&self->workshop->scratch, self->uses, tensor);
    return tensor->info.name;
}

/* ---- Copying nodes ---- */

static const char *function_key(adoption *self, const char *domain, const char *name) {
    tsm_arena *scratch = &self->workshop->scratch;
    return tsm_join_names(scratch, tsm_join_names(scratch, domain, ":"), name);
}

static tsm_model_nodes copy_nodes(adoption *self, const scope *names, tsm_model_nodes nodes);

/* With no `outer` scope, it is in a function, whose names and opsets are its own. */
static void copy_body(adoption *self, const scope *outer, tsm_model_graph *body) {
    if (!outer) {
        body->nodes = copy_nodes(self, NULL, body->nodes);
        return;
    }
    tsm_arena *arena = self->workshop->arena;
    const tsm_model_graph source = *body;
    *body = (tsm_model_graph){source.name, source.description};
    scope names = {outer};
    for (int i = 0; i < source.inputs.count; i++) {
        tsm_model_value input = source.inputs.items[i];
        input.info.name = define(self, &names, input.info.name)->info.name;
        TSM_APPEND(arena, &body->inputs, input);
    }
    for (int i = 0; i < source.initializers.count; i++) {
        tsm_model_tensor stored = source.initializers.items[i];
        stored.name = define(self, &names, stored.name)->info.name;
        stored.sparse = NULL; /* That form has the old name. */
        TSM_APPEND(arena, &body->initializers, stored);
    }
    define_outputs(self, &names, source.nodes);
    body->nodes = copy_nodes(self, &names, source.nodes);
    for (int i = 0; i < source.outputs.count; i++) {
        tsm_model_value output = source.outputs.items[i];
        output.info.name = look_up(self, &names, output.info.name);
        TSM_APPEND(arena, &body->outputs, output);
    }
}

static void rename_node(adoption *self, const scope *names, tsm_model_node *node) {
    tsm_arena *arena = self->workshop->arena;
    tsm_names inputs = node->inputs, outputs = node->outputs;
    node->inputs = node->outputs = (tsm_names){0};
    for (int i = 0; i < inputs.count; i++) {
        TSM_APPEND(arena, &node->inputs, look_up(self, names, inputs.items[i]));
    }
    for (int i = 0; i < outputs.count; i++) {
        const tsm_built_tensor *output = tsm_find_named(&names->tensors, outputs.items[i]);
        TSM_APPEND(arena, &node->outputs, output ? output->info.name : "");
    }
    node->name = new_name(self, node->name);
    if (!node->opset) node->opset = (int)tsm_opset_version(&self->source->opsets, node->domain);
    if (node->opset == tsm_opset_version(&self->context.opsets, node->domain)) node->opset = 0;
}

static const tsm_span *rename_strings(adoption *self, const scope *names,
                                      const tsm_model_attribute *attribute) {
    tsm_span *renamed = TSM_NEW(self->workshop->arena, tsm_span, attribute->count);
    for (int i = 0; i < attribute->count; i++) {
        const char *name = look_up(self, names, attribute->strings[i].data);
        renamed[i] = (tsm_span){name, strlen(name)};
    }
    return renamed;
}

static tsm_model_node copy_node(adoption *self, const scope *names, tsm_model_node node) {
    tsm_arena *arena = self->workshop->arena;
    if (names) rename_node(self, names, &node);
    if (self->calls.count) {
        const char *callee =
            tsm_find_named(&self->calls, function_key(self, node.domain, node.operator_name));
        if (callee) node.operator_name = callee;
    }
    tsm_model_attributes attributes = node.attributes;
    node.attributes = (tsm_model_attributes){0};
    for (int i = 0; i < attributes.count; i++) {
        tsm_model_attribute attribute = attributes.items[i];
        int count = tsm_attribute_graph_count(&attribute);
        if (count) {
            tsm_model_graph *bodies =
                tsm_arena_copy(arena, attribute.graphs, (size_t)count * sizeof *bodies);
            for (int j = 0; j < count; j++) copy_body(self, names, &bodies[j]);
            attribute.graphs = bodies;
        } else if (names && tsm_names_tensors(&node, &attribute)) {
            attribute.strings = rename_strings(self, names, &attribute);
        }
        TSM_APPEND(arena, &node.attributes, attribute);
    }
    return node;
}

static tsm_model_nodes copy_nodes(adoption *self, const scope *names, tsm_model_nodes nodes) {
    tsm_model_nodes copies = {0};
    for (int i = 0; i < nodes.count; i++) {
        TSM_APPEND(self->workshop->arena, &copies, copy_node(self, names, nodes.items[i]));
    }
    return copies;
}

/* ---- The main graph ---- */

/* Until its node has been inferred, a tensor is marked as computed and has no owner. */
static bool is_ready(const pending_node *pending, const tsm_table *inferred) {
    for (int i = 0; i < pending->uses.count; i++) {
        const tsm_built_tensor *use = pending->uses.items[i];
        if (use->is_computed && !use->owner && !tsm_find_named(inferred, use->info.name))
            return false;
    }
    return true;
}

/* A node that cannot be lowered may never be needed, so its outputs are only left unknown. */
static void infer_if_possible(adoption *self, const pending_node *pending) {
    tsm_workshop *workshop = self->workshop;
    jmp_buf outer;
    memcpy(outer, workshop->escape, sizeof outer);
    if (!setjmp(workshop->escape)) {
        tsm_infer_node(workshop, &pending->node, &self->context, pending->uses, pending->outputs);
    } else if (workshop->error.status == TSM_OUT_OF_MEMORY) {
        longjmp(outer, 1);
    }
    memcpy(workshop->escape, outer, sizeof outer);
    workshop->error.status = TSM_OUT_OF_MEMORY;
    tsm_end_inference(workshop);
}

/* Appends the nodes to `nodes`, each after those that it needs. Most files have them so already. */
static void adopt_nodes(adoption *self, tsm_model_nodes *nodes) {
    tsm_arena *scratch = &self->workshop->scratch;
    tsm_model_nodes source = self->source->graph.nodes;
    define_outputs(self, &self->main, source);
    pending_node *waiting = TSM_NEW(scratch, pending_node, source.count);
    for (int i = 0; i < source.count; i++) {
        self->uses = &waiting[i].uses;
        waiting[i].node = copy_node(self, &self->main, source.items[i]);
        tsm_names outputs = source.items[i].outputs;
        for (int j = 0; j < outputs.count; j++) {
            tsm_built_tensor *output = tsm_find_named(&self->main.tensors, outputs.items[j]);
            if (output) TSM_APPEND(scratch, &waiting[i].outputs, output);
        }
    }
    tsm_table inferred = {0};
    for (int count = source.count, left = 0; count; count = left, left = 0) {
        for (int i = 0; i < count; i++) {
            if (!is_ready(&waiting[i], &inferred)) {
                waiting[left++] = waiting[i];
                continue;
            }
            infer_if_possible(self, &waiting[i]);
            TSM_APPEND(self->workshop->arena, nodes, waiting[i].node);
            for (int j = 0; j < waiting[i].outputs.count; j++) {
                tsm_set_named(&inferred, scratch, waiting[i].outputs.items[j]->info.name, self);
            }
        }
    }
}

static void describe_stored(adoption *self, tsm_built_tensor *tensor,
                            const tsm_model_tensor *stored, bool is_fixed) {
    if (!tsm_dtype_size(stored->dtype)) return;
    tensor->info =
        (tsm_tensor_info){tensor->info.name, stored->dtype, stored->rank, stored->extents};
    bool is_readable = is_fixed && tsm_is_resident(stored) && !tsm_is_packed(stored->dtype) &&
                       stored->dtype != TSM_STRING;
    tsm_sample_info(self->workshop, tensor, is_readable ? stored->data : NULL);
}

/* Exporters declare extents loosely, so only a type and a rank are taken on trust. */
static tsm_built_tensor *describe_output(adoption *self, const tsm_tensor_info *declared) {
    tsm_built_tensor *tensor = tsm_find_named(&self->main.tensors, declared->name);
    tsm_tensor_info *info = &tensor->info;
    if (tensor->owner || info->rank >= 0 || declared->kind != TSM_TENSOR || declared->is_optional) {
        return tensor;
    }
    int64_t *shape = TSM_NEW(self->workshop->arena, int64_t, tsm_max(declared->rank, 0));
    for (int axis = 0; axis < declared->rank; axis++) shape[axis] = -1;
    *info = (tsm_tensor_info){info->name, info->dtype ? info->dtype : declared->dtype,
                              declared->rank, shape};
    tsm_sample_info(self->workshop, tensor, NULL);
    return tensor;
}

static void begin(adoption *self) {
    tsm_workshop *workshop = self->workshop;
    tsm_require(workshop, self->source, "model");
    if (tsm_program_create(self->source, &workshop->arena->allocator, &workshop->program,
                           &workshop->error) != TSM_OK) {
        longjmp(workshop->escape, 1);
    }
    tsm_end_inference(workshop);
    TSM_APPEND(workshop->arena, &workshop->lenders, self->source);
    tsm_model_share(self->source);
}

/* Nothing here can fail. */
static void commit(adoption *self, tsm_builder *bodies) {
    for (int i = 0; i < self->visible.count; i++) self->visible.items[i]->owner = self->builder;
    for (int i = 0; i < self->hidden.count; i++) self->hidden.items[i]->owner = bodies;
    self->workshop->store->opsets = self->context.opsets;
    self->workshop->store->functions = self->context.functions;
}

/* ---- Going on from a model ---- */

static void extend(tsm_builder *builder, void *source) {
    tsm_workshop *workshop = builder->workshop;
    adoption self = {builder, workshop, source};
    begin(&self);
    tsm_model *store = workshop->store;
    tsm_model_imitate(store, self.source);
    if (!tsm_opset_version(&store->opsets, "")) {
        TSM_APPEND(workshop->arena, &store->opsets, (tsm_model_opset){"", workshop->opset});
        store->ir_version = tsm_max(store->ir_version, tsm_ir_version_for(workshop->opset));
    }
    workshop->opset = (int)tsm_opset_version(&store->opsets, "");
    bool inputs_override = store->ir_version >= TSM_FREE_INITIALIZERS_IR;
    store->ir_version = tsm_max(store->ir_version, TSM_FREE_INITIALIZERS_IR);
    self.context = (tsm_model){.opsets = store->opsets, .functions = store->functions};
    tsm_model_graph *graph = &builder->graph;
    *graph = store->graph;

    for (int i = 0; i < graph->inputs.count; i++) {
        const tsm_tensor_info *info = &graph->inputs.items[i].info;
        tsm_built_tensor *input = define(&self, &self.main, info->name);
        if (info->kind != TSM_TENSOR || info->is_optional)
            continue; /* Only tensors are followed. */
        input->info = *info;
        tsm_sample_info(workshop, input, NULL);
    }
    for (int i = 0; i < graph->initializers.count; i++) {
        const tsm_model_tensor *stored = &graph->initializers.items[i];
        bool is_fixed = !inputs_override || !tsm_find_named(&self.main.tensors, stored->name);
        describe_stored(&self, define(&self, &self.main, stored->name), stored, is_fixed);
    }
    graph->nodes = (tsm_model_nodes){0};
    adopt_nodes(&self, &graph->nodes);
    for (int i = 0; i < graph->outputs.count; i++) {
        describe_output(&self, &graph->outputs.items[i].info)->is_output = true;
    }
    commit(&self, TSM_NEW(workshop->arena, tsm_builder, 1));
}

tsm_status tsm_builder_extend(tsm_model *model, const tsm_allocator *allocator,
                              tsm_builder **builder, tsm_error *error) {
    tsm_status status = tsm_builder_create(0, allocator, builder, error);
    if (status != TSM_OK) return status;
    status = tsm_attempt(*builder, extend, model, error);
    if (status != TSM_OK) {
        tsm_builder_close(*builder);
        *builder = NULL;
    }
    return status;
}

/* ---- Inlining a model ---- */

typedef struct {
    tsm_model *model;
    const tsm_link *inputs;
    size_t input_count;
    const tsm_link **outputs;
    size_t *output_count;
} inline_request;

static void check_link(adoption *self, const tsm_tensor_info *declared,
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

static void link_input(adoption *self, tsm_link link) {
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
static tsm_built_tensors share_initializers(adoption *self, tsm_builder *root,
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
            entry->value = tensor = define(self, &self->main, stored->name);
            describe_stored(self, tensor, stored, true);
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

static void import_missing(adoption *self, tsm_model_opsets *opsets) {
    const tsm_model_opsets *source = &self->source->opsets;
    for (int i = source->count - 1; i >= 0; i--) {
        if (tsm_opset_version(opsets, source->items[i].domain)) continue;
        TSM_APPEND(self->workshop->arena, opsets, source->items[i]);
    }
}

static void adopt_functions(adoption *self, int64_t number) {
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
        const char *key = function_key(self, functions.items[i].domain, name);
        if (tsm_find_named(&self->calls, key)) continue; /* Overloads keep one name. */
        do {
            name = tsm_join_names(workshop->arena, name, suffix);
        } while (tsm_find_named(&taken, name));
        tsm_set_named(&self->calls, &workshop->scratch, key, name);
    }
    for (int i = 0; i < functions.count; i++) {
        tsm_model_function function = functions.items[i];
        function.name =
            tsm_find_named(&self->calls, function_key(self, function.domain, function.name));
        function.nodes = copy_nodes(self, NULL, function.nodes);
        function.opsets.capacity = function.opsets.count;
        import_missing(self, &function.opsets);
        TSM_APPEND(workshop->arena, &self->context.functions, function);
    }
}

static void inline_model(tsm_builder *builder, void *request) {
    tsm_workshop *workshop = builder->workshop;
    const inline_request *given = request;
    adoption self = {builder, workshop, given->model};
    begin(&self);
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
    adopt_nodes(&self, &grown.nodes);
    tsm_link *outputs = TSM_NEW(workshop->arena, tsm_link, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++) {
        const tsm_tensor_info *declared = &graph->outputs.items[i].info;
        outputs[i] = (tsm_link){declared->name, describe_output(&self, declared)->info.name};
    }

    commit(&self, TSM_NEW(workshop->arena, tsm_builder, 1));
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
