/* Reading, writing, resolving and lowering models: whole, damaged, and with too little memory. */
#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include "graph/build.h"
#include "graph/evaluate.h"
#include "lower/program.h"
#include "sample_model.h"

enum { BATCH = 2 };

static char folder[] = "/tmp/tensmith-model-XXXXXX";
static char path[64], data_path[64];
static void *sample_bytes;
static size_t sample_size;

static void hand_encoded_model_is_read(void) {
    static const char bytes[] =
        "\x08\x08"                                      /* IR version 8. */
        "\x3A\x40"                                      /* The graph: */
        "\x0A\x0C\x0A\x01x\x12\x01y\x22\x04Relu"        /*   y = Relu(x); */
        "\x2A\x15\x08\x02\x10\x03\x42\x01w\x2A\x01\x05" /*   w = int8[2]: 5, packed, */
        "\x28\xFE\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01"  /*   and -2, not packed; */
        "\x5A\x14\x0A\x01x\x12\x0F\x0A\x0D\x08\x01"     /*   the input x, a float32 */
        "\x12\x09\x0A\x03\x12\x01n\x0A\x02\x08\x02"     /*   of shape [n, 2]; */
        "\x62\x03\x0A\x01y"                             /*   the output y. */
        "\x42\x02\x10\x11";                             /* Opset 17. */
    tsm_model *model;
    REQUIRE(tsm_model_parse(bytes, sizeof bytes - 1, NULL, &model, NULL) == TSM_OK);
    const tsm_model_tensor *w = &model->graph.initializers.items[0];
    CHECK(w->bytes == 2 && memcmp(w->data, (int8_t[]){5, -2}, 2) == 0);
    char *json;
    REQUIRE(tsm_model_describe(model, &json, NULL) == TSM_OK);
    CHECK_CONTAINS(json, "\"opsets\": {\"\": 17}");
    CHECK_CONTAINS(json, "[{\"name\": \"x\", \"dtype\": \"float32\", \"shape\": [\"n\", 2]}]");
    CHECK_CONTAINS(json, "[{\"name\": \"y\", \"dtype\": null, \"shape\": null}]");
    CHECK_CONTAINS(json, "\"operators\": {\"Relu\": 1}, \"weight_bytes\": 2");
    tsm_free(json);
    tsm_model_close(model);
}

/* Lowers the model's outputs for the sample's inputs. NULL if there was no memory for a graph. */
static tsm_graph *lower(const tsm_program *program, tsm_arena *arena) {
    tsm_graph *graph = tsm_graph_create(arena);
    if (!graph) return NULL;
    tsm_ports inputs = tsm_program_inputs(program), outputs = tsm_program_outputs(program);
    tsm_binding bindings[2];
    bindings[0].value = tsm_input(graph, TSM_FLOAT32, TSM_SHAPE(BATCH, SAMPLE_DEPTH));
    bindings[1].value = tsm_input(graph, TSM_BOOL, TSM_SCALAR_SHAPE);
    int count = (int)tsm_min(inputs.count, 2);
    for (int i = 0; i < count; i++) bindings[i].tensor = inputs.tensors[i];
    tsm_lowering *lowering = tsm_lowering_create(graph, program, bindings, count);
    if (lowering) tsm_lower(lowering, outputs.tensors, outputs.count);
    return graph;
}

/* Does all that can be done with a serialised model short of running it. */
static tsm_status exercise(const void *bytes, size_t size, const tsm_allocator *allocator) {
    tsm_model *model;
    tsm_program *program = NULL;
    char *json = NULL, *dot = NULL;
    void *copy = NULL;
    tsm_arena arena = tsm_arena_make(allocator);
    tsm_status status = tsm_model_parse(bytes, size, allocator, &model, NULL);
    if (status == TSM_OK) status = tsm_model_describe(model, &json, NULL);
    if (status == TSM_OK) status = tsm_model_to_dot(model, &dot, NULL);
    if (status == TSM_OK) status = tsm_model_serialize(model, &copy, &size, NULL);
    if (status == TSM_OK) status = tsm_program_create(model, allocator, &program, NULL);
    if (status == TSM_OK) {
        const tsm_graph *graph = lower(program, &arena);
        status = graph ? graph->error.status : TSM_OUT_OF_MEMORY;
    }
    tsm_arena_release(&arena);
    tsm_program_destroy(program);
    tsm_free(json);
    tsm_free(dot);
    tsm_free(copy);
    tsm_model_close(model);
    return status;
}

static void check_results(const tsm_graph *graph, uint8_t flag) {
    float x[BATCH][SAMPLE_DEPTH], last[BATCH][SAMPLE_WIDTH],
        history[SAMPLE_TRIPS][SAMPLE_WIDTH][BATCH];
    for (int i = 0; i < BATCH * SAMPLE_DEPTH; i++) x[i % BATCH][i / BATCH] = (float)(i % 5);
    REQUIRE(tsm_evaluate_graph(graph, (const void *[]){x, &flag}, (void *[]){last, history}, NULL,
                               NULL) == TSM_OK);
    for (int i = 0; i < BATCH * SAMPLE_WIDTH; i++) {
        int row = i % BATCH, column = i / BATCH;
        float state = 0;
        for (int k = 0; k < SAMPLE_DEPTH; k++)
            state += x[row][k] * sample_weight(k * SAMPLE_WIDTH + column);
        for (int trip = 0; trip < SAMPLE_TRIPS; trip++) {
            state = flag ? state + 0.5F : -state;
            CHECK(history[trip][column][row] == state);
        }
        CHECK(last[row][column] == state);
    }
}

