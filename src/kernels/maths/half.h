/* Conversions of float16 and bfloat16, which are held as their bits. Narrowing rounds once, to
 * nearest even. float16 follows x86's and Arm's instructions to the bit: a NaN keeps its sign and
 * the top of its payload, and becomes quiet. */
#ifndef TSM_KERNELS_MATHS_HALF_H
#define TSM_KERNELS_MATHS_HALF_H

#include "kernels/maths/basic.h"

TSM_INLINE float tsm_cast_f16_to_f32(uint16_t x) {
    int32_t size = x & 0x7FFF;
    uint32_t moved = (uint32_t)size << 13;
    float y = tsm_from_bits_f32(moved + ((127 - 15) << 23));
    y = tsm_select_f32(size < 0x0400, (float)size * 0x1p-24F, y);
    y = tsm_select_f32(size == 0x7C00, TSM_INFINITY, y);
    y = tsm_select_f32(size > 0x7C00, tsm_from_bits_f32(moved | 0x7FC00000), y);
    return tsm_from_bits_f32(tsm_bits_f32(y) | (uint32_t)(x & 0x8000) << 16);
}

TSM_INLINE float tsm_cast_bf16_to_f32(uint16_t x) { return tsm_from_bits_f32((uint32_t)x << 16); }

/* bits / 2^shift, rounded to nearest even. */
TSM_INLINE uint32_t tsm_shift_rounding(uint32_t bits, int shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

TSM_INLINE uint16_t tsm_cast_f32_to_f16(float x) {
    float size = tsm_at_most_f32(tsm_abs_f32(x), 0x1p16F); /* Which encodes as infinity. */
    uint32_t normal = tsm_shift_rounding(tsm_bits_f32(size) - ((127 - 15) << 23), 13);
    /* Floats just above 1/2 are as far apart as float16's denormals. */
    uint32_t denormal = tsm_bits_f32(size + 0.5F) - tsm_bits_f32(0.5F);
    uint32_t nan = (tsm_bits_f32(x) >> 13 & 0x03FF) | 0x7E00;
    uint32_t y = size < 0x1p-14F ? denormal : normal;
    return (uint16_t)((tsm_is_nan_f32(x) ? nan : y) | (tsm_bits_f32(x) >> 16 & 0x8000));
}

TSM_INLINE uint16_t tsm_cast_f32_to_bf16(float x) {
    uint32_t bits = tsm_bits_f32(x);
    return (uint16_t)(tsm_is_nan_f32(x) ? bits >> 16 | 0x0040 : tsm_shift_rounding(bits, 16));
}

/* Clears the lowest `count` bits and, if any was set, sets the next. Such rounding to odd does not
 * disturb a later rounding that drops at least two more bits. */
TSM_INLINE uint64_t tsm_round_to_odd(uint64_t bits, int count) {
    uint64_t dropped = ((uint64_t)1 << count) - 1;
    return (bits | ((bits & dropped) + dropped)) & ~dropped;
}

/* A float32 that rounds to the same float16 and bfloat16 as x. Its 13 significant bits are few
 * enough to fit even where bfloat16 is denormal. */
TSM_INLINE float tsm_toward_half(double x) {
    return (float)tsm_from_bits_f64(tsm_round_to_odd(tsm_bits_f64(x), 53 - 13));
}

TSM_INLINE uint16_t tsm_cast_f64_to_f16(double x) {
    return tsm_cast_f32_to_f16(tsm_toward_half(x));
}
TSM_INLINE uint16_t tsm_cast_f64_to_bf16(double x) {
    return tsm_cast_f32_to_bf16(tsm_toward_half(x));
}

#endif
