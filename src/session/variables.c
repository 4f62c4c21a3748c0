/* A session's variables. To the graph each is one more input, which an output may overwrite. */
#include <string.h>

#include "base/budget.h"
#include "base/error.h"
#include "session/session.h"

static tsm_session_variable *find(const tsm_session *session, const char *name) {
    int tensor = name ? tsm_program_find(session->program, name) : -1;
    for (int i = 0; i < session->variable_count; i++) {
        if (session->variables[i].tensor == tensor) return &session->variables[i];
    }
    return NULL;
}

static tsm_status reject(const char *name, const char *fault, tsm_error *error) {
    return tsm_report(error, TSM_INVALID_ARGUMENT, "\"%s\" %s", name ? name : "", fault);
}

/* A scalar stays on the host, where a trainer counts its steps, and travels with the inputs. */
static tsm_status add_mirror(const tsm_session *session, tsm_session_variable *variable,
                             tsm_error *error) {
    if (!session->device.gpu || !variable->value.rank) return TSM_OK;
    tsm_gpu_mirror *mirror = variable->mirror = tsm_allocate(&session->allocator, sizeof *mirror);
    if (!mirror) return tsm_out_of_memory(error);
    variable->owns_mirror = true;
    *mirror = (tsm_gpu_mirror){session->device.gpu, .host = variable->value.data};
    return tsm_gpu_allocate(mirror->gpu, (int64_t)tsm_tensor_bytes(&variable->value), "variables",
                            &mirror->block, error);
}

static tsm_status add(tsm_session *session, tsm_variable wanted, tsm_error *error) {
    const tsm_program *program = session->program;
    int tensor = wanted.name ? tsm_program_find(program, wanted.name) : -1;
    int update = wanted.update ? tsm_program_find(program, wanted.update) : -1;
    const tsm_model_tensor *first = tensor < 0 ? NULL : tsm_program_initializer(program, tensor);
    if (!first) return reject(wanted.name, "is no initializer, so it cannot be a variable", error);
    if (first->dtype == TSM_STRING)
        return reject(wanted.name, "holds strings, so it cannot be a variable", error);
    if (find(session, wanted.name)) return reject(wanted.name, "is made a variable twice", error);
    if (wanted.update && update < 0) {
        return reject(wanted.update, "is no tensor of the model, so it cannot be an update", error);
    }
    tsm_session_variable *variable = &session->variables[session->variable_count++];
    *variable = (tsm_session_variable){tensor, update, {first->name}};
    tsm_type type = {first->dtype, tsm_shape_of(first->rank, first->extents)};
    tsm_status status = tsm_prepare_output(session, &variable->value, first->name, &type, error);
    if (status == TSM_OK) status = tsm_read_stored(first, variable->value.data, error);
    return status == TSM_OK ? add_mirror(session, variable, error) : status;
}

tsm_status tsm_add_variables(tsm_session *session, const tsm_variable *variables, size_t count,
                             tsm_error *error) {
    if (!count) return TSM_OK;
    if (!variables || count > INT32_MAX) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "the list of variables is malformed");
    }
    session->variables = tsm_allocate(&session->allocator, count * sizeof *session->variables);
    tsm_status status = session->variables ? TSM_OK : tsm_out_of_memory(error);
    for (size_t i = 0; i < count && status == TSM_OK; i++)
        status = add(session, variables[i], error);
    return status;
}

tsm_status tsm_prepare_to_borrow(tsm_session *session, int count, tsm_error *error) {
    session->borrows_variables = true;
    session->variables =
        tsm_allocate(&session->allocator, (size_t)count * sizeof *session->variables);
    return session->variables ? TSM_OK : tsm_out_of_memory(error);
}

tsm_status tsm_borrow_variable(tsm_session *session, const tsm_tensor *value,
                               tsm_gpu_mirror *shared, tsm_error *error) {
    int tensor = tsm_program_find(session->program, value->name);
    tsm_session_variable *variable = &session->variables[session->variable_count++];
    *variable = (tsm_session_variable){tensor, -1, *value, shared};
    return shared ? TSM_OK : add_mirror(session, variable, error);
}

void tsm_release_variables(tsm_session *session) {
    for (int i = 0; i < session->variable_count; i++) {
        tsm_session_variable *variable = &session->variables[i];
        if (!session->borrows_variables) tsm_free(variable->value.data);
        if (!variable->owns_mirror) continue;
        tsm_gpu_release(variable->mirror->gpu, &variable->mirror->block);
        tsm_free(variable->mirror);
    }
    tsm_free(session->variables);
}

static void copy(const tsm_tensor *to, const tsm_tensor *from) {
    if (tsm_tensor_bytes(from)) memcpy(to->data, from->data, tsm_tensor_bytes(from));
}

tsm_status tsm_session_get_variable(tsm_session *session, tsm_tensor *tensor, tsm_error *error) {
    const tsm_session_variable *variable = find(session, tensor->name);
    if (!variable) return reject(tensor->name, "is not a variable of this session", error);
    const tsm_tensor *value = &variable->value;
    tsm_type type = {value->dtype, tsm_shape_of(value->rank, value->shape)};
    tsm_enter_session(session);
    tsm_status status = tsm_lock_variables(session, error);
    if (status != TSM_OK) return status;
    bool allocates = !tensor->data;
    status = tsm_fetch_variable(variable, error);
    if (status == TSM_OK) status = tsm_prepare_output(session, tensor, value->name, &type, error);
    if (status == TSM_OK) copy(tensor, value);
    pthread_mutex_unlock(&session->variables_lock);
    if (allocates) tsm_hand_over(tensor->data);
    return tsm_budget_explain(&session->allocator, status, error);
}

tsm_status tsm_session_set_variable(tsm_session *session, const tsm_tensor *tensor,
                                    tsm_error *error) {
    const tsm_session_variable *variable = find(session, tensor->name);
    if (!variable) return reject(tensor->name, "is not a variable of this session", error);
    const tsm_tensor *value = &variable->value;
    tsm_tensor_info info = {value->name, value->dtype, value->rank, value->shape};
    tsm_enter_session(session);
    tsm_status status = tsm_check_input(tensor, &info, error);
    if (status == TSM_OK) status = tsm_lock_variables(session, error);
    if (status != TSM_OK) return status;
    session->is_changing_variables = true;
    copy(value, tensor);
    tsm_note_written(variable);
    session->is_changing_variables = false;
    pthread_mutex_unlock(&session->variables_lock);
    return TSM_OK;
}
