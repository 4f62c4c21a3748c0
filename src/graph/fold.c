/* Constant folding, and reading values while a graph is built. */
#include "graph/fold.h"

#include <string.h>

#include "base/error.h"
#include "graph/build.h"
#include "graph/evaluate.h"
#include "graph/evaluate_window.h"

/* A broadcast is never folded, so that the planner sees it; it is expanded where it is read. */
static bool is_at_hand(tsm_value x) {
    if (x->primitive != TSM_OP_BROADCAST) return x->primitive == TSM_OP_LITERAL;
    return x->count <= TSM_FOLD_LIMIT && x->operands[0]->primitive == TSM_OP_LITERAL;
}

static const void *elements_at_hand(tsm_graph *graph, tsm_value x) {
    if (x->primitive == TSM_OP_LITERAL) return x->data;
    void *elements = tsm_graph_array(graph, 1, tsm_bytes(x));
    tsm_fault fault = {0};
    if (elements) tsm_evaluate_node(x, &x->operands[0]->data, elements, &fault);
    return elements;
}

static tsm_value evaluate_draft(tsm_graph *graph, const tsm_node *draft) {
    const void *few[8], **operands = few;
    if (draft->operand_count > TSM_COUNT_OF(few)) {
        operands = TSM_GRAPH_NEW(graph, const void *, draft->operand_count);
    }
    for (int i = 0; operands && i < draft->operand_count; i++) {
        operands[i] = elements_at_hand(graph, draft->operands[i]);
    }
    if (tsm_failed(graph)) return TSM_POISON;

    int64_t elements[TSM_FOLD_LIMIT];
    tsm_fault fault = {0};
    tsm_evaluate_node(draft, operands, elements, &fault);
    if (!fault.raised) return tsm_literal(graph, draft->dtype, draft->shape, elements);
    fault.origin = graph->origin;
    tsm_report_fault(&graph->error, &fault);
    return TSM_POISON;
}

static tsm_value without_empty_parts(tsm_graph *graph, const tsm_node *concat) {
    tsm_value *parts = TSM_GRAPH_NEW(graph, tsm_value, concat->operand_count);
    if (!parts) return TSM_POISON;
    int count = 0;
    for (int i = 0; i < concat->operand_count; i++) {
        if (concat->operands[i]->count) parts[count++] = concat->operands[i];
    }
    return tsm_concat(graph, parts, count, (int)concat->axis);
}

/* The draft has elements, and one of its operands has none. */
static tsm_value fold_empty_operand(tsm_graph *graph, const tsm_node *draft) {
    switch (draft->primitive) {
    case TSM_OP_CONCAT: return without_empty_parts(graph, draft);
    case TSM_OP_UPDATE:
    case TSM_OP_SCATTER: return draft->operands[0];
    case TSM_OP_REDUCE:
    case TSM_OP_POOL:
        return tsm_broadcast(graph, tsm_identity_of(graph, draft->combine, draft->dtype),
                             draft->shape);
    default: return tsm_full(graph, draft->dtype, draft->shape, 0); /* A sum of no products. */
    }
}

/* The evaluator visits all of a window, and a pool's may be huge if it is nearly all padding. */
static bool is_small(const tsm_node *draft) {
    bool is_pool = draft->primitive == TSM_OP_POOL || draft->primitive == TSM_OP_UNPOOL;
    return draft->count <= TSM_FOLD_LIMIT && (!is_pool || tsm_tap_count(draft) <= TSM_FOLD_LIMIT);
}

tsm_value tsm_fold(tsm_graph *graph, const tsm_node *draft) {
    if (tsm_is(draft, TSM_TUPLE) || draft->primitive == TSM_OP_LITERAL) return NULL;
    if (draft->primitive == TSM_OP_INPUT) return NULL; /* It has to keep its index. */
    if (draft->count == 0) return tsm_literal(graph, draft->dtype, draft->shape, NULL);
    if (draft->primitive == TSM_OP_MARK) return NULL;

    bool all_at_hand = true;
    for (int i = 0; i < draft->operand_count; i++) {
        if (draft->operands[i]->count == 0) return fold_empty_operand(graph, draft);
        all_at_hand = all_at_hand && is_at_hand(draft->operands[i]);
    }
    if (!all_at_hand || !is_small(draft)) return NULL;
    if (draft->primitive == TSM_OP_BROADCAST || draft->primitive == TSM_OP_WEIGHT) return NULL;
    if (draft->primitive != TSM_OP_RESHAPE) return evaluate_draft(graph, draft);
    const void *elements = elements_at_hand(graph, draft->operands[0]);
    return tsm_literal(graph, draft->dtype, draft->shape, elements);
}

static const void *evaluate_constant(tsm_graph *graph, tsm_value x) {
    void *elements = tsm_graph_array(graph, 1, tsm_bytes(x));
    tsm_graph *part = tsm_extract(graph, NULL, 0, &x, 1);
    if (!part) return NULL;
    tsm_evaluate_graph(part, NULL, &elements, &graph->arena->allocator, &graph->error);
    return tsm_failed(graph) ? NULL : elements;
}

const void *tsm_read(tsm_graph *graph, tsm_value x) {
    while (x->primitive == TSM_OP_MARK) x = x->operands[0];
    x = tsm_capture(graph, x);
    if (x->dtype == TSM_STRING) { /* The guard would be on addresses. */
        tsm_fail(graph, TSM_INVALID_MODEL, "%s is given where numbers are needed",
                 tsm_type_of(x).text);
    }
    if (tsm_failed(graph)) return NULL;
    if (x->count == 0) return TSM_POISON->data;
    if (is_at_hand(x)) return elements_at_hand(graph, x);
    if (x->is_constant) return evaluate_constant(graph, x);
    if (graph->stager) return graph->stager(graph->stager_context, graph, x);
    tsm_fail(graph, TSM_UNSUPPORTED, "a shape depends on %s, whose values are not known here",
             tsm_type_of(x).text);
    return NULL;
}

bool tsm_is_uniform(tsm_value x, double *value) {
    x = tsm_unmoved(x);
    if (x->primitive != TSM_OP_LITERAL || x->count == 0 || x->dtype == TSM_STRING) return false;
    size_t size = tsm_dtype_size(x->dtype);
    if (memcmp(x->data, (const char *)x->data + size, tsm_bytes(x) - size) != 0) return false;
    *value = tsm_load_float(x->dtype, x->data, 0);
    return true;
}
