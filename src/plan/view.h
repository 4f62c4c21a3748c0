/* Movement as strides. */
#ifndef TSM_PLAN_VIEW_H
#define TSM_PLAN_VIEW_H

#include "graph/graph.h"

/* The element at indices i is number offset + sum(i[axis] * strides[axis]) of `base`, counting in
 * row-major order. The extents are those of the value that this is a view of. */
typedef struct {
    tsm_value base;
    int64_t offset;
    int64_t strides[TSM_MAX_RANK];
} tsm_view;

/* `x` as a view of itself. */
void tsm_dense_view(tsm_view *view, tsm_value x);

/* Turns a view of the movement's operand into one of its result. Where strides cannot express a
 * reshape, the base becomes that operand. */
void tsm_move_view(tsm_view *view, tsm_value movement);

/* Narrows a view to a section of it. */
void tsm_section_view(tsm_view *view, int rank, const tsm_section *section);

/* Whether the elements lie side by side, in row-major order. */
bool tsm_is_dense_view(const tsm_view *view, const tsm_shape *shape);

/* The same elements in the same order, on as few axes as possible; none has extent 1. */
typedef struct {
    int rank;
    int64_t extents[TSM_MAX_RANK], strides[TSM_MAX_RANK];
} tsm_runs;

void tsm_find_runs(tsm_runs *runs, const tsm_shape *shape, const int64_t *strides);

#endif
