#include "graph/shorthand.h"

tsm_value tsm_is_peak(tsm_graph *graph, tsm_value x, tsm_value peak) {
    tsm_value equal = tsm_equal(graph, x, peak);
    return tsm_dtype_is(x->dtype, TSM_FLOAT) ? tsm_or(graph, equal, tsm_is_nan(graph, x)) : equal;
}

tsm_value tsm_reverse(tsm_graph *graph, tsm_value x, int axis) {
    int64_t extent = tsm_extent(x, axis);
    return extent < 2 ? x : tsm_slice_axis(graph, x, axis, extent - 1, -1, extent);
}

tsm_value tsm_pad_axis(tsm_graph *graph, tsm_value x, double fill, int axis, int64_t before,
                       int64_t after) {
    if (tsm_failed(graph)) return TSM_POISON;
    int64_t befores[TSM_MAX_RANK] = {0}, afters[TSM_MAX_RANK] = {0};
    befores[axis] = before;
    afters[axis] = after;
    return tsm_pad(graph, x, tsm_like(graph, x, fill), befores, afters);
}

tsm_value tsm_unfold_axis(tsm_graph *graph, tsm_value x, double fill, int axis,
                          const tsm_window_axis *window, int64_t count) {
    tsm_value starts = tsm_times(graph, tsm_iota(graph, count), (double)window->stride);
    starts = tsm_unsqueeze(graph, starts, tsm_axis_bit(1));
    tsm_value taps = tsm_times(graph, tsm_iota(graph, window->size), (double)window->dilation);
    x = tsm_pad_axis(graph, x, fill, axis, window->before, window->after);
    return tsm_gather(graph, x, tsm_add(graph, starts, taps), axis);
}
