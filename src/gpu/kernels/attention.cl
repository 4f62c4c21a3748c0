/* Attention and its gradient, on tiles of 64 by 64 scores that live only in registers and local
 * memory. A group owns 64 positions, the tile's rows, and goes through all those of the other side.
 * No two groups write the same element, so the gradient takes three passes:
 *
 *   PASS            rows     result                   second result
 *   ATTEND          queries  weights . values         the log-sum-exp
 *   SUMMARISE       queries  (a summary of each row)
 *   PULL_QUERIES    queries  slopes . keys
 *   PULL_KEYS       keys     slopes' . queries        weights' . dy
 *
 * where a slope is the gradient of a dot product. Results wider than COLUMN_SLABS have more groups.
 */
#include "gpu/kernels/scores.cl"

enum { ATTEND, SUMMARISE, PULL_QUERIES, PULL_KEYS, IS_WEIGHING = PASS <= SUMMARISE };

/* A query's summary. Its mean is that of the weights' gradients, under the weights. */
enum { PEAK, NORMALISER, MEAN };

enum { LANES = TSM_SLAB / 4, STAGED = TSM_TILE_DEPTH * PITCH(1) };

/* The functions that take local memory end with a barrier, so any of them may follow another. As in
 * product.cl, a loop fetches its next terms before it multiplies those that are staged. */

/* dots[i].at[j] is the dot product of this item's row i and column j. */
TSM_INLINE void compare(quad *dots, TSM_LOCAL quad *staged, vectors rows, tsm_index row,
                        vectors columns, tsm_index column) {
    clear(dots, 4);
    for (tsm_index term = 0;; term += TSM_TILE_DEPTH) {
        quad a = fetch_a(rows.start, rows.positions, row + fetched_line(rows.positions),
                         term + fetched_term(rows.positions), rows.elements);
        quad b = fetch_a(columns.start, columns.positions, column + fetched_line(columns.positions),
                         term + fetched_term(columns.positions), rows.elements);
        if (term > 0) multiply_tiles(dots, staged, 1, staged + STAGED, 1);
        TSM_BARRIER();
        if (term >= rows.elements) break;
        stage(staged, 1, rows.positions, &a);
        stage(staged + STAGED, 1, columns.positions, &b);
        TSM_BARRIER();
    }
}

/* Adds to each row's sums the 64 vectors from `first` on, each times its cell of the tile. */
TSM_INLINE void mix(quad *sums, TSM_LOCAL quad *staged, TSM_LOCAL quad *tile, const quad *cells,
                    vectors mixed, tsm_index first, tsm_index column) {
    tsm_factor lines = {mixed.elements, mixed.positions.term_stride, mixed.positions.stride,
                        !mixed.positions.is_along_terms, mixed.positions.is_aligned};
    UNROLLED for (int j = 0; j < 4; j++) {
        quad turned = {{cells[0].at[j], cells[1].at[j], cells[2].at[j], cells[3].at[j]}};
        tile[(4 * column_lane() + j) * PITCH(1) + row_lane()] = turned;
    }
    tsm_index end = least(first + TSM_SLAB, mixed.positions.extent);
    for (int term = 0;; term += TSM_TILE_DEPTH) {
        quad fetched[COLUMN_SLABS];
        UNROLLED for (int c = 0; c < COLUMN_SLABS; c++) {
            fetched[c] = fetch_a(mixed.start, lines, column + c * TSM_SLAB + fetched_line(lines),
                                 first + term + fetched_term(lines), end);
        }
        if (term > 0 && column + 4 * column_lane() < mixed.elements) {
            multiply_tiles(sums, tile + (term - TSM_TILE_DEPTH) * PITCH(1), 1, staged,
                           COLUMN_SLABS);
        }
        TSM_BARRIER();
        if (first + term >= end) break;
        stage(staged, COLUMN_SLABS, lines, fetched);
        TSM_BARRIER();
    }
}

/* The sums or the maxima of the quads of all items that have the same rows. NaN is no maximum. */
TSM_INLINE quad across_columns(TSM_LOCAL quad *staged, quad own, bool is_maximum) {
    staged += row_lane();
    staged[column_lane() * PITCH(1)] = own;
    TSM_BARRIER();
    quad all = staged[0];
    for (int lane = 1; lane < LANES; lane++) {
        quad next = staged[lane * PITCH(1)];
        UNROLLED for (int i = 0; i < 4; i++) {
            all.at[i] = is_maximum ? fmax(all.at[i], next.at[i]) : all.at[i] + next.at[i];
        }
    }
    TSM_BARRIER();
    return all;
}

/* Turns dot products into weights that are yet to be normalised. Returns each row's decay. */
TSM_INLINE quad weigh_tile(const tsm_attention_arguments *attention, const head *own,
                           TSM_LOCAL quad *staged, tsm_index first, quad *cells, quad *peaks,
                           quad *totals) {
    quad highest = *peaks, decays;
    UNROLLED for (int i = 0; i < 4; i++) {
        UNROLLED for (int j = 0; j < 4; j++) {
            score(attention, own, own->row + 4 * row_lane() + i, first + 4 * column_lane() + j,
                  &cells[i].at[j]);
            highest.at[i] = fmax(highest.at[i], cells[i].at[j]);
        }
    }
    highest = across_columns(staged, highest, true);
    UNROLLED for (int i = 0; i < 4; i++) {
        decays.at[i] = decay(peaks->at[i], highest.at[i]);
        totals->at[i] *= decays.at[i];
        UNROLLED for (int j = 0; j < 4; j++) {
            cells[i].at[j] = weigh(cells[i].at[j], highest.at[i], &totals->at[i]);
        }
    }
    *peaks = highest;
    return decays;
}

