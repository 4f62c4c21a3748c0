/* Running out of memory anywhere is an error that leaks nothing and changes nothing.
 *
 * Given files, which are the fuzzers' seeds, it opens and runs those instead of its own models. */
#include <time.h>

#include "../fuzz/inputs.h"
#include "base/file.h"
#include "faults.h"
#include "restless_models.h"
#include "sample_model.h"
#include "scratch_folder.h"

static uint64_t hash_text(uint64_t hash, const char *text) {
    return tsm_hash_word(hash, tsm_hash_bytes(text, strlen(text)));
}

static uint64_t hash_value(uint64_t hash, const tsm_tensor *value) {
    if (value->kind != TSM_TENSOR) {
        for (size_t i = 0; i < value->part_count; i++)
            hash = hash_value(hash, (const tsm_tensor *)value->data + i);
        return hash;
    }
    size_t count = 1;
    for (int axis = 0; axis < value->rank; axis++) {
        count *= (size_t)value->shape[axis];
        hash = tsm_hash_word(hash, count);
    }
    if (value->dtype != TSM_STRING)
        return tsm_hash_word(hash,
                             tsm_hash_bytes(value->data, count * tsm_dtype_size(value->dtype)));
    for (size_t i = 0; i < count; i++) hash = hash_text(hash, ((const char **)value->data)[i]);
    return hash;
}

static uint64_t hash_model(uint64_t hash, const tsm_model *model) {
    tsm_error error;
    tsm_status status;
    void *bytes;
    size_t size;
    PERSIST(status, tsm_model_serialize(model, &bytes, &size, &error));
    REQUIRE(status == TSM_OK);
    hash = tsm_hash_word(hash, tsm_hash_bytes(bytes, size));
    tsm_free(bytes);
    return hash;
}

/* ---- The scenarios ---- */

typedef struct {
    const char *name;
    void *bytes;
    size_t size;
    tsm_tensor inputs[MOST_PORTS];
    size_t input_count;
    tsm_options options;
    const char *loss;
} subject;

static tsm_options options_of(const subject *s) {
    tsm_options options = s->options;
    options.size = sizeof options;
    options.threads = 1;
    options.allocator = &failing;
    return options;
}

static tsm_model *parse(const subject *s) {
    tsm_error error;
    tsm_status status;
    tsm_model *model;
    PERSIST(status, tsm_model_parse(s->bytes, s->size, &failing, &model, &error));
    return status == TSM_OK ? model : NULL;
}

static uint64_t run_once(uint64_t hash, tsm_session *session, const subject *s) {
    tsm_error error;
    tsm_status status;
    tsm_tensor outputs[MOST_PORTS] = {{0}};
    size_t count;
    tsm_session_outputs(session, &count);
    if (count > MOST_PORTS) count = MOST_PORTS;
    PERSIST(status, (tsm_session_set_seed(session, 1),
                     tsm_session_run(session, s->inputs, s->input_count, outputs, count, &error)));
    for (size_t i = 0; i < count && status == TSM_OK; i++) {
        hash = hash_value(hash, &outputs[i]);
        tsm_free(outputs[i].data);
    }
    for (size_t i = 0; i < s->options.variable_count; i++) {
        tsm_tensor variable = {s->options.variables[i].name};
        PERSIST(status, tsm_session_get_variable(session, &variable, &error));
        hash = hash_value(hash, &variable);
        tsm_free(variable.data);
    }
    return status == TSM_OK ? hash : hash_text(hash, error.message);
}

static uint64_t open_and_run(const void *untyped) {
    const subject *s = untyped;
    tsm_error error;
    tsm_status status;
    tsm_options options = options_of(s);
    tsm_model *model = parse(s);
    tsm_session *session;
    PERSIST(status, tsm_session_create(model, &options, &session, &error));
    tsm_model_close(model);
    if (status != TSM_OK) return hash_text(0, error.message);
    uint64_t hash = run_once(run_once(0, session, s), session, s);
    char *profile;
    PERSIST(status, tsm_session_profile(session, s->inputs, s->input_count, 1, &profile, &error));
    tsm_free(profile);
    tsm_session_close(session);
    return tsm_hash_word(hash, status);
}

