/* Checks the tensors that a caller hands to a session, and works out what a run is asked for. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "session/runner.h"

static tsm_label type_of(const tsm_tensor *tensor) {
    return tsm_format_type(tensor->dtype, tensor->rank, tensor->shape);
}

size_t tsm_tensor_bytes(const tsm_tensor *tensor) {
    return (size_t)tsm_checked_count(tensor->rank, tensor->shape) * tsm_dtype_size(tensor->dtype);
}

static tsm_status check_memory(const tsm_tensor *tensor, const char *role, const char *name,
                               tsm_error *error) {
    int64_t count = tsm_checked_count(tensor->rank, tensor->shape);
    size_t size = tsm_dtype_size(tensor->dtype);
    const char *fault = tensor->kind != TSM_TENSOR       ? "is not marked as a tensor"
                        : count < 0                      ? "has an impossible shape"
                        : !size                          ? "has a type that is not supported"
                        : !count                         ? NULL
                        : !tensor->data                  ? "has no data"
                        : (uintptr_t)tensor->data % size ? "is not aligned to its element"
                                                         : NULL;
    if (!fault) return TSM_OK;
    return tsm_report(error, TSM_INVALID_INPUT, "%s \"%s\" is %s, and %s", role, name,
                      type_of(tensor).text, fault);
}

static bool is_as_declared(const tsm_tensor *tensor, const tsm_tensor_info *info) {
    if (info->dtype != TSM_UNDEFINED && info->dtype != tensor->dtype) return false;
    if (info->rank >= 0 && info->rank != tensor->rank) return false;
    for (int axis = 0; axis < info->rank; axis++) {
        if (info->shape[axis] >= 0 && info->shape[axis] != tensor->shape[axis]) return false;
    }
    return true;
}

static tsm_status check_tensor(const tsm_tensor *tensor, const tsm_tensor_info *info,
                               tsm_error *error) {
    tsm_status status = check_memory(tensor, "input", info->name, error);
    if (status != TSM_OK || is_as_declared(tensor, info)) return status;
    tsm_report(error, TSM_INVALID_INPUT, "input \"%s\" is %s, but the model takes %s%s", info->name,
               type_of(tensor).text, tsm_dtype_name(info->dtype ? info->dtype : tensor->dtype),
               info->rank < 0 ? "" : "[");
    for (int axis = 0; axis < info->rank; axis++) {
        const char *symbol = info->symbols && info->symbols[axis] ? info->symbols[axis] : "?";
        if (axis) tsm_report_more(error, ", ");
        if (info->shape[axis] < 0) {
            tsm_report_more(error, "%s", symbol);
        } else {
            tsm_report_more(error, "%" PRId64, info->shape[axis]);
        }
    }
    if (info->rank >= 0) tsm_report_more(error, "]");
    return TSM_INVALID_INPUT;
}

/* Only the type of a sequence's items is checked: models declare their shapes loosely. */
static tsm_status check_sequence(const tsm_tensor *items, size_t count, const tsm_tensor_info *info,
                                 tsm_error *error) {
    tsm_status status = TSM_OK;
    for (size_t i = 0; i < count && status == TSM_OK; i++) {
        tsm_tensor_info item = {info->name, info->dtype ? info->dtype : items->dtype, .rank = -1};
        status = check_tensor(&items[i], &item, error);
    }
    return status;
}

static tsm_status check_map(const tsm_tensor *parts, const tsm_tensor_info *info,
                            tsm_error *error) {
    tsm_tensor_info keys = {info->name, info->key_dtype, 1, (const int64_t[]){-1}};
    tsm_tensor_info values = {info->name, info->dtype, 1, parts[0].shape};
    tsm_status status = check_tensor(&parts[0], &keys, error);
    return status == TSM_OK ? check_tensor(&parts[1], &values, error) : status;
}

