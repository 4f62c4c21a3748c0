/* What the operators of attention are written with. Unless stated, a tensor here is [batch, heads,
 * sequence, width]. Attention is spelt out as exporters spell it, and left for the pass that
 * recognises it, so that one path serves every model. */
#ifndef TSM_LOWER_HEADS_H
#define TSM_LOWER_HEADS_H

#include "lower/formulas.h"

/* [batch, sequence, heads * width] with its heads apart, unless they are already. */
tsm_value tsm_split_heads(tsm_graph *graph, tsm_value x, const char *name, int64_t heads);

/* The same, where `attribute` counts the heads. */
tsm_value tsm_onnx_split_heads(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                               const char *name, const char *attribute);

tsm_value tsm_merge_heads(tsm_graph *graph, tsm_value x);

/* Sets output 0 to `y`, in the type of input 0, and with its heads merged if that has them so. */
void tsm_onnx_set_heads(tsm_graph *graph, tsm_onnx_node *node, tsm_value y);

/* The products of the queries with the keys, times the attribute "scale". That is by default, or if
 * it is 0 and `zero_is_default`, 1 / sqrt(width). Heads of the query may share a head of the keys.
 */
tsm_value tsm_onnx_scores(tsm_graph *graph, const tsm_onnx_node *node, tsm_value query,
                          tsm_value keys, bool zero_is_default);

/* `scores`, bent so that they stay within the attribute "softcap", if there is one. */
tsm_value tsm_onnx_cap_scores(tsm_graph *graph, const tsm_onnx_node *node, tsm_value scores);

/* The values, summed by `weights`. Heads of the weights may share a head of the values. */
tsm_value tsm_weigh_values(tsm_graph *graph, tsm_value weights, tsm_value values);

/* What hides keys from queries. Each part broadcasts to the scores, or is NULL. */
typedef struct {
    tsm_value bias, keep;
} tsm_masks;

void tsm_restrict_keys(tsm_graph *graph, tsm_masks *masks, tsm_value keep);

/* Hides each of the `count` keys that is more than `left` before the position of a query, or more
 * than `right` after it. A negative bound is none. */
void tsm_restrict_to_window(tsm_graph *graph, tsm_masks *masks, tsm_value queries, int64_t count,
                            int64_t left, int64_t right);

tsm_value tsm_apply_masks(tsm_graph *graph, tsm_masks masks, tsm_value scores);

typedef struct {
    tsm_value cosines, sines; /* [positions, pairs], or [batch or 1, sequence, pairs] ... */
    tsm_value positions;      /* ... if this is NULL. Otherwise it is [batch or 1, sequence]. */
    int64_t features;         /* How many of each head's, from the first, are turned. */
    bool interleaved;         /* A pair is two neighbours, not one feature from each half. */
} tsm_rotation;

/* Turns pairs of features of `x` through an angle for each position. */
tsm_value tsm_rotate(tsm_graph *graph, tsm_value x, tsm_rotation rotation);

/* The rest of com.microsoft's Attention, given the projection of its input, [batch, sequence, query
 * and key and value]. The other three are that operator's inputs, or NULL. Returns its result, and
 * sets output 1 in the type `cache_dtype`. */
tsm_value tsm_attend_to_projection(tsm_graph *graph, tsm_onnx_node *node, tsm_value projection,
                                   tsm_value mask_index, tsm_value past, tsm_value bias,
                                   tsm_dtype cache_dtype);

#endif
