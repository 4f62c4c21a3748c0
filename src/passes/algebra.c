/* Rules that do the same arithmetic more cheaply. Each is exact for every value, including NaN
 * (payloads aside), the infinities and -0, unless its comment says how rounding changes. */
#include <math.h>

#include "passes/rewrite.h"

/* Tells -0 from 0. */
static bool is_filled_with(tsm_value x, double number) {
    double value;
    return tsm_is_uniform(x, &value) && value == number && !signbit(value) == !signbit(number);
}

static tsm_value drop_either(tsm_value node, double neutral) {
    if (is_filled_with(node->operands[1], neutral)) return node->operands[0];
    return is_filled_with(node->operands[0], neutral) ? node->operands[1] : node;
}

/* Adding the float +0 is not neutral: it turns -0 into +0. */
static tsm_value drop_added_zero(tsm_graph *graph, tsm_value node) {
    (void)graph;
    return drop_either(node, tsm_dtype_is(node->dtype, TSM_FLOAT) ? -0.0 : 0.0);
}

static tsm_value drop_subtracted_zero(tsm_graph *graph, tsm_value node) {
    (void)graph;
    return is_filled_with(node->operands[1], 0) ? node->operands[0] : node;
}

static tsm_value drop_unit_factor(tsm_graph *graph, tsm_value node) {
    (void)graph;
    return drop_either(node, 1);
}

/* x / 1 and x to the power 1. */
static tsm_value drop_unit_operand(tsm_graph *graph, tsm_value node) {
    (void)graph;
    return is_filled_with(node->operands[1], 1) ? node->operands[0] : node;
}

static tsm_value cancel_involution(tsm_graph *graph, tsm_value outer) {
    (void)graph;
    tsm_value inner = outer->operands[0];
    return inner->primitive == outer->primitive ? inner->operands[0] : outer;
}

static tsm_value decide_select(tsm_graph *graph, tsm_value node) {
    (void)graph;
    double condition;
    if (node->operands[1] == node->operands[2]) return node->operands[1];
    if (!tsm_is_uniform(node->operands[0], &condition)) return node;
    return node->operands[condition != 0 ? 1 : 2];
}

static tsm_value swap_select(tsm_graph *graph, tsm_value node) {
    tsm_value condition = node->operands[0];
    if (condition->primitive != TSM_OP_NOT) return node;
    return tsm_select(graph, condition->operands[0], node->operands[2], node->operands[1]);
}

/* ---- Casts ---- */

/* The bits of an integer's magnitude, or of a float's significand. */
static int precision_of(tsm_dtype dtype) {
    switch (dtype) {
    case TSM_BOOL: return 1;
    case TSM_BFLOAT16: return 8;
    case TSM_FLOAT16: return 11;
    case TSM_FLOAT32: return 24;
    case TSM_FLOAT64: return 53;
    default: return 8 * (int)tsm_dtype_size(dtype) - tsm_dtype_is(dtype, TSM_SIGNED);
    }
}

/* Whether every value of `from` is also one of `to`. */
static bool fits(tsm_dtype from, tsm_dtype to) {
    if (from == to) return true;
    if (tsm_dtype_is(from, TSM_FLOAT) && !tsm_dtype_is(to, TSM_FULL_FLOAT)) return false;
    if (tsm_dtype_is(from, TSM_SIGNED) && tsm_dtype_is(to, TSM_UNSIGNED)) return false;
    return precision_of(from) <= precision_of(to);
}

static tsm_value merge_casts(tsm_graph *graph, tsm_value outer) {
    tsm_value inner = outer->operands[0];
    if (inner->primitive != TSM_OP_CAST) return outer;
    tsm_value x = inner->operands[0];
    if (!fits(x->dtype, inner->dtype)) return outer;
    /* Into too small an integer type, a float saturates where an integer wraps. */
    bool saturates = tsm_dtype_is(inner->dtype, TSM_FLOAT) && !tsm_dtype_is(x->dtype, TSM_FLOAT) &&
                     tsm_dtype_is(outer->dtype, TSM_INTEGER) && !fits(x->dtype, outer->dtype);
    return saturates ? outer : tsm_cast(graph, x, outer->dtype);
}

enum { MAX_MOVES = 8 };

