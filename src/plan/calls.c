/* Gives a kernel's step its operands and its results. */
#include "graph/build.h"
#include "graph/type.h"
#include "plan/planner.h"

/* `x` in memory, through any strides or else dense. */
static tsm_access ask_stored(tsm_planner *planner, tsm_value x, bool is_strided, bool is_aligned) {
    tsm_view view;
    tsm_view_of(planner, x, &view);
    bool is_astray = is_aligned && view.offset * (int64_t)tsm_dtype_size(x->dtype) % TSM_ALIGNMENT;
    if (is_astray || (!is_strided && !tsm_is_dense_view(&view, x->shape))) tsm_dense_view(&view, x);
    tsm_state_of(planner, view.base)->is_stored = true;
    size_t bytes = (size_t)tsm_rank(x) * sizeof(int64_t);
    return (tsm_access){tsm_buffer_of(planner, view.base), x->dtype, view.offset,
                        tsm_arena_copy(planner->arena, view.strides, bytes)};
}

static bool is_uniformly(tsm_value x, double expected) {
    double value;
    return tsm_is_uniform(x, &value) && value == expected;
}

static bool kernel_reads(tsm_value node, int operand) {
    switch (node->primitive) {
    case TSM_OP_SCATTER: return operand > 0;
    case TSM_OP_LOOP: return operand < 2 || operand >= 2 + tsm_result_count(node);
    case TSM_OP_ATTENTION_GRADIENT:
    case TSM_OP_ATTENTION:
        if (operand == TSM_BIAS) return !is_uniformly(node->operands[TSM_BIAS], 0);
        return operand < TSM_BIAS || operand > TSM_FILL ||
               !is_uniformly(node->operands[TSM_KEEP], 1);
    default: return true;
    }
}

tsm_buffer **tsm_results_of(tsm_planner *planner, tsm_value tuple) {
    tsm_node_state *state = tsm_state_of(planner, tuple);
    if (!state->results) {
        state->results = TSM_NEW(planner->arena, tsm_buffer *, tsm_result_count(tuple));
    }
    return state->results;
}

static void set_results(tsm_planner *planner, tsm_step *step, tsm_value node) {
    if (!tsm_is(node, TSM_TUPLE)) {
        step->result_count = 1;
        step->results = TSM_NEW(planner->arena, tsm_buffer *, 1);
        step->results[0] = tsm_buffer_of(planner, node);
        return;
    }
    step->result_count = tsm_result_count(node);
    step->results = tsm_results_of(planner, node);
    int required = node->primitive == TSM_OP_ATTENTION ? 1 : step->result_count;
    for (int i = 0; i < required; i++) {
        if (step->results[i]) continue;
        tsm_type type = tsm_result_type(node, i);
        size_t count = (size_t)tsm_shape_product(&type.shape, 0, type.shape.rank);
        step->results[i] = tsm_new_buffer(planner, count * tsm_dtype_size(type.dtype));
    }
}

static bool takes_strides(tsm_value node, int operand) {
    if (node->primitive == TSM_OP_CONVOLUTION) return operand == 1;
    if (node->primitive == TSM_OP_MATMUL) return node->operands[operand]->dtype != TSM_INT16;
    return node->primitive == TSM_OP_ATTENTION || node->primitive == TSM_OP_ATTENTION_GRADIENT;
}

void tsm_add_kernel(tsm_planner *planner, tsm_group *group, tsm_value node) {
    tsm_step *step = &group->step;
    tsm_state_of(planner, node)->is_stored = true;
    step->node = step->kernel = node;
    step->may_fail = node->primitive == TSM_OP_HOST || node->primitive == TSM_OP_LOOP;
    step->operands = TSM_NEW(planner->arena, tsm_access, node->operand_count);
    set_results(planner, step, node);
    for (int i = 0; i < node->operand_count; i++) {
        if (!kernel_reads(node, i)) continue;
        step->operands[i] = ask_stored(planner, node->operands[i], takes_strides(node, i),
                                       planner->options.aligns_captures && tsm_body_count(node));
    }
    if (tsm_is_product(node) && node->operands[1]->is_constant) {
        tsm_view weights;
        tsm_view_of(planner, node->operands[1], &weights);
        tsm_state_of(planner, weights.base)->is_packed = true;
    }
}
