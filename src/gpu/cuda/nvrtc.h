/* Compiles CUDA C++ for one architecture, through the disk cache. It needs no device or driver. */
#ifndef TSM_GPU_CUDA_NVRTC_H
#define TSM_GPU_CUDA_NVRTC_H

#include "base/memory.h"
#include "gpu/cuda/load.h"

typedef struct {
    tsm_nvrtc_api api;
    int architecture; /* 90 stands for compute capability 9.0. */
    bool gives_ptx;   /* The device is newer than NVRTC, so its driver must finish the work. */
} tsm_nvrtc;

/* `newest` is as in load.h. */
tsm_status tsm_nvrtc_open(tsm_nvrtc *nvrtc, int architecture, int newest, tsm_error *error);

/* Gives a cubin, or PTX with its NUL, in `arena`. Thread-safe. */
tsm_status tsm_nvrtc_compile(const tsm_nvrtc *nvrtc, const char *source, tsm_arena *arena,
                             const char **image, size_t *bytes, tsm_error *error);

#endif
