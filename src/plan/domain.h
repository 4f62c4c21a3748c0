/* The index arithmetic of fusion. A domain is the loop that a nest will have, and a map says which
 * element of a tensor, counting in row-major order, each of its iterations needs. A reshape
 * therefore leaves a map as it is. Other movement needs the loop's axes to line up with the
 * tensor's, so a domain starts as one axis and is split as such needs arise. */
#ifndef TSM_PLAN_DOMAIN_H
#define TSM_PLAN_DOMAIN_H

#include "plan/view.h"

typedef struct tsm_map {
    int64_t offset;
    int64_t strides[TSM_MAX_RANK];
    struct tsm_map *next;
} tsm_map;

typedef struct {
    tsm_arena *arena; /* It escapes when it runs out. */
    int rank;
    int64_t extents[TSM_MAX_RANK];
    tsm_map *maps;          /* All of them, since a split changes each. */
    bool has_fixed_columns; /* The last axis may be neither split nor merged. */
} tsm_domain;

/* Starts a domain of `count` iterations, and returns the map that visits as many elements in order.
 */
const tsm_map *tsm_domain_start(tsm_domain *domain, tsm_arena *arena, int64_t count);

/* Given a map into a tensor of `shape`, the map into the base of its view; NULL if there is none.
 */
const tsm_map *tsm_map_through(tsm_domain *domain, const tsm_map *map, const tsm_shape *shape,
                               const tsm_view *view);

/* Given a map into a tensor of row totals that is constant along the columns, the map into the
 * rows. */
const tsm_map *tsm_map_into_rows(tsm_domain *domain, const tsm_map *map);

/* Splits the last axis, if need be, so that its extent is `columns`, and fixes it. */
bool tsm_fix_columns(tsm_domain *domain, int64_t columns);

bool tsm_same_map(const tsm_domain *domain, const tsm_map *a, const tsm_map *b);

/* Whether the map visits all `count` elements in order. */
bool tsm_is_identity_map(const tsm_domain *domain, const tsm_map *map, int64_t count);

/* The axes along which the map stays on the same element. */
tsm_axes tsm_repeated_axes(const tsm_domain *domain, const tsm_map *map);

#endif
