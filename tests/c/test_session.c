/* A session's use of memory and its checks of tensors, through the public API alone. */
#include <unistd.h>

#include "served_model.h"

static void warm_run_allocates_only_its_output(void) {
    counter count = {INT64_MAX, 0};
    tsm_allocator allocator = counting_allocator(&count);
    tsm_session *session;
    REQUIRE(open_session(&allocator, 0, 1, &session) == TSM_OK);
    CHECK(run(session, 50, 1) == TSM_OK);
    count.allowed = 1;
    CHECK(run(session, 50, 1) == TSM_OK);
    CHECK(count.allowed == 0);
    tsm_session_close(session);
    CHECK(count.live == 0);
}

static void memory_is_flat_over_many_shapes(void) {
    counter count = {INT64_MAX, 0};
    tsm_allocator allocator = counting_allocator(&count);
    tsm_session *session;
    REQUIRE(open_session(&allocator, 8, 0, &session) == TSM_OK);
    int64_t early = 0;
    for (int rows = MOST_ROWS; rows > 0; rows--) {
        tsm_tensor x = {NULL, TSM_FLOAT32, 2, {rows, WIDTH}, inputs}, y = {0};
        REQUIRE(tsm_session_run(session, &x, 1, &y, 1, NULL) == TSM_OK);
        tsm_free(y.data);
        if (rows == MOST_ROWS - 20) early = count.live;
    }
    tsm_statistics statistics = statistics_of(session);
    CHECK(count.live <= early);
    CHECK(statistics.plans_built == MOST_ROWS && statistics.plans_cached == 8);
    CHECK(statistics.weights_packed == 1);
    tsm_session_close(session);
}

static void any_allocation_may_fail(void) {
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int64_t allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        counter count = {allowed, 0};
        tsm_allocator allocator = counting_allocator(&count);
        tsm_session *session;
        status = open_session(&allocator, 0, 1, &session);
        if (status == TSM_OK) {
            status = run(session, 9, 2);
            count.allowed = INT64_MAX;
            CHECK(state_was_updated(session, status == TSM_OK));
            CHECK(run(session, 9, 2) == TSM_OK);
        }
        tsm_session_close(session);
        CHECK(count.live == 0);
    }
    CHECK(status == TSM_OK);
}

static void a_background_compile_waits_for_memory(void) {
    static float curve[MOST_ROWS][WIDTH];
    tsm_tensor x = {NULL, TSM_FLOAT32, 2, {MOST_ROWS, WIDTH}, inputs};
    tsm_tensor y = {"curve", TSM_FLOAT32, 2, {MOST_ROWS, WIDTH}, curve};
    counter count = {INT64_MAX, 0};
    tsm_allocator allocator = counting_allocator(&count);
    tsm_options options = {sizeof options, .threads = 1, .allocator = &allocator};
    tsm_session *session;
    REQUIRE(tsm_session_create(model, &options, &session, NULL) == TSM_OK);
    REQUIRE(tsm_session_run(session, &x, 1, &y, 1, NULL) == TSM_OK);
    count.allowed = 12; /* Enough to start its thread. */
    while (count.allowed >= 0) REQUIRE(tsm_session_run(session, &x, 1, &y, 1, NULL) == TSM_OK);
    count.allowed = INT64_MAX;
    while (!statistics_of(session).loops_compiled) {
        CHECK(gives_the_curve(session, MOST_ROWS));
        if (statistics_of(session).compiler_starts) usleep(20000);
    }
    tsm_session_close(session);
    CHECK(count.live == 0);
}

static void malformed_tensors_are_refused(void) {
    const struct {
        tsm_tensor x;
        const char *message;
    } cases[] = {
        {{"x", TSM_FLOAT32, 2, {INT64_MAX / 2, WIDTH}, inputs}, "impossible shape"},
        {{"x", TSM_FLOAT32, 2, {-1, WIDTH}, inputs}, "impossible shape"},
        {{"x", TSM_FLOAT32, TSM_MAX_RANK + 1, {1, WIDTH}, inputs}, "impossible shape"},
        {{"x", (tsm_dtype)14, 2, {1, WIDTH}, inputs}, "complex64"},
        {{"x", TSM_FLOAT32, 2, {1, WIDTH}, NULL}, "no data"},
        {{"x", TSM_FLOAT32, 2, {1, WIDTH}, (char *)inputs + 1}, "not aligned"},
        {{"x", TSM_INT32, 2, {1, 5}, inputs}, "is int32[1, 5], but the model takes float32["},
        {{"product", TSM_FLOAT32, 2, {1, WIDTH}, inputs}, "the model's inputs are \"x\""},
    };
    tsm_session *session;
    REQUIRE(open_session(NULL, 0, 0, &session) == TSM_OK);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        tsm_tensor y = {0};
        tsm_error error;
        REQUIRE(tsm_session_run(session, &cases[i].x, 1, &y, 1, &error) == TSM_INVALID_INPUT);
        CHECK_CONTAINS(error.message, cases[i].message);
    }
    CHECK(run(session, 1, 2) == TSM_OK);
    tsm_session_close(session);
}

/* The blocks that a session holds after a run that needs a large workspace. */
static int64_t blocks_kept(size_t kept_workspace_bytes) {
    counter count = {INT64_MAX};
    tsm_allocator allocator = counting_allocator(&count);
    tsm_options options = TSM_OPTIONS_INIT;
    options.allocator = &allocator;
    options.compile = TSM_COMPILE_NEVER;
    options.kept_workspace_bytes = kept_workspace_bytes;
    tsm_session *session;
    REQUIRE(tsm_session_create(model, &options, &session, NULL) == TSM_OK);
    for (int i = 0; i < 2; i++) CHECK(run(session, MOST_ROWS, 2) == TSM_OK);
    int64_t kept = count.live;
    tsm_session_close(session);
    CHECK(count.live == 0);
    return kept;
}

static void large_workspace_is_given_up(void) {
    CHECK(blocks_kept(1024) == blocks_kept(0) - 1);
    CHECK(blocks_kept(SIZE_MAX) == blocks_kept(0));
}

int main(void) {
    alarm(600);                               /* Waiting in vain becomes a failure. */
    setenv("TENSMITH_CACHE_DIR", "cache", 0); /* Even without CTest, never the user's. */
    build_model();
    RUN(warm_run_allocates_only_its_output);
    RUN(memory_is_flat_over_many_shapes);
    RUN(large_workspace_is_given_up);
    RUN(any_allocation_may_fail);
    RUN(a_background_compile_waits_for_memory);
    RUN(malformed_tensors_are_refused);
    tsm_model_close(model);
    return finish();
}
