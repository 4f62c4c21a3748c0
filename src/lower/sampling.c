/* Operators that read an image at computed places. */
#include <math.h>

#include "lower/families.h"
#include "lower/window.h"

/* ---- GridSample ---- */

typedef enum { LINEAR, NEAREST, CUBIC } filter_kind;
typedef enum { ZEROS, BORDER, REFLECTION } padding_mode;

typedef struct {
    filter_kind filter;
    padding_mode padding;
    bool align_corners;
    bool in_pixels; /* Coordinates are, and do not run from -1 to 1. */
} sampler;

/* The pixels that each point is made of. Each of these is [batch, points, taps]. */
typedef struct {
    tsm_value offsets, weights, outside;
} stencil;

/* From [-1, 1] to pixels. The limit keeps the taps of a far-off point from wrapping around. */
static tsm_value to_pixels(tsm_graph *graph, const sampler *how, tsm_value coordinates,
                           int64_t extent) {
    double width = (double)(extent - how->align_corners);
    tsm_value pixels = coordinates;
    if (!how->in_pixels) {
        pixels = tsm_times(graph, tsm_plus(graph, coordinates, 1), width / 2);
        pixels = tsm_plus(graph, pixels, how->align_corners ? 0 : -0.5);
    }
    return tsm_clip(graph, pixels, -0x1p60, 0x1p60);
}

/* Keys's cubic filter with a = -3/4, at distances of at most 2. */
static tsm_value cubic_weights(tsm_graph *graph, tsm_value distance) {
    tsm_value near = tsm_plus(graph, tsm_times(graph, distance, 1.25), -2.25);
    near = tsm_plus(graph, tsm_multiply(graph, near, tsm_square(graph, distance)), 1);
    tsm_value far = tsm_square(graph, tsm_plus(graph, distance, -2));
    far = tsm_times(graph, tsm_multiply(graph, far, tsm_plus(graph, distance, -1)), -0.75);
    return tsm_select(graph, tsm_is_above(graph, distance, 1), far, near);
}

static stencil sample_axis(tsm_graph *graph, const sampler *how, tsm_value coordinates,
                           int64_t extent) {
    int taps = how->filter == NEAREST ? 1 : how->filter == LINEAR ? 2 : 4;
    tsm_value pixels = to_pixels(graph, how, coordinates, extent);
    tsm_value whole = tsm_unary(graph, taps == 1 ? TSM_OP_ROUND : TSM_OP_FLOOR, pixels);
    tsm_value steps = tsm_plus(graph, tsm_iota(graph, taps), taps == 4 ? -1 : 0);
    tsm_value indices = tsm_add(graph, tsm_cast(graph, whole, TSM_INT64), steps);

    tsm_value weights = tsm_full(graph, pixels->dtype, indices->shape, 1);
    if (taps > 1) {
        tsm_value fraction = tsm_subtract(graph, pixels, whole);
        tsm_value gap = tsm_subtract(graph, fraction, tsm_cast(graph, steps, pixels->dtype));
        tsm_value distance = tsm_abs(graph, gap);
        weights =
            taps == 2 ? tsm_subtract(graph, weights, distance) : cubic_weights(graph, distance);
    }
    if (how->padding == REFLECTION) {
        indices = tsm_reflect(graph, indices, extent, !how->align_corners);
    }
    tsm_value inside = tsm_clip(graph, indices, 0, (double)(extent - 1));
    return (stencil){inside, weights, tsm_not(graph, tsm_equal(graph, inside, indices))};
}

/* Combines every tap of `a` with every tap of `b`. */
static tsm_value pair_taps(tsm_graph *graph, tsm_primitive combine, tsm_value a, tsm_value b) {
    a = tsm_unsqueeze(graph, a, tsm_axis_bit(3));
    tsm_value y = tsm_binary(graph, combine, a, tsm_unsqueeze(graph, b, tsm_axis_bit(2)));
    int64_t taps = tsm_extent(y, 2) * tsm_extent(y, 3);
    return tsm_reshape(graph, y, TSM_SHAPE(tsm_extent(y, 0), tsm_extent(y, 1), taps));
}

