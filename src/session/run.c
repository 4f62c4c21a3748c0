/* Runs a request's stages, from the cache for as long as it has them. */
#include "base/budget.h"
#include "base/error.h"
#include "graph/evaluate.h"
#include "session/backend.h"

/* ---- Runners ---- */

static tsm_runner *idle_or_new_runner(tsm_session *session) {
    pthread_mutex_lock(&session->cache_lock);
    tsm_runner *runner = session->idle_runners;
    if (runner) session->idle_runners = runner->next;
    pthread_mutex_unlock(&session->cache_lock);
    if (runner) return runner;
    runner = tsm_allocate(&session->allocator, sizeof *runner);
    if (!runner) return NULL;
    *runner = (tsm_runner){.session = session,
                           .arena = tsm_arena_make(&session->allocator),
                           .graphs = tsm_arena_make(&session->allocator),
                           .key = tsm_text_make(&session->allocator)};
    return runner;
}

tsm_runner *tsm_take_runner(tsm_session *session, tsm_run_context *context, tsm_profile *profile) {
    tsm_runner *runner = idle_or_new_runner(session);
    if (!runner) return NULL;
    runner->context = context;
    runner->profile = profile;
    runner->body = NULL;
    runner->has_given_outputs = false;
    return runner;
}

static void free_workspace(tsm_runner *runner) {
    tsm_free(runner->workspace);
    runner->workspace = NULL;
    runner->workspace_bytes = 0;
}

void tsm_return_runner(tsm_runner *runner) {
    tsm_session *session = runner->session;
    if (session->kept_workspace_bytes && runner->workspace_bytes > session->kept_workspace_bytes) {
        free_workspace(runner);
    }
    pthread_mutex_lock(&session->cache_lock);
    runner->next = session->idle_runners;
    session->idle_runners = runner;
    pthread_mutex_unlock(&session->cache_lock);
}

void tsm_free_runners(tsm_session *session) {
    pthread_mutex_lock(&session->cache_lock);
    tsm_runner *idle = session->idle_runners;
    session->idle_runners = NULL;
    pthread_mutex_unlock(&session->cache_lock);
    for (tsm_runner *runner; (runner = idle);) {
        idle = runner->next;
        tsm_arena_release(&runner->arena);
        tsm_arena_release(&runner->graphs);
        tsm_free(runner->key.data);
        tsm_free(runner->workspace);
        tsm_free(runner);
    }
}

/* ---- Stages ---- */

static tsm_status execute(tsm_runner *runner, tsm_stage *stage, void *const *outputs,
                          tsm_error *error) {
    void *const *inputs = runner->inputs.items;
    if (stage->graph) {
        return tsm_evaluate_in(runner->context, stage->graph, (const void *const *)inputs, outputs,
                               error);
    }
    double *seconds = runner->profile ? tsm_profile_stage(runner, stage) : NULL;
    if (runner->profile && !seconds) return tsm_out_of_memory(error);
    return stage->backend->run(runner, stage, outputs, seconds, error);
}

void *tsm_add_stage_output(tsm_runner *runner, size_t bytes) {
    if (!TSM_PUSH(&runner->arena, &runner->inputs, NULL)) return NULL;
    void **output = &runner->inputs.items[runner->inputs.count - 1];
    return *output = tsm_allocate(&runner->session->allocator, bytes);
}

static bool allocate_stage_outputs(tsm_runner *runner, const tsm_stage *stage) {
    for (int i = 0; i < stage->output_count; i++) {
        if (!tsm_add_stage_output(runner, tsm_type_bytes(&stage->outputs[i]))) return false;
    }
    return true;
}

tsm_status tsm_advance(tsm_runner *runner, tsm_stage *stage, tsm_error *error) {
    int first = runner->inputs.count;
    tsm_status status = allocate_stage_outputs(runner, stage)
                            ? execute(runner, stage, runner->inputs.items + first, error)
                            : tsm_out_of_memory(error);
    if (status == TSM_OK && stage->operands) {
        status = tsm_iterate(runner, stage, first, error);
    } else if (status == TSM_OK) {
        tsm_text_append(&runner->key, runner->inputs.items[first], tsm_type_bytes(stage->outputs));
    }
    if (status == TSM_OK && runner->key.failed) status = tsm_out_of_memory(error);
    runner->stages_run++;
    tsm_cache_release(runner->session, stage);
    return status;
}

/* Prepares the caller's outputs, and lists where each of the stage's goes. */
static tsm_status place_results(const tsm_runner *runner, const tsm_stage *stage,
                                tsm_tensor *outputs, size_t count, void **addresses,
                                tsm_error *error) {
    int placed = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = tsm_output_name(runner->session, outputs, i);
        tsm_status status = tsm_prepare_result(runner, &outputs[i], name, &stage->layouts[i],
                                               &stage->outputs[placed], error);
        if (status != TSM_OK) return status;
        for (size_t j = 0; j < tsm_part_count(&outputs[i]); j++) {
            addresses[placed++] = tsm_part_at(&outputs[i], j)->data;
        }
    }
    for (int i = (int)count; i < runner->wanted.count; i++) {
        addresses[placed++] = runner->inputs.items[runner->overwrites.items[i]];
    }
    return TSM_OK;
}

