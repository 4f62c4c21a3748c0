#include "codegen/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/error.h"
#include "codegen/store.h"

typedef struct {
    const tsm_library_request *request;
    tsm_arena *arena;
    tsm_compiler compiler;
    tsm_digest key;
    tsm_store store;
    tsm_work_folder work;
    bool works_in_store;
} build;

/* ---- Loading ---- */

static tsm_status load_path(const build *b, const char *path, tsm_library *library,
                            tsm_error *error) {
    pthread_mutex_lock(b->request->loader_lock);
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const void *symbol = handle ? dlsym(handle, b->request->symbol) : NULL;
    if (!symbol) {
        tsm_report(error, TSM_UNSUPPORTED, "cannot load what the C compiler made: %s", dlerror());
        if (handle) dlclose(handle);
    }
    pthread_mutex_unlock(b->request->loader_lock);
    *library = (tsm_library){handle, symbol};
    return symbol ? TSM_OK : TSM_UNSUPPORTED;
}

/* For a folder that is mounted noexec. The loader knows a library by its path, and descriptors'
 * numbers are used again, so a link gives this one a path of its own. */
static bool load_from_memory(const build *b, const void *bytes, size_t count,
                             tsm_library *library) {
#ifdef MFD_CLOEXEC
    int descriptor = memfd_create("tensmith-loops", MFD_CLOEXEC);
    if (descriptor < 0) return false;
    char target[32];
    snprintf(target, sizeof target, "/proc/self/fd/%d", descriptor);
    tsm_path link = tsm_join_path(b->work.path.text, "memory.so");
    bool is_loaded = tsm_write_all(descriptor, bytes, count) && symlink(target, link.text) == 0 &&
                     load_path(b, link.text, library, NULL) == TSM_OK;
    unlink(link.text);
    close(descriptor);
    return is_loaded;
#else
    (void)b, (void)bytes, (void)count, (void)library;
    return false;
#endif
}

void tsm_library_close(const tsm_library *library) { dlclose(library->handle); }

/* ---- Building ---- */

static bool load_from_store(const build *b, tsm_library *library) {
    size_t bytes;
    tsm_file *entry = tsm_store_find(&b->store, &b->key, &b->arena->allocator, &bytes);
    if (!entry) return false;
    tsm_path copy = tsm_join_path(b->work.path.text, "cached.so");
    bool is_loaded = (tsm_write_file(copy.text, entry->data, bytes) &&
                      load_path(b, copy.text, library, NULL) == TSM_OK) ||
                     load_from_memory(b, entry->data, bytes, library);
    tsm_file_close(entry);
    library->is_from_cache = is_loaded;
    return is_loaded;
}

static tsm_status compile_and_load(const build *b, tsm_library *library, tsm_error *error) {
    const char *folder = b->work.path.text;
    const tsm_text *source = b->request->source;
    tsm_path path = tsm_join_path(folder, TSM_SOURCE_NAME);
    if (!tsm_write_file(path.text, source->data, source->length)) {
        return tsm_report_errno(error, "write", path.text, errno);
    }
    tsm_status status =
        tsm_compiler_run(&b->compiler, b->arena, folder, b->request->control, error);
    if (status != TSM_OK) return status;
    path = tsm_join_path(folder, TSM_LIBRARY_NAME);
    tsm_file *file;
    status = tsm_file_open(path.text, &b->arena->allocator, &file, error);
    if (status != TSM_OK) return status;
    status = load_path(b, path.text, library, error);
    if (status != TSM_OK && load_from_memory(b, file->data, file->size, library)) status = TSM_OK;
    if (status == TSM_OK && b->works_in_store) {
        tsm_store_add(&b->store, &b->key, file, folder, &b->arena->allocator);
    }
    tsm_file_close(file);
    return status;
}

/* The code is not tuned for a model of CPU, so the architecture and the instruction set say all. */
static bool make_key(build *b) {
    const tsm_text *source = b->request->source;
    struct utsname system = {0};
    uname(&system);
    tsm_text text = tsm_text_make(&b->arena->allocator);
    tsm_text_print(&text, "%s %s %s\n", system.sysname, system.machine,
                   tsm_isa_name(b->request->isa));
    tsm_compiler_identify(&b->compiler, &text);
    tsm_text_append(&text, source->data, source->length);
    if (!text.failed) b->key = tsm_digest_of(text.data, text.length);
    tsm_free(text.data);
    return !text.failed;
}

static tsm_status open_work_folder(build *b, tsm_error *error) {
    b->works_in_store = !b->store.problem && tsm_work_folder_open(&b->work, b->store.folder.text);
    const char *temporary = tsm_find_variable(b->request->environment, "TMPDIR");
    if (b->works_in_store ||
        (temporary && temporary[0] == '/' && tsm_work_folder_open(&b->work, temporary)) ||
        tsm_work_folder_open(&b->work, "/tmp")) {
        return TSM_OK;
    }
    return tsm_report_errno(error, "make a folder for the C compiler in", "/tmp", errno);
}

tsm_status tsm_library_obtain(const tsm_library_request *request, tsm_arena *arena,
                              tsm_library *library, tsm_error *error) {
    build *b = TSM_NEW(arena, build, 1);
    if (!b) return tsm_out_of_memory(error);
    b->request = request;
    b->arena = arena;
    tsm_status status =
        tsm_compiler_find(&b->compiler, arena, request->environment, request->isa, error);
    if (status != TSM_OK) return status;
    if (!make_key(b)) return tsm_out_of_memory(error);
    tsm_store_open(&b->store, request->environment);
    status = open_work_folder(b, error);
    if (status != TSM_OK) return status;
    if (!load_from_store(b, library)) status = compile_and_load(b, library, error);
    tsm_work_folder_remove(&b->work);
    return status;
}
