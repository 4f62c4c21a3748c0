/* Elementwise arithmetic, comparisons, logic and conversions. */
#include <float.h>
#include <math.h>

#include "lower/families.h"
#include "lower/small_types.h"
#include "lower/strings.h"

static tsm_primitive primitive_of(const tsm_onnx_node *node) {
    return (tsm_primitive)tsm_onnx_variant(node);
}

/* Before opset 7, a node may say on which axis of its first operand the second one begins. */
static tsm_value second_operand(tsm_graph *graph, const tsm_onnx_node *node, tsm_value a) {
    tsm_value b = tsm_onnx_input(graph, node, 1);
    if (!tsm_onnx_has(node, "axis") || !tsm_onnx_flag(node, "broadcast", false)) return b;
    return tsm_align(graph, b, tsm_onnx_axis(graph, node, 0, a), tsm_rank(a));
}

static void lower_unary(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_onnx_set_output(graph, node, 0, tsm_unary(graph, primitive_of(node), x));
}

static void lower_binary(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = tsm_onnx_input(graph, node, 0), b = second_operand(graph, node, a);
    tsm_onnx_set_output(graph, node, 0, tsm_binary(graph, primitive_of(node), a, b));
}

static void lower_equal(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = tsm_onnx_input(graph, node, 0), b = second_operand(graph, node, a);
    tsm_value equal = (a->dtype == TSM_STRING ? tsm_equal_strings : tsm_equal)(graph, a, b);
    tsm_onnx_set_output(graph, node, 0, equal);
}

static void lower_swapped(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = tsm_onnx_input(graph, node, 0), b = second_operand(graph, node, a);
    tsm_onnx_set_output(graph, node, 0, tsm_binary(graph, primitive_of(node), b, a));
}

/* The logical and the bitwise operators share primitives, so the type must tell them apart. */
static void lower_logical(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_onnx_typed_input(graph, node, 0, TSM_BOOLEAN);
    (primitive_of(node) == TSM_OP_NOT ? lower_unary : lower_binary)(graph, node);
}

static void lower_bit_shift(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), count = tsm_onnx_input(graph, node, 1);
    bool right = tsm_onnx_choice(graph, node, "direction", "LEFT, RIGHT") == 1;
    tsm_primitive shift = right ? TSM_OP_SHIFT_RIGHT : TSM_OP_SHIFT_LEFT;
    tsm_onnx_set_output(graph, node, 0, tsm_binary(graph, shift, x, count));
}

static tsm_value combine_inputs(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_value result = tsm_widen(graph, tsm_onnx_input(graph, node, 0));
    for (int i = 1; i < tsm_onnx_input_count(node); i++) {
        tsm_value next = tsm_widen(graph, tsm_onnx_same_type_input(graph, node, i));
        result = tsm_binary(graph, primitive_of(node), result, next);
    }
    return result;
}

static void lower_variadic(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_onnx_set_rounded(graph, node, 0, combine_inputs(graph, node));
}

static void lower_mean(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value total = combine_inputs(graph, node);
    tsm_onnx_set_rounded(graph, node, 0, tsm_over(graph, total, tsm_onnx_input_count(node)));
}

/* A type in which to raise `base` to `exponent` that holds both well enough. */
static tsm_dtype power_dtype(tsm_value base, tsm_value exponent) {
    if (base->dtype == exponent->dtype) return base->dtype;
    if (tsm_dtype_is(base->dtype, TSM_INTEGER)) {
        return tsm_dtype_is(exponent->dtype, TSM_INTEGER) ? TSM_INT64 : TSM_FLOAT64;
    }
    double value = 0;
    bool fits_float32 = tsm_dtype_size(exponent->dtype) <= 2 || exponent->dtype == TSM_FLOAT32 ||
                        (tsm_is_uniform(exponent, &value) && (float)value == value);
    return fits_float32 ? tsm_working_dtype(base->dtype) : TSM_FLOAT64;
}

