/* Finds NVIDIA's libraries at run time. None is ever unloaded: they have threads and exit handlers.
 *
 * `newest` is the latest major version of CUDA that the driver and the device can run. The latest
 * library that is no later than that is taken. */
#ifndef TSM_GPU_CUDA_LOAD_H
#define TSM_GPU_CUDA_LOAD_H

#include "base/error.h"
#include "gpu/cuda/api.h"

enum { TSM_OLDEST_CUDA = 11, TSM_NEWEST_CUDA = 13 };

/* These two give TSM_UNSUPPORTED, and say what to install. */
tsm_status tsm_load_cuda(tsm_cuda_api *api, tsm_error *error);
tsm_status tsm_load_nvrtc(tsm_nvrtc_api *api, int newest, tsm_error *error);

bool tsm_load_cublas(tsm_cublas_api *api, int newest);
bool tsm_load_cudnn(tsm_cudnn_api *api, int newest);

#endif
