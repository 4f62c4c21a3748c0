/* Small helpers that every layer uses. Freestanding, so that kernels may include it. */
#ifndef TSM_BASE_COMMON_H
#define TSM_BASE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TSM_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define TSM_PRINTF(string, first) __attribute__((format(printf, string, first)))

/* Of every allocation and every buffer in a plan: a cache line, and the widest vector. */
#define TSM_ALIGNMENT 64

static inline int64_t tsm_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tsm_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tsm_clamp(int64_t x, int64_t low, int64_t high) {
    return tsm_min(tsm_max(x, low), high);
}

/* For x >= 0 and step > 0. */
static inline int64_t tsm_divide_up(int64_t x, int64_t step) { return (x + step - 1) / step; }
static inline int64_t tsm_round_up(int64_t x, int64_t step) {
    return tsm_divide_up(x, step) * step;
}

#endif
