/* ONNX's own Attention and RotaryEmbedding. */
#include <math.h>

#include "lower/families.h"
#include "lower/heads.h"

enum { MASK = 3, PAST_KEY, PAST_VALUE, KEY_COUNTS };

/* The keys or the values, past ones included. They are also the output of the same index. */
static tsm_value extend_cache(tsm_graph *graph, tsm_onnx_node *node, int index, const char *name) {
    tsm_value x = tsm_onnx_typed_input(graph, node, index, TSM_FLOAT);
    x = tsm_onnx_split_heads(graph, node, x, name, "kv_num_heads");
    tsm_value parts[] = {tsm_onnx_optional_input(node, index - 1 + PAST_KEY), x};
    if (parts[0]) x = tsm_concat(graph, parts, 2, 2);
    tsm_onnx_set_output(graph, node, index, x);
    return x;
}

/* A mask that is too short hides the keys that it does not reach. */
static tsm_masks given_masks(tsm_graph *graph, const tsm_onnx_node *node, tsm_value scores) {
    tsm_value mask = tsm_onnx_optional_input(node, MASK);
    if (!mask) return (tsm_masks){0};
    bool is_bias = mask->dtype != TSM_BOOL;
    if (is_bias) mask = tsm_cast(graph, mask, scores->dtype);
    int64_t missing = tsm_extent(scores, -1) - tsm_extent(mask, -1);
    if (missing > 0 && tsm_rank(mask) > 0) {
        mask = tsm_pad_axis(graph, mask, is_bias ? -INFINITY : 0, tsm_rank(mask) - 1, 0, missing);
    }
    tsm_broadcast(graph, mask, scores->shape); /* Only to check that it fits. */
    return is_bias ? (tsm_masks){.bias = mask} : (tsm_masks){.keep = mask};
}

/* Hides padding, and the keys that are too far before or after each query. */
static void mask_by_position(tsm_graph *graph, const tsm_onnx_node *node, tsm_value scores,
                             tsm_masks *mask) {
    tsm_value past = tsm_onnx_optional_input(node, PAST_KEY);
    tsm_value counts = tsm_onnx_optional_input(node, KEY_COUNTS);
    int64_t left = tsm_onnx_bounded(graph, node, "left_window_size", -1, -1, INT64_MAX);
    int64_t right = tsm_onnx_bounded(graph, node, "right_window_size", -1, -1, INT64_MAX);
    if (tsm_onnx_flag(node, "is_causal", false)) right = 0;
    if (!counts && left < 0 && right < 0) return;
    tsm_value queries = tsm_positions(graph, tsm_extent(scores, 2), 0, 2);
    if (past) queries = tsm_plus(graph, queries, (double)tsm_extent(past, 2));
    if (counts) {
        tsm_require_shape(graph, counts, "nonpad_kv_seqlen", TSM_SHAPE(tsm_extent(scores, 0)));
        counts = tsm_align(graph, counts, 0, 4);
        tsm_value keys = tsm_iota(graph, tsm_extent(scores, 3));
        tsm_restrict_keys(graph, mask, tsm_less(graph, keys, counts));
        queries = tsm_add(graph, queries, tsm_plus(graph, counts, (double)-tsm_extent(scores, 2)));
    }
    tsm_restrict_to_window(graph, mask, queries, tsm_extent(scores, 3), left, right);
}

/* The rows whose query sees no key, or NULL if there can be none. Judging by the masks, and not by
 * the softmax's NaN, lets a NaN in the inputs through. A causal mask alone leaves the first key. */
static tsm_value find_blind_rows(tsm_graph *graph, const tsm_onnx_node *node, tsm_masks mask,
                                 tsm_dtype dtype) {
    if (!tsm_onnx_optional_input(node, MASK) && !tsm_onnx_optional_input(node, KEY_COUNTS) &&
        tsm_onnx_integer(node, "left_window_size", -1) < 0) {
        return NULL;
    }
    tsm_value bias = tsm_apply_masks(graph, mask, tsm_full(graph, dtype, TSM_SHAPE(1), 0));
    if (tsm_failed(graph)) return TSM_POISON;
    tsm_value best = tsm_reduce(graph, TSM_OP_MAXIMUM, bias, tsm_axis_bit(tsm_rank(bias) - 1));
    return tsm_is_exactly(graph, best, -INFINITY);
}

