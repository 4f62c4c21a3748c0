/* Operators whose result is a function of position: constants, ranges, masks and tapers. */
#include <math.h>

#include "lower/families.h"
#include "lower/formulas.h"

static void lower_constant_of_shape(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_shape shape = tsm_onnx_shape(graph, node, "input", 0);
    const tsm_model_tensor *stored = tsm_onnx_tensor(node, "value");
    tsm_value value = stored ? tsm_weight(graph, stored) : tsm_scalar(graph, TSM_FLOAT32, 0);
    if (!TSM_REQUIRE(graph, value->count == 1, "value is %s, but it must have one element",
                     tsm_type_of(value).text)) {
        return;
    }
    value = tsm_reshape(graph, value, TSM_SCALAR_SHAPE);
    tsm_onnx_set_output(graph, node, 0, tsm_broadcast(graph, value, &shape));
}

/* Ranges read only the step and the distance, so that one that merely moves keeps its plan. */
static double count_integers(tsm_graph *graph, tsm_value start, tsm_value limit, tsm_value delta) {
    int64_t step = tsm_read_integer(graph, delta, "delta");
    if (step == 0) return NAN;
    tsm_value low = tsm_cast(graph, step > 0 ? start : limit, TSM_INT64);
    tsm_value high = tsm_cast(graph, step > 0 ? limit : start, TSM_INT64);
    /* The difference may wrap, but is right as an unsigned number. */
    tsm_value gap = tsm_subtract(graph, tsm_maximum(graph, high, low), low);
    uint64_t distance = (uint64_t)tsm_read_integer(graph, gap, "limit");
    uint64_t stride = step > 0 ? (uint64_t)step : -(uint64_t)step;
    uint64_t count = distance / stride + (distance % stride != 0);
    return (double)count;
}

static double count_floats(tsm_graph *graph, tsm_value start, tsm_value limit, tsm_value delta) {
    tsm_value steps = tsm_ceil(graph, tsm_divide(graph, tsm_subtract(graph, limit, start), delta));
    const void *count = tsm_read(graph, steps);
    return count ? tsm_load_float(steps->dtype, count, 0) : 0;
}

static void lower_range(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_dtype dtype = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER)->dtype;
    tsm_dtype working = tsm_dtype_is(dtype, TSM_HALF)
                            ? tsm_onnx_dtype(graph, node, "stash_type", TSM_FLOAT32)
                            : dtype;
    tsm_value bounds[3];
    for (int i = 0; i < 3; i++) {
        tsm_onnx_same_type_input(graph, node, i);
        bounds[i] = tsm_cast(graph, tsm_onnx_scalar_input(graph, node, i), working);
    }
    tsm_value start = bounds[0], limit = bounds[1], delta = bounds[2];
    double count = tsm_dtype_is(working, TSM_FLOAT) ? count_floats(graph, start, limit, delta)
                                                    : count_integers(graph, start, limit, delta);
    if (!TSM_REQUIRE(graph, count <= (double)TSM_MAX_COUNT,
                     "the range never ends, or is too long for a tensor; delta must not be 0")) {
        return;
    }
    tsm_value steps = tsm_cast(graph, tsm_iota(graph, (int64_t)fmax(count, 0)), working);
    tsm_onnx_set_rounded(graph, node, 0, tsm_add(graph, start, tsm_multiply(graph, steps, delta)));
}

/* For each element of the last two axes of `x`, its column less its row. */
static tsm_value diagonals(tsm_graph *graph, tsm_value x) {
    tsm_value rows = tsm_positions(graph, tsm_extent(x, -2), 0, 2);
    return tsm_subtract(graph, tsm_iota(graph, tsm_extent(x, -1)), rows);
}

static void lower_eye_like(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_require_rank(graph, x, "input", 2, 2);
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "dtype", x->dtype);
    tsm_value k = tsm_integer(graph, TSM_INT64, tsm_onnx_integer(node, "k", 0));
    tsm_value ones = tsm_equal(graph, diagonals(graph, x), k);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, ones, dtype));
}

static void lower_trilu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), k = tsm_onnx_scalar_input(graph, node, 1);
    tsm_require_rank(graph, x, "input", 2, TSM_MAX_RANK);
    if (!k) k = tsm_integer(graph, TSM_INT64, 0);
    tsm_value diagonal = diagonals(graph, x);
    tsm_value outside = tsm_onnx_flag(node, "upper", true) ? tsm_less(graph, diagonal, k)
                                                           : tsm_less(graph, k, diagonal);
    tsm_onnx_set_output(graph, node, 0, tsm_fill_where(graph, outside, x, 0));
}

