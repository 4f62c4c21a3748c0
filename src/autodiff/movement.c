/* The gradients of movement and indexing: each sends gradients back the way that values came. */
#include "autodiff/rules.h"
#include "passes/axes.h"

static tsm_value gradient_reshape(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_reshape(graph, dy, y->operands[operand]->shape);
}

static tsm_value gradient_transpose(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)operand;
    return tsm_transpose(graph, dy, tsm_invert(y->permutation, tsm_rank(y)));
}

static tsm_value gradient_broadcast(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_axes repeated = 0;
    for (int axis = 0; axis < tsm_rank(y); axis++) {
        if (tsm_extent(y->operands[operand], axis) == 1) repeated |= tsm_axis_bit(axis);
    }
    return tsm_sum(graph, dy, repeated);
}

static tsm_value gradient_slice(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value x = y->operands[operand];
    if (y->count < x->count) return tsm_update(graph, tsm_zero_gradient(graph, x), dy, y->section);
    return tsm_slice(graph, dy, y->section, x->shape); /* A reversal undoes itself. */
}

static void gradient_concat(tsm_graph *graph, tsm_value y, const tsm_value *dys, const bool *wanted,
                            tsm_value *gradients) {
    int64_t start = 0;
    for (int i = 0; i < y->operand_count; i++) {
        int64_t extent = tsm_extent(y->operands[i], (int)y->axis);
        if (wanted[i]) gradients[i] = tsm_slice_axis(graph, *dys, (int)y->axis, start, 1, extent);
        start += extent;
    }
}

static tsm_value gradient_update(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value patch = y->operands[1];
    if (operand == 1) return tsm_slice(graph, dy, y->section, patch->shape);
    return tsm_update(graph, dy, tsm_zero_gradient(graph, patch), y->section);
}

/* ---- Indexing ---- */

/* At a scatter's or a gather's own indices and axis. */
static tsm_value take(tsm_graph *graph, tsm_value y, tsm_value from) {
    return tsm_gather(graph, from, y->operands[1], (int)y->axis);
}

static tsm_value put(tsm_graph *graph, tsm_value y, tsm_value into, tsm_value updates,
                     tsm_primitive combine) {
    return tsm_scatter(graph, into, y->operands[1], updates, (int)y->axis, combine);
}

static tsm_value gradient_gather(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return put(graph, y, tsm_zero_gradient(graph, y->operands[operand]), dy, TSM_OP_ADD);
}

/* Of several updates to one place, only the last has any effect. */
static tsm_value gradient_replace(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value indices = y->operands[1], updates = y->operands[2];
    if (operand == 0) return put(graph, y, dy, tsm_zero_gradient(graph, updates), TSM_REPLACE);
    if (indices->count == 1) return take(graph, y, dy);
    tsm_value turns = tsm_iota(graph, indices->count);
    tsm_value last = tsm_full(graph, TSM_INT64, TSM_SHAPE(tsm_extent(y, (int)y->axis)), 0);
    last = tsm_scatter(graph, last, indices, turns, 0, TSM_REPLACE);
    tsm_value is_lost = tsm_less(graph, turns, tsm_gather(graph, last, indices, 0));
    is_lost = tsm_unsqueeze(graph, is_lost, tsm_all_axes(tsm_rank(y)) ^ tsm_axis_bit((int)y->axis));
    return tsm_fill_where(graph, is_lost, take(graph, y, dy), 0);
}

/* Ties share evenly. */
static tsm_value gradient_compete(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value stays = tsm_cast(graph, tsm_is_peak(graph, y->operands[0], y), y->dtype);
    tsm_value wins = tsm_is_peak(graph, y->operands[2], take(graph, y, y));
    wins = tsm_cast(graph, wins, y->dtype);
    tsm_value share = tsm_divide(graph, dy, put(graph, y, stays, wins, TSM_OP_ADD));
    return operand == 0 ? tsm_multiply(graph, share, stays)
                        : tsm_multiply(graph, take(graph, y, share), wins);
}

/* For each update, the product of the others that go to its place. Zeros are set apart, since they
 * cannot be divided out. A lone one is kept as a factor, for the sake of its own gradient. */
static tsm_value product_of_rivals(tsm_graph *graph, tsm_value y) {
    tsm_value updates = y->operands[2], is_zero = tsm_is_exactly(graph, updates, 0);
    tsm_value none = tsm_zero_gradient(graph, y), ones = tsm_full(graph, y->dtype, y->shape, 1);
    tsm_value factors = tsm_fill_where(graph, is_zero, updates, 1);
    tsm_value product = take(graph, y, put(graph, y, ones, factors, TSM_OP_MULTIPLY));
    product = tsm_divide(graph, product, factors);

    tsm_value own = tsm_cast(graph, is_zero, y->dtype), zeros = tsm_multiply(graph, own, updates);
    tsm_value count =
        tsm_subtract(graph, take(graph, y, put(graph, y, none, own, TSM_OP_ADD)), own);
    tsm_value lone = take(graph, y, put(graph, y, none, zeros, TSM_OP_ADD));
    lone = tsm_subtract(graph, lone, zeros);
    lone = tsm_fill_where(graph, tsm_is_above(graph, count, 1), lone, 0);
    lone = tsm_fill_where(graph, tsm_is_exactly(graph, count, 0), lone, 1);
    return tsm_multiply(graph, product, lone);
}

static tsm_value gradient_scale(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    if (operand == 0) return put(graph, y, dy, y->operands[2], TSM_OP_MULTIPLY);
    tsm_value outer = take(graph, y, tsm_multiply(graph, dy, y->operands[0]));
    return tsm_multiply(graph, outer, product_of_rivals(graph, y));
}

static tsm_value gradient_scatter(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    switch (y->combine) {
    case TSM_OP_ADD: return operand == 0 ? dy : take(graph, y, dy);
    case TSM_OP_MULTIPLY: return gradient_scale(graph, y, dy, operand);
    case TSM_REPLACE: return gradient_replace(graph, y, dy, operand);
    default: return gradient_compete(graph, y, dy, operand);
    }
}

const tsm_derivatives tsm_movement_derivatives = {
    [TSM_OP_RESHAPE] = {gradient_reshape},
    [TSM_OP_TRANSPOSE] = {gradient_transpose},
    [TSM_OP_BROADCAST] = {gradient_broadcast},
    [TSM_OP_SLICE] = {gradient_slice, .flags = TSM_PICKS},
    [TSM_OP_CONCAT] = {.joint_rule = gradient_concat},
    [TSM_OP_UPDATE] = {gradient_update, .flags = TSM_PICKS},
    [TSM_OP_GATHER] = {gradient_gather, .flags = TSM_PICKS},
    [TSM_OP_SCATTER] = {gradient_scatter, .flags = TSM_PICKS},
};