static tsm_value clear_rows(tsm_graph *graph, tsm_value rows, tsm_value x) {
    return rows ? tsm_fill_where(graph, rows, x, 0) : x;
}

static bool check_caches(tsm_graph *graph, const tsm_onnx_node *node) {
    bool has_past = tsm_onnx_optional_input(node, PAST_KEY) != NULL;
    return TSM_REQUIRE(graph, has_past == (tsm_onnx_optional_input(node, PAST_VALUE) != NULL),
                       "past_key and past_value must be given together") &&
           TSM_REQUIRE(graph, !has_past || !tsm_onnx_optional_input(node, KEY_COUNTS),
                       "nonpad_kv_seqlen cannot be given with past_key");
}

static void lower_attention(tsm_graph *graph, tsm_onnx_node *node) {
    enum { RAW, CAPPED, MASKED, WEIGHTS, STEPS };
    if (!check_caches(graph, node)) return;
    tsm_value query = tsm_onnx_float_input(graph, node, 0), steps[STEPS];
    if (tsm_onnx_dtype(graph, node, "softmax_precision", TSM_FLOAT32) == TSM_FLOAT64) {
        query = tsm_cast(graph, query, TSM_FLOAT64);
    }
    query = tsm_onnx_split_heads(graph, node, query, "Q", "q_num_heads");
    tsm_value keys = extend_cache(graph, node, 1, "K"), values = extend_cache(graph, node, 2, "V");
    steps[RAW] = tsm_onnx_scores(graph, node, query, keys, false);
    steps[CAPPED] = tsm_onnx_cap_scores(graph, node, steps[RAW]);
    tsm_masks mask = given_masks(graph, node, steps[RAW]);
    mask_by_position(graph, node, steps[RAW], &mask);
    steps[MASKED] = tsm_apply_masks(graph, mask, steps[CAPPED]);
    tsm_value blind = find_blind_rows(graph, node, mask, query->dtype), scores = steps[MASKED];
    /* A blind row's weights are NaN. They reach no output, but would reach the values' gradient. */
    if (tsm_keeps_marks(graph)) scores = clear_rows(graph, blind, scores);
    tsm_value weights = tsm_softmax(graph, scores, tsm_axis_bit(3));
    tsm_value y = tsm_weigh_values(graph, weights, values);
    tsm_onnx_set_heads(graph, node, clear_rows(graph, blind, y));
    if (!tsm_onnx_has_output(node, 3)) return;
    steps[WEIGHTS] = clear_rows(graph, blind, weights);
    int64_t shown = tsm_onnx_bounded(graph, node, "qk_matmul_output_mode", RAW, RAW, WEIGHTS);
    tsm_onnx_set_rounded(graph, node, 3, steps[shown]);
}

static void lower_rotary_embedding(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    x = tsm_onnx_split_heads(graph, node, x, "X", "num_heads");
    int64_t width = tsm_extent(x, 3);
    tsm_rotation rotation = {.positions = tsm_onnx_optional_input(node, 3),
                             .interleaved = tsm_onnx_flag(node, "interleaved", false)};
    rotation.features = tsm_onnx_bounded(graph, node, "rotary_embedding_dim", 0, 0, width);
    if (rotation.features == 0) rotation.features = width;
    rotation.cosines = tsm_onnx_same_type_input(graph, node, 1);
    rotation.sines = tsm_onnx_same_type_input(graph, node, 2);
    tsm_onnx_set_heads(graph, node, tsm_rotate(graph, x, rotation));
}

#define ATTENTION                                                                         \
    "is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode:i scale:f softcap:f " \
    "softmax_precision:i"

const tsm_operator tsm_attention_operators[] = {
    {"Attention", 23, lower_attention, 3, 6, 4, ATTENTION},
    {"Attention", 24, lower_attention, 3, 7, 4, ATTENTION},
    {"Attention", 25, lower_attention, 3, 7, 4,
     ATTENTION " left_window_size:i right_window_size:i"},
    {"RotaryEmbedding", 23, lower_rotary_embedding, 3, 4, 1,
     "interleaved:i num_heads:i rotary_embedding_dim:i"},
    {0},
};
