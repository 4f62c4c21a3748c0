#include "codegen/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

enum { DEFAULT_LIMIT_BYTES = 64 << 20 };

/* ---- The folder ---- */

static tsm_path find_root(tsm_environment environment) {
    const char *chosen = tsm_find_variable(environment, "TENSMITH_CACHE_DIR");
    const char *caches = tsm_find_variable(environment, "XDG_CACHE_HOME");
    const char *home = tsm_find_variable(environment, "HOME");
    tsm_path path = {""};
    if (chosen && chosen[0] == '/') {
        snprintf(path.text, sizeof path.text, "%s", chosen);
    } else if (chosen) {
        if (getcwd(path.text, sizeof path.text)) return tsm_join_path(path.text, chosen);
    } else if (caches && caches[0] == '/') {
        return tsm_join_path(caches, "tensmith");
    } else if (home && home[0] == '/') {
        return tsm_join_path(home, ".cache/tensmith");
    }
    return path;
}

static void make_folders(tsm_path path) {
    for (char *slash = path.text; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path.text, 0700);
        *slash = '/';
    }
    mkdir(path.text, 0700);
}

/* Whoever can write to the root can put another folder in this one's place, unless it is sticky. */
static const char *find_problem(const char *root, const char *folder) {
    struct stat above, own;
    if (!folder[0]) return "none of TENSMITH_CACHE_DIR, XDG_CACHE_HOME and HOME names a folder";
    if (stat(root, &above) != 0 || lstat(folder, &own) != 0) return "the folder cannot be made";
    if (!S_ISDIR(own.st_mode)) return "it is not a folder";
    if (own.st_uid != geteuid()) return "the folder belongs to another user";
    if (own.st_mode & (S_IRWXG | S_IRWXO)) return "the folder is open to other users";
    bool is_shared = above.st_mode & S_IWOTH && !(above.st_mode & S_ISVTX);
    if (is_shared || (above.st_uid != geteuid() && above.st_uid != 0)) {
        return "another user could replace the folder";
    }
    return NULL;
}

static int64_t find_limit(tsm_environment environment) {
    const char *text = tsm_find_variable(environment, "TENSMITH_CACHE_BYTES");
    char *end;
    long long limit = text ? strtoll(text, &end, 10) : -1;
    return limit < 0 || *end ? DEFAULT_LIMIT_BYTES : limit;
}

/* Entries are a level below the root, which may be a folder of the user's with any mode. */
void tsm_store_open(tsm_store *store, tsm_environment environment) {
    tsm_path root = find_root(environment);
    store->folder = tsm_join_path(root.text, "loops");
    if (access(store->folder.text, F_OK) != 0) make_folders(store->folder);
    store->problem = find_problem(root.text, store->folder.text);
    store->limit_bytes = find_limit(environment);
}

/* ---- Listing and evicting ---- */

typedef struct {
    tsm_digest key;
    int64_t bytes;
    int64_t last_used;
} entry;

typedef struct {
    TSM_LIST(entry) entries;
    int64_t bytes;
} listing;

static bool is_key(const char *name) {
    return strspn(name, "0123456789abcdef") == TSM_DIGEST_LENGTH && !name[TSM_DIGEST_LENGTH];
}

