/* Linear quantisation, and products of quantised tensors. Those products are exact. Saturation
 * mostly needs no formula, because the cast to an integer saturates. */
#include "lower/quantization.h"

#include "lower/families.h"
#include "lower/window.h"

/* ---- Formulas ---- */

static bool is_byte(tsm_dtype dtype) { return dtype == TSM_INT8 || dtype == TSM_UINT8; }

static bool check_zero(tsm_graph *graph, tsm_value zero, tsm_dtype dtype) {
    return TSM_REQUIRE(graph, !zero || zero->dtype == dtype,
                       "a zero point is %s, but it must have its tensor's type, %s",
                       tsm_type_of(zero).text, tsm_dtype_name(dtype));
}

static bool is_absent(tsm_value zero) {
    double value;
    return !zero || (tsm_is_uniform(zero, &value) && value == 0);
}

tsm_value tsm_dequantize(tsm_graph *graph, tsm_quantized x) {
    tsm_value scale = tsm_widen(graph, tsm_decode(graph, x.scale));
    tsm_value steps = tsm_decode(graph, x.codes), zero = x.zero ? tsm_decode(graph, x.zero) : NULL;
    if (is_byte(steps->dtype) && (!zero || is_byte(zero->dtype))) {
        steps = tsm_center(graph, steps, zero);
    } else if (!is_absent(zero)) {
        zero = tsm_broadcast(graph, tsm_cast(graph, zero, scale->dtype), steps->shape);
        steps = tsm_subtract(graph, tsm_cast(graph, steps, scale->dtype), zero);
    }
    scale = tsm_broadcast(graph, scale, steps->shape);
    return tsm_multiply(graph, tsm_cast(graph, steps, scale->dtype), scale);
}

static tsm_value quantize(tsm_graph *graph, tsm_value steps, tsm_value zero, tsm_dtype dtype,
                          tsm_rounding rounding) {
    if (!tsm_dtype_is(dtype, TSM_INTEGER | TSM_SMALL) || (zero && zero->dtype != dtype)) {
        return TSM_INVALID(graph, "the result must be of an integer type or a small one, that of "
                                  "its zero point");
    }
    tsm_value y = tsm_widen(graph, steps);
    if (!tsm_dtype_is(dtype, TSM_SMALL_FLOAT)) y = tsm_round(graph, y);
    if (zero) {
        tsm_value shift = tsm_cast(graph, tsm_decode(graph, zero), y->dtype);
        shift = tsm_broadcast(graph, shift, y->shape);
        if (!is_absent(shift)) y = tsm_add(graph, y, shift);
    }
    y = tsm_dtype_is(dtype, TSM_SMALL_INTEGER) ? tsm_saturate_small(graph, y, dtype)
                                               : tsm_convert(graph, y, dtype, rounding);
    return tsm_without_gradient(graph, y, steps);
}

tsm_value tsm_quantize_steps(tsm_graph *graph, tsm_value steps, tsm_value zero, tsm_dtype dtype) {
    return quantize(graph, steps, zero, dtype, (tsm_rounding){.saturates = true});
}

/* The range always includes 0. If it holds nothing else, the scale is 1. */
tsm_quantized tsm_quantize_dynamically(tsm_graph *graph, tsm_value x) {
    tsm_value origin = tsm_like(graph, x, 0), ends[2];
    for (int i = 0; i < 2; i++) {
        tsm_primitive combine = i == 0 ? TSM_OP_MINIMUM : TSM_OP_MAXIMUM;
        tsm_value end = tsm_reduce(graph, combine, x, tsm_all_axes(tsm_rank(x)));
        ends[i] = tsm_binary(graph, combine, tsm_reshape(graph, end, TSM_SCALAR_SHAPE), origin);
    }
    tsm_value width = tsm_subtract(graph, ends[1], ends[0]);
    width = tsm_fill_where(graph, tsm_is_exactly(graph, width, 0), width, UINT8_MAX);
    tsm_quantized y = {.scale = tsm_over(graph, width, UINT8_MAX)};
    tsm_value below_zero = tsm_divide(graph, tsm_negate(graph, ends[0]), y.scale);
    y.zero = tsm_quantize_steps(graph, below_zero, NULL, TSM_UINT8);
    y.codes = tsm_quantize_steps(graph, tsm_divide(graph, x, y.scale), y.zero, TSM_UINT8);
    return y;
}

