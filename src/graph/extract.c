/* Copies part of a graph into another: a stage, what computes a constant, or a body's work. */
#include <stdlib.h>

#include "graph/build.h"

const tsm_value *tsm_copy_operands(tsm_graph *graph, tsm_value node, const tsm_value *copies) {
    tsm_value *operands = TSM_GRAPH_NEW(graph, tsm_value, node->operand_count);
    for (int i = 0; operands && i < node->operand_count; i++) {
        operands[i] = copies[node->operands[i]->id];
    }
    return operands;
}

tsm_value tsm_emit_copy(tsm_graph *graph, tsm_value node, const tsm_value *copies) {
    const tsm_value *operands = tsm_copy_operands(graph, node, copies);
    return operands ? tsm_emit_like(graph, node, operands) : TSM_POISON;
}

const tsm_value *tsm_inline(tsm_graph *graph, const tsm_graph *source, const tsm_value *arguments) {
    bool *live = TSM_GRAPH_NEW(graph, bool, source->nodes.count);
    tsm_value *copies = TSM_GRAPH_NEW(graph, tsm_value, source->nodes.count);
    if (tsm_failed(graph)) return NULL;
    tsm_mark_live(source, live);
    for (int id = 0; id < source->nodes.count; id++) {
        tsm_value node = source->nodes.items[id];
        if (!live[id]) continue;
        bool is_input = node->primitive == TSM_OP_INPUT;
        copies[id] = is_input ? arguments[node->index] : tsm_emit_copy(graph, node, copies);
    }
    return tsm_failed(graph) ? NULL : copies;
}

static int by_id(const void *a, const void *b) {
    return (*(const tsm_value *)a)->id - (*(const tsm_value *)b)->id;
}

/* Its value is the node itself, until that is copied. NULL after failing `part`. */
static tsm_table_entry *note(tsm_graph *part, tsm_table *copies, tsm_values *needed,
                             tsm_value node) {
    tsm_table_entry *entry = tsm_table_insert(copies, part->arena, &node->id, sizeof node->id);
    if (entry && !entry->value && TSM_PUSH(part->arena, needed, node)) entry->value = (void *)node;
    if (entry && entry->value) return entry;
    tsm_fail_allocation(part);
    return NULL;
}

/* A graph has about as many constants as nodes, so this takes time only for what it copies. */
static void copy_constant(tsm_graph *part, tsm_value constant) {
    tsm_table copies = {0};
    tsm_values needed = {0};
    tsm_table_entry *entry = note(part, &copies, &needed, constant);
    for (int next = 0; entry && next < needed.count; next++) {
        tsm_value node = needed.items[next];
        for (int i = 0; entry && i < node->operand_count; i++) {
            entry = note(part, &copies, &needed, node->operands[i]);
        }
    }
    if (!entry || !needed.items) return;
    qsort((void *)needed.items, (size_t)needed.count, sizeof(tsm_value), by_id);
    tsm_value copy = TSM_POISON;
    for (int next = 0; next < needed.count; next++) {
        tsm_value node = needed.items[next];
        tsm_value *operands = TSM_GRAPH_NEW(part, tsm_value, node->operand_count);
        entry = note(part, &copies, &needed, node);
        if (!operands || !entry) return;
        for (int i = 0; i < node->operand_count; i++) {
            operands[i] = tsm_table_find(&copies, &node->operands[i]->id, sizeof node->id);
        }
        copy = tsm_emit_like(part, node, operands);
        entry->value = (void *)copy;
    }
    tsm_add_output(part, copy);
}

static void copy_between(tsm_graph *part, const tsm_graph *graph, const tsm_value *inputs,
                         int input_count, const tsm_value *outputs, int output_count) {
    tsm_value *copies = TSM_GRAPH_NEW(part, tsm_value, graph->nodes.count);
    bool *needed = TSM_GRAPH_NEW(part, bool, graph->nodes.count);
    if (!copies || !needed) return;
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
        if (needed[id]) copies[id] = tsm_emit_copy(part, graph->nodes.items[id], copies);
    }
    for (int i = 0; i < output_count; i++) tsm_add_output(part, copies[outputs[i]->id]);
}

tsm_graph *tsm_extract(tsm_graph *graph, const tsm_value *inputs, int input_count,
                       const tsm_value *outputs, int output_count) {
    tsm_graph *part = tsm_graph_create_beside(graph);
    if (!part) return NULL;
    if (!input_count && output_count == 1) {
        copy_constant(part, outputs[0]);
    } else {
        copy_between(part, graph, inputs, input_count, outputs, output_count);
    }
    if (!tsm_failed(part)) return part;
    tsm_fail_as(graph, part);
    return NULL;
}
