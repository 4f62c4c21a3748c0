/* The digest, the embedded files, and the compiled tier when memory runs out. Python tests the
 * rest. */
#include <math.h>

#include "base/file.h"
#include "base/inflate.h"
#include "codegen/digest.h"
#include "codegen/host.h"
#include "codegen/sources.h"
#include "counting_allocator.h"

static bool has_digest(const char *text, size_t count, const char *expected) {
    return strcmp(tsm_digest_of(text, count).text, expected) == 0;
}

/* NIST's examples, and from Python's hashlib the longest message that fits one block. */
static void digest_gives_the_known_answers(void) {
    static char letters[1000000];
    const char *two_blocks = "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq";
    memset(letters, 'a', sizeof letters);
    CHECK(has_digest("", 0, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"));
    CHECK(has_digest("abc", 3, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"));
    CHECK(has_digest(two_blocks, 56,
                     "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1"));
    CHECK(has_digest(letters, sizeof letters,
                     "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"));
    CHECK(has_digest(letters, 55,
                     "9f4390f8d30c2dd92ec9f095b65e2b9ae9b0a925a5258e241c9f1e910f734318"));
}

/* The build's own streams have codes of their own. These two are from zlib. */
static void stored_blocks_and_fixed_codes_are_inflated(void) {
    char text[400] = "";
    tsm_inflate(text, (const unsigned char *)"\x01\x06\x00\xf9\xff\x73\x74\x6f\x72\x65\x64");
    CHECK(strcmp(text, "stored") == 0);
    tsm_inflate(text, (const unsigned char *)"\x3b\xbc\x32\x31\x69\x14\x12\x0b\x01");
    CHECK(strlen(text) == 302 && strncmp(text, "éab", 4) == 0 && !strncmp(text + 2, text + 4, 298));
}

static void each_embedded_file_is_its_source(void) {
    for (int i = 0; i < tsm_source_count; i++) {
        tsm_text text = tsm_text_make(NULL);
        tsm_append_source_file(&text, i);
        tsm_path path = tsm_join_path(SOURCE_FOLDER, tsm_sources[i].path);
        tsm_file *file;
        REQUIRE(tsm_file_open(path.text, NULL, &file, NULL) == TSM_OK);
        CHECK(text.length == file->size && memcmp(text.data, file->data, file->size) == 0);
        tsm_file_close(file);
        tsm_free(text.data);
    }
}

enum { ROWS = 3, COLUMNS = 40 };

static tsm_model *softmax_model(void) {
    tsm_builder *builder;
    tsm_model *model;
    const char *x, *y;
    tsm_tensor_info input = {"x", TSM_FLOAT32, 2, (int64_t[]){ROWS, COLUMNS}};
    REQUIRE(tsm_builder_create(0, NULL, &builder, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_input(builder, &input, &x, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_node(builder, &(tsm_node_info){"Softmax", &x, 1}, &y, NULL) == TSM_OK);
    REQUIRE(tsm_builder_add_output(builder, y, NULL, NULL) == TSM_OK);
    REQUIRE(tsm_builder_finish(builder, &model, NULL) == TSM_OK);
    tsm_builder_close(builder);
    return model;
}

static tsm_status run_on_zeros(tsm_session *session) {
    float x[ROWS * COLUMNS] = {0}, y[ROWS * COLUMNS] = {0};
    tsm_tensor input = {NULL, TSM_FLOAT32, 2, {ROWS, COLUMNS}, x}, output = input;
    output.data = y;
    tsm_status status = tsm_session_run(session, &input, 1, &output, 1, NULL);
    if (status == TSM_OK) CHECK(fabsf(y[ROWS * COLUMNS - 1] * COLUMNS - 1) < 1e-6F);
    return status;
}

static void any_allocation_may_fail(void) {
    tsm_model *model = softmax_model();
    for (int64_t allowed = 0, spare = -1; spare < 0; allowed++) {
        counter count = {allowed, 0};
        tsm_allocator allocator = counting_allocator(&count);
        tsm_options options = {sizeof options, .compile = TSM_COMPILE_ALWAYS,
                               .allocator = &allocator};
        tsm_session *session;
        tsm_status status = tsm_session_create(model, &options, &session, NULL);
        if (status == TSM_OK) status = run_on_zeros(session);
        CHECK(status == TSM_OK || status == TSM_OUT_OF_MEMORY);
        spare = count.allowed;
        count.allowed = INT64_MAX;
        if (session) {
            tsm_statistics statistics = {sizeof statistics};
            CHECK(run_on_zeros(session) == TSM_OK);
            tsm_session_statistics(session, &statistics);
            CHECK(statistics.loops_compiled == 1);
        }
        tsm_session_close(session);
        CHECK(count.live == 0);
    }
    tsm_model_close(model);
}

int main(void) {
    setenv("TENSMITH_CACHE_DIR", "cache", 0); /* Even without CTest, never the user's. */
    RUN(digest_gives_the_known_answers);
    RUN(stored_blocks_and_fixed_codes_are_inflated);
    RUN(each_embedded_file_is_its_source);
    RUN(any_allocation_may_fail);
    return finish();
}
