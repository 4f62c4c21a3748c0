/* The part of NVIDIA's interfaces that we call, so that building needs no toolkit. Each function is
 * named by its exported symbol, and all exist from CUDA 11.4 and cuDNN 8 on. An enumeration is
 * spelt as the integer type that it is compatible with. tests/c/test_cuda_toolkit.c holds every
 * line of this file against the real headers. */
#ifndef TSM_GPU_CUDA_API_H
#define TSM_GPU_CUDA_API_H

#include <stddef.h>

#define TSM_CUDA_CONSTANTS(X)                              \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                         \
    X(CUDA_ERROR_NOT_INITIALIZED, 3)                       \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                         \
    X(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1)        \
    X(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 8)  \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)        \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)    \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)    \
    X(CU_STREAM_NON_BLOCKING, 1)                           \
    X(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, 1)              \
    X(NVRTC_ERROR_OUT_OF_MEMORY, 1)                        \
    X(CUDA_R_32F, 0)                                       \
    X(CUDA_R_64F, 1)                                       \
    X(CUBLAS_STATUS_ALLOC_FAILED, 3)                       \
    X(CUBLAS_OP_N, 0)                                      \
    X(CUBLAS_OP_T, 1)                                      \
    X(CUBLAS_COMPUTE_32F, 68)                              \
    X(CUBLAS_COMPUTE_64F, 70)                              \
    X(CUBLAS_GEMM_DEFAULT, -1)                             \
    X(CUDNN_DATA_FLOAT, 0)                                 \
    X(CUDNN_TENSOR_NHWC, 1)                                \
    X(CUDNN_CROSS_CORRELATION, 1)                          \
    X(CUDNN_FMA_MATH, 3)                                   \
    X(CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, 1) \
    X(CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, 1)                \
    X(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, 1)

#define TSM_AS_CUDA_CONSTANT(name, value) TSM_##name = (value),
enum { TSM_CUDA_CONSTANTS(TSM_AS_CUDA_CONSTANT) };

typedef unsigned tsm_cuda_result; /* Of any of the four libraries. 0 is success. */
typedef unsigned long long tsm_cuda_address;
typedef struct CUctx_st *tsm_cuda_context;
typedef struct CUstream_st *tsm_cuda_stream;
typedef struct CUmod_st *tsm_cuda_module;
typedef struct CUfunc_st *tsm_cuda_function;
typedef struct CUgraph_st *tsm_cuda_graph;
typedef struct CUgraphExec_st *tsm_cuda_ready_graph;
typedef struct _nvrtcProgram *tsm_nvrtc_program;
typedef struct cublasContext *tsm_cublas_handle;
typedef struct cudnnContext *tsm_cudnn_handle;
typedef struct cudnnTensorStruct *tsm_cudnn_tensor;
typedef struct cudnnFilterStruct *tsm_cudnn_filter;
typedef struct cudnnConvolutionStruct *tsm_cudnn_window;

