/* exp and expm1. Both write x as n ln 2 + r with |r| <= ln 2 / 2, so that e^x = 2^n e^r. */
#ifndef TSM_KERNELS_MATHS_EXPONENTIAL_H
#define TSM_KERNELS_MATHS_EXPONENTIAL_H

#include "kernels/maths/basic.h"

/* The high part of ln 2 is short enough that its product with any exponent is exact. */
#define TSM_LN2_HIGH_F32 0x1.62e4p-1F
#define TSM_LN2_LOW_F32 0x1.7f7d1cp-20F
#define TSM_LN2_HIGH_F64 0x1.62e42fefa4p-1
#define TSM_LN2_LOW_F64 (-0x1.8432a1b0e2634p-43)

/* Gives r, and a word whose low bits are n + bias. A structure of floats would not do: clang passes
 * one as a short vector, even when inlining, and then cannot vectorise the loop. */
TSM_INLINE float tsm_exp_reduce_f32(float x, float bias, uint32_t *biased) {
    float rounded = tsm_fma_f32(x, 0x1.715476p0F, TSM_ROUNDER_F32 + bias);
    float n = rounded - (TSM_ROUNDER_F32 + bias);
    *biased = tsm_bits_f32(rounded);
    return tsm_fma_f32(n, -TSM_LN2_LOW_F32, tsm_fma_f32(n, -TSM_LN2_HIGH_F32, x));
}

/* Gives r as an exact part and a small correction. */
TSM_INLINE tsm_pair tsm_exp_reduce_to_pair(double x, double bias, uint64_t *biased) {
    double rounded = tsm_fma_f64(x, 0x1.71547652b82fep0, TSM_ROUNDER_F64 + bias);
    double n = rounded - (TSM_ROUNDER_F64 + bias);
    *biased = tsm_bits_f64(rounded);
    return (tsm_pair){tsm_fma_f64(n, -TSM_LN2_HIGH_F64, x), n * -TSM_LN2_LOW_F64};
}

TSM_INLINE double tsm_exp_reduce_f64(double x, double bias, uint64_t *biased) {
    tsm_pair r = tsm_exp_reduce_to_pair(x, bias, biased);
    return r.high + r.low;
}

/* (e^r - 1 - r) / r^2, for |r| <= ln 2 / 2. */
TSM_INLINE float tsm_exp_series_f32(float r) {
    /* In pairs of terms: a softmax waits on this chain's latency. */
    float high = tsm_fma_f32(r * r, 0.0013875262F, tsm_fma_f32(r, 0.008366725F, 0.04166735F));
    return tsm_fma_f32(r * r, high, tsm_fma_f32(r, 0.16666548F, 0.49999997F));
}

TSM_INLINE double tsm_exp_series_f64(double r) {
    static const double fit[] = {0.5,
                                 0.16666666666666677,
                                 0.041666666666666685,
                                 0.00833333333332181,
                                 0.00138888888888925,
                                 0.000198412698852289,
                                 2.4801587278272377e-05,
                                 2.7557245309993015e-06,
                                 2.755733285226689e-07,
                                 2.5108627077725514e-08,
                                 2.0892238515360065e-09};
    return TSM_POLYNOMIAL(f64, r, fit);
}

/* x 2^n, given n plus twice the exponent's bias. Two factors reach the denormals and infinity with
 * one rounding. At the lowest n both are zero, so a hugely negative argument, as in a masked
 * softmax, gives 0 without the underflow that some CPUs take a hundred cycles over. */
TSM_INLINE double tsm_scale_f64(double x, uint64_t biased) {
    uint64_t half = biased >> 1;
    return x * tsm_from_bits_f64(half << 52) * tsm_from_bits_f64((biased - half) << 52);
}

/* The |x| at which n reaches twice the bias. */
#define TSM_EXP_LIMIT_F32 176.0F
#define TSM_EXP_LIMIT_F64 1418.0

/* e^r 2^k, given the reduced r and 2^k. */
TSM_INLINE float tsm_exp_times_f32(float r, float power) {
    return tsm_fma_f32(tsm_fma_f32(tsm_exp_series_f32(r), r * r, r), power, power);
}

