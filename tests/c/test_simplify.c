/* The driver, and the rules for algebra and movement. */
#include "rewrite_check.h"

static const comparison exact = {.is_hostile = true};

#define AS_DTYPE(id, name, short_name, storage, class) TSM_##id,
static const tsm_dtype dtypes[] = {TSM_DTYPES(AS_DTYPE)};

/* What `x op operand` becomes for an input x. */
static tsm_primitive simplified(tsm_primitive primitive, tsm_dtype dtype, double operand,
                                comparison how) {
    start_graph();
    tsm_value x = tsm_input(graph, dtype, TSM_SHAPE(100));
    return optimize(tsm_binary(graph, primitive, x, tsm_scalar(graph, dtype, operand)), how)
        ->primitive;
}

static void neutral_operands_go_but_adding_zero_stays(void) {
    for (int i = 0; i < TSM_COUNT_OF(dtypes); i++) {
        tsm_dtype dtype = dtypes[i];
        if (dtype == TSM_BOOL) continue;
        bool is_float = tsm_dtype_is(dtype, TSM_FLOAT);
        CHECK(simplified(TSM_OP_MULTIPLY, dtype, 1, exact) == TSM_OP_INPUT);
        CHECK(simplified(TSM_OP_DIVIDE, dtype, 1, exact) == TSM_OP_INPUT);
        CHECK(simplified(TSM_OP_POWER, dtype, 1, exact) == TSM_OP_INPUT);
        CHECK(simplified(TSM_OP_SUBTRACT, dtype, 0, exact) == TSM_OP_INPUT);
        CHECK(simplified(TSM_OP_ADD, dtype, -0.0, exact) == TSM_OP_INPUT);
        CHECK((simplified(TSM_OP_ADD, dtype, 0, exact) == TSM_OP_ADD) == is_float);
        CHECK((simplified(TSM_OP_SUBTRACT, dtype, -0.0, exact) == TSM_OP_SUBTRACT) == is_float);
        CHECK(simplified(TSM_OP_MULTIPLY, dtype, 0, exact) == TSM_OP_MULTIPLY);
    }
}

static void only_exact_reciprocals_replace_division(void) {
    CHECK(simplified(TSM_OP_DIVIDE, TSM_FLOAT32, -8, exact) == TSM_OP_MULTIPLY);
    CHECK(simplified(TSM_OP_DIVIDE, TSM_FLOAT16, 0.25, exact) == TSM_OP_MULTIPLY);
    CHECK(simplified(TSM_OP_DIVIDE, TSM_FLOAT32, 3, exact) == TSM_OP_DIVIDE);
    CHECK(simplified(TSM_OP_DIVIDE, TSM_FLOAT32, 0, exact) == TSM_OP_DIVIDE);
    CHECK(simplified(TSM_OP_DIVIDE, TSM_FLOAT32, 0x1p-140, exact) == TSM_OP_DIVIDE);
    CHECK(simplified(TSM_OP_DIVIDE, TSM_FLOAT16, 0x1p-20, exact) == TSM_OP_DIVIDE);
    CHECK(simplified(TSM_OP_DIVIDE, TSM_INT32, 4, exact) == TSM_OP_DIVIDE);
}

static void small_powers_keep_their_special_cases(void) {
    const comparison two_ulp = {true, .relative = 0x1p-22};
    const double exponents[] = {2, 0.5, -1, 3, 4, -0.5, 1.5, -1.5};
    for (int i = 0; i < TSM_COUNT_OF(exponents); i++) {
        comparison how = i < 3 ? exact : two_ulp;
        CHECK(simplified(TSM_OP_POWER, TSM_FLOAT32, exponents[i], how) != TSM_OP_POWER);
    }
    CHECK(simplified(TSM_OP_POWER, TSM_FLOAT16, 2, exact) != TSM_OP_POWER);
    CHECK(simplified(TSM_OP_POWER, TSM_INT8, 3, exact) == TSM_OP_MULTIPLY);
    CHECK(simplified(TSM_OP_POWER, TSM_INT8, -1, exact) == TSM_OP_POWER);
    CHECK(simplified(TSM_OP_POWER, TSM_FLOAT32, 2.5, exact) == TSM_OP_POWER);
}

static int casts_left(tsm_dtype from, tsm_dtype through, tsm_dtype to) {
    start_graph();
    tsm_value x = tsm_input(graph, from, TSM_SHAPE(200));
    optimize(tsm_cast(graph, tsm_cast(graph, x, through), to), exact);
    return count_of(TSM_OP_CAST);
}

static void casts_merge_only_without_loss(void) {
    const int count = TSM_COUNT_OF(dtypes);
    for (int i = 0; i < count * count * count; i++) {
        casts_left(dtypes[i / count / count], dtypes[i / count % count], dtypes[i % count]);
    }
    CHECK(casts_left(TSM_FLOAT16, TSM_FLOAT32, TSM_FLOAT16) == 0);
    CHECK(casts_left(TSM_BOOL, TSM_INT64, TSM_FLOAT32) == 1);
    CHECK(casts_left(TSM_FLOAT32, TSM_FLOAT16, TSM_FLOAT32) == 2);
    CHECK(casts_left(TSM_INT16, TSM_FLOAT32, TSM_INT8) == 2);
}

static void negations_and_selects_cancel(void) {
    start_graph();
    tsm_value x = INPUT(100), y = INPUT(100), flag = tsm_input(graph, TSM_BOOL, x->shape);
    tsm_value not_flag = tsm_not(graph, flag), no = tsm_scalar(graph, TSM_BOOL, 0);
    CHECK(optimize(tsm_negate(graph, tsm_negate(graph, x)), exact) == x);
    CHECK(optimize(tsm_not(graph, not_flag), exact) == flag);
    CHECK(optimize(tsm_select(graph, no, x, y), exact) == y);
    CHECK(optimize(tsm_select(graph, flag, x, x), exact) == x);
    CHECK(optimize(tsm_select(graph, not_flag, x, y), exact)->operands[0] == flag);
}

