/* A session's use of memory and of threads, through the public API alone. */
#include <math.h>
#include <pthread.h>

#include "counting_allocator.h"

enum { WIDTH = 24, MOST_ROWS = 2000 };

static float weights[WIDTH][WIDTH], inputs[MOST_ROWS][WIDTH];
static tsm_model *model;

static void add_node(tsm_builder *builder, const char *operator_name, const char *a, const char *b,
                     const char *result) {
    const char *operands[] = {a, b};
    tsm_node_info node = {operator_name, operands, b ? 2 : 1, .outputs = &result,
                          .output_count = 1};
    REQUIRE(tsm_builder_add_node(builder, &node, NULL, NULL) == TSM_OK);
}

/* y = relu(x . |weights|), with a computed constant; where = nonzero(y), which makes a stage; and
 * next = state + weights, for a variable. */
static void build_model(void) {
    uint64_t seed = 1;
    for (int i = 0; i < MOST_ROWS * WIDTH; i++) {
        inputs[i / WIDTH][i % WIDTH] = (float)random_between(&seed, -3, 3);
        weights[i / WIDTH % WIDTH][i % WIDTH] = (float)random_between(&seed, -3, 3);
    }
    tsm_builder *builder;
    tsm_tensor_info x = {"x", TSM_FLOAT32, 2, (int64_t[]){-1, WIDTH}};
    tsm_tensor stored = {"weights", TSM_FLOAT32, 2, {WIDTH, WIDTH}, weights};
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_input(builder, &x, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_initializer(builder, &stored, NULL, NULL) == TSM_OK);
    stored.name = "state";
    REQUIRE(tsm_builder_add_initializer(builder, &stored, NULL, NULL) == TSM_OK);
    add_node(builder, "Abs", "weights", NULL, "magnitudes");
    add_node(builder, "MatMul", "x", "magnitudes", "product");
    add_node(builder, "Relu", "product", NULL, "y");
    add_node(builder, "NonZero", "y", NULL, "where");
    add_node(builder, "Add", "state", "weights", "next");
    REQUIRE(tsm_builder_add_output(builder, "y", NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_output(builder, "where", NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    tsm_builder_close(builder);
}

static bool is_right(const tsm_tensor *outputs, size_t output_count, int rows) {
    int64_t positive = 0;
    for (int i = 0; i < rows * WIDTH; i++) {
        float sum = 0;
        for (int k = 0; k < WIDTH; k++) sum += inputs[i / WIDTH][k] * fabsf(weights[k][i % WIDTH]);
        positive += sum > 0;
        if (((const float *)outputs[0].data)[i] != fmaxf(sum, 0)) return false;
    }
    return output_count == 1 || outputs[1].shape[1] == positive;
}

/* A wrong result is TSM_INVALID_MODEL. */
static tsm_status run(tsm_session *session, int rows, size_t output_count) {
    tsm_tensor x = {NULL, TSM_FLOAT32, 2, {rows, WIDTH}, inputs}, outputs[2] = {{0}};
    tsm_status status = tsm_session_run(session, &x, 1, outputs, output_count, NULL);
    if (status != TSM_OK) return outputs[0].data || outputs[1].data ? TSM_INVALID_MODEL : status;
    if (!is_right(outputs, output_count, rows)) status = TSM_INVALID_MODEL;
    tsm_free(outputs[0].data);
    tsm_free(outputs[1].data);
    return status;
}

static tsm_status open_session(const tsm_allocator *allocator, int capacity, size_t variable_count,
                               tsm_session **session) {
    tsm_options options = TSM_OPTIONS_INIT;
    options.allocator = allocator;
    options.compile = TSM_COMPILE_NEVER;
    options.plan_cache_capacity = capacity;
    options.variables = &(tsm_variable){"state", "next"};
    options.variable_count = variable_count;
    return tsm_session_create(model, &options, session, NULL);
}

static bool state_was_updated(tsm_session *session, float times) {
    float state[WIDTH][WIDTH];
    tsm_tensor tensor = {"state", TSM_FLOAT32, 2, {WIDTH, WIDTH}, state};
    REQUIRE(tsm_session_get_variable(session, &tensor, NULL) == TSM_OK);
    for (int i = 0; i < WIDTH * WIDTH; i++) {
        if (state[i / WIDTH][i % WIDTH] != (1 + times) * weights[i / WIDTH][i % WIDTH])
            return false;
    }
    return true;
}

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
    tsm_statistics statistics = {sizeof statistics};
    tsm_session_statistics(session, &statistics);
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

enum { THREADS = 6, RUNS = 60 };

static void *run_many(void *session) {
    static _Atomic uint64_t next_seed;
    uint64_t seed = next_seed++;
    for (int i = 0; i < RUNS; i++) {
        if (run(session, (int)random_between(&seed, 0, 9) * 40, 2) != TSM_OK) return session;
    }
    return NULL;
}

static void threads_share_a_session(void) {
    for (size_t variable_count = 0; variable_count < 2; variable_count++) {
        tsm_session *session;
        REQUIRE(open_session(NULL, 3, variable_count, &session) == TSM_OK);
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++)
            REQUIRE(!pthread_create(&threads[i], NULL, run_many, session));
        for (int i = 0; i < THREADS; i++) {
            void *failure;
            CHECK(!pthread_join(threads[i], &failure) && !failure);
        }
        if (variable_count) CHECK(state_was_updated(session, THREADS * RUNS));
        tsm_session_close(session);
    }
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
    build_model();
    RUN(warm_run_allocates_only_its_output);
    RUN(memory_is_flat_over_many_shapes);
    RUN(large_workspace_is_given_up);
    RUN(any_allocation_may_fail);
    RUN(threads_share_a_session);
    RUN(malformed_tensors_are_refused);
    tsm_model_close(model);
    return finish();
}
