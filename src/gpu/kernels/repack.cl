#include "gpu/kernels/repack.h"

/* One work-item for each element, of which there are at most INT32_MAX. */
TSM_ENTRY(TSM_REPACK_GROUP) void repack(TSM_BUFFER(to), TSM_BUFFER(from), tsm_repack p) {
    uint32_t position = (uint32_t)TSM_GROUP * TSM_REPACK_GROUP + (uint32_t)TSM_ITEM;
    uint32_t rest = position;
    int64_t source = p.offset;
    TSM_UNROLL_FULLY
    for (int axis = TSM_REPACK_RANK - 1; axis >= 0; axis--) {
        source += (int64_t)(rest % (uint32_t)p.extents[axis]) * p.strides[axis];
        rest /= (uint32_t)p.extents[axis];
    }
    if (rest == 0) TSM_AT(float, to)[position] = TSM_AT(float, from)[source];
}
