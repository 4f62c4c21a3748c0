/* Runs a program's rules, in order, to build a graph. This happens for every new set of shapes, so
 * an ordinary node costs no allocation and no search here.
 *
 * There is one value for each tensor, bodies included. A block that is lowered again overwrites its
 * own, which is safe because no block encloses itself. Stored tensors become nodes on first use, in
 * the outermost graph, so that they outlast any body that is dropped. */
#include <string.h>

#include "base/budget.h"
#include "base/error.h"
#include "graph/marks.h"
#include "lower/container.h"
#include "lower/resolved.h"

_Static_assert(TSM_FOLD_LIMIT <= TSM_SMALL_TENSOR, "folding would read a mapped file");

/* The allowance. Nested loops are lowered twice at each level, or unrolled, and each gradient of a
 * gradient is several times larger. Its first part is spent in well under a second, and its second
 * is more than any rule needs. */
enum { NODES_FOR_ANY_MODEL = 1 << 21, NODES_FOR_EACH_STEP = 1024 };

/* A block that is being lowered. */
typedef struct frame {
    struct frame *outer;
    const tsm_block *block;
    const tsm_numbers *results;
    const bool *needed;  /* By tensor; NULL if every step is. */
    tsm_value iteration; /* Of a loop's body; otherwise NULL. */
    int position;
    const tsm_onnx_node *node; /* The one at that position, while its rule runs. */
} frame;

struct tsm_lowering {
    tsm_graph *graph;
    const tsm_program *program;
    tsm_value *values; /* By tensor. NULL until lowered. */
    tsm_value random_state;
    tsm_iterator *iterator;
    const tsm_block *root;       /* The main graph, or the body of a loop that the session runs. */
    tsm_values outer_iterations; /* Around such a body. */
    frame *innermost;
    tsm_allowance allowance;
    const bool *is_pinned; /* By tensor, or NULL: its node does not get to set its value. */
    bool is_explained;     /* The failure already lists a node's inputs. */
};

static const char *name_of(const tsm_lowering *lowering, int tensor) {
    return lowering->program->tensors.items[tensor].name;
}

/* Tensors are told apart by name, whatever their values, only if a gradient has to. */
static tsm_value assign(tsm_graph *graph, tsm_lowering *lowering, int tensor, tsm_value value) {
    if (lowering->is_pinned && lowering->is_pinned[tensor]) return value;
    if (tsm_keeps_marks(graph) && lowering->program->tensors.items[tensor].is_watched && value &&
        tsm_dtype_is(value->dtype, TSM_FLOAT)) {
        value = tsm_watch(graph, value);
    }
    return lowering->values[tensor] = value;
}

static tsm_value value_of(tsm_graph *graph, tsm_lowering *lowering, int tensor) {
    if (lowering->values[tensor]) return lowering->values[tensor];
    const tsm_model_tensor *constant = lowering->program->tensors.items[tensor].constant;
    if (!constant &&
        tensor < lowering->program->main->inputs.count) { /* Those are numbered first. */
        return tsm_fail(graph, TSM_INVALID_INPUT, "input \"%s\" is missing",
                        name_of(lowering, tensor));
    }
    if (!constant) {
        return tsm_fail(graph, TSM_UNSUPPORTED,
                        "\"%s\" has no value: it is an input that was not given, or an output that "
                        "its node does not produce",
                        name_of(lowering, tensor));
    }
    tsm_graph *main = lowering->graph;
    tsm_value weight = assign(main, lowering, tensor, tsm_weight(main, constant));
    return tsm_failed(main) ? tsm_fail_as(graph, main) : weight;
}

/* Fusion might never store such a constant, and spend hours on adding it up instead. */
static void check_size(tsm_graph *graph, tsm_value value) {
    const tsm_budget *budget = tsm_budget_of(&graph->arena->allocator);
    if (!budget || tsm_bytes(value) <= budget->limit) return;
    tsm_fail(graph, TSM_OUT_OF_MEMORY, "it makes a constant %s, which takes %s; memory_limit is %s",
             tsm_type_of(value).text, tsm_format_bytes(tsm_bytes(value)).text,
             tsm_format_bytes(budget->limit).text);
}

