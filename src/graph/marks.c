#include "graph/marks.h"

#include "graph/build.h"

static tsm_value emit_mark(tsm_graph *graph, tsm_mark mark, tsm_axes axes,
                           const tsm_value *operands, int count) {
    return tsm_emit(graph, (tsm_node){TSM_OP_MARK, .operands = operands, .operand_count = count,
                                      .axes = axes, .mark = &mark});
}

tsm_value tsm_watch(tsm_graph *graph, tsm_value x) {
    return emit_mark(graph, (tsm_mark){++graph->interned->last_tag}, 0, &x, 1);
}

tsm_value tsm_stop_gradient(tsm_graph *graph, tsm_value x) {
    return tsm_with_gradient(graph, NULL, 0, &x, 1);
}

tsm_value tsm_with_gradient(tsm_graph *graph, tsm_gradient_rule *rule, tsm_axes axes,
                            const tsm_value *operands, int count) {
    bool is_constant = true;
    for (int i = 0; i < count; i++) is_constant &= operands[i]->is_constant;
    if (is_constant || !tsm_keeps_marks(graph)) return operands[0];
    return emit_mark(graph, (tsm_mark){.rule = rule}, axes, operands, count);
}

static tsm_value pass_on(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)graph, (void)y, (void)operand;
    return dy;
}

tsm_value tsm_with_gradient_of(tsm_graph *graph, tsm_value value, tsm_value model) {
    return TSM_WITH_GRADIENT(graph, pass_on, 0, value, model);
}

/* ---- Removing them ---- */

static void copy_unmarked(tsm_graph *graph, const tsm_graph *source, tsm_table *bodies);

/* Each body is copied once, so that nodes that shared it can still be one node. */
static tsm_graph *unmarked_body(tsm_graph *graph, tsm_graph *const *body, tsm_table *bodies) {
    tsm_graph *copy = tsm_table_find(bodies, (const void *)body, sizeof(tsm_graph *));
    if (copy) return copy;
    copy = tsm_graph_create_beside(graph);
    if (!copy) return NULL;
    for (int i = 0; i < (*body)->inputs.count; i++) {
        tsm_input(copy, (*body)->inputs.items[i]->dtype, (*body)->inputs.items[i]->shape);
    }
    copy_unmarked(copy, *body, bodies);
    if (tsm_failed(copy)) tsm_fail_as(graph, copy);
    tsm_table_entry *entry =
        tsm_table_insert(bodies, graph->arena, (const void *)body, sizeof(tsm_graph *));
    if (entry) entry->value = copy;
    if (!entry) tsm_fail_allocation(graph);
    return copy;
}

/* Gives the draft of a loop the states that `taped` has and its own body lacks. */
static void add_tapes(tsm_graph *graph, tsm_node *draft, const tsm_graph *taped) {
    int count = 1 + taped->inputs.count, added = count - draft->operand_count;
    int first = 1 + taped->outputs.count - added;
    tsm_value *operands = TSM_GRAPH_NEW(graph, tsm_value, count);
    for (int i = 0; i < count && !tsm_failed(graph); i++) {
        if (i < first || i >= first + added) {
            operands[i] = draft->operands[i < first ? i : i - added];
        } else {
            tsm_value tape = taped->inputs.items[i - 1];
            operands[i] = tsm_full(graph, tape->dtype, tape->shape, 0);
        }
    }
    draft->operands = operands;
    draft->operand_count = count;
}

static tsm_value unmarked_node(tsm_graph *graph, tsm_value node, const tsm_value *copies,
                               tsm_table *bodies) {
    if (node->primitive == TSM_OP_INPUT) return graph->inputs.items[node->index];
    if (node->primitive == TSM_OP_MARK) return copies[node->operands[0]->id];
    if (!tsm_body_count(node)) return tsm_emit_copy(graph, node, copies);
    tsm_bodies copied = {0};
    tsm_node draft = *node;
    const tsm_origin *origin = graph->origin;
    draft.bodies = &copied;
    draft.operands = tsm_copy_operands(graph, node, copies);
    for (int i = 0; i < tsm_body_count(node); i++) {
        tsm_graph *const *body = &node->bodies->graphs[i];
        for (; (*body)->taped; body = &(*body)->taped) add_tapes(graph, &draft, (*body)->taped);
        copied.graphs[i] = unmarked_body(graph, body, bodies);
    }
    if (tsm_failed(graph)) return TSM_POISON;
    graph->origin = node->origin;
    tsm_value copy = tsm_emit(graph, draft);
    graph->origin = origin;
    return copy;
}

/* Gives `graph` the outputs of `source`, which has the same inputs and may be the same graph. */
static void copy_unmarked(tsm_graph *graph, const tsm_graph *source, tsm_table *bodies) {
    int count = source->nodes.count;
    bool *live = TSM_GRAPH_NEW(graph, bool, count);
    tsm_value *copies = TSM_GRAPH_NEW(graph, tsm_value, count);
    if (tsm_failed(graph)) return;
    tsm_mark_live(source, live);
    for (int id = 0; id < count && !tsm_failed(graph); id++) {
        if (live[id]) copies[id] = unmarked_node(graph, source->nodes.items[id], copies, bodies);
    }
    if (tsm_failed(graph)) return;
    tsm_values outputs = source->outputs;
    graph->outputs = (tsm_values){0};
    for (int i = 0; i < outputs.count; i++) tsm_add_output(graph, copies[outputs.items[i]->id]);
}

void tsm_unmark(tsm_graph *graph) {
    tsm_table bodies = {0};
    if (tsm_keeps_marks(graph)) copy_unmarked(graph, graph, &bodies);
}
