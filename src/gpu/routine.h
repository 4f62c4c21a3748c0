/* A device's kernels, known by their source. Each is compiled once, for all plans and sessions. */
#ifndef TSM_GPU_ROUTINE_H
#define TSM_GPU_ROUTINE_H

#include "gpu/device.h"

/* An entry of an embedded file, which `text` comes before. Or, with no file, a nest: `text` is then
 * its kernel, and calls that NEST and the type of its last parameter NUMBERS. */
typedef struct {
    const char *file, *entry, *text;
} tsm_gpu_source;

/* It lasts as long as its device. */
typedef struct {
    tsm_gpu_source source;
    tsm_gpu_kernel *kernel; /* NULL until it is compiled. */
    int number;             /* In the module that is being compiled, from 1; otherwise 0. */
} tsm_gpu_routine;

/* Finds the routine, or adds it with a copy of `source`. */
tsm_status tsm_gpu_intern(tsm_gpu *gpu, tsm_gpu_source source, tsm_gpu_routine **routine,
                          tsm_error *error);

/* Compiles those that have no kernel yet. The list may repeat itself. */
tsm_status tsm_gpu_compile(tsm_gpu *gpu, tsm_gpu_routine *const *routines, int count,
                           tsm_error *error);

/* Makes the tensor zeros on the device, whose copy is then the newer. False, with nothing changed,
 * if that cannot be done there. */
bool tsm_gpu_clear(tsm_gpu_mirror *mirror);

#endif
