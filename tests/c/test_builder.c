/* The builder's ownership and failure rules. Its shapes are tested from Python, against real runs.
 */
#include "sample_model.h"

static void a_call_that_runs_out_of_memory_can_be_repeated(void) {
    counter count = {INT32_MAX};
    tsm_allocator allocator = counting_allocator(&count);
    tsm_model *model = sample_model(&allocator, NULL);
    int64_t needed = INT32_MAX - count.allowed;
    void *bytes;
    size_t size;
    REQUIRE(tsm_model_serialize(model, &bytes, &size, NULL) == TSM_OK);
    tsm_model_close(model);
    for (int64_t allowed = 0; allowed < needed; allowed++) {
        count.allowed = allowed;
        model = sample_model(&allocator, &count);
        count.allowed = INT32_MAX;
        CHECK(serializes_to(model, bytes, size));
        tsm_model_close(model);
        CHECK(count.live == 1);
    }
    tsm_free(bytes);
}

static tsm_builder *start(void) {
    tsm_builder *builder;
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    tsm_tensor_info x = {"x", TSM_FLOAT32, 2, (int64_t[]){2, 3}};
    REQUIRE(tsm_builder_add_input(builder, &x, NULL, NULL) == TSM_OK);
    return builder;
}

static void *serialize(tsm_builder *builder, size_t *size) {
    tsm_model *model;
    void *bytes;
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    REQUIRE(tsm_model_serialize(model, &bytes, size, NULL) == TSM_OK);
    tsm_model_close(model);
    return bytes;
}

static void a_refused_node_changes_nothing(void) {
    tsm_builder *builder = start(), *stranger = start();
    const struct {
        tsm_node_info node;
        tsm_status status;
        const char *message;
    } rows[] = {
        {{"MatMul", NAMES("x", "x"), .outputs = NAMES("y")}, TSM_INVALID_MODEL, "float32[2, 3]"},
        {{"Relu", NAMES("z")}, TSM_INVALID_MODEL, "no tensor named \"z\""},
        {{"Relu", NAMES("x"), .outputs = NAMES("x")}, TSM_INVALID_MODEL, "already a tensor"},
        {{"Split", NAMES("x"), .outputs = NAMES("y", "y")}, TSM_INVALID_MODEL, "already a tensor"},
        {{"Relu", NAMES("x", "x")}, TSM_INVALID_MODEL, "at most 1"},
        {{"Frobnicate", NAMES("x"), .domain = "example"}, TSM_UNSUPPORTED, "example:Frobnicate"},
        {{"Relu", NAMES("x"), ATTRIBUTES({"slope", TSM_ATTRIBUTE_FLOAT})},
         TSM_UNSUPPORTED,
         "slope"},
        {{"Relu", NAMES("x"), ATTRIBUTES({"slope"})}, TSM_INVALID_ARGUMENT, "no valid kind"},
        {{"If", NAMES("x"), ATTRIBUTES({"then_branch", TSM_ATTRIBUTE_GRAPH, .graph = stranger})},
         TSM_INVALID_ARGUMENT,
         "must be a subgraph"},
        {{"Relu", NULL, 1}, TSM_INVALID_ARGUMENT, "inputs is NULL"},
        {{NULL}, TSM_INVALID_ARGUMENT, "operator is NULL"},
    };
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        tsm_error error = {0};
        CHECK(tsm_builder_add_node(builder, &rows[i].node, NULL, &error) == rows[i].status);
        CHECK_CONTAINS(error.message, rows[i].message);
    }
    tsm_tensor_info info;
    CHECK(tsm_builder_info(builder, "y", &info, NULL) == TSM_INVALID_MODEL);

    const tsm_node_info next = {"Split", NAMES("x"),
                                ATTRIBUTES({"num_outputs", TSM_ATTRIBUTE_INTEGER, .integer = 2}),
                                NAMES(NULL, "y")};
    CHECK(tsm_builder_add_node(builder, &next, NULL, NULL) == TSM_OK);
    CHECK(tsm_builder_add_node(stranger, &next, NULL, NULL) == TSM_OK);
    size_t size, expected_size;
    void *bytes = serialize(builder, &size), *expected = serialize(stranger, &expected_size);
    CHECK(size == expected_size && memcmp(bytes, expected, size) == 0);
    tsm_free(bytes);
    tsm_free(expected);
    tsm_builder_close(builder);
    tsm_builder_close(stranger);
}

static void a_finished_model_outlives_its_builder_unchanged(void) {
    tsm_builder *builder = start();
    REQUIRE(tsm_builder_set_metadata(builder, "stage", "first", NULL) == TSM_OK);
    const char *name = "x";
    REQUIRE(tsm_builder_add_node(builder, &(tsm_node_info){"Relu", &name, 1}, &name, NULL) ==
            TSM_OK);
    size_t size;
    void *bytes = serialize(builder, &size);
    tsm_model *model;
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);

    for (int i = 0; i < 100; i++) {
        CHECK(tsm_builder_add_node(builder, &(tsm_node_info){"Neg", &name, 1}, &name, NULL) ==
              TSM_OK);
    }
    tsm_tensor_info info;
    REQUIRE(tsm_builder_info(builder, name, &info, NULL) == TSM_OK);
    CHECK(info.dtype == TSM_FLOAT32 && info.rank == 2 && info.shape[0] == 2 && info.shape[1] == 3);
    CHECK(tsm_builder_set_metadata(builder, "stage", "second", NULL) == TSM_OK);
    tsm_builder_close(builder);
    CHECK(serializes_to(model, bytes, size));
    tsm_free(bytes);
    tsm_model_close(model);
}

int main(void) {
    RUN(a_call_that_runs_out_of_memory_can_be_repeated);
    RUN(a_refused_node_changes_nothing);
    RUN(a_finished_model_outlives_its_builder_unchanged);
    return finish();
}
