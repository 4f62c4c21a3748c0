/* Packing and unpacking, as arithmetic. Both ends are cut into digits of the largest size that
 * divides them, so the usual cases are only a split or only a join. */
#include "graph/build.h"

static tsm_dtype unsigned_of(int bits) {
    return bits <= 8 ? TSM_UINT8 : bits <= 16 ? TSM_UINT16 : bits <= 32 ? TSM_UINT32 : TSM_UINT64;
}

/* How far each of `count` digits is shifted. */
static tsm_value places(tsm_graph *graph, tsm_dtype dtype, int digit, int count) {
    int64_t shifts[64];
    for (int i = 0; i < count; i++) tsm_store_integer(dtype, shifts, i, (int64_t)i * digit);
    return tsm_literal(graph, dtype, TSM_SHAPE(count), shifts);
}

/* From [rows, columns] to [rows, columns * digits]. */
static tsm_value split(tsm_graph *graph, tsm_value x, int digit, int digits) {
    if (digits == 1) return x;
    int64_t rows = tsm_extent(x, 0), columns = tsm_extent(x, 1);
    x = tsm_reshape(graph, x, TSM_SHAPE(rows, columns, 1));
    x = tsm_shift_right(graph, x, places(graph, x->dtype, digit, digits));
    x = tsm_and(graph, x, tsm_integer(graph, x->dtype, ((int64_t)1 << digit) - 1));
    return tsm_reshape(graph, x, TSM_SHAPE(rows, columns * digits));
}

static tsm_value fit_columns(tsm_graph *graph, tsm_value x, int64_t columns) {
    const int64_t before[2] = {0}, after[2] = {0, columns - tsm_extent(x, 1)};
    return after[1] ? tsm_pad(graph, x, tsm_integer(graph, x->dtype, 0), before, after) : x;
}

/* Combines each run of `digits` elements. */
static tsm_value join(tsm_graph *graph, tsm_value x, int digit, int digits) {
    if (digits == 1) return x;
    x = tsm_reshape(graph, x, TSM_SHAPE(x->count / digits, digits));
    if (digits == 2) { /* A reduction is slow on rows this short. */
        tsm_value low = tsm_slice_axis(graph, x, 1, 0, 1, 1);
        tsm_value high = tsm_slice_axis(graph, x, 1, 1, 1, 1);
        high = tsm_shift_left(graph, high, tsm_integer(graph, x->dtype, digit));
        return tsm_or(graph, low, high);
    }
    x = tsm_shift_left(graph, x, places(graph, x->dtype, digit, digits));
    return tsm_reduce(graph, TSM_OP_ADD, x, tsm_axis_bit(1));
}

tsm_value tsm_regroup_bits(tsm_graph *graph, tsm_value x, int from, int to, int64_t count) {
    if (tsm_failed(graph)) return TSM_POISON;
    int digit = from;
    while (from % digit || to % digit) digit--;
    tsm_shape shape = *x->shape;
    int last = shape.rank - 1;
    x = tsm_reshape(graph, x, TSM_SHAPE(tsm_shape_product(&shape, 0, last), shape.extents[last]));
    x = tsm_cast(graph, split(graph, x, digit, from / digit), unsigned_of(to));
    x = join(graph, fit_columns(graph, x, count * (to / digit)), digit, to / digit);
    shape.extents[last] = count;
    return tsm_reshape(graph, x, &shape);
}
