/* Moves elements of 1, 2, 4 or 8 bytes between strided grids. The inline functions here take the
 * size as an argument, and are specialised by being called with a constant. */
#include <string.h>

#include "kernels/routines/parts.h"
#include "kernels/simd.h"

#define WITH_CONSTANT_SIZE(bytes, function, ...) \
    ((bytes) == 4   ? function(__VA_ARGS__, 4)   \
     : (bytes) == 8 ? function(__VA_ARGS__, 8)   \
     : (bytes) == 2 ? function(__VA_ARGS__, 2)   \
                    : function(__VA_ARGS__, 1))

/* A row shorter than NARROW is not worth a loop of its own. A BLOCK of 4-byte elements is a cache
 * line. */
enum { NARROW = 4, BLOCK = 16, STRIP = 256 };

TSM_INLINE char *at(tsm_grid grid, int64_t r, int64_t c) {
    return grid.data + r * grid.row_stride + c * grid.column_stride;
}

TSM_INLINE tsm_grid starting_at(tsm_grid grid, int64_t r, int64_t c) {
    return (tsm_grid){at(grid, r, c), grid.row_stride, grid.column_stride};
}

TSM_INLINE tsm_grid flipped(tsm_grid grid) {
    return (tsm_grid){grid.data, grid.column_stride, grid.row_stride};
}

TSM_INLINE void copy_each(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns, int bytes) {
    for (int64_t r = 0; r < rows; r++) {
#pragma GCC unroll 4
        for (int64_t c = 0; c < columns; c++) memcpy(at(to, r, c), at(from, r, c), bytes);
    }
}

static void copy_elements(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns, int bytes) {
    WITH_CONSTANT_SIZE(bytes, copy_each, to, from, rows, columns);
}

/* Down the columns, in strips that stay in cache from one column to the next. */
static void copy_narrow(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns, int bytes) {
    for (int64_t r = 0; r < rows; r += STRIP) {
        copy_elements(flipped(starting_at(to, r, 0)), flipped(starting_at(from, r, 0)), columns,
                      tsm_min(rows - r, STRIP), bytes);
    }
}

static void copy_rows(tsm_grid to, tsm_grid from, int64_t rows, int64_t row_bytes) {
    for (int64_t r = 0; r < rows; r++) memcpy(at(to, r, 0), at(from, r, 0), (size_t)row_bytes);
}

TSM_INLINE void splat_rows(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns, int bytes) {
    for (int64_t r = 0; r < rows; r++) {
        char *row = at(to, r, 0), element[8];
        memcpy(element, at(from, r, 0), bytes);
        for (int64_t c = 0; c < columns; c++) memcpy(row + c * bytes, element, bytes);
    }
}

/* For at least 4 rows and columns of 4-byte elements. The last square of each row and column steps
 * back to fit, and copies some elements a second time. */
static void transpose_words(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns) {
    to.column_stride = from.row_stride = 4; /* As they are, but now the compiler knows. */
    for (int64_t left = 0; left < columns; left += BLOCK) {
        for (int64_t top = 0; top < rows; top += 4) {
            int64_t r = tsm_min(top, rows - 4);
            for (int64_t next = left; next < tsm_min(left + BLOCK, columns); next += 4) {
                int64_t c = tsm_min(next, columns - 4);
                tsm_transpose_quads(at(to, r, c), to.row_stride, at(from, r, c),
                                    from.column_stride);
            }
        }
    }
}

/* `to` is contiguous along its rows, and `from` down its columns. */
static void transpose(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns, int bytes) {
    if (bytes == 4) {
        transpose_words(to, from, rows, columns);
        return;
    }
    for (int64_t c = 0; c < columns; c += BLOCK) {
        copy_elements(starting_at(to, 0, c), starting_at(from, 0, c), rows,
                      tsm_min(columns - c, BLOCK), bytes);
    }
}

static void copy_along_rows(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns, int bytes) {
    bool contiguous = to.column_stride == bytes;
    if (columns < NARROW && rows > columns) {
        copy_narrow(to, from, rows, columns, bytes);
    } else if (contiguous && from.column_stride == bytes) {
        copy_rows(to, from, rows, columns * bytes);
    } else if (contiguous && from.column_stride == 0) {
        WITH_CONSTANT_SIZE(bytes, splat_rows, to, from, rows, columns);
    } else if (contiguous && from.row_stride == bytes && rows >= 4 && columns >= 4) {
        transpose(to, from, rows, columns, bytes);
    } else {
        copy_elements(to, from, rows, columns, bytes);
    }
}

TSM_INLINE bool is_one_row(tsm_grid grid, int64_t columns) {
    return grid.row_stride == columns * grid.column_stride;
}

void TSM_KERNEL(copy_grid)(tsm_grid to, tsm_grid from, int64_t rows, int64_t columns,
                           int element_bytes) {
    if (rows == 0 || columns == 0) return;
    bool down = to.row_stride == element_bytes && to.column_stride != element_bytes;
    if (columns == 1 || (down && rows > 1)) {
        copy_along_rows(flipped(to), flipped(from), columns, rows, element_bytes);
    } else if (is_one_row(to, columns) && is_one_row(from, columns)) {
        copy_along_rows(to, from, 1, rows * columns, element_bytes);
    } else {
        copy_along_rows(to, from, rows, columns, element_bytes);
    }
}

TSM_INLINE int64_t clamped_index(tsm_grid indices, int64_t r, int64_t c, int64_t extent) {
    return tsm_clamp(*(const int64_t *)at(indices, r, c), 0, extent - 1);
}

TSM_INLINE void gather_each(tsm_grid to, tsm_grid from, tsm_grid indices, int64_t extent,
                            int64_t index_stride, int64_t rows, int64_t columns, int bytes) {
    for (int64_t r = 0; r < rows; r++) {
        for (int64_t c = 0; c < columns; c++) {
            int64_t offset = clamped_index(indices, r, c, extent) * index_stride;
            memcpy(at(to, r, c), at(from, r, c) + offset, bytes);
        }
    }
}

void TSM_KERNEL(gather_grid)(tsm_rows to, tsm_grid from, tsm_grid indices, int64_t extent,
                             int64_t index_stride, int64_t rows, int64_t columns,
                             int element_bytes) {
    tsm_grid result = {to.data, to.stride, element_bytes};
    if (indices.column_stride != 0 || from.column_stride != element_bytes || columns < NARROW) {
        WITH_CONSTANT_SIZE(element_bytes, gather_each, result, from, indices, extent, index_stride,
                           rows, columns);
        return;
    }
    for (int64_t r = 0; r < rows; r++) {
        int64_t offset = clamped_index(indices, r, 0, extent) * index_stride;
        memcpy(at(result, r, 0), at(from, r, 0) + offset, (size_t)(columns * element_bytes));
    }
}