tsm_value tsm_spread_blocks(tsm_graph *graph, tsm_value parameter, int axis, int64_t block,
                            int64_t extent) {
    parameter = tsm_repeat(graph, parameter, axis, tsm_min(block, extent));
    return tsm_slice_axis(graph, parameter, axis, 0, 1, extent);
}

static bool check_bytes(tsm_graph *graph, tsm_quantized x) {
    return TSM_REQUIRE(graph, is_byte(x.codes->dtype),
                       "a factor is %s, but it must be int8 or uint8", tsm_type_of(x.codes).text) &&
           check_zero(graph, x.zero, x.codes->dtype);
}

/* A list of scales or zero points for the left factor has one for each row. */
static tsm_value for_rows(tsm_graph *graph, tsm_value parameter) {
    return parameter && tsm_rank(parameter) == 1 ? tsm_align(graph, parameter, 0, 2) : parameter;
}

tsm_value tsm_multiply_bytes(tsm_graph *graph, tsm_quantized a, tsm_quantized b) {
    if (!check_bytes(graph, a) || !check_bytes(graph, b)) return TSM_POISON;
    if (b.zero && tsm_extent(b.zero, -2) != 1) {
        return TSM_INVALID(graph,
                           "the second factor's zero point is %s, but it may not vary by row",
                           tsm_type_of(b.zero).text);
    }
    tsm_value left = tsm_center(graph, a.codes, for_rows(graph, a.zero)), right = b.codes;
    tsm_promote_vectors(graph, &left, &right);
    if (b.zero) tsm_broadcast(graph, b.zero, right->shape); /* It fails unless they fit. */
    tsm_value y = tsm_integer_matmul(graph, left, right, b.zero);
    return tsm_demote_vectors(graph, y, a.codes, b.codes);
}

tsm_value tsm_product_scale(tsm_graph *graph, tsm_quantized a, tsm_quantized b) {
    return tsm_multiply(graph, for_rows(graph, a.scale), b.scale);
}

tsm_value tsm_requantize(tsm_graph *graph, tsm_value sums, tsm_value scale, tsm_quantized result) {
    scale = tsm_divide(graph, scale, for_rows(graph, tsm_widen(graph, result.scale)));
    scale = tsm_broadcast(graph, scale, sums->shape);
    tsm_value steps = tsm_multiply(graph, tsm_cast(graph, sums, scale->dtype), scale);
    tsm_dtype dtype = result.zero ? result.zero->dtype : TSM_UINT8;
    return tsm_quantize_steps(graph, steps, for_rows(graph, result.zero), dtype);
}

tsm_value tsm_onnx_parameter(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value x = tsm_onnx_optional_input(node, index);
    return x && x->count == 1 ? tsm_reshape(graph, x, TSM_SCALAR_SHAPE) : x;
}

tsm_value tsm_onnx_scale(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value x = tsm_onnx_float_input(graph, node, index);
    return x->count == 1 ? tsm_reshape(graph, x, TSM_SCALAR_SHAPE) : x;
}

/* The scale and the zero point that follow input `before`. */
static tsm_quantized parameters_after(tsm_graph *graph, const tsm_onnx_node *node, int before) {
    tsm_quantized x = {.scale = tsm_onnx_scale(graph, node, before + 1)};
    x.zero = tsm_onnx_parameter(graph, node, before + 2);
    return x;
}

tsm_quantized tsm_onnx_quantized_input(tsm_graph *graph, const tsm_onnx_node *node, int first) {
    tsm_quantized x = parameters_after(graph, node, first);
    x.codes = tsm_onnx_typed_input(graph, node, first, TSM_INTEGER | TSM_SMALL);
    check_zero(graph, x.zero, x.codes->dtype);
    return x;
}

/* ---- Quantising and dequantising ---- */

/* A scale or a zero point, for the whole of input 0, for each position on an axis, or for each
 * block of positions, brought to a shape that broadcasts to the input's. NULL if it is left out. */
