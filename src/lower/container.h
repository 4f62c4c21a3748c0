/* Sequences, maps and empty optionals, which exist only while lowering: the graph has just their
 * parts. A container passes for a tsm_value so that Identity, calls and control flow carry it like
 * any other, but it is in no graph, and a builder that is given one fails. That is also what makes
 * an If that gives one wait for its condition, and a Loop that carries one unroll.
 *
 * An optional that holds a value is that value. */
#ifndef TSM_LOWER_CONTAINER_H
#define TSM_LOWER_CONTAINER_H

#include "graph/build.h"

typedef struct {
    tsm_node node;
    tsm_kind kind;
    tsm_dtype dtype;        /* Of a sequence's items, or of a map's values. */
    const tsm_value *parts; /* Tensors, laid out as tensmith.h says of each kind. */
    int count;
    tsm_values *store; /* Where the parts are. Longer sequences that start alike share it. */
} tsm_container;

/* NULL for a tensor. */
static inline const tsm_container *tsm_as_container(tsm_value x) {
    return x->dtype == TSM_UNDEFINED ? (const tsm_container *)x : NULL;
}

static inline tsm_kind tsm_kind_of(tsm_value x) {
    return tsm_as_container(x) ? tsm_as_container(x)->kind : TSM_TENSOR;
}

/* The tensors that make up `*x`: itself, if it is one. */
static inline tsm_values tsm_parts_of(const tsm_value *x) {
    const tsm_container *container = tsm_as_container(*x);
    if (!container) return (tsm_values){(tsm_value *)x, 1, 1};
    return (tsm_values){(tsm_value *)container->parts, container->count, container->count};
}

/* It keeps `parts`, which must be in the graph's arena and not change. */
tsm_value tsm_contain(tsm_graph *graph, tsm_kind kind, tsm_dtype dtype, const tsm_value *parts,
                      int count);

/* The sequence and one more item. Doing this over and over takes linear time. */
tsm_value tsm_append_item(tsm_graph *graph, const tsm_container *sequence, tsm_value item);

/* For messages: "float32[8, 128]", "a sequence of 3 float32 tensors". */
tsm_label tsm_describe_value(tsm_value x);

#endif
