/* Copies into the layouts that packing.h describes. Both a matrix and its transpose are read along
 * their contiguous axis, a cache line at a time. */
#include "kernels/heavy/packing.h"

#include "kernels/heavy/entries.h"

#define TASK_BYTES ((int64_t)128 << 10)

/* Rows that are copied together: few enough to stay in cache whatever their stride. */
#define BAND 8

/* Only a longer row repays a call of memcpy(). */
#define LONG_ROW_BYTES 1024

static tsm_matrix part_of(tsm_matrix whole, int64_t row, int64_t rows, int64_t column,
                          int64_t columns) {
    whole.data += (row * whole.row_stride + column * whole.column_stride) * whole.element_bytes;
    whole.rows = tsm_min(rows, whole.rows - row);
    whole.columns = tsm_min(columns, whole.columns - column);
    return whole;
}

TSM_SIMD void copy_elements_of(int64_t size, char *to, int64_t row_step, tsm_matrix from) {
    for (int64_t r = 0; r < from.rows; r++) {
        for (int64_t c = 0; c < from.columns; c++) {
            int64_t index = r * from.row_stride + c * from.column_stride;
            memcpy(to + r * row_step + c * size, from.data + index * size, (size_t)size);
        }
    }
}

static void copy_elements(char *to, int64_t row_step, tsm_matrix from) {
    switch (from.element_bytes) {
    case 2: copy_elements_of(2, to, row_step, from); break;
    case 4: copy_elements_of(4, to, row_step, from); break;
    default: copy_elements_of(8, to, row_step, from);
    }
}

static void copy_rows(char *to, int64_t row_step, tsm_matrix from) {
    int64_t bytes = from.columns * from.element_bytes;
    for (int64_t r = 0; r < from.rows; r++) {
        const char *row = from.data + r * from.row_stride * from.element_bytes;
        if (bytes < TSM_VECTOR_BYTES || bytes > LONG_ROW_BYTES) {
            memcpy(to + r * row_step, row, (size_t)bytes);
            continue;
        }
        for (int64_t done = 0; done < bytes; done += TSM_VECTOR_BYTES) {
            int64_t at = tsm_min(done, bytes - TSM_VECTOR_BYTES);
            tsm_vector_store(to + r * row_step + at, tsm_vector_load(row + at));
        }
    }
}

static void transpose_in_quads(char *to, int64_t row_step, tsm_matrix from) {
    int64_t rows = from.rows / 4 * 4, columns = from.columns / 4 * 4;
    int64_t column_step = from.column_stride * 4;
    for (int64_t band = 0; band < columns; band += BAND) {
        int64_t end = tsm_min(band + BAND, columns);
        for (int64_t r = 0; r < rows; r += 4) {
            for (int64_t c = band; c < end; c += 4) {
                tsm_transpose_quads(to + r * row_step + c * 4, row_step,
                                    from.data + c * column_step + r * 4, column_step);
            }
        }
    }
    if (columns < from.columns) {
        copy_elements(to + columns * 4, row_step, part_of(from, 0, rows, columns, 4));
    }
    if (rows < from.rows) {
        copy_elements(to + rows * row_step, row_step, part_of(from, rows, 4, 0, from.columns));
    }
}

#ifdef TSM_TRANSPOSES_VECTORS
TSM_SIMD void transpose_square(char *to, int64_t row_step, const char *from, int64_t column_step,
                               int64_t rows) {
    tsm_vector square[TSM_LANES];
    TSM_UNROLLED for (int i = 0; i < TSM_LANES; i++, from += column_step) {
        square[i] =
            rows == TSM_LANES ? tsm_vector_load(from) : tsm_vector_load_first(from, 4 * rows);
    }
    tsm_transpose_vectors(square);
    TSM_UNROLLED for (int i = 0; i < TSM_LANES; i++, to += row_step) {
        if (i < rows) tsm_vector_store(to, square[i]);
    }
}
#endif

/* For elements of 4 bytes whose columns are contiguous. */
static void transpose(char *to, int64_t row_step, tsm_matrix from) {
    int64_t c = 0;
#ifdef TSM_TRANSPOSES_VECTORS
    int64_t column_step = 4 * from.column_stride;
    int64_t rest = from.rows % TSM_LANES, rows = from.rows - rest;
    for (; c + TSM_LANES <= from.columns; c += TSM_LANES) {
        const char *band = from.data + c * column_step;
        for (int64_t r = 0; r < rows; r += TSM_LANES) {
            transpose_square(to + r * row_step + 4 * c, row_step, band + 4 * r, column_step,
                             TSM_LANES);
        }
        if (rest > 2) {
            transpose_square(to + rows * row_step + 4 * c, row_step, band + 4 * rows, column_step,
                             rest);
        } else if (rest > 0) {
            copy_elements_of(4, to + rows * row_step + 4 * c, row_step,
                             part_of(from, rows, rest, c, TSM_LANES));
        }
    }
#endif
    if (c < from.columns) {
        transpose_in_quads(to + 4 * c, row_step, part_of(from, 0, from.rows, c, from.columns));
    }
}

