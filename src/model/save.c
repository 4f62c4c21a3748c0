/* Saves a model to memory or to files. Its weights may still be in mapped files, so those are
 * checked before they are read, and again before the result is given out. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "model/upgrade.h"
#include "model/writer.h"

#define PROTOBUF_LIMIT ((size_t)INT32_MAX)
#define DATA_SUFFIX ".data"

static tsm_status check_files(const tsm_writer *writer, tsm_error *error) {
    tsm_status status = TSM_OK;
    for (int i = 0; i < writer->files.count && status == TSM_OK; i++) {
        status = tsm_file_check(writer->files.items[i], error);
    }
    return status;
}

static tsm_status write_checked(tsm_writer *writer, const tsm_model *model, tsm_error *error) {
    tsm_status status = check_files(writer, error);
    if (status != TSM_OK) return status;
    tsm_write_model(writer, model);
    return check_files(writer, error);
}

static tsm_status measure(tsm_writer *writer, const tsm_model *model, tsm_error *error) {
    if (!tsm_measure_model(writer, model)) return tsm_out_of_memory(error);
    if (writer->model.size <= PROTOBUF_LIMIT) return TSM_OK;
    return tsm_report(error, TSM_UNSUPPORTED,
                      "the model takes %zu bytes, which is past protobuf's limit of 2 GiB%s",
                      writer->model.size, writer->data_location ? "" : "; save it to a file");
}

tsm_status tsm_model_serialize(const tsm_model *model, void **bytes, size_t *size,
                               tsm_error *error) {
    if (bytes) *bytes = NULL;
    if (!model || !bytes || !size) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "model, bytes or size is NULL");
    }
    tsm_writer writer = {.arena = tsm_arena_make(&model->arena.allocator)};
    tsm_model *unified;
    tsm_status status = tsm_unify_opsets(model, &unified, error);
    if (status == TSM_OK) status = measure(&writer, unified, error);
    if (status == TSM_OK) {
        writer.model.memory = tsm_allocate(&model->arena.allocator, writer.model.size);
        status =
            writer.model.memory ? write_checked(&writer, unified, error) : tsm_out_of_memory(error);
    }
    tsm_arena_release(&writer.arena);
    tsm_model_close(unified);
    if (status == TSM_OK) {
        *bytes = writer.model.memory;
    } else {
        tsm_free(writer.model.memory);
    }
    *size = status == TSM_OK ? writer.model.size : 0;
    return status;
}

static const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Decides where the weights go, measures, and opens the files. */
static tsm_status prepare_files(tsm_writer *writer, const tsm_model *model, const char *path,
                                bool external_data, tsm_error *error) {
    char *data_path = tsm_arena_allocate(&writer->arena, strlen(path) + sizeof DATA_SUFFIX);
    if (!data_path || !tsm_measure_model(writer, model)) return tsm_out_of_memory(error);
    memcpy(stpcpy(data_path, path), DATA_SUFFIX, sizeof DATA_SUFFIX);
    tsm_status status = TSM_OK;
    if (external_data || writer->model.size > PROTOBUF_LIMIT) {
        writer->data_location = last_part(data_path);
        status = measure(writer, model, error);
    }
    const tsm_allocator *allocator = &writer->arena.allocator;
    if (status == TSM_OK)
        status = tsm_replacement_open(path, allocator, &writer->model.file, error);
    if (status != TSM_OK || !writer->data.size) return status;
    return tsm_replacement_open(data_path, allocator, &writer->data.file, error);
}

/* Puts a model at `path` that has its weights in the existing file `data_path`. */
static tsm_status save_interim(const tsm_model *model, const char *path, const char *data_path,
                               tsm_error *error) {
    tsm_writer writer = {.data_location = last_part(data_path),
                         .arena = tsm_arena_make(&model->arena.allocator)};
    tsm_status status = measure(&writer, model, error);
    if (status == TSM_OK) {
        status = tsm_replacement_open(path, &writer.arena.allocator, &writer.model.file, error);
    }
    if (status == TSM_OK) status = write_checked(&writer, model, error);
    if (status == TSM_OK) status = tsm_replacement_finish(writer.model.file, error);
    if (status == TSM_OK) status = tsm_replacement_commit(writer.model.file, error);
    tsm_replacement_close(writer.model.file);
    tsm_arena_release(&writer.arena);
    return status;
}

/* Two files cannot be renamed at once, and a crash in between would leave the old model reading the
 * new weights. So the model is first replaced by one that has them under a second name. */
static tsm_status commit_both(const tsm_writer *writer, const tsm_model *model, const char *path,
                              tsm_error *error) {
    char second_name[PATH_MAX];
    bool has_interim =
        access(path, F_OK) == 0 && tsm_replacement_link(writer->data.file, second_name);
    tsm_status status = has_interim ? save_interim(model, path, second_name, error) : TSM_OK;
    bool is_interim_in_place = has_interim && status == TSM_OK;
    if (status == TSM_OK) status = tsm_replacement_commit(writer->data.file, error);
    if (status == TSM_OK) status = tsm_replacement_commit(writer->model.file, error);
    if (has_interim && (status == TSM_OK || !is_interim_in_place)) unlink(second_name);
    return status;
}

tsm_status tsm_model_save(const tsm_model *model, const char *path, int external_data,
                          tsm_error *error) {
    if (!model || !path) return tsm_report(error, TSM_INVALID_ARGUMENT, "model or path is NULL");
    tsm_writer writer = {.arena = tsm_arena_make(&model->arena.allocator)};
    tsm_model *unified;
    tsm_status status = tsm_unify_opsets(model, &unified, error);
    if (status == TSM_OK) status = prepare_files(&writer, unified, path, external_data != 0, error);
    if (status == TSM_OK) status = write_checked(&writer, unified, error);

    /* Neither file is replaced until both are on the disk. */
    tsm_replacement *files[] = {writer.data.file, writer.model.file};
    for (int i = 0; i < TSM_COUNT_OF(files) && status == TSM_OK; i++) {
        if (files[i]) status = tsm_replacement_finish(files[i], error);
    }
    if (status == TSM_OK) {
        status = writer.data.file ? commit_both(&writer, unified, path, error)
                                  : tsm_replacement_commit(writer.model.file, error);
    }
    for (int i = 0; i < TSM_COUNT_OF(files); i++) tsm_replacement_close(files[i]);
    tsm_arena_release(&writer.arena);
    tsm_model_close(unified);
    return status;
}
