/* Runs stages on the CPU, each run in its runner's own workspace. */
#include "base/error.h"
#include "session/backend.h"

tsm_status tsm_fetch_for_cpu(void *source, tsm_constant_request request, const void **data,
                             tsm_error *error) {
    return tsm_hold_constant(source, request, /*is_on_device=*/false, data, error);
}

static tsm_status prepare(tsm_stage_source *source, tsm_error *error) {
    tsm_stage *stage = source->stage;
    return tsm_executable_create(&stage->arena, &source->session->cpu, source->plan,
                                 (tsm_constant_source){tsm_fetch_for_cpu, source},
                                 &stage->executable, error);
}

/* Growing by half again means that lengths which creep upwards seldom pay for fresh pages. */
static tsm_status reserve_workspace(tsm_runner *runner, size_t bytes, tsm_error *error) {
    if (runner->workspace && bytes <= runner->workspace_bytes) return TSM_OK;
    size_t grown = runner->workspace_bytes + runner->workspace_bytes / 2;
    tsm_free(runner->workspace);
    runner->workspace_bytes = bytes > grown ? bytes : grown;
    runner->workspace = tsm_allocate(&runner->session->allocator, runner->workspace_bytes);
    if (runner->workspace) return TSM_OK;
    runner->workspace_bytes = 0;
    return tsm_report(error, TSM_OUT_OF_MEMORY,
                      "out of memory: this run needs %zu bytes to work in", bytes);
}

static tsm_status run(tsm_runner *runner, const tsm_stage *stage, void *const *outputs,
                      double *seconds, tsm_error *error) {
    tsm_status status =
        reserve_workspace(runner, tsm_executable_workspace_bytes(stage->executable), error);
    if (status != TSM_OK) return status;
    return tsm_executable_run(stage->executable, runner->inputs.items, outputs, runner->workspace,
                              runner->context, seconds, error);
}

static void report(const tsm_stage *stage, int step, tsm_text *json) {
    tsm_executable_report_tier(stage->executable, step, json);
}

const tsm_backend tsm_cpu_backend = {prepare, .run = run, .report = report, .compiles_loops = true};