void TSM_KERNEL(copy_matrix)(char *to, int64_t row_step, tsm_matrix from) {
    if (from.column_stride == 1) {
        copy_rows(to, row_step, from);
    } else if (from.row_stride == 1 && from.element_bytes == 4) {
        transpose(to, row_step, from);
    } else {
        copy_elements(to, row_step, from);
    }
}

/* Packs the whole panels of a matrix whose rows are contiguous. */
static void deal_rows(char *to, int64_t panel_step, int64_t panels, tsm_matrix from) {
    for (int64_t band = 0; band < from.rows; band += BAND) {
        int64_t end = tsm_min(band + BAND, from.rows);
        for (int64_t panel = 0; panel < panels; panel++) {
            for (int64_t r = band; r < end; r++) {
                const char *row = from.data + r * from.row_stride * from.element_bytes;
                TSM_UNROLLED for (int64_t i = 0; i < TSM_PANEL_BYTES; i += TSM_VECTOR_BYTES) {
                    tsm_vector_store(to + panel * panel_step + r * TSM_PANEL_BYTES + i,
                                     tsm_vector_load(row + panel * TSM_PANEL_BYTES + i));
                }
            }
        }
    }
}

static void pack_panels(char *to, int64_t panel_columns, int64_t panel_step, tsm_matrix from) {
    int64_t row_step = panel_columns * from.element_bytes, panel = 0;
    if (from.column_stride == 1 && row_step == TSM_PANEL_BYTES) {
        panel = from.columns / panel_columns;
        deal_rows(to, panel_step, panel, from);
    }
    for (; panel * panel_columns < from.columns; panel++) {
        tsm_matrix part = part_of(from, 0, from.rows, panel * panel_columns, panel_columns);
        char *target = to + panel * panel_step;
        if (part.columns < panel_columns) memset(target, 0, (size_t)(part.rows * row_step));
        TSM_KERNEL(copy_matrix)(target, row_step, part);
    }
}

tsm_panels TSM_KERNEL(pack_matrix)(char *to, int64_t panel_columns, tsm_matrix from) {
    int64_t row_step = panel_columns * from.element_bytes;
    pack_panels(to, panel_columns, from.rows * row_step, from);
    return (tsm_panels){to, row_step, from.rows * row_step, .is_padded = true};
}

/* As pack_panels(), for a matrix of bytes in which two rows make one. */
static void pack_pairs(char *to, int64_t panel_columns, int64_t panel_step, tsm_matrix from) {
    for (int64_t column = 0; column < from.columns; column += panel_columns, to += panel_step) {
        tsm_matrix part = part_of(from, 0, from.rows, column, panel_columns);
        if (part.columns < panel_columns) memset(to, 0, (size_t)(part.rows * panel_columns));
        for (int64_t r = 0; r < part.rows; r += 2) {
            const char *restrict upper = part.data + r * part.row_stride;
            char *restrict pairs = to + r * panel_columns;
            for (int64_t c = 0; c < part.columns; c++) {
                pairs[2 * c] = upper[c * part.column_stride];
                pairs[2 * c + 1] = upper[c * part.column_stride + part.row_stride];
            }
        }
    }
}

/* ---- Whole operands ---- */

/* What the source's strides count. */
static int64_t source_bytes(const tsm_packing *packing) {
    return packing->is_paired ? 1 : packing->element_bytes;
}

static int64_t bytes_in_panel(const tsm_packing *packing) {
    const int64_t *rows = packing->rows;
    return rows[0] * rows[1] * rows[2] * rows[3] * packing->panel_columns * packing->element_bytes;
}

static int64_t panels_in_task(const tsm_packing *packing) {
    return tsm_max(TASK_BYTES / bytes_in_panel(packing), 1);
}

void TSM_KERNEL(measure_packing)(tsm_packing *packing) {
    int64_t matrices = 1, panels = tsm_divide_up(packing->columns, packing->panel_columns);
    for (int axis = 0; axis < packing->batch_rank; axis++) matrices *= packing->batch[axis];
    packing->matrix_bytes = panels * bytes_in_panel(packing);
    packing->bytes = matrices * packing->matrix_bytes;
    packing->tasks = tsm_divide_up(matrices * panels, panels_in_task(packing));
}

static int64_t offset_at(int64_t index, int64_t rank, const int64_t *extents,
                         const int64_t *strides) {
    int64_t offset = 0;
    for (int64_t axis = rank - 1; index > 0; index /= extents[axis--]) {
        offset += index % extents[axis] * strides[axis];
    }
    return offset;
}

