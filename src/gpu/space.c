#include "gpu/space.h"

#include <stdlib.h>

enum { GROUP_SIZE = 256, FEWEST_LANES = 16, WARP = 32, ELEMENTS_OF_LANE = 4 };

static void swap_axes(tsm_gpu_space *space, const tsm_nest *nest, int a, int b) {
    for (int i = -1; i < nest->accesses.count; i++) {
        int64_t *entries = i < 0 ? space->extents : space->walks[i].strides, kept = entries[a];
        entries[a] = entries[b];
        entries[b] = kept;
    }
}

/* The axes are put in the order of the store's memory. */
static void list_axes(tsm_gpu_space *space, const tsm_nest *nest, int reduced) {
    const int64_t *store = space->walks[0].strides;
    for (int axis = 0; axis < nest->rank; axis++) {
        if (axis == reduced || nest->extents[axis] == 1) continue;
        int added = space->rank++;
        space->extents[added] = nest->extents[axis];
        for (int i = 0; i < nest->accesses.count; i++)
            space->walks[i].strides[added] = nest->accesses.items[i].strides[axis];
        for (; reduced < 0 && added && llabs(store[added - 1]) < llabs(store[added]); added--)
            swap_axes(space, nest, added - 1, added);
    }
    if (!space->rank) space->extents[space->rank++] = 1;
}

/* Each axis costs a work-item a division. */
static void merge_axes(tsm_gpu_space *space, const tsm_nest *nest) {
    for (int axis = space->rank - 2; axis >= 0; axis--) {
        bool continues = true;
        for (int i = 0; i < nest->accesses.count; i++) {
            const int64_t *strides = space->walks[i].strides;
            continues &= strides[axis] == strides[axis + 1] * space->extents[axis + 1];
        }
        if (!continues) continue;
        space->extents[axis + 1] *= space->extents[axis];
        space->rank--;
        for (int next = axis; next < space->rank; next++) swap_axes(space, nest, next, next + 1);
    }
}

/* An axis along which some access is contiguous, though it is not along `across`; or -1. */
static int find_transposed(const tsm_gpu_space *space, const tsm_nest *nest, int across) {
    for (int i = 0; i < nest->accesses.count; i++) {
        const tsm_gpu_walk *walk = &space->walks[i];
        int64_t stride = across < 0 ? walk->step : walk->strides[across];
        if (!nest->accesses.items[i].buffer || llabs(stride) <= 1) continue;
        for (int axis = 0; axis < space->rank; axis++) {
            if (llabs(walk->strides[axis]) == 1 && space->extents[axis] >= 8) return axis;
        }
    }
    return -1;
}

/* One lane will do where the teams beside it read what lies beside its elements. */
static int choose_lanes(const tsm_gpu_space *space, const tsm_nest *nest, int group_size) {
    int64_t width = tsm_min(space->length, nest->chunk);
    if (nest->kind != TSM_NEST_ROWS || width <= FEWEST_LANES / 2 || group_size < FEWEST_LANES ||
        (width <= TSM_COLUMN_CHUNK && find_transposed(space, nest, -1) == space->rank - 1)) {
        return 1;
    }
    int64_t wanted = tsm_max(tsm_min(width, WARP), width / ELEMENTS_OF_LANE);
    int lanes = FEWEST_LANES;
    while (lanes < wanted && lanes < group_size) lanes *= 2;
    return lanes;
}

static bool needs_wide_positions(const tsm_gpu_space *space, const tsm_nest *nest) {
    const double limit = INT32_MAX - 2 * TSM_ROW_CHUNK;
    bool is_wide = (double)space->grid.groups * space->grid.group_size > limit ||
                   (double)space->length > limit;
    for (int i = 0; i < nest->accesses.count; i++) {
        const tsm_gpu_walk *walk = &space->walks[i];
        double reach = (double)llabs(walk->step) * (double)space->length;
        for (int axis = 0; axis < space->rank; axis++)
            reach += (double)llabs(walk->strides[axis]) * (double)space->extents[axis];
        is_wide |= reach > limit;
    }
    return is_wide;
}

void tsm_gpu_share_nest(tsm_gpu_space *space, tsm_arena *arena, const tsm_gpu_facts *facts,
                        const tsm_nest *nest) {
    int reduced = nest->kind == TSM_NEST_MAP ? -1 : nest->rank - 1 - (nest->kind != TSM_NEST_ROWS);
    int group_size = GROUP_SIZE;
    while (group_size > facts->largest_group && group_size > 1) group_size /= 2;
    *space = (tsm_gpu_space){.walks = TSM_NEW(arena, tsm_gpu_walk, nest->accesses.count)};
    list_axes(space, nest, reduced);
    merge_axes(space, nest);
    space->teams = 1;
    if (reduced >= 0) {
        space->length = nest->extents[reduced];
        space->teams = tsm_divide_up(space->length, nest->chunk);
        for (int i = 0; i < nest->accesses.count; i++)
            space->walks[i].step = nest->accesses.items[i].strides[reduced];
    }
    for (int axis = 0; axis < space->rank; axis++) space->teams *= space->extents[axis];
    space->lanes = choose_lanes(space, nest, group_size);
    space->grid =
        (tsm_gpu_grid){tsm_divide_up(space->teams * space->lanes, group_size), group_size};

    int last = space->rank - 1, rows = find_transposed(space, nest, last);
    space->is_tiled = reduced < 0 && rows >= 0 && group_size > TSM_GPU_TILE_COLUMNS &&
                      space->extents[last] >= TSM_GPU_TILE_COLUMNS / 2;
    if (space->is_tiled) {
        swap_axes(space, nest, rows, last - 1);
        int64_t height = space->extents[last - 1], width = space->extents[last];
        space->grid.groups = space->teams / height / width *
                             tsm_divide_up(height, group_size / TSM_GPU_TILE_COLUMNS) *
                             tsm_divide_up(width, TSM_GPU_TILE_COLUMNS);
    }
    space->is_wide = needs_wide_positions(space, nest);
}
