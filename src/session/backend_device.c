/* Runs stages on a device. */
#include "base/error.h"
#include "session/backend.h"

static tsm_status fetch_for_device(void *source, tsm_constant_request request, const void **data,
                                   tsm_error *error) {
    return tsm_hold_constant(source, request, /*is_on_device=*/true, data, error);
}

static tsm_status fetch_nothing(void *context, tsm_constant_request request, const void **data,
                                tsm_error *error) {
    (void)context, (void)request, (void)error;
    *data = NULL;
    return TSM_OK;
}

/* The variables are the last inputs that a run is given. A loop's iteration has none. */
static bool list_mirrors(const tsm_stage_source *source, tsm_gpu_request *request) {
    const tsm_session *session = source->session;
    if (source->runner->body || !session->variable_count) return true;
    tsm_gpu_mirror **mirrors =
        TSM_NEW(source->graph->arena, tsm_gpu_mirror *, source->graph->inputs.count);
    int first = source->runner->given_count - session->variable_count;
    for (int i = 0; mirrors && i < session->variable_count; i++)
        mirrors[first + i] = session->variables[i].mirror;
    request->mirrors = mirrors;
    return mirrors != NULL;
}

static tsm_status prepare(tsm_stage_source *source, tsm_error *error) {
    tsm_session *session = source->session;
    tsm_stage *stage = source->stage;
    tsm_gpu_request request = {&session->device,
                               source->graph,
                               source->plan,
                               source->overwrites,
                               .constants = {fetch_for_device, source},
                               .cpu = &session->cpu,
                               .host_constants = {tsm_fetch_for_cpu, source}};
    if (!list_mirrors(source, &request)) return tsm_out_of_memory(error);
    tsm_status status =
        tsm_gpu_executable_create(&stage->arena, &request, &stage->on_device, error);
    if (status != TSM_OK) return status;
    session->statistics.host_fallbacks +=
        (uint64_t)tsm_gpu_executable_count_fallbacks(stage->on_device);
    return tsm_executable_create(&stage->arena, &session->cpu, source->plan,
                                 (tsm_constant_source){fetch_nothing}, &stage->executable, error);
}

static void release(tsm_stage *stage) {
    if (stage->on_device) tsm_gpu_executable_release(stage->on_device);
}

static tsm_status run(tsm_runner *runner, const tsm_stage *stage, void *const *outputs,
                      double *seconds, tsm_error *error) {
    return tsm_gpu_executable_run(stage->on_device, runner->inputs.items, outputs, runner->context,
                                  seconds, error);
}

/* In a child of fork(), the lock may be held for ever, and no run could use the room. */
static void free_workspace(tsm_session *session) {
    if (tsm_gpu_check_process(NULL) != TSM_OK) return;
    pthread_mutex_lock(&session->device.lock);
    tsm_gpu_empty_workspace(&session->device);
    pthread_mutex_unlock(&session->device.lock);
}

static void report(const tsm_stage *stage, int step, tsm_text *json) {
    tsm_gpu_executable_report(stage->on_device, step, json);
}

const tsm_backend tsm_device_backend = {prepare,        release, run,
                                        free_workspace, report,  .aligns_captures = true};
