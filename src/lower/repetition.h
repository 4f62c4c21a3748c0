/* A loop inside a rule. Open it, replace its states by their next values, built in its body, and
 * close it: the states are then the results. */
#ifndef TSM_LOWER_REPETITION_H
#define TSM_LOWER_REPETITION_H

#include "graph/build.h"

enum { TSM_MAX_STATES = 3 };

typedef struct {
    tsm_value states[TSM_MAX_STATES]; /* Set the first values, and leave the rest NULL. */
    tsm_value goes_on;                /* A bool scalar of the body, or NULL to take every turn. */

    tsm_graph *body;
    tsm_value turn; /* An int64 scalar, from 0. */
    tsm_value first[TSM_MAX_STATES];
    int count;
} tsm_repetition;

/* False if the graph has failed. */
bool tsm_open_loop(tsm_graph *graph, tsm_repetition *loop);

/* `turns` is an int64 scalar. */
void tsm_close_loop(tsm_graph *graph, tsm_repetition *loop, tsm_value turns);

/* In the body: the state `all`, with `part` as this turn's element along `axis`. */
tsm_value tsm_record_turn(const tsm_repetition *loop, tsm_value all, tsm_value part, int axis);

#endif
