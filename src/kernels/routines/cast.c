/* The casts. Pairs of types whose bits convert alike share a routine, and most casts of 16-bit
 * floats are two others in a row, of which one is exact. */
#include "kernels/routines/parts.h"

#ifdef __F16C__
#include <immintrin.h>
#endif

#define AS_ID(id, name, short_name, storage, class) ID_##short_name = TSM_##id,
enum { TSM_DTYPES(AS_ID) };

/* The casts that are one loop. */
#define TO_INTEGERS(X, t) \
    X(t, i8) X(t, i16) X(t, i32) X(t, i64) X(t, u8) X(t, u16) X(t, u32) X(t, u64)
#define FROM_INTEGERS(X, t) \
    X(i8, t) X(i16, t) X(i32, t) X(i64, t) X(u8, t) X(u16, t) X(u32, t) X(u64, t)
#define FROM_UNSIGNED(X, t) X(u8, t) X(u16, t) X(u32, t) X(u64, t)
#define SIGN_EXTENSIONS(X) X(i8, u16) X(i8, u32) X(i8, u64) X(i16, u32) X(i16, u64) X(i32, u64)
#define TO_HALF(X, t) X(f64, t) X(i64, t) X(u64, t)

#define DIRECT_CASTS(X)   \
    FROM_UNSIGNED(X, b8)  \
    FROM_UNSIGNED(X, u8)  \
    FROM_UNSIGNED(X, u16) \
    FROM_UNSIGNED(X, u32) \
    FROM_UNSIGNED(X, u64) \
    SIGN_EXTENSIONS(X)    \
    FROM_INTEGERS(X, f32) \
    FROM_INTEGERS(X, f64) \
    TO_INTEGERS(X, f32)   \
    TO_INTEGERS(X, f64)   \
    TO_HALF(X, f16)       \
    TO_HALF(X, bf16)      \
    X(f32, b8) X(f64, b8) X(f32, f64) X(f64, f32) X(f32, bf16) X(bf16, f32)

#define AS_DIRECT(from, to) UNARY_ROUTINE(cast_##from##_to_##to, to, from)
DIRECT_CASTS(AS_DIRECT)

#ifdef __F16C__
static void cast_f16_to_f32(const tsm_rows *tiles, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        float *y = ROW(f32, tiles[0], r);
        const tsm_f16 *x = ROW(f16, tiles[1], r);
        int64_t c = 0;
        for (; c + 8 <= columns; c += 8) {
            _mm256_storeu_ps(y + c, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(x + c))));
        }
        for (; c < columns; c++) y[c] = _cvtsh_ss(x[c]);
    }
}

static void cast_f32_to_f16(const tsm_rows *tiles, int64_t rows, int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        tsm_f16 *y = ROW(f16, tiles[0], r);
        const float *x = ROW(f32, tiles[1], r);
        int64_t c = 0;
        for (; c + 8 <= columns; c += 8) {
            __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(x + c), _MM_FROUND_TO_NEAREST_INT);
            _mm_storeu_si128((void *)(y + c), halves);
        }
        for (; c < columns; c++) y[c] = _cvtss_sh(x[c], _MM_FROUND_TO_NEAREST_INT);
    }
}
#else
AS_DIRECT(f16, f32)
AS_DIRECT(f32, f16)
#endif

static __attribute__((noinline)) void cast_twice(const tsm_rows *tiles, int64_t rows,
                                                 int64_t columns, tsm_routine *first,
                                                 int64_t from_bytes, tsm_routine *second,
                                                 int64_t to_bytes) {
    enum { BLOCK = 256 };
    _Alignas(TSM_ALIGNMENT) char middle[BLOCK * sizeof(double)];
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t c = 0; c < columns; c += BLOCK) {
            tsm_rows steps[] = {{tiles[0].data + r * tiles[0].stride + c * to_bytes},
                                {middle},
                                {tiles[1].data + r * tiles[1].stride + c * from_bytes}};
            first(steps + 1, 1, tsm_min(columns - c, BLOCK));
            second(steps, 1, tsm_min(columns - c, BLOCK));
        }
    }
}

/* Source, the type that holds it exactly, target. */
/* clang-format off */
#define HALF_CASTS(X, half, other_half)                                    \
    X(half, f32, b8) X(half, f32, f64) X(half, f32, other_half)            \
    X(half, f32, i8) X(half, f32, i16) X(half, f32, i32) X(half, f32, i64) \
    X(half, f32, u8) X(half, f32, u16) X(half, f32, u32) X(half, f32, u64) \
    X(i8, f32, half) X(i16, f32, half) X(i32, f64, half)                   \
    X(u8, f32, half) X(u16, f32, half) X(u32, f64, half)
/* clang-format on */
#define DOUBLE_CASTS(X) HALF_CASTS(X, f16, bf16) HALF_CASTS(X, bf16, f16)

#define AS_DOUBLE(from, middle, to)                                                           \
    static void cast_##from##_to_##to(const tsm_rows *tiles, int64_t rows, int64_t columns) { \
        cast_twice(tiles, rows, columns, cast_##from##_to_##middle, sizeof(tsm_##from),       \
                   cast_##middle##_to_##to, sizeof(tsm_##to));                                \
    }
DOUBLE_CASTS(AS_DOUBLE)

#define AS_ENTRY(from, to) [ID_##from][ID_##to] = cast_##from##_to_##to,
#define AS_DOUBLE_ENTRY(from, middle, to) AS_ENTRY(from, to)
static tsm_routine *const casts[TSM_DTYPE_LIMIT][TSM_DTYPE_LIMIT] = {
    DIRECT_CASTS(AS_ENTRY) DOUBLE_CASTS(AS_DOUBLE_ENTRY) AS_ENTRY(f16, f32) AS_ENTRY(f32, f16)};

/* The table has every pair in which a sign matters. In the rest, an integer target takes the same
 * bits as its unsigned twin, and so does a source that is not extended. */
tsm_routine *TSM_KERNEL(cast_routine)(tsm_dtype from, tsm_dtype to) {
    if (casts[from][to]) return casts[from][to];
    if (to != TSM_BOOL) to = tsm_unsigned_twin(to);
    return casts[from][to] ? casts[from][to] : casts[tsm_unsigned_twin(from)][to];
}
