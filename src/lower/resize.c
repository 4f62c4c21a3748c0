/* Resize and Upsample. Every filter is separable, so axes are resized one at a time. Where each
 * output takes its elements from, and with what weights, depends only on shapes: those tables are
 * computed here, in double precision, and the graph merely gathers and sums. */
#include <math.h>

#include "lower/families.h"
#include "lower/formulas.h"

/* On the entries of one axis's tables, which every plan holds a copy of. */
#define MAX_TABLE_ENTRIES ((int64_t)1 << 26)

typedef enum { NEAREST, LINEAR, CUBIC } filter_kind;
typedef enum { HALF_DOWN, HALF_UP, FLOOR, CEILING, LEGACY } rounding_mode;
typedef enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    TF_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    CROP
} mapping_mode;

typedef struct {
    filter_kind filter;
    rounding_mode rounding;
    mapping_mode mapping;
    double cubic_coefficient;
    bool antialias, exclude_outside;
} resize_method;

typedef struct {
    int axis;
    int64_t input, output;
    double grown, original; /* The scale is their ratio, kept apart so that ties stay exact. */
    double start, end;      /* Of the region that CROP takes, as fractions. */
} resized_axis;

static resize_method read_method(tsm_graph *graph, const tsm_onnx_node *node) {
    if (tsm_onnx_opset(node) < 11) {
        filter_kind kind = (filter_kind)tsm_onnx_choice(graph, node, "mode", "nearest, linear");
        return (resize_method){kind, LEGACY, ASYMMETRIC};
    }
    resize_method method = {
        .cubic_coefficient = tsm_onnx_float(node, "cubic_coeff_a", -0.75F),
        .antialias = tsm_onnx_flag(node, "antialias", false),
        .exclude_outside = tsm_onnx_flag(node, "exclude_outside", false),
    };
    method.filter = (filter_kind)tsm_onnx_choice(graph, node, "mode", "nearest, linear, cubic");
    method.rounding = (rounding_mode)tsm_onnx_choice(
        graph, node, "nearest_mode", "round_prefer_floor, round_prefer_ceil, floor, ceil");
    method.mapping = (mapping_mode)tsm_onnx_choice(
        graph, node, "coordinate_transformation_mode",
        "half_pixel, half_pixel_symmetric, pytorch_half_pixel, tf_half_pixel_for_nn, "
        "align_corners, asymmetric, tf_crop_and_resize");
    return method;
}

/* ---- Sizes ---- */

/* Reads an input of exactly `count` floats. */
static void read_floats(tsm_graph *graph, tsm_value x, const char *name, int count,
                        double *values) {
    if (!tsm_require_shape(graph, x, name, TSM_SHAPE(count))) return;
    const void *data = tsm_read(graph, x);
    for (int i = 0; data && i < count; i++) values[i] = tsm_load_float(x->dtype, data, i);
}

/* An empty input stands for an absent one. */
static tsm_value filled_input(const tsm_onnx_node *node, int index) {
    tsm_value x = tsm_onnx_optional_input(node, index);
    return x && x->count > 0 ? x : NULL;
}

static void set_output_extent(tsm_graph *graph, resized_axis *along, double extent) {
    bool fits = extent >= 0 && extent <= (double)TSM_MAX_COUNT && (extent < 1 || along->input > 0);
    along->output = fits ? (int64_t)extent : 0;
    if (fits) return;
    TSM_INVALID(graph, "axis %d cannot be resized from %" PRId64 " elements to %g", along->axis,
                along->input, extent);
}

static void apply_scales(tsm_graph *graph, tsm_value scales, resized_axis *axes, int count) {
    double values[TSM_MAX_RANK] = {0};
    read_floats(graph, scales, "scales", count, values);
    for (int i = 0; i < count; i++) {
        if (!TSM_REQUIRE(graph, values[i] > 0, "a scale is %g, but must be above 0", values[i])) {
            return;
        }
        axes[i].grown = values[i];
        axes[i].original = 1;
        /* A scale is only as precise as a float: 0.7 times 10 is meant to be 7, not just under. */
        double exact = values[i] * (double)axes[i].input;
        set_output_extent(graph, &axes[i], exact < 0x1p24 ? (float)exact : exact);
    }
}

