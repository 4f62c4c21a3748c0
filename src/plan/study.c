/* What flows forwards, before fusion sweeps back: views, and the worth of constants. */
#include "plan/planner.h"

static bool is_work(tsm_value node) {
    if (node->primitive == TSM_OP_CAST) return tsm_bytes(node) <= tsm_bytes(node->operands[0]);
    return node->operand_count && !tsm_is(node, TSM_MOVEMENT);
}

static void weigh_constant(const tsm_planner *planner, tsm_value node) {
    /* Which part of a table is taken tends to depend on the shapes, as with position embeddings. */
    if (node->primitive == TSM_OP_SLICE || node->primitive == TSM_OP_GATHER) return;
    tsm_node_state *state = tsm_state_of(planner, node);
    if (node->primitive == TSM_OP_WEIGHT) state->weight_bytes = (int64_t)tsm_bytes(node);
    for (int i = 0; i < node->operand_count; i++) {
        const tsm_node_state *operand = tsm_state_of(planner, node->operands[i]);
        state->weight_bytes = tsm_min(state->weight_bytes + operand->weight_bytes, TSM_MAX_COUNT);
        state->is_worked_on |= operand->is_worked_on;
    }
    state->is_worked_on |= state->weight_bytes && is_work(node);
}

tsm_value tsm_before_updates(const tsm_planner *planner, tsm_value x) {
    x = tsm_unmoved(x);
    return x->primitive == TSM_OP_UPDATE ? tsm_state_of(planner, x)->original : x;
}

void tsm_study_nodes(tsm_planner *planner) {
    const tsm_graph *graph = planner->graph;
    bool *live = TSM_NEW(planner->arena, bool, graph->nodes.count);
    tsm_mark_live(graph, live);
    tsm_find_families(planner, live);
    for (int id = 0; id < graph->nodes.count; id++) {
        tsm_value node = graph->nodes.items[id];
        if (!live[id]) continue;
        if (node->is_constant) weigh_constant(planner, node);
        if (node->primitive == TSM_OP_UPDATE) {
            planner->states[id].original = tsm_before_updates(planner, node->operands[0]);
        } else if (node->primitive == TSM_OP_SCATTER) {
            tsm_state_of(planner, tsm_unmoved(node->operands[0]))->scattered_at = id;
        }
        if (!tsm_is(node, TSM_MOVEMENT)) continue;
        tsm_view *view = tsm_arena_allocate(planner->arena, sizeof *view);
        tsm_view_of(planner, node->operands[0], view);
        tsm_move_view(view, node);
        planner->states[id].view = view;
    }
}

/* Work on weights is done once and kept, unless that takes more memory than the weights do: a
 * small type stays small, and a mask is cheaper to compute in a nest than to keep for each shape.
 */
bool tsm_is_left_to_backend(const tsm_planner *planner, tsm_value node) {
    const tsm_node_state *state = tsm_state_of(planner, node);
    if (node->primitive == TSM_OP_LITERAL || node->primitive == TSM_OP_WEIGHT) return true;
    if (!node->is_constant || !planner->options.hoist_constants) return false;
    if (state->is_packed || tsm_is_host_result(node)) return true;
    return state->is_worked_on && !tsm_is(node, TSM_MOVEMENT | TSM_TUPLE) &&
           (int64_t)tsm_bytes(node) <= state->weight_bytes;
}
