/* sin, cos and atan2. An angle is first written as n pi/2 + r, with |r| <= pi/4. */
#ifndef TSM_KERNELS_MATHS_TRIGONOMETRY_H
#define TSM_KERNELS_MATHS_TRIGONOMETRY_H

#include "kernels/maths/remainder.h"

/* The high part ends in three zero bits, so its small multiples are exact. */
#define TSM_HALF_PI_HIGH 0x1.921fb54442d18p0
#define TSM_HALF_PI_LOW 0x1.1a62633145c07p-54

/* Only the two lowest bits of `n` mean anything. */
typedef struct {
    double r;
    uint64_t n;
} tsm_angle;

/* The fast paths take pi/2 in pieces of 30 bits, whose products with an n below 2^23 are exact. */
TSM_INLINE bool tsm_angle_is_fast_f32(float x) { return !(tsm_abs_f32(x) > 0x1p23F); }
TSM_INLINE bool tsm_angle_is_fast_f64(double x) { return !(tsm_abs_f64(x) > 0x1p23); }

TSM_INLINE tsm_angle tsm_angle_fast_f32(float x) {
    double rounded = tsm_fma_f64(x, 1 / TSM_HALF_PI_HIGH, TSM_ROUNDER_F64),
           n = rounded - TSM_ROUNDER_F64;
    double r = tsm_fma_f64(n, 0x1.de973dcb3b39ap-31, tsm_fma_f64(n, -0x1.921fb548p0, x));
    return (tsm_angle){r, tsm_bits_f64(rounded)};
}

TSM_INLINE tsm_angle tsm_angle_fast_f64(double x) {
    double rounded = tsm_fma_f64(x, 1 / TSM_HALF_PI_HIGH, TSM_ROUNDER_F64),
           n = rounded - TSM_ROUNDER_F64;
    tsm_pair second = tsm_exact_sum(tsm_fma_f64(n, -0x1.921fb548p0, x), n * 0x1.de973dc8p-31);
    tsm_pair third = tsm_exact_sum(second.high, n * 0x1.9d9cceb8p-62);
    double low = tsm_fma_f64(n, 0x1.1fc8f8cbb5bf7p-93, second.low + third.low);
    return (tsm_angle){third.high + low, tsm_bits_f64(rounded)};
}

/* The 32 bits of 2/pi that end `place` bits after the binary point. */
TSM_INLINE uint32_t tsm_two_over_pi_bits(int place) {
    static const uint32_t words[] = {
        0,          0xA2F9836E, 0x4E441529, 0xFC2757D1, 0xF534DDC0, 0xDB629599, 0x3C439041,
        0xFE5163AB, 0xDEBBC561, 0xB7246E3A, 0x424DD2E0, 0x06492EEA, 0x09D1921C, 0xFE1DEB1C,
        0xB129A73E, 0xE88235F5, 0x2EBB4484, 0xE99C7026, 0xB45F7E41, 0x3991D639, 0x835339F4,
        0x9C845F8B, 0xBDF9283B, 0x1FF897FF, 0xDE05980F, 0xEF2F118B, 0x5A0A6D1F, 0x6D367ECF,
        0x27CB09B7, 0x4F463F66, 0x9E5FEA2D, 0x7527BAC7, 0xEBE5F17B, 0x3D0739F7, 0x8A5292EA,
        0x6BFB5FB1, 0x1F8D5D08, 0x56033046, 0xFC7B6BAB};
    int word = place / 32, shift = place % 32;
    return (uint32_t)(((uint64_t)words[word] << 32 | words[word + 1]) >> (32 - shift));
}

/* Payne and Hanek's reduction. Bits of 2/pi that come early add only whole turns to x 2/pi, and
 * late ones add nothing that matters, so 192 bits in between give it modulo 4 in fixed point. */
TSM_SLOW_PATH tsm_angle tsm_angle_slow(double x) {
    enum { WORDS = 6 };
    tsm_unpacked parts = tsm_unpack(x);
    /* Of the angles that come here, only infinity is beyond the table. */
    if (parts.exponent < -30 || parts.exponent > 1023 - 52) return (tsm_angle){TSM_NAN, 0};
    uint32_t product[WORDS]; /* From the top, which has two bits before the point. */
    uint64_t carry = 0;
    for (int i = WORDS - 1; i >= 0; i--) {
        uint64_t word = tsm_two_over_pi_bits(parts.exponent + 30 + 32 * i);
        uint64_t low = word * (uint32_t)parts.significand + (uint32_t)carry;
        carry = word * (parts.significand >> 32) + (low >> 32) + (carry >> 32);
        product[i] = (uint32_t)low;
    }
    uint64_t n = ((uint64_t)product[0] + (1U << 29)) >> 30;
    double weight = 0x1p-30;
    tsm_pair fraction = {product[0] * weight - (double)n, 0};
    for (int i = 1; i < WORDS; i++) {
        weight *= 0x1p-32;
        tsm_pair sum = tsm_exact_sum(fraction.high, product[i] * weight);
        fraction = (tsm_pair){sum.high, fraction.low + sum.low};
    }
    tsm_pair r = tsm_exact_product(fraction.high, TSM_HALF_PI_HIGH);
    r.high += r.low + fraction.low * TSM_HALF_PI_HIGH + fraction.high * TSM_HALF_PI_LOW;
    return x < 0 ? (tsm_angle){-r.high, -n} : (tsm_angle){r.high, n};
}