static void sample_lowers_to_what_it_says(void) {
    tsm_model *model;
    tsm_program *program;
    REQUIRE(tsm_model_parse(sample_bytes, sample_size, NULL, &model, NULL) == TSM_OK);
    CHECK(serializes_to(model, sample_bytes, sample_size));
    REQUIRE(tsm_program_create(model, NULL, &program, NULL) == TSM_OK);
    tsm_arena arena = tsm_arena_make(NULL);
    const tsm_graph *graph = lower(program, &arena);
    REQUIRE(!tsm_failed(graph));
    check_results(graph, 0);
    check_results(graph, 1);
    tsm_arena_release(&arena);
    tsm_program_destroy(program);
    tsm_model_close(model);
}

static void every_truncation_is_refused(void) {
    /* The one cut that leaves a whole model is just before the metadata, which comes last. */
    size_t accepted = 0;
    for (size_t size = 0; size < sample_size; size++) {
        tsm_model *model;
        tsm_error error;
        if (tsm_model_parse(sample_bytes, size, NULL, &model, &error) == TSM_OK) {
            CHECK(model->graph.outputs.count == 2 && model->metadata.count == 0);
            accepted++;
        } else {
            CHECK(error.status == TSM_INVALID_MODEL && !model);
            CHECK_CONTAINS(error.message, size ? "truncated" : "empty");
        }
        tsm_model_close(model);
    }
    CHECK(accepted == 1);
}

static void damaged_bytes_leak_nothing(void) {
    uint64_t seed = 1;
    int outcomes[2] = {0};
    uint8_t *bytes = malloc(sample_size);
    REQUIRE(bytes);
    for (int round = 0; round < 10000; round++) {
        memcpy(bytes, sample_bytes, sample_size);
        for (int i = 0; i <= round % 3; i++) {
            uint8_t *byte = &bytes[random_bits(&seed) % sample_size];
            *byte = round % 2 ? (uint8_t)random_bits(&seed) : *byte ^ 1 << random_bits(&seed) % 8;
        }
        counter count = {INT32_MAX};
        tsm_allocator allocator = counting_allocator(&count);
        outcomes[exercise(bytes, sample_size, &allocator) == TSM_OK]++;
        CHECK(count.live == 0);
    }
    CHECK(outcomes[0] > 1000 && outcomes[1] > 1000);
    free(bytes);
}

static void any_allocation_may_fail_in_memory(void) {
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        counter count = {allowed};
        tsm_allocator allocator = counting_allocator(&count);
        status = exercise(sample_bytes, sample_size, &allocator);
        CHECK(count.live == 0);
    }
    CHECK(status == TSM_OK);
}

static int files_in_folder(void) {
    DIR *listing = opendir(folder);
    REQUIRE(listing);
    int count = -2; /* For "." and "..". */
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

static void saving_over_itself_survives_any_failed_allocation(void) {
    tsm_model *model = sample_model(NULL, NULL);
    REQUIRE(tsm_model_save(model, path, /*external_data=*/1, NULL) == TSM_OK);
    tsm_model_close(model);
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        counter count = {allowed};
        tsm_allocator allocator = counting_allocator(&count);
        status = tsm_model_load(path, &allocator, &model, NULL);
        if (status == TSM_OK) status = tsm_model_save(model, path, /*external_data=*/1, NULL);
        tsm_model_close(model);
        CHECK(count.live == 0 && files_in_folder() == 2);
        REQUIRE(tsm_model_load(path, NULL, &model, NULL) == TSM_OK);
        CHECK(serializes_to(model, sample_bytes, sample_size));
        tsm_model_close(model);
    }
    CHECK(status == TSM_OK);
    CHECK(unlink(path) == 0 && unlink(data_path) == 0);
}

static void a_failed_save_leaves_nothing_behind(void) {
    tsm_model *model = sample_model(NULL, NULL);
    tsm_error error;
    CHECK(tsm_model_save(model, folder, 0, &error) == TSM_IO);
    CHECK_CONTAINS(error.message, "a directory");
    REQUIRE(mkdir(data_path, 0700) == 0);
    CHECK(tsm_model_save(model, path, /*external_data=*/1, &error) == TSM_IO);
    CHECK(rmdir(data_path) == 0 && files_in_folder() == 0);
    tsm_model_close(model);
}

static void null_arguments_are_errors(void) {
    tsm_model *model;
    char *text;
    CHECK(tsm_model_load(NULL, NULL, &model, NULL) == TSM_INVALID_ARGUMENT && !model);
    CHECK(tsm_model_parse(NULL, 1, NULL, &model, NULL) == TSM_INVALID_ARGUMENT && !model);
    CHECK(tsm_model_save(NULL, path, 0, NULL) == TSM_INVALID_ARGUMENT);
    CHECK(tsm_model_describe(NULL, &text, NULL) == TSM_INVALID_ARGUMENT && !text);
    CHECK(tsm_model_to_dot(NULL, &text, NULL) == TSM_INVALID_ARGUMENT && !text);
}

int main(void) {
    REQUIRE(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/sample.onnx", folder);
    snprintf(data_path, sizeof data_path, "%s/sample.onnx.data", folder);
    tsm_model *model = sample_model(NULL, NULL);
    REQUIRE(tsm_model_serialize(model, &sample_bytes, &sample_size, NULL) == TSM_OK);
    tsm_model_close(model);

    RUN(hand_encoded_model_is_read);
    RUN(sample_lowers_to_what_it_says);
    RUN(every_truncation_is_refused);
    RUN(damaged_bytes_leak_nothing);
    RUN(any_allocation_may_fail_in_memory);
    RUN(saving_over_itself_survives_any_failed_allocation);
    RUN(a_failed_save_leaves_nothing_behind);
    RUN(null_arguments_are_errors);
    tsm_free(sample_bytes);
    CHECK(rmdir(folder) == 0);
    return finish();
}