/* `points` is [batch, points, coordinates], with the coordinate on the last axis of `x` first. */
static stencil sample(tsm_graph *graph, const sampler *how, tsm_value x, tsm_value points) {
    stencil all = {tsm_positions(graph, tsm_extent(x, 0), 0, 3)};
    all.weights = tsm_full(graph, points->dtype, TSM_SHAPE(1, 1, 1), 1);
    all.outside = tsm_full(graph, TSM_BOOL, TSM_SHAPE(1, 1, 1), false);
    for (int axis = 2; axis < tsm_rank(x); axis++) {
        tsm_value coordinates = tsm_slice_axis(graph, points, 2, tsm_rank(x) - 1 - axis, 1, 1);
        stencil along = sample_axis(graph, how, coordinates, tsm_extent(x, axis));
        all.offsets = tsm_times(graph, all.offsets, (double)tsm_extent(x, axis));
        all.offsets = pair_taps(graph, TSM_OP_ADD, all.offsets, along.offsets);
        all.weights = pair_taps(graph, TSM_OP_MULTIPLY, all.weights, along.weights);
        all.outside = pair_taps(graph, TSM_OP_OR, all.outside, along.outside);
    }
    return all;
}

/* The channels-first `x` at those points: [batch, points, 1, channels]. */
static tsm_value interpolate(tsm_graph *graph, const sampler *how, tsm_value x, tsm_value points) {
    stencil taps = sample(graph, how, x, points);
    tsm_value pixels = tsm_flatten(graph, tsm_channels_last(graph, x), tsm_rank(x) - 1);
    tsm_value y = tsm_gather(graph, pixels, taps.offsets, 0);
    if (how->padding == ZEROS)
        y = tsm_fill_where(graph, tsm_align(graph, taps.outside, 0, 4), y, 0);
    if (how->filter != NEAREST) {
        y = tsm_as_real(graph, y);
        tsm_value weights = tsm_cast(graph, tsm_align(graph, taps.weights, 0, 4), y->dtype);
        y = tsm_sum(graph, tsm_multiply(graph, y, weights), tsm_axis_bit(2));
    }
    return y;
}

static void lower_grid_sample(tsm_graph *graph, tsm_onnx_node *node) {
    const char *filters =
        tsm_onnx_opset(node) < 20 ? "bilinear, nearest, bicubic" : "linear, nearest, cubic";
    sampler how = {.align_corners = tsm_onnx_flag(node, "align_corners", false)};
    how.filter = (filter_kind)tsm_onnx_choice(graph, node, "mode", filters);
    how.padding =
        (padding_mode)tsm_onnx_choice(graph, node, "padding_mode", "zeros, border, reflection");
    tsm_value x = tsm_onnx_input(graph, node, 0), grid = tsm_onnx_float_input(graph, node, 1);
    int rank = tsm_rank(x);
    if (!tsm_require_rank(graph, x, "X", 3, TSM_MAX_RANK)) return;
    tsm_shape shape = {rank, {tsm_extent(x, 0)}};
    for (int axis = 1; axis < rank - 1; axis++) shape.extents[axis] = tsm_extent(grid, axis);
    shape.extents[rank - 1] = rank - 2;
    if (!tsm_require_shape(graph, grid, "grid", &shape)) return;
    grid = tsm_reshape(
        graph, grid, TSM_SHAPE(shape.extents[0], tsm_shape_product(&shape, 1, rank - 1), rank - 2));

    tsm_value y = interpolate(graph, &how, x, grid);
    shape.extents[rank - 1] = tsm_extent(x, 1);
    tsm_onnx_set_rounded(graph, node, 0, tsm_channels_first(graph, tsm_reshape(graph, y, &shape)));
}

/* ---- DeformConv ---- */

