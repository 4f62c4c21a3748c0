/* Copies part of a graph into a graph of its own: a stage, or what computes a constant. */
#include "graph/build.h"

static tsm_value copy_node(tsm_graph *part, tsm_value node, const tsm_value *copies) {
    tsm_value *operands = TSM_GRAPH_NEW(part, tsm_value, node->operand_count);
    if (!operands) return TSM_POISON;
    for (int i = 0; i < node->operand_count; i++) operands[i] = copies[node->operands[i]->id];
    return tsm_emit_like(part, node, operands);
}

tsm_graph *tsm_extract(tsm_graph *graph, const tsm_value *inputs, int input_count,
                       const tsm_value *outputs, int output_count) {
    tsm_graph *part = tsm_graph_create_beside(graph);
    tsm_value *copies = TSM_GRAPH_NEW(graph, tsm_value, graph->nodes.count);
    bool *needed = TSM_GRAPH_NEW(graph, bool, graph->nodes.count);
    if (!part || !copies || !needed) return NULL;

    for (int i = 0; i < input_count; i++) {
        copies[inputs[i]->id] = tsm_input(part, inputs[i]->dtype, inputs[i]->shape);
    }
    for (int i = 0; i < output_count; i++) needed[outputs[i]->id] = true;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        needed[id] &= !copies[id];
        if (!needed[id]) continue;
        tsm_value node = graph->nodes.items[id];
        for (int i = 0; i < node->operand_count; i++) needed[node->operands[i]->id] = true;
    }
    for (int id = 0; id < graph->nodes.count; id++) {
        if (needed[id]) copies[id] = copy_node(part, graph->nodes.items[id], copies);
    }
    for (int i = 0; i < output_count; i++) tsm_add_output(part, copies[outputs[i]->id]);

    if (!tsm_failed(part)) return part;
    tsm_fail_as(graph, part);
    return NULL;
}
