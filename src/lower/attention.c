/* Attention and rotary embeddings. Attention is spelt out as exporters spell it, and left for the
 * pass that recognises it, so that one path serves every model. */
#include <math.h>

#include "lower/families.h"
#include "lower/formulas.h"

enum { MASK = 3, PAST_KEY, PAST_VALUE, KEY_COUNTS };

/* [batch, sequence, heads * width] as [batch, heads, sequence, width], unless it is that already.
 */
static tsm_value split_heads(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                             const char *name, const char *attribute) {
    if (!tsm_require_rank(graph, x, name, 3, 4) || tsm_rank(x) == 4) return x;
    int64_t heads = tsm_onnx_integer(node, attribute, 0), hidden = tsm_extent(x, 2);
    if (heads <= 0 || hidden % heads != 0) {
        return TSM_INVALID(graph, "%s is %s, so %s must be given, and must divide its last extent",
                           name, tsm_type_of(x).text, attribute);
    }
    x = tsm_reshape(graph, x, TSM_SHAPE(tsm_extent(x, 0), tsm_extent(x, 1), heads, hidden / heads));
    return tsm_move_axis(graph, x, 2, 1);
}

/* Sets output 0 to `y`, with its heads merged again if input 0 had them so. */
static void set_merged(tsm_graph *graph, tsm_onnx_node *node, tsm_value y) {
    if (tsm_rank(tsm_onnx_input(graph, node, 0)) == 3) {
        int64_t hidden = tsm_extent(y, 1) * tsm_extent(y, 3);
        const tsm_shape *merged = TSM_SHAPE(tsm_extent(y, 0), tsm_extent(y, 2), hidden);
        y = tsm_reshape(graph, tsm_move_axis(graph, y, 1, 2), merged);
    }
    tsm_onnx_set_rounded(graph, node, 0, y);
}

/* The keys or the values, past ones included. They are also the output of the same index. */
static tsm_value extend_cache(tsm_graph *graph, tsm_onnx_node *node, int index, const char *name) {
    tsm_value x = tsm_onnx_typed_input(graph, node, index, TSM_FLOAT);
    x = split_heads(graph, node, x, name, "kv_num_heads");
    tsm_value parts[] = {tsm_onnx_optional_input(node, index - 1 + PAST_KEY), x};
    if (parts[0]) x = tsm_concat(graph, parts, 2, 2);
    tsm_onnx_set_output(graph, node, index, x);
    return x;
}

/* Keys or values with a head for each of the query's. */
static tsm_value share_heads(tsm_graph *graph, tsm_value x, tsm_value query) {
    int64_t heads = tsm_extent(x, 1);
    if (heads == 0 || tsm_extent(query, 1) % heads != 0 ||
        tsm_extent(x, 0) != tsm_extent(query, 0)) {
        return TSM_INVALID(graph,
                           "keys and values must have the query's batch size, and a number of "
                           "heads that divides its %" PRId64,
                           tsm_extent(query, 1));
    }
    return tsm_repeat(graph, tsm_cast(graph, x, query->dtype), 1, tsm_extent(query, 1) / heads);
}

/* What hides keys from queries. Each part broadcasts to the scores, or is NULL. */
typedef struct {
    tsm_value bias, keep;
} masks;

static void restrict_keys(tsm_graph *graph, masks *mask, tsm_value keep) {
    mask->keep = mask->keep ? tsm_and(graph, mask->keep, keep) : keep;
}

/* A mask that is too short hides the keys that it does not reach. */
static masks given_masks(tsm_graph *graph, const tsm_onnx_node *node, tsm_value scores) {
    tsm_value mask = tsm_onnx_optional_input(node, MASK);
    if (!mask) return (masks){0};
    bool is_bias = mask->dtype != TSM_BOOL;
    if (is_bias) mask = tsm_cast(graph, mask, scores->dtype);
    int64_t missing = tsm_extent(scores, -1) - tsm_extent(mask, -1);
    if (missing > 0 && tsm_rank(mask) > 0) {
        mask = tsm_pad_axis(graph, mask, is_bias ? -INFINITY : 0, tsm_rank(mask) - 1, 0, missing);
    }
    tsm_broadcast(graph, mask, scores->shape); /* Only to check that it fits. */
    return is_bias ? (masks){.bias = mask} : (masks){.keep = mask};
}

