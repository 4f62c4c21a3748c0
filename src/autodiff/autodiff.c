/* Prepares the forward graph for the backward pass. Both steps copy nodes, so an x is known by its
 * tag: every watch that has the tag stands for it, and its gradient is the sum of theirs. */
#include "autodiff/autodiff.h"

#include "autodiff/backward.h"
#include "autodiff/rules.h"
#include "autodiff/sum.h"
#include "passes/rewrite.h"

typedef struct {
    bool is_wanted;
    tsm_value gradient;
} variable;

typedef struct {
    int64_t first_tag, end_tag;
    variable *by_tag;
} variables;

static variable *variable_of(const variables *all, tsm_value node) {
    if (!tsm_is_watch(node) || node->mark->tag < all->first_tag) return NULL;
    if (node->mark->tag >= all->end_tag) return NULL;
    return &all->by_tag[node->mark->tag - all->first_tag];
}

static bool is_wanted(const variables *all, tsm_value node) {
    const variable *found = variable_of(all, node);
    return found && found->is_wanted;
}

/* An x with no elements is a literal, even when it is watched. */
static variables list_variables(tsm_graph *graph, tsm_values xs) {
    variables all = {INT64_MAX};
    for (int i = 0; i < xs.count; i++) {
        if (!tsm_is_watch(xs.items[i])) continue;
        all.first_tag = tsm_min(all.first_tag, xs.items[i]->mark->tag);
        all.end_tag = tsm_max(all.end_tag, xs.items[i]->mark->tag + 1);
    }
    all.by_tag = TSM_GRAPH_NEW(graph, variable, tsm_max(all.end_tag - all.first_tag, 0));
    for (int i = 0; i < xs.count && all.by_tag; i++) {
        if (tsm_is_watch(xs.items[i])) variable_of(&all, xs.items[i])->is_wanted = true;
    }
    return all;
}

/* ---- A gradient inside a body, of an x outside it ---- */

/* By id, a copy in `graph` of each node of `source` that depends on an x, and else the node itself.
 * `source` is `graph`, or encloses it. NULL after failing `graph`. */
static const tsm_value *bring_in(tsm_graph *graph, const tsm_graph *source, const variables *all) {
    int count = source->nodes.count, parameters = source->inputs.count - source->captures.count;
    const tsm_value *outer = source->parent ? bring_in(graph, source->parent, all) : NULL;
    tsm_value *copies = TSM_GRAPH_NEW(graph, tsm_value, count);
    for (int id = 0; id < count && !tsm_failed(graph); id++) {
        tsm_value node = copies[id] = source->nodes.items[id];
        bool depends = is_wanted(all, node);
        for (int i = 0; i < node->operand_count; i++) {
            depends |= copies[node->operands[i]->id] != node->operands[i];
        }
        if (depends) copies[id] = tsm_emit_copy(graph, node, copies);
        if (outer && node->primitive == TSM_OP_INPUT && node->index >= parameters) {
            tsm_value captured = source->captures.items[node->index - parameters];
            if (outer[captured->id] != captured) copies[id] = outer[captured->id];
        }
    }
    return tsm_failed(graph) ? NULL : copies;
}

/* Makes `ys` values of `graph`, with the whole way from the xs in it. Returns an id that no x comes
 * before. */
static int localize(tsm_graph *graph, tsm_values ys, tsm_values xs, const variables *all) {
    int first = graph->nodes.count;
    bool is_local = true;
    for (int i = 0; i < xs.count; i++) {
        is_local &= xs.items[i]->graph == graph;
        first = (int)tsm_min(first, xs.items[i]->id);
    }
    for (int i = 0; i < ys.count; i++) ys.items[i] = tsm_capture(graph, ys.items[i]);
    if (is_local) return first;
    const tsm_value *copies = bring_in(graph, graph, all);
    for (int i = 0; copies && i < ys.count; i++) ys.items[i] = copies[ys.items[i]->id];
    return 0;
}

/* ---- Attention ---- */

/* Attention has a gradient that never holds the scores, so it is recognised first. The values that
 * lowering holds stay spelt out. When they are recognised in their turn, before planning, they
 * become the very nodes that are made here, so the forward pass is computed once. Counting the
 * values in use as outputs makes both rounds decide alike. */
static void recognize_attention(tsm_graph *graph, tsm_values ys, tsm_values in_use) {
    static const tsm_rule *const tables[] = {tsm_attention_rules, NULL};
    tsm_values outputs = graph->outputs;
    graph->outputs = (tsm_values){0};
    for (int i = 0; i < ys.count; i++) tsm_add_output(graph, ys.items[i]);
    for (int i = 0; i < in_use.count; i++) {
        if (in_use.items[i]->graph == graph) tsm_add_output(graph, in_use.items[i]);
    }
    if (!tsm_failed(graph)) tsm_rewrite(graph, tables, NULL);
    for (int i = 0; i < ys.count && !tsm_failed(graph); i++) ys.items[i] = graph->outputs.items[i];
    graph->outputs = outputs;
}

const tsm_value *tsm_differentiate(tsm_graph *graph, tsm_objective objective,
                                   tsm_gradient_options options) {
    variables all = list_variables(graph, objective.xs);
    tsm_objective local = {.seeds = objective.seeds};
    for (int i = 0; i < objective.ys.count; i++) {
        tsm_append_value(graph, &local.ys, objective.ys.items[i]);
    }
    if (tsm_failed(graph)) return NULL;
    int first = localize(graph, local.ys, objective.xs, &all);
    recognize_attention(graph, local.ys, options.in_use);
    for (int id = first; id < graph->nodes.count; id++) {
        tsm_value node = graph->nodes.items[id];
        if (is_wanted(&all, node)) tsm_append_value(graph, &local.xs, node);
    }
    const tsm_value *parts =
        (options.recompute ? tsm_pull_back_recomputing : tsm_pull_back)(graph, local);
    tsm_value *gradients = TSM_GRAPH_NEW(graph, tsm_value, objective.xs.count);
    if (tsm_failed(graph)) return NULL;
    for (int i = 0; i < local.xs.count; i++) {
        variable *owner = variable_of(&all, local.xs.items[i]);
        owner->gradient = tsm_add_gradients(graph, owner->gradient, parts[i]);
    }
    for (int i = 0; i < objective.xs.count; i++) {
        tsm_value x = objective.xs.items[i];
        tsm_value total = tsm_is_watch(x) ? variable_of(&all, x)->gradient : NULL;
        gradients[i] = tsm_cast(graph, total ? total : tsm_zero_gradient(graph, x), x->dtype);
    }
    return tsm_failed(graph) ? NULL : gradients;
}
