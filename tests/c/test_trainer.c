/* The trainer's ownership and failure rules. Its arithmetic is tested from Python. */
#include <math.h>

#include "sample_model.h"

enum { ROWS = 2, WIDTH = 3 };

static float x[ROWS][WIDTH] = {{1, 2, -1}, {0.5F, -3, 2}};
static const tsm_tensor batch = {"x", TSM_FLOAT32, 2, {ROWS, WIDTH}, x};

static void add(tsm_builder *builder, tsm_node_info node) {
    tsm_error error;
    if (tsm_builder_add_node(builder, &node, NULL, &error) != TSM_OK)
        fprintf(stderr, "%s\n", error.message);
}

/* loss = ReduceL2(Dropout(BatchNormalization(x))), in an old opset. */
static tsm_model *normalizing_model(const tsm_allocator *allocator) {
    tsm_builder *builder;
    REQUIRE(tsm_builder_create(9, allocator, &builder, NULL) == TSM_OK);
    tsm_tensor_info input = {"x", TSM_FLOAT32, 2, (int64_t[]){-1, WIDTH}};
    REQUIRE(tsm_builder_add_input(builder, &input, NULL, NULL) == TSM_OK);
    const char *names[] = {"scale", "bias", "mean", "variance"};
    for (int i = 0; i < 4; i++) {
        tsm_tensor stored = {names[i], TSM_FLOAT32, 1, {WIDTH}, (float[]){1, 2, 3}};
        REQUIRE(tsm_builder_add_initializer(builder, &stored, NULL, NULL) == TSM_OK);
    }
    add(builder,
        (tsm_node_info){"BatchNormalization", NAMES("x", "scale", "bias", "mean", "variance"),
                        .outputs = NAMES("y")});
    add(builder,
        (tsm_node_info){"Dropout", NAMES("y"),
                        ATTRIBUTES({"ratio", TSM_ATTRIBUTE_FLOAT, .real = 0.1F}), NAMES("z")});
    add(builder, (tsm_node_info){"ReduceL2", NAMES("z"), .outputs = NAMES("loss")});
    REQUIRE(tsm_builder_add_output(builder, "loss", NULL, NULL) == TSM_OK);
    tsm_model *model;
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    tsm_builder_close(builder);
    return model;
}

static tsm_model *inline_once(tsm_model *source, const tsm_allocator *allocator, counter *refill) {
    tsm_error error;
    tsm_builder *builder;
    const tsm_link *outputs;
    tsm_model *model;
    STEP(tsm_builder_extend(source, allocator, &builder, &error));
    STEP(tsm_builder_inline(builder, source, &(tsm_link){"x", "x"}, 1, &outputs, NULL, &error));
    STEP(tsm_builder_set_opset(builder, 21, &error));
    tsm_node_info sum = {"Add", NAMES("loss", outputs->tensor), .outputs = NAMES("total")};
    STEP(tsm_builder_add_node(builder, &sum, NULL, &error));
    STEP(tsm_builder_clear_outputs(builder, &error));
    STEP(tsm_builder_add_output(builder, "total", NULL, &error));
    STEP(tsm_builder_finish(builder, &model, &error));
    tsm_builder_close(builder);
    return model;
}

/* Uses most of the API, and gives a number that depends on all of it. */
static double train(tsm_model *source, const tsm_allocator *allocator, counter *refill) {
    tsm_error error;
    tsm_model *model = inline_once(source, allocator, refill), *trained, *fragment;
    tsm_optimizer adam = TSM_OPTIMIZER_INIT;
    tsm_optimizer_defaults(&adam, TSM_ADAM);
    adam.weight_decay = 0.1;
    tsm_options session = {sizeof session, .threads = 1, .compile = TSM_COMPILE_NEVER,
                           .allocator = allocator};
    tsm_trainer_options options = {sizeof options,
                                   .optimizers = &adam,
                                   .optimizer_count = 1,
                                   .clippings = &(tsm_clipping){.max_norm = 1},
                                   .clipping_count = 1,
                                   .accumulation_steps = 2,
                                   .batch_norm = TSM_TRAINING_MODE,
                                   .dropout = TSM_TRAINING_MODE,
                                   .session = &session};
    tsm_trainer *trainer;
    STEP(tsm_trainer_create(model, &options, &trainer, &error));
    tsm_model_close(model);
    double loss = 0;
    for (int i = 0; i < 3; i++) STEP(tsm_trainer_step(trainer, &batch, 1, NULL, 0, &loss, &error));
    float evaluated = 0;
    tsm_tensor output = {NULL, TSM_FLOAT32, 2, {1, 1}, &evaluated};
    STEP(tsm_trainer_evaluate(trainer, &batch, 1, &output, 1, &error));
    uint64_t fingerprint;
    STEP(tsm_trainer_fingerprint(trainer, NULL, &fingerprint, &error));
    STEP(tsm_trainer_model(trainer, NULL, &trained, &error));
    tsm_trainer_close(trainer);
    void *bytes;
    size_t size;
    STEP(tsm_model_serialize(trained, &bytes, &size, &error));
    STEP(tsm_optimizer_model(&adam, allocator, &fragment, &error));
    tsm_free(bytes);
    tsm_model_close(fragment);
    tsm_model_close(trained);
    return loss + evaluated + (double)size + (double)(fingerprint % 1000);
}

