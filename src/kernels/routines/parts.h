/* What the files of this folder share: the loops that make a routine of an element function, and
 * the functions that each file gives to tsm_routines. */
#ifndef TSM_KERNELS_ROUTINES_PARTS_H
#define TSM_KERNELS_ROUTINES_PARTS_H

#include "kernels/element.h"
#include "kernels/routines.h"
#include "kernels/target.h"

tsm_routine *TSM_KERNEL(integer_routine)(tsm_primitive primitive, tsm_dtype dtype);
tsm_routine *TSM_KERNEL(float_routine)(tsm_primitive primitive, tsm_dtype dtype, tsm_form form);
tsm_routine *TSM_KERNEL(cast_routine)(tsm_dtype from, tsm_dtype to);
tsm_routine *TSM_KERNEL(reduce_routine)(tsm_primitive combine, tsm_dtype dtype);
void TSM_KERNEL(copy_grid)(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns,
                           int element_bytes);
void TSM_KERNEL(gather_grid)(tsm_rows to, tsm_grid from, tsm_grid indices, int64_t extent,
                             int64_t index_stride, int64_t rows, int64_t columns,
                             int element_bytes);

/* The unsigned type that has an integer's or a bool's bits. Any other type is its own. */
static inline tsm_dtype tsm_unsigned_twin(tsm_dtype dtype) {
    switch (dtype) {
    case TSM_BOOL:
    case TSM_INT8: return TSM_UINT8;
    case TSM_INT16: return TSM_UINT16;
    case TSM_INT32: return TSM_UINT32;
    case TSM_INT64: return TSM_UINT64;
    default: return dtype;
    }
}

#define ROW(t, tile, r) ((tsm_##t *)((tile).data + (r) * (tile).stride))

#define EACH_COLUMN TSM_INDEPENDENT for (int64_t c = 0; c < columns; c++)

/* Each of these defines the routine `name` over the element function tsm_`name`(). Tiles are copied
 * first, because a store of bytes might change them for all that the compiler knows. */
#define UNARY_ROUTINE(name, result, t)                                       \
    static void name(const tsm_rows *tiles, int64_t rows, int64_t columns) { \
        tsm_rows to = tiles[0], from = tiles[1];                             \
        for (int64_t r = 0; r < rows; r++) {                                 \
            tsm_##result *y = ROW(result, to, r);                            \
            const tsm_##t *x = ROW(t, from, r);                              \
            EACH_COLUMN y[c] = tsm_##name(x[c]);                             \
        }                                                                    \
    }

#define BINARY_ROUTINE(name, result, t)                                      \
    static void name(const tsm_rows *tiles, int64_t rows, int64_t columns) { \
        tsm_rows to = tiles[0], first = tiles[1], second = tiles[2];         \
        for (int64_t r = 0; r < rows; r++) {                                 \
            tsm_##result *y = ROW(result, to, r);                            \
            const tsm_##t *a = ROW(t, first, r), *b = ROW(t, second, r);     \
            EACH_COLUMN y[c] = tsm_##name(a[c], b[c]);                       \
        }                                                                    \
    }

#endif
