/* A plan made ready for a device: its kernels are compiled and its constants are there. It runs in
 * one workspace only, which takes one run at a time, since a device has one queue. */
#ifndef TSM_GPU_EXECUTABLE_H
#define TSM_GPU_EXECUTABLE_H

#include "cpu/executable.h"
#include "gpu/device.h"

enum { TSM_GPU_WORKSPACE_BLOCKS = 4 };

/* What a session's runs work in. It grows to suit the largest. */
typedef struct {
    tsm_gpu *gpu;
    const tsm_allocator *allocator;
    size_t kept_bytes; /* The most that outlasts a run. 0: no limit. */

    pthread_mutex_t lock;
    tsm_gpu_block blocks[TSM_GPU_WORKSPACE_BLOCKS];
    uint64_t generation; /* It changes when a block does. */
    char *host;          /* For what passes through the host. */
    int64_t host_bytes;
} tsm_gpu_workspace;

/* Gives its memory back. It may be used again. */
void tsm_gpu_empty_workspace(tsm_gpu_workspace *workspace);

typedef struct {
    tsm_gpu_workspace *workspace;
    const tsm_graph *graph;
    const tsm_plan *plan;
    const int *overwrites;          /* As it was planned with. */
    tsm_gpu_mirror *const *mirrors; /* NULL, or for each input NULL or where it stays. */

    /* Its `fetch` gives a tsm_gpu_block, for a request that has no packing. */
    tsm_constant_source constants;

    /* For steps that have no device kernel. */
    const tsm_cpu *cpu;
    tsm_constant_source host_constants;
} tsm_gpu_request;

typedef struct tsm_gpu_executable tsm_gpu_executable;

/* The executable lives in `arena`, and must be released before that is. */
tsm_status tsm_gpu_executable_create(tsm_arena *arena, const tsm_gpu_request *request,
                                     tsm_gpu_executable **executable, tsm_error *error);
void tsm_gpu_executable_release(tsm_gpu_executable *executable);

/* As tsm_executable_run(), with inputs and outputs in the host's memory. One that has a mirror is
 * read and written on the device instead. */
tsm_status tsm_gpu_executable_run(tsm_gpu_executable *executable, void *const *inputs,
                                  void *const *outputs, tsm_run_context *context, double *seconds,
                                  tsm_error *error);

int tsm_gpu_executable_count_fallbacks(const tsm_gpu_executable *executable);

/* Appends the members of a step's JSON object that tell how it runs. */
void tsm_gpu_executable_report(const tsm_gpu_executable *executable, int index, tsm_text *json);

#endif
