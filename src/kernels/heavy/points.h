/* The transforms of Winograd's minimal filtering, which gives 4 by 4 pixels of a 3 by 3 convolution
 * for 36 products of each channel and feature, where sliding the window takes 144.
 *
 * Along one axis, filtering is the transpose of multiplying polynomials, which can be done at six
 * points: 0, NEAR, -NEAR, FAR, -FAR and infinity. Along two that makes 36. */
#ifndef TSM_KERNELS_HEAVY_POINTS_H
#define TSM_KERNELS_HEAVY_POINTS_H

#include "kernels/heavy/tasks.h"
#include "kernels/simd.h"

#define TSM_PLOT 4      /* Outputs along a side of a tile. */
#define TSM_PLOT_SIDE 6 /* Inputs, and points. */
#define TSM_POINTS (TSM_PLOT_SIDE * TSM_PLOT_SIDE)

/* Near 1 and far from each other, which keeps rounding errors small, and with exact powers. */
#define TSM_NEAR 0.625F
#define TSM_FAR 1.5F

/* factor * x + y */
TSM_SIMD tsm_vector tsm_mix(float factor, tsm_vector x, tsm_vector y) {
    return tsm_vector_multiply_add(TSM_FLOAT32, tsm_vector_splat(factor), x, y);
}

/* Each result weighs `d` by the coefficients of the polynomial whose roots are the other points. */
TSM_SIMD void tsm_spread_line(tsm_vector out[TSM_PLOT_SIDE], const tsm_vector d[TSM_PLOT_SIDE]) {
    const float near2 = TSM_NEAR * TSM_NEAR, far2 = TSM_FAR * TSM_FAR;
    tsm_vector near_even = tsm_mix(-far2, d[2], d[4]), near_odd = tsm_mix(-far2, d[1], d[3]);
    tsm_vector far_even = tsm_mix(-near2, d[2], d[4]), far_odd = tsm_mix(-near2, d[1], d[3]);
    out[0] = tsm_mix(near2 * far2, d[0], tsm_mix(-near2 - far2, d[2], d[4]));
    out[1] = tsm_mix(TSM_NEAR, near_odd, near_even);
    out[2] = tsm_mix(-TSM_NEAR, near_odd, near_even);
    out[3] = tsm_mix(TSM_FAR, far_odd, far_even);
    out[4] = tsm_mix(-TSM_FAR, far_odd, far_even);
    out[5] = tsm_mix(near2 * far2, d[1], tsm_mix(-near2 - far2, d[3], d[5]));
}

/* Result i weighs each product by its point to the power i, over that polynomial's value there. The
 * point at infinity belongs to the last of the `count`, which is 3 or 4. */
TSM_SIMD void tsm_gather_line(int count, tsm_vector *out, const tsm_vector m[TSM_PLOT_SIDE]) {
    const double near2 = TSM_NEAR * TSM_NEAR, far2 = TSM_FAR * TSM_FAR;
    const double near = 1 / (2 * near2 * (near2 - far2)), far = 1 / (2 * far2 * (far2 - near2));
    tsm_vector near_even = m[1] + m[2], near_odd = m[1] - m[2];
    tsm_vector far_even = m[3] + m[4], far_odd = m[3] - m[4];
    out[0] = tsm_mix(near, near_even, tsm_mix(far, far_even, m[0] * (float)(1 / (near2 * far2))));
    out[1] = tsm_mix(near * TSM_NEAR, near_odd, far_odd * (float)(far * TSM_FAR));
    if (count == 3) {
        out[2] = tsm_mix(near * near2, near_even, tsm_mix(far * far2, far_even, m[5]));
        return;
    }
    out[2] = tsm_mix(near * near2, near_even, far_even * (float)(far * far2));
    out[3] =
        tsm_mix(near * near2 * TSM_NEAR, near_odd, tsm_mix(far * far2 * TSM_FAR, far_odd, m[5]));
}

