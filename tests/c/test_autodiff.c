/* Differentiation when memory runs out: in each of a session's blocks, and within a graph's arena.
 * Also the one rule that no operator leads to. */
#include "autodiff/autodiff.h"
#include "graph/build.h"
#include "graph/evaluate.h"
#include "graph/inspect.h"
#include "graph/marks.h"
#include "lower/program.h"
#include "sample_model.h"

#define GRADIENT(builder, choice, y, x, result)                                                \
    NODE(builder, "Gradient", NAMES(y, "", x),                                                 \
         ATTRIBUTES({"recompute", TSM_ATTRIBUTE_INTEGER, .integer = (choice)}), NAMES(result), \
         "ai.tensmith")

static counter *const refill = NULL;
static tsm_error error;

static tsm_builder *extend_sample(void) {
    tsm_model *sample = sample_model(NULL, NULL);
    tsm_builder *builder;
    STEP(tsm_builder_extend(sample, NULL, &builder, &error));
    tsm_model_close(sample);
    return builder;
}

static tsm_model *finish_with(tsm_builder *builder, const char *output) {
    tsm_model *model;
    STEP(tsm_builder_add_output(builder, output, NULL, &error));
    STEP(tsm_builder_finish(builder, &model, &error));
    tsm_builder_close(builder);
    return model;
}

/* The history is -s, s, -s, for s = x . weights. */
static void a_session_survives_each_failure(void) {
    tsm_builder *builder = extend_sample();
    GRADIENT(builder, 0, "history", "x", "dx");
    tsm_model *model = finish_with(builder, "dx");
    float x[SAMPLE_DEPTH] = {0};
    tsm_tensor inputs[] = {{"x", TSM_FLOAT32, 2, {1, SAMPLE_DEPTH}, x},
                           {"flag", TSM_BOOL, .data = &(bool){false}}};
    static counter count;
    tsm_allocator allocator = counting_allocator(&count);
    tsm_options options = TSM_OPTIONS_INIT;
    options.allocator = &allocator;
    tsm_tensor dx = {"dx"};
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int64_t allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        CHECK(count.live == 0);
        count.allowed = allowed;
        tsm_session *session;
        status = tsm_session_create(model, &options, &session, NULL);
        if (status == TSM_OK) status = tsm_session_run(session, inputs, 2, &dx, 1, NULL);
        tsm_session_close(session);
    }
    tsm_model_close(model);
    REQUIRE(status == TSM_OK);
    for (int i = 0; i < SAMPLE_DEPTH; i++) {
        float expected = 0;
        for (int j = 0; j < SAMPLE_WIDTH; j++) expected -= sample_weight(i * SAMPLE_WIDTH + j);
        CHECK(((float *)dx.data)[i] == expected);
    }
    tsm_free(dx.data);
}

/* A loop that needs a tape, and that asks for a gradient of what is outside it. */
static tsm_builder *winding_body(tsm_builder *builder) {
    tsm_builder *body;
    STEP(tsm_builder_subgraph(builder, &body, &error));
    STEP(tsm_builder_add_input(body, &(tsm_tensor_info){NULL, TSM_INT64}, NULL, &error));
    STEP(tsm_builder_add_input(body, &(tsm_tensor_info){NULL, TSM_BOOL}, NULL, &error));
    tsm_tensor_info state = {"angle", TSM_FLOAT32, 2, (int64_t[]){-1, SAMPLE_WIDTH}};
    STEP(tsm_builder_add_input(body, &state, NULL, &error));
    NODE(body, "Mul", NAMES("angle", "squashed"), .outputs = NAMES("scaled"));
    GRADIENT(body, 0, "scaled", "product", "turned");
    STEP(tsm_builder_add_output(body, "flag", NULL, &error));
    STEP(tsm_builder_add_output(body, "turned", NULL, &error));
    return body;
}

