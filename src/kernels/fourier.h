/* The fast Fourier transform, in float64 whatever the tensor's type. It is Stockham's form, which
 * needs no reordering, with one pass for each factor of the length. A length with a large prime
 * factor becomes a convolution of a power of two, by Bluestein's identity.
 *
 * Several signals are transformed together, interleaved, with real and imaginary parts apart. Every
 * inner loop is then contiguous, and a signal's result does not depend on its company. */
#ifndef TSM_KERNELS_FOURIER_H
#define TSM_KERNELS_FOURIER_H

#include "base/common.h"

typedef struct {
    double real, imaginary;
} tsm_complex;

typedef struct {
    double *real, *imaginary;
} tsm_signals;

typedef struct {
    int64_t length, size;     /* Of a signal, and tsm_fourier_size() of that. */
    const tsm_complex *roots; /* exp(-2 pi i k / size), for k below `size`. */
    /* Only if the two differ: exp(-pi i k^2 / length), for k below `length`; and the
     * transform of that, laid out either side of 0, divided by `size`. */
    const tsm_complex *chirp, *filter;
} tsm_fourier_tables;

/* A pass costs its radix for each element, so beyond this the convolution is cheaper. */
enum { TSM_LARGEST_RADIX = 31 };

/* 0 if `length` has no small factor. */
static inline int64_t tsm_next_radix(int64_t length) {
    if (length % 4 == 0) return 4;
    for (int64_t radix = 2; radix <= TSM_LARGEST_RADIX; radix++) {
        if (length % radix == 0) return radix;
    }
    return 0;
}

static inline int64_t tsm_fourier_size(int64_t length) {
    int64_t rest = length, size = 1;
    for (int64_t radix; (radix = tsm_next_radix(rest));) rest /= radix;
    if (rest == 1) return length;
    while (size < 2 * length - 1) size *= 2;
    return size;
}

static inline tsm_complex tsm_signal_at(tsm_signals x, int64_t index) {
    return (tsm_complex){x.real[index], x.imaginary[index]};
}

static inline void tsm_set_signal(tsm_signals x, int64_t index, tsm_complex value) {
    x.real[index] = value.real;
    x.imaginary[index] = value.imaginary;
}

static inline tsm_complex tsm_complex_sum(tsm_complex a, tsm_complex b) {
    return (tsm_complex){a.real + b.real, a.imaginary + b.imaginary};
}

static inline tsm_complex tsm_complex_difference(tsm_complex a, tsm_complex b) {
    return (tsm_complex){a.real - b.real, a.imaginary - b.imaginary};
}

static inline tsm_complex tsm_complex_product(tsm_complex a, tsm_complex b) {
    return (tsm_complex){a.real * b.real - a.imaginary * b.imaginary,
                         a.real * b.imaginary + a.imaginary * b.real};
}

/* `width` transforms of `radix` points. Point k of the inputs starts at x[k * gap], and point j of
 * the results at y[j * width]. The latter is then turned by roots[j * turn]. */
typedef struct {
    tsm_signals x, y;
    int64_t radix, width, gap, turn;
} tsm_butterflies;

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define TSM_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define TSM_INDEPENDENT _Pragma("GCC ivdep")
#endif

static inline void tsm_butterflies_of_4(const tsm_fourier_tables *tables, tsm_butterflies on) {
    const tsm_complex *roots = tables->roots;
    tsm_complex once = roots[on.turn], twice = roots[2 * on.turn], thrice = roots[3 * on.turn];
    TSM_INDEPENDENT
    for (int64_t i = 0; i < on.width; i++) {
        tsm_complex a = tsm_signal_at(on.x, i), b = tsm_signal_at(on.x, i + on.gap);
        tsm_complex c = tsm_signal_at(on.x, i + 2 * on.gap),
                    d = tsm_signal_at(on.x, i + 3 * on.gap);
        tsm_complex even = tsm_complex_sum(a, c), odd = tsm_complex_sum(b, d);
        tsm_complex along = tsm_complex_difference(a, c);
        tsm_complex across = {b.imaginary - d.imaginary, d.real - b.real};
        tsm_set_signal(on.y, i, tsm_complex_sum(even, odd));
        tsm_set_signal(on.y, i + on.width,
                       tsm_complex_product(tsm_complex_sum(along, across), once));
        tsm_set_signal(on.y, i + 2 * on.width,
                       tsm_complex_product(tsm_complex_difference(even, odd), twice));
        tsm_set_signal(on.y, i + 3 * on.width,
                       tsm_complex_product(tsm_complex_difference(along, across), thrice));
    }
}

