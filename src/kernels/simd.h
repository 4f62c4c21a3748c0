/* Vectors as wide as the instruction set allows, and the only place where intrinsics appear.
 *
 * A tsm_vector is a register's worth of bits. Functions that care what it holds take a tsm_dtype,
 * which must be a constant where they are inlined, so that one source serves every type at no cost.
 * Memory needs no alignment, and nothing is touched beyond the bytes that are asked for. */
#ifndef TSM_KERNELS_SIMD_H
#define TSM_KERNELS_SIMD_H

#include "base/common.h"
#include "tensmith.h"

#include <string.h>

#if defined(__AVX512F__) && defined(__AVX512BW__)
#define TSM_HAS_AVX512
#endif
#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define TSM_HAS_AVX2
#endif

/* Blocking and packing depend on these two and on nothing else of the instruction set. A build may
 * define them as those of another set, and then gets that set's layouts in portable code. */
#if defined(TSM_VECTOR_BYTES)
#elif defined(TSM_HAS_AVX512)
#define TSM_VECTOR_BYTES 64
#define TSM_REGISTERS 32
#elif defined(TSM_HAS_AVX2)
#define TSM_VECTOR_BYTES 32
#define TSM_REGISTERS 16
#elif defined(__aarch64__)
#define TSM_VECTOR_BYTES 16
#define TSM_REGISTERS 32
#else
#define TSM_VECTOR_BYTES 16
#define TSM_REGISTERS 16
#endif

#if TSM_VECTOR_BYTES == 64 && defined(TSM_HAS_AVX512)
#include <immintrin.h>
#define TSM_SIMD_AVX512
#elif TSM_VECTOR_BYTES == 32 && defined(TSM_HAS_AVX2)
#include <immintrin.h>
#define TSM_SIMD_AVX2
#elif TSM_VECTOR_BYTES == 16 && defined(__aarch64__)
#include <arm_neon.h>
#define TSM_SIMD_NEON
#elif TSM_VECTOR_BYTES == 16 && defined(__SSE2__)
#include <emmintrin.h>
#define TSM_SIMD_SSE2
#endif

/* Whether storing part of a vector is as quick as storing all of it. */
#if TSM_VECTOR_BYTES == 64
#define TSM_HAS_MASKS 1
#else
#define TSM_HAS_MASKS 0
#endif

#define TSM_LANES (TSM_VECTOR_BYTES >> 2) /* Of float32. */

/* A build that only plans and packs, or that is sanitized, should be small rather than fast. */
#if defined(TSM_PLANS_ONLY) || defined(TSM_SANITIZED)
#define TSM_SIMD static inline
#else
#define TSM_SIMD static inline __attribute__((always_inline))
#endif

/* For loops whose count is constant once they are inlined. Given a number, clang would unroll them
 * before it knew that count. */
#if defined(TSM_PLANS_ONLY) || defined(TSM_SANITIZED)
#define TSM_UNROLLED
#define TSM_ROLLED
#elif defined(__clang__)
#define TSM_UNROLLED _Pragma("clang loop unroll(full)")
#define TSM_ROLLED _Pragma("clang loop unroll(disable)")
#else
#define TSM_UNROLLED _Pragma("GCC unroll 16")
#define TSM_ROLLED _Pragma("GCC unroll 1")
#endif

typedef float tsm_vector __attribute__((vector_size(TSM_VECTOR_BYTES)));
typedef double tsm_vector_f64 __attribute__((vector_size(TSM_VECTOR_BYTES)));
typedef uint32_t tsm_vector_u32 __attribute__((vector_size(TSM_VECTOR_BYTES)));
typedef int32_t tsm_vector_i32 __attribute__((vector_size(TSM_VECTOR_BYTES)));
typedef uint64_t tsm_vector_u64 __attribute__((vector_size(TSM_VECTOR_BYTES)));
typedef uint16_t tsm_vector_u16 __attribute__((vector_size(TSM_VECTOR_BYTES / 2)));
typedef uint8_t tsm_vector_u8 __attribute__((vector_size(TSM_VECTOR_BYTES / 4)));

/* For the types that the heavy kernels take. They take int8 only in pairs. */
TSM_SIMD int64_t tsm_element_bytes(tsm_dtype dtype) {
    if (dtype == TSM_FLOAT16 || dtype == TSM_BFLOAT16 || dtype == TSM_INT8) return 2;
    return dtype == TSM_FLOAT64 || dtype == TSM_INT64 ? 8 : 4;
}

/* ---- Memory ---- */

