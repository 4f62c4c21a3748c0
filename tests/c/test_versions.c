/* Each struct that can grow, as a program would pass it that was compiled with an older header or a
 * newer one. The copies are on the heap, so that ASan sees a read past the end of a short one. */
#include "scratch_folder.h"
#include "served_model.h"

enum { NEW_BYTES = 24 };

/* The struct as a header would have it in which it takes `size` bytes. The caller frees it. */
static void *resized(const void *growable, size_t size) {
    size_t own = *(const size_t *)growable;
    size_t *copy = calloc(1, size);
    REQUIRE(copy);
    memcpy(copy, growable, own < size ? own : size);
    *copy = size;
    return copy;
}

typedef tsm_status use(const void *options, tsm_error *error);

/* `first_size` is that of the oldest version that can be used. */
static void check_versions(use *try, const void *options, size_t first_size) {
    size_t own = *(const size_t *)options;
    tsm_error error;
    for (size_t size = first_size; size <= own + NEW_BYTES; size += sizeof size) {
        char *copy = resized(options, size);
        if (!CHECK(try(copy, &error) == TSM_OK)) fprintf(stderr, "%zu: %s\n", size, error.message);
        if (size > own) {
            copy[size - 1] = 1;
            CHECK(try(copy, &error) == TSM_UNSUPPORTED);
            CHECK_CONTAINS(error.message, "newer than this library");
        }
        for (int i = 0; i < 2; i++) {
            *(size_t *)copy = i ? SIZE_MAX / 3 : 0;
            CHECK(try(copy, &error) == TSM_INVALID_ARGUMENT);
            CHECK_CONTAINS(error.message, "_INIT");
        }
        free(copy);
    }
}

static tsm_status open_and_run(const void *options, tsm_error *error) {
    tsm_session *session;
    tsm_status status = tsm_session_create(model, options, &session, error);
    if (status == TSM_OK) CHECK(run(session, 2, 2) == TSM_OK);
    tsm_session_close(session);
    return status;
}

static tsm_status train(const void *options, tsm_error *error) {
    tsm_trainer *trainer;
    tsm_status status = tsm_trainer_create(model, options, &trainer, error);
    if (status != TSM_OK) return status;
    tsm_tensor x = {NULL, TSM_FLOAT32, 2, {2, WIDTH}, inputs}, y = {0};
    CHECK(tsm_trainer_step(trainer, &x, 1, NULL, 0, NULL, NULL) == TSM_OK);
    CHECK(tsm_trainer_evaluate(trainer, &x, 1, &y, 1, NULL) == TSM_OK);
    tsm_free(y.data);
    tsm_trainer_close(trainer);
    return TSM_OK;
}

static const tsm_optimizer sgd = {sizeof sgd, TSM_SGD, .learning_rate = 0.5};

static tsm_status train_in_session(const void *session, tsm_error *error) {
    tsm_trainer_options options = {sizeof options, "loss", &sgd, 1, .session = session};
    return train(&options, error);
}

static tsm_status train_by(const void *optimizer, tsm_error *error) {
    tsm_trainer_options options = {sizeof options, "loss", optimizer, 1};
    return train(&options, error);
}

/* A rank that is alone has everything already. */
static int broadcast(void *context, void *data, size_t bytes, int root) {
    (void)context, (void)data, (void)bytes;
    return root;
}

static int start_sum(void *context, void *data, size_t count, tsm_dtype dtype) {
    (void)context, (void)data, (void)count, (void)dtype;
    return 0;
}

static tsm_status train_among(const void *ranks, tsm_error *error) {
    tsm_trainer_options options = {sizeof options, "loss", &sgd, 1, .collectives = ranks};
    return train(&options, error);
}

