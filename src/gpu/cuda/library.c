/* Offers a step to cuBLAS, and then to cuDNN. */
#include "gpu/cuda/context.h"

struct tsm_gpu_call {
    bool is_gemm;
    tsm_gemm gemm;
    tsm_cudnn_call cudnn;
};

static void release(tsm_gpu_context *context, tsm_gpu_call *call) {
    tsm_cudnn_release(&tsm_cuda_of(context)->cudnn, &call->cudnn);
    tsm_free(call);
}

static tsm_status offer(tsm_cuda *cuda, const tsm_step *step, tsm_gpu_call *call, bool *is_taken,
                        tsm_error *error) {
    tsm_status status = TSM_OK;
    if (cuda->has_cublas && tsm_map_gemm(&call->gemm, step)) {
        status = tsm_cublas_start(cuda, error);
        *is_taken = call->is_gemm = status == TSM_OK && cuda->has_cublas;
    } else if (cuda->has_cudnn && tsm_map_correlation(&call->cudnn.correlation, step)) {
        status = tsm_cudnn_start(cuda, error);
        *is_taken = status == TSM_OK && cuda->has_cudnn &&
                    tsm_cudnn_describe(&cuda->cudnn, &call->cudnn) &&
                    tsm_cudnn_measure(cuda, &call->cudnn);
    }
    return status;
}

static tsm_status prepare(tsm_gpu_context *context, const tsm_step *step, tsm_gpu_call **call,
                          int64_t *scratch_bytes, tsm_error *error) {
    tsm_cuda *cuda = tsm_cuda_of(context);
    *scratch_bytes = 0;
    *call = tsm_allocate_zeroed(NULL, sizeof **call);
    if (!*call) return tsm_out_of_memory(error);
    bool is_taken = false;
    tsm_status status = tsm_cuda_enter(cuda, error);
    if (status == TSM_OK) {
        status = offer(cuda, step, *call, &is_taken, error);
        tsm_cuda_leave(cuda);
    }
    if (is_taken) {
        *scratch_bytes = (int64_t)((*call)->cudnn.filter_bytes + (*call)->cudnn.workspace_bytes);
    } else {
        release(context, *call);
        *call = NULL;
    }
    return status;
}

static tsm_status run(tsm_gpu_context *context, tsm_gpu_call *call, const tsm_gpu_address *operands,
                      tsm_gpu_address result, tsm_gpu_address scratch, tsm_error *error) {
    tsm_cuda *cuda = tsm_cuda_of(context);
    tsm_status status = tsm_cuda_enter(cuda, error);
    if (status != TSM_OK) return status;
    status = call->is_gemm ? tsm_cublas_run(cuda, &call->gemm, operands, result, error)
                           : tsm_cudnn_run(cuda, &call->cudnn, operands, result, scratch, error);
    tsm_cuda_leave(cuda);
    return status;
}

const tsm_gpu_library tsm_cuda_library = {prepare, run, release};