static tsm_value linear_parameter(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value x = tsm_onnx_input(graph, node, 0),
              parameter = tsm_onnx_parameter(graph, node, index);
    if (!parameter || parameter->count == 1) return parameter;
    const char *name = index == 1 ? "the scale" : "the zero point";
    int axis = tsm_onnx_axis(graph, node, 1, x);
    int64_t extent = tsm_extent(x, axis);
    int64_t block = tsm_onnx_bounded(graph, node, "block_size", 0, 0, TSM_MAX_COUNT);
    if (block == 0) {
        tsm_require_shape(graph, parameter, name, TSM_SHAPE(extent));
        return tsm_align(graph, parameter, axis, tsm_rank(x));
    }
    tsm_shape blocks = *x->shape;
    blocks.extents[axis] = tsm_divide_up(extent, block);
    tsm_require_shape(graph, parameter, name, &blocks);
    return tsm_spread_blocks(graph, parameter, axis, block, extent);
}

void tsm_lower_quantize(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value scale = linear_parameter(graph, node, 1), zero = linear_parameter(graph, node, 2);
    tsm_dtype precision = tsm_onnx_dtype(graph, node, "precision", scale->dtype);
    if (!tsm_dtype_is(precision, TSM_FLOAT)) precision = TSM_FLOAT64;
    tsm_value x = tsm_cast(graph, tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER), precision);
    tsm_value steps = tsm_divide(graph, x, tsm_cast(graph, tsm_decode(graph, scale), precision));
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "output_dtype", zero ? zero->dtype : TSM_UINT8);
    tsm_rounding rounding = tsm_onnx_rounding(graph, node);
    tsm_onnx_set_output(graph, node, 0, quantize(graph, steps, zero, dtype, rounding));
}

void tsm_lower_dequantize(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_quantized x = {tsm_onnx_typed_input(graph, node, 0, TSM_INTEGER | TSM_SMALL)};
    tsm_dtype dtype = tsm_onnx_typed_input(graph, node, 1, TSM_FLOAT | TSM_SMALL_FLOAT)->dtype;
    dtype = tsm_onnx_dtype(graph, node, "output_dtype", dtype);
    check_zero(graph, tsm_onnx_optional_input(node, 2), x.codes->dtype);
    TSM_REQUIRE(graph, tsm_dtype_is(dtype, TSM_FLOAT),
                "the result would be %s; output_dtype must name a float of 16 bits or more",
                tsm_dtype_name(dtype));
    x.scale = linear_parameter(graph, node, 1);
    x.zero = linear_parameter(graph, node, 2);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, tsm_dequantize(graph, x), dtype));
}

static void lower_dynamic_quantize(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_quantized y = tsm_quantize_dynamically(graph, tsm_onnx_float_input(graph, node, 0));
    tsm_onnx_set_output(graph, node, 0, y.codes);
    tsm_onnx_set_output(graph, node, 1, y.scale);
    tsm_onnx_set_output(graph, node, 2, y.zero);
}

/* ---- Products ---- */

/* Where the scaled products keep their inputs. The result has only a scale and a zero point. */
enum { FIRST_FACTOR = 0, SECOND_FACTOR = 3, RESULT = 5, BIAS = 8 };

static tsm_quantized unscaled_factor(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_quantized x = {tsm_onnx_input(graph, node, index)};
    x.zero = tsm_onnx_parameter(graph, node, 2 + index);
    return x;
}

static void lower_matmul_integer(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_quantized a = unscaled_factor(graph, node, 0), b = unscaled_factor(graph, node, 1);
    tsm_onnx_set_output(graph, node, 0, tsm_multiply_bytes(graph, a, b));
}

static tsm_value multiply_small_floats(tsm_graph *graph, tsm_quantized a, tsm_quantized b) {
    a.scale = b.scale = tsm_scalar(graph, TSM_FLOAT32, 1);
    a.zero = for_rows(graph, a.zero);
    tsm_value left = tsm_dequantize(graph, a);
    return tsm_numpy_matmul(graph, left, tsm_dequantize(graph, b));
}

static void lower_qlinear_matmul(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_quantized a = tsm_onnx_quantized_input(graph, node, FIRST_FACTOR);
    tsm_quantized b = tsm_onnx_quantized_input(graph, node, SECOND_FACTOR);
    tsm_quantized result = parameters_after(graph, node, RESULT);
    bool has_floats = tsm_dtype_is(a.codes->dtype, TSM_SMALL_FLOAT) ||
                      tsm_dtype_is(b.codes->dtype, TSM_SMALL_FLOAT);
    tsm_value sums = (has_floats ? multiply_small_floats : tsm_multiply_bytes)(graph, a, b);
    tsm_value scale = tsm_product_scale(graph, a, b);
    tsm_onnx_set_output(graph, node, 0, tsm_requantize(graph, sums, scale, result));
}

