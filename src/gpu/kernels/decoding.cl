/* Attention for a few queries, as in decoding, where a tile would be nearly empty. A group has one
 * query and 64 columns of its result. Each item scores one key of a block. Then the items form 16
 * lanes, each of which weighs its 16 of the block's values in a softmax of its own, and the end
 * joins the lanes. */
#include "gpu/kernels/scores.cl"

enum { LANES = 16, LANE_KEYS = TSM_GROUP_SIZE / LANES };

/* Four elements of a vector, whichever way the vectors lie. */
TSM_INLINE quad elements_of(vectors all, tsm_index position, tsm_index first) {
    all.positions.is_aligned &= all.positions.is_along_terms;
    all.positions.is_along_terms = true;
    return fetch_a(all.start, all.positions, position, first, all.elements);
}

ENTRY void attend_singly(ATTENTION_PARAMETERS) {
    TSM_SHARED float scores[TSM_GROUP_SIZE], peaks[LANES], totals[LANES];
    TSM_SHARED quad lane_sums[TSM_GROUP_SIZE];
    head own = HEAD(1, TSM_SLAB);
    vectors queries = VECTORS(query), keys = VECTORS(key), values = VECTORS(value);
    int item = TSM_ITEM, lane = item / LANE_KEYS;
    tsm_index column = own.column + 4 * (item % LANE_KEYS), first = 0;
    float peak = LOWEST, total = 0;
    quad sum = zeros();
    do {
        float x = 0;
        for (tsm_index i = 0; i < keys.elements; i += 4) {
            quad a = elements_of(queries, own.row, i), b = elements_of(keys, first + item, i);
            UNROLLED for (int j = 0; j < 4; j++) x = fma(a.at[j], b.at[j], x);
        }
        score(&attention, &own, own.row, first + item, &x);
        scores[item] = x;
        TSM_BARRIER();
        float old_peak = peak;
        for (int key = lane; key < TSM_GROUP_SIZE; key += LANES) peak = fmax(peak, scores[key]);
        sum = scaled(sum, decay(old_peak, peak));
        total *= decay(old_peak, peak);
        UNROLLED for (int i = 0; i < LANE_KEYS; i++) {
            int key = i * LANES + lane;
            add_multiple(&sum, weigh(scores[key], peak, &total),
                         elements_of(values, first + key, column));
        }
        TSM_BARRIER();
    } while ((first += TSM_GROUP_SIZE) < keys.positions.extent);

    lane_sums[item] = sum;
    if (column == own.column) {
        peaks[lane] = peak;
        totals[lane] = total;
    }
    TSM_BARRIER();
    if (lane > 0) return;
    for (int i = 0; i < LANES; i++) peak = fmax(peak, peaks[i]);
    sum = zeros();
    total = 0;
    for (int i = 0; i < LANES; i++) {
        total += decay(peaks[i], peak) * totals[i];
        add_multiple(&sum, decay(peaks[i], peak), lane_sums[i * LANE_KEYS + item]);
    }
    tsm_index number = vector_number(&attention, &own, queries.positions.extent, own.row);
    store_vector(TSM_AT(float, result), number, values.elements, column,
                 scaled(sum, normaliser(&attention, total)));
    if (column == 0 && attention.wants_log_totals) {
        TSM_AT(float, second_result)[number] = log_total(peak, total);
    }
}
