/* How a step becomes launches of kernels. This happens once, when a plan is prepared, so tensors
 * are known by their places and get addresses only in a run.
 *
 * Nothing here returns a failure: it escapes through the arena, so hold no other memory. */
#ifndef TSM_GPU_SETUP_H
#define TSM_GPU_SETUP_H

#include "gpu/driver.h"

/* A zeroed place is absent, and a kernel gets a null pointer for it. */
typedef struct {
    int slot;       /* Which of a run's buffers. */
    int64_t offset; /* In bytes. It may be moved, within the tensor. */
} tsm_gpu_place;

typedef struct {
    tsm_arena *arena; /* For what is needed only while preparing. It escapes when it runs out. */
    const tsm_gpu_facts *facts;
} tsm_gpu_setup;

/* The element of an access at which all indices are 0. Absent if it has no buffer. */
tsm_gpu_place tsm_gpu_place_access(tsm_gpu_setup *setup, const tsm_access *access);

static inline tsm_gpu_place tsm_gpu_place_buffer(tsm_gpu_setup *setup, tsm_buffer *buffer) {
    return tsm_gpu_place_access(setup, &(tsm_access){buffer});
}

/* The dense elements of any constant of the step's graph, such as a weight that has been transposed
 * for a kernel. It is computed once, and shared by the session's plans. */
tsm_gpu_place tsm_gpu_place_constant(tsm_gpu_setup *setup, tsm_value constant);

/* Uninitialised memory that lasts until the step ends. It starts on 256 bytes. */
tsm_gpu_place tsm_gpu_place_scratch(tsm_gpu_setup *setup, int64_t bytes);

#define TSM_GPU_MAX_PLACES 16
#define TSM_GPU_MAX_PARAMETER_BYTES 976 /* With three places, all that OpenCL promises. */

/* The kernel's source is the prelude, `definitions`, and the embedded `file` with what it includes.
 * Each distinct source is compiled once for a device, so sizes belong in the parameters. It takes a
 * TSM_BUFFER() for each place, and then the parameters, if any, as one structure. */
typedef struct {
    const char *file;        /* Such as "gpu/kernels/matmul.cl". */
    const char *definitions; /* May be NULL. */
    const char *entry;
    tsm_gpu_grid grid;
    int place_count;
    tsm_gpu_place places[TSM_GPU_MAX_PLACES];
    const void *parameters;
    size_t parameter_bytes;
} tsm_gpu_launch;

/* Launches run in order, and each sees what those before it wrote. Everything is copied. */
void tsm_gpu_add_launch(tsm_gpu_setup *setup, const tsm_gpu_launch *launch);

/* printf into the arena, for definitions. */
const char *tsm_gpu_format(tsm_gpu_setup *setup, const char *format, ...) TSM_PRINTF(2, 3);

/* Adds the launches that compute the results of `step->kernel`, which is a heavy primitive, but not
 * those of the step's nest. False, before it has added any, if no kernel serves; the step then runs
 * on the host. A step with a float64 operand or result comes only to a device that has the type. */
bool tsm_gpu_set_up_heavy(tsm_gpu_setup *setup, const tsm_step *step);

#endif
