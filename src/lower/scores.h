/* What the models of ai.onnx.ml share. Each takes a row of features for each sample, and gives it a
 * row of scores. A classifier also names the class with the highest. */
#ifndef TSM_LOWER_SCORES_H
#define TSM_LOWER_SCORES_H

#include "lower/formulas.h"

#define TSM_ML "ai.onnx.ml:"

/* In the order of TreeEnsemble's numbers for them. */
typedef enum {
    TSM_RAW_SCORES,
    TSM_SOFTMAX_SCORES,
    TSM_LOGISTIC_SCORES,
    TSM_SPARSE_SOFTMAX_SCORES,
    TSM_PROBIT_SCORES
} tsm_transform;

/* The attribute "post_transform", as a string. */
tsm_transform tsm_onnx_transform(tsm_graph *graph, const tsm_onnx_node *node);

tsm_value tsm_transform_scores(tsm_graph *graph, tsm_value scores, tsm_transform transform);

/* Input 0 as [samples, features]: float64 if it is that, and otherwise float32. */
tsm_value tsm_onnx_samples(tsm_graph *graph, const tsm_onnx_node *node);

/* An attribute as one axis of its own type, or NULL if it is absent or empty. */
tsm_value tsm_onnx_vector(tsm_graph *graph, const tsm_onnx_node *node, const char *name);

/* An attribute that must have as many elements as `shape`, in that shape and as `dtype`. */
tsm_value tsm_onnx_parameters(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                              tsm_dtype dtype, const tsm_shape *shape);

/* A classifier's labels: integers or strings. There is at least one. */
tsm_value tsm_onnx_labels(tsm_graph *graph, const tsm_onnx_node *node);

/* The scores of two classes from those of the second, with which they add up to `total`. */
tsm_value tsm_with_rival(tsm_graph *graph, tsm_value scores, double total);

/* Sets an output to the scores after "post_transform", in float32. */
void tsm_set_scores(tsm_graph *graph, tsm_onnx_node *node, int index, tsm_value scores);

/* Sets output 0 to the label of the first class with the greatest of merits[samples, classes]. */
void tsm_set_winners(tsm_graph *graph, tsm_onnx_node *node, tsm_value merits);

#endif
