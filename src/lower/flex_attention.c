/* FlexAttention: attention whose scores and probabilities go through graphs of the model's own. */
#include <math.h>

#include "lower/families.h"
#include "lower/formulas.h"
#include "lower/resolved.h"

static tsm_value modify(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                        tsm_value x) {
    const tsm_block *block = tsm_onnx_body(node, name);
    if (!block || !TSM_REQUIRE(graph, block->outputs.count == 1, "%s must have one output", name)) {
        return x;
    }
    const tsm_value *results = tsm_lower_block(graph, node, block, &x, 1);
    if (!results) return TSM_POISON;
    TSM_REQUIRE(graph, tsm_same_type(*results, x), "%s gives %s, but it must give %s", name,
                tsm_type_of(*results).text, tsm_type_of(x).text);
    return *results;
}

static void lower_flex_attention(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value query = tsm_onnx_float_input(graph, node, 0);
    tsm_value key = tsm_onnx_matching_input(graph, node, 1);
    tsm_value value = tsm_onnx_matching_input(graph, node, 2);
    int64_t batch = tsm_extent(query, 0), heads = tsm_extent(key, 1), length = tsm_extent(key, 2);
    int64_t depth = tsm_extent(query, 3);
    tsm_require_rank(graph, query, "Q", 4, 4);
    tsm_require_shape(graph, key, "K", TSM_SHAPE(batch, heads, length, depth));
    tsm_require_shape(graph, value, "V", TSM_SHAPE(batch, heads, length, tsm_extent(value, 3)));
    if (!TSM_REQUIRE(graph, heads > 0 && tsm_extent(query, 1) % heads == 0,
                     "the heads of Q must be a multiple of those of K")) {
        return;
    }
    key = tsm_repeat(graph, key, 1, tsm_extent(query, 1) / heads);
    value = tsm_repeat(graph, value, 1, tsm_extent(query, 1) / heads);
    double scale =
        tsm_onnx_has(node, "scale") ? tsm_onnx_float(node, "scale", 0) : 1 / sqrt((double)depth);
    tsm_dtype precision = tsm_onnx_dtype(graph, node, "softmax_precision", query->dtype);
    tsm_value y =
        tsm_times(graph, tsm_matmul(graph, query, tsm_move_axis(graph, key, 2, 3)), scale);
    y = modify(graph, node, "score_mod", tsm_cast(graph, y, precision));
    y = tsm_softmax(graph, tsm_widen(graph, y), tsm_axis_bit(3));
    y = modify(graph, node, "prob_mod", tsm_cast(graph, y, precision));
    tsm_onnx_set_rounded(graph, node, 0,
                         tsm_matmul(graph, tsm_cast(graph, y, value->dtype), value));
}

const tsm_operator tsm_flex_attention_operators[] = {
    {"ai.onnx.preview:FlexAttention", 1, lower_flex_attention, 3, 3, 1,
     "prob_mod:g scale:f score_mod:g softmax_precision:i"},
    {0},
};
