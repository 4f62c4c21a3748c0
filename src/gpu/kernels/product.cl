/* The kernels of every product. Each sums in an order that the shapes alone decide. */
#include "gpu/kernels/factors.cl"

#ifdef ROW_SLABS

/* A group makes a tile. While it multiplies one set of terms, the next is on its way to registers.
 */
ENTRY void multiply(PRODUCT_PARAMETERS) {
    TSM_SHARED quad a_tile[TSM_TILE_DEPTH * PITCH(ROW_SLABS)];
    TSM_SHARED quad b_tile[TSM_TILE_DEPTH * PITCH(COLUMN_SLABS)];
    task own = TASK(TSM_GROUP, ROW_SLABS * TSM_SLAB, COLUMN_SLABS * TSM_SLAB);
    tsm_index row = own.row + 4 * row_lane(), column = own.column + 4 * column_lane();
    quad sums[4 * ROW_SLABS * COLUMN_SLABS], rows[ROW_SLABS], columns[COLUMN_SLABS];
    clear(sums, 4 * ROW_SLABS * COLUMN_SLABS);
    bool is_staged = false, has_results = row < product.a.extent && column < product.b.extent;
    for (tsm_index term = own.first;; term += TSM_TILE_DEPTH, is_staged = true) {
        term = skip_holes(&product, &own, term);
        UNROLLED for (int r = 0; r < ROW_SLABS; r++) {
            rows[r] = fetch_rows(&product, &own, own.row + r * TSM_SLAB + fetched_line(product.a),
                                 term + fetched_term(product.a));
        }
        UNROLLED for (int c = 0; c < COLUMN_SLABS; c++) {
            columns[c] =
                fetch_columns(&product, &own, own.column + c * TSM_SLAB + fetched_line(product.b),
                              term + fetched_term(product.b));
        }
        if (is_staged && has_results) multiply_tiles(sums, a_tile, ROW_SLABS, b_tile, COLUMN_SLABS);
        TSM_BARRIER();
        if (term >= own.end) break;
        stage(a_tile, ROW_SLABS, product.a, rows);
        stage(b_tile, COLUMN_SLABS, product.b, columns);
        TSM_BARRIER();
    }
    UNROLLED for (int r = 0; r < 4 * ROW_SLABS; r++) {
        tsm_index start = locate_row(&product, &own, row + r / 4 * TSM_SLAB + r % 4);
        UNROLLED for (int c = 0; c < COLUMN_SLABS; c++) {
            tsm_index first = column + c * TSM_SLAB;
            if (start < 0 || first >= product.b.extent) continue;
            store(own.result + (start + first * product.column_stride), product.column_stride,
                  product.b.extent - first, product.is_result_aligned, sums[r * COLUMN_SLABS + c]);
        }
    }
}

#else

/* With few rows, each weight is used by one item, which reads it straight from memory. An item
 * takes 4 columns by 4 terms at a time, and the group then adds up its lanes of terms. */
ENTRY void multiply_few_rows(PRODUCT_PARAMETERS) {
    enum { LANES = TSM_FEW_DEPTH / 4, QUADS = TSM_FEW_COLUMNS / 4 };
    TSM_SHARED quad lanes[LANES][QUADS + 1];
    task own = TASK(TSM_GROUP, TSM_FEW_ROWS, TSM_FEW_COLUMNS);
    bool is_along_terms = product.b.is_along_terms;
    int item = TSM_ITEM, lane = is_along_terms ? item % LANES : item / QUADS;
    int across = is_along_terms ? item / LANES : item % QUADS;
    quad sums[TSM_FEW_ROWS];
    clear(sums, TSM_FEW_ROWS);
    for (tsm_index term = own.first + 4 * lane; term < own.end; term += TSM_FEW_DEPTH) {
        quad fetched[4], weights[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            fetched[i] = fetch_columns(&product, &own, own.column + 4 * across + i * is_along_terms,
                                       term + i * !is_along_terms);
        }
        UNROLLED for (int i = 0; i < 16; i++) {
            element along = fetched[i % 4].at[i / 4], plain = fetched[i / 4].at[i % 4];
            weights[i / 4].at[i % 4] = is_along_terms ? along : plain;
        }
        UNROLLED for (int r = 0; r < TSM_FEW_ROWS; r++) {
            if (own.row + r >= product.a.extent) break;
            quad x = fetch_rows(&product, &own, own.row + r, term);
            UNROLLED for (int i = 0; i < 4; i++) add_multiple(&sums[r], x.at[i], weights[i]);
        }
    }
    UNROLLED for (int r = 0; r < TSM_FEW_ROWS; r++) {
        lanes[lane][across] = sums[r];
        TSM_BARRIER();
        tsm_index start = locate_row(&product, &own, own.row + r), column = own.column + item;
        if (start >= 0 && item < TSM_FEW_COLUMNS && column < product.b.extent) {
            element sum = 0;
            for (int i = 0; i < LANES; i++) sum += lanes[i][item / 4].at[item % 4];
            own.result[start + column * product.column_stride] = sum;
        }
        TSM_BARRIER();
    }
}

/* For products too thin for any tile: an item makes one element. */
ENTRY void multiply_directly(PRODUCT_PARAMETERS) {
    if (launch_item() >= product.count) return;
    task own = TASK(launch_item(), 1, 1);
    own.a += own.row * product.a.stride;
    own.b += own.column * product.b.stride;
    element sum = 0;
    for (tsm_index i = 0; i < product.terms; i++) {
        sum = MULTIPLY_ADD(widen_a(own.a[i * product.a.term_stride]),
                           widen_b(own.b[i * product.b.term_stride]), sum);
    }
    own.result[own.row * product.row_stride + own.column * product.column_stride] = sum;
}

#endif