tsm_status tsm_check_input(const tsm_tensor *tensor, const tsm_tensor_info *info,
                           tsm_error *error) {
    if (tensor->kind == TSM_NOTHING && info->is_optional) return TSM_OK;
    if (tensor->kind != info->kind) {
        return tsm_report(error, TSM_INVALID_INPUT, "input \"%s\" is %s, but the model takes %s",
                          info->name, tsm_describe_kind(tensor->kind),
                          tsm_describe_kind(info->kind));
    }
    if (tensor->kind == TSM_TENSOR) return check_tensor(tensor, info, error);
    size_t count = tensor->part_count;
    if ((count && !tensor->data) ||
        (tensor->kind == TSM_MAP ? count != 2 : count > INT32_MAX / 2)) {
        return tsm_report(error, TSM_INVALID_INPUT,
                          "input \"%s\" has no parts, or too many or too few", info->name);
    }
    return tensor->kind == TSM_MAP ? check_map(tensor->data, info, error)
                                   : check_sequence(tensor->data, count, info, error);
}

tsm_status tsm_prepare_output(const tsm_session *session, tsm_tensor *tensor, const char *name,
                              const tsm_type *type, tsm_error *error) {
    const tsm_shape *shape = &type->shape;
    if (tensor->data) {
        tsm_tensor_info expected = {name, type->dtype, shape->rank, shape->extents};
        if (is_as_declared(tensor, &expected)) return check_memory(tensor, "output", name, error);
        return tsm_report(
            error, TSM_INVALID_INPUT, "output \"%s\" is %s, but was given room for %s", name,
            tsm_format_type(type->dtype, shape->rank, shape->extents).text, type_of(tensor).text);
    }
    tensor->kind = TSM_TENSOR;
    tensor->part_count = 0;
    tensor->dtype = type->dtype;
    tensor->rank = shape->rank;
    memcpy(tensor->shape, shape->extents, sizeof tensor->shape);
    tensor->data = tsm_allocate(&session->allocator, tsm_type_bytes(type));
    if (tensor->data) return TSM_OK;
    return tsm_report(error, TSM_OUT_OF_MEMORY, "out of memory for output \"%s\", which is %s",
                      name, type_of(tensor).text);
}

void tsm_list_ports(tsm_error *error, const char *lead, const tsm_ports *ports) {
    tsm_report_more(error, "; %s%s", lead, ports->count ? "" : " none");
    for (int i = 0; i < ports->count; i++) {
        tsm_report_more(error, "%s \"%s\"", i ? "," : "", ports->infos[i].name);
    }
}

/* ---- Inputs ---- */

static bool add_slots(tsm_runner *runner, const tsm_ports *ports) {
    for (int i = 0; i < ports->count; i++) {
        tsm_slot slot = {ports->tensors[i], NULL, &ports->infos[i]};
        if (!TSM_PUSH(&runner->arena, &runner->slots, slot)) return false;
    }
    return true;
}

/* A profile is no run of the caller's, so it does not count. */
static bool add_random_state(tsm_runner *runner) {
    tsm_session *session = runner->session;
    pthread_mutex_lock(&session->cache_lock);
    runner->seed_and_run[0] = session->seed;
    runner->seed_and_run[1] = session->runs_since_seed;
    session->runs_since_seed += !runner->profile;
    pthread_mutex_unlock(&session->cache_lock);
    runner->random_state = (tsm_tensor){NULL, TSM_UINT64, 1, {2}, runner->seed_and_run};
    tsm_slot slot = {TSM_RANDOM_STATE, &runner->random_state};
    return TSM_PUSH(&runner->arena, &runner->slots, slot);
}

static bool list_slots(tsm_runner *runner) {
    const tsm_session *session = runner->session;
    runner->slots.count = 0;
    if (!add_slots(runner, &session->inputs) || !add_slots(runner, &session->optional_inputs)) {
        return false;
    }
    if (tsm_program_is_random(session->program) && !add_random_state(runner)) return false;
    for (int i = 0; i < session->variable_count; i++) {
        tsm_slot slot = {session->variables[i].tensor, &session->variables[i].value};
        if (!TSM_PUSH(&runner->arena, &runner->slots, slot)) return false;
    }
    return true;
}

/* Searches from the end, so that a variable hides the optional input of the same name. */
static tsm_slot *find_slot(tsm_runner *runner, const char *name, size_t position) {
    const tsm_ports *inputs = &runner->session->inputs;
    if (position < (size_t)inputs->count &&
        (!name || strcmp(name, inputs->infos[position].name) == 0)) {
        return &runner->slots.items[position];
    }
    int tensor = name ? tsm_program_find(runner->session->program, name) : -1;
    for (int i = runner->slots.count - 1; i >= 0; i--) {
        tsm_slot *slot = &runner->slots.items[i];
        if (slot->tensor == tensor) return slot->info ? slot : NULL;
    }
    return NULL;
}

