/* Attention is recognised in its usual spellings, and in nothing that only looks like it. */
#include "rewrite_check.h"

/* A handful of float32 roundings, on weights that sum to 1 and values below 1. */
static const comparison nearly = {.absolute = 2e-6};

enum { BATCH = 2, HEADS = 3, M = 4, N = 5, DEPTH = 6, WIDTH = 7 };

static tsm_value softmax(tsm_value x, tsm_axes axes) {
    tsm_value e =
        tsm_exp(graph, tsm_subtract(graph, x, tsm_reduce(graph, TSM_OP_MAXIMUM, x, axes)));
    return tsm_divide(graph, e, tsm_reduce(graph, TSM_OP_ADD, e, axes));
}

static tsm_value softmax_of_rows(tsm_value x) { return softmax(x, tsm_axis_bit(tsm_rank(x) - 1)); }

/* Starts a graph with the product of a query and a key, each of them split into heads. */
static tsm_value start_scores(int64_t m) {
    start_graph();
    tsm_value query = TRANSPOSE(INPUT(BATCH, m, HEADS, DEPTH), 0, 2, 1, 3);
    return tsm_matmul(graph, query, TRANSPOSE(INPUT(BATCH, N, HEADS, DEPTH), 0, 2, 3, 1));
}

/* Ends it with the product of the weights and a value, and gives whether attention was found. */
static bool is_recognized(tsm_value weights) {
    tsm_value value = TRANSPOSE(INPUT(BATCH, N, HEADS, WIDTH), 0, 2, 1, 3);
    optimize(TRANSPOSE(tsm_matmul(graph, weights, value), 0, 2, 1, 3), nearly);
    return count_of(TSM_OP_ATTENTION) == 1 && count_of(TSM_OP_MATMUL) == 0;
}

static tsm_value random_mask(void) { return tsm_input(graph, TSM_BOOL, TSM_SHAPE(M, N)); }

static void the_transposes_around_it_cancel(void) {
    tsm_value scores = start_scores(M);
    CHECK(is_recognized(softmax_of_rows(tsm_divide(graph, scores, number(4)))));
    CHECK(count_of(TSM_OP_TRANSPOSE) == 0);
    CHECK_CONTAINS(printed(), "scale=0.25\n");
}

static void a_scaled_key_costs_no_pass(void) {
    start_graph();
    tsm_value query = TRANSPOSE(INPUT(BATCH, M, HEADS, DEPTH), 0, 2, 1, 3);
    tsm_value key = tsm_multiply(graph, INPUT(BATCH, N, HEADS, DEPTH), number(0.5));
    tsm_value scores = tsm_matmul(graph, query, TRANSPOSE(key, 0, 2, 3, 1));
    scores = tsm_divide(graph, tsm_add(graph, scores, INPUT(N)), number(4));
    CHECK(is_recognized(softmax_of_rows(scores)));
    CHECK_CONTAINS(printed(), "scale=0.125\n");
}

enum { STEP_KINDS = 7 };

static tsm_value add_step(tsm_value scores, int kind) {
    switch (kind) {
    case 0: return tsm_multiply(graph, number(0.3), scores);
    case 1: return tsm_divide(graph, scores, number(1.7));
    case 2: return tsm_add(graph, INPUT(BATCH, 1, 1, N), scores);
    case 3: return tsm_subtract(graph, scores, INPUT(HEADS, M, N));
    case 4: return tsm_select(graph, random_mask(), scores, number(-INFINITY));
    case 5: {
        tsm_value fill = INPUT(N);
        return tsm_select(graph, random_mask(), fill, scores);
    }
    default: return tsm_add(graph, scores, number(-3e38)); /* It absorbs every score. */
    }
}

static void steps_come_in_any_order(void) {
    for (int i = 0; i < STEP_KINDS * STEP_KINDS * STEP_KINDS; i++) {
        tsm_value scores = start_scores(M);
        scores = add_step(add_step(scores, i % STEP_KINDS), i / STEP_KINDS % STEP_KINDS);
        CHECK(is_recognized(softmax_of_rows(add_step(scores, i / STEP_KINDS / STEP_KINDS))));
    }
}

static void undefined_rows_may_be_zeroed(void) {
    tsm_value scores = start_scores(M),
              rows = tsm_input(graph, TSM_BOOL, TSM_SHAPE(BATCH, 1, M, 1));
    tsm_value p = softmax_of_rows(tsm_select(graph, rows, scores, number(-INFINITY)));
    tsm_value is_nan = tsm_not(graph, tsm_equal(graph, p, p));
    CHECK(is_recognized(tsm_select(graph, is_nan, number(0), p)));
    CHECK_CONTAINS(printed(), "zero_undefined_rows");
}