void tsm_onnx_set_output(tsm_graph *graph, tsm_onnx_node *node, int index, tsm_value value) {
    if (tsm_failed(graph) || !tsm_onnx_has_output(node, index)) return;
    if (value && value->is_constant && value->count > TSM_FOLD_LIMIT) check_size(graph, value);
    assign(graph, node->lowering, node->step->outputs[index], value);
}

static bool is_no_fault_of_model(const tsm_graph *graph) {
    return graph->error.status == TSM_OUT_OF_MEMORY || graph->error.status == TSM_CANCELLED;
}

/* The innermost node that failed lists its inputs, and those around it add where it was. */
static void explain_failure(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_lowering *lowering = node->lowering;
    const tsm_step *step = node->step;
    if (is_no_fault_of_model(graph)) return;
    if (lowering->is_explained) {
        tsm_report_more(&graph->error, "\n  inside %s node \"%.300s\"", step->origin.operator_name,
                        step->origin.name);
        return;
    }
    lowering->is_explained = true;
    for (int i = 0; i < step->input_count; i++) {
        if (!node->inputs[i] || node->inputs[i] == TSM_POISON) continue;
        tsm_report_more(&graph->error, "\n  input %d, \"%.300s\", is %s", i,
                        name_of(lowering, step->uses.items[i]),
                        tsm_describe_value(node->inputs[i]).text);
    }
}

static void lower_call(tsm_graph *graph, tsm_onnx_node *node) {
    const tsm_value *result = tsm_lower_block(graph, node, node->step->callee, NULL, 0);
    for (int i = 0; result && i < tsm_onnx_output_count(node); i++) {
        if (tsm_onnx_has_output(node, i)) tsm_onnx_set_output(graph, node, i, *result++);
    }
}

static void lower_step(tsm_graph *graph, tsm_lowering *lowering, const tsm_step *step) {
    tsm_value few[8] = {0}, *inputs = few;
    graph->origin = &step->origin;
    if (step->input_count > TSM_COUNT_OF(few)) {
        inputs = TSM_GRAPH_NEW(graph, tsm_value, step->input_count);
        if (!inputs) return;
    }
    for (int i = 0; i < step->input_count; i++) {
        int tensor = step->uses.items[i];
        inputs[i] = tensor == TSM_ABSENT ? NULL : value_of(graph, lowering, tensor);
        if (inputs[i] && tsm_as_container(inputs[i]) && step->row && !step->row->takes_containers) {
            tsm_fail(graph, TSM_INVALID_MODEL, "input %d must be a tensor", i);
        }
    }
    for (int i = 0; i < step->output_count; i++) {
        if (step->outputs[i] != TSM_ABSENT) assign(graph, lowering, step->outputs[i], NULL);
    }
    tsm_onnx_node node = {lowering, step, inputs};
    lowering->innermost->node = &node;
    if (!tsm_failed(graph)) (step->row ? step->row->rule : lower_call)(graph, &node);
    if (tsm_failed(graph)) explain_failure(graph, &node);
    lowering->innermost->node = NULL;
}

static bool is_pending(const frame *open, const tsm_step *step) {
    return !open->needed || tsm_is_needed(open->block, step, open->needed);
}

static void lower_steps(tsm_graph *graph, tsm_lowering *lowering, frame open) {
    const tsm_origin *origin = graph->origin;
    open.outer = lowering->innermost;
    lowering->innermost = &open;
    for (; open.position < open.block->steps.count && !tsm_failed(graph); open.position++) {
        const tsm_step *step = &open.block->steps.items[open.position];
        if (is_pending(&open, step)) lower_step(graph, lowering, step);
    }
    lowering->innermost = open.outer;
    graph->origin = origin;
}

