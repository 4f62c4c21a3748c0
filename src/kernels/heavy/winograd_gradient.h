/* The gradient of a 3 by 3 filter in float32, by the transforms of points.h. */
#ifndef TSM_KERNELS_HEAVY_WINOGRAD_GRADIENT_H
#define TSM_KERNELS_HEAVY_WINOGRAD_GRADIENT_H

#include "kernels/heavy/tasks.h"
#include "kernels/target.h"

/* What a task adds up: a matrix whose rows are its channels and, within each, the taps. */
typedef struct {
    tsm_span images, channels, features;
    char *sums;
    int64_t row_step;
} tsm_filter_sums;

/* Whether it applies and is quicker. It rounds differently, so only the problem decides. */
bool TSM_KERNEL(suits_winograd_gradient)(const tsm_filter_gradient_problem *problem);

/* For a task of so many channels. */
int64_t TSM_KERNEL(winograd_gradient_scratch)(int64_t channels);

/* Adds to the sums, whose channels and features are whole vectors. The transforms turn an infinity
 * into NaN and spread it, so this gives whether all that it added is finite. */
bool TSM_KERNEL(add_winograd_gradient)(const tsm_filter_gradient_problem *problem,
                                       const tsm_call *call, const tsm_filter_sums *task,
                                       char *scratch);

#endif
