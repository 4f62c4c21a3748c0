/* The constants that a session's stages share: weights copied out of their file, results computed
 * from them, and either of those packed for a kernel or copied to a device. Each lowering makes new
 * nodes, so a constant is known by the structure of the graph that gives it. */
#include <string.h>

#include "base/error.h"
#include "session/session.h"

struct tsm_constant {
    tsm_entry entry; /* Its key follows the constant. */
    int shares;
    const void *data;
    void *owned; /* NULL if the data is the model's. */
    tsm_gpu_block block;
    size_t bytes;
};

const void *tsm_constant_data(const tsm_constant *constant) { return constant->data; }

static void discard(const tsm_session *session, tsm_constant *constant) {
    tsm_gpu_release(session->device.gpu, &constant->block);
    tsm_free(constant->owned);
    tsm_free(constant);
}

void tsm_constant_release(tsm_session *session, tsm_constant *constant) {
    if (--constant->shares) return;
    tsm_registry_remove(&session->constants, &constant->entry);
    session->statistics.constant_bytes -= constant->bytes;
    discard(session, constant);
}

/* ---- Keys ---- */

static void write_node(tsm_text *key, tsm_value node) {
    int64_t head[] = {node->primitive, node->dtype,    node->combine,
                      node->index,     tsm_rank(node), node->operand_count};
    tsm_text_append(key, head, sizeof head);
    tsm_text_append(key, node->shape->extents, (size_t)tsm_rank(node) * sizeof(int64_t));
    if (node->primitive == TSM_OP_WEIGHT) tsm_text_append(key, &node->data, sizeof node->data);
    tsm_text_append(key, node->data, tsm_attribute_bytes(node));
}

/* Writes the nodes breadth first, each followed by the positions of its operands in that order. */
static bool write_structure(tsm_text *key, tsm_arena *arena, tsm_value root) {
    tsm_table positions = {0};
    tsm_values queue = {&root, 1, 1};
    for (int next = 0; next < queue.count; next++) {
        tsm_value node = queue.items[next];
        write_node(key, node);
        for (int i = 0; i < node->operand_count; i++) {
            tsm_value operand = node->operands[i];
            tsm_table_entry *entry =
                tsm_table_insert(&positions, arena, &operand->id, sizeof operand->id);
            if (!entry) return false;
            if (!entry->value) {
                entry->value = tsm_arena_copy(arena, &queue.count, sizeof queue.count);
                if (!entry->value || !TSM_PUSH(arena, &queue, operand)) return false;
            }
            tsm_text_append(key, entry->value, sizeof queue.count);
        }
    }
    return true;
}

static bool write_key(tsm_text *key, tsm_constant_request request, bool is_on_device) {
    tsm_text_append(key, &is_on_device, sizeof is_on_device);
    if (!write_structure(key, request.value->graph->arena, request.value)) return false;
    if (request.packing) {
        tsm_text_append(key, request.packing, sizeof *request.packing);
        tsm_text_append(key, &request.offset, sizeof request.offset);
    }
    return !key->failed;
}

/* ---- Making constants ---- */

static tsm_status compute(tsm_session *session, tsm_value value, void *result, tsm_error *error) {
    tsm_graph *graph = tsm_extract(value->graph, NULL, 0, &value, 1);
    if (!graph) return tsm_pass_on(error, &value->graph->error);
    tsm_stage *stage;
    tsm_status status =
        tsm_stage_create(session, NULL, graph, (tsm_plan_options){0}, &stage, error);
    if (status != TSM_OK) return status;
    void *workspace =
        tsm_allocate(&session->allocator, tsm_executable_workspace_bytes(stage->executable));
    tsm_run_context context = tsm_run_context_make(&session->allocator); /* It makes no text. */
    status = workspace ? tsm_executable_run(stage->executable, NULL, &result, workspace, &context,
                                            NULL, error)
                       : tsm_out_of_memory(error);
    tsm_free(workspace);
    tsm_stage_destroy(session, stage);
    return status;
}

static void pack(tsm_session *session, tsm_constant_request request, const char *elements,
                 void *result) {
    elements += request.offset * (int64_t)tsm_dtype_size(request.value->dtype);
    tsm_cpu_pack(&session->cpu, request.packing, elements, result);
    session->statistics.weights_packed++;
}