static tsm_status reject_input(const tsm_runner *runner, const char *name, const char *fault,
                               tsm_error *error) {
    tsm_report(error, TSM_INVALID_INPUT, "input \"%s\" %s", name ? name : "", fault);
    tsm_list_ports(error, "the model's inputs are", &runner->session->inputs);
    return TSM_INVALID_INPUT;
}

static bool list_given_inputs(tsm_runner *runner) {
    runner->inputs.count = 0;
    for (int i = 0; i < runner->slots.count; i++) {
        const tsm_tensor *value = runner->slots.items[i].value;
        for (size_t j = 0; value && j < tsm_part_count(value); j++) {
            if (!TSM_PUSH(&runner->arena, &runner->inputs, tsm_part_at(value, j)->data))
                return false;
        }
    }
    runner->given_count = runner->inputs.count;
    return true;
}

static tsm_status read_inputs(tsm_runner *runner, const tsm_tensor *inputs, size_t count,
                              tsm_error *error) {
    if (!list_slots(runner)) return tsm_out_of_memory(error);
    for (size_t i = 0; i < count; i++) {
        tsm_slot *slot = find_slot(runner, inputs[i].name, i);
        if (!slot) return reject_input(runner, inputs[i].name, "is unknown", error);
        if (slot->value) return reject_input(runner, slot->info->name, "is given twice", error);
        tsm_status status = tsm_check_input(&inputs[i], slot->info, error);
        if (status != TSM_OK) return status;
        slot->value = &inputs[i];
    }
    for (int i = 0; i < runner->session->inputs.count; i++) {
        static const tsm_tensor nothing = {.kind = TSM_NOTHING};
        tsm_slot *slot = &runner->slots.items[i];
        if (slot->value) continue;
        if (!slot->info->is_optional && runner->session->takes_some_inputs) continue;
        if (!slot->info->is_optional)
            return reject_input(runner, slot->info->name, "is missing", error);
        slot->value = &nothing;
    }
    return list_given_inputs(runner) ? TSM_OK : tsm_out_of_memory(error);
}

/* ---- Outputs ---- */

const char *tsm_output_name(const tsm_session *session, const tsm_tensor *outputs, size_t index) {
    if (outputs[index].name) return outputs[index].name;
    return index < (size_t)session->outputs.count ? session->outputs.infos[index].name : "";
}

static bool overlap(const tsm_tensor *a, const tsm_tensor *b) {
    uintptr_t a_start = (uintptr_t)a->data, a_end = a_start + tsm_tensor_bytes(a);
    uintptr_t b_start = (uintptr_t)b->data, b_end = b_start + tsm_tensor_bytes(b);
    return a_start < a_end && b_start < b_end && a_start < b_end && b_start < a_end;
}

/* Finds the input that the caller's memory for an output is, if any. */
static tsm_status find_overwritten(const tsm_runner *runner, const tsm_tensor *outputs,
                                   size_t index, int *overwritten, tsm_error *error) {
    const tsm_tensor *output = &outputs[index];
    const char *name = tsm_output_name(runner->session, outputs, index);
    tsm_status status = check_memory(output, "output", name, error);
    for (size_t i = 0; i < index && status == TSM_OK; i++) {
        if (!outputs[i].data || !overlap(output, &outputs[i])) continue;
        status = tsm_report(error, TSM_INVALID_INPUT, "outputs \"%s\" and \"%s\" overlap in memory",
                            tsm_output_name(runner->session, outputs, i), name);
    }
    for (int i = 0, input = 0; i < runner->slots.count && status == TSM_OK; i++) {
        const tsm_slot *slot = &runner->slots.items[i];
        for (size_t j = 0; slot->value && j < tsm_part_count(slot->value); j++, input++) {
            const tsm_tensor *given = tsm_part_at(slot->value, j);
            if (!slot->info || !overlap(output, given)) continue;
            if (*overwritten >= 0 || output->data != given->data ||
                tsm_tensor_bytes(output) != tsm_tensor_bytes(given)) {
                return tsm_report(error, TSM_INVALID_INPUT,
                                  "output \"%s\" overlaps input \"%s\" in memory; it may only be "
                                  "exactly the memory of one input",
                                  name, slot->info->name);
            }
            *overwritten = input;
        }
    }
    return status;
}