static void lower_pow(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value base = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    tsm_value exponent = second_operand(graph, node, base);
    tsm_dtype dtype = power_dtype(base, exponent);
    base = tsm_cast(graph, base, dtype);
    tsm_onnx_set_rounded(graph, node, 0, tsm_power(graph, base, tsm_cast(graph, exponent, dtype)));
}

/* Gives a remainder the sign of its divisor, as Python's % does. */
static tsm_value follow_divisor(tsm_graph *graph, tsm_value remainder, tsm_value divisor) {
    tsm_value negative = tsm_is_below(graph, divisor, 0);
    tsm_value differs = tsm_xor(graph, negative, tsm_is_below(graph, remainder, 0));
    tsm_value moved = tsm_select(graph, differs, tsm_add(graph, remainder, divisor), remainder);
    tsm_value zero = tsm_like(graph, divisor, 0);
    if (tsm_dtype_is(divisor->dtype, TSM_FLOAT)) zero = tsm_fill_where(graph, negative, zero, -0.0);
    tsm_value is_zero = tsm_is_exactly(graph, remainder, 0);
    tsm_value y = tsm_select(graph, is_zero, zero, moved);
    if (!tsm_keeps_marks(graph)) return y;
    return tsm_with_gradient_of(graph, y, tsm_select(graph, is_zero, remainder, moved));
}

static void lower_mod(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = tsm_onnx_input(graph, node, 0), b = tsm_onnx_input(graph, node, 1);
    bool truncates = tsm_onnx_bounded(graph, node, "fmod", 0, 0, 1);
    tsm_value y = tsm_remainder(graph, a, b);
    if (!truncates && !tsm_dtype_is(a->dtype, TSM_UNSIGNED)) y = follow_divisor(graph, y, b);
    tsm_onnx_set_output(graph, node, 0, y);
}

static void lower_reciprocal(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_FLOAT);
    tsm_onnx_set_output(graph, node, 0, tsm_reciprocal(graph, x));
}

/* Zeros and NaN pass through. */
static void lower_sign(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_stop_gradient(graph, tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER));
    tsm_value y = tsm_fill_where(graph, tsm_is_below(graph, x, 0), x, -1);
    tsm_onnx_set_output(graph, node, 0, tsm_fill_where(graph, tsm_is_above(graph, x, 0), y, 1));
}

static void lower_clip_to_attributes(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_FLOAT);
    float low = tsm_onnx_float(node, "min", -FLT_MAX), high = tsm_onnx_float(node, "max", FLT_MAX);
    tsm_onnx_set_output(graph, node, 0, tsm_clip(graph, x, low, high));
}

static void lower_clip(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    tsm_value low = tsm_onnx_scalar_input(graph, node, 1);
    tsm_value high = tsm_onnx_scalar_input(graph, node, 2);
    tsm_onnx_set_output(graph, node, 0, tsm_clip_between(graph, x, low, high));
}

static void lower_is_nan(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_FLOAT | TSM_SMALL_FLOAT);
    tsm_onnx_set_output(graph, node, 0, tsm_is_nan(graph, tsm_decode(graph, x)));
}

static void lower_is_inf(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x =
        tsm_decode(graph, tsm_onnx_typed_input(graph, node, 0, TSM_FLOAT | TSM_SMALL_FLOAT));
    bool positive = tsm_onnx_flag(node, "detect_positive", true);
    bool negative = tsm_onnx_flag(node, "detect_negative", true);
    if (positive && negative) x = tsm_abs(graph, x);
    tsm_value y = positive || negative ? tsm_is_exactly(graph, x, positive ? INFINITY : -INFINITY)
                                       : tsm_full(graph, TSM_BOOL, x->shape, 0);
    tsm_onnx_set_output(graph, node, 0, y);
}

static void lower_where(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value condition = tsm_onnx_typed_input(graph, node, 0, TSM_BOOLEAN);
    tsm_value if_true = tsm_onnx_input(graph, node, 1), if_false = tsm_onnx_input(graph, node, 2);
    tsm_onnx_set_output(graph, node, 0, tsm_select(graph, condition, if_true, if_false));
}