TSM_SIMD tsm_vector tsm_vector_load(const void *from) {
    tsm_vector x;
    memcpy(&x, from, sizeof x);
    return x;
}

TSM_SIMD void tsm_vector_store(void *to, tsm_vector x) { memcpy(to, &x, sizeof x); }

#if defined(TSM_SIMD_AVX512)
TSM_SIMD __mmask16 tsm_first_bytes(int64_t bytes) { return (__mmask16)((1U << (bytes >> 2)) - 1); }
#elif defined(TSM_SIMD_AVX2)
TSM_SIMD __m256i tsm_first_bytes(int64_t bytes) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)bytes),
                              _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
}
#endif

/* `bytes` is a multiple of 4, from 4 to a whole vector. The other lanes are zero. */
TSM_SIMD tsm_vector tsm_vector_load_first(const void *from, int64_t bytes) {
#if defined(TSM_SIMD_AVX512)
    return _mm512_maskz_loadu_ps(tsm_first_bytes(bytes), from);
#elif defined(TSM_SIMD_AVX2)
    return _mm256_maskload_ps(from, tsm_first_bytes(bytes));
#elif TSM_VECTOR_BYTES == 16
    if (bytes == 16) return tsm_vector_load(from);
    float first, second = 0, third = 0;
    memcpy(&first, from, 4);
    if (bytes > 4) memcpy(&second, (const char *)from + 4, 4);
    if (bytes > 8) memcpy(&third, (const char *)from + 8, 4);
    return (tsm_vector){first, second, third, 0};
#else
    tsm_vector x = {0};
    memcpy(&x, from, (size_t)bytes);
    return x;
#endif
}