/* ---- Bodies ---- */

static bool bind_arguments(tsm_graph *graph, tsm_lowering *lowering, const tsm_block *block,
                           const tsm_value *arguments, int count) {
    /* Before IR version 4, a graph listed its initializers as inputs too. */
    int required = block->inputs.count;
    while (required > count &&
           tsm_program_initializer(lowering->program, block->inputs.items[required - 1])) {
        required--;
    }
    if (required != count) {
        tsm_fail(graph, TSM_INVALID_MODEL, "its body has %d inputs, but is given %d", required,
                 count);
        return false;
    }
    for (int i = 0; i < count; i++) assign(graph, lowering, block->inputs.items[i], arguments[i]);
    return true;
}

tsm_value *tsm_lower_block(tsm_graph *graph, const tsm_onnx_node *node, const tsm_block *block,
                           const tsm_value *arguments, int argument_count) {
    tsm_lowering *lowering = node->lowering;
    tsm_spend(graph, 1 + block->steps.count);
    tsm_run_context *run = lowering->graph->run;
    if (run && !tsm_failed(graph)) tsm_check_cancelled(run, &graph->error);
    if (!bind_arguments(graph, lowering, block, arguments, argument_count)) return NULL;
    lower_steps(graph, lowering,
                (frame){.block = block, .results = &block->outputs, .iteration = node->iteration});
    tsm_value *results = TSM_GRAPH_NEW(graph, tsm_value, block->outputs.count);
    for (int i = 0; i < block->outputs.count && !tsm_failed(graph); i++) {
        results[i] = value_of(graph, lowering, block->outputs.items[i]);
    }
    return tsm_failed(graph) ? NULL : results;
}

bool tsm_drop_body(tsm_graph *graph, const tsm_onnx_node *node, const tsm_graph *body) {
    if (is_no_fault_of_model(body)) tsm_fail_as(graph, body);
    if (tsm_failed(graph)) return false;
    node->lowering->is_explained = false;
    return true;
}

/* ---- Loops that the session runs ---- */

/* For the current node: the numbers of the iterations that it is in, the innermost first. */
static tsm_values enclosing_iterations(tsm_graph *graph, const tsm_lowering *lowering) {
    tsm_values numbers = {0};
    bool has_room = true;
    for (const frame *open = lowering->innermost; open; open = open->outer) {
        if (open->iteration) has_room &= TSM_PUSH(graph->arena, &numbers, open->iteration);
    }
    for (int i = 0; i < lowering->outer_iterations.count; i++) {
        has_room &= TSM_PUSH(graph->arena, &numbers, lowering->outer_iterations.items[i]);
    }
    if (!has_room) tsm_fail_allocation(graph);
    return numbers;
}

void tsm_lowering_allow_iteration(tsm_lowering *lowering, tsm_iterator *iterator,
                                  const tsm_block *body) {
    lowering->iterator = iterator;
    if (body) lowering->root = body;
}

/* Such a loop's results are new inputs, which no gradient could pass. */
bool tsm_can_iterate(const tsm_graph *graph, const tsm_onnx_node *node) {
    return node->lowering->iterator && graph == node->lowering->graph && !tsm_keeps_marks(graph);
}

