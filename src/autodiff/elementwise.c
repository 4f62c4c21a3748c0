/* The gradients of elementwise primitives. At a kink they are PyTorch's. */
#include <math.h>

#include "autodiff/rules.h"

static tsm_value operand_of(tsm_graph *graph, tsm_value y, int operand) {
    return tsm_widen(graph, y->operands[operand]);
}

/* A 16-bit result is computed again, unrounded: 1 - y * y would magnify its error. */
static tsm_value result_of(tsm_graph *graph, tsm_value y) {
    if (!tsm_dtype_is(y->dtype, TSM_HALF)) return y;
    tsm_value a = operand_of(graph, y, 0);
    if (y->operand_count == 1) return tsm_unary(graph, y->primitive, a);
    return tsm_binary(graph, y->primitive, a, operand_of(graph, y, 1));
}

static tsm_value one_minus(tsm_graph *graph, tsm_value x) {
    return tsm_subtract(graph, tsm_like(graph, x, 1), x);
}

/* ---- Of one operand ---- */

static tsm_value slope_of(tsm_graph *graph, tsm_value y, tsm_value x) {
    switch (y->primitive) {
    case TSM_OP_EXP:
    case TSM_OP_EXPM1: return tsm_exp(graph, x);
    case TSM_OP_SIN: return tsm_cos(graph, x);
    case TSM_OP_COS: return tsm_negate(graph, tsm_sin(graph, x));
    case TSM_OP_TANH: return one_minus(graph, tsm_square(graph, result_of(graph, y)));
    case TSM_OP_LOGISTIC:
        y = result_of(graph, y);
        return tsm_multiply(graph, y, one_minus(graph, y));
    default: /* erf */
        y = tsm_exp(graph, tsm_negate(graph, tsm_square(graph, x)));
        return tsm_times(graph, y, M_2_SQRTPI);
    }
}

static tsm_value gradient_curve(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_multiply(graph, dy, slope_of(graph, y, operand_of(graph, y, operand)));
}

static tsm_value gradient_negate(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)y, (void)operand;
    return tsm_negate(graph, dy);
}

/* 0 at 0. */
static tsm_value gradient_abs(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value x = y->operands[operand], zero = tsm_like(graph, dy, 0);
    tsm_value opposite = tsm_negate(graph, dy);
    tsm_value rest = tsm_select(graph, tsm_is_below(graph, x, 0), opposite, zero);
    return tsm_select(graph, tsm_is_above(graph, x, 0), dy, rest);
}

static tsm_value gradient_sqrt(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)operand;
    return tsm_divide(graph, dy, tsm_times(graph, result_of(graph, y), 2));
}

static tsm_value gradient_log(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value x = operand_of(graph, y, operand);
    return tsm_divide(graph, dy, tsm_plus(graph, x, y->primitive == TSM_OP_LOG1P));
}

static tsm_value gradient_cast(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_cast(graph, dy, tsm_working_dtype(y->operands[operand]->dtype));
}

static tsm_value gradient_mark(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_is_watch(y) ? dy : y->mark->rule(graph, y, dy, operand);
}

/* ---- Of two or three ---- */

static tsm_value gradient_add(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return y->primitive == TSM_OP_SUBTRACT && operand == 1 ? tsm_negate(graph, dy) : dy;
}

static tsm_value gradient_multiply(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_multiply(graph, dy, operand_of(graph, y, 1 - operand));
}

/* y = a / b, so da = dy / b and db = -da * y. Reusing y avoids b * b, which overflows sooner. */
static tsm_value gradient_divide(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value da = tsm_divide(graph, dy, operand_of(graph, y, 1));
    return operand == 0 ? da : tsm_negate(graph, tsm_multiply(graph, da, result_of(graph, y)));
}

/* y = a - b * q. The whole number q is found from y, since a / b may round up to the next one. */
static tsm_value gradient_remainder(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    if (operand == 0) return dy;
    tsm_value a = operand_of(graph, y, 0), b = operand_of(graph, y, 1);
    tsm_value multiple = tsm_subtract(graph, tsm_widen(graph, y), a);
    return tsm_multiply(graph, dy, tsm_round(graph, tsm_divide(graph, multiple, b)));
}

/* b * a^(b - 1), which is 0 if b is, even at a = 0. */
static tsm_value slope_in_base(tsm_graph *graph, tsm_value a, tsm_value b) {
    double exponent;
    if (tsm_is_uniform(b, &exponent)) {
        if (exponent == 0) return tsm_like(graph, a, 0);
        return tsm_times(graph, tsm_raise(graph, a, exponent - 1), exponent);
    }
    tsm_value is_zero = tsm_is_exactly(graph, a, 0);
    a = tsm_fill_where(graph, tsm_and(graph, is_zero, tsm_is_exactly(graph, b, 0)), a, 1);
    return tsm_multiply(graph, b, tsm_power(graph, a, tsm_plus(graph, b, -1)));
}

