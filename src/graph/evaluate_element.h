/* The evaluator's arithmetic on single elements. Private to the evaluate*.c files. */
#ifndef TSM_GRAPH_EVALUATE_ELEMENT_H
#define TSM_GRAPH_EVALUATE_ELEMENT_H

#include "graph/evaluate.h"

/* An element of any type: `real` for the floats, and otherwise `integer`, modulo 2^64. */
typedef union {
    double real;
    int64_t integer;
} tsm_element;

/* The array is aligned. Nearly all that lowering folds is int64, hence the short cut. */
static inline tsm_element tsm_load_element(tsm_dtype dtype, const void *array, int64_t index) {
    if (dtype == TSM_INT64) return (tsm_element){.integer = ((const int64_t *)array)[index]};
    if (dtype == TSM_FLOAT32) return (tsm_element){.real = ((const float *)array)[index]};
    if (tsm_dtype_is(dtype, TSM_FLOAT)) {
        return (tsm_element){.real = tsm_load_float(dtype, array, index)};
    }
    return (tsm_element){.integer = tsm_load_integer(dtype, array, index)};
}

/* Wraps or rounds `x` to the type. A 16-bit float is rounded to float32 first. */
void tsm_store_element(tsm_dtype dtype, void *array, int64_t index, tsm_element x);

/* A binary primitive other than a predicate, before its result is wrapped or rounded. */
tsm_element tsm_combine_elements(tsm_primitive primitive, tsm_dtype dtype, tsm_element a,
                                 tsm_element b);

/* tsm_evaluate_node() for the unary and binary primitives, and for cast. */
void tsm_evaluate_unary(tsm_value node, const void *x, void *result);
void tsm_evaluate_binary(tsm_value node, const void *a, const void *b, void *result);
void tsm_evaluate_cast(tsm_value node, const void *x, void *result);

#endif
