/* The attention operators of com.microsoft, which ONNX Runtime's optimiser and model builder write.
 * Where their descriptions are silent, they do as its kernels for the CPU do. */
#include "lower/families.h"
#include "lower/heads.h"

/* ---- Variants that only its kernels for GPUs, or its beam search, have ---- */

static void refuse_flag(tsm_graph *graph, const tsm_onnx_node *node, const char *name) {
    if (!tsm_onnx_flag(node, name, false)) return;
    tsm_fail(graph, TSM_UNSUPPORTED, "%s is not supported, unless it is 0", name);
}

static void refuse_input(tsm_graph *graph, const tsm_onnx_node *node, int index, const char *name) {
    if (!tsm_onnx_optional_input(node, index)) return;
    tsm_fail(graph, TSM_UNSUPPORTED, "input %d, %s, is not supported", index, name);
}

/* ---- Attention and MultiHeadAttention ---- */

/* Which keys are not padding, by any of the forms that the mask may take: each row's end, perhaps
 * followed by each row's start; or a flag for each key, or for each query and key. */
static tsm_value unpadded_keys(tsm_graph *graph, tsm_value mask, tsm_value scores) {
    int64_t batch = tsm_extent(scores, 0), rows = tsm_extent(scores, 2);
    int64_t keys = tsm_extent(scores, 3);
    mask = tsm_cast(graph, mask, TSM_INT64);
    if (tsm_rank(mask) != 1) {
        bool is_square = tsm_rank(mask) == 3;
        tsm_require_shape(graph, mask, "the mask",
                          is_square ? TSM_SHAPE(batch, rows, keys) : TSM_SHAPE(batch, keys));
        mask = tsm_reshape(graph, mask, TSM_SHAPE(batch, 1, is_square ? rows : 1, keys));
        return tsm_is_above(graph, mask, 0);
    }
    bool has_starts = mask->count == 2 * batch;
    if (!has_starts) tsm_require_shape(graph, mask, "the mask", TSM_SHAPE(batch));
    tsm_value positions = tsm_iota(graph, keys);
    tsm_value ends = tsm_align(graph, tsm_slice_axis(graph, mask, 0, 0, 1, batch), 0, 4);
    tsm_value keep = tsm_less(graph, positions, ends);
    if (!has_starts) return keep;
    tsm_value starts = tsm_align(graph, tsm_slice_axis(graph, mask, 0, batch, 1, batch), 0, 4);
    return tsm_and(graph, keep, tsm_less_equal(graph, starts, positions));
}

static tsm_value given_bias(tsm_graph *graph, tsm_value bias, tsm_value scores) {
    if (!bias) return NULL;
    tsm_broadcast(graph, bias, scores->shape); /* Only to check that it fits. */
    return tsm_cast(graph, bias, scores->dtype);
}

typedef struct {
    tsm_value query, keys, values; /* The first `past` keys and values came before the queries. */
    int64_t past;
    tsm_value mask, bias; /* Either may be NULL. */
} attention;

/* The last query sees every key, even where there are more new keys than queries. */
static void hide_later_keys(tsm_graph *graph, tsm_masks *masks, tsm_value scores, int64_t past) {
    int64_t rows = tsm_extent(scores, 2), keys = tsm_extent(scores, 3);
    if (rows <= 1) return;
    tsm_value queries = tsm_plus(graph, tsm_positions(graph, rows, 0, 2), (double)past);
    if (keys > past + rows) {
        tsm_value is_last = tsm_is_exactly(graph, queries, (double)(past + rows - 1));
        queries = tsm_fill_where(graph, is_last, queries, (double)keys);
    }
    tsm_restrict_to_window(graph, masks, queries, keys, -1, 0);
}

