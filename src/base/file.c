/* A tsm_file and its path are one allocation. Contents that were read are a second. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"

/* Up to this size a copy costs little, and nothing that happens to the file later can matter. */
enum { LARGEST_COPY = 8 << 20, FIRST_READ = 64 << 10 };

tsm_status tsm_report_errno(tsm_error *error, const char *action, const char *path, int number) {
    char buffer[128] = "unknown error";
#if defined(__GLIBC__) && defined(_GNU_SOURCE)
    const char *cause = strerror_r(number, buffer, sizeof buffer);
#else
    const char *cause = buffer;
    strerror_r(number, buffer, sizeof buffer);
#endif
    return tsm_report(error, TSM_IO, "cannot %s \"%s\": %s", action, path, cause);
}

int64_t tsm_modified_nanoseconds(const struct stat *status) {
#ifdef __APPLE__
    struct timespec time = status->st_mtimespec;
#else
    struct timespec time = status->st_mtim;
#endif
    return (int64_t)((uint64_t)time.tv_sec * 1000000000U + (uint64_t)time.tv_nsec);
}

/* Reads to the end. `expected` is only a hint: pipes and the files of /proc claim to be empty. */
static tsm_status read_contents(tsm_file *file, int descriptor, size_t expected,
                                const tsm_allocator *allocator, tsm_error *error) {
    unsigned char *data = NULL;
    size_t capacity = 0;
    for (;;) {
        if (file->size == capacity) {
            /* The spare byte lets the read that finds the end happen without growing. */
            capacity = capacity ? 2 * capacity : expected ? expected + 1 : FIRST_READ;
            unsigned char *grown = tsm_allocate(allocator, capacity);
            if (!grown) return tsm_out_of_memory(error);
            if (data) memcpy(grown, data, file->size);
            tsm_free(data);
            file->data = data = grown;
        }
        size_t wanted = (size_t)tsm_min((int64_t)(capacity - file->size), 1 << 30);
        ssize_t count = read(descriptor, data + file->size, wanted);
        if (count == 0) return TSM_OK;
        if (count < 0 && errno != EINTR) return tsm_report_errno(error, "read", file->path, errno);
        if (count > 0) file->size += (size_t)count;
    }
}

static tsm_status load_contents(tsm_file *file, int descriptor, const tsm_allocator *allocator,
                                tsm_error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return tsm_report_errno(error, "read", file->path, errno);
    if (S_ISDIR(status.st_mode)) return tsm_report_errno(error, "read", file->path, EISDIR);
    size_t size = S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    file->modified_nanoseconds = tsm_modified_nanoseconds(&status);
    void *mapping = MAP_FAILED;
    if (size > LARGEST_COPY) mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED) return read_contents(file, descriptor, size, allocator, error);
    file->data = mapping;
    file->size = size;
    file->descriptor = descriptor;
    return TSM_OK;
}

static int open_for_reading(const char *path) {
    for (;;) {
        int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
        if (descriptor >= 0 || errno != EINTR) return descriptor;
    }
}

tsm_status tsm_file_open(const char *path, const tsm_allocator *allocator, tsm_file **file,
                         tsm_error *error) {
    *file = NULL;
    size_t path_bytes = strlen(path) + 1;
    tsm_file *opened = tsm_allocate(allocator, sizeof *opened + path_bytes);
    if (!opened) return tsm_out_of_memory(error);
    *opened = (tsm_file){.path = memcpy(opened + 1, path, path_bytes), .descriptor = -1};
    int descriptor = open_for_reading(path);
    tsm_status status = descriptor < 0 ? tsm_report_errno(error, "open", path, errno)
                                       : load_contents(opened, descriptor, allocator, error);
    if (descriptor != opened->descriptor) close(descriptor);
    if (status == TSM_OK) {
        *file = opened;
    } else {
        tsm_file_close(opened);
    }
    return status;
}

void tsm_file_close(tsm_file *file) {
    if (!file) return;
    if (file->descriptor < 0) {
        tsm_free((void *)file->data);
    } else {
        munmap((void *)file->data, file->size);
        close(file->descriptor);
    }
    tsm_free(file);
}

tsm_status tsm_file_check(const tsm_file *file, tsm_error *error) {
    if (!file || file->descriptor < 0) return TSM_OK;
    struct stat status;
    if (fstat(file->descriptor, &status) != 0) {
        return tsm_report_errno(error, "read", file->path, errno);
    }
    if ((size_t)status.st_size == file->size &&
        tsm_modified_nanoseconds(&status) == file->modified_nanoseconds) {
        return TSM_OK;
    }
    return tsm_report(error, TSM_IO, "\"%s\" has changed since it was opened; open it again",
                      file->path);
}

void tsm_file_drop_pages(const tsm_file *file, const void *start, size_t bytes) {
    if (!file || file->descriptor < 0) return;
    /* The advice would zero ordinary memory, so a range outside the mapping must not reach it. */
    size_t offset = (uintptr_t)start - (uintptr_t)file->data;
    if (offset >= file->size || bytes > file->size - offset) return;
    size_t lead = offset % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(file->data + offset - lead), lead + bytes, MADV_DONTNEED);
}
