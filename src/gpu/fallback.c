/* A step that has no device kernel runs on the CPU backend, between copies. Its nest does not. */
#include <assert.h>

#include "gpu/action.h"
#include "graph/host.h"

enum { MAX_TENSORS = TSM_MAX_HOST_OPERANDS }; /* No heavy primitive has more. */

static tsm_buffer *add_transfer(tsm_gpu_preparer *preparer, tsm_gpu_fallback *fallback,
                                tsm_gpu_transfer *transfer, tsm_access access, tsm_buffer like) {
    *transfer = (tsm_gpu_transfer){tsm_gpu_place_access(&preparer->setup, &access), like.bytes,
                                   fallback->host_bytes};
    fallback->host_bytes += tsm_round_up(like.bytes, TSM_ALIGNMENT);
    return tsm_arena_copy(preparer->setup.arena, &like, sizeof like);
}

/* Only what lies between the first and the last element that it reads is copied. */
static tsm_access move_operand(tsm_gpu_preparer *preparer, tsm_gpu_fallback *fallback, int index,
                               tsm_value operand, tsm_access access) {
    if (!access.buffer || access.buffer->space == TSM_IN_CONSTANT) return access;
    int64_t before = 0, after = 0;
    for (int axis = 0; operand->count && axis < tsm_rank(operand); axis++) {
        int64_t reach = (tsm_extent(operand, axis) - 1) * access.strides[axis];
        *(reach < 0 ? &before : &after) += reach < 0 ? -reach : reach;
    }
    int64_t count = operand->count ? before + 1 + after : 0;
    tsm_buffer input = {TSM_IN_INPUT, index,
                        .bytes = count * (int64_t)tsm_dtype_size(access.dtype)};
    access.offset -= before;
    access.buffer = add_transfer(preparer, fallback, &fallback->operands[index], access, input);
    access.offset = before;
    return access;
}

const tsm_gpu_fallback *tsm_gpu_prepare_fallback(tsm_gpu_preparer *preparer, const tsm_step *step) {
    tsm_value node = step->kernel;
    assert(node->operand_count <= MAX_TENSORS && step->result_count <= MAX_TENSORS);
    tsm_gpu_fallback *fallback = TSM_NEW(preparer->arena, tsm_gpu_fallback, 1);
    *fallback = (tsm_gpu_fallback){NULL,
                                   TSM_NEW(preparer->arena, tsm_gpu_transfer, node->operand_count),
                                   TSM_NEW(preparer->arena, tsm_gpu_transfer, step->result_count),
                                   node->operand_count,
                                   step->result_count,
                                   .reads_results = node->primitive == TSM_OP_SCATTER};
    tsm_access operands[MAX_TENSORS];
    tsm_buffer *results[MAX_TENSORS] = {0};
    for (int i = 0; i < node->operand_count; i++) {
        operands[i] = move_operand(preparer, fallback, i, node->operands[i], step->operands[i]);
    }
    for (int i = 0; i < step->result_count; i++) {
        if (!step->results[i]) continue;
        tsm_buffer output = {TSM_IN_OUTPUT, i, .bytes = step->results[i]->bytes};
        results[i] = add_transfer(preparer, fallback, &fallback->results[i],
                                  (tsm_access){step->results[i]}, output);
    }
    tsm_step alone = {node, .kernel = node, .operands = operands, .results = results,
                      .result_count = step->result_count};
    tsm_plan plan = {{&alone, 1, 1}, 0, node->operand_count, step->result_count};
    const tsm_gpu_request *request = preparer->request;
    tsm_gpu_require(preparer, tsm_executable_create(preparer->arena, request->cpu, &plan,
                                                    request->host_constants, &fallback->executable,
                                                    preparer->error));
    preparer->arena->escape = &preparer->escape;
    fallback->workspace_offset = fallback->host_bytes;
    fallback->host_bytes += (int64_t)tsm_executable_workspace_bytes(fallback->executable);
    tsm_gpu_executable *executable = preparer->executable;
    executable->host_bytes = tsm_max(executable->host_bytes, fallback->host_bytes);
    return fallback;
}

tsm_status tsm_gpu_run_fallback(const tsm_gpu_executable *executable,
                                const tsm_gpu_fallback *fallback, char *memory,
                                tsm_run_context *context, tsm_error *error) {
    tsm_gpu *gpu = executable->workspace->gpu;
    void *tensors[2 * MAX_TENSORS], **results = tensors + fallback->operand_count;
    tsm_status status = TSM_OK;
    for (int i = 0; i < fallback->operand_count + fallback->result_count; i++) {
        int result = i - fallback->operand_count;
        tsm_gpu_transfer next = result < 0 ? fallback->operands[i] : fallback->results[result];
        tensors[i] = memory + next.host_offset;
        if (status != TSM_OK || (result >= 0 && !fallback->reads_results)) continue;
        status = tsm_gpu_download(gpu, tensors[i], tsm_gpu_address_of(executable, next.place),
                                  next.bytes, error);
    }
    if (status == TSM_OK) {
        status = tsm_executable_run(fallback->executable, tensors, results,
                                    memory + fallback->workspace_offset, context, NULL, error);
    }
    for (int i = 0; i < fallback->result_count && status == TSM_OK; i++) {
        tsm_gpu_transfer next = fallback->results[i];
        status = tsm_gpu_upload(gpu, tsm_gpu_address_of(executable, next.place),
                                memory + next.host_offset, next.bytes, error);
    }
    return status;
}