static inline void tsm_butterflies_of_any(const tsm_fourier_tables *tables, tsm_butterflies on) {
    int64_t spoke = tables->size / on.radix;
    for (int64_t j = 0; j < on.radix; j++) {
        tsm_signals y = {on.y.real + j * on.width, on.y.imaginary + j * on.width};
        int64_t angle = j * on.turn;
        for (int64_t i = 0; i < on.width; i++) tsm_set_signal(y, i, (tsm_complex){0, 0});
        for (int64_t k = 0; k < on.radix; k++) {
            tsm_complex root = tables->roots[angle];
            TSM_INDEPENDENT
            for (int64_t i = 0; i < on.width; i++) {
                tsm_complex term = tsm_complex_product(tsm_signal_at(on.x, i + k * on.gap), root);
                tsm_set_signal(y, i, tsm_complex_sum(tsm_signal_at(y, i), term));
            }
            angle += j * spoke;
            if (angle >= tables->size) angle -= tables->size;
        }
    }
}

/* Transforms `count` interleaved signals of `size` points in buffers[0]. It may swap the two. */
static inline void tsm_fourier_passes(const tsm_fourier_tables *tables, int64_t count,
                                      tsm_signals *buffers) {
    for (int64_t rest = tables->size, done = 1; rest > 1;) {
        int64_t radix = tsm_next_radix(rest), width = done * count;
        tsm_signals x = buffers[0], y = buffers[1];
        rest /= radix;
        for (int64_t p = 0; p < rest; p++) {
            tsm_butterflies on = {{x.real + p * width, x.imaginary + p * width},
                                  {y.real + p * radix * width, y.imaginary + p * radix * width},
                                  radix,
                                  width,
                                  rest * width,
                                  p * done};
            if (radix == 4) {
                tsm_butterflies_of_4(tables, on);
            } else {
                tsm_butterflies_of_any(tables, on);
            }
        }
        done *= radix;
        buffers[0] = y;
        buffers[1] = x;
    }
}

/* Multiplies point k by factors[k], with `sign` on its imaginary part first. */
static inline void tsm_modulate(tsm_signals x, double sign, const tsm_complex *factors,
                                int64_t points, int64_t count) {
    for (int64_t k = 0; k < points; k++) {
        for (int64_t i = k * count; i < (k + 1) * count; i++) {
            tsm_complex value = {x.real[i], sign * x.imaginary[i]};
            tsm_set_signal(x, i, tsm_complex_product(value, factors[k]));
        }
    }
}

/* The same, for signals of `length` points. The buffers have room for `size`. */
static inline void tsm_fourier_transform(const tsm_fourier_tables *tables, int64_t count,
                                         tsm_signals *buffers) {
    if (tables->size == tables->length) {
        tsm_fourier_passes(tables, count, buffers);
        return;
    }
    tsm_modulate(buffers[0], 1, tables->chirp, tables->length, count);
    for (int64_t i = tables->length * count; i < tables->size * count; i++) {
        tsm_set_signal(buffers[0], i, (tsm_complex){0, 0});
    }
    tsm_fourier_passes(tables, count, buffers);
    /* The way back is a forward transform between two conjugations. */
    tsm_modulate(buffers[0], -1, tables->filter, tables->size, count);
    tsm_fourier_passes(tables, count, buffers);
    tsm_modulate(buffers[0], -1, tables->chirp, tables->length, count);
}

#endif
