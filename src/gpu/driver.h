/* What a kind of device must offer. A driver loads its vendor's library at run time, and knows
 * nothing of plans, but for the steps that it may hand to a library.
 *
 * A context is one open device, with one queue that works in order. Its user holds a lock, so one
 * thread at a time is in a context, though not always the same one. A context stays open until the
 * process ends, and is never used after a fork. A driver's own memory comes from tsm_allocate(),
 * with no allocator. Failures are TSM_OUT_OF_MEMORY for an exhausted device, TSM_UNSUPPORTED for a
 * missing library or device, and otherwise TSM_DEVICE_FAILED. */
#ifndef TSM_GPU_DRIVER_H
#define TSM_GPU_DRIVER_H

#include "plan/plan.h"

/* Each driver defines these for itself, and casts. */
typedef struct tsm_gpu_context tsm_gpu_context;
typedef struct tsm_gpu_buffer tsm_gpu_buffer;
typedef struct tsm_gpu_module tsm_gpu_module;
typedef struct tsm_gpu_kernel tsm_gpu_kernel;
typedef struct tsm_gpu_recording tsm_gpu_recording;
typedef struct tsm_gpu_call tsm_gpu_call;

/* OpenCL has no pointers into a buffer. A buffer starts on 256 bytes at least; a plan's tensors
 * start on TSM_ALIGNMENT, and a view of one on any of its elements. */
typedef struct {
    tsm_gpu_buffer *buffer; /* NULL for a tensor that is absent. */
    int64_t offset;         /* In bytes. */
} tsm_gpu_address;

typedef struct {
    char name[128];    /* The product's. */
    char runtime[128]; /* The software that drives it, with its version. */
    int64_t memory_bytes, largest_buffer_bytes;
    int compute_units;
    int largest_group;  /* In work-items. */
    int local_bytes;    /* That one group's arrays may take. */
    int argument_bytes; /* That one kernel's arguments may take, at 8 for a buffer. */
    bool has_float64;
    bool is_cpu;
} tsm_gpu_facts;

/* The bytes of `value` or, if that is NULL, the start of `buffer`, which may be NULL too. */
typedef struct {
    tsm_gpu_buffer *buffer;
    const void *value;
    size_t bytes;
} tsm_gpu_argument;

/* Groups and their work-items are numbered along one axis. There are from 1 to INT32_MAX groups. */
typedef struct {
    int64_t groups;
    int group_size;
} tsm_gpu_grid;

/* Replays a sequence of work as one. Only launches and calls of a library come between
 * `begin` and `end`, and they do not run. A sequence has run once before it is recorded, and is
 * replayed only while every buffer that it names is alive. `end` follows every `begin` that
 * succeeds, even after a failure. If recording fails, the work is queued plainly from then on. */
typedef struct {
    tsm_status (*begin)(tsm_gpu_context *context, tsm_error *error);
    tsm_status (*end)(tsm_gpu_context *context, tsm_gpu_recording **recording, tsm_error *error);
    tsm_status (*replay)(tsm_gpu_context *context, tsm_gpu_recording *recording, tsm_error *error);
    void (*release)(tsm_gpu_context *context, tsm_gpu_recording *recording);
} tsm_gpu_recorder;

/* Takes over a matmul, a convolution or a filter's gradient, but not the step's nest. */
typedef struct {
    /* Leaves `*call` NULL to decline. The call keeps no pointer to the step. */
    tsm_status (*prepare)(tsm_gpu_context *context, const tsm_step *step, tsm_gpu_call **call,
                          int64_t *scratch_bytes, tsm_error *error);
    /* Queues it. The two operands' addresses include their accesses' offsets, the result is dense,
     * and the scratch starts on 256 bytes. */
    tsm_status (*run)(tsm_gpu_context *context, tsm_gpu_call *call, const tsm_gpu_address *operands,
                      tsm_gpu_address result, tsm_gpu_address scratch, tsm_error *error);
    void (*release)(tsm_gpu_context *context, tsm_gpu_call *call);
} tsm_gpu_library;

typedef struct {
    const char *name;    /* As in device="cuda". */
    const char *prelude; /* The embedded file that defines its dialect. */

    /* Loads the vendor's library, and counts at least one device or says why there is none. These
     * three are called under one lock for the process, and the others only with an index below the
     * count. */
    tsm_status (*count)(int *count, tsm_error *error);
    tsm_status (*describe)(int index, tsm_gpu_facts *facts, tsm_error *error);
    tsm_status (*open)(int index, tsm_gpu_context **context, tsm_error *error);

    /* No size is 0. Anything may be released while work on it is still queued. */
    tsm_status (*allocate)(tsm_gpu_context *context, int64_t bytes, tsm_gpu_buffer **buffer,
                           tsm_error *error);
    void (*release)(tsm_gpu_context *context, tsm_gpu_buffer *buffer);

    /* These follow the work that is queued, and have finished with the host's memory on return. */
    tsm_status (*upload)(tsm_gpu_context *context, tsm_gpu_address to, const void *from,
                         int64_t bytes, tsm_error *error);
    tsm_status (*download)(tsm_gpu_context *context, void *to, tsm_gpu_address from, int64_t bytes,
                           tsm_error *error);

    /* `source` is whole: it starts with the prelude, and includes nothing. The compiler must fuse
     * no multiply-add of its own, keep denormals, and round division and square roots correctly, as
     * far as the device can. Modules and kernels last as long as their context. */
    tsm_status (*compile)(tsm_gpu_context *context, const char *source, tsm_gpu_module **module,
                          tsm_error *error);
    tsm_status (*find_kernel)(tsm_gpu_context *context, tsm_gpu_module *module, const char *name,
                              tsm_gpu_kernel **kernel, tsm_error *error);

    /* Queues it. The arguments are read only during the call. */
    tsm_status (*launch)(tsm_gpu_context *context, tsm_gpu_kernel *kernel, tsm_gpu_grid grid,
                         const tsm_gpu_argument *arguments, int count, tsm_error *error);

    /* Waits for all the work that is queued. */
    tsm_status (*finish)(tsm_gpu_context *context, tsm_error *error);

    const tsm_gpu_recorder *recorder; /* Either may be NULL. */
    const tsm_gpu_library *library;
} tsm_gpu_driver;

extern const tsm_gpu_driver tsm_cuda_driver, tsm_opencl_driver;

#endif
