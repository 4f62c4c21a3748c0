/* What Python cannot ask of a device: one without float64, and each allocation failing in turn. */
#include "check.h"
#include "counting_allocator.h"
#include "gpu/device.h"

#define COUNT 3000

/* y = w - x[at] + c, where w is a variable that becomes y. */
static tsm_model *make_model(tsm_dtype dtype) {
    static const double zeros[COUNT];
    const int64_t shape[] = {COUNT};
    tsm_builder *builder;
    tsm_model *model;
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    tsm_builder_add_input(builder, &(tsm_tensor_info){"x", dtype, 1, shape}, NULL, NULL);
    tsm_builder_add_input(builder, &(tsm_tensor_info){"at", TSM_INT64, 1, shape}, NULL, NULL);
    tsm_builder_add_initializer(builder, &(tsm_tensor){"w", dtype, 1, {COUNT}, (void *)zeros}, NULL,
                                NULL);
    tsm_builder_add_initializer(builder, &(tsm_tensor){"c", dtype, 1, {COUNT}, (void *)zeros}, NULL,
                                NULL);
    static const char *const nodes[][4] = {
        {"Gather", "x", "at", "picked"}, {"Sub", "w", "picked", "less"}, {"Add", "less", "c", "y"}};
    for (int i = 0; i < TSM_COUNT_OF(nodes); i++) {
        tsm_node_info node = {nodes[i][0], nodes[i] + 1, 2, .outputs = nodes[i] + 3};
        REQUIRE(tsm_builder_add_node(builder, &node, NULL, NULL) == TSM_OK);
    }
    tsm_builder_add_output(builder, "y", NULL, NULL);
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    tsm_builder_close(builder);
    return model;
}

static double x[COUNT], y[COUNT];
static int64_t at[COUNT];

static tsm_status run_twice(tsm_model *model, const tsm_allocator *allocator, tsm_error *error) {
    tsm_options options = {sizeof options, .allocator = allocator, .device = "opencl",
                           .variables = &(tsm_variable){"w", "y"}, .variable_count = 1};
    tsm_tensor inputs[] = {{"x", TSM_FLOAT64, 1, {COUNT}, x}, {"at", TSM_INT64, 1, {COUNT}, at}};
    tsm_session *session;
    tsm_status status = tsm_session_create(model, &options, &session, error);
    for (int run = 0; run < 2 && status == TSM_OK; run++) {
        tsm_tensor output = {"y", TSM_FLOAT64, 1, {COUNT}, y};
        status = tsm_session_run(session, inputs, 2, &output, 1, error);
    }
    tsm_session_close(session);
    return status;
}

static tsm_gpu *gpu;

static void a_missing_float64_is_an_error_that_names_the_node(void) {
    tsm_model *model = make_model(TSM_FLOAT64);
    tsm_error error;
    bool has_float64 = gpu->facts.has_float64;
    gpu->facts.has_float64 = false;
    CHECK(run_twice(model, NULL, &error) == TSM_UNSUPPORTED);
    CHECK_CONTAINS(error.message, "Add node \"y\"");
    CHECK_CONTAINS(error.message, "has no float64");
    gpu->facts.has_float64 = has_float64;
    tsm_model_close(model);
}

static void each_failed_allocation_leaves_nothing_on_the_host_or_the_device(void) {
    tsm_model *model = make_model(TSM_FLOAT64);
    x[0] = 7;
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (long allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        counter count = {allowed};
        tsm_allocator allocator = counting_allocator(&count);
        status = run_twice(model, &allocator, NULL);
        CHECK(count.live == 0 && gpu->held_bytes == 0);
    }
    CHECK(status == TSM_OK && y[0] == -14 && y[COUNT - 1] == -14);
    tsm_model_close(model);
}

int main(void) {
    tsm_error error;
    if (tsm_gpu_open("opencl", &gpu, &error) != TSM_OK) {
        printf("Skipped, since %s.\n", error.message);
        return 77;
    }
    RUN(a_missing_float64_is_an_error_that_names_the_node);
    if (gpu->facts.has_float64)
        RUN(each_failed_allocation_leaves_nothing_on_the_host_or_the_device);
    return finish();
}
