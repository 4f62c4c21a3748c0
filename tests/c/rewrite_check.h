/* For the tests of the passes: builds graphs, and checks that rewriting keeps what they compute. */
#ifndef TSM_TESTS_REWRITE_CHECK_H
#define TSM_TESTS_REWRITE_CHECK_H

#include <math.h>

#include "check.h"
#include "graph/evaluate.h"
#include "graph/inspect.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

static tsm_arena arena;
static tsm_graph *graph;
static uint64_t seed;

static inline void start_graph(void) {
    tsm_arena_release(&arena);
    graph = tsm_graph_create(&arena);
    REQUIRE(graph);
}

#define INPUT(...) tsm_input(graph, TSM_FLOAT32, TSM_SHAPE(__VA_ARGS__))
#define RESHAPE(x, ...) tsm_reshape(graph, x, TSM_SHAPE(__VA_ARGS__))
#define TRANSPOSE(x, ...) tsm_transpose(graph, x, (tsm_permutation){{__VA_ARGS__}})

static inline tsm_value number(double value) { return tsm_scalar(graph, TSM_FLOAT32, value); }

/* Floats are in [-1, 1), but with `is_hostile` many are values that break careless algebra. */
static inline void *random_elements(tsm_dtype dtype, int64_t count, bool is_hostile) {
    static const double hostile[] = {0.0, -0.0, NAN, INFINITY, -INFINITY, 1, -1, 3e38, 1e-44, 300};
    void *elements = tsm_arena_array(&arena, (size_t)count, tsm_dtype_size(dtype));
    REQUIRE(elements);
    for (int64_t i = 0; i < count; i++) {
        if (dtype == TSM_BOOL) {
            tsm_store_integer(dtype, elements, i, random_between(&seed, 0, 1));
        } else if (tsm_dtype_is(dtype, TSM_INTEGER)) {
            int64_t bits = (int64_t)random_bits(&seed);
            tsm_store_integer(dtype, elements, i, bits >> random_between(&seed, 0, 63));
        } else {
            bool is_special = is_hostile && i < TSM_COUNT_OF(hostile);
            tsm_store_float(dtype, elements, i, is_special ? hostile[i] : random_unit(&seed));
        }
    }
    return elements;
}

static inline tsm_value constant(tsm_dtype dtype, const tsm_shape *shape) {
    int64_t count = tsm_shape_product(shape, 0, shape->rank);
    return tsm_literal(graph, dtype, shape, random_elements(dtype, count, false));
}

static inline void **evaluate(const void *const *inputs) {
    void **outputs = TSM_NEW(&arena, void *, graph->outputs.count);
    for (int i = 0; i < graph->outputs.count; i++) {
        outputs[i] = tsm_arena_allocate(&arena, tsm_bytes(graph->outputs.items[i]));
    }
    REQUIRE(tsm_evaluate_graph(graph, inputs, outputs, NULL, NULL) == TSM_OK);
    return outputs;
}

typedef struct {
    bool is_hostile;
    double relative, absolute; /* Both 0 for the same bits, NaN payloads aside. */
} comparison;

static inline bool agree(tsm_value x, const void *expected, const void *actual, comparison how) {
    if (!tsm_dtype_is(x->dtype, TSM_FLOAT)) return memcmp(expected, actual, tsm_bytes(x)) == 0;
    for (int64_t i = 0; i < x->count; i++) {
        double a = tsm_load_float(x->dtype, expected, i), b = tsm_load_float(x->dtype, actual, i);
        bool is_same = isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
        bool is_near = isfinite(a) && fabs(a - b) < how.absolute + how.relative * fabs(a);
        if (!is_same && !is_near) return false;
    }
    return true;
}

static inline const char *printed(void) {
    tsm_text text = tsm_text_make(NULL);
    tsm_print_graph(&text, graph);
    REQUIRE(!text.failed);
    const char *copy = tsm_arena_string(&arena, text.data, text.length);
    tsm_free(text.data);
    return copy;
}

/* Runs both passes, and gives whether the graph's outputs are what they were. */
static inline bool optimizing_keeps_results(comparison how) {
    REQUIRE(CHECK(tsm_verify(graph)) || !fputs(graph->error.message, stderr));
    const void **inputs = TSM_NEW(&arena, const void *, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        tsm_value input = graph->inputs.items[i];
        inputs[i] = random_elements(input->dtype, input->count, how.is_hostile);
    }
    void **expected = evaluate(inputs);
    tsm_recognize(graph);
    tsm_simplify(graph);
    REQUIRE(tsm_verify(graph));
    void **actual = evaluate(inputs);

    tsm_bisection again = {1};
    tsm_rewrite(graph, tsm_simplify_tables, &again);
    bool is_right = CHECK(again.last_rule == NULL); /* One sweep reaches the fixed point. */
    for (int i = 0; i < graph->outputs.count; i++) {
        is_right = is_right && agree(graph->outputs.items[i], expected[i], actual[i], how);
    }
    if (!is_right) fputs(printed(), stderr);
    return is_right;
}

/* Makes `x` an output and optimises the graph. Gives what `x` has become. */
static inline tsm_value optimize(tsm_value x, comparison how) {
    tsm_add_output(graph, x);
    CHECK(optimizing_keeps_results(how));
    return graph->outputs.items[graph->outputs.count - 1];
}

/* Of the nodes that the outputs need and that depend on an input. */
static inline int count_of(tsm_primitive primitive) {
    const bool *live = tsm_find_live(graph);
    REQUIRE(live);
    int count = 0;
    for (int id = 0; id < graph->nodes.count; id++) {
        tsm_value node = graph->nodes.items[id];
        count += live[id] && node->primitive == primitive && !node->is_constant;
    }
    return count;
}

#endif
