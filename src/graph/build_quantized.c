/* Products with quantised weights, brought to the forms that the kernels take. Whatever is done to
 * the weights here is constant if they are, and so is done once, as they are packed.
 *
 * The integer kernels take int8 weights and no zero point. Since a . (b - z) = a . b - sum(a) z,
 * the zero point costs one sum for each row of the result, and nothing if it is 0. */
#include <string.h>

#include "graph/build.h"

/* Like tsm_is_uniform(), but it also looks into a stored list of zero points. */
static bool is_all(tsm_value zero, int64_t number) {
    zero = tsm_unmoved(zero);
    if (zero->primitive == TSM_OP_CAST && zero->dtype == TSM_INT16) {
        zero = tsm_unmoved(zero->operands[0]);
    }
    double value;
    if (zero->primitive != TSM_OP_WEIGHT)
        return tsm_is_uniform(zero, &value) && value == (double)number;
    const char *data = zero->weight->data;
    return tsm_dtype_size(zero->dtype) == 1 && tsm_is_resident(zero->weight) &&
           tsm_load_integer(zero->dtype, data, 0) == number &&
           memcmp(data, data + 1, tsm_bytes(zero) - 1) == 0;
}

tsm_value tsm_center(tsm_graph *graph, tsm_value codes, tsm_value zero) {
    tsm_value wide = tsm_cast(graph, codes, TSM_INT16);
    if (!zero) return wide;
    tsm_value spread = tsm_broadcast(graph, tsm_cast(graph, zero, TSM_INT16), codes->shape);
    return is_all(zero, 0) ? wide : tsm_subtract(graph, wide, spread);
}

/* Moves uint8 codes down by 128, and their zero point too. That becomes int32, or NULL if it is 0.
 */
static tsm_value make_signed(tsm_graph *graph, tsm_value codes, tsm_value *zero) {
    int64_t offset = codes->dtype == TSM_UINT8 ? -INT8_MIN : 0;
    tsm_value old = *zero ? *zero : tsm_integer(graph, TSM_INT32, 0);
    *zero = is_all(old, offset) ? NULL : tsm_cast(graph, old, TSM_INT32);
    if (!offset) return codes;
    if (*zero) *zero = tsm_subtract(graph, *zero, tsm_integer(graph, TSM_INT32, offset));
    return tsm_bitcast(graph, tsm_xor(graph, codes, tsm_integer(graph, TSM_UINT8, offset)),
                       TSM_INT8);
}

static tsm_value append_zeros(tsm_graph *graph, tsm_value x, int axis, int64_t count) {
    int64_t before[TSM_MAX_RANK] = {0}, after[TSM_MAX_RANK] = {0};
    if (count == 0 || tsm_failed(graph)) return x;
    after[axis] = count;
    return tsm_pad(graph, x, tsm_scalar(graph, x->dtype, 0), before, after);
}

tsm_value tsm_integer_matmul(tsm_graph *graph, tsm_value a, tsm_value b, tsm_value zero) {
    b = make_signed(graph, b, &zero);
    int64_t k = tsm_extent(a, -1);
    if (tsm_rank(a) >= 2 && tsm_rank(b) >= 2 && k == tsm_extent(b, -2)) {
        a = append_zeros(graph, a, tsm_rank(a) - 1, k % 2);
        b = append_zeros(graph, b, tsm_rank(b) - 2, k % 2);
    }
    tsm_value y = tsm_matmul(graph, a, b);
    if (!zero || tsm_failed(graph)) return y;
    tsm_value sums =
        tsm_reduce(graph, TSM_OP_ADD, tsm_cast(graph, a, TSM_INT32), tsm_axis_bit(tsm_rank(a) - 1));
    zero = tsm_broadcast(graph, zero, y->shape);
    return tsm_subtract(graph, y, tsm_multiply(graph, sums, zero));
}

/* Adds a channel of zeros to each group. */
static tsm_value even_out_groups(tsm_graph *graph, tsm_value x, int64_t groups) {
    tsm_shape shape = *x->shape;
    int64_t depth = tsm_extent(x, -1) / groups;
    x = append_zeros(graph, tsm_reshape(graph, x, TSM_SHAPE(x->count / depth, depth)), 1, 1);
    shape.extents[shape.rank - 1] += groups;
    return tsm_reshape(graph, x, &shape);
}

