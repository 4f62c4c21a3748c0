/* The driver for NVIDIA's GPUs. Its handles are CUDA's own. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "codegen/host.h"
#include "gpu/cuda/context.h"

enum { ARGUMENT_BYTES = 4096, MOST_ARGUMENTS = ARGUMENT_BYTES / 4 };

static const char *explain(const tsm_cuda_api *api, tsm_cuda_result result) {
    if (result == TSM_CUDA_ERROR_STUB_LIBRARY) return "libcuda is the toolkit's stub, not a driver";
    const char *reason = NULL;
    return api->cuGetErrorString(result, &reason) || !reason ? "an unknown failure" : reason;
}

tsm_status tsm_cuda_check(const tsm_cuda *cuda, tsm_cuda_result result, const char *action,
                          tsm_error *error) {
    if (!result) return TSM_OK;
    bool is_exhausted = result == TSM_CUDA_ERROR_OUT_OF_MEMORY;
    return tsm_report(error, is_exhausted ? TSM_OUT_OF_MEMORY : TSM_DEVICE_FAILED,
                      "CUDA cannot %s: %s (error %u)", action, explain(&cuda->api, result), result);
}

tsm_status tsm_cuda_enter(const tsm_cuda *cuda, tsm_error *error) {
    return tsm_cuda_check(cuda, cuda->api.cuCtxPushCurrent_v2(cuda->context), "use the GPU", error);
}

void tsm_cuda_leave(const tsm_cuda *cuda) {
    tsm_cuda_context left;
    cuda->api.cuCtxPopCurrent_v2(&left);
}

static tsm_status leave_with(const tsm_cuda *cuda, tsm_cuda_result result, const char *action,
                             tsm_error *error) {
    tsm_cuda_leave(cuda);
    return tsm_cuda_check(cuda, result, action, error);
}

/* The status of a call of the driver, which is made with the context current. */
#define CALL(cuda, call, action, error)                                            \
    (tsm_cuda_enter(cuda, error) == TSM_OK ? leave_with(cuda, call, action, error) \
                                           : TSM_DEVICE_FAILED)

/* ---- Finding devices ---- */

static tsm_status start(tsm_cuda_api *api, int *count, tsm_error *error) {
    tsm_status status = tsm_load_cuda(api, error);
    if (status != TSM_OK) return status;
    tsm_cuda_result result = api->cuInit(0);
    if (!result) result = api->cuDeviceGetCount(count);
    if (!result) return *count ? TSM_OK : tsm_report(error, TSM_UNSUPPORTED, "CUDA finds no GPU");
    tsm_report(error, TSM_UNSUPPORTED, "CUDA cannot start: %s (error %u)", explain(api, result),
               result);
    if (result == TSM_CUDA_ERROR_NOT_INITIALIZED) {
        tsm_report_more(error, "; if this process was forked from one that used CUDA, spawn it");
    }
    return TSM_UNSUPPORTED;
}

static int attribute(const tsm_cuda *cuda, unsigned which) {
    int value = 0;
    cuda->api.cuDeviceGetAttribute(&value, which, cuda->device);
    return value;
}

static bool is_wanted(const char *part) {
    const char *unwanted = tsm_find_variable(tsm_own_environment(), "TENSMITH_CUDA_WITHOUT");
    return !unwanted || !strstr(unwanted, part);
}

