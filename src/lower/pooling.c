/* Pools, over windows and over whole images. */
#include <math.h>

#include "lower/families.h"
#include "lower/window.h"

/* With "ceil_mode" a last window may overhang the padding, provided that it starts before the
 * padding does. The primitive has no such mode, so the padding is changed to fit. */
static tsm_window allow_overhang(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                                 tsm_window window) {
    bool rounds_up = tsm_onnx_flag(node, "ceil_mode", false) &&
                     tsm_onnx_auto_pad(graph, node) == TSM_PADS_LISTED;
    for (int i = 0; rounds_up && !tsm_failed(graph) && i < tsm_rank(x) - 2; i++) {
        tsm_window_axis *axis = &window.axes[i];
        int64_t end = axis->before + tsm_extent(x, i + 2), span = tsm_window_span(axis);
        int64_t room = end + axis->after - span;
        if (room <= -axis->stride) continue;
        int64_t last_start = tsm_round_up(tsm_max(room, 0), axis->stride);
        if (last_start >= end) last_start -= axis->stride;
        int64_t needed = last_start + span - end;
        axis->after = tsm_clamp(axis->after, needed, needed + axis->stride - 1);
    }
    return window;
}

static tsm_window pool_window(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x) {
    return allow_overhang(graph, node, x, tsm_onnx_sliding_window(graph, node, x, NULL));
}

/* How many elements each window averages, found by pooling ones. The overhang never counts. */
static tsm_value count_elements(tsm_graph *graph, tsm_value x, const tsm_window *declared,
                                tsm_window window, bool padding_counts) {
    tsm_shape ones = *TSM_SHAPE(1);
    double size = 1;
    bool is_uniform = true;
    for (int i = 0; i < tsm_rank(x) - 2; i++) {
        tsm_window_axis *axis = &window.axes[i];
        int64_t extent = tsm_extent(x, i + 2);
        if (padding_counts) {
            extent += axis->before + declared->axes[i].after;
            axis->before = 0;
            axis->after -= declared->axes[i].after;
        }
        tsm_append_extent(graph, &ones, extent);
        size *= (double)axis->size;
        is_uniform = is_uniform && axis->before == 0 && axis->after <= 0;
    }
    if (is_uniform) return tsm_like(graph, x, size);
    tsm_append_extent(graph, &ones, 1);
    return tsm_pool(graph, TSM_OP_ADD, tsm_full(graph, x->dtype, &ones, 1), &window);
}

tsm_value tsm_onnx_average_pool(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x) {
    tsm_window declared = tsm_onnx_sliding_window(graph, node, x, NULL);
    tsm_window window = allow_overhang(graph, node, x, declared);
    tsm_value totals = tsm_pool(graph, TSM_OP_ADD, tsm_channels_last(graph, x), &window);
    if (tsm_failed(graph)) return TSM_POISON;
    bool padding_counts = tsm_onnx_flag(node, "count_include_pad", false);
    tsm_value counts = count_elements(graph, x, &declared, window, padding_counts);
    return tsm_channels_first(graph, tsm_divide(graph, totals, counts));
}

static void lower_average_pool(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, tsm_onnx_average_pool(graph, node, x));
}

/* Replaces each spatial axis of the channels-first `x` by two: the windows of `y`, and their taps.
 */
static tsm_value unfold(tsm_graph *graph, tsm_value x, double fill, const tsm_window *window,
                        tsm_value y) {
    for (int axis = tsm_rank(y) - 1; axis >= 2; axis--) {
        x = tsm_unfold_axis(graph, x, fill, axis, &window->axes[axis - 2], tsm_extent(y, axis));
    }
    return x;
}

/* For each element of `x`, its offset if the spatial axes were stored in reverse order. */
static tsm_value column_major_offsets(tsm_graph *graph, tsm_value x) {
    tsm_shape reversed = *x->shape;
    tsm_permutation back = {{0, 1}};
    for (int axis = 2; axis < reversed.rank; axis++) {
        back.source[axis] = (uint8_t)(reversed.rank + 1 - axis);
        reversed.extents[axis] = tsm_extent(x, back.source[axis]);
    }
    return tsm_transpose(graph, tsm_reshape(graph, tsm_iota(graph, x->count), &reversed), back);
}

