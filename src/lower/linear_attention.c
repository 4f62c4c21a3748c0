/* LinearAttention: a loop over the tokens, whose state is a matrix for each head. */
#include <math.h>

#include "lower/families.h"
#include "lower/formulas.h"
#include "lower/repetition.h"

enum { QUERY, KEY, VALUE, PAST, DECAY, RATE };
enum { MEMORY, OUTPUTS, SNAPSHOTS };

/* Each is float32, and has a head for each of the state's: [batch, tokens, heads, ...]. */
typedef struct {
    tsm_value query; /* [..., queries of the head, depth] */
    tsm_value key;   /* [..., depth, 1] */
    tsm_value value; /* [..., 1, width] */
    tsm_value decay; /* [..., depth or 1, 1], or NULL */
    tsm_value rate;  /* [..., 1, 1], or NULL */
} tokens;

/* Input `index`, which packs [heads, rows, columns] into its last axis. */
static tsm_value unpack(tsm_graph *graph, const tsm_onnx_node *node, int index, int64_t heads,
                        int64_t rows, int64_t columns) {
    static const char *const names[] = {"query", "key", "value", "past_state", "decay", "beta"};
    tsm_value query = tsm_onnx_input(graph, node, QUERY);
    tsm_value x = tsm_cast(graph, tsm_onnx_typed_input(graph, node, index, TSM_FLOAT), TSM_FLOAT32);
    tsm_shape shape = {5, {tsm_extent(query, 0), tsm_extent(query, 1), heads, rows, columns}};
    int64_t packed = tsm_checked_count(3, shape.extents + 2);
    tsm_require_shape(graph, x, names[index],
                      TSM_SHAPE(shape.extents[0], shape.extents[1], packed));
    return tsm_reshape(graph, x, &shape);
}

static tokens read_tokens(tsm_graph *graph, const tsm_onnx_node *node) {
    int64_t query_heads = tsm_onnx_bounded(graph, node, "q_num_heads", 0, 1, INT32_MAX);
    int64_t key_heads = tsm_onnx_bounded(graph, node, "kv_num_heads", 0, 1, INT32_MAX);
    int64_t listed = tsm_onnx_bounded(graph, node, "v_num_heads", 0, 0, INT32_MAX);
    int64_t heads = listed ? listed : key_heads, group = query_heads / key_heads;
    TSM_REQUIRE(graph,
                query_heads % key_heads == 0 && heads % key_heads == 0 && (!listed || group == 1),
                "q_num_heads and v_num_heads must be multiples of kv_num_heads, and the former "
                "must equal it if the latter is given");
    int64_t depth = tsm_extent(tsm_onnx_input(graph, node, QUERY), -1) / query_heads;
    int64_t width = tsm_extent(tsm_onnx_input(graph, node, VALUE), -1) / heads;
    float scale = tsm_onnx_float(node, "scale", 0);
    tokens all = {unpack(graph, node, QUERY, key_heads, group, depth)};
    all.query = tsm_times(graph, all.query, scale != 0 ? scale : 1 / sqrt((double)depth));
    all.query = tsm_repeat(graph, all.query, 2, heads / key_heads);
    all.key =
        tsm_repeat(graph, unpack(graph, node, KEY, key_heads, depth, 1), 2, heads / key_heads);
    all.value = unpack(graph, node, VALUE, heads, 1, width);

    enum { GATED_DELTA, GATED, DELTA, LINEAR };
    int rule = tsm_onnx_choice(graph, node, "update_rule", "gated_delta, gated, delta, linear");
    tsm_value decay = tsm_onnx_optional_input(node, DECAY),
              rate = tsm_onnx_optional_input(node, RATE);
    TSM_REQUIRE(graph,
                !decay == (rule == DELTA || rule == LINEAR) &&
                    !rate == (rule == GATED || rule == LINEAR),
                "decay must be given exactly if update_rule is gated, and beta if it has a delta");
    if (decay) {
        int64_t rows = tsm_extent(decay, -1) == heads ? 1 : depth;
        all.decay = tsm_exp(graph, unpack(graph, node, DECAY, heads, rows, 1));
    }
    if (rate) all.rate = unpack(graph, node, RATE, tsm_extent(rate, -1) == 1 ? 1 : heads, 1, 1);
    return all;
}

