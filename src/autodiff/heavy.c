/* The gradients of convolution, pooling and attention, and of the primitives that those take. */
#include <math.h>

#include "autodiff/backward.h"
#include "autodiff/rules.h"

/* ---- Convolution ---- */

/* The window that takes the gradient of each output back to the positions of `x` that it saw, with
 * its taps reversed. Stride and input dilation trade places. */
static tsm_window turn_window(const tsm_window *window, const tsm_shape *x, tsm_value dy) {
    tsm_window turned = *window;
    for (int i = 0; i < x->rank - 2; i++) {
        const tsm_window_axis *axis = &window->axes[i];
        int64_t inputs = (x->extents[i + 1] - 1) * axis->input_dilation;
        int64_t outputs = (tsm_extent(dy, i + 1) - 1) * axis->stride;
        turned.axes[i].stride = axis->input_dilation;
        turned.axes[i].input_dilation = axis->stride;
        turned.axes[i].before = (axis->size - 1) * axis->dilation - axis->before;
        turned.axes[i].after = axis->before + inputs - outputs;
    }
    return turned;
}

/* [features, taps..., channels / groups] as [channels, taps reversed..., features / groups]. Unless
 * groups have several channels, that is a view, which the kernel packs from where it lies. */
static tsm_value turn_weights(tsm_graph *graph, tsm_value weights, int64_t groups) {
    int rank = tsm_rank(weights);
    tsm_shape split = {2, {groups, tsm_extent(weights, 0) / groups}}, turned = *weights->shape;
    tsm_permutation exchange = {{0, (uint8_t)rank}};
    for (int axis = 1; axis < rank; axis++) {
        split.extents[split.rank++] = tsm_extent(weights, axis);
        exchange.source[axis + 1] = (uint8_t)(axis < rank - 1 ? axis + 1 : 1);
        if (axis < rank - 1) weights = tsm_reverse(graph, weights, axis);
    }
    turned.extents[0] = groups * split.extents[rank];
    turned.extents[rank - 1] = split.extents[1];
    weights = tsm_transpose(graph, tsm_reshape(graph, weights, &split), exchange);
    return tsm_reshape(graph, weights, &turned);
}

static tsm_value input_gradient(tsm_graph *graph, const tsm_shape *x, tsm_value weights,
                                tsm_value dy, const tsm_window *window) {
    tsm_window turned = turn_window(window, x, dy);
    return tsm_convolution(graph, dy, turn_weights(graph, weights, window->groups), &turned);
}

static tsm_value gradient_convolution(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value x = y->operands[0];
    if (operand == 0) return input_gradient(graph, x->shape, y->operands[1], dy, y->window);
    return tsm_filter_gradient(graph, x, dy, y->window);
}

/* The result is linear in each operand. Its gradient acts as a filter for each part's images. */
static tsm_value gradient_filter_gradient(tsm_graph *graph, tsm_value y, tsm_value dy,
                                          int operand) {
    tsm_value other = y->operands[1 - operand];
    int64_t batch = tsm_extent(other, 0), count = y->extent;
    tsm_value *parts = TSM_GRAPH_NEW(graph, tsm_value, count);
    for (int64_t i = 0; i < count && !tsm_failed(graph); i++) {
        int64_t first = i * batch / count, end = (i + 1) * batch / count;
        tsm_value images = tsm_slice_axis(graph, other, 0, first, 1, end - first);
        tsm_value filter = tsm_squeeze(graph, tsm_slice_axis(graph, dy, 0, i, 1, 1), 1);
        filter = tsm_move_axis(graph, filter, 1, tsm_rank(other) - 1);
        if (tsm_failed(graph)) break;
        parts[i] = operand == 0
                       ? input_gradient(graph, y->operands[0]->shape, filter, images, y->window)
                       : tsm_convolution(graph, images, filter, y->window);
    }
    return tsm_failed(graph) ? TSM_POISON : tsm_concat(graph, parts, (int)count, 0);
}

/* ---- Pooling ---- */

static tsm_value gradient_pool(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value x = y->operands[operand];
    if (y->combine == TSM_OP_MAXIMUM) return tsm_unpool(graph, x, dy, y->window);
    tsm_window turned = turn_window(y->window, x->shape, dy);
    return tsm_pool(graph, TSM_OP_ADD, dy, &turned);
}