static void apply_sizes(tsm_graph *graph, const tsm_onnx_node *node, resized_axis *axes,
                        int count) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    int policy = tsm_onnx_choice(graph, node, "keep_aspect_ratio_policy",
                                 "stretch, not_larger, not_smaller");
    tsm_integers sizes = tsm_onnx_list(graph, node, "sizes", 3);
    if (!TSM_REQUIRE(graph, sizes.count == count, "sizes has %d entries, but there are %d axes",
                     sizes.count, count)) {
        return;
    }
    int limiting = 0;
    for (int i = 0; i < count; i++) {
        axes[i].grown = (double)sizes.items[i];
        axes[i].original = (double)axes[i].input;
        set_output_extent(graph, &axes[i], axes[i].grown);
        bool smaller =
            axes[i].grown * axes[limiting].original < axes[limiting].grown * axes[i].original;
        if (smaller == (policy == NOT_LARGER)) limiting = i;
    }
    for (int i = 0; policy != STRETCH && i < count; i++) {
        axes[i].grown = axes[limiting].grown;
        axes[i].original = axes[limiting].original;
        double exact = (double)axes[i].input * axes[i].grown / axes[i].original;
        set_output_extent(graph, &axes[i], exact + 0.5);
    }
}

static tsm_value find_scales(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_floats listed = tsm_onnx_floats(node, "scales");
    if (listed.present) {
        return tsm_literal(graph, TSM_FLOAT32, TSM_SHAPE(listed.count), listed.items);
    }
    return filled_input(node, tsm_onnx_opset(node) < 11 ? 1 : 2);
}

/* Fills `axes` with those that the node resizes, and returns their number. */
static int read_axes(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x, mapping_mode mapping,
                     resized_axis *axes) {
    tsm_integers given = tsm_onnx_integers(node, "axes");
    tsm_axis_list listed = tsm_resolve_axes(graph, "axes", given, tsm_rank(x), tsm_rank(x));
    int count = listed.count;
    double region[2 * TSM_MAX_RANK] = {0};
    tsm_value roi = mapping == CROP ? filled_input(node, 1) : NULL;
    if (roi) read_floats(graph, roi, "roi", 2 * count, region);
    for (int i = 0; i < count; i++) {
        axes[i] = (resized_axis){listed.items[i], tsm_extent(x, listed.items[i]),
                                 .start = region[i], .end = roi ? region[count + i] : 1};
    }
    tsm_value scales = find_scales(graph, node), sizes = filled_input(node, 3);
    if (!TSM_REQUIRE(graph, !scales != !sizes, "exactly one of scales and sizes must be given")) {
        return 0;
    }
    if (scales) {
        apply_scales(graph, scales, axes, count);
    } else {
        apply_sizes(graph, node, axes, count);
    }
    return tsm_failed(graph) ? 0 : count;
}

/* ---- Tables ---- */

/* The place in the input that output `index` stands for. */
static double source_of(const resized_axis *along, mapping_mode mapping, int64_t index) {
    double x = (double)index, last = (double)(along->input - 1);
    double steps = (double)(along->output - 1);
    double center = (x + 0.5) * along->original / along->grown;
    double covered = (double)along->output * along->original / along->grown;
    switch (mapping) {
    case HALF_PIXEL: return center - 0.5;
    case HALF_PIXEL_SYMMETRIC: return center - 0.5 + ((double)along->input - covered) / 2;
    case PYTORCH_HALF_PIXEL: return steps > 0 ? center - 0.5 : 0;
    case TF_HALF_PIXEL: return center;
    case ALIGN_CORNERS: return steps > 0 ? x * last / steps : 0;
    case ASYMMETRIC: return x * along->original / along->grown;
    case CROP: break;
    }
    if (steps == 0) return (along->start + along->end) * last / 2;
    return along->start * last + x * (along->end - along->start) * last / steps;
}

/* Any index that is far outside serves as well as another, and NaN is outside. */
static int64_t to_index(double whole) {
    return (int64_t)fmin(fmax(whole, (double)-TSM_MAX_COUNT), (double)TSM_MAX_COUNT);
}