static void a_call_that_runs_out_of_memory_can_be_repeated(void) {
    counter count = {INT32_MAX};
    tsm_allocator allocator = counting_allocator(&count);
    tsm_model *source = normalizing_model(&allocator);
    int64_t live = count.live, before = count.allowed;
    double expected = train(source, &allocator, NULL);
    for (int64_t needed = before - count.allowed, allowed = 0; allowed < needed; allowed++) {
        count.allowed = allowed;
        CHECK(train(source, &allocator, &count) == expected);
        CHECK(count.live == live);
    }
    tsm_model_close(source);
    CHECK(count.live == 0);
}

static double sum_of_state(const tsm_trainer *trainer) {
    double total = 0;
    const tsm_tensor *tensor;
    for (size_t i = 0; (tensor = tsm_trainer_state_at(trainer, i, NULL)); i++) {
        for (int j = 0; j < (tensor->rank ? WIDTH : 1); j++) {
            total += tensor->dtype == TSM_FLOAT32 ? ((float *)tensor->data)[j]
                                                  : (double)*(int8_t *)tensor->data;
        }
    }
    return total;
}

static void a_failed_call_changes_nothing(void) {
    tsm_model *model = normalizing_model(NULL);
    tsm_optimizer sgd = TSM_OPTIMIZER_INIT;
    tsm_optimizer_defaults(&sgd, TSM_SGD);
    tsm_trainer_options options = {sizeof options, NULL, &sgd, 1, .batch_norm = TSM_TRAINING_MODE};
    tsm_trainer *trainer;
    REQUIRE(tsm_trainer_create(model, &options, &trainer, NULL) == TSM_OK);
    tsm_model_close(model);
    double before = sum_of_state(trainer);

    tsm_tensor bad = {"x", TSM_FLOAT32, 2, {1, WIDTH}, (float[]){1, NAN, 2}}, output = {"y"};
    CHECK(tsm_trainer_step(trainer, &bad, 1, &output, 1, NULL, NULL) == TSM_NOT_FINITE);
    CHECK(!output.data);
    CHECK(tsm_trainer_step(trainer, NULL, 0, NULL, 0, NULL, NULL) == TSM_INVALID_INPUT);
    tsm_tensor values[] = {{"scale", TSM_FLOAT32, 1, {WIDTH}, x}, {"bias", TSM_FLOAT32, 1, {2}, x}};
    CHECK(tsm_trainer_set_state(trainer, values, 2, NULL) == TSM_INVALID_INPUT);
    sgd.momentum = 0.9;
    CHECK(tsm_trainer_set_optimizer(trainer, 0, &sgd, NULL) == TSM_INVALID_ARGUMENT);
    CHECK(tsm_trainer_set_optimizer(trainer, 1, &sgd, NULL) == TSM_INVALID_ARGUMENT);
    CHECK(sum_of_state(trainer) == before);

    CHECK(tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, NULL) == TSM_OK);
    CHECK(sum_of_state(trainer) != before);
    tsm_trainer_close(trainer);
}

/* A program that was compiled against an older header has shorter structs, and so a shorter stride.
 */
static void shorter_options_are_read_as_far_as_they_go(void) {
    enum { OLD_SIZE = offsetof(tsm_optimizer, weight_decay) };
    char *old = calloc(2, OLD_SIZE);
    tsm_optimizer first = {OLD_SIZE, TSM_ADAM, .weights = {NAMES("bias")}, .learning_rate = 0.25};
    tsm_optimizer second = {OLD_SIZE, TSM_SGD};
    memcpy(old, &first, OLD_SIZE);
    memcpy(old + OLD_SIZE, &second, OLD_SIZE);
    tsm_trainer_options options = {offsetof(tsm_trainer_options, trainable), "loss", (void *)old, 2,
                                   .accumulation_steps = -1};
    tsm_model *model = normalizing_model(NULL);
    tsm_trainer *trainer;
    REQUIRE(tsm_trainer_create(model, &options, &trainer, NULL) == TSM_OK);
    CHECK(tsm_trainer_step(trainer, &batch, 1, NULL, 0, NULL, NULL) == TSM_OK);
    const tsm_tensor *tensor;
    tsm_state_role role;
    int weights = 0;
    for (size_t i = 0; (tensor = tsm_trainer_state_at(trainer, i, &role)); i++) {
        if (role != TSM_STATE_WEIGHT) continue;
        /* Adam's first step is as long as its rate. */
        float moved = fabsf(*(float *)tensor->data - 1),
              expected = strcmp(tensor->name, "bias") ? 0 : 0.25F;
        weights += CHECK(fabsf(moved - expected) < 1e-6F);
    }
    CHECK(weights == 2);
    tsm_trainer_close(trainer);
    tsm_model_close(model);
    free(old);
}

int main(void) {
    RUN(a_call_that_runs_out_of_memory_can_be_repeated);
    RUN(a_failed_call_changes_nothing);
    RUN(shorter_options_are_read_as_far_as_they_go);
    return finish();
}