/* Where each tap of the window falls from each pixel of the result, before it is displaced:
 * [taps, coordinates, pixels]. Fills in the spatial axes of `result`. */
static tsm_value place_taps(tsm_graph *graph, const tsm_window *window, tsm_value x,
                            tsm_shape *result) {
    int spatial = tsm_rank(x) - 2;
    tsm_shape both = {2 * spatial};
    tsm_value parts[TSM_MAX_SPATIAL];
    for (int i = 0; i < spatial; i++) {
        const tsm_window_axis *along = &window->axes[i];
        int64_t slack =
            along->before + tsm_extent(x, 2 + i) + along->after - tsm_window_span(along);
        if (!TSM_REQUIRE(graph, slack >= 0, "the kernel is larger than the padded input")) {
            return TSM_POISON;
        }
        both.extents[i] = along->size;
        both.extents[spatial + i] = result->extents[2 + i] = slack / along->stride + 1;
    }
    for (int i = 0; i < spatial; i++) {
        const tsm_window_axis *along = &window->axes[i];
        tsm_value taps = tsm_positions(graph, along->size, i, both.rank);
        taps = tsm_plus(graph, tsm_times(graph, taps, (double)along->dilation),
                        (double)-along->before);
        tsm_value pixels = tsm_positions(graph, both.extents[spatial + i], spatial + i, both.rank);
        tsm_value places = tsm_add(graph, taps, tsm_times(graph, pixels, (double)along->stride));
        places = tsm_flatten(graph, tsm_broadcast(graph, places, &both), spatial);
        parts[i] = tsm_unsqueeze(graph, places, tsm_axis_bit(1));
    }
    return tsm_cast(graph, tsm_concat(graph, parts, spatial, 1), x->dtype);
}

/* An input that has the result's batch and pixels, as `shape`: [batch, its channels..., pixels]. */
static tsm_value per_pixel_input(tsm_graph *graph, const tsm_onnx_node *node, int index,
                                 const char *name, tsm_shape result, const tsm_shape *shape) {
    tsm_value x = tsm_onnx_matching_input(graph, node, index);
    result.extents[1] = tsm_checked_count(shape->rank - 2, shape->extents + 1);
    tsm_require_shape(graph, x, name, &result);
    return tsm_reshape(graph, x, shape);
}

/* What each displaced tap sees: [batch, offset groups, channels of one, taps, pixels]. */
static tsm_value sample_taps(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                             const tsm_window *window, tsm_shape *result) {
    int64_t groups = tsm_onnx_bounded(graph, node, "offset_group", 1, 1, TSM_MAX_WINDOW);
    int64_t batch = tsm_extent(x, 0), channels = tsm_extent(x, 1) / groups,
            spatial = tsm_rank(x) - 2;
    TSM_REQUIRE(graph, channels * groups == tsm_extent(x, 1),
                "offset_group must divide the channels");
    tsm_value points = place_taps(graph, window, x, result);
    int64_t taps = tsm_extent(points, 0), pixels = tsm_extent(points, 2);
    points = tsm_add(graph, points,
                     per_pixel_input(graph, node, 2, "offset", *result,
                                     TSM_SHAPE(batch, groups, taps, spatial, pixels)));
    if (tsm_failed(graph)) return TSM_POISON;
    points = tsm_reverse(graph, tsm_move_axis(graph, points, 3, 4), 4);
    points = tsm_reshape(graph, points, TSM_SHAPE(batch * groups, taps * pixels, spatial));
    tsm_shape images = *x->shape;
    images.extents[0] = batch * groups;
    images.extents[1] = channels;
    const sampler how = {LINEAR, ZEROS, .in_pixels = true};
    tsm_value y = interpolate(graph, &how, tsm_reshape(graph, x, &images), points);
    y = tsm_reshape(graph, y, TSM_SHAPE(batch, groups, taps, pixels, channels));
    y = tsm_move_axis(graph, y, 4, 2);
    if (!tsm_onnx_optional_input(node, 4)) return y;
    return tsm_multiply(graph, y,
                        per_pixel_input(graph, node, 4, "mask", *result,
                                        TSM_SHAPE(batch, groups, 1, taps, pixels)));
}

