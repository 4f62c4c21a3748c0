/* Open devices, and their memory. A process opens each device once and its sessions share it, so a
 * kernel is compiled once for them all. Any thread may call these functions.
 *
 * No driver survives a fork. In the child of a process that has loaded one, whatever needs a device
 * fails before it takes a lock, and releasing does nothing. */
#ifndef TSM_GPU_DEVICE_H
#define TSM_GPU_DEVICE_H

#include <pthread.h>

#include "gpu/driver.h"

typedef struct tsm_gpu {
    struct tsm_gpu *next;
    char name[24]; /* Such as "cuda:0". */
    const tsm_gpu_driver *driver;
    tsm_gpu_facts facts;

    /* It guards the rest. Its holder calls nothing of the user's, and waits for no other lock. */
    pthread_mutex_t lock;
    tsm_gpu_context *context;
    int64_t held_bytes;
    tsm_arena arena;
    tsm_table routines, modules; /* See routine.h. */
} tsm_gpu;

/* `name` is as for tsm_options.device. For the CPU, `*gpu` is NULL. */
tsm_status tsm_gpu_open(const char *name, tsm_gpu **gpu, tsm_error *error);

tsm_status tsm_gpu_check_process(tsm_error *error);

/* Takes the lock, unless it fails. */
tsm_status tsm_gpu_enter(tsm_gpu *gpu, tsm_error *error);
static inline void tsm_gpu_leave(tsm_gpu *gpu) { pthread_mutex_unlock(&gpu->lock); }

/* Empty when zeroed. */
typedef struct {
    tsm_gpu_buffer *buffer;
    int64_t bytes;
} tsm_gpu_block;

/* `purpose` completes "N bytes of ...". For 0 bytes, these functions do nothing. */
tsm_status tsm_gpu_allocate(tsm_gpu *gpu, int64_t bytes, const char *purpose, tsm_gpu_block *block,
                            tsm_error *error);
void tsm_gpu_release(tsm_gpu *gpu, tsm_gpu_block *block);
tsm_status tsm_gpu_upload(tsm_gpu *gpu, tsm_gpu_address to, const void *from, int64_t bytes,
                          tsm_error *error);
tsm_status tsm_gpu_download(tsm_gpu *gpu, void *to, tsm_gpu_address from, int64_t bytes,
                            tsm_error *error);

/* A new block that holds a copy of `data`. */
tsm_status tsm_gpu_store(tsm_gpu *gpu, const void *data, int64_t bytes, const char *purpose,
                         tsm_gpu_block *block, tsm_error *error);

/* A tensor that lives on the device, and has a copy in the host's memory. Either side is brought up
 * to date only when it is needed. Its users take turns. */
typedef struct {
    tsm_gpu *gpu;
    tsm_gpu_block block;
    void *host;
    enum { TSM_NEWER_ON_HOST, TSM_NEWER_ON_DEVICE, TSM_SAME_ON_BOTH } state;
} tsm_gpu_mirror;

tsm_status tsm_gpu_update_host(tsm_gpu_mirror *mirror, tsm_error *error);
tsm_status tsm_gpu_update_device(tsm_gpu_mirror *mirror, tsm_error *error);

#endif
