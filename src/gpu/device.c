#include "gpu/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"

static const tsm_gpu_driver *const drivers[] = {&tsm_cuda_driver, &tsm_opencl_driver};

static struct {
    _Atomic(pid_t) owner; /* The process that loaded a driver, or 0. */
    pthread_mutex_t lock;
    bool has_found_any;
    tsm_gpu *first;
} opened = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* ---- Finding devices ---- */

tsm_status tsm_gpu_check_process(tsm_error *error) {
    pid_t owner = atomic_load(&opened.owner);
    if (!owner || owner == getpid()) return TSM_OK;
    return tsm_report(error, TSM_UNSUPPORTED,
                      "this process was forked from one that had loaded a GPU's driver, and no "
                      "driver survives that; start workers by \"spawn\", or fork before any "
                      "device is opened or listed");
}

/* The process is named before the lock is taken, so that no child waits for it. */
static tsm_status start_looking(tsm_error *error) {
    pid_t nobody = 0;
    atomic_compare_exchange_strong(&opened.owner, &nobody, getpid());
    tsm_status status = tsm_gpu_check_process(error);
    if (status != TSM_OK) return status;
    pthread_mutex_lock(&opened.lock);
    atomic_store(&opened.owner, getpid());
    return TSM_OK;
}

/* A search that found nothing leaves a child free to search for itself. */
static void stop_looking(void) {
    if (!opened.has_found_any) atomic_store(&opened.owner, 0);
    pthread_mutex_unlock(&opened.lock);
}

static tsm_status count_devices(const tsm_gpu_driver *driver, int *count, tsm_error *error) {
    tsm_status status = driver->count(count, error);
    opened.has_found_any |= status == TSM_OK;
    return status;
}

static tsm_status open_anew(const tsm_gpu_driver *driver, int index, tsm_gpu *gpu,
                            tsm_error *error) {
    int count;
    tsm_error cause;
    tsm_status status = count_devices(driver, &count, &cause);
    if (status != TSM_OK) {
        return tsm_report(error, status, "the device \"%s\" cannot be used: %s", driver->name,
                          cause.message);
    }
    if (index >= count) {
        return tsm_report(error, TSM_UNSUPPORTED,
                          "there is no device \"%s\"; the last is \"%s:%d\"", gpu->name,
                          driver->name, count - 1);
    }
    status = driver->describe(index, &gpu->facts, error);
    return status == TSM_OK ? driver->open(index, &gpu->context, error) : status;
}

static tsm_status find_or_open(const tsm_gpu_driver *driver, int index, tsm_gpu **gpu,
                               tsm_error *error) {
    tsm_gpu wanted = {opened.first, .driver = driver, .lock = PTHREAD_MUTEX_INITIALIZER};
    snprintf(wanted.name, sizeof wanted.name, "%s:%d", driver->name, index);
    for (*gpu = opened.first; *gpu; *gpu = (*gpu)->next) {
        if (strcmp((*gpu)->name, wanted.name) == 0) return TSM_OK;
    }
    tsm_gpu *fresh = tsm_allocate(NULL, sizeof *fresh);
    if (!fresh) return tsm_out_of_memory(error);
    *fresh = wanted;
    tsm_status status = open_anew(driver, index, fresh, error);
    if (status == TSM_OK) {
        *gpu = opened.first = fresh;
    } else {
        tsm_free(fresh);
    }
    return status;
}

/* What follows a driver's name: nothing, or a colon and an index. Otherwise -1. */
static int read_index(const char *rest) {
    if (!*rest) return 0;
    size_t digits = strspn(rest + 1, "0123456789");
    bool is_index = *rest == ':' && digits >= 1 && digits <= 6 && !rest[1 + digits];
    return is_index ? (int)strtol(rest + 1, NULL, 10) : -1;
}

tsm_status tsm_gpu_open(const char *name, tsm_gpu **gpu, tsm_error *error) {
    *gpu = NULL;
    if (!name || strcmp(name, "cpu") == 0) return TSM_OK;
    for (int i = 0; i < TSM_COUNT_OF(drivers); i++) {
        size_t length = strlen(drivers[i]->name);
        int index = strncmp(name, drivers[i]->name, length) == 0 ? read_index(name + length) : -1;
        if (index < 0) continue;
        tsm_status status = start_looking(error);
        if (status != TSM_OK) return status;
        status = find_or_open(drivers[i], index, gpu, error);
        stop_looking();
        return status;
    }
    return tsm_report(error, TSM_INVALID_ARGUMENT,
                      "device is \"%s\"; it must be \"cpu\", \"cuda\" or \"opencl\", and the last "
                      "two may have an index, as in \"cuda:1\"",
                      name);
}

static tsm_status list_devices(const tsm_gpu_driver *driver, tsm_text *list, tsm_error *error) {
    int count = 0;
    tsm_gpu_facts facts;
    tsm_status status = count_devices(driver, &count, error);
    for (int i = 0; status == TSM_OK && i < count; i++) {
        if ((status = driver->describe(i, &facts, error)) != TSM_OK) break;
        tsm_text_print(list, "%s{\"device\": \"%s:%d\", \"name\": ", list->length ? ", " : "",
                       driver->name, i);
        tsm_text_json(list, facts.name);
        tsm_text_print(list, ", \"runtime\": ");
        tsm_text_json(list, facts.runtime);
        tsm_text_print(list,
                       ", \"memory_bytes\": %" PRId64
                       ", \"compute_units\": %d, \"float64\": %s, \"is_cpu\": %s}",
                       facts.memory_bytes, facts.compute_units,
                       facts.has_float64 ? "true" : "false", facts.is_cpu ? "true" : "false");
    }
    return status;
}

