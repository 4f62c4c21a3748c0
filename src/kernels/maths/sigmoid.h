/* The S-shaped functions: logistic, tanh and erf. Each reaches its limits exactly and never passes
 * them. */
#ifndef TSM_KERNELS_MATHS_SIGMOID_H
#define TSM_KERNELS_MATHS_SIGMOID_H

#include "kernels/maths/exponential.h"

/* Built on e^-|x|, which cannot overflow, and which keeps the tiny results of very negative x. */
TSM_INLINE float tsm_logistic_f32(float x) {
    float decay = tsm_exp_floored_f32(tsm_at_least_f32(-tsm_abs_f32(x), TSM_EXP_FLOOR_F32));
    return tsm_select_f32(x < 0, decay, 1) / (1 + decay);
}

TSM_INLINE double tsm_logistic_f64(double x) {
    double decay = tsm_exp_floored_f64(tsm_at_least_f64(-tsm_abs_f64(x), TSM_EXP_FLOOR_F64));
    return tsm_select_f64(x < 0, decay, 1) / (1 + decay);
}

/* tanh x = (e^2x - 1) / (e^2x + 1). */
TSM_INLINE float tsm_tanh_f32(float x) {
    float growth = tsm_expm1_scaled_f32(2 * tsm_at_most_f32(tsm_abs_f32(x), 10), 0);
    return tsm_copy_sign_f32(growth / (growth + 2), x);
}

TSM_INLINE double tsm_tanh_f64(double x) {
    double growth = tsm_expm1_scaled_f64(2 * tsm_at_most_f64(tsm_abs_f64(x), 20), 0);
    return tsm_copy_sign_f64(growth / (growth + 2), x);
}

/* `inner` is erf(x) / x - 1 in x^2, for |x| <= 1. `outer` is the fourth root of erfc |x| in
 * |x| - 1, up to |x| = 4: the root is nearly as smooth as the logarithm, and cheaper to undo. */
TSM_INLINE float tsm_erf_f32(float x) {
    static const float inner[] = {0.12837912F,   -0.3761232F,  0.11280113F,
                                  -0.026709171F, 0.004914826F, -0.0005619422F};
    static const float outer[] = {0.62976956F,    -0.4154904F,    0.0043946374F, 0.05044926F,
                                  -0.0028744119F, -0.0065267226F, 0.0019834528F, -0.0001833676F};
    float size = tsm_abs_f32(x);
    /* Positive floats are ordered as their bits, and an integer minimum is the cheaper clamp. */
    int32_t bits = (int32_t)tsm_bits_f32(size), four = (int32_t)tsm_bits_f32(4);
    float clamped = tsm_from_bits_f32((uint32_t)(bits < four ? bits : four));
    float small = tsm_fma_f32(TSM_POLYNOMIAL(f32, size * size, inner), size, size);
    float root = TSM_POLYNOMIAL(f32, clamped - 1, outer), square = root * root;
    return tsm_copy_sign_f32(tsm_select_f32(size >= 1, tsm_fma_f32(-square, square, 1), small), x);
}

/* `inner` is as above. `outer` is log erfc |x| in |x| - 1, up to |x| = 6. */
TSM_INLINE double tsm_erf_f64(double x) {
    static const double inner[] = {
        0.12837916709551256,    -0.37612638903183343,    0.11283791670936931,
        -0.026866170641951913,  0.0052239775966388185,   -0.0008548325478417681,
        0.00012055280240012515, -1.4924459543357204e-05, 1.6444060883103884e-06,
        -1.618319425496339e-07, 1.3612783733385545e-08,  -7.599649786310397e-10};
    static const double outer[] = {
        -1.8496055099332482,     -2.638967514234783,      -0.8431072563591661,
        -0.0415610980289265,     0.010033825212172174,    -0.0019779013912193527,
        0.00023731705137337343,  2.6294825165592793e-05,  -2.7196361560805298e-05,
        9.668073311952715e-06,   -2.128865615553121e-06,  2.0270175684607196e-07,
        5.907450110693925e-08,   -3.3778205524448796e-08, 8.617590921032028e-09,
        -1.3358578894636762e-09, 1.210162634569367e-10,   -4.94167842698936e-12};
    double size = tsm_at_most_f64(tsm_abs_f64(x), 6);
    double small = tsm_fma_f64(TSM_POLYNOMIAL(f64, size * size, inner), size, size);
    double large = -tsm_expm1_scaled_f64(TSM_POLYNOMIAL(f64, size - 1, outer), 0);
    return tsm_copy_sign_f64(tsm_select_f64(size < 1, small, large), x);
}

#endif
