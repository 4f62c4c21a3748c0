/* The part of OpenCL 1.2 that the driver uses, so that building needs none of its headers.
 * tests/c/test_opencl_api.c defines TSM_OPENCL_IS_DECLARED, and compares these lists with them. */
#ifndef TSM_GPU_OPENCL_API_H
#define TSM_GPU_OPENCL_API_H

#include "base/common.h"

#define TSM_OPENCL_CONSTANTS(X)               \
    X(SUCCESS, 0)                             \
    X(MEM_OBJECT_ALLOCATION_FAILURE, -4)      \
    X(OUT_OF_RESOURCES, -5)                   \
    X(OUT_OF_HOST_MEMORY, -6)                 \
    X(TRUE, 1)                                \
    X(MEM_READ_WRITE, 1)                      \
    X(DEVICE_TYPE_CPU, 2)                     \
    X(DEVICE_TYPE_GPU, 4)                     \
    X(DEVICE_TYPE_ACCELERATOR, 8)             \
    X(FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, 0x80) \
    X(DEVICE_TYPE, 0x1000)                    \
    X(DEVICE_MAX_COMPUTE_UNITS, 0x1002)       \
    X(DEVICE_MAX_WORK_GROUP_SIZE, 0x1004)     \
    X(DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)      \
    X(DEVICE_MAX_PARAMETER_SIZE, 0x1017)      \
    X(DEVICE_SINGLE_FP_CONFIG, 0x101B)        \
    X(DEVICE_GLOBAL_MEM_SIZE, 0x101F)         \
    X(DEVICE_LOCAL_MEM_SIZE, 0x1023)          \
    X(DEVICE_AVAILABLE, 0x1027)               \
    X(DEVICE_COMPILER_AVAILABLE, 0x1028)      \
    X(DEVICE_NAME, 0x102B)                    \
    X(DEVICE_VERSION, 0x102F)                 \
    X(DEVICE_DOUBLE_FP_CONFIG, 0x1032)        \
    X(PROGRAM_BUILD_LOG, 0x1183)

/* Result, name, parameters. */
#define TSM_OPENCL_FUNCTIONS(X)                                                                   \
    X(int32_t, GetPlatformIDs, uint32_t, cl_platform_id *, uint32_t *)                            \
    X(int32_t, GetDeviceIDs, cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *)      \
    X(int32_t, GetDeviceInfo, cl_device_id, uint32_t, size_t, void *, size_t *)                   \
    X(cl_context, CreateContext, const intptr_t *, uint32_t, const cl_device_id *,                \
      void (*)(const char *, const void *, size_t, void *), void *, int32_t *)                    \
    X(int32_t, ReleaseContext, cl_context)                                                        \
    X(cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, uint64_t, int32_t *)        \
    X(cl_mem, CreateBuffer, cl_context, uint64_t, size_t, void *, int32_t *)                      \
    X(int32_t, ReleaseMemObject, cl_mem)                                                          \
    X(int32_t, EnqueueWriteBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t,            \
      const void *, uint32_t, const cl_event *, cl_event *)                                       \
    X(int32_t, EnqueueReadBuffer, cl_command_queue, cl_mem, uint32_t, size_t, size_t, void *,     \
      uint32_t, const cl_event *, cl_event *)                                                     \
    X(cl_program, CreateProgramWithSource, cl_context, uint32_t, const char **, const size_t *,   \
      int32_t *)                                                                                  \
    X(int32_t, BuildProgram, cl_program, uint32_t, const cl_device_id *, const char *,            \
      void (*)(cl_program, void *), void *)                                                       \
    X(int32_t, GetProgramBuildInfo, cl_program, cl_device_id, uint32_t, size_t, void *, size_t *) \
    X(int32_t, ReleaseProgram, cl_program)                                                        \
    X(cl_kernel, CreateKernel, cl_program, const char *, int32_t *)                               \
    X(int32_t, SetKernelArg, cl_kernel, uint32_t, size_t, const void *)                           \
    X(int32_t, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, uint32_t, const size_t *,       \
      const size_t *, const size_t *, uint32_t, const cl_event *, cl_event *)                     \
    X(int32_t, Finish, cl_command_queue)

#ifndef TSM_OPENCL_IS_DECLARED
typedef struct cl_platform *cl_platform_id;
typedef struct cl_device *cl_device_id;
typedef struct cl_context *cl_context;
typedef struct cl_queue *cl_command_queue;
typedef struct cl_mem *cl_mem;
typedef struct cl_program *cl_program;
typedef struct cl_kernel *cl_kernel;
typedef struct cl_event *cl_event;

#define TSM_AS_OPENCL_CONSTANT(name, value) CL_##name = (value),
enum { TSM_OPENCL_CONSTANTS(TSM_AS_OPENCL_CONSTANT) };
#endif

#endif