tsm_status tsm_devices_describe(char **json, tsm_error *error) {
    *json = NULL;
    tsm_status status = start_looking(error);
    if (status != TSM_OK) return status;
    tsm_text text = tsm_text_make(NULL), list = text;
    const char *separator = "";
    tsm_text_print(&text, "{\"unavailable\": {");
    for (int i = 0; i < TSM_COUNT_OF(drivers); i++) {
        tsm_error cause;
        if (list_devices(drivers[i], &list, &cause) == TSM_OK) continue;
        tsm_text_print(&text, "%s\"%s\": ", separator, drivers[i]->name);
        tsm_text_json(&text, cause.message);
        separator = ", ";
    }
    stop_looking();
    tsm_text_print(&text, "}, \"devices\": [%s]}", list.data ? list.data : "");
    text.failed |= list.failed;
    tsm_free(list.data);
    return tsm_text_finish(&text, json, error);
}

/* ---- Memory ---- */

tsm_status tsm_gpu_enter(tsm_gpu *gpu, tsm_error *error) {
    tsm_status status = tsm_gpu_check_process(error);
    if (status == TSM_OK) pthread_mutex_lock(&gpu->lock);
    return status;
}

/* OpenCL may promise memory that it does not have, and fail only in the middle of a run. */
static tsm_status allocate(tsm_gpu *gpu, int64_t bytes, tsm_gpu_buffer **buffer, tsm_error *error) {
    if (bytes > gpu->facts.largest_buffer_bytes) {
        return tsm_report(error, TSM_OUT_OF_MEMORY, "its largest buffer has %" PRId64,
                          gpu->facts.largest_buffer_bytes);
    }
    if (bytes > gpu->facts.memory_bytes - gpu->held_bytes) {
        return tsm_report(error, TSM_OUT_OF_MEMORY,
                          "this process holds %" PRId64 " of its %" PRId64, gpu->held_bytes,
                          gpu->facts.memory_bytes);
    }
    return gpu->driver->allocate(gpu->context, bytes, buffer, error);
}

tsm_status tsm_gpu_allocate(tsm_gpu *gpu, int64_t bytes, const char *purpose, tsm_gpu_block *block,
                            tsm_error *error) {
    *block = (tsm_gpu_block){0};
    tsm_status status = bytes ? tsm_gpu_enter(gpu, error) : TSM_OK;
    if (!bytes || status != TSM_OK) return status;
    tsm_error cause;
    tsm_gpu_buffer *buffer = NULL;
    status = allocate(gpu, bytes, &buffer, &cause);
    if (status == TSM_OK) {
        *block = (tsm_gpu_block){buffer, bytes};
        gpu->held_bytes += bytes;
    } else {
        tsm_report(error, status, "the device \"%s\" has no room for %" PRId64 " bytes of %s: %s",
                   gpu->name, bytes, purpose, cause.message);
    }
    tsm_gpu_leave(gpu);
    return status;
}

void tsm_gpu_release(tsm_gpu *gpu, tsm_gpu_block *block) {
    if (block->buffer && tsm_gpu_enter(gpu, NULL) == TSM_OK) {
        gpu->driver->release(gpu->context, block->buffer);
        gpu->held_bytes -= block->bytes;
        tsm_gpu_leave(gpu);
    }
    *block = (tsm_gpu_block){0};
}

tsm_status tsm_gpu_upload(tsm_gpu *gpu, tsm_gpu_address to, const void *from, int64_t bytes,
                          tsm_error *error) {
    tsm_status status = bytes ? tsm_gpu_enter(gpu, error) : TSM_OK;
    if (!bytes || status != TSM_OK) return status;
    status = gpu->driver->upload(gpu->context, to, from, bytes, error);
    tsm_gpu_leave(gpu);
    return status;
}

tsm_status tsm_gpu_download(tsm_gpu *gpu, void *to, tsm_gpu_address from, int64_t bytes,
                            tsm_error *error) {
    tsm_status status = bytes ? tsm_gpu_enter(gpu, error) : TSM_OK;
    if (!bytes || status != TSM_OK) return status;
    status = gpu->driver->download(gpu->context, to, from, bytes, error);
    tsm_gpu_leave(gpu);
    return status;
}

tsm_status tsm_gpu_store(tsm_gpu *gpu, const void *data, int64_t bytes, const char *purpose,
                         tsm_gpu_block *block, tsm_error *error) {
    tsm_status status = tsm_gpu_allocate(gpu, bytes, purpose, block, error);
    if (status == TSM_OK)
        status = tsm_gpu_upload(gpu, (tsm_gpu_address){block->buffer}, data, bytes, error);
    if (status != TSM_OK) tsm_gpu_release(gpu, block);
    return status;
}

tsm_status tsm_gpu_update_host(tsm_gpu_mirror *mirror, tsm_error *error) {
    if (mirror->state != TSM_NEWER_ON_DEVICE) return TSM_OK;
    tsm_status status =
        tsm_gpu_download(mirror->gpu, mirror->host, (tsm_gpu_address){mirror->block.buffer},
                         mirror->block.bytes, error);
    if (status == TSM_OK) mirror->state = TSM_SAME_ON_BOTH;
    return status;
}

tsm_status tsm_gpu_update_device(tsm_gpu_mirror *mirror, tsm_error *error) {
    if (mirror->state != TSM_NEWER_ON_HOST) return TSM_OK;
    tsm_status status = tsm_gpu_upload(mirror->gpu, (tsm_gpu_address){mirror->block.buffer},
                                       mirror->host, mirror->block.bytes, error);
    if (status == TSM_OK) mirror->state = TSM_SAME_ON_BOTH;
    return status;
}