/* Hides padding, and the keys that are too far before or after each query. */
static void mask_by_position(tsm_graph *graph, const tsm_onnx_node *node, tsm_value scores,
                             masks *mask) {
    tsm_value past = tsm_onnx_optional_input(node, PAST_KEY);
    tsm_value counts = tsm_onnx_optional_input(node, KEY_COUNTS);
    int64_t left = tsm_onnx_bounded(graph, node, "left_window_size", -1, -1, INT64_MAX);
    int64_t right = tsm_onnx_bounded(graph, node, "right_window_size", -1, -1, INT64_MAX);
    if (tsm_onnx_flag(node, "is_causal", false)) right = 0;
    if (!counts && left < 0 && right < 0) return;
    tsm_value keys = tsm_iota(graph, tsm_extent(scores, 3));
    tsm_value queries = tsm_positions(graph, tsm_extent(scores, 2), 0, 2);
    if (past) queries = tsm_plus(graph, queries, (double)tsm_extent(past, 2));
    if (counts) {
        tsm_require_shape(graph, counts, "nonpad_kv_seqlen", TSM_SHAPE(tsm_extent(scores, 0)));
        counts = tsm_align(graph, counts, 0, 4);
        restrict_keys(graph, mask, tsm_less(graph, keys, counts));
        queries = tsm_add(graph, queries, tsm_plus(graph, counts, (double)-tsm_extent(scores, 2)));
    }
    if (left >= 0) {
        tsm_value first = tsm_plus(graph, queries, (double)-tsm_min(left, 2 * TSM_MAX_COUNT));
        restrict_keys(graph, mask, tsm_less_equal(graph, first, keys));
    }
    if (right >= 0) {
        tsm_value last = tsm_plus(graph, queries, (double)tsm_min(right, 2 * TSM_MAX_COUNT));
        restrict_keys(graph, mask, tsm_less_equal(graph, keys, last));
    }
}

static tsm_value apply_masks(tsm_graph *graph, masks mask, tsm_value scores) {
    if (mask.bias) scores = tsm_add(graph, scores, mask.bias);
    if (!mask.keep) return scores;
    return tsm_select(graph, mask.keep, scores, tsm_like(graph, scores, -INFINITY));
}

/* Zeroes the rows of `x` whose query sees no key. Judging by the masks, and not by the softmax's
 * NaN, lets a NaN in the inputs through. A causal mask alone always leaves the first key. */
static tsm_value clear_blind_rows(tsm_graph *graph, const tsm_onnx_node *node, masks mask,
                                  tsm_value x) {
    if (!tsm_onnx_optional_input(node, MASK) && !tsm_onnx_optional_input(node, KEY_COUNTS) &&
        tsm_onnx_integer(node, "left_window_size", -1) < 0) {
        return x;
    }
    tsm_value bias = apply_masks(graph, mask, tsm_full(graph, x->dtype, TSM_SHAPE(1), 0));
    if (tsm_failed(graph)) return TSM_POISON;
    tsm_value best = tsm_reduce(graph, TSM_OP_MAXIMUM, bias, tsm_axis_bit(tsm_rank(bias) - 1));
    return tsm_fill_where(graph, tsm_is_exactly(graph, best, -INFINITY), x, 0);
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
    query = split_heads(graph, node, query, "Q", "q_num_heads");
    tsm_value keys = share_heads(graph, extend_cache(graph, node, 1, "K"), query);
    tsm_value values = share_heads(graph, extend_cache(graph, node, 2, "V"), query);
    double scale = tsm_onnx_has(node, "scale") ? tsm_onnx_float(node, "scale", 0)
                                               : 1 / sqrt((double)tsm_extent(query, 3));
    tsm_value scores = tsm_matmul(graph, query, tsm_move_axis(graph, keys, 3, 2));
    steps[RAW] = steps[CAPPED] = tsm_times(graph, scores, scale);
    float cap = tsm_onnx_float(node, "softcap", 0);
    if (cap != 0) {
        steps[CAPPED] = tsm_times(graph, tsm_tanh(graph, tsm_over(graph, steps[RAW], cap)), cap);
    }
    masks mask = given_masks(graph, node, scores);
    mask_by_position(graph, node, scores, &mask);
    steps[MASKED] = apply_masks(graph, mask, steps[CAPPED]);
    tsm_value weights = tsm_softmax(graph, steps[MASKED], tsm_axis_bit(3));
    set_merged(graph, node,
               clear_blind_rows(graph, node, mask, tsm_matmul(graph, weights, values)));
    if (!tsm_onnx_has_output(node, 3)) return;
    steps[WEIGHTS] = clear_blind_rows(graph, node, mask, weights);
    int64_t shown = tsm_onnx_bounded(graph, node, "qk_matmul_output_mode", RAW, RAW, WEIGHTS);
    tsm_onnx_set_rounded(graph, node, 3, steps[shown]);
}

