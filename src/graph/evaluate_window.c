#include "graph/evaluate_window.h"

#include <math.h>
#include <string.h>

#include "graph/evaluate_element.h"

int64_t tsm_tap_count(tsm_value node) {
    int64_t taps = 1;
    for (int i = 0; i < tsm_rank(node->operands[0]) - 2; i++) taps *= node->window->axes[i].size;
    return taps;
}

int64_t tsm_pixel_seen(tsm_value node, int64_t pixel, int64_t tap) {
    bool is_gradient =
        node->primitive == TSM_OP_FILTER_GRADIENT || node->primitive == TSM_OP_UNPOOL;
    tsm_value x = node->operands[0], y = is_gradient ? node->operands[1] : node;
    int64_t seen = 0, stride = 1;
    for (int axis = tsm_rank(x) - 2; axis >= 1; axis--) {
        const tsm_window_axis *window = &node->window->axes[axis - 1];
        int64_t outputs = tsm_extent(y, axis), inputs = tsm_extent(x, axis);
        int64_t spread = pixel % outputs * window->stride + tap % window->size * window->dilation -
                         window->before;
        int64_t position = spread / window->input_dilation;
        if (spread < 0 || spread % window->input_dilation != 0 || position >= inputs) return -1;
        seen += position * stride;
        stride *= inputs;
        pixel /= outputs;
        tap /= window->size;
    }
    return seen + pixel * stride;
}

void tsm_evaluate_filter_gradient(tsm_value node, const void *const *operands, void *result) {
    tsm_value dy = node->operands[1];
    int64_t batch = tsm_extent(dy, 0), features = tsm_extent(dy, -1), parts = node->extent;
    int64_t pixels = dy->count / batch / features, taps = tsm_tap_count(node);
    int64_t channels = tsm_extent(node->operands[0], -1), depth = tsm_extent(node, 2);
    for (int64_t i = 0; i < node->count; i++) {
        int64_t feature = i / taps / depth % features, part = i / taps / depth / features;
        int64_t channel = feature / (features / node->window->groups) * depth + i / taps % depth;
        int64_t end = (part + 1) * batch / parts * pixels;
        double total = 0;
        for (int64_t pixel = part * batch / parts * pixels; pixel < end; pixel++) {
            int64_t seen = tsm_pixel_seen(node, pixel, i % taps);
            if (seen < 0) continue;
            total += tsm_load_float(node->dtype, operands[0], seen * channels + channel) *
                     tsm_load_float(node->dtype, operands[1], pixel * features + feature);
        }
        tsm_store_float(node->dtype, result, i, total);
    }
}

void tsm_evaluate_pool(tsm_value node, const void *x, void *result) {
    int64_t channels = tsm_extent(node, -1), taps = tsm_tap_count(node);
    for (int64_t i = 0; i < node->count; i++) {
        tsm_element total = {.real = node->combine == TSM_OP_ADD ? 0 : -INFINITY};
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t pixel = tsm_pixel_seen(node, i / channels, tap);
            if (pixel < 0) continue;
            tsm_element next = tsm_load_element(node->dtype, x, pixel * channels + i % channels);
            total = tsm_combine_elements(node->combine, node->dtype, total, next);
        }
        tsm_store_element(node->dtype, result, i, total);
    }
}

void tsm_evaluate_unpool(tsm_value node, const void *const *operands, void *result) {
    int64_t channels = tsm_extent(node, -1), taps = tsm_tap_count(node);
    memset(result, 0, tsm_bytes(node));
    for (int64_t i = 0; i < node->operands[1]->count; i++) {
        int64_t winner = -1;
        double peak = 0;
        for (int64_t tap = 0; tap < taps && !isnan(peak); tap++) {
            int64_t pixel = tsm_pixel_seen(node, i / channels, tap);
            if (pixel < 0) continue;
            double x = tsm_load_float(node->dtype, operands[0], pixel * channels + i % channels);
            if (winner >= 0 && x <= peak) continue;
            winner = pixel * channels + i % channels;
            peak = x;
        }
        if (winner < 0) continue;
        double earlier = tsm_load_float(node->dtype, result, winner);
        tsm_store_float(node->dtype, result, winner,
                        earlier + tsm_load_float(node->dtype, operands[1], i));
    }
}
