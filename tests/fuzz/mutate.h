/* The structure-aware mutator. Changing bytes seldom gets past protobuf, and then seldom past the
 * checks on names, so this reads a model, changes what it says in place, and writes it back. */
#ifndef TSM_TESTS_MUTATE_H
#define TSM_TESTS_MUTATE_H

#include "base/dtype.h"
#include "fuzz.h"
#include "lower/rule.h"
#include "model/edit.h"

/* The nodes of a graph or of a function. */
typedef struct {
    tsm_model_nodes *nodes;
    tsm_model_graph *graph; /* NULL for a function. */
} scope;

/* A model's parts, from all of its graphs and functions. The arena escapes when it runs out. */
typedef struct {
    tsm_model *model;
    tsm_arena *arena;
    uint64_t random;
    TSM_LIST(scope) scopes;
    TSM_LIST(tsm_model_node *) nodes;
    TSM_LIST(tsm_model_attribute *) attributes;
    TSM_LIST(tsm_model_tensor *) tensors;
    TSM_LIST(tsm_model_value *) inputs;
    tsm_names names;
} mutator;

/* From 0 to `count` - 1. */
static inline int pick(mutator *self, int count) {
    self->random = tsm_hash_word(self->random, 0x5DEECE66D) + 1;
    return (int)((self->random >> 20) % (uint64_t)count);
}

static inline bool one_in(mutator *self, int count) { return pick(self, count) == 0; }

/* The list is not empty. */
#define ANY(self, list) ((list).items[pick(self, (list).count)])
#define ANY_OF(self, array) ((array)[pick(self, TSM_COUNT_OF(array))])

/* ---- mutate_values.c ---- */

/* Often near `old`, and otherwise at the edge of some range. */
int64_t other_integer(mutator *self, int64_t old);

tsm_model_tensor new_tensor(mutator *self, const char *name);

/* `letter` is a kind as an operator's row spells it. It has no values if it cannot be made up. */
tsm_model_attribute new_attribute(mutator *self, const char *name, char letter);

void change_attribute(mutator *self);
void change_elements(mutator *self);
void change_shape(mutator *self);
void change_input(mutator *self);

/* These change one type or one number wherever it occurs, so that tensors still fit together. */
void change_each_dtype(mutator *self);
void change_each_number(mutator *self);

#endif
