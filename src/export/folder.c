/* Puts an export's files in their folder. A file that an export did not write is never replaced or
 * removed, and a failure before the renaming leaves the disk as it was found. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/replace.h"
#include "export/export.h"

typedef struct {
    const tsm_export_file *file;
    char *path;
    tsm_replacement *replacement; /* NULL for a file that is not in this export. */
} destination;

static bool exists(const char *path) {
    struct stat facts;
    return lstat(path, &facts) == 0;
}

static bool is_marked(const char *path) {
    char start[TSM_ALIGNMENT] = {0};
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return false;
    ssize_t bytes = read(descriptor, start, sizeof start - 1);
    close(descriptor);
    return bytes > 0 && strstr(start, TSM_EXPORT_MARK);
}

static char *join(tsm_arena *arena, const char *folder, const char *name) {
    size_t bytes = strlen(folder) + strlen(name) + 2;
    char *path = tsm_arena_allocate(arena, bytes);
    if (path) snprintf(path, bytes, "%s/%s", folder, name);
    return path;
}

static tsm_status refuse(const char *path, tsm_error *error) {
    return tsm_report(error, TSM_IO,
                      "\"%s\" is in the way, and no export wrote it; move it, or choose another "
                      "folder",
                      path);
}

/* `make` would write over a file named run, and that is an export's only if run.c is there too. */
static tsm_status check_program(tsm_arena *arena, const char *folder, tsm_error *error) {
    char *program = join(arena, folder, "run"), *source = join(arena, folder, "run.c");
    if (!program || !source) return tsm_out_of_memory(error);
    return exists(program) && !exists(source) ? refuse(program, error) : TSM_OK;
}

/* Makes the folders that lead to the last slash of `path`. `*first_made` is where the name of the
 * outermost new one ends, and is left alone if there is none. */
static tsm_status make_folders(char *path, size_t *first_made, tsm_error *error) {
    tsm_status status = TSM_OK;
    for (char *end = path; status == TSM_OK && (end = strchr(end + 1, '/'));) {
        *end = '\0';
        if (mkdir(path, 0777) == 0) {
            if (!*first_made) *first_made = (size_t)(end - path);
        } else if (errno != EEXIST) {
            status = tsm_report_errno(error, "make the folder", path, errno);
        }
        *end = '/';
    }
    return status;
}

static void remove_folders(char *path, size_t first_made) {
    for (char *end; first_made && (end = strrchr(path, '/')) && end >= path + first_made;) {
        *end = '\0';
        rmdir(path);
    }
}

static tsm_status prepare(destination *target, tsm_arena *arena, const char *folder,
                          tsm_error *error) {
    const tsm_export_file *file = target->file;
    target->path = join(arena, folder, file->name);
    if (!target->path) return tsm_out_of_memory(error);
    if (!file->parts.count) return TSM_OK;
    if (exists(target->path) && !is_marked(target->path)) return refuse(target->path, error);
    tsm_status status =
        tsm_replacement_open(target->path, &arena->allocator, &target->replacement, error);
    if (status != TSM_OK) return status;
    for (int i = 0; i < file->parts.count; i++) {
        tsm_export_part part = file->parts.items[i];
        tsm_replacement_write(target->replacement, part.data, part.bytes);
    }
    return tsm_replacement_finish(target->replacement, error);
}

static tsm_status commit(const destination *target, tsm_error *error) {
    if (target->replacement) return tsm_replacement_commit(target->replacement, error);
    if (is_marked(target->path)) unlink(target->path);
    return TSM_OK;
}

tsm_status tsm_write_folder(const char *folder, const tsm_export_files *files, tsm_arena *arena,
                            tsm_error *error) {
    destination *targets = TSM_NEW(arena, destination, files->count);
    char *folders = join(arena, folder, "");
    if (!targets || !folders) return tsm_out_of_memory(error);
    size_t first_made = 0;
    tsm_status status = check_program(arena, folder, error);
    if (status == TSM_OK) status = make_folders(folders, &first_made, error);
    for (int i = 0; i < files->count && status == TSM_OK; i++) {
        targets[i].file = &files->items[i];
        status = prepare(&targets[i], arena, folder, error);
    }
    for (int i = 0; i < files->count && status == TSM_OK; i++) status = commit(&targets[i], error);
    for (int i = 0; i < files->count; i++) tsm_replacement_close(targets[i].replacement);
    if (status != TSM_OK) remove_folders(folders, first_made);
    return status;
}
