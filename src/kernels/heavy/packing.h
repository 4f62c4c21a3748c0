/* Rearranges matrices for the microkernels. A packed matrix is a sequence of panels, each holding a
 * few columns of every row, so that a microkernel reads it in one contiguous stream. The last panel
 * is filled up with zeros. Elements keep their type. */
#ifndef TSM_KERNELS_HEAVY_PACKING_H
#define TSM_KERNELS_HEAVY_PACKING_H

#include "kernels/heavy.h"
#include "kernels/heavy/tiles.h"

/* Strides count elements, and `data` need not be aligned. */
typedef struct {
    const char *data;
    int64_t element_bytes, rows, columns, row_stride, column_stride;
} tsm_matrix;

/* The width of the panels of a matrix that gives `columns` results of `dtype`. */
static inline int64_t tsm_panel_columns(tsm_dtype dtype, int64_t columns) {
    int64_t lanes = tsm_element_bytes(dtype) == 4 ? TSM_LANES : TSM_LANES / 2;
    int64_t width = lanes;
    while (width < columns && width < TSM_PANEL_VECTORS * lanes) width += lanes;
    return width;
}

/* Makes the rows contiguous, and `row_step` bytes apart. */
void TSM_KERNEL(copy_matrix)(char *to, int64_t row_step, tsm_matrix from);

/* Packs into `to`, which has room for the columns rounded up to whole panels. */
tsm_panels TSM_KERNEL(pack_matrix)(char *to, int64_t panel_columns, tsm_matrix from);

/* Sets `bytes`, `tasks` and `matrix_bytes` from the other fields. */
void TSM_KERNEL(measure_packing)(tsm_packing *packing);

#endif