/* A table of cosines or sines, looked up if need be, and lined up with `x`. */
static tsm_value rotation_table(tsm_graph *graph, const tsm_onnx_node *node, int index,
                                tsm_value x) {
    tsm_value table = tsm_onnx_same_type_input(graph, node, index);
    tsm_value positions = tsm_onnx_optional_input(node, 3);
    if (positions) {
        table = tsm_gather(graph, table, tsm_wrap_index(graph, positions, tsm_extent(table, 0)), 0);
    }
    int64_t batch = tsm_extent(table, 0) == 1 ? 1 : tsm_extent(x, 0);
    tsm_require_shape(graph, table, index == 1 ? "the table of cosines" : "the table of sines",
                      TSM_SHAPE(batch, tsm_extent(x, 2), tsm_extent(x, 3)));
    return tsm_unsqueeze(graph, tsm_widen(graph, table), tsm_axis_bit(1));
}

static void lower_rotary_embedding(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = split_heads(graph, node, tsm_onnx_float_input(graph, node, 0), "X", "num_heads");
    int64_t width = tsm_extent(x, 3);
    int64_t rotated = tsm_onnx_bounded(graph, node, "rotary_embedding_dim", 0, 0, width);
    if (rotated == 0) rotated = width;
    if (!TSM_REQUIRE(graph, rotated % 2 == 0, "%" PRId64 " features do not make pairs", rotated)) {
        return;
    }
    bool interleaved = tsm_onnx_flag(node, "interleaved", false);
    int64_t pairs = rotated / 2, step = interleaved ? 2 : 1;
    tsm_value real = tsm_slice_axis(graph, x, 3, 0, step, pairs);
    tsm_value imaginary = tsm_slice_axis(graph, x, 3, interleaved ? 1 : pairs, step, pairs);
    tsm_value cosine = rotation_table(graph, node, 1, real);
    tsm_value sine = rotation_table(graph, node, 2, real);
    tsm_value turned[2];
    turned[0] = tsm_multiply(graph, cosine, real);
    turned[0] = tsm_subtract(graph, turned[0], tsm_multiply(graph, sine, imaginary));
    turned[1] = tsm_multiply(graph, sine, real);
    turned[1] = tsm_add(graph, turned[1], tsm_multiply(graph, cosine, imaginary));
    int axis = interleaved ? 4 : 3;
    for (int i = 0; i < 2; i++) turned[i] = tsm_align(graph, turned[i], 0, axis + 1);
    const tsm_shape *shape =
        TSM_SHAPE(tsm_extent(x, 0), tsm_extent(x, 1), tsm_extent(x, 2), rotated);
    tsm_value parts[2] = {tsm_reshape(graph, tsm_concat(graph, turned, 2, axis), shape)};
    parts[1] = tsm_slice_axis(graph, x, 3, rotated, 1, width - rotated);
    set_merged(graph, node, tsm_concat(graph, parts, rotated < width ? 2 : 1, 3));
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
