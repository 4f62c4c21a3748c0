/* Runs a device's executable, reports on it and releases it.
 *
 * Kernels go on after a bad index, which they have clamped. The host reads the status word before
 * it acts on anything that they have computed, and before a variable is overwritten. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "gpu/action.h"
#include "graph/evaluate.h"

/* A loop that needs nothing from the device still waits for it this often, to bound the queue. */
enum { ITERATIONS_AHEAD = 64 };

typedef struct {
    tsm_gpu_executable *executable;
    tsm_gpu *gpu;
    char *parcel, *memory; /* In the host's part of the workspace. */
    bool is_unchecked;     /* Checks have been queued since the status word was read. */
    tsm_run_context *context;
    double *seconds, clock;
    tsm_error *error;
} run_state;

/* ---- The workspace ---- */

void tsm_gpu_empty_workspace(tsm_gpu_workspace *workspace) {
    for (int i = 0; i < TSM_GPU_WORKSPACE_BLOCKS; i++)
        tsm_gpu_release(workspace->gpu, &workspace->blocks[i]);
    tsm_free(workspace->host);
    workspace->host = NULL;
    workspace->host_bytes = 0;
}

/* Lengths that creep upwards seldom pay for a new block, unless the device has nothing to spare. */
static tsm_status reserve_block(tsm_gpu_workspace *workspace, tsm_gpu_block *block, int64_t bytes,
                                tsm_error *error) {
    if (bytes <= block->bytes) return TSM_OK;
    int64_t grown = block->bytes + block->bytes / 2;
    tsm_gpu_release(workspace->gpu, block);
    workspace->generation++;
    if (grown > bytes && tsm_gpu_allocate(workspace->gpu, grown, "", block, NULL) == TSM_OK)
        return TSM_OK;
    return tsm_gpu_allocate(workspace->gpu, bytes, "working memory", block, error);
}

static tsm_status reserve(run_state *run) {
    tsm_gpu_executable *executable = run->executable;
    tsm_gpu_workspace *workspace = executable->workspace;
    for (int i = 0; i < TSM_GPU_WORKSPACE_BLOCKS; i++) {
        tsm_status status = reserve_block(workspace, &workspace->blocks[i],
                                          executable->slot_bytes[TSM_SLOT_ARENA + i], run->error);
        if (status != TSM_OK) return status;
        executable->slots.items[TSM_SLOT_ARENA + i] = workspace->blocks[i].buffer;
    }
    int64_t parcel_bytes = executable->slot_bytes[TSM_SLOT_PARCEL];
    if (parcel_bytes + executable->host_bytes > workspace->host_bytes) {
        tsm_free(workspace->host);
        workspace->host_bytes = parcel_bytes + executable->host_bytes;
        workspace->host = tsm_allocate(workspace->allocator, (size_t)workspace->host_bytes);
        if (!workspace->host) return workspace->host_bytes = 0, tsm_out_of_memory(run->error);
    }
    run->parcel = workspace->host;
    run->memory = workspace->host + parcel_bytes;
    return TSM_OK;
}

static void trim(tsm_gpu_workspace *workspace) {
    int64_t bytes = workspace->host_bytes;
    for (int i = 0; i < TSM_GPU_WORKSPACE_BLOCKS; i++) bytes += workspace->blocks[i].bytes;
    if (workspace->kept_bytes && (size_t)bytes > workspace->kept_bytes)
        tsm_gpu_empty_workspace(workspace);
}

/* ---- Batches: under the device's lock ---- */

static void charge(run_state *run, int step) {
    double now = tsm_seconds();
    run->seconds[step] += now - run->clock;
    run->clock = now;
}

static tsm_status queue_command(const run_state *run, tsm_gpu_command *command, tsm_error *error) {
    const tsm_gpu *gpu = run->gpu;
    if (command->call) {
        tsm_gpu_address addresses[TSM_COUNT_OF(command->places)];
        for (int i = 0; i < TSM_COUNT_OF(addresses); i++)
            addresses[i] = tsm_gpu_address_of(run->executable, command->places[i]);
        return gpu->driver->library->run(gpu->context, command->call, addresses, addresses[2],
                                         addresses[3], error);
    }
    for (int i = 0; i < command->argument_count; i++)
        command->arguments[i].buffer = run->executable->slots.items[command->slots[i]];
    return gpu->driver->launch(gpu->context, command->routine->kernel, command->grid,
                               command->arguments, command->argument_count, error);
}

static tsm_status queue_commands(run_state *run, const tsm_gpu_batch *batch, tsm_error *error) {
    tsm_status status = TSM_OK;
    for (int i = 0; i < batch->commands.count && status == TSM_OK; i++) {
        status = queue_command(run, &batch->commands.items[i], error);
        if (status != TSM_OK || !run->seconds) continue;
        status = run->gpu->driver->finish(run->gpu->context, error);
        charge(run, batch->commands.items[i].step);
    }
    return status;
}

static void forget_recording(const tsm_gpu *gpu, tsm_gpu_batch *batch) {
    if (batch->recording) gpu->driver->recorder->release(gpu->context, batch->recording);
    batch->recording = NULL;
}

