#include "base/replace.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"

enum { BUFFER_BYTES = 32 << 10, NAME_ATTEMPTS = 4096 };

struct tsm_replacement {
    const char *path;
    char temporary[PATH_MAX];
    int descriptor;
    int failure; /* An errno. */
    bool has_temporary;
    size_t buffered;
    char buffer[BUFFER_BYTES];
};

static tsm_status report(const tsm_replacement *replacement, tsm_error *error) {
    if (!replacement->failure) return TSM_OK;
    return tsm_report_errno(error, "write", replacement->path, replacement->failure);
}

static void check(tsm_replacement *replacement, int result) {
    if (result < 0 && !replacement->failure) replacement->failure = errno;
}

/* mkstemp() would give the file to its owner alone, whatever the umask says. */
static void create_temporary(tsm_replacement *replacement) {
    const char *slash = strrchr(replacement->path, '/');
    int folder_length = slash ? (int)(slash - replacement->path) + 1 : 0;
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        if (snprintf(replacement->temporary, PATH_MAX, "%.*s.tensmith-%ld-%d.tmp", folder_length,
                     replacement->path, (long)getpid(), attempt) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            break;
        }
        replacement->descriptor =
            open(replacement->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (replacement->descriptor >= 0 || errno != EEXIST) break;
    }
    check(replacement, replacement->descriptor);
    replacement->has_temporary = replacement->descriptor >= 0;
}

tsm_status tsm_replacement_open(const char *path, const tsm_allocator *allocator,
                                tsm_replacement **replacement, tsm_error *error) {
    *replacement = NULL;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        return tsm_report(error, TSM_IO, "cannot write \"%s\": it is %s", path,
                          S_ISDIR(old.st_mode) ? "a directory" : "not a regular file");
    }
    tsm_replacement *made = tsm_allocate_zeroed(allocator, sizeof *made);
    if (!made) return tsm_out_of_memory(error);
    made->path = path;
    made->descriptor = -1;
    create_temporary(made);
    if (made->failure) {
        tsm_status status = report(made, error);
        tsm_replacement_close(made);
        return status;
    }
    if (exists) fchmod(made->descriptor, old.st_mode & 0777); /* Some file systems have no modes. */
    *replacement = made;
    return TSM_OK;
}

static void write_all(tsm_replacement *replacement, const char *bytes, size_t count) {
    while (count && !replacement->failure) {
        ssize_t written = write(replacement->descriptor, bytes, count < 1 << 30 ? count : 1 << 30);
        if (written < 0) {
            if (errno != EINTR) replacement->failure = errno;
            continue;
        }
        bytes += written;
        count -= (size_t)written;
    }
}

static void flush(tsm_replacement *replacement) {
    write_all(replacement, replacement->buffer, replacement->buffered);
    replacement->buffered = 0;
}

void tsm_replacement_write(tsm_replacement *replacement, const void *bytes, size_t count) {
    if (count > BUFFER_BYTES - replacement->buffered) flush(replacement);
    if (count > BUFFER_BYTES) {
        write_all(replacement, bytes, count);
    } else if (count) {
        memcpy(replacement->buffer + replacement->buffered, bytes, count);
        replacement->buffered += count;
    }
}

tsm_status tsm_replacement_finish(tsm_replacement *replacement, tsm_error *error) {
    flush(replacement);
    check(replacement, fsync(replacement->descriptor));
    check(replacement, close(replacement->descriptor));
    replacement->descriptor = -1;
    return report(replacement, error);
}

tsm_status tsm_replacement_commit(tsm_replacement *replacement, tsm_error *error) {
    if (!replacement->failure)
        check(replacement, rename(replacement->temporary, replacement->path));
    replacement->has_temporary = replacement->failure != 0;
    return report(replacement, error);
}

bool tsm_replacement_link(const tsm_replacement *replacement, char *name) {
    for (int attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
        if (snprintf(name, PATH_MAX, "%s.%d", replacement->path, attempt) >= PATH_MAX) break;
        if (link(replacement->temporary, name) == 0) return true;
        if (errno != EEXIST) break;
    }
    return false;
}

void tsm_replacement_close(tsm_replacement *replacement) {
    if (!replacement) return;
    if (replacement->descriptor >= 0) close(replacement->descriptor);
    if (replacement->has_temporary) unlink(replacement->temporary);
    tsm_free(replacement);
}
