#include "gpu/routine.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "codegen/sources.h"
#include "codegen/store.h"

/* The key is the file, the text and the entry, each with its NUL. Its first two parts are the key
 * of the file's module. */
static tsm_gpu_routine *intern(tsm_gpu *gpu, const tsm_text *key) {
    tsm_gpu_routine *routine = tsm_table_find(&gpu->routines, key->data, key->length);
    if (routine) return routine;
    routine = TSM_NEW(&gpu->arena, tsm_gpu_routine, 1);
    const char *file = tsm_arena_copy(&gpu->arena, key->data, key->length);
    tsm_table_entry *entry =
        routine && file ? tsm_table_insert(&gpu->routines, &gpu->arena, file, key->length) : NULL;
    if (!entry) return NULL;
    const char *text = file + strlen(file) + 1;
    routine->source = (tsm_gpu_source){*file ? file : NULL, text + strlen(text) + 1, text};
    return entry->value = routine;
}

tsm_status tsm_gpu_intern(tsm_gpu *gpu, tsm_gpu_source source, tsm_gpu_routine **routine,
                          tsm_error *error) {
    tsm_text key = tsm_text_make(NULL);
    const char *parts[] = {source.file, source.text, source.entry};
    for (int i = 0; i < TSM_COUNT_OF(parts); i++) {
        tsm_text_append(&key, parts[i] ? parts[i] : "", parts[i] ? strlen(parts[i]) + 1 : 1);
    }
    tsm_status status = key.failed ? tsm_out_of_memory(error) : tsm_gpu_enter(gpu, error);
    if (status == TSM_OK) {
        *routine = intern(gpu, &key);
        tsm_gpu_leave(gpu);
        if (!*routine) status = tsm_out_of_memory(error);
    }
    tsm_free(key.data);
    return status;
}

/* ---- Modules ---- */

/* `file` after `definitions`. On a device, maths.cl stands for the headers that only C takes. */
static void append_with_includes(tsm_text *text, const char *definitions, const char *file) {
    static const char *const replaced[] = {"base/common.h", "kernels/maths.h",
                                           "kernels/maths/basic.h"};
    bool *is_appended = tsm_allocate_zeroed(NULL, (size_t)tsm_source_count);
    if (!is_appended) {
        text->failed = true;
        return;
    }
    for (int i = 0; i < TSM_COUNT_OF(replaced); i++)
        is_appended[tsm_find_source(replaced[i])] = true;
    tsm_append_source_once(text, tsm_find_source("gpu/kernels/maths.cl"), is_appended);
    tsm_text_print(text, "%s\n", definitions);
    tsm_append_source_once(text, tsm_find_source(file), is_appended);
    tsm_free(is_appended);
}

/* Without its prelude a source is in every dialect, so other compilers can be tried on it. */
static void dump(const tsm_text *body) {
    const char *folder = getenv("TENSMITH_GPU_DUMP");
    if (!folder || !*folder) return;
    char name[24];
    snprintf(name, sizeof name, "%016" PRIx64 ".cl", tsm_hash_bytes(body->data, body->length));
    tsm_write_file(tsm_join_path(folder, name).text, body->data, body->length);
}

/* Releases `body`. */
static tsm_status build(const tsm_gpu *gpu, tsm_text *body, tsm_gpu_module **module,
                        tsm_error *error) {
    tsm_text whole = tsm_text_make(NULL);
    tsm_append_source(&whole, gpu->driver->prelude);
    tsm_status status = TSM_OUT_OF_MEMORY;
    if (!body->failed) tsm_text_append(&whole, body->data, body->length);
    if (body->failed || whole.failed) {
        tsm_out_of_memory(error);
    } else {
        dump(body);
        status = gpu->driver->compile(gpu->context, whole.data, module, error);
    }
    tsm_free(whole.data);
    tsm_free(body->data);
    return status;
}

