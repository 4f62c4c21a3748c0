/* The remainder of a truncating division, like C's fmod. It is always exact. */
#ifndef TSM_KERNELS_MATHS_REMAINDER_H
#define TSM_KERNELS_MATHS_REMAINDER_H

#include "kernels/maths/basic.h"

/* The fast path needs a quotient that a double holds, and a product that is exact as a pair. */
TSM_INLINE bool tsm_remainder_is_fast_f64(double x, double y) {
    double divisor = tsm_abs_f64(y);
    return (tsm_abs_f64(x) < divisor * 0x1p50) & (divisor > 0x1p-900) & (divisor < 0x1p900);
}

TSM_INLINE double tsm_remainder_fast_f64(double x, double y) {
    double dividend = tsm_abs_f64(x), divisor = tsm_abs_f64(y);
    tsm_pair taken = tsm_exact_product(tsm_floor_f64(dividend / divisor), divisor);
    double left = dividend - taken.high - taken.low;
    /* The quotient may have been rounded up to the next integer. */
    return tsm_copy_sign_f64(left + tsm_select_f64(left < 0, divisor, 0), x);
}

/* |x| = significand 2^exponent, for a finite x. Infinity unpacks as 2^1024. */
typedef struct {
    uint64_t significand;
    int exponent;
} tsm_unpacked;

TSM_INLINE tsm_unpacked tsm_unpack(double x) {
    const uint64_t hidden = (uint64_t)1 << 52;
    uint64_t bits = tsm_bits_f64(tsm_abs_f64(x));
    if (bits < hidden) return (tsm_unpacked){bits, -1074};
    return (tsm_unpacked){bits % hidden + hidden, (int)(bits >> 52) - 1075};
}

/* Long division, by as many bits at a time as a word has beside a significand. */
TSM_SLOW_PATH double tsm_remainder_slow(double x, double y) {
    if (y == 0 || tsm_is_nan_f64(y) || !(tsm_abs_f64(x) < TSM_INFINITY)) return TSM_NAN;
    if (tsm_abs_f64(x) < tsm_abs_f64(y)) return x;
    tsm_unpacked dividend = tsm_unpack(x), divisor = tsm_unpack(y);
    uint64_t left = dividend.significand % divisor.significand;
    for (int gap = dividend.exponent - divisor.exponent; gap > 0; gap -= 11) {
        left = (left << tsm_min(gap, 11)) % divisor.significand;
    }
    double scale = tsm_from_bits_f64((uint64_t)(divisor.exponent + 52 + 1023) << 52);
    return tsm_copy_sign_f64((double)left * 0x1p-52 * scale, x);
}

TSM_INLINE double tsm_remainder_f64(double x, double y) {
    return tsm_remainder_is_fast_f64(x, y) ? tsm_remainder_fast_f64(x, y)
                                           : tsm_remainder_slow(x, y);
}

TSM_INLINE bool tsm_remainder_is_fast_f32(float x, float y) {
    return tsm_remainder_is_fast_f64(x, y);
}
TSM_INLINE float tsm_remainder_fast_f32(float x, float y) {
    return (float)tsm_remainder_fast_f64(x, y);
}
TSM_INLINE float tsm_remainder_f32(float x, float y) { return (float)tsm_remainder_f64(x, y); }

#endif
