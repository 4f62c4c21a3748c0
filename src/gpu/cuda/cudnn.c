/* Convolutions and their gradients by cuDNN, through the calls that versions 8 and 9 share.
 *
 * Each direction has one algorithm, an implicit matrix product. It is deterministic, and as
 * accurate as a direct sum. None is chosen by timing, which would let results vary from run to run.
 */
#include "codegen/sources.h"
#include "gpu/cuda/context.h"

enum {
    FORWARD = TSM_CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
    BACKWARD_DATA = TSM_CUDNN_CONVOLUTION_BWD_DATA_ALGO_1,
    BACKWARD_FILTER = TSM_CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1,
    LARGEST_WORKSPACE = 1 << 30
};

/* ---- Preparing ---- */

static tsm_status compile_repack(tsm_cuda *cuda, tsm_error *error) {
    tsm_gpu_context *context = (tsm_gpu_context *)cuda;
    tsm_text source = tsm_text_make(NULL);
    tsm_append_source(&source, tsm_cuda_driver.prelude);
    tsm_append_source(&source, "gpu/kernels/repack.cl");
    tsm_gpu_module *module = NULL;
    tsm_status status = source.failed
                            ? tsm_out_of_memory(error)
                            : tsm_cuda_driver.compile(context, source.data, &module, error);
    tsm_free(source.data);
    if (status != TSM_OK) return status;
    return tsm_cuda_driver.find_kernel(context, module, "repack", &cuda->repack, error);
}

tsm_status tsm_cudnn_start(tsm_cuda *cuda, tsm_error *error) {
    if (cuda->cudnn_handle) return TSM_OK;
    tsm_status status = compile_repack(cuda, error);
    if (status != TSM_OK) return status;
    tsm_cudnn_handle handle = NULL;
    cuda->has_cudnn = !cuda->cudnn.cudnnCreate(&handle);
    if (cuda->has_cudnn && cuda->cudnn.cudnnSetStream(handle, cuda->stream)) {
        cuda->cudnn.cudnnDestroy(handle);
        cuda->has_cudnn = false;
    }
    if (cuda->has_cudnn) cuda->cudnn_handle = handle;
    return TSM_OK;
}

static bool describe_images(const tsm_cudnn_api *api, tsm_cudnn_tensor *images,
                            const int *extents) {
    return !api->cudnnCreateTensorDescriptor(images) &&
           !api->cudnnSetTensor4dDescriptor(*images, TSM_CUDNN_TENSOR_NHWC, TSM_CUDNN_DATA_FLOAT,
                                            extents[0], extents[1], extents[2], extents[3]);
}

/* cuDNN's default mathematics would round float32 to TF32. */
bool tsm_cudnn_describe(const tsm_cudnn_api *api, tsm_cudnn_call *call) {
    const tsm_correlation *c = &call->correlation;
    return describe_images(api, &call->x, c->x) && describe_images(api, &call->y, c->y) &&
           !api->cudnnCreateFilterDescriptor(&call->w) &&
           !api->cudnnSetFilter4dDescriptor(call->w, TSM_CUDNN_DATA_FLOAT, TSM_CUDNN_TENSOR_NHWC,
                                            c->w[0], c->w[1], c->w[2], c->w[3]) &&
           !api->cudnnCreateConvolutionDescriptor(&call->window) &&
           !api->cudnnSetConvolution2dDescriptor(
               call->window, c->padding[0], c->padding[1], c->stride[0], c->stride[1],
               c->dilation[0], c->dilation[1], TSM_CUDNN_CROSS_CORRELATION, TSM_CUDNN_DATA_FLOAT) &&
           !api->cudnnSetConvolutionGroupCount(call->window, c->groups) &&
           !api->cudnnSetConvolutionMathType(call->window, TSM_CUDNN_FMA_MATH);
}

static int64_t count_weights(const tsm_correlation *c) {
    return (int64_t)c->w[0] * c->w[1] * c->w[2] * c->w[3];
}

