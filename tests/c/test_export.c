/* Exporting under the sanitizers, and with each allocation failing in turn. The exported code
 * itself is built and run by tests/python/test_export.py. */
#include <dirent.h>
#include <unistd.h>

#include "sample_model.h"

static char folder[64];

static tsm_status export_sample(tsm_model *model, const char *target,
                                const tsm_allocator *allocator) {
    tsm_export_options options = TSM_EXPORT_OPTIONS_INIT;
    options.shapes = &(tsm_tensor_info){"batch", .rank = 1, .shape = (int64_t[]){3}};
    options.shape_count = 1;
    options.target = target;
    options.allocator = allocator;
    return tsm_model_export(model, folder, &options, NULL);
}

/* Gives how many files there were, or -1 if there was no folder. */
static int remove_export(void) {
    DIR *listing = opendir(folder);
    if (!listing) return -1;
    int count = 0;
    for (struct dirent *entry; (entry = readdir(listing));) {
        count += unlinkat(dirfd(listing), entry->d_name, 0) == 0;
    }
    closedir(listing);
    REQUIRE(rmdir(folder) == 0);
    return count;
}

static void every_target_writes_the_same_files(void) {
    tsm_model *model = sample_model(NULL, NULL);
    CHECK(export_sample(model, NULL, NULL) == TSM_OK);
    int count = remove_export();
    CHECK(count > 0);
    for (const char **target = (const char *[]){"baseline", "avx2", "avx512", "aarch64", NULL};
         *target; target++) {
        CHECK(export_sample(model, *target, NULL) == TSM_OK);
        CHECK(remove_export() == count);
    }
    tsm_model_close(model);
}

static void running_out_of_memory_leaves_nothing(void) {
    tsm_model *model = sample_model(NULL, NULL);
    tsm_status status = TSM_OUT_OF_MEMORY;
    for (int allowed = 0; status == TSM_OUT_OF_MEMORY; allowed++) {
        counter count = {allowed, 0};
        tsm_allocator allocator = counting_allocator(&count);
        status = export_sample(model, NULL, &allocator);
        CHECK(count.live == 0);
        CHECK((remove_export() > 0) == (status == TSM_OK));
    }
    CHECK(status == TSM_OK);
    tsm_model_close(model);
}

static void bad_arguments_are_errors(void) {
    tsm_model *model = sample_model(NULL, NULL);
    tsm_error error;
    CHECK(tsm_model_export(NULL, folder, NULL, &error) == TSM_INVALID_ARGUMENT);
    CHECK(tsm_model_export(model, NULL, NULL, &error) == TSM_INVALID_ARGUMENT);
    CHECK(tsm_model_export(model, folder, &(tsm_export_options){0}, NULL) == TSM_INVALID_ARGUMENT);
    CHECK(tsm_model_export(model, folder, NULL, &error) == TSM_INVALID_INPUT);
    CHECK_CONTAINS(error.message, "\"batch\"");

    tsm_export_options options = TSM_EXPORT_OPTIONS_INIT;
    options.shape_count = 2;
    CHECK(tsm_model_export(model, folder, &options, &error) == TSM_INVALID_ARGUMENT);
    options.shapes = (tsm_tensor_info[]){{"flag"}, {"flag"}};
    CHECK(tsm_model_export(model, folder, &options, &error) == TSM_INVALID_INPUT);
    CHECK_CONTAINS(error.message, "is given twice");
    CHECK(remove_export() == -1);
    tsm_model_close(model);
}

int main(void) {
    char parent[] = "/tmp/tensmith-test-XXXXXX";
    REQUIRE(mkdtemp(parent));
    snprintf(folder, sizeof folder, "%s/export", parent);
    RUN(every_target_writes_the_same_files);
    RUN(running_out_of_memory_leaves_nothing);
    RUN(bad_arguments_are_errors);
    CHECK(rmdir(parent) == 0);
    return finish();
}
