/* Linear quantisation to integers of 8 bits or more, and products of quantised tensors. Those
 * products are exact. Saturation needs no formula, because the cast to an integer saturates. */
#include "lower/families.h"
#include "lower/window.h"

/* A scale or a zero point, for the whole of `x`, for each position on `axis`, or for each block of
 * positions, brought to a shape that broadcasts to that of `x`. */
static tsm_value spread(tsm_graph *graph, const tsm_onnx_node *node, tsm_value parameter,
                        const char *name, tsm_value x, int64_t fallback_axis) {
    if (parameter->count == 1) return tsm_reshape(graph, parameter, TSM_SCALAR_SHAPE);
    int axis = tsm_onnx_axis(graph, node, fallback_axis, x);
    int64_t extent = tsm_extent(x, axis);
    int64_t block = tsm_onnx_bounded(graph, node, "block_size", 0, 0, TSM_MAX_COUNT);
    if (block == 0) {
        tsm_require_shape(graph, parameter, name, TSM_SHAPE(extent));
        return tsm_align(graph, parameter, axis, tsm_rank(x));
    }
    tsm_shape blocks = *x->shape;
    blocks.extents[axis] = tsm_divide_up(extent, block);
    tsm_require_shape(graph, parameter, name, &blocks);
    parameter = tsm_repeat(graph, parameter, axis, tsm_min(block, extent));
    return tsm_slice_axis(graph, parameter, axis, 0, 1, extent);
}

/* `x` less its zero point, which may be NULL, computed in `dtype`. */
static tsm_value center(tsm_graph *graph, tsm_value x, tsm_value zero, tsm_dtype dtype) {
    tsm_value wide = tsm_cast(graph, x, dtype);
    if (!zero) return wide;
    if (zero->dtype != x->dtype) {
        return TSM_INVALID(graph, "a zero point is %s, but it must have its tensor's type, %s",
                           tsm_type_of(zero).text, tsm_dtype_name(x->dtype));
    }
    zero = tsm_cast(graph, zero, dtype);
    return tsm_subtract(graph, wide, tsm_broadcast(graph, zero, x->shape));
}

/* Rounds a number of steps, moves it by the zero point, which may be NULL, and saturates. */
static tsm_value quantize(tsm_graph *graph, tsm_value steps, tsm_value zero, tsm_dtype dtype) {
    if (!tsm_dtype_is(dtype, TSM_INTEGER) || (zero && zero->dtype != dtype)) {
        return TSM_INVALID(graph, "the result must be of an integer type, that of its zero point");
    }
    tsm_value y = tsm_round(graph, tsm_widen(graph, steps));
    if (zero) y = tsm_add(graph, y, tsm_cast(graph, zero, y->dtype));
    return tsm_cast(graph, y, dtype);
}

static tsm_value linear_parameter(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value x = tsm_onnx_input(graph, node, 0), parameter = tsm_onnx_optional_input(node, index);
    if (!parameter) return NULL;
    return spread(graph, node, parameter, index == 1 ? "the scale" : "the zero point", x, 1);
}

static void lower_quantize(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value scale = linear_parameter(graph, node, 1), zero = linear_parameter(graph, node, 2);
    tsm_dtype precision = tsm_onnx_dtype(graph, node, "precision", scale->dtype);
    if (!tsm_dtype_is(precision, TSM_FLOAT)) precision = TSM_FLOAT64;
    tsm_value x = tsm_cast(graph, tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER), precision);
    tsm_value steps = tsm_divide(graph, x, tsm_cast(graph, scale, precision));
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "output_dtype", zero ? zero->dtype : TSM_UINT8);
    tsm_onnx_set_output(graph, node, 0, quantize(graph, steps, zero, dtype));
}

static void lower_dequantize(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_INTEGER);
    tsm_dtype dtype = tsm_onnx_typed_input(graph, node, 1, TSM_FLOAT)->dtype;
    dtype = tsm_onnx_dtype(graph, node, "output_dtype", dtype);
    tsm_value scale = tsm_cast(graph, linear_parameter(graph, node, 1), tsm_working_dtype(dtype));
    tsm_value steps = center(graph, x, linear_parameter(graph, node, 2), scale->dtype);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, tsm_multiply(graph, steps, scale), dtype));
}

