/* An open CUDA device, as the driver and the calls of cuBLAS and cuDNN share it.
 *
 * It uses the device's primary context, like every other library in the process, but has a stream
 * of its own. That context is current only between tsm_cuda_enter() and tsm_cuda_leave(), so any
 * thread may call, and keeps the context that it had. */
#ifndef TSM_GPU_CUDA_CONTEXT_H
#define TSM_GPU_CUDA_CONTEXT_H

#include "gpu/cuda/mapping.h"
#include "gpu/cuda/nvrtc.h"
#include "gpu/driver.h"

typedef struct {
    tsm_cuda_api api;
    tsm_nvrtc nvrtc;
    int device, driver_version, architecture;
    tsm_cuda_context context;
    tsm_cuda_stream stream;
    bool uses_graphs;

    /* A library is started by the first step that it could take, and given up if that fails. */
    bool has_cublas, has_cudnn;
    tsm_cublas_api cublas;
    tsm_cudnn_api cudnn;
    tsm_cublas_handle cublas_handle;
    tsm_cudnn_handle cudnn_handle;
    tsm_gpu_kernel *repack;
} tsm_cuda;

static inline tsm_cuda *tsm_cuda_of(tsm_gpu_context *context) { return (tsm_cuda *)context; }

/* A buffer is its address on the device. The libraries take that as a pointer. */
static inline char *tsm_cuda_pointer(tsm_gpu_address address) {
    return (char *)address.buffer + address.offset;
}

/* TSM_OK, or "CUDA cannot `action`: " and the reason. */
tsm_status tsm_cuda_check(const tsm_cuda *cuda, tsm_cuda_result result, const char *action,
                          tsm_error *error);

/* These nest. Leave only after entering has succeeded. */
tsm_status tsm_cuda_enter(const tsm_cuda *cuda, tsm_error *error);
void tsm_cuda_leave(const tsm_cuda *cuda);

/* ---- cuBLAS and cuDNN. The context is current in all of these. ---- */

/* Afterwards `has_cublas` says whether it works. Only a lack of memory is a failure. */
tsm_status tsm_cublas_start(tsm_cuda *cuda, tsm_error *error);
tsm_status tsm_cublas_run(const tsm_cuda *cuda, const tsm_gemm *gemm,
                          const tsm_gpu_address *operands, tsm_gpu_address result,
                          tsm_error *error);

typedef struct {
    tsm_correlation correlation;
    tsm_cudnn_tensor x, y;
    tsm_cudnn_filter w;
    tsm_cudnn_window window;
    size_t filter_bytes, workspace_bytes; /* The two parts of its scratch, in this order. */
} tsm_cudnn_call;

/* Likewise for `has_cudnn`. */
tsm_status tsm_cudnn_start(tsm_cuda *cuda, tsm_error *error);

/* Sets the descriptors from the correlation, which needs no device. Release the call either way. */
bool tsm_cudnn_describe(const tsm_cudnn_api *api, tsm_cudnn_call *call);

/* Sets the sizes of a call that has been described. False if cuDNN does not take it. */
bool tsm_cudnn_measure(const tsm_cuda *cuda, tsm_cudnn_call *call);
tsm_status tsm_cudnn_run(tsm_cuda *cuda, const tsm_cudnn_call *call,
                         const tsm_gpu_address *operands, tsm_gpu_address result,
                         tsm_gpu_address scratch, tsm_error *error);
void tsm_cudnn_release(const tsm_cudnn_api *api, const tsm_cudnn_call *call);

extern const tsm_gpu_library tsm_cuda_library;

#endif
