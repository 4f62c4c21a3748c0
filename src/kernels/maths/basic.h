/* What the other functions are made of: bits, selection, multiply-add, polynomials, rounding to an
 * integer, and sums and products without rounding error. */
#ifndef TSM_KERNELS_MATHS_BASIC_H
#define TSM_KERNELS_MATHS_BASIC_H

#include "base/common.h"

/* A call that is left in a loop stops it from vectorising. */
#define TSM_INLINE static inline __attribute__((always_inline, unused))
#define TSM_SLOW_PATH static __attribute__((noinline, unused))

#ifdef __clang__
#define TSM_UNROLL_FULLY _Pragma("clang loop unroll(full)")
#else
#define TSM_UNROLL_FULLY _Pragma("GCC unroll 32")
#endif

/* Says that a loop's iterations are independent even in place, where a compiler's own overlap check
 * might give up on vectors. clang would also interleave, which leaves short rows to scalar code,
 * and warn of each function that has no vector form. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define TSM_INDEPENDENT \
    _Pragma("clang loop vectorize(assume_safety) interleave_count(1) unroll(disable)")
#else
#define TSM_INDEPENDENT _Pragma("GCC ivdep")
#endif

#define TSM_INFINITY __builtin_inff()
#define TSM_NAN __builtin_nanf("")

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define TSM_HAS_FMA 1
#define TSM_MULTIPLY_ADD(fused, a, b, c) fused(a, b, c)
#else
#define TSM_HAS_FMA 0
#define TSM_MULTIPLY_ADD(fused, a, b, c) ((a) * (b) + (c))
#endif

/* Without an instruction for it, adding and removing `whole` rounds the fraction away: it is the
 * power of two from which all floats are integers. */
#if defined(__SSE4_1__) || defined(__aarch64__)
#define TSM_DEFINE_ROUNDING(t, type, suffix, whole)                              \
    TSM_INLINE type tsm_round_##t(type x) { return __builtin_rint##suffix(x); }  \
    TSM_INLINE type tsm_floor_##t(type x) { return __builtin_floor##suffix(x); } \
    TSM_INLINE type tsm_ceil_##t(type x) { return __builtin_ceil##suffix(x); }
#else
#define TSM_DEFINE_ROUNDING(t, type, suffix, whole)                      \
    TSM_INLINE type tsm_round_##t(type x) {                              \
        type shift = tsm_select_##t(tsm_abs_##t(x) < (whole), whole, 0); \
        return tsm_copy_sign_##t(tsm_abs_##t(x) + shift - shift, x);     \
    }                                                                    \
    TSM_INLINE type tsm_floor_##t(type x) {                              \
        type nearest = tsm_round_##t(x);                                 \
        return nearest - tsm_select_##t(nearest > x, 1, 0);              \
    }                                                                    \
    TSM_INLINE type tsm_ceil_##t(type x) { return -tsm_floor_##t(-x); }
#endif

/* All ones or all zeros. SSE2 cannot compare 64-bit integers, so there gcc vectorises the mask only
 * if it is chosen as a float. */
#if defined(__SSE2__) && !defined(__SSE4_2__)
#define TSM_MASK(t, word, condition)                                                 \
    (sizeof(word) == 8 ? tsm_bits_##t((condition) ? tsm_from_bits_##t(~(word)0) : 0) \
                       : -(word)(condition))
#else
#define TSM_MASK(t, word, condition) (-(word)(condition))
#endif

/* tsm_select() works on bits because gcc turns ?: into branches, copies the code that follows into
 * each arm, and then vectorises all the copies. tsm_at_most() and tsm_at_least() keep a NaN `x`.
 * tsm_fma() rounds once or twice, as the target allows; every error bound holds for both. */
