/* The life of a model, and the small questions that every reader of one asks. */
#include "model/model.h"

#include <string.h>

tsm_model *tsm_model_create(const tsm_allocator *allocator) {
    tsm_arena arena = tsm_arena_make(allocator);
    tsm_model *model = TSM_NEW(&arena, tsm_model, 1);
    if (!model) return NULL;
    atomic_init(&model->shares, 1);
    model->arena = arena;
    model->producer = model->producer_version = model->graph.name = "";
    return model;
}

tsm_model *tsm_model_share(tsm_model *model) {
    atomic_fetch_add_explicit(&model->shares, 1, memory_order_relaxed);
    return model;
}

void tsm_model_close(tsm_model *model) {
    while (model && atomic_fetch_sub_explicit(&model->shares, 1, memory_order_acq_rel) == 1) {
        for (int i = 0; i < model->files.count; i++) {
            if (model->files.items[i]) tsm_file_close(model->files.items[i]);
        }
        for (int i = 0; i < model->lenders.count; i++) tsm_model_close(model->lenders.items[i]);
        tsm_arena arena = model->arena;
        model = model->base;
        tsm_arena_release(&arena);
    }
}

#define LEAVE_FULL(list) ((list).capacity = (list).count)

void tsm_model_imitate(tsm_model *model, const tsm_model *source) {
    size_t start = offsetof(tsm_model, ir_version);
    memcpy((char *)model + start, (const char *)source + start, sizeof *model - start);
    LEAVE_FULL(model->opsets);
    LEAVE_FULL(model->functions);
    LEAVE_FULL(model->metadata);
    LEAVE_FULL(model->graph.nodes);
    LEAVE_FULL(model->graph.initializers);
    LEAVE_FULL(model->graph.inputs);
    LEAVE_FULL(model->graph.outputs);
}

int tsm_ir_version_for(int64_t opset) {
    static const int first_opsets[] = {19, 21, 23, 24, 25, 28}; /* Of versions 9, 10 and so on. */
    int version = 8;
    for (int i = 0; i < TSM_COUNT_OF(first_opsets); i++) version += opset >= first_opsets[i];
    return version;
}

int64_t tsm_opset_version(const tsm_model_opsets *opsets, const char *domain) {
    /* Some tools append an import instead of changing it, so the last one counts. */
    for (int i = opsets->count - 1; i >= 0; i--) {
        if (strcmp(opsets->items[i].domain, domain) == 0) return opsets->items[i].version;
    }
    return 0;
}

const char *tsm_node_label(const tsm_model_node *node) {
    return *node->name || !node->outputs.count ? node->name : node->outputs.items[0];
}

int tsm_attribute_graph_count(const tsm_model_attribute *attribute) {
    tsm_model_kind kind = attribute->kind;
    return kind == TSM_KIND_GRAPH || kind == TSM_KIND_GRAPHS ? attribute->count : 0;
}

int tsm_attribute_tensor_count(const tsm_model_attribute *attribute) {
    switch (attribute->kind) {
    case TSM_KIND_TENSOR:
    case TSM_KIND_TENSORS:
    case TSM_KIND_SPARSE_TENSOR:
    case TSM_KIND_SPARSE_TENSORS: return attribute->count;
    default: return 0;
    }
}
