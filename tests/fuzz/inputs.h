/* The inputs of a seed. One that has an initializer is given that value, so that the mutator
 * reaches it, and the others are made up. */
#ifndef TSM_TESTS_INPUTS_H
#define TSM_TESTS_INPUTS_H

#include <string.h>

#include "base/dtype.h"
#include "model/model.h"

enum { MOST_PORTS = 32, MOST_ELEMENTS = 1 << 14, ITEMS = 2, OPEN_EXTENT = 3 };

/* Small numbers, so that they also serve as indices and extents. No data if it would be large. */
static inline tsm_tensor make_up_tensor(tsm_arena *arena, tsm_dtype dtype, int rank,
                                        const int64_t *extents) {
    static const char *const words[] = {"1", "", "a b", "\xC3\xA9"};
    tsm_tensor tensor = {.dtype = dtype ? dtype : TSM_FLOAT32, .rank = rank < 0 ? 1 : rank};
    for (int axis = 0; axis < tensor.rank; axis++) {
        tensor.shape[axis] = rank < 0 || extents[axis] < 0 ? OPEN_EXTENT : extents[axis];
    }
    int64_t count = tsm_checked_count(tensor.rank, tensor.shape);
    if (count < 0 || count > MOST_ELEMENTS) return tensor;
    tensor.data = tsm_arena_array(arena, (size_t)count, tsm_dtype_size(tensor.dtype));
    for (int64_t i = 0; i < count; i++) {
        if (dtype == TSM_STRING) ((const char **)tensor.data)[i] = words[i % TSM_COUNT_OF(words)];
        if (!tsm_dtype_is(tensor.dtype, TSM_ORDERED)) continue;
        tsm_store_integer(tensor.dtype, tensor.data, i, (i + 1) % 3);
    }
    return tensor;
}

static inline tsm_tensor make_up(tsm_arena *arena, const tsm_tensor_info *info) {
    tsm_tensor tensor = make_up_tensor(arena, info->dtype, info->rank, info->shape);
    if (info->kind != TSM_TENSOR) {
        tsm_tensor parts[ITEMS] = {tensor, tensor};
        if (info->kind == TSM_MAP) {
            parts[0] = make_up_tensor(arena, info->key_dtype, -1, NULL);
            parts[1] = make_up_tensor(arena, info->dtype, -1, NULL);
        }
        tensor = (tsm_tensor){.kind = info->kind, .part_count = ITEMS};
        tensor.data = tsm_arena_copy(arena, parts, sizeof parts);
    }
    tensor.name = info->name;
    return tensor;
}

static inline tsm_tensor stored_value(tsm_arena *arena, const tsm_model *model, const char *name) {
    size_t index = 0;
    while (strcmp(model->graph.initializers.items[index].name, name) != 0) index++;
    tsm_tensor tensor = {name};
    if (tsm_model_read_initializer(model, index, &tensor, NULL) != TSM_OK) return tensor;
    void *copy = tensor.data;
    size_t count = (size_t)tsm_checked_count(tensor.rank, tensor.shape);
    tensor.data = tsm_arena_copy(arena, copy, count * tsm_dtype_size(tensor.dtype));
    tsm_free(copy);
    return tensor;
}

/* Gives their count, which is at most MOST_PORTS. Their data is in `arena`. */
static inline size_t list_inputs(tsm_arena *arena, const tsm_session *session, tsm_tensor *inputs) {
    size_t listed = 0, count;
    const tsm_tensor_info *infos = tsm_session_inputs(session, &count);
    for (size_t i = 0; i < count && listed < MOST_PORTS; i++) {
        inputs[listed++] = make_up(arena, &infos[i]);
    }
    infos = tsm_session_optional_inputs(session, &count);
    for (size_t i = 0; i < count && listed < MOST_PORTS; i++) {
        inputs[listed++] = stored_value(arena, tsm_session_model(session), infos[i].name);
    }
    return listed;
}

#endif