static void take_token(tsm_repetition *loop, const tokens *all) {
    tsm_graph *body = loop->body;
    tsm_value memory = loop->states[MEMORY], key = tsm_gather(body, all->key, loop->turn, 1);
    tsm_value news = tsm_gather(body, all->value, loop->turn, 1);
    if (all->decay)
        memory = tsm_multiply(body, memory, tsm_gather(body, all->decay, loop->turn, 1));
    if (all->rate) {
        news = tsm_subtract(body, news, tsm_matmul(body, tsm_move_axis(body, key, 2, 3), memory));
        news = tsm_multiply(body, news, tsm_gather(body, all->rate, loop->turn, 1));
    }
    memory = loop->states[MEMORY] = tsm_add(body, memory, tsm_multiply(body, key, news));
    tsm_value y = tsm_matmul(body, tsm_gather(body, all->query, loop->turn, 1), memory);
    loop->states[OUTPUTS] = tsm_record_turn(loop, loop->states[OUTPUTS], y, 1);
    if (loop->states[SNAPSHOTS]) {
        loop->states[SNAPSHOTS] = tsm_record_turn(loop, loop->states[SNAPSHOTS], memory, 1);
    }
}

static void lower_linear_attention(tsm_graph *graph, tsm_onnx_node *node) {
    tokens all = read_tokens(graph, node);
    if (tsm_failed(graph)) return;
    int64_t batch = tsm_extent(all.key, 0), length = tsm_extent(all.key, 1);
    int64_t heads = tsm_extent(all.key, 2), depth = tsm_extent(all.key, 3);
    int64_t width = tsm_extent(all.value, 4), queries = heads * tsm_extent(all.query, 3);
    const tsm_shape *matrices = TSM_SHAPE(batch, heads, depth, width);
    tsm_value past = tsm_onnx_optional_input(node, PAST);
    if (!past) past = tsm_full(graph, tsm_onnx_input(graph, node, QUERY)->dtype, matrices, 0);
    tsm_require_shape(graph, past, "past_state", matrices);

    tsm_repetition loop = {{tsm_cast(graph, past, TSM_FLOAT32)}};
    loop.states[OUTPUTS] =
        tsm_full(graph, TSM_FLOAT32, TSM_SHAPE(batch, length, queries, width), 0);
    if (tsm_onnx_has_output(node, 2)) {
        loop.states[SNAPSHOTS] =
            tsm_full(graph, TSM_FLOAT32, TSM_SHAPE(batch, length, heads, depth, width), 0);
    }
    if (length && past->count && tsm_open_loop(graph, &loop)) {
        take_token(&loop, &all);
        tsm_close_loop(graph, &loop, tsm_integer(graph, TSM_INT64, length));
    }
    if (tsm_failed(graph)) return;
    tsm_value y =
        tsm_reshape(graph, loop.states[OUTPUTS], TSM_SHAPE(batch, length, queries * width));
    tsm_onnx_set_rounded(graph, node, 0, y);
    tsm_onnx_set_output(graph, node, 1, tsm_cast(graph, loop.states[MEMORY], past->dtype));
    if (!loop.states[SNAPSHOTS]) return;
    tsm_onnx_set_output(graph, node, 2, tsm_cast(graph, loop.states[SNAPSHOTS], past->dtype));
}

#define LINEAR_ATTENTION "chunk_size:i kv_num_heads:i! q_num_heads:i! scale:f update_rule:s"

const tsm_operator tsm_linear_attention_operators[] = {
    {"LinearAttention", 27, lower_linear_attention, 3, 6, 2, LINEAR_ATTENTION},
    {"LinearAttention", 29, lower_linear_attention, 3, 6, 3, LINEAR_ATTENTION " v_num_heads:i"},
    {0},
};