/* Padding is lowered by a finite amount, so a row of nothing else still has an average. */
static tsm_value attend(tsm_graph *graph, const tsm_onnx_node *node, attention given) {
    tsm_value scores = tsm_onnx_scores(graph, node, given.query, given.keys, true);
    tsm_masks masks = {.bias = given_bias(graph, given.bias, scores)};
    if (given.mask) {
        tsm_value keep = unpadded_keys(graph, given.mask, scores);
        tsm_value low = tsm_like(graph, scores, tsm_onnx_float(node, "mask_filter_value", -1e4F));
        tsm_value padding = tsm_fill_where(graph, keep, low, 0);
        masks.bias = masks.bias ? tsm_add(graph, masks.bias, padding) : padding;
    }
    if (tsm_onnx_flag(node, "unidirectional", false))
        hide_later_keys(graph, &masks, scores, given.past);
    tsm_value weights = tsm_softmax(graph, tsm_apply_masks(graph, masks, scores), tsm_axis_bit(3));
    return tsm_merge_heads(graph, tsm_weigh_values(graph, weights, given.values));
}

/* `x` after `past`, which may be NULL. */
static tsm_value after_past(tsm_graph *graph, tsm_value past, tsm_value x) {
    if (!past) return x;
    tsm_value parts[] = {tsm_cast(graph, past, x->dtype), x};
    return tsm_concat(graph, parts, 2, 2);
}

/* Cuts the last axis of `packed` into a query, keys and values of the given widths. */
static void unpack(tsm_graph *graph, tsm_value packed, const int64_t *widths, tsm_value *parts) {
    int64_t start = 0, total = tsm_extent(packed, -1);
    for (int i = 0; i < 3; i++) {
        bool fits = i < 2 ? widths[i] <= total - start : widths[i] == total - start;
        parts[i] = TSM_POISON;
        if (!TSM_REQUIRE(graph, widths[i] >= 0 && fits && tsm_rank(packed) > 0,
                         "%s does not split into a query, keys and values of the stated sizes",
                         tsm_type_of(packed).text)) {
            continue;
        }
        parts[i] = tsm_slice_axis(graph, packed, tsm_rank(packed) - 1, start, 1, widths[i]);
        start += widths[i];
    }
}

tsm_value tsm_attend_to_projection(tsm_graph *graph, tsm_onnx_node *node, tsm_value projection,
                                   tsm_value mask_index, tsm_value past, tsm_value bias,
                                   tsm_dtype cache_dtype) {
    refuse_flag(graph, node, "do_rotary");
    refuse_flag(graph, node, "past_present_share_buffer");
    int64_t third = tsm_extent(projection, -1) / 3, thirds[] = {third, third, third};
    tsm_integers widths = tsm_onnx_integers(node, "qkv_hidden_sizes");
    if (!tsm_require_rank(graph, projection, "the input", 3, 3) ||
        !TSM_REQUIRE(graph, widths.count == 0 || widths.count == 3,
                     "qkv_hidden_sizes must have 3 items") ||
        (past && !tsm_require_shape(graph, past, "past",
                                    TSM_SHAPE(2, tsm_extent(past, 1), tsm_extent(past, 2),
                                              tsm_extent(past, 3), tsm_extent(past, 4))))) {
        return TSM_POISON;
    }
    tsm_value parts[3];
    unpack(graph, projection, widths.count ? widths.items : thirds, parts);
    for (int i = 0; i < 3; i++) {
        parts[i] = tsm_onnx_split_heads(graph, node, parts[i], "a projection", "num_heads");
        if (i == 0 || !past) continue;
        tsm_value half = tsm_slice_axis(graph, past, 0, i - 1, 1, 1);
        parts[i] = after_past(graph, tsm_squeeze(graph, half, tsm_axis_bit(0)), parts[i]);
    }
    if (tsm_onnx_has_output(node, 1)) {
        tsm_value halves[2];
        for (int i = 0; i < 2; i++) halves[i] = tsm_unsqueeze(graph, parts[i + 1], tsm_axis_bit(0));
        tsm_value present = tsm_concat(graph, halves, 2, 0);
        tsm_onnx_set_output(graph, node, 1, tsm_cast(graph, present, cache_dtype));
    }
    int64_t earlier = past ? tsm_extent(past, 3) : 0;
    return attend(graph, node,
                  (attention){parts[0], parts[1], parts[2], earlier, mask_index, bias});
}