TSM_SIMD void tsm_vector_store_first(void *to, tsm_vector x, int64_t bytes) {
#if defined(TSM_SIMD_AVX512)
    _mm512_mask_storeu_ps(to, tsm_first_bytes(bytes), x);
#elif defined(TSM_SIMD_AVX2)
    /* AMD's masked store is slower than these pieces. */
    if (bytes == TSM_VECTOR_BYTES) {
        tsm_vector_store(to, x);
        return;
    }
    __m128 rest = _mm256_castps256_ps128(x);
    if (bytes & 16) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(x, 1);
    }
    if (bytes & 8) {
        _mm_storel_epi64((void *)((char *)to + (bytes & 16)), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (bytes & 4) _mm_store_ss((void *)((char *)to + (bytes & 24)), rest);
#else
    TSM_UNROLLED for (int64_t i = 0; i < TSM_LANES; i++) {
        uint32_t lane = ((tsm_vector_u32)x)[i];
        if (4 * i < bytes) memcpy((char *)to + 4 * i, &lane, 4);
    }
#endif
}

/* Subtracting zero changes no value, so compilers keep only the broadcast. */
TSM_SIMD tsm_vector tsm_vector_splat(float x) { return x - (tsm_vector){0}; }

/* A pair of int16 is read as one of these. */
typedef uint32_t tsm_loose_u32 __attribute__((aligned(2), may_alias));

/* The element at `from`, in every lane. */
TSM_SIMD tsm_vector tsm_vector_load_splat(tsm_dtype dtype, const void *from) {
    switch (dtype) {
    case TSM_FLOAT32: return tsm_vector_splat(*(const float *)from);
    case TSM_FLOAT64: return (tsm_vector)(*(const double *)from - (tsm_vector_f64){0});
    case TSM_INT32: return (tsm_vector)(*(const tsm_loose_u32 *)from - (tsm_vector_u32){0});
    default: return (tsm_vector)(*(const uint64_t *)from - (tsm_vector_u64){0});
    }
}

/* Each lane of `mask` is all ones or all zeros. */
TSM_SIMD tsm_vector tsm_vector_select(tsm_vector_u32 mask, tsm_vector yes, tsm_vector no) {
    return (tsm_vector)((mask & (tsm_vector_u32)yes) | (~mask & (tsm_vector_u32)no));
}

/* TSM_LANES narrow numbers, each in the low bits of a lane. */
TSM_SIMD tsm_vector_u32 tsm_vector_load_u8(const void *from) {
#if defined(TSM_SIMD_AVX512)
    return (tsm_vector_u32)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
#elif defined(TSM_SIMD_AVX2)
    return (tsm_vector_u32)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
#else
    tsm_vector_u8 x;
    memcpy(&x, from, sizeof x);
    return __builtin_convertvector(x, tsm_vector_u32);
#endif
}

TSM_SIMD tsm_vector_u32 tsm_vector_load_u16(const void *from) {
#if defined(TSM_SIMD_AVX512)
    return (tsm_vector_u32)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
#elif defined(TSM_SIMD_AVX2)
    return (tsm_vector_u32)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
#else
    tsm_vector_u16 x;
    memcpy(&x, from, sizeof x);
    return __builtin_convertvector(x, tsm_vector_u32);
#endif
}

TSM_SIMD tsm_vector tsm_vector_load_f16(const void *from) {
#if defined(TSM_SIMD_AVX512)
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif defined(TSM_SIMD_AVX2)
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
#elif defined(TSM_SIMD_NEON)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
    /* The exponent's bias grows by 112, and by as much again for infinities and NaN. A subnormal is
     * read as if it had a leading one, which is then subtracted. */
    const uint32_t rebias = 112U << 23;
    tsm_vector_u32 bits = tsm_vector_load_u16(from), exponent = bits & 0x7C00;
    tsm_vector_u32 normal = ((bits & 0x7FFF) << 13) + rebias;
    normal += (tsm_vector_u32)(exponent == 0x7C00) & rebias;
    tsm_vector subnormal = (tsm_vector)(normal + (1U << 23)) - 0x1p-14F;
    tsm_vector magnitude =
        tsm_vector_select((tsm_vector_u32)(exponent == 0), subnormal, (tsm_vector)normal);
    return (tsm_vector)((tsm_vector_u32)magnitude | (bits & 0x8000) << 16);
#endif
}

/* TSM_LANES pairs of int8, as pairs of int16. */
TSM_SIMD tsm_vector tsm_vector_load_pairs(const void *from) {
#if defined(TSM_SIMD_AVX512)
    return (tsm_vector)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
#elif defined(TSM_SIMD_AVX2)
    return (tsm_vector)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
#elif defined(TSM_SIMD_SSE2)
    __m128i bytes = _mm_loadl_epi64(from);
    return (tsm_vector)_mm_srai_epi16(_mm_unpacklo_epi8(bytes, bytes), 8);
#else
    int8_t __attribute__((vector_size(TSM_VECTOR_BYTES / 2))) bytes;
    memcpy(&bytes, from, sizeof bytes);
    typedef int16_t words __attribute__((vector_size(TSM_VECTOR_BYTES)));
    return (tsm_vector) __builtin_convertvector(bytes, words);
#endif
}

/* A whole vector of `dtype`'s working type: 16-bit floats become float32, and int8 int16. */
TSM_SIMD tsm_vector tsm_vector_load_widened(tsm_dtype dtype, const void *from) {
    if (dtype == TSM_INT8) return tsm_vector_load_pairs(from);
    if (dtype == TSM_FLOAT16) return tsm_vector_load_f16(from);
    if (dtype == TSM_BFLOAT16) return (tsm_vector)(tsm_vector_load_u16(from) << 16);
    return tsm_vector_load(from);
}

/* `address` need not be valid. */
TSM_SIMD void tsm_prefetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2); /* NOLINT(performance-no-int-to-ptr) */
}

/* The same, into the first cache, for what is needed within a microsecond. */
TSM_SIMD void tsm_prefetch_near(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 3); /* NOLINT(performance-no-int-to-ptr) */
}

/* Stops gcc for Arm from hoisting every load above this point, which would run out of registers. */
TSM_SIMD void tsm_keep_order(void) {
#if defined(TSM_SIMD_NEON) && !defined(__clang__)
    __asm__ volatile("");
#endif
}

/* Stops a compiler for x86 from loading `*x` again for each of its uses. */
TSM_SIMD void tsm_keep_in_register(tsm_vector *x) {
#if defined(TSM_SIMD_AVX512) || defined(TSM_SIMD_AVX2)
    __asm__("" : "+v"(*x));
#else
    (void)x;
#endif
}

/* ---- Arithmetic ---- */

