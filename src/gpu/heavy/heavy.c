/* Chooses the device kernels for a heavy primitive. */
#include "gpu/setup.h"

bool tsm_gpu_set_up_heavy(tsm_gpu_setup *setup, const tsm_step *step) {
    (void)setup, (void)step;
    return false;
}
