/* A model for any number of rows whose results are easy to check, for the tests of sessions. */
#ifndef TSM_TESTS_SERVED_MODEL_H
#define TSM_TESTS_SERVED_MODEL_H

#include <math.h>

#include "counting_allocator.h"

enum { WIDTH = 24, MOST_ROWS = 2000 };

static float weights[WIDTH][WIDTH], inputs[MOST_ROWS][WIDTH];
static tsm_model *model;

static inline void add_node(tsm_builder *builder, const char *operator_name, const char *a,
                            const char *b, const char *result) {
    const char *operands[] = {a, b};
    tsm_node_info node = {operator_name, operands, b ? 2 : 1, .outputs = &result,
                          .output_count = 1};
    REQUIRE(tsm_builder_add_node(builder, &node, NULL, NULL) == TSM_OK);
}

/* y = relu(x . |weights|), with a computed constant; where = nonzero(y), which makes a stage;
 * curve = exp(-exp(x)), which soon becomes hot; and next = state + weights, for a variable. */
static inline void build_model(void) {
    uint64_t seed = 1;
    for (int i = 0; i < MOST_ROWS * WIDTH; i++) {
        inputs[i / WIDTH][i % WIDTH] = (float)random_between(&seed, -3, 3);
        weights[i / WIDTH % WIDTH][i % WIDTH] = (float)random_between(&seed, -3, 3);
    }
    tsm_builder *builder;
    tsm_tensor_info x = {"x", TSM_FLOAT32, 2, (int64_t[]){-1, WIDTH}};
    tsm_tensor stored = {"weights", TSM_FLOAT32, 2, {WIDTH, WIDTH}, weights};
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_input(builder, &x, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_initializer(builder, &stored, NULL, NULL) == TSM_OK);
    stored.name = "state";
    REQUIRE(tsm_builder_add_initializer(builder, &stored, NULL, NULL) == TSM_OK);
    add_node(builder, "Abs", "weights", NULL, "magnitudes");
    add_node(builder, "MatMul", "x", "magnitudes", "product");
    add_node(builder, "Relu", "product", NULL, "y");
    add_node(builder, "NonZero", "y", NULL, "where");
    add_node(builder, "Add", "state", "weights", "next");
    add_node(builder, "Exp", "x", NULL, "grown");
    add_node(builder, "Neg", "grown", NULL, "negated");
    add_node(builder, "Exp", "negated", NULL, "curve");
    add_node(builder, "ReduceMean", "y", NULL, "loss");
    REQUIRE(tsm_builder_add_output(builder, "y", NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_output(builder, "where", NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    tsm_builder_close(builder);
}

static inline bool is_right(const tsm_tensor *outputs, size_t output_count, int rows) {
    int64_t positive = 0;
    for (int i = 0; i < rows * WIDTH; i++) {
        float sum = 0;
        for (int k = 0; k < WIDTH; k++) sum += inputs[i / WIDTH][k] * fabsf(weights[k][i % WIDTH]);
        positive += sum > 0;
        if (((const float *)outputs[0].data)[i] != fmaxf(sum, 0)) return false;
    }
    return output_count == 1 || outputs[1].shape[1] == positive;
}

/* A wrong result is TSM_INVALID_MODEL. */
static inline tsm_status run(tsm_session *session, int rows, size_t output_count) {
    tsm_tensor x = {NULL, TSM_FLOAT32, 2, {rows, WIDTH}, inputs}, outputs[2] = {{0}};
    tsm_status status = tsm_session_run(session, &x, 1, outputs, output_count, NULL);
    if (status != TSM_OK) return outputs[0].data || outputs[1].data ? TSM_INVALID_MODEL : status;
    if (!is_right(outputs, output_count, rows)) status = TSM_INVALID_MODEL;
    tsm_free(outputs[0].data);
    tsm_free(outputs[1].data);
    return status;
}

static inline tsm_status open_session(const tsm_allocator *allocator, int capacity,
                                      size_t variable_count, tsm_session **session) {
    tsm_options options = TSM_OPTIONS_INIT;
    options.allocator = allocator;
    options.compile = TSM_COMPILE_NEVER;
    options.plan_cache_capacity = capacity;
    options.variables = &(tsm_variable){"state", "next"};
    options.variable_count = variable_count;
    return tsm_session_create(model, &options, session, NULL);
}

static inline bool state_was_updated(tsm_session *session, float times) {
    float state[WIDTH][WIDTH];
    tsm_tensor tensor = {"state", TSM_FLOAT32, 2, {WIDTH, WIDTH}, state};
    REQUIRE(tsm_session_get_variable(session, &tensor, NULL) == TSM_OK);
    for (int i = 0; i < WIDTH * WIDTH; i++) {
        if (state[i / WIDTH][i % WIDTH] != (1 + times) * weights[i / WIDTH][i % WIDTH])
            return false;
    }
    return true;
}

static inline bool gives_the_curve(tsm_session *session, int rows) {
    tsm_tensor x = {NULL, TSM_FLOAT32, 2, {rows, WIDTH}, inputs}, curve = {"curve"};
    if (tsm_session_run(session, &x, 1, &curve, 1, NULL) != TSM_OK) return false;
    bool is_close = true;
    for (int i = 0; i < rows * WIDTH; i += 10 * WIDTH + 1) {
        float expected = expf(-expf(inputs[i / WIDTH][i % WIDTH]));
        is_close &= fabsf(((const float *)curve.data)[i] - expected) < 1e-6F;
    }
    tsm_free(curve.data);
    return is_close;
}

static inline tsm_statistics statistics_of(tsm_session *session) {
    tsm_statistics statistics = {sizeof statistics};
    tsm_session_statistics(session, &statistics);
    return statistics;
}

static inline tsm_trainer *make_trainer(const tsm_allocator *allocator) {
    tsm_optimizer adam = TSM_OPTIMIZER_INIT;
    tsm_optimizer_defaults(&adam, TSM_ADAM);
    tsm_options session = {sizeof session, .compile = TSM_COMPILE_NEVER, .allocator = allocator};
    tsm_trainer_options options = {sizeof options, "loss", &adam, 1, .session = &session};
    tsm_trainer *trainer;
    REQUIRE(tsm_trainer_create(model, &options, &trainer, NULL) == TSM_OK);
    return trainer;
}

static inline uint64_t steps_of(const tsm_trainer *trainer) {
    const tsm_tensor *state;
    for (size_t i = 0; (state = tsm_trainer_state_at(trainer, i, NULL)); i++) {
        if (strcmp(state->name, "@steps") == 0) return *(const uint64_t *)state->data;
    }
    return UINT64_MAX;
}

#endif
