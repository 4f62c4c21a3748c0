/* All that generated loops call. Freestanding, and free of <immintrin.h>, which takes longer to
 * parse than a model's loops take to compile. */
#ifndef TSM_KERNELS_LOOPS_H
#define TSM_KERNELS_LOOPS_H

#include "kernels/block.h"
#include "kernels/reduction.h"

#define TSM_EACH_COLUMN(count) TSM_INDEPENDENT for (int64_t c = 0; c < (count); c++)
#define TSM_COLUMNS_BETWEEN(first, end) TSM_INDEPENDENT for (int64_t c = (first); c < (end); c++)
#define TSM_FEW_COLUMNS(count) TSM_UNROLL_FULLY for (int64_t c = 0; c < (count); c++)

/* gcc would unroll a short loop of known length first, and then fail to vectorise it. */
#ifdef __clang__
#define TSM_KNOWN_COLUMNS TSM_EACH_COLUMN
#else
#define TSM_KNOWN_COLUMNS(count) _Pragma("GCC unroll 1") TSM_EACH_COLUMN(count)
#endif

#define TSM_BITCAST(from, to, x) \
    ((union {                    \
         tsm_##from given;       \
         tsm_##to wanted;        \
     }){x}                       \
         .wanted)

/* ---- Addresses and indices ------------------------------------------------------------------ */

TSM_INLINE int64_t tsm_position(tsm_cursor cursor, int64_t row, int64_t column) {
    return cursor.offset + row * cursor.row_stride + column * cursor.column_stride;
}

TSM_INLINE void *tsm_address(tsm_cursor cursor, int64_t row, int64_t column) {
    return cursor.base + tsm_position(cursor, row, column);
}

/* Fetches what is `offset` further on, unless that is nothing new. It need not exist, so its
 * address is worked out as a number. */
TSM_INLINE void tsm_prefetch(const void *start, int64_t offset, int64_t bytes) {
    for (int64_t done = 0; offset && done < bytes; done += TSM_ALIGNMENT) {
        __builtin_prefetch((const void *)((uintptr_t)start + (uintptr_t)(offset + done)));
    }
}

TSM_INLINE void *tsm_take_scratch(char **scratch, int64_t bytes) {
    char *taken = *scratch;
    *scratch += tsm_scratch_span(bytes);
    return taken;
}

TSM_INLINE int64_t tsm_check_index(tsm_loop_block *block, int instruction, int64_t index,
                                   int64_t extent) {
    if (__builtin_expect(!tsm_index_is_valid(index, extent), 0) && !block->has_bad_index) {
        block->has_bad_index = true;
        block->bad_instruction = instruction;
        block->bad_index = index;
    }
    return tsm_wrap_index_i64(index, extent);
}

/* ---- The exponential of what is never above 0 ----------------------------------------------- */

/* The floor is hidden from the compiler, which turns a comparison into a single maximum instruction
 * only if neither side is a constant. */
#define TSM_DEFINE_NONPOSITIVE_EXP(t, lowest)                               \
    TSM_INLINE tsm_##t tsm_exp_floor_##t(void) {                            \
        volatile tsm_##t hidden = lowest;                                   \
        return hidden;                                                      \
    }                                                                       \
    TSM_INLINE tsm_##t tsm_exp_nonpositive_##t(tsm_##t x, tsm_##t bottom) { \
        return tsm_exp_floored_##t(bottom > x ? bottom : x);                \
    }

TSM_DEFINE_NONPOSITIVE_EXP(f32, TSM_EXP_FLOOR_F32)
TSM_DEFINE_NONPOSITIVE_EXP(f64, TSM_EXP_FLOOR_F64)

/* ---- Functions of whole rows ---------------------------------------------------------------- */

/* A row that never needs the slow path runs the fast path alone, which vectorises. */
#define TSM_GUARDED_ROW(name, t, is_fast, ...)                                     \
    uint32_t slow = 0;                                                             \
    for (int64_t c = 0; c < count; c++) slow |= !tsm_##is_fast##_##t(__VA_ARGS__); \
    if (slow) {                                                                    \
        for (int64_t c = 0; c < count; c++) y[c] = tsm_##name##_##t(__VA_ARGS__);  \
    } else {                                                                       \
        TSM_EACH_COLUMN(count) y[c] = tsm_##name##_fast_##t(__VA_ARGS__);          \
    }

