/* The gradients of matrix products, the Fourier transform among them. */
#include "autodiff/rules.h"

static tsm_value transposed(tsm_graph *graph, tsm_value x) {
    return tsm_move_axis(graph, x, tsm_rank(x) - 1, tsm_rank(x) - 2);
}

/* Whether `x` lies in memory with its columns, and not its rows, in one piece. */
static bool is_column_major(tsm_value x) {
    while (x->primitive == TSM_OP_MARK || x->primitive == TSM_OP_CAST) x = x->operands[0];
    int last = tsm_rank(x) - 1;
    return x->primitive == TSM_OP_TRANSPOSE && x->permutation->source[last - 1] == last;
}

/* y = a . b, so da = dy . b' and db = a' . dy. The gradient of a transposed matrix is computed as
 * its transpose, so that it needs no copy to match the matrix that is stored. */
static tsm_value gradient_matmul(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value a = y->operands[0], b = y->operands[1];
    if (operand == 0 && is_column_major(a) && b->dtype == dy->dtype) {
        return transposed(graph, tsm_matmul(graph, b, transposed(graph, dy)));
    }
    if (operand == 0) return tsm_matmul(graph, dy, transposed(graph, b));
    if (is_column_major(b)) return transposed(graph, tsm_matmul(graph, transposed(graph, dy), a));
    return tsm_matmul(graph, transposed(graph, a), dy);
}

/* The float32 at `place` in the header of each of uint8[n, blocks, bytes]. */
static tsm_value header_number(tsm_graph *graph, tsm_value blocks, int place) {
    const int64_t size = sizeof(float);
    tsm_value bytes = tsm_slice_axis(graph, blocks, 2, place * size, 1, size);
    return tsm_bitcast(graph, tsm_regroup_bits(graph, bytes, 8, 32, 1), TSM_FLOAT32);
}

/* The blocks run along the wrong axis for the kernel, so the weights are unpacked at each run. */
static tsm_value gradient_block_matmul(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    tsm_value a = y->operands[operand], blocks = y->operands[1];
    int64_t numbers = tsm_header_numbers(y), bytes = tsm_extent(blocks, 2) - 4 * numbers;
    tsm_value codes = tsm_slice_axis(graph, blocks, 2, 4 * numbers, 1, bytes);
    codes = tsm_regroup_bits(graph, codes, 8, (int)y->bits, bytes * 8 / y->bits);
    tsm_value weights = tsm_cast(graph, codes, TSM_FLOAT32);
    tsm_value zeros = numbers == 2 ? header_number(graph, blocks, 1)
                                   : tsm_scalar(graph, TSM_FLOAT32, 1 << (y->bits - 1));
    weights = tsm_subtract(graph, weights, zeros);
    weights = tsm_multiply(graph, weights, header_number(graph, blocks, 0));
    weights = tsm_reshape(graph, weights, TSM_SHAPE(tsm_extent(y, 1), tsm_extent(a, 1)));
    return tsm_matmul(graph, dy, weights);
}

/* The adjoint is the transform with the other sign, which swapping the two parts gives. */
static tsm_value gradient_fourier(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)operand;
    int parts = tsm_rank(y) - 1;
    return tsm_reverse(graph, tsm_fourier(graph, tsm_reverse(graph, dy, parts)), parts);
}

const tsm_derivatives tsm_product_derivatives = {
    [TSM_OP_MATMUL] = {gradient_matmul},
    [TSM_OP_BLOCK_MATMUL] = {gradient_block_matmul},
    [TSM_OP_FOURIER] = {gradient_fourier},
};
