/* What compiling needs of the system besides a compiler: environment variables, paths, and a
 * private folder to work in. */
#ifndef TSM_CODEGEN_HOST_H
#define TSM_CODEGEN_HOST_H

#include <limits.h>

#include "base/memory.h"

/* A list like `environ`. A background thread reads a copy, since setenv() may move the original. */
typedef char *const *tsm_environment;

tsm_environment tsm_own_environment(void);
tsm_environment tsm_copy_environment(tsm_arena *arena); /* NULL if memory ran out. */

/* NULL if it is unset or empty, or if the process has privileges that its user lacks. */
const char *tsm_find_variable(tsm_environment environment, const char *name);

/* Empty, which names no file, if it would be too long. */
typedef struct {
    char text[PATH_MAX];
} tsm_path;

tsm_path tsm_join_path(const char *folder, const char *name);

/* Both are false, with errno set, on failure. The file is new, and only its owner may use it. */
bool tsm_write_all(int descriptor, const void *bytes, size_t count);
bool tsm_write_file(const char *path, const void *bytes, size_t count);

void tsm_nap(int milliseconds);

/* A work folder is locked for as long as its process lives, so one that is not locked is litter. */
typedef struct {
    tsm_path path;
    int descriptor;
} tsm_work_folder;

/* Also removes the litter in `parent`. False, with errno set, on failure. */
bool tsm_work_folder_open(tsm_work_folder *work, const char *parent);
void tsm_work_folder_remove(const tsm_work_folder *work);
void tsm_remove_litter(const char *parent);

#endif
