/* Depthwise float32 convolution of images, for the usual sizes and strides of filter. The
 * padding beside an image is multiplied as zeros, so an infinite weight makes NaN of it. */
#ifndef TSM_KERNELS_HEAVY_DEPTHWISE_H
#define TSM_KERNELS_HEAVY_DEPTHWISE_H

#include "kernels/heavy/windows.h"

bool TSM_KERNEL(suits_depthwise_tiles)(const tsm_windows *windows);

/* As slide_windows(). */
void TSM_KERNEL(run_depthwise_tiles)(const tsm_windows *windows, const tsm_window_plan *plan,
                                     const tsm_call *call, const tsm_span box[4], tsm_span columns);

#endif
