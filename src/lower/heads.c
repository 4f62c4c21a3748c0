#include "lower/heads.h"

#include <math.h>

/* ---- Heads ---- */

tsm_value tsm_split_heads(tsm_graph *graph, tsm_value x, const char *name, int64_t heads) {
    if (!tsm_require_rank(graph, x, name, 3, 4) || tsm_rank(x) == 4) return x;
    int64_t hidden = tsm_extent(x, 2);
    if (heads <= 0 || hidden % heads != 0) {
        return TSM_INVALID(graph,
                           "%s is %s, whose last axis cannot be split into %" PRId64 " heads", name,
                           tsm_type_of(x).text, heads);
    }
    x = tsm_reshape(graph, x, TSM_SHAPE(tsm_extent(x, 0), tsm_extent(x, 1), heads, hidden / heads));
    return tsm_move_axis(graph, x, 2, 1);
}

tsm_value tsm_onnx_split_heads(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                               const char *name, const char *attribute) {
    int64_t heads = tsm_onnx_integer(node, attribute, 0);
    if (tsm_rank(x) == 3 && (heads <= 0 || tsm_extent(x, 2) % heads != 0)) {
        return TSM_INVALID(graph, "%s is %s, so %s must be given, and must divide its last extent",
                           name, tsm_type_of(x).text, attribute);
    }
    return tsm_split_heads(graph, x, name, heads);
}

tsm_value tsm_merge_heads(tsm_graph *graph, tsm_value x) {
    int64_t hidden = tsm_extent(x, 1) * tsm_extent(x, 3);
    const tsm_shape *merged = TSM_SHAPE(tsm_extent(x, 0), tsm_extent(x, 2), hidden);
    return tsm_reshape(graph, tsm_move_axis(graph, x, 1, 2), merged);
}

void tsm_onnx_set_heads(tsm_graph *graph, tsm_onnx_node *node, tsm_value y) {
    if (tsm_rank(tsm_onnx_input(graph, node, 0)) == 3) y = tsm_merge_heads(graph, y);
    tsm_onnx_set_rounded(graph, node, 0, y);
}

/* ---- The two products ---- */

/* Multiplies each head of `rows` by the head of `cache` that it shares with its neighbours. Where
 * each has one row, as in decoding, the neighbours become rows, so that the cache is read once. */
static tsm_value multiply_by_shared(tsm_graph *graph, tsm_value rows, tsm_value cache,
                                    bool transposes) {
    int64_t batch = tsm_extent(rows, 0), heads = tsm_extent(rows, 1), groups = tsm_extent(cache, 1);
    if (groups == 0 || heads % groups != 0 || tsm_extent(cache, 0) != batch) {
        return TSM_INVALID(graph,
                           "keys and values must have the query's batch size, and a number of "
                           "heads that divides its %" PRId64,
                           heads);
    }
    int64_t count = tsm_extent(rows, 2), sharers = heads / groups;
    cache = tsm_cast(graph, cache, rows->dtype);
    if (count == 1) {
        rows = tsm_reshape(graph, rows, TSM_SHAPE(batch, groups, sharers, tsm_extent(rows, 3)));
    } else {
        cache = tsm_repeat(graph, cache, 1, sharers);
    }
    tsm_value y = tsm_matmul(graph, rows, transposes ? tsm_move_axis(graph, cache, 3, 2) : cache);
    return tsm_reshape(graph, y, TSM_SHAPE(batch, heads, count, tsm_extent(y, 3)));
}

tsm_value tsm_onnx_scores(tsm_graph *graph, const tsm_onnx_node *node, tsm_value query,
                          tsm_value keys, bool zero_is_default) {
    double scale = tsm_onnx_float(node, "scale", 0);
    if (scale == 0 && (zero_is_default || !tsm_onnx_has(node, "scale"))) {
        scale = 1 / sqrt((double)tsm_extent(query, 3));
    }
    return tsm_times(graph, multiply_by_shared(graph, query, keys, true), scale);
}

tsm_value tsm_onnx_cap_scores(tsm_graph *graph, const tsm_onnx_node *node, tsm_value scores) {
    float cap = tsm_onnx_float(node, "softcap", 0);
    if (cap == 0) return scores;
    return tsm_times(graph, tsm_tanh(graph, tsm_over(graph, scores, cap)), cap);
}