static tsm_model *intricate_model(void) {
    tsm_builder *builder = extend_sample();
    NODE(builder, "Tanh", NAMES("product"), .outputs = NAMES("squashed"));
    NODE(builder, "Cast", NAMES("flag"),
         ATTRIBUTES({"to", TSM_ATTRIBUTE_INTEGER, .integer = TSM_INT64}), NAMES("turns"));
    const tsm_builder *body = winding_body(builder);
    NODE(builder, "Loop", NAMES("turns", "flag", "last"),
         ATTRIBUTES({"body", TSM_ATTRIBUTE_GRAPH, .graph = body}), NAMES("wound"));
    NODE(builder, "Split", NAMES("wound"),
         ATTRIBUTES({"axis", TSM_ATTRIBUTE_INTEGER, .integer = 1},
                    {"num_outputs", TSM_ATTRIBUTE_INTEGER, .integer = 2}),
         NAMES("queries", "values"));
    NODE(builder, "Transpose", NAMES("values"), .outputs = NAMES("keys"));
    NODE(builder, "MatMul", NAMES("queries", "keys"), .outputs = NAMES("scores"));
    NODE(builder, "Softmax", NAMES("scores"), .outputs = NAMES("shares"));
    NODE(builder, "MatMul", NAMES("shares", "values"), .outputs = NAMES("y"));
    GRADIENT(builder, 1, "y", "weights", "dweights");
    return finish_with(builder, "dweights");
}

/* Lowers the last output into an arena that holds `bytes` and cannot grow. */
static tsm_status lower_within(const tsm_program *program, char *memory, size_t bytes) {
    static counter none;
    tsm_allocator allocator = counting_allocator(&none);
    tsm_arena arena = tsm_arena_make(&allocator);
    arena.next = memory;
    arena.end = memory + bytes;
    tsm_graph *graph = tsm_graph_create(&arena);
    if (!graph) return TSM_OUT_OF_MEMORY;
    tsm_ports inputs = tsm_program_inputs(program), outputs = tsm_program_outputs(program);
    tsm_binding bindings[] = {{inputs.tensors[0]}, {inputs.tensors[1]}};
    bindings[0].value = tsm_input(graph, TSM_FLOAT32, TSM_SHAPE(3, SAMPLE_DEPTH));
    bindings[1].value = tsm_input(graph, TSM_BOOL, TSM_SCALAR_SHAPE);
    tsm_lowering *lowering = tsm_lowering_create(graph, program, bindings, 2);
    if (lowering) tsm_lower(lowering, &outputs.tensors[outputs.count - 1], 1);
    tsm_unmark(graph);
    tsm_verify(graph);
    return graph->error.status;
}

static void the_arena_may_end_anywhere(void) {
    enum { MOST_BYTES = 1 << 20, STRIDE = 80 };
    static _Alignas(16) char memory[MOST_BYTES];
    tsm_model *model = intricate_model();
    tsm_program *program;
    STEP(tsm_program_create(model, NULL, &program, &error));
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (size_t bytes = 0; status == TSM_OUT_OF_MEMORY && bytes < MOST_BYTES; bytes += STRIDE) {
        status = lower_within(program, memory, bytes);
    }
    CHECK(status == TSM_OK);
    tsm_program_destroy(program);
    tsm_model_close(model);
}

/* Each seed goes to the latest record in its column. */
static void a_running_maximum_has_a_gradient(void) {
    const double elements[] = {1, 5, 3, 4, 2, 5, 3, 0}, seeds[] = {1, 2, 4, 8, 16, 32, 64, 128};
    const double expected[] = {1, 2 + 8, 4 + 16, 0, 0, 32 + 128, 64, 0};
    tsm_arena arena = tsm_arena_make(NULL);
    tsm_graph *graph = tsm_graph_create(&arena);
    REQUIRE(graph);
    tsm_keep_marks(graph);
    tsm_value x = tsm_watch(graph, tsm_input(graph, TSM_FLOAT64, TSM_SHAPE(4, 2)));
    tsm_value seed = tsm_input(graph, TSM_FLOAT64, TSM_SHAPE(4, 2));
    tsm_value y = tsm_scan(graph, TSM_OP_MAXIMUM, x, 0);
    tsm_objective objective = {{&y, 1}, &seed, {&x, 1}};
    const tsm_value *gradients = tsm_differentiate(graph, objective, (tsm_gradient_options){0});
    REQUIRE(gradients);
    tsm_add_output(graph, gradients[0]);
    tsm_unmark(graph);
    double dx[TSM_COUNT_OF(expected)];
    STEP(
        tsm_evaluate_graph(graph, (const void *[]){elements, seeds}, (void *[]){dx}, NULL, &error));
    for (int i = 0; i < TSM_COUNT_OF(expected); i++) CHECK(dx[i] == expected[i]);
    tsm_arena_release(&arena);
}

int main(void) {
    RUN(a_running_maximum_has_a_gradient);
    RUN(a_session_survives_each_failure);
    RUN(the_arena_may_end_anywhere);
    return finish();
}