static int64_t nearest_index(const resized_axis *along, rounding_mode rounding, double source) {
    switch (rounding) {
    case HALF_DOWN: return to_index(ceil(source - 0.5));
    case HALF_UP: return to_index(floor(source + 0.5));
    case FLOOR: return to_index(floor(source));
    case CEILING: return to_index(ceil(source));
    case LEGACY: break; /* Before opset 11: up when shrinking, down when growing. */
    }
    return to_index(along->grown < along->original ? ceil(source) : floor(source));
}

static double filter_weight(const resize_method *method, double distance) {
    double d = fabs(distance), a = method->cubic_coefficient;
    if (method->filter == LINEAR) return fmax(1 - d, 0);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

/* The weights of the `taps` elements from `first` on. They add up to 1. */
static void weigh_taps(const resize_method *method, const resized_axis *along, double source,
                       double squeeze, int64_t first, int64_t taps, double *weights) {
    double total = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        int64_t index = first + tap;
        bool excluded = method->exclude_outside && (index < 0 || index >= along->input);
        weights[tap] = excluded ? 0 : filter_weight(method, ((double)index - source) * squeeze);
        total += weights[tap];
    }
    for (int64_t tap = 0; total != 0 && tap < taps; tap++) weights[tap] /= total;
}

static void *allocate_table(tsm_graph *graph, const resized_axis *along, double taps,
                            size_t bytes) {
    if ((double)along->output * taps <= (double)MAX_TABLE_ENTRIES) {
        return tsm_graph_array(graph, (size_t)(along->output * (int64_t)taps), bytes);
    }
    tsm_fail(graph, TSM_UNSUPPORTED,
             "resizing axis %d from %" PRId64 " to %" PRId64 " elements needs more than %" PRId64
             " weights",
             along->axis, along->input, along->output, MAX_TABLE_ENTRIES);
    return NULL;
}

/* ---- Graphs. Their gathers clamp indices, which extends the edges. ---- */

static tsm_value resize_nearest(tsm_graph *graph, tsm_value x, const resize_method *method,
                                const resized_axis *along) {
    int64_t *indices = allocate_table(graph, along, 1, sizeof *indices);
    if (!indices) return TSM_POISON;
    int64_t times = along->output / along->input;
    bool repeats = times * along->input == along->output;
    for (int64_t i = 0; i < along->output; i++) {
        int64_t index =
            nearest_index(along, method->rounding, source_of(along, method->mapping, i));
        indices[i] = tsm_clamp(index, 0, along->input - 1);
        repeats = repeats && indices[i] == i / times;
    }
    if (repeats) return tsm_repeat(graph, x, along->axis, times);
    tsm_value table = tsm_literal(graph, TSM_INT64, TSM_SHAPE(along->output), indices);
    return tsm_gather(graph, x, table, along->axis);
}

/* The tables are [output, taps]. A few taps are summed one by one, which fuses into one loop. */
static tsm_value sum_taps(tsm_graph *graph, tsm_value x, int axis, tsm_value indices,
                          tsm_value weights) {
    int64_t taps = tsm_extent(indices, 1), batch = taps <= 4 ? 1 : taps;
    tsm_axes across = tsm_axis_bit(axis + 1);
    tsm_value total = NULL;
    for (int64_t first = 0; first < taps; first += batch) {
        tsm_value term =
            tsm_gather(graph, x, tsm_slice_axis(graph, indices, 1, first, 1, batch), axis);
        tsm_value factors = tsm_slice_axis(graph, weights, 1, first, 1, batch);
        term = tsm_multiply(graph, term, tsm_align(graph, factors, axis, tsm_rank(term)));
        term = tsm_sum(graph, term, across);
        total = total ? tsm_add(graph, total, term) : term;
    }
    return total ? tsm_squeeze(graph, total, across) : TSM_POISON;
}