/* a * b + c. Floats are rounded once where the instruction set can fuse the two. Integers wrap. */
TSM_SIMD tsm_vector tsm_vector_multiply_add(tsm_dtype dtype, tsm_vector a, tsm_vector b,
                                            tsm_vector c) {
    if (dtype == TSM_INT32) {
        return (tsm_vector)((tsm_vector_u32)a * (tsm_vector_u32)b + (tsm_vector_u32)c);
    }
    if (dtype == TSM_INT64) {
        return (tsm_vector)((tsm_vector_u64)a * (tsm_vector_u64)b + (tsm_vector_u64)c);
    }
    tsm_vector_f64 x = (tsm_vector_f64)a, y = (tsm_vector_f64)b, z = (tsm_vector_f64)c;
#if defined(TSM_SIMD_AVX512)
    if (dtype == TSM_FLOAT32) return _mm512_fmadd_ps(a, b, c);
    return (tsm_vector)_mm512_fmadd_pd(x, y, z);
#elif defined(TSM_SIMD_AVX2)
    if (dtype == TSM_FLOAT32) return _mm256_fmadd_ps(a, b, c);
    return (tsm_vector)_mm256_fmadd_pd(x, y, z);
#elif defined(TSM_SIMD_NEON)
    if (dtype == TSM_FLOAT32) return vfmaq_f32(c, a, b);
    return (tsm_vector)vfmaq_f64(z, x, y);
#else
    return dtype == TSM_FLOAT32 ? a * b + c : (tsm_vector)(x * y + z);
#endif
}

/* Adds to each int32 of `c` the two products of that lane's pairs of int16. Nothing saturates, as
 * the instructions that multiply bytes would. */
TSM_SIMD tsm_vector tsm_vector_add_pair_products(tsm_vector a, tsm_vector b, tsm_vector c) {
#if defined(TSM_SIMD_AVX512)
    tsm_vector_u32 sums = (tsm_vector_u32)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(TSM_SIMD_AVX2)
    tsm_vector_u32 sums = (tsm_vector_u32)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(TSM_SIMD_SSE2)
    tsm_vector_u32 sums = (tsm_vector_u32)_mm_madd_epi16((__m128i)a, (__m128i)b);
#elif defined(TSM_SIMD_NEON)
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
    int32x4_t low = vmull_s16(vget_low_s16(x), vget_low_s16(y));
    tsm_vector_u32 sums = (tsm_vector_u32)vpaddq_s32(low, vmull_high_s16(x, y));
#else
    tsm_vector_i32 x = (tsm_vector_i32)((tsm_vector_u32)a << 16) >> 16;
    tsm_vector_i32 y = (tsm_vector_i32)((tsm_vector_u32)b << 16) >> 16;
    tsm_vector_i32 high = ((tsm_vector_i32)a >> 16) * ((tsm_vector_i32)b >> 16);
    tsm_vector_u32 sums = (tsm_vector_u32)(x * y) + (tsm_vector_u32)high;
#endif
    return (tsm_vector)(sums + (tsm_vector_u32)c);
}

/* The same in one instruction, on a CPU that has VNNI at this width. As assembly it needs no build
 * of the kernels of its own. Older toolchains lack the encoding for AVX2. */
#if defined(TSM_SIMD_AVX512)
#define TSM_VNNI(name) name
#elif defined(TSM_SIMD_AVX2) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define TSM_VNNI(name) "%{vex%} " name
#endif

