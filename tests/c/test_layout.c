/* The layout rules, on the blocks of convolutional networks and on random graphs. */
#include "rewrite_check.h"

/* The evaluator sums in float64, so the order of a reduction can change only a last bit. */
static const comparison nearly = {.relative = 1e-5, .absolute = 1e-6};

/* A convolution of size 1 on channels-first data, as the operator's rule spells it. */
static tsm_value convolve(tsm_value x, int64_t features) {
    tsm_value weights = constant(TSM_FLOAT32, TSM_SHAPE(features, 1, 1, tsm_extent(x, 1)));
    tsm_window window = tsm_unit_window(2);
    tsm_value y = tsm_convolution(graph, tsm_move_axis(graph, x, 1, 3), weights, &window);
    return tsm_move_axis(graph, y, 3, 1);
}

static tsm_value shift_and_clip(tsm_value x) {
    x = tsm_add(graph, x, constant(TSM_FLOAT32, TSM_SHAPE(tsm_extent(x, 1), 1, 1)));
    return tsm_maximum(graph, x, number(0));
}

static tsm_value residual(tsm_value x) {
    return tsm_add(graph, x, convolve(shift_and_clip(convolve(x, 3)), tsm_extent(x, 1)));
}

static tsm_value squeeze_and_excite(tsm_value x) {
    tsm_value sums = tsm_reduce(graph, TSM_OP_ADD, x, tsm_axis_bit(2) | tsm_axis_bit(3));
    tsm_value gate = convolve(shift_and_clip(convolve(sums, 2)), tsm_extent(x, 1));
    return tsm_multiply(graph, tsm_logistic(graph, gate), x);
}

static tsm_value normalize_channels(tsm_value x) {
    tsm_value total = tsm_reduce(graph, TSM_OP_ADD, tsm_abs(graph, x), tsm_axis_bit(1));
    return tsm_divide(graph, x, tsm_sqrt(graph, total));
}

static tsm_value dense(tsm_value x) {
    tsm_value parts[] = {x, convolve(x, 1), NULL};
    parts[2] = tsm_slice_axis(graph, x, 1, 1, 1, 2);
    return tsm_concat(graph, parts, 3, 1);
}

static tsm_value pad_and_pool(tsm_value x) {
    x = tsm_pad(graph, x, number(0), (int64_t[]){0, 0, 1, 0}, (int64_t[]){0, 0, 1, 2});
    tsm_window window = tsm_unit_window(2);
    window.axes[0].size = window.axes[1].stride = 2;
    x = tsm_pool(graph, TSM_OP_MAXIMUM, tsm_move_axis(graph, x, 1, 3), &window);
    return tsm_move_axis(graph, x, 3, 1);
}

static tsm_value upsample_by_gather(tsm_value x) {
    tsm_value rows = tsm_literal(graph, TSM_INT64, TSM_SHAPE(4), (int64_t[]){0, 0, 1, 1});
    return tsm_gather(graph, x, rows, 2);
}

static tsm_value upsample_by_broadcast(tsm_value x) {
    const int64_t *n = x->shape->extents;
    x = tsm_unsqueeze(graph, x, tsm_axis_bit(3) | tsm_axis_bit(5));
    x = tsm_broadcast(graph, x, TSM_SHAPE(n[0], n[1], n[2], 2, n[3], 2));
    return RESHAPE(x, n[0], n[1], 2 * n[2], 2 * n[3]);
}

static tsm_value shuffle_channels(tsm_value x) {
    const int64_t *n = x->shape->extents;
    tsm_value grouped = RESHAPE(x, n[0], 2, n[1] / 2, n[2], n[3]);
    return tsm_reshape(graph, tsm_slice_axis(graph, grouped, 1, 1, -1, 2), x->shape);
}

static void blocks_keep_only_the_outer_transposes(void) {
    tsm_value (*const blocks[])(tsm_value) = {
        residual,     squeeze_and_excite, normalize_channels,    dense,
        pad_and_pool, upsample_by_gather, upsample_by_broadcast, shuffle_channels};
    for (int i = 0; i < 2 * TSM_COUNT_OF(blocks); i++) {
        start_graph();
        tsm_value x = shift_and_clip(convolve(INPUT(1 + i % 2, 3, 5, 7), 6));
        optimize(convolve(blocks[i / 2](x), 4), nearly);
        if (!CHECK(count_of(TSM_OP_TRANSPOSE) == 2)) fputs(printed(), stderr);
    }
}

static void patches_become_tokens_without_a_transpose(void) {
    start_graph();
    tsm_value x = convolve(INPUT(2, 3, 4, 5), 6);
    optimize(TRANSPOSE(RESHAPE(x, 2, 6, 20), 0, 2, 1), nearly);
    CHECK(count_of(TSM_OP_TRANSPOSE) == 1);
}

static void a_convolution_overrules_a_plain_operand(void) {
    start_graph();
    optimize(convolve(residual(INPUT(2, 4, 5, 7)), 4), nearly);
    CHECK(count_of(TSM_OP_TRANSPOSE) == 2);
}

