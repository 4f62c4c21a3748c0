/* One function, run_tiles(), is the body of every microkernel. It is instantiated for each kind of
 * work and shape of tile, and run_patches() covers a block with those shapes: strip by strip of
 * columns, so that a strip of `b` stays in cache while all the rows pass by it. */
#include "kernels/heavy/tiles.h"

#include "kernels/heavy/finish.h"

#define MAX_VECTORS 4

/* So few rows use `b` as fast as memory gives it. They fetch their own panels, this far ahead. */
#define STREAMING_ROWS 2
#define STREAM_DISTANCE 4096

/* The columns that are being worked on. */
typedef struct {
    const char *a, *b;
    char *result;
    int64_t panel_step;
    int64_t last_bytes; /* Of the result's row, in the strip's last vector. */
    bool accumulates;
    const tsm_finish *finish; /* NULL if there is none. */
    int64_t column;
    uintptr_t ahead, ahead_step; /* What to prefetch, and how far that moves each time. */
} strip;

/* What is constant in a microkernel. */
typedef struct {
    tsm_tile_operation operation;
    tsm_dtype dtype, b_dtype;
    int rows, vectors;
    bool is_partial, uses_vnni, holds_quads;
} variant;

typedef tsm_vector tile[TSM_TILE_ROWS][MAX_VECTORS];

/* ---- The microkernel ---- */

TSM_SIMD bool has_b(variant kernel) {
    return kernel.operation == TSM_TILE_PRODUCT || kernel.operation == TSM_TILE_DEPTHWISE;
}

TSM_SIMD tsm_vector load_columns(variant kernel, const strip *columns, const char *row, int64_t v) {
    if (kernel.is_partial) return tsm_vector_load_first(row, columns->last_bytes);
    return tsm_vector_load(row + v * TSM_VECTOR_BYTES);
}

TSM_SIMD tsm_vector load_b(variant kernel, const strip *columns, const char *row, int64_t v) {
    row += v / TSM_PANEL_VECTORS * columns->panel_step;
    v %= TSM_PANEL_VECTORS;
    if (kernel.b_dtype == kernel.dtype) return load_columns(kernel, columns, row, v);
    return tsm_vector_load_widened(kernel.b_dtype, row + v * (TSM_VECTOR_BYTES / 2));
}

TSM_SIMD void add_term(variant kernel, const strip *columns, tile sums, const char *const *a,
                       int64_t a_offset, const char *b) {
    tsm_vector weights[MAX_VECTORS];
    TSM_UNROLLED for (int v = 0; v < kernel.vectors; v++) {
        weights[v] = has_b(kernel) ? load_b(kernel, columns, b, v) : (tsm_vector){0};
    }
    TSM_UNROLLED for (int r = 0; r < kernel.rows; r++) {
        if (r == TSM_TILE_ROWS / 2) tsm_keep_order();
        TSM_UNROLLED for (int v = 0; v < kernel.vectors; v++) {
            tsm_vector x = kernel.operation == TSM_TILE_PRODUCT
                               ? tsm_vector_load_splat(kernel.dtype, a[r] + a_offset)
                               : load_columns(kernel, columns, a[r] + a_offset, v);
            if (kernel.holds_quads) {
                sums[r][v] = tsm_vector_add_quad_products(x, weights[v], sums[r][v]);
            } else if (kernel.uses_vnni) {
                sums[r][v] = tsm_vector_add_pair_products_vnni(x, weights[v], sums[r][v]);
            } else if (kernel.b_dtype == TSM_INT8) {
                sums[r][v] = tsm_vector_add_pair_products(x, weights[v], sums[r][v]);
            } else if (has_b(kernel)) {
                sums[r][v] = tsm_vector_multiply_add(kernel.dtype, x, weights[v], sums[r][v]);
            } else if (kernel.operation == TSM_TILE_SUM) {
                sums[r][v] = tsm_vector_add(kernel.dtype, x, sums[r][v]);
            } else {
                sums[r][v] = tsm_vector_maximum(kernel.dtype, x, sums[r][v]);
            }
        }
    }
}

TSM_SIMD void prefetch_streams(variant kernel, const strip *columns, const char *b) {
    const int64_t bytes = TSM_VECTOR_BYTES >> (kernel.b_dtype != kernel.dtype);
    TSM_UNROLLED for (int64_t v = 0; v < kernel.vectors; v++) {
        int64_t offset = v % TSM_PANEL_VECTORS * bytes;
        if (offset % TSM_ALIGNMENT != 0) continue;
        offset += v / TSM_PANEL_VECTORS * columns->panel_step + STREAM_DISTANCE;
        tsm_prefetch_near((uintptr_t)b + (uintptr_t)offset);
    }
}

