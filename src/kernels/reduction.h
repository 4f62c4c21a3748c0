/* Reduces a contiguous row: tsm_reduce_add_f32(row, count), and likewise for multiply, maximum and
 * minimum and for every type with that arithmetic. An empty row gives the operation's identity.
 *
 * Floats are combined in an order that depends on `count` alone, and not on the vector width. Each
 * whole block of 32 elements goes into 32 lanes. The lanes are then folded in half until one is
 * left, and after each fold they take one more block of their new size, if that many remain. So no
 * tail is masked, and a short row costs only as many folds as it needs. */
#ifndef TSM_KERNELS_REDUCTION_H
#define TSM_KERNELS_REDUCTION_H

#include "kernels/element.h"

#define TSM_REDUCTION_LANES 32

/* Compilers vectorise a short loop reliably only if they have not unrolled it first. */
#define TSM_EACH_LANE(width) _Pragma("GCC unroll 1") for (int lane = 0; lane < (width); lane++)

#define TSM_DEFINE_LANE_REDUCTION(name, t, identity)                                               \
    /* Leaves `width` lanes that cover all but the last `count % width` elements. */               \
    TSM_INLINE void tsm_fold_##name##_##t(tsm_##t lanes[], int width, const tsm_##t row[],         \
                                          int64_t count) {                                         \
        const tsm_##t *block = row + (count & -2 * width);                                         \
        if (count >= 2 * width) {                                                                  \
            TSM_EACH_LANE(width) lanes[lane] = tsm_##name##_##t(lanes[lane + width], lanes[lane]); \
        }                                                                                          \
        if (count & width) {                                                                       \
            TSM_EACH_LANE(width) lanes[lane] = tsm_##name##_##t(block[lane], lanes[lane]);         \
        }                                                                                          \
    }                                                                                              \
    TSM_INLINE tsm_##t tsm_reduce_##name##_##t(const tsm_##t row[], int64_t count) {               \
        tsm_##t lanes[TSM_REDUCTION_LANES];                                                        \
        /* -0 adds nothing too, and is not stored by way of a slow memset(). */                    \
        const tsm_##t start = (identity) == 0 ? -0.0F : (identity);                                \
        for (int lane = 0; lane < TSM_REDUCTION_LANES; lane++) lanes[lane] = start;                \
        for (int64_t i = 0; i + TSM_REDUCTION_LANES <= count; i += TSM_REDUCTION_LANES) {          \
            for (int lane = 0; lane < TSM_REDUCTION_LANES; lane++) {                               \
                lanes[lane] = tsm_##name##_##t(row[i + lane], lanes[lane]);                        \
            }                                                                                      \
        }                                                                                          \
        tsm_fold_##name##_##t(lanes, 16, row, count);                                              \
        tsm_fold_##name##_##t(lanes, 8, row, count);                                               \
        tsm_fold_##name##_##t(lanes, 4, row, count);                                               \
        tsm_fold_##name##_##t(lanes, 2, row, count);                                               \
        tsm_fold_##name##_##t(lanes, 1, row, count);                                               \
        return tsm_##name##_##t(lanes[0], identity);                                               \
    }

/* Integers give the same result in any order, so the compiler may choose. */
#define TSM_DEFINE_EXACT_REDUCTION(name, t, identity)                                  \
    TSM_INLINE tsm_##t tsm_reduce_##name##_##t(const tsm_##t row[], int64_t count) {   \
        tsm_##t result = identity;                                                     \
        for (int64_t i = 0; i < count; i++) result = tsm_##name##_##t(row[i], result); \
        return result;                                                                 \
    }

#define TSM_DEFINE_REDUCTIONS(define, t, lowest, highest) \
    define(add, t, 0) define(multiply, t, 1) define(maximum, t, lowest) define(minimum, t, highest)

TSM_DEFINE_REDUCTIONS(TSM_DEFINE_LANE_REDUCTION, f32, -TSM_INFINITY, TSM_INFINITY)
TSM_DEFINE_REDUCTIONS(TSM_DEFINE_LANE_REDUCTION, f64, -TSM_INFINITY, TSM_INFINITY)
TSM_EACH_INTEGER(TSM_DEFINE_REDUCTIONS, TSM_DEFINE_EXACT_REDUCTION)
TSM_DEFINE_EXACT_REDUCTION(maximum, b8, 0)
TSM_DEFINE_EXACT_REDUCTION(minimum, b8, 1)

#endif