static void lower_attention(tsm_graph *graph, tsm_onnx_node *node) {
    enum { WEIGHTS = 1, BIAS, MASK, PAST, ATTENTION_BIAS };
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value weights = tsm_onnx_same_type_input(graph, node, WEIGHTS);
    tsm_require_rank(graph, weights, "weights", 2, 2);
    tsm_value projection = tsm_matmul(graph, x, weights);
    tsm_value bias = tsm_onnx_matching_input(graph, node, BIAS);
    if (bias && tsm_require_shape(graph, bias, "bias", TSM_SHAPE(tsm_extent(weights, 1)))) {
        projection = tsm_add(graph, projection, bias);
    }
    tsm_value y =
        tsm_attend_to_projection(graph, node, projection, tsm_onnx_optional_input(node, MASK),
                                 tsm_onnx_optional_input(node, PAST),
                                 tsm_onnx_optional_input(node, ATTENTION_BIAS), weights->dtype);
    tsm_onnx_set_rounded(graph, node, 0, y);
}

static const char *const part_names[] = {"query", "key", "value"};

static bool check_pair(tsm_graph *graph, const tsm_onnx_node *node, int first, const char *names) {
    bool has_first = tsm_onnx_optional_input(node, first) != NULL;
    return TSM_REQUIRE(graph, has_first == (tsm_onnx_optional_input(node, first + 1) != NULL),
                       "%s must be given together", names);
}

static int64_t hidden_size(tsm_value x) {
    return tsm_rank(x) == 4 ? tsm_extent(x, 1) * tsm_extent(x, 3) : tsm_extent(x, -1);
}

/* Keys and values whose heads are apart already come from a cache, and have had their bias. */
static void lower_multi_head_attention(tsm_graph *graph, tsm_onnx_node *node) {
    enum { BIAS = 3, MASK, ATTENTION_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, BEAMS };
    refuse_input(graph, node, PAST_LENGTH, "past_sequence_length");
    refuse_input(graph, node, BEAMS, "cache_indirection");
    if (!tsm_onnx_optional_input(node, 2) || tsm_onnx_has_output(node, 3)) {
        tsm_fail(graph, TSM_UNSUPPORTED, "packed inputs and the output qk are not supported");
    }
    if (!check_pair(graph, node, PAST_KEY, "past_key and past_value")) return;
    tsm_value parts[3], biases[3] = {0}, bias = tsm_onnx_matching_input(graph, node, BIAS);
    int64_t widths[3];
    for (int i = 0; i < 3; i++) {
        parts[i] = tsm_widen(graph, tsm_onnx_same_type_input(graph, node, i));
        widths[i] = hidden_size(parts[i]);
    }
    tsm_require_rank(graph, tsm_onnx_float_input(graph, node, 0), "query", 3, 3);
    if (bias && tsm_require_rank(graph, bias, "bias", 1, 1)) unpack(graph, bias, widths, biases);
    for (int i = 0; i < 3; i++) {
        if (biases[i] && tsm_rank(parts[i]) == 3) parts[i] = tsm_add(graph, parts[i], biases[i]);
        parts[i] = tsm_onnx_split_heads(graph, node, parts[i], part_names[i], "num_heads");
        if (i == 0) continue;
        parts[i] = after_past(graph, tsm_onnx_optional_input(node, PAST_KEY + i - 1), parts[i]);
        tsm_onnx_set_rounded(graph, node, i, parts[i]);
    }
    tsm_value past = tsm_onnx_optional_input(node, PAST_KEY);
    attention given = {parts[0],
                       parts[1],
                       parts[2],
                       past ? tsm_extent(past, 2) : 0,
                       tsm_onnx_optional_input(node, MASK),
                       tsm_onnx_optional_input(node, ATTENTION_BIAS)};
    tsm_onnx_set_rounded(graph, node, 0, attend(graph, node, given));
}

/* ---- RotaryEmbedding ---- */

/* [1, count] positions, from the one number in `first`. */
static tsm_value positions_from(tsm_graph *graph, tsm_value first, int64_t count) {
    first = tsm_reshape(graph, tsm_cast(graph, first, TSM_INT64), TSM_SHAPE(1, 1));
    return tsm_add(graph, first, tsm_iota(graph, count));
}

