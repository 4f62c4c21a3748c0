/* The driver for OpenCL 1.2 and later, through the system's loader. */
#include "gpu/driver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "gpu/opencl/api.h"

enum { MAX_PLATFORMS = 16, MAX_DEVICES = 64 };

#define AS_MEMBER(result, name, ...) result (*name)(__VA_ARGS__); /* NOLINT(bugprone-macro-*) */
#define AS_NAME(result, name, ...) "cl" #name "\0"

/* Filled in once, by count_devices(). */
static struct { TSM_OPENCL_FUNCTIONS(AS_MEMBER) } cl;
static cl_device_id devices[MAX_DEVICES];
static int device_count;

typedef struct {
    cl_device_id device;
    cl_context context;
    cl_command_queue queue;
} opencl;

static const opencl *unwrap(const tsm_gpu_context *context) { return (const opencl *)context; }

static tsm_status check(int32_t code, const char *action, tsm_error *error) {
    if (code == CL_SUCCESS) return TSM_OK;
    const char *lack = code == CL_MEM_OBJECT_ALLOCATION_FAILURE ? "the device is out of memory, "
                       : code == CL_OUT_OF_HOST_MEMORY          ? "the host is out of memory, "
                       : code == CL_OUT_OF_RESOURCES            ? "the device is out of resources, "
                                                                : NULL;
    return tsm_report(error, lack ? TSM_OUT_OF_MEMORY : TSM_DEVICE_FAILED,
                      "OpenCL failed to %s (%serror %d)", action, lack ? lack : "", code);
}

/* ---- Devices ---- */

static tsm_status load(tsm_error *error) {
#ifdef __APPLE__
    static const char path[] = "/System/Library/Frameworks/OpenCL.framework/OpenCL";
#else
    static const char path[] = "libOpenCL.so.1";
#endif
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) return tsm_report(error, TSM_UNSUPPORTED, "OpenCL is missing (%s)", dlerror());
    char *member = (char *)&cl;
    for (const char *name = TSM_OPENCL_FUNCTIONS(AS_NAME); *name; name += strlen(name) + 1) {
        void *function = dlsym(library, name);
        if (!function) return tsm_report(error, TSM_UNSUPPORTED, "%s has no %s", path, name);
        memcpy(member, (const void *)&function, sizeof function);
        member += sizeof function;
    }
    return TSM_OK;
}

/* A fact of 4 or 8 bytes, on a little-endian host; 0 if the device does not know it. */
static int64_t number_of(cl_device_id device, uint32_t fact) {
    int64_t number = 0;
    return cl.GetDeviceInfo(device, fact, sizeof number, &number, NULL) == CL_SUCCESS ? number : 0;
}

static void text_of(cl_device_id device, uint32_t fact, char *text, size_t size) {
    char whole[1024] = "";
    cl.GetDeviceInfo(device, fact, sizeof whole - 1, whole, NULL);
    snprintf(text, size, "%.*s", (int)size - 1, whole);
}

static bool is_usable(cl_device_id device) {
    char version[16];
    text_of(device, CL_DEVICE_VERSION, version, sizeof version);
    for (int i = 0; i < device_count; i++) {
        if (devices[i] == device) return false; /* It is of two types. */
    }
    return strcmp(version, "OpenCL 1.2") >= 0 && number_of(device, CL_DEVICE_AVAILABLE) &&
           number_of(device, CL_DEVICE_COMPILER_AVAILABLE);
}

static void add_devices(cl_platform_id platform, uint64_t type) {
    cl_device_id found[MAX_DEVICES];
    uint32_t count = 0;
    if (cl.GetDeviceIDs(platform, type, MAX_DEVICES, found, &count) != CL_SUCCESS) return;
    for (uint32_t i = 0; i < count && i < MAX_DEVICES && device_count < MAX_DEVICES; i++) {
        if (is_usable(found[i])) devices[device_count++] = found[i];
    }
}

static tsm_status find_devices(tsm_error *error) {
    static const uint8_t types[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR,
                                    CL_DEVICE_TYPE_CPU};
    tsm_status status = load(error);
    if (status != TSM_OK) return status;
    cl_platform_id platforms[MAX_PLATFORMS];
    uint32_t count = 0;
    if (cl.GetPlatformIDs(MAX_PLATFORMS, platforms, &count) != CL_SUCCESS) count = 0;
    for (int type = 0; type < TSM_COUNT_OF(types); type++) {
        for (uint32_t i = 0; i < count && i < MAX_PLATFORMS; i++)
            add_devices(platforms[i], types[type]);
    }
    if (device_count) return TSM_OK;
    return tsm_report(error, TSM_UNSUPPORTED, "%s",
                      count ? "no OpenCL device has version 1.2 and a compiler"
                            : "OpenCL has no platform: install the GPU's driver, or PoCL");
}

static tsm_status count_devices(int *count, tsm_error *error) {
    tsm_status status = device_count ? TSM_OK : find_devices(error);
    *count = device_count;
    return status;
}

