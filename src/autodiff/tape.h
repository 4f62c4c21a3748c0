/* A tape holds a loop's states as they were at the start of its iterations, for the backward loop.
 *
 * Its size is a shape, so the number of iterations is read, as a stage, if the run decides it. A
 * body can have no stage. There the tape has a fixed number of rows and keeps every so many
 * iterations, and the ones between are run again. */
#ifndef TSM_AUTODIFF_TAPE_H
#define TSM_AUTODIFF_TAPE_H

#include "graph/graph.h"

typedef struct {
    tsm_value loop;
    tsm_value turns;  /* How many iterations it takes. */
    tsm_value stride; /* Iterations to a row, or NULL if each has its own. */
    tsm_value *rows;  /* By input of the body: [rows, elements], or NULL if it is not kept. */
} tsm_tape;

/* `is_read` tells, by input of the body, which states will be asked for. */
tsm_tape tsm_record(tsm_graph *graph, tsm_value loop, const bool *is_read);

/* Fills `inputs` with what the loop's body was given at iteration `number`. `graph` is a body of
 * the one that recorded the tape. */
void tsm_rewind(tsm_graph *graph, const tsm_tape *tape, tsm_value number, tsm_value *inputs);

#endif
