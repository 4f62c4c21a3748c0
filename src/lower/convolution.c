/* Convolutions. Weights keep their own type: the kernel widens 16-bit floats as it reads them. */
#include "lower/activation.h"
#include "lower/families.h"
#include "lower/window.h"

/* Adds input 2, if there is one, to the channels-last `y`. */
static tsm_value add_bias(tsm_graph *graph, const tsm_onnx_node *node, tsm_value y) {
    tsm_value bias = tsm_onnx_matching_input(graph, node, 2);
    if (!bias || !tsm_require_shape(graph, bias, "B", TSM_SHAPE(tsm_extent(y, -1)))) return y;
    return tsm_add(graph, y, bias);
}

static void set_channels_first(tsm_graph *graph, tsm_onnx_node *node, tsm_value y) {
    tsm_value rounded = tsm_cast(graph, y, tsm_onnx_input(graph, node, 0)->dtype);
    tsm_onnx_set_output(graph, node, 0, tsm_channels_first(graph, rounded));
}

/* FusedConv may add a fourth input, before its activation. */
static void lower_conv(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value y = tsm_onnx_convolve(graph, node, x, tsm_onnx_same_type_input(graph, node, 1));
    y = add_bias(graph, node, y);
    tsm_value residual = tsm_onnx_matching_input(graph, node, 3);
    if (residual && tsm_require_shape(graph, residual, "Z", tsm_channels_first(graph, y)->shape)) {
        y = tsm_add(graph, y, tsm_channels_last(graph, residual));
    }
    set_channels_first(graph, node, tsm_onnx_fused_activation(graph, node, y));
}

/* [channels, features / groups, taps...] becomes [features, taps reversed..., channels / groups].
 */
static tsm_value turn_weights(tsm_graph *graph, tsm_value weights, int64_t groups) {
    tsm_shape shape = *weights->shape;
    int64_t channels = shape.extents[0] / groups, features = shape.extents[1];
    int64_t taps = tsm_shape_product(&shape, 2, shape.rank);
    weights = tsm_reshape(graph, weights, TSM_SHAPE(groups, channels, features, taps));
    weights = tsm_move_axis(graph, tsm_reverse(graph, weights, 3), 1, 3);
    if (tsm_failed(graph)) return TSM_POISON;
    shape.extents[0] = groups * features;
    for (int axis = 2; axis < shape.rank; axis++) shape.extents[axis - 1] = shape.extents[axis];
    shape.extents[shape.rank - 1] = channels;
    return tsm_reshape(graph, weights, &shape);
}

/* A transposed convolution slides by 1 over its input spread out by the stride. Its "pads" crop
 * the full result; output beyond the full result is added at the end. */
static tsm_window transposed_window(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                                    tsm_value weights) {
    tsm_window window = tsm_onnx_window(graph, node, x, weights);
    if (tsm_failed(graph)) return window;
    int spatial = tsm_rank(x) - 2;
    int64_t extra[TSM_MAX_SPATIAL] = {0}, asked[TSM_MAX_SPATIAL] = {0};
    tsm_onnx_window_list(graph, node, "output_padding", spatial, 0, extra);
    tsm_onnx_window_list(graph, node, "output_shape", spatial, 0, asked);
    bool is_asked = tsm_onnx_integers(node, "output_shape").count > 0;
    tsm_auto_pad mode = tsm_onnx_auto_pad(graph, node);
    for (int i = 0; i < spatial; i++) {
        tsm_window_axis *axis = &window.axes[i];
        int64_t extent = tsm_extent(x, i + 2), span = tsm_window_span(axis);
        if (!TSM_REQUIRE(graph, extent <= TSM_MAX_COUNT / axis->stride,
                         "the result is too long on axis %d for a tensor", i + 2)) {
            break;
        }
        if (is_asked || mode == TSM_SAME_UPPER || mode == TSM_SAME_LOWER) {
            int64_t full = (extent - 1) * axis->stride + span + extra[i];
            int64_t excess = full - (is_asked ? asked[i] : extent * axis->stride);
            tsm_share_padding(axis, tsm_max(excess, 0), mode);
            axis->after += tsm_min(excess, 0);
        }
        axis->before = span - 1 - axis->before;
        axis->after = span - 1 - axis->after + extra[i];
        axis->input_dilation = axis->stride;
        axis->stride = 1;
    }
    return window;
}

static void lower_conv_transpose(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value weights = tsm_onnx_same_type_input(graph, node, 1);
    tsm_window window = transposed_window(graph, node, x, weights);
    int64_t channels = tsm_extent(x, 1);
    if (!TSM_REQUIRE(graph, channels == tsm_extent(weights, 0) && channels % window.groups == 0,
                     "W is %s, but it must begin with the input's %" PRId64
                     " channels, which must be a multiple of group",
                     tsm_type_of(weights).text, channels)) {
        return;
    }
    weights = turn_weights(graph, weights, window.groups);
    tsm_value y = tsm_convolution(graph, tsm_channels_last(graph, x), weights, &window);
    set_channels_first(graph, node, add_bias(graph, node, y));
}

static void lower_causal_conv(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value weights = tsm_onnx_same_type_input(graph, node, 1);
    int64_t channels = tsm_extent(x, 1), length = tsm_extent(x, 2);
    int64_t taps = tsm_clamp(tsm_extent(weights, 2), 1, TSM_MAX_WINDOW);
    tsm_window window = tsm_unit_window(1);
    window.groups = tsm_max(channels, 1);
    window.axes[0].dilation = tsm_onnx_bounded(graph, node, "dilation", 1, 1, TSM_MAX_WINDOW);
    int64_t history = (taps - 1) * window.axes[0].dilation;
    const tsm_shape *state = TSM_SHAPE(tsm_extent(x, 0), channels, history);
    tsm_value parts[] = {tsm_onnx_matching_input(graph, node, 3), x};
    if (!parts[0]) parts[0] = tsm_full(graph, x->dtype, state, 0);
    tsm_require_rank(graph, x, "input", 3, 3);
    tsm_require_shape(graph, weights, "weight", TSM_SHAPE(channels, 1, taps));
    tsm_require_shape(graph, parts[0], "past_state", state);
    tsm_value samples = tsm_concat(graph, parts, 2, 2), y = tsm_channels_last(graph, x);
    if (x->count > 0) {
        weights = tsm_channels_last(graph, weights);
        y = tsm_convolution(graph, tsm_channels_last(graph, samples), weights, &window);
    }
    y = add_bias(graph, node, y);
    if (tsm_onnx_choice(graph, node, "activation", "none, silu, swish") != 0) {
        y = tsm_multiply(graph, y, tsm_logistic(graph, y));
    }
    set_channels_first(graph, node, y);
    tsm_onnx_set_rounded(graph, node, 1, tsm_slice_axis(graph, samples, 2, length, 1, history));
}

const tsm_operator tsm_convolution_operators[] = {
    {"CausalConvWithState", 27, lower_causal_conv, 2, 4, 2, "activation:s"},
    {"CausalConvWithState", 29, lower_causal_conv, 2, 4, 2, "activation:s dilation:i"},
    {"Conv", 1, lower_conv, 2, 3, 1, TSM_CONVOLUTION_ATTRIBUTES},
    {"ConvTranspose", 1, lower_conv_transpose, 2, 3, 1,
     TSM_CONVOLUTION_ATTRIBUTES " output_padding:I output_shape:I"},
    {"com.microsoft:FusedConv", 1, lower_conv, 2, 4, 1,
     TSM_CONVOLUTION_ATTRIBUTES " activation:s activation_params:F"},
    {0},
};
