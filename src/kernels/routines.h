/* The routines that the tile interpreter calls: one primitive over a tile of rows and columns.
 * Their results are those of the element functions in element.h, whatever the tile's size, so they
 * match compiled loops bit for bit. Memory is aligned only to its element, strides count bytes and
 * may be zero or negative, and nothing outside a tile is read or written. */
#ifndef TSM_KERNELS_ROUTINES_H
#define TSM_KERNELS_ROUTINES_H

#include "graph/primitive.h"

/* Row r starts at data + r * stride, and is contiguous. */
typedef struct {
    char *data;
    int64_t stride;
} tsm_rows;

/* tiles[0] is the result, and the operands follow. Rows are done in order, so a later row may read
 * what an earlier one wrote. A result's row is either exactly an operand's row of the same element
 * size, or apart from it. */
typedef void tsm_routine(const tsm_rows *tiles, int64_t rows, int64_t columns);

/* Which operand of a binary routine has just one element in each row, for all of its columns. */
typedef enum { TSM_NO_SCALAR, TSM_FIRST_SCALAR, TSM_SECOND_SCALAR, TSM_FORM_COUNT } tsm_form;

/* Element (r, c) is at data + r * row_stride + c * column_stride. */
typedef struct {
    char *data;
    int64_t row_stride, column_stride;
} tsm_grid;

typedef struct {
    /* A unary or binary primitive or select, on operands of `dtype`. There is a TSM_NO_SCALAR
     * routine for every type that the primitive takes, except that the 16-bit floats have only
     * select. The other forms exist where speed calls for them, and are otherwise NULL. */
    tsm_routine *(*map)(tsm_primitive primitive, tsm_dtype dtype, tsm_form form);

    /* For any two different types. */
    tsm_routine *(*cast)(tsm_dtype from, tsm_dtype to);

    /* Combines each row of tiles[1] into the one element of the same row of tiles[0], in an order
     * that depends on `columns` alone. Not for the 16-bit floats. */
    tsm_routine *(*reduce)(tsm_primitive combine, tsm_dtype dtype);

    /* Copies between grids that do not overlap. Broadcasts and transposes are fast. */
    void (*copy)(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns, int element_bytes);

    /* to(r, c) is the element at from(r, c) + clamp(indices(r, c), 0, extent - 1) * index_stride.
     * Indices are int64. Whole rows, where their column stride is 0, are fast. */
    void (*gather)(tsm_rows to, tsm_grid from, tsm_grid indices, int64_t extent,
                   int64_t index_stride, int64_t rows, int64_t columns, int element_bytes);

    /* The int64 to(r, c) = first + r * row_step + c * column_step. */
    void (*iota)(tsm_rows to, int64_t first, int64_t row_step, int64_t column_step, int64_t rows,
                 int64_t columns);

    /* wrap_index, as a routine. False if an index is out of range; `*bad` is then the first such.
     */
    bool (*wrap_index)(const tsm_rows *tiles, int64_t rows, int64_t columns, int64_t extent,
                       int64_t *bad);
} tsm_routines;

extern const tsm_routines tsm_routines_baseline, tsm_routines_avx2, tsm_routines_avx512;

#endif