static void lower_deformable_convolution(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0),
              bias = tsm_onnx_matching_input(graph, node, 3);
    tsm_value weights = tsm_onnx_matching_input(graph, node, 1);
    tsm_window window = tsm_onnx_window(graph, node, x, weights);
    int64_t groups = window.groups, features = tsm_extent(weights, 0);
    if (!TSM_REQUIRE(graph,
                     features % groups == 0 && tsm_extent(x, 1) % groups == 0 &&
                         tsm_extent(x, 1) / groups == tsm_extent(weights, 1),
                     "W is %s, which does not fit the channels of X in %" PRId64 " groups",
                     tsm_type_of(weights).text, groups)) {
        return;
    }
    tsm_shape result = {tsm_rank(x), {tsm_extent(x, 0), features}};
    tsm_value y = sample_taps(graph, node, x, &window, &result);
    int64_t depth = tsm_shape_product(weights->shape, 1, tsm_rank(weights));
    y = tsm_reshape(graph, y, TSM_SHAPE(tsm_extent(x, 0), groups, depth, tsm_extent(y, 4)));
    weights = tsm_reshape(graph, weights, TSM_SHAPE(groups, features / groups, depth));
    y = tsm_reshape(graph, tsm_matmul(graph, weights, y), &result);
    if (bias && tsm_require_shape(graph, bias, "B", TSM_SHAPE(features))) {
        y = tsm_add(graph, y, tsm_align(graph, bias, 1, result.rank));
    }
    tsm_onnx_set_rounded(graph, node, 0, y);
}

/* ---- AffineGrid ---- */

/* Each pixel's place in [-1, 1], last axis first, goes through the affine map `theta`. */
static void lower_affine_grid(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value theta = tsm_onnx_float_input(graph, node, 0);
    tsm_shape size = tsm_onnx_shape(graph, node, "size", 1);
    int spatial = size.rank - 2;
    if (!TSM_REQUIRE(graph, spatial == 2 || spatial == 3, "size must have 4 or 5 entries") ||
        !tsm_require_shape(graph, theta, "theta",
                           TSM_SHAPE(size.extents[0], spatial, spatial + 1))) {
        return;
    }
    bool align_corners = tsm_onnx_flag(node, "align_corners", false);
    /* [batch, 1..., coordinate, term], so that each term broadcasts over the pixels. */
    theta = tsm_unsqueeze(graph, theta, tsm_axes_from(1, spatial + 1));
    tsm_value y = tsm_slice_axis(graph, theta, spatial + 2, spatial, 1, 1);
    for (int i = 0; i < spatial; i++) {
        int64_t extent = size.extents[2 + i];
        double step = 2 / fmax((double)extent - align_corners, 1);
        tsm_value places =
            tsm_cast(graph, tsm_positions(graph, extent, 1 + i, spatial + 3), y->dtype);
        places = tsm_plus(graph, tsm_times(graph, places, step), align_corners ? -1 : step / 2 - 1);
        tsm_value factors = tsm_slice_axis(graph, theta, spatial + 2, spatial - 1 - i, 1, 1);
        y = tsm_add(graph, y, tsm_multiply(graph, factors, places));
    }
    tsm_onnx_set_rounded(graph, node, 0, tsm_squeeze(graph, y, tsm_axis_bit(spatial + 2)));
}

const tsm_operator tsm_sampling_operators[] = {
    {"AffineGrid", 20, lower_affine_grid, 2, 2, 1, "align_corners:i"},
    {"DeformConv", 19, lower_deformable_convolution, 3, 5, 1,
     "dilations:I group:i kernel_shape:I offset_group:i pads:I strides:I"},
    {"GridSample", 16, lower_grid_sample, 2, 2, 1, "align_corners:i mode:s padding_mode:s"},
    {0},
};