#define TSM_ROW_FUNCTION static inline __attribute__((unused))

#define TSM_DEFINE_GUARDED_ROWS(t)                                                                 \
    TSM_ROW_FUNCTION void tsm_row_sin_##t(tsm_##t y[], const tsm_##t x[], int64_t count) {         \
        TSM_GUARDED_ROW(sin, t, angle_is_fast, x[c]);                                              \
    }                                                                                              \
    TSM_ROW_FUNCTION void tsm_row_cos_##t(tsm_##t y[], const tsm_##t x[], int64_t count) {         \
        TSM_GUARDED_ROW(cos, t, angle_is_fast, x[c]);                                              \
    }                                                                                              \
    TSM_ROW_FUNCTION void tsm_row_remainder_##t(tsm_##t y[], const tsm_##t a[], const tsm_##t b[], \
                                                int64_t count) {                                   \
        TSM_GUARDED_ROW(remainder, t, remainder_is_fast, a[c], b[c]);                              \
    }

TSM_DEFINE_GUARDED_ROWS(f32)
TSM_DEFINE_GUARDED_ROWS(f64)

/* No compiler finds x86's conversion instructions by itself. They are as wide as the loops around
 * them, since a load that spans two recent stores has to wait for both. */
#if defined(__AVX512F__)
#define TSM_HALF_LANES 16
#define TSM_WIDEN(x) __builtin_ia32_vcvtph2ps512_mask(x, (tsm_singles){0}, (uint16_t)-1, 4)
#define TSM_NARROW(x) \
    __builtin_ia32_vcvtps2ph512_mask(x, /*to nearest*/ 0, (tsm_halves){0}, (uint16_t)-1)
#elif defined(__F16C__)
#define TSM_HALF_LANES 8
#define TSM_WIDEN(x) __builtin_ia32_vcvtph2ps256(x)
#define TSM_NARROW(x) __builtin_ia32_vcvtps2ph256(x, /*to nearest*/ 0)
#endif

#ifdef TSM_HALF_LANES
typedef short tsm_halves __attribute__((vector_size(2 * TSM_HALF_LANES), aligned(2), may_alias));
typedef float tsm_singles __attribute__((vector_size(4 * TSM_HALF_LANES), aligned(4), may_alias));
#endif

TSM_ROW_FUNCTION void tsm_row_cast_f16_to_f32(float *y, const tsm_f16 *x, int64_t count) {
    int64_t done = 0;
#ifdef TSM_HALF_LANES
    for (; done + TSM_HALF_LANES <= count; done += TSM_HALF_LANES) {
        *(tsm_singles *)(y + done) = TSM_WIDEN(*(const tsm_halves *)(x + done));
    }
#endif
    TSM_EACH_COLUMN(count - done) y[done + c] = tsm_cast_f16_to_f32(x[done + c]);
}

TSM_ROW_FUNCTION void tsm_row_cast_f32_to_f16(tsm_f16 *y, const float *x, int64_t count) {
    int64_t done = 0;
#ifdef TSM_HALF_LANES
    for (; done + TSM_HALF_LANES <= count; done += TSM_HALF_LANES) {
        *(tsm_halves *)(y + done) = TSM_NARROW(*(const tsm_singles *)(x + done));
    }
#endif
    TSM_EACH_COLUMN(count - done) y[done + c] = tsm_cast_f32_to_f16(x[done + c]);
}

/* Both in turn, as between two operations on float16. */
TSM_ROW_FUNCTION void tsm_row_round_f16(float *z, tsm_f16 *y, const float *x, int64_t count) {
    int64_t done = 0;
#ifdef TSM_HALF_LANES
    for (; done + TSM_HALF_LANES <= count; done += TSM_HALF_LANES) {
        tsm_halves halves = TSM_NARROW(*(const tsm_singles *)(x + done));
        *(tsm_halves *)(y + done) = halves;
        *(tsm_singles *)(z + done) = TSM_WIDEN(halves);
    }
#endif
    if (done == count) return;
    tsm_row_cast_f32_to_f16(y + done, x + done, count - done);
    tsm_row_cast_f16_to_f32(z + done, y + done, count - done);
}

