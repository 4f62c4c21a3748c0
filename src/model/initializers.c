/* Reads a model's initializers, and makes a model with other ones. */
#include <string.h>

#include "base/dtype.h"
#include "model/edit.h"

int tsm_model_initializer_at(const tsm_model *model, size_t index, tsm_tensor_info *info) {
    if (!model || index >= (size_t)model->graph.initializers.count) return 0;
    const tsm_model_tensor *stored = &model->graph.initializers.items[index];
    if (info) *info = (tsm_tensor_info){stored->name, stored->dtype, stored->rank, stored->extents};
    return 1;
}

tsm_status tsm_read_stored(const tsm_model_tensor *stored, void *elements, tsm_error *error) {
    tsm_status status = tsm_file_check(stored->file, error);
    if (status != TSM_OK || !stored->bytes) return status;
    size_t count = (size_t)tsm_checked_count(stored->rank, stored->extents);
    tsm_unpack_elements(stored->dtype, elements, stored->data, count);
    tsm_file_drop_pages(stored->file, stored->data, stored->bytes);
    return tsm_file_check(stored->file, error);
}

tsm_status tsm_model_read_initializer(const tsm_model *model, size_t index, tsm_tensor *tensor,
                                      tsm_error *error) {
    if (!tensor || !tsm_model_initializer_at(model, index, NULL)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "there is no initializer %zu", index);
    }
    const tsm_model_tensor *stored = &model->graph.initializers.items[index];
    size_t bytes =
        (size_t)tsm_checked_count(stored->rank, stored->extents) * tsm_dtype_size(stored->dtype);
    if (!tsm_dtype_size(stored->dtype) || (bytes && !stored->data)) {
        return tsm_report(error, TSM_UNSUPPORTED, "initializer \"%s\", of type %s, cannot be read",
                          stored->name, tsm_dtype_name(stored->dtype));
    }
    tsm_tensor copy = {stored->name, stored->dtype, stored->rank};
    for (int axis = 0; axis < copy.rank; axis++) copy.shape[axis] = stored->extents[axis];
    copy.data = tsm_allocate(&model->arena.allocator, bytes);
    if (!copy.data) return tsm_out_of_memory(error);
    tsm_status status = tsm_read_stored(stored, copy.data, error);
    if (status == TSM_OK) {
        *tensor = copy;
    } else {
        tsm_free(copy.data);
    }
    return status;
}

typedef struct {
    const tsm_tensor *tensors;
    size_t count;
} replacement;

static tsm_model_tensor copy_tensor(tsm_editor *editor, const tsm_tensor *tensor) {
    int64_t count = tsm_checked_count(tensor->rank, tensor->shape);
    if (!tensor->name || !*tensor->name) {
        tsm_edit_fail(editor, TSM_INVALID_ARGUMENT, "an initializer needs a name");
    }
    if (tensor->kind != TSM_TENSOR || !tsm_dtype_size(tensor->dtype) || count < 0 ||
        (count && !tensor->data)) {
        tsm_edit_fail(editor, TSM_INVALID_ARGUMENT, "\"%s\" is not a well-formed tensor",
                      tensor->name);
    }
    tsm_shape shape = tsm_shape_of(tensor->rank, tensor->shape);
    const char *name = tsm_arena_string(editor->arena, tensor->name, strlen(tensor->name));
    return tsm_make_tensor(editor->arena, name, tensor->dtype, &shape, count ? tensor->data : "");
}

static void check_fit(tsm_editor *editor, const tsm_model_tensor *old,
                      const tsm_model_tensor *fresh) {
    tsm_label had = tsm_format_type(old->dtype, old->rank, old->extents);
    tsm_label given = tsm_format_type(fresh->dtype, fresh->rank, fresh->extents);
    if (strcmp(had.text, given.text) == 0) return;
    tsm_edit_fail(editor, TSM_INVALID_INPUT, "initializer \"%s\" is %s, but was given %s",
                  old->name, had.text, given.text);
}

static void replace(tsm_editor *editor, void *request) {
    const replacement *given = request;
    tsm_model_graph *graph = &editor->model->graph;
    tsm_model_tensor *stored =
        tsm_arena_copy(editor->arena, graph->initializers.items,
                       (size_t)graph->initializers.count * sizeof(tsm_model_tensor));
    graph->initializers.items = stored;
    tsm_table by_name = {0}, seen = {0};
    for (int i = 0; i < graph->initializers.count; i++) {
        tsm_set_named(&by_name, editor->arena, stored[i].name, &stored[i]);
    }
    TSM_LIST(tsm_model_tensor) added = {0};
    for (size_t i = 0; i < given->count; i++) {
        tsm_model_tensor fresh = copy_tensor(editor, &given->tensors[i]);
        if (tsm_find_named(&seen, fresh.name)) {
            tsm_edit_fail(editor, TSM_INVALID_ARGUMENT, "\"%s\" is given twice", fresh.name);
        }
        tsm_set_named(&seen, editor->arena, fresh.name, fresh.name);
        tsm_model_tensor *old = tsm_find_named(&by_name, fresh.name);
        if (old) {
            check_fit(editor, old, &fresh);
            *old = fresh;
        } else if (tsm_edit_has_name(editor, fresh.name)) {
            tsm_edit_fail(
                editor, TSM_INVALID_ARGUMENT,
                "the model has a tensor \"%s\", which is no initializer of its main graph",
                fresh.name);
        } else {
            TSM_APPEND(editor->arena, &added, fresh);
        }
    }
    for (int i = 0; i < added.count; i++) tsm_edit_add_initializer(editor, added.items[i]);
}

tsm_status tsm_model_with_initializers(tsm_model *model, const tsm_tensor *tensors, size_t count,
                                       tsm_model **result, tsm_error *error) {
    if (result) *result = NULL;
    if (!model || !result || (count && !tensors)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "model, tensors or result is NULL");
    }
    return tsm_edit(model, replace, &(replacement){tensors, count}, result, error);
}