static void lower_cast(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), model = tsm_onnx_optional_input(node, 1);
    tsm_dtype dtype = model ? model->dtype : tsm_onnx_dtype(graph, node, "to", TSM_UNDEFINED);
    if (x->dtype != TSM_STRING && dtype == TSM_STRING) {
        x = tsm_print_numbers(graph, tsm_decode(graph, x));
    } else if (x->dtype == TSM_STRING && dtype != TSM_STRING) {
        x = tsm_parse_numbers(graph, x, tsm_dtype_is(dtype, TSM_SMALL) ? TSM_FLOAT64 : dtype);
    }
    tsm_rounding rounding = tsm_onnx_rounding(graph, node);
    rounding.infinity_is_nan = tsm_onnx_opset(node) < 24;
    tsm_onnx_set_output(graph, node, 0, tsm_convert(graph, x, dtype, rounding));
}

/* The primitive takes no bool, since most bytes are not one; a bool stands in for a uint8. */
static void lower_bit_cast(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "to", TSM_UNDEFINED);
    TSM_REQUIRE(graph, tsm_dtype_bits(x->dtype) == tsm_dtype_bits(dtype),
                "%s cannot be read as %s, which has another size", tsm_type_of(x).text,
                tsm_dtype_name(dtype));
    if (x->dtype == TSM_BOOL) x = tsm_cast(graph, x, TSM_UINT8);
    tsm_value bits = tsm_bitcast(graph, x, dtype == TSM_BOOL ? TSM_UINT8 : dtype);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, bits, dtype));
}

#define LEGACY "axis:i broadcast:i"