/* Result, symbol, parameters. */
/* clang-format off */
#define TSM_CUDA_FUNCTIONS(X)                                                                      \
    X(tsm_cuda_result, cuInit, unsigned)                                                           \
    X(tsm_cuda_result, cuDriverGetVersion, int *)                                                  \
    X(tsm_cuda_result, cuGetErrorString, tsm_cuda_result, const char **)                           \
    X(tsm_cuda_result, cuDeviceGetCount, int *)                                                    \
    X(tsm_cuda_result, cuDeviceGet, int *, int)                                                    \
    X(tsm_cuda_result, cuDeviceGetName, char *, int, int)                                          \
    X(tsm_cuda_result, cuDeviceGetAttribute, int *, unsigned, int)                                 \
    X(tsm_cuda_result, cuDeviceTotalMem_v2, size_t *, int)                                         \
    X(tsm_cuda_result, cuDevicePrimaryCtxRetain, tsm_cuda_context *, int)                          \
    X(tsm_cuda_result, cuCtxPushCurrent_v2, tsm_cuda_context)                                      \
    X(tsm_cuda_result, cuCtxPopCurrent_v2, tsm_cuda_context *)                                     \
    X(tsm_cuda_result, cuStreamCreate, tsm_cuda_stream *, unsigned)                                \
    X(tsm_cuda_result, cuStreamSynchronize, tsm_cuda_stream)                                       \
    X(tsm_cuda_result, cuMemAlloc_v2, tsm_cuda_address *, size_t)                                  \
    X(tsm_cuda_result, cuMemFree_v2, tsm_cuda_address)                                             \
    X(tsm_cuda_result, cuMemGetInfo_v2, size_t *, size_t *)                                        \
    X(tsm_cuda_result, cuMemcpyHtoDAsync_v2, tsm_cuda_address, const void *, size_t,               \
      tsm_cuda_stream)                                                                             \
    X(tsm_cuda_result, cuMemcpyDtoHAsync_v2, void *, tsm_cuda_address, size_t, tsm_cuda_stream)    \
    X(tsm_cuda_result, cuModuleLoadData, tsm_cuda_module *, const void *)                          \
    X(tsm_cuda_result, cuModuleGetFunction, tsm_cuda_function *, tsm_cuda_module, const char *)    \
    X(tsm_cuda_result, cuLaunchKernel, tsm_cuda_function, unsigned, unsigned, unsigned, unsigned,  \
      unsigned, unsigned, unsigned, tsm_cuda_stream, void **, void **)                             \
    X(tsm_cuda_result, cuStreamBeginCapture_v2, tsm_cuda_stream, unsigned)                         \
    X(tsm_cuda_result, cuStreamEndCapture, tsm_cuda_stream, tsm_cuda_graph *)                      \
    X(tsm_cuda_result, cuGraphInstantiateWithFlags, tsm_cuda_ready_graph *, tsm_cuda_graph,        \
      unsigned long long)                                                                          \
    X(tsm_cuda_result, cuGraphLaunch, tsm_cuda_ready_graph, tsm_cuda_stream)                       \
    X(tsm_cuda_result, cuGraphDestroy, tsm_cuda_graph)                                             \
    X(tsm_cuda_result, cuGraphExecDestroy, tsm_cuda_ready_graph)

#define TSM_NVRTC_FUNCTIONS(X)                                                                     \
    X(tsm_cuda_result, nvrtcVersion, int *, int *)                                                 \
    X(const char *, nvrtcGetErrorString, tsm_cuda_result)                                          \
    X(tsm_cuda_result, nvrtcGetNumSupportedArchs, int *)                                           \
    X(tsm_cuda_result, nvrtcGetSupportedArchs, int *)                                              \
    X(tsm_cuda_result, nvrtcCreateProgram, tsm_nvrtc_program *, const char *, const char *, int,   \
      const char *const *, const char *const *)                                                    \
    X(tsm_cuda_result, nvrtcCompileProgram, tsm_nvrtc_program, int, const char *const *)           \
    X(tsm_cuda_result, nvrtcGetProgramLogSize, tsm_nvrtc_program, size_t *)                        \
    X(tsm_cuda_result, nvrtcGetProgramLog, tsm_nvrtc_program, char *)                              \
    X(tsm_cuda_result, nvrtcGetCUBINSize, tsm_nvrtc_program, size_t *)                             \
    X(tsm_cuda_result, nvrtcGetCUBIN, tsm_nvrtc_program, char *)                                   \
    X(tsm_cuda_result, nvrtcGetPTXSize, tsm_nvrtc_program, size_t *)                               \
    X(tsm_cuda_result, nvrtcGetPTX, tsm_nvrtc_program, char *)                                     \
    X(tsm_cuda_result, nvrtcDestroyProgram, tsm_nvrtc_program *)

#define TSM_CUBLAS_FUNCTIONS(X)                                                                    \
    X(tsm_cuda_result, cublasCreate_v2, tsm_cublas_handle *)                                       \
    X(tsm_cuda_result, cublasDestroy_v2, tsm_cublas_handle)                                        \
    X(tsm_cuda_result, cublasSetStream_v2, tsm_cublas_handle, tsm_cuda_stream)                     \
    X(tsm_cuda_result, cublasSetWorkspace_v2, tsm_cublas_handle, void *, size_t)                   \
    X(tsm_cuda_result, cublasGemmEx, tsm_cublas_handle, unsigned, unsigned, int, int, int,         \
      const void *, const void *, unsigned, int, const void *, unsigned, int, const void *,        \
      void *, unsigned, int, unsigned, int)                                                        \
    X(tsm_cuda_result, cublasGemmStridedBatchedEx, tsm_cublas_handle, unsigned, unsigned, int,     \
      int, int, const void *, const void *, unsigned, int, long long, const void *, unsigned, int, \
      long long, const void *, void *, unsigned, int, long long, int, unsigned, int)