TSM_SIMD tsm_vector tsm_vector_add_pair_products_vnni(tsm_vector a, tsm_vector b, tsm_vector c) {
#ifdef TSM_VNNI
    __asm__(TSM_VNNI("vpdpwssd") " %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#else
    return tsm_vector_add_pair_products(a, b, c);
#endif
}

/* Adds to each int32 of `c` the four products of that lane's bytes: unsigned in `a`, and signed in
 * `b`. A build that has VNNI at this width needs a CPU that has it. */
TSM_SIMD tsm_vector tsm_vector_add_quad_products(tsm_vector a, tsm_vector b, tsm_vector c) {
#ifdef TSM_VNNI
    __asm__(TSM_VNNI("vpdpbusd") " %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
#else
    tsm_vector_u32 sums = (tsm_vector_u32)c;
    for (int shift = 0; shift < 32; shift += 8) {
        tsm_vector_i32 x = (tsm_vector_i32)((tsm_vector_u32)a << shift >> 24);
        sums += (tsm_vector_u32)(x * ((tsm_vector_i32)((tsm_vector_u32)b << shift) >> 24));
    }
    return (tsm_vector)sums;
#endif
}

TSM_SIMD tsm_vector tsm_vector_lesser_i16(tsm_vector a, tsm_vector b) {
#if defined(TSM_SIMD_AVX512)
    return (tsm_vector)_mm512_min_epi16((__m512i)a, (__m512i)b);
#else
    typedef int16_t shorts __attribute__((vector_size(TSM_VECTOR_BYTES)));
    return tsm_vector_select((tsm_vector_u32)((shorts)a < (shorts)b), a, b);
#endif
}

TSM_SIMD tsm_vector tsm_vector_add(tsm_dtype dtype, tsm_vector a, tsm_vector b) {
    switch (dtype) {
    case TSM_FLOAT32: return a + b;
    case TSM_FLOAT64: return (tsm_vector)((tsm_vector_f64)a + (tsm_vector_f64)b);
    case TSM_INT32: return (tsm_vector)((tsm_vector_u32)a + (tsm_vector_u32)b);
    default: return (tsm_vector)((tsm_vector_u64)a + (tsm_vector_u64)b);
    }
}

/* The rest are for float32 and float64. */
TSM_SIMD tsm_vector tsm_vector_lowest(tsm_dtype dtype) {
    if (dtype == TSM_FLOAT32) return tsm_vector_splat(-__builtin_inff());
    return (tsm_vector)(-__builtin_inf() - (tsm_vector_f64){0});
}

/* a > b ? a : b, so a NaN in `a` is passed over and one in `b` is kept. */
TSM_SIMD tsm_vector tsm_vector_greater(tsm_dtype dtype, tsm_vector a, tsm_vector b) {
    if (dtype == TSM_FLOAT64) {
        return tsm_vector_select((tsm_vector_u32)((tsm_vector_f64)a > (tsm_vector_f64)b), a, b);
    }
#if defined(TSM_SIMD_AVX512)
    return _mm512_max_ps(a, b);
#elif defined(TSM_SIMD_AVX2)
    return _mm256_max_ps(a, b);
#else
    return tsm_vector_select((tsm_vector_u32)(a > b), a, b);
#endif
}

/* a < b ? a : b, for float32. */
TSM_SIMD tsm_vector tsm_vector_lesser(tsm_vector a, tsm_vector b) {
#if defined(TSM_SIMD_AVX512)
    return _mm512_min_ps(a, b);
#elif defined(TSM_SIMD_AVX2)
    return _mm256_min_ps(a, b);
#else
    return tsm_vector_select((tsm_vector_u32)(a < b), a, b);
#endif
}

/* A NaN wins. A lane of all ones is a NaN. */
TSM_SIMD tsm_vector tsm_vector_maximum(tsm_dtype dtype, tsm_vector a, tsm_vector b) {
    tsm_vector_f64 x = (tsm_vector_f64)a;
    /* NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself. */
    tsm_vector_u32 nan = dtype == TSM_FLOAT32 ? (tsm_vector_u32)(a != a) : (tsm_vector_u32)(x != x);
    return (tsm_vector)((tsm_vector_u32)tsm_vector_greater(dtype, a, b) | nan);
}

/* ---- Across lanes ---- */

typedef float tsm_quad __attribute__((vector_size(16)));

#if defined(__clang__)
#define TSM_SHUFFLE_QUADS(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define TSM_SHUFFLE_QUADS(a, b, ...) \
    __builtin_shuffle(a, b, (int __attribute__((vector_size(16)))){__VA_ARGS__})
#endif

TSM_SIMD tsm_quad tsm_vector_quad(tsm_vector x, int index) {
    return (tsm_quad){x[4 * index], x[4 * index + 1], x[4 * index + 2], x[4 * index + 3]};
}

TSM_SIMD float tsm_vector_total_f32(tsm_vector x) {
    tsm_quad sums = tsm_vector_quad(x, 0);
    TSM_UNROLLED for (int i = 1; i < TSM_LANES / 4; i++) sums += tsm_vector_quad(x, i);
    sums += TSM_SHUFFLE_QUADS(sums, sums, 2, 3, 2, 3);
    return sums[0] + sums[1];
}

/* Stores the sum of the lanes as one element. */
TSM_SIMD void tsm_vector_store_total(tsm_dtype dtype, void *to, tsm_vector x) {
    if (dtype == TSM_FLOAT32) {
        *(float *)to = tsm_vector_total_f32(x);
        return;
    }
    double total = 0;
    TSM_UNROLLED for (int i = 0; i < TSM_LANES / 2; i++) total += ((tsm_vector_f64)x)[i];
    *(double *)to = total;
}

TSM_SIMD tsm_quad tsm_quad_greater(tsm_quad a, tsm_quad b) {
#if defined(TSM_SIMD_AVX512) || defined(TSM_SIMD_AVX2)
    return _mm_max_ps(a, b);
#else
    TSM_UNROLLED for (int i = 0; i < 4; i++) b[i] = a[i] > b[i] ? a[i] : b[i];
    return b;
#endif
}

/* The largest lane of a vector that holds no NaN. */
TSM_SIMD float tsm_vector_peak_f32(tsm_vector x) {
    tsm_quad peaks = tsm_vector_quad(x, 0);
    TSM_UNROLLED for (int i = 1; i < TSM_LANES / 4; i++) peaks =
        tsm_quad_greater(tsm_vector_quad(x, i), peaks);
    peaks = tsm_quad_greater(TSM_SHUFFLE_QUADS(peaks, peaks, 2, 3, 2, 3), peaks);
    return tsm_quad_greater(TSM_SHUFFLE_QUADS(peaks, peaks, 1, 1, 1, 1), peaks)[0];
}

/* Transposes 4 by 4 elements of 4 bytes. Steps count bytes from row to row. */
TSM_SIMD void tsm_transpose_quads(char *to, int64_t to_step, const char *from, int64_t from_step) {
    tsm_quad rows[4], pairs[4];
    TSM_UNROLLED for (int i = 0; i < 4; i++) memcpy(&rows[i], from + i * from_step, 16);
    TSM_UNROLLED for (int i = 0; i < 4; i += 2) {
        pairs[i] = TSM_SHUFFLE_QUADS(rows[i], rows[i + 1], 0, 4, 1, 5);
        pairs[i + 1] = TSM_SHUFFLE_QUADS(rows[i], rows[i + 1], 2, 6, 3, 7);
    }
    TSM_UNROLLED for (int i = 0; i < 4; i += 2) {
        rows[i] = TSM_SHUFFLE_QUADS(pairs[i / 2], pairs[i / 2 + 2], 0, 1, 4, 5);
        rows[i + 1] = TSM_SHUFFLE_QUADS(pairs[i / 2], pairs[i / 2 + 2], 2, 3, 6, 7);
    }
    TSM_UNROLLED for (int i = 0; i < 4; i++) memcpy(to + i * to_step, &rows[i], 16);
}

#if defined(TSM_SIMD_AVX512) || defined(TSM_SIMD_AVX2)
#define TSM_TRANSPOSES_VECTORS

#if defined(TSM_SIMD_AVX512)
#define TSM_INTRINSIC(name) _mm512_##name##_ps
#else
#define TSM_INTRINSIC(name) _mm256_##name##_ps
#endif

/* Lane j of vector i becomes lane i of vector j: first within each quad, and then across them. */
TSM_SIMD void tsm_transpose_vectors(tsm_vector x[TSM_LANES]) {
    TSM_UNROLLED for (int i = 0; i < TSM_LANES; i += 4) {
        tsm_vector low[] = {TSM_INTRINSIC(unpacklo)(x[i], x[i + 1]),
                            TSM_INTRINSIC(unpacklo)(x[i + 2], x[i + 3])};
        tsm_vector high[] = {TSM_INTRINSIC(unpackhi)(x[i], x[i + 1]),
                             TSM_INTRINSIC(unpackhi)(x[i + 2], x[i + 3])};
        x[i] = TSM_INTRINSIC(shuffle)(low[0], low[1], 0x44);
        x[i + 1] = TSM_INTRINSIC(shuffle)(low[0], low[1], 0xEE);
        x[i + 2] = TSM_INTRINSIC(shuffle)(high[0], high[1], 0x44);
        x[i + 3] = TSM_INTRINSIC(shuffle)(high[0], high[1], 0xEE);
    }
    TSM_UNROLLED for (int i = 0; i < 4; i++) {
#if defined(TSM_SIMD_AVX512)
        tsm_vector low[] = {_mm512_shuffle_f32x4(x[i], x[i + 4], 0x44),
                            _mm512_shuffle_f32x4(x[i + 8], x[i + 12], 0x44)};
        tsm_vector high[] = {_mm512_shuffle_f32x4(x[i], x[i + 4], 0xEE),
                             _mm512_shuffle_f32x4(x[i + 8], x[i + 12], 0xEE)};
        x[i] = _mm512_shuffle_f32x4(low[0], low[1], 0x88);
        x[i + 4] = _mm512_shuffle_f32x4(low[0], low[1], 0xDD);
        x[i + 8] = _mm512_shuffle_f32x4(high[0], high[1], 0x88);
        x[i + 12] = _mm512_shuffle_f32x4(high[0], high[1], 0xDD);
#else
        tsm_vector low = _mm256_permute2f128_ps(x[i], x[i + 4], 0x20);
        x[i + 4] = _mm256_permute2f128_ps(x[i], x[i + 4], 0x31);
        x[i] = low;
#endif
    }
}
#endif

#endif