/* The innermost sweep. Unrolling it gains nothing, and tempts compilers to spill the tile. */
TSM_SIMD void add_terms(variant kernel, strip *columns, tile sums, const char *const *a,
                        int64_t a_offset, const char *b, const tsm_sweep *sweep) {
    bool is_product = kernel.operation == TSM_TILE_PRODUCT;
    int64_t a_step = sweep->a_step;
    int64_t b_step = sweep->b_step, end = a_offset + sweep->count * a_step;
    uintptr_t ahead = columns->ahead, ahead_step = columns->ahead_step;
    for (; a_offset != end; a_offset += a_step, b += b_step) {
        if (is_product && kernel.rows <= STREAMING_ROWS) {
            prefetch_streams(kernel, columns, b);
        } else if (is_product) {
            tsm_prefetch(ahead += ahead_step);
            /* Short tiles mean few rows, which leave less time to fetch a wide panel. */
            if (kernel.rows < TSM_TILE_ROWS && kernel.vectors * TSM_VECTOR_BYTES > 128) {
                tsm_prefetch(ahead += ahead_step);
            }
        }
        add_term(kernel, columns, sums, a, a_offset, b);
    }
    if (is_product) columns->ahead = ahead;
}

/* All the sweeps. The outer ones turn like an odometer, which leaves the registers to the inner. */
TSM_SIMD void add_all_terms(variant kernel, strip *columns, tile sums, const char *const *a,
                            const tsm_patch *patch, int64_t runs) {
    const tsm_sweep *sweeps = patch->sweeps;
    int64_t a_offset = 0, b_offset = patch->b_offset;
    int64_t turns[TSM_SWEEPS] = {0};
    for (;;) {
        add_terms(kernel, columns, sums, a, a_offset, columns->b + b_offset, &sweeps[0]);
        if (--runs == 0) return;
        TSM_UNROLLED for (int level = 1; level < TSM_SWEEPS; level++) {
            a_offset += sweeps[level].a_step;
            b_offset += sweeps[level].b_step;
            if (level == TSM_SWEEPS - 1 || ++turns[level] < sweeps[level].count) break;
            a_offset -= turns[level] * sweeps[level].a_step;
            b_offset -= turns[level] * sweeps[level].b_step;
            turns[level] = 0;
        }
    }
}

/* Where masks cost nothing, any product's strip may end in part of a vector. */
TSM_SIMD bool is_ragged(variant kernel, int64_t v) {
    return kernel.is_partial ||
           (TSM_HAS_MASKS && kernel.operation == TSM_TILE_PRODUCT && v == kernel.vectors - 1);
}

TSM_SIMD tsm_vector load_like_result(variant kernel, const strip *columns, const void *row,
                                     int64_t v) {
    const char *at = (const char *)row + v * TSM_VECTOR_BYTES;
    return is_ragged(kernel, v) ? tsm_vector_load_first(at, columns->last_bytes)
                                : tsm_vector_load(at);
}

TSM_SIMD void add_tile(variant kernel, const strip *columns, tile sums, const void *other,
                       const int64_t *offsets) {
    TSM_UNROLLED for (int r = 0; r < kernel.rows; r++) {
        TSM_UNROLLED for (int v = 0; v < kernel.vectors; v++) {
            tsm_vector x = load_like_result(kernel, columns, (const char *)other + offsets[r], v);
            sums[r][v] = tsm_vector_add(kernel.dtype, sums[r][v], x);
        }
    }
}

TSM_SIMD void finish_tile(variant kernel, const strip *columns, tile sums, const int64_t *offsets) {
    const tsm_finish *finish = columns->finish;
    TSM_UNROLLED for (int v = 0; v < kernel.vectors; v++) {
        tsm_vector bias = load_like_result(kernel, columns, finish->bias + columns->column, v);
        TSM_UNROLLED for (int r = 0; r < kernel.rows; r++) sums[r][v] += bias;
    }
    if (finish->addend) add_tile(kernel, columns, sums, finish->addend + columns->column, offsets);
    TSM_UNROLLED for (int r = 0; r < kernel.rows; r++) {
        TSM_UNROLLED for (int v = 0; v < kernel.vectors; v++) {
            sums[r][v] = tsm_vector_clamp(sums[r][v], finish->low, finish->high);
        }
    }
}

