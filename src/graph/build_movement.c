/* The builders of movement and indexing. Movement that changes nothing gives its operand. */
#include <string.h>

#include "graph/build.h"

static bool is_same_shape(const tsm_shape *a, const tsm_shape *b) {
    if (a->rank != b->rank) return false;
    for (int axis = 0; axis < a->rank; axis++) {
        if (a->extents[axis] != b->extents[axis]) return false;
    }
    return true;
}

static bool check_rank(tsm_graph *graph, int rank) {
    if (rank >= 0 && rank <= TSM_MAX_RANK) return true;
    tsm_fail(graph, TSM_UNSUPPORTED, "a tensor would have %d axes; the limit is %d", rank,
             TSM_MAX_RANK);
    return false;
}

static bool check_axis(tsm_graph *graph, tsm_value x, int axis) {
    if (axis >= 0 && axis < tsm_rank(x)) return true;
    tsm_fail(graph, TSM_INVALID_MODEL, "%s has no axis %d", tsm_type_of(x).text, axis);
    return false;
}

tsm_value tsm_reshape(tsm_graph *graph, tsm_value x, const tsm_shape *shape) {
    if (!check_rank(graph, shape->rank)) return TSM_POISON;
    if (is_same_shape(x->shape, shape)) return x;
    if (x->primitive == TSM_OP_RESHAPE &&
        tsm_checked_count(shape->rank, shape->extents) == x->count) {
        return tsm_reshape(graph, x->operands[0], shape);
    }
    return tsm_emit(graph,
                    (tsm_node){TSM_OP_RESHAPE, .shape = shape, .operands = &x, .operand_count = 1});
}

tsm_value tsm_transpose(tsm_graph *graph, tsm_value x, tsm_permutation permutation) {
    int rank = tsm_rank(x), fixed = 0;
    while (fixed < rank && permutation.source[fixed] == fixed) fixed++;
    if (fixed == rank) return x;
    memset(permutation.source + rank, 0, (size_t)(TSM_MAX_RANK - rank));
    return tsm_emit(graph, (tsm_node){TSM_OP_TRANSPOSE, .operands = &x, .operand_count = 1,
                                      .permutation = &permutation});
}

tsm_value tsm_move_axis(tsm_graph *graph, tsm_value x, int from, int to) {
    if (!check_axis(graph, x, from) || !check_axis(graph, x, to)) return TSM_POISON;
    tsm_permutation permutation = {0};
    for (int axis = 0, next = 0; axis < tsm_rank(x); axis++) {
        next += next == from;
        permutation.source[axis] = (uint8_t)(axis == to ? from : next++);
    }
    return tsm_transpose(graph, x, permutation);
}

tsm_value tsm_squeeze(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    tsm_shape shape = {0};
    for (int axis = 0; axis < tsm_rank(x); axis++) {
        if (!tsm_has_axis(axes, axis)) {
            shape.extents[shape.rank++] = tsm_extent(x, axis);
        } else if (tsm_extent(x, axis) != 1) {
            return tsm_fail(graph, TSM_INVALID_MODEL,
                            "axis %d of %s cannot be removed, as its extent is not 1", axis,
                            tsm_type_of(x).text);
        }
    }
    return tsm_reshape(graph, x, &shape);
}

tsm_value tsm_unsqueeze(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    tsm_shape shape = {.rank = tsm_rank(x) + __builtin_popcountll(axes)};
    if (!check_rank(graph, shape.rank)) return TSM_POISON;
    if (axes & ~tsm_all_axes(shape.rank)) {
        return tsm_fail(graph, TSM_INVALID_MODEL, "a new axis of %s lies beyond the result's %d",
                        tsm_type_of(x).text, shape.rank);
    }
    for (int axis = 0, old = 0; axis < shape.rank; axis++) {
        shape.extents[axis] = tsm_has_axis(axes, axis) ? 1 : tsm_extent(x, old++);
    }
    return tsm_reshape(graph, x, &shape);
}

tsm_value tsm_broadcast(tsm_graph *graph, tsm_value x, const tsm_shape *shape) {
    if (!check_rank(graph, shape->rank)) return TSM_POISON;
    if (shape->rank > tsm_rank(x)) {
        tsm_axes added = tsm_all_axes(shape->rank - tsm_rank(x));
        /* Reshaping inside an earlier broadcast keeps a repeated scalar recognisable. */
        if (x->primitive == TSM_OP_BROADCAST) {
            tsm_shape widened = {.rank = shape->rank};
            for (int axis = 0; axis < shape->rank; axis++) {
                widened.extents[axis] = tsm_extent(x, axis - shape->rank);
            }
            x = tsm_broadcast(graph, tsm_unsqueeze(graph, x->operands[0], added), &widened);
        } else {
            x = tsm_unsqueeze(graph, x, added);
        }
    }
    if (is_same_shape(x->shape, shape)) return x;
    return tsm_emit(
        graph, (tsm_node){TSM_OP_BROADCAST, .shape = shape, .operands = &x, .operand_count = 1});
}

bool tsm_join_shapes(tsm_shape *shape, const tsm_shape *other) {
    tsm_shape joined = shape->rank >= other->rank ? *shape : *other;
    const tsm_shape *shorter = shape->rank >= other->rank ? other : shape;
    int64_t *extents = joined.extents + joined.rank - shorter->rank;
    for (int axis = 0; axis < shorter->rank; axis++) {
        int64_t extent = shorter->extents[axis];
        if (extents[axis] == 1) extents[axis] = extent;
        if (extent != 1 && extent != extents[axis]) return false;
    }
    *shape = joined;
    return true;
}

/* Writes one spelling of the section, so that equal ones compare equal. True if it is all of `x`.
 */
