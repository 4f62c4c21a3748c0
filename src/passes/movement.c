/* Rules that merge movement, and that move broadcasts outwards, so that work is done before its
 * result is repeated. With the layout rules they bring a chain of movement, as far as its reshapes
 * allow, to the form broadcast(transpose(reshapes and slices)). All are exact. */
#include "passes/axes.h"
#include "passes/rewrite.h"

static tsm_value merge_reshapes(tsm_graph *graph, tsm_value outer) {
    tsm_value inner = outer->operands[0];
    if (inner->primitive != TSM_OP_RESHAPE) return outer;
    return tsm_reshape(graph, inner, outer->shape);
}

static tsm_value merge_transposes(tsm_graph *graph, tsm_value outer) {
    if (outer->operands[0]->primitive != TSM_OP_TRANSPOSE) return outer;
    return tsm_retranspose(graph, outer->operands[0], outer->permutation);
}

/* Anywhere else, a transpose that moves no element stays one, so that it cancels like the rest. */
static tsm_value merge_transpose_into_reshape(tsm_graph *graph, tsm_value outer) {
    tsm_value inner = outer->operands[0];
    if (inner->primitive != TSM_OP_RESHAPE || !tsm_keeps_order(inner->shape, outer->permutation)) {
        return outer;
    }
    return tsm_reshape(graph, inner, outer->shape);
}

static tsm_value merge_slices(tsm_graph *graph, tsm_value outer) {
    tsm_value inner = outer->operands[0];
    if (inner->primitive != TSM_OP_SLICE) return outer;
    tsm_section merged = *inner->section;
    for (int axis = 0; axis < tsm_rank(outer); axis++) {
        merged.start[axis] += outer->section->start[axis] * merged.step[axis];
        merged.step[axis] *= outer->section->step[axis];
    }
    return tsm_slice(graph, inner->operands[0], &merged, outer->shape);
}

static tsm_value merge_broadcasts(tsm_graph *graph, tsm_value outer) {
    tsm_value inner = outer->operands[0];
    if (inner->primitive != TSM_OP_BROADCAST) return outer;
    return tsm_broadcast(graph, inner->operands[0], outer->shape);
}

/* ---- Broadcasts go last ---- */

/* The axes along which `x` is known to repeat itself. */
static tsm_axes repeated_axes(tsm_value x) {
    tsm_axes axes = 0;
    for (int axis = 0; x->primitive == TSM_OP_BROADCAST && axis < tsm_rank(x); axis++) {
        if (tsm_extent(x, axis) != tsm_extent(x->operands[0], axis)) axes |= tsm_axis_bit(axis);
    }
    return axes;
}

static tsm_shape without_repeats(const tsm_shape *shape, tsm_axes axes) {
    tsm_shape once = *shape;
    for (int axis = 0; axis < once.rank; axis++) {
        if (tsm_has_axis(axes, axis)) once.extents[axis] = 1;
    }
    return once;
}

static tsm_value transpose_before_broadcast(tsm_graph *graph, tsm_value outer) {
    tsm_value inner = outer->operands[0];
    if (inner->primitive != TSM_OP_BROADCAST) return outer;
    tsm_value moved = tsm_retranspose(graph, inner->operands[0], outer->permutation);
    return tsm_broadcast(graph, moved, outer->shape);
}

static tsm_value slice_before_broadcast(tsm_graph *graph, tsm_value outer) {
    tsm_axes repeated = repeated_axes(outer->operands[0]);
    if (!repeated) return outer;
    tsm_shape shape = without_repeats(outer->shape, repeated);
    tsm_section section = *outer->section;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (tsm_has_axis(repeated, axis)) section.start[axis] = 0;
    }
    tsm_value part = tsm_slice(graph, outer->operands[0]->operands[0], &section, &shape);
    return tsm_broadcast(graph, part, outer->shape);
}

/* Possible unless the reshape mixes an axis that repeats with one that does not. */
static tsm_value reshape_before_broadcast(tsm_graph *graph, tsm_value outer) {
    tsm_value inner = outer->operands[0];
    tsm_axes repeated = repeated_axes(inner), runs[TSM_MAX_RANK];
    if (!repeated) return outer;
    tsm_pair_runs(inner->shape, outer->shape, runs);
    tsm_shape shape = *outer->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (!(runs[axis] & repeated)) continue;
        if (runs[axis] & ~repeated) return outer;
        shape.extents[axis] = 1;
    }
    return tsm_broadcast(graph, tsm_reshape(graph, inner->operands[0], &shape), outer->shape);
}

static tsm_value compute_before_broadcast(tsm_graph *graph, tsm_value node) {
    tsm_axes repeated = repeated_axes(node->operands[0]);
    for (int i = 1; repeated && i < node->operand_count; i++) {
        repeated &= repeated_axes(node->operands[i]);
    }
    if (!repeated) return node;
    tsm_shape shape = without_repeats(node->shape, repeated);
    tsm_value operands[3];
    for (int i = 0; i < node->operand_count; i++) {
        operands[i] = tsm_broadcast(graph, node->operands[i]->operands[0], &shape);
    }
    return tsm_broadcast(graph, tsm_emit_like(graph, node, operands), node->shape);
}

const tsm_rule tsm_movement_rules[] = {
    {"merge_reshapes", TSM_OP_RESHAPE, merge_reshapes},
    {"merge_transposes", TSM_OP_TRANSPOSE, merge_transposes},
    {"merge_transpose_into_reshape", TSM_OP_TRANSPOSE, merge_transpose_into_reshape},
    {"merge_slices", TSM_OP_SLICE, merge_slices},
    {"merge_broadcasts", TSM_OP_BROADCAST, merge_broadcasts},
    {"transpose_before_broadcast", TSM_OP_TRANSPOSE, transpose_before_broadcast},
    {"slice_before_broadcast", TSM_OP_SLICE, slice_before_broadcast},
    {"reshape_before_broadcast", TSM_OP_RESHAPE, reshape_before_broadcast},
    {"compute_before_broadcast", TSM_EACH_ELEMENTWISE, compute_before_broadcast},
    {0},
};
