/* Builders: what rules and passes write graphs with. Each checks its arguments, fails the graph
 * with the real shapes if they are wrong, makes any broadcast explicit, and ends in tsm_emit().
 * Axes here are never negative. Nothing promotes: operands have one type unless stated. */
#ifndef TSM_GRAPH_BUILD_H
#define TSM_GRAPH_BUILD_H

#include "graph/graph.h"

/* ---- Leaves ---- */

/* The graph's next input: a tensor given to the run, a variable, or a body's parameter. */
tsm_value tsm_input(tsm_graph *graph, tsm_dtype dtype, const tsm_shape *shape);

/* A stored tensor, which must outlive every plan. One of at most TSM_FOLD_LIMIT elements is read at
 * once, as a literal, so its data must not be in a mapped file. */
tsm_value tsm_weight(tsm_graph *graph, const tsm_model_tensor *tensor);

/* Constant nodes are computed as they are built if they have at most this many elements. */
#define TSM_FOLD_LIMIT 64

/* A copy of `data`, of any size. */
tsm_value tsm_literal(tsm_graph *graph, tsm_dtype dtype, const tsm_shape *shape, const void *data);
tsm_value tsm_scalar(tsm_graph *graph, tsm_dtype dtype, double value);
tsm_value tsm_integer(tsm_graph *graph, tsm_dtype dtype, int64_t value);
tsm_value tsm_full(tsm_graph *graph, tsm_dtype dtype, const tsm_shape *shape, double value);

/* The scalar that `combine` (add, multiply, maximum or minimum) leaves everything unchanged by. */
tsm_value tsm_identity_of(tsm_graph *graph, tsm_primitive combine, tsm_dtype dtype);

/* int64[count]: 0, 1, 2 ... */
tsm_value tsm_iota(tsm_graph *graph, int64_t count);

/* ---- Reading values while building ---- */

/* The elements of `x`, dense and aligned, or NULL after failing the graph. If they depend on an
 * input, what computes them becomes a stage and they become a guard on the plan, so ask only for
 * the few numbers that decide a shape. That needs a stager, which no body has. */
const void *tsm_read(tsm_graph *graph, tsm_value x);

/* Whether `x` is known to hold one number in every element, and which. It never makes a stage. */
bool tsm_is_uniform(tsm_value x, double *value);

/* ---- Elementwise: operands broadcast as in NumPy ---- */

tsm_value tsm_unary(tsm_graph *graph, tsm_primitive primitive, tsm_value x);
tsm_value tsm_binary(tsm_graph *graph, tsm_primitive primitive, tsm_value a, tsm_value b);

/* tsm_exp(graph, x), tsm_add(graph, a, b), and so on for each unary and binary primitive. */
#define TSM_AS_UNARY_BUILDER(id, name, arity, classes, flags)           \
    static inline tsm_value tsm_##name(tsm_graph *graph, tsm_value x) { \
        return tsm_unary(graph, TSM_OP_##id, x);                        \
    }
#define TSM_AS_BINARY_BUILDER(id, name, arity, classes, flags)                       \
    static inline tsm_value tsm_##name(tsm_graph *graph, tsm_value a, tsm_value b) { \
        return tsm_binary(graph, TSM_OP_##id, a, b);                                 \
    }
TSM_UNARY_PRIMITIVES(TSM_AS_UNARY_BUILDER)
TSM_BINARY_PRIMITIVES(TSM_AS_BINARY_BUILDER)

tsm_value tsm_select(tsm_graph *graph, tsm_value condition, tsm_value if_true, tsm_value if_false);
tsm_value tsm_cast(tsm_graph *graph, tsm_value x, tsm_dtype dtype);
tsm_value tsm_bitcast(tsm_graph *graph, tsm_value x, tsm_dtype dtype); /* Of the same size. */

/* Indices of any integer type, checked against `extent` and made int64 and non-negative. */
tsm_value tsm_wrap_index(tsm_graph *graph, tsm_value indices, int64_t extent);

/* `x` in its working type: float32 if it is a 16-bit float. */
static inline tsm_value tsm_widen(tsm_graph *graph, tsm_value x) {
    return tsm_cast(graph, x, tsm_working_dtype(x->dtype));
}

/* ---- Movement ---- */

tsm_value tsm_reshape(tsm_graph *graph, tsm_value x, const tsm_shape *shape);
tsm_value tsm_transpose(tsm_graph *graph, tsm_value x, tsm_permutation permutation);

/* Takes axis `from` out and puts it back so that it is axis `to`. */
tsm_value tsm_move_axis(tsm_graph *graph, tsm_value x, int from, int to);

/* Removes `axes`, which have extent 1; or adds axes of extent 1, numbered as in the result. */
tsm_value tsm_squeeze(tsm_graph *graph, tsm_value x, tsm_axes axes);
tsm_value tsm_unsqueeze(tsm_graph *graph, tsm_value x, tsm_axes axes);

