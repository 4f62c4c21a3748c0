/* Who owns strings and containers, whichever allocation fails; and stopping a run. */
#include <string.h>

#include "counting_allocator.h"

static const char *add_node(tsm_builder *builder, const char *operator_name, const char *a,
                            const char *b) {
    const char *output, *inputs[] = {a, b};
    tsm_node_info node = {operator_name, inputs, b ? 2 : 1};
    REQUIRE(tsm_builder_add_node(builder, &node, &output, NULL) == TSM_OK);
    return output;
}

static tsm_model *model_of(tsm_builder *builder, const char *output) {
    tsm_model *model;
    REQUIRE(tsm_builder_add_output(builder, output, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    tsm_builder_close(builder);
    return model;
}

/* Gives a sequence of the input's text, the model's, and text that one stage makes for the next. */
static tsm_model *make_splitter(void) {
    tsm_builder *builder;
    char suffix[] = " end", *suffixes[] = {suffix};
    tsm_tensor_info x = {"x", TSM_STRING, 1, (int64_t[]){2}};
    tsm_tensor stored = {"suffix", TSM_STRING, .data = (void *)suffixes};
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_input(builder, &x, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_initializer(builder, &stored, NULL, NULL) == TSM_OK);
    suffix[1] = '!';
    const char *pieces =
        add_node(builder, "StringSplit", add_node(builder, "StringConcat", "x", "suffix"), NULL);
    const char *given = add_node(builder, "SequenceConstruct", "x", "suffix");
    return model_of(builder, add_node(builder, "SequenceInsert", given, pieces));
}

static bool spells(const tsm_tensor *part, int index, const char *expected) {
    return part->dtype == TSM_STRING && strcmp(((char **)part->data)[index], expected) == 0;
}

static void an_output_is_one_block_that_outlives_everything(void) {
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int64_t allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        counter count = {allowed};
        tsm_allocator allocator = counting_allocator(&count);
        tsm_options options = TSM_OPTIONS_INIT;
        options.allocator = &allocator;
        char line[] = "one two", *lines[] = {line, NULL};
        tsm_tensor input = {NULL, TSM_STRING, 1, {2}, (void *)lines}, output = {0};
        tsm_model *model = make_splitter();
        tsm_session *session;
        status = tsm_session_create(model, &options, &session, NULL);
        for (int run = 0; run < 2 && status == TSM_OK; run++) {
            tsm_free(output.data);
            output.data = NULL;
            status = tsm_session_run(session, &input, 1, &output, 1, NULL);
        }
        tsm_session_close(session);
        tsm_model_close(model);
        line[0] = '!';
        CHECK(count.live == (status == TSM_OK));
        if (status != TSM_OK) continue;
        const tsm_tensor *parts = output.data;
        REQUIRE(output.kind == TSM_SEQUENCE && output.part_count == 3);
        CHECK(spells(&parts[0], 0, "one two") && spells(&parts[0], 1, "") &&
              spells(&parts[1], 0, " end"));
        CHECK(spells(&parts[2], 1, "two") && spells(&parts[2], 3, "end") &&
              spells(&parts[2], 5, ""));
        tsm_free(output.data);
    }
    CHECK(status == TSM_OK);
}

/* Doubles the length of `x` until it holds 16 numbers, and gives each iteration's sum. */
static tsm_model *make_grower(void) {
    tsm_builder *builder, *body;
    float sixteen = 16;
    tsm_tensor bound = {"bound", TSM_FLOAT32, .data = &sixteen};
    tsm_tensor_info x = {"x", TSM_FLOAT32, 1, (int64_t[]){1}};
    tsm_tensor_info parameters[] = {
        {"i", TSM_INT64}, {"goes_on", TSM_BOOL}, {"state", TSM_FLOAT32, 1, (int64_t[]){-1}}};
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_input(builder, &x, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_initializer(builder, &bound, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_subgraph(builder, &body, NULL) == TSM_OK);
    for (int i = 0; i < 3; i++)
        REQUIRE(tsm_builder_add_input(body, &parameters[i], NULL, NULL) == TSM_OK);
    const char *longer, *halves[] = {"state", "state"};
    tsm_attribute axis = {"axis", TSM_ATTRIBUTE_INTEGER, .integer = 0};
    tsm_node_info concat = {"Concat", halves, 2, &axis, 1};
    REQUIRE(tsm_builder_add_node(body, &concat, &longer, NULL) == TSM_OK);
    const char *sum = add_node(body, "ReduceSum", longer, NULL);
    const char *results[] = {add_node(body, "Less", sum, "bound"), longer, sum};
    for (int i = 0; i < 3; i++) REQUIRE(tsm_builder_add_output(body, results[i], NULL, NULL) == 0);
    const char *outputs[2], *inputs[] = {"", "", "x"};
    tsm_attribute attribute = {"body", TSM_ATTRIBUTE_GRAPH, .graph = body};
    tsm_node_info loop = {"Loop", inputs, 3, &attribute, 1, .output_count = 2};
    REQUIRE(tsm_builder_add_node(builder, &loop, outputs, NULL) == TSM_OK);
    return model_of(builder, outputs[1]);
}

static void a_growing_loop_survives_each_allocation_failing(void) {
    tsm_model *model = make_grower();
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int64_t allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        counter count = {allowed};
        tsm_allocator allocator = counting_allocator(&count);
        tsm_options options = TSM_OPTIONS_INIT;
        options.allocator = &allocator;
        float one = 1, sums[4] = {0};
        tsm_tensor input = {NULL, TSM_FLOAT32, 1, {1}, &one};
        tsm_tensor output = {NULL, TSM_FLOAT32, 2, {4, 1}, sums};
        tsm_session *session;
        status = tsm_session_create(model, &options, &session, NULL);
        for (int run = 0; run < 2 && status == TSM_OK; run++)
            status = tsm_session_run(session, &input, 1, &output, 1, NULL);
        tsm_session_close(session);
        CHECK(count.live == 0);
        if (status == TSM_OK) CHECK(sums[0] == 2 && sums[1] == 4 && sums[2] == 8 && sums[3] == 16);
    }
    CHECK(status == TSM_OK);
    tsm_model_close(model);
}

static tsm_model *make_endless_doubler(void) {
    tsm_builder *builder, *body;
    tsm_tensor_info x = {"x", TSM_FLOAT32};
    tsm_tensor_info parameters[] = {
        {"i", TSM_INT64}, {"goes_on", TSM_BOOL}, {"state", TSM_FLOAT32}};
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_input(builder, &x, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_subgraph(builder, &body, NULL) == TSM_OK);
    for (int i = 0; i < 3; i++)
        REQUIRE(tsm_builder_add_input(body, &parameters[i], NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_output(body, "goes_on", NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_output(body, add_node(body, "Add", "state", "state"), NULL, NULL) ==
            TSM_OK);
    const char *last, *inputs[] = {"", "", "x"};
    tsm_attribute attribute = {"body", TSM_ATTRIBUTE_GRAPH, .graph = body};
    tsm_node_info loop = {"Loop", inputs, 3, &attribute, 1};
    REQUIRE(tsm_builder_add_node(builder, &loop, &last, NULL) == TSM_OK);
    return model_of(builder, last);
}

static int cancel_session(void *context) {
    tsm_session_cancel(*(tsm_session **)context);
    return 0;
}

static void a_cancelled_run_updates_nothing(void) {
    tsm_model *model = make_endless_doubler();
    tsm_session *session;
    tsm_options options = TSM_OPTIONS_INIT;
    options.watcher = (tsm_watcher){cancel_session, (void *)&session};
    REQUIRE(tsm_session_create(model, &options, &session, NULL) == TSM_OK);
    float x = 1;
    tsm_tensor both = {NULL, TSM_FLOAT32, .data = &x}, output = both;
    CHECK(tsm_session_run(session, &both, 1, &output, 1, NULL) == TSM_CANCELLED);
    CHECK(x == 1);
    tsm_session_close(session);
    tsm_model_close(model);
}

int main(void) {
    RUN(an_output_is_one_block_that_outlives_everything);
    RUN(a_growing_loop_survives_each_allocation_failing);
    RUN(a_cancelled_run_updates_nothing);
    return finish();
}