static tsm_rotation rotation_by_tables(tsm_graph *graph, const tsm_onnx_node *node, int first,
                                       tsm_value positions, const char *interleaved) {
    tsm_rotation rotation = {.interleaved = tsm_onnx_flag(node, interleaved, false)};
    rotation.cosines = tsm_onnx_same_type_input(graph, node, first);
    rotation.sines = tsm_onnx_same_type_input(graph, node, first + 1);
    rotation.positions = tsm_wrap_natural_index(graph, positions, tsm_extent(rotation.cosines, 0));
    rotation.features = 2 * tsm_extent(rotation.cosines, -1);
    return rotation;
}

static void lower_rotary_embedding(tsm_graph *graph, tsm_onnx_node *node) {
    refuse_flag(graph, node, "is_packed_batching");
    if (tsm_onnx_float(node, "scale", 1) != 1) {
        tsm_fail(graph, TSM_UNSUPPORTED, "scale is not supported, unless it is 1");
    }
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value positions = tsm_onnx_typed_input(graph, node, 1, TSM_INTEGER);
    if (tsm_rank(positions) < 2) positions = positions_from(graph, positions, tsm_extent(x, -2));
    tsm_rotation rotation = rotation_by_tables(graph, node, 2, positions, "interleaved");
    int64_t heads = tsm_onnx_integer(node, "num_heads", 0);
    if (heads == 0) heads = tsm_extent(x, -1) / tsm_max(rotation.features, 1);
    x = tsm_split_heads(graph, x, "input", heads);
    int64_t features = tsm_onnx_bounded(graph, node, "rotary_embedding_dim", 0, 0, INT32_MAX);
    rotation.features = features ? features : tsm_extent(x, 3);
    tsm_onnx_set_heads(graph, node, tsm_rotate(graph, x, rotation));
}

/* ---- GroupQueryAttention ---- */

enum {
    CACHED_KEYS = 3,
    CACHED_VALUES,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS,
};

/* Where the new tokens stand. A prompt starts its rows afresh, and is padded on the right. */
typedef struct {
    int64_t total; /* The longest row's tokens, the new ones included. */
    bool is_prompt;
    tsm_value last;      /* [batch, 1]: each row's last token. */
    tsm_value positions; /* [batch or 1, sequence] */
} placement;

static placement place_tokens(tsm_graph *graph, const tsm_onnx_node *node, tsm_value query) {
    int64_t batch = tsm_extent(query, 0), count = tsm_extent(query, 2);
    tsm_value total = tsm_onnx_typed_input(graph, node, TOTAL_LENGTH, TSM_INTEGER);
    placement tokens = {tsm_read_integer(graph, total, "total_sequence_length")};
    if (tokens.total < count || tokens.total > INT32_MAX) {
        TSM_INVALID(graph,
                    "total_sequence_length is %" PRId64 ", but there are %" PRId64 " queries",
                    tokens.total, count);
        tokens.total = count;
    }
    tokens.is_prompt = tokens.total == count;
    tsm_value last = tsm_onnx_typed_input(graph, node, LAST_POSITIONS, TSM_INTEGER);
    tokens.last = tsm_reshape(graph, tsm_cast(graph, last, TSM_INT64), TSM_SHAPE(batch, 1));
    tokens.positions = tsm_reshape(graph, tsm_iota(graph, count), TSM_SHAPE(1, count));
    if (tokens.is_prompt) return tokens;
    tsm_value first = tsm_plus(graph, tokens.last, (double)(1 - count));
    tokens.positions = tsm_add(graph, first, tokens.positions);
    tokens.positions = tsm_wrap_natural_index(graph, tokens.positions, tokens.total);
    return tokens;
}

