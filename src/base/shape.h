/* The extents of a tensor, sets of its axes, and how both are written in messages. */
#ifndef TSM_BASE_SHAPE_H
#define TSM_BASE_SHAPE_H

#include "base/common.h"
#include "tensmith.h"

/* No extent, and no product of a shape's nonzero extents, exceeds this. Byte counts, and sums of
 * thousands of them, therefore fit an int64_t without further checks. */
#define TSM_MAX_COUNT ((int64_t)1 << 46)

typedef struct {
    int rank;
    int64_t extents[TSM_MAX_RANK];
} tsm_shape;

#define TSM_SHAPE(...) \
    (&(tsm_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define TSM_SCALAR_SHAPE (&(tsm_shape){0})

/* `rank` is in range. */
static inline tsm_shape tsm_shape_of(int rank, const int64_t *extents) {
    tsm_shape shape = {.rank = rank};
    for (int axis = 0; axis < rank; axis++) shape.extents[axis] = extents[axis];
    return shape;
}

/* Bit i stands for axis i. */
typedef uint64_t tsm_axes;

/* A rule may count back from a rank that is too low. No tensor has the axis that this gives. */
static inline tsm_axes tsm_axis_bit(int axis) { return (tsm_axes)1 << (axis & 63); }
static inline tsm_axes tsm_all_axes(int rank) { return tsm_axis_bit(rank) - 1; }
static inline bool tsm_has_axis(tsm_axes axes, int axis) { return (axes >> axis & 1) != 0; }

/* The number of elements, or -1 if the rank, an extent or the product is out of range. */
int64_t tsm_checked_count(int rank, const int64_t *extents);

/* The product of extents `first` to `end - 1` of a shape that is known to be in range. */
static inline int64_t tsm_shape_product(const tsm_shape *shape, int first, int end) {
    int64_t product = 1;
    for (int axis = first; axis < end; axis++) product *= shape->extents[axis];
    return product;
}

/* Text returned by value, so that `tsm_format_type(...).text` can be an argument to printf. */
typedef struct {
    char text[24 + 22 * TSM_MAX_RANK];
} tsm_label;

tsm_label tsm_format_extents(int rank, const int64_t *extents);               /* [8, 128] */
tsm_label tsm_format_type(tsm_dtype dtype, int rank, const int64_t *extents); /* int64[8, 128] */

const char *tsm_describe_kind(tsm_kind kind); /* a sequence */

#endif