static tsm_status compile_file(tsm_gpu *gpu, tsm_gpu_routine *routine, tsm_error *error) {
    tsm_gpu_source source = routine->source;
    tsm_table_entry *entry = tsm_table_insert(&gpu->modules, &gpu->arena, source.file,
                                              (size_t)(source.entry - source.file));
    if (!entry) return tsm_out_of_memory(error);
    if (!entry->value) {
        tsm_gpu_module *module = NULL;
        tsm_text body = tsm_text_make(NULL);
        append_with_includes(&body, source.text, source.file);
        tsm_status status = build(gpu, &body, &module, error);
        if (status != TSM_OK) return status;
        entry->value = module;
    }
    return gpu->driver->find_kernel(gpu->context, entry->value, source.entry, &routine->kernel,
                                    error);
}

/* Starting a compiler takes longer than most nests do, so a plan's new ones share a module. */
static tsm_status compile_nests(const tsm_gpu *gpu, tsm_gpu_routine *const *routines, int count,
                                tsm_error *error) {
    tsm_text body = tsm_text_make(NULL);
    int number = 0;
    for (int i = 0; i < count; i++) {
        if (routines[i]->kernel || routines[i]->number) continue;
        if (!number) append_with_includes(&body, "", "gpu/kernels/nest.cl");
        routines[i]->number = ++number;
        tsm_text_print(&body,
                       "\n#define NEST nest_%d\n#define NUMBERS numbers_%d\n%s"
                       "#undef NEST\n#undef NUMBERS\n",
                       number, number, routines[i]->source.text);
    }
    tsm_gpu_module *module = NULL;
    tsm_status status = number ? build(gpu, &body, &module, error) : TSM_OK;
    for (int i = 0; i < count; i++) {
        char name[24];
        snprintf(name, sizeof name, "nest_%d", routines[i]->number);
        if (routines[i]->number && status == TSM_OK) {
            status =
                gpu->driver->find_kernel(gpu->context, module, name, &routines[i]->kernel, error);
        }
        routines[i]->number = 0;
    }
    return status;
}

tsm_status tsm_gpu_compile(tsm_gpu *gpu, tsm_gpu_routine *const *routines, int count,
                           tsm_error *error) {
    tsm_status status = tsm_gpu_enter(gpu, error);
    if (status != TSM_OK) return status;
    for (int i = 0; i < count && status == TSM_OK; i++) {
        if (routines[i]->source.file && !routines[i]->kernel)
            status = compile_file(gpu, routines[i], error);
    }
    if (status == TSM_OK) status = compile_nests(gpu, routines, count, error);
    tsm_gpu_leave(gpu);
    return status;
}

bool tsm_gpu_clear(tsm_gpu_mirror *mirror) {
    enum { GROUP_SIZE = 64, WORD_BYTES = 4 }; /* As in the kernel. */
    tsm_gpu *gpu = mirror->gpu;
    int64_t count = mirror->block.bytes / WORD_BYTES;
    tsm_gpu_grid grid = {tsm_divide_up(count, GROUP_SIZE), GROUP_SIZE};
    tsm_gpu_source source = {"gpu/kernels/control.cl", "clear"};
    tsm_gpu_routine *routine = NULL;
    if (!count || mirror->block.bytes % WORD_BYTES || grid.groups > INT32_MAX ||
        tsm_gpu_intern(gpu, source, &routine, NULL) != TSM_OK ||
        tsm_gpu_compile(gpu, &routine, 1, NULL) != TSM_OK || tsm_gpu_enter(gpu, NULL) != TSM_OK) {
        return false;
    }
    tsm_gpu_argument arguments[] = {{mirror->block.buffer}, {NULL, &count, sizeof count}};
    tsm_status status =
        gpu->driver->launch(gpu->context, routine->kernel, grid, arguments, 2, NULL);
    tsm_gpu_leave(gpu);
    if (status == TSM_OK) mirror->state = TSM_NEWER_ON_DEVICE;
    return status == TSM_OK;
}
