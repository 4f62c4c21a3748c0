/* log and log1p. Both write their argument as 2^n (1 + f), with 1 + f between the square roots of
 * 1/2 and 2. */
#ifndef TSM_KERNELS_MATHS_LOGARITHM_H
#define TSM_KERNELS_MATHS_LOGARITHM_H

#include "kernels/maths/exponential.h"

/* Gives f and n, for a positive, finite x. Adding the distance from the root of 1/2 to 1 makes the
 * exponent field step at that root. */
TSM_INLINE float tsm_log_reduce_f32(float x, float *n) {
    const uint32_t root = 0x3F3504F3, one = 0x3F800000, fraction = 0x007FFFFF;
    bool denormal = x < 0x1p-126F;
    uint32_t bits = tsm_bits_f32(x * tsm_select_f32(denormal, 0x1p23F, 1)) + (one - root);
    *n = (float)(int32_t)(bits >> 23) - tsm_select_f32(denormal, 127 + 23, 127);
    return tsm_from_bits_f32((bits & fraction) + root) - 1;
}

TSM_INLINE double tsm_log_reduce_f64(double x, double *n) {
    const uint64_t root = 0x3FE6A09E667F3BCD, one = 0x3FF0000000000000, fraction = 0xFFFFFFFFFFFFF;
    bool denormal = x < 0x1p-1022;
    uint64_t bits = tsm_bits_f64(x * tsm_select_f64(denormal, 0x1p52, 1)) + (one - root);
    /* Few CPUs convert vectors of int64, so the field goes into the low bits of 2^52. */
    double field = tsm_from_bits_f64(bits >> 52 | tsm_bits_f64(0x1p52));
    *n = field - tsm_select_f64(denormal, 0x1p52 + 1023 + 52, 0x1p52 + 1023);
    return tsm_from_bits_f64((bits & fraction) + root) - 1;
}

/* log x + nudge, for a nudge too small to survive being added afterwards. The fit is of
 * (log(1 + f) - f) / f^2. */
TSM_INLINE float tsm_log_nudged_f32(float x, float nudge) {
    static const float fit[] = {-0.49999988F, 0.33333325F,  -0.2500161F, 0.20001718F, -0.16605024F,
                                0.14172414F,  -0.13280411F, 0.1307903F,  -0.07802674F};
    float n, f = tsm_log_reduce_f32(x, &n);
    float low = tsm_fma_f32(n, TSM_LN2_LOW_F32, nudge);
    low = tsm_fma_f32(TSM_POLYNOMIAL(f32, f, fit) * f, f, low);
    float y = tsm_fma_f32(n, TSM_LN2_HIGH_F32, f + low);
    y = tsm_select_f32(x < TSM_INFINITY, y, x);
    y = tsm_select_f32(x == 0, -TSM_INFINITY, y);
    return tsm_select_f32(x < 0, TSM_NAN, y);
}

/* With s = f / (2 + f), log(1 + f) = 2 atanh s, and 2 s = f - s f. The fit is of
 * (2 atanh s - 2 s) / s^3 in s^2. */
TSM_INLINE double tsm_log_nudged_f64(double x, double nudge) {
    static const double fit[] = {0.6666666666666735,  0.39999999999409186, 0.28571428743749927,
                                 0.22222198420418274, 0.1818357288624593,  0.15313816675364572,
                                 0.14798430658951472};
    double n, f = tsm_log_reduce_f64(x, &n);
    double s = f / (2 + f), square = s * s;
    double low = tsm_fma_f64(n, TSM_LN2_LOW_F64, nudge);
    low = tsm_fma_f64(tsm_fma_f64(TSM_POLYNOMIAL(f64, square, fit), square, -f), s, low);
    double y = tsm_fma_f64(n, TSM_LN2_HIGH_F64, f + low);
    y = tsm_select_f64(x < TSM_INFINITY, y, x);
    y = tsm_select_f64(x == 0, -TSM_INFINITY, y);
    return tsm_select_f64(x < 0, TSM_NAN, y);
}

TSM_INLINE float tsm_log_f32(float x) { return tsm_log_nudged_f32(x, 0); }
TSM_INLINE double tsm_log_f64(double x) { return tsm_log_nudged_f64(x, 0); }

/* The nudge restores, to first order, what rounding 1 + x lost. */
TSM_INLINE float tsm_log1p_f32(float x) {
    float sum = 1 + x;
    return tsm_select_f32(x == 0, x, tsm_log_nudged_f32(sum, (x - (sum - 1)) / sum));
}

TSM_INLINE double tsm_log1p_f64(double x) {
    double sum = 1 + x;
    return tsm_select_f64(x == 0, x, tsm_log_nudged_f64(sum, (x - (sum - 1)) / sum));
}

#endif
