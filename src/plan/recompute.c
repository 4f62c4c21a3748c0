/* Finds the values that are better computed again than kept. A gradient reads many of the forward
 * pass's steps, such as each of a norm's or of an activation's, long after they were made. Keeping
 * them all would take several times the memory of the one tensor that they follow from.
 *
 * That tensor is their root: a value belongs to a root's family if a few elementwise operations
 * make it from the root and from smaller tensors. Computing it again pays if the family is read
 * from outside in two places or more, since the root alone can then stand for them. */
#include "plan/planner.h"

enum { MAX_COST = 24, COSTLY = 8, FEWEST_ELEMENTS = 4096 };

/* Up to this cost, a value that would not stay in cache is never worth a trip to memory. */
enum { TRIFLING_COST = 2, CACHED_BYTES = 1 << 20 };

/* Reshapes and transposes keep a value's family. */
static tsm_value full_operand(tsm_value node, int index) {
    tsm_value x = tsm_unmoved(node->operands[index]);
    return x->count < node->count || x->primitive == TSM_OP_IOTA ? NULL : x;
}

static void join_family(tsm_node_state *states, tsm_value node) {
    if (node->primitive == TSM_OP_PHILOX || node->primitive == TSM_OP_WRAP_INDEX) return;
    if (node->count < FEWEST_ELEMENTS) return;
    tsm_value root = NULL;
    int cost = tsm_is(node, TSM_COSTLY) ? COSTLY : 1;
    for (int i = 0; i < node->operand_count; i++) {
        tsm_value x = full_operand(node, i);
        if (!x) continue;
        const tsm_node_state *operand = &states[x->id];
        /* What alone reads a kernel's result runs while that is in cache, and is the better root.
         */
        if (tsm_is(x, TSM_HEAVY) && operand->uses == 1) return;
        if (root && root != operand->root) return;
        root = operand->root;
        cost += operand->cost;
    }
    if (!root || root->count != node->count || cost > MAX_COST) return;
    states[node->id].root = root;
    states[node->id].cost = cost;
}

static bool is_spread(tsm_value node) {
    if (!tsm_is(node, TSM_ELEMENTWISE) || tsm_is(node, TSM_COSTLY)) return false;
    for (int i = 0; i < node->operand_count; i++) {
        if (tsm_unmoved(node->operands[i])->count > node->count / 4) return false;
    }
    return node->primitive != TSM_OP_WRAP_INDEX && tsm_bytes(node) >= CACHED_BYTES;
}

/* Such a gather, as an embedding's gradient is, reads less than its stored result would take. */
static bool repeats_few_rows(tsm_value node) {
    return node->primitive == TSM_OP_GATHER && node->axis == 0 && tsm_extent(node, -1) >= 16 &&
           tsm_rank(node) > 1 && node->count >= 2 * node->operands[0]->count;
}

void tsm_find_families(tsm_planner *planner, const bool *live) {
    const tsm_values *nodes = &planner->graph->nodes;
    tsm_node_state *states = planner->states;
    for (int id = 0, kernels = 0; id < nodes->count; id++) {
        tsm_value node = nodes->items[id];
        if (!live[id]) continue;
        states[id].kernels_before = kernels += tsm_is(node, TSM_HEAVY);
        for (int i = 0; !tsm_is(node, TSM_MOVEMENT) && i < node->operand_count; i++) {
            states[tsm_unmoved(node->operands[i])->id].uses++;
        }
    }
    for (int id = 0; id < nodes->count; id++) {
        tsm_value node = nodes->items[id];
        if (!live[id] || tsm_is(node, TSM_MOVEMENT)) continue;
        states[id].root = node;
        if (tsm_is(node, TSM_ELEMENTWISE)) join_family(states, node);
        states[id].is_spread = is_spread(node);
        states[id].may_repeat =
            states[id].root != node || states[id].is_spread || repeats_few_rows(node);
        for (int i = 0; i < node->operand_count; i++) {
            tsm_node_state *operand = &states[tsm_unmoved(node->operands[i])->id];
            if (operand->root == states[id].root || operand->is_exit) continue;
            operand->is_exit = true;
            states[operand->root->id].exits++;
        }
    }
}

bool tsm_is_worth_recomputing(const tsm_planner *planner, tsm_value node) {
    const tsm_node_state *states = planner->states, *state = &states[node->id];
    if (node->primitive == TSM_OP_GATHER || state->is_spread) return true;
    if (state->root->primitive == TSM_OP_INPUT && state->cost <= TRIFLING_COST &&
        tsm_bytes(node) >= CACHED_BYTES && tsm_bytes(node) >= tsm_bytes(state->root)) {
        return true;
    }
    if (!planner->graph->has_gradient || states[state->root->id].exits < 2) return false;
    /* Readers that follow each other closely find it in cache, and soon let it go. */
    int earliest = INT32_MAX, latest = 0;
    for (const tsm_request *request = &state->request; request; request = request->next) {
        int position = states[request->group->step.node->id].kernels_before;
        earliest = (int)tsm_min(earliest, position);
        latest = (int)tsm_max(latest, position);
    }
    return latest - earliest >= 2;
}
