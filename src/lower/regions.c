/* Pooling over regions of interest. A region is cut into bins, and how many samples a bin has
 * depends on the region's size, which is known only at run time. So one loop goes over the regions,
 * and one inside it over the samples, each turn of which serves every bin and channel. */
#include <math.h>

#include "lower/families.h"
#include "lower/repetition.h"
#include "lower/window.h"

enum { ROWS, COLUMNS };

/* A wild coordinate fails the run, as a bad index does, and does not keep it going for hours. */
enum { SAMPLE_LIMIT = 1 << 24 };

typedef struct {
    const tsm_onnx_node *node;
    tsm_value pixels; /* [images * height * width, channels] */
    int64_t extents[2], bins[2];
} pooler;

/* One region. Each is a scalar. */
typedef struct {
    tsm_value image;
    tsm_value starts[2], ends[2];
} region;

/* [bins down, bins across, channels] */
typedef tsm_value region_pool(tsm_graph *graph, const pooler *pool, const region *area);

/* The pixels where `rows` cross `columns`, which are floats. */
static tsm_value pick_pixels(tsm_graph *graph, const pooler *pool, const region *area,
                             tsm_value rows, tsm_value columns) {
    tsm_value offsets = tsm_times(graph, area->image, (double)pool->extents[ROWS]);
    offsets = tsm_add(graph, offsets, tsm_align(graph, tsm_cast(graph, rows, TSM_INT64), 0, 2));
    offsets = tsm_times(graph, offsets, (double)pool->extents[COLUMNS]);
    offsets = tsm_add(graph, offsets, tsm_cast(graph, columns, TSM_INT64));
    return tsm_gather(graph, pool->pixels, offsets, 0);
}

static tsm_value number_bins(tsm_graph *graph, const pooler *pool, int axis) {
    return tsm_cast(graph, tsm_iota(graph, pool->bins[axis]), pool->pixels->dtype);
}

/* Opens the loop over a bin's samples, whose state starts as `fill`. `counts` are how many there
 * are each way, as floats; `steps` become those of this turn's sample. */
static bool open_samples(tsm_graph *graph, const pooler *pool, tsm_repetition *loop, double fill,
                         const tsm_value *counts, tsm_value *steps) {
    const tsm_shape *shape =
        TSM_SHAPE(pool->bins[ROWS], pool->bins[COLUMNS], tsm_extent(pool->pixels, 1));
    loop->states[0] = tsm_full(graph, pool->pixels->dtype, shape, fill);
    tsm_value across = tsm_cast(graph, counts[COLUMNS], TSM_INT64);
    if (!tsm_open_loop(graph, loop)) return false;
    tsm_graph *body = loop->body;
    steps[ROWS] = tsm_cast(body, tsm_divide(body, loop->turn, across), pool->pixels->dtype);
    steps[COLUMNS] = tsm_cast(body, tsm_remainder(body, loop->turn, across), pool->pixels->dtype);
    return true;
}

/* Returns how many samples there were, as a float. */
static tsm_value close_samples(tsm_graph *graph, tsm_repetition *loop, const tsm_value *counts) {
    tsm_value count = tsm_multiply(graph, counts[ROWS], counts[COLUMNS]);
    tsm_close_loop(graph, loop,
                   tsm_wrap_index(graph, tsm_cast(graph, count, TSM_INT64), SAMPLE_LIMIT));
    return count;
}

/* ---- RoiAlign ---- */

/* The pixels on either side of a sample in each bin, and their weights. */
typedef struct {
    tsm_value pixels[2], weights[2];
} neighbours;

/* A sample up to one pixel outside the image takes the edge's value, and one beyond that is 0. */
static neighbours find_neighbours(tsm_graph *graph, tsm_value places, int64_t extent) {
    tsm_value inside = tsm_equal(graph, places, tsm_clip(graph, places, -1, (double)extent));
    places = tsm_clip(graph, places, 0, (double)(extent - 1));
    neighbours near = {{tsm_floor(graph, places), tsm_ceil(graph, places)}};
    near.weights[1] = tsm_subtract(graph, places, near.pixels[0]);
    near.weights[0] = tsm_plus(graph, tsm_negate(graph, near.weights[1]), 1);
    for (int side = 0; side < 2; side++) {
        near.weights[side] = tsm_fill_where(graph, tsm_not(graph, inside), near.weights[side], 0);
    }
    return near;
}