#define TSM_CUDNN_FUNCTIONS(X)                                                                     \
    X(size_t, cudnnGetCudartVersion, void)                                                         \
    X(const char *, cudnnGetErrorString, tsm_cuda_result)                                          \
    X(tsm_cuda_result, cudnnCreate, tsm_cudnn_handle *)                                            \
    X(tsm_cuda_result, cudnnDestroy, tsm_cudnn_handle)                                             \
    X(tsm_cuda_result, cudnnSetStream, tsm_cudnn_handle, tsm_cuda_stream)                          \
    X(tsm_cuda_result, cudnnCreateTensorDescriptor, tsm_cudnn_tensor *)                            \
    X(tsm_cuda_result, cudnnSetTensor4dDescriptor, tsm_cudnn_tensor, unsigned, unsigned, int, int, \
      int, int)                                                                                    \
    X(tsm_cuda_result, cudnnDestroyTensorDescriptor, tsm_cudnn_tensor)                             \
    X(tsm_cuda_result, cudnnCreateFilterDescriptor, tsm_cudnn_filter *)                            \
    X(tsm_cuda_result, cudnnSetFilter4dDescriptor, tsm_cudnn_filter, unsigned, unsigned, int, int, \
      int, int)                                                                                    \
    X(tsm_cuda_result, cudnnDestroyFilterDescriptor, tsm_cudnn_filter)                             \
    X(tsm_cuda_result, cudnnCreateConvolutionDescriptor, tsm_cudnn_window *)                       \
    X(tsm_cuda_result, cudnnSetConvolution2dDescriptor, tsm_cudnn_window, int, int, int, int, int, \
      int, unsigned, unsigned)                                                                     \
    X(tsm_cuda_result, cudnnSetConvolutionGroupCount, tsm_cudnn_window, int)                       \
    X(tsm_cuda_result, cudnnSetConvolutionMathType, tsm_cudnn_window, unsigned)                    \
    X(tsm_cuda_result, cudnnDestroyConvolutionDescriptor, tsm_cudnn_window)                        \
    X(tsm_cuda_result, cudnnGetConvolutionForwardWorkspaceSize, tsm_cudnn_handle,                  \
      tsm_cudnn_tensor, tsm_cudnn_filter, tsm_cudnn_window, tsm_cudnn_tensor, unsigned, size_t *)  \
    X(tsm_cuda_result, cudnnGetConvolutionBackwardDataWorkspaceSize, tsm_cudnn_handle,             \
      tsm_cudnn_filter, tsm_cudnn_tensor, tsm_cudnn_window, tsm_cudnn_tensor, unsigned, size_t *)  \
    X(tsm_cuda_result, cudnnGetConvolutionBackwardFilterWorkspaceSize, tsm_cudnn_handle,           \
      tsm_cudnn_tensor, tsm_cudnn_tensor, tsm_cudnn_window, tsm_cudnn_filter, unsigned, size_t *)  \
    X(tsm_cuda_result, cudnnConvolutionForward, tsm_cudnn_handle, const void *, tsm_cudnn_tensor,  \
      const void *, tsm_cudnn_filter, const void *, tsm_cudnn_window, unsigned, void *, size_t,    \
      const void *, tsm_cudnn_tensor, void *)                                                      \
    X(tsm_cuda_result, cudnnConvolutionBackwardData, tsm_cudnn_handle, const void *,               \
      tsm_cudnn_filter, const void *, tsm_cudnn_tensor, const void *, tsm_cudnn_window, unsigned,  \
      void *, size_t, const void *, tsm_cudnn_tensor, void *)                                      \
    X(tsm_cuda_result, cudnnConvolutionBackwardFilter, tsm_cudnn_handle, const void *,             \
      tsm_cudnn_tensor, const void *, tsm_cudnn_tensor, const void *, tsm_cudnn_window, unsigned,  \
      void *, size_t, const void *, tsm_cudnn_filter, void *)
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define TSM_AS_CUDA_POINTER(result, name, ...) result (*name)(__VA_ARGS__);

typedef struct {
    TSM_CUDA_FUNCTIONS(TSM_AS_CUDA_POINTER)
} tsm_cuda_api;

typedef struct {
    TSM_NVRTC_FUNCTIONS(TSM_AS_CUDA_POINTER)
} tsm_nvrtc_api;

typedef struct {
    TSM_CUBLAS_FUNCTIONS(TSM_AS_CUDA_POINTER)
} tsm_cublas_api;

typedef struct {
    TSM_CUDNN_FUNCTIONS(TSM_AS_CUDA_POINTER)
} tsm_cudnn_api;

#endif