static void split_grouped(tsm_graph *graph, const tsm_onnx_node *node, tsm_value *parts) {
    int64_t heads = tsm_onnx_bounded(graph, node, "num_heads", 1, 1, INT32_MAX);
    int64_t groups = tsm_onnx_bounded(graph, node, "kv_num_heads", 1, 1, INT32_MAX);
    parts[0] = tsm_onnx_float_input(graph, node, 0);
    if (tsm_onnx_optional_input(node, 1)) {
        for (int i = 1; i < 3; i++) {
            parts[i] = tsm_widen(graph, tsm_onnx_same_type_input(graph, node, i));
        }
    } else {
        int64_t width = tsm_extent(parts[0], -1) / (heads + 2 * groups);
        unpack(graph, parts[0], (int64_t[]){heads * width, groups * width, groups * width}, parts);
    }
    for (int i = 0; i < 3; i++) {
        tsm_require_rank(graph, parts[i], part_names[i], 3, 3);
        parts[i] = tsm_split_heads(graph, parts[i], part_names[i], i == 0 ? heads : groups);
    }
    if (tsm_extent(parts[1], 2) != tsm_extent(parts[0], 2)) {
        tsm_fail(graph, TSM_UNSUPPORTED, "there must be as many new keys as there are queries");
    }
}

/* Of the positions that a prompt is given, only the first counts. */
static void rotate_grouped(tsm_graph *graph, const tsm_onnx_node *node, placement tokens,
                           tsm_value *parts) {
    tsm_value positions = tsm_onnx_optional_input(node, POSITIONS);
    if (positions && tokens.is_prompt) {
        tsm_value first = tsm_slice_axis(graph, tsm_ravel(graph, positions), 0, 0, 1, 1);
        positions = positions_from(graph, first, tokens.total);
    }
    tsm_rotation rotation = rotation_by_tables(
        graph, node, COSINES, positions ? positions : tokens.positions, "rotary_interleaved");
    for (int i = 0; i < 2; i++) parts[i] = tsm_rotate(graph, parts[i], rotation);
}

/* Writes the new keys or values, `x`, into their cache, which is then output `index`. The cache
 * grows only if it is too short. Returns as much of it as is in use. */
static tsm_value write_cache(tsm_graph *graph, tsm_onnx_node *node, int index, tsm_value x,
                             placement tokens) {
    int64_t batch = tsm_extent(x, 0), heads = tsm_extent(x, 1), width = tsm_extent(x, 3);
    x = tsm_cast(graph, x, tsm_onnx_input(graph, node, 0)->dtype);
    tsm_value cache = tsm_onnx_optional_input(node, CACHED_KEYS + index - 1);
    if (!cache) cache = tsm_full(graph, x->dtype, TSM_SHAPE(batch, heads, 0, width), 0);
    int64_t held = tsm_extent(cache, 2), capacity = tsm_max(held, tokens.total);
    if (!tsm_require_shape(graph, cache, "the cache", TSM_SHAPE(batch, heads, held, width))) {
        return TSM_POISON;
    }
    if (tokens.is_prompt) {
        tsm_value padded = tsm_pad_axis(graph, x, 0, 2, 0, capacity - tokens.total);
        tsm_onnx_set_output(graph, node, index, padded);
        return x;
    }
    cache = tsm_pad_axis(graph, cache, 0, 2, 0, capacity - held);
    tsm_value starts = tsm_times(graph, tsm_iota(graph, batch * heads), (double)capacity);
    starts = tsm_reshape(graph, starts, TSM_SHAPE(batch, heads, 1));
    tsm_value rows =
        tsm_add(graph, starts, tsm_unsqueeze(graph, tokens.positions, tsm_axis_bit(1)));
    rows = tsm_ravel(graph, rows);
    x = tsm_flatten(graph, x, 3);
    tsm_value written = tsm_scatter(graph, tsm_flatten(graph, cache, 3), rows, x, 0, TSM_REPLACE);
    cache = tsm_reshape(graph, written, cache->shape);
    tsm_onnx_set_output(graph, node, index, cache);
    return tsm_slice_axis(graph, cache, 2, 0, 1, tokens.total);
}

