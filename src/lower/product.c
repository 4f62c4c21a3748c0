/* Matrix products. The second factor keeps its own type: the kernel widens 16-bit floats. */
#include "lower/activation.h"
#include "lower/families.h"
#include "lower/formulas.h"

static void lower_matmul(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = tsm_onnx_input(graph, node, 0), b = tsm_onnx_same_type_input(graph, node, 1);
    tsm_onnx_set_output(graph, node, 0, tsm_numpy_matmul(graph, a, b));
}

/* With the flag `batch`, the first axis is the rows', and moves behind the batch's axes. */
static tsm_value fused_factor(tsm_graph *graph, const tsm_onnx_node *node, int index,
                              const char *batch, const char *matrix) {
    tsm_value x = tsm_onnx_same_type_input(graph, node, index);
    int last = tsm_rank(x) - 1;
    if (last < 1) return x;
    if (tsm_onnx_flag(node, batch, false)) x = tsm_move_axis(graph, x, 0, last - 1);
    return tsm_onnx_flag(node, matrix, false) ? tsm_move_axis(graph, x, last - 1, last) : x;
}

static void lower_fused_matmul(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_onnx_typed_input(graph, node, 0, TSM_FLOAT);
    tsm_value a = tsm_widen(graph, fused_factor(graph, node, 0, "transBatchA", "transA"));
    tsm_value y = tsm_numpy_matmul(graph, a, fused_factor(graph, node, 1, "transBatchB", "transB"));
    tsm_onnx_set_rounded(graph, node, 0, tsm_times(graph, y, tsm_onnx_float(node, "alpha", 1)));
}

/* From opset 29 on, A may have any number of axes, and its last two are the matrix. */
static tsm_value gemm_factor(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value x = tsm_onnx_same_type_input(graph, node, index);
    if (index == 1 || tsm_onnx_opset(node) < 29) {
        tsm_require_rank(graph, x, index ? "B" : "A", 2, 2);
    }
    int last = tsm_rank(x) - 1;
    bool transposed = last > 0 && tsm_onnx_flag(node, index ? "transB" : "transA", false);
    return transposed ? tsm_move_axis(graph, x, last - 1, last) : x;
}

/* Whether the type of `x` holds `factor`. If an integer type does not, Gemm scales in float64. */
static bool scales_exactly(tsm_value x, float factor) {
    int64_t element = 0;
    tsm_store_float(x->dtype, &element, 0, factor);
    return tsm_load_float(x->dtype, &element, 0) == factor;
}

static void lower_gemm(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = tsm_widen(graph, gemm_factor(graph, node, 0));
    tsm_value y = tsm_numpy_matmul(graph, a, gemm_factor(graph, node, 1));
    float alpha = tsm_onnx_float(node, "alpha", 1), beta = tsm_onnx_float(node, "beta", 1);
    if (!scales_exactly(y, alpha) || !scales_exactly(y, beta)) y = tsm_as_real(graph, y);
    y = tsm_times(graph, y, alpha);
    tsm_value c = tsm_onnx_matching_input(graph, node, 2);
    if (c && beta != 0) { /* As in BLAS, a zero beta hides even a NaN. */
        c = tsm_times(graph, tsm_cast(graph, c, y->dtype), beta);
        y = tsm_add(graph, y, tsm_broadcast(graph, c, y->shape));
    }
    tsm_onnx_set_rounded(graph, node, 0, tsm_onnx_fused_activation(graph, node, y));
}

/* Every token is multiplied by every group's matrix, and its own are picked out afterwards. That
 * costs more arithmetic than gathering a matrix for each token, but far less memory. */
static void lower_grouped_matmul(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value weights = tsm_onnx_same_type_input(graph, node, 1);
    tsm_value chosen = tsm_onnx_typed_input(graph, node, 2, TSM_INTEGER);
    int64_t tokens = tsm_extent(x, 0), groups = tsm_extent(weights, 0);
    tsm_require_rank(graph, x, "input", 2, 2);
    tsm_require_rank(graph, weights, "weights", 3, 3);
    tsm_require_shape(graph, chosen, "group_indices", TSM_SHAPE(tokens, tsm_extent(chosen, 1)));
    if (tsm_onnx_flag(node, "transB", false)) weights = tsm_move_axis(graph, weights, 1, 2);
    tsm_value products = tsm_matmul(graph, x, weights);
    chosen = tsm_wrap_natural_index(graph, chosen, groups);
    tsm_value rows = tsm_times(graph, chosen, (double)tokens);
    rows = tsm_add(graph, rows, tsm_positions(graph, tokens, 0, 2));
    tsm_value y = tsm_gather(graph, tsm_flatten(graph, products, tsm_rank(products) - 1), rows, 0);
    tsm_value bias = tsm_onnx_matching_input(graph, node, 3);
    if (bias && tsm_require_shape(graph, bias, "bias", TSM_SHAPE(groups, tsm_extent(y, -1)))) {
        y = tsm_add(graph, y, tsm_gather(graph, bias, chosen, 0));
    }
    tsm_onnx_set_rounded(graph, node, 0, y);
}

const tsm_operator tsm_product_operators[] = {
    {"Gemm", 6, lower_gemm, 3, 3, 1, "alpha:f beta:f transA:i transB:i broadcast:i"},
    {"Gemm", 7, lower_gemm, 3, 3, 1, "alpha:f beta:f transA:i transB:i"},
    {"Gemm", 11, lower_gemm, 2, 3, 1, "alpha:f beta:f transA:i transB:i"},
    {"GroupedMatMul", 29, lower_grouped_matmul, 3, 4, 1, "transB:i"},
    {"MatMul", 1, lower_matmul, 2, 2, 1, ""},
    {"com.microsoft:FusedGemm", 1, lower_gemm, 2, 3, 1,
     "alpha:f beta:f transA:i transB:i activation:s activation_alpha:f activation_beta:f"},
    {"com.microsoft:FusedMatMul", 1, lower_fused_matmul, 2, 2, 1,
     "alpha:f transA:i transB:i transBatchA:i transBatchB:i"},
    {0},
};