/* Repeats `x` to exactly `shape`, lining up the last axes. The primitive keeps the rank. */
tsm_value tsm_broadcast(tsm_graph *graph, tsm_value x, const tsm_shape *shape);

/* Widens `*shape` to what it and `other` broadcast to. False, with no change, if they clash. */
bool tsm_join_shapes(tsm_shape *shape, const tsm_shape *other);

/* The elements of `x` at `section`, all of which must exist. Steps may be negative, but not 0. */
tsm_value tsm_slice(tsm_graph *graph, tsm_value x, const tsm_section *section,
                    const tsm_shape *shape);
tsm_value tsm_slice_axis(tsm_graph *graph, tsm_value x, int axis, int64_t start, int64_t step,
                         int64_t extent);

/* `x` with its elements at `section` replaced by `patch`. In place, when nothing else needs `x`. */
tsm_value tsm_update(tsm_graph *graph, tsm_value x, tsm_value patch, const tsm_section *section);

tsm_value tsm_concat(tsm_graph *graph, const tsm_value *parts, int count, int axis);

/* Surrounds `x` with the scalar `fill`. A negative amount crops. */
tsm_value tsm_pad(tsm_graph *graph, tsm_value x, tsm_value fill, const int64_t *before,
                  const int64_t *after);

/* Reads the last axis of the unsigned `x` as a stream of bits, `from` of them in each element and
 * the lowest first, and cuts it into `count` numbers of `to` bits. The stream is cropped or filled
 * with zeros to fit. The result has the narrowest unsigned type that holds `to` bits. */
tsm_value tsm_regroup_bits(tsm_graph *graph, tsm_value x, int from, int to, int64_t count);

/* ---- Indexing ----
 * Indices are int64. These primitives silently clamp them to the axis, so pass any that a user
 * chose through tsm_wrap_index() first. */

/* numpy.take(): the axes of `indices` replace `axis`. The primitive's indices have one axis. */
tsm_value tsm_gather(tsm_graph *graph, tsm_value x, tsm_value indices, int axis);

/* `x` after x[..., indices[i], ...] = combine(that, updates[..., i, ...]) for each i in order.
 * `indices` has one axis. `combine` is add, multiply, maximum, minimum or TSM_REPLACE. In place,
 * when nothing else needs `x`. */
#define TSM_REPLACE TSM_OP_UPDATE
tsm_value tsm_scatter(tsm_graph *graph, tsm_value x, tsm_value indices, tsm_value updates, int axis,
                      tsm_primitive combine);

/* ---- Reductions and heavy primitives ----
 * `combine` is add, multiply, maximum or minimum; on bool the last two are "any" and "all". These
 * primitives never produce 16-bit floats: their builders widen first and round the result. */

/* Keeps `axes`, with extent 1. The order in which floats are combined is the planner's choice. */
tsm_value tsm_reduce(tsm_graph *graph, tsm_primitive combine, tsm_value x, tsm_axes axes);

/* The running result along `axis`, each element's own included. */
tsm_value tsm_scan(tsm_graph *graph, tsm_primitive combine, tsm_value x, int axis);

/* The int64 positions that put uint64 `keys` in rising order along their last axis. Stable. */
static inline tsm_value tsm_argsort(tsm_graph *graph, tsm_value keys) {
    return tsm_unary(graph, TSM_OP_ARGSORT, keys);
}

/* [..., m, k] times [..., k, n], where the leading axes broadcast. The primitive takes float32,
 * float64, int32 or int64, with equal leading axes; beside float32, `b` may be a 16-bit float. */
tsm_value tsm_matmul(tsm_graph *graph, tsm_value a, tsm_value b);

/* A window of size 1 that moves by 1, with no padding, on `spatial` axes, in one group. */
tsm_window tsm_unit_window(int spatial);

/* Cross-correlates x[batch, spatial..., channels] with weights[features, spatial..., channels /
 * groups], giving [batch, spatial..., features]. The window's sizes are taken from the weights.
 * Beside float32, the primitive's weights may be 16-bit floats. */
tsm_value tsm_convolution(tsm_graph *graph, tsm_value x, tsm_value weights,
                          const tsm_window *window);

/* The gradient of a convolution's weights, given its float32 or float64 `x`, the gradient `dy` of
 * its result, and its window with the sizes set. The result has the weights' axes. The primitive's
 * is [parts, features, channels / groups, spatial...], which is how models keep their weights. Part
 * i sums the images from i * batch / parts on, so that threads can share even a small filter. */
tsm_value tsm_filter_gradient(tsm_graph *graph, tsm_value x, tsm_value dy,
                              const tsm_window *window);

/* Combines each window of the float x[batch, spatial..., channels], with add or maximum. */
tsm_value tsm_pool(tsm_graph *graph, tsm_primitive combine, tsm_value x, const tsm_window *window);

/* The gradient of a maximum pool of `x`: each element of `dy` is added where its window has its
 * first maximum, or its first NaN. The window has no input dilation. */
tsm_value tsm_unpool(tsm_graph *graph, tsm_value x, tsm_value dy, const tsm_window *window);