/* Finds the device and the libraries that suit it. This takes none of the device's memory. */
static tsm_status survey(tsm_cuda *cuda, int index, int *count, tsm_error *error) {
    *cuda = (tsm_cuda){0};
    tsm_status status = start(&cuda->api, count, error);
    if (status != TSM_OK) return status;
    tsm_cuda_result result = cuda->api.cuDeviceGet(&cuda->device, index);
    if (!result) result = cuda->api.cuDriverGetVersion(&cuda->driver_version);
    if (result) return tsm_cuda_check(cuda, result, "find the GPU", error);
    cuda->architecture = 10 * attribute(cuda, TSM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         attribute(cuda, TSM_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    /* CUDA 13 starts at Turing, though its first driver runs older GPUs too. */
    int newest =
        tsm_min(cuda->driver_version / 1000, cuda->architecture < 75 ? 12 : TSM_NEWEST_CUDA);
    status = tsm_nvrtc_open(&cuda->nvrtc, cuda->architecture, newest, error);
    if (status != TSM_OK) return status;
    cuda->uses_graphs = is_wanted("graphs");
    cuda->has_cublas = is_wanted("cublas") && tsm_load_cublas(&cuda->cublas, newest);
    cuda->has_cudnn = is_wanted("cudnn") && tsm_load_cudnn(&cuda->cudnn, newest);
    return TSM_OK;
}

static tsm_status count_devices(int *count, tsm_error *error) {
    tsm_cuda cuda;
    return survey(&cuda, 0, count, error);
}

static tsm_status describe(int index, tsm_gpu_facts *facts, tsm_error *error) {
    tsm_cuda cuda;
    int count, major = 0, minor = 0;
    tsm_status status = survey(&cuda, index, &count, error);
    if (status != TSM_OK) return status;
    *facts = (tsm_gpu_facts){
        .compute_units = attribute(&cuda, TSM_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .largest_group = attribute(&cuda, TSM_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
        .local_bytes = attribute(&cuda, TSM_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
        .argument_bytes = ARGUMENT_BYTES,
        .has_float64 = true};
    cuda.nvrtc.api.nvrtcVersion(&major, &minor);
    snprintf(facts->runtime, sizeof facts->runtime, "CUDA %d.%d, NVRTC %d.%d%s%s",
             cuda.driver_version / 1000, cuda.driver_version % 1000 / 10, major, minor,
             cuda.has_cublas ? ", cuBLAS" : "", cuda.has_cudnn ? ", cuDNN" : "");
    size_t bytes = 0;
    tsm_cuda_result result = cuda.api.cuDeviceTotalMem_v2(&bytes, cuda.device);
    facts->memory_bytes = facts->largest_buffer_bytes = (int64_t)bytes;
    if (!result)
        result = cuda.api.cuDeviceGetName(facts->name, sizeof facts->name - 1, cuda.device);
    return tsm_cuda_check(&cuda, result, "describe the GPU", error);
}

static tsm_status open_device(int index, tsm_gpu_context **context, tsm_error *error) {
    tsm_cuda *cuda = tsm_allocate(NULL, sizeof *cuda);
    if (!cuda) return tsm_out_of_memory(error);
    int count;
    tsm_status status = survey(cuda, index, &count, error);
    if (status == TSM_OK) {
        tsm_cuda_result result = cuda->api.cuDevicePrimaryCtxRetain(&cuda->context, cuda->device);
        status = tsm_cuda_check(cuda, result, "open the GPU", error);
    }
    /* The stream does not wait for the default one, which others may use while it records. */
    if (status == TSM_OK) {
        status = CALL(cuda, cuda->api.cuStreamCreate(&cuda->stream, TSM_CU_STREAM_NON_BLOCKING),
                      "make a stream", error);
    }
    if (status == TSM_OK) {
        *context = (tsm_gpu_context *)cuda;
    } else {
        tsm_free(cuda);
    }
    return status;
}

/* ---- Memory ---- */

static tsm_cuda_address address_of(tsm_gpu_address address) {
    return (uintptr_t)address.buffer + (uintptr_t)address.offset;
}

/* A kernel's failure shows only here. */
static tsm_status finish(tsm_gpu_context *context, tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    return CALL(cuda, cuda->api.cuStreamSynchronize(cuda->stream), "finish its work", error);
}

static tsm_status allocate(tsm_gpu_context *context, int64_t bytes, tsm_gpu_buffer **buffer,
                           tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    tsm_cuda_address address = 0;
    tsm_status status =
        CALL(cuda, cuda->api.cuMemAlloc_v2(&address, (size_t)bytes), "allocate memory", error);
    *buffer = (tsm_gpu_buffer *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    size_t unused = 0, total = 0;
    if (status == TSM_OUT_OF_MEMORY &&
        CALL(cuda, cuda->api.cuMemGetInfo_v2(&unused, &total), "", NULL) == TSM_OK) {
        tsm_report(error, status,
                   "the GPU is out of memory: %" PRId64 " MiB are needed, and %zu of %zu are free",
                   tsm_divide_up(bytes, 1 << 20), unused >> 20, total >> 20);
    }
    return status;
}

static void release(tsm_gpu_context *context, tsm_gpu_buffer *buffer) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    finish(context, NULL);
    (void)CALL(cuda, cuda->api.cuMemFree_v2((uintptr_t)buffer), "", NULL);
}

static tsm_status upload(tsm_gpu_context *context, tsm_gpu_address to, const void *from,
                         int64_t bytes, tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    tsm_status status = CALL(
        cuda, cuda->api.cuMemcpyHtoDAsync_v2(address_of(to), from, (size_t)bytes, cuda->stream),
        "copy to the GPU", error);
    return status == TSM_OK ? finish(context, error) : status;
}

static tsm_status download(tsm_gpu_context *context, void *to, tsm_gpu_address from, int64_t bytes,
                           tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    tsm_status status = CALL(
        cuda, cuda->api.cuMemcpyDtoHAsync_v2(to, address_of(from), (size_t)bytes, cuda->stream),
        "copy from the GPU", error);
    return status == TSM_OK ? finish(context, error) : status;
}

/* ---- Kernels ---- */

static tsm_status compile(tsm_gpu_context *context, const char *source, tsm_gpu_module **module,
                          tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    tsm_arena arena = tsm_arena_make(NULL);
    tsm_cuda_module loaded = NULL;
    const char *image;
    size_t bytes;
    tsm_status status = tsm_nvrtc_compile(&cuda->nvrtc, source, &arena, &image, &bytes, error);
    if (status == TSM_OK) {
        status = CALL(cuda, cuda->api.cuModuleLoadData(&loaded, image), "load a kernel", error);
    }
    tsm_arena_release(&arena);
    *module = (tsm_gpu_module *)loaded;
    return status;
}

static tsm_status find_kernel(tsm_gpu_context *context, tsm_gpu_module *module, const char *name,
                              tsm_gpu_kernel **kernel, tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    tsm_cuda_function found = NULL;
    tsm_status status =
        CALL(cuda, cuda->api.cuModuleGetFunction(&found, (tsm_cuda_module)module, name),
             "find a kernel", error);
    *kernel = (tsm_gpu_kernel *)found;
    return status;
}

static tsm_status launch(tsm_gpu_context *context, tsm_gpu_kernel *kernel, tsm_gpu_grid grid,
                         const tsm_gpu_argument *arguments, int count, tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    if (count > MOST_ARGUMENTS) {
        return tsm_report(error, TSM_DEVICE_FAILED, "a kernel cannot take %d arguments", count);
    }
    void *values[MOST_ARGUMENTS];
    for (int i = 0; i < count; i++) {
        values[i] = arguments[i].value ? (void *)arguments[i].value : (void *)&arguments[i].buffer;
    }
    return CALL(cuda,
                cuda->api.cuLaunchKernel((tsm_cuda_function)kernel, (unsigned)grid.groups, 1, 1,
                                         (unsigned)grid.group_size, 1, 1, 0, cuda->stream, values,
                                         NULL),
                "launch a kernel", error);
}

/* ---- Graphs ---- */

/* In this mode, other threads may go on allocating and copying. */
static tsm_status begin_graph(tsm_gpu_context *context, tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    if (!cuda->uses_graphs) return tsm_report(error, TSM_UNSUPPORTED, "graphs are switched off");
    unsigned mode = TSM_CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    return CALL(cuda, cuda->api.cuStreamBeginCapture_v2(cuda->stream, mode), "record a graph",
                error);
}

static tsm_cuda_result instantiate(const tsm_cuda *cuda, tsm_cuda_ready_graph *ready) {
    tsm_cuda_graph graph = NULL;
    tsm_cuda_result result = cuda->api.cuStreamEndCapture(cuda->stream, &graph);
    if (!result) result = cuda->api.cuGraphInstantiateWithFlags(ready, graph, 0);
    if (graph) cuda->api.cuGraphDestroy(graph);
    return result;
}

static tsm_status end_graph(tsm_gpu_context *context, tsm_gpu_recording **recording,
                            tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    tsm_cuda_ready_graph ready = NULL;
    tsm_status status = CALL(cuda, instantiate(cuda, &ready), "record a graph", error);
    *recording = status == TSM_OK ? (tsm_gpu_recording *)ready : NULL;
    return status;
}

static tsm_status replay_graph(tsm_gpu_context *context, tsm_gpu_recording *recording,
                               tsm_error *error) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    return CALL(cuda, cuda->api.cuGraphLaunch((tsm_cuda_ready_graph)recording, cuda->stream),
                "launch a graph", error);
}

/* CUDA keeps a graph that is running until it ends. */
static void release_graph(tsm_gpu_context *context, tsm_gpu_recording *recording) {
    const tsm_cuda *cuda = tsm_cuda_of(context);
    (void)CALL(cuda, cuda->api.cuGraphExecDestroy((tsm_cuda_ready_graph)recording), "", NULL);
}

static const tsm_gpu_recorder graphs = {begin_graph, end_graph, replay_graph, release_graph};

const tsm_gpu_driver tsm_cuda_driver = {.name = "cuda",
                                        .prelude = "gpu/kernels/cuda.cl",
                                        .count = count_devices,
                                        .describe = describe,
                                        .open = open_device,
                                        .allocate = allocate,
                                        .release = release,
                                        .upload = upload,
                                        .download = download,
                                        .compile = compile,
                                        .find_kernel = find_kernel,
                                        .launch = launch,
                                        .finish = finish,
                                        .recorder = &graphs,
                                        .library = &tsm_cuda_library};
