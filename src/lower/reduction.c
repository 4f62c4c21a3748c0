/* Reductions, running totals, and softmax and its relatives. */
#include <math.h>

#include "lower/families.h"
#include "lower/formulas.h"

typedef enum {
    SUM,
    PRODUCT,
    MAXIMUM,
    MINIMUM,
    MEAN,
    L1,
    L2,
    SUM_SQUARE,
    LOG_SUM,
    LOG_SUM_EXP
} reduction;

/* What to shift by before exp(): the peak, unless that is infinite and would make NaN. */
static tsm_value finite_shift(tsm_graph *graph, tsm_value peak) {
    return tsm_fill_where(graph, tsm_is_exactly(graph, tsm_abs(graph, peak), INFINITY), peak, 0);
}

static tsm_value log_sum_exp(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    tsm_value peak = tsm_stop_gradient(graph, tsm_reduce(graph, TSM_OP_MAXIMUM, x, axes));
    tsm_value shift = finite_shift(graph, peak); /* It cancels, so it needs no gradient. */
    tsm_value total = tsm_sum(graph, tsm_exp(graph, tsm_subtract(graph, x, shift)), axes);
    return tsm_add(graph, tsm_log(graph, total), shift);
}

/* A mean fits its type even where the sum does not. */
static tsm_value widen_integers(tsm_graph *graph, tsm_value x) {
    bool narrow = tsm_dtype_is(x->dtype, TSM_INTEGER) && x->dtype != TSM_UINT64;
    return narrow ? tsm_cast(graph, x, TSM_INT64) : x;
}

static tsm_value reduce(tsm_graph *graph, reduction kind, tsm_value x, tsm_axes axes) {
    if (kind == L2 || kind == LOG_SUM || kind == LOG_SUM_EXP) x = tsm_as_real(graph, x);
    switch (kind) {
    case SUM: return tsm_sum(graph, x, axes);
    case PRODUCT: return tsm_reduce(graph, TSM_OP_MULTIPLY, x, axes);
    case MAXIMUM: return tsm_reduce(graph, TSM_OP_MAXIMUM, x, axes);
    case MINIMUM: return tsm_reduce(graph, TSM_OP_MINIMUM, x, axes);
    case MEAN: return tsm_mean(graph, widen_integers(graph, x), axes);
    case L1: return tsm_sum(graph, tsm_abs(graph, x), axes);
    case L2: return tsm_root(graph, tsm_sum(graph, tsm_square(graph, x), axes), 2);
    case SUM_SQUARE: return tsm_sum(graph, tsm_square(graph, x), axes);
    case LOG_SUM: return tsm_log(graph, tsm_sum(graph, x, axes));
    case LOG_SUM_EXP: break;
    }
    return log_sum_exp(graph, x, axes);
}

static tsm_value drop_reduced(tsm_graph *graph, const tsm_onnx_node *node, tsm_value y,
                              tsm_axes axes) {
    return tsm_onnx_flag(node, "keepdims", true) ? y : tsm_squeeze(graph, y, axes);
}

static void lower_reduce(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_widen(graph, tsm_onnx_input(graph, node, 0));
    tsm_integers listed = tsm_onnx_list(graph, node, "axes", 1);
    tsm_axes axes = tsm_resolve_axes(graph, "axes", listed, tsm_rank(x), 0).set;
    if (!axes && !tsm_onnx_flag(node, "noop_with_empty_axes", false)) {
        axes = tsm_all_axes(tsm_rank(x));
    }
    tsm_value y = reduce(graph, (reduction)tsm_onnx_variant(node), x, axes);
    tsm_onnx_set_rounded(graph, node, 0, drop_reduced(graph, node, y, axes));
}

static void lower_arg_peak(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_widen(graph, tsm_onnx_input(graph, node, 0));
    int axis = tsm_onnx_axis(graph, node, 0, x);
    if (!TSM_REQUIRE(graph, tsm_extent(x, axis) > 0, "axis %d has no elements to choose from",
                     axis)) {
        return;
    }
    bool last = tsm_onnx_flag(node, "select_last_index", false);
    tsm_value y = tsm_find_peak(graph, (tsm_primitive)tsm_onnx_variant(node), x, axis, last);
    tsm_onnx_set_output(graph, node, 0, drop_reduced(graph, node, y, tsm_axis_bit(axis)));
}

static void lower_cumulative(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_primitive combine = (tsm_primitive)tsm_onnx_variant(node);
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    tsm_value chosen = tsm_onnx_typed_input(graph, node, 1, TSM_INTEGER);
    int axis =
        tsm_resolve_axis(graph, "axis", tsm_read_integer(graph, chosen, "axis"), tsm_rank(x));
    bool reverse = tsm_onnx_flag(node, "reverse", false);
    tsm_value y = tsm_scan(graph, combine, reverse ? tsm_reverse(graph, x, axis) : x, axis);
    if (tsm_onnx_flag(node, "exclusive", false) && x->count > 0) {
        y = tsm_pad_axis(graph, y, combine == TSM_OP_MULTIPLY, axis, 1, -1);
    }
    tsm_onnx_set_output(graph, node, 0, reverse ? tsm_reverse(graph, y, axis) : y);
}