const tsm_value *tsm_iterate_rest(tsm_graph *graph, const tsm_onnx_node *node, tsm_open_loop loop,
                                  const tsm_value *arguments) {
    tsm_lowering *lowering = node->lowering;
    const tsm_numbers *uses = &node->step->uses;
    tsm_values numbers = enclosing_iterations(graph, lowering);
    int count = TSM_FIRST_STATE + loop.state_count;
    tsm_binding *operands = TSM_GRAPH_NEW(graph, tsm_binding, count + uses->count + numbers.count);
    bool *seen = TSM_GRAPH_NEW(graph, bool, lowering->program->tensors.count);
    if (tsm_failed(graph)) return NULL;
    for (int i = 0; i < count; i++)
        operands[i] = (tsm_binding){loop.body->inputs.items[i], arguments[i]};
    for (int i = node->step->input_count; i < uses->count; i++) {
        int tensor = uses->items[i];
        tsm_value value = lowering->values[tensor];
        if (!value || seen[tensor]) continue;
        seen[tensor] = true;
        /* The body reads stored tensors itself, so that they stay constants. */
        if (value->is_constant && lowering->program->tensors.items[tensor].constant) continue;
        operands[count++] = (tsm_binding){tensor, value};
    }
    for (int i = 0; i < numbers.count; i++)
        operands[count++] = (tsm_binding){TSM_OUTER_ITERATION, numbers.items[i]};
    loop.operand_count = count;
    const tsm_value *results = lowering->iterator(graph->stager_context, graph, &loop, operands);
    lowering->is_explained |= tsm_failed(graph); /* By the body's own lowering. */
    return results;
}

/* ---- Lowering again ---- */

/* Lowers again those steps so far of `open`, and of the blocks around it, that the `needed` tensors
 * need. Those flags are by tensor, so a block's own start at its first tensor. */
static void lower_needed_again(tsm_graph *graph, tsm_lowering *lowering, const frame *open,
                               bool *needed) {
    if (!open) return;
    const tsm_block *block = open->block;
    const bool *own = needed + block->first_tensor;
    for (int i = open->position - 1; i >= 0; i--) {
        const tsm_step *step = &block->steps.items[i];
        if (!tsm_is_needed(block, step, own)) continue;
        for (int j = 0; j < step->uses.count; j++) {
            int tensor = step->uses.items[j];
            if (tensor != TSM_ABSENT) needed[tensor] = !lowering->is_pinned[tensor];
        }
    }
    lower_needed_again(graph, lowering, open->outer, needed);
    tsm_block earlier = *block;
    earlier.steps.count = open->position;
    lower_steps(graph, lowering,
                (frame){.block = &earlier, .results = open->results, .needed = own});
}

tsm_value tsm_lower_again(tsm_graph *graph, const tsm_onnx_node *node, int tensor, const int *given,
                          const tsm_value *values, int count) {
    tsm_lowering *lowering = node->lowering;
    int total = lowering->program->tensors.count;
    bool *needed = TSM_GRAPH_NEW(graph, bool, total), *pinned = TSM_GRAPH_NEW(graph, bool, total);
    tsm_value *before = TSM_GRAPH_NEW(graph, tsm_value, total);
    if (tsm_failed(graph)) return TSM_POISON;
    const bool *was_pinned = lowering->is_pinned;
    if (was_pinned) memcpy(pinned, was_pinned, (size_t)total * sizeof *pinned);
    memcpy((void *)before, (void *)lowering->values, (size_t)total * sizeof(tsm_value));
    for (int i = 0; i < count; i++) {
        lowering->values[given[i]] = values[i];
        pinned[given[i]] = true;
    }
    needed[tensor] = !pinned[tensor];
    lowering->is_pinned = pinned;
    lower_needed_again(graph, lowering, lowering->innermost, needed);
    tsm_value result = tsm_failed(graph) ? TSM_POISON : value_of(graph, lowering, tensor);
    lowering->is_pinned = was_pinned;
    memcpy((void *)lowering->values, (void *)before, (size_t)total * sizeof(tsm_value));
    return result;
}

/* ---- Randomness ---- */

static tsm_value random_state_word(tsm_lowering *lowering, int index) {
    tsm_graph *graph = lowering->graph;
    if (!lowering->random_state)
        lowering->random_state = tsm_input(graph, TSM_UINT64, TSM_SHAPE(2));
    tsm_value word = tsm_slice_axis(graph, lowering->random_state, 0, index, 1, 1);
    return tsm_reshape(graph, word, TSM_SCALAR_SHAPE);
}

