/* One host function builds a hash table of the keys' positions, and another probes it. The table is
 * a tensor, so if the keys are constant it is one of the session's constants. */
#include "lower/lookup.h"

#include <math.h>
#include <string.h>

#include "graph/host.h"

/* A word that is the same for numbers that are equal, and for no others. */
static uint64_t identity_of(const tsm_host_tensor *numbers, int64_t index) {
    if (!tsm_dtype_is(numbers->dtype, TSM_FLOAT)) {
        return (uint64_t)tsm_load_integer(numbers->dtype, numbers->data, index);
    }
    double value = tsm_load_float(numbers->dtype, numbers->data, index);
    if (isnan(value)) return UINT64_MAX;
    uint64_t bits = 0;
    if (value != 0) memcpy(&bits, &value, sizeof bits);
    return bits;
}

static uint64_t hash_of(const tsm_host_tensor *x, int64_t index) {
    if (x->dtype != TSM_STRING) return tsm_hash_word(0, identity_of(x, index));
    const char *text = tsm_host_string(x, index);
    return tsm_hash_bytes(text, strlen(text));
}

static bool are_equal(const tsm_host_tensor *a, int64_t i, const tsm_host_tensor *b, int64_t j) {
    if (a->dtype != TSM_STRING) return identity_of(a, i) == identity_of(b, j);
    return strcmp(tsm_host_string(a, i), tsm_host_string(b, j)) == 0;
}

static bool is_key(const tsm_host_tensor *keys, int64_t key, const tsm_host_tensor *x,
                   int64_t row) {
    int64_t width = keys->shape.extents[1];
    for (int64_t i = 0; i < width; i++) {
        if (!are_equal(keys, key * width + i, x, row * width + i)) return false;
    }
    return true;
}

/* The slot for a row of `x`. A slot holds one more than a key's position, or 0 if it is free. */
static int32_t *find_slot(const tsm_host_tensor *table, const tsm_host_tensor *keys,
                          const tsm_host_tensor *x, int64_t row) {
    int64_t width = keys->shape.extents[1];
    uint64_t hash = 0;
    for (int64_t i = 0; i < width; i++) hash = tsm_hash_word(hash, hash_of(x, row * width + i));
    int32_t *slots = table->data;
    int64_t slot = (int64_t)(hash % (uint64_t)table->count);
    while (slots[slot] && !is_key(keys, slots[slot] - 1, x, row)) {
        if (++slot == table->count) slot = 0;
    }
    return &slots[slot];
}

static void build_table(tsm_host_call *call) {
    const tsm_host_tensor *keys = call->operands;
    for (int64_t i = 0; i < keys->shape.extents[0]; i++) {
        *find_slot(call->results, keys, keys, i) = (int32_t)(i + 1);
    }
}

static void probe_table(tsm_host_call *call) {
    const tsm_host_tensor *table = call->operands, *keys = table + 1, *x = table + 2;
    int64_t *positions = call->results->data;
    for (int64_t i = 0; i < call->results->count; i++) {
        int32_t found = *find_slot(table, keys, x, i);
        positions[i] = found ? found - 1 : keys->shape.extents[0];
    }
}

tsm_value tsm_find_rows(tsm_graph *graph, tsm_value keys, tsm_value x) {
    int64_t count = tsm_extent(keys, 0);
    if (keys->dtype != x->dtype || tsm_rank(keys) != 2 || !tsm_rank(x) ||
        tsm_extent(keys, 1) != tsm_extent(x, -1)) {
        return tsm_fail(graph, TSM_INVALID_MODEL, "the keys are %s, so %s cannot be looked up",
                        tsm_type_of(keys).text, tsm_type_of(x).text);
    }
    if (count >= INT32_MAX) return tsm_fail(graph, TSM_UNSUPPORTED, "there are too many keys");
    tsm_shape shape = tsm_shape_of(tsm_rank(x) - 1, x->shape->extents);
    if (!count) return tsm_full(graph, TSM_INT64, &shape, 0);
    tsm_value table =
        tsm_host_single(graph, build_table, &keys, 1, TSM_INT32, TSM_SHAPE(2 * count));
    return tsm_host_single(graph, probe_table, (tsm_value[]){table, keys, x}, 3, TSM_INT64, &shape);
}

tsm_value tsm_find_keys(tsm_graph *graph, tsm_value keys, tsm_value x) {
    keys = tsm_reshape(graph, keys, TSM_SHAPE(keys->count, 1));
    tsm_value rows = tsm_reshape(graph, x, TSM_SHAPE(x->count, 1));
    return tsm_reshape(graph, tsm_find_rows(graph, keys, rows), x->shape);
}
