/* Builds one small model that has a bit of everything: a symbolic input, weights, attributes of
 * several kinds, and a Loop with a scan output around an If that reads outer tensors.
 *
 *     state = x . weights                     x is float32[batch, 20], and weights are [20, 16]
 *     repeat 3 times: state = flag ? state + bias : -state
 *     outputs: the last state, and each iteration's state, transposed */
#ifndef TSM_TESTS_SAMPLE_MODEL_H
#define TSM_TESTS_SAMPLE_MODEL_H

#include "counting_allocator.h"

enum { SAMPLE_DEPTH = 20, SAMPLE_WIDTH = 16, SAMPLE_TRIPS = 3 };

#define NAMES(...) \
    (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)
#define ATTRIBUTES(...) \
    (tsm_attribute[]){__VA_ARGS__}, sizeof((tsm_attribute[]){__VA_ARGS__}) / sizeof(tsm_attribute)

/* If `refill` is not NULL, a call that runs out of memory is made again with plenty. */
#define STEP(...)                                                     \
    do {                                                              \
        tsm_status status = (__VA_ARGS__);                            \
        if (status == TSM_OUT_OF_MEMORY && refill) {                  \
            refill->allowed = INT32_MAX;                              \
            status = (__VA_ARGS__);                                   \
        }                                                             \
        if (status != TSM_OK) fprintf(stderr, "%s\n", error.message); \
        REQUIRE(status == TSM_OK);                                    \
    } while (0)

#define NODE(builder, ...) \
    STEP(tsm_builder_add_node(builder, &(tsm_node_info){__VA_ARGS__}, NULL, &error))

static inline float sample_weight(int index) { return (float)(index % 7 - 3); }

static inline tsm_builder *sample_body(tsm_builder *builder, counter *refill) {
    tsm_error error;
    tsm_builder *body, *then_arm, *else_arm;
    STEP(tsm_builder_subgraph(builder, &body, &error));
    STEP(tsm_builder_add_input(body, &(tsm_tensor_info){NULL, TSM_INT64}, NULL, &error));
    STEP(tsm_builder_add_input(body, &(tsm_tensor_info){"go", TSM_BOOL}, NULL, &error));
    tsm_tensor_info state = {"state", TSM_FLOAT32, 2, (int64_t[]){-1, SAMPLE_WIDTH}};
    STEP(tsm_builder_add_input(body, &state, NULL, &error));

    STEP(tsm_builder_subgraph(body, &then_arm, &error));
    NODE(then_arm, "Add", NAMES("state", "bias"), .outputs = NAMES("sum"));
    STEP(tsm_builder_add_output(then_arm, "sum", NULL, &error));
    STEP(tsm_builder_subgraph(body, &else_arm, &error));
    NODE(else_arm, "Neg", NAMES("state"), .outputs = NAMES("negated"));
    STEP(tsm_builder_add_output(else_arm, "negated", NULL, &error));
    NODE(body, "If", NAMES("flag"),
         ATTRIBUTES({"then_branch", TSM_ATTRIBUTE_GRAPH, .graph = then_arm},
                    {"else_branch", TSM_ATTRIBUTE_GRAPH, .graph = else_arm}),
         NAMES("next"));
    NODE(body, "Transpose", NAMES("next"),
         ATTRIBUTES({"perm", TSM_ATTRIBUTE_INTEGERS, .integers = (int64_t[]){1, 0}, .count = 2}),
         NAMES("row"));
    STEP(tsm_builder_add_output(body, "go", NULL, &error));
    STEP(tsm_builder_add_output(body, "next", NULL, &error));
    STEP(tsm_builder_add_output(body, "row", NULL, &error));
    return body;
}

static inline tsm_model *sample_model(const tsm_allocator *allocator, counter *refill) {
    tsm_error error;
    tsm_builder *builder;
    STEP(tsm_builder_create(0, allocator, &builder, &error));
    STEP(tsm_builder_set_metadata(builder, "purpose", "a \"sample\"", &error));
    tsm_tensor_info x = {"x", TSM_FLOAT32, 2, (int64_t[]){-1, SAMPLE_DEPTH},
                         (const char *[]){"batch", NULL}};
    STEP(tsm_builder_add_input(builder, &x, NULL, &error));
    STEP(tsm_builder_add_input(builder, &(tsm_tensor_info){"flag", TSM_BOOL}, NULL, &error));

    float values[SAMPLE_DEPTH * SAMPLE_WIDTH];
    for (int i = 0; i < SAMPLE_DEPTH * SAMPLE_WIDTH; i++) values[i] = sample_weight(i);
    tsm_tensor weights = {"weights", TSM_FLOAT32, 2, {SAMPLE_DEPTH, SAMPLE_WIDTH}, values};
    STEP(tsm_builder_add_initializer(builder, &weights, NULL, &error));
    tsm_tensor trips = {.dtype = TSM_INT64, .data = &(int64_t){SAMPLE_TRIPS}};
    NODE(builder, "Constant", NULL, 0,
         ATTRIBUTES({"value", TSM_ATTRIBUTE_TENSOR, .tensor = &trips}), NAMES("trips"));
    NODE(builder, "Constant", NULL, 0,
         ATTRIBUTES({"value_float", TSM_ATTRIBUTE_FLOAT, .real = 0.5F}), NAMES("bias"));
    NODE(builder, "MatMul", NAMES("x", "weights"), .outputs = NAMES("product"));

    const tsm_builder *body = sample_body(builder, refill);
    NODE(builder, "Loop", NAMES("trips", "", "product"),
         ATTRIBUTES({"body", TSM_ATTRIBUTE_GRAPH, .graph = body}), NAMES("last", "history"));
    STEP(tsm_builder_add_output(builder, "last", NULL, &error));
    STEP(tsm_builder_add_output(builder, "history", NULL, &error));
    tsm_model *model;
    STEP(tsm_builder_finish(builder, &model, &error));
    tsm_builder_close(builder);
    return model;
}

/* Whether `model` serialises to exactly these bytes. */
static inline bool serializes_to(const tsm_model *model, const void *expected,
                                 size_t expected_size) {
    void *bytes;
    size_t size;
    REQUIRE(tsm_model_serialize(model, &bytes, &size, NULL) == TSM_OK);
    bool is_same = size == expected_size && memcmp(bytes, expected, size) == 0;
    tsm_free(bytes);
    return is_same;
}

#endif
