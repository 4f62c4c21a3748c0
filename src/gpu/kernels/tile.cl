/* The tile that products and attention are made of. A group stages TSM_TILE_DEPTH terms of each
 * factor in local memory, term by term. Each item then adds up 4 by 4 results for every slab of
 * rows and of columns, in registers, from one wide read for each slab and term. */
#include "gpu/kernels/common.cl"

#ifdef IS_INTEGER
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#else
#define MULTIPLY_ADD fma
#endif

#define QUAD_OF(type)                                   \
    struct __attribute__((aligned(4 * sizeof(type)))) { \
        type at[4];                                     \
    }
typedef QUAD_OF(element) quad;

/* Quads in a term of a staged tile. The odd one spreads a column's terms over the banks. */
#define PITCH(slabs) (TSM_SLAB / 4 * (slabs) + 1)

TSM_INLINE quad zeros(void) {
    quad none = {{0, 0, 0, 0}};
    return none;
}

/* load_a() and load_b() widen a quad of which only the first `count` elements exist. fetch_a() and
 * fetch_b() give a factor's quad from a line and a term on. What does not exist is zero. */
#define DEFINE_READERS(side, t)                                                                   \
    typedef TYPE(t) side##_element;                                                               \
    typedef QUAD_OF(side##_element) side##_quad;                                                  \
    TSM_INLINE element widen_##side(side##_element x) {                                           \
        return JOIN(JOIN(tsm_cast_, t), JOIN(_to_, T))(x);                                        \
    }                                                                                             \
    TSM_INLINE quad load_##side(const TSM_GLOBAL side##_element *from, tsm_index stride,          \
                                tsm_index count, bool is_aligned) {                               \
        side##_quad stored;                                                                       \
        if (is_aligned && count >= 4) {                                                           \
            stored = *(const TSM_GLOBAL side##_quad *)from;                                       \
        } else {                                                                                  \
            UNROLLED for (int i = 0; i < 4; i++) stored.at[i] = i < count ? from[i * stride] : 0; \
        }                                                                                         \
        quad wide;                                                                                \
        UNROLLED for (int i = 0; i < 4; i++) wide.at[i] = widen_##side(stored.at[i]);             \
        return wide;                                                                              \
    }                                                                                             \
    TSM_INLINE quad fetch_##side(const TSM_GLOBAL side##_element *from, tsm_factor factor,        \
                                 tsm_index line, tsm_index term, tsm_index end) {                 \
        if (line >= factor.extent || term >= end) return zeros();                                 \
        return load_##side(from + (line * factor.stride + term * factor.term_stride),             \
                           factor.is_along_terms ? factor.term_stride : factor.stride,            \
                           factor.is_along_terms ? end - term : factor.extent - line,             \
                           factor.is_aligned);                                                    \
    }
DEFINE_READERS(a, A)
DEFINE_READERS(b, B)

TSM_INLINE void store(TSM_GLOBAL element *to, tsm_index stride, tsm_index count, bool is_aligned,
                      quad x) {
    if (is_aligned && count >= 4) {
        *(TSM_GLOBAL quad *)to = x;
    } else {
        UNROLLED for (int i = 0; i < 4; i++) {
            if (i < count) to[i * stride] = x.at[i];
        }
    }
}

/* Where in a slab this item's quad is fetched from. Neighbours read neighbouring memory. */
TSM_INLINE int fetched_line(tsm_factor factor) {
    return factor.is_along_terms ? TSM_ITEM / 4 : TSM_ITEM % 16 * 4;
}
TSM_INLINE int fetched_term(tsm_factor factor) {
    return factor.is_along_terms ? TSM_ITEM % 4 * 4 : TSM_ITEM / 16;
}

TSM_INLINE void stage(TSM_LOCAL quad *tile, int slabs, tsm_factor factor, const quad *fetched) {
    int line = fetched_line(factor);
    tile += fetched_term(factor) * PITCH(slabs) + line / 4;
    UNROLLED for (int slab = 0; slab < slabs; slab++, tile += TSM_SLAB / 4) {
        if (factor.is_along_terms) {
            UNROLLED for (int i = 0; i < 4; i++) {
                tile[i * PITCH(slabs)].at[line % 4] = fetched[slab].at[i];
            }
        } else {
            *tile = fetched[slab];
        }
    }
}

/* Which quad of each slab's rows and columns this item sums. A warp has 4 by 8 of them, so each of
 * its reads is one pass over the banks, and each row that it writes is a whole cache line. */
TSM_INLINE int row_lane(void) { return TSM_ITEM / 8 % 16; }
TSM_INLINE int column_lane(void) { return TSM_ITEM % 8 + TSM_ITEM / 128 * 8; }

TSM_INLINE void clear(quad *sums, int count) {
    UNROLLED for (int i = 0; i < count; i++) sums[i] = zeros();
}

TSM_INLINE void add_multiple(quad *sum, element factor, quad x) {
    UNROLLED for (int i = 0; i < 4; i++) sum->at[i] = MULTIPLY_ADD(factor, x.at[i], sum->at[i]);
}

/* Adds the product of two staged tiles to sums[row slab][row][column slab]. */
TSM_INLINE void multiply_tiles(quad *sums, const TSM_LOCAL quad *a, int row_slabs,
                               const TSM_LOCAL quad *b, int column_slabs) {
    a += row_lane();
    b += column_lane();
    UNROLLED for (int term = 0; term < TSM_TILE_DEPTH; term++) {
        UNROLLED for (int r = 0; r < row_slabs; r++) {
            quad rows = a[term * PITCH(row_slabs) + r * TSM_SLAB / 4];
            UNROLLED for (int c = 0; c < column_slabs; c++) {
                quad columns = b[term * PITCH(column_slabs) + c * TSM_SLAB / 4];
                UNROLLED for (int i = 0; i < 4; i++) {
                    add_multiple(&sums[(r * 4 + i) * column_slabs + c], rows.at[i], columns);
                }
            }
        }
    }
}