#define TSM_DEFINE_BASICS(t, type, word, suffix, whole)                                            \
    typedef union {                                                                                \
        type value;                                                                                \
        word bits;                                                                                 \
    } tsm_pun_##t;                                                                                 \
    TSM_INLINE word tsm_bits_##t(type x) { return (tsm_pun_##t){.value = x}.bits; }                \
    TSM_INLINE type tsm_from_bits_##t(word bits) { return (tsm_pun_##t){.bits = bits}.value; }     \
    TSM_INLINE type tsm_select_##t(bool condition, type a, type b) {                               \
        word mask = TSM_MASK(t, word, condition);                                                  \
        return tsm_from_bits_##t((tsm_bits_##t(a) & mask) | (tsm_bits_##t(b) & ~mask));            \
    }                                                                                              \
    TSM_INLINE type tsm_at_most_##t(type x, type top) { return tsm_select_##t(x > top, top, x); }  \
    TSM_INLINE type tsm_at_least_##t(type x, type low) { return tsm_select_##t(x < low, low, x); } \
    TSM_INLINE bool tsm_is_nan_##t(type x) { return __builtin_isnan(x); }                          \
    TSM_INLINE type tsm_abs_##t(type x) { return __builtin_fabs##suffix(x); }                      \
    TSM_INLINE type tsm_copy_sign_##t(type x, type sign) {                                         \
        return __builtin_copysign##suffix(x, sign);                                                \
    }                                                                                              \
    TSM_INLINE type tsm_sqrt_##t(type x) { return __builtin_sqrt##suffix(x); }                     \
    TSM_INLINE type tsm_fma_##t(type a, type b, type c) {                                          \
        return TSM_MULTIPLY_ADD(__builtin_fma##suffix, a, b, c);                                   \
    }                                                                                              \
    TSM_INLINE type tsm_polynomial_##t(type x, const type *coefficients, int count) {              \
        type sum = coefficients[count - 1];                                                        \
        TSM_UNROLL_FULLY for (int i = count - 2; i >= 0; i--) {                                    \
            sum = tsm_fma_##t(sum, x, coefficients[i]);                                            \
        }                                                                                          \
        return sum;                                                                                \
    }                                                                                              \
    TSM_DEFINE_ROUNDING(t, type, suffix, whole)

TSM_DEFINE_BASICS(f32, float, uint32_t, f, 0x1p23F)
TSM_DEFINE_BASICS(f64, double, uint64_t, , 0x1p52)

/* `coefficients` is an array that starts with the constant term. */
#define TSM_POLYNOMIAL(t, x, coefficients) \
    tsm_polynomial_##t(x, coefficients, TSM_COUNT_OF(coefficients))

/* Adding this to a small number rounds it to an integer, which the sum's low bits then hold. */
#define TSM_ROUNDER_F32 0x1.8p23F
#define TSM_ROUNDER_F64 0x1.8p52

/* True for -0 too. */
TSM_INLINE bool tsm_has_sign_f64(double x) { return tsm_copy_sign_f64(1, x) < 0; }

/* The number high + low, with about twice the precision of a double. */
typedef struct {
    double high, low;
} tsm_pair;

/* Exact if a is 0 or |a| >= |b|. */
TSM_INLINE tsm_pair tsm_ordered_sum(double a, double b) {
    double high = a + b;
    return (tsm_pair){high, (a - high) + b};
}

TSM_INLINE tsm_pair tsm_exact_sum(double a, double b) {
    double high = a + b, b_part = high - a;
    return (tsm_pair){high, (a - (high - b_part)) + (b - b_part)};
}

/* Two halves of 26 bits, whose products are exact. */
TSM_INLINE tsm_pair tsm_split(double x) {
    double scaled = x * (0x1p27 + 1), high = scaled - (scaled - x);
    return (tsm_pair){high, x - high};
}

/* Exact if the operands and the result are well away from overflow and underflow. */
TSM_INLINE tsm_pair tsm_exact_product(double a, double b) {
    double high = a * b;
    if (TSM_HAS_FMA) return (tsm_pair){high, tsm_fma_f64(a, b, -high)};
    tsm_pair x = tsm_split(a), y = tsm_split(b);
    return (tsm_pair){high,
                      x.high * y.high - high + x.high * y.low + x.low * y.high + x.low * y.low};
}

#endif
