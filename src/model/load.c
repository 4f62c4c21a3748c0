/* Loads a model from a file or from bytes, and opens the files of its external data.
 *
 * A model may be untrusted, so it can name only files in or below its own folder. Links are
 * followed and must end there too, or beside the file that the model's own path leads to: a
 * download cache keeps the real files together in one place, and a folder of links to them in
 * another. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "model/reader.h"

/* On failure the reader's error says why. */
static const tsm_file *open_file(tsm_reader *reader, const char *path) {
    tsm_model *model = reader->model;
    TSM_APPEND(reader->arena, &model->files, NULL); /* First, so that the file is never unowned. */
    tsm_file **file = &model->files.items[model->files.count - 1];
    if (tsm_file_open(path, &reader->arena->allocator, file, &reader->error) != TSM_OK) {
        *file = NULL;
        longjmp(reader->escape, 1);
    }
    return *file;
}

/* ---- External data ---- */

static bool names_outside(const char *location) {
    if (*location == '/') return true;
    for (const char *part = location; *part; part += strspn(part, "/\\")) {
        size_t length = strcspn(part, "/\\");
        if (length == 2 && part[0] == '.' && part[1] == '.') return true;
        part += length;
    }
    return false;
}

/* The path of `name` in the folder that holds `path`. */
static const char *beside(tsm_reader *reader, const char *path, const char *name) {
    const char *slash = strrchr(path, '/');
    size_t folder_length = slash ? (size_t)(slash - path) + 1 : 0, name_size = strlen(name) + 1;
    char *joined = tsm_arena_allocate(reader->arena, folder_length + name_size);
    memcpy(joined, path, folder_length);
    memcpy(joined + folder_length, name, name_size);
    return joined;
}

static bool is_below(const char *real_path, const char *folder) {
    char real_folder[PATH_MAX];
    if (!realpath(folder, real_folder)) return false;
    size_t length = strcmp(real_folder, "/") == 0 ? 0 : strlen(real_folder);
    return strncmp(real_path, real_folder, length) == 0 && real_path[length] == '/';
}

static bool is_with_model(tsm_reader *reader, const char *real_path) {
    char real_model[PATH_MAX];
    if (is_below(real_path, beside(reader, reader->file->path, "."))) return true;
    return realpath(reader->file->path, real_model) &&
           is_below(real_path, beside(reader, real_model, "."));
}

static const tsm_file *open_location(tsm_reader *reader, const char *name, const char *location) {
    const char *path = beside(reader, reader->file->path, location);
    char real_path[PATH_MAX];
    struct stat status;
    bool escapes = names_outside(location);
    if (!escapes && (!realpath(path, real_path) || stat(real_path, &status) != 0)) {
        tsm_reject(reader, TSM_IO, "tensor \"%s\" has its external data in \"%s\", which %s", name,
                   path, errno == ENOENT ? "does not exist" : "cannot be reached");
    }
    if (escapes || !S_ISREG(status.st_mode) || !is_with_model(reader, real_path)) {
        tsm_reject(reader, TSM_INVALID_MODEL,
                   "tensor \"%s\" has its external data in \"%s\", which is not a file inside the "
                   "model's folder",
                   name, location);
    }
    const char *key = tsm_arena_string(reader->arena, real_path, strlen(real_path));
    tsm_table_entry *entry =
        tsm_table_insert(&reader->files_by_real_path, reader->arena, key, strlen(key));
    if (!entry->value) entry->value = (void *)open_file(reader, real_path);
    return entry->value;
}

const tsm_file *tsm_open_external(tsm_reader *reader, const char *name, const char *location) {
    if (!reader->file) {
        tsm_reject(
            reader, TSM_INVALID_ARGUMENT,
            "tensor \"%s\" has its external data in \"%s\", but a model given as bytes has no "
            "folder to look in; open the model by its path",
            name, location);
    }
    tsm_table_entry *entry =
        tsm_table_insert(&reader->files_by_location, reader->arena, location, strlen(location));
    if (!entry->value) entry->value = (void *)open_location(reader, name, location);
    return entry->value;
}

/* ---- The model itself ---- */

static void read_file(tsm_reader *reader, const char *path) {
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        tsm_reject(reader, TSM_IO, "\"%s\" is a directory; name the .onnx file itself", path);
    }
    reader->file = open_file(reader, path);
    reader->contents = (tsm_span){(const char *)reader->file->data, reader->file->size};
    tsm_read_model(reader);
    for (int i = 0; i < reader->model->files.count; i++) {
        const tsm_file *file = reader->model->files.items[i];
        if (tsm_file_check(file, &reader->error) != TSM_OK) longjmp(reader->escape, 1);
        tsm_file_drop_pages(file, file->data, file->size);
    }
}

static void read_bytes(tsm_reader *reader, tsm_span bytes) {
    reader->contents =
        (tsm_span){tsm_arena_copy(reader->arena, bytes.data, bytes.size), bytes.size};
    tsm_read_model(reader);
}

static bool try_reading(tsm_reader *reader, const char *path, tsm_span bytes) {
    if (setjmp(reader->escape)) return false;
    if (path) {
        read_file(reader, path);
    } else {
        read_bytes(reader, bytes);
    }
    return true;
}

static tsm_status explain_failure(const tsm_reader *reader, const char *path, tsm_error *error) {
    tsm_status status = reader->error.status;
    if (status == TSM_OK || status == TSM_OUT_OF_MEMORY) return tsm_out_of_memory(error);
    if (path && !reader->file) return tsm_report(error, status, "%s", reader->error.message);
    const char *foreign = tsm_identify_foreign(reader->contents);
    if (foreign) status = TSM_INVALID_MODEL;
    if (path) {
        tsm_report(error, status, "cannot load \"%s\": ", path);
    } else {
        tsm_report(error, status, "cannot load the model: ");
    }
    if (foreign) {
        tsm_report_more(error, "it is not an ONNX model but %s", foreign);
    } else {
        tsm_report_more(error, "%s", reader->error.message);
    }
    return status;
}

/* From `path` or, if that is NULL, from `bytes`. */
static tsm_status load(const char *path, tsm_span bytes, const tsm_allocator *allocator,
                       tsm_model **result, tsm_error *error) {
    tsm_model *model = tsm_model_create(allocator);
    if (!model) return tsm_out_of_memory(error);
    tsm_reader reader = {.model = model, .arena = &model->arena};
    model->arena.escape = &reader.escape;
    bool succeeded = try_reading(&reader, path, bytes);
    model->arena.escape = NULL;
    if (succeeded) {
        *result = model;
        return TSM_OK;
    }
    tsm_status status = explain_failure(&reader, path, error);
    tsm_model_close(model);
    return status;
}

tsm_status tsm_model_load(const char *path, const tsm_allocator *allocator, tsm_model **model,
                          tsm_error *error) {
    if (model) *model = NULL;
    if (!path || !model) return tsm_report(error, TSM_INVALID_ARGUMENT, "path or model is NULL");
    return load(path, (tsm_span){0}, allocator, model, error);
}

tsm_status tsm_model_parse(const void *bytes, size_t size, const tsm_allocator *allocator,
                           tsm_model **model, tsm_error *error) {
    if (model) *model = NULL;
    if ((!bytes && size) || !model) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "bytes or model is NULL");
    }
    return load(NULL, (tsm_span){bytes, size}, allocator, model, error);
}