TSM_SIMD void store_tile(variant kernel, const strip *columns, tile sums, const int64_t *offsets) {
    char *result = columns->result;
    int64_t last_bytes = columns->last_bytes;
    if (has_b(kernel) && columns->accumulates) add_tile(kernel, columns, sums, result, offsets);
    if (tsm_tiles_finish(kernel.operation, kernel.b_dtype) && columns->finish) {
        finish_tile(kernel, columns, sums, offsets);
    }
    TSM_UNROLLED for (int r = 0; r < kernel.rows; r++) {
        char *row = result + offsets[r];
        TSM_UNROLLED for (int64_t v = 0; v < kernel.vectors; v++) {
            if (is_ragged(kernel, v)) {
                tsm_vector_store_first(row + v * TSM_VECTOR_BYTES, sums[r][v], last_bytes);
            } else {
                tsm_vector_store(row + v * TSM_VECTOR_BYTES, sums[r][v]);
            }
        }
    }
}

/* Whole tiles of `rows`, with the terms of `patch`. The rows of one tile may repeat. */
TSM_SIMD void run_tiles(variant kernel, strip *columns, const tsm_patch *patch,
                        const int64_t *a_offsets, const int64_t *result_offsets, int64_t rows) {
    int64_t runs = patch->sweeps[1].count * patch->sweeps[2].count * patch->sweeps[3].count;
    tsm_vector start =
        kernel.operation == TSM_TILE_MAXIMUM ? tsm_vector_lowest(kernel.dtype) : (tsm_vector){0};
    for (int64_t first = 0; first < rows; first += kernel.rows) {
        const char *a[TSM_TILE_ROWS];
        tile sums;
        TSM_UNROLLED for (int r = 0; r < kernel.rows; r++) {
            a[r] = columns->a + a_offsets[first + r];
            TSM_UNROLLED for (int v = 0; v < kernel.vectors; v++) sums[r][v] = start;
        }
        add_all_terms(kernel, columns, sums, a, patch, runs);
        store_tile(kernel, columns, sums, result_offsets + first);
    }
}

/* ---- Its instances ---- */

typedef void microkernel(strip *columns, const tsm_patch *patch, const int64_t *a_offsets,
                         const int64_t *result_offsets, int64_t rows);

/* By width in vectors, where 0 is part of one, and then by height. Any may be missing, except that
 * there is a partial tile of full height. */
typedef microkernel *const family[MAX_VECTORS + 1][TSM_TILE_ROWS + 1];

/* The shapes, as width and height: few for the rare kinds of work, and more where speed counts. */
/* clang-format off */
#if TSM_REGISTERS == 16
#define FEW_SHAPES(X, kind) X(0, 6, kind) X(2, 2, kind) X(2, 6, kind)
#define MORE_SHAPES(X, kind) FEW_SHAPES(X, kind) X(1, 6, kind) X(2, 4, kind) X(4, 1, kind)
#define ALL_SHAPES(X, kind) MORE_SHAPES(X, kind) X(0, 1, kind) X(1, 2, kind) X(2, 1, kind) \
    X(2, 3, kind) X(2, 5, kind) X(3, 3, kind) X(3, 4, kind) X(4, 2, kind)
#else
#define FEW_SHAPES(X, kind) X(0, 6, kind) X(4, 2, kind) X(4, 6, kind)
#define MORE_SHAPES(X, kind) FEW_SHAPES(X, kind) X(2, 6, kind) X(4, 1, kind) X(4, 4, kind)
#define ALL_SHAPES(X, kind) MORE_SHAPES(X, kind) X(0, 1, kind) X(1, 1, kind) X(1, 6, kind) \
    X(2, 2, kind) X(3, 2, kind) X(3, 6, kind) X(4, 3, kind) X(4, 5, kind)
#endif
/* clang-format on */

