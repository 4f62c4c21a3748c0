/* Matrix products by cuBLAS. Its default mode uses neither TF32 nor atomics, and on one stream with
 * a workspace of its own it gives the same bits every time. */
#include "gpu/cuda/context.h"

static unsigned operation(tsm_gemm_matrix matrix) {
    return matrix.is_transposed ? TSM_CUBLAS_OP_T : TSM_CUBLAS_OP_N;
}

static tsm_cuda_result multiply(const tsm_cuda *cuda, const tsm_gemm *g, const void *a,
                                const void *b, void *c) {
    static const float floats[] = {0, 1};
    static const double doubles[] = {0, 1};
    bool is_double = g->dtype == TSM_FLOAT64;
    const void *zero = is_double ? (const void *)&doubles[0] : &floats[0];
    const void *one = is_double ? (const void *)&doubles[1] : &floats[1];
    unsigned type = is_double ? TSM_CUDA_R_64F : TSM_CUDA_R_32F;
    unsigned computation = is_double ? TSM_CUBLAS_COMPUTE_64F : TSM_CUBLAS_COMPUTE_32F;
    if (g->batch == 1) {
        return cuda->cublas.cublasGemmEx(cuda->cublas_handle, operation(g->a), operation(g->b),
                                         g->m, g->n, g->k, one, a, type, g->a.leading, b, type,
                                         g->b.leading, zero, c, type, g->c.leading, computation,
                                         TSM_CUBLAS_GEMM_DEFAULT);
    }
    return cuda->cublas.cublasGemmStridedBatchedEx(
        cuda->cublas_handle, operation(g->a), operation(g->b), g->m, g->n, g->k, one, a, type,
        g->a.leading, g->a.batch_stride, b, type, g->b.leading, g->b.batch_stride, zero, c, type,
        g->c.leading, g->c.batch_stride, g->batch, computation, TSM_CUBLAS_GEMM_DEFAULT);
}

static tsm_status check(tsm_cuda_result result, tsm_error *error) {
    if (!result) return TSM_OK;
    if (result == TSM_CUBLAS_STATUS_ALLOC_FAILED) {
        return tsm_report(error, TSM_OUT_OF_MEMORY, "the GPU has no memory left for cuBLAS");
    }
    return tsm_report(error, TSM_DEVICE_FAILED,
                      "cuBLAS fails with status %u; TENSMITH_CUDA_WITHOUT=cublas does without it",
                      result);
}

tsm_status tsm_cublas_run(const tsm_cuda *cuda, const tsm_gemm *gemm,
                          const tsm_gpu_address *operands, tsm_gpu_address result,
                          tsm_error *error) {
    tsm_cuda_result outcome = 0;
    for (int call = 0; call < gemm->calls && !outcome; call++) {
        int64_t scale = call * (int64_t)tsm_dtype_size(gemm->dtype);
        outcome = multiply(cuda, gemm, tsm_cuda_pointer(operands[1]) + scale * gemm->a.call_stride,
                           tsm_cuda_pointer(operands[0]) + scale * gemm->b.call_stride,
                           tsm_cuda_pointer(result) + scale * gemm->c.call_stride);
    }
    return check(outcome, error);
}

/* A cuBLAS with no code for this GPU fails only when it is used, so it is tried on its workspace.
 */
static tsm_cuda_result set_up(tsm_cuda *cuda, char *workspace, size_t bytes) {
    enum { SIDE = 16, MATRIX_BYTES = SIDE * SIDE * sizeof(float) };
    tsm_gemm_matrix square = {.leading = SIDE};
    tsm_gemm trial = {TSM_FLOAT32, SIDE, SIDE, SIDE, 1, 1, square, square, square};
    tsm_cuda_result result = cuda->cublas.cublasSetStream_v2(cuda->cublas_handle, cuda->stream);
    if (!result) result = multiply(cuda, &trial, workspace, workspace, workspace + MATRIX_BYTES);
    /* This comes last, as setting the stream undoes it. Without it, each graph would allocate. */
    return result ? result
                  : cuda->cublas.cublasSetWorkspace_v2(cuda->cublas_handle, workspace, bytes);
}

tsm_status tsm_cublas_start(tsm_cuda *cuda, tsm_error *error) {
    if (cuda->cublas_handle) return TSM_OK;
    tsm_gpu_context *context = (tsm_gpu_context *)cuda;
    int64_t bytes = (cuda->architecture >= 90 ? 32 : 4) << 20; /* As NVIDIA advises. */
    tsm_gpu_buffer *workspace;
    tsm_status status = tsm_cuda_driver.allocate(context, bytes, &workspace, error);
    if (status != TSM_OK) return status;
    tsm_cublas_handle handle = NULL;
    tsm_cuda_result result = cuda->cublas.cublasCreate_v2(&handle);
    if (!result) {
        cuda->cublas_handle = handle;
        result = set_up(cuda, (char *)workspace, (size_t)bytes);
        if (!result) return TSM_OK;
        cuda->cublas.cublasDestroy_v2(handle);
        cuda->cublas_handle = NULL;
    }
    tsm_cuda_driver.release(context, workspace);
    cuda->has_cublas = result == TSM_CUBLAS_STATUS_ALLOC_FAILED;
    return cuda->has_cublas ? check(result, error) : TSM_OK;
}