static tsm_masks grouped_masks(tsm_graph *graph, const tsm_onnx_node *node, placement tokens,
                               tsm_value scores) {
    tsm_masks masks = {given_bias(graph, tsm_onnx_optional_input(node, SCORE_BIAS), scores)};
    int64_t window = tsm_onnx_bounded(graph, node, "local_window_size", -1, -1, INT32_MAX);
    bool is_causal = tsm_onnx_flag(node, "causal", true);
    if (window == 0 || (window > 0 && !is_causal)) {
        tsm_fail(graph, TSM_UNSUPPORTED, "a local window must be causal, and not empty");
    }
    tsm_value queries = is_causal ? tokens.positions : tokens.last;
    queries = tsm_unsqueeze(graph, queries, tsm_axis_bit(1) | tsm_axis_bit(3));
    tsm_restrict_to_window(graph, &masks, queries, tokens.total, window - 1, 0);
    return masks;
}

/* A sink is one more score in each row, which takes its share of the weight and has no value. */
static tsm_value softmax_with_sinks(tsm_graph *graph, const tsm_onnx_node *node, tsm_value scores) {
    tsm_value sinks = tsm_onnx_matching_input(graph, node, SINKS);
    if (sinks) {
        tsm_require_shape(graph, sinks, "head_sink", TSM_SHAPE(tsm_extent(scores, 1)));
        sinks = tsm_align(graph, sinks, 1, 4);
    } else if (tsm_onnx_integer(node, "smooth_softmax", 0) == 1) {
        sinks = tsm_like(graph, scores, 0);
    } else {
        return tsm_softmax(graph, scores, tsm_axis_bit(3));
    }
    tsm_value peak = tsm_reduce(graph, TSM_OP_MAXIMUM, scores, tsm_axis_bit(3));
    peak = tsm_maximum(graph, peak, sinks);
    tsm_value weights = tsm_exp(graph, tsm_subtract(graph, scores, peak));
    tsm_value lost = tsm_exp(graph, tsm_subtract(graph, sinks, peak));
    tsm_value total = tsm_add(graph, tsm_sum(graph, weights, tsm_axis_bit(3)), lost);
    return tsm_divide(graph, weights, total);
}

static void lower_group_query_attention(tsm_graph *graph, tsm_onnx_node *node) {
    refuse_flag(graph, node, "qk_output");
    tsm_value parts[3];
    split_grouped(graph, node, parts);
    if (!check_pair(graph, node, CACHED_KEYS, "past_key and past_value")) return;
    placement tokens = place_tokens(graph, node, parts[0]);
    if (tsm_onnx_flag(node, "do_rotary", false)) rotate_grouped(graph, node, tokens, parts);
    tsm_value keys = write_cache(graph, node, 1, parts[1], tokens);
    tsm_value values = write_cache(graph, node, 2, parts[2], tokens);
    tsm_value scores = tsm_onnx_scores(graph, node, parts[0], keys, true);
    scores = tsm_onnx_cap_scores(graph, node, scores);
    scores = tsm_apply_masks(graph, grouped_masks(graph, node, tokens, scores), scores);
    tsm_value weights = softmax_with_sinks(graph, node, scores);
    tsm_onnx_set_heads(graph, node, tsm_weigh_values(graph, weights, values));
}

#define HEADS "num_heads:i! scale:f "

const tsm_operator tsm_fused_attention_operators[] = {
    {"com.microsoft:Attention", 1, lower_attention, 2, 7, 2,
     HEADS "do_rotary:i mask_filter_value:f past_present_share_buffer:i qkv_hidden_sizes:I "
           "rotary_embedding_dim:i unidirectional:i"},
    {"com.microsoft:GroupQueryAttention", 1, lower_group_query_attention, 1, SINKS + 1, 3,
     HEADS "causal:i do_rotary:i kv_num_heads:i! local_window_size:i qk_output:i "
           "rotary_interleaved:i smooth_softmax:i softcap:f"},
    {"com.microsoft:MultiHeadAttention", 1, lower_multi_head_attention, 1, 10, 4,
     HEADS "mask_filter_value:f unidirectional:i"},
    {"com.microsoft:RotaryEmbedding", 1, lower_rotary_embedding, 4, 4, 1,
     "interleaved:i is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f"},
    {0},
};
