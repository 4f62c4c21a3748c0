/* The builders of reductions and heavy primitives, which bring operands to a type and a form that
 * the kernels take, and the result back. */
#include "graph/build.h"
#include "graph/forest.h"

/* Emits a draft of one operand on `x` in its working type. */
static tsm_value emit_widened(tsm_graph *graph, tsm_node draft, tsm_value x) {
    tsm_value wide = tsm_widen(graph, x);
    draft.operands = &wide;
    draft.operand_count = 1;
    return tsm_cast(graph, tsm_emit(graph, draft), x->dtype);
}

tsm_value tsm_reduce(tsm_graph *graph, tsm_primitive combine, tsm_value x, tsm_axes axes) {
    for (int axis = 0; axis < tsm_rank(x); axis++) {
        if (tsm_extent(x, axis) == 1) axes &= ~tsm_axis_bit(axis);
    }
    if (!axes) return x;
    return emit_widened(graph, (tsm_node){TSM_OP_REDUCE, .combine = combine, .axes = axes}, x);
}

tsm_value tsm_scan(tsm_graph *graph, tsm_primitive combine, tsm_value x, int axis) {
    return emit_widened(graph, (tsm_node){TSM_OP_SCAN, .combine = combine, .axis = axis}, x);
}

/* The low bits of a product depend only on its factors' low bits, so every integer type is served
 * by a signed one that is at least as wide. */
static tsm_dtype product_dtype(tsm_dtype dtype) {
    if (!tsm_dtype_is(dtype, TSM_INTEGER)) return tsm_working_dtype(dtype);
    return tsm_dtype_size(dtype) == 8 ? TSM_INT64 : TSM_INT32;
}

/* Emits a draft of two factors. A second factor that is a 16-bit float is left for the kernel. */
static tsm_value emit_product(tsm_graph *graph, tsm_node draft, tsm_value a, tsm_value b) {
    tsm_value operands[] = {a, b};
    if (a->dtype == b->dtype) {
        operands[0] = tsm_cast(graph, a, product_dtype(a->dtype));
        if (!tsm_dtype_is(b->dtype, TSM_HALF)) operands[1] = tsm_cast(graph, b, operands[0]->dtype);
    }
    draft.operands = operands;
    draft.operand_count = 2;
    tsm_value y = tsm_emit(graph, draft);
    return a->dtype == b->dtype ? tsm_cast(graph, y, a->dtype) : y;
}

static tsm_shape matrices(const tsm_shape *batch, int64_t rows, int64_t columns) {
    tsm_shape shape = *batch;
    shape.extents[shape.rank++] = rows;
    shape.extents[shape.rank++] = columns;
    return shape;
}

tsm_value tsm_matmul(tsm_graph *graph, tsm_value a, tsm_value b) {
    int64_t m = tsm_extent(a, -2), k = tsm_extent(a, -1), n = tsm_extent(b, -1);
    tsm_shape batch = *a->shape, b_batch = *b->shape;
    batch.rank -= 2;
    b_batch.rank -= 2;
    if (batch.rank < 0 || b_batch.rank < 0 || k != tsm_extent(b, -2) ||
        !tsm_join_shapes(&batch, &b_batch)) {
        return tsm_fail(graph, TSM_INVALID_MODEL,
                        "%s cannot be multiplied by %s; they must be [..., m, k] and [..., k, n], "
                        "with leading axes that broadcast",
                        tsm_type_of(a).text, tsm_type_of(b).text);
    }
    tsm_shape result = matrices(&batch, m, n), left = matrices(&batch, m, k);
    if (tsm_shape_product(&b_batch, 0, b_batch.rank) == 1) { /* One tall product, not many. */
        a = tsm_reshape(graph, a, TSM_SHAPE(tsm_shape_product(&left, 0, left.rank - 1), k));
        b = tsm_reshape(graph, b, TSM_SHAPE(k, n));
    } else {
        tsm_shape right = matrices(&batch, k, n);
        a = tsm_broadcast(graph, a, &left);
        b = tsm_broadcast(graph, b, &right);
    }
    return tsm_reshape(graph, emit_product(graph, (tsm_node){TSM_OP_MATMUL}, a, b), &result);
}

