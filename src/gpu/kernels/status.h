/* A run's status word, which the host and the kernels share. */
#ifndef TSM_GPU_KERNELS_STATUS_H
#define TSM_GPU_KERNELS_STATUS_H

#include "base/common.h"

typedef struct {
    int32_t check; /* The number of the first that failed, from 1; or 0. */
    int32_t unused;
    int64_t index; /* What it found. */
} tsm_gpu_status;

#ifdef TSM_GLOBAL
TSM_INLINE void tsm_raise(TSM_GLOBAL char *word, int64_t check, int64_t index) {
    TSM_GLOBAL tsm_gpu_status *status = (TSM_GLOBAL tsm_gpu_status *)word;
    if (TSM_COMPARE_AND_SWAP(&status->check, 0, (int32_t)check) == 0) status->index = index;
}
#endif

#endif