/* The 16-bit floats that `x` is a moved and widened view of, moved alike; or NULL. */
static tsm_value before_widening(tsm_graph *graph, tsm_value x, int moves) {
    if (x->primitive == TSM_OP_CAST) {
        return tsm_dtype_is(x->operands[0]->dtype, TSM_HALF) ? x->operands[0] : NULL;
    }
    if (!tsm_is(x, TSM_MOVEMENT) || moves == MAX_MOVES) return NULL;
    tsm_value narrow = before_widening(graph, x->operands[0], moves + 1);
    return narrow ? tsm_emit_like(graph, x, &narrow) : NULL;
}

/* The kernel widens its second operand itself, so weights stay small. */
static tsm_value read_narrow_factor(tsm_graph *graph, tsm_value node) {
    if (node->operands[1]->dtype != TSM_FLOAT32) return node;
    tsm_value narrow = before_widening(graph, node->operands[1], 0);
    return narrow ? tsm_emit_like(graph, node, (tsm_value[]){node->operands[0], narrow}) : node;
}

/* ---- Powers and quotients ---- */

/* Unlike sqrt(), pow() gives +0 for -0 and +infinity for -infinity. */
static tsm_value half_power(tsm_graph *graph, tsm_value x) {
    tsm_value is_lowest = tsm_equal(graph, x, tsm_scalar(graph, x->dtype, -INFINITY));
    tsm_value root = tsm_abs(graph, tsm_sqrt(graph, x));
    return tsm_select(graph, is_lowest, tsm_scalar(graph, x->dtype, INFINITY), root);
}

static tsm_value reciprocal(tsm_graph *graph, tsm_value x) {
    return tsm_divide(graph, tsm_scalar(graph, x->dtype, 1), x);
}

static tsm_value small_power(tsm_graph *graph, tsm_value x, double exponent) {
    if (exponent == -1) return reciprocal(graph, x);
    if (exponent == 0.5) return half_power(graph, x);
    if (exponent == -0.5) return reciprocal(graph, half_power(graph, x));
    if (fabs(exponent) == 1.5) {
        tsm_value size = tsm_abs(graph, x), root = half_power(graph, x);
        tsm_value cube = tsm_multiply(graph, size, root);
        return exponent > 0 ? cube : reciprocal(graph, cube);
    }
    tsm_value square = tsm_multiply(graph, x, x);
    return exponent == 2 ? square : tsm_multiply(graph, square, exponent == 3 ? x : square);
}

/* The exponents other than 2, -1 and 0.5 round more than once in the working type, which costs up
 * to 2 ULP. To the power -1.5, what would be a denormal result is 0. */
static tsm_value expand_power(tsm_graph *graph, tsm_value node) {
    double exponent;
    if (!tsm_is_uniform(node->operands[1], &exponent)) return node;
    bool is_product = exponent == 2 || exponent == 3 || exponent == 4;
    bool is_root_or_inverse = exponent == -1 || fabs(exponent) == 0.5 || fabs(exponent) == 1.5;
    if (!is_product && !(is_root_or_inverse && tsm_dtype_is(node->dtype, TSM_FLOAT))) return node;
    tsm_value x = tsm_widen(graph, node->operands[0]);
    return tsm_cast(graph, small_power(graph, x, exponent), node->dtype);
}

/* Only a power of two has an exact reciprocal, and only if that is within the type's range. */
static tsm_value multiply_by_reciprocal(tsm_graph *graph, tsm_value node) {
    double divisor, stored;
    int exponent;
    if (!tsm_dtype_is(node->dtype, TSM_FLOAT) || !tsm_is_uniform(node->operands[1], &divisor) ||
        fabs(frexp(divisor, &exponent)) != 0.5) {
        return node;
    }
    tsm_store_float(node->dtype, &stored, 0, 1 / divisor);
    if (tsm_load_float(node->dtype, &stored, 0) * divisor != 1) return node;
    return tsm_multiply(graph, node->operands[0], tsm_scalar(graph, node->dtype, 1 / divisor));
}

