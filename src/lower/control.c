/* Constant, Identity and control flow. The loops are in control_loop.c. */
#include "lower/families.h"
#include "lower/resolved.h"

static void lower_identity(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_onnx_set_output(graph, node, 0, tsm_onnx_input(graph, node, 0));
}

tsm_value tsm_control_scalar(tsm_graph *graph, tsm_value x, tsm_dtype dtype, const char *role) {
    if (x->dtype == dtype && x->count == 1) return tsm_reshape(graph, x, TSM_SCALAR_SHAPE);
    return tsm_fail(graph, TSM_INVALID_MODEL, "%s is %s, but must be a single %s", role,
                    tsm_type_of(x).text, tsm_dtype_name(dtype));
}

/* NULL after failing `graph`. */
static tsm_graph *lower_arm(tsm_graph *graph, tsm_onnx_node *node, const tsm_block *arm) {
    tsm_graph *body = tsm_body_create(graph);
    if (!body) return NULL;
    const tsm_value *results = tsm_lower_block(body, node, arm, NULL, 0);
    for (int i = 0; results && i < arm->outputs.count; i++) tsm_add_output(body, results[i]);
    return body;
}

static bool same_outputs(const tsm_graph *a, const tsm_graph *b) {
    for (int i = 0; i < a->outputs.count; i++) {
        if (!tsm_same_type(a->outputs.items[i], b->outputs.items[i])) return false;
    }
    return true;
}

/* Leaves the choice to run time, which takes two arms that lower and agree in their shapes. Returns
 * whether the node is dealt with. */
static bool lower_both_arms(tsm_graph *graph, tsm_onnx_node *node, tsm_value condition,
                            const tsm_block *const arms[2]) {
    tsm_graph *bodies[2];
    for (int i = 0; i < 2; i++) {
        bodies[i] = lower_arm(graph, node, arms[i]);
        if (!bodies[i]) return true;
        /* Exporters guard code that suits only some shapes, so this arm may never be taken. */
        if (tsm_failed(bodies[i])) return !tsm_drop_body(graph, node, bodies[i]);
    }
    if (!same_outputs(bodies[0], bodies[1])) return false;
    tsm_value results = tsm_if(graph, condition, bodies[0], bodies[1]);
    for (int i = 0; i < tsm_onnx_output_count(node); i++) {
        tsm_onnx_set_output(graph, node, i, tsm_project(graph, results, i));
    }
    return true;
}

static void lower_if(tsm_graph *graph, tsm_onnx_node *node) {
    const tsm_block *arms[2] = {tsm_onnx_body(node, "then_branch"),
                                tsm_onnx_body(node, "else_branch")};
    int count = tsm_onnx_output_count(node);
    if (arms[0]->outputs.count != count || arms[1]->outputs.count != count) {
        tsm_fail(graph, TSM_INVALID_MODEL, "it has %d outputs, but its branches have %d and %d",
                 count, arms[0]->outputs.count, arms[1]->outputs.count);
        return;
    }
    tsm_value condition =
        tsm_control_scalar(graph, tsm_onnx_input(graph, node, 0), TSM_BOOL, "the condition");
    if (!condition->is_constant && lower_both_arms(graph, node, condition, arms)) return;

    const uint8_t *holds = tsm_read(graph, condition);
    if (!holds) return;
    const tsm_value *results = tsm_lower_block(graph, node, arms[*holds ? 0 : 1], NULL, 0);
    for (int i = 0; results && i < count; i++) tsm_onnx_set_output(graph, node, i, results[i]);
}

const tsm_operator tsm_control_operators[] = {
    {"Constant", 1, NULL, 0, 0, 1,
     "value:t sparse_value:p value_float:f value_floats:F value_int:i value_ints:I value_string:s "
     "value_strings:S"},
    {"Identity", 1, lower_identity, 1, 1, 1, "", .takes_containers = true},
    {"If", 1, lower_if, 1, 1, TSM_VARIADIC, "then_branch:g! else_branch:g!"},
    {"Loop", 1, tsm_lower_loop, 0, TSM_VARIADIC, TSM_VARIADIC, "body:g!", .takes_containers = true},
    {"Scan", 8, tsm_lower_batched_scan, 0, TSM_VARIADIC, TSM_VARIADIC,
     "body:g! num_scan_inputs:i! directions:I"},
    {"Scan", 9, tsm_lower_scan, 1, TSM_VARIADIC, TSM_VARIADIC,
     "body:g! num_scan_inputs:i! scan_input_axes:I scan_input_directions:I scan_output_axes:I "
     "scan_output_directions:I"},
    {0},
};
