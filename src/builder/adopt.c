#include "builder/adopt.h"

#include <string.h>

/* ---- Names ---- */

static const char *new_name(tsm_adoption *self, const char *name) {
    return self->prefix && *name ? tsm_join_names(self->workshop->arena, self->prefix, name) : name;
}

tsm_built_tensor *tsm_adopt_name(tsm_adoption *self, tsm_scope *names, const char *name) {
    tsm_workshop *workshop = self->workshop;
    tsm_built_tensor *tensor = tsm_find_named(&names->tensors, name);
    if (tensor) return tensor; /* An input that has an initializer. */
    const char *wanted = new_name(self, name);
    bool is_taken = tsm_is_name_taken(workshop, wanted); /* Bodies may repeat each other's names. */
    if (is_taken && names->outer && !self->prefix) {     /* A model that is extended keeps them. */
        tensor = TSM_NEW(workshop->arena, tsm_built_tensor, 1);
        tensor->info.name = name;
    } else {
        tensor = tsm_reserve_tensor(workshop, is_taken ? NULL : wanted, "tensor");
    }
    tsm_set_named(&names->tensors, &workshop->scratch, name, tensor);
    TSM_APPEND(&workshop->scratch, names->outer ? &self->hidden : &self->visible, tensor);
    return tensor;
}

static void define_outputs(tsm_adoption *self, tsm_scope *names, tsm_model_nodes nodes) {
    for (int i = 0; i < nodes.count; i++) {
        tsm_names outputs = nodes.items[i].outputs;
        for (int j = 0; j < outputs.count; j++) {
            if (*outputs.items[j])
                tsm_adopt_name(self, names, outputs.items[j])->is_computed = true;
        }
    }
}

static const char *look_up(tsm_adoption *self, const tsm_scope *names, const char *name) {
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

const char *tsm_function_key(tsm_adoption *self, const char *domain, const char *name) {
    tsm_arena *scratch = &self->workshop->scratch;
    return tsm_join_names(scratch, tsm_join_names(scratch, domain, ":"), name);
}

/* With no `outer` scope, it is in a function, whose names and opsets are its own. */
static void copy_body(tsm_adoption *self, const tsm_scope *outer, tsm_model_graph *body) {
    if (!outer) {
        body->nodes = tsm_copy_nodes(self, NULL, body->nodes);
        return;
    }
    tsm_arena *arena = self->workshop->arena;
    const tsm_model_graph source = *body;
    *body = (tsm_model_graph){source.name, source.description};
    tsm_scope names = {outer};
    for (int i = 0; i < source.inputs.count; i++) {
        tsm_model_value input = source.inputs.items[i];
        input.info.name = tsm_adopt_name(self, &names, input.info.name)->info.name;
        TSM_APPEND(arena, &body->inputs, input);
    }
    for (int i = 0; i < source.initializers.count; i++) {
        tsm_model_tensor stored = source.initializers.items[i];
        stored.name = tsm_adopt_name(self, &names, stored.name)->info.name;
        stored.sparse = NULL; /* That form has the old name. */
        TSM_APPEND(arena, &body->initializers, stored);
    }
    define_outputs(self, &names, source.nodes);
    body->nodes = tsm_copy_nodes(self, &names, source.nodes);
    for (int i = 0; i < source.outputs.count; i++) {
        tsm_model_value output = source.outputs.items[i];
        output.info.name = look_up(self, &names, output.info.name);
        TSM_APPEND(arena, &body->outputs, output);
    }
}

static void rename_node(tsm_adoption *self, const tsm_scope *names, tsm_model_node *node) {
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

static const tsm_span *rename_strings(tsm_adoption *self, const tsm_scope *names,
                                      const tsm_model_attribute *attribute) {
    tsm_span *renamed = TSM_NEW(self->workshop->arena, tsm_span, attribute->count);
    for (int i = 0; i < attribute->count; i++) {
        const char *name = look_up(self, names, attribute->strings[i].data);
        renamed[i] = (tsm_span){name, strlen(name)};
    }
    return renamed;
}

static tsm_model_node copy_node(tsm_adoption *self, const tsm_scope *names, tsm_model_node node) {
    tsm_arena *arena = self->workshop->arena;
    if (names) rename_node(self, names, &node);
    if (self->calls.count) {
        const char *callee =
            tsm_find_named(&self->calls, tsm_function_key(self, node.domain, node.operator_name));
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

tsm_model_nodes tsm_copy_nodes(tsm_adoption *self, const tsm_scope *names, tsm_model_nodes nodes) {
    tsm_model_nodes copies = {0};
    for (int i = 0; i < nodes.count; i++) {
        TSM_APPEND(self->workshop->arena, &copies, copy_node(self, names, nodes.items[i]));
    }
    return copies;
}

/* ---- The main graph ---- */

typedef struct {
    tsm_model_node node;
    tsm_built_tensors uses, outputs;
} pending_node;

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
static void infer_if_possible(tsm_adoption *self, const pending_node *pending) {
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

void tsm_adopt_nodes(tsm_adoption *self, tsm_model_nodes *nodes) {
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

void tsm_describe_stored(tsm_adoption *self, tsm_built_tensor *tensor,
                         const tsm_model_tensor *stored, bool is_fixed) {
    if (!tsm_dtype_size(stored->dtype)) return;
    tensor->info =
        (tsm_tensor_info){tensor->info.name, stored->dtype, stored->rank, stored->extents};
    bool is_readable = is_fixed && tsm_is_resident(stored) && !tsm_is_packed(stored->dtype) &&
                       stored->dtype != TSM_STRING;
    tsm_sample_info(self->workshop, tensor, is_readable ? stored->data : NULL);
}

/* Exporters declare extents loosely, so only a type and a rank are taken on trust. */
tsm_built_tensor *tsm_describe_output(tsm_adoption *self, const tsm_tensor_info *declared) {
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

void tsm_begin_adoption(tsm_adoption *self) {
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

void tsm_commit_adoption(tsm_adoption *self, tsm_builder *bodies) {
    for (int i = 0; i < self->visible.count; i++) self->visible.items[i]->owner = self->builder;
    for (int i = 0; i < self->hidden.count; i++) self->hidden.items[i]->owner = bodies;
    self->workshop->store->opsets = self->context.opsets;
    self->workshop->store->functions = self->context.functions;
}