/* Whether `spread` is a reduction of `x`, broadcast back over it. */
static bool is_own_reduction(tsm_value spread, tsm_value x, tsm_primitive combine) {
    if (spread->primitive != TSM_OP_BROADCAST) return false;
    tsm_value reduce = spread->operands[0];
    return reduce->primitive == TSM_OP_REDUCE && reduce->combine == combine &&
           reduce->operands[0] == x;
}

/* A softmax's total is between 1 and its length, so its reciprocal is always in range. The result
 * is rounded twice instead of once. */
static tsm_value scale_softmax(tsm_graph *graph, tsm_value node) {
    tsm_value weights = node->operands[0], spread = node->operands[1];
    if (!tsm_dtype_is(node->dtype, TSM_FULL_FLOAT) || weights->primitive != TSM_OP_EXP ||
        !is_own_reduction(spread, weights, TSM_OP_ADD)) {
        return node;
    }
    tsm_value shifted = weights->operands[0], total = spread->operands[0];
    if (shifted->primitive != TSM_OP_SUBTRACT ||
        !is_own_reduction(shifted->operands[1], shifted->operands[0], TSM_OP_MAXIMUM) ||
        shifted->operands[1]->operands[0]->axes != total->axes) {
        return node;
    }
    tsm_value factor = tsm_divide(graph, tsm_scalar(graph, node->dtype, 1), total);
    return tsm_multiply(graph, weights, factor);
}

/* ---- Scattering onto zeros ---- */

/* An embedding's gradient is a large table of zeros with a few rows added in. Here those are summed
 * in a small table, each in the slot of its index's first use, and the rest read one more slot that
 * stays zero. An optimizer then looks rows up as it goes, and the large table never exists. */
static tsm_value keep_rows_sparse(tsm_graph *graph, tsm_value node) {
    enum { SPARSENESS = 4, SHORTEST_ROW = 16, FEWEST_ELEMENTS = 1 << 16 };
    tsm_value indices = node->operands[1], updates = node->operands[2];
    if (node->combine != TSM_OP_ADD || node->axis != 0 || tsm_rank(node) != 2 ||
        tsm_extent(node, 1) < SHORTEST_ROW || node->count < FEWEST_ELEMENTS ||
        tsm_extent(node, 0) < SPARSENESS * (indices->count + 1) ||
        !is_filled_with(node->operands[0], 0)) {
        return node;
    }
    tsm_value slots =
        tsm_full(graph, TSM_INT64, TSM_SHAPE(tsm_extent(node, 0)), (double)indices->count);
    slots = tsm_scatter(graph, slots, indices, tsm_iota(graph, indices->count), 0, TSM_OP_MINIMUM);
    tsm_value rows =
        tsm_full(graph, node->dtype, TSM_SHAPE(indices->count + 1, tsm_extent(node, 1)), 0);
    rows = tsm_scatter(graph, rows, tsm_gather(graph, slots, indices, 0), updates, 0, TSM_OP_ADD);
    return tsm_gather(graph, rows, slots, 0);
}

const tsm_rule tsm_algebra_rules[] = {
    {"drop_added_zero", TSM_OP_ADD, drop_added_zero},
    {"drop_subtracted_zero", TSM_OP_SUBTRACT, drop_subtracted_zero},
    {"drop_unit_factor", TSM_OP_MULTIPLY, drop_unit_factor},
    {"drop_unit_divisor", TSM_OP_DIVIDE, drop_unit_operand},
    {"drop_unit_exponent", TSM_OP_POWER, drop_unit_operand},
    {"cancel_negations", TSM_OP_NEGATE, cancel_involution},
    {"cancel_nots", TSM_OP_NOT, cancel_involution},
    {"decide_select", TSM_OP_SELECT, decide_select},
    {"swap_select", TSM_OP_SELECT, swap_select},
    {"merge_casts", TSM_OP_CAST, merge_casts},
    {"read_narrow_matrix", TSM_OP_MATMUL, read_narrow_factor},
    {"read_narrow_filter", TSM_OP_CONVOLUTION, read_narrow_factor},
    {"expand_power", TSM_OP_POWER, expand_power},
    {"multiply_by_reciprocal", TSM_OP_DIVIDE, multiply_by_reciprocal},
    {"scale_softmax", TSM_OP_DIVIDE, scale_softmax},
    {"keep_rows_sparse", TSM_OP_SCATTER, keep_rows_sparse},
    {0},
};