/* Replaces each spatial axis of `x` by two: the unpool's windows, and their taps. */
static tsm_value unfold(tsm_graph *graph, tsm_value x, double padding, tsm_value unpool) {
    for (int axis = tsm_rank(unpool) - 2; axis >= 1; axis--) {
        int64_t count = tsm_extent(unpool->operands[1], axis);
        x = tsm_unfold_axis(graph, x, padding, axis, &unpool->window->axes[axis - 1], count);
    }
    return x;
}

/* Each window takes the gradient from where it has its first maximum. Only a gradient of a gradient
 * comes here, which is too rare for a kernel. */
static tsm_value gradient_unpool(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    if (operand == 0) return NULL;
    tsm_value x = y->operands[0];
    tsm_axes taps = 0;
    for (int i = 1; i < tsm_rank(x) - 1; i++) taps |= tsm_axis_bit(2 * i);
    tsm_value peaks = tsm_unsqueeze(graph, tsm_pool(graph, TSM_OP_MAXIMUM, x, y->window), taps);
    tsm_value is_peak = tsm_is_peak(graph, unfold(graph, x, -INFINITY, y), peaks);
    tsm_value places = tsm_reshape(graph, tsm_iota(graph, x->count), x->shape);
    places = unfold(graph, places, (double)x->count, y);
    places = tsm_select(graph, is_peak, places, tsm_integer(graph, TSM_INT64, x->count));
    places = tsm_squeeze(graph, tsm_reduce(graph, TSM_OP_MINIMUM, places, taps), taps);
    /* A window that lies wholly in the padding picks the zero at the end. */
    tsm_value all = tsm_pad_axis(graph, tsm_reshape(graph, dy, TSM_SHAPE(x->count)), 0, 0, 0, 1);
    return tsm_gather(graph, all, places, 0);
}

/* ---- Attention ----
 * A kernel gives the usual gradients, and never holds the scores whole. The rest are spelt out. */

/* Exchanges positions and heads. */
static tsm_value regrouped(tsm_graph *graph, tsm_value x) {
    return tsm_transpose(graph, x, (tsm_permutation){{0, 2, 1, 3}});
}

static tsm_value transposed(tsm_graph *graph, tsm_value x) {
    return tsm_transpose(graph, x, (tsm_permutation){{0, 1, 3, 2}});
}

/* a . b', for each head. */
static tsm_value compare_rows(tsm_graph *graph, tsm_value a, tsm_value b) {
    a = regrouped(graph, a);
    return tsm_matmul(graph, a, transposed(graph, regrouped(graph, b)));
}

/* weights . x, for each head. */
static tsm_value mix_rows(tsm_graph *graph, tsm_value weights, tsm_value x) {
    return regrouped(graph, tsm_matmul(graph, weights, regrouped(graph, x)));
}

static tsm_value attention_weights(tsm_graph *graph, const tsm_value *operands,
                                   const tsm_attention_options *options, tsm_value products) {
    const tsm_axes keys = tsm_axis_bit(3);
    tsm_value scores = tsm_times(graph, products, options->scale);
    scores = tsm_add(graph, scores, operands[TSM_BIAS]);
    scores = tsm_select(graph, operands[TSM_KEEP], scores, operands[TSM_FILL]);
    tsm_value peak = tsm_stop_gradient(graph, tsm_reduce(graph, TSM_OP_MAXIMUM, scores, keys));
    tsm_value weights = tsm_exp(graph, tsm_subtract(graph, scores, peak));
    tsm_value total = tsm_sum(graph, weights, keys);
    weights = tsm_multiply(graph, weights, tsm_reciprocal(graph, total));
    if (!options->zero_undefined_rows) return weights;
    return tsm_fill_where(graph, tsm_is_nan(graph, total), weights, 0);
}

