/* A Loop's body often does nothing with a sequence but append one item to it. Such a state is a
 * scan output in disguise, and without it the loop can be one primitive. */
#ifndef TSM_LOWER_APPENDING_H
#define TSM_LOWER_APPENDING_H

#include "lower/resolved.h"

/* `body` without those of its `count` states that are sequences, and with the item that it appends
 * to each as a further output. NULL if it does more with one, if there is none, or on failure. */
const tsm_block *tsm_without_sequences(tsm_graph *graph, const tsm_block *body,
                                       const tsm_value *states, int count);

/* `sequence`, with each of the rows as a further item. */
tsm_value tsm_append_rows(tsm_graph *graph, tsm_value sequence, tsm_value rows);

#endif
