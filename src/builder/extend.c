/* Starts a builder from a model. */
#include "builder/adopt.h"

static void extend(tsm_builder *builder, void *source) {
    tsm_workshop *workshop = builder->workshop;
    tsm_adoption self = {builder, workshop, source};
    tsm_begin_adoption(&self);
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
        tsm_built_tensor *input = tsm_adopt_name(&self, &self.main, info->name);
        if (info->kind != TSM_TENSOR || info->is_optional)
            continue; /* Only tensors are followed. */
        input->info = *info;
        tsm_sample_info(workshop, input, NULL);
    }
    for (int i = 0; i < graph->initializers.count; i++) {
        const tsm_model_tensor *stored = &graph->initializers.items[i];
        bool is_fixed = !inputs_override || !tsm_find_named(&self.main.tensors, stored->name);
        tsm_describe_stored(&self, tsm_adopt_name(&self, &self.main, stored->name), stored,
                            is_fixed);
    }
    graph->nodes = (tsm_model_nodes){0};
    tsm_adopt_nodes(&self, &graph->nodes);
    for (int i = 0; i < graph->outputs.count; i++) {
        tsm_describe_output(&self, &graph->outputs.items[i].info)->is_output = true;
    }
    tsm_commit_adoption(&self, TSM_NEW(workshop->arena, tsm_builder, 1));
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