/* The range always includes 0. If it holds nothing else, the scale is 1. */
static void lower_dynamic_quantize(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0), origin = tsm_like(graph, x, 0), ends[2];
    for (int i = 0; i < 2; i++) {
        tsm_primitive combine = i == 0 ? TSM_OP_MINIMUM : TSM_OP_MAXIMUM;
        tsm_value end = tsm_reduce(graph, combine, x, tsm_all_axes(tsm_rank(x)));
        ends[i] = tsm_binary(graph, combine, tsm_reshape(graph, end, TSM_SCALAR_SHAPE), origin);
    }
    tsm_value width = tsm_subtract(graph, ends[1], ends[0]);
    width = tsm_fill_where(graph, tsm_is_exactly(graph, width, 0), width, UINT8_MAX);
    tsm_value scale = tsm_over(graph, width, UINT8_MAX);
    tsm_value below_zero = tsm_divide(graph, tsm_negate(graph, ends[0]), scale);
    tsm_value zero = quantize(graph, below_zero, NULL, TSM_UINT8);
    tsm_onnx_set_output(graph, node, 0,
                        quantize(graph, tsm_divide(graph, x, scale), zero, TSM_UINT8));
    tsm_onnx_set_output(graph, node, 1, scale);
    tsm_onnx_set_output(graph, node, 2, zero);
}

/* Where each operator of a pair keeps its inputs: MatMulInteger and QLinearMatMul, for instance. */
typedef struct {
    int x, x_zero, weights, weights_zero;
} factor_inputs;

static const factor_inputs integer_inputs = {0, 2, 1, 3}, scaled_inputs = {0, 2, 3, 5};
enum { X_SCALE = 1, WEIGHTS_SCALE = 4, Y_SCALE = 6, Y_ZERO, BIAS };

static tsm_value byte_input(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value x = tsm_onnx_input(graph, node, index);
    if (x->dtype == TSM_INT8 || x->dtype == TSM_UINT8) return x;
    return TSM_INVALID(graph, "input %d is %s, but it must be int8 or uint8", index,
                       tsm_type_of(x).text);
}

/* A list of scales or zero points for the left factor has one for each row. */
static tsm_value row_parameter(tsm_graph *graph, tsm_value parameter) {
    bool is_list = parameter && tsm_rank(parameter) == 1 && parameter->count != 1;
    return is_list ? tsm_align(graph, parameter, 0, 2) : parameter;
}

static tsm_value multiply_bytes(tsm_graph *graph, const tsm_onnx_node *node, factor_inputs at) {
    tsm_value a_zero = row_parameter(graph, tsm_onnx_optional_input(node, at.x_zero));
    tsm_value b_zero = tsm_onnx_optional_input(node, at.weights_zero);
    tsm_value a = center(graph, byte_input(graph, node, at.x), a_zero, TSM_INT32);
    tsm_value b = center(graph, byte_input(graph, node, at.weights), b_zero, TSM_INT32);
    return tsm_numpy_matmul(graph, a, b);
}

/* The primitive takes floats, so this picks one that holds every partial sum exactly. The result
 * is channels-last. */
static tsm_value convolve_bytes(tsm_graph *graph, const tsm_onnx_node *node, factor_inputs at) {
    tsm_value x = byte_input(graph, node, at.x), weights = byte_input(graph, node, at.weights);
    int64_t terms = tsm_shape_product(weights->shape, 1, tsm_rank(weights));
    tsm_dtype dtype = terms * UINT8_MAX * UINT8_MAX <= 1 << 24 ? TSM_FLOAT32 : TSM_FLOAT64;
    tsm_value zero = tsm_onnx_optional_input(node, at.weights_zero);
    if (zero) zero = spread(graph, node, zero, "w_zero_point", weights, 0);
    weights = center(graph, weights, zero, dtype);
    x = center(graph, x, tsm_onnx_scalar_input(graph, node, at.x_zero), dtype);
    tsm_value y = tsm_cast(graph, tsm_onnx_convolve(graph, node, x, weights), TSM_INT64);
    return tsm_cast(graph, y, TSM_INT32);
}