static tsm_status export(const void *options, tsm_error *error) {
    tsm_builder *builder;
    tsm_model *tiny;
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(!tsm_builder_add_input(builder, &(tsm_tensor_info){"x", TSM_FLOAT32}, NULL, NULL));
    REQUIRE(tsm_builder_add_output(builder, "x", NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_finish(builder, &tiny, NULL) == TSM_OK);
    tsm_status status = tsm_model_export(tiny, in_scratch("export"), options, error);
    tsm_model_close(tiny);
    tsm_builder_close(builder);
    return status;
}

static void options_of_any_version_are_read(void) {
    check_versions(open_and_run, &(tsm_options)TSM_OPTIONS_INIT, sizeof(size_t));
    check_versions(train_in_session, &(tsm_options)TSM_OPTIONS_INIT, sizeof(size_t));
    check_versions(export, &(tsm_export_options)TSM_EXPORT_OPTIONS_INIT, sizeof(size_t));
    check_versions(train_by, &sgd, offsetof(tsm_optimizer, learning_rate));
    tsm_trainer_options options = {sizeof options, "loss", &sgd, 1};
    check_versions(train, &options, offsetof(tsm_trainer_options, trainable));
    tsm_collectives alone = {sizeof alone, 0, 1, .broadcast = broadcast, .start_sum = start_sum};
    check_versions(train_among, &alone, offsetof(tsm_collectives, advance));
}

static void a_field_counts_only_if_the_caller_has_it(void) {
    tsm_options options = {offsetof(tsm_options, threads), .threads = -1};
    CHECK(open_and_run(&options, NULL) == TSM_OK);
    options.size = offsetof(tsm_options, compile);
    CHECK(open_and_run(&options, NULL) == TSM_INVALID_ARGUMENT);
}

static void only_the_fields_that_both_have_are_written(void) {
    tsm_session *session;
    REQUIRE(open_session(NULL, 0, 0, &session) == TSM_OK);
    CHECK(run(session, 2, 1) == TSM_OK);
    struct {
        tsm_statistics known;
        uint64_t later;
    } counts = {{offsetof(tsm_statistics, plans_cached), .plans_cached = 99}, 99};
    tsm_session_statistics(session, &counts.known);
    CHECK(counts.known.plans_built == 1 && counts.known.plans_cached == 99);
    counts.known.size = sizeof counts;
    tsm_session_statistics(session, &counts.known);
    CHECK(counts.known.size == sizeof counts && counts.known.plans_cached == 1);
    CHECK(counts.later == 99);
    tsm_session_close(session);

    struct {
        tsm_optimizer known;
        double later;
    } optimizer = {{offsetof(tsm_optimizer, beta2), .beta2 = 99}, 99};
    tsm_optimizer_defaults(&optimizer.known, TSM_ADAM);
    CHECK(optimizer.known.beta1 == 0.9 && optimizer.known.beta2 == 99);
    optimizer.known.size = sizeof optimizer;
    tsm_optimizer_defaults(&optimizer.known, TSM_ADAM);
    CHECK(optimizer.known.size == sizeof optimizer && optimizer.known.beta2 == 0.999);
    CHECK(optimizer.later == 99);
}

/* Version 0.1 had these sizes on 64-bit machines, so its last fields must still end there. */
#define END_OF(type, field) (offsetof(type, field) + sizeof((type){0}.field))

static void fields_are_only_appended(void) {
    if (sizeof(void *) != 8) return;
    CHECK(END_OF(tsm_options, kept_workspace_bytes) == 88);
    CHECK(END_OF(tsm_statistics, disk_cache_hits) == 72);
    CHECK(END_OF(tsm_optimizer, initial_squares) == 112);
    CHECK(END_OF(tsm_trainer_options, session) == 136);
    CHECK(END_OF(tsm_collectives, finish) == 64);
    CHECK(END_OF(tsm_export_options, allocator) == 56);
    /* These are passed in arrays, and have no size, so they cannot grow at all. */
    CHECK(sizeof(tsm_tensor) == 168 && sizeof(tsm_tensor_info) == 48 && sizeof(tsm_error) == 2048);
    CHECK(sizeof(tsm_attribute) == 32 && sizeof(tsm_node_info) == 72);
}

/* A field that took the place of padding would not change the size, and an older caller's padding
 * would be read as its value. Only GCC can tell where padding is. */
#if __has_builtin(__builtin_clear_padding)
#define CHECK_ENDS_IN_A_FIELD(type)                        \
    do {                                                   \
        type filled;                                       \
        memset(&filled, 1, sizeof filled);                 \
        __builtin_clear_padding(&filled);                  \
        CHECK(((const char *)&filled)[sizeof filled - 1]); \
    } while (0)
#else
#define CHECK_ENDS_IN_A_FIELD(type)
#endif

static void no_struct_ends_in_padding(void) {
    CHECK_ENDS_IN_A_FIELD(tsm_options);
    CHECK_ENDS_IN_A_FIELD(tsm_statistics);
    CHECK_ENDS_IN_A_FIELD(tsm_optimizer);
    CHECK_ENDS_IN_A_FIELD(tsm_collectives);
    CHECK_ENDS_IN_A_FIELD(tsm_trainer_options);
    CHECK_ENDS_IN_A_FIELD(tsm_collectives);
    CHECK_ENDS_IN_A_FIELD(tsm_export_options);
}

int main(void) {
    make_scratch();
    build_model();
    RUN(options_of_any_version_are_read);
    RUN(a_field_counts_only_if_the_caller_has_it);
    RUN(only_the_fields_that_both_have_are_written);
    RUN(fields_are_only_appended);
    RUN(no_struct_ends_in_padding);
    tsm_model_close(model);
    remove_scratch();
    return finish();
}
