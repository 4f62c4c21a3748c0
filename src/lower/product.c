/* Matrix products. The second factor keeps its own type: the kernel widens 16-bit floats. */
#include "lower/families.h"
#include "lower/formulas.h"

static void lower_matmul(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = tsm_onnx_input(graph, node, 0), b = tsm_onnx_same_type_input(graph, node, 1);
    tsm_onnx_set_output(graph, node, 0, tsm_numpy_matmul(graph, a, b));
}

static tsm_value gemm_factor(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value x = tsm_onnx_same_type_input(graph, node, index);
    tsm_require_rank(graph, x, index == 0 ? "A" : "B", 2, 2);
    bool transposed = tsm_onnx_flag(node, index == 0 ? "transA" : "transB", false);
    return transposed ? tsm_move_axis(graph, x, 0, 1) : x;
}

/* Whether the type of `x` holds `factor`. If an integer type does not, Gemm scales in float64. */
static bool scales_exactly(tsm_value x, float factor) {
    int64_t element = 0;
    tsm_store_float(x->dtype, &element, 0, factor);
    return tsm_load_float(x->dtype, &element, 0) == factor;
}

static void lower_gemm(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = tsm_widen(graph, gemm_factor(graph, node, 0));
    tsm_value y = tsm_matmul(graph, a, gemm_factor(graph, node, 1));
    float alpha = tsm_onnx_float(node, "alpha", 1), beta = tsm_onnx_float(node, "beta", 1);
    if (!scales_exactly(y, alpha) || !scales_exactly(y, beta)) y = tsm_as_real(graph, y);
    y = tsm_times(graph, y, alpha);
    tsm_value c = tsm_onnx_matching_input(graph, node, 2);
    if (c && beta != 0) { /* As in BLAS, a zero beta hides even a NaN. */
        c = tsm_times(graph, tsm_cast(graph, c, y->dtype), beta);
        y = tsm_add(graph, y, tsm_broadcast(graph, c, y->shape));
    }
    tsm_onnx_set_rounded(graph, node, 0, y);
}

const tsm_operator tsm_product_operators[] = {
    {"Gemm", 6, lower_gemm, 3, 3, 1, "alpha:f beta:f transA:i transB:i broadcast:i"},
    {"Gemm", 7, lower_gemm, 3, 3, 1, "alpha:f beta:f transA:i transB:i"},
    {"Gemm", 11, lower_gemm, 2, 3, 1, "alpha:f beta:f transA:i transB:i"},
    {"MatMul", 1, lower_matmul, 2, 2, 1, ""},
    {0},
};
