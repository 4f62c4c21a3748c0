/* The tables of the forest primitive. Each is a tensor of int64, with one structure in each row.
 * Whoever builds them guarantees that every index in them is in range, and that every path ends in
 * a leaf. Paths may join. Freestanding, so that kernels may include it. */
#ifndef TSM_GRAPH_FOREST_H
#define TSM_GRAPH_FOREST_H

#include "base/common.h"

enum { TSM_SAMPLES, TSM_ROOTS, TSM_TREE_NODES, TSM_VOTES, TSM_FOREST_OPERANDS };

/* How a feature can stand to a threshold, which is never NaN: 1 << ((x <= t) + 2 * (x >= t)). The
 * last marks a branch that may have no other outcome. */
enum { TSM_IF_NAN = 1, TSM_IF_BELOW = 2, TSM_IF_ABOVE = 4, TSM_IF_EQUAL = 8, TSM_NEVER = 16 };

/* A sample goes on to next[1] if its feature's outcome is among `outcomes`, and else to next[0].
 * A leaf has feature 0 and no outcomes, and leads to itself. */
typedef struct {
    union {
        double threshold;
        struct {
            int32_t first, count;
        } votes; /* Of a leaf. */
    };
    int32_t next[2];
    int32_t feature, outcomes;
} tsm_tree_node;

typedef struct {
    int64_t target;
    double weight;
} tsm_vote;

#endif
