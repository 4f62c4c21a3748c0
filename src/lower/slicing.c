/* Operators that cut tensors apart, join them, or pad them. */
#include "lower/families.h"
#include "lower/formulas.h"

typedef struct {
    int64_t start, step, count;
} run;

/* The positions that `start:end:step` picks on an axis of `extent`. */
static run resolve_run(int64_t start, int64_t end, int64_t step, int64_t extent) {
    if (extent == 0) return (run){0, 1, 0};
    if (start < 0) start += extent;
    if (end < 0) end += extent;
    step = tsm_clamp(step, -extent, extent);
    start = tsm_clamp(start, 0, step > 0 ? extent : extent - 1);
    int64_t distance =
        step > 0 ? tsm_clamp(end, 0, extent) - start : start - tsm_clamp(end, -1, extent - 1);
    if (distance <= 0) return (run){0, 1, 0};
    return (run){start, step, tsm_divide_up(distance, step > 0 ? step : -step)};
}

/* Finds the part of `x` that the four lists from input `first` on pick. False after failing. */
static bool read_section(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x, int first,
                         tsm_section *section, tsm_shape *shape) {
    tsm_integers starts = tsm_onnx_list(graph, node, "starts", first);
    tsm_integers ends = tsm_onnx_list(graph, node, "ends", first + 1);
    tsm_integers listed = tsm_onnx_list(graph, node, "axes", first + 2);
    tsm_integers steps = tsm_onnx_list(graph, node, "steps", first + 3);
    tsm_axis_list axes = tsm_resolve_axes(graph, "axes", listed, tsm_rank(x), starts.count);
    bool matching = ends.count == starts.count && axes.count == starts.count &&
                    (!steps.present || steps.count == starts.count);
    if (!TSM_REQUIRE(graph, matching, "starts, ends, axes and steps must have the same length")) {
        return false;
    }
    *shape = *x->shape;
    *section = (tsm_section){0};
    for (int axis = 0; axis < shape->rank; axis++) section->step[axis] = 1;
    for (int i = 0; i < axes.count; i++) {
        int axis = axes.items[i];
        int64_t step = steps.present ? steps.items[i] : 1;
        if (!TSM_REQUIRE(graph, step != 0, "the step on axis %d is 0", axis)) return false;
        run picked = resolve_run(starts.items[i], ends.items[i], step, shape->extents[axis]);
        section->start[axis] = picked.start;
        section->step[axis] = picked.step;
        shape->extents[axis] = picked.count;
    }
    return true;
}

static void lower_slice(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_section section;
    tsm_shape shape;
    if (!read_section(graph, node, x, 1, &section, &shape)) return;
    tsm_onnx_set_output(graph, node, 0, tsm_slice(graph, x, &section, &shape));
}

/* The data, with what Slice would pick replaced by input 1, which broadcasts to it. */
static void lower_put_slice(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), patch = tsm_onnx_same_type_input(graph, node, 1);
    tsm_section section;
    tsm_shape shape;
    if (!read_section(graph, node, x, 2, &section, &shape)) return;
    patch = tsm_broadcast(graph, patch, &shape);
    tsm_onnx_set_output(graph, node, 0, tsm_update(graph, x, patch, &section));
}

static bool adds_up(tsm_integers sizes, int64_t total) {
    for (int i = 0; i < sizes.count; i++) {
        if (sizes.items[i] < 0 || sizes.items[i] > total) return false;
        total -= sizes.items[i];
    }
    return total == 0;
}

static bool check_split(tsm_graph *graph, const tsm_onnx_node *node, tsm_integers sizes,
                        int64_t extent) {
    int parts = tsm_onnx_output_count(node);
    if (sizes.count > 0) {
        return TSM_REQUIRE(graph, sizes.count == parts && adds_up(sizes, extent),
                           "split is %s, but it must be %d sizes that add up to %" PRId64,
                           tsm_format_extents(sizes.count, sizes.items).text, parts, extent);
    }
    int64_t asked = tsm_onnx_integer(node, "num_outputs", parts);
    return TSM_REQUIRE(graph, parts > 0 && asked == parts,
                       "num_outputs is %" PRId64 ", but the node has %d outputs", asked, parts) &&
           TSM_REQUIRE(graph, tsm_onnx_opset(node) >= 18 || extent % parts == 0,
                       "an extent of %" PRId64 " does not split into %d equal parts", extent,
                       parts);
}

static void lower_split(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), listed = tsm_onnx_optional_input(node, 1);
    int axis = tsm_onnx_axis(graph, node, 0, x), parts = tsm_onnx_output_count(node);
    int64_t extent = tsm_extent(x, axis), start = 0;
    tsm_integers sizes = listed ? tsm_read_integers(graph, listed, "split", parts)
                                : tsm_onnx_integers(node, "split");
    if (!check_split(graph, node, sizes, extent)) return;
    for (int i = 0; i < parts; i++) {
        int64_t size = sizes.count > 0 ? sizes.items[i]
                                       : tsm_min(tsm_divide_up(extent, parts), extent - start);
        tsm_onnx_set_output(graph, node, i, tsm_slice_axis(graph, x, axis, start, 1, size));
        start += size;
    }
}

static void lower_concat(tsm_graph *graph, tsm_onnx_node *node) {
    int count = tsm_onnx_input_count(node);
    tsm_value *parts = TSM_GRAPH_NEW(graph, tsm_value, count);
    if (!parts) return;
    for (int i = 0; i < count; i++) parts[i] = tsm_onnx_input(graph, node, i);
    int axis = tsm_onnx_axis(graph, node, 0, parts[0]);
    tsm_onnx_set_output(graph, node, 0, tsm_concat(graph, parts, count, axis));
}

