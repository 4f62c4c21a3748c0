/* Runs a whole graph on the scalar evaluator: the leaves, the tuples and the memory between nodes.
 * Each value has a block of its own, which is released after its last use. Bodies are run by
 * recursion, as deep as the model's reader and builder let graphs nest. */
#include <limits.h>
#include <string.h>

#include "base/error.h"
#include "graph/build.h"
#include "graph/evaluate.h"
#include "graph/evaluate_attention.h"
#include "graph/host.h"

enum { UNUSED = 0, OUTPUT = INT_MAX }; /* No node uses another before id 1. */

typedef struct {
    const void *data;
    void *block;    /* What `data` points to, unless that is borrowed. */
    void **results; /* Of a tuple. A projection takes its block away. */
    int last_use;
} value_slot;

typedef struct {
    tsm_run_context *context;
    const tsm_allocator *allocator;
    tsm_error *error;
    const void *const *inputs;
    value_slot *slots;     /* By id. */
    const void **operands; /* Of the node that is being computed. */
} evaluation;

/* ---- Control flow ---- */

static tsm_status evaluate_if(const evaluation *run, tsm_value node, void *const *results) {
    const tsm_graph *then_body = node->bodies->graphs[0], *else_body = node->bodies->graphs[1];
    bool condition = *(const uint8_t *)run->operands[0];
    const void *const *captures = run->operands + 1 + (condition ? 0 : then_body->inputs.count);
    return tsm_evaluate_in(run->context, condition ? then_body : else_body, captures, results,
                           run->error);
}

/* The states live in the results, which each turn of the body reads and then overwrites. */
static tsm_status evaluate_loop(const evaluation *run, tsm_value node, void *const *states) {
    const tsm_graph *body = node->bodies->graphs[0];
    int state_count = tsm_result_count(node);
    void **outputs = tsm_allocate(run->allocator, (size_t)(1 + state_count) * sizeof *outputs);
    if (!outputs) return tsm_out_of_memory(run->error);
    int64_t limit = *(const int64_t *)run->operands[0], iteration = 0;
    uint8_t condition = *(const uint8_t *)run->operands[1];
    /* After the limit, the operands line up with the body's inputs. */
    const void **inputs = run->operands + 1;
    inputs[0] = &iteration;
    outputs[0] = &condition;
    for (int i = 0; i < state_count; i++) {
        size_t bytes = tsm_bytes(node->operands[2 + i]);
        if (bytes) memcpy(states[i], inputs[1 + i], bytes);
        inputs[1 + i] = outputs[1 + i] = states[i];
    }
    tsm_status status = TSM_OK;
    for (; status == TSM_OK && condition && iteration < limit; iteration++) {
        status = tsm_check_cancelled(run->context, run->error);
        if (status == TSM_OK)
            status = tsm_evaluate_in(run->context, body, inputs, outputs, run->error);
    }
    inputs[0] = NULL;
    tsm_free((void *)outputs);
    return status;
}

/* ---- Values ---- */

static tsm_status evaluate_host(const evaluation *run, tsm_value node, void *const *results) {
    tsm_host_call call;
    tsm_describe_host_call(node, &call);
    for (int i = 0; i < call.operand_count; i++) call.operands[i].data = (void *)run->operands[i];
    for (int i = 0; i < call.result_count; i++) call.results[i].data = results[i];
    return tsm_call_host(&call, run->context, run->error);
}

static tsm_status evaluate_tuple(const evaluation *run, tsm_value node, value_slot *slot) {
    int count = tsm_result_count(node);
    slot->results = tsm_allocate_zeroed(run->allocator, (size_t)count * sizeof *slot->results);
    if (!slot->results) return tsm_out_of_memory(run->error);
    for (int i = 0; i < count; i++) {
        tsm_type type = tsm_result_type(node, i);
        size_t elements = (size_t)tsm_shape_product(&type.shape, 0, type.shape.rank);
        slot->results[i] = tsm_allocate(run->allocator, elements * tsm_dtype_size(type.dtype));
        if (!slot->results[i]) return tsm_out_of_memory(run->error);
    }
    if (node->primitive == TSM_OP_HOST) return evaluate_host(run, node, slot->results);
    if (node->primitive == TSM_OP_IF) return evaluate_if(run, node, slot->results);
    if (node->primitive == TSM_OP_LOOP) return evaluate_loop(run, node, slot->results);
    return tsm_evaluate_attention(node, run->operands, slot->results, run->allocator, run->error);
}

static tsm_status copy_weight(const evaluation *run, tsm_value node, void *block) {
    tsm_status status = tsm_file_check(node->weight->file, run->error);
    if (status != TSM_OK) return status;
    memcpy(block, node->weight->data, tsm_bytes(node));
    return tsm_file_check(node->weight->file, run->error);
}

