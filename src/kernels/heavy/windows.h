/* Slides windows over a dense x[batch, 3 axes, channels], for convolution and pooling.
 *
 * Along one axis, the outputs fall into runs whose windows have the same taps on real input. A run
 * from each axis makes a box of pixels that differ only in where they start, which is a patch for
 * the microkernels. So padding and the holes of a dilated input are never read, copied or
 * multiplied (but see depthwise.h), and each output takes its taps in the same order whatever task
 * it falls in. */
#ifndef TSM_KERNELS_HEAVY_WINDOWS_H
#define TSM_KERNELS_HEAVY_WINDOWS_H

#include "kernels/heavy/tasks.h"
#include "kernels/heavy/tiles.h"

typedef struct {
    const tsm_sliding_axis *axes;
    int64_t batch, channels, features; /* The last axis of the input, and of the result. */
    /* In a product, each group of features reads `depth` channels of its own at each tap, and has
     * its own matrix of weights, whose rows are the taps and then those channels. Otherwise there
     * is one group, and the depth is 1. */
    int64_t groups, depth;
    tsm_tile_operation operation;
    tsm_dtype dtype, weight_dtype;
} tsm_windows;

static inline int64_t tsm_count_taps(const tsm_windows *windows) {
    return windows->axes[0].size * windows->axes[1].size * windows->axes[2].size;
}

/* All of them or, if a panel of weights is so long that it would crowd the cache, one. */
static inline int64_t tsm_taps_at_once(const tsm_windows *windows) {
    int64_t taps = tsm_count_taps(windows);
    return windows->depth >= 128 && taps * windows->depth > 2048 ? 1 : taps;
}

/* Fills in `plan`, except for its `matrix_bytes`, and gives the number of tasks. */
int64_t TSM_KERNEL(plan_windows)(const tsm_windows *windows, const tsm_machine *machine,
                                 tsm_window_plan *plan);

void TSM_KERNEL(run_windows)(const tsm_windows *windows, const tsm_window_plan *plan,
                             const tsm_call *call, int64_t task);

/* Computes a box of the result, given along the batch and the three axes, and does not consume it.
 */
void TSM_KERNEL(slide_windows)(const tsm_windows *windows, const tsm_window_plan *plan,
                               const tsm_call *call, const tsm_span box[4], tsm_span columns);

/* The rows of the result that a box holds, which must follow each other. */
static inline tsm_result_block tsm_block_of(const tsm_sliding_axis *axes, const tsm_span box[4],
                                            tsm_span columns) {
    tsm_result_block block = {box[0].first, box[0].count, columns.first, columns.count};
    for (int i = 0; i < 3; i++) {
        block.row = block.row * axes[i].output + box[i + 1].first;
        block.rows *= box[i + 1].count;
    }
    return block;
}

/* For relays: these compute such a box, whose columns start a panel, and consume it. */
bool TSM_KERNEL(convolves_boxes)(const tsm_convolution_problem *problem);
void TSM_KERNEL(convolve_box)(const tsm_convolution_problem *problem, const tsm_call *call,
                              const tsm_span box[4], tsm_span columns);
void TSM_KERNEL(pool_box)(const tsm_pool_problem *problem, const tsm_call *call,
                          const tsm_span box[4], tsm_span columns);

#endif
