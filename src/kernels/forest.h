/* Sends samples down decision trees. A step waits on two loads and goes either way at random, so
 * several walks advance together, without branches. Each sample's votes are combined in the order
 * of the trees, however the samples are shared out. */
#ifndef TSM_KERNELS_FOREST_H
#define TSM_KERNELS_FOREST_H

#include "graph/forest.h"
#include "graph/primitive.h"

typedef struct {
    const int64_t *roots;
    const tsm_tree_node *nodes;
    const tsm_vote *votes;
    int64_t trees, features, targets;
    tsm_primitive combine;
} tsm_forest_tables;

/* Each tree sees a block of samples in turn, while it is in the cache. */
enum { TSM_FOREST_WALKS = 8, TSM_FOREST_BLOCK = 128 };

static inline void tsm_walk_to_leaves(const tsm_tree_node *nodes, const double *const *samples,
                                      int32_t *at) {
    for (int32_t moved = 1; moved;) {
        moved = 0;
        for (int i = 0; i < TSM_FOREST_WALKS; i++) {
            const tsm_tree_node *node = &nodes[at[i]];
            double x = samples[i][node->feature];
            int outcome = (x <= node->threshold) + 2 * (x >= node->threshold);
            moved |= node->outcomes;
            at[i] = node->next[node->outcomes >> outcome & 1];
        }
    }
}

static inline void tsm_count_votes(const tsm_forest_tables *forest, int32_t leaf, double *totals) {
    const tsm_vote *vote = forest->votes + forest->nodes[leaf].votes.first;
    for (const tsm_vote *end = vote + forest->nodes[leaf].votes.count; vote < end; vote++) {
        double *total = &totals[vote->target], weight = vote->weight;
        if (forest->combine == TSM_OP_ADD) {
            *total += weight;
        } else if (__builtin_isnan(weight) ||
                   (forest->combine == TSM_OP_MAXIMUM ? weight > *total : weight < *total)) {
            *total = weight;
        }
    }
}

/* Fills totals[count, targets] from samples[count, features]. */
static inline void tsm_forest_block(const tsm_forest_tables *forest, const double *samples,
                                    int64_t count, double *totals) {
    double identity = forest->combine == TSM_OP_MAXIMUM ? -__builtin_inf() : __builtin_inf();
    if (forest->combine == TSM_OP_ADD) identity = 0;
    for (int64_t i = 0; i < count * forest->targets; i++) totals[i] = identity;

    int64_t tree = 0, row = 0;
    for (int64_t left = forest->trees * count; left > 0; left -= TSM_FOREST_WALKS) {
        const double *walkers[TSM_FOREST_WALKS];
        double *targets[TSM_FOREST_WALKS];
        int32_t at[TSM_FOREST_WALKS];
        for (int i = 0; i < TSM_FOREST_WALKS; i++) {
            walkers[i] = samples + row * forest->features;
            targets[i] = totals + row * forest->targets;
            at[i] = (int32_t)forest->roots[tree];
            if (i + 1 >= left || ++row < count) continue; /* Spare walks repeat the last. */
            row = 0;
            tree++;
        }
        tsm_walk_to_leaves(forest->nodes, walkers, at);
        for (int i = 0; i < tsm_min(left, TSM_FOREST_WALKS); i++) {
            tsm_count_votes(forest, at[i], targets[i]);
        }
    }
}

#endif
