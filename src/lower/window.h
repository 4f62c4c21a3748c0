/* What convolutions and pools share. ONNX puts channels first, and the primitives last, so rules
 * move the axis there and back; a pass cancels the moves between neighbours. */
#ifndef TSM_LOWER_WINDOW_H
#define TSM_LOWER_WINDOW_H

#include "lower/formulas.h"

/* The limit on each number in a window, so that the product of any two fits an int64_t. */
#define TSM_MAX_WINDOW ((int64_t)1 << 30)

#define TSM_CONVOLUTION_ATTRIBUTES "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"

typedef enum { TSM_PADS_LISTED, TSM_PADS_NONE, TSM_SAME_UPPER, TSM_SAME_LOWER } tsm_auto_pad;

tsm_auto_pad tsm_onnx_auto_pad(tsm_graph *graph, const tsm_onnx_node *node);

/* Fills `values` from an attribute of `count` numbers, none below `least`; or with `least`. */
void tsm_onnx_window_list(tsm_graph *graph, const tsm_onnx_node *node, const char *name, int count,
                          int64_t least, int64_t *values);

/* The window that a node's attributes list, for the channels-first `x`. If there are `weights`,
 * they give its sizes. Its padding is only that in "pads". */
tsm_window tsm_onnx_window(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                           tsm_value weights);

/* The same, with the padding that "auto_pad" asks of a window that slides over `x`. */
tsm_window tsm_onnx_sliding_window(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                                   tsm_value weights);

/* The same, after checking that the weights fit the channels of `x`. */
tsm_window tsm_onnx_convolution_window(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                                       tsm_value weights);

/* Shares padding between two ends. The odd element goes first, except for TSM_SAME_UPPER. */
void tsm_share_padding(tsm_window_axis *axis, int64_t total, tsm_auto_pad mode);

/* How many positions lie between a window's first tap and its last, both included. */
static inline int64_t tsm_window_span(const tsm_window_axis *axis) {
    return (axis->size - 1) * axis->dilation + 1;
}

static inline tsm_value tsm_channels_last(tsm_graph *graph, tsm_value x) {
    return tsm_move_axis(graph, x, 1, tsm_rank(x) - 1);
}

static inline tsm_value tsm_channels_first(tsm_graph *graph, tsm_value x) {
    return tsm_move_axis(graph, x, tsm_rank(x) - 1, 1);
}

/* ONNX's convolution of the channels-first `x`, without its bias. The result is channels-last. */
tsm_value tsm_onnx_convolve(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                            tsm_value weights);

/* AveragePool, of the channels-first `x`. */
tsm_value tsm_onnx_average_pool(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x);

#endif
