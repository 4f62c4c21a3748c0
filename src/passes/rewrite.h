/* The driver that every pass runs on, and the passes' tables of rules. */
#ifndef TSM_PASSES_REWRITE_H
#define TSM_PASSES_REWRITE_H

#include "graph/build.h"

/* In place of a rule's primitive: it is tried on every elementwise one. */
#define TSM_EACH_ELEMENTWISE TSM_PRIMITIVE_COUNT

/* A rule is given a node whose operands no rule applies to any more. It returns a value of the same
 * type and shape to replace it, or the node itself. What it builds is rewritten in turn. */
typedef struct {
    const char *name;
    int primitive;
    tsm_value (*apply)(tsm_graph *graph, tsm_value node);
    /* Instead of `apply`, for a rule that takes over the work of other nodes. `uses` tells, by id,
     * how many operands and outputs refer to a node. Nodes that rules build have none, and nodes
     * that they orphan still count, so it may guide only whether a rewrite pays. */
    tsm_value (*absorb)(tsm_graph *graph, tsm_value node, const int *uses);
} tsm_rule;

/* Each table ends with a rule that has no name. */
extern const tsm_rule tsm_algebra_rules[], tsm_movement_rules[], tsm_layout_rules[],
    tsm_attention_rules[], tsm_quantized_rules[];

/* Stops a pass early, which is always sound, so that a wrong rewrite can be found by bisection. */
typedef struct {
    int64_t rewrites_left;
    const char *last_rule; /* Set to the name of each rule that fires. */
} tsm_bisection;

/* Applies the rules of `tables`, a list that ends in NULL, to the graph and its bodies until none
 * applies. Earlier rules are tried first. `bisection` may be NULL. */
void tsm_rewrite(tsm_graph *graph, const tsm_rule *const *tables, tsm_bisection *bisection);

/* The tables of tsm_recognize() and of tsm_simplify(). */
extern const tsm_rule *const tsm_recognize_tables[], *const tsm_simplify_tables[];

#endif
