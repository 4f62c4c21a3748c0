/* One function for each elementwise primitive and type, with the results that graph/primitive.h
 * states and no undefined behaviour. Names are regular, so that a code generator can spell them
 * from a primitive's name and the short names of base/dtype.h: tsm_add_i32(), tsm_less_u8(),
 * tsm_select_f16(), tsm_cast_f32_to_i8(). The mathematical ones come from maths.h.
 *
 * A bool is a uint8_t that holds 0 or 1. A 16-bit float is its bits, and has only casts and select:
 * its arithmetic is float32's, between casts. */
#ifndef TSM_KERNELS_ELEMENT_H
#define TSM_KERNELS_ELEMENT_H

#include "kernels/maths.h"
#include "kernels/philox.h"

typedef uint8_t tsm_b8, tsm_u8;
typedef uint16_t tsm_u16, tsm_f16, tsm_bf16;
typedef uint32_t tsm_u32;
typedef uint64_t tsm_u64;
typedef int8_t tsm_i8;
typedef int16_t tsm_i16;
typedef int32_t tsm_i32;
typedef int64_t tsm_i64;
typedef float tsm_f32;
typedef double tsm_f64;

#define TSM_UNARY(name, t, expression) \
    TSM_INLINE tsm_##t tsm_##name##_##t(tsm_##t x) { return (tsm_##t)(expression); }
#define TSM_BINARY(name, t, expression) \
    TSM_INLINE tsm_##t tsm_##name##_##t(tsm_##t a, tsm_##t b) { return (tsm_##t)(expression); }

#define TSM_DEFINE_COMPARISONS(t)                                            \
    TSM_INLINE tsm_b8 tsm_equal_##t(tsm_##t a, tsm_##t b) { return a == b; } \
    TSM_INLINE tsm_b8 tsm_less_##t(tsm_##t a, tsm_##t b) { return a < b; }   \
    TSM_INLINE tsm_b8 tsm_less_equal_##t(tsm_##t a, tsm_##t b) { return a <= b; }

#define TSM_DEFINE_SELECT(t)                                                    \
    TSM_INLINE tsm_##t tsm_select_##t(tsm_b8 condition, tsm_##t a, tsm_##t b) { \
        return condition ? a : b;                                               \
    }

/* ---- Bools and integers --------------------------------------------------------------------- */

#define TSM_DEFINE_BITWISE(t)             \
    TSM_DEFINE_COMPARISONS(t)             \
    TSM_DEFINE_SELECT(t)                  \
    TSM_BINARY(and, t, (a & b))           \
    TSM_BINARY(or, t, (a | b))            \
    TSM_BINARY(xor, t, (a ^ b))           \
    TSM_BINARY(maximum, t, a > b ? a : b) \
    TSM_BINARY(minimum, t, a < b ? a : b)

TSM_DEFINE_BITWISE(b8)
TSM_UNARY(not, b8, x ^ 1)

/* Sums of 2, 4 and 8 bits, then of the bytes. The builtin may be a call into the compiler's
 * library. */
