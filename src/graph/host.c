#include "graph/host.h"

#include <string.h>

#include "base/error.h"
#include "graph/build.h"

tsm_value tsm_host(tsm_graph *graph, tsm_host_function *function, const tsm_value *operands,
                   int operand_count, const tsm_type *results, int result_count) {
    tsm_host_signature signature;
    memset(&signature, 0, sizeof signature); /* It is compared as bytes, padding and all. */
    signature.function = function;
    signature.result_count = result_count;
    for (int i = 0; i < tsm_min(result_count, TSM_MAX_HOST_RESULTS); i++) {
        tsm_type *result = &signature.results[i];
        result->dtype = results[i].dtype;
        result->shape.rank = results[i].shape.rank;
        for (int axis = 0; axis < tsm_min(result->shape.rank, TSM_MAX_RANK); axis++) {
            result->shape.extents[axis] = results[i].shape.extents[axis];
        }
    }
    return tsm_emit(graph, (tsm_node){TSM_OP_HOST, .operands = operands,
                                      .operand_count = operand_count, .host = &signature});
}

tsm_value tsm_host_single(tsm_graph *graph, tsm_host_function *function, const tsm_value *operands,
                          int operand_count, tsm_dtype dtype, const tsm_shape *shape) {
    tsm_type result = {dtype, *shape};
    return tsm_project(graph, tsm_host(graph, function, operands, operand_count, &result, 1), 0);
}

void tsm_host_set_string(tsm_host_call *call, const tsm_host_tensor *strings, int64_t index,
                         const char *text, size_t length) {
    ((const char **)strings->data)[index] = tsm_arena_string(call->text, text, length);
}

void tsm_host_fail(tsm_host_call *call, const char *format, ...) {
    tsm_report_origin(call->error, TSM_INVALID_INPUT, call->origin);
    va_list arguments;
    va_start(arguments, format);
    tsm_report_more_v(call->error, format, arguments);
    va_end(arguments);
    tsm_host_stop(call, TSM_INVALID_INPUT);
}

void tsm_host_stop(tsm_host_call *call, tsm_status status) {
    call->failure = status;
    longjmp(*call->scratch->escape, 1);
}

static tsm_host_tensor describe_tensor(tsm_dtype dtype, const tsm_shape *shape) {
    return (tsm_host_tensor){dtype, *shape, tsm_shape_product(shape, 0, shape->rank)};
}

void tsm_describe_host_call(tsm_value node, tsm_host_call *call) {
    *call = (tsm_host_call){.operand_count = node->operand_count,
                            .result_count = tsm_result_count(node),
                            .function = node->host->function,
                            .origin = node->origin};
    for (int i = 0; i < call->operand_count; i++) {
        call->operands[i] = describe_tensor(node->operands[i]->dtype, node->operands[i]->shape);
    }
    for (int i = 0; i < call->result_count; i++) {
        const tsm_type *result = &node->host->results[i];
        call->results[i] = describe_tensor(result->dtype, &result->shape);
    }
}

static bool call_or_escape(tsm_host_call *call, jmp_buf escape) {
    if (setjmp(escape)) return false;
    call->function(call);
    return true;
}

tsm_status tsm_call_host(tsm_host_call *call, tsm_run_context *context, tsm_error *error) {
    for (int i = 0; i < call->result_count; i++) {
        const tsm_host_tensor *result = &call->results[i];
        size_t bytes = (size_t)result->count * tsm_dtype_size(result->dtype);
        if (bytes) memset(result->data, 0, bytes);
    }
    jmp_buf escape;
    tsm_arena scratch = tsm_arena_make(&context->text.allocator);
    scratch.escape = context->text.escape = &escape;
    call->scratch = &scratch;
    call->text = &context->text;
    call->error = error;
    bool succeeded = call_or_escape(call, escape);
    call->scratch = NULL;
    context->text.escape = NULL;
    tsm_arena_release(&scratch);
    if (succeeded) return TSM_OK;
    return call->failure ? call->failure : tsm_out_of_memory(error);
}
