/* Lowers a program for one request, and cuts the graph into stages as the rules ask for values.
 *
 * The graph stays whole. A stage is a copy of the part that computes its guard, and it also outputs
 * whatever of that part the rest of the model will need; all of its outputs are inputs to the
 * stages after it. A stage thus does not depend on what follows it, so any guard value can carry on
 * from it. Lowering is deterministic, so after a miss it meets the stages that have run again, in
 * order. */
#include "base/error.h"
#include "base/machine.h"
#include "lower/container.h"
#include "session/runner.h"

typedef struct {
    tsm_runner *runner;
    tsm_lowering *lowering;
    tsm_values known;     /* What each of the runner's inputs holds. */
    TSM_LIST(int) guards; /* Their places among those. */
    int stages_met, loop_results_met;
} stager;

enum { IS_KNOWN = 1, IS_COMPUTED = 2, IS_WANTED_LATER = 4, IS_ASKED = 8 };

static void flag_operands(uint8_t *flags, tsm_value node, uint8_t flag) {
    for (int i = 0; i < node->operand_count; i++) flags[node->operands[i]->id] |= flag;
}

/* Whether the stage has the node's elements, as opposed to a view or a tuple. */
static bool is_stage_result(const uint8_t *flags, tsm_value node) {
    if (node->primitive == TSM_OP_PROJECT) return flags[node->operands[0]->id] & IS_COMPUTED;
    if (node->primitive == TSM_OP_MARK) return false;
    return flags[node->id] & IS_COMPUTED && !tsm_is(node, TSM_MOVEMENT | TSM_TUPLE);
}

/* Appends `asked`, and then the stage's other outputs, to the known values. */
static void choose_outputs(stager *s, tsm_graph *graph, tsm_values asked) {
    tsm_values live = tsm_lowering_live_values(s->lowering);
    uint8_t *flags = TSM_GRAPH_NEW(graph, uint8_t, graph->nodes.count);
    if (!flags) return;
    for (int i = 0; i < s->known.count; i++) flags[s->known.items[i]->id] = IS_KNOWN;
    for (int i = 0; i < live.count; i++) flags[live.items[i]->id] |= IS_WANTED_LATER;
    bool has_room = true;
    for (int i = 0; i < asked.count; i++) {
        flags[asked.items[i]->id] = IS_COMPUTED | IS_ASKED;
        has_room &= TSM_PUSH(graph->arena, &s->known, asked.items[i]);
    }
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        if (flags[id] & IS_KNOWN) flags[id] = IS_KNOWN;
        if (flags[id] & IS_COMPUTED) flag_operands(flags, graph->nodes.items[id], IS_COMPUTED);
    }
    for (int id = graph->nodes.count - 1; id >= 0 && has_room; id--) {
        tsm_value node = graph->nodes.items[id];
        /* A rule that reads a host function's count goes on to use its other results. */
        if (tsm_is_host_result(node) && is_stage_result(flags, node)) flags[id] |= IS_WANTED_LATER;
        if (!(flags[id] & IS_WANTED_LATER) || flags[id] & (IS_KNOWN | IS_ASKED)) continue;
        if (node->is_constant) continue;
        if (is_stage_result(flags, node)) {
            has_room = TSM_PUSH(graph->arena, &s->known, node);
        } else {
            flag_operands(flags, node, IS_WANTED_LATER);
        }
    }
    if (!has_room) tsm_fail_allocation(graph);
}

/* What follows a stage. It is all zeros if that is only a guard. */
typedef struct {
    /* The run's end: what it wants, and for each of the graph's outputs the input it overwrites. */
    const tsm_layout *layouts;
    const int *overwrites;
    /* Or a loop. */
    const tsm_loop_operand *operands;
    tsm_open_loop loop;
} ending;

static bool keep_ending(tsm_stage *stage, const ending *end, size_t wanted_count) {
    stage->loop = end->loop;
    if (end->layouts) {
        size_t bytes = wanted_count * sizeof *end->layouts;
        return (stage->layouts = tsm_arena_copy(&stage->arena, end->layouts, bytes));
    }
    size_t bytes = (size_t)end->loop.operand_count * sizeof *end->operands;
    return !bytes || (stage->operands = tsm_arena_copy(&stage->arena, end->operands, bytes));
}

/* The stage for the runner's present key: from the cache, or else made from `graph`. */
static tsm_status obtain_stage(tsm_runner *runner, tsm_graph *graph, ending end, tsm_stage **stage,
                               tsm_error *error) {
    tsm_session *session = runner->session;
    *stage = tsm_find_stage(runner);
    if (*stage) return TSM_OK;
    tsm_plan_options options = {end.overwrites, .hoist_constants = true};
    options.eager_outputs = runner->context->listener.hear && end.layouts && !runner->body;
    tsm_status status = tsm_stage_create(session, runner, graph, options, stage, error);
    if (status == TSM_OK) status = tsm_stage_enlist(session, *stage, error);
    if (status != TSM_OK) return status;
    session->statistics.plans_built++;
    if (!keep_ending(*stage, &end, (size_t)runner->wanted.count)) {
        tsm_stage_destroy(session, *stage);
        return tsm_out_of_memory(error);
    }
    return tsm_cache_add(session, tsm_stages_of(runner), &runner->key, *stage, error);
}

