/* Winograd's minimal filtering for 3 by 3 convolutions in float32.
 *
 * The weights are transformed as they are used, from the same packing that windows.h reads. That
 * costs about as much as four more tiles, but needs no more memory, and where the weights outweigh
 * the image it is quicker than fetching four times their bytes. */
#ifndef TSM_KERNELS_HEAVY_WINOGRAD_H
#define TSM_KERNELS_HEAVY_WINOGRAD_H

#include "kernels/heavy/windows.h"

#define TSM_WINOGRAD_DEPTH 64 /* The channels that are summed at a time. */

/* Whether it applies and is quicker. It rounds differently, so only the problem decides. */
bool TSM_KERNEL(suits_winograd)(const tsm_windows *windows);

/* As plan_windows(), but `plan->pixels` cuts tiles. Sets the work's tasks and scratch. */
void TSM_KERNEL(plan_winograd)(const tsm_windows *windows, const tsm_machine *machine,
                               tsm_window_plan *plan, tsm_work *work);

void TSM_KERNEL(run_winograd)(const tsm_windows *windows, const tsm_window_plan *plan,
                              const tsm_call *call, int64_t task);

#endif