static tsm_status evaluate_value(const evaluation *run, tsm_value node) {
    value_slot *slot = &run->slots[node->id];
    for (int i = 0; i < node->operand_count; i++) {
        run->operands[i] = run->slots[node->operands[i]->id].data;
    }
    if (tsm_is(node, TSM_TUPLE)) return evaluate_tuple(run, node, slot);
    if (node->primitive == TSM_OP_PROJECT) {
        void **result = &run->slots[node->operands[0]->id].results[node->index];
        slot->data = slot->block = *result;
        *result = NULL;
        return TSM_OK;
    }
    /* An input that is also an output is copied, since writing another output may overwrite it. */
    bool is_input = node->primitive == TSM_OP_INPUT;
    if (node->primitive == TSM_OP_LITERAL || (is_input && slot->last_use != OUTPUT)) {
        slot->data = is_input ? run->inputs[node->index] : node->data;
        return TSM_OK;
    }
    slot->data = slot->block = tsm_allocate(run->allocator, tsm_bytes(node));
    if (!slot->block) return tsm_out_of_memory(run->error);
    if (node->primitive == TSM_OP_WEIGHT) return copy_weight(run, node, slot->block);
    if (is_input) {
        if (node->count) memcpy(slot->block, run->inputs[node->index], tsm_bytes(node));
        return TSM_OK;
    }
    tsm_fault fault = {0};
    tsm_evaluate_node(node, run->operands, slot->block, &fault);
    return fault.raised ? tsm_report_fault(run->error, &fault) : TSM_OK;
}

static void release(const evaluation *run, tsm_value node) {
    value_slot *slot = &run->slots[node->id];
    for (int i = 0; slot->results && i < tsm_result_count(node); i++) tsm_free(slot->results[i]);
    tsm_free((void *)slot->results);
    tsm_free(slot->block);
    *slot = (value_slot){0};
}

/* Returns the most operands that a needed node has. */
static int find_last_uses(const tsm_graph *graph, value_slot *slots) {
    int widest = 0;
    for (int i = 0; i < graph->outputs.count; i++) {
        slots[graph->outputs.items[i]->id].last_use = OUTPUT;
    }
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        tsm_value node = graph->nodes.items[id];
        if (slots[id].last_use == UNUSED) continue;
        if (node->operand_count > widest) widest = node->operand_count;
        for (int i = 0; i < node->operand_count; i++) {
            value_slot *operand = &slots[node->operands[i]->id];
            if (operand->last_use == UNUSED) operand->last_use = id;
        }
    }
    return widest;
}

static tsm_status evaluate_nodes(const evaluation *run, const tsm_graph *graph) {
    for (int id = 0; id < graph->nodes.count; id++) {
        tsm_value node = graph->nodes.items[id];
        if (run->slots[id].last_use == UNUSED) continue;
        tsm_status status = evaluate_value(run, node);
        if (status != TSM_OK) return status;
        for (int i = 0; i < node->operand_count; i++) {
            if (run->slots[node->operands[i]->id].last_use == id) release(run, node->operands[i]);
        }
    }
    return TSM_OK;
}

tsm_status tsm_evaluate_in(tsm_run_context *context, const tsm_graph *graph,
                           const void *const *inputs, void *const *outputs, tsm_error *error) {
    const tsm_allocator *allocator = &context->text.allocator;
    evaluation run = {context, allocator, error, inputs};
    run.slots = tsm_allocate_zeroed(allocator, (size_t)graph->nodes.count * sizeof *run.slots);
    if (!run.slots) return tsm_out_of_memory(error);
    size_t widest = (size_t)find_last_uses(graph, run.slots);
    run.operands = tsm_allocate(allocator, widest * sizeof *run.operands);
    tsm_status status = run.operands ? evaluate_nodes(&run, graph) : tsm_out_of_memory(error);
    for (int i = 0; status == TSM_OK && i < graph->outputs.count; i++) {
        tsm_value output = graph->outputs.items[i];
        if (output->count) memcpy(outputs[i], run.slots[output->id].data, tsm_bytes(output));
    }
    for (int id = 0; id < graph->nodes.count; id++) release(&run, graph->nodes.items[id]);
    tsm_free((void *)run.operands);
    tsm_free(run.slots);
    return status;
}

tsm_status tsm_evaluate_graph(const tsm_graph *graph, const void *const *inputs,
                              void *const *outputs, const tsm_allocator *allocator,
                              tsm_error *error) {
    tsm_run_context context = tsm_run_context_make(allocator);
    tsm_status status = tsm_evaluate_in(&context, graph, inputs, outputs, error);
    tsm_arena_release(&context.text);
    return status;
}