const tsm_operator tsm_arithmetic_operators[] = {
    {"Abs", 6, lower_unary, 1, 1, 1, "", TSM_OP_ABS},
    {"Add", 6, lower_binary, 2, 2, 1, LEGACY, TSM_OP_ADD},
    {"Add", 7, lower_binary, 2, 2, 1, "", TSM_OP_ADD},
    {"And", 1, lower_logical, 2, 2, 1, LEGACY, TSM_OP_AND},
    {"And", 7, lower_logical, 2, 2, 1, "", TSM_OP_AND},
    {"BitCast", 26, lower_bit_cast, 1, 1, 1, "to:i!"},
    {"BitShift", 11, lower_bit_shift, 2, 2, 1, "direction:s!"},
    {"BitwiseAnd", 18, lower_binary, 2, 2, 1, "", TSM_OP_AND},
    {"BitwiseNot", 18, lower_unary, 1, 1, 1, "", TSM_OP_NOT},
    {"BitwiseOr", 18, lower_binary, 2, 2, 1, "", TSM_OP_OR},
    {"BitwiseXor", 18, lower_binary, 2, 2, 1, "", TSM_OP_XOR},
    {"Cast", 6, lower_cast, 1, 1, 1, "to:i!"},
    {"Cast", 19, lower_cast, 1, 1, 1, "to:i! saturate:i"},
    {"Cast", 24, lower_cast, 1, 1, 1, "to:i! saturate:i round_mode:s"},
    {"CastLike", 15, lower_cast, 2, 2, 1, ""},
    {"CastLike", 19, lower_cast, 2, 2, 1, "saturate:i"},
    {"CastLike", 24, lower_cast, 2, 2, 1, "saturate:i round_mode:s"},
    {"Ceil", 6, lower_unary, 1, 1, 1, "", TSM_OP_CEIL},
    {"Clip", 6, lower_clip_to_attributes, 1, 1, 1, "min:f max:f"},
    {"Clip", 11, lower_clip, 1, 3, 1, ""},
    {"Cos", 7, lower_unary, 1, 1, 1, "", TSM_OP_COS},
    {"Div", 6, lower_binary, 2, 2, 1, LEGACY, TSM_OP_DIVIDE},
    {"Div", 7, lower_binary, 2, 2, 1, "", TSM_OP_DIVIDE},
    {"Equal", 1, lower_binary, 2, 2, 1, LEGACY, TSM_OP_EQUAL},
    {"Equal", 7, lower_equal, 2, 2, 1, ""},
    {"Exp", 6, lower_unary, 1, 1, 1, "", TSM_OP_EXP},
    {"Expm1", 29, lower_unary, 1, 1, 1, "", TSM_OP_EXPM1},
    {"Floor", 6, lower_unary, 1, 1, 1, "", TSM_OP_FLOOR},
    {"Greater", 1, lower_swapped, 2, 2, 1, LEGACY, TSM_OP_LESS},
    {"Greater", 7, lower_swapped, 2, 2, 1, "", TSM_OP_LESS},
    {"GreaterOrEqual", 12, lower_swapped, 2, 2, 1, "", TSM_OP_LESS_EQUAL},
    {"IsInf", 10, lower_is_inf, 1, 1, 1, "detect_negative:i detect_positive:i"},
    {"IsNaN", 9, lower_is_nan, 1, 1, 1, ""},
    {"Less", 1, lower_binary, 2, 2, 1, LEGACY, TSM_OP_LESS},
    {"Less", 7, lower_binary, 2, 2, 1, "", TSM_OP_LESS},
    {"LessOrEqual", 12, lower_binary, 2, 2, 1, "", TSM_OP_LESS_EQUAL},
    {"Log", 6, lower_unary, 1, 1, 1, "", TSM_OP_LOG},
    {"Log1p", 29, lower_unary, 1, 1, 1, "", TSM_OP_LOG1P},
    {"Max", 6, lower_variadic, 1, TSM_VARIADIC, 1, "", TSM_OP_MAXIMUM},
    {"Mean", 6, lower_mean, 1, TSM_VARIADIC, 1, "", TSM_OP_ADD},
    {"Min", 6, lower_variadic, 1, TSM_VARIADIC, 1, "", TSM_OP_MINIMUM},
    {"Mod", 10, lower_mod, 2, 2, 1, "fmod:i"},
    {"Mul", 6, lower_binary, 2, 2, 1, LEGACY, TSM_OP_MULTIPLY},
    {"Mul", 7, lower_binary, 2, 2, 1, "", TSM_OP_MULTIPLY},
    {"Neg", 6, lower_unary, 1, 1, 1, "", TSM_OP_NEGATE},
    {"Not", 1, lower_logical, 1, 1, 1, "", TSM_OP_NOT},
    {"Or", 1, lower_logical, 2, 2, 1, LEGACY, TSM_OP_OR},
    {"Or", 7, lower_logical, 2, 2, 1, "", TSM_OP_OR},
    {"Pow", 1, lower_pow, 2, 2, 1, LEGACY},
    {"Pow", 7, lower_pow, 2, 2, 1, ""},
    {"Reciprocal", 6, lower_reciprocal, 1, 1, 1, ""},
    {"Round", 11, lower_unary, 1, 1, 1, "", TSM_OP_ROUND},
    {"Sigmoid", 6, lower_unary, 1, 1, 1, "", TSM_OP_LOGISTIC},
    {"Sign", 9, lower_sign, 1, 1, 1, ""},
    {"Sin", 7, lower_unary, 1, 1, 1, "", TSM_OP_SIN},
    {"Sqrt", 6, lower_unary, 1, 1, 1, "", TSM_OP_SQRT},
    {"Sub", 6, lower_binary, 2, 2, 1, LEGACY, TSM_OP_SUBTRACT},
    {"Sub", 7, lower_binary, 2, 2, 1, "", TSM_OP_SUBTRACT},
    {"Sum", 6, lower_variadic, 1, TSM_VARIADIC, 1, "", TSM_OP_ADD},
    {"Tanh", 6, lower_unary, 1, 1, 1, "", TSM_OP_TANH},
    {"Where", 9, lower_where, 3, 3, 1, ""},
    {"Xor", 1, lower_logical, 2, 2, 1, LEGACY, TSM_OP_XOR},
    {"Xor", 7, lower_logical, 2, 2, 1, "", TSM_OP_XOR},
    {0},
};
