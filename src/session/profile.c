/* Times each step of a run, and reports on them. */
#include <inttypes.h>

#include "base/error.h"
#include "base/machine.h"
#include "session/backend.h"

/* A long loop's later visits count in the totals, but are left out of the timeline. */
enum { MAX_VISITS = 1 << 14 };

/* The stage's place in the profile, or -1 if memory ran out. */
static int find_or_add(tsm_runner *runner, tsm_stage *stage) {
    tsm_profile *profile = runner->profile;
    for (int i = 0; i < profile->stages.count; i++) {
        if (profile->stages.items[i].stage == stage) return i;
    }
    int steps = tsm_executable_step_count(stage->executable);
    tsm_timed_stage timed = {stage, TSM_NEW(&profile->arena, double, steps), profile->kernel_count};
    if (!timed.seconds || !TSM_PUSH(&profile->arena, &profile->stages, timed)) return -1;
    profile->kernel_count += steps;
    tsm_find_stage(runner); /* Keeps the stage until it is reported on. */
    return profile->stages.count - 1;
}

double *tsm_profile_stage(tsm_runner *runner, tsm_stage *stage) {
    tsm_profile *profile = runner->profile;
    int index = find_or_add(runner, stage);
    if (index < 0) return NULL;
    if (!profile->is_last_run || profile->visits.count == MAX_VISITS) {
        return profile->stages.items[index].seconds;
    }
    int steps = tsm_executable_step_count(stage->executable);
    double *seconds = TSM_NEW(&profile->arena, double, steps);
    tsm_timed_visit visit = {index, tsm_seconds(), seconds};
    return seconds && TSM_PUSH(&profile->arena, &profile->visits, visit) ? seconds : NULL;
}

static void add_visits_to_totals(tsm_profile *profile) {
    for (int i = 0; i < profile->visits.count; i++) {
        const tsm_timed_visit *visit = &profile->visits.items[i];
        tsm_timed_stage *timed = &profile->stages.items[visit->stage];
        for (int step = 0; step < tsm_executable_step_count(timed->stage->executable); step++) {
            timed->seconds[step] += visit->seconds[step];
        }
    }
}

static tsm_status time_runs(tsm_session *session, const tsm_tensor *inputs, size_t input_count,
                            int runs, tsm_profile *profile, tsm_error *error) {
    size_t count = (size_t)session->outputs.count;
    tsm_tensor *outputs = TSM_NEW(&profile->arena, tsm_tensor, count);
    if (!outputs) return tsm_out_of_memory(error);
    tsm_status status = TSM_OK;
    for (int run = 0; run < runs && status == TSM_OK; run++) {
        profile->is_last_run = run == runs - 1;
        profile->start = tsm_seconds();
        status = tsm_run_request(session, inputs, input_count, outputs, count, profile, error);
        profile->end = tsm_seconds();
        for (size_t i = 0; i < count; i++) {
            tsm_free(outputs[i].data);
            outputs[i].data = NULL;
        }
    }
    add_visits_to_totals(profile);
    return status;
}

static void report_tier(const tsm_session *session, const tsm_profile *profile, tsm_text *json) {
    const tsm_gpu *gpu = session->device.gpu;
    tsm_text_print(json, "\"device\": \"%s\", ", gpu ? gpu->name : "cpu");
    if (gpu) {
        tsm_text_print(json, "\"tier\": \"device\", \"tier_reason\": ");
        tsm_text_json(json, gpu->facts.name);
        return;
    }
    int compiled = 0, interpreted = 0;
    for (int i = 0; i < profile->stages.count; i++) {
        tsm_executable_count_loops(profile->stages.items[i].stage->executable, &compiled,
                                   &interpreted);
    }
    const char *tier =
        interpreted ? (compiled ? "mixed" : "interpreted") : (compiled ? "compiled" : "built-in");
    tsm_text_print(json, "\"tier\": \"%s\", \"tier_reason\": ", tier);
    if (interpreted) {
        tsm_tier_explain(session->tier, json);
    } else {
        tsm_text_json(json, compiled ? "every loop that gains from it is compiled"
                                     : "no loop would gain from being compiled");
    }
}

/* Within a visit, each step was timed from the end of the one before. The numbers are whole, since
 * printf would write a decimal comma in some locales. */
static void report_last_run(const tsm_profile *profile, tsm_text *json) {
    const char *separator = "";
    tsm_text_print(json, "\"last_run\": {\"start\": %.0fe-9, \"seconds\": %.0fe-9, \"steps\": [",
                   profile->start * 1e9, (profile->end - profile->start) * 1e9);
    for (int i = 0; i < profile->visits.count; i++) {
        const tsm_timed_visit *visit = &profile->visits.items[i];
        const tsm_timed_stage *timed = &profile->stages.items[visit->stage];
        double start = visit->start - profile->start;
        for (int step = 0; step < tsm_executable_step_count(timed->stage->executable); step++) {
            tsm_text_print(json, "%s[%d, %.0fe-9, %.0fe-9]", separator, timed->first_kernel + step,
                           start * 1e9, visit->seconds[step] * 1e9);
            start += visit->seconds[step];
            separator = ", ";
        }
    }
    tsm_text_print(json, "]}, ");
}

static void report(const tsm_session *session, const tsm_profile *profile, int runs,
                   tsm_text *json) {
    int64_t arena_bytes = 0;
    const char *separator = "";
    tsm_text_print(json, "{");
    report_last_run(profile, json);
    tsm_text_print(
        json, "\"instruction_set\": \"%s\", \"threads\": %d, \"stages\": %d, \"kernels\": [",
        tsm_isa_name(session->cpu.isa), session->cpu.machine.threads, profile->stages.count);
    for (int i = 0; i < profile->stages.count; i++) {
        const tsm_timed_stage *timed = &profile->stages.items[i];
        const tsm_executable *executable = timed->stage->executable;
        arena_bytes = tsm_max(arena_bytes, tsm_executable_arena_bytes(executable));
        for (int step = 0; step < tsm_executable_step_count(executable); step++) {
            tsm_text_print(json, "%s{", separator);
            tsm_executable_report(executable, step, timed->seconds[step] / runs, json);
            tsm_text_print(json, ", ");
            session->backend->report(timed->stage, step, json);
            tsm_text_print(json, "}");
            separator = ", ";
        }
    }
    tsm_text_print(json, "], \"arena_bytes\": %" PRId64 ", ", arena_bytes);
    report_tier(session, profile, json);
    tsm_text_print(json, "}");
}

tsm_status tsm_session_profile(tsm_session *session, const tsm_tensor *inputs, size_t input_count,
                               int runs, char **json, tsm_error *error) {
    tsm_profile profile = {tsm_arena_make(&session->allocator)};
    runs = (int)tsm_max(runs, 1);
    *json = NULL;
    tsm_status status = time_runs(session, inputs, input_count, runs, &profile, error);
    if (status == TSM_OK) {
        tsm_text text = tsm_text_make(&session->allocator);
        report(session, &profile, runs, &text);
        status = tsm_text_finish(&text, json, error);
    }
    for (int i = 0; i < profile.stages.count; i++) {
        tsm_cache_release(session, profile.stages.items[i].stage);
    }
    tsm_arena_release(&profile.arena);
    return status;
}