static void merged_heads_are_split_again(void) {
    start_graph();
    const int64_t both = (int64_t)BATCH * HEADS;
    tsm_value query = RESHAPE(TRANSPOSE(INPUT(BATCH, M, HEADS, DEPTH), 0, 2, 1, 3), both, M, DEPTH);
    tsm_value key = RESHAPE(TRANSPOSE(INPUT(BATCH, N, HEADS, DEPTH), 0, 2, 1, 3), both, N, DEPTH);
    tsm_value value = RESHAPE(TRANSPOSE(INPUT(BATCH, N, HEADS, WIDTH), 0, 2, 1, 3), both, N, WIDTH);
    tsm_value scores =
        RESHAPE(tsm_matmul(graph, query, TRANSPOSE(key, 0, 2, 1)), BATCH, HEADS, M, N);
    scores = RESHAPE(tsm_add(graph, scores, INPUT(BATCH, 1, M, N)), both * M, N);
    tsm_value result = tsm_matmul(graph, RESHAPE(softmax_of_rows(scores), both, M, N), value);
    optimize(TRANSPOSE(RESHAPE(result, BATCH, HEADS, M, WIDTH), 0, 2, 1, 3), nearly);
    CHECK(count_of(TSM_OP_ATTENTION) == 1);
    CHECK(count_of(TSM_OP_TRANSPOSE) == 0 && count_of(TSM_OP_RESHAPE) == 0);
}

static void any_rank_and_stacked_layers(void) {
    for (int rank = 2; rank <= 5; rank++) {
        start_graph();
        tsm_shape shape = {rank, {2, 3, 2, 3, 2}};
        tsm_value x = tsm_input(graph, TSM_FLOAT32, &shape);
        for (int layer = 0; layer < 3; layer++) {
            tsm_value scores = tsm_matmul(graph, x, tsm_move_axis(graph, x, rank - 1, rank - 2));
            x = tsm_matmul(graph, softmax_of_rows(scores), x);
        }
        optimize(x, nearly);
        CHECK(count_of(TSM_OP_ATTENTION) == 3);
    }
}

static void narrow_keys_and_values_are_widened(void) {
    start_graph();
    tsm_value query = INPUT(M, N), narrow = tsm_input(graph, TSM_FLOAT16, TSM_SHAPE(N, N));
    optimize(tsm_matmul(graph, softmax_of_rows(tsm_matmul(graph, query, narrow)), narrow), nearly);
    CHECK(count_of(TSM_OP_ATTENTION) == 1);
}

static void values_that_are_needed_elsewhere_stay(void) {
    for (int shared = 0; shared < 4; shared++) {
        tsm_value product = start_scores(M), scores = add_step(product, 0);
        tsm_value p = softmax_of_rows(scores);
        tsm_add_output(graph, (tsm_value[]){product, scores, p->operands[0], p}[shared]);
        CHECK(!is_recognized(p) && count_of(TSM_OP_ATTENTION) == 0);
    }
}

static void lookalikes_stay(void) {
    CHECK(!is_recognized(softmax(start_scores(N), tsm_axis_bit(2))));
    CHECK(!is_recognized(softmax(start_scores(N), tsm_axis_bit(2) | tsm_axis_bit(3))));
    tsm_value x = softmax_of_rows(start_scores(N));
    CHECK(!is_recognized(TRANSPOSE(x, 0, 1, 3, 2)));
    x = start_scores(M);
    x = RESHAPE(x, BATCH, HEADS, N, M);
    CHECK(!is_recognized(RESHAPE(softmax_of_rows(x), BATCH, HEADS, M, N)));
    x = start_scores(M);
    CHECK(!is_recognized(softmax_of_rows(tsm_multiply(graph, x, INPUT(N)))));
    x = start_scores(M);
    CHECK(!is_recognized(softmax_of_rows(tsm_subtract(graph, INPUT(N), x))));
    x = start_scores(M);
    CHECK(!is_recognized(softmax_of_rows(tsm_divide(graph, number(2), x))));
    x = start_scores(M);
    x = tsm_cast(graph, x, TSM_FLOAT16);
    CHECK(!is_recognized(softmax_of_rows(tsm_widen(graph, x))));
}

static void *refuse(void *context, size_t bytes, size_t alignment) {
    (void)context, (void)bytes, (void)alignment;
    return NULL;
}

/* The arena is given a little more room each time, so that each allocation is the first to fail. */
static void both_passes_survive_running_out_of_memory(void) {
    static _Alignas(16) char room[1 << 16];
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (size_t bytes = 0; status == TSM_OUT_OF_MEMORY && bytes < sizeof room; bytes += 16) {
        tsm_value scores = start_scores(M);
        for (int kind = 2; kind <= 5; kind++) scores = add_step(scores, kind);
        tsm_value weights = softmax_of_rows(scores);
        tsm_value result = tsm_matmul(graph, weights, INPUT(BATCH, HEADS, N, WIDTH));
        tsm_add_output(graph, tsm_power(graph, result, number(0.5)));
        arena.allocator.allocate = refuse;
        arena.next = room;
        arena.end = room + bytes;
        tsm_recognize(graph);
        tsm_simplify(graph);
        status = graph->error.status;
        arena.allocator.allocate = NULL;
    }
    CHECK(status == TSM_OK && count_of(TSM_OP_ATTENTION) == 1);
}

int main(void) {
    RUN(the_transposes_around_it_cancel);
    RUN(a_scaled_key_costs_no_pass);
    RUN(steps_come_in_any_order);
    RUN(undefined_rows_may_be_zeroed);
    RUN(merged_heads_are_split_again);
    RUN(any_rank_and_stacked_layers);
    RUN(narrow_keys_and_values_are_widened);
    RUN(values_that_are_needed_elsewhere_stay);
    RUN(lookalikes_stay);
    RUN(both_passes_survive_running_out_of_memory);
    tsm_arena_release(&arena);
    return finish();
}
