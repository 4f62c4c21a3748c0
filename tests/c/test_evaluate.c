/* The evaluator on the corners that primitive.h states, and the verifier and the printer. The
 * operators' tests compare its ordinary results with outside references. */
#include "rewrite_check.h"

/* Small constants are evaluated as they are built. */
static int64_t integers(tsm_primitive primitive, tsm_dtype dtype, int64_t a, int64_t b) {
    tsm_value x = tsm_integer(graph, dtype, a);
    tsm_value result = tsm_binary(graph, primitive, x, tsm_integer(graph, dtype, b));
    return tsm_load_integer(result->dtype, result->data, 0);
}

static void integer_arithmetic_is_total(void) {
    start_graph();
    CHECK(integers(TSM_OP_ADD, TSM_INT8, 127, 1) == -128);
    CHECK(integers(TSM_OP_DIVIDE, TSM_INT32, -7, 2) == -3);
    CHECK(integers(TSM_OP_DIVIDE, TSM_INT32, 7, 0) == 0);
    CHECK(integers(TSM_OP_DIVIDE, TSM_INT64, INT64_MIN, -1) == INT64_MIN);
    CHECK(integers(TSM_OP_DIVIDE, TSM_UINT64, -1, 2) == INT64_MAX);
    CHECK(integers(TSM_OP_REMAINDER, TSM_INT16, -7, 2) == -1);
    CHECK(integers(TSM_OP_REMAINDER, TSM_INT16, 7, 0) == 0);
    CHECK(integers(TSM_OP_POWER, TSM_INT32, 2, -1) == 0);
    CHECK(integers(TSM_OP_POWER, TSM_INT32, -1, -3) == -1);
    CHECK(integers(TSM_OP_POWER, TSM_UINT8, 3, 6) == 729 % 256);
    CHECK(integers(TSM_OP_SHIFT_LEFT, TSM_INT32, 1, 32) == 0);
    CHECK(integers(TSM_OP_SHIFT_RIGHT, TSM_INT8, -8, -1) == -1);
    CHECK(integers(TSM_OP_SHIFT_RIGHT, TSM_UINT64, -1, 63) == 1);
    CHECK(integers(TSM_OP_LESS, TSM_UINT64, 1, -1) == 1);
    CHECK(*(const int8_t *)tsm_popcount(graph, tsm_integer(graph, TSM_INT8, -1))->data == 8);
}

static double cast(tsm_value x, tsm_dtype dtype) {
    return tsm_load_float(dtype, tsm_cast(graph, x, dtype)->data, 0);
}

static void casts_round_once_and_saturate(void) {
    start_graph();
    /* Just above a tie, by a bit that float64 would lose. */
    const int64_t above_tie = (1LL << 60) + (1LL << 52) + 1;
    CHECK(cast(tsm_integer(graph, TSM_INT64, -above_tie), TSM_BFLOAT16) == -(0x1p60 + 0x1p53));
    CHECK(cast(tsm_integer(graph, TSM_UINT64, -1), TSM_FLOAT32) == 0x1p64);
    CHECK(cast(tsm_scalar(graph, TSM_FLOAT64, 1 + 0x1p-11 + 0x1p-40), TSM_FLOAT16) == 1 + 0x1p-10);
    CHECK(cast(number(300.5), TSM_INT8) == 127);
    CHECK(cast(number(NAN), TSM_INT32) == 0);
    CHECK(cast(tsm_integer(graph, TSM_INT32, 256), TSM_BOOL) == 1);
}

static void movement_keeps_signalling_nans(void) {
    start_graph();
    const uint32_t bits[] = {0x7F800001, 0xFF812345};
    tsm_value x = tsm_literal(graph, TSM_FLOAT32, TSM_SHAPE(2), bits);
    const uint32_t *reversed = tsm_slice_axis(graph, x, 0, 1, -1, 2)->data;
    CHECK(reversed[0] == bits[1] && reversed[1] == bits[0]);
}

