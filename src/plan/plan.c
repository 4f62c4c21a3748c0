/* Runs the planner's phases on a graph and, from the inside out, on its bodies. */
#include "plan/planner.h"

static tsm_plan *make_plan(tsm_arena *arena, const tsm_graph *graph, tsm_plan_options options,
                           bool is_body);

/* A loop's body gives its condition and then its states, and takes its iteration and then its
 * states, so each output but the first overwrites the input with the same index. */
static const int *overwrite_states(tsm_arena *arena, const tsm_graph *body) {
    int *overwrites = TSM_NEW(arena, int, body->outputs.count);
    for (int i = 0; i < body->outputs.count; i++) overwrites[i] = i ? i : -1;
    return overwrites;
}

static void plan_bodies(tsm_planner *planner, tsm_step *step) {
    tsm_value node = step->kernel;
    if (!node || (node->primitive != TSM_OP_IF && node->primitive != TSM_OP_LOOP)) return;
    step->body_arena = tsm_new_buffer(planner, 0);
    for (int i = 0; i < TSM_COUNT_OF(step->bodies) && node->bodies->graphs[i]; i++) {
        const tsm_graph *body = node->bodies->graphs[i];
        tsm_plan_options options = planner->options;
        options.eager_outputs = false;
        options.overwrites =
            node->primitive == TSM_OP_LOOP ? overwrite_states(planner->arena, body) : NULL;
        const tsm_plan *plan = step->bodies[i] = make_plan(planner->arena, body, options, true);
        step->body_arena->bytes = tsm_max(step->body_arena->bytes, plan->arena_bytes);
        for (int j = 0; j < plan->steps.count; j++) {
            step->may_fail |= plan->steps.items[j].may_fail;
        }
    }
}

static void count_finished_outputs(tsm_planner *planner) {
    tsm_plan *plan = planner->plan;
    tsm_find_lifetimes(planner);
    plan->finished_outputs = TSM_NEW(planner->arena, int, plan->steps.count);
    for (int i = 0, count = 0; i < plan->steps.count; i++) {
        while (count < plan->output_count && planner->outputs[count]->last_step <= i) count++;
        plan->finished_outputs[i] = count;
    }
}

static tsm_plan *make_plan(tsm_arena *arena, const tsm_graph *graph, tsm_plan_options options,
                           bool is_body) {
    tsm_planner planner = {arena, graph, options, is_body};
    planner.states = TSM_NEW(arena, tsm_node_state, graph->nodes.count);
    planner.inputs = TSM_NEW(arena, tsm_buffer *, graph->inputs.count);
    planner.outputs = TSM_NEW(arena, tsm_buffer *, graph->outputs.count);
    planner.plan = TSM_NEW(arena, tsm_plan, 1);
    planner.plan->input_count = graph->inputs.count;
    planner.plan->output_count = graph->outputs.count;
    for (int i = 0; i < graph->outputs.count; i++) {
        tsm_buffer *output = tsm_new_buffer(&planner, tsm_bytes(graph->outputs.items[i]));
        planner.outputs[i] = output;
        if (options.overwrites && options.overwrites[i] >= 0) continue;
        output->space = TSM_IN_OUTPUT;
        output->place = i;
    }

    tsm_fuse(&planner);
    for (int i = planner.groups.count - 1; i >= 0; i--) {
        plan_bodies(&planner, &planner.groups.items[i]->step);
        tsm_append_group(&planner, planner.groups.items[i]);
    }
    if (options.fuse) {
        tsm_merge_nests(&planner);
        tsm_hoist_steps(&planner);
    }
    tsm_place_buffers(&planner);
    if (options.fuse) tsm_trim_to_borders(&planner);
    tsm_find_lifetimes(&planner);
    if (options.fuse) tsm_find_relays(&planner);
    tsm_assign_arena(&planner);
    if (options.eager_outputs) count_finished_outputs(&planner);
    return planner.plan;
}

tsm_plan *tsm_plan_graph(tsm_arena *arena, const tsm_graph *graph, tsm_plan_options options) {
    jmp_buf escape;
    jmp_buf *outer = arena->escape;
    if (setjmp(escape)) {
        arena->escape = outer;
        return NULL;
    }
    arena->escape = &escape;
    tsm_plan *plan = make_plan(arena, graph, options, false);
    arena->escape = outer;
    return plan;
}
