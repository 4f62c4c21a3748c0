/* One sweep from the ys back to the xs. A node's consumers all come after it, so its gradient is
 * complete when the sweep reaches it. What a rule builds has the origin of the forward node. */
#include "autodiff/backward.h"

#include <math.h>

#include "autodiff/activity.h"
#include "autodiff/rules.h"
#include "autodiff/sum.h"
#include "graph/type.h"

typedef struct {
    tsm_gradient_sum sum;
    tsm_value *results; /* Of a tuple: the gradient of each, or NULL. */
    int awaited;        /* How many of its uses on the way to a y have yet to be visited. */
    bool is_needed;     /* It is on that way, and has yet to be visited itself. */
    bool is_whole;      /* Some consumer reads all of the node, and does not just pick from it. */
} adjoint;

typedef struct {
    tsm_graph *graph;
    tsm_activity activity;
    tsm_values due;    /* Views whose gradients are complete. */
    adjoint *adjoints; /* Indexed like the activity's flags. */
} sweep;

static adjoint *adjoint_of(const sweep *run, tsm_value node) {
    return &run->adjoints[node->id - run->activity.first];
}

static tsm_derivative derivative_of(tsm_value node) {
    static const tsm_derivative *const tables[] = {
        tsm_elementwise_derivatives, tsm_movement_derivatives, tsm_reduction_derivatives,
        tsm_product_derivatives,     tsm_heavy_derivatives,    tsm_control_derivatives};
    for (int i = 0; i < TSM_COUNT_OF(tables); i++) {
        tsm_derivative found = tables[i][node->primitive];
        if (found.rule || found.joint_rule) return found;
    }
    return (tsm_derivative){0};
}

static void refuse(tsm_graph *graph, tsm_value node) {
    graph->origin = node->origin;
    tsm_fail(graph, TSM_UNSUPPORTED,
             "it has no gradient, but one is asked for through it; train only what comes after it, "
             "or put ai.tensmith:StopGradient there");
}

/* The node at which floats became the active `x`, which is no float. */
static tsm_value find_disguise(const tsm_activity *activity, tsm_value x) {
    for (int i = 0; i < x->operand_count; i++) {
        if (!tsm_is_active_operand(activity, x, i) || tsm_is_float(x->operands[i])) continue;
        x = x->operands[i];
        i = -1;
    }
    return x;
}

/* ---- Elements that were not picked ---- */

static bool may_spoil_zeros(tsm_value node, int operand) {
    double factor;
    bool is_scaling = node->primitive == TSM_OP_MULTIPLY || node->primitive == TSM_OP_DIVIDE;
    if (is_scaling && tsm_is_uniform(node->operands[1], &factor) && isnormal(factor)) return false;
    return node->operands[operand]->shape == node->shape && !tsm_is_watch(node) &&
           (derivative_of(node).flags & TSM_SCALES);
}

/* Only NaN is replaced: where `dy` just happens to be 0, the gradient still varies with it. */
static tsm_value keep_zeros(tsm_graph *graph, tsm_value gradient, tsm_value dy) {
    tsm_value is_number = tsm_equal(graph, gradient, gradient);
    tsm_value cleared = tsm_fill_where(graph, tsm_is_exactly(graph, dy, 0), gradient, 0);
    return tsm_select(graph, is_number, gradient, cleared);
}

/* Whether the zeros that picking left in a node's gradient reappear in its operands'. */
static bool passes_zeros_on(tsm_value node) {
    return tsm_is(node, TSM_ELEMENTWISE | TSM_MOVEMENT) || node->primitive == TSM_OP_MARK ||
           node->primitive == TSM_OP_REDUCE || node->primitive == TSM_OP_CONCAT;
}

/* ---- The sweep ---- */

static void give(const sweep *run, tsm_value node, int operand, tsm_value gradient) {
    if (!gradient) return;
    adjoint *own = adjoint_of(run, node), *target = adjoint_of(run, node->operands[operand]);
    if (!own->is_whole && may_spoil_zeros(node, operand)) {
        gradient = keep_zeros(run->graph, gradient, own->sum.dense);
    }
    bool has_zeros = !own->is_whole && passes_zeros_on(node);
    target->is_whole |= !has_zeros && !(derivative_of(node).flags & TSM_PICKS);
    tsm_accumulate(run->graph, &target->sum, gradient);
}

static void apply_joint_rule(const sweep *run, tsm_value node, const tsm_value *dys) {
    bool *wanted = TSM_GRAPH_NEW(run->graph, bool, node->operand_count);
    tsm_value *gradients = TSM_GRAPH_NEW(run->graph, tsm_value, node->operand_count);
    if (tsm_failed(run->graph)) return;
    for (int i = 0; i < node->operand_count; i++) {
        wanted[i] = tsm_is_active_operand(&run->activity, node, i);
    }
    derivative_of(node).joint_rule(run->graph, node, dys, wanted, gradients);
    for (int i = 0; i < node->operand_count; i++) {
        if (wanted[i]) give(run, node, i, gradients[i]);
    }
}