/* Name, shapes, operation, type, and the type of `b`. */
#define FAMILIES(X)                                             \
    X(product_f32, ALL_SHAPES, PRODUCT, FLOAT32, FLOAT32)       \
    X(product_f16, MORE_SHAPES, PRODUCT, FLOAT32, FLOAT16)      \
    X(product_bf16, MORE_SHAPES, PRODUCT, FLOAT32, BFLOAT16)    \
    X(product_f64, MORE_SHAPES, PRODUCT, FLOAT64, FLOAT64)      \
    X(product_i8, MORE_SHAPES, PRODUCT, INT32, INT8)            \
    X(product_i32, FEW_SHAPES, PRODUCT, INT32, INT32)           \
    X(product_i64, FEW_SHAPES, PRODUCT, INT64, INT64)           \
    X(depthwise_f32, ALL_SHAPES, DEPTHWISE, FLOAT32, FLOAT32)   \
    X(depthwise_f16, FEW_SHAPES, DEPTHWISE, FLOAT32, FLOAT16)   \
    X(depthwise_bf16, FEW_SHAPES, DEPTHWISE, FLOAT32, BFLOAT16) \
    X(depthwise_f64, FEW_SHAPES, DEPTHWISE, FLOAT64, FLOAT64)   \
    X(sum_f32, MORE_SHAPES, SUM, FLOAT32, FLOAT32)              \
    X(sum_f64, FEW_SHAPES, SUM, FLOAT64, FLOAT64)               \
    X(maximum_f32, FEW_SHAPES, MAXIMUM, FLOAT32, FLOAT32)       \
    X(maximum_f64, FEW_SHAPES, MAXIMUM, FLOAT64, FLOAT64)

#define AS_VARIANT(name, shapes, operation, dtype, b_dtype)                        \
    TSM_SIMD variant name(int width, int height) {                                 \
        return (variant){TSM_TILE_##operation, TSM_##dtype, TSM_##b_dtype, height, \
                         width ? width : 1,    width == 0};                        \
    }
#define AS_MICROKERNEL(width, height, name)                                                        \
    static void name##_##height##x##width(strip *columns, const tsm_patch *patch,                  \
                                          const int64_t *a_offsets, const int64_t *result_offsets, \
                                          int64_t rows) {                                          \
        run_tiles(name(width, height), columns, patch, a_offsets, result_offsets, rows);           \
    }