tsm_window tsm_unit_window(int spatial) {
    tsm_window window = {.groups = 1};
    for (int i = 0; i < spatial && i < TSM_MAX_SPATIAL; i++) {
        window.axes[i] =
            (tsm_window_axis){.size = 1, .stride = 1, .dilation = 1, .input_dilation = 1};
    }
    return window;
}

tsm_value tsm_convolution(tsm_graph *graph, tsm_value x, tsm_value weights,
                          const tsm_window *window) {
    tsm_window sized = {.groups = window->groups};
    for (int i = 0; i < tsm_rank(x) - 2 && i < TSM_MAX_SPATIAL; i++) {
        sized.axes[i] = window->axes[i];
        sized.axes[i].size = tsm_extent(weights, i + 1);
    }
    return emit_product(graph, (tsm_node){TSM_OP_CONVOLUTION, .window = &sized}, x, weights);
}

/* More parts give more tasks, but each must be worth the copy of the weights that it adds. */
static int64_t count_parts(tsm_value dy, const tsm_window *window, int64_t depth) {
    enum { MOST_PARTS = 16, FEWEST_PIXELS = 512, MOST_ELEMENTS = 5 << 17 };
    double elements = (double)tsm_extent(dy, -1) * (double)depth;
    for (int i = 0; i < TSM_MAX_SPATIAL; i++) elements *= (double)tsm_max(window->axes[i].size, 1);
    int64_t pixels = dy->count / tsm_max(tsm_extent(dy, -1), 1), parts = 1;
    int64_t most = tsm_min(tsm_min(tsm_extent(dy, 0), MOST_PARTS), pixels / FEWEST_PIXELS);
    while (2 * parts <= most && 2 * (double)parts * elements <= MOST_ELEMENTS) parts *= 2;
    return parts;
}

tsm_value tsm_filter_gradient(tsm_graph *graph, tsm_value x, tsm_value dy,
                              const tsm_window *window) {
    int64_t parts = count_parts(dy, window, tsm_extent(x, -1) / tsm_max(window->groups, 1));
    tsm_value sums =
        tsm_emit(graph, (tsm_node){TSM_OP_FILTER_GRADIENT, .operands = (tsm_value[]){x, dy},
                                   .operand_count = 2, .extent = parts, .window = window});
    if (tsm_failed(graph)) return TSM_POISON;
    sums = tsm_squeeze(graph, tsm_reduce(graph, TSM_OP_ADD, sums, 1), 1);
    return tsm_move_axis(graph, sums, 1, tsm_rank(x) - 1);
}

tsm_value tsm_pool(tsm_graph *graph, tsm_primitive combine, tsm_value x, const tsm_window *window) {
    return emit_widened(graph, (tsm_node){TSM_OP_POOL, .combine = combine, .window = window}, x);
}

tsm_value tsm_unpool(tsm_graph *graph, tsm_value x, tsm_value dy, const tsm_window *window) {
    return tsm_emit(graph, (tsm_node){TSM_OP_UNPOOL, .operands = (tsm_value[]){x, dy},
                                      .operand_count = 2, .window = window});
}

tsm_value tsm_fourier(tsm_graph *graph, tsm_value x) {
    return emit_widened(graph, (tsm_node){TSM_OP_FOURIER}, x);
}

tsm_value tsm_forest(tsm_graph *graph, tsm_primitive combine, const tsm_value *operands,
                     int64_t targets) {
    return tsm_emit(graph, (tsm_node){TSM_OP_FOREST, .operands = operands,
                                      .operand_count = TSM_FOREST_OPERANDS, .combine = combine,
                                      .extent = targets});
}

tsm_value tsm_attention(tsm_graph *graph, const tsm_value *operands,
                        tsm_attention_options options) {
    return tsm_emit(graph,
                    (tsm_node){TSM_OP_ATTENTION, .operands = operands,
                               .operand_count = TSM_ATTENTION_OPERANDS, .attention = &options});
}

tsm_value tsm_attention_gradient(tsm_graph *graph, tsm_value attention, tsm_value dy) {
    tsm_value operands[TSM_ATTENTION_OPERANDS + 1] = {[TSM_ATTENTION_OPERANDS] = dy};
    for (int i = 0; i < TSM_ATTENTION_OPERANDS; i++) operands[i] = attention->operands[i];
    return tsm_emit(graph, (tsm_node){TSM_OP_ATTENTION_GRADIENT, .operands = operands,
                                      .operand_count = TSM_COUNT_OF(operands),
                                      .attention = attention->attention});
}
