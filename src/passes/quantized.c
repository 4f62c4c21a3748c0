/* Rules that keep quantised weights small. A model in the QDQ form dequantises them and then
 * computes in floats, which taken literally would keep or rebuild a float copy of each.
 *
 * The products' rules scale a sum instead of each of its terms, or sum in another order, so they
 * change rounding. Where both factors are quantised the sum becomes exact. */
#include "passes/axes.h"
#include "passes/rewrite.h"

enum { MAX_MOVES = 8, MAX_CHAIN = 24 };

/* The most products of two centred bytes whose sum is sure to fit an int32. */
#define MAX_INTEGER_TERMS (INT32_MAX / (UINT8_MAX * UINT8_MAX))

/* ---- Recognising a dequantised tensor ---- */

/* steps * scale, with every part in the tensor's shape. */
typedef struct {
    tsm_value steps, scale; /* Centred bytes in int16, or 16-bit floats; and float32. */
    tsm_value codes, zero;  /* The bytes, or NULL; and their zero point in int16, or NULL. */
    int bits;
} quantized;

static bool is_widened_byte(tsm_value x) {
    return x->primitive == TSM_OP_CAST && x->dtype == TSM_INT16 &&
           tsm_dtype_size(x->operands[0]->dtype) == 1 && x->operands[0]->dtype != TSM_BOOL;
}

/* Whether the int16 `zero` holds only values of the type of `codes`. */
static bool is_zero_point_of(tsm_value zero, tsm_value codes) {
    zero = tsm_unmoved(zero);
    if (is_widened_byte(zero)) return zero->operands[0]->dtype == codes->dtype;
    if (zero->primitive != TSM_OP_LITERAL) return false;
    int64_t lowest = codes->dtype == TSM_INT8 ? INT8_MIN : 0;
    for (int64_t i = 0; i < zero->count; i++) {
        int64_t value = tsm_load_integer(TSM_INT16, zero->data, i);
        if (value < lowest || value > lowest + UINT8_MAX) return false;
    }
    return true;
}

/* Integers of 4 bits or fewer were last masked or shifted. */
static int count_bits(tsm_value codes) {
    double number;
    if (codes->operand_count != 2 || !tsm_is_uniform(codes->operands[1], &number)) return 8;
    bool is_masked = codes->primitive == TSM_OP_AND && codes->dtype == TSM_UINT8 && number < 16;
    return is_masked || (codes->primitive == TSM_OP_SHIFT_RIGHT && number >= 4) ? 4 : 8;
}

static bool match_product(tsm_value x, quantized *parts) {
    if (x->primitive != TSM_OP_MULTIPLY || x->operands[0]->primitive != TSM_OP_CAST) return false;
    tsm_value steps = x->operands[0]->operands[0];
    *parts = (quantized){steps, x->operands[1]};
    if (tsm_dtype_is(steps->dtype, TSM_HALF)) return true;
    if (steps->primitive == TSM_OP_SUBTRACT) {
        parts->zero = steps->operands[1];
        steps = steps->operands[0];
    }
    if (!is_widened_byte(steps)) return false;
    parts->codes = steps->operands[0];
    parts->bits = count_bits(parts->codes);
    return !parts->zero || is_zero_point_of(parts->zero, parts->codes);
}

static bool take_apart(tsm_graph *graph, tsm_value x, quantized *parts, int moves) {
    if (!tsm_is(x, TSM_MOVEMENT)) return x->dtype == TSM_FLOAT32 && match_product(x, parts);
    if (moves == MAX_MOVES || !take_apart(graph, x->operands[0], parts, moves + 1)) return false;
    tsm_value *each[] = {&parts->steps, &parts->scale, &parts->codes, &parts->zero};
    for (int i = 0; i < TSM_COUNT_OF(each); i++) {
        if (*each[i]) *each[i] = tsm_emit_like(graph, x, each[i]);
    }
    return !tsm_failed(graph);
}

/* ---- How a scale varies ---- */

/* After a reshape, for an axis that is made from the source's axes `run`. */
static int64_t merged_block(tsm_value source, const tsm_shape *blocks, tsm_axes run,
                            int64_t extent) {
    int64_t block = 1, whole = 1;
    for (int axis = tsm_rank(source) - 1; axis >= 0; axis--) {
        if (!tsm_has_axis(run, axis)) continue;
        int64_t length = tsm_extent(source, axis), part = blocks->extents[axis];
        if (block == whole && length % part == 0) block *= part;
        whole *= length;
    }
    if (block == whole) return extent;
    return whole == extent ? block : 1;
}

static bool maps_one_operand(tsm_value x) {
    double number;
    if (!tsm_is(x, TSM_ELEMENTWISE)) return false;
    return x->operand_count == 1 ||
           (x->operand_count == 2 && tsm_is_uniform(x->operands[1], &number));
}