/* Makes `asked` known by a stage, and runs that unless it has run. Others may plan meanwhile, as
 * the iterations of a loop must. */
static void add_stage(stager *s, tsm_graph *graph, tsm_values asked, ending end) {
    tsm_session *session = s->runner->session;
    int first = s->known.count;
    choose_outputs(s, graph, asked);
    if (tsm_failed(graph) || s->stages_met++ < s->runner->stages_run) return;
    tsm_graph *part =
        tsm_extract(graph, s->known.items, first, s->known.items + first, s->known.count - first);
    tsm_stage *stage;
    if (!part || obtain_stage(s->runner, part, end, &stage, &graph->error) != TSM_OK) return;
    double start = tsm_seconds();
    pthread_mutex_unlock(&session->planning_lock);
    tsm_advance(s->runner, stage, &graph->error);
    pthread_mutex_lock(&session->planning_lock);
    session->statistics.planning_seconds -= tsm_seconds() - start;
}

/* A value that is read again is in the key already, and needs no stage. */
static const void *read_value(void *context, tsm_graph *graph, tsm_value guard) {
    stager *s = context;
    for (int i = 0; i < s->guards.count; i++) {
        int place = s->guards.items[i];
        if (s->known.items[place] == guard) return s->runner->inputs.items[place];
    }
    int first = s->known.count;
    if (!TSM_PUSH(graph->arena, &s->guards, first)) tsm_fail_allocation(graph);
    add_stage(s, graph, (tsm_values){&guard, 1, 1}, (ending){0});
    return tsm_failed(graph) ? NULL : s->runner->inputs.items[first];
}

/* `dtype` is that of a container with no parts. */
static tsm_value bind_input(stager *s, tsm_graph *graph, const tsm_tensor *given, tsm_dtype dtype) {
    int count = (int)tsm_part_count(given);
    tsm_value *parts = TSM_GRAPH_NEW(graph, tsm_value, count);
    for (int i = 0; parts && i < count; i++) {
        const tsm_tensor *part = tsm_part_at(given, (size_t)i);
        tsm_shape shape = tsm_shape_of(part->rank, part->shape);
        parts[i] = tsm_input(graph, part->dtype, &shape);
        if (!TSM_PUSH(graph->arena, &s->known, parts[i])) tsm_fail_allocation(graph);
    }
    if (!parts) return TSM_POISON;
    if (given->kind == TSM_TENSOR) return parts[0];
    return tsm_contain(graph, given->kind, count ? parts[count - 1]->dtype : dtype, parts, count);
}

static tsm_layout layout_of(tsm_value value) {
    const tsm_container *container = tsm_as_container(value);
    return container ? (tsm_layout){container->kind, container->dtype, container->count}
                     : (tsm_layout){TSM_TENSOR, value->dtype, 1};
}

static const tsm_value *run_loop(void *context, tsm_graph *graph, const tsm_open_loop *loop,
                                 const tsm_binding *bindings) {
    stager *s = context;
    int first = s->known.count, result_count = loop->state_count + loop->scan_count;
    tsm_loop_operand *operands = TSM_GRAPH_NEW(graph, tsm_loop_operand, loop->operand_count);
    tsm_value *results = TSM_GRAPH_NEW(graph, tsm_value, result_count);
    tsm_values asked = {0};
    for (int i = 0; i < loop->operand_count && !tsm_failed(graph); i++) {
        operands[i] = (tsm_loop_operand){bindings[i].tensor, layout_of(bindings[i].value)};
        tsm_values parts = tsm_parts_of(&bindings[i].value);
        for (int j = 0; j < parts.count; j++) {
            if (!TSM_PUSH(graph->arena, &asked, parts.items[j])) tsm_fail_allocation(graph);
        }
    }
    add_stage(s, graph, asked, (ending){.operands = operands, .loop = *loop});
    /* Constants stay constants for the stages that follow. The loop has counted on in its number.
     */
    for (int i = 0; i < asked.count && !tsm_failed(graph); i++) {
        tsm_value part = asked.items[i];
        if (part->is_constant)
            s->known.items[first + i] = tsm_input(graph, part->dtype, part->shape);
    }
    for (int i = 0; i < result_count && !tsm_failed(graph); i++) {
        const tsm_tensor *result = &s->runner->loop_results.items[s->loop_results_met++];
        results[i] = bind_input(s, graph, result, result->dtype);
    }
    return tsm_failed(graph) ? NULL : results;
}