static tsm_value resize_filtered(tsm_graph *graph, tsm_value x, const resize_method *method,
                                 const resized_axis *along) {
    double squeeze = method->antialias ? fmin(along->grown / along->original, 1) : 1;
    double reach = ceil((method->filter == CUBIC ? 2 : 1) / squeeze);
    int64_t *indices = allocate_table(graph, along, 2 * reach, sizeof *indices);
    double *weights = allocate_table(graph, along, 2 * reach, sizeof *weights);
    if (!indices || !weights) return TSM_POISON;
    int64_t taps = 2 * (int64_t)reach;
    for (int64_t i = 0; i < along->output; i++) {
        double source = source_of(along, method->mapping, i);
        int64_t first = to_index(floor(source)) + 1 - taps / 2;
        weigh_taps(method, along, source, squeeze, first, taps, weights + i * taps);
        for (int64_t tap = 0; tap < taps; tap++) {
            indices[i * taps + tap] = first + tap;
        }
    }
    const tsm_shape *shape = TSM_SHAPE(along->output, taps);
    tsm_value factors = tsm_cast(graph, tsm_literal(graph, TSM_FLOAT64, shape, weights), x->dtype);
    return sum_taps(graph, x, along->axis, tsm_literal(graph, TSM_INT64, shape, indices), factors);
}

/* Fills what CROP takes from outside the input. */
static tsm_value extrapolate(tsm_graph *graph, tsm_value y, const resized_axis *along,
                             double fill) {
    uint8_t *outside = allocate_table(graph, along, 1, sizeof *outside);
    if (!outside) return TSM_POISON;
    for (int64_t i = 0; i < along->output; i++) {
        double source = source_of(along, CROP, i);
        outside[i] = !(source >= 0 && source <= (double)(along->input - 1));
    }
    tsm_value mask = tsm_literal(graph, TSM_BOOL, TSM_SHAPE(along->output), outside);
    return tsm_fill_where(graph, tsm_align(graph, mask, along->axis, tsm_rank(y)), y, fill);
}

static bool is_unchanged(const resized_axis *along) {
    return along->output == along->input && along->grown == along->original && along->start == 0 &&
           along->end == 1;
}

static void lower_resize(tsm_graph *graph, tsm_onnx_node *node) {
    resize_method method = read_method(graph, node);
    tsm_value x =
        tsm_onnx_typed_input(graph, node, 0, method.filter == NEAREST ? TSM_ANY : TSM_NUMBER);
    resized_axis axes[TSM_MAX_RANK] = {0};
    int count = read_axes(graph, node, x, method.mapping, axes);
    tsm_value y = method.filter == NEAREST ? x : tsm_as_real(graph, x);
    /* Last axis first: its gather is the slowest, and upsampling has the fewest rows to do then. */
    for (int i = count - 1; i >= 0; i--) {
        if (axes[i].output == 0) {
            y = tsm_slice_axis(graph, y, axes[i].axis, 0, 1, 0);
        } else if (!is_unchanged(&axes[i])) {
            y = (method.filter == NEAREST ? resize_nearest : resize_filtered)(graph, y, &method,
                                                                              &axes[i]);
        }
    }
    for (int i = 0; method.mapping == CROP && y->count > 0 && i < count; i++) {
        y = extrapolate(graph, y, &axes[i], tsm_onnx_float(node, "extrapolation_value", 0));
    }
    if (method.filter != NEAREST && tsm_dtype_is(x->dtype, TSM_INTEGER)) y = tsm_round(graph, y);
    tsm_onnx_set_rounded(graph, node, 0, y);
}

#define RESIZE                                                                                  \
    "coordinate_transformation_mode:s cubic_coeff_a:f exclude_outside:i extrapolation_value:f " \
    "mode:s nearest_mode:s"

const tsm_operator tsm_resize_operators[] = {
    {"Resize", 10, lower_resize, 2, 2, 1, "mode:s"},
    {"Resize", 11, lower_resize, 1, 4, 1, RESIZE},
    {"Resize", 18, lower_resize, 1, 4, 1, RESIZE " antialias:i axes:I keep_aspect_ratio_policy:s"},
    {"Upsample", 7, lower_resize, 1, 1, 1, "mode:s scales:F!"},
    {"Upsample", 9, lower_resize, 2, 2, 1, "mode:s"},
    {0},
};