static void products_read_narrow_weights(void) {
    start_graph();
    tsm_value x = INPUT(3, 20), image = INPUT(1, 4, 4, 5);
    tsm_value weights = tsm_widen(graph, constant(TSM_BFLOAT16, TSM_SHAPE(9, 20)));
    tsm_value product = tsm_matmul(graph, x, TRANSPOSE(weights, 1, 0));
    CHECK(optimize(product, exact)->operands[1]->dtype == TSM_BFLOAT16);
    tsm_window window = tsm_unit_window(2);
    product = tsm_convolution(graph, image, RESHAPE(weights, 9, 2, 2, 5), &window);
    CHECK(optimize(product, exact)->operands[1]->dtype == TSM_BFLOAT16);
}

static void movement_merges(void) {
    start_graph();
    tsm_value x = INPUT(4, 9, 6);
    CHECK(optimize(TRANSPOSE(TRANSPOSE(x, 1, 2, 0), 2, 0, 1), exact) == x);
    tsm_value reversed = tsm_slice_axis(graph, x, 1, 8, -1, 9);
    CHECK(optimize(tsm_slice_axis(graph, reversed, 1, 8, -1, 9), exact) == x);
    CHECK(optimize(tsm_slice_axis(graph, reversed, 1, 1, 3, 3), exact)->operands[0] == x);
    CHECK(optimize(RESHAPE(TRANSPOSE(RESHAPE(x, 1, 216), 1, 0), 4, 9, 6), exact) == x);
}

static void broadcasts_go_last(void) {
    start_graph();
    tsm_value column = INPUT(6, 1, 1), other = INPUT(6, 1, 4);
    tsm_value x = tsm_broadcast(graph, column, TSM_SHAPE(6, 5, 1));
    x = tsm_broadcast(graph, x, TSM_SHAPE(6, 5, 4));
    x = tsm_add(graph, tsm_exp(graph, x), other);
    x = tsm_slice_axis(graph, TRANSPOSE(x, 1, 0, 2), 0, 4, -2, 3);
    x = optimize(RESHAPE(x, 3, 2, 12), exact);
    CHECK(x->primitive == TSM_OP_BROADCAST && x->operands[0]->count == 24);
    CHECK_CONTAINS(printed(), "float32[6, 1, 1] exp(");
}

static void bodies_are_rewritten(void) {
    start_graph();
    tsm_value x = INPUT(100), yes = tsm_scalar(graph, TSM_BOOL, 1);
    tsm_graph *body = tsm_body_create(graph);
    tsm_input(body, TSM_INT64, TSM_SCALAR_SHAPE);
    tsm_value state = tsm_input(body, TSM_FLOAT32, x->shape);
    tsm_add_output(body, yes);
    tsm_add_output(body, tsm_add(body, tsm_negate(body, tsm_negate(body, state)), x));
    tsm_value loop = tsm_loop(graph, tsm_integer(graph, TSM_INT64, 3), yes, &x, 1, body);
    optimize(tsm_project(graph, loop, 0), exact);
    CHECK(body->outputs.items[1]->operands[0] == state);
}

static void rewriting_stops_where_asked(void) {
    const char *const expected[] = {NULL, "drop_unit_factor", "cancel_negations"};
    for (int limit = 0; limit < TSM_COUNT_OF(expected); limit++) {
        start_graph();
        tsm_value x = INPUT(100), once = tsm_negate(graph, x);
        tsm_add_output(graph, tsm_negate(graph, tsm_multiply(graph, once, number(1))));
        tsm_bisection bisection = {limit};
        tsm_rewrite(graph, tsm_simplify_tables, &bisection);
        CHECK(limit ? !strcmp(bisection.last_rule, expected[limit]) : !bisection.last_rule);
        CHECK((graph->outputs.items[0] == x) == (limit == 2));
    }
}

static void new_nodes_keep_their_origin(void) {
    start_graph();
    const tsm_origin origin = {"Pow", "square", 17};
    tsm_value x = INPUT(100);
    graph->origin = &origin;
    tsm_value square = tsm_power(graph, x, number(2));
    graph->origin = NULL;
    CHECK(optimize(square, exact)->origin == &origin && !graph->origin);
}

static void a_long_chain_needs_no_deep_stack(void) {
    enum { LENGTH = 50000 };
    start_graph();
    tsm_value x = TRANSPOSE(INPUT(2, 3), 1, 0);
    for (int i = 0; i < LENGTH; i++) x = tsm_abs(graph, x);
    CHECK(optimize(x, exact)->primitive == TSM_OP_TRANSPOSE);
    CHECK(graph->nodes.count < 4 * LENGTH + 10);
}

int main(void) {
    RUN(neutral_operands_go_but_adding_zero_stays);
    RUN(only_exact_reciprocals_replace_division);
    RUN(small_powers_keep_their_special_cases);
    RUN(casts_merge_only_without_loss);
    RUN(negations_and_selects_cancel);
    RUN(products_read_narrow_weights);
    RUN(movement_merges);
    RUN(broadcasts_go_last);
    RUN(bodies_are_rewritten);
    RUN(rewriting_stops_where_asked);
    RUN(new_nodes_keep_their_origin);
    RUN(a_long_chain_needs_no_deep_stack);
    tsm_arena_release(&arena);
    return finish();
}