/* ---- Transposing ---------------------------------------------------------------------------- */

/* A tile's rows are too short for the processor to see what comes next. */
#define TSM_ROWS_AHEAD 1

/* Elements of 4 bytes move in squares of one vector a side. TSM_IN_QUADS() picks from a and b, as
 * numbered 0 to 3 and 4 to 7, within each of their groups of four. */
#ifdef __AVX2__
#define TSM_SIDE 8
#define TSM_LANE(i) ((i) + (i) / 4 * 4)
#define TSM_IN_QUADS(a, b, i, j, k, l)                                                  \
    TSM_PICK(a, b, TSM_LANE(i), TSM_LANE(j), TSM_LANE(k), TSM_LANE(l), TSM_LANE(i) + 4, \
             TSM_LANE(j) + 4, TSM_LANE(k) + 4, TSM_LANE(l) + 4)
#else
#define TSM_SIDE 4
#define TSM_IN_QUADS TSM_PICK
#endif

typedef float tsm_side __attribute__((vector_size(4 * TSM_SIDE), aligned(4), may_alias));

#ifdef __clang__
#define TSM_PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int32_t tsm_picks __attribute__((vector_size(4 * TSM_SIDE)));
#define TSM_PICK(a, b, ...) __builtin_shuffle(a, b, (tsm_picks){__VA_ARGS__})
#endif

TSM_INLINE void tsm_transpose_in_quads(tsm_side x[4]) {
    tsm_side low[] = {TSM_IN_QUADS(x[0], x[1], 0, 4, 1, 5), TSM_IN_QUADS(x[2], x[3], 0, 4, 1, 5)};
    tsm_side high[] = {TSM_IN_QUADS(x[0], x[1], 2, 6, 3, 7), TSM_IN_QUADS(x[2], x[3], 2, 6, 3, 7)};
    x[0] = TSM_IN_QUADS(low[0], low[1], 0, 1, 4, 5);
    x[1] = TSM_IN_QUADS(low[0], low[1], 2, 3, 6, 7);
    x[2] = TSM_IN_QUADS(high[0], high[1], 0, 1, 4, 5);
    x[3] = TSM_IN_QUADS(high[0], high[1], 2, 3, 6, 7);
}

TSM_INLINE void tsm_transpose_square(char *to, int64_t to_stride, const char *from,
                                     int64_t from_stride) {
    tsm_side x[TSM_SIDE];
    TSM_FEW_COLUMNS(TSM_SIDE) x[c] = *(const tsm_side *)(from + c * from_stride);
    tsm_transpose_in_quads(x);
#if TSM_SIDE == 8
    tsm_transpose_in_quads(x + 4);
    TSM_FEW_COLUMNS(4) {
        tsm_side low = TSM_PICK(x[c], x[c + 4], 0, 1, 2, 3, 8, 9, 10, 11);
        x[c + 4] = TSM_PICK(x[c], x[c + 4], 4, 5, 6, 7, 12, 13, 14, 15);
        x[c] = low;
    }
#endif
    TSM_FEW_COLUMNS(TSM_SIDE) * (tsm_side *)(to + c * to_stride) = x[c];
}

