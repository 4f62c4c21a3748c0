/* What a session costs its process over a long life: memory, descriptors, mappings and CPU. */
#include <dirent.h>
#include <malloc.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "scratch_folder.h"
#include "served_model.h"

typedef struct {
    int64_t blocks, heap_bytes;
    int descriptors, mapped_files;
} footprint;

static counter count = {INT64_MAX};
static const tsm_allocator counted = {counted_allocate, counted_release, &count};

static footprint measure(void) {
    footprint now = {count.live};
#if defined(__GLIBC__) && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 233
    struct mallinfo2 heap = mallinfo2();
    now.heap_bytes = (int64_t)(heap.uordblks + heap.hblkhd);
#endif
    DIR *descriptors = opendir("/proc/self/fd");
    FILE *mappings = fopen("/proc/self/maps", "r");
    REQUIRE(descriptors && mappings);
    while (readdir(descriptors)) now.descriptors++;
    for (char line[512]; fgets(line, sizeof line, mappings);) {
        now.mapped_files += strchr(line, '/') != NULL;
    }
    closedir(descriptors);
    fclose(mappings);
    return now;
}

/* malloc counts the few blocks that it keeps at hand as being in use. */
static void check_no_growth(footprint before, int64_t slack_bytes) {
    footprint after = measure();
    CHECK(after.blocks <= before.blocks);
    CHECK(after.heap_bytes <= before.heap_bytes + slack_bytes);
    CHECK(after.descriptors == before.descriptors && after.mapped_files == before.mapped_files);
}

/* ASan has a heap of its own, and finds a leak in fewer runs. */
static void memory_is_flat_over_100000_runs(void) {
    tsm_session *session;
    REQUIRE(open_session(&counted, 4, 0, &session) == TSM_OK);
    footprint early = {0};
    int runs = measure().heap_bytes ? 100000 : 15000;
    for (int i = 0; i <= runs; i++) {
        tsm_tensor x = {NULL, TSM_FLOAT32, 2, {1 + i / 1000 % 5, WIDTH}, inputs};
        tsm_tensor outputs[2] = {{0}};
        REQUIRE(tsm_session_run(session, &x, 1, outputs, 2, NULL) == TSM_OK);
        tsm_free(outputs[0].data);
        tsm_free(outputs[1].data);
        if (i == 10000) early = measure();
    }
    check_no_growth(early, 32 << 10);
    CHECK(statistics_of(session).plans_built == 2 * ((uint64_t)runs / 1000 + 1));
    tsm_session_close(session);
}

/* Some of them load machine code, and some fail. */
static void memory_is_flat_over_1000_opens(void) {
    REQUIRE(tsm_model_save(model, in_scratch("model.onnx"), 1, NULL) == TSM_OK);
    footprint early = {0};
    for (int i = 0; i <= 1100; i++) {
        tsm_options options = {sizeof options, .allocator = &counted,
                               .compile = i % 50 ? TSM_COMPILE_AUTO : TSM_COMPILE_ALWAYS};
        tsm_session *session;
        CHECK(tsm_session_open(in_scratch("model.onnx.data"), &options, &session, NULL) != TSM_OK);
        REQUIRE(tsm_session_open(in_scratch("model.onnx"), &options, &session, NULL) == TSM_OK);
        CHECK(gives_the_curve(session, 2));
        tsm_session_close(session);
        if (i == 100) early = measure();
    }
    check_no_growth(early, 12 << 10);
}

/* Whether the process spent a tenth of a second without computing, and without waking to poll. */
static bool sleeps_soundly(void) {
    struct rusage before, after;
    clock_t start = clock();
    getrusage(RUSAGE_SELF, &before);
    usleep(100000);
    getrusage(RUSAGE_SELF, &after);
    return clock() - start < CLOCKS_PER_SEC / 1000 && after.ru_nvcsw - before.ru_nvcsw <= 1;
}

static void an_idle_session_uses_no_cpu(void) {
    tsm_options options = {sizeof options, .threads = 4};
    tsm_session *session;
    REQUIRE(tsm_session_create(model, &options, &session, NULL) == TSM_OK);
    for (int i = 0; i < 100000 && !statistics_of(session).compiler_starts; i++) {
        CHECK(gives_the_curve(session, MOST_ROWS));
        if (statistics_of(session).loops_compiled) break;
    }
    CHECK(run(session, MOST_ROWS, 1) == TSM_OK);
    /* The pool and the compiler have a minute to settle, since the machine may be busy. */
    bool is_idle = false;
    for (int i = 0; i < 600 && !is_idle; i++) is_idle = sleeps_soundly();
    CHECK(is_idle && statistics_of(session).loops_compiled);
    tsm_session_close(session);
}

int main(void) {
    make_scratch();
    build_model();
    RUN(memory_is_flat_over_100000_runs);
    RUN(memory_is_flat_over_1000_opens);
    RUN(an_idle_session_uses_no_cpu);
    tsm_model_close(model);
    remove_scratch();
    return finish();
}