static tsm_status finish(tsm_runner *runner, tsm_stage *stage, tsm_tensor *outputs, size_t count,
                         tsm_error *error) {
    /* The list holds the memory that the caller gave, if any, and then where each output goes. */
    runner->outputs.count = 0;
    for (size_t i = 0; i <= count + (size_t)stage->output_count; i++) {
        void *given = i < count ? outputs[i].data : NULL;
        if (!TSM_PUSH(&runner->arena, &runner->outputs, given)) return tsm_out_of_memory(error);
    }
    void **given = runner->outputs.items, **addresses = given + count;
    tsm_status status = place_results(runner, stage, outputs, count, addresses, error);
    bool updates_variables = (size_t)runner->wanted.count > count;
    if (updates_variables) runner->session->is_changing_variables = true;
    if (status == TSM_OK) status = execute(runner, stage, addresses, error);
    if (updates_variables) runner->session->is_changing_variables = false;
    /* An iteration's strings may go on pointing to the run's text. */
    for (size_t i = 0; i < count && status == TSM_OK && !runner->body; i++) {
        status = tsm_own_strings(runner->session, &outputs[i], error);
    }
    for (size_t i = 0; i < count && status == TSM_OK && !runner->body; i++) {
        if (!given[i]) tsm_hand_over(outputs[i].data);
    }
    for (size_t i = 0; i < count && status != TSM_OK; i++) {
        if (!given[i]) tsm_free(outputs[i].data);
        outputs[i].data = given[i];
    }
    return status;
}

tsm_status tsm_run_stages(tsm_runner *runner, tsm_tensor *outputs, size_t count, tsm_error *error) {
    tsm_status status = TSM_OK;
    tsm_stage *stage;
    runner->stages_run = runner->loop_results.count = 0;
    while (status == TSM_OK && (stage = tsm_find_stage(runner)) && !stage->layouts) {
        status = tsm_advance(runner, stage, error);
    }
    if (status == TSM_OK && !stage) status = tsm_plan_rest(runner, &stage, error);
    if (status == TSM_OK) {
        status = finish(runner, stage, outputs, count, error);
        tsm_cache_release(runner->session, stage);
    }
    for (int i = runner->given_count; i < runner->inputs.count; i++)
        tsm_free(runner->inputs.items[i]);
    tsm_arena_reset(&runner->graphs);
    return status;
}

/* ---- Runs and the memory limit ---- */

static void give_up_caches(tsm_session *session) {
    tsm_enter_session(session);
    tsm_free_runners(session);
    pthread_mutex_lock(&session->planning_lock);
    tsm_cache_trim(session, 0);
    pthread_mutex_unlock(&session->planning_lock);
    if (session->backend->free_workspace) session->backend->free_workspace(session);
}

bool tsm_make_room(tsm_session *session) {
    const tsm_budget *budget = tsm_budget_of(&session->allocator);
    size_t refused = budget->refused;
    if (!refused || refused > budget->limit) return false;
    tsm_session *sibling = session->sibling;
    if (sibling) give_up_caches(sibling);
    give_up_caches(session);
    return true;
}

static unsigned count_refusals(const tsm_session *session) {
    return tsm_budget_of(&session->allocator)->refusals;
}

/* What earlier runs have left behind never keeps one that fits the memory limit from running. */
static tsm_status run_within_limit(tsm_runner *runner, tsm_tensor *outputs, size_t count,
                                   tsm_error *error) {
    tsm_session *session = runner->session;
    unsigned refusals = count_refusals(session);
    tsm_status status = tsm_run_stages(runner, outputs, count, error);
    bool was_refused = status == TSM_OUT_OF_MEMORY && count_refusals(session) != refusals;
    if (!was_refused || runner->profile || !tsm_make_room(session)) return status;
    free_workspace(runner);
    tsm_arena_release(&runner->graphs);
    tsm_arena_release(&runner->context->text);
    if (runner->has_given_outputs) return status; /* A second try would write over them. */
    status = tsm_rewind_request(runner, error);
    return status == TSM_OK ? tsm_run_stages(runner, outputs, count, error) : status;
}

static void tell_listener(void *context, int finished_outputs) {
    tsm_runner *runner = context;
    runner->has_given_outputs |= finished_outputs > 0;
    runner->session->listener.hear(runner->session->listener.context, finished_outputs);
}

tsm_status tsm_run_request(tsm_session *session, const tsm_tensor *inputs, size_t input_count,
                           tsm_tensor *outputs, size_t output_count, tsm_profile *profile,
                           tsm_error *error) {
    tsm_run_context context = {tsm_arena_make(&session->allocator), &session->cancellations,
                               atomic_load(&session->cancellations), session->watcher};
    tsm_enter_session(session);
    unsigned refusals = count_refusals(session);
    tsm_runner *runner = tsm_take_runner(session, &context, profile);
    if (!runner) return tsm_budget_explain(&session->allocator, tsm_out_of_memory(error), error);
    if (session->listener.hear) context.listener = (tsm_listener){tell_listener, runner};
    tsm_status status = session->variable_count ? tsm_lock_variables(session, error) : TSM_OK;
    if (status == TSM_OK) {
        status =
            tsm_read_request(runner, inputs, input_count, outputs, output_count, !profile, error);
        if (status == TSM_OK) status = run_within_limit(runner, outputs, output_count, error);
        if (session->variable_count) pthread_mutex_unlock(&session->variables_lock);
    }
    tsm_return_runner(runner);
    tsm_arena_release(&context.text);
    if (count_refusals(session) == refusals) return status; /* A device may have run out. */
    return tsm_budget_explain(&session->allocator, status, error);
}

tsm_status tsm_session_run(tsm_session *session, const tsm_tensor *inputs, size_t input_count,
                           tsm_tensor *outputs, size_t output_count, tsm_error *error) {
    return tsm_run_request(session, inputs, input_count, outputs, output_count, NULL, error);
}
