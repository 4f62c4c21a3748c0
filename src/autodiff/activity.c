/* One sweep, in order. It recurses only into bodies, as deep as graphs nest. */
#include "autodiff/activity.h"

#include "graph/marks.h"
#include "graph/type.h"

/* Conditions and indices choose among values, and roundings are flat between their steps. */
static bool carries(tsm_value node, int operand) {
    switch (node->primitive) {
    case TSM_OP_FLOOR:
    case TSM_OP_CEIL:
    case TSM_OP_ROUND:
    case TSM_OP_ARGSORT:
    case TSM_OP_WRAP_INDEX: return false;
    case TSM_OP_CAST: return tsm_is_float(node) || !tsm_is_float(node->operands[0]);
    case TSM_OP_SELECT:
    case TSM_OP_IF: return operand > 0;
    case TSM_OP_LOOP: return operand > 1;
    case TSM_OP_GATHER:
    case TSM_OP_SCATTER: return operand != 1;
    case TSM_OP_MARK: return operand > 0 || tsm_is_watch(node);
    default: return !tsm_is(node, TSM_PREDICATE);
    }
}

bool tsm_is_active_operand(const tsm_activity *activity, tsm_value node, int operand) {
    return tsm_is_active(activity, node->operands[operand]) && carries(node, operand);
}

bool tsm_has_active_operand(const tsm_activity *activity, tsm_value node) {
    for (int i = 0; i < node->operand_count; i++) {
        if (tsm_is_active_operand(activity, node, i)) return true;
    }
    return false;
}

static void spread(tsm_graph *graph, const tsm_graph *source, const tsm_activity *activity);

/* Raises the flag of each output that varies with the flagged inputs. True if any was down. */
static bool spread_to_outputs(tsm_graph *graph, const tsm_graph *body, const bool *inputs,
                              bool *outputs) {
    tsm_activity activity = {0, body->nodes.count, TSM_GRAPH_NEW(graph, bool, body->nodes.count)};
    if (tsm_failed(graph)) return false;
    for (int i = 0; i < body->inputs.count; i++) {
        activity.flags[body->inputs.items[i]->id] = inputs[i];
    }
    spread(graph, body, &activity);
    bool has_changed = false;
    for (int i = 0; i < body->outputs.count; i++) {
        if (outputs[i] || !tsm_is_active(&activity, body->outputs.items[i])) continue;
        has_changed = outputs[i] = true;
    }
    return has_changed;
}

/* A state's input and output have the same index. */
void tsm_spread_to_states(tsm_graph *graph, const tsm_graph *body, bool *inputs) {
    while (spread_to_outputs(graph, body, inputs, inputs)) continue;
}

/* A flag for each result of an active tuple, or NULL after failing the graph. */
static const bool *find_active_results(tsm_graph *graph, const tsm_activity *activity,
                                       tsm_value tuple) {
    bool *operands = TSM_GRAPH_NEW(graph, bool, tuple->operand_count);
    bool *results = TSM_GRAPH_NEW(graph, bool, tsm_result_count(tuple));
    if (tsm_failed(graph)) return NULL;
    for (int i = 0; i < tuple->operand_count; i++) {
        operands[i] = tsm_is_active_operand(activity, tuple, i);
    }
    if (tuple->primitive == TSM_OP_LOOP) {
        tsm_spread_to_states(graph, tuple->bodies->graphs[0], operands + 1);
        return operands + 2;
    }
    if (tuple->primitive == TSM_OP_IF) {
        tsm_graph *const *arms = tuple->bodies->graphs;
        spread_to_outputs(graph, arms[0], operands + 1, results);
        spread_to_outputs(graph, arms[1], operands + 1 + arms[0]->inputs.count, results);
        return results;
    }
    for (int i = 0; i < tsm_result_count(tuple); i++) {
        results[i] = tsm_dtype_is(tsm_result_type(tuple, i).dtype, TSM_FLOAT);
    }
    return results;
}

/* The xs of `source` are flagged already. `graph` lends its arena, and takes any failure. */
static void spread(tsm_graph *graph, const tsm_graph *source, const tsm_activity *activity) {
    int count = activity->end - activity->first;
    const bool **results = TSM_GRAPH_NEW(graph, const bool *, count);
    tsm_spend(graph, count); /* A loop's body is swept at least twice, and so on inwards. */
    for (int place = 0; place < count && !tsm_failed(graph); place++) {
        tsm_value node = source->nodes.items[activity->first + place];
        bool is_active = tsm_has_active_operand(activity, node);
        if (is_active && node->primitive == TSM_OP_PROJECT) {
            is_active = results[node->operands[0]->id - activity->first][node->index];
        } else if (is_active && tsm_is(node, TSM_TUPLE)) {
            results[place] = find_active_results(graph, activity, node);
        }
        activity->flags[place] |= is_active;
    }
}

tsm_activity tsm_find_activity(tsm_graph *graph, tsm_values xs, tsm_values ys) {
    if (!xs.count || tsm_failed(graph)) return (tsm_activity){0};
    const tsm_graph *source = xs.items[0]->graph;
    int first = source->nodes.count, end = 0;
    for (int i = 0; i < xs.count; i++) first = (int)tsm_min(first, xs.items[i]->id);
    for (int i = 0; i < ys.count; i++) end = (int)tsm_max(end, ys.items[i]->id + 1);
    tsm_activity activity = {first, (int)tsm_max(first, end)};
    activity.flags = TSM_GRAPH_NEW(graph, bool, activity.end - first);
    for (int i = 0; i < xs.count && !tsm_failed(graph); i++) {
        if (xs.items[i]->id < end) activity.flags[xs.items[i]->id - first] = true;
    }
    spread(graph, source, &activity);
    return tsm_failed(graph) ? (tsm_activity){0} : activity;
}
