/* Finds the xs, and runs the backward pass on each graph from the innermost out.
 *
 * Recognising attention and recomputing both copy nodes, so an x is known by its tag: every watch
 * that has the tag stands for it, and its gradient is the sum of theirs. */
#include "autodiff/autodiff.h"

#include "autodiff/activity.h"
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
    bool are_local; /* All are in the graph that the gradients are built in, */
    int first_id;   /* and none comes before this node. */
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
    variables all = {INT64_MAX, .are_local = true, .first_id = graph->nodes.count};
    for (int i = 0; i < xs.count; i++) {
        if (!tsm_is_watch(xs.items[i])) continue;
        all.first_tag = tsm_min(all.first_tag, xs.items[i]->mark->tag);
        all.end_tag = tsm_max(all.end_tag, xs.items[i]->mark->tag + 1);
        all.are_local &= xs.items[i]->graph == graph;
        all.first_id = (int)tsm_min(all.first_id, xs.items[i]->id);
    }
    all.by_tag = TSM_GRAPH_NEW(graph, variable, tsm_max(all.end_tag - all.first_tag, 0));
    for (int i = 0; i < xs.count && all.by_tag; i++) {
        if (tsm_is_watch(xs.items[i])) variable_of(&all, xs.items[i])->is_wanted = true;
    }
    return all;
}

static tsm_value captured_by(tsm_value input) {
    const tsm_graph *body = input->graph;
    return body->captures.items[input->index - (body->inputs.count - body->captures.count)];
}

/* Where the xs enter `source`: as their watches, or through what it captures. */
static tsm_values find_entries(tsm_graph *graph, const tsm_graph *source, const variables *all) {
    tsm_values entries = {0};
    for (int id = all->are_local ? all->first_id : 0; id < source->nodes.count; id++) {
        tsm_value node = source->nodes.items[id];
        if (is_wanted(all, node)) tsm_append_value(graph, &entries, node);
    }
    if (all->are_local || !source->parent) return entries;
    tsm_values outer = find_entries(graph, source->parent, all);
    tsm_activity activity = tsm_find_activity(graph, outer, source->captures);
    for (int i = source->inputs.count - source->captures.count; i < source->inputs.count; i++) {
        tsm_value input = source->inputs.items[i];
        if (tsm_is_active(&activity, captured_by(input))) tsm_append_value(graph, &entries, input);
    }
    return entries;
}

/* Adds to the gradients of the xs in `source`. Returns what is left for the graph around it. */
static tsm_objective pull_back_level(tsm_graph *graph, const tsm_graph *source, tsm_objective level,
                                     const variables *all, bool recompute) {
    level.xs = find_entries(graph, source, all);
    const tsm_value *parts = (recompute ? tsm_pull_back_recomputing : tsm_pull_back)(graph, level);
    tsm_values ys = {0}, seeds = {0};
    for (int i = 0; parts && i < level.xs.count; i++) {
        variable *owner = variable_of(all, level.xs.items[i]);
        if (owner) {
            owner->gradient = tsm_add_gradients(graph, owner->gradient, parts[i]);
        } else if (parts[i]) {
            tsm_append_value(graph, &ys, captured_by(level.xs.items[i]));
            tsm_append_value(graph, &seeds, parts[i]);
        }
    }
    return (tsm_objective){ys, seeds.items};
}

/* Attention has a gradient that never holds the scores, so it is recognised first. The values that
 * lowering holds stay spelt out. When they are recognised in their turn, before planning, they
 * become the very nodes that are made here, so the forward pass is computed once. Counting the
 * values in use as outputs makes both rounds decide alike. Returns the new ys. */
static tsm_values recognize_attention(tsm_graph *graph, tsm_values ys, tsm_values in_use) {
    static const tsm_rule *const tables[] = {tsm_attention_rules, NULL};
    tsm_values outputs = graph->outputs;
    graph->outputs = (tsm_values){0};
    for (int i = 0; i < ys.count; i++) tsm_add_output(graph, ys.items[i]);
    for (int i = 0; i < in_use.count; i++) {
        if (in_use.items[i]->graph == graph) tsm_add_output(graph, in_use.items[i]);
    }
    if (!tsm_failed(graph)) tsm_rewrite(graph, tables, NULL);
    ys.items = graph->outputs.items;
    graph->outputs = outputs;
    return ys;
}

const tsm_value *tsm_differentiate(tsm_graph *graph, tsm_objective objective,
                                   tsm_gradient_options options) {
    variables all = list_variables(graph, objective.xs);
    tsm_objective level = {.seeds = objective.seeds};
    level.ys = recognize_attention(graph, objective.ys, options.in_use);
    for (const tsm_graph *source = graph; level.ys.count && !tsm_failed(graph);
         source = source->parent) {
        level = pull_back_level(graph, source, level, &all, options.recompute && source == graph);
    }
    tsm_value *gradients = TSM_GRAPH_NEW(graph, tsm_value, objective.xs.count);
    if (tsm_failed(graph)) return NULL;
    for (int i = 0; i < objective.xs.count; i++) {
        tsm_value x = objective.xs.items[i];
        tsm_value total = tsm_is_watch(x) ? variable_of(&all, x)->gradient : NULL;
        gradients[i] = tsm_cast(graph, total ? total : tsm_zero_gradient(graph, x), x->dtype);
    }
    return tsm_failed(graph) ? NULL : gradients;
}
