/* Reduces a contiguous row: tsm_reduce_add_f32(row, count), and likewise for multiply, maximum and
 * minimum and for every type with that arithmetic. An empty row gives the operation's identity.
 *
 * Floats are combined in an order that depends on `count` alone, and not on the vector width. Each
 * whole block of 32 elements goes into 32 lanes. The lanes are then folded in half until one is
 * left, and after each fold they take one more block of their new size, if that many remain. So no
 * tail is masked, and a short row costs only as many folds as it needs. */
#ifndef TSM_KERNELS_REDUCTION_H
#define TSM_KERNELS_REDUCTION_H

#include "kernels/block.h"
#include "kernels/element.h"

#define TSM_REDUCTION_LANES 32

/* Compilers vectorise a short loop reliably only if they have not unrolled it first. */
#define TSM_EACH_LANE(width) _Pragma("GCC unroll 1") for (int lane = 0; lane < (width); lane++)
#define TSM_EACH_LANE_UNROLLED(width) TSM_UNROLL_FULLY for (int lane = 0; lane < (width); lane++)

/* `reduce` has `most` lanes, which is enough for any count if that is TSM_REDUCTION_LANES, and
 * otherwise for counts up to `most`. */
#define TSM_DEFINE_FOLDING(reduce, name, t, identity, most, each_lane)                         \
    /* Leaves `width` lanes that cover all but the last `count % width` elements. */           \
    TSM_INLINE void reduce##_fold(tsm_##t lanes[], int width, const tsm_##t row[],             \
                                  int64_t count) {                                             \
        const tsm_##t *block = row + (count & -2 * width);                                     \
        if (2 * width > (most)) return;                                                        \
        if (count >= 2 * width) {                                                              \
            each_lane(width) lanes[lane] = tsm_##name##_##t(lanes[lane + width], lanes[lane]); \
        }                                                                                      \
        if (count & width) {                                                                   \
            each_lane(width) lanes[lane] = tsm_##name##_##t(block[lane], lanes[lane]);         \
        }                                                                                      \
    }                                                                                          \
    TSM_INLINE tsm_##t reduce(const tsm_##t row[], int64_t count) {                            \
        tsm_##t lanes[most];                                                                   \
        for (int lane = 0; lane < (most); lane++) lanes[lane] = tsm_start_##name##_##t();      \
        for (int64_t i = 0; i + (most) <= count; i += (most)) {                                \
            for (int lane = 0; lane < (most); lane++) {                                        \
                lanes[lane] = tsm_##name##_##t(row[i + lane], lanes[lane]);                    \
            }                                                                                  \
        }                                                                                      \
        reduce##_fold(lanes, 16, row, count);                                                  \
        reduce##_fold(lanes, 8, row, count);                                                   \
        reduce##_fold(lanes, 4, row, count);                                                   \
        reduce##_fold(lanes, 2, row, count);                                                   \
        reduce##_fold(lanes, 1, row, count);                                                   \
        return tsm_##name##_##t(lanes[0], identity);                                           \
    }

/* tsm_start() leaves whatever it is combined with as it was; for a sum that takes -0.
 * tsm_reduce_few() gives tsm_reduce()'s result for a constant count up to TSM_FEW, as straight-line
 * code, so that a loop over rows can vectorise around it. */
#define TSM_DEFINE_LANE_REDUCTION(name, t, identity)                                    \
    TSM_INLINE tsm_##t tsm_start_##name##_##t(void) {                                   \
        return (identity) == 0 ? -0.0F : (identity);                                    \
    }                                                                                   \
    TSM_DEFINE_FOLDING(tsm_reduce_##name##_##t, name, t, identity, TSM_REDUCTION_LANES, \
                       TSM_EACH_LANE)                                                   \
    TSM_DEFINE_FOLDING(tsm_reduce_few_##name##_##t, name, t, identity, TSM_FEW,         \
                       TSM_EACH_LANE_UNROLLED)

/* Integers give the same result in any order, so the compiler may choose. */
#define TSM_DEFINE_EXACT_REDUCTION(name, t, identity)                                    \
    TSM_INLINE tsm_##t tsm_start_##name##_##t(void) { return identity; }                 \
    TSM_INLINE tsm_##t tsm_reduce_##name##_##t(const tsm_##t row[], int64_t count) {     \
        tsm_##t result = identity;                                                       \
        for (int64_t i = 0; i < count; i++) result = tsm_##name##_##t(row[i], result);   \
        return result;                                                                   \
    }                                                                                    \
    TSM_INLINE tsm_##t tsm_reduce_few_##name##_##t(const tsm_##t row[], int64_t count) { \
        return tsm_reduce_##name##_##t(row, count);                                      \
    }

#define TSM_DEFINE_REDUCTIONS(define, t, lowest, highest) \
    define(add, t, 0) define(multiply, t, 1) define(maximum, t, lowest) define(minimum, t, highest)

TSM_DEFINE_REDUCTIONS(TSM_DEFINE_LANE_REDUCTION, f32, -TSM_INFINITY, TSM_INFINITY)
TSM_DEFINE_REDUCTIONS(TSM_DEFINE_LANE_REDUCTION, f64, -TSM_INFINITY, TSM_INFINITY)
TSM_EACH_INTEGER(TSM_DEFINE_REDUCTIONS, TSM_DEFINE_EXACT_REDUCTION)
TSM_DEFINE_EXACT_REDUCTION(maximum, b8, 0)
TSM_DEFINE_EXACT_REDUCTION(minimum, b8, 1)

#endif
