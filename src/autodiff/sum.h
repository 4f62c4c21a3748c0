/* Adding up the gradients that a value gets from its consumers. Those from a slice or a gather are
 * mostly zeros, and are written into one tensor in place: reading a sequence row by row then costs
 * no more backwards than forwards. */
#ifndef TSM_AUTODIFF_SUM_H
#define TSM_AUTODIFF_SUM_H

#include "graph/graph.h"

/* Empty when zeroed. */
typedef struct {
    tsm_value dense;
    tsm_value patches;       /* Zeros, after updates that do not overlap. */
    struct tsm_box *covered; /* It holds all of those. */
} tsm_gradient_sum;

void tsm_accumulate(tsm_graph *graph, tsm_gradient_sum *sum, tsm_value gradient);

/* NULL if the sum is empty. */
tsm_value tsm_total(tsm_graph *graph, tsm_gradient_sum *sum);

/* Either may be NULL, for none. */
tsm_value tsm_add_gradients(tsm_graph *graph, tsm_value a, tsm_value b);

#endif