/* Each number in turn is drawn from under the key so far, to make the next key. What does not
 * depend on an iteration is built in the main graph, and so is computed once a run. */
tsm_value tsm_onnx_random_key(tsm_graph *graph, const tsm_onnx_node *node,
                              const int64_t *own_seed) {
    tsm_lowering *lowering = node->lowering;
    tsm_graph *main = lowering->graph;
    tsm_value seed =
        own_seed ? tsm_integer(main, TSM_UINT64, *own_seed) : random_state_word(lowering, 0);
    tsm_value key = tsm_philox(main, random_state_word(lowering, 1), seed);
    key = tsm_philox(main, tsm_integer(main, TSM_UINT64, node->step->stream), key);
    if (tsm_failed(main)) return tsm_fail_as(graph, main);
    tsm_values numbers = enclosing_iterations(graph, lowering);
    for (int i = 0; i < numbers.count; i++) {
        key = tsm_philox(graph, tsm_cast(graph, numbers.items[i], TSM_UINT64), key);
    }
    return key;
}

/* ---- The main graph ---- */

tsm_lowering *tsm_lowering_create(tsm_graph *graph, const tsm_program *program,
                                  const tsm_binding *bindings, int binding_count) {
    tsm_lowering *lowering = TSM_GRAPH_NEW(graph, tsm_lowering, 1);
    tsm_value *values = TSM_GRAPH_NEW(graph, tsm_value, program->tensors.count);
    if (tsm_failed(graph)) return NULL;
    *lowering = (tsm_lowering){graph, program, values, .root = program->main};
    for (int i = 0; i < binding_count; i++) {
        tsm_binding binding = bindings[i];
        if (binding.tensor >= 0) {
            values[binding.tensor] = binding.value;
        } else if (binding.tensor == TSM_RANDOM_STATE) {
            lowering->random_state = binding.value;
        } else if (!TSM_PUSH(graph->arena, &lowering->outer_iterations, binding.value)) {
            tsm_fail_allocation(graph);
        }
    }
    return tsm_failed(graph) ? NULL : lowering;
}

/* A run has streamed the weights through the caches since the last lowering. Asking for what the
 * rules will read all at once lets the misses overlap. gcc would drop a call that only prefetches.
 */
__attribute__((always_inline)) static inline void prefetch_program(const tsm_program *program) {
    for (int i = 0; i < program->tensors.count; i++) {
        const tsm_model_tensor *constant = program->tensors.items[i].constant;
        if (!constant) continue;
        __builtin_prefetch(constant->extents);
        __builtin_prefetch(constant->data);
    }
    for (int i = 0; i < program->main->steps.count; i++) {
        const tsm_step *step = &program->main->steps.items[i];
        for (int j = 0; j < step->attribute_count; j++) {
            __builtin_prefetch(step->attributes[j].name);
            __builtin_prefetch(step->attributes[j].value);
        }
    }
}

