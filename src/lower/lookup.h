/* Finds elements in a list of keys: what label encoders, vocabularies and maps come down to. */
#ifndef TSM_LOWER_LOOKUP_H
#define TSM_LOWER_LOOKUP_H

#include "graph/build.h"

/* For each element of `x`, the int64 position of the last equal one among `keys`, or `keys->count`
 * if there is none; so a table with its default at the end can be gathered from. Both have one
 * type, which may be any. Every NaN equals every other. Constant keys are hashed once for a
 * session. */
tsm_value tsm_find_keys(tsm_graph *graph, tsm_value keys, tsm_value x);

/* The same for whole rows: `keys` is [count, width], `x` is [..., width], and the result is [...].
 */
tsm_value tsm_find_rows(tsm_graph *graph, tsm_value keys, tsm_value x);

#endif