static tsm_lowering *bind_inputs(stager *s, tsm_graph *graph) {
    const tsm_runner *runner = s->runner;
    tsm_binding *bindings = TSM_GRAPH_NEW(graph, tsm_binding, runner->slots.count);
    int count = 0;
    for (int i = 0; bindings && i < runner->slots.count; i++) {
        const tsm_slot *slot = &runner->slots.items[i];
        if (!slot->value) continue;
        tsm_dtype dtype = slot->info ? slot->info->dtype : slot->value->dtype;
        bindings[count++] = (tsm_binding){slot->tensor, bind_input(s, graph, slot->value, dtype)};
    }
    if (tsm_failed(graph)) return NULL;
    tsm_lowering *lowering = tsm_lowering_create(graph, runner->session->program, bindings, count);
    if (lowering) tsm_lowering_allow_iteration(lowering, run_loop, runner->body);
    return lowering;
}

static void check_updates(const tsm_runner *runner, tsm_graph *graph, const tsm_value *results) {
    int first_variable = runner->given_count - runner->session->variable_count;
    for (int i = 0; i < runner->overwrites.count && !tsm_failed(graph); i++) {
        int input = runner->overwrites.items[i];
        if (input < 0 || input < first_variable) continue;
        tsm_value old = graph->inputs.items[input], update = results[i];
        if (old->dtype == update->dtype && old->shape == update->shape) continue;
        tsm_report(&graph->error, TSM_INVALID_ARGUMENT,
                   "the variable \"%s\" is %s, but its update is %s",
                   runner->session->variables[input - first_variable].value.name,
                   tsm_type_of(old).text, tsm_describe_value(update).text);
    }
}

static ending describe_ending(const tsm_runner *runner, tsm_graph *graph,
                              const tsm_value *results) {
    tsm_layout *layouts = TSM_GRAPH_NEW(graph, tsm_layout, runner->wanted.count);
    int *overwrites = TSM_GRAPH_NEW(graph, int, graph->outputs.count);
    for (int i = 0, output = 0; i < runner->wanted.count && !tsm_failed(graph); i++) {
        layouts[i] = layout_of(results[i]);
        for (int j = 0; j < layouts[i].part_count; j++) {
            overwrites[output++] = layouts[i].kind == TSM_TENSOR ? runner->overwrites.items[i] : -1;
        }
    }
    return (ending){layouts, overwrites};
}

/* Whether the caller chose anything that lowering depends on. */
static bool is_shaped_by_caller(const tsm_runner *runner) {
    for (int i = 0; i < runner->slots.count; i++) {
        const tsm_tensor_info *info = runner->slots.items[i].info;
        if (!info || !runner->slots.items[i].value) continue;
        if (info->rank < 0 || info->kind != TSM_TENSOR || info->is_optional) return true;
        for (int axis = 0; axis < info->rank; axis++) {
            if (info->shape[axis] < 0) return true;
        }
    }
    return runner->stages_run > 0;
}

static tsm_status plan_rest(tsm_runner *runner, tsm_graph *graph, tsm_stage **last,
                            tsm_error *error) {
    stager s = {runner};
    graph->run = runner->context;
    graph->stager = read_value;
    graph->stager_context = &s;
    s.lowering = bind_inputs(&s, graph);
    const tsm_value *results =
        s.lowering ? tsm_lower(s.lowering, runner->wanted.items, runner->wanted.count) : NULL;
    graph->stager = NULL;
    graph->stager_context = NULL;
    ending end = {0};
    if (results) {
        check_updates(runner, graph, results);
        end = describe_ending(runner, graph, results);
    }

    tsm_graph *rest = graph;
    if (s.stages_met) {
        rest = tsm_extract(graph, s.known.items, s.known.count, graph->outputs.items,
                           graph->outputs.count);
    }
    if (!tsm_failed(graph)) return obtain_stage(runner, rest, end, last, error);
    /* Shapes that do not fit together are the input's fault, if the model left them open. */
    if (graph->error.status == TSM_INVALID_MODEL && is_shaped_by_caller(runner)) {
        graph->error.status = TSM_INVALID_INPUT;
    }
    return tsm_pass_on(error, &graph->error);
}

tsm_status tsm_plan_rest(tsm_runner *runner, tsm_stage **last, tsm_error *error) {
    tsm_session *session = runner->session;
    tsm_graph *graph = tsm_graph_create(&runner->graphs);
    if (!graph) return tsm_out_of_memory(error);
    pthread_mutex_lock(&session->planning_lock);
    double start = tsm_seconds();
    tsm_status status = plan_rest(runner, graph, last, error);
    tsm_cache_trim(session, session->capacity); /* Only now, so that old stages hand on weights. */
    session->statistics.planning_seconds += tsm_seconds() - start;
    pthread_mutex_unlock(&session->planning_lock);
    return status;
}