#define AS_MICROKERNELS(name, shapes, ...) shapes(AS_MICROKERNEL, name)
#define AS_ENTRY(width, height, name) [width][height] = name##_##height##x##width,
#define AS_FAMILY(name, shapes, ...) static family name##_family = {shapes(AS_ENTRY, name)};
#define AS_INDEX(name, shapes, operation, dtype, b_dtype) \
    [TSM_TILE_##operation][TSM_##b_dtype] =               \
        TSM_TILE_DTYPES >> TSM_##b_dtype & 1 ? &name##_family : NULL,

/* A bit for each type. An exported model names its own, and the others are then never compiled. */
#ifndef TSM_TILE_DTYPES
#define TSM_TILE_DTYPES UINT32_MAX
#endif

FAMILIES(AS_VARIANT)
FAMILIES(AS_MICROKERNELS)
FAMILIES(AS_FAMILY)

#ifdef TSM_VNNI
TSM_SIMD variant product_vnni(int width, int height) {
    variant kernel = product_i8(width, height);
    kernel.uses_vnni = true;
    return kernel;
}
AS_MICROKERNELS(product_vnni, MORE_SHAPES, )
AS_FAMILY(product_vnni, MORE_SHAPES, )

TSM_SIMD variant product_quads(int width, int height) {
    variant kernel = product_i32(width, height);
    kernel.holds_quads = true;
    return kernel;
}
AS_MICROKERNELS(product_quads, MORE_SHAPES, )
AS_FAMILY(product_quads, MORE_SHAPES, )
#endif

static family *const families[TSM_TILE_MAXIMUM + 1][TSM_BFLOAT16 + 1] = {FAMILIES(AS_INDEX)};

/* ---- Covering a block ---- */

static family *family_for(const tsm_tiling *tiling) {
#ifdef TSM_VNNI
    if (TSM_TILE_DTYPES >> TSM_INT8 & 1 && tiling->has_vnni) {
        if (tiling->holds_quads) return &product_quads_family;
        if (tiling->b_dtype == TSM_INT8) return &product_vnni_family;
    }
#endif
    return families[tiling->operation][tiling->b_dtype];
}

static int tallest(microkernel *const *heights) {
    int height = TSM_TILE_ROWS;
    while (height > 0 && !heights[height]) height--;
    return height;
}

/* The next strip's width. It exceeds a panel where the rows are too few to hide the latency of the
 * additions, or where a lone vector would be left over. */
static int choose_width(family *shapes, int64_t vectors_left, int64_t rows) {
    int width = (int)tsm_min(vectors_left, MAX_VECTORS);
    if (width == MAX_VECTORS && rows > tallest((*shapes)[width])) width = TSM_PANEL_VECTORS;
    while (width > 0 && tallest((*shapes)[width]) == 0) width--;
    return width;
}

/* One tile. If there is none of just that height, a taller one repeats the last row. */
static void run_short_tile(microkernel *const *heights, strip *columns, const tsm_patch *patch,
                           int64_t first, int64_t rows) {
    const int64_t *a_offsets = patch->a_offsets + first;
    const int64_t *result_offsets = patch->result_offsets + first;
    if (heights[rows]) {
        heights[rows](columns, patch, a_offsets, result_offsets, rows);
        return;
    }
    int64_t padded[2][TSM_TILE_ROWS];
    for (int r = 0; r < TSM_TILE_ROWS; r++) {
        padded[0][r] = a_offsets[tsm_min(r, rows - 1)];
        padded[1][r] = result_offsets[tsm_min(r, rows - 1)];
    }
    while (!heights[rows]) rows++;
    heights[rows](columns, patch, padded[0], padded[1], rows);
}

/* A very short tile takes nearly as long as a tall one, so then the last two share their rows. */
static void run_patch(microkernel *const *heights, int64_t height, strip *columns,
                      const tsm_patch *patch) {
    int64_t rows = patch->rows, rest = rows < height ? rows : (uint32_t)rows % (uint32_t)height;
    int64_t half = (height + rest + 1) / 2;
    bool shares = rows > height && rest > 0 && rest < height - 2 && heights[half];
    if (shares) rest += height;
    if (rows > rest) {
        heights[height](columns, patch, patch->a_offsets, patch->result_offsets, rows - rest);
    }
    if (shares) {
        run_short_tile(heights, columns, patch, rows - rest, half);
        rest -= half;
    }
    if (rest > 0) run_short_tile(heights, columns, patch, rows - rest, rest);
}

/* What follows the strip that ends at byte `end` of the result's row. */
static tsm_upcoming find_upcoming(const tsm_tiling *tiling, int64_t end, bool is_last) {
    if (is_last) return tiling->afterwards;
    int64_t offset = tsm_divide_up(end, TSM_PANEL_BYTES) * tiling->b.panel_step;
    return (tsm_upcoming){(uintptr_t)tiling->b.data + (uintptr_t)offset, tiling->panel_bytes};
}

/* A strip that is too short to fetch all of it fetches the start. */
static void look_ahead(strip *columns, tsm_upcoming upcoming, int64_t terms) {
    bool fetches = upcoming.bytes > 0 && terms > 0;
    int64_t step = fetches ? tsm_divide_up(upcoming.bytes, terms) : 0;
    columns->ahead = fetches ? upcoming.address : (uintptr_t)columns->b;
    columns->ahead_step = (uintptr_t)tsm_min(step, TSM_ALIGNMENT);
}

void TSM_KERNEL(run_patches)(const tsm_tiling *tiling, const tsm_patch *patches, int count) {
    family *shapes = family_for(tiling);
    int64_t rows = 0, terms = 0;
    for (const tsm_patch *patch = patches; patch < patches + count; patch++) {
        const tsm_sweep *sweeps = patch->sweeps;
        rows = tsm_max(rows, patch->rows);
        terms += tsm_divide_up(patch->rows, TSM_TILE_ROWS) * sweeps[0].count * sweeps[1].count *
                 sweeps[2].count * sweeps[3].count;
    }
    strip columns = {.panel_step = tiling->b.panel_step, .accumulates = tiling->accumulates};
    if (tiling->finish.bias) columns.finish = &tiling->finish;
    int64_t bytes = tiling->columns * tsm_element_bytes(tiling->dtype), covered = bytes;
    if (TSM_HAS_MASKS && tiling->operation == TSM_TILE_PRODUCT && tiling->b.is_padded) {
        covered = tsm_round_up(bytes, TSM_VECTOR_BYTES);
    }
    int narrowing = tiling->b_dtype != tiling->dtype;
    for (int64_t done = 0; done < bytes;) {
        int width = choose_width(shapes, (covered - done) / TSM_VECTOR_BYTES, rows);
        int64_t next = done + tsm_max(width, 1) * TSM_VECTOR_BYTES;
        columns.a = tiling->a + (tiling->operation == TSM_TILE_PRODUCT ? 0 : done);
        columns.b = tiling->b.data + done / TSM_PANEL_BYTES * columns.panel_step +
                    (done % TSM_PANEL_BYTES >> narrowing);
        columns.result = tiling->result + done;
        columns.last_bytes = TSM_VECTOR_BYTES - tsm_max(next - bytes, 0);
        columns.column = done / 4;
        look_ahead(&columns, find_upcoming(tiling, next, next >= bytes), terms);
        int height = tallest((*shapes)[width]);
        for (int i = 0; i < count; i++) run_patch((*shapes)[width], height, &columns, &patches[i]);
        done = next;
    }
}

void TSM_KERNEL(multiply)(const tsm_tiling *tiling, const tsm_product *product) {
    int64_t a_offsets[TSM_MAX_ROWS], result_offsets[TSM_MAX_ROWS];
    int64_t a_step =
        product->a_column_step ? product->a_column_step : tsm_element_bytes(tiling->dtype);
    tsm_sweep terms = {product->depth, a_step, tiling->b.row_step};
    tsm_patch patch = {0, a_offsets, result_offsets, 0, {terms, {1}, {1}, {1}}};
    for (int64_t first = 0; first < product->rows; first += TSM_MAX_ROWS) {
        patch.rows = tsm_min(product->rows - first, TSM_MAX_ROWS);
        for (int64_t r = 0; r < patch.rows; r++) {
            a_offsets[r] = (first + r) * product->a_row_step;
            result_offsets[r] = (first + r) * product->result_row_step;
        }
        TSM_KERNEL(run_patches)(tiling, &patch, 1);
    }
}

/* ---- Dot products ---- */

#define DOTS 8

TSM_SIMD void run_dots(tsm_dtype dtype, int count, const char *a, const char *b, int64_t b_step,
                       int64_t bytes, char *result, bool accumulates) {
    tsm_vector sums[DOTS];
    TSM_UNROLLED for (int i = 0; i < count; i++) sums[i] = (tsm_vector){0};
    int64_t done = 0;
    for (; bytes - done >= TSM_VECTOR_BYTES; done += TSM_VECTOR_BYTES) {
        tsm_vector x = tsm_vector_load(a + done);
        TSM_UNROLLED for (int i = 0; i < count; i++) {
            tsm_vector y = tsm_vector_load(b + i * b_step + done);
            sums[i] = tsm_vector_multiply_add(dtype, x, y, sums[i]);
        }
    }
    if (done < bytes) {
        tsm_vector x = tsm_vector_load_first(a + done, bytes - done);
        TSM_UNROLLED for (int i = 0; i < count; i++) {
            tsm_vector y = tsm_vector_load_first(b + i * b_step + done, bytes - done);
            sums[i] = tsm_vector_multiply_add(dtype, x, y, sums[i]);
        }
    }
    int64_t size = tsm_element_bytes(dtype);
    TSM_UNROLLED for (int i = 0; i < count; i++, result += size) {
        if (accumulates)
            sums[i] = tsm_vector_add(dtype, sums[i], tsm_vector_load_first(result, size));
        tsm_vector_store_total(dtype, result, sums[i]);
    }
}

TSM_SIMD void run_all_dots(tsm_dtype dtype, const tsm_tiling *tiling, const tsm_product *product) {
    int64_t size = tsm_element_bytes(dtype), b_step = tiling->b.row_step;
    for (int64_t column = 0; column < tiling->columns;) {
        bool is_whole = tiling->columns - column >= DOTS;
        const char *b = tiling->b.data + column * b_step;
        for (int64_t row = 0; row < product->rows; row++) {
            const char *a = tiling->a + row * product->a_row_step;
            char *result = tiling->result + row * product->result_row_step + column * size;
            if (is_whole) {
                run_dots(dtype, DOTS, a, b, b_step, product->depth * size, result,
                         tiling->accumulates);
            } else {
                run_dots(dtype, 1, a, b, b_step, product->depth * size, result,
                         tiling->accumulates);
            }
        }
        column += is_whole ? DOTS : 1;
    }
}

void TSM_KERNEL(multiply_by_dots)(const tsm_tiling *tiling, const tsm_product *product) {
    if (tiling->dtype == TSM_FLOAT32) {
        run_all_dots(TSM_FLOAT32, tiling, product);
    } else {
        run_all_dots(TSM_FLOAT64, tiling, product);
    }
}
