/* Exports a model: lowers and plans it as a session would, for one set of shapes, and has the plan
 * written out. The session is its own, so none of that needs a lock. */
#include "export/export.h"

#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/growable.h"
#include "lower/container.h"

enum { LONGEST_PREFIX = 40 };

/* Reads as much of the struct as the caller's version has. */
static tsm_status read_options(const tsm_export_options *given, tsm_export_options *options,
                               tsm_error *error) {
    *options = (tsm_export_options)TSM_EXPORT_OPTIONS_INIT;
    if (!given) return TSM_OK;
    tsm_status status = tsm_read_growable(options, given, "TSM_EXPORT_OPTIONS_INIT", error);
    if (status != TSM_OK || options->shapes || !options->shape_count) return status;
    return tsm_report(error, TSM_INVALID_ARGUMENT, "the array of shapes is NULL");
}

/* The prefix becomes file names and identifiers. Those of run.c and of the kernels are taken. */
static tsm_status check_prefix(const char *prefix, tsm_error *error) {
    size_t length =
        strspn(prefix, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    bool starts_with_letter = length && !strspn(prefix, "0123456789_");
    if (!starts_with_letter || prefix[length] || length > LONGEST_PREFIX) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "the prefix is \"%.100s\"; it must be a letter and then at most %d ASCII "
                          "letters, digits and underscores",
                          prefix, LONGEST_PREFIX - 1);
    }
    if (!strcasecmp(prefix, "run") || !strcasecmp(prefix, "tsm") ||
        !strncasecmp(prefix, "tsm_", 4)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "the prefix \"%s\" is taken by the exported code itself", prefix);
    }
    return TSM_OK;
}

static tsm_status open_session(tsm_exporter *exporter, tsm_model *model) {
    tsm_options options = TSM_OPTIONS_INIT;
    options.threads = 1;
    options.compile = TSM_COMPILE_NEVER;
    options.allocator = &exporter->arena.allocator;
    /* Constants are then computed to the same bits as a session on the target has. */
    if (tsm_isa_available(exporter->target->isa)) options.isa = exporter->target->isa;
    return tsm_session_create(model, &options, &exporter->session, exporter->error);
}

static const void *refuse_stage(void *context, tsm_graph *graph, tsm_value value) {
    (void)context, (void)value;
    tsm_fail(graph, TSM_UNSUPPORTED,
             "a shape depends on the inputs' values, but an export's shapes are fixed.");
    return NULL;
}

/* Exported code has no strings, host functions, Fourier transforms or forests. */
static void refuse_host_work(tsm_graph *graph) {
    const bool *live = tsm_find_live(graph);
    for (int id = 0; live && id < graph->nodes.count; id++) {
        tsm_value node = graph->nodes.items[id];
        if (!live[id] && node->primitive != TSM_OP_INPUT) continue;
        if (node->dtype == TSM_STRING || node->primitive == TSM_OP_HOST ||
            node->primitive == TSM_OP_FOURIER || node->primitive == TSM_OP_FOREST) {
            graph->origin = node->origin;
            tsm_fail(graph, TSM_UNSUPPORTED, "%s cannot be exported; only the library runs them",
                     node->dtype == TSM_STRING ? "strings" : "operators of this kind");
        }
        for (int i = 0; i < tsm_body_count(node); i++) {
            refuse_host_work(node->bodies->graphs[i]);
            if (tsm_failed(node->bodies->graphs[i])) tsm_fail_as(graph, node->bodies->graphs[i]);
        }
    }
}

static void refuse_container(tsm_graph *graph, const char *name, tsm_kind kind) {
    if (kind == TSM_TENSOR) return;
    tsm_fail(graph, TSM_UNSUPPORTED, "\"%s\" is %s, but exported code takes and gives only tensors",
             name, tsm_describe_kind(kind));
}

static const tsm_plan *make_plan(tsm_graph *graph, const tsm_session *session,
                                 const tsm_export_options *options) {
    for (int i = 0; i < session->inputs.count; i++) {
        refuse_container(graph, session->inputs.infos[i].name, session->inputs.infos[i].kind);
    }
    const tsm_binding *bindings = tsm_fix_inputs(graph, &session->inputs, options);
    if (tsm_failed(graph)) return NULL;
    graph->stager = refuse_stage;
    tsm_lowering *lowering =
        tsm_lowering_create(graph, session->program, bindings, session->inputs.count);
    const tsm_ports *outputs = &session->outputs;
    const tsm_value *results =
        lowering ? tsm_lower(lowering, outputs->tensors, outputs->count) : NULL;
    for (int i = 0; results && i < outputs->count; i++) {
        refuse_container(graph, outputs->infos[i].name, tsm_kind_of(results[i]));
    }
    refuse_host_work(graph);
    /* Shapes that do not fit together may be the caller's fault. */
    if (graph->error.status == TSM_INVALID_MODEL && options->shape_count) {
        graph->error.status = TSM_INVALID_INPUT;
    }
    return tsm_stage_plan(session, graph, (tsm_plan_options){.hoist_constants = true});
}

static tsm_status make_files(tsm_exporter *exporter, const tsm_plan *plan) {
    jmp_buf escape;
    if (setjmp(escape)) {
        exporter->arena.escape = NULL;
        return exporter->status != TSM_OK ? exporter->status : tsm_out_of_memory(exporter->error);
    }
    exporter->arena.escape = &escape;
    exporter->macro_prefix = tsm_upper_case(exporter, exporter->prefix);
    tsm_start_weights(exporter);
    tsm_write_plan(exporter, plan);
    tsm_finish_weights(exporter);
    tsm_add_sources(exporter, plan, tsm_take_text(exporter, 0));
    exporter->arena.escape = NULL;
    return TSM_OK;
}

static tsm_status compile(tsm_exporter *exporter, const tsm_export_options *options) {
    tsm_arena arena = tsm_arena_make(options->allocator);
    tsm_graph *graph = tsm_graph_create(&arena);
    const tsm_plan *plan = graph ? make_plan(graph, exporter->session, options) : NULL;
    exporter->graph = graph;
    tsm_status status = plan    ? make_files(exporter, plan)
                        : graph ? tsm_pass_on(exporter->error, &graph->error)
                                : tsm_out_of_memory(exporter->error);
    tsm_arena_release(&arena);
    return status;
}

tsm_status tsm_model_export(tsm_model *model, const char *folder, const tsm_export_options *options,
                            tsm_error *error) {
    if (!folder || !*folder) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "the folder to export into has no name");
    }
    tsm_export_options chosen;
    tsm_status status = read_options(options, &chosen, error);
    if (status != TSM_OK) return status;
    tsm_exporter exporter = {.arena = tsm_arena_make(chosen.allocator),
                             .error = error,
                             .prefix = chosen.prefix ? chosen.prefix : "model",
                             .embeds_weights = chosen.embed_weights != 0,
                             .text = tsm_text_make(chosen.allocator)};
    status = check_prefix(exporter.prefix, error);
    if (status == TSM_OK) status = tsm_choose_target(&exporter, chosen.target);
    if (status == TSM_OK) status = open_session(&exporter, model);
    if (status == TSM_OK) status = compile(&exporter, &chosen);
    if (status == TSM_OK) {
        status = tsm_write_folder(folder, &exporter.files, &exporter.arena, error);
    }
    tsm_session_close(exporter.session);
    tsm_free(exporter.text.data);
    tsm_arena_release(&exporter.arena);
    return status;
}