static void record(run_state *run, tsm_gpu_batch *batch) {
    const tsm_gpu *gpu = run->gpu;
    batch->cannot_record = true;
    if (gpu->driver->recorder->begin(gpu->context, NULL) != TSM_OK) return;
    bool is_whole = queue_commands(run, batch, NULL) == TSM_OK;
    tsm_gpu_recording *recording = NULL;
    if (gpu->driver->recorder->end(gpu->context, &recording, NULL) != TSM_OK) return;
    batch->recording = recording;
    batch->cannot_record = !is_whole;
    if (!is_whole) forget_recording(gpu, batch);
}

/* A batch is recorded when it comes a second time with the same addresses. */
static tsm_status queue_batch(run_state *run, tsm_gpu_batch *batch) {
    const tsm_gpu *gpu = run->gpu;
    const tsm_gpu_recorder *recorder = gpu->driver->recorder;
    uint64_t generation = run->executable->workspace->generation;
    if (batch->generation != generation) {
        forget_recording(gpu, batch);
        batch->generation = generation;
    } else if (recorder && !batch->recording && !batch->cannot_record &&
               batch->commands.count > 1 && !run->seconds) {
        record(run, batch);
    }
    run->is_unchecked |= batch->has_checks;
    if (!recorder || !batch->recording || run->seconds)
        return queue_commands(run, batch, run->error);
    return recorder->replay(gpu->context, batch->recording, run->error);
}

/* ---- Actions ---- */

static tsm_status download(const run_state *run, void *to, tsm_gpu_place from, int64_t bytes) {
    return tsm_gpu_download(run->gpu, to, tsm_gpu_address_of(run->executable, from), bytes,
                            run->error);
}

/* Reads the start of the parcel, and so waits for the device. */
static tsm_status read_status(run_state *run, int64_t bytes) {
    run->is_unchecked = false;
    tsm_status status = download(run, run->parcel, (tsm_gpu_place){TSM_SLOT_PARCEL}, bytes);
    const tsm_gpu_status *word = (const tsm_gpu_status *)run->parcel;
    if (status != TSM_OK || !word->check) return status;
    const tsm_gpu_check *check = &run->executable->checks.items[word->check - 1];
    if (check->explainer) {
        return tsm_gpu_run_fallback(run->executable, check->explainer, run->memory, run->context,
                                    run->error);
    }
    return tsm_report_fault(run->error,
                            &(tsm_fault){true, check->origin, word->index, check->extent});
}

static tsm_status check(run_state *run) {
    return run->is_unchecked ? read_status(run, sizeof(tsm_gpu_status)) : TSM_OK;
}

static tsm_status read_scalar(run_state *run, tsm_gpu_scalar scalar, tsm_dtype dtype,
                              int64_t *value) {
    *value = scalar.value;
    if (!scalar.place.slot) return TSM_OK;
    int64_t element = 0;
    tsm_status status = check(run);
    if (status == TSM_OK)
        status = download(run, &element, scalar.place, (int64_t)tsm_dtype_size(dtype));
    *value = tsm_load_integer(dtype, &element, 0);
    return status;
}

static tsm_status run_actions(run_state *run, const tsm_gpu_actions *actions);

static tsm_status run_loop(run_state *run, const tsm_gpu_action *loop) {
    int64_t limit, goes_on = 0;
    tsm_status status = read_scalar(run, loop->limit, TSM_INT64, &limit);
    if (status == TSM_OK) status = read_scalar(run, loop->condition, TSM_BOOL, &goes_on);
    for (int64_t done = 0; status == TSM_OK && goes_on && done < limit;) {
        status = tsm_check_cancelled(run->context, run->error);
        if (status == TSM_OK) status = run_actions(run, &loop->bodies[0]);
        if (status == TSM_OK) status = read_scalar(run, loop->next_condition, TSM_BOOL, &goes_on);
        if (++done % ITERATIONS_AHEAD == 0 && status == TSM_OK)
            status = read_status(run, sizeof(tsm_gpu_status));
    }
    return status;
}

static tsm_status run_action(run_state *run, const tsm_gpu_action *action) {
    tsm_status status;
    int64_t condition;
    switch (action->kind) {
    case TSM_DO_BATCH:
        if ((status = tsm_gpu_enter(run->gpu, run->error)) != TSM_OK) return status;
        status = queue_batch(run, action->batch);
        tsm_gpu_leave(run->gpu);
        return status;
    case TSM_DO_FALLBACK:
        if ((status = check(run)) != TSM_OK) return status;
        return tsm_gpu_run_fallback(run->executable, action->fallback, run->memory, run->context,
                                    run->error);
    case TSM_DO_IF:
        status = read_scalar(run, action->condition, TSM_BOOL, &condition);
        return status == TSM_OK ? run_actions(run, &action->bodies[!condition]) : status;
    case TSM_DO_LOOP: return run_loop(run, action);
    case TSM_DO_CHECK: break;
    }
    return check(run);
}