/* In "max" mode ONNX takes the greatest of a sample's four weighted pixels, and not their sum. */
static tsm_value align_region(tsm_graph *graph, const pooler *pool, const region *area) {
    const tsm_onnx_node *node = pool->node;
    bool averages = tsm_onnx_choice(graph, node, "mode", "avg, max") == 0;
    bool is_centred = tsm_onnx_opset(node) >= 16 &&
                      !tsm_onnx_choice(graph, node, "coordinate_transformation_mode",
                                       "half_pixel, output_half_pixel");
    int64_t ratio = tsm_onnx_bounded(graph, node, "sampling_ratio", 0, INT64_MIN, 1 << 11);
    tsm_value corners[2], sizes[2], counts[2], steps[2];
    for (int axis = 0; axis < 2; axis++) {
        tsm_value start = tsm_plus(graph, area->starts[axis], is_centred ? -0.5 : 0);
        tsm_value size = tsm_plus(graph, area->ends[axis], is_centred ? -0.5 : 0);
        size = tsm_subtract(graph, size, start);
        if (!is_centred) size = tsm_clip(graph, size, 1, INFINITY);
        size = sizes[axis] = tsm_over(graph, size, (double)pool->bins[axis]);
        corners[axis] =
            tsm_add(graph, start, tsm_multiply(graph, number_bins(graph, pool, axis), size));
        counts[axis] = ratio > 0 ? tsm_like(graph, size, (double)ratio)
                                 : tsm_clip(graph, tsm_ceil(graph, size), 0, INFINITY);
    }
    tsm_repetition loop = {0};
    if (!open_samples(graph, pool, &loop, averages ? 0 : -INFINITY, counts, steps))
        return TSM_POISON;
    tsm_graph *body = loop.body;
    neighbours near[2];
    for (int axis = 0; axis < 2; axis++) {
        tsm_value shift = tsm_multiply(body, tsm_plus(body, steps[axis], 0.5), sizes[axis]);
        tsm_value places = tsm_add(body, corners[axis], tsm_divide(body, shift, counts[axis]));
        near[axis] = find_neighbours(body, places, pool->extents[axis]);
    }
    for (int corner = 0; corner < 4; corner++) {
        int down = corner / 2, across = corner % 2;
        tsm_value weights = tsm_align(body, near[ROWS].weights[down], 0, 3);
        weights = tsm_multiply(body, weights, tsm_align(body, near[COLUMNS].weights[across], 1, 3));
        tsm_value y =
            pick_pixels(body, pool, area, near[ROWS].pixels[down], near[COLUMNS].pixels[across]);
        loop.states[0] = tsm_binary(body, averages ? TSM_OP_ADD : TSM_OP_MAXIMUM, loop.states[0],
                                    tsm_multiply(body, y, weights));
    }
    tsm_value count = close_samples(graph, &loop, counts);
    tsm_value y = averages ? tsm_divide(graph, loop.states[0], count) : loop.states[0];
    return tsm_fill_where(graph, tsm_is_exactly(graph, count, 0), y, 0);
}

/* ---- MaxRoiPool ---- */

static tsm_value round_half_away(tsm_graph *graph, tsm_value x) {
    tsm_value size = tsm_floor(graph, tsm_plus(graph, tsm_abs(graph, x), 0.5));
    tsm_value opposite = tsm_negate(graph, size);
    return tsm_select(graph, tsm_is_below(graph, x, 0), opposite, size);
}

/* A bin that is smaller than the largest repeats its last pixels. An empty one gives 0. */
static tsm_value quantise_region(tsm_graph *graph, const pooler *pool, const region *area) {
    tsm_value firsts[2], lasts[2], counts[2], steps[2], empty[2];
    for (int axis = 0; axis < 2; axis++) {
        double extent = (double)pool->extents[axis];
        tsm_value start = round_half_away(graph, area->starts[axis]);
        tsm_value size = tsm_subtract(graph, round_half_away(graph, area->ends[axis]), start);
        size = tsm_clip(graph, tsm_plus(graph, size, 1), 1, INFINITY);
        size = tsm_over(graph, size, (double)pool->bins[axis]);
        tsm_value bins = number_bins(graph, pool, axis);
        tsm_value first = tsm_floor(graph, tsm_multiply(graph, bins, size));
        tsm_value end = tsm_ceil(graph, tsm_multiply(graph, tsm_plus(graph, bins, 1), size));
        firsts[axis] = tsm_clip(graph, tsm_add(graph, first, start), 0, extent);
        end = tsm_clip(graph, tsm_add(graph, end, start), 0, extent);
        lasts[axis] = tsm_plus(graph, end, -1);
        size = tsm_subtract(graph, end, firsts[axis]);
        empty[axis] = tsm_align(graph, tsm_is_below(graph, size, 1), axis, 3);
        size = tsm_reduce(graph, TSM_OP_MAXIMUM, size, tsm_axis_bit(0));
        counts[axis] = tsm_reshape(graph, size, TSM_SCALAR_SHAPE);
    }
    tsm_repetition loop = {0};
    if (!open_samples(graph, pool, &loop, -INFINITY, counts, steps)) return TSM_POISON;
    tsm_graph *body = loop.body;
    for (int axis = 0; axis < 2; axis++) {
        steps[axis] = tsm_minimum(body, tsm_add(body, firsts[axis], steps[axis]), lasts[axis]);
    }
    tsm_value y = pick_pixels(body, pool, area, steps[ROWS], steps[COLUMNS]);
    loop.states[0] = tsm_maximum(body, loop.states[0], y);
    close_samples(graph, &loop, counts);
    return tsm_fill_where(graph, tsm_or(graph, empty[ROWS], empty[COLUMNS]), loop.states[0], 0);
}

