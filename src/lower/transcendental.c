/* The circular and hyperbolic functions that are not primitives. Each formula avoids cancellation
 * near zero, overflows only where the function does, and keeps the sign of a zero. */
#include <math.h>

#include "lower/families.h"
#include "lower/formulas.h"

/* Near this, x + 1 rounds to x in every type, and x * x is still finite. */
#define LARGE 0x1p60

static void lower_tan(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0), sine = tsm_sin(graph, x);
    tsm_onnx_set_rounded(graph, node, 0, tsm_divide(graph, sine, tsm_cos(graph, x)));
}

/* The other side of a right triangle whose hypotenuse is 1: sqrt((1 - x)(1 + x)). */
static tsm_value other_side(tsm_graph *graph, tsm_value x) {
    tsm_value below = tsm_subtract(graph, tsm_like(graph, x, 1), x);
    return tsm_sqrt(graph, tsm_multiply(graph, below, tsm_plus(graph, x, 1)));
}

/* Differentiating the formula would give NaN at the ends, where the slope is infinite. */
static tsm_value gradient_asin(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_divide(graph, dy, other_side(graph, y->operands[operand]));
}

static tsm_value gradient_acos(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_negate(graph, gradient_asin(graph, y, dy, operand));
}

static void lower_asin(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value y = tsm_atan2(graph, x, other_side(graph, x));
    tsm_onnx_set_rounded(graph, node, 0, TSM_WITH_GRADIENT(graph, gradient_asin, 0, y, x));
}

static void lower_acos(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value y = tsm_atan2(graph, other_side(graph, x), x);
    tsm_onnx_set_rounded(graph, node, 0, TSM_WITH_GRADIENT(graph, gradient_acos, 0, y, x));
}

static void lower_atan(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, tsm_atan2(graph, x, tsm_like(graph, x, 1)));
}

static tsm_value hyperbolic_sine(tsm_graph *graph, tsm_value x);

/* Differentiating the formula would cancel near zero. */
static tsm_value gradient_cosh(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_multiply(graph, dy, hyperbolic_sine(graph, y->operands[operand]));
}

/* exp(|x|) overflows before half of it does, so it is built from its square root. */
static tsm_value hyperbolic_cosine(tsm_graph *graph, tsm_value x) {
    tsm_value root = tsm_exp(graph, tsm_times(graph, tsm_abs(graph, x), 0.5));
    tsm_value rising = tsm_multiply(graph, tsm_times(graph, root, 0.5), root);
    tsm_value y = tsm_add(graph, rising, tsm_divide(graph, tsm_like(graph, x, 0.25), rising));
    return TSM_WITH_GRADIENT(graph, gradient_cosh, 0, y, x);
}

static tsm_value gradient_sinh(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_multiply(graph, dy, hyperbolic_cosine(graph, y->operands[operand]));
}

static tsm_value hyperbolic_sine(tsm_graph *graph, tsm_value x) {
    tsm_value cosine = hyperbolic_cosine(graph, x);
    tsm_value y = tsm_multiply(graph, tsm_tanh(graph, x), cosine);
    return TSM_WITH_GRADIENT(graph, gradient_sinh, 0, y, x);
}

static void lower_cosh(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, hyperbolic_cosine(graph, x));
}

static void lower_sinh(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, hyperbolic_sine(graph, x));
}

/* log(1 + excess), where 1 + excess tends to 2 * x and may overflow once x is large. */
static tsm_value log_of_sum(tsm_graph *graph, tsm_value x, tsm_value excess) {
    tsm_value large = tsm_is_above(graph, x, LARGE);
    tsm_value y = tsm_log1p(graph, tsm_select(graph, large, x, excess)); /* 1 + x is x, if large. */
    return tsm_select(graph, large, tsm_plus(graph, y, M_LN2), y);
}

/* log(x + sqrt(x * x + 1)), with sqrt(s + 1) - 1 written as s / (sqrt(s + 1) + 1). */
static void lower_asinh(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0), size = tsm_abs(graph, x);
    tsm_value square = tsm_square(graph, x), root = tsm_sqrt(graph, tsm_plus(graph, square, 1));
    tsm_value rise = tsm_divide(graph, square, tsm_plus(graph, root, 1));
    tsm_value y = log_of_sum(graph, size, tsm_add(graph, size, rise));
    tsm_value opposite = tsm_negate(graph, y);
    tsm_value rest = tsm_select(graph, tsm_is_below(graph, x, 0), opposite, x);
    tsm_onnx_set_rounded(graph, node, 0, tsm_select(graph, tsm_is_above(graph, x, 0), y, rest));
}

/* log(x + sqrt(x - 1) * sqrt(x + 1)). Two roots, so that every x below 1 gives NaN. */
static void lower_acosh(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0), below = tsm_plus(graph, x, -1);
    tsm_value upper_root = tsm_sqrt(graph, tsm_plus(graph, x, 1));
    tsm_value root = tsm_multiply(graph, tsm_sqrt(graph, below), upper_root);
    tsm_onnx_set_rounded(graph, node, 0, log_of_sum(graph, x, tsm_add(graph, below, root)));
}

static void lower_atanh(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value falling = tsm_log1p(graph, tsm_negate(graph, x));
    tsm_value twice = tsm_subtract(graph, tsm_log1p(graph, x), falling);
    tsm_onnx_set_rounded(graph, node, 0, tsm_times(graph, twice, 0.5));
}

/* Early opsets allow integers. */
static void lower_erf(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    tsm_onnx_set_rounded(graph, node, 0, tsm_erf(graph, tsm_as_real(graph, x)));
}

const tsm_operator tsm_transcendental_operators[] = {
    {"Acos", 7, lower_acos, 1, 1, 1, ""},
    {"Acosh", 9, lower_acosh, 1, 1, 1, ""},
    {"Asin", 7, lower_asin, 1, 1, 1, ""},
    {"Asinh", 9, lower_asinh, 1, 1, 1, ""},
    {"Atan", 7, lower_atan, 1, 1, 1, ""},
    {"Atanh", 9, lower_atanh, 1, 1, 1, ""},
    {"Cosh", 9, lower_cosh, 1, 1, 1, ""},
    {"Erf", 9, lower_erf, 1, 1, 1, ""},
    {"Sinh", 9, lower_sinh, 1, 1, 1, ""},
    {"Tan", 7, lower_tan, 1, 1, 1, ""},
    {0},
};