/* The shape of blocks, laid from the origin, within each of which `x` is known to be constant. */
static tsm_shape find_blocks(tsm_value x, int moves) {
    tsm_shape blocks = {tsm_rank(x)};
    for (int axis = 0; axis < blocks.rank; axis++) blocks.extents[axis] = 1;
    if (moves == MAX_CHAIN) return blocks;
    if (maps_one_operand(x)) return find_blocks(x->operands[0], moves + 1);
    if (!tsm_is(x, TSM_MOVEMENT)) return blocks;
    tsm_value source = x->operands[0];
    tsm_shape before = find_blocks(source, moves + 1);
    if (x->primitive == TSM_OP_TRANSPOSE) return tsm_permute_shape(&before, x->permutation);
    tsm_axes runs[TSM_MAX_RANK];
    if (x->primitive == TSM_OP_RESHAPE) tsm_pair_runs(source->shape, x->shape, runs);
    for (int axis = 0; axis < blocks.rank; axis++) {
        int64_t extent = tsm_extent(x, axis), *block = &blocks.extents[axis];
        if (x->primitive == TSM_OP_RESHAPE) {
            *block = merged_block(source, &before, runs[axis], extent);
        } else if (before.extents[axis] == tsm_extent(source, axis)) {
            *block = extent;
        } else if (x->primitive == TSM_OP_BROADCAST ||
                   (x->section->start[axis] == 0 && x->section->step[axis] == 1)) {
            *block = tsm_min(before.extents[axis], extent);
        }
    }
    return blocks;
}

/* Whether `x`, which may be NULL, is constant along all axes but `varying`, which may be -1. */
static bool varies_only_along(tsm_value x, int varying) {
    if (!x) return true;
    tsm_shape blocks = find_blocks(x, 0);
    for (int axis = 0; axis < blocks.rank; axis++) {
        if (axis != varying && blocks.extents[axis] != tsm_extent(x, axis)) return false;
    }
    return true;
}

/* The list of the values that such an `x` takes. */
static tsm_value list_along(tsm_graph *graph, tsm_value x, int varying) {
    if (!x) return NULL;
    for (int axis = 0; axis < tsm_rank(x); axis++) {
        if (axis != varying) x = tsm_slice_axis(graph, x, axis, 0, 1, 1);
    }
    return tsm_reshape(graph, x, TSM_SHAPE(x->count));
}

/* ---- Products ---- */

/* The product of integers, if the first factor is quantised with one scale; or NULL. */
static tsm_value multiply_integers(tsm_graph *graph, tsm_value node, const quantized *b, int axis) {
    quantized a;
    int64_t terms = b->steps->count / tsm_extent(b->steps, axis);
    if (!b->codes || terms > MAX_INTEGER_TERMS || !take_apart(graph, node->operands[0], &a, 0) ||
        !a.codes || !varies_only_along(a.scale, -1)) {
        return NULL;
    }
    tsm_value zero = list_along(graph, b->zero, axis), a_scale = list_along(graph, a.scale, -1);
    tsm_value scale = tsm_multiply(graph, a_scale, list_along(graph, b->scale, axis));
    tsm_value sums = node->primitive == TSM_OP_MATMUL
                         ? tsm_integer_matmul(graph, a.steps, b->codes, zero)
                         : tsm_integer_convolution(graph, a.steps, b->codes, zero, node->window);
    return tsm_multiply(graph, tsm_cast(graph, sums, TSM_FLOAT32), scale);
}

/* The kernels widen 16-bit floats, and float16 holds every centred byte. */
static tsm_value scale_afterwards(tsm_graph *graph, tsm_value node, const quantized *b, int axis) {
    tsm_value steps = b->codes ? tsm_cast(graph, b->steps, TSM_FLOAT16) : b->steps;
    tsm_value sums = tsm_emit_like(graph, node, (tsm_value[]){node->operands[0], steps});
    return tsm_multiply(graph, sums, list_along(graph, b->scale, axis));
}

/* From [k, n] to [n, blocks]. */
static tsm_value for_each_block(tsm_graph *graph, tsm_value x, int64_t block) {
    x = tsm_slice_axis(graph, x, 0, 0, block, tsm_divide_up(tsm_extent(x, 0), block));
    return tsm_move_axis(graph, x, 0, 1);
}

