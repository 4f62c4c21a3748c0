/* Turns the attributes of a tree ensemble into the tables of the forest primitive, once, when the
 * model is opened. Whatever graph/forest.h asks of the tables is checked here. */
#ifndef TSM_LOWER_TREE_TABLES_H
#define TSM_LOWER_TREE_TABLES_H

#include "graph/forest.h"
#include "lower/rule.h"

typedef struct {
    tsm_model_tensor tables[TSM_FOREST_OPERANDS]; /* There is none for the samples. */
    int64_t features;                             /* That a sample must have. */
    int64_t first_target, last_target;            /* That get votes; both 0 if there are none. */
    bool has_negative_votes;
} tsm_ensemble;

/* Each gives a tsm_ensemble. The first is for TreeEnsembleRegressor and TreeEnsembleClassifier,
 * whose nodes are known by ids, and the second for TreeEnsemble, whose nodes have positions. */
tsm_preparation tsm_tabulate_named_nodes, tsm_tabulate_placed_nodes;

#endif
