/* Adds a graph's inputs, initializers and outputs. */
#include "builder/builder.h"
#include "model/edit.h"

static void check_dtype(tsm_workshop *workshop, const char *name, tsm_dtype dtype) {
    if (tsm_dtype_size(dtype)) return;
    tsm_abandon(workshop, TSM_UNSUPPORTED, "\"%s\" has type %s, which is unsupported", name,
                tsm_dtype_name(dtype));
}

static void check_kind(tsm_workshop *workshop, const char *name, bool is_container) {
    if (!is_container) return;
    tsm_abandon(workshop, TSM_UNSUPPORTED,
                "\"%s\" is no tensor, and a builder declares only tensors", name);
}

static void check_rank(tsm_workshop *workshop, const char *name, int rank, int lowest) {
    if (rank >= lowest && rank <= TSM_MAX_RANK) return;
    tsm_abandon(workshop, TSM_INVALID_ARGUMENT, "\"%s\" has %d axes, but may have 0 to %d", name,
                rank, TSM_MAX_RANK);
}

static void check_size(tsm_workshop *workshop, const char *name, int rank, const int64_t *extents) {
    if (tsm_checked_count(rank, extents) >= 0) return;
    tsm_abandon(workshop, TSM_INVALID_ARGUMENT,
                "\"%s\" has shape %s: an extent is negative, or its size overflows", name,
                tsm_format_extents(rank, extents).text);
}

tsm_model_tensor tsm_keep_tensor(tsm_workshop *workshop, const tsm_tensor *tensor,
                                 const char *name) {
    check_kind(workshop, name, tensor->kind != TSM_TENSOR);
    check_dtype(workshop, name, tensor->dtype);
    check_rank(workshop, name, tensor->rank, 0);
    check_size(workshop, name, tensor->rank, tensor->shape);
    size_t count = (size_t)tsm_checked_count(tensor->rank, tensor->shape);
    if (count) tsm_require(workshop, tensor->data, "a tensor's data");
    tsm_shape shape = tsm_shape_of(tensor->rank, tensor->shape);
    return tsm_make_tensor(workshop->arena, name, tensor->dtype, &shape, count ? tensor->data : "");
}

static tsm_tensor_info keep_info(tsm_workshop *workshop, const tsm_tensor_info *info,
                                 const char *name) {
    check_kind(workshop, name, info->kind != TSM_TENSOR || info->is_optional);
    if (info->dtype != TSM_UNDEFINED) check_dtype(workshop, name, info->dtype);
    check_rank(workshop, name, info->rank, -1);
    int rank = (int)tsm_max(info->rank, 0);
    if (rank) tsm_require(workshop, info->shape, "shape");
    int64_t *shape = TSM_NEW(workshop->arena, int64_t, rank), smallest[TSM_MAX_RANK] = {0};
    const char **symbols = TSM_NEW(workshop->arena, const char *, rank);
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = info->shape[axis];
        smallest[axis] = shape[axis] == -1 ? 1 : shape[axis];
        const char *symbol = info->symbols && shape[axis] == -1 ? info->symbols[axis] : NULL;
        if (symbol && *symbol) symbols[axis] = tsm_keep_string(workshop, symbol);
    }
    check_size(workshop, name, rank, smallest);
    return (tsm_tensor_info){name, info->dtype, info->rank, shape, symbols};
}

/* ---- Inputs and initializers ---- */

typedef struct {
    const tsm_tensor_info *info;
    const tsm_tensor *tensor;
    const char **name;
} source_request;

static void add_input(tsm_builder *builder, void *request) {
    tsm_workshop *workshop = builder->workshop;
    const source_request *given = request;
    tsm_require(workshop, given->info, "input");
    tsm_built_tensor *tensor = tsm_reserve_tensor(workshop, given->info->name, "input");
    if (!builder->parent) check_dtype(workshop, tensor->info.name, given->info->dtype);
    tensor->info = keep_info(workshop, given->info, tensor->info.name);
    tsm_sample_info(workshop, tensor, NULL);
    TSM_APPEND(workshop->arena, &builder->graph.inputs, (tsm_model_value){tensor->info});
    tensor->owner = builder;
    if (given->name) *given->name = tensor->info.name;
}

tsm_status tsm_builder_add_input(tsm_builder *builder, const tsm_tensor_info *input,
                                 const char **name, tsm_error *error) {
    return tsm_attempt(builder, add_input, &(source_request){.info = input, .name = name}, error);
}

static void add_initializer(tsm_builder *builder, void *request) {
    tsm_workshop *workshop = builder->workshop;
    const source_request *given = request;
    tsm_require(workshop, given->tensor, "tensor");
    tsm_built_tensor *tensor = tsm_reserve_tensor(workshop, given->tensor->name, "initializer");
    tsm_model_tensor kept = tsm_keep_tensor(workshop, given->tensor, tensor->info.name);
    tensor->info = (tsm_tensor_info){kept.name, kept.dtype, kept.rank, kept.extents};
    tsm_sample_info(workshop, tensor, tsm_is_packed(kept.dtype) ? NULL : kept.data);
    TSM_APPEND(workshop->arena, &builder->graph.initializers, kept);
    tensor->owner = builder;
    if (given->name) *given->name = kept.name;
}

