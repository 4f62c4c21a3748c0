/* Classification losses. An ignored sample adds nothing, even where its scores are NaN. */
#include "lower/families.h"
#include "lower/formulas.h"

static tsm_value negative_log_likelihood(tsm_graph *graph, const tsm_onnx_node *node,
                                         tsm_value log_probabilities) {
    enum { MEAN, SUM, NONE };
    int reduction = tsm_onnx_choice(graph, node, "reduction", "mean, sum, none");
    int64_t classes = tsm_extent(log_probabilities, 1);
    tsm_shape samples = {0};
    for (int axis = 0; axis < tsm_rank(log_probabilities); axis++) {
        if (axis != 1) tsm_append_extent(graph, &samples, tsm_extent(log_probabilities, axis));
    }
    tsm_value labels =
        tsm_cast(graph, tsm_onnx_typed_input(graph, node, 1, TSM_INTEGER), TSM_INT64);
    if (!tsm_require_shape(graph, labels, "the target", &samples)) return TSM_POISON;

    tsm_value ignored = tsm_scalar(graph, TSM_BOOL, false);
    if (tsm_onnx_has(node, "ignore_index")) {
        int64_t ignore_index = tsm_onnx_integer(node, "ignore_index", 0);
        ignored = tsm_equal(graph, labels, tsm_integer(graph, TSM_INT64, ignore_index));
    }
    labels = tsm_wrap_natural_index(graph, tsm_fill_where(graph, ignored, labels, 0), classes);
    tsm_value column = tsm_unsqueeze(graph, labels, tsm_axis_bit(1));
    tsm_value losses = tsm_negate(graph, tsm_gather_elements(graph, log_probabilities, column, 1));
    losses = tsm_reshape(graph, losses, &samples);

    tsm_value weights = tsm_onnx_matching_input(graph, node, 2);
    if (weights) tsm_require_shape(graph, weights, "the weight", TSM_SHAPE(classes));
    weights = weights ? tsm_gather(graph, weights, labels, 0)
                      : tsm_full(graph, losses->dtype, &samples, 1);
    losses = tsm_fill_where(graph, ignored, tsm_multiply(graph, losses, weights), 0);
    if (reduction == NONE) return losses;

    tsm_axes all = tsm_all_axes(samples.rank);
    tsm_value total = tsm_sum(graph, losses, all);
    if (reduction == MEAN) {
        weights = tsm_fill_where(graph, ignored, weights, 0);
        total = tsm_divide(graph, total, tsm_sum(graph, weights, all));
    }
    return tsm_reshape(graph, total, TSM_SCALAR_SHAPE);
}

static tsm_value scores_input(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_value scores = tsm_onnx_float_input(graph, node, 0);
    return tsm_require_rank(graph, scores, "the input", 2, TSM_MAX_RANK) ? scores : TSM_POISON;
}

static void lower_negative_log_likelihood(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value loss = negative_log_likelihood(graph, node, scores_input(graph, node));
    tsm_onnx_set_rounded(graph, node, 0, loss);
}

static void lower_cross_entropy(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value log_probabilities =
        tsm_log_softmax(graph, scores_input(graph, node), tsm_axis_bit(1));
    tsm_onnx_set_rounded(graph, node, 0, negative_log_likelihood(graph, node, log_probabilities));
    tsm_onnx_set_rounded(graph, node, 1, log_probabilities);
}

const tsm_operator tsm_loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 12, lower_negative_log_likelihood, 2, 3, 1,
     "ignore_index:i reduction:s"},
    {"SoftmaxCrossEntropyLoss", 12, lower_cross_entropy, 2, 3, 2, "ignore_index:i reduction:s"},
    {0},
};