static void a_bad_index_names_its_node_and_writes_nothing(void) {
    start_graph();
    const tsm_origin origin = {"Gather", "lookup", 13};
    graph->origin = &origin;
    tsm_add_output(graph, tsm_wrap_index(graph, tsm_input(graph, TSM_INT64, TSM_SHAPE(2)), 5));
    int64_t indices[] = {-5, 5};
    tsm_error error;
    CHECK(tsm_evaluate_graph(graph, (const void *[]){indices}, (void *[]){indices}, NULL, &error) ==
          TSM_INVALID_INPUT);
    CHECK_CONTAINS(error.message, "Gather node \"lookup\" (opset 13): index 5 is out of range");
    CHECK(indices[0] == -5);
}

/* (a, b) becomes (b, a + b), `turns` times. The first state is passed on untouched. */
static void build_fibonacci(int64_t turns) {
    start_graph();
    tsm_value yes = tsm_scalar(graph, TSM_BOOL, 1), states[2];
    for (int i = 0; i < 2; i++) states[i] = tsm_input(graph, TSM_INT64, TSM_SCALAR_SHAPE);
    tsm_graph *body = tsm_body_create(graph);
    for (int i = 0; i < 3; i++) tsm_input(body, TSM_INT64, TSM_SCALAR_SHAPE);
    tsm_add_output(body, yes);
    tsm_add_output(body, body->inputs.items[2]);
    tsm_add_output(body, tsm_add(body, body->inputs.items[1], body->inputs.items[2]));
    tsm_value loop = tsm_loop(graph, tsm_integer(graph, TSM_INT64, turns), yes, states, 2, body);
    tsm_add_output(graph, tsm_project(graph, loop, 0));
}

static void *allocate_until(void *allocations_left, size_t bytes, size_t alignment) {
    (void)alignment;
    return --*(int *)allocations_left < 0 ? NULL : malloc(bytes);
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static void a_loop_survives_any_failed_allocation(void) {
    build_fibonacci(10);
    int64_t zero = 0, one = 1, result = -1;
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int limit = 0; status == TSM_OUT_OF_MEMORY && CHECK(result == -1); limit++) {
        int left = limit;
        tsm_allocator allocator = {allocate_until, release, &left};
        status = tsm_evaluate_graph(graph, (const void *[]){&zero, &one}, (void *[]){&result},
                                    &allocator, NULL);
    }
    CHECK(status == TSM_OK && result == 55);
}

static void the_printer_indents_bodies(void) {
    build_fibonacci(10);
    CHECK_CONTAINS(printed(), "int64[] literal() 10\n");
    CHECK_CONTAINS(printed(), "\n    %4 = int64[] add(%1, %2)\n    return(%3, %2, %4)\n");
}

static void the_verifier_finds_a_damaged_node(void) {
    for (int damage = 0; damage < 3; damage++) {
        start_graph();
        tsm_node *node = (tsm_node *)tsm_exp(graph, INPUT(3));
        tsm_value later = tsm_abs(graph, node);
        CHECK(tsm_verify(graph));
        if (damage == 0) node->dtype = TSM_INT32;
        if (damage == 1) node->operands = &later;
        if (damage == 2) node->is_constant = true;
        CHECK(!tsm_verify(graph));
        CHECK_CONTAINS(graph->error.message, "node 1 of the graph, exp,");
    }
}

int main(void) {
    RUN(integer_arithmetic_is_total);
    RUN(casts_round_once_and_saturate);
    RUN(movement_keeps_signalling_nans);
    RUN(a_bad_index_names_its_node_and_writes_nothing);
    RUN(a_loop_survives_any_failed_allocation);
    RUN(the_printer_indents_bodies);
    RUN(the_verifier_finds_a_damaged_node);
    tsm_arena_release(&arena);
    return finish();
}
