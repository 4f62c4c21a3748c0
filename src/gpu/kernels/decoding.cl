/* Attention for a few queries, as in decoding, where a tile would be nearly empty. A group has one
 * query and 64 columns of its result. Each item scores one key of a block. Then the items form 16
 * lanes, each of which weighs its 16 of the block's values in a softmax of its own, and the end
 * joins the lanes. If that leaves too few groups, the blocks are dealt out to splits, and a second
 * kernel joins those likewise. */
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
    tsm_index column = own.column + 4 * (item % LANE_KEYS);
    tsm_index splits = attention.splits.value, split = take(&own.row, attention.splits);
    tsm_index first = split * TSM_GROUP_SIZE;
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
    } while ((first += splits * TSM_GROUP_SIZE) < keys.positions.extent);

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
    if (splits == 1) sum = scaled(sum, normaliser(&attention, total));
    store_vector(TSM_AT(float, result), number * splits + split, values.elements, column, sum);
    if (column > 0) return;
    if (splits > 1) {
        quad summary = {{peak, total, 0, 0}};
        TSM_AT(quad, summaries)[number * splits + split] = summary;
    } else if (attention.wants_log_totals) {
        TSM_AT(float, second_result)[number] = log_total(peak, total);
    }
}

/* An item makes one element, from each split's sums, peak and total. */
ENTRY void join_splits(TSM_BUFFER(sums), TSM_BUFFER(summaries), TSM_BUFFER(result),
                       TSM_BUFFER(log_totals), tsm_attention_arguments attention) {
    tsm_index splits = attention.splits.value, width = attention.value.elements, number = TSM_GROUP;
    tsm_index column = take(&number, attention.column_tiles) * TSM_SLAB + TSM_ITEM;
    if (TSM_ITEM >= TSM_SLAB || column >= width) return;
    const TSM_GLOBAL quad *summaries = TSM_AT(quad, summaries) + number * splits;
    const TSM_GLOBAL float *sums = TSM_AT(float, sums) + (number * splits * width + column);
    float peak = LOWEST, total = 0, sum = 0;
    for (tsm_index i = 0; i < splits; i++) peak = fmax(peak, summaries[i].at[0]);
    for (tsm_index i = 0; i < splits; i++) {
        float factor = decay(summaries[i].at[0], peak);
        total += factor * summaries[i].at[1];
        sum += factor * sums[i * width];
    }
    TSM_AT(float, result)[number * width + column] = sum * normaliser(&attention, total);
    if (column == 0 && attention.wants_log_totals) {
        TSM_AT(float, log_totals)[number] = log_total(peak, total);
    }
}
