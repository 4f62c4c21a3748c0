/* The builders of bodies and of the primitives that run them. A body refers to nothing outside
 * itself: a value from an enclosing graph becomes one more input, which its node is then given. */
#include <assert.h>

#include "graph/build.h"

tsm_graph *tsm_body_create(tsm_graph *parent) {
    tsm_spend(parent, sizeof(tsm_graph) / sizeof(tsm_node));
    tsm_graph *body = tsm_graph_create_beside(parent);
    if (!body) return NULL;
    body->parent = parent;
    body->allowance = parent->allowance;
    return body;
}

/* Constants are rebuilt inside the body, so that they still fold and weights are still packed once.
 * Past this many nodes deep, the rest of one is passed in like any other value. */
enum { MAX_REBUILT_DEPTH = 32 };

static tsm_value import(tsm_graph *body, tsm_value value, int depth);

static tsm_value rebuild(tsm_graph *body, tsm_value constant, int depth) {
    tsm_value *operands = TSM_GRAPH_NEW(body, tsm_value, constant->operand_count);
    if (!operands) return TSM_POISON;
    for (int i = 0; i < constant->operand_count; i++) {
        operands[i] = import(body, constant->operands[i], depth + 1);
    }
    return tsm_emit_like(body, constant, operands);
}

tsm_value tsm_pass_in(tsm_graph *body, tsm_value value) {
    tsm_value outer = tsm_capture(body->parent, value);
    if (tsm_failed(body->parent)) return tsm_fail_as(body, body->parent);
    if (!TSM_PUSH(body->arena, &body->captures, outer)) return tsm_fail_allocation(body);
    return tsm_input(body, value->dtype, value->shape);
}

static tsm_value import(tsm_graph *body, tsm_value value, int depth) {
    tsm_value inner = tsm_table_find(&body->imported, &value, sizeof(tsm_value));
    if (inner) return inner;
    bool is_shallow = depth < MAX_REBUILT_DEPTH || tsm_is(value, TSM_LEAF | TSM_TUPLE);
    inner =
        value->is_constant && is_shallow ? rebuild(body, value, depth) : tsm_pass_in(body, value);

    const void *key = tsm_arena_copy(body->arena, &value, sizeof(tsm_value));
    tsm_table_entry *entry =
        key ? tsm_table_insert(&body->imported, body->arena, key, sizeof(tsm_value)) : NULL;
    if (!entry) return tsm_fail_allocation(body);
    entry->value = (void *)inner;
    return inner;
}

tsm_value tsm_capture(tsm_graph *graph, tsm_value value) {
    if (value->graph == graph) return value;
    if (tsm_failed(graph)) return TSM_POISON;
    if (value == TSM_POISON) {
        return tsm_fail(graph, TSM_INVALID_MODEL, "an operand could not be built");
    }
    if (!value->graph)
        return tsm_fail(graph, TSM_INVALID_MODEL, "a container is given where a tensor is needed");
    assert(graph->parent && "the value belongs to no enclosing graph");
    return import(graph, value, 0);
}

/* Emits `primitive` on the `leading` operands, followed by its bodies' captures. */
static tsm_value emit_with_bodies(tsm_graph *graph, tsm_primitive primitive, tsm_values leading,
                                  tsm_bodies bodies) {
    for (int i = 0; i < TSM_COUNT_OF(bodies.graphs) && bodies.graphs[i]; i++) {
        const tsm_graph *body = bodies.graphs[i];
        if (tsm_failed(body)) return tsm_fail_as(graph, body);
        for (int j = 0; j < body->captures.count; j++) {
            if (!TSM_PUSH(graph->arena, &leading, body->captures.items[j])) {
                return tsm_fail_allocation(graph);
            }
        }
    }
    return tsm_emit(graph, (tsm_node){primitive, .operands = leading.items,
                                      .operand_count = leading.count, .bodies = &bodies});
}

tsm_value tsm_if(tsm_graph *graph, tsm_value condition, tsm_graph *then_body,
                 tsm_graph *else_body) {
    tsm_values operands = {&condition, 1, 1};
    return emit_with_bodies(graph, TSM_OP_IF, operands, (tsm_bodies){{then_body, else_body}});
}

tsm_value tsm_loop(tsm_graph *graph, tsm_value limit, tsm_value condition, const tsm_value *states,
                   int state_count, tsm_graph *body) {
    int count = 2 + state_count;
    tsm_values operands = {TSM_GRAPH_NEW(graph, tsm_value, count), count, count};
    if (!operands.items) return TSM_POISON;
    operands.items[0] = limit;
    operands.items[1] = condition;
    for (int i = 0; i < state_count; i++) operands.items[2 + i] = states[i];
    return emit_with_bodies(graph, TSM_OP_LOOP, operands, (tsm_bodies){{body, NULL}});
}

tsm_value tsm_project(tsm_graph *graph, tsm_value tuple, int index) {
    if (tuple->graph && tuple->graph != graph) { /* Only a tensor can be captured. */
        tsm_value result = tsm_project(tuple->graph, tuple, index);
        return tsm_failed(tuple->graph) ? tsm_fail_as(graph, tuple->graph) : result;
    }
    return tsm_emit(
        graph, (tsm_node){TSM_OP_PROJECT, .operands = &tuple, .operand_count = 1, .index = index});
}