/* Element j of line i of `from` becomes element i of line j of `to`. Strides are in bytes. */
TSM_INLINE void tsm_transpose_lines(void *to, int64_t to_stride, const void *from,
                                    int64_t from_stride, int64_t lines, int64_t length,
                                    int64_t size, bool prefetches) {
    int64_t square_lines = size == 4 ? lines & -TSM_SIDE : 0, square_length = length & -TSM_SIDE;
    for (int64_t i = 0; i < square_lines; i += TSM_SIDE) {
        for (int64_t j = 0; j < square_length; j += TSM_SIDE) {
            const char *square = (const char *)from + i * from_stride + j * size;
            if (prefetches && j * size % TSM_ALIGNMENT == 0) {
                TSM_FEW_COLUMNS(TSM_SIDE) tsm_prefetch(square, (TSM_SIDE + c) * from_stride, 1);
            }
            tsm_transpose_square((char *)to + j * to_stride + i * size, to_stride, square,
                                 from_stride);
        }
    }
    for (int64_t i = 0; i < lines; i++) {
        for (int64_t j = i < square_lines ? square_length : 0; j < length; j++) {
            __builtin_memcpy((char *)to + j * to_stride + i * size,
                             (const char *)from + i * from_stride + j * size, (size_t)size);
        }
    }
}

TSM_INLINE void tsm_load_tile(void *tile, tsm_cursor from, int64_t top, int64_t left,
                              int64_t height, int64_t count, int64_t size, bool prefetches) {
    tsm_transpose_lines(tile, TSM_TILE_PITCH * size, tsm_address(from, top, left),
                        from.column_stride, count, height, size, prefetches);
}

TSM_INLINE void tsm_store_tile(const void *tile, tsm_cursor to, int64_t top, int64_t left,
                               int64_t height, int64_t count, int64_t size) {
    tsm_transpose_lines(tsm_address(to, top, left), to.column_stride, tile, TSM_TILE_PITCH * size,
                        height, count, size, false);
}

/* ---- Streaming ------------------------------------------------------------------------------ */

/* Columns that are computed between one helping of traffic with memory and the next. */
#define TSM_HELPING 128

typedef long long tsm_piece __attribute__((vector_size(16), may_alias));
typedef long long tsm_wide_piece __attribute__((vector_size(32), may_alias));

#ifdef __clang__
#define TSM_STORE_PAST_CACHE(builtin, to, piece) __builtin_nontemporal_store(piece, to)
#else
#define TSM_STORE_PAST_CACHE(builtin, to, piece) builtin(to, piece)
#endif

/* Streams one `type` of the bytes from `done` on. */
#define TSM_STREAM_PIECE(type, builtin)                            \
    do {                                                           \
        type piece;                                                \
        __builtin_memcpy(&piece, from + done, sizeof piece);       \
        TSM_STORE_PAST_CACHE(builtin, (type *)(to + done), piece); \
        done += sizeof piece;                                      \
    } while (0)

/* Copies without first reading the destination into the cache, as an ordinary store would. */
TSM_ROW_FUNCTION void tsm_stream(void *destination, const void *source, int64_t bytes) {
    char *to = destination;
    const char *from = source;
    int64_t done = 0;
#ifdef __SSE2__
    for (; done < bytes && (uintptr_t)(to + done) % 16; done++) to[done] = from[done];
#ifdef __AVX2__
    if (done + 16 <= bytes && (uintptr_t)(to + done) % 32) {
        TSM_STREAM_PIECE(tsm_piece, __builtin_ia32_movntdq);
    }
#pragma GCC unroll 2
    while (done + 32 <= bytes) TSM_STREAM_PIECE(tsm_wide_piece, __builtin_ia32_movntdq256);
#endif
    while (done + 16 <= bytes) TSM_STREAM_PIECE(tsm_piece, __builtin_ia32_movntdq);
#endif
    if (done < bytes) __builtin_memcpy(to + done, from + done, (size_t)(bytes - done));
}

/* Streams the first `wanted` of a row's bytes, and on to the end of that cache line, given that the
 * first `done` have gone. Returns how many have now. */
TSM_ROW_FUNCTION int64_t tsm_stream_part(void *to, const void *row, int64_t bytes, int64_t done,
                                         int64_t wanted) {
    int64_t end =
        tsm_min(bytes, wanted + (int64_t)(-((uintptr_t)to + (uintptr_t)wanted) % TSM_ALIGNMENT));
    tsm_stream((char *)to + done, (const char *)row + done, end - done);
    return end;
}

/* Orders the streamed stores before whatever tells another thread that the block is done. */
TSM_INLINE void tsm_end_streaming(void) {
#ifdef __SSE2__
    __builtin_ia32_sfence();
#endif
}

#endif
