/* Reads whole files. */
#ifndef TSM_BASE_FILE_H
#define TSM_BASE_FILE_H

#include "base/memory.h"

/* A file's contents. A small file or a pipe is read at once. A large one is mapped, so its bytes
 * can change or vanish under us: call tsm_file_check() before and after reading them later. */
typedef struct {
    const char *path;
    const unsigned char *data;
    size_t size;
    int descriptor; /* -1 unless mapped. */
    int64_t modified_nanoseconds;
} tsm_file;

tsm_status tsm_file_open(const char *path, const tsm_allocator *allocator, tsm_file **file,
                         tsm_error *error);
void tsm_file_close(tsm_file *file);

/* TSM_IO if the mapped file was written to since it was opened. Renaming, replacing or deleting it
 * does no harm. `file` may be NULL. */
tsm_status tsm_file_check(const tsm_file *file, tsm_error *error);

/* Says that a range of `file->data` is not needed soon, so that its pages stop counting as this
 * process's memory. They stay readable. `file` may be NULL. */
void tsm_file_drop_pages(const tsm_file *file, const void *start, size_t bytes);

struct stat;
int64_t tsm_modified_nanoseconds(const struct stat *status);

/* TSM_IO, with a message such as `cannot open "model.onnx": Permission denied`. */
tsm_status tsm_report_errno(tsm_error *error, const char *action, const char *path, int number);

#endif
