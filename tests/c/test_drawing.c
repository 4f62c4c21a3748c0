/* A model that draws, sorts and factorises, through the public API: its seed, and each allocation
 * failing. tests/python judges the values. */
#include "check.h"
#include "counting_allocator.h"

enum { SIZE = 70 }; /* Enough for a radix sort. */

static const char *add(tsm_builder *builder, const char *domain, const char *operator_name,
                       const char *input) {
    const char *inputs[] = {input, input}, *output = NULL;
    size_t count = strcmp(operator_name, "TriangularSolve") == 0 ? 2 : 1;
    tsm_node_info node = {operator_name, inputs, count, .domain = domain};
    REQUIRE(tsm_builder_add_node(builder, &node, &output, NULL) == TSM_OK);
    return output;
}

/* Its first output is SIZE by SIZE sorted draws. */
static tsm_model *make_model(void) {
    static const int64_t shape[] = {SIZE, SIZE};
    tsm_attribute attribute = {"shape", TSM_ATTRIBUTE_INTEGERS, .integers = shape, .count = 2};
    tsm_node_info uniform = {"RandomUniform", .attributes = &attribute, .attribute_count = 1};
    tsm_builder *builder;
    tsm_model *model;
    const char *x;
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_node(builder, &uniform, &x, NULL) == TSM_OK);
    x = add(builder, "ai.tensmith", "Sort", add(builder, "", "RandomNormalLike", x));
    REQUIRE(tsm_builder_add_output(builder, x, NULL, NULL) == TSM_OK);
    x = add(builder, "ai.tensmith", "TriangularSolve", add(builder, "ai.tensmith", "Cholesky", x));
    x = add(builder, "", "Multinomial", add(builder, "", "Bernoulli", x));
    REQUIRE(tsm_builder_add_output(builder, x, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    tsm_builder_close(builder);
    return model;
}

/* Gives the sum of the draws, after checking that each row rises. */
static tsm_status draw(tsm_session *session, double *sum) {
    tsm_tensor outputs[2] = {0};
    tsm_status status = tsm_session_run(session, NULL, 0, outputs, 2, NULL);
    const float *sorted = outputs[0].data;
    *sum = 0;
    for (int i = 0; status == TSM_OK && i < SIZE * SIZE; i++) {
        CHECK(i % SIZE == 0 || sorted[i - 1] <= sorted[i]);
        *sum += sorted[i];
    }
    tsm_free(outputs[0].data);
    tsm_free(outputs[1].data);
    return status;
}

static void the_option_and_the_setter_are_one_seed(void) {
    tsm_model *model = make_model();
    tsm_options options = TSM_OPTIONS_INIT;
    options.seed = 7;
    tsm_session *session;
    double first, second, again;
    REQUIRE(tsm_session_create(model, &options, &session, NULL) == TSM_OK);
    REQUIRE(draw(session, &first) == TSM_OK && draw(session, &second) == TSM_OK);
    tsm_session_set_seed(session, 7);
    REQUIRE(draw(session, &again) == TSM_OK);
    CHECK(first != second && first == again);
    tsm_session_close(session);
    tsm_model_close(model);
}

static void any_allocation_may_fail(void) {
    tsm_model *model = make_model();
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int64_t allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        counter counts = {allowed, 0};
        tsm_allocator allocator = counting_allocator(&counts);
        tsm_options options = TSM_OPTIONS_INIT;
        options.allocator = &allocator;
        options.compile = TSM_COMPILE_NEVER;
        tsm_session *session;
        double sum;
        status = tsm_session_create(model, &options, &session, NULL);
        if (status == TSM_OK) status = draw(session, &sum);
        tsm_session_close(session);
        CHECK(counts.live == 0);
    }
    CHECK(status == TSM_OK);
    tsm_model_close(model);
}

int main(void) {
    RUN(the_option_and_the_setter_are_one_seed);
    RUN(any_allocation_may_fail);
    return finish();
}
