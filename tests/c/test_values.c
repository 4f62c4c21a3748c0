/* Who owns strings and containers, whichever allocation fails; and stopping a run. */
#include <string.h>

#include "counting_allocator.h"
#include "restless_models.h"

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