TSM_INLINE uint64_t tsm_count_bits(uint64_t x) {
    x -= x >> 1 & 0x5555555555555555U;
    x = (x & 0x3333333333333333U) + (x >> 2 & 0x3333333333333333U);
    return ((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0FU) * 0x0101010101010101U >> 56;
}

/* Arithmetic is done in `wide`, which is unsigned, so it wraps, and is never promoted to int. */
#define TSM_DEFINE_INTEGER(t, bits, wide)                  \
    TSM_DEFINE_BITWISE(t)                                  \
    TSM_UNARY(not, t, ~x)                                  \
    TSM_UNARY(negate, t, -(wide)x)                         \
    TSM_UNARY(popcount, t, tsm_count_bits((tsm_u##bits)x)) \
    TSM_BINARY(add, t, (wide)a + (wide)b)                  \
    TSM_BINARY(subtract, t, (wide)a - (wide)b)             \
    TSM_BINARY(multiply, t, (wide)a *(wide)b)              \
    TSM_BINARY(shift_left, t, (tsm_u##bits)b < (bits) ? (wide)a << b : 0)

#define TSM_DEFINE_UNSIGNED(t, bits, wide)                                                     \
    TSM_DEFINE_INTEGER(t, bits, wide)                                                          \
    TSM_UNARY(abs, t, x)                                                                       \
    TSM_BINARY(divide, t, b == 0 ? 0 : a / b)                                                  \
    TSM_BINARY(remainder, t, b == 0 ? 0 : a % b)                                               \
    TSM_BINARY(shift_right, t, b < (bits) ? a >> b : 0)                                        \
    TSM_BINARY(philox, t, tsm_philox_low(a, b))                                                \
    TSM_INLINE tsm_##t tsm_power_##t(tsm_##t a, tsm_##t b) {                                   \
        wide result = 1;                                                                       \
        for (wide square = a; b != 0; b >>= 1, square *= square) result *= b & 1 ? square : 1; \
        return (tsm_##t)result;                                                                \
    }

/* A negative exponent has the parity of its bits, which is all that a base of 1 or -1 needs. */
#define TSM_DEFINE_SIGNED(t, bits, wide)                                                   \
    TSM_DEFINE_INTEGER(t, bits, wide)                                                      \
    TSM_UNARY(abs, t, x < 0 ? tsm_negate_##t(x) : x)                                       \
    TSM_BINARY(divide, t, b == 0 ? 0 : b == -1 ? tsm_negate_##t(a) : a / b)                \
    TSM_BINARY(remainder, t, b == 0 || b == -1 ? 0 : a % b)                                \
    TSM_BINARY(shift_right, t, a >> tsm_minimum_u##bits((tsm_u##bits)b, 8 * sizeof a - 1)) \
    TSM_BINARY(power, t,                                                                   \
               b < 0 && a != 1 && a != -1 ? 0 : tsm_power_u##bits((tsm_u##bits)a, (tsm_u##bits)b))

TSM_DEFINE_UNSIGNED(u8, 8, uint32_t)
TSM_DEFINE_UNSIGNED(u16, 16, uint32_t)
TSM_DEFINE_UNSIGNED(u32, 32, uint32_t)
TSM_DEFINE_UNSIGNED(u64, 64, uint64_t)
TSM_DEFINE_SIGNED(i8, 8, uint32_t)
TSM_DEFINE_SIGNED(i16, 16, uint32_t)
TSM_DEFINE_SIGNED(i32, 32, uint32_t)
TSM_DEFINE_SIGNED(i64, 64, uint64_t)

TSM_INLINE bool tsm_index_is_valid(int64_t index, int64_t extent) {
    return (index >= -extent) & (index < extent);
}

TSM_INLINE int64_t tsm_wrap_index_i64(int64_t index, int64_t extent) {
    return tsm_max(tsm_min(index < 0 ? index + extent : index, extent - 1), 0);
}

/* ---- Floats --------------------------------------------------------------------------------- */

/* `a > b ? a : b` is one instruction, and already right when b is NaN. All ones are a NaN too. */
#define TSM_DEFINE_FLOAT(t, word)                                                         \
    TSM_DEFINE_COMPARISONS(t)                                                             \
    TSM_UNARY(negate, t, -x)                                                              \
    TSM_BINARY(add, t, a + b)                                                             \
    TSM_BINARY(subtract, t, a - b)                                                        \
    TSM_BINARY(multiply, t, (a * b))                                                      \
    TSM_BINARY(divide, t, a / b)                                                          \
    TSM_BINARY(keep_nan, t,                                                               \
               tsm_from_bits_##t(TSM_MASK(t, word, tsm_is_nan_##t(a)) | tsm_bits_##t(b))) \
    TSM_BINARY(maximum, t, tsm_keep_nan_##t(a, a > b ? a : b))                            \
    TSM_BINARY(minimum, t, tsm_keep_nan_##t(a, a < b ? a : b))

TSM_DEFINE_FLOAT(f32, uint32_t)
TSM_DEFINE_FLOAT(f64, uint64_t)
TSM_DEFINE_SELECT(f16)
TSM_DEFINE_SELECT(bf16)

/* ---- Casts ---------------------------------------------------------------------------------- */

#define TSM_CAST(from, to, expression) \
    TSM_INLINE tsm_##to tsm_cast_##from##_to_##to(tsm_##from x) { return (tsm_##to)(expression); }

/* Calls X(t, integer type, its lowest value, its highest value) for each integer type. */
#define TSM_EACH_INTEGER(X, t)      \
    X(t, i8, INT8_MIN, INT8_MAX)    \
    X(t, i16, INT16_MIN, INT16_MAX) \
    X(t, i32, INT32_MIN, INT32_MAX) \
    X(t, i64, INT64_MIN, INT64_MAX) \
    X(t, u8, 0, UINT8_MAX)          \
    X(t, u16, 0, UINT16_MAX)        \
    X(t, u32, 0, UINT32_MAX)        \
    X(t, u64, 0, UINT64_MAX)

#define TSM_WRAPPING_CAST(from, to, lowest, highest) TSM_CAST(from, to, x)

/* Only a value in range is converted. Where `highest` is not a float, it rounds up to the first
 * value that is out of range. */
#define TSM_SATURATING_CAST(from, to, lowest, highest)                                    \
    TSM_INLINE tsm_##to tsm_cast_##from##_to_##to(tsm_##from x) {                         \
        tsm_##from below_top = tsm_select_##from(x < (tsm_##from)(highest), x, 0);        \
        tsm_##to inside = (tsm_##to)tsm_at_least_##from(below_top, (tsm_##from)(lowest)); \
        return tsm_select_##to(x >= (tsm_##from)(highest), highest, inside);              \
    }

#define TSM_WIDENING_CAST(from, to, lowest, highest) \
    TSM_CAST(from, to, tsm_cast_f32_to_##to(tsm_cast_##from##_to_f32(x)))

#define TSM_DEFINE_PLAIN_CASTS(from, integer_cast) \
    TSM_EACH_INTEGER(integer_cast, from)           \
    TSM_CAST(from, b8, x != 0)                     \
    TSM_CAST(from, f32, x)                         \
    TSM_CAST(from, f64, x)

/* `exact` is x as a double, or one that rounds to the same 16-bit floats. */
#define TSM_DEFINE_INTEGER_CASTS(from, exact)                 \
    TSM_DEFINE_PLAIN_CASTS(from, TSM_WRAPPING_CAST)           \
    TSM_CAST(from, f16, tsm_cast_f64_to_f16((double)(exact))) \
    TSM_CAST(from, bf16, tsm_cast_f64_to_bf16((double)(exact)))

#define TSM_DEFINE_HALF_CASTS(from, other_half) \
    TSM_EACH_INTEGER(TSM_WIDENING_CAST, from)   \
    TSM_WIDENING_CAST(from, b8, , )             \
    TSM_WIDENING_CAST(from, other_half, , )     \
    TSM_WIDENING_CAST(from, f64, , )            \
    TSM_CAST(from, from, x)

TSM_DEFINE_PLAIN_CASTS(f32, TSM_SATURATING_CAST)
TSM_DEFINE_PLAIN_CASTS(f64, TSM_SATURATING_CAST)
TSM_DEFINE_HALF_CASTS(f16, bf16)
TSM_DEFINE_HALF_CASTS(bf16, f16)
TSM_DEFINE_INTEGER_CASTS(b8, x)
TSM_DEFINE_INTEGER_CASTS(i8, x)
TSM_DEFINE_INTEGER_CASTS(i16, x)
TSM_DEFINE_INTEGER_CASTS(i32, x)
TSM_DEFINE_INTEGER_CASTS(i64, (tsm_u64)tsm_abs_i64(x) >> 53
                                  ? (tsm_i64)tsm_round_to_odd((tsm_u64)x, 11)
                                  : x)
TSM_DEFINE_INTEGER_CASTS(u8, x)
TSM_DEFINE_INTEGER_CASTS(u16, x)
TSM_DEFINE_INTEGER_CASTS(u32, x)
TSM_DEFINE_INTEGER_CASTS(u64, x >> 53 ? tsm_round_to_odd(x, 11) : x)

#endif