static uint64_t train_and_save(const void *untyped) {
    const subject *s = untyped;
    tsm_error error;
    counter *refill = &faults.count;
    tsm_optimizer adam = TSM_OPTIMIZER_INIT;
    tsm_optimizer_defaults(&adam, TSM_ADAMW);
    tsm_options session = options_of(s);
    tsm_trainer_options options = {sizeof options,
                                   s->loss,
                                   &adam,
                                   1,
                                   .clippings = &(tsm_clipping){.max_norm = 1},
                                   .clipping_count = 1,
                                   .batch_norm = TSM_TRAINING_MODE,
                                   .dropout = TSM_TRAINING_MODE,
                                   .recompute = 1,
                                   .session = &session};
    tsm_model *model = parse(s), *trained;
    tsm_trainer *trainer;
    uint64_t hash;
    STEP(tsm_trainer_create(model, &options, &trainer, &error));
    tsm_model_close(model);
    STEP(tsm_trainer_fingerprint(trainer, NULL, &hash, &error));
    for (int i = 0; i < 2; i++)
        STEP(tsm_trainer_step(trainer, s->inputs, s->input_count, NULL, 0, NULL, &error));
    const tsm_tensor *state;
    for (size_t i = 0; (state = tsm_trainer_state_at(trainer, i, NULL)); i++)
        hash = hash_value(hash, state);
    STEP(tsm_trainer_model(trainer, NULL, &trained, &error));
    tsm_trainer_close(trainer);
    hash = hash_model(hash, trained);
    tsm_model_close(trained);
    return hash;
}

static uint64_t save_and_describe(const void *s) {
    tsm_error error;
    counter *refill = &faults.count;
    tsm_model *model = parse(s), *loaded;
    char *json, *dot;
    STEP(tsm_model_save(model, in_scratch("saved.onnx"), /*external_data=*/1, &error));
    STEP(tsm_model_load(in_scratch("saved.onnx"), &failing, &loaded, &error));
    STEP(tsm_model_describe(loaded, &json, &error));
    STEP(tsm_model_to_dot(loaded, &dot, &error));
    uint64_t hash = hash_model(hash_text(hash_text(0, json), dot), loaded);
    tsm_free(json);
    tsm_free(dot);
    tsm_model_close(loaded);
    tsm_model_close(model);
    return hash;
}

static uint64_t export(const void *s) {
    tsm_error error;
    counter *refill = &faults.count;
    tsm_model *model = parse(s);
    tsm_export_options options = {sizeof options, .allocator = &failing};
    STEP(tsm_model_export(model, in_scratch("export"), &options, &error));
    tsm_model_close(model);
    tsm_file *source;
    REQUIRE(tsm_file_open(in_scratch("export/model.c"), NULL, &source, NULL) == TSM_OK);
    uint64_t hash = tsm_hash_bytes(source->data, source->size);
    tsm_file_close(source);
    return hash;
}

/* ---- The models ---- */

static float numbers[512];

#define INTEGERS(name, ...)                                                         \
    {                                                                               \
        name, TSM_ATTRIBUTE_INTEGERS, .integers = (int64_t[]){__VA_ARGS__},         \
                                      .count = sizeof((int64_t[]){__VA_ARGS__}) / 8 \
    }

/* A convolutional layer, attention among its channels, and a loss. */
static tsm_model *network(const tsm_allocator *allocator, counter *refill) {
    tsm_error error;
    tsm_builder *builder;
    tsm_model *model;
    STEP(tsm_builder_create(0, allocator, &builder, &error));
    tsm_tensor_info x = {"x", TSM_FLOAT32, 4, (int64_t[]){2, 2, 6, 6}};
    STEP(tsm_builder_add_input(builder, &x, NULL, &error));
    const tsm_tensor weights[] = {
        {"filter", TSM_FLOAT32, 4, {3, 2, 3, 3}, numbers},
        {"scale", TSM_FLOAT32, 1, {3}, numbers},
        {"mean", TSM_FLOAT32, 1, {3}, numbers},
        {"spread", TSM_FLOAT32, 1, {3}, numbers},
        {"total", TSM_FLOAT32, 4, {2, 3, 3, 3}, numbers},
    };
    for (size_t i = 0; i < sizeof weights / sizeof *weights; i++)
        STEP(tsm_builder_add_initializer(builder, &weights[i], NULL, &error));
    NODE(builder, "Conv", NAMES("x", "filter"), .outputs = NAMES("filtered"));
    NODE(builder, "BatchNormalization", NAMES("filtered", "scale", "scale", "mean", "spread"),
         .outputs = NAMES("normal"));
    NODE(builder, "MaxPool", NAMES("normal"), ATTRIBUTES(INTEGERS("kernel_shape", 2, 2)),
         NAMES("query"));
    NODE(builder, "Transpose", NAMES("query"), ATTRIBUTES(INTEGERS("perm", 0, 1, 3, 2)),
         NAMES("key"));
    NODE(builder, "MatMul", NAMES("query", "key"), .outputs = NAMES("scores"));
    NODE(builder, "Softmax", NAMES("scores"), .outputs = NAMES("shares"));
    NODE(builder, "MatMul", NAMES("shares", "query"), .outputs = NAMES("attended"));
    NODE(builder, "Dropout", NAMES("attended"), .outputs = NAMES("y"));
    NODE(builder, "Add", NAMES("total", "y"), .outputs = NAMES("next_total"));
    NODE(builder, "ReduceL2", NAMES("y"), .outputs = NAMES("loss"));
    STEP(tsm_builder_add_output(builder, "loss", NULL, &error));
    STEP(tsm_builder_finish(builder, &model, &error));
    tsm_builder_close(builder);
    return model;
}

