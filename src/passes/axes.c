#include "passes/axes.h"

#include "graph/build.h"

tsm_permutation tsm_invert(const tsm_permutation *permutation, int rank) {
    tsm_permutation inverse = {0};
    for (int axis = 0; axis < rank; axis++) {
        inverse.source[permutation->source[axis]] = (uint8_t)axis;
    }
    return inverse;
}

tsm_permutation tsm_compose(const tsm_permutation *first, const tsm_permutation *second, int rank) {
    tsm_permutation both = {0};
    for (int axis = 0; axis < rank; axis++) both.source[axis] = first->source[second->source[axis]];
    return both;
}

tsm_shape tsm_permute_shape(const tsm_shape *shape, const tsm_permutation *permutation) {
    tsm_shape permuted = {.rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++) {
        permuted.extents[axis] = shape->extents[permutation->source[axis]];
    }
    return permuted;
}

bool tsm_keeps_order(const tsm_shape *shape, const tsm_permutation *permutation) {
    for (int axis = 0, previous = -1; axis < shape->rank; axis++) {
        int source = permutation->source[axis];
        if (shape->extents[source] == 1) continue;
        if (source < previous) return false;
        previous = source;
    }
    return true;
}

tsm_value tsm_retranspose(tsm_graph *graph, tsm_value x, const tsm_permutation *permutation) {
    if (x->primitive != TSM_OP_TRANSPOSE) return tsm_transpose(graph, x, *permutation);
    return tsm_transpose(graph, x->operands[0],
                         tsm_compose(x->permutation, permutation, tsm_rank(x)));
}

void tsm_pair_runs(const tsm_shape *from, const tsm_shape *to, tsm_axes *runs) {
    int64_t from_count = 1, to_count = 1;
    tsm_axes run = 0;
    for (int axis = 0, first = 0, taken = 0; axis < to->rank; axis++) {
        to_count *= to->extents[axis];
        for (; from_count < to_count; taken++) {
            from_count *= from->extents[taken];
            if (from->extents[taken] > 1) run |= tsm_axis_bit(taken);
        }
        if (from_count != to_count) continue;
        for (; first <= axis; first++) runs[first] = to->extents[first] > 1 ? run : 0;
        run = 0;
    }
}
