/* Builds a small network with its loss, teaches it exclusive or, and checks the trained model. With
 * an argument, it saves that model there.
 *
 *     cc train_model.c $(pkg-config --cflags --libs tensmith) -o train_model */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <tensmith.h>

enum { BATCH = 4, FEATURES = 2, UNITS = 8, CLASSES = 2, STEPS = 300 };

static float x[BATCH][FEATURES] = {{-1, -1}, {-1, 1}, {1, -1}, {1, 1}};
static int64_t labels[BATCH] = {0, 1, 1, 0};

static tsm_error error;

static void require(tsm_status status) {
    if (status == TSM_OK) return;
    fprintf(stderr, "train_model: %s\n", error.message);
    exit(EXIT_FAILURE);
}

static void add_weight(tsm_builder *builder, const char *name, int64_t rows, int64_t columns) {
    static uint32_t state = 1;
    float values[UNITS * UNITS];
    for (int64_t i = 0; i < rows * columns; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (float)(state >> 8) / (1 << 24) - 0.5F;
    }
    tsm_tensor weight = {name, TSM_FLOAT32, 2, {rows, columns}, values};
    require(tsm_builder_add_initializer(builder, &weight, NULL, &error));
}

/* `b` may be NULL. */
static void add_node(tsm_builder *builder, const char *output, const char *operator_name,
                     const char *a, const char *b) {
    tsm_node_info node = {operator_name, (const char *[]){a, b}, b ? 2 : 1, .outputs = &output};
    require(tsm_builder_add_node(builder, &node, NULL, &error));
}

static tsm_model *finish(tsm_builder *builder) {
    tsm_model *model = NULL;
    require(tsm_builder_finish(builder, &model, &error));
    tsm_builder_close(builder);
    return model;
}

/* tsm_model_load() would do as well. */
static tsm_model *build_network(void) {
    tsm_builder *builder = NULL;
    require(tsm_builder_create(/*opset=*/21, NULL, &builder, &error));
    tsm_tensor_info input = {"x", TSM_FLOAT32, 2, (int64_t[]){-1, FEATURES}};
    require(tsm_builder_add_input(builder, &input, NULL, &error));
    add_weight(builder, "first", FEATURES, UNITS);
    add_weight(builder, "second", UNITS, CLASSES);
    add_node(builder, "product", "MatMul", "x", "first");
    add_node(builder, "hidden", "Relu", "product", NULL);
    add_node(builder, "logits", "MatMul", "hidden", "second");
    require(tsm_builder_add_output(builder, "logits", NULL, &error));
    return finish(builder);
}

static tsm_model *add_loss(tsm_model *network) {
    tsm_builder *builder = NULL;
    require(tsm_builder_extend(network, NULL, &builder, &error));
    tsm_tensor_info input = {"labels", TSM_INT64, 1, (int64_t[]){-1}};
    require(tsm_builder_add_input(builder, &input, NULL, &error));
    add_node(builder, "loss", "SoftmaxCrossEntropyLoss", "logits", "labels");
    return finish(builder);
}

static tsm_model *train(tsm_model *network) {
    tsm_optimizer adam = TSM_OPTIMIZER_INIT;
    tsm_optimizer_defaults(&adam, TSM_ADAMW);
    tsm_trainer_options options = TSM_TRAINER_OPTIONS_INIT;
    options.loss = "loss";
    options.optimizers = &adam;
    options.optimizer_count = 1;

    tsm_model *with_loss = add_loss(network);
    tsm_trainer *trainer = NULL;
    require(tsm_trainer_create(with_loss, &options, &trainer, &error));
    tsm_model_close(with_loss);

    tsm_tensor batch[] = {{"x", TSM_FLOAT32, 2, {BATCH, FEATURES}, x},
                          {"labels", TSM_INT64, 1, {BATCH}, labels}};
    for (int step = 0; step < STEPS; step++) {
        adam.learning_rate = 0.05 * (STEPS - step) / STEPS; /* It replans nothing. */
        require(tsm_trainer_set_optimizer(trainer, 0, &adam, &error));
        double loss = 0;
        require(tsm_trainer_step(trainer, batch, 2, NULL, 0, &loss, &error));
        if (step % 50 == 0) printf("step %3d: loss %.4f\n", step, loss);
    }

    tsm_model *trained = NULL; /* The network alone, with the new weights. */
    require(tsm_trainer_model(trainer, network, &trained, &error));
    tsm_trainer_close(trainer);
    return trained;
}

int main(int argument_count, char **arguments) {
    tsm_model *network = build_network(), *trained = train(network);
    tsm_model_close(network);
    if (argument_count > 1) require(tsm_model_save(trained, arguments[1], 0, &error));

    tsm_session *session = NULL;
    require(tsm_session_create(trained, NULL, &session, &error));
    tsm_model_close(trained);
    float logits[BATCH][CLASSES] = {{0}};
    tsm_tensor input = {"x", TSM_FLOAT32, 2, {BATCH, FEATURES}, x};
    tsm_tensor output = {"logits", TSM_FLOAT32, 2, {BATCH, CLASSES}, logits};
    require(tsm_session_run(session, &input, 1, &output, 1, &error));
    tsm_session_close(session);

    bool right = true;
    for (int row = 0; row < BATCH; row++) {
        int answer = logits[row][1] > logits[row][0];
        printf("%d xor %d = %d\n", x[row][0] > 0, x[row][1] > 0, answer);
        right = right && answer == labels[row];
    }
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