/* Where a tile's first output is, and how many it has that exist. */
typedef struct {
    int64_t image;
    tsm_span lines, pixels;
} tsm_plot;

static inline int64_t tsm_plots_in_image(const tsm_sliding_axis axes[3]) {
    return tsm_divide_up(axes[1].output, TSM_PLOT) * tsm_divide_up(axes[2].output, TSM_PLOT);
}

static inline tsm_plot tsm_locate_plot(const tsm_sliding_axis axes[3], int64_t tile) {
    int64_t across = tsm_divide_up(axes[2].output, TSM_PLOT);
    int64_t down = tsm_divide_up(axes[1].output, TSM_PLOT);
    int64_t y = tile / across % down * TSM_PLOT, x = tile % across * TSM_PLOT;
    return (tsm_plot){tile / across / down,
                      {y, tsm_min(TSM_PLOT, axes[1].output - y)},
                      {x, tsm_min(TSM_PLOT, axes[2].output - x)}};
}

static inline int64_t tsm_first_pixel(const tsm_sliding_axis axes[3], const tsm_plot *tile) {
    return (tile->image * axes[1].output + tile->lines.first) * axes[2].output + tile->pixels.first;
}

/* Whether the window is 3 by 3, and moves by 1. */
static inline bool tsm_has_plots(const tsm_sliding_axis axes[3]) {
    if (axes[0].input * axes[0].output * axes[0].size != 1 || axes[0].before != 0) return false;
    for (int i = 1; i < 3; i++) {
        if (axes[i].size != 3 || axes[i].stride != 1) return false;
        if (axes[i].dilation != 1 || axes[i].input_dilation != 1) return false;
    }
    return true;
}

typedef const float *tsm_plot_inputs[TSM_PLOT_SIDE][TSM_PLOT_SIDE];

/* `zeros` stands for a pixel of padding. */
static inline void tsm_find_inputs(tsm_plot_inputs pixels, const tsm_sliding_axis axes[3],
                                   const tsm_plot *tile, const float *x, int64_t channels,
                                   const float *zeros) {
    for (int i = 0; i < TSM_PLOT_SIDE; i++) {
        for (int j = 0; j < TSM_PLOT_SIDE; j++) {
            int64_t line = tile->lines.first + i - axes[1].before;
            int64_t pixel = tile->pixels.first + j - axes[2].before;
            pixels[i][j] = zeros;
            if (line < 0 || line >= axes[1].input || pixel < 0 || pixel >= axes[2].input) continue;
            pixel += (tile->image * axes[1].input + line) * axes[2].input;
            pixels[i][j] = x + pixel * channels;
        }
    }
}

/* Transforms a vector of channels, and stores the points `step` bytes apart. */
TSM_SIMD void tsm_spread_inputs(char *to, int64_t step, tsm_plot_inputs pixels, int64_t channel) {
    tsm_vector half[TSM_PLOT_SIDE][TSM_PLOT_SIDE], in[TSM_PLOT_SIDE], out[TSM_PLOT_SIDE];
    TSM_ROLLED for (int i = 0; i < TSM_PLOT_SIDE; i++) {
        TSM_UNROLLED for (int j = 0; j < TSM_PLOT_SIDE; j++) {
            in[j] = tsm_vector_load(pixels[i][j] + channel);
        }
        tsm_spread_line(half[i], in);
    }
    TSM_ROLLED for (int j = 0; j < TSM_PLOT_SIDE; j++, to += step) {
        TSM_UNROLLED for (int i = 0; i < TSM_PLOT_SIDE; i++) in[i] = half[i][j];
        tsm_spread_line(out, in);
        TSM_UNROLLED for (int i = 0; i < TSM_PLOT_SIDE; i++) {
            tsm_vector_store(to + i * TSM_PLOT_SIDE * step, out[i]);
        }
    }
}

#endif