/* 1 or -1 if the row axes before the last, a filter's taps, are one run with that stride. Or 0. */
static int64_t direction_of_taps(const tsm_packing *packing) {
    int64_t direction = packing->row_strides[2], stride = direction;
    for (int axis = 2; axis >= 0; stride *= packing->rows[axis--]) {
        if (packing->rows[axis] > 1 && packing->row_strides[axis] != stride) return 0;
    }
    return (direction == 1 || direction == -1) && stride * direction >= 4 ? direction : 0;
}

/* Packs one panel of a filter whose taps are contiguous, as models keep them, by transposing those.
 * A variable's filter goes through here on every run, and again reversed for the input's gradient.
 */
static void pack_taps(const tsm_packing *packing, const char *source, char *to, int64_t columns) {
    int64_t direction = direction_of_taps(packing), depth = packing->rows[3];
    int64_t taps = packing->rows[0] * packing->rows[1] * packing->rows[2];
    int64_t row_step = 4 * packing->panel_columns, tap_step = depth * row_step;
    if (columns < packing->panel_columns) memset(to, 0, (size_t)(taps * tap_step));
    if (packing->keeps_taps_together) {
        tap_step = row_step;
        row_step *= taps;
    }
    if (direction < 0) {
        source -= 4 * (taps - 1);
        to += (taps - 1) * tap_step;
    }
    /* Columns that lie far apart are read a cache line's worth at a time, as that many streams. */
    int64_t band = packing->column_stride > packing->row_strides[3] ? TSM_ALIGNMENT / 4 : columns;
    for (int64_t first = 0; first < columns; first += band) {
        for (int64_t row = 0; row < depth; row++) {
            tsm_matrix whole = {source + 4 * row * packing->row_strides[3],
                                4,
                                taps,
                                columns,
                                1,
                                packing->column_stride};
            transpose(to + row * row_step + 4 * first, direction * tap_step,
                      part_of(whole, 0, taps, first, band));
        }
    }
}

/* The same for any strides, where the taps are kept together. */
static void pack_taps_together(const tsm_packing *packing, const char *source, char *to,
                               int64_t columns) {
    const int64_t *rows = packing->rows;
    int64_t size = packing->element_bytes, taps = rows[0] * rows[1] * rows[2];
    int64_t tap_step = size * packing->panel_columns;
    if (columns < packing->panel_columns) memset(to, 0, (size_t)bytes_in_panel(packing));
    for (int64_t tap = 0; tap < taps; tap++) {
        const char *data = source + offset_at(tap, 3, rows, packing->row_strides) * size;
        tsm_matrix from = {
            data, size, rows[3], columns, packing->row_strides[3], packing->column_stride};
        TSM_KERNEL(copy_matrix)(to + tap * tap_step, taps * tap_step, from);
    }
}

/* `count` panels of one matrix. The last of the row axes is copied as a matrix's rows. */
static void pack_run(const tsm_packing *packing, const char *source, char *to, int64_t first,
                     int64_t count) {
    int64_t size = source_bytes(packing), width = packing->panel_columns;
    bool transposes_taps = size == 4 && direction_of_taps(packing);
    if (transposes_taps || packing->keeps_taps_together) {
        for (int64_t column = first * width; count-- > 0; column += width) {
            (transposes_taps ? pack_taps : pack_taps_together)(
                packing, source + size * column * packing->column_stride, to,
                tsm_min(width, packing->columns - column));
            to += bytes_in_panel(packing);
        }
        return;
    }
    const int64_t *rows = packing->rows;
    int64_t height = rows[3] * packing->element_bytes / size;
    for (int64_t outer = 0; outer < rows[0] * rows[1] * rows[2]; outer++) {
        const char *data = source + offset_at(outer, 3, rows, packing->row_strides) * size;
        tsm_matrix whole = {
            data, size, height, packing->columns, packing->row_strides[3], packing->column_stride};
        (packing->is_paired ? pack_pairs : pack_panels)(
            to + outer * height * width * size, width, bytes_in_panel(packing),
            part_of(whole, 0, height, first * width, count * width));
    }
}

void TSM_KERNEL(pack)(const tsm_packing *packing, const void *source, void *packed, int64_t task) {
    int64_t panel_bytes = bytes_in_panel(packing), share = panels_in_task(packing);
    int64_t panels = packing->matrix_bytes / panel_bytes;
    int64_t end = tsm_min((task + 1) * share, packing->bytes / panel_bytes);
    for (int64_t panel = task * share; panel < end;) {
        int64_t first = panel % panels, count = tsm_min(panels - first, end - panel);
        int64_t offset =
            offset_at(panel / panels, packing->batch_rank, packing->batch, packing->batch_strides);
        pack_run(packing, (const char *)source + offset * source_bytes(packing),
                 (char *)packed + panel * panel_bytes, first, count);
        panel += count;
    }
}