tsm_value tsm_weigh_values(tsm_graph *graph, tsm_value weights, tsm_value values) {
    return multiply_by_shared(graph, weights, values, false);
}

/* ---- Masks ---- */

void tsm_restrict_keys(tsm_graph *graph, tsm_masks *masks, tsm_value keep) {
    masks->keep = masks->keep ? tsm_and(graph, masks->keep, keep) : keep;
}

void tsm_restrict_to_window(tsm_graph *graph, tsm_masks *masks, tsm_value queries, int64_t count,
                            int64_t left, int64_t right) {
    tsm_value keys = tsm_iota(graph, count);
    if (left >= 0) {
        tsm_value first = tsm_plus(graph, queries, (double)-tsm_min(left, 2 * TSM_MAX_COUNT));
        tsm_restrict_keys(graph, masks, tsm_less_equal(graph, first, keys));
    }
    if (right >= 0) {
        tsm_value last = tsm_plus(graph, queries, (double)tsm_min(right, 2 * TSM_MAX_COUNT));
        tsm_restrict_keys(graph, masks, tsm_less_equal(graph, keys, last));
    }
}

tsm_value tsm_apply_masks(tsm_graph *graph, tsm_masks masks, tsm_value scores) {
    if (masks.bias) scores = tsm_add(graph, scores, masks.bias);
    if (!masks.keep) return scores;
    return tsm_select(graph, masks.keep, scores, tsm_like(graph, scores, -INFINITY));
}

/* ---- Rotary embeddings ---- */

/* A table of cosines or sines, looked up if need be, and lined up with `x`. */
static tsm_value line_up(tsm_graph *graph, tsm_value table, const char *name, tsm_value positions,
                         tsm_value x) {
    if (positions) {
        table = tsm_gather(graph, table, tsm_wrap_index(graph, positions, tsm_extent(table, 0)), 0);
    }
    int64_t batch = tsm_extent(table, 0) == 1 ? 1 : tsm_extent(x, 0);
    tsm_require_shape(graph, table, name, TSM_SHAPE(batch, tsm_extent(x, 2), tsm_extent(x, 3)));
    return tsm_unsqueeze(graph, tsm_widen(graph, table), tsm_axis_bit(1));
}

tsm_value tsm_rotate(tsm_graph *graph, tsm_value x, tsm_rotation rotation) {
    int64_t width = tsm_extent(x, 3), features = rotation.features;
    if (!TSM_REQUIRE(graph, features % 2 == 0, "%" PRId64 " features do not make pairs",
                     features) ||
        !TSM_REQUIRE(graph, features <= width,
                     "%" PRId64 " features are to be turned, but a head has %" PRId64, features,
                     width)) {
        return TSM_POISON;
    }
    int64_t pairs = features / 2, step = rotation.interleaved ? 2 : 1;
    tsm_value real = tsm_slice_axis(graph, x, 3, 0, step, pairs);
    tsm_value imaginary =
        tsm_slice_axis(graph, x, 3, rotation.interleaved ? 1 : pairs, step, pairs);
    tsm_value positions = rotation.positions;
    tsm_value cosine = line_up(graph, rotation.cosines, "the table of cosines", positions, real);
    tsm_value sine = line_up(graph, rotation.sines, "the table of sines", positions, real);
    tsm_value turned[2];
    turned[0] = tsm_multiply(graph, cosine, real);
    turned[0] = tsm_subtract(graph, turned[0], tsm_multiply(graph, sine, imaginary));
    turned[1] = tsm_multiply(graph, sine, real);
    turned[1] = tsm_add(graph, turned[1], tsm_multiply(graph, cosine, imaginary));
    int axis = rotation.interleaved ? 4 : 3;
    for (int i = 0; i < 2; i++) turned[i] = tsm_align(graph, turned[i], 0, axis + 1);
    const tsm_shape *shape =
        TSM_SHAPE(tsm_extent(x, 0), tsm_extent(x, 1), tsm_extent(x, 2), features);
    tsm_value parts[2] = {tsm_reshape(graph, tsm_concat(graph, turned, 2, axis), shape)};
    parts[1] = tsm_slice_axis(graph, x, 3, features, 1, width - features);
    return tsm_concat(graph, parts, features < width ? 2 : 1, 3);
}