/* Sets a gradient for each float among attention's operands. `dtotals` may be NULL. */
static void spell_out_gradients(tsm_graph *graph, const tsm_value *operands,
                                const tsm_attention_options *options, tsm_value dy,
                                tsm_value dtotals, tsm_value *gradients) {
    tsm_value query = operands[TSM_QUERY], key = operands[TSM_KEY];
    tsm_value keep = operands[TSM_KEEP], zero = tsm_like(graph, query, 0);
    /* With both products first, all the work on rows is one nest. */
    tsm_value products = compare_rows(graph, query, key);
    tsm_value dweights = compare_rows(graph, dy, operands[TSM_VALUE]);
    tsm_value weights = attention_weights(graph, operands, options, products);
    tsm_value mean = tsm_sum(graph, tsm_multiply(graph, weights, dweights), tsm_axis_bit(3));
    if (dtotals) {
        dtotals = regrouped(graph, tsm_unsqueeze(graph, dtotals, tsm_axis_bit(3)));
        mean = tsm_subtract(graph, mean, dtotals);
    }
    tsm_value dscores = tsm_multiply(graph, weights, tsm_subtract(graph, dweights, mean));
    gradients[TSM_FILL] = tsm_select(graph, keep, zero, dscores);
    gradients[TSM_BIAS] = tsm_select(graph, keep, dscores, zero);
    tsm_value dproducts = tsm_times(graph, gradients[TSM_BIAS], options->scale);
    gradients[TSM_VALUE] = mix_rows(graph, transposed(graph, weights), dy);
    gradients[TSM_QUERY] = mix_rows(graph, dproducts, key);
    gradients[TSM_KEY] = mix_rows(graph, transposed(graph, dproducts), query);
}

static void gradient_attention(tsm_graph *graph, tsm_value y, const tsm_value *dys,
                               const bool *wanted, tsm_value *gradients) {
    tsm_value dy = dys[0] ? dys[0] : tsm_zero_gradient(graph, tsm_project(graph, y, 0));
    /* The kernel shares only whole heads among threads. */
    bool has_one_head = tsm_extent(dy, 0) * tsm_extent(dy, 2) == 1;
    if (dys[1] || wanted[TSM_BIAS] || wanted[TSM_FILL] || has_one_head) {
        spell_out_gradients(graph, y->operands, y->attention, dy, dys[1], gradients);
        return;
    }
    tsm_value all = tsm_attention_gradient(graph, y, dy);
    for (int i = TSM_QUERY; i <= TSM_VALUE; i++) gradients[i] = tsm_project(graph, all, i);
}

/* Differentiates the same gradients, spelt out. Watching the operands keeps equal ones apart. */
static void gradient_attention_gradient(tsm_graph *graph, tsm_value y, const tsm_value *dys,
                                        const bool *wanted, tsm_value *gradients) {
    tsm_value operands[TSM_ATTENTION_OPERANDS + 1], results[TSM_ATTENTION_OPERANDS];
    tsm_value seeds[TSM_VALUE + 1];
    tsm_objective objective = {.seeds = seeds};
    for (int i = 0; i < TSM_COUNT_OF(operands); i++) {
        operands[i] = wanted[i] ? tsm_watch(graph, y->operands[i]) : y->operands[i];
        if (wanted[i]) tsm_append_value(graph, &objective.xs, operands[i]);
    }
    spell_out_gradients(graph, operands, y->attention, operands[TSM_ATTENTION_OPERANDS], NULL,
                        results);
    for (int i = TSM_QUERY; i <= TSM_VALUE; i++) {
        seeds[objective.ys.count] = dys[i];
        if (dys[i]) tsm_append_value(graph, &objective.ys, results[i]);
    }
    const tsm_value *found = tsm_failed(graph) ? NULL : tsm_pull_back(graph, objective);
    for (int i = 0; found && i < y->operand_count; i++) {
        if (wanted[i]) gradients[i] = *found++;
    }
}

const tsm_derivatives tsm_heavy_derivatives = {
    [TSM_OP_CONVOLUTION] = {gradient_convolution},
    [TSM_OP_FILTER_GRADIENT] = {gradient_filter_gradient},
    [TSM_OP_POOL] = {gradient_pool, .flags = TSM_PICKS},
    [TSM_OP_UNPOOL] = {gradient_unpool, .flags = TSM_PICKS},
    [TSM_OP_ATTENTION] = {.joint_rule = gradient_attention},
    [TSM_OP_ATTENTION_GRADIENT] = {.joint_rule = gradient_attention_gradient},
};
