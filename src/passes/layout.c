/* Rules that sink a transpose below the node that reads it, until it meets its inverse. That is how
 * the transposes around convolutions and pools cancel, and a network stays channels-last inside.
 *
 * Each rule replaces a node by one that does the same work in another order, so none duplicates
 * work, and all are exact but for the order of a reduction, which is open anyway. They end: the new
 * node reads the transpose's own operand, which is no transpose, no broadcast and no constant, and
 * so vetoes the way back (see find_leader). */
#include "passes/axes.h"
#include "passes/rewrite.h"

/* ---- Deciding ---- */

/* Sinking is only a guess at what pays, so a short search is enough. */
enum { SEARCHED_NODES = 32 };

static bool search_for_window(tsm_value x, int *budget) {
    if (x->primitive == TSM_OP_CONVOLUTION || x->primitive == TSM_OP_POOL ||
        x->primitive == TSM_OP_UNPOOL) {
        return true;
    }
    bool keeps_axes = tsm_is(x, TSM_ELEMENTWISE) || x->primitive == TSM_OP_SLICE ||
                      x->primitive == TSM_OP_CONCAT || x->primitive == TSM_OP_UPDATE ||
                      x->primitive == TSM_OP_GATHER || x->primitive == TSM_OP_REDUCE;
    if (!keeps_axes || x->is_constant) return false;
    /* The newer of two operands is the nearer to a convolution: a branch, not its shortcut. */
    int last = x->operand_count - 1;
    bool is_backwards = x->operands[last]->id > x->operands[0]->id;
    for (int i = 0; i <= last && --*budget >= 0; i++) {
        if (search_for_window(x->operands[is_backwards ? last - i : i], budget)) return true;
    }
    return false;
}

/* Whether `x`, apart from a last transpose, has the axes of a convolution's or a pool's result. */
static bool is_channels_last(tsm_value x) {
    int budget = SEARCHED_NODES;
    return search_for_window(x->primitive == TSM_OP_TRANSPOSE ? x->operands[0] : x, &budget);
}

/* Whether undoing a transpose by `inverse` leaves `x` as cheap to read as it was. */
static bool follows(tsm_value x, const tsm_permutation *inverse) {
    if (x->is_constant || x->primitive == TSM_OP_BROADCAST) return true;
    if (x->primitive != TSM_OP_TRANSPOSE) return false;
    tsm_permutation left = tsm_compose(x->permutation, inverse, tsm_rank(x));
    return tsm_keeps_order(x->operands[0]->shape, &left);
}

/* The transpose to sink, among the node's first `count` operands, or NULL. The others must follow
 * it. A channels-last one overrules those that are not, since the next convolution would transpose
 * them anyway; but not in an update, which could then no longer work in place. */
static tsm_value find_leader(tsm_value node, int count) {
    tsm_value leader = NULL;
    for (int i = 0; i < count; i++) {
        tsm_value x = node->operands[i];
        if (x->primitive != TSM_OP_TRANSPOSE || x->is_constant) continue;
        if (!leader || x->count > leader->count) leader = x;
    }
    if (!leader) return NULL;
    tsm_permutation inverse = tsm_invert(leader->permutation, tsm_rank(leader));
    for (int i = 0; i < count; i++) {
        tsm_value x = node->operands[i];
        if (follows(x, &inverse)) continue;
        if (node->primitive == TSM_OP_UPDATE || !is_channels_last(leader) || is_channels_last(x)) {
            return NULL;
        }
    }
    return leader;
}

/* ---- Sinking ---- */

/* Emits `draft` on its first `count` operands with the leader's transpose undone, and redoes it. */
static tsm_value emit_below(tsm_graph *graph, tsm_node draft, tsm_value leader, int count) {
    tsm_value *operands = TSM_GRAPH_NEW(graph, tsm_value, draft.operand_count);
    if (!operands) return TSM_POISON;
    tsm_permutation inverse = tsm_invert(leader->permutation, tsm_rank(leader));
    for (int i = 0; i < draft.operand_count; i++) {
        tsm_value x = draft.operands[i];
        operands[i] = i < count ? tsm_retranspose(graph, x, &inverse) : x;
    }
    draft.operands = operands;
    return tsm_transpose(graph, tsm_emit(graph, draft), *leader->permutation);
}

static tsm_value sink_below_elementwise(tsm_graph *graph, tsm_value node) {
    tsm_value leader = find_leader(node, node->operand_count);
    return leader ? emit_below(graph, *node, leader, node->operand_count) : node;
}