/* Products of quantised tensors, which are exact and int32. The first factor is what tsm_center()
 * gives. The second is int8 or uint8, and its zero point, which may be NULL, varies at most with
 * the result's columns and matrices. The primitives take int16 by int8, with an even depth. */
tsm_value tsm_integer_matmul(tsm_graph *graph, tsm_value a, tsm_value b, tsm_value zero);
tsm_value tsm_integer_convolution(tsm_graph *graph, tsm_value x, tsm_value weights, tsm_value zero,
                                  const tsm_window *window);

/* int8 or uint8 codes less their zero point, which may be NULL, in int16. */
tsm_value tsm_center(tsm_graph *graph, tsm_value codes, tsm_value zero);

/* A [k, n] matrix of (code - zero) * scale, whose columns are cut into blocks. */
typedef struct {
    tsm_value codes;         /* uint8[n, blocks, bytes], with the first code in the low bits. */
    tsm_value scales, zeros; /* They broadcast to [n, blocks]. */
    int bits;                /* 4 or 8. A block holds a multiple of TSM_BLOCK_UNIT codes. */
} tsm_blocks;

enum { TSM_BLOCK_UNIT = 8 };

/* The float32 a[m, k] times `b`, whose last blocks may run past k. The primitive's do not, and its
 * second operand is the codes with a header before each block's: the float32 scale and, unless it
 * is 2^(bits - 1) in every block, the float32 zero. */
tsm_value tsm_block_matmul(tsm_graph *graph, tsm_value a, tsm_blocks b);

/* How many numbers the headers of such a node hold. */
static inline int64_t tsm_header_numbers(tsm_value node) {
    int64_t block = tsm_extent(node->operands[0], 1) / tsm_extent(node->operands[1], 1);
    return (tsm_extent(node->operands[1], 2) - block * node->bits / 8) / 4;
}

/* The discrete Fourier transform of each complex signal of the float x[..., points, 2]. */
tsm_value tsm_fourier(tsm_graph *graph, tsm_value x);

/* Sends each row of the float64 samples[rows, features] down each tree, and combines the votes of
 * the leaves that it reaches into [rows, targets], by add, maximum or minimum. graph/forest.h
 * describes the operands. */
tsm_value tsm_forest(tsm_graph *graph, tsm_primitive combine, const tsm_value *operands,
                     int64_t targets);

/* softmax(select(keep, scale * query . key + bias, fill)) . value, in float32, for each batch and
 * head. Rules spell attention out, and a pass recognises it. The operands are
 *   query[batch, m, heads, depth], key[batch, n, heads, depth], value[batch, n, heads, width],
 *   and bias, keep (bool) and fill, each [batch, heads, m, n].
 * Result 0 is [batch, m, heads, width]. Result 1, [batch, m, heads], is each row's log-sum-exp. */
enum { TSM_QUERY, TSM_KEY, TSM_VALUE, TSM_BIAS, TSM_KEEP, TSM_FILL, TSM_ATTENTION_OPERANDS };
tsm_value tsm_attention(tsm_graph *graph, const tsm_value *operands, tsm_attention_options options);

/* The gradients of the query, the key and the value, given attention's operands and options, and
 * the gradient of its result 0, which is the primitive's last operand. */
tsm_value tsm_attention_gradient(tsm_graph *graph, tsm_value attention, tsm_value dy);

/* ---- Bodies ----
 * A body is a graph of its own. Declare its parameters with tsm_input() before anything else, build
 * on them and on any value of an enclosing graph, and finish with tsm_add_output(). A body's
 * failure is its own until it is given to tsm_if() or tsm_loop(), so a rule may drop it and try
 * otherwise. */

/* NULL after failing `parent`. */
tsm_graph *tsm_body_create(tsm_graph *parent);

/* `value`, from `graph` or one that encloses it, as a node of `graph`. Builders do this themselves.
 */
tsm_value tsm_capture(tsm_graph *graph, tsm_value value);

/* `value` as one more capture, even if it is a constant or has been captured before. */
tsm_value tsm_pass_in(tsm_graph *body, tsm_value value);

/* Runs one of two bodies, which have no parameters and outputs of the same types and shapes. The
 * primitive's operands are the bool scalar, then the first body's captures, then the second's. */
tsm_value tsm_if(tsm_graph *graph, tsm_value condition, tsm_graph *then_body, tsm_graph *else_body);

/* Runs `body` while a condition holds, at most `limit` (an int64 scalar) times. The body's
 * parameters are the iteration's number (an int64 scalar) and the states; its outputs are the next
 * condition (a bool scalar) and the next states, whose types and shapes do not change. The results
 * are the last states. The primitive's operands are the limit, the first condition, the first
 * states and the captures. */
tsm_value tsm_loop(tsm_graph *graph, tsm_value limit, tsm_value condition, const tsm_value *states,
                   int state_count, tsm_graph *body);

/* Result `index` of a tuple. */
tsm_value tsm_project(tsm_graph *graph, tsm_value tuple, int index);

#endif