/* log(exp(a) + exp(b)). The gap between equal infinities is 0, not NaN. */
static tsm_value log_add_exp(tsm_graph *graph, tsm_value a, tsm_value b) {
    tsm_value high = tsm_maximum(graph, a, b);
    tsm_value gap = tsm_subtract(graph, tsm_minimum(graph, a, b), high);
    gap = tsm_fill_where(graph, tsm_equal(graph, a, b), gap, 0);
    return tsm_add(graph, high, tsm_log1p(graph, tsm_exp(graph, gap)));
}

/* No one shift suits every prefix, so each round doubles the run that an element has summed. */
static void lower_log_cum_sum_exp(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    int axis = tsm_onnx_axis(graph, node, 0, x);
    for (int64_t run = 1; run < tsm_extent(x, axis); run *= 2) {
        x = log_add_exp(graph, x, tsm_pad_axis(graph, x, -INFINITY, axis, run, -run));
    }
    tsm_onnx_set_rounded(graph, node, 0, x);
}

/* Before opset 13, these operators take all axes from `axis` on as one. */
static bool merges_axes(const tsm_onnx_node *node) { return tsm_onnx_opset(node) < 13; }

static tsm_axes softmax_axes(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x) {
    if (!merges_axes(node)) return tsm_axis_bit(tsm_onnx_axis(graph, node, -1, x));
    return tsm_axes_from(tsm_onnx_axis(graph, node, 1, x), tsm_rank(x));
}

static void lower_softmax(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, tsm_softmax(graph, x, softmax_axes(graph, node, x)));
}

static void lower_log_softmax(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, tsm_log_softmax(graph, x, softmax_axes(graph, node, x)));
}

static void lower_hardmax(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0), rows = x;
    int axis = tsm_onnx_axis(graph, node, merges_axes(node) ? 1 : -1, x);
    if (merges_axes(node)) {
        rows = tsm_flatten(graph, x, axis);
        axis = 1;
    }
    tsm_value winner = tsm_find_peak(graph, TSM_OP_MAXIMUM, rows, axis, /*last=*/false);
    tsm_value positions = tsm_positions(graph, tsm_extent(rows, axis), axis, tsm_rank(rows));
    tsm_value y = tsm_reshape(graph, tsm_equal(graph, positions, winner), x->shape);
    tsm_onnx_set_rounded(graph, node, 0, y);
}

/* From opset `since` on, the axes are an input. */
#define REDUCTION(name, kind, since)                                                  \
    {name, 1, lower_reduce, 1, 1, 1, "axes:I keepdims:i", kind}, {                    \
        name, since, lower_reduce, 1, 2, 1, "keepdims:i noop_with_empty_axes:i", kind \
    }

const tsm_operator tsm_reduction_operators[] = {
    {"ArgMax", 1, lower_arg_peak, 1, 1, 1, "axis:i keepdims:i", TSM_OP_MAXIMUM},
    {"ArgMax", 12, lower_arg_peak, 1, 1, 1, "axis:i keepdims:i select_last_index:i",
     TSM_OP_MAXIMUM},
    {"ArgMin", 1, lower_arg_peak, 1, 1, 1, "axis:i keepdims:i", TSM_OP_MINIMUM},
    {"ArgMin", 12, lower_arg_peak, 1, 1, 1, "axis:i keepdims:i select_last_index:i",
     TSM_OP_MINIMUM},
    {"CumProd", 26, lower_cumulative, 2, 2, 1, "exclusive:i reverse:i", TSM_OP_MULTIPLY},
    {"CumSum", 11, lower_cumulative, 2, 2, 1, "exclusive:i reverse:i", TSM_OP_ADD},
    {"Hardmax", 1, lower_hardmax, 1, 1, 1, "axis:i"},
    {"LogCumSumExp", 29, lower_log_cum_sum_exp, 1, 1, 1, "axis:i"},
    {"LogSoftmax", 1, lower_log_softmax, 1, 1, 1, "axis:i"},
    REDUCTION("ReduceL1", L1, 18),
    REDUCTION("ReduceL2", L2, 18),
    REDUCTION("ReduceLogSum", LOG_SUM, 18),
    REDUCTION("ReduceLogSumExp", LOG_SUM_EXP, 18),
    REDUCTION("ReduceMax", MAXIMUM, 18),
    REDUCTION("ReduceMean", MEAN, 18),
    REDUCTION("ReduceMin", MINIMUM, 18),
    REDUCTION("ReduceProd", PRODUCT, 18),
    REDUCTION("ReduceSum", SUM, 13),
    REDUCTION("ReduceSumSquare", SUM_SQUARE, 18),
    {"Softmax", 1, lower_softmax, 1, 1, 1, "axis:i"},
    {0},
};
