#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>

int64_t tsm_checked_count(int rank, const int64_t *extents) {
    if (rank < 0 || rank > TSM_MAX_RANK) return -1;
    int64_t product = 1;
    bool empty = false;
    for (int axis = 0; axis < rank; axis++) {
        if (extents[axis] < 0) return -1;
        empty |= extents[axis] == 0;
        if (__builtin_mul_overflow(product, tsm_max(extents[axis], 1), &product)) return -1;
    }
    return product > TSM_MAX_COUNT ? -1 : empty ? 0 : product;
}

static tsm_label format(const char *prefix, int rank, const int64_t *extents) {
    tsm_label label;
    size_t used = (size_t)snprintf(label.text, sizeof label.text, "%s[", prefix);
    for (int axis = 0; axis < tsm_min(rank, TSM_MAX_RANK); axis++) {
        used += (size_t)snprintf(label.text + used, sizeof label.text - used, "%s%" PRId64,
                                 axis ? ", " : "", extents[axis]);
    }
    snprintf(label.text + used, sizeof label.text - used, rank > TSM_MAX_RANK ? ", ...]" : "]");
    return label;
}

tsm_label tsm_format_extents(int rank, const int64_t *extents) { return format("", rank, extents); }

tsm_label tsm_format_type(tsm_dtype dtype, int rank, const int64_t *extents) {
    return format(tsm_dtype_name(dtype), rank, extents);
}

const char *tsm_describe_kind(tsm_kind kind) {
    switch (kind) {
    case TSM_TENSOR: return "a tensor";
    case TSM_SEQUENCE: return "a sequence";
    case TSM_MAP: return "a map";
    case TSM_MAP_SEQUENCE: return "a sequence of maps";
    case TSM_NOTHING: return "an empty optional";
    }
    return "of an unknown kind";
}