TSM_INLINE double tsm_exp_times_f64(double r, double power) {
    return tsm_fma_f64(tsm_fma_f64(tsm_exp_series_f64(r), r, 1), r, 1) * power;
}

/* 2^n is split in two, as in tsm_scale_f64(). */
TSM_INLINE float tsm_exp_f32(float x) {
    uint32_t biased;
    x = tsm_at_least_f32(tsm_at_most_f32(x, TSM_EXP_LIMIT_F32), -TSM_EXP_LIMIT_F32);
    float r = tsm_exp_reduce_f32(x, 2 * 127, &biased);
    uint32_t half = biased >> 1;
    return tsm_exp_times_f32(r, tsm_from_bits_f32(half << 23)) *
           tsm_from_bits_f32((biased - half) << 23);
}

TSM_INLINE double tsm_exp_f64(double x) {
    uint64_t biased;
    x = tsm_at_least_f64(tsm_at_most_f64(x, TSM_EXP_LIMIT_F64), -TSM_EXP_LIMIT_F64);
    double r = tsm_exp_reduce_f64(x, 2 * 1023, &biased);
    return tsm_scale_f64(tsm_exp_times_f64(r, 1), biased);
}

/* The same bits more cheaply, for x from the floor to 0, or NaN. With no overflow to reach, the
 * second factor can be the constant 2^-63. The first is zero at the floor. */
#define TSM_EXP_FLOOR_F32 (-131.6F)
#define TSM_EXP_FLOOR_F64 (-752.7)

TSM_INLINE float tsm_exp_floored_f32(float x) {
    uint32_t biased;
    float r = tsm_exp_reduce_f32(x, 127 + 63, &biased);
    return tsm_exp_times_f32(r, tsm_from_bits_f32(biased << 23)) * 0x1p-63F;
}

TSM_INLINE double tsm_exp_floored_f64(double x) {
    uint64_t biased;
    double r = tsm_exp_reduce_f64(x, 1023 + 63, &biased);
    return tsm_exp_times_f64(r, tsm_from_bits_f64(biased << 52)) * 0x1p-63;
}

/* (e^x - 1) 2^shift, for an x at which 2^(n + shift) is a normal number. */
TSM_INLINE float tsm_expm1_scaled_f32(float x, int shift) {
    uint32_t biased;
    float r = tsm_exp_reduce_f32(x, (float)(127 + shift), &biased);
    float one = tsm_from_bits_f32((uint32_t)(127 + shift) << 23);
    float scale = tsm_from_bits_f32(biased << 23);
    float excess = tsm_fma_f32(tsm_exp_series_f32(r), r * r, r);
    return tsm_fma_f32(scale, excess, scale - one);
}

TSM_INLINE double tsm_expm1_scaled_f64(double x, int shift) {
    uint64_t biased;
    double r = tsm_exp_reduce_f64(x, 1023 + shift, &biased);
    double one = tsm_from_bits_f64((uint64_t)(1023 + shift) << 52);
    double scale = tsm_from_bits_f64(biased << 52);
    double excess = tsm_fma_f64(tsm_exp_series_f64(r), r * r, r);
    return tsm_fma_f64(scale, excess, scale - one);
}

/* Working at half scale keeps 2^n finite for the largest results, but would cost a denormal its
 * last bit. */
TSM_INLINE float tsm_expm1_f32(float x) {
    float half = tsm_expm1_scaled_f32(tsm_at_least_f32(tsm_at_most_f32(x, 89), -20), -1);
    return tsm_select_f32(tsm_abs_f32(x) < 0x1p-25F, x, half + half);
}

TSM_INLINE double tsm_expm1_f64(double x) {
    double half = tsm_expm1_scaled_f64(tsm_at_least_f64(tsm_at_most_f64(x, 710), -40), -1);
    return tsm_select_f64(tsm_abs_f64(x) < 0x1p-54, x, half + half);
}

#endif
