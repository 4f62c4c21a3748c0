/* One pass of a stable merge sort of positions. An item has one element, and counts those of the
 * merged runs that come before it, which is where it goes. The first pass has runs of one, and no
 * `order` to read. */
#include "gpu/kernels/common.cl"

TSM_INLINE uint64_t key_at(const TSM_GLOBAL int64_t *keys, int64_t position, tsm_index limit) {
    int64_t key = keys[position];
    return !limit ? key : key < 0 ? 0 : key < limit ? key : limit - 1;
}

ENTRY void merge_runs(TSM_BUFFER(keys), TSM_BUFFER(order), TSM_BUFFER(result),
                      tsm_sort_arguments sort) {
    tsm_index row = launch_item();
    if (row >= sort.count) return;
    tsm_index own = take(&row, sort.columns), start = row * sort.columns.value, block = own;
    tsm_index first = own - take(&block, sort.merged), place = first;
    tsm_index end = least(first + sort.merged.value, sort.columns.value);
    const TSM_GLOBAL int64_t *keys = TSM_AT(int64_t, keys) + start, *order = TSM_AT(int64_t, order);
    int64_t position = sort.run == 1 ? own : order[start + own];
    uint64_t key = key_at(keys, position, sort.limit);
    for (; sort.run == 1 && first < end; first++) {
        uint64_t other = key_at(keys, first, sort.limit);
        place += other < key || (other == key && first < own);
    }
    for (; first < end; first += sort.run) {
        tsm_index low = first, high = least(first + sort.run, end);
        if (low <= own && own < high) low = high = own;
        while (low < high) {
            tsm_index middle = low + (high - low) / 2;
            uint64_t other = key_at(keys, order[start + middle], sort.limit);
            if (other < key || (other == key && middle < own)) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        place += low - first;
    }
    TSM_AT(int64_t, result)[start + place] = position;
}