static tsm_value multiply_by_blocks(tsm_graph *graph, tsm_value a, const quantized *b,
                                    int64_t block) {
    int64_t k = tsm_extent(b->codes, 0), n = tsm_extent(b->codes, 1);
    int64_t blocks = tsm_divide_up(k, block), bytes = block * b->bits / 8;
    int64_t offset =
        b->codes->dtype == TSM_INT8 ? 1 << (b->bits - 1) : 0; /* To make them natural. */
    tsm_value codes = tsm_add(graph, b->codes, tsm_integer(graph, b->codes->dtype, offset));
    codes = tsm_move_axis(graph, tsm_bitcast(graph, codes, TSM_UINT8), 0, 1);
    codes = tsm_regroup_bits(graph, codes, b->bits, 8, blocks * bytes);
    tsm_blocks weights = {.bits = b->bits, .zeros = tsm_integer(graph, TSM_INT16, offset)};
    weights.codes = tsm_reshape(graph, codes, TSM_SHAPE(n, blocks, bytes));
    weights.scales = for_each_block(graph, b->scale, block);
    if (b->zero)
        weights.zeros = tsm_add(graph, weights.zeros, for_each_block(graph, b->zero, block));
    return tsm_block_matmul(graph, a, weights);
}

static bool take_weights_apart(tsm_graph *graph, tsm_value node, quantized *weights) {
    return node->operands[1]->is_constant && take_apart(graph, node->operands[1], weights, 0);
}

static tsm_value read_quantized_matrix(tsm_graph *graph, tsm_value node) {
    quantized b;
    if (tsm_rank(node) != 2 || !take_weights_apart(graph, node, &b)) return node;
    int64_t k = tsm_extent(b.steps, 0), block = find_blocks(b.scale, 0).extents[0];
    int64_t zero_block = b.zero ? find_blocks(b.zero, 0).extents[0] : k;
    if (zero_block != k && zero_block != block) return node;
    if (block == k) {
        if (!b.codes) return scale_afterwards(graph, node, &b, 1);
        tsm_value exact = multiply_integers(graph, node, &b, 1);
        if (exact) return exact;
        block = tsm_round_up(k, TSM_BLOCK_UNIT);
    }
    if (!b.codes || block % TSM_BLOCK_UNIT) return node;
    return multiply_by_blocks(graph, node->operands[0], &b, block);
}

static tsm_value read_quantized_filter(tsm_graph *graph, tsm_value node) {
    quantized weights;
    if (!take_weights_apart(graph, node, &weights) || !varies_only_along(weights.scale, 0)) {
        return node;
    }
    tsm_value exact =
        varies_only_along(weights.zero, 0) ? multiply_integers(graph, node, &weights, 0) : NULL;
    return exact ? exact : scale_afterwards(graph, node, &weights, 0);
}

/* ---- Tables ---- */

/* Whether `x` is computed from something smaller, so that the planner will not keep it. */
static bool is_expanded(tsm_value x) {
    tsm_value source = x;
    for (int i = 0; i < MAX_CHAIN && tsm_is(source, TSM_ELEMENTWISE | TSM_MOVEMENT); i++) {
        source = source->operands[0];
    }
    return tsm_is(source, TSM_LEAF) && tsm_bytes(source) < tsm_bytes(x);
}

/* The axis of its operand that `axis` of `x` is, whole and in order; or -1. */
static int source_axis(tsm_value x, int axis) {
    tsm_value source = x->operands[0];
    if (x->primitive == TSM_OP_TRANSPOSE) return x->permutation->source[axis];
    if (x->primitive == TSM_OP_SLICE && x->section->step[axis] != 1) return -1;
    if (x->primitive != TSM_OP_RESHAPE)
        return tsm_extent(source, axis) == tsm_extent(x, axis) ? axis : -1;
    for (int other = 0; other < tsm_rank(source); other++) {
        if (tsm_extent(source, other) == tsm_extent(x, axis) &&
            tsm_shape_product(source->shape, 0, other) == tsm_shape_product(x->shape, 0, axis)) {
            return other;
        }
    }
    return -1;
}

/* Only the rows of an embedding table that are looked up are dequantised. Exact. */
static tsm_value gather_before_expanding(tsm_graph *graph, tsm_value node) {
    tsm_value x = node->operands[0], operands[3];
    if (!x->is_constant || node->is_constant || node->count >= x->count ||
        x->primitive == TSM_OP_WRAP_INDEX || !is_expanded(x)) {
        return node;
    }
    int axis = (int)node->axis;
    if (x->primitive == TSM_OP_BROADCAST && tsm_extent(x->operands[0], axis) == 1) {
        return tsm_broadcast(graph, x->operands[0], node->shape);
    }
    axis = source_axis(x, axis);
    if (axis < 0) return node;
    for (int i = 0; i < x->operand_count; i++) {
        operands[i] = tsm_gather(graph, x->operands[i], node->operands[1], axis);
    }
    tsm_node draft = *x;
    draft.shape = node->shape;
    draft.operands = operands;
    return tsm_emit(graph, draft);
}

const tsm_rule tsm_quantized_rules[] = {
    {"read_quantized_matrix", TSM_OP_MATMUL, read_quantized_matrix},
    {"read_quantized_filter", TSM_OP_CONVOLUTION, read_quantized_filter},
    {"gather_before_expanding", TSM_OP_GATHER, gather_before_expanding},
    {0},
};
