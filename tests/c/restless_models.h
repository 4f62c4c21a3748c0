/* Models whose runs are not one fixed plan: they make strings, change shape, or never end. */
#ifndef TSM_TESTS_RESTLESS_MODELS_H
#define TSM_TESTS_RESTLESS_MODELS_H

#include "check.h"
#include "tensmith.h"

static inline const char *apply(tsm_builder *builder, const char *operator_name, const char *a,
                                const char *b) {
    const char *output, *inputs[] = {a, b};
    tsm_node_info node = {operator_name, inputs, b ? 2 : 1};
    REQUIRE(tsm_builder_add_node(builder, &node, &output, NULL) == TSM_OK);
    return output;
}

static inline tsm_model *model_of(tsm_builder *builder, const char *output) {
    tsm_model *model;
    REQUIRE(tsm_builder_add_output(builder, output, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    tsm_builder_close(builder);
    return model;
}

/* Gives a sequence of the input's text, the model's, and text that one stage makes for the next. */
static inline tsm_model *make_splitter(void) {
    tsm_builder *builder;
    char suffix[] = " end", *suffixes[] = {suffix};
    tsm_tensor_info x = {"x", TSM_STRING, 1, (int64_t[]){2}};
    tsm_tensor stored = {"suffix", TSM_STRING, .data = (void *)suffixes};
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_input(builder, &x, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_initializer(builder, &stored, NULL, NULL) == TSM_OK);
    suffix[1] = '!';
    const char *pieces =
        apply(builder, "StringSplit", apply(builder, "StringConcat", "x", "suffix"), NULL);
    const char *given = apply(builder, "SequenceConstruct", "x", "suffix");
    return model_of(builder, apply(builder, "SequenceInsert", given, pieces));
}

/* Doubles the length of `x` until it holds 16 numbers, and gives each iteration's sum. */
static inline tsm_model *make_grower(void) {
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
    const char *sum = apply(body, "ReduceSum", longer, NULL);
    const char *results[] = {apply(body, "Less", sum, "bound"), longer, sum};
    for (int i = 0; i < 3; i++) REQUIRE(tsm_builder_add_output(body, results[i], NULL, NULL) == 0);
    const char *outputs[2], *inputs[] = {"", "", "x"};
    tsm_attribute attribute = {"body", TSM_ATTRIBUTE_GRAPH, .graph = body};
    tsm_node_info loop = {"Loop", inputs, 3, &attribute, 1, .output_count = 2};
    REQUIRE(tsm_builder_add_node(builder, &loop, outputs, NULL) == TSM_OK);
    return model_of(builder, outputs[1]);
}

/* Doubles `x` for ever. The initializer `kept` is there to be made a variable. */
static inline tsm_model *make_endless_doubler(void) {
    tsm_builder *builder, *body;
    tsm_tensor_info x = {"x", TSM_FLOAT32};
    tsm_tensor_info parameters[] = {
        {"i", TSM_INT64}, {"goes_on", TSM_BOOL}, {"state", TSM_FLOAT32}};
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_input(builder, &x, NULL, NULL) == TSM_OK);
    tsm_tensor kept = {"kept", TSM_FLOAT32, .data = &(float){0}};
    REQUIRE(tsm_builder_add_initializer(builder, &kept, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_subgraph(builder, &body, NULL) == TSM_OK);
    for (int i = 0; i < 3; i++)
        REQUIRE(tsm_builder_add_input(body, &parameters[i], NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_output(body, "goes_on", NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_output(body, apply(body, "Add", "state", "state"), NULL, NULL) ==
            TSM_OK);
    const char *last, *inputs[] = {"", "", "x"};
    tsm_attribute attribute = {"body", TSM_ATTRIBUTE_GRAPH, .graph = body};
    tsm_node_info loop = {"Loop", inputs, 3, &attribute, 1};
    REQUIRE(tsm_builder_add_node(builder, &loop, &last, NULL) == TSM_OK);
    return model_of(builder, last);
}

#endif