static void apply_rule(const sweep *run, tsm_value node, const tsm_value *dys) {
    tsm_graph *graph = run->graph;
    tsm_derivative derivative = derivative_of(node);
    for (int i = 0; i < node->operand_count && !tsm_failed(graph); i++) {
        if (!tsm_is_active_operand(&run->activity, node, i)) continue;
        if (!tsm_is_float(node->operands[i])) {
            refuse(graph, find_disguise(&run->activity, node->operands[i]));
        } else if (derivative.rule) {
            give(run, node, i, derivative.rule(graph, node, *dys, i));
        }
    }
    if (derivative.joint_rule) apply_joint_rule(run, node, dys);
    if (!derivative.rule && !derivative.joint_rule) refuse(graph, node);
}

static void pass_back(const sweep *run, tsm_value node) {
    tsm_graph *graph = run->graph;
    adjoint *own = adjoint_of(run, node);
    graph->origin = node->origin;
    tsm_value dy = tsm_total(graph, &own->sum);
    if ((!dy && !own->results) || !tsm_has_active_operand(&run->activity, node)) return;
    if (node->primitive != TSM_OP_PROJECT) {
        apply_rule(run, node, dy ? &dy : own->results);
        return;
    }
    adjoint *tuple = adjoint_of(run, node->operands[0]);
    if (!tuple->results) {
        tuple->results = TSM_GRAPH_NEW(graph, tsm_value, tsm_result_count(node->operands[0]));
    }
    if (tuple->results) tuple->results[node->index] = dy;
}

static void count_uses(const sweep *run, tsm_value node) {
    for (int i = 0; adjoint_of(run, node)->is_needed && i < node->operand_count; i++) {
        if (!tsm_is_active_operand(&run->activity, node, i)) continue;
        adjoint *operand = adjoint_of(run, node->operands[i]);
        operand->is_needed = true;
        operand->awaited++;
    }
}

/* Nodes run in the order that they are built in. The broadcast of a bias may be much older than its
 * consumer, so a view goes as soon as it can: its large gradient is then summed, and not kept. */
static void visit(sweep *run, tsm_value node) {
    if (!adjoint_of(run, node)->is_needed) return;
    adjoint_of(run, node)->is_needed = false;
    pass_back(run, node);
    for (int i = 0; i < node->operand_count; i++) {
        tsm_value x = node->operands[i];
        if (!tsm_is_active_operand(&run->activity, node, i)) continue;
        bool is_complete = --adjoint_of(run, x)->awaited == 0;
        if (is_complete && tsm_is(x, TSM_MOVEMENT)) tsm_append_value(run->graph, &run->due, x);
    }
}

static void sweep_back(sweep *run, const tsm_graph *source) {
    const tsm_origin *origin = run->graph->origin;
    run->graph->has_gradient = true;
    int first = run->activity.first, last = run->activity.end - 1;
    for (int id = last; id >= first; id--) count_uses(run, source->nodes.items[id]);
    for (int id = last; id >= first && !tsm_failed(run->graph); id--) {
        visit(run, source->nodes.items[id]);
        while (run->due.count) visit(run, run->due.items[--run->due.count]);
    }
    run->graph->origin = origin;
}

const tsm_value *tsm_pull_back(tsm_graph *graph, tsm_objective objective) {
    sweep run = {graph, tsm_find_activity(graph, objective.xs, objective.ys)};
    run.adjoints = TSM_GRAPH_NEW(graph, adjoint, run.activity.end - run.activity.first);
    tsm_value *gradients = TSM_GRAPH_NEW(graph, tsm_value, objective.xs.count);
    for (int i = 0; i < objective.ys.count && !tsm_failed(graph); i++) {
        tsm_value y = objective.ys.items[i];
        if (!tsm_is_active(&run.activity, y)) continue;
        adjoint_of(&run, y)->is_needed = adjoint_of(&run, y)->is_whole = true;
        tsm_accumulate(graph, &adjoint_of(&run, y)->sum, objective.seeds[i]);
    }
    if (objective.xs.count && !tsm_failed(graph)) sweep_back(&run, objective.xs.items[0]->graph);
    if (tsm_failed(graph)) return NULL;
    for (int i = 0; i < objective.xs.count; i++) {
        tsm_value x = objective.xs.items[i];
        if (tsm_is_active(&run.activity, x)) gradients[i] = adjoint_of(&run, x)->sum.dense;
    }
    return gradients;
}
