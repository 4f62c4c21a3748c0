/* Builds the model y = Relu(x * weights), runs it on a batch, and checks it against plain loops.
 *
 *     cc build_model.c $(pkg-config --cflags --libs tensmith) -o build_model */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <tensmith.h>

enum { BATCH = 2, FEATURES = 4, UNITS = 3 };

/* Whole numbers, so that every order of summation gives the same result. */
static float x[BATCH][FEATURES] = {{1, 2, 3, 4}, {-2, 0, 5, 1}};
static float weights[FEATURES][UNITS] = {{1, 0, -1}, {2, 1, 0}, {0, -3, 1}, {1, 2, 2}};

static tsm_error error;

static void require(tsm_status status) {
    if (status == TSM_OK) return;
    fprintf(stderr, "build_model: %s\n", error.message);
    exit(EXIT_FAILURE);
}

static tsm_model *build(void) {
    tsm_builder *builder = NULL;
    require(tsm_builder_create(/*opset=*/21, NULL, &builder, &error));

    /* The first extent is left open, so the model takes a batch of any size. */
    tsm_tensor_info input = {"x", TSM_FLOAT32, 2, (int64_t[]){-1, FEATURES}};
    tsm_tensor initializer = {"weights", TSM_FLOAT32, 2, {FEATURES, UNITS}, weights};
    require(tsm_builder_add_input(builder, &input, NULL, &error));
    require(tsm_builder_add_initializer(builder, &initializer, NULL, &error));

    const char *product = NULL; /* The builder makes up this name. */
    tsm_node_info multiply = {"MatMul", (const char *[]){"x", "weights"}, 2};
    require(tsm_builder_add_node(builder, &multiply, &product, &error));
    tsm_node_info rectify = {"Relu", &product, 1, .outputs = (const char *[]){"y"}};
    require(tsm_builder_add_node(builder, &rectify, NULL, &error));
    require(tsm_builder_add_output(builder, "y", NULL, &error));

    tsm_model *model = NULL;
    require(tsm_builder_finish(builder, &model, &error));
    tsm_builder_close(builder);
    return model;
}

static float expected(int row, int unit) {
    float sum = 0;
    for (int i = 0; i < FEATURES; i++) sum += x[row][i] * weights[i][unit];
    return sum > 0 ? sum : 0;
}

int main(void) {
    tsm_model *model = build();
    tsm_session *session = NULL;
    require(tsm_session_create(model, NULL, &session, &error));
    tsm_model_close(model);

    float y[BATCH][UNITS] = {{0}};
    tsm_tensor input = {"x", TSM_FLOAT32, 2, {BATCH, FEATURES}, x};
    tsm_tensor output = {"y", TSM_FLOAT32, 2, {BATCH, UNITS}, y};
    require(tsm_session_run(session, &input, 1, &output, 1, &error));
    tsm_session_close(session);

    bool right = true;
    printf("tensmith %s, %s kernels: Relu(x * weights) is\n", tsm_version(),
           tsm_isa_name(TSM_ISA_BEST));
    for (int row = 0; row < BATCH; row++) {
        for (int unit = 0; unit < UNITS; unit++) {
            printf("%6g", y[row][unit]);
            right = right && y[row][unit] == expected(row, unit);
        }
        printf("\n");
    }
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
