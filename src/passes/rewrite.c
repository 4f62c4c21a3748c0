/* One sweep over the live nodes, in order, reaches the fixed point: a node is settled once its
 * operands are and no rule applies to it, and a rule's result is settled before the sweep goes on.
 * The sweep keeps its own stack. It recurses only into bodies, as deep as the model's reader and
 * builder let graphs nest. */
#include "passes/rewrite.h"

#include <assert.h>
#include <string.h>

#include "graph/inspect.h"

enum { MAX_RULES = 64 };

/* Far more than the rules need. Were they ever to undo each other, planning would still end. */
enum { MAX_REWRITES_PER_VALUE = 64 };

typedef struct {
    const tsm_rule *rules[MAX_RULES];
    uint64_t by_primitive[TSM_PRIMITIVE_COUNT]; /* Bit i stands for rules[i]. */
    tsm_bisection *bisection;
} rule_index;

/* `original` is on its way to being settled, and has become `current` so far. */
typedef struct {
    tsm_value original, current;
} task;

typedef struct {
    tsm_graph *graph;
    const rule_index *index;
    int64_t budget;
    int capacity;       /* Of the next two, which are indexed by id. */
    tsm_value *settled; /* What a node ended as, or NULL. */
    int *uses;
    TSM_LIST(task) stack;
} sweep;

static void index_rules(rule_index *index, const tsm_rule *const *tables) {
    uint64_t elementwise = 0;
    for (int count = 0; *tables; tables++) {
        for (const tsm_rule *rule = *tables; rule->name; rule++, count++) {
            assert(count < MAX_RULES);
            index->rules[count] = rule;
            bool is_general = rule->primitive == TSM_EACH_ELEMENTWISE;
            *(is_general ? &elementwise : &index->by_primitive[rule->primitive]) |= 1ULL << count;
        }
    }
    for (int primitive = 0; primitive < TSM_PRIMITIVE_COUNT; primitive++) {
        if (tsm_primitive_is((tsm_primitive)primitive, TSM_ELEMENTWISE)) {
            index->by_primitive[primitive] |= elementwise;
        }
    }
}

static bool grow_tables(sweep *run) {
    tsm_graph *graph = run->graph;
    int capacity = (int)tsm_min(2 * (int64_t)graph->nodes.count, INT32_MAX);
    tsm_value *settled = TSM_GRAPH_NEW(graph, tsm_value, capacity);
    int *uses = TSM_GRAPH_NEW(graph, int, capacity);
    if (!settled || !uses) return false;
    if (run->uses) {
        memcpy((void *)settled, (void *)run->settled, (size_t)run->capacity * sizeof(tsm_value));
        memcpy(uses, run->uses, (size_t)run->capacity * sizeof *uses);
    }
    run->capacity = capacity;
    run->settled = settled;
    run->uses = uses;
    return true;
}

/* Makes room in the tables for every node that the graph has now. False if it has failed. */
static inline bool cover_nodes(sweep *run) {
    if (tsm_failed(run->graph)) return false;
    return (run->uses && run->graph->nodes.count <= run->capacity) || grow_tables(run);
}

static void count_uses(sweep *run) {
    const tsm_graph *graph = run->graph;
    for (int i = 0; i < graph->outputs.count; i++) run->uses[graph->outputs.items[i]->id]++;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        tsm_value node = graph->nodes.items[id];
        if (!run->uses[id]) continue;
        for (int i = 0; i < node->operand_count; i++) run->uses[node->operands[i]->id]++;
        run->budget += (int64_t)MAX_REWRITES_PER_VALUE * (1 + node->operand_count);
    }
}

static tsm_value apply_rules(sweep *run, tsm_value node) {
    tsm_bisection *bisection = run->index->bisection;
    assert(run->budget > 0 && "the rules undo each other");
    uint64_t left = run->index->by_primitive[node->primitive];
    if (!left || run->budget <= 0 || bisection->rewrites_left <= 0) return node;
    run->graph->origin = node->origin;
    for (; left; left &= left - 1) {
        const tsm_rule *rule = run->index->rules[__builtin_ctzll(left)];
        tsm_value result =
            rule->apply ? rule->apply(run->graph, node) : rule->absorb(run->graph, node, run->uses);
        if (result == node) continue;
        assert(tsm_failed(run->graph) ||
               (result->dtype == node->dtype && result->shape == node->shape));
        run->budget--;
        bisection->rewrites_left--;
        bisection->last_rule = rule->name;
        return result;
    }
    return node;
}

static inline void push(sweep *run, tsm_value node) {
    if (!TSM_PUSH(run->graph->arena, &run->stack, (task){node, node})) {
        tsm_fail_allocation(run->graph);
    }
}

/* The node on its settled operands. NULL if some are not settled yet: they are then on the stack.
 */
static tsm_value rebuild(sweep *run, tsm_value node) {
    int count = node->operand_count;
    tsm_value few[TSM_ATTENTION_OPERANDS], *operands = few;
    if (count > TSM_COUNT_OF(few)) operands = TSM_GRAPH_NEW(run->graph, tsm_value, count);
    if (!operands) return NULL;
    bool is_ready = true, has_changed = false;
    for (int i = count - 1; i >= 0; i--) {
        operands[i] = run->settled[node->operands[i]->id];
        has_changed |= operands[i] != node->operands[i];
        if (operands[i]) continue;
        push(run, node->operands[i]);
        is_ready = false;
    }
    if (!is_ready) return NULL;
    return has_changed ? tsm_emit_like(run->graph, node, operands) : node;
}

/* Works on the task on top of the stack, until it is done or has to wait for its operands. */
static void advance(sweep *run) {
    task *top = &run->stack.items[run->stack.count - 1];
    while (!run->settled[top->current->id]) {
        tsm_value node = rebuild(run, top->current);
        if (!node || !cover_nodes(run)) return;
        top->current = run->settled[node->id] ? node : apply_rules(run, node);
        if (!cover_nodes(run)) return;
        if (top->current == node && !run->settled[node->id]) run->settled[node->id] = node;
    }
    tsm_value result = run->settled[top->current->id];
    if (result != top->original) run->uses[result->id] += run->uses[top->original->id];
    run->settled[top->original->id] = result;
    run->stack.count--;
}

static void rewrite_graph(tsm_graph *graph, const rule_index *index) {
    sweep run = {graph, index};
    if (!cover_nodes(&run)) return;
    count_uses(&run);
    const tsm_origin *origin = graph->origin;
    int count = graph->nodes.count;
    for (int id = 0; id < count && !tsm_failed(graph); id++) {
        tsm_value node = graph->nodes.items[id];
        if (!run.uses[id]) continue;
        for (int i = 0; i < tsm_body_count(node); i++) {
            rewrite_graph(node->bodies->graphs[i], index);
            if (tsm_failed(node->bodies->graphs[i])) tsm_fail_as(graph, node->bodies->graphs[i]);
        }
        if (!run.settled[id]) push(&run, node);
        while (run.stack.count && !tsm_failed(graph)) advance(&run);
    }
    graph->origin = origin;
    for (int i = 0; i < graph->outputs.count && !tsm_failed(graph); i++) {
        graph->outputs.items[i] = run.settled[graph->outputs.items[i]->id];
    }
}

void tsm_rewrite(tsm_graph *graph, const tsm_rule *const *tables, tsm_bisection *bisection) {
    tsm_bisection unlimited = {INT64_MAX};
    rule_index index = {.bisection = bisection ? bisection : &unlimited};
    index_rules(&index, tables);
    rewrite_graph(graph, &index);
#ifndef NDEBUG
    tsm_verify(graph);
#endif
}
