/* The passes before and after a product. */
#include "gpu/kernels/common.cl"

ENTRY void pack_weights(TSM_BUFFER(weights), TSM_BUFFER(packed), tsm_pack_arguments pack) {
    tsm_index number = launch_item(), offset = 0;
    if (number >= pack.count) return;
    bool exists = true;
    UNROLLED for (int i = 0; i < TSM_FILTER_AXES; i++) {
        tsm_index position = take(&number, pack.axes[i].extent);
        exists &= position < pack.axes[i].limit;
        offset += exists ? position * pack.axes[i].stride : 0;
    }
    TSM_AT(element, packed)[launch_item()] = exists ? TSM_AT(element, weights)[offset] : 0;
}

ENTRY void add_splits(TSM_BUFFER(splits), TSM_BUFFER(result), tsm_sum_arguments sum) {
    tsm_index number = launch_item();
    if (number >= sum.count) return;
    const TSM_GLOBAL element *splits = TSM_AT(element, splits) + number;
    element total = 0;
    for (tsm_index i = 0; i < sum.splits; i++) total += splits[i * sum.count];
    TSM_AT(element, result)[number] = total;
}
