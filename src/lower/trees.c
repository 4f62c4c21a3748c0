/* Tree ensembles. Features are compared, and votes combined, in float64. */
#include <math.h>

#include "lower/families.h"
#include "lower/scores.h"
#include "lower/tree_tables.h"

/* In the order of TreeEnsemble's numbers for them. */
typedef enum { AVERAGE, SUM, LEAST, GREATEST } aggregate;

/* [samples, targets]. A target that gets no vote scores 0. */
static tsm_value poll_trees(tsm_graph *graph, const tsm_onnx_node *node, aggregate how,
                            int64_t targets) {
    const tsm_ensemble *ensemble = tsm_onnx_prepared(node);
    tsm_value x = tsm_cast(graph, tsm_onnx_samples(graph, node), TSM_FLOAT64);
    TSM_REQUIRE(graph, tsm_extent(x, 1) >= ensemble->features,
                "the trees read feature %" PRId64 ", but a sample has only %" PRId64,
                ensemble->features - 1, tsm_extent(x, 1));
    TSM_REQUIRE(graph, ensemble->last_target < targets,
                "a leaf votes for target %" PRId64 ", but there are only %" PRId64,
                ensemble->last_target, targets);
    tsm_value operands[TSM_FOREST_OPERANDS] = {x};
    for (int i = TSM_ROOTS; i < TSM_FOREST_OPERANDS; i++) {
        operands[i] = tsm_weight(graph, &ensemble->tables[i]);
    }
    if (how == SUM || how == AVERAGE) {
        tsm_value sums = tsm_forest(graph, TSM_OP_ADD, operands, targets);
        return tsm_over(graph, sums, how == SUM ? 1 : (double)operands[TSM_ROOTS]->count);
    }
    tsm_value y =
        tsm_forest(graph, how == LEAST ? TSM_OP_MINIMUM : TSM_OP_MAXIMUM, operands, targets);
    return tsm_fill_where(graph, tsm_is_exactly(graph, y, how == LEAST ? INFINITY : -INFINITY), y,
                          0);
}

static int64_t count_targets(tsm_graph *graph, const tsm_onnx_node *node) {
    const tsm_ensemble *ensemble = tsm_onnx_prepared(node);
    return tsm_onnx_bounded(graph, node, "n_targets", ensemble->last_target + 1, 1, INT32_MAX);
}

static tsm_value add_base_values(tsm_graph *graph, const tsm_onnx_node *node, tsm_value scores) {
    tsm_value base = tsm_onnx_vector(graph, node, "base_values_as_tensor");
    if (!base) base = tsm_onnx_vector(graph, node, "base_values");
    if (!base) return scores;
    TSM_REQUIRE(graph, base->count == 1 || base->count == tsm_extent(scores, 1),
                "there are %" PRId64 " base values for %" PRId64 " scores", base->count,
                tsm_extent(scores, 1));
    return tsm_add(graph, scores, tsm_cast(graph, base, TSM_FLOAT64));
}

static void lower_ensemble(tsm_graph *graph, tsm_onnx_node *node) {
    aggregate how =
        (aggregate)tsm_onnx_bounded(graph, node, "aggregate_function", SUM, 0, GREATEST);
    int64_t transform = tsm_onnx_bounded(graph, node, "post_transform", 0, 0, TSM_PROBIT_SCORES);
    tsm_onnx_typed_input(graph, node, 0, TSM_FLOAT);
    tsm_value y = poll_trees(graph, node, how, count_targets(graph, node));
    tsm_onnx_set_rounded(graph, node, 0, tsm_transform_scores(graph, y, (tsm_transform)transform));
}

static void lower_regressor(tsm_graph *graph, tsm_onnx_node *node) {
    const char *name = "aggregate_function";
    aggregate how = (aggregate)tsm_onnx_choice(graph, node, name, "AVERAGE, SUM, MIN, MAX");
    tsm_value y =
        poll_trees(graph, node, tsm_onnx_has(node, name) ? how : SUM, count_targets(graph, node));
    tsm_set_scores(graph, node, 0, add_base_values(graph, node, y));
}

/* Of two classes, converters give votes to one id alone, and mean the second class by it. The votes
 * are probabilities if none is negative and no transform is to make them so, and else margins. */
static void lower_classifier(tsm_graph *graph, tsm_onnx_node *node) {
    const tsm_ensemble *ensemble = tsm_onnx_prepared(node);
    int64_t classes = tsm_onnx_labels(graph, node)->count;
    tsm_value scores = add_base_values(graph, node, poll_trees(graph, node, SUM, classes));
    /* Rounding first lets a tie be one, though the weights were rounded to float32. */
    scores = tsm_cast(graph, scores, tsm_onnx_samples(graph, node)->dtype);
    if (classes == 2 && ensemble->first_target == ensemble->last_target) {
        tsm_transform transform = tsm_onnx_transform(graph, node);
        bool are_probabilities = !ensemble->has_negative_votes &&
                                 (transform == TSM_RAW_SCORES || transform == TSM_PROBIT_SCORES);
        scores = tsm_slice_axis(graph, scores, 1, ensemble->first_target, 1, 1);
        scores = tsm_with_rival(graph, scores, are_probabilities ? 1 : 0);
    }
    tsm_set_winners(graph, node, scores);
    tsm_set_scores(graph, node, 1, scores);
}

#define BRANCHES                                                                   \
    "nodes_falsenodeids:I! nodes_featureids:I! nodes_missing_value_tracks_true:I " \
    "nodes_truenodeids:I! "
#define NAMED                                                                                   \
    BRANCHES "base_values:F nodes_hitrates:F nodes_modes:S! nodes_nodeids:I! nodes_treeids:I! " \
             "nodes_values:F post_transform:s "
#define WIDE "base_values_as_tensor:t nodes_hitrates_as_tensor:t nodes_values_as_tensor:t "
#define REGRESSOR                                                                            \
    NAMED "aggregate_function:s n_targets:i target_ids:I target_nodeids:I target_treeids:I " \
          "target_weights:F "
#define CLASSIFIER                                                                             \
    NAMED "class_ids:I! class_nodeids:I class_treeids:I class_weights:F classlabels_int64s:I " \
          "classlabels_strings:S "
#define PLACED                                                                                  \
    BRANCHES "aggregate_function:i leaf_targetids:I! leaf_weights:t! membership_values:t "      \
             "n_targets:i nodes_falseleafs:I! nodes_hitrates:t nodes_modes:t! nodes_splits:t! " \
             "nodes_trueleafs:I! post_transform:i tree_roots:I!"

const tsm_operator tsm_trees_operators[] = {
    {TSM_ML "TreeEnsemble", 5, lower_ensemble, 1, 1, 1, PLACED,
     .prepare = tsm_tabulate_placed_nodes},
    {TSM_ML "TreeEnsembleClassifier", 1, lower_classifier, 1, 1, 2, CLASSIFIER,
     .prepare = tsm_tabulate_named_nodes},
    {TSM_ML "TreeEnsembleClassifier", 3, lower_classifier, 1, 1, 2,
     CLASSIFIER WIDE "class_weights_as_tensor:t", .prepare = tsm_tabulate_named_nodes},
    {TSM_ML "TreeEnsembleRegressor", 1, lower_regressor, 1, 1, 1, REGRESSOR,
     .prepare = tsm_tabulate_named_nodes},
    {TSM_ML "TreeEnsembleRegressor", 3, lower_regressor, 1, 1, 1,
     REGRESSOR WIDE "target_weights_as_tensor:t", .prepare = tsm_tabulate_named_nodes},
    {0},
};
