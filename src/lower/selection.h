/* Finds the distinct rows of a tensor. */
#ifndef TSM_LOWER_SELECTION_H
#define TSM_LOWER_SELECTION_H

#include "graph/build.h"

typedef struct {
    tsm_value firsts;  /* Where each distinct row first comes. */
    tsm_value inverse; /* Which of those each row is. */
    tsm_value counts;
} tsm_distinct;

/* Finds the distinct ones among the slices of `x` along its first axis, in rising order or else in
 * the order that they come. Their number becomes a guard. All NaNs are equal, and come last. */
tsm_distinct tsm_find_distinct(tsm_graph *graph, tsm_value x, bool is_sorted);

#endif