static void require_list(tsm_graph *graph, tsm_value x, const char *name, int64_t count) {
    if (x && tsm_rank(x) > 0) tsm_require_shape(graph, x, name, TSM_SHAPE(count));
}

/* The result is channels-last. */
static tsm_value convolve_bytes(tsm_graph *graph, const tsm_onnx_node *node, tsm_quantized x,
                                tsm_quantized weights) {
    if (!check_bytes(graph, x) || !check_bytes(graph, weights)) return TSM_POISON;
    tsm_window window = tsm_onnx_convolution_window(graph, node, x.codes, weights.codes);
    require_list(graph, weights.zero, "w_zero_point", tsm_extent(weights.codes, 0));
    tsm_value steps = tsm_channels_last(graph, tsm_center(graph, x.codes, x.zero));
    tsm_value filter = tsm_channels_last(graph, weights.codes);
    return tsm_integer_convolution(graph, steps, filter, weights.zero, &window);
}

static void lower_conv_integer(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_onnx_scalar_input(graph, node, 2);
    tsm_quantized x = unscaled_factor(graph, node, 0), weights = unscaled_factor(graph, node, 1);
    tsm_value sums = convolve_bytes(graph, node, x, weights);
    tsm_onnx_set_output(graph, node, 0, tsm_channels_first(graph, sums));
}

static void lower_qlinear_conv(tsm_graph *graph, tsm_onnx_node *node) {
    static const int per_tensor[] = {FIRST_FACTOR + 1, FIRST_FACTOR + 2, RESULT + 1, RESULT + 2};
    for (int i = 0; i < TSM_COUNT_OF(per_tensor); i++) {
        tsm_onnx_scalar_input(graph, node, per_tensor[i]);
    }
    tsm_quantized x = tsm_onnx_quantized_input(graph, node, FIRST_FACTOR);
    tsm_quantized weights = tsm_onnx_quantized_input(graph, node, SECOND_FACTOR);
    tsm_quantized result = parameters_after(graph, node, RESULT);
    tsm_value sums = convolve_bytes(graph, node, x, weights);
    require_list(graph, weights.scale, "w_scale", tsm_extent(sums, -1));
    tsm_value bias = tsm_onnx_optional_input(node, BIAS);
    if (bias && tsm_require_shape(graph, bias, "B", TSM_SHAPE(tsm_extent(sums, -1)))) {
        sums = tsm_add(graph, sums, bias);
    }
    tsm_value y = tsm_requantize(graph, sums, tsm_product_scale(graph, x, weights), result);
    tsm_onnx_set_output(graph, node, 0, tsm_channels_first(graph, y));
}

#define BLOCKED "axis:i block_size:i"

const tsm_operator tsm_quantization_operators[] = {
    {"ConvInteger", 10, lower_conv_integer, 2, 4, 1, TSM_CONVOLUTION_ATTRIBUTES},
    {"DequantizeLinear", 10, tsm_lower_dequantize, 2, 3, 1, ""},
    {"DequantizeLinear", 13, tsm_lower_dequantize, 2, 3, 1, "axis:i"},
    {"DequantizeLinear", 21, tsm_lower_dequantize, 2, 3, 1, BLOCKED},
    {"DequantizeLinear", 23, tsm_lower_dequantize, 2, 3, 1, BLOCKED " output_dtype:i"},
    {"DynamicQuantizeLinear", 11, lower_dynamic_quantize, 1, 1, 3, ""},
    {"MatMulInteger", 10, lower_matmul_integer, 2, 4, 1, ""},
    {"QLinearConv", 10, lower_qlinear_conv, 8, 9, 1, TSM_CONVOLUTION_ATTRIBUTES},
    {"QLinearMatMul", 10, lower_qlinear_matmul, 8, 8, 1, ""},
    {"QuantizeLinear", 10, tsm_lower_quantize, 2, 3, 1, ""},
    {"QuantizeLinear", 13, tsm_lower_quantize, 2, 3, 1, "axis:i"},
    {"QuantizeLinear", 19, tsm_lower_quantize, 2, 3, 1, "axis:i saturate:i"},
    {"QuantizeLinear", 21, tsm_lower_quantize, 2, 3, 1, BLOCKED " output_dtype:i saturate:i"},
    {"QuantizeLinear", 23, tsm_lower_quantize, 2, 3, 1,
     BLOCKED " output_dtype:i saturate:i precision:i"},
    {0},
};
