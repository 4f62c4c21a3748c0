/* Which nodes are active: their values vary with an x, and not just in steps. Floats are, in the
 * usual way. Anything else is active only if it holds a float in disguise, as after a bitcast; no
 * gradient can pass it, and none may be silently lost there. */
#ifndef TSM_AUTODIFF_ACTIVITY_H
#define TSM_AUTODIFF_ACTIVITY_H

#include "graph/graph.h"

/* Covers the nodes from `first` up to `end`. Those before are not active. */
typedef struct {
    int first, end;
    bool *flags; /* By id, less `first`. */
} tsm_activity;

/* From the first of `xs` to the last of `ys`, which all belong to one graph, not necessarily
 * `graph`. It covers nothing after failing that. */
tsm_activity tsm_find_activity(tsm_graph *graph, tsm_values xs, tsm_values ys);

static inline bool tsm_is_active(const tsm_activity *activity, tsm_value x) {
    return x->id >= activity->first && x->id < activity->end &&
           activity->flags[x->id - activity->first];
}

/* Whether `node` is active on account of that operand. */
bool tsm_is_active_operand(const tsm_activity *activity, tsm_value node, int operand);

bool tsm_has_active_operand(const tsm_activity *activity, tsm_value node);

/* `inputs` has a flag for each input of a loop's body. Adds the states that become active later. */
void tsm_spread_to_states(tsm_graph *graph, const tsm_graph *body, bool *inputs);

static inline bool tsm_is_float(tsm_value x) { return tsm_dtype_is(x->dtype, TSM_FLOAT); }

#endif
