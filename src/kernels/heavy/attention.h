/* What attention's gradient shares with attention: how a block of dot products becomes weights. */
#ifndef TSM_KERNELS_HEAVY_ATTENTION_H
#define TSM_KERNELS_HEAVY_ATTENTION_H

#include "kernels/heavy/packing.h"
#include "kernels/heavy/tasks.h"

#define TSM_KEY_BLOCK 256
#define TSM_SCORE_STRIDE \
    (TSM_KEY_BLOCK + 16) /* The extra line keeps rows out of each other's sets. */

/* One head's queries against one block of its keys. Rows are TSM_SCORE_STRIDE apart. */
typedef struct {
    const tsm_attention_problem *problem;
    const tsm_call *call;
    int64_t batch, head;
    tsm_span queries, keys;
} tsm_score_block;

/* Raises each row's peak, which starts finite, and replaces its dot products with e^(score - peak),
 * whose sum it gives. Zeros follow, up to a whole vector. */
void TSM_KERNEL(weigh_products)(const tsm_score_block *block, float *products, float *peaks,
                                float *sums);

/* Zeroes the gradients of the scores that the mask replaces. */
void TSM_KERNEL(mask_gradients)(const tsm_score_block *block, float *gradients);

#endif