static tsm_status describe(int index, tsm_gpu_facts *facts, tsm_error *error) {
    (void)error;
    cl_device_id device = devices[index];
    *facts = (tsm_gpu_facts){
        .memory_bytes = number_of(device, CL_DEVICE_GLOBAL_MEM_SIZE),
        .largest_buffer_bytes = number_of(device, CL_DEVICE_MAX_MEM_ALLOC_SIZE),
        .compute_units = (int)number_of(device, CL_DEVICE_MAX_COMPUTE_UNITS),
        .largest_group = (int)number_of(device, CL_DEVICE_MAX_WORK_GROUP_SIZE),
        .local_bytes = (int)tsm_min(number_of(device, CL_DEVICE_LOCAL_MEM_SIZE), INT32_MAX),
        .argument_bytes = (int)tsm_min(number_of(device, CL_DEVICE_MAX_PARAMETER_SIZE), INT32_MAX),
        .has_float64 = number_of(device, CL_DEVICE_DOUBLE_FP_CONFIG) != 0,
        .is_cpu = (number_of(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0};
    text_of(device, CL_DEVICE_NAME, facts->name, sizeof facts->name);
    text_of(device, CL_DEVICE_VERSION, facts->runtime, sizeof facts->runtime);
    return TSM_OK;
}

static tsm_status open_device(int index, tsm_gpu_context **context, tsm_error *error) {
    opencl *self = tsm_allocate(NULL, sizeof *self);
    if (!self) return tsm_out_of_memory(error);
    int32_t code;
    self->device = devices[index];
    self->context = cl.CreateContext(NULL, 1, &self->device, NULL, NULL, &code);
    if (code == CL_SUCCESS) {
        self->queue = cl.CreateCommandQueue(self->context, self->device, 0, &code);
        if (code != CL_SUCCESS) cl.ReleaseContext(self->context);
    }
    if (code == CL_SUCCESS) {
        *context = (tsm_gpu_context *)self;
    } else {
        tsm_free(self);
    }
    return check(code, "open the device", error);
}

/* ---- Memory ---- */

static tsm_status allocate(tsm_gpu_context *context, int64_t bytes, tsm_gpu_buffer **buffer,
                           tsm_error *error) {
    int32_t code;
    *buffer = (tsm_gpu_buffer *)cl.CreateBuffer(unwrap(context)->context, CL_MEM_READ_WRITE,
                                                (size_t)bytes, NULL, &code);
    return check(code, "allocate", error);
}

static void release(tsm_gpu_context *context, tsm_gpu_buffer *buffer) {
    (void)context;
    cl.ReleaseMemObject((cl_mem)buffer);
}

static tsm_status upload(tsm_gpu_context *context, tsm_gpu_address to, const void *from,
                         int64_t bytes, tsm_error *error) {
    return check(cl.EnqueueWriteBuffer(unwrap(context)->queue, (cl_mem)to.buffer, CL_TRUE,
                                       (size_t)to.offset, (size_t)bytes, from, 0, NULL, NULL),
                 "copy to the device", error);
}

static tsm_status download(tsm_gpu_context *context, void *to, tsm_gpu_address from, int64_t bytes,
                           tsm_error *error) {
    return check(cl.EnqueueReadBuffer(unwrap(context)->queue, (cl_mem)from.buffer, CL_TRUE,
                                      (size_t)from.offset, (size_t)bytes, to, 0, NULL, NULL),
                 "copy from the device", error);
}

/* ---- Kernels ---- */

static void report_log(const opencl *self, cl_program program, tsm_error *error) {
    size_t bytes = 0;
    cl.GetProgramBuildInfo(program, self->device, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
    char *log = tsm_allocate_zeroed(NULL, bytes + 1);
    if (!log) return;
    cl.GetProgramBuildInfo(program, self->device, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
    tsm_report_more(error, ": %s", log);
    tsm_free(log);
}

static tsm_status compile(tsm_gpu_context *context, const char *source, tsm_gpu_module **module,
                          tsm_error *error) {
    const opencl *self = unwrap(context);
    int32_t code;
    cl_program program = cl.CreateProgramWithSource(self->context, 1, &source, NULL, &code);
    if (code != CL_SUCCESS) return check(code, "take a kernel's source", error);
    bool can_round =
        number_of(self->device, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    const char *options =
        can_round ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
    code = cl.BuildProgram(program, 1, &self->device, options, NULL, NULL);
    tsm_status status = check(code, "compile a kernel", error);
    if (status == TSM_OK) {
        *module = (tsm_gpu_module *)program;
    } else {
        report_log(self, program, error);
        cl.ReleaseProgram(program);
    }
    return status;
}

static tsm_status find_kernel(tsm_gpu_context *context, tsm_gpu_module *module, const char *name,
                              tsm_gpu_kernel **kernel, tsm_error *error) {
    (void)context;
    int32_t code;
    *kernel = (tsm_gpu_kernel *)cl.CreateKernel((cl_program)module, name, &code);
    return check(code, "find a kernel", error);
}

static tsm_status launch(tsm_gpu_context *context, tsm_gpu_kernel *kernel, tsm_gpu_grid grid,
                         const tsm_gpu_argument *arguments, int count, tsm_error *error) {
    for (int i = 0; i < count; i++) {
        const tsm_gpu_argument *next = &arguments[i];
        int32_t code = cl.SetKernelArg((cl_kernel)kernel, (uint32_t)i,
                                       next->value ? next->bytes : sizeof(cl_mem),
                                       next->value ? next->value : (const void *)&next->buffer);
        if (code != CL_SUCCESS) return check(code, "pass an argument to a kernel", error);
    }
    size_t group_size = (size_t)grid.group_size, items = (size_t)grid.groups * group_size;
    return check(cl.EnqueueNDRangeKernel(unwrap(context)->queue, (cl_kernel)kernel, 1, NULL, &items,
                                         &group_size, 0, NULL, NULL),
                 "launch a kernel", error);
}

static tsm_status finish(tsm_gpu_context *context, tsm_error *error) {
    return check(cl.Finish(unwrap(context)->queue), "finish its work", error);
}

const tsm_gpu_driver tsm_opencl_driver = {.name = "opencl",
                                          .prelude = "gpu/kernels/opencl.cl",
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
                                          .finish = finish};
