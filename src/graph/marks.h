/* Marks: what lowering tells autodiff. A mark is a node whose value is that of its first operand.
 * Only a graph that will be differentiated has any, and tsm_unmark() removes them before it is
 * planned, so they cost nothing at run time and stand in the way of no rewrite. */
#ifndef TSM_GRAPH_MARKS_H
#define TSM_GRAPH_MARKS_H

#include "graph/graph.h"

/* The share of `dy`, the gradient of `y`, that goes to one of its operands; or NULL for none. `dy`
 * is in y's working type, float32 for a 16-bit float, and the result in the operand's. `y` and its
 * operands are ordinary values, so what a rule builds on them can be differentiated in turn. */
typedef tsm_value tsm_gradient_rule(tsm_graph *graph, tsm_value y, tsm_value dy, int operand);

struct tsm_mark {
    int64_t tag;             /* Of a watch, and the same on each copy of it. Otherwise 0. */
    tsm_gradient_rule *rule; /* May be NULL. */
};

/* From now on the graph and its bodies keep the marks that they are given. */
static inline void tsm_keep_marks(tsm_graph *graph) { graph->interned->keeps_marks = true; }
static inline bool tsm_keeps_marks(const tsm_graph *graph) { return graph->interned->keeps_marks; }

/* `x` as a value that a gradient can be asked for: it is equal to no other node, and never folds.
 */
tsm_value tsm_watch(tsm_graph *graph, tsm_value x);

static inline bool tsm_is_watch(tsm_value x) { return x->primitive == TSM_OP_MARK && x->mark->tag; }

tsm_value tsm_stop_gradient(tsm_graph *graph, tsm_value x);

/* `operands[0]`, whose gradient goes by `rule` to the other operands, and not back through the
 * nodes that computed it. The rule is given the mark, which carries `axes` for it. */
tsm_value tsm_with_gradient(tsm_graph *graph, tsm_gradient_rule *rule, tsm_axes axes,
                            const tsm_value *operands, int count);

#define TSM_WITH_GRADIENT(graph, rule, axes, ...)                    \
    tsm_with_gradient(graph, rule, axes, (tsm_value[]){__VA_ARGS__}, \
                      TSM_COUNT_OF(((tsm_value[]){__VA_ARGS__})))

/* `value`, with the gradient that `model` would have. */
tsm_value tsm_with_gradient_of(tsm_graph *graph, tsm_value value, tsm_value model);

/* `value`, which holds `source` in a code or was decoded from it. One of the two is no float, so a
 * gradient that gets here is an error, where rounding alone would silently make it zero. */
static inline tsm_value tsm_without_gradient(tsm_graph *graph, tsm_value value, tsm_value source) {
    return tsm_with_gradient_of(graph, value, source);
}

/* `taped` is `loop` with more states after its own, which start as zeros and which those never
 * read. Unmarking turns the one into the other, so that the iterations run only once. */
static inline void tsm_share_tape(tsm_value loop, tsm_value taped) {
    loop->bodies->graphs[0]->taped = taped->bodies->graphs[0];
}

/* Replaces the graph's outputs by ones that need no mark. Bodies are copied and not changed, since
 * the graph that this one is a stage of may have yet to differentiate them. */
void tsm_unmark(tsm_graph *graph);

#endif
