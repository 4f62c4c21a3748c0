#include "plan/domain.h"

#include <stdlib.h>

/* A map that is `scale` times `source`, plus `offset`. */
static tsm_map *add_map(tsm_domain *domain, const tsm_map *source, int64_t scale, int64_t offset) {
    tsm_map *map = tsm_arena_allocate(domain->arena, sizeof *map);
    map->offset = source->offset * scale + offset;
    for (int axis = 0; axis < domain->rank; axis++) {
        map->strides[axis] = source->strides[axis] * scale;
    }
    map->next = domain->maps;
    return domain->maps = map;
}

const tsm_map *tsm_domain_start(tsm_domain *domain, tsm_arena *arena, int64_t count) {
    static const tsm_map in_order = {.strides = {1}};
    *domain = (tsm_domain){.arena = arena, .rank = 1, .extents = {count}};
    return add_map(domain, &in_order, count > 1, 0);
}

static void duplicate_entry(int64_t *entries, int count, int index) {
    for (int i = count; i > index; i--) entries[i] = entries[i - 1];
}

/* Makes two axes of one, the second of extent `inner`. */
static bool split_axis(tsm_domain *domain, int axis, int64_t inner) {
    if (domain->rank == TSM_MAX_RANK || domain->extents[axis] % inner) return false;
    if (domain->has_fixed_columns && axis == domain->rank - 1) return false;
    for (tsm_map *map = domain->maps; map; map = map->next) {
        duplicate_entry(map->strides, domain->rank, axis);
        map->strides[axis] *= inner;
    }
    duplicate_entry(domain->extents, domain->rank++, axis);
    domain->extents[axis] /= inner;
    domain->extents[axis + 1] = inner;
    return true;
}

/* A stride in row-major order, as a number of steps along one run. */
typedef struct {
    int run;
    int64_t steps;
} run_stride;

static bool find_run_stride(const tsm_runs *runs, int64_t stride, run_stride *found) {
    int run = runs->rank - 1;
    for (; run > 0 && llabs(stride) >= runs->extents[run]; run--) {
        if (stride % runs->extents[run]) return false;
        stride /= runs->extents[run];
    }
    *found = (run_stride){run, stride};
    return true;
}

/* Splits the domain until the map moves along just one run with each axis, and says how. */
static bool line_up(tsm_domain *domain, const tsm_map *map, const tsm_runs *runs,
                    run_stride *strides) {
    for (int axis = 0; axis < domain->rank;) {
        if (!find_run_stride(runs, map->strides[axis], &strides[axis])) return false;
        int64_t steps = llabs(strides[axis].steps), extent = runs->extents[strides[axis].run];
        if (steps * (domain->extents[axis] - 1) < extent) {
            axis++;
        } else if (extent % steps || !split_axis(domain, axis, extent / steps)) {
            return false;
        }
    }
    return true;
}

const tsm_map *tsm_map_through(tsm_domain *domain, const tsm_map *map, const tsm_shape *shape,
                               const tsm_view *view) {
    tsm_runs runs;
    tsm_find_runs(&runs, shape, view->strides);
    if (runs.rank <= 1) {
        int64_t scale = runs.rank ? runs.strides[0] : 0;
        return scale == 1 && !view->offset ? map : add_map(domain, map, scale, view->offset);
    }
    run_stride strides[TSM_MAX_RANK] = {{0}};
    if (!line_up(domain, map, &runs, strides)) return NULL;

    tsm_map *through = add_map(domain, map, 0, view->offset);
    int64_t rest = map->offset;
    for (int run = runs.rank - 1; run >= 0; run--) {
        int64_t start = rest % runs.extents[run], lowest = start, highest = start;
        rest /= runs.extents[run];
        through->offset += start * runs.strides[run];
        for (int axis = 0; axis < domain->rank; axis++) {
            if (strides[axis].run != run) continue;
            int64_t span = strides[axis].steps * (domain->extents[axis] - 1);
            *(span < 0 ? &lowest : &highest) += span;
            through->strides[axis] = strides[axis].steps * runs.strides[run];
        }
        if (lowest < 0 || highest >= runs.extents[run]) return NULL; /* It carries over. */
    }
    return through;
}

const tsm_map *tsm_map_into_rows(tsm_domain *domain, const tsm_map *map) {
    tsm_map *rows = add_map(domain, map, domain->extents[domain->rank - 1], 0);
    rows->strides[domain->rank - 1] = 1;
    return rows;
}

bool tsm_fix_columns(tsm_domain *domain, int64_t columns) {
    int last = domain->rank - 1;
    if (domain->extents[last] != columns && !split_axis(domain, last, columns)) return false;
    return domain->has_fixed_columns = true;
}

bool tsm_same_map(const tsm_domain *domain, const tsm_map *a, const tsm_map *b) {
    for (int axis = 0; axis < domain->rank; axis++) {
        if (a->strides[axis] != b->strides[axis]) return false;
    }
    return a->offset == b->offset;
}

bool tsm_is_identity_map(const tsm_domain *domain, const tsm_map *map, int64_t count) {
    int64_t stride = 1;
    for (int axis = domain->rank - 1; axis >= 0; axis--) {
        if (domain->extents[axis] > 1 && map->strides[axis] != stride) return false;
        stride *= domain->extents[axis];
    }
    return map->offset == 0 && stride == count;
}

tsm_axes tsm_repeated_axes(const tsm_domain *domain, const tsm_map *map) {
    tsm_axes axes = 0;
    for (int axis = 0; axis < domain->rank; axis++) {
        if (!map->strides[axis] && domain->extents[axis] > 1) axes |= tsm_axis_bit(axis);
    }
    return axes;
}