/* ---- Both ---- */

/* Each row of `boxes` is left, top, right and bottom. */
static void pool_regions(tsm_graph *graph, tsm_onnx_node *node, region_pool *pool_region,
                         const int64_t *bins, tsm_value boxes, tsm_value images) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    if (!tsm_require_rank(graph, x, "X", 4, 4)) return;
    pooler pool = {node,
                   tsm_flatten(graph, tsm_channels_last(graph, x), 3),
                   {tsm_extent(x, 2), tsm_extent(x, 3)},
                   {bins[ROWS], bins[COLUMNS]}};
    images = tsm_wrap_natural_index(graph, images, tsm_extent(x, 0));
    boxes = tsm_times(graph, boxes, tsm_onnx_float(node, "spatial_scale", 1));
    const tsm_shape *shape = TSM_SHAPE(images->count, bins[ROWS], bins[COLUMNS], tsm_extent(x, 1));
    tsm_repetition loop = {{tsm_full(graph, x->dtype, shape, 0)}};
    if (loop.states[0]->count && x->count && tsm_open_loop(graph, &loop)) {
        tsm_graph *body = loop.body;
        region area = {tsm_gather(body, images, loop.turn, 0)};
        tsm_value box = tsm_gather(body, boxes, loop.turn, 0);
        for (int i = 0; i < 4; i++) {
            tsm_value edge = tsm_slice_axis(body, box, 0, i, 1, 1);
            (i < 2 ? area.starts : area.ends)[1 - i % 2] =
                tsm_reshape(body, edge, TSM_SCALAR_SHAPE);
        }
        loop.states[0] = tsm_record_turn(&loop, loop.states[0], pool_region(body, &pool, &area), 0);
        tsm_close_loop(graph, &loop, tsm_integer(graph, TSM_INT64, images->count));
    }
    tsm_onnx_set_rounded(graph, node, 0, tsm_channels_first(graph, loop.states[0]));
}

static void lower_roi_align(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value boxes = tsm_onnx_matching_input(graph, node, 1);
    tsm_value images = tsm_onnx_typed_input(graph, node, 2, TSM_INTEGER);
    tsm_require_shape(graph, boxes, "rois", TSM_SHAPE(tsm_extent(boxes, 0), 4));
    tsm_require_shape(graph, images, "batch_indices", TSM_SHAPE(tsm_extent(boxes, 0)));
    int64_t bins[2];
    bins[ROWS] = tsm_onnx_bounded(graph, node, "output_height", 1, 1, TSM_MAX_WINDOW);
    bins[COLUMNS] = tsm_onnx_bounded(graph, node, "output_width", 1, 1, TSM_MAX_WINDOW);
    pool_regions(graph, node, align_region, bins, boxes, images);
}

static void lower_max_roi_pool(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value rows = tsm_onnx_matching_input(graph, node, 1);
    tsm_require_shape(graph, rows, "rois", TSM_SHAPE(tsm_extent(rows, 0), 5));
    int64_t bins[2];
    tsm_onnx_window_list(graph, node, "pooled_shape", 2, 1, bins);
    tsm_value images = tsm_cast(graph, tsm_slice_axis(graph, rows, 1, 0, 1, 1), TSM_INT64);
    tsm_value boxes = tsm_slice_axis(graph, rows, 1, 1, 1, 4);
    pool_regions(graph, node, quantise_region, bins, boxes, tsm_ravel(graph, images));
}

#define ALIGN "mode:s output_height:i output_width:i sampling_ratio:i spatial_scale:f"

const tsm_operator tsm_regions_operators[] = {
    {"MaxRoiPool", 1, lower_max_roi_pool, 2, 2, 1, "pooled_shape:I! spatial_scale:f"},
    {"RoiAlign", 10, lower_roi_align, 3, 3, 1, ALIGN},
    {"RoiAlign", 16, lower_roi_align, 3, 3, 1, ALIGN " coordinate_transformation_mode:s"},
    {0},
};