static bool normalize_section(tsm_section *normal, const tsm_section *section, tsm_value x,
                              const tsm_shape *part) {
    bool is_whole = is_same_shape(x->shape, part);
    *normal = (tsm_section){0};
    for (int axis = 0; axis < tsm_rank(x) && axis < part->rank; axis++) {
        normal->start[axis] = part->extents[axis] > 0 ? section->start[axis] : 0;
        normal->step[axis] = part->extents[axis] > 1 ? section->step[axis] : 1;
        is_whole = is_whole && normal->start[axis] == 0 && normal->step[axis] == 1;
    }
    return is_whole;
}

tsm_value tsm_slice(tsm_graph *graph, tsm_value x, const tsm_section *section,
                    const tsm_shape *shape) {
    tsm_section normal;
    if (normalize_section(&normal, section, x, shape)) return x;
    return tsm_emit(graph, (tsm_node){TSM_OP_SLICE, .shape = shape, .operands = &x,
                                      .operand_count = 1, .section = &normal});
}

static tsm_section whole_section(void) {
    tsm_section section = {0};
    for (int axis = 0; axis < TSM_MAX_RANK; axis++) section.step[axis] = 1;
    return section;
}

tsm_value tsm_slice_axis(tsm_graph *graph, tsm_value x, int axis, int64_t start, int64_t step,
                         int64_t extent) {
    if (!check_axis(graph, x, axis)) return TSM_POISON;
    tsm_section section = whole_section();
    tsm_shape shape = *x->shape;
    section.start[axis] = start;
    section.step[axis] = step;
    shape.extents[axis] = extent;
    return tsm_slice(graph, x, &section, &shape);
}

tsm_value tsm_update(tsm_graph *graph, tsm_value x, tsm_value patch, const tsm_section *section) {
    tsm_section normal;
    if (normalize_section(&normal, section, x, patch->shape) && x->dtype == patch->dtype) {
        return patch;
    }
    tsm_value operands[] = {x, patch};
    return tsm_emit(graph, (tsm_node){TSM_OP_UPDATE, .operands = operands, .operand_count = 2,
                                      .section = &normal});
}

tsm_value tsm_concat(tsm_graph *graph, const tsm_value *parts, int count, int axis) {
    if (count == 1) return check_axis(graph, parts[0], axis) ? parts[0] : TSM_POISON;
    return tsm_emit(
        graph, (tsm_node){TSM_OP_CONCAT, .operands = parts, .operand_count = count, .axis = axis});
}

tsm_value tsm_pad(tsm_graph *graph, tsm_value x, tsm_value fill, const int64_t *before,
                  const int64_t *after) {
    tsm_section kept = whole_section(), placed = whole_section();
    tsm_shape inner = *x->shape, outer = *x->shape;
    for (int axis = 0; axis < tsm_rank(x); axis++) {
        int64_t low = tsm_clamp(before[axis], -2 * TSM_MAX_COUNT, 2 * TSM_MAX_COUNT);
        int64_t high = tsm_clamp(after[axis], -2 * TSM_MAX_COUNT, 2 * TSM_MAX_COUNT);
        kept.start[axis] = tsm_max(-low, 0);
        placed.start[axis] = tsm_max(low, 0);
        inner.extents[axis] = tsm_max(inner.extents[axis] + tsm_min(low, 0) + tsm_min(high, 0), 0);
        outer.extents[axis] += low + high;
    }
    tsm_value patch = tsm_slice(graph, x, &kept, &inner);
    return tsm_update(graph, tsm_broadcast(graph, fill, &outer), patch, &placed);
}

/* A single known index is a slice, which is free. */
static tsm_value pick(tsm_graph *graph, tsm_value x, tsm_value indices, int axis) {
    if (indices->primitive == TSM_OP_LITERAL && indices->count == 1 &&
        indices->dtype == TSM_INT64 && tsm_extent(x, axis) > 0) {
        int64_t index = tsm_load_integer(TSM_INT64, indices->data, 0);
        return tsm_slice_axis(graph, x, axis, tsm_clamp(index, 0, tsm_extent(x, axis) - 1), 1, 1);
    }
    tsm_value operands[] = {x, tsm_reshape(graph, indices, TSM_SHAPE(indices->count))};
    return tsm_emit(
        graph, (tsm_node){TSM_OP_GATHER, .operands = operands, .operand_count = 2, .axis = axis});
}

tsm_value tsm_gather(tsm_graph *graph, tsm_value x, tsm_value indices, int axis) {
    int added = tsm_rank(indices);
    tsm_shape shape = {.rank = tsm_rank(x) - 1 + added};
    if (!check_axis(graph, x, axis) || !check_rank(graph, shape.rank)) return TSM_POISON;
    for (int i = 0; i < shape.rank; i++) {
        shape.extents[i] = i < axis           ? tsm_extent(x, i)
                           : i < axis + added ? tsm_extent(indices, i - axis)
                                              : tsm_extent(x, i - added + 1);
    }
    return tsm_reshape(graph, pick(graph, x, indices, axis), &shape);
}

tsm_value tsm_scatter(tsm_graph *graph, tsm_value x, tsm_value indices, tsm_value updates, int axis,
                      tsm_primitive combine) {
    tsm_value operands[] = {x, indices, updates};
    if (combine != TSM_REPLACE && x->dtype == updates->dtype) {
        operands[0] = tsm_widen(graph, x);
        operands[2] = tsm_widen(graph, updates);
    }
    tsm_node draft = {TSM_OP_SCATTER, .operands = operands, .operand_count = 3, .combine = combine,
                      .axis = axis};
    return tsm_cast(graph, tsm_emit(graph, draft), x->dtype);
}
