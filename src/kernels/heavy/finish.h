/* Applies a tsm_finish to sums that are still in registers. */
#ifndef TSM_KERNELS_HEAVY_FINISH_H
#define TSM_KERNELS_HEAVY_FINISH_H

#include "kernels/heavy.h"
#include "kernels/simd.h"

/* The call's finish, for the part of its result that starts at `result`, which is in `column`. */
static inline tsm_finish tsm_finish_at(const tsm_call *call, const void *result, int64_t column) {
    const tsm_finish *whole = &call->finish;
    if (!whole->bias) return (tsm_finish){0};
    int64_t offset = (const float *)result - (const float *)call->results[0];
    return (tsm_finish){whole->bias + column, whole->addend ? whole->addend + offset : NULL,
                        whole->low, whole->high};
}

/* A NaN stays one. */
TSM_SIMD tsm_vector tsm_vector_clamp(tsm_vector x, float low, float high) {
    return tsm_vector_lesser(tsm_vector_splat(high),
                             tsm_vector_greater(TSM_FLOAT32, tsm_vector_splat(low), x));
}

/* `x` holds `bytes` of the result, which are `offset` elements on, and in `column`. */
TSM_SIMD tsm_vector tsm_finish_vector(const tsm_finish *finish, tsm_vector x, int64_t offset,
                                      int64_t column, int64_t bytes) {
    bool is_whole = bytes == TSM_VECTOR_BYTES;
    if (!finish->bias) return x;
    const float *bias = finish->bias + column;
    x += is_whole ? tsm_vector_load(bias) : tsm_vector_load_first(bias, bytes);
    if (finish->addend) {
        const float *addend = finish->addend + offset;
        x += is_whole ? tsm_vector_load(addend) : tsm_vector_load_first(addend, bytes);
    }
    return tsm_vector_clamp(x, finish->low, finish->high);
}

#endif