/* The offset into `x` of the first element of each window that equals its maximum, `y`. */
static tsm_value locate_maxima(tsm_graph *graph, tsm_value x, tsm_value y,
                               const tsm_window *window) {
    tsm_axes taps = 0;
    for (int i = 0; i < tsm_rank(x) - 2; i++) taps |= tsm_axis_bit(3 + 2 * i);
    tsm_value offsets = tsm_reshape(graph, tsm_iota(graph, x->count), x->shape);
    offsets = unfold(graph, offsets, (double)x->count, window, y);
    tsm_value windows = unfold(graph, x, -INFINITY, window, y);
    tsm_value found = tsm_is_peak(graph, windows, tsm_unsqueeze(graph, y, taps));
    offsets = tsm_select(graph, found, offsets, tsm_integer(graph, TSM_INT64, x->count));
    return tsm_squeeze(graph, tsm_reduce(graph, TSM_OP_MINIMUM, offsets, taps), taps);
}

/* The primitive takes floats, which hold the 8-bit integers that ONNX allows exactly. */
static void lower_max_pool(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    x = tsm_dtype_size(x->dtype) == 1 ? tsm_cast(graph, x, TSM_FLOAT32)
                                      : tsm_onnx_float_input(graph, node, 0);
    tsm_window window = pool_window(graph, node, x);
    tsm_value y = tsm_pool(graph, TSM_OP_MAXIMUM, tsm_channels_last(graph, x), &window);
    y = tsm_channels_first(graph, y);
    tsm_onnx_set_rounded(graph, node, 0, y);
    if (tsm_failed(graph) || !tsm_onnx_has_output(node, 1)) return;
    tsm_value offsets = locate_maxima(graph, x, y, &window);
    if (tsm_onnx_bounded(graph, node, "storage_order", 0, 0, 1)) {
        offsets = tsm_gather(graph, tsm_ravel(graph, column_major_offsets(graph, x)), offsets, 0);
    }
    tsm_onnx_set_output(graph, node, 1, offsets);
}

static double norm_order(tsm_graph *graph, const tsm_onnx_node *node) {
    return (double)tsm_onnx_bounded(graph, node, "p", 2, 1, INT32_MAX);
}

static void lower_lp_pool(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_window window = pool_window(graph, node, x);
    double order = norm_order(graph, node);
    tsm_value powers = tsm_raise(graph, tsm_abs(graph, tsm_channels_last(graph, x)), order);
    tsm_value y = tsm_root(graph, tsm_pool(graph, TSM_OP_ADD, powers, &window), order);
    tsm_onnx_set_rounded(graph, node, 0, tsm_channels_first(graph, y));
}

static tsm_axes spatial_axes(tsm_graph *graph, tsm_value x) {
    tsm_require_rank(graph, x, "the input", 2, TSM_MAX_RANK);
    return tsm_axes_from(2, tsm_rank(x));
}

static void lower_global_average_pool(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, tsm_mean(graph, x, spatial_axes(graph, x)));
}

static void lower_global_max_pool(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value y = tsm_reduce(graph, TSM_OP_MAXIMUM, x, spatial_axes(graph, x));
    tsm_onnx_set_rounded(graph, node, 0, y);
}

static void lower_global_lp_pool(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    double order = norm_order(graph, node);
    tsm_axes axes = spatial_axes(graph, x);
    tsm_onnx_set_rounded(graph, node, 0, tsm_norm(graph, x, axes, order));
}

#define POOL "auto_pad:s kernel_shape:I! pads:I strides:I"

const tsm_operator tsm_pooling_operators[] = {
    {"AveragePool", 1, lower_average_pool, 1, 1, 1, POOL},
    {"AveragePool", 7, lower_average_pool, 1, 1, 1, POOL " count_include_pad:i"},
    {"AveragePool", 10, lower_average_pool, 1, 1, 1, POOL " count_include_pad:i ceil_mode:i"},
    {"AveragePool", 19, lower_average_pool, 1, 1, 1,
     POOL " count_include_pad:i ceil_mode:i dilations:I"},
    {"GlobalAveragePool", 1, lower_global_average_pool, 1, 1, 1, ""},
    {"GlobalLpPool", 2, lower_global_lp_pool, 1, 1, 1, "p:i"},
    {"GlobalMaxPool", 1, lower_global_max_pool, 1, 1, 1, ""},
    {"LpPool", 2, lower_lp_pool, 1, 1, 1, POOL " p:i"},
    {"LpPool", 18, lower_lp_pool, 1, 1, 1, POOL " p:i ceil_mode:i dilations:I"},
    {"MaxPool", 1, lower_max_pool, 1, 1, 1, POOL},
    {"MaxPool", 8, lower_max_pool, 1, 1, 2, POOL " storage_order:i"},
    {"MaxPool", 10, lower_max_pool, 1, 1, 2, POOL " storage_order:i ceil_mode:i dilations:I"},
    {0},
};