/* For each feature, the sum of what its window sees. */
static tsm_value sum_windows(tsm_graph *graph, tsm_value x, tsm_value weights,
                             const tsm_window *window) {
    tsm_shape shape = *weights->shape;
    shape.extents[0] = window->groups;
    tsm_value sums = tsm_convolution(graph, x, tsm_full(graph, TSM_INT8, &shape, 1), window);
    if (window->groups == 1 || tsm_failed(graph)) return sums;
    int64_t width = tsm_extent(weights, 0) / window->groups;
    shape = *sums->shape;
    shape.extents[shape.rank - 1] *= width;
    sums = tsm_reshape(graph, sums, TSM_SHAPE(sums->count, 1));
    return tsm_reshape(graph, tsm_broadcast(graph, sums, TSM_SHAPE(sums->count, width)), &shape);
}

/* With one channel to a feature there are no pairs of terms to multiply, but there are so few
 * terms that float32 holds every sum exactly. */
static bool suits_floats(tsm_value weights, const tsm_window *window) {
    int64_t terms = tsm_shape_product(weights->shape, 1, tsm_rank(weights));
    return tsm_extent(weights, -1) == 1 && tsm_extent(weights, 0) == window->groups &&
           terms * UINT8_MAX * UINT8_MAX <= 1 << 24;
}

static tsm_value convolve_as_floats(tsm_graph *graph, tsm_value x, tsm_value weights,
                                    tsm_value zero, const tsm_window *window) {
    tsm_shape column = {tsm_rank(weights)};
    for (int axis = 0; axis < column.rank; axis++) column.extents[axis] = 1;
    if (zero) {
        column.extents[0] = zero->count;
        zero = tsm_reshape(graph, zero, &column);
    }
    weights = tsm_cast(graph, tsm_center(graph, weights, zero), TSM_FLOAT16);
    x = tsm_cast(graph, x, TSM_FLOAT32);
    return tsm_cast(graph, tsm_convolution(graph, x, weights, window), TSM_INT32);
}

tsm_value tsm_integer_convolution(tsm_graph *graph, tsm_value x, tsm_value weights, tsm_value zero,
                                  const tsm_window *window) {
    if (tsm_failed(graph)) return TSM_POISON;
    if (suits_floats(weights, window)) return convolve_as_floats(graph, x, weights, zero, window);
    weights = make_signed(graph, weights, &zero);
    if (tsm_extent(weights, -1) % 2) {
        x = even_out_groups(graph, x, window->groups);
        weights = even_out_groups(graph, weights, 1);
    }
    tsm_value y = tsm_convolution(graph, x, weights, window);
    if (!zero || tsm_failed(graph)) return y;
    tsm_value sums = sum_windows(graph, x, weights, window);
    return tsm_subtract(graph, y, tsm_multiply(graph, sums, zero));
}

static tsm_value header_bytes(tsm_graph *graph, tsm_value numbers, tsm_value codes) {
    int64_t n = tsm_extent(codes, 0), blocks = tsm_extent(codes, 1);
    numbers = tsm_bitcast(graph, tsm_cast(graph, numbers, TSM_FLOAT32), TSM_UINT32);
    numbers = tsm_broadcast(graph, numbers, TSM_SHAPE(n, blocks));
    numbers = tsm_reshape(graph, numbers, TSM_SHAPE(n, blocks, 1));
    return tsm_regroup_bits(graph, numbers, 32, 8, sizeof(float));
}

tsm_value tsm_block_matmul(tsm_graph *graph, tsm_value a, tsm_blocks b) {
    tsm_value parts[3] = {header_bytes(graph, b.scales, b.codes)};
    int count = 1;
    if (!is_all(b.zeros, 1 << (b.bits - 1))) parts[count++] = header_bytes(graph, b.zeros, b.codes);
    parts[count++] = b.codes;
    tsm_value operands[] = {a, tsm_concat(graph, parts, count, 2)};
    int64_t k = tsm_extent(b.codes, 1) * tsm_extent(b.codes, 2) * 8 / b.bits;
    operands[0] = append_zeros(graph, a, 1, k - tsm_extent(a, 1));
    return tsm_emit(graph, (tsm_node){TSM_OP_BLOCK_MATMUL, .operands = operands, .operand_count = 2,
                                      .bits = b.bits});
}
