#include "lower/container.h"

#include <stdio.h>

static tsm_value wrap(tsm_graph *graph, tsm_kind kind, tsm_dtype dtype, tsm_values *store) {
    tsm_container *container = TSM_GRAPH_NEW(graph, tsm_container, 1);
    if (tsm_failed(graph)) return TSM_POISON;
    *container = (tsm_container){tsm_poison, kind, dtype, store->items, store->count, store};
    container->node.dtype = TSM_UNDEFINED;
    return &container->node;
}

tsm_value tsm_contain(tsm_graph *graph, tsm_kind kind, tsm_dtype dtype, const tsm_value *parts,
                      int count) {
    tsm_values *store = TSM_GRAPH_NEW(graph, tsm_values, 1);
    if (!store || !tsm_spend(graph, count / 4)) return TSM_POISON;
    *store = (tsm_values){(tsm_value *)parts, count, count};
    return wrap(graph, kind, dtype, store);
}

tsm_value tsm_append_item(tsm_graph *graph, const tsm_container *sequence, tsm_value item) {
    tsm_values *store = sequence->store;
    if (store->count != sequence->count) { /* Another has taken the next place. */
        store = TSM_GRAPH_NEW(graph, tsm_values, 1);
        if (!store || !tsm_spend(graph, sequence->count / 4)) return TSM_POISON;
        *store = (tsm_values){(tsm_value *)sequence->parts, sequence->count, sequence->count};
    }
    if (!TSM_PUSH(graph->arena, store, item)) return tsm_fail_allocation(graph);
    return wrap(graph, TSM_SEQUENCE, sequence->dtype, store);
}

tsm_label tsm_describe_value(tsm_value x) {
    const tsm_container *container = tsm_as_container(x);
    if (!container) return tsm_type_of(x);
    tsm_label label;
    if (container->kind == TSM_SEQUENCE) {
        snprintf(label.text, sizeof label.text, "a sequence of %d %s tensor%s", container->count,
                 tsm_dtype_name(container->dtype), container->count == 1 ? "" : "s");
    } else {
        snprintf(label.text, sizeof label.text, "%s", tsm_describe_kind(container->kind));
    }
    return label;
}
