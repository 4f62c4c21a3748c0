#include "plan/view.h"

static void set_dense_strides(int64_t *strides, const tsm_shape *shape) {
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape->extents[axis];
    }
}

void tsm_dense_view(tsm_view *view, tsm_value x) {
    view->base = x;
    view->offset = 0;
    set_dense_strides(view->strides, x->shape);
}

void tsm_find_runs(tsm_runs *runs, const tsm_shape *shape, const int64_t *strides) {
    runs->rank = 0;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t extent = shape->extents[axis];
        if (extent == 1) continue;
        int last = runs->rank - 1;
        if (last >= 0 && runs->strides[last] == strides[axis] * extent) {
            runs->extents[last] *= extent;
        } else {
            runs->extents[last = runs->rank++] = extent;
        }
        runs->strides[last] = strides[axis];
    }
}

bool tsm_is_dense_view(const tsm_view *view, const tsm_shape *shape) {
    tsm_runs runs;
    tsm_find_runs(&runs, shape, view->strides);
    return runs.rank == 0 || (runs.rank == 1 && runs.strides[0] == 1);
}

/* Strides can express a reshape if each new axis lies within one run. */
static bool reshape_view(tsm_view *view, const tsm_shape *from, const tsm_shape *to) {
    tsm_runs runs;
    tsm_find_runs(&runs, from, view->strides);
    int run = runs.rank - 1;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        int64_t extent = to->extents[axis];
        view->strides[axis] = 0;
        if (extent == 1) continue;
        if (run < 0 || runs.extents[run] % extent) return false;
        view->strides[axis] = runs.strides[run];
        runs.strides[run] *= extent;
        runs.extents[run] /= extent;
        run -= runs.extents[run] == 1;
    }
    return true;
}

void tsm_section_view(tsm_view *view, int rank, const tsm_section *section) {
    for (int axis = 0; axis < rank; axis++) {
        view->offset += section->start[axis] * view->strides[axis];
        view->strides[axis] *= section->step[axis];
    }
}

void tsm_move_view(tsm_view *view, tsm_value movement) {
    tsm_value operand = movement->operands[0];
    int rank = tsm_rank(movement);
    if (movement->primitive == TSM_OP_SLICE) {
        tsm_section_view(view, rank, movement->section);
    } else if (movement->primitive == TSM_OP_BROADCAST) {
        for (int axis = 0; axis < rank; axis++) {
            if (operand->shape->extents[axis] == 1) view->strides[axis] = 0;
        }
    } else if (movement->primitive == TSM_OP_TRANSPOSE) {
        const tsm_view old = *view;
        for (int axis = 0; axis < rank; axis++) {
            view->strides[axis] = old.strides[movement->permutation->source[axis]];
        }
    } else if (!reshape_view(view, operand->shape, movement->shape)) {
        tsm_dense_view(view, movement);
        view->base = operand;
    }
}