static tsm_status read_weight(tsm_session *session, tsm_constant_request request, void *result,
                              tsm_error *error) {
    const tsm_model_tensor *weight = request.value->weight;
    tsm_status status = tsm_file_check(weight->file, error);
    if (status != TSM_OK) return status;
    if (request.packing) {
        pack(session, request, weight->data, result);
    } else {
        memcpy(result, weight->data, weight->bytes);
    }
    tsm_file_drop_pages(weight->file, weight->data, weight->bytes);
    return tsm_file_check(weight->file, error);
}

static tsm_status fill(tsm_session *session, tsm_constant_request request, void *result,
                       tsm_error *error) {
    tsm_value value = request.value;
    if (value->primitive == TSM_OP_WEIGHT) return read_weight(session, request, result, error);
    if (!request.packing) return compute(session, value, result, error);
    if (value->primitive == TSM_OP_LITERAL) {
        pack(session, request, value->data, result);
        return TSM_OK;
    }
    tsm_constant *dense;
    tsm_status status =
        tsm_constant_obtain(session, (tsm_constant_request){value}, false, &dense, error);
    if (status != TSM_OK) return status;
    pack(session, request, dense->data, result);
    tsm_constant_release(session, dense);
    return TSM_OK;
}

/* A weight that is in the model's own memory, and aligned there, needs no copy. */
static bool is_usable_in_place(tsm_constant_request request) {
    if (request.packing || request.value->primitive != TSM_OP_WEIGHT) return false;
    const tsm_model_tensor *weight = request.value->weight;
    return (!weight->file || weight->file->descriptor < 0) &&
           (uintptr_t)weight->data % tsm_dtype_size(weight->dtype) == 0;
}

static tsm_status make(tsm_session *session, tsm_constant_request request, tsm_constant *constant,
                       tsm_error *error) {
    if (is_usable_in_place(request)) {
        constant->data = request.value->weight->data;
        return TSM_OK;
    }
    constant->bytes = request.packing ? (size_t)request.packing->bytes : tsm_bytes(request.value);
    constant->data = constant->owned = tsm_allocate(&session->allocator, constant->bytes);
    return constant->owned ? fill(session, request, constant->owned, error)
                           : tsm_out_of_memory(error);
}

static tsm_status upload(tsm_session *session, tsm_constant_request request, tsm_constant *constant,
                         tsm_error *error) {
    tsm_constant *dense;
    tsm_status status = tsm_constant_obtain(session, request, false, &dense, error);
    if (status != TSM_OK) return status;
    constant->data = &constant->block;
    constant->bytes = tsm_bytes(request.value);
    status = tsm_gpu_store(session->device.gpu, dense->data, (int64_t)constant->bytes, "weights",
                           &constant->block, error);
    tsm_constant_release(session, dense);
    return status;
}

static tsm_status add(tsm_session *session, tsm_constant_request request, bool is_on_device,
                      const tsm_text *key, tsm_constant **added, tsm_error *error) {
    tsm_constant *constant = tsm_allocate(&session->allocator, sizeof *constant + key->length);
    if (!constant) return tsm_out_of_memory(error);
    *constant = (tsm_constant){
        {.key = memcpy(constant + 1, key->data, key->length), .key_bytes = key->length}};
    tsm_status status = (is_on_device ? upload : make)(session, request, constant, error);
    if (status == TSM_OK &&
        !tsm_registry_add(&session->constants, &session->allocator, &constant->entry)) {
        status = tsm_out_of_memory(error);
    }
    if (status != TSM_OK) {
        discard(session, constant);
        return status;
    }
    session->statistics.constant_bytes += constant->bytes;
    *added = constant;
    return TSM_OK;
}

tsm_status tsm_constant_obtain(tsm_session *session, tsm_constant_request request,
                               bool is_on_device, tsm_constant **constant, tsm_error *error) {
    tsm_text key = tsm_text_make(&session->allocator);
    tsm_status status = write_key(&key, request, is_on_device) ? TSM_OK : tsm_out_of_memory(error);
    if (status == TSM_OK) {
        *constant = (tsm_constant *)tsm_registry_find(&session->constants, &key);
        if (!*constant) status = add(session, request, is_on_device, &key, constant, error);
    }
    if (status == TSM_OK) (*constant)->shares++;
    tsm_free(key.data);
    return status;
}
