/* States a step as the arguments of cuBLAS or of cuDNN. These functions are pure, so they are
 * tested with no GPU. Each is false for a step that its library cannot take, or is not good at.
 * Strides count elements, from the operand's own offset. */
#ifndef TSM_GPU_CUDA_MAPPING_H
#define TSM_GPU_CUDA_MAPPING_H

#include "plan/plan.h"

#include "gpu/kernels/repack.h"

/* Column-major. A batch's matrices lie `batch_stride` apart, and the batches `call_stride`. */
typedef struct {
    bool is_transposed;
    int leading;
    int64_t batch_stride, call_stride;
} tsm_gemm_matrix;

/* `calls` strided batches of c[m, n] = a[m, k] b[k, n]. A row-major matrix is the transpose of a
 * column-major one, so the factors trade places: `a` is the step's second operand. */
typedef struct {
    tsm_dtype dtype;
    int m, n, k, batch, calls;
    tsm_gemm_matrix a, b, c;
} tsm_gemm;

/* Takes a matmul, or a convolution that is one. */
bool tsm_map_gemm(tsm_gemm *gemm, const tsm_step *step);

/* Which of cuDNN's x, w and y the step's first operand, second operand and result are. */
typedef enum {
    TSM_FORWARD,        /* x, w, y */
    TSM_BACKWARD_DATA,  /* y, w, x */
    TSM_BACKWARD_FILTER /* x, y, w */
} tsm_direction;

/* A cross-correlation in float32. Extents are in cuDNN's order, with the channels second, and all
 * three tensors are dense with the channels last. If the step's filter is laid out otherwise, w is
 * scratch memory, and `repack` makes it from the operand, or the result from it. */
typedef struct {
    tsm_direction direction;
    int x[4], w[4], y[4];
    int padding[2], stride[2], dilation[2], groups;
    bool repacks;
    tsm_repack repack;
} tsm_correlation;

/* Takes a convolution or a filter's gradient. */
bool tsm_map_correlation(tsm_correlation *correlation, const tsm_step *step);

#endif