typedef enum { CONSTANT, EDGE, REFLECT, WRAP } pad_mode;

/* Where each position of a padded axis takes its element from. The gather clamps, which is all
 * that EDGE needs. */
static tsm_value pad_sources(tsm_graph *graph, pad_mode mode, int64_t extent, int64_t before,
                             int64_t after) {
    tsm_value positions = tsm_iota(graph, before + extent + after);
    if (mode == WRAP) {
        positions = tsm_plus(graph, positions, (double)(extent - before % extent));
        return tsm_remainder(graph, positions, tsm_integer(graph, TSM_INT64, extent));
    }
    positions = tsm_plus(graph, positions, (double)-before);
    return mode == EDGE ? positions : tsm_reflect(graph, positions, extent, /*doubles_ends=*/false);
}

/* Crops first, so that what is cropped never comes back as padding. */
static tsm_value pad_from_itself(tsm_graph *graph, tsm_value x, pad_mode mode, int axis,
                                 int64_t before, int64_t after) {
    int64_t extent = tsm_extent(x, axis) + tsm_min(before, 0) + tsm_min(after, 0);
    x = tsm_slice_axis(graph, x, axis, tsm_max(-before, 0), 1, extent);
    if (before <= 0 && after <= 0) return x;
    if (!TSM_REQUIRE(graph, extent > 0, "axis %d has no elements to pad with", axis)) {
        return TSM_POISON;
    }
    tsm_value sources = pad_sources(graph, mode, extent, tsm_max(before, 0), tsm_max(after, 0));
    return tsm_gather(graph, x, sources, axis);
}

static bool read_pads(tsm_graph *graph, const tsm_onnx_node *node, int rank, int64_t *before,
                      int64_t *after) {
    tsm_integers pads = tsm_onnx_list(graph, node, "pads", 1);
    tsm_integers listed = tsm_onnx_list(graph, node, "axes", 3);
    tsm_axis_list axes = tsm_resolve_axes(graph, "axes", listed, rank, rank);
    if (!TSM_REQUIRE(graph, pads.count == 2 * axes.count,
                     "pads has %d entries, but it must have two for each of %d axes", pads.count,
                     axes.count)) {
        return false;
    }
    for (int i = 0; i < pads.count; i++) {
        int64_t amount = pads.items[i];
        if (!TSM_REQUIRE(graph, amount >= -TSM_MAX_COUNT && amount <= TSM_MAX_COUNT,
                         "pads holds %" PRId64 ", which is beyond any tensor's size", amount)) {
            return false;
        }
        (i < axes.count ? before : after)[axes.items[i % axes.count]] = amount;
    }
    return true;
}

static void lower_pad(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    pad_mode mode = (pad_mode)tsm_onnx_choice(graph, node, "mode", "constant, edge, reflect, wrap");
    int64_t before[TSM_MAX_RANK] = {0}, after[TSM_MAX_RANK] = {0};
    if (!read_pads(graph, node, tsm_rank(x), before, after)) return;
    if (mode == CONSTANT) {
        tsm_value fill = tsm_onnx_scalar_input(graph, node, 2);
        if (!fill) fill = tsm_like(graph, x, tsm_onnx_float(node, "value", 0));
        x = tsm_pad(graph, x, fill, before, after);
    } else {
        for (int axis = 0; axis < tsm_rank(x); axis++) {
            x = pad_from_itself(graph, x, mode, axis, before[axis], after[axis]);
        }
    }
    tsm_onnx_set_output(graph, node, 0, x);
}

/* An odd element is cropped from, or added to, the end. */
static void lower_center_crop_pad(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_shape sizes = tsm_onnx_shape(graph, node, "shape", 1);
    tsm_integers listed = tsm_onnx_integers(node, "axes");
    tsm_axis_list axes = tsm_resolve_axes(graph, "axes", listed, tsm_rank(x), tsm_rank(x));
    bool fits = sizes.rank == axes.count && tsm_checked_count(sizes.rank, sizes.extents) >= 0;
    if (!TSM_REQUIRE(graph, fits, "shape is %s, but it must be the extents of %d axes",
                     tsm_format_extents(sizes.rank, sizes.extents).text, axes.count)) {
        return;
    }
    for (int i = 0; i < axes.count; i++) {
        int64_t growth = sizes.extents[i] - tsm_extent(x, axes.items[i]);
        x = tsm_pad_axis(graph, x, 0, axes.items[i], growth / 2, growth - growth / 2);
    }
    tsm_onnx_set_output(graph, node, 0, x);
}

const tsm_operator tsm_slicing_operators[] = {
    {"CenterCropPad", 18, lower_center_crop_pad, 2, 2, 1, "axes:I"},
    {"Concat", 4, lower_concat, 1, TSM_VARIADIC, 1, "axis:i!"},
    {"Pad", 2, lower_pad, 1, 1, 1, "mode:s pads:I! value:f"},
    {"Pad", 11, lower_pad, 2, 3, 1, "mode:s"},
    {"Pad", 18, lower_pad, 2, 4, 1, "mode:s"},
    {"Slice", 1, lower_slice, 1, 1, 1, "starts:I! ends:I! axes:I"},
    {"Slice", 10, lower_slice, 3, 5, 1, ""},
    {"Split", 2, lower_split, 1, 1, TSM_VARIADIC, "axis:i split:I"},
    {"Split", 13, lower_split, 1, 2, TSM_VARIADIC, "axis:i"},
    {"Split", 18, lower_split, 1, 2, TSM_VARIADIC, "axis:i num_outputs:i"},
    {"ai.tensmith:PutSlice", 1, lower_put_slice, 4, 6, 1, ""},
    {0},
};