/* A concat, or a gather, whose indices stay as they are. */
static tsm_value sink_along_axis(tsm_graph *graph, tsm_value node) {
    int count = node->primitive == TSM_OP_GATHER ? 1 : node->operand_count;
    tsm_value leader = find_leader(node, count);
    if (!leader) return node;
    tsm_node draft = *node;
    draft.axis = leader->permutation->source[node->axis];
    return emit_below(graph, draft, leader, count);
}

static tsm_value sink_below_reduce(tsm_graph *graph, tsm_value node) {
    tsm_value leader = find_leader(node, 1);
    if (!leader) return node;
    tsm_node draft = *node;
    draft.axes = 0;
    for (int axis = 0; axis < tsm_rank(node); axis++) {
        if (tsm_has_axis(node->axes, axis)) {
            draft.axes |= tsm_axis_bit(leader->permutation->source[axis]);
        }
    }
    return emit_below(graph, draft, leader, 1);
}

/* A slice or an update. */
static tsm_value sink_below_section(tsm_graph *graph, tsm_value node) {
    tsm_value leader = find_leader(node, node->operand_count);
    if (!leader) return node;
    tsm_section section = {0};
    tsm_shape shape = {.rank = tsm_rank(node)};
    for (int axis = 0; axis < shape.rank; axis++) {
        int source = leader->permutation->source[axis];
        section.start[source] = node->section->start[axis];
        section.step[source] = node->section->step[axis];
        shape.extents[source] = tsm_extent(node, axis);
    }
    tsm_node draft = *node;
    draft.section = &section;
    draft.shape = &shape;
    return emit_below(graph, draft, leader, node->operand_count);
}

/* For each axis of a reshape of `x` transposed, the axis of `x` at which its run starts; an axis of
 * extent 1 goes with the one before it. False if some run is not one in `x` too. */
static bool place_runs(const tsm_shape *x, const tsm_permutation *permutation, tsm_value reshape,
                       int *places) {
    tsm_axes runs[TSM_MAX_RANK];
    tsm_pair_runs(reshape->operands[0]->shape, reshape->shape, runs);
    for (int axis = 0, place = -1; axis < tsm_rank(reshape); axis++) {
        int previous = -1;
        for (tsm_axes left = runs[axis]; left; left &= left - 1) {
            int source = permutation->source[__builtin_ctzll(left)];
            if (previous < 0) {
                place = source;
            } else if (source < previous || tsm_shape_product(x, previous + 1, source) != 1) {
                return false;
            }
            previous = source;
        }
        places[axis] = place;
    }
    return true;
}

/* The transpose may be under a broadcast that the reshape merges, as in upsampling. */
static tsm_value sink_below_reshape(tsm_graph *graph, tsm_value node) {
    tsm_value view = node->operands[0];
    tsm_value transpose = view->primitive == TSM_OP_BROADCAST ? view->operands[0] : view;
    if (transpose->primitive != TSM_OP_TRANSPOSE) return node;
    tsm_permutation inverse = tsm_invert(transpose->permutation, tsm_rank(view));
    tsm_shape before = tsm_permute_shape(view->shape, &inverse);
    int places[TSM_MAX_RANK];
    if (!place_runs(&before, transpose->permutation, node, places)) return node;

    tsm_permutation permutation = {0};
    tsm_shape after = {.rank = tsm_rank(node)};
    for (int axis = 0; axis < after.rank; axis++) {
        int source = 0; /* A stable sort by place. */
        for (int other = 0; other < after.rank; other++) {
            source += other < axis ? places[other] <= places[axis] : places[other] < places[axis];
        }
        permutation.source[axis] = (uint8_t)source;
        after.extents[source] = tsm_extent(node, axis);
    }
    tsm_value x = tsm_broadcast(graph, transpose->operands[0], &before);
    return tsm_transpose(graph, tsm_reshape(graph, x, &after), permutation);
}

const tsm_rule tsm_layout_rules[] = {
    {"sink_below_elementwise", TSM_EACH_ELEMENTWISE, sink_below_elementwise},
    {"sink_below_concat", TSM_OP_CONCAT, sink_along_axis},
    {"sink_below_gather", TSM_OP_GATHER, sink_along_axis},
    {"sink_below_reduce", TSM_OP_REDUCE, sink_below_reduce},
    {"sink_below_slice", TSM_OP_SLICE, sink_below_section},
    {"sink_below_update", TSM_OP_UPDATE, sink_below_section},
    {"sink_below_reshape", TSM_OP_RESHAPE, sink_below_reshape},
    {0},
};