/* Asking for the workspace is how one learns whether an algorithm takes a problem. */
bool tsm_cudnn_measure(const tsm_cuda *cuda, tsm_cudnn_call *call) {
    const tsm_cudnn_api *api = &cuda->cudnn;
    const tsm_correlation *c = &call->correlation;
    size_t *bytes = &call->workspace_bytes;
    tsm_cuda_result result;
    if (c->direction == TSM_FORWARD) {
        result = api->cudnnGetConvolutionForwardWorkspaceSize(
            cuda->cudnn_handle, call->x, call->w, call->window, call->y, FORWARD, bytes);
    } else if (c->direction == TSM_BACKWARD_DATA) {
        result = api->cudnnGetConvolutionBackwardDataWorkspaceSize(
            cuda->cudnn_handle, call->w, call->y, call->window, call->x, BACKWARD_DATA, bytes);
    } else {
        result = api->cudnnGetConvolutionBackwardFilterWorkspaceSize(
            cuda->cudnn_handle, call->x, call->y, call->window, call->w, BACKWARD_FILTER, bytes);
    }
    if (c->repacks) call->filter_bytes = tsm_round_up(count_weights(c) * sizeof(float), 256);
    return !result && *bytes <= LARGEST_WORKSPACE;
}

void tsm_cudnn_release(const tsm_cudnn_api *api, const tsm_cudnn_call *call) {
    if (call->x) api->cudnnDestroyTensorDescriptor(call->x);
    if (call->y) api->cudnnDestroyTensorDescriptor(call->y);
    if (call->w) api->cudnnDestroyFilterDescriptor(call->w);
    if (call->window) api->cudnnDestroyConvolutionDescriptor(call->window);
}

/* ---- Running ---- */

static tsm_status repack(tsm_cuda *cuda, const tsm_correlation *c, tsm_gpu_address to,
                         tsm_gpu_address from, tsm_error *error) {
    tsm_gpu_argument arguments[] = {{to.buffer},
                                    {NULL, &to.offset, sizeof to.offset},
                                    {from.buffer},
                                    {NULL, &from.offset, sizeof from.offset},
                                    {NULL, &c->repack, sizeof c->repack}};
    tsm_gpu_grid grid = {tsm_divide_up(count_weights(c), TSM_REPACK_GROUP), TSM_REPACK_GROUP};
    return tsm_cuda_driver.launch((tsm_gpu_context *)cuda, cuda->repack, grid, arguments,
                                  TSM_COUNT_OF(arguments), error);
}

static tsm_status correlate(const tsm_cuda *cuda, const tsm_cudnn_call *call, const void *first,
                            const void *second, void *output, void *workspace, tsm_error *error) {
    static const float zero = 0, one = 1;
    const tsm_cudnn_api *api = &cuda->cudnn;
    size_t bytes = call->workspace_bytes;
    tsm_cuda_result result;
    if (call->correlation.direction == TSM_FORWARD) {
        result = api->cudnnConvolutionForward(cuda->cudnn_handle, &one, call->x, first, call->w,
                                              second, call->window, FORWARD, workspace, bytes,
                                              &zero, call->y, output);
    } else if (call->correlation.direction == TSM_BACKWARD_DATA) {
        result = api->cudnnConvolutionBackwardData(cuda->cudnn_handle, &one, call->w, second,
                                                   call->y, first, call->window, BACKWARD_DATA,
                                                   workspace, bytes, &zero, call->x, output);
    } else {
        result = api->cudnnConvolutionBackwardFilter(cuda->cudnn_handle, &one, call->x, first,
                                                     call->y, second, call->window, BACKWARD_FILTER,
                                                     workspace, bytes, &zero, call->w, output);
    }
    if (!result) return TSM_OK;
    return tsm_report(error, TSM_DEVICE_FAILED,
                      "cuDNN fails with %s; TENSMITH_CUDA_WITHOUT=cudnn does without it",
                      api->cudnnGetErrorString(result));
}

tsm_status tsm_cudnn_run(tsm_cuda *cuda, const tsm_cudnn_call *call,
                         const tsm_gpu_address *operands, tsm_gpu_address result,
                         tsm_gpu_address scratch, tsm_error *error) {
    const tsm_correlation *c = &call->correlation;
    bool repacks_result = c->repacks && c->direction == TSM_BACKWARD_FILTER;
    bool repacks_operand = c->repacks && !repacks_result;
    char *workspace = call->workspace_bytes ? tsm_cuda_pointer(scratch) + call->filter_bytes : NULL;
    tsm_status status = repacks_operand ? repack(cuda, c, scratch, operands[1], error) : TSM_OK;
    if (status != TSM_OK) return status;
    status = correlate(cuda, call, tsm_cuda_pointer(operands[0]),
                       tsm_cuda_pointer(repacks_operand ? scratch : operands[1]),
                       tsm_cuda_pointer(repacks_result ? scratch : result), workspace, error);
    return status == TSM_OK && repacks_result ? repack(cuda, c, result, scratch, error) : status;
}