/* a^b * log(a), which is 0 at a = 0 unless b is negative. */
static tsm_value slope_in_exponent(tsm_graph *graph, tsm_value a, tsm_value b, tsm_value power) {
    tsm_value is_zero = tsm_is_exactly(graph, a, 0);
    tsm_value is_natural = tsm_less_equal(graph, tsm_like(graph, b, 0), b);
    a = tsm_fill_where(graph, tsm_and(graph, is_zero, is_natural), a, 1);
    return tsm_multiply(graph, power, tsm_log(graph, a));
}

static tsm_value gradient_power(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value a = operand_of(graph, y, 0), b = y->operands[1];
    double exponent;
    b = tsm_is_uniform(b, &exponent) ? tsm_like(graph, a, exponent) : tsm_widen(graph, b);
    tsm_value slope = operand == 0 ? slope_in_base(graph, a, b)
                                   : slope_in_exponent(graph, a, b, result_of(graph, y));
    return tsm_multiply(graph, dy, slope);
}

/* 0 at the origin. */
static tsm_value gradient_atan2(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value a = operand_of(graph, y, 0), b = operand_of(graph, y, 1);
    tsm_value radius = tsm_square(graph, a);
    radius = tsm_add(graph, radius, tsm_square(graph, b));
    radius = tsm_fill_where(graph, tsm_is_exactly(graph, radius, 0), radius, 1);
    tsm_value slope = tsm_divide(graph, operand == 0 ? b : tsm_negate(graph, a), radius);
    return tsm_multiply(graph, dy, slope);
}

/* A tie gives half to each. */
static tsm_value gradient_extreme(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value own = y->operands[operand], other = y->operands[1 - operand];
    tsm_value loses =
        y->primitive == TSM_OP_MAXIMUM ? tsm_less(graph, own, other) : tsm_less(graph, other, own);
    tsm_value ties = tsm_equal(graph, y->operands[0], y->operands[1]);
    return tsm_fill_where(graph, loses, tsm_select(graph, ties, tsm_times(graph, dy, 0.5), dy), 0);
}

static tsm_value gradient_select(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value zero = tsm_like(graph, dy, 0);
    return tsm_select(graph, y->operands[0], operand == 1 ? dy : zero, operand == 1 ? zero : dy);
}

const tsm_derivatives tsm_elementwise_derivatives = {
    [TSM_OP_NEGATE] = {gradient_negate},
    [TSM_OP_ABS] = {gradient_abs},
    [TSM_OP_SQRT] = {gradient_sqrt, .flags = TSM_SCALES},
    [TSM_OP_EXP] = {gradient_curve, .flags = TSM_SCALES},
    [TSM_OP_EXPM1] = {gradient_curve, .flags = TSM_SCALES},
    [TSM_OP_LOG] = {gradient_log, .flags = TSM_SCALES},
    [TSM_OP_LOG1P] = {gradient_log, .flags = TSM_SCALES},
    [TSM_OP_LOGISTIC] = {gradient_curve, .flags = TSM_SCALES},
    [TSM_OP_TANH] = {gradient_curve, .flags = TSM_SCALES},
    [TSM_OP_ERF] = {gradient_curve, .flags = TSM_SCALES},
    [TSM_OP_SIN] = {gradient_curve, .flags = TSM_SCALES},
    [TSM_OP_COS] = {gradient_curve, .flags = TSM_SCALES},
    [TSM_OP_ADD] = {gradient_add},
    [TSM_OP_SUBTRACT] = {gradient_add},
    [TSM_OP_MULTIPLY] = {gradient_multiply, .flags = TSM_SCALES},
    [TSM_OP_DIVIDE] = {gradient_divide, .flags = TSM_SCALES},
    [TSM_OP_REMAINDER] = {gradient_remainder, .flags = TSM_SCALES},
    [TSM_OP_POWER] = {gradient_power, .flags = TSM_SCALES},
    [TSM_OP_ATAN2] = {gradient_atan2, .flags = TSM_SCALES},
    [TSM_OP_MAXIMUM] = {gradient_extreme, .flags = TSM_PICKS},
    [TSM_OP_MINIMUM] = {gradient_extreme, .flags = TSM_PICKS},
    [TSM_OP_SELECT] = {gradient_select, .flags = TSM_PICKS},
    [TSM_OP_CAST] = {gradient_cast},
    [TSM_OP_MARK] = {gradient_mark, .flags = TSM_SCALES},
};
