/* Elementwise operators that ONNX lacks, and that its own could give only inexactly or not at all.
 */
#include <float.h>
#include <math.h>

#include "lower/families.h"
#include "lower/formulas.h"

/* ---- Floats ---- */

static void lower_atan2(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value y = tsm_onnx_input(graph, node, 0), x = tsm_onnx_input(graph, node, 1);
    tsm_onnx_set_output(graph, node, 0, tsm_atan2(graph, y, x));
}

static tsm_value gradient_cbrt(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)operand;
    return tsm_divide(graph, dy, tsm_times(graph, tsm_square(graph, y), 3));
}

/* A third is no float, so the power is a little off, and one step of Newton's method mends it. */
static void lower_cbrt(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0), size = tsm_abs(graph, x);
    tsm_value rough = tsm_raise(graph, size, 1.0 / 3);
    rough = tsm_select(graph, tsm_is_below(graph, x, 0), tsm_negate(graph, rough), rough);
    tsm_value excess = tsm_subtract(graph, rough, tsm_divide(graph, x, tsm_square(graph, rough)));
    tsm_value y = tsm_subtract(graph, rough, tsm_over(graph, excess, 3));
    /* The step makes NaN of zeros and infinities, which are their own roots. */
    y = tsm_select(graph, tsm_is_nan(graph, y), x, y);
    tsm_onnx_set_rounded(graph, node, 0, TSM_WITH_GRADIENT(graph, gradient_cbrt, 0, y, x));
}

/* The nearest power of the base is taken out first, so that powers have whole logarithms. */
static void lower_logarithm(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    double base = tsm_onnx_variant(node), unit = log(base);
    double most = floor(-log(x->dtype == TSM_FLOAT64 ? DBL_MIN : FLT_MIN) / unit);
    tsm_value whole = tsm_round(graph, tsm_over(graph, tsm_log(graph, x), unit));
    whole = tsm_clip(graph, whole, -most, most);
    tsm_value rest = tsm_divide(graph, x, tsm_power(graph, tsm_like(graph, x, base), whole));
    rest = tsm_over(graph, tsm_log(graph, rest), unit);
    tsm_onnx_set_rounded(graph, node, 0, tsm_add(graph, whole, rest));
}

static tsm_value round_to_zero(tsm_graph *graph, tsm_value x) {
    tsm_value above = tsm_ceil(graph, x), below = tsm_floor(graph, x);
    return tsm_select(graph, tsm_is_below(graph, x, 0), above, below);
}

static void lower_trunc(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, round_to_zero(graph, x));
}

/* Adding a half would carry the float just below a half up to 1, so this adds that float. */
static void lower_round_away(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_stop_gradient(graph, tsm_onnx_float_input(graph, node, 0));
    double nudge = 0.5 - (x->dtype == TSM_FLOAT64 ? DBL_EPSILON : FLT_EPSILON) / 4;
    tsm_value above = tsm_floor(graph, tsm_plus(graph, x, nudge));
    tsm_value below = tsm_ceil(graph, tsm_plus(graph, x, -nudge));
    below = tsm_select(graph, tsm_is_below(graph, x, 0), below, x);
    tsm_onnx_set_rounded(graph, node, 0,
                         tsm_select(graph, tsm_is_above(graph, x, 0), above, below));
}

/* As Python's //. For floats that is the floor of the exact quotient, not of the rounded one. */
static void lower_floor_divide(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = tsm_widen(graph, tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER));
    tsm_value b = tsm_onnx_matching_input(graph, node, 1), rest = tsm_remainder(graph, a, b);
    tsm_value negative = tsm_is_below(graph, b, 0), positive_rest = tsm_is_above(graph, rest, 0);
    tsm_value too_high = tsm_select(graph, negative, positive_rest, tsm_is_below(graph, rest, 0));
    tsm_value excess = tsm_cast(graph, too_high, a->dtype), quotient = tsm_divide(graph, a, b);
    if (tsm_dtype_is(a->dtype, TSM_INTEGER)) {
        tsm_onnx_set_output(graph, node, 0, tsm_subtract(graph, quotient, excess));
        return;
    }
    tsm_value y = tsm_round(graph, tsm_divide(graph, tsm_subtract(graph, a, rest), b));
    y = tsm_subtract(graph, y, excess);
    tsm_value signed_zero = tsm_times(graph, quotient, 0);
    y = tsm_select(graph, tsm_is_exactly(graph, y, 0), signed_zero, y);
    y = tsm_select(graph, tsm_is_exactly(graph, b, 0), quotient, y);
    tsm_onnx_set_rounded(graph, node, 0, tsm_stop_gradient(graph, y));
}

/* ---- Bits ---- */

static int width_of(tsm_dtype dtype) { return 8 * (int)tsm_dtype_size(dtype); }

