/* An update that cannot work in place starts with a copy of its tensor, or with a fill. Most of
 * that may be overwritten at once, as the interior of a stencil's grid is. Such a step is replaced
 * by one for each slab of the border around the update's window. */
#include "plan/planner.h"

/* Below this, more steps would cost more than the copy. */
enum { FEWEST_ELEMENTS = 8192 };

/* Whether the step copies or fills a whole buffer, at least three quarters of it in vain. */
static bool is_mostly_overwritten(const tsm_step *step) {
    const tsm_nest *nest = step->nest;
    tsm_value update = step->update;
    if (!update || step->kernel || !tsm_nest_copies(nest) ||
        tsm_nest_columns(nest) != update->count || update->count < FEWEST_ELEMENTS ||
        update->operands[1]->count < update->count / 4 * 3) {
        return false;
    }
    for (int axis = 0; axis < tsm_rank(update); axis++) {
        if (update->section->step[axis] != 1) return false;
    }
    return true;
}

/* The same work on `shape` elements of the tensor from `offset` on. The nest has one row. */
static tsm_nest *on_slab(tsm_arena *arena, const tsm_nest *whole, const tsm_view *dense,
                         const tsm_shape *shape, int64_t offset) {
    tsm_runs runs;
    tsm_find_runs(&runs, shape, dense->strides);
    tsm_nest *nest = TSM_NEW(arena, tsm_nest, 1);
    nest->rank = (int)tsm_max(runs.rank, 2);
    int first = nest->rank - runs.rank;
    for (int axis = 0; axis < nest->rank; axis++) {
        nest->extents[axis] = axis < first ? 1 : runs.extents[axis - first];
    }
    for (int i = 0; i < whole->accesses.count; i++) {
        tsm_access access = whole->accesses.items[i];
        int64_t unit = access.strides[whole->rank - 1];
        access.offset += offset * unit;
        access.strides = TSM_NEW(arena, int64_t, nest->rank);
        for (int run = 0; run < runs.rank; run++) {
            access.strides[first + run] = runs.strides[run] * unit;
        }
        TSM_APPEND(arena, &nest->accesses, access);
    }
    for (int i = 0; i < whole->instructions.count; i++) {
        TSM_APPEND(arena, &nest->instructions, whole->instructions.items[i]);
    }
    tsm_find_variation(nest);
    return nest;
}

/* Each axis has a slab before the window and one after it, within the window on earlier axes. */
static void append_slabs(tsm_planner *planner, const tsm_step *step) {
    tsm_value update = step->update;
    tsm_view dense;
    tsm_dense_view(&dense, update);
    tsm_shape shape = *update->shape;
    int64_t offset = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t start = update->section->start[axis],
                inside = tsm_extent(update->operands[1], axis);
        int64_t starts[] = {0, start + inside}, ends[] = {start, tsm_extent(update, axis)};
        for (int side = 0; side < 2; side++) {
            shape.extents[axis] = ends[side] - starts[side];
            if (!shape.extents[axis]) continue;
            int64_t first = offset + starts[side] * dense.strides[axis];
            tsm_nest *nest = on_slab(planner->arena, step->nest, &dense, &shape, first);
            TSM_APPEND(planner->arena, &planner->plan->steps, (tsm_step){step->node, nest});
        }
        shape.extents[axis] = inside;
        offset += start * dense.strides[axis];
    }
}

void tsm_trim_to_borders(tsm_planner *planner) {
    tsm_plan *plan = planner->plan;
    int first = 0;
    while (first < plan->steps.count && !is_mostly_overwritten(&plan->steps.items[first])) first++;
    if (first == plan->steps.count) return;
    int count = plan->steps.count - first;
    const tsm_step *rest =
        tsm_arena_copy(planner->arena, plan->steps.items + first, (size_t)count * sizeof *rest);
    plan->steps.count = first;
    for (int i = 0; i < count; i++) {
        if (is_mostly_overwritten(&rest[i])) {
            append_slabs(planner, &rest[i]);
        } else {
            TSM_APPEND(planner->arena, &plan->steps, rest[i]);
        }
    }
}