static void lower_one_hot(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value indices = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    int64_t depth = tsm_read_integer(graph, tsm_onnx_input(graph, node, 1), "depth");
    tsm_value values = tsm_onnx_input(graph, node, 2);
    tsm_require_shape(graph, values, "values", TSM_SHAPE(2));
    int rank = tsm_rank(indices) + 1;
    int axis = tsm_resolve_axis(graph, "axis", tsm_onnx_integer(node, "axis", -1), rank);
    if (indices->dtype == TSM_UINT64)
        indices = tsm_cast(graph, indices, TSM_FLOAT64); /* No wrap. */
    indices = tsm_unsqueeze(graph, tsm_cast(graph, indices, TSM_INT64), tsm_axis_bit(axis));
    if (tsm_onnx_opset(node) >= 11) {
        tsm_value wrapped = tsm_plus(graph, indices, (double)depth);
        indices = tsm_select(graph, tsm_is_below(graph, indices, 0), wrapped, indices);
    }
    tsm_value hot = tsm_equal(graph, indices, tsm_positions(graph, depth, axis, rank));
    tsm_value off = tsm_slice_axis(graph, values, 0, 0, 1, 1);
    tsm_value on = tsm_slice_axis(graph, values, 0, 1, 1, 1);
    tsm_onnx_set_output(graph, node, 0, tsm_select(graph, hot, on, off));
}

/* constant - first * cos(angle) + second * cos(2 * angle), over one turn. */
static void set_taper(tsm_graph *graph, tsm_onnx_node *node, double constant, double first,
                      double second) {
    int64_t size = tsm_read_integer(graph, tsm_onnx_input(graph, node, 0), "size");
    double period = (double)size - !tsm_onnx_flag(node, "periodic", true);
    tsm_value positions = tsm_cast(graph, tsm_iota(graph, size), TSM_FLOAT64);
    tsm_value angle = tsm_times(graph, positions, 2 * M_PI / period);
    tsm_value y = tsm_plus(graph, tsm_times(graph, tsm_cos(graph, angle), -first), constant);
    if (second != 0) {
        tsm_value overtone = tsm_cos(graph, tsm_times(graph, angle, 2));
        y = tsm_add(graph, y, tsm_times(graph, overtone, second));
    }
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "output_datatype", TSM_FLOAT32);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, y, dtype));
}

static void lower_hann_window(tsm_graph *graph, tsm_onnx_node *node) {
    set_taper(graph, node, 0.5, 0.5, 0);
}

static void lower_blackman_window(tsm_graph *graph, tsm_onnx_node *node) {
    set_taper(graph, node, 0.42, 0.5, 0.08);
}

static void lower_hamming_window(tsm_graph *graph, tsm_onnx_node *node) {
    if (tsm_onnx_opset(node) < 29) {
        set_taper(graph, node, 25.0 / 46, 21.0 / 46, 0);
    } else {
        float alpha = tsm_onnx_float(node, "alpha", 0.54F);
        set_taper(graph, node, alpha, tsm_onnx_float(node, "beta", 0.46F), 0);
    }
}

#define TAPER "output_datatype:i periodic:i"

const tsm_operator tsm_pattern_operators[] = {
    {"BlackmanWindow", 17, lower_blackman_window, 1, 1, 1, TAPER},
    {"ConstantOfShape", 9, lower_constant_of_shape, 1, 1, 1, "value:t"},
    {"EyeLike", 9, lower_eye_like, 1, 1, 1, "dtype:i k:i"},
    {"HammingWindow", 17, lower_hamming_window, 1, 1, 1, TAPER},
    {"HammingWindow", 29, lower_hamming_window, 1, 1, 1, TAPER " alpha:f beta:f"},
    {"HannWindow", 17, lower_hann_window, 1, 1, 1, TAPER},
    {"OneHot", 9, lower_one_hot, 3, 3, 1, "axis:i"},
    {"Range", 11, lower_range, 3, 3, 1, ""},
    {"Range", 27, lower_range, 3, 3, 1, "stash_type:i"},
    {"Trilu", 14, lower_trilu, 1, 2, 1, "upper:i"},
    {0},
};
