/* Trees and Fourier transforms from end to end, with each allocation failing in turn. */
#include <math.h>

#include "sample_model.h"

#define LIST(name, kind, field, type, ...)                                \
    {                                                                     \
        name, kind, .field = (type[]){__VA_ARGS__},                       \
                    .count = sizeof((type[]){__VA_ARGS__}) / sizeof(type) \
    }
#define INTEGERS(name, ...) LIST(name, TSM_ATTRIBUTE_INTEGERS, integers, int64_t, __VA_ARGS__)
#define FLOATS(name, ...) LIST(name, TSM_ATTRIBUTE_FLOATS, floats, float, __VA_ARGS__)
#define STRINGS(name, ...) LIST(name, TSM_ATTRIBUTE_STRINGS, strings, const char *, __VA_ARGS__)

/* A prime, and more than one block of samples. */
enum { ROWS = 131 };

static float x[ROWS][2];

/* The first result of `node` on x, once there is enough memory for it. */
static tsm_tensor run_starved(const tsm_node_info *node) {
    tsm_tensor input = {"x", TSM_FLOAT32, 2, {ROWS, 2}, x};
    tsm_tensor_info info = {"x", TSM_FLOAT32, 2, input.shape};
    tsm_builder *builder;
    tsm_model *model;
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_input(builder, &info, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_node(builder, node, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_output(builder, "y", NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    tsm_builder_close(builder);

    static counter count;
    tsm_allocator allocator = counting_allocator(&count);
    tsm_options options = TSM_OPTIONS_INIT;
    options.allocator = &allocator;
    tsm_tensor output = {"y"};
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int64_t allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        CHECK(count.live == 0);
        count.allowed = allowed;
        tsm_session *session;
        status = tsm_session_create(model, &options, &session, NULL);
        if (status == TSM_OK) status = tsm_session_run(session, &input, 1, &output, 1, NULL);
        tsm_session_close(session);
    }
    tsm_model_close(model);
    REQUIRE(status == TSM_OK);
    return output;
}

static void a_tree_takes_each_sample_to_its_leaf(void) {
    tsm_tensor y = run_starved(&(tsm_node_info){
        "TreeEnsembleRegressor", NAMES("x"),
        ATTRIBUTES(
            INTEGERS("nodes_treeids", 4, 4, 4, 4, 4), INTEGERS("nodes_nodeids", 9, 0, 5, 2, 7),
            STRINGS("nodes_modes", "LEAF", "BRANCH_LT", "BRANCH_GT", "LEAF", "LEAF"),
            INTEGERS("nodes_featureids", 0, 0, 1, 0, 0), FLOATS("nodes_values", 0, 0, 1, 0, 0),
            INTEGERS("nodes_truenodeids", 0, 9, 2, 0, 0),
            INTEGERS("nodes_falsenodeids", 0, 5, 7, 0, 0), INTEGERS("target_treeids", 4, 4, 4),
            INTEGERS("target_nodeids", 7, 9, 2), INTEGERS("target_ids", 0, 0, 0),
            FLOATS("target_weights", 7, 9, 2)),
        NAMES("y"), .domain = "ai.onnx.ml"});
    for (int i = 0; i < ROWS; i++) {
        CHECK(((float *)y.data)[i] == (x[i][0] < 0 ? 9.0F : x[i][1] > 1 ? 2.0F : 7.0F));
    }
    tsm_free(y.data);
}

static void a_prime_length_is_transformed(void) {
    tsm_tensor y = run_starved(&(tsm_node_info){"DFT", NAMES("x"), .outputs = NAMES("y")});
    float(*spectrum)[2] = y.data;
    for (int k = 0; k < ROWS; k++) {
        double real = 0, imaginary = 0;
        for (int i = 0; i < ROWS; i++) {
            double angle = 2 * M_PI * i * k / ROWS;
            real += x[i][0] * cos(angle) + x[i][1] * sin(angle);
            imaginary += x[i][1] * cos(angle) - x[i][0] * sin(angle);
        }
        CHECK(hypot(spectrum[k][0] - real, spectrum[k][1] - imaginary) < 1e-5);
    }
    tsm_free(y.data);
}

int main(void) {
    for (int i = 0; i < ROWS; i++) {
        x[i][0] = (float)(i * i % 7 - 2);
        x[i][1] = (float)(i % 5 - 1);
    }
    RUN(a_tree_takes_each_sample_to_its_leaf);
    RUN(a_prime_length_is_transformed);
    return finish();
}
