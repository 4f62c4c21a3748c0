/* x^y as e^(y log |x|). The exponential multiplies the logarithm's relative error by up to 745, so
 * both work in more than the result's precision. Enough more that a power which can be represented,
 * such as 10^3, comes out exactly. */
#ifndef TSM_KERNELS_MATHS_POWER_H
#define TSM_KERNELS_MATHS_POWER_H

#include "kernels/maths/logarithm.h"

/* For a positive, finite x, to about 64 bits: n ln 2 + 2 s + 2/3 s^3 + s^5 fit(s^2), where
 * s = f / (2 + f), and all but the last term are pairs. */
TSM_INLINE tsm_pair tsm_log_pair(double x) {
    static const double fit[] = {0.3999999999999998,  0.28571428571443863, 0.22222222217780835,
                                 0.18181818845387263, 0.15384558318124114, 0.1333626920246773,
                                 0.11675677831507772, 0.11982660949514874};
    const tsm_pair two_thirds = {0x1.5555555555555p-1, 0x1.5555555555555p-55};
    double n, f = tsm_log_reduce_f64(x, &n);
    tsm_pair divisor = tsm_ordered_sum(2, f);
    double s = f / divisor.high;
    tsm_pair back = tsm_exact_product(s, divisor.high);
    double s_low = (f - back.high - back.low - s * divisor.low) / divisor.high;

    tsm_pair square = tsm_exact_product(s, s);
    tsm_pair cube = tsm_exact_product(square.high, s);
    tsm_pair cubic = tsm_exact_product(cube.high, two_thirds.high);
    cubic.low += (cube.low + square.low * s) * two_thirds.high + cube.high * two_thirds.low;
    double slope = 2 + 2 * square.high * (1 + square.high); /* Of 2 atanh s. */
    double rest = cube.high * square.high * TSM_POLYNOMIAL(f64, square.high, fit);

    tsm_pair first = tsm_ordered_sum(n * TSM_LN2_HIGH_F64, 2 * s);
    tsm_pair second = tsm_ordered_sum(first.high, cubic.high);
    double low = first.low + second.low + cubic.low + slope * s_low + n * TSM_LN2_LOW_F64;
    return tsm_ordered_sum(second.high, low + rest);
}

/* e^x, with far less than half an ULP of error before its last rounding. */
TSM_INLINE double tsm_exp_of_pair(tsm_pair x) {
    bool in_range = tsm_abs_f64(x.high) < TSM_EXP_LIMIT_F64;
    double high = tsm_select_f64(in_range, x.high, tsm_copy_sign_f64(TSM_EXP_LIMIT_F64, x.high));
    uint64_t biased;
    tsm_pair r = tsm_exp_reduce_to_pair(high, 2 * 1023, &biased);
    r = tsm_ordered_sum(r.high, r.low + tsm_select_f64(in_range, x.low, 0));
    tsm_pair linear = tsm_ordered_sum(1, r.high);
    double rest = tsm_fma_f64(r.low, linear.high, linear.low);
    rest = tsm_fma_f64(tsm_exp_series_f64(r.high), r.high * r.high, rest);
    return tsm_scale_f64(linear.high + rest, biased);
}

/* x^y with C99's signs and special cases, given |x|^y for the ordinary ones. */
TSM_INLINE double tsm_power_cases(double x, double y, double size) {
    double base = tsm_abs_f64(x);
    bool extreme = (base == 0) | (base == TSM_INFINITY);
    double direction = (base - 1) * y;
    size = tsm_select_f64(extreme, tsm_select_f64(direction > 0, TSM_INFINITY, 0), size);
    double negative =
        tsm_select_f64(tsm_round_f64(y / 2) == y / 2, size, tsm_copy_sign_f64(size, x));
    double fractional = tsm_select_f64((x < 0) & (x > -TSM_INFINITY), TSM_NAN, size);
    double result = tsm_select_f64(tsm_round_f64(y) == y, negative, fractional);
    result = tsm_select_f64(__builtin_isunordered(x, y), TSM_NAN, result);
    return tsm_select_f64((x == 1) | (y == 0), 1, result);
}

/* Beyond this exponent every base but 1 overflows or underflows. Clamping to it keeps the product
 * with the logarithm finite. */
TSM_INLINE double tsm_clamp_exponent(double y) {
    return tsm_at_least_f64(tsm_at_most_f64(y, 0x1p64), -0x1p64);
}

TSM_INLINE double tsm_power_f64(double x, double y) {
    double exponent = tsm_clamp_exponent(y);
    tsm_pair logarithm = tsm_log_pair(tsm_abs_f64(x));
    tsm_pair product = tsm_exact_product(exponent, logarithm.high);
    product.low = tsm_fma_f64(exponent, logarithm.low, product.low);
    return tsm_power_cases(x, y, tsm_exp_of_pair(product));
}

TSM_INLINE float tsm_power_f32(float x, float y) {
    double size = tsm_exp_f64(tsm_clamp_exponent(y) * tsm_log_f64(tsm_abs_f64(x)));
    return (float)tsm_power_cases(x, y, size);
}

#endif