const tsm_value *tsm_lower(tsm_lowering *lowering, const int *wanted, int wanted_count) {
    tsm_graph *graph = lowering->graph;
    const tsm_block *root = lowering->root;
    bool *needed = TSM_GRAPH_NEW(graph, bool, root->end_tensor - root->first_tensor);
    tsm_value *values = TSM_GRAPH_NEW(graph, tsm_value, wanted_count);
    if (!needed || !values) return NULL;
    prefetch_program(lowering->program);
    const tsm_numbers results = {(int *)wanted, wanted_count, wanted_count};
    tsm_mark_uses(root, &results, needed);
    for (int i = root->steps.count - 1; i >= 0; i--) {
        const tsm_step *step = &root->steps.items[i];
        if (!tsm_is_needed(root, step, needed)) continue;
        tsm_mark_uses(root, &step->uses, needed);
        if (step->differentiates) tsm_keep_marks(graph);
    }
    for (int tensor = 0; tsm_keeps_marks(graph) && tensor < root->end_tensor; tensor++) {
        assign(graph, lowering, tensor, lowering->values[tensor]); /* Those that were bound. */
    }
    frame open = {.block = root, .results = &results, .needed = needed};
    if (root != lowering->program->main) {
        tsm_value number = lowering->values[root->inputs.items[0]];
        open.iteration = tsm_reshape(graph, number, TSM_SCALAR_SHAPE);
    }
    lowering->allowance.limit =
        NODES_FOR_ANY_MODEL + NODES_FOR_EACH_STEP * lowering->program->step_count;
    graph->allowance = &lowering->allowance;
    lower_steps(graph, lowering, open);
    lowering->allowance.limit = INT64_MAX; /* The passes grow a graph only in proportion. */
    for (int i = 0; i < wanted_count && !tsm_failed(graph); i++) {
        values[i] = value_of(graph, lowering, wanted[i]);
        tsm_values parts = tsm_parts_of(&values[i]);
        for (int j = 0; j < parts.count; j++) tsm_add_output(graph, parts.items[j]);
    }
    return tsm_failed(graph) ? NULL : values;
}

/* ---- What is still needed ---- */

static void add_live_parts(tsm_graph *graph, tsm_value value, tsm_values *live) {
    tsm_values parts = tsm_parts_of(&value);
    for (int i = 0; i < parts.count; i++) {
        if (parts.items[i]->graph != graph) continue;
        if (!TSM_PUSH(graph->arena, live, parts.items[i])) tsm_fail_allocation(graph);
    }
}

static void add_live(tsm_graph *graph, const tsm_lowering *lowering, const tsm_numbers *tensors,
                     bool *seen, tsm_values *live) {
    for (int i = 0; i < tensors->count; i++) {
        int tensor = tensors->items[i];
        if (tensor == TSM_ABSENT || seen[tensor]) continue;
        seen[tensor] = true;
        tsm_value value = lowering->values[tensor];
        if (value) add_live_parts(graph, value, live);
    }
}

static tsm_values list_live(tsm_graph *graph, const tsm_lowering *lowering) {
    tsm_values live = {0};
    bool *seen = TSM_GRAPH_NEW(graph, bool, lowering->program->tensors.count);
    for (const frame *open = lowering->innermost; open && seen; open = open->outer) {
        for (int i = open->position; i < open->block->steps.count; i++) {
            const tsm_step *step = &open->block->steps.items[i];
            if (is_pending(open, step)) add_live(graph, lowering, &step->uses, seen, &live);
        }
        add_live(graph, lowering, open->results, seen, &live);
        for (int i = 0; open->node && i < open->node->carried.count; i++) {
            add_live_parts(graph, open->node->carried.items[i], &live);
        }
    }
    return live;
}

tsm_values tsm_values_in_use(tsm_graph *graph, const tsm_onnx_node *node) {
    return list_live(graph, node->lowering);
}

/* A gradient may read any earlier value. Those that took a kernel to compute are worth keeping. */
tsm_values tsm_lowering_live_values(tsm_lowering *lowering) {
    tsm_graph *graph = lowering->graph;
    tsm_values live = list_live(graph, lowering);
    bool *is_watched =
        tsm_keeps_marks(graph) ? TSM_GRAPH_NEW(graph, bool, graph->nodes.count) : NULL;
    for (int id = 0; is_watched && id < graph->nodes.count; id++) {
        tsm_value node = graph->nodes.items[id];
        is_watched[id] = tsm_is_watch(node);
        for (int i = 0; i < node->operand_count; i++)
            is_watched[id] |= is_watched[node->operands[i]->id];
        bool is_costly = tsm_is(node, TSM_HEAVY) || node->primitive == TSM_OP_PROJECT;
        if (is_watched[id] && is_costly && !tsm_is(node, TSM_TUPLE))
            add_live_parts(graph, node, &live);
    }
    return live;
}
