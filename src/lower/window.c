#include "lower/window.h"

tsm_auto_pad tsm_onnx_auto_pad(tsm_graph *graph, const tsm_onnx_node *node) {
    if (!*tsm_onnx_string(node, "auto_pad", ""))
        return TSM_PADS_LISTED; /* Old exporters' NOTSET. */
    return (tsm_auto_pad)tsm_onnx_choice(graph, node, "auto_pad",
                                         "NOTSET, VALID, SAME_UPPER, SAME_LOWER");
}

void tsm_onnx_window_list(tsm_graph *graph, const tsm_onnx_node *node, const char *name, int count,
                          int64_t least, int64_t *values) {
    tsm_integers listed = tsm_onnx_integers(node, name);
    bool fits = listed.count == 0 || listed.count == count;
    for (int i = 0; i < count; i++) {
        int64_t value = i < listed.count ? listed.items[i] : least;
        values[i] = tsm_clamp(value, least, TSM_MAX_WINDOW);
        fits = fits && values[i] == value;
    }
    if (fits) return;
    TSM_INVALID(graph, "%s is %s, but it must list %d numbers between %" PRId64 " and %" PRId64,
                name, tsm_format_extents(listed.count, listed.items).text, count, least,
                TSM_MAX_WINDOW);
}

static bool check_spatial_rank(tsm_graph *graph, tsm_value x) {
    if (tsm_rank(x) - 2 > TSM_MAX_SPATIAL) {
        tsm_fail(graph, TSM_UNSUPPORTED, "the input has %d spatial axes; at most %d are supported",
                 tsm_rank(x) - 2, TSM_MAX_SPATIAL);
    }
    return tsm_require_rank(graph, x, "the input", 3, TSM_MAX_RANK);
}

static void read_sizes(tsm_graph *graph, const tsm_onnx_node *node, tsm_value weights, int spatial,
                       int64_t *sizes) {
    tsm_onnx_window_list(graph, node, "kernel_shape", spatial, 1, sizes);
    bool listed = tsm_onnx_integers(node, "kernel_shape").count > 0;
    if (!weights && !listed) TSM_INVALID(graph, "kernel_shape is empty");
    if (!weights || !tsm_require_rank(graph, weights, "W", spatial + 2, spatial + 2)) return;
    for (int i = 0; i < spatial; i++) {
        if (!listed) sizes[i] = tsm_clamp(tsm_extent(weights, i + 2), 1, TSM_MAX_WINDOW);
        if (sizes[i] == tsm_extent(weights, i + 2)) continue;
        TSM_INVALID(graph, "W is %s, but the kernel's extent on axis %d must be %" PRId64,
                    tsm_type_of(weights).text, i + 2, sizes[i]);
    }
}

tsm_window tsm_onnx_window(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                           tsm_value weights) {
    tsm_window window = tsm_unit_window(0);
    if (!check_spatial_rank(graph, x)) return window;
    int spatial = tsm_rank(x) - 2;
    int64_t sizes[TSM_MAX_SPATIAL] = {0}, strides[TSM_MAX_SPATIAL] = {0};
    int64_t dilations[TSM_MAX_SPATIAL] = {0}, pads[2 * TSM_MAX_SPATIAL] = {0};
    read_sizes(graph, node, weights, spatial, sizes);
    tsm_onnx_window_list(graph, node, "strides", spatial, 1, strides);
    tsm_onnx_window_list(graph, node, "dilations", spatial, 1, dilations);
    if (tsm_onnx_auto_pad(graph, node) == TSM_PADS_LISTED) {
        tsm_onnx_window_list(graph, node, "pads", 2 * spatial, 0, pads);
    }
    for (int i = 0; i < spatial; i++) {
        window.axes[i] =
            (tsm_window_axis){sizes[i], strides[i], dilations[i], 1, pads[i], pads[spatial + i]};
    }
    window.groups = tsm_onnx_bounded(graph, node, "group", 1, 1, TSM_MAX_WINDOW);
    return window;
}

void tsm_share_padding(tsm_window_axis *axis, int64_t total, tsm_auto_pad mode) {
    axis->before = mode == TSM_SAME_UPPER ? total / 2 : total - total / 2;
    axis->after = total - axis->before;
}

tsm_window tsm_onnx_sliding_window(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                                   tsm_value weights) {
    tsm_window window = tsm_onnx_window(graph, node, x, weights);
    tsm_auto_pad mode = tsm_onnx_auto_pad(graph, node);
    if (tsm_failed(graph) || mode == TSM_PADS_LISTED || mode == TSM_PADS_NONE) return window;
    for (int i = 0; i < tsm_rank(x) - 2; i++) {
        tsm_window_axis *axis = &window.axes[i];
        int64_t extent = tsm_extent(x, i + 2);
        int64_t reach = tsm_round_up(extent, axis->stride) - axis->stride + tsm_window_span(axis);
        tsm_share_padding(axis, tsm_max(reach - extent, 0), mode);
    }
    return window;
}

tsm_window tsm_onnx_convolution_window(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                                       tsm_value weights) {
    tsm_window window = tsm_onnx_sliding_window(graph, node, x, weights);
    int64_t channels = tsm_extent(x, 1), groups = window.groups;
    bool fits = channels % groups == 0 && channels / groups == tsm_extent(weights, 1) &&
                tsm_extent(weights, 0) % groups == 0;
    TSM_REQUIRE(graph, fits,
                "W is %s, but with %" PRId64 " channels and group %" PRId64
                " it must be [a multiple of group, channels / group, ...]",
                tsm_type_of(weights).text, channels, groups);
    return window;
}

tsm_value tsm_onnx_convolve(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                            tsm_value weights) {
    tsm_window window = tsm_onnx_convolution_window(graph, node, x, weights);
    x = tsm_channels_last(graph, x);
    return tsm_convolution(graph, x, tsm_channels_last(graph, weights), &window);
}
