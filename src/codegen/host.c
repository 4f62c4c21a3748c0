#include "codegen/host.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifndef __linux__
extern char **environ;
#endif

#define WORK_PREFIX "tensmith-work-"
#define WORK_TEMPLATE WORK_PREFIX "XXXXXX"

tsm_environment tsm_own_environment(void) {
    static char *const empty[] = {NULL};
    return environ ? environ : empty;
}

tsm_environment tsm_copy_environment(tsm_arena *arena) {
    tsm_environment original = tsm_own_environment();
    size_t count = 0;
    while (original[count]) count++;
    char **copy = TSM_NEW(arena, char *, count + 1);
    for (size_t i = 0; copy && i < count; i++) {
        copy[i] = tsm_arena_string(arena, original[i], strlen(original[i]));
        if (!copy[i]) return NULL;
    }
    return copy;
}

const char *tsm_find_variable(tsm_environment environment, const char *name) {
    if (getuid() != geteuid() || getgid() != getegid()) return NULL;
    size_t length = strlen(name);
    for (; *environment; environment++) {
        const char *entry = *environment;
        if (strncmp(entry, name, length) != 0 || entry[length] != '=') continue;
        return entry[length + 1] ? entry + length + 1 : NULL;
    }
    return NULL;
}

tsm_path tsm_join_path(const char *folder, const char *name) {
    tsm_path path;
    int length = snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    if (!folder[0] || length < 0 || (size_t)length >= sizeof path.text) path.text[0] = '\0';
    return path;
}

bool tsm_write_all(int descriptor, const void *bytes, size_t count) {
    for (size_t done = 0; done < count;) {
        ssize_t written = write(descriptor, (const char *)bytes + done, count - done);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += (size_t)written;
    }
    return true;
}

bool tsm_write_file(const char *path, const void *bytes, size_t count) {
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (descriptor < 0) return false;
    bool is_written = tsm_write_all(descriptor, bytes, count);
    return close(descriptor) == 0 && is_written;
}

void tsm_nap(int milliseconds) {
    nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000L}, NULL);
}

/* ---- Work folders ---- */

static int open_folder(int parent, const char *name) {
    return openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* A compiler may have made folders of its own. It follows no link, and goes `depth` levels down. */
static void remove_tree(int parent, const char *name, int depth) {
    if (unlinkat(parent, name, 0) == 0 || depth == 0) return;
    int descriptor = open_folder(parent, name);
    DIR *listing = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!listing && descriptor >= 0) close(descriptor);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
        remove_tree(descriptor, entry->d_name, depth - 1);
    }
    if (listing) closedir(listing);
    unlinkat(parent, name, AT_REMOVEDIR);
}

enum { DEEPEST_TREE = 4, ATTEMPTS = 8 };

void tsm_remove_litter(const char *parent) {
    DIR *listing = opendir(parent);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        if (strncmp(name, WORK_PREFIX, strlen(WORK_PREFIX)) != 0) continue;
        int descriptor =
            strlen(name) == strlen(WORK_TEMPLATE) ? open_folder(dirfd(listing), name) : -1;
        if (descriptor < 0) continue;
        struct stat status;
        if (fstat(descriptor, &status) == 0 && status.st_uid == geteuid() &&
            flock(descriptor, LOCK_EX | LOCK_NB) == 0) {
            remove_tree(dirfd(listing), name, DEEPEST_TREE);
        }
        close(descriptor);
    }
    if (listing) closedir(listing);
}

/* Between its making and its locking, another process may take a folder for litter. Where there are
 * no locks at all, nothing is taken for litter. */
static bool claim(tsm_work_folder *work) {
    work->descriptor = open_folder(AT_FDCWD, work->path.text);
    if (work->descriptor < 0) return false;
    bool is_taken = flock(work->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!is_taken && access(work->path.text, F_OK) == 0) return true;
    close(work->descriptor);
    return false;
}

bool tsm_work_folder_open(tsm_work_folder *work, const char *parent) {
    tsm_remove_litter(parent);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        work->path = tsm_join_path(parent, WORK_TEMPLATE);
        if (!mkdtemp(work->path.text)) return false;
        if (claim(work)) return true;
        int cause = errno;
        rmdir(work->path.text);
        errno = cause;
    }
    return false;
}

void tsm_work_folder_remove(const tsm_work_folder *work) {
    remove_tree(AT_FDCWD, work->path.text, DEEPEST_TREE);
    close(work->descriptor);
}
