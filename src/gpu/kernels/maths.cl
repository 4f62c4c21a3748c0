/* What base/common.h and kernels/maths.h give to C, from a device's own mathematical library. Every
 * kernel's source has it after the prelude. */

#ifndef INT8_MAX
#define INT8_MAX 127
#define INT16_MAX 32767
#define INT32_MAX 2147483647
#define INT64_MAX ((int64_t)0x7FFFFFFFFFFFFFFF)
#define INT8_MIN (-INT8_MAX - 1)
#define INT16_MIN (-INT16_MAX - 1)
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MIN (-INT64_MAX - 1)
#define UINT8_MAX 255
#define UINT16_MAX 65535
#define UINT32_MAX 4294967295U
#define UINT64_MAX (~(uint64_t)0)
#endif

/* The headers that are shared with C must still compile. No kernel calls their float64 functions. */
#if !TSM_HAS_F64
#define double float
#undef TSM_BITS_OF_F64
#undef TSM_F64_OF_BITS
#define TSM_BITS_OF_F64(x) 0
#define TSM_F64_OF_BITS(bits) 0
#endif

TSM_INLINE int64_t tsm_min(int64_t a, int64_t b) { return a < b ? a : b; }
TSM_INLINE int64_t tsm_max(int64_t a, int64_t b) { return a > b ? a : b; }
TSM_INLINE int64_t tsm_clamp(int64_t x, int64_t low, int64_t high) {
    return tsm_min(tsm_max(x, low), high);
}
TSM_INLINE int64_t tsm_divide_up(int64_t x, int64_t step) { return (x + step - 1) / step; }

#define TSM_MASK(t, word, condition) (-(word)(condition))

#define TSM_OF_ONE(t, type, name, function) \
    TSM_INLINE type tsm_##name##_##t(type x) { return function(x); }
#define TSM_OF_TWO(t, type, name, function) \
    TSM_INLINE type tsm_##name##_##t(type a, type b) { return function(a, b); }

#define TSM_DEFINE_MATHS(t, T, type, word)                                                      \
    TSM_INLINE word tsm_bits_##t(type x) { return TSM_BITS_OF_##T(x); }                         \
    TSM_INLINE type tsm_from_bits_##t(word bits) { return TSM_##T##_OF_BITS(bits); }            \
    TSM_INLINE type tsm_select_##t(bool condition, type a, type b) { return condition ? a : b; } \
    TSM_INLINE type tsm_at_most_##t(type x, type top) { return x > top ? top : x; }             \
    TSM_INLINE type tsm_at_least_##t(type x, type low) { return x < low ? low : x; }            \
    TSM_INLINE bool tsm_is_nan_##t(type x) { return x != x; }                                   \
    TSM_INLINE type tsm_fma_##t(type a, type b, type c) { return fma(a, b, c); }                \
    TSM_INLINE type tsm_logistic_##t(type x) {                                                  \
        type decay = exp(-fabs(x));                                                             \
        return (x < 0 ? decay : 1) / (1 + decay);                                               \
    }                                                                                           \
    TSM_OF_ONE(t, type, abs, fabs)                                                              \
    TSM_OF_ONE(t, type, floor, floor)                                                           \
    TSM_OF_ONE(t, type, ceil, ceil)                                                             \
    TSM_OF_ONE(t, type, round, rint)                                                            \
    TSM_OF_ONE(t, type, sqrt, sqrt)                                                             \
    TSM_OF_ONE(t, type, exp, exp)                                                               \
    TSM_OF_ONE(t, type, expm1, expm1)                                                           \
    TSM_OF_ONE(t, type, log, log)                                                               \
    TSM_OF_ONE(t, type, log1p, log1p)                                                           \
    TSM_OF_ONE(t, type, tanh, tanh)                                                             \
    TSM_OF_ONE(t, type, erf, erf)                                                               \
    TSM_OF_ONE(t, type, sin, sin)                                                               \
    TSM_OF_ONE(t, type, cos, cos)                                                               \
    TSM_OF_TWO(t, type, copy_sign, copysign)                                                    \
    TSM_OF_TWO(t, type, remainder, fmod)                                                        \
    TSM_OF_TWO(t, type, atan2, atan2)

TSM_DEFINE_MATHS(f32, F32, float, uint32_t)
TSM_DEFINE_MATHS(f64, F64, double, uint64_t)

/* A library's pow() may just miss a whole result, which a cast to an integer would then truncate. */
TSM_INLINE double tsm_power_f64(double a, double b) {
    double power = pow(a, b);
    return a == rint(a) && b == rint(b) && b >= 0 ? rint(power) : power;
}

TSM_INLINE float tsm_power_f32(float a, float b) { return (float)tsm_power_f64(a, b); }

#include "kernels/maths/half.h"