static tsm_value requantize(tsm_graph *graph, const tsm_onnx_node *node, tsm_value sums) {
    tsm_value x_scale = row_parameter(graph, tsm_onnx_float_input(graph, node, X_SCALE));
    tsm_value factor =
        tsm_multiply(graph, x_scale, tsm_onnx_float_input(graph, node, WEIGHTS_SCALE));
    tsm_value y_scale = row_parameter(graph, tsm_onnx_float_input(graph, node, Y_SCALE));
    factor = tsm_divide(graph, factor, y_scale);
    tsm_value zero = row_parameter(graph, tsm_onnx_input(graph, node, Y_ZERO));
    if (factor->count == 1) factor = tsm_reshape(graph, factor, TSM_SCALAR_SHAPE);
    if (zero->count == 1) zero = tsm_reshape(graph, zero, TSM_SCALAR_SHAPE);
    factor = tsm_broadcast(graph, factor, sums->shape);
    tsm_value steps = tsm_multiply(graph, tsm_cast(graph, sums, factor->dtype), factor);
    return quantize(graph, steps, tsm_broadcast(graph, zero, sums->shape), zero->dtype);
}

static void lower_matmul_integer(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_onnx_set_output(graph, node, 0, multiply_bytes(graph, node, integer_inputs));
}

static void lower_qlinear_matmul(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value sums = multiply_bytes(graph, node, scaled_inputs);
    tsm_onnx_set_output(graph, node, 0, requantize(graph, node, sums));
}

static void lower_conv_integer(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value sums = convolve_bytes(graph, node, integer_inputs);
    tsm_onnx_set_output(graph, node, 0, tsm_channels_first(graph, sums));
}

static void lower_qlinear_conv(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value sums = convolve_bytes(graph, node, scaled_inputs);
    tsm_value bias = tsm_onnx_optional_input(node, BIAS);
    if (bias && tsm_require_shape(graph, bias, "B", TSM_SHAPE(tsm_extent(sums, -1)))) {
        sums = tsm_add(graph, sums, bias);
    }
    static const int per_tensor[] = {X_SCALE, Y_SCALE, Y_ZERO};
    for (int i = 0; i < TSM_COUNT_OF(per_tensor); i++) {
        tsm_onnx_scalar_input(graph, node, per_tensor[i]);
    }
    tsm_onnx_set_output(graph, node, 0, tsm_channels_first(graph, requantize(graph, node, sums)));
}

#define BLOCKED "axis:i block_size:i"

/* `saturate` concerns only the 8-bit floats, which are refused. */
const tsm_operator tsm_quantization_operators[] = {
    {"ConvInteger", 10, lower_conv_integer, 2, 4, 1, TSM_CONVOLUTION_ATTRIBUTES},
    {"DequantizeLinear", 10, lower_dequantize, 2, 3, 1, ""},
    {"DequantizeLinear", 13, lower_dequantize, 2, 3, 1, "axis:i"},
    {"DequantizeLinear", 21, lower_dequantize, 2, 3, 1, BLOCKED},
    {"DequantizeLinear", 23, lower_dequantize, 2, 3, 1, BLOCKED " output_dtype:i"},
    {"DynamicQuantizeLinear", 11, lower_dynamic_quantize, 1, 1, 3, ""},
    {"MatMulInteger", 10, lower_matmul_integer, 2, 4, 1, ""},
    {"QLinearConv", 10, lower_qlinear_conv, 8, 9, 1, TSM_CONVOLUTION_ATTRIBUTES},
    {"QLinearMatMul", 10, lower_qlinear_matmul, 8, 8, 1, ""},
    {"QuantizeLinear", 10, lower_quantize, 2, 3, 1, ""},
    {"QuantizeLinear", 13, lower_quantize, 2, 3, 1, "axis:i"},
    {"QuantizeLinear", 19, lower_quantize, 2, 3, 1, "axis:i saturate:i"},
    {"QuantizeLinear", 21, lower_quantize, 2, 3, 1, BLOCKED " output_dtype:i saturate:i"},
    {"QuantizeLinear", 23, lower_quantize, 2, 3, 1,
     BLOCKED " output_dtype:i saturate:i precision:i"},
    {0},
};
