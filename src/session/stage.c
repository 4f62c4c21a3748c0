/* Takes a graph through the passes, the planner and the backend. */
#include "base/error.h"
#include "graph/marks.h"
#include "passes/passes.h"
#include "session/backend.h"

tsm_status tsm_hold_constant(const tsm_stage_source *source, tsm_constant_request request,
                             bool is_on_device, const void **data, tsm_error *error) {
    tsm_stage *stage = source->stage;
    /* The arena escapes here if it runs out, so make room before there is a share to lose. */
    TSM_APPEND(&stage->arena, &stage->constants, NULL);
    tsm_constant **constant = &stage->constants.items[--stage->constants.count];
    tsm_status status =
        tsm_constant_obtain(source->session, request, is_on_device, constant, error);
    if (status != TSM_OK) return status;
    stage->constants.count++;
    *data = tsm_constant_data(*constant);
    return TSM_OK;
}

const tsm_plan *tsm_stage_plan(const tsm_session *session, tsm_graph *graph,
                               tsm_plan_options options) {
    options.fuse = session->engine == TSM_ENGINE_OPTIMIZED;
    tsm_unmark(graph);
    if (options.fuse) {
        tsm_recognize(graph);
        tsm_simplify(graph);
    }
    if (tsm_failed(graph)) return NULL;
    const tsm_plan *plan = tsm_plan_graph(graph->arena, graph, options);
    if (!plan) tsm_fail_allocation(graph);
    return plan;
}

static tsm_status prepare(tsm_stage_source *source, tsm_graph *graph, tsm_plan_options options,
                          tsm_error *error) {
    const tsm_session *session = source->session;
    tsm_stage *stage = source->stage;
    stage->output_count = graph->outputs.count;
    stage->outputs = TSM_NEW(&stage->arena, tsm_type, stage->output_count);
    if (!stage->outputs) return tsm_out_of_memory(error);
    for (int i = 0; i < stage->output_count; i++) {
        tsm_value output = graph->outputs.items[i];
        stage->outputs[i] = (tsm_type){output->dtype, *output->shape};
    }
    if (session->engine == TSM_ENGINE_REFERENCE) {
        stage->graph = graph;
        return TSM_OK;
    }
    options.aligns_captures = stage->backend->aligns_captures;
    source->plan = tsm_stage_plan(session, graph, options);
    return source->plan ? stage->backend->prepare(source, error)
                        : tsm_pass_on(error, &graph->error);
}

tsm_status tsm_stage_create(tsm_session *session, const tsm_runner *runner, tsm_graph *graph,
                            tsm_plan_options options, tsm_stage **stage, tsm_error *error) {
    tsm_arena arena = tsm_arena_make(&session->allocator);
    tsm_stage *fresh = TSM_NEW(&arena, tsm_stage, 1);
    if (!fresh) return tsm_out_of_memory(error);
    fresh->arena = arena;
    fresh->backend = runner ? session->backend : &tsm_cpu_backend;
    tsm_stage_source source = {session, runner, fresh, graph, .overwrites = options.overwrites};
    tsm_status status = prepare(&source, graph, options, error);
    if (status == TSM_OK) {
        *stage = fresh;
    } else {
        tsm_stage_destroy(session, fresh);
    }
    return status;
}

tsm_status tsm_stage_enlist(tsm_session *session, tsm_stage *stage, tsm_error *error) {
    if (!stage->executable || !stage->backend->compiles_loops ||
        session->compile == TSM_COMPILE_NEVER)
        return TSM_OK;
    tsm_status status =
        tsm_executable_enlist(stage->executable, session->tier) ? TSM_OK : tsm_out_of_memory(error);
    if (status == TSM_OK && session->compile == TSM_COMPILE_ALWAYS) {
        status = tsm_tier_compile(session->tier, error);
    }
    if (status != TSM_OK) tsm_stage_destroy(session, stage);
    return status;
}

void tsm_stage_destroy(tsm_session *session, tsm_stage *stage) {
    if (stage->backend->release) stage->backend->release(stage);
    for (int i = 0; i < stage->constants.count; i++) {
        tsm_constant_release(session, stage->constants.items[i]);
    }
    tsm_arena arena = stage->arena;
    tsm_arena_release(&arena);
}
