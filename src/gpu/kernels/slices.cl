/* Scatter and scan. COMBINE names the primitive that they combine by; without it, scatter replaces.
 */
#include "gpu/kernels/common.cl"

#ifdef COMBINE
#define COMBINED JOIN(JOIN(tsm_, COMBINE), JOIN(_, T))
#else
#define COMBINED(old, next) (next)
#endif

TSM_INLINE tsm_index target_of(const TSM_GLOBAL int64_t *indices, tsm_index i, tsm_index length) {
    return indices[i] < 0 ? 0 : indices[i] < length ? (tsm_index)indices[i] : length - 1;
}

/* An item applies every update of one line, in order. */
ENTRY void scatter(TSM_BUFFER(indices), TSM_BUFFER(updates), TSM_BUFFER(result),
                   tsm_slices_arguments slices) {
    tsm_index outer = launch_item(), inner = slices.inner.value;
    if (outer >= slices.count) return;
    tsm_index within = take(&outer, slices.inner);
    const TSM_GLOBAL element *updates = TSM_AT(element, updates) + outer * slices.chunk * inner;
    TSM_GLOBAL element *result = TSM_AT(element, result) + outer * slices.length * inner;
    for (tsm_index i = 0; i < slices.chunk; i++) {
        tsm_index target = target_of(TSM_AT(int64_t, indices), i, slices.length) * inner + within;
        result[target] = COMBINED(result[target], updates[i * inner + within]);
    }
}

/* `order` sorts the indices stably, so the updates of one target are a run, in their own order. The
 * item that has the last of a run applies it all. */
ENTRY void scatter_sorted(TSM_BUFFER(indices), TSM_BUFFER(updates), TSM_BUFFER(result),
                          TSM_BUFFER(order), tsm_slices_arguments slices) {
    tsm_index outer = launch_item(), inner = slices.inner.value, count = slices.pieces.value;
    if (outer >= slices.count) return;
    tsm_index within = take(&outer, slices.inner), last = take(&outer, slices.pieces), first = last;
    const TSM_GLOBAL int64_t *indices = TSM_AT(int64_t, indices), *order = TSM_AT(int64_t, order);
    tsm_index target = target_of(indices, order[last], slices.length);
    if (last + 1 < count && target_of(indices, order[last + 1], slices.length) == target) return;
#ifdef COMBINE
    /* Steps that double and then halve find the start of a short run at once. */
    for (tsm_index step = 1, is_growing = 1; step > 0; step = is_growing ? 2 * step : step / 2) {
        if (step <= first && target_of(indices, order[first - step], slices.length) == target) {
            first -= step;
        } else {
            is_growing = 0;
        }
    }
#endif
    const TSM_GLOBAL element *updates = TSM_AT(element, updates) + (outer * count * inner + within);
    TSM_GLOBAL element *result =
        TSM_AT(element, result) + ((outer * slices.length + target) * inner + within);
    element total = *result;
    for (; first <= last; first++)
        total = COMBINED(total, updates[(tsm_index)order[first] * inner]);
    *result = total;
}

/* An item goes along one chunk of a line. It writes either the chunk's total, or its running
 * results, which then start from `carries`: the scan of the totals. */
ENTRY void scan(TSM_BUFFER(x), TSM_BUFFER(carries), TSM_BUFFER(result),
                tsm_slices_arguments slices) {
    tsm_index outer = launch_item(), inner = slices.inner.value;
    if (outer >= slices.count) return;
    tsm_index within = take(&outer, slices.inner),
              first = take(&outer, slices.pieces) * slices.chunk;
    tsm_index start = (outer * slices.length + first) * inner + within;
    const TSM_GLOBAL element *TSM_RESTRICT x = TSM_AT(element, x) + start;
    TSM_GLOBAL element *TSM_RESTRICT result = TSM_AT(element, result);
    element total = *x;
    if (slices.has_carries && first > 0) {
        total = COMBINED(TSM_AT(element, carries)[launch_item() - inner], total);
    }
    for (tsm_index i = 0; i < least(slices.chunk, slices.length - first); i++) {
        if (i > 0) total = COMBINED(total, x[i * inner]);
        if (!slices.wants_totals) result[start + i * inner] = total;
    }
    if (slices.wants_totals) result[launch_item()] = total;
}