static void other_transposes_do_not(void) {
    start_graph();
    tsm_value a = INPUT(5, 7), b = INPUT(7, 5);
    tsm_value sum = tsm_add(graph, a, TRANSPOSE(b, 1, 0));
    CHECK(optimize(sum, nearly) == sum);
}

static void two_convolutions_do_not_take_turns(void) {
    start_graph();
    tsm_value x = INPUT(1, 4, 4, 4), first = convolve(x, 4), second = convolve(x, 4);
    tsm_value sum = tsm_add(graph, first, second->operands[0]);
    CHECK(optimize(sum, nearly) == sum);
}

/* ---- Random graphs ---- */

static int64_t pick(int64_t count) { return random_between(&seed, 0, count - 1); }

static tsm_value random_transpose(tsm_value x) {
    int from = (int)pick(tsm_rank(x));
    return tsm_move_axis(graph, x, from, (int)pick(tsm_rank(x)));
}

/* Deals the prime factors of the extents out to new axes, in order. */
static tsm_value random_reshape(tsm_value x) {
    tsm_shape shape = {1, {1}};
    for (int axis = 0; axis < tsm_rank(x); axis++) {
        for (int64_t left = tsm_extent(x, axis), factor = 2; left > 1; factor++) {
            for (; left % factor == 0; left /= factor) {
                while (shape.rank < 5 && pick(2)) shape.extents[shape.rank++] = 1;
                shape.extents[shape.rank - 1] *= factor;
            }
        }
    }
    return tsm_reshape(graph, x, &shape);
}

static tsm_value random_broadcast(tsm_value x) {
    tsm_shape shape = *x->shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.extents[axis] == 1) shape.extents[axis] += pick(3);
    }
    return tsm_broadcast(graph, x, &shape);
}

/* One of `values` that fits `x`, or else a new input, perhaps transposed. */
static tsm_value random_partner(tsm_value x, const tsm_value *values, int count) {
    tsm_value old = values[pick(count)];
    if (old->shape == x->shape) return old;
    int from = (int)pick(tsm_rank(x)), to = (int)pick(tsm_rank(x));
    const tsm_shape *shape = tsm_move_axis(graph, x, from, to)->shape;
    tsm_value fresh = pick(4) ? tsm_input(graph, x->dtype, shape) : constant(x->dtype, shape);
    return tsm_move_axis(graph, fresh, to, from);
}

static tsm_value random_node(const tsm_value *values, int count) {
    tsm_value x = values[count - 1 - pick(tsm_min(count, 3))];
    tsm_value other = random_partner(x, values, count);
    int axis = (int)pick(tsm_rank(x));
    int64_t extent = tsm_extent(x, axis);
    bool may_grow = x->count < 200;
    switch (pick(12)) {
    case 0: return random_reshape(x);
    case 1: return may_grow ? random_broadcast(x) : x;
    case 2: return tsm_slice_axis(graph, x, axis, extent - 1, -2, (extent + 1) / 2);
    case 3: return tsm_reduce(graph, TSM_OP_MAXIMUM, x, tsm_axis_bit(axis));
    case 4: return tsm_subtract(graph, x, other);
    case 5: return tsm_subtract(graph, tsm_slice_axis(graph, other, axis, 0, 1, 1), x);
    case 6: return may_grow ? tsm_concat(graph, (tsm_value[]){other, x}, 2, axis) : x;
    case 7: return tsm_gather(graph, x, tsm_input(graph, TSM_INT64, TSM_SHAPE(3)), axis);
    case 8: {
        tsm_section section = {.step = {1, 1, 1, 1, 1}};
        section.start[axis] = extent - 1;
        return tsm_update(graph, x, tsm_slice_axis(graph, other, axis, 0, 1, 1), &section);
    }
    case 9: return tsm_rank(x) == 4 ? convolve(x, tsm_extent(x, 1)) : tsm_negate(graph, x);
    default: return random_transpose(x);
    }
}

static void random_graphs_keep_their_bits(void) {
    enum { GRAPHS = 1000, NODES = 16 };
    for (uint64_t round = 0; round < GRAPHS; round++) {
        seed = round;
        start_graph();
        tsm_shape shape = {.rank = 2 + (int)pick(3)};
        for (int axis = 0; axis < shape.rank; axis++) shape.extents[axis] = 1 + pick(4);
        tsm_value values[NODES] = {tsm_input(graph, TSM_FLOAT32, &shape)};
        for (int i = 1; i < NODES; i++) {
            values[i] = random_node(values, i);
            tsm_add_output(graph, values[i]);
        }
        /* The absolute part lets a maximum give either zero. */
        if (!CHECK(optimizing_keeps_results((comparison){.absolute = 0x1p-200}))) {
            fprintf(stderr, "seed %d\n", (int)round);
            return;
        }
    }
}

int main(void) {
    RUN(blocks_keep_only_the_outer_transposes);
    RUN(patches_become_tokens_without_a_transpose);
    RUN(a_convolution_overrules_a_plain_operand);
    RUN(other_transposes_do_not);
    RUN(two_convolutions_do_not_take_turns);
    RUN(random_graphs_keep_their_bits);
    tsm_arena_release(&arena);
    return finish();
}
