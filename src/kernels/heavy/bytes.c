/* `a` holds bytes less their zero point, so adding -least, for its least value, makes it unsigned
 * bytes again. Then a . b = (a - least) . b + least * sum(b), with one sum for each column.
 *
 * Both operands are rearranged in scratch: `a` once, and `b` a panel at a time. So weights are
 * packed in one way for every CPU and every number of rows. */
#include "kernels/heavy/bytes.h"

#include "kernels/heavy/tasks.h"

typedef int16_t shorts __attribute__((vector_size(TSM_VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(TSM_VECTOR_BYTES)));
typedef uint8_t narrowed __attribute__((vector_size(TSM_VECTOR_BYTES / 2)));

#define SHORTS (TSM_VECTOR_BYTES / 2)

/* A lane of `a` or of a panel holds a quad: two pairs. */
static int64_t count_quads(int64_t depth) { return tsm_divide_up(depth, 2); }

static int64_t narrowed_row_step(int64_t depth) {
    return tsm_staggered(tsm_round_up(2 * depth, TSM_VECTOR_BYTES));
}

int64_t TSM_KERNEL(scratch_for_bytes)(int64_t rows, int64_t depth) {
    return count_quads(depth) * TSM_PANEL_BYTES + rows * narrowed_row_step(depth);
}

/* From byte `at` of a row of `bytes`, and zeros past its end. */
TSM_SIMD shorts load_shorts(const char *row, int64_t at, int64_t bytes) {
    return (shorts)(bytes - at >= TSM_VECTOR_BYTES ? tsm_vector_load(row + at)
                                                   : tsm_vector_load_first(row + at, bytes - at));
}

/* Never above 0. */
static int16_t find_least(const char *a, const tsm_product *product) {
    const int64_t bytes = 4 * product->depth;
    shorts lanes = {0};
    for (int64_t r = 0; r < product->rows; r++, a += product->a_row_step) {
        for (int64_t at = 0; at < bytes; at += TSM_VECTOR_BYTES) {
            lanes = (shorts)tsm_vector_lesser_i16((tsm_vector)lanes,
                                                  (tsm_vector)load_shorts(a, at, bytes));
        }
    }
    int16_t least = 0;
    for (int i = 0; i < SHORTS; i++) least = (int16_t)tsm_min(least, lanes[i]);
    return least;
}

/* Returns whether every difference fitted. */
static bool narrow(char *to, const char *a, const tsm_product *product, int16_t least) {
    const int64_t bytes = 4 * product->depth, step = narrowed_row_step(product->depth);
    unsigned_shorts bits = {0};
    for (int64_t r = 0; r < product->rows; r++, a += product->a_row_step, to += step) {
        for (int64_t at = 0; at < bytes; at += TSM_VECTOR_BYTES) {
            unsigned_shorts x = (unsigned_shorts)load_shorts(a, at, bytes) - (uint16_t)least;
            narrowed codes = __builtin_convertvector(x, narrowed);
            memcpy(to + at / 2, &codes, sizeof codes);
            bits |= x;
        }
    }
    unsigned all = 0;
    for (int i = 0; i < SHORTS; i++) all |= bits[i];
    return all <= UINT8_MAX;
}

/* Joins each two rows of a panel of pairs, and sums its columns. */
static void join_pairs(char *to, tsm_vector_u32 *sums, const char *panel, int64_t row_step,
                       int64_t depth) {
    const tsm_vector ones = (tsm_vector)((tsm_vector_u32){0} + 0x01010101);
    const int64_t vectors = row_step / (TSM_VECTOR_BYTES / 2);
    tsm_vector totals[TSM_PANEL_VECTORS] = {{0}};
    for (int64_t row = 0; row < depth; row += 2, panel += 2 * row_step, to += 2 * row_step) {
        TSM_UNROLLED for (int64_t v = 0; v < TSM_PANEL_VECTORS; v++) {
            if (v >= vectors) continue;
            const char *pairs = panel + v * (TSM_VECTOR_BYTES / 2);
            tsm_vector_u32 quads = tsm_vector_load_u16(pairs);
            if (row + 1 < depth) quads |= tsm_vector_load_u16(pairs + row_step) << 16;
            tsm_vector_store(to + v * TSM_VECTOR_BYTES, (tsm_vector)quads);
            totals[v] = tsm_vector_add_quad_products(ones, (tsm_vector)quads, totals[v]);
        }
    }
    memcpy(sums, totals, sizeof totals);
}

static void add_to_rows(const tsm_tiling *tiling, const tsm_product *product,
                        const tsm_vector_u32 *sums, int32_t factor) {
    for (int64_t at = 0; at < 4 * tiling->columns; at += TSM_VECTOR_BYTES) {
        const int64_t bytes = tsm_min(4 * tiling->columns - at, TSM_VECTOR_BYTES);
        const tsm_vector addend = (tsm_vector)(*sums++ * (uint32_t)factor);
        char *row = tiling->result + at;
        for (int64_t r = 0; r < product->rows; r++, row += product->result_row_step) {
            tsm_vector x = tsm_vector_add(TSM_INT32, tsm_vector_load_first(row, bytes), addend);
            if (bytes == TSM_VECTOR_BYTES) {
                tsm_vector_store(row, x);
            } else {
                tsm_vector_store_first(row, x, bytes);
            }
        }
    }
}

bool TSM_KERNEL(multiply_as_bytes)(const tsm_tiling *tiling, const tsm_product *product,
                                   char *scratch) {
    const int64_t width = TSM_PANEL_BYTES / 4, quads = count_quads(product->depth);
    const tsm_panels b = tiling->b;
    char *codes = scratch + quads * TSM_PANEL_BYTES;
    int16_t least = find_least(tiling->a, product);
    if (!narrow(codes, tiling->a, product, least)) return false;

    tsm_product sizes = {product->rows, quads, narrowed_row_step(product->depth),
                         product->result_row_step};
    tsm_tiling part = *tiling;
    part.holds_quads = true;
    part.b_dtype = TSM_INT32;
    part.a = codes;
    part.b = (tsm_panels){scratch, 2 * b.row_step, .is_padded = true};
    for (int64_t column = 0; column < tiling->columns; column += width) {
        const char *panel = b.data + column / width * b.panel_step;
        tsm_upcoming next = {(uintptr_t)panel + (uintptr_t)b.panel_step, tiling->panel_bytes};
        tsm_vector_u32 sums[TSM_PANEL_VECTORS];
        join_pairs(scratch, sums, panel, b.row_step, product->depth);
        part.afterwards = column + width < tiling->columns ? next : tiling->afterwards;
        part.result = tiling->result + 4 * column;
        part.columns = tsm_min(width, tiling->columns - column);
        TSM_KERNEL(multiply)(&part, &sizes);
        if (least != 0) add_to_rows(&part, &sizes, sums, least);
    }
    return true;
}