tsm_status tsm_builder_add_initializer(tsm_builder *builder, const tsm_tensor *tensor,
                                       const char **name, tsm_error *error) {
    source_request request = {.tensor = tensor, .name = name};
    return tsm_attempt(builder, add_initializer, &request, error);
}

/* ---- Outputs ---- */

static _Noreturn void abandon_declaration(tsm_workshop *workshop, const tsm_tensor_info *known,
                                          const tsm_tensor_info *declared) {
    tsm_abandon(workshop, TSM_INVALID_MODEL, "output \"%s\" is declared as %s, but is %s",
                known->name, tsm_format_type(declared->dtype, declared->rank, declared->shape).text,
                tsm_format_type(known->dtype, known->rank, known->shape).text);
}

static tsm_tensor_info merge_info(tsm_workshop *workshop, const tsm_tensor_info *known,
                                  const tsm_tensor_info *declared) {
    tsm_tensor_info merged = keep_info(workshop, declared, known->name);
    if ((known->dtype && merged.dtype && known->dtype != merged.dtype) ||
        (known->rank >= 0 && merged.rank >= 0 && known->rank != merged.rank)) {
        abandon_declaration(workshop, known, declared);
    }
    if (merged.rank < 0) merged = *known;
    merged.dtype = known->dtype ? known->dtype : declared->dtype;
    if (declared->rank < 0) return merged;
    int64_t *shape = (int64_t *)merged.shape; /* The copy made above. */
    for (int axis = 0; axis < known->rank; axis++) {
        if (shape[axis] < 0) shape[axis] = known->shape[axis];
        if (known->shape[axis] >= 0 && shape[axis] != known->shape[axis]) {
            abandon_declaration(workshop, known, declared);
        }
    }
    return merged;
}

typedef struct {
    const char *name;
    const tsm_tensor_info *declared;
} output_request;

static void add_output(tsm_builder *builder, void *request) {
    tsm_workshop *workshop = builder->workshop;
    const output_request *given = request;
    tsm_require(workshop, given->name, "name");
    tsm_built_tensor *tensor = tsm_visible_tensor(builder, given->name);
    if (!builder->parent && tensor->is_output) {
        tsm_abandon(workshop, TSM_INVALID_MODEL, "\"%s\" is already an output", given->name);
    }
    tsm_model_value output = {tensor->info};
    if (given->declared) output.info = merge_info(workshop, &tensor->info, given->declared);
    tsm_model_values outputs = builder->graph.outputs;
    TSM_APPEND(workshop->arena, &outputs, output);

    /* Other runtimes need each of a body's outputs to come from a node of its own. */
    if (builder->parent &&
        (tensor->owner != builder || !tensor->is_computed || tensor->is_output)) {
        tensor = tsm_add_identity(builder, given->name);
        outputs.items[outputs.count - 1].info.name = tensor->info.name;
    }
    tensor->is_output = true;
    builder->graph.outputs = outputs;
}

tsm_status tsm_builder_add_output(tsm_builder *builder, const char *name,
                                  const tsm_tensor_info *declared, tsm_error *error) {
    return tsm_attempt(builder, add_output, &(output_request){name, declared}, error);
}

static void declare(tsm_builder *builder, void *request) {
    tsm_workshop *workshop = builder->workshop;
    const output_request *given = request;
    tsm_require(workshop, given->name, "name");
    tsm_require(workshop, given->declared, "declared");
    tsm_built_tensor *tensor = tsm_visible_tensor(builder, given->name), draft = *tensor;
    const tsm_tensor_info *known = &tensor->info;
    draft.info = merge_info(workshop, known, given->declared);
    bool is_news = draft.info.dtype != known->dtype || draft.info.rank != known->rank;
    for (int axis = 0; axis < known->rank; axis++) {
        is_news |= draft.info.shape[axis] != known->shape[axis];
    }
    if (!is_news) return; /* Its samples say more than new ones would. */
    tsm_sample_info(workshop, &draft, NULL);
    *tensor = draft;
}

tsm_status tsm_builder_declare(tsm_builder *builder, const char *name,
                               const tsm_tensor_info *declared, tsm_error *error) {
    return tsm_attempt(builder, declare, &(output_request){name, declared}, error);
}

static void clear_outputs(tsm_builder *builder, void *request) {
    (void)request;
    const tsm_model_values *outputs = &builder->graph.outputs;
    for (int i = 0; i < outputs->count; i++) {
        tsm_visible_tensor(builder, outputs->items[i].info.name)->is_output = false;
    }
    builder->graph.outputs = (tsm_model_values){0};
}

tsm_status tsm_builder_clear_outputs(tsm_builder *builder, tsm_error *error) {
    return tsm_attempt(builder, clear_outputs, NULL, error);
}