static tsm_dtype unsigned_like(tsm_dtype dtype) {
    int width = width_of(dtype);
    return width == 8    ? TSM_UINT8
           : width == 16 ? TSM_UINT16
           : width == 32 ? TSM_UINT32
                         : TSM_UINT64;
}

static tsm_value as_unsigned(tsm_graph *graph, tsm_value x) {
    return tsm_bitcast(graph, x, unsigned_like(x->dtype));
}

static void lower_pop_count(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_onnx_set_output(graph, node, 0, tsm_popcount(graph, tsm_onnx_input(graph, node, 0)));
}

/* Once the highest set bit is copied into all below it, only the leading zeros are left clear. */
static void lower_leading_zeros(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_INTEGER);
    for (int span = 1; span < width_of(x->dtype); span *= 2) {
        x = tsm_or(graph, x, tsm_shift_right(graph, x, tsm_like(graph, x, span)));
    }
    tsm_onnx_set_output(graph, node, 0, tsm_popcount(graph, tsm_not(graph, x)));
}

static void lower_shift(tsm_graph *graph, tsm_onnx_node *node) {
    enum { LEFT, RIGHT, LOGICAL_RIGHT };
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_INTEGER);
    tsm_value count = tsm_onnx_same_type_input(graph, node, 1);
    int direction = tsm_onnx_choice(graph, node, "direction", "LEFT, RIGHT, LOGICAL_RIGHT");
    if (direction == LOGICAL_RIGHT) {
        x = as_unsigned(graph, x);
        count = as_unsigned(graph, count);
    }
    tsm_primitive shift = direction == LEFT ? TSM_OP_SHIFT_LEFT : TSM_OP_SHIFT_RIGHT;
    tsm_onnx_set_rounded(graph, node, 0, tsm_binary(graph, shift, x, count));
}

/* Where each of the parts of a `whole` begins, from the least significant up. */
static tsm_value part_offsets(tsm_graph *graph, tsm_dtype whole, tsm_dtype part) {
    tsm_value numbers = tsm_iota(graph, width_of(whole) / width_of(part));
    return tsm_cast(graph, tsm_times(graph, numbers, width_of(part)), whole);
}

static tsm_value split_words(tsm_graph *graph, tsm_value x, tsm_dtype part) {
    tsm_shape shape = *x->shape;
    tsm_append_extent(graph, &shape, 1);
    tsm_value offsets = part_offsets(graph, x->dtype, part);
    return tsm_cast(graph, tsm_shift_right(graph, tsm_reshape(graph, x, &shape), offsets), part);
}

static tsm_value join_words(tsm_graph *graph, tsm_value x, tsm_dtype whole) {
    tsm_value offsets = part_offsets(graph, whole, x->dtype);
    if (tsm_extent(x, -1) != offsets->count) {
        return TSM_INVALID(graph,
                           "the last axis must have %" PRId64 " elements, to make one of %d bits",
                           offsets->count, width_of(whole));
    }
    tsm_axes last = tsm_axis_bit(tsm_rank(x) - 1);
    tsm_value parts = tsm_shift_left(graph, tsm_cast(graph, x, whole), offsets);
    return tsm_squeeze(graph, tsm_sum(graph, parts, last), last);
}

/* BitCast between any two sizes: a narrower type adds a last axis, and a wider one takes it away.
 */
static void lower_reinterpret(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = as_unsigned(graph, tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER));
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "to", TSM_UNDEFINED);
    if (tsm_failed(graph)) return;
    if (width_of(dtype) < width_of(x->dtype)) {
        x = split_words(graph, x, unsigned_like(dtype));
    } else if (width_of(dtype) > width_of(x->dtype)) {
        x = join_words(graph, x, unsigned_like(dtype));
    }
    tsm_onnx_set_output(graph, node, 0, tsm_bitcast(graph, x, dtype));
}

const tsm_operator tsm_supplement_operators[] = {
    {"ai.tensmith:Atan2", 1, lower_atan2, 2, 2, 1, ""},
    {"ai.tensmith:Cbrt", 1, lower_cbrt, 1, 1, 1, ""},
    {"ai.tensmith:FloorDiv", 1, lower_floor_divide, 2, 2, 1, ""},
    {"ai.tensmith:LeadingZeros", 1, lower_leading_zeros, 1, 1, 1, ""},
    {"ai.tensmith:Log10", 1, lower_logarithm, 1, 1, 1, "", 10},
    {"ai.tensmith:Log2", 1, lower_logarithm, 1, 1, 1, "", 2},
    {"ai.tensmith:PopCount", 1, lower_pop_count, 1, 1, 1, ""},
    {"ai.tensmith:Reinterpret", 1, lower_reinterpret, 1, 1, 1, "to:i!"},
    {"ai.tensmith:RoundAway", 1, lower_round_away, 1, 1, 1, ""},
    {"ai.tensmith:Shift", 1, lower_shift, 2, 2, 1, "direction:s!"},
    {"ai.tensmith:Trunc", 1, lower_trunc, 1, 1, 1, ""},
    {0},
};