/* The sine of the angle plus `quarters` quarter turns. The fits are of (sin r - r) / r^3 and
 * (cos r - 1) / r^2, in r^2. */
TSM_INLINE float tsm_sine_of_f32(tsm_angle angle, uint32_t quarters) {
    static const float odd[] = {-0.16666655F, 0.00833219F, -0.00019518405F};
    static const float even[] = {-0.5F, 0.041666646F, -0.0013887301F, 2.4430685e-05F};
    uint32_t n = (uint32_t)angle.n + quarters, use_cosine = -(n & 1);
    float r = (float)angle.r, square = r * r;
    uint32_t sine = tsm_bits_f32(tsm_fma_f32(TSM_POLYNOMIAL(f32, square, odd), square * r, r));
    uint32_t cosine = tsm_bits_f32(tsm_fma_f32(TSM_POLYNOMIAL(f32, square, even), square, 1));
    return tsm_from_bits_f32(((cosine & use_cosine) | (sine & ~use_cosine)) ^ (n >> 1 << 31));
}

TSM_INLINE double tsm_sine_of_f64(tsm_angle angle, uint64_t quarters) {
    static const double odd[] = {-0.16666666666666632,    0.008333333333322457,
                                 -0.00019841269829813505, 2.7557313686847783e-06,
                                 -2.5050756479521444e-08, 1.5896661758975713e-10};
    static const double even[] = {-0.5,
                                  0.0416666666666666,
                                  -0.0013888888888874441,
                                  2.4801587289635633e-05,
                                  -2.755731438720371e-07,
                                  2.0875727016116044e-09,
                                  -1.1359800014939505e-11};
    uint64_t n = angle.n + quarters, use_cosine = -(n & 1);
    double r = angle.r, square = r * r;
    uint64_t sine = tsm_bits_f64(tsm_fma_f64(TSM_POLYNOMIAL(f64, square, odd), square * r, r));
    uint64_t cosine = tsm_bits_f64(tsm_fma_f64(TSM_POLYNOMIAL(f64, square, even), square, 1));
    return tsm_from_bits_f64(((cosine & use_cosine) | (sine & ~use_cosine)) ^ (n >> 1 << 63));
}

#define TSM_DEFINE_SINES(t, type)                                                                  \
    TSM_INLINE type tsm_sin_fast_##t(type x) {                                                     \
        return tsm_select_##t(x == 0, x, tsm_sine_of_##t(tsm_angle_fast_##t(x), 0));               \
    }                                                                                              \
    TSM_INLINE type tsm_cos_fast_##t(type x) { return tsm_sine_of_##t(tsm_angle_fast_##t(x), 1); } \
    TSM_INLINE type tsm_sin_##t(type x) {                                                          \
        return tsm_angle_is_fast_##t(x) ? tsm_sin_fast_##t(x)                                      \
                                        : tsm_sine_of_##t(tsm_angle_slow(x), 0);                   \
    }                                                                                              \
    TSM_INLINE type tsm_cos_##t(type x) {                                                          \
        return tsm_angle_is_fast_##t(x) ? tsm_cos_fast_##t(x)                                      \
                                        : tsm_sine_of_##t(tsm_angle_slow(x), 1);                   \
    }

TSM_DEFINE_SINES(f32, float)
TSM_DEFINE_SINES(f64, double)

/* Finds the angle in the first octant as k pi/4 + atan t, with |t| <= 1/2, and reflects it into
 * place. The fit is of (atan t - t) / t^3 in t^2. */
TSM_INLINE double tsm_atan2_f64(double y, double x) {
    static const double fit[] = {-0.33333333333333315, 0.19999999999993825,  -0.1428571428500696,
                                 0.11111111070555028,  -0.09090907721598816, 0.07692277953984651,
                                 -0.06666228940730848, 0.05877849066972272,  -0.052302385278613105,
                                 0.04590275595524202,  -0.03713843992890532, 0.023682460205068416,
                                 -0.008382643995464893};
    bool steep = tsm_abs_f64(y) > tsm_abs_f64(x), behind = tsm_has_sign_f64(x);
    double low = tsm_abs_f64(tsm_select_f64(steep, x, y)),
           high = tsm_abs_f64(tsm_select_f64(steep, y, x));
    /* Near the diagonal, turn by pi/4. The difference is exact there, and the sum must not
     * overflow. */
    bool turned = (2 * low > high) | (low == TSM_INFINITY);
    double shrink = tsm_select_f64(high > 1, 0.5, 1);
    double t = tsm_select_f64(turned, (low - high) * shrink, low) /
               tsm_select_f64(turned, low * shrink + high * shrink, high);
    t = tsm_select_f64(low == high, 0, t); /* Not 0 / 0, nor infinity over infinity. */
    double k = tsm_select_f64(turned, 1, 0);
    k = tsm_select_f64(steep, 2 - k, k);
    t = tsm_select_f64(steep, -t, t);
    k = tsm_select_f64(behind, 4 - k, k);
    t = tsm_select_f64(behind, -t, t);
    double rest =
        tsm_fma_f64(TSM_POLYNOMIAL(f64, t * t, fit), t * t * t, k * (TSM_HALF_PI_LOW / 2));
    return tsm_copy_sign_f64(tsm_fma_f64(k, TSM_HALF_PI_HIGH / 2, t + rest), y);
}

TSM_INLINE float tsm_atan2_f32(float y, float x) { return (float)tsm_atan2_f64(y, x); }

#endif