/* Turns dot products into weights, and the weights' gradients into slopes. */
TSM_INLINE void slope_tile(const tsm_attention_arguments *attention, const head *own,
                           const TSM_GLOBAL quad *summaries, tsm_index first, quad *cells,
                           quad *slopes) {
    tsm_index row = own->row + 4 * row_lane(), column = first + 4 * column_lane();
    tsm_index queries = attention->query.positions.extent;
    UNROLLED for (int q = 0; q < 4; q++) {
        tsm_index query = (PASS == PULL_KEYS ? column : row) + q;
        quad summary = zeros();
        if (query < queries) summary = summaries[vector_number(attention, own, queries, query)];
        UNROLLED for (int k = 0; k < 4; k++) {
            tsm_index key = (PASS == PULL_KEYS ? row : column) + k;
            int i = PASS == PULL_KEYS ? k : q, j = PASS == PULL_KEYS ? q : k;
            float x = cells[i].at[j], unused = 0;
            bool is_kept = score(attention, own, query, key, &x);
            x = weigh(x, summary.at[PEAK], &unused) * summary.at[NORMALISER];
            cells[i].at[j] = x;
            x *= (slopes[i].at[j] - summary.at[MEAN]) * scale_of(attention);
            slopes[i].at[j] = is_kept ? x : 0;
        }
    }
}

ENTRY void attend(ATTENTION_PARAMETERS) {
    TSM_SHARED quad staged[2 * STAGED], tile[TSM_SLAB * PITCH(1)];
    head own = HEAD(TSM_SLAB, COLUMN_SLABS * TSM_SLAB);
    vectors queries = VECTORS(query), keys = VECTORS(key), values = VECTORS(value),
            dy = VECTORS(dy);
    vectors rows = PASS == PULL_KEYS ? keys : queries, others = PASS == PULL_KEYS ? queries : keys;
    quad sums[4 * COLUMN_SLABS], second_sums[4 * COLUMN_SLABS], cells[4], slopes[4];
    quad peaks = {{LOWEST, LOWEST, LOWEST, LOWEST}}, totals = zeros(), means = zeros();
    clear(sums, 4 * COLUMN_SLABS);
    clear(second_sums, 4 * COLUMN_SLABS);
    tsm_index first = 0;
    do {
        compare(cells, staged, rows, own.row, others, first);
        if (PASS == PULL_KEYS) {
            compare(slopes, staged, values, own.row, dy, first);
        } else if (PASS != ATTEND) {
            compare(slopes, staged, dy, own.row, values, first);
        }
        if (IS_WEIGHING) {
            quad decays = weigh_tile(&attention, &own, staged, first, cells, &peaks, &totals);
            UNROLLED for (int i = 0; PASS == SUMMARISE && i < 4; i++) {
                means.at[i] *= decays.at[i];
                UNROLLED for (int j = 0; j < 4; j++) {
                    means.at[i] = fma(cells[i].at[j], slopes[i].at[j], means.at[i]);
                }
            }
            UNROLLED for (int i = 0; i < 4 * COLUMN_SLABS; i++) {
                sums[i] = scaled(sums[i], decays.at[i / COLUMN_SLABS]);
            }
            if (PASS == ATTEND) mix(sums, staged, tile, cells, values, first, own.column);
        } else {
            slope_tile(&attention, &own, TSM_AT(quad, summaries), first, cells, slopes);
            mix(sums, staged, tile, slopes, others, first, own.column);
            if (PASS == PULL_KEYS) mix(second_sums, staged, tile, cells, dy, first, own.column);
        }
    } while ((first += TSM_SLAB) < others.positions.extent);

    if (IS_WEIGHING) totals = across_columns(staged, totals, false);
    if (PASS == SUMMARISE) means = across_columns(staged, means, false);
    UNROLLED for (int i = 0; i < 4; i++) {
        tsm_index row = own.row + 4 * row_lane() + i, column = own.column + 4 * column_lane();
        if (row >= rows.positions.extent) break;
        tsm_index number = vector_number(&attention, &own, rows.positions.extent, row);
        float factor = IS_WEIGHING ? normaliser(&attention, totals.at[i]) : 1;
        if (PASS == SUMMARISE && column == 0) {
            quad summary = {{peaks.at[i], factor, means.at[i] * factor, 0}};
            TSM_AT(quad, summaries)[number] = summary;
        }
        if (PASS == ATTEND && column == 0 && attention.wants_log_totals) {
            TSM_AT(float, second_result)[number] = log_total(peaks.at[i], totals.at[i]);
        }
        UNROLLED for (int c = 0; PASS != SUMMARISE && c < COLUMN_SLABS; c++, column += TSM_SLAB) {
            store_vector(TSM_AT(float, result), number, (PASS == ATTEND ? values : keys).elements,
                         column, scaled(sums[i * COLUMN_SLABS + c], factor));
            if (PASS != PULL_KEYS) continue;
            store_vector(TSM_AT(float, second_result), number, values.elements, column,
                         second_sums[i * COLUMN_SLABS + c]);
        }
    }
}
