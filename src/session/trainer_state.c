/* A trainer's variables: their first values, reading and writing them, and the trained model. */
#include <string.h>

#include "session/trainer.h"

static void widen(const tsm_tensor *master, const tsm_tensor *weight) {
    for (int64_t i = 0, count = tsm_checked_count(weight->rank, weight->shape); i < count; i++) {
        ((float *)master->data)[i] = (float)tsm_load_float(weight->dtype, weight->data, i);
    }
}

static tsm_status start_variable(tsm_trainer *trainer, int index, tsm_error *error) {
    tsm_training_variable *variable = &trainer->variables[index];
    tsm_tensor *value = &variable->value;
    const tsm_allocator *allocator = &trainer->arena.allocator;
    size_t bytes = tsm_tensor_bytes(value);
    value->data =
        variable->stored ? tsm_allocate(allocator, bytes) : tsm_allocate_zeroed(allocator, bytes);
    if (!value->data) return tsm_out_of_memory(error);
    if (variable->is_private) return TSM_OK;
    variable->may_differ = true;
    tsm_table_entry *entry =
        tsm_table_insert(&trainer->by_name, &trainer->arena, value->name, strlen(value->name));
    if (!entry || !TSM_PUSH(&trainer->arena, &trainer->state, index))
        return tsm_out_of_memory(error);
    if (entry->value) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "\"%s\" is made a variable twice",
                          value->name);
    }
    entry->value = variable;
    return variable->stored ? tsm_read_stored(variable->stored, value->data, error) : TSM_OK;
}

tsm_status tsm_start_variables(tsm_trainer *trainer, tsm_error *error) {
    tsm_status status = TSM_OK;
    for (int i = 0; i < trainer->variable_count && status == TSM_OK; i++) {
        status = start_variable(trainer, i, error);
    }
    for (int i = 0; i < trainer->variable_count && status == TSM_OK; i++) {
        const tsm_training_variable *variable = &trainer->variables[i];
        if (variable->master >= 0)
            widen(&trainer->variables[variable->master].value, &variable->value);
    }
    return status;
}

const tsm_tensor *tsm_trainer_state_at(const tsm_trainer *trainer, size_t index,
                                       tsm_state_role *role) {
    if (!trainer || index >= (size_t)trainer->state.count) return NULL;
    const tsm_training_variable *variable = &trainer->variables[trainer->state.items[index]];
    if (role) *role = variable->role;
    if (!tsm_lent(trainer, variable)->mirror) return &variable->value;
    if (tsm_gpu_check_process(NULL) != TSM_OK) return NULL;
    tsm_trainer *shared = (tsm_trainer *)trainer; /* Only its copy on the host changes. */
    if (tsm_lock_trainer(shared, NULL) != TSM_OK) return NULL;
    tsm_status status = tsm_fetch_variable(tsm_lent(trainer, variable), NULL);
    pthread_mutex_unlock(&shared->lock);
    return status == TSM_OK ? &variable->value : NULL;
}

static tsm_training_variable *find(const tsm_trainer *trainer, const char *name) {
    return name ? tsm_find_named(&trainer->by_name, name) : NULL;
}

static tsm_status check_state(const tsm_trainer *trainer, const tsm_tensor *tensor,
                              tsm_error *error) {
    const tsm_training_variable *variable = find(trainer, tensor->name);
    if (!variable) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "\"%s\" is nothing that this trainer changes",
                          tensor->name ? tensor->name : "");
    }
    const tsm_tensor *value = &variable->value;
    tsm_tensor_info info = {value->name, value->dtype, value->rank, value->shape};
    return tsm_check_input(tensor, &info, error);
}

tsm_status tsm_trainer_set_state(tsm_trainer *trainer, const tsm_tensor *tensors, size_t count,
                                 tsm_error *error) {
    if (!trainer || (count && !tensors)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "trainer or tensors is NULL");
    }
    for (size_t i = 0; i < count; i++) {
        tsm_status status = check_state(trainer, &tensors[i], error);
        if (status != TSM_OK) return status;
    }
    tsm_status status = tsm_lock_trainer(trainer, error);
    if (status != TSM_OK) return status;
    for (size_t i = 0; i < count; i++) {
        int master = find(trainer, tensors[i].name)->master;
        if (master < 0) continue;
        widen(&trainer->variables[master].value, &tensors[i]);
        trainer->variables[master].may_differ = true;
        tsm_note_written(tsm_lent(trainer, &trainer->variables[master]));
    }
    for (size_t i = 0; i < count; i++) {
        size_t bytes = tsm_tensor_bytes(&tensors[i]);
        tsm_training_variable *variable = find(trainer, tensors[i].name);
        if (bytes) memmove(variable->value.data, tensors[i].data, bytes);
        variable->may_differ = true;
        tsm_note_written(tsm_lent(trainer, variable));
    }
    pthread_mutex_unlock(&trainer->lock);
    return TSM_OK;
}

/* ---- The trained model ---- */

tsm_status tsm_trainer_untrained_model(const tsm_trainer *trainer, const tsm_model *model,
                                       tsm_model **result, tsm_error *error) {
    if (result) *result = NULL;
    if (!trainer || !result)
        return tsm_report(error, TSM_INVALID_ARGUMENT, "trainer or result is NULL");
    tsm_layers layers = {TSM_INFERENCE_MODE, TSM_INFERENCE_MODE};
    return tsm_edit(model ? model : trainer->source, tsm_set_layer_modes, &layers, result, error);
}

const tsm_tensor *tsm_trained_value(const tsm_trainer *trainer, const tsm_model_tensor *stored) {
    const tsm_training_variable *variable = find(trainer, stored->name);
    return variable && tsm_belongs_to_model(variable) ? &variable->value : NULL;
}

static tsm_status insert_weights(tsm_trainer *trainer, tsm_model *model, tsm_model **result,
                                 tsm_error *error) {
    size_t most = (size_t)model->graph.initializers.count, count = 0;
    tsm_tensor *tensors = tsm_allocate(&trainer->arena.allocator, most * sizeof *tensors);
    if (!tensors) return tsm_out_of_memory(error);
    for (size_t i = 0; i < most; i++) {
        const tsm_tensor *value = tsm_trained_value(trainer, &model->graph.initializers.items[i]);
        if (value) tensors[count++] = *value;
    }
    tsm_status status = tsm_lock_trainer(trainer, error);
    if (status == TSM_OK) {
        for (size_t i = 0; i < count && status == TSM_OK; i++)
            status = tsm_fetch_variable(tsm_lent(trainer, find(trainer, tensors[i].name)), error);
        if (status == TSM_OK)
            status = tsm_model_with_initializers(model, tensors, count, result, error);
        pthread_mutex_unlock(&trainer->lock);
    }
    tsm_free(tensors);
    return status;
}

tsm_status tsm_trainer_model(tsm_trainer *trainer, tsm_model *model, tsm_model **result,
                             tsm_error *error) {
    if (result) *result = NULL;
    if (!trainer || !result)
        return tsm_report(error, TSM_INVALID_ARGUMENT, "trainer or result is NULL");
    tsm_model *inference;
    tsm_status status = tsm_trainer_untrained_model(trainer, model, &inference, error);
    if (status == TSM_OK) status = insert_weights(trainer, inference, result, error);
    tsm_model_close(inference);
    return status;
}
