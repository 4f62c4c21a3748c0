/* The scalar evaluator's sliding windows. Each `node` has a window on its first operand. */
#ifndef TSM_GRAPH_EVALUATE_WINDOW_H
#define TSM_GRAPH_EVALUATE_WINDOW_H

#include "graph/graph.h"

int64_t tsm_tap_count(tsm_value node);

/* The pixel of the input that `tap` of window `pixel` sees, or -1 if none. Pixels are numbered over
 * the batch and the spatial axes. */
int64_t tsm_pixel_seen(tsm_value node, int64_t pixel, int64_t tap);

void tsm_evaluate_filter_gradient(tsm_value node, const void *const *operands, void *result);
void tsm_evaluate_pool(tsm_value node, const void *x, void *result);
void tsm_evaluate_unpool(tsm_value node, const void *const *operands, void *result);

#endif