bool tsm_want(tsm_runner *runner, int tensor, int overwritten) {
    return TSM_PUSH(&runner->arena, &runner->wanted, tensor) &&
           TSM_PUSH(&runner->arena, &runner->overwrites, overwritten);
}

static tsm_status read_outputs(tsm_runner *runner, const tsm_tensor *outputs, size_t count,
                               tsm_error *error) {
    const tsm_session *session = runner->session;
    for (size_t i = 0; i < count; i++) {
        int tensor = -1, overwritten = -1;
        if (outputs[i].name) {
            tensor = tsm_program_find(session->program, outputs[i].name);
        } else if (i < (size_t)session->outputs.count) {
            tensor = session->outputs.tensors[i];
        }
        if (tensor < 0) {
            tsm_report(error, TSM_INVALID_INPUT, "the model has no tensor \"%s\"",
                       tsm_output_name(session, outputs, i));
            tsm_list_ports(error, "its outputs are", &session->outputs);
            return TSM_INVALID_INPUT;
        }
        tsm_status status =
            outputs[i].data ? find_overwritten(runner, outputs, i, &overwritten, error) : TSM_OK;
        if (status != TSM_OK) return status;
        if (!tsm_want(runner, tensor, overwritten)) return tsm_out_of_memory(error);
    }
    return TSM_OK;
}

static bool want_updates(tsm_runner *runner) {
    const tsm_session *session = runner->session;
    int first = runner->given_count - session->variable_count;
    for (int i = 0; i < session->variable_count; i++) {
        int update = session->variables[i].update;
        if (update >= 0 && !tsm_want(runner, update, first + i)) return false;
    }
    return true;
}

/* Each part's type and shape, and then the kind. No type is numbered 0. */
void tsm_write_input_key(tsm_text *key, const tsm_tensor *given) {
    for (size_t i = 0; given && i < tsm_part_count(given); i++) {
        const tsm_tensor *part = tsm_part_at(given, i);
        uint8_t head[] = {(uint8_t)part->dtype, (uint8_t)part->rank};
        tsm_text_append(key, head, sizeof head);
        tsm_text_append(key, part->shape, (size_t)part->rank * sizeof(int64_t));
    }
    uint8_t tail[] = {0, given ? (uint8_t)given->kind : UINT8_MAX};
    tsm_text_append(key, tail, sizeof tail);
}

static tsm_status write_key(tsm_runner *runner, tsm_error *error) {
    tsm_text *key = &runner->key;
    key->length = 0;
    key->failed = false;
    if (runner->body) tsm_text_append(key, (const void *)&runner->body, sizeof(void *));
    int count = runner->slots.count - (runner->body ? 0 : runner->session->variable_count);
    for (int i = 0; i < count; i++) {
        const tsm_slot *slot = &runner->slots.items[i];
        if (runner->body) tsm_text_append(key, &slot->tensor, sizeof slot->tensor);
        tsm_write_input_key(key, slot->value);
    }
    size_t bytes = (size_t)runner->wanted.count * sizeof(int);
    tsm_text_append(key, &runner->wanted.count, sizeof(int));
    tsm_text_append(key, runner->wanted.items, bytes);
    tsm_text_append(key, runner->overwrites.items, bytes);
    return key->failed ? tsm_out_of_memory(error) : TSM_OK;
}

tsm_status tsm_rewind_request(tsm_runner *runner, tsm_error *error) {
    return list_given_inputs(runner) ? write_key(runner, error) : tsm_out_of_memory(error);
}

tsm_status tsm_read_request(tsm_runner *runner, const tsm_tensor *inputs, size_t input_count,
                            const tsm_tensor *outputs, size_t output_count, bool updates_variables,
                            tsm_error *error) {
    runner->wanted.count = runner->overwrites.count = 0;
    if ((input_count && !inputs) || (output_count && !outputs)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "an array of tensors is NULL");
    }
    tsm_status status = read_inputs(runner, inputs, input_count, error);
    if (status == TSM_OK) status = read_outputs(runner, outputs, output_count, error);
    if (status != TSM_OK) return status;
    if (updates_variables && !want_updates(runner)) return tsm_out_of_memory(error);
    return write_key(runner, error);
}
