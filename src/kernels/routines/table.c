/* Puts tsm_routines together, and holds the two routines that make indices. */
#include "kernels/routines/parts.h"

static tsm_dtype float_as_bits(tsm_dtype dtype) {
    if (dtype == TSM_FLOAT16 || dtype == TSM_BFLOAT16) return TSM_UINT16;
    return dtype == TSM_FLOAT32 ? TSM_UINT32 : dtype == TSM_FLOAT64 ? TSM_UINT64 : dtype;
}

static tsm_routine *map(tsm_primitive primitive, tsm_dtype dtype, tsm_form form) {
    if (primitive == TSM_OP_SELECT) dtype = float_as_bits(dtype);
    if (dtype == TSM_FLOAT32 || dtype == TSM_FLOAT64) {
        return TSM_KERNEL(float_routine)(primitive, dtype, form);
    }
    return form == TSM_NO_SCALAR ? TSM_KERNEL(integer_routine)(primitive, dtype) : NULL;
}

static void iota(tsm_rows to, int64_t first, int64_t row_step, int64_t column_step, int64_t rows,
                 int64_t columns) {
    for (int64_t r = 0; r < rows; r++) {
        int64_t *y = ROW(i64, to, r), start = first + r * row_step;
        for (int64_t c = 0; c < columns; c++) y[c] = start + c * column_step;
    }
}

static bool check_indices(const int64_t *indices, int64_t count, int64_t extent, int64_t *bad) {
    uint64_t invalid = 0;
    for (int64_t i = 0; i < count; i++) invalid |= !tsm_index_is_valid(indices[i], extent);
    if (!invalid) return true;
    while (tsm_index_is_valid(*indices, extent)) indices++;
    *bad = *indices;
    return false;
}

static bool wrap_index(const tsm_rows *tiles, int64_t rows, int64_t columns, int64_t extent,
                       int64_t *bad) {
    bool valid = true;
    for (int64_t r = 0; r < rows; r++) {
        int64_t *y = ROW(i64, tiles[0], r);
        const int64_t *x = ROW(i64, tiles[1], r);
        valid = valid && check_indices(x, columns, extent, bad);
        EACH_COLUMN y[c] = tsm_wrap_index_i64(x[c], extent);
    }
    return valid;
}

const tsm_routines TSM_KERNEL(routines) = {
    .map = map,
    .cast = TSM_KERNEL(cast_routine),
    .reduce = TSM_KERNEL(reduce_routine),
    .copy = TSM_KERNEL(copy_grid),
    .gather = TSM_KERNEL(gather_grid),
    .iota = iota,
    .wrap_index = wrap_index,
};