static tsm_status run_actions(run_state *run, const tsm_gpu_actions *actions) {
    tsm_status status = TSM_OK;
    for (int i = 0; i < actions->count && status == TSM_OK; i++) {
        status = run_action(run, &actions->items[i]);
        if (run->seconds) charge(run, actions->items[i].step);
    }
    return status;
}

/* ---- Runs ---- */

static tsm_status send_inputs(const run_state *run, void *const *inputs) {
    const tsm_gpu_executable *executable = run->executable;
    int64_t parcel_bytes = executable->slot_bytes[TSM_SLOT_PARCEL];
    memset(run->parcel, 0, (size_t)parcel_bytes);
    for (int i = 0; i < executable->input_count; i++) {
        const tsm_gpu_port *port = &executable->inputs[i];
        tsm_status status = TSM_OK;
        if (!port->place.slot || !port->bytes) continue;
        if (port->mirror) {
            status = tsm_gpu_update_device(port->mirror, run->error);
        } else if (port->place.slot == TSM_SLOT_PARCEL) {
            memcpy(run->parcel + port->place.offset, inputs[i], (size_t)port->bytes);
        } else {
            status = tsm_gpu_upload(run->gpu, tsm_gpu_address_of(executable, port->place),
                                    inputs[i], port->bytes, run->error);
        }
        if (status != TSM_OK) return status;
    }
    tsm_gpu_address parcel = {executable->slots.items[TSM_SLOT_PARCEL]};
    return tsm_gpu_upload(run->gpu, parcel, run->parcel, parcel_bytes, run->error);
}

static tsm_status fetch_outputs(run_state *run, void *const *outputs) {
    const tsm_gpu_executable *executable = run->executable;
    tsm_status status = read_status(run, executable->slot_bytes[TSM_SLOT_PARCEL]);
    for (int i = 0; i < executable->output_count && status == TSM_OK; i++) {
        const tsm_gpu_port *port = &executable->outputs[i];
        if (!port->place.slot || !port->bytes) continue;
        if (port->mirror) {
            port->mirror->state = TSM_NEWER_ON_DEVICE;
        } else if (port->place.slot == TSM_SLOT_PARCEL) {
            memcpy(outputs[i], run->parcel + port->place.offset, (size_t)port->bytes);
        } else {
            status = download(run, outputs[i], port->place, port->bytes);
        }
    }
    return status;
}

tsm_status tsm_gpu_executable_run(tsm_gpu_executable *executable, void *const *inputs,
                                  void *const *outputs, tsm_run_context *context, double *seconds,
                                  tsm_error *error) {
    tsm_gpu_workspace *workspace = executable->workspace;
    run_state run = {executable, workspace->gpu, .context = context, .error = error};
    run.seconds = seconds;
    tsm_status status = tsm_gpu_check_process(error);
    if (status != TSM_OK) return status;
    pthread_mutex_lock(&workspace->lock);
    status = reserve(&run);
    if (status == TSM_OK) status = send_inputs(&run, inputs);
    run.clock = seconds ? tsm_seconds() : 0;
    if (status == TSM_OK) status = run_actions(&run, &executable->actions);
    if (status == TSM_OK) status = fetch_outputs(&run, outputs);
    trim(workspace);
    pthread_mutex_unlock(&workspace->lock);
    return status;
}

void tsm_gpu_executable_release(tsm_gpu_executable *executable) {
    tsm_gpu *gpu = executable->workspace->gpu;
    tsm_gpu_release(gpu, &executable->literals);
    if (tsm_gpu_enter(gpu, NULL) != TSM_OK) return;
    for (int i = 0; i < executable->batches.count; i++) {
        tsm_gpu_batch *batch = executable->batches.items[i];
        forget_recording(gpu, batch);
        for (int j = 0; j < batch->commands.count; j++) {
            tsm_gpu_call *call = batch->commands.items[j].call;
            if (call) gpu->driver->library->release(gpu->context, call);
        }
    }
    tsm_gpu_leave(gpu);
}

int tsm_gpu_executable_count_fallbacks(const tsm_gpu_executable *executable) {
    return executable->fallback_count;
}

void tsm_gpu_executable_report(const tsm_gpu_executable *executable, int index, tsm_text *json) {
    const tsm_gpu_account *account = &executable->accounts[index];
    tsm_text_print(json, "\"tier\": \"%s\", \"launches\": %d, \"transfers\": [",
                   account->detours.count ? "host"
                   : account->calls       ? "library"
                                          : "device",
                   account->launches + account->calls);
    for (int i = 0; i < account->detours.count; i++) {
        const tsm_gpu_detour *detour = &account->detours.items[i];
        tsm_text_print(json,
                       "%s{\"kind\": \"%s\", \"to_host\": %" PRId64 ", \"to_device\": %" PRId64 "}",
                       i ? ", " : "", detour->kind, detour->to_host, detour->to_device);
    }
    tsm_text_print(json, "], \"source\": ");
    if (account->source) {
        tsm_text_json(json, account->source);
    } else {
        tsm_text_print(json, "null");
    }
}