static uint64_t build(const void *unused) {
    (void)unused;
    tsm_model *first = sample_model(&failing, &faults.count);
    tsm_model *second = network(&failing, &faults.count);
    uint64_t hash = hash_model(hash_model(0, first), second);
    tsm_model_close(first);
    tsm_model_close(second);
    return hash;
}

/* Takes the model. */
static void try_model(scenario *play, tsm_model *model, subject s) {
    REQUIRE(tsm_model_serialize(model, &s.bytes, &s.size, NULL) == TSM_OK);
    tsm_model_close(model);
    int64_t before = faults.failed;
    fail_each_allocation(play, &s, s.name);
    fprintf(stderr, "%s: %lld allocations, %lld failures\n", s.name, (long long)faults.surveyed,
            (long long)(faults.failed - before));
    CHECK(faults.failed > before);
    tsm_free(s.bytes);
}

static void try_own_models(void) {
    for (int i = 0; i < 512; i++) numbers[i] = (float)(i * i % 11 + 1) / 8;
    const tsm_tensor image = {"x", TSM_FLOAT32, 4, {2, 2, 6, 6}, numbers};
    const tsm_tensor rows = {"x", TSM_FLOAT32, 2, {3, SAMPLE_DEPTH}, numbers};
    const tsm_tensor flag = {"flag", TSM_BOOL, .data = &(bool){true}};
    const tsm_tensor lines = {"x", TSM_STRING, 1, {2}, (void *)(const char *[]){"one two", ""}};
    const tsm_tensor start = {"x", TSM_FLOAT32, 1, {1}, &(float){4}};
    const tsm_options keeps_total = {.variables = &(tsm_variable){"total", "next_total"},
                                     .variable_count = 1};

    fail_each_allocation(build, NULL, "building");
    try_model(save_and_describe, sample_model(NULL, NULL), (subject){"saving"});
    try_model(open_and_run, network(NULL, NULL),
              (subject){"a network", .inputs = {image}, 1, keeps_total});
    try_model(open_and_run, sample_model(NULL, NULL),
              (subject){"control flow", .inputs = {rows, flag}, 2});
    try_model(open_and_run, make_splitter(), (subject){"strings", .inputs = {lines}, 1});
    try_model(open_and_run, make_grower(),
              (subject){"a growing loop", .inputs = {start}, 1, {.plan_cache_capacity = 1}});
    try_model(train_and_save, network(NULL, NULL),
              (subject){"training", .inputs = {image}, 1, .loss = "loss"});
    /* Each export waits for the disk many times. */
    if (faults.is_thorough) try_model(export, network(NULL, NULL), (subject){"exporting"});
}

static int has_run_for_a_second(void *start) {
    return clock() - *(clock_t *)start > CLOCKS_PER_SEC;
}

/* Also gives the subject its inputs, which point into `model` and `arena`. */
static bool ends(tsm_model *model, tsm_arena *arena, subject *s) {
    clock_t start = clock();
    tsm_options options = {sizeof options, .watcher = {has_run_for_a_second, &start}};
    tsm_session *session;
    if (tsm_session_create(model, &options, &session, NULL) != TSM_OK) return true;
    s->input_count = list_inputs(arena, session, s->inputs);
    char *profile;
    tsm_status status = tsm_session_profile(session, s->inputs, s->input_count, 1, &profile, NULL);
    tsm_free(profile);
    tsm_session_close(session);
    return status != TSM_CANCELLED;
}

static void try_seed(const char *path) {
    tsm_file *file;
    tsm_model *model;
    REQUIRE(tsm_file_open(path, NULL, &file, NULL) == TSM_OK);
    subject s = {path, (void *)file->data, file->size};
    tsm_arena arena = tsm_arena_make(NULL);
    tsm_model_load(path, NULL, &model, NULL);
    if (ends(model, &arena, &s)) fail_each_allocation(open_and_run, &s, path);
    tsm_model_close(model);
    tsm_arena_release(&arena);
    tsm_file_close(file);
}

int main(int count, char **arguments) {
    make_scratch();
    faults.is_thorough = getenv("TENSMITH_THOROUGH") != NULL;
    faults.calls_compared = count == 1 ? 8 : MOST_CALLS; /* Enough to reach back to a rule. */
    if (count == 1) try_own_models();
    for (int i = 1; i < count; i++) try_seed(arguments[i]);
    fprintf(stderr, "%lld failures in all\n", (long long)faults.failed);
    remove_scratch();
    return finish();
}
