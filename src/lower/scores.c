#include "lower/scores.h"

#include <math.h>

tsm_transform tsm_onnx_transform(tsm_graph *graph, const tsm_onnx_node *node) {
    return (tsm_transform)tsm_onnx_choice(graph, node, "post_transform",
                                          "NONE, SOFTMAX, LOGISTIC, SOFTMAX_ZERO, PROBIT");
}

/* A score that is all but zero is a class without votes, and stays zero. */
static tsm_value sparse_softmax(tsm_graph *graph, tsm_value scores) {
    tsm_value is_zero = tsm_is_below(graph, tsm_abs(graph, scores), 1e-7);
    tsm_value y = tsm_fill_where(graph, is_zero, scores, -INFINITY);
    return tsm_fill_where(graph, is_zero, tsm_softmax(graph, y, tsm_axis_bit(1)), 0);
}

/* The normal quantile, by Winitzki's approximation of the inverse error function. That is good to
 * only 0.2%, but it is what ONNX's reference and ONNX Runtime take the transform to be. */
static tsm_value probit(tsm_graph *graph, tsm_value p) {
    const double a = 0.147;
    tsm_value x = tsm_plus(graph, tsm_times(graph, tsm_cast(graph, p, TSM_FLOAT64), 2), -1);
    tsm_value logarithm = tsm_log1p(graph, tsm_negate(graph, tsm_square(graph, x)));
    tsm_value shift = tsm_plus(graph, tsm_over(graph, logarithm, 2), M_2_PI / a);
    tsm_value y = tsm_over(graph, logarithm, a);
    y = tsm_sqrt(graph, tsm_subtract(graph, tsm_square(graph, shift), y));
    y = tsm_sqrt(graph, tsm_times(graph, tsm_subtract(graph, y, shift), 2));
    tsm_value opposite = tsm_negate(graph, y);
    return tsm_select(graph, tsm_is_below(graph, x, 0), opposite, y);
}

tsm_value tsm_transform_scores(tsm_graph *graph, tsm_value scores, tsm_transform transform) {
    switch (transform) {
    case TSM_SOFTMAX_SCORES: return tsm_softmax(graph, scores, tsm_axis_bit(1));
    case TSM_LOGISTIC_SCORES: return tsm_logistic(graph, scores);
    case TSM_SPARSE_SOFTMAX_SCORES: return sparse_softmax(graph, scores);
    case TSM_PROBIT_SCORES: return probit(graph, scores);
    case TSM_RAW_SCORES: break;
    }
    return scores;
}

tsm_value tsm_onnx_samples(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    if (!tsm_require_rank(graph, x, "X", 1, 2)) return TSM_POISON;
    x = tsm_flatten(graph, x, tsm_rank(x) - 1);
    return x->dtype == TSM_FLOAT64 ? x : tsm_cast(graph, x, TSM_FLOAT32);
}

tsm_value tsm_onnx_vector(tsm_graph *graph, const tsm_onnx_node *node, const char *name) {
    const tsm_model_tensor *tensor = tsm_onnx_tensor(node, name);
    tsm_value x = tensor ? tsm_ravel(graph, tsm_weight(graph, tensor)) : NULL;
    return x && x->count ? x : NULL;
}

tsm_value tsm_onnx_parameters(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                              tsm_dtype dtype, const tsm_shape *shape) {
    tsm_value x = tsm_onnx_vector(graph, node, name);
    if (x && x->count == tsm_checked_count(shape->rank, shape->extents)) {
        return tsm_reshape(graph, tsm_cast(graph, x, dtype), shape);
    }
    return TSM_INVALID(graph, "%s has %" PRId64 " entries, but they must fill the shape %s", name,
                       x ? x->count : 0, tsm_format_extents(shape->rank, shape->extents).text);
}

tsm_value tsm_onnx_labels(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_value labels = tsm_onnx_vector(graph, node, "classlabels_strings");
    if (!labels) labels = tsm_onnx_vector(graph, node, "classlabels_ints");
    if (!labels) labels = tsm_onnx_vector(graph, node, "classlabels_int64s");
    return labels ? labels : TSM_INVALID(graph, "it has no class labels");
}

tsm_value tsm_with_rival(tsm_graph *graph, tsm_value scores, double total) {
    tsm_value pair[] = {tsm_plus(graph, tsm_negate(graph, scores), total), scores};
    return tsm_concat(graph, pair, 2, 1);
}

void tsm_set_scores(tsm_graph *graph, tsm_onnx_node *node, int index, tsm_value scores) {
    scores = tsm_transform_scores(graph, scores, tsm_onnx_transform(graph, node));
    tsm_onnx_set_output(graph, node, index, tsm_cast(graph, scores, TSM_FLOAT32));
}

void tsm_set_winners(tsm_graph *graph, tsm_onnx_node *node, tsm_value merits) {
    tsm_value winners = tsm_ravel(graph, tsm_find_peak(graph, TSM_OP_MAXIMUM, merits, 1, false));
    tsm_onnx_set_output(graph, node, 0,
                        tsm_gather(graph, tsm_onnx_labels(graph, node), winners, 0));
}