/* False if memory ran out. */
static bool list_entries(const tsm_store *store, tsm_arena *arena, listing *list) {
    *list = (listing){0};
    DIR *folder = store->problem ? NULL : opendir(store->folder.text);
    bool has_room = true;
    for (const struct dirent *next; has_room && folder && (next = readdir(folder));) {
        struct stat status;
        if (!is_key(next->d_name) ||
            fstatat(dirfd(folder), next->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0) {
            continue;
        }
        entry found = {.bytes = status.st_size, .last_used = tsm_modified_nanoseconds(&status)};
        memcpy(found.key.text, next->d_name, sizeof found.key.text);
        has_room = TSM_PUSH(arena, &list->entries, found);
        list->bytes += found.bytes;
    }
    if (folder) closedir(folder);
    return has_room;
}

static int compare_last_use(const void *a, const void *b) {
    const entry *first = a, *second = b;
    return (first->last_used > second->last_used) - (first->last_used < second->last_used);
}

static tsm_status evict(const tsm_store *store, int64_t limit_bytes, const tsm_allocator *allocator,
                        tsm_error *error) {
    tsm_arena arena = tsm_arena_make(allocator);
    listing list;
    tsm_status status = list_entries(store, &arena, &list) ? TSM_OK : tsm_out_of_memory(error);
    if (list.entries.count) {
        qsort(list.entries.items, (size_t)list.entries.count, sizeof(entry), compare_last_use);
    }
    for (int i = 0; status == TSM_OK && i < list.entries.count && list.bytes > limit_bytes; i++) {
        tsm_path path = tsm_join_path(store->folder.text, list.entries.items[i].key.text);
        if (unlink(path.text) != 0 && errno != ENOENT) {
            status = tsm_report_errno(error, "remove", path.text, errno);
        }
        list.bytes -= list.entries.items[i].bytes;
    }
    tsm_arena_release(&arena);
    return status;
}

/* ---- Entries: the library, the key, and the digest of those two ---- */

enum { TRAILER_BYTES = 2 * TSM_DIGEST_LENGTH };

static bool is_intact(const tsm_file *file, const tsm_digest *key) {
    if (file->size <= TRAILER_BYTES) return false;
    const unsigned char *trailer = file->data + file->size - TRAILER_BYTES;
    tsm_digest checksum = tsm_digest_of(file->data, file->size - TSM_DIGEST_LENGTH);
    return memcmp(trailer, key->text, TSM_DIGEST_LENGTH) == 0 &&
           memcmp(trailer + TSM_DIGEST_LENGTH, checksum.text, TSM_DIGEST_LENGTH) == 0;
}

tsm_file *tsm_store_find(const tsm_store *store, const tsm_digest *key,
                         const tsm_allocator *allocator, size_t *bytes) {
    tsm_path path = tsm_join_path(store->folder.text, key->text);
    struct stat status;
    tsm_file *file;
    if (store->problem || lstat(path.text, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_uid != geteuid() || tsm_file_open(path.text, allocator, &file, NULL) != TSM_OK) {
        return NULL;
    }
    if (!is_intact(file, key)) {
        tsm_file_close(file);
        return NULL;
    }
    utimensat(AT_FDCWD, path.text, NULL, 0); /* Its time is that of its last use. */
    *bytes = file->size - TRAILER_BYTES;
    return file;
}

/* There is no sync: an entry that a crash leaves torn fails its checksum. */
void tsm_store_add(const tsm_store *store, const tsm_digest *key, const tsm_file *library,
                   const char *work_folder, const tsm_allocator *allocator) {
    tsm_text text = tsm_text_make(allocator);
    tsm_text_append(&text, library->data, library->size);
    tsm_text_append(&text, key->text, TSM_DIGEST_LENGTH);
    if (!text.failed) {
        tsm_text_append(&text, tsm_digest_of(text.data, text.length).text, TSM_DIGEST_LENGTH);
    }
    tsm_path draft = tsm_join_path(work_folder, key->text);
    if (!text.failed && tsm_write_file(draft.text, text.data, text.length) &&
        rename(draft.text, tsm_join_path(store->folder.text, key->text).text) == 0) {
        evict(store, store->limit_bytes, allocator, NULL);
    }
    tsm_free(text.data);
}

/* ---- The public functions ---- */

tsm_status tsm_disk_cache_describe(char **json, tsm_error *error) {
    tsm_store store;
    tsm_store_open(&store, tsm_own_environment());
    tsm_arena arena = tsm_arena_make(NULL);
    tsm_text text = tsm_text_make(NULL);
    listing list;
    text.failed = !list_entries(&store, &arena, &list);
    tsm_arena_release(&arena);
    tsm_text_print(&text, "{\"folder\": ");
    tsm_text_json(&text, store.folder.text);
    tsm_text_print(&text, ", \"entries\": %d, \"bytes\": %" PRId64 ", \"limit_bytes\": %" PRId64,
                   list.entries.count, list.bytes, store.limit_bytes);
    tsm_text_print(&text, ", \"problem\": ");
    if (store.problem) {
        tsm_text_json(&text, store.problem);
    } else {
        tsm_text_print(&text, "null");
    }
    tsm_text_print(&text, "}");
    return tsm_text_finish(&text, json, error);
}

tsm_status tsm_disk_cache_clear(tsm_error *error) {
    tsm_store store;
    tsm_store_open(&store, tsm_own_environment());
    if (store.problem && access(store.folder.text, F_OK) != 0) return TSM_OK;
    if (store.problem) {
        return tsm_report(error, TSM_IO, "cannot clear \"%s\": %s", store.folder.text,
                          store.problem);
    }
    tsm_remove_litter(store.folder.text);
    return evict(&store, -1, NULL, error);
}
