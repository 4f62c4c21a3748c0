/* The verifier and the printer. Both visit the bodies of live nodes by recursion, as deep as the
 * model's reader and builder let graphs nest. */
#include "graph/inspect.h"

#include <inttypes.h>

#include "graph/build.h"

/* ---- Verifying ---- */

static bool is_node_of(const tsm_graph *graph, tsm_value x, int id_limit) {
    return x->graph == graph && x->id >= 0 && x->id < id_limit && graph->nodes.items[x->id] == x;
}

/* What is wrong with the node, or NULL. A broken type rule fails the graph in its own words. */
static const char *find_flaw(tsm_graph *graph, tsm_value node, int id) {
    if (node->graph != graph || node->id != id) return "is not where its id says";
    for (int i = 0; i < node->operand_count; i++) {
        tsm_value operand = node->operands[i];
        if (!is_node_of(graph, operand, id)) return "has an operand that does not come before it";
        if (node->is_constant && !operand->is_constant) return "is wrongly marked as constant";
        if (tsm_is(operand, TSM_TUPLE) != (node->primitive == TSM_OP_PROJECT)) {
            return "confuses a tuple with a tensor";
        }
    }
    if (node->count != tsm_checked_count(tsm_rank(node), node->shape->extents)) {
        return "has a count that is not its shape's";
    }
    if (node->primitive == TSM_OP_INPUT &&
        (node->is_constant || node->index < 0 || node->index >= graph->inputs.count ||
         graph->inputs.items[node->index] != node)) {
        return "is not among the graph's inputs";
    }
    /* This applies the type rules, interning and deduplication at once. */
    return tsm_emit(graph, *node) == node ? NULL : "is not what it would emit";
}

static void verify_bodies(tsm_graph *graph) {
    const bool *live = tsm_find_live(graph);
    for (int id = 0; live && id < graph->nodes.count; id++) {
        for (int i = 0; live[id] && i < tsm_body_count(graph->nodes.items[id]); i++) {
            tsm_graph *body = graph->nodes.items[id]->bodies->graphs[i];
            if (!tsm_verify(body)) tsm_fail_as(graph, body);
        }
    }
}

bool tsm_verify(tsm_graph *graph) {
    for (int id = 0; id < graph->nodes.count && !tsm_failed(graph); id++) {
        tsm_value node = graph->nodes.items[id];
        const char *flaw = find_flaw(graph, node, id);
        if (!flaw) continue;
        tsm_fail(graph, TSM_INVALID_MODEL, "node %d of the graph, %s, %s", id,
                 tsm_primitives[node->primitive].name, flaw);
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        tsm_value output = graph->outputs.items[i];
        if (is_node_of(graph, output, graph->nodes.count) && !tsm_is(output, TSM_TUPLE)) continue;
        tsm_fail(graph, TSM_INVALID_MODEL, "output %d is not one of the graph's tensors", i);
    }
    verify_bodies(graph);
    return !tsm_failed(graph);
}

/* ---- Printing ---- */

enum { PRINTED_ELEMENTS = 8, INDENT = 4 };

static void print_elements(tsm_text *text, tsm_value node) {
    for (int64_t i = 0; i < tsm_min(node->count, PRINTED_ELEMENTS); i++) {
        if (node->dtype == TSM_STRING) {
            tsm_text_print(text, " ");
            tsm_text_json(text, tsm_load_string(node->data, i));
        } else if (tsm_dtype_is(node->dtype, TSM_FLOAT)) {
            tsm_text_print(text, " %.9g", tsm_load_float(node->dtype, node->data, i));
        } else if (node->dtype == TSM_UINT64) {
            tsm_text_print(text, " %" PRIu64, ((const uint64_t *)node->data)[i]);
        } else {
            tsm_text_print(text, " %" PRId64, tsm_load_integer(node->dtype, node->data, i));
        }
    }
    if (node->count > PRINTED_ELEMENTS) tsm_text_print(text, " ...");
}

static void print_list(tsm_text *text, const char *name, int count, const int64_t *values) {
    tsm_text_print(text, " %s=%s", name, tsm_format_extents(count, values).text);
}

static void print_axes(tsm_text *text, tsm_value node) {
    int64_t axes[TSM_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < tsm_rank(node); axis++) {
        if (node->primitive == TSM_OP_TRANSPOSE) {
            axes[count++] = node->permutation->source[axis];
        } else if (tsm_has_axis(node->axes, axis)) {
            axes[count++] = axis;
        }
    }
    print_list(text, "axes", count, axes);
}

static void print_window(tsm_text *text, tsm_value node) {
    for (int i = 0; i < tsm_rank(node->operands[0]) - 2; i++) {
        const tsm_window_axis *axis = &node->window->axes[i];
        tsm_text_print(text,
                       " (size=%" PRId64 " stride=%" PRId64 " dilation=%" PRId64
                       " input_dilation=%" PRId64 " padding=%" PRId64 ",%" PRId64 ")",
                       axis->size, axis->stride, axis->dilation, axis->input_dilation, axis->before,
                       axis->after);
    }
    if (node->primitive == TSM_OP_CONVOLUTION || node->primitive == TSM_OP_FILTER_GRADIENT) {
        tsm_text_print(text, " groups=%" PRId64, node->window->groups);
    }
}

static void print_attributes(tsm_text *text, tsm_value node) {
    if (node->combine) tsm_text_print(text, " by=%s", tsm_primitives[node->combine].name);
    switch (node->primitive) {
    case TSM_OP_INPUT:
    case TSM_OP_PROJECT: tsm_text_print(text, " index=%" PRId64, node->index); break;
    case TSM_OP_WEIGHT: tsm_text_print(text, " \"%s\"", node->weight->name); break;
    case TSM_OP_LITERAL: print_elements(text, node); break;
    case TSM_OP_WRAP_INDEX: tsm_text_print(text, " extent=%" PRId64, node->extent); break;
    case TSM_OP_TRANSPOSE:
    case TSM_OP_REDUCE: print_axes(text, node); break;
    case TSM_OP_SLICE:
    case TSM_OP_UPDATE:
        print_list(text, "start", tsm_rank(node), node->section->start);
        print_list(text, "step", tsm_rank(node), node->section->step);
        break;
    case TSM_OP_CONCAT:
    case TSM_OP_GATHER:
    case TSM_OP_SCATTER:
    case TSM_OP_SCAN: tsm_text_print(text, " axis=%" PRId64, node->axis); break;
    case TSM_OP_BLOCK_MATMUL: tsm_text_print(text, " bits=%" PRId64, node->bits); break;
    case TSM_OP_CONVOLUTION:
    case TSM_OP_FILTER_GRADIENT:
    case TSM_OP_POOL:
    case TSM_OP_UNPOOL: print_window(text, node); break;
    case TSM_OP_ATTENTION_GRADIENT:
    case TSM_OP_ATTENTION:
        tsm_text_print(text, " scale=%.9g%s", node->attention->scale,
                       node->attention->zero_undefined_rows ? " zero_undefined_rows" : "");
        break;
    default: break;
    }
}

static void print_values(tsm_text *text, const char *name, const tsm_value *values, int count) {
    tsm_text_print(text, "%s(", name);
    for (int i = 0; i < count; i++) tsm_text_print(text, "%s%%%d", i ? ", " : "", values[i]->id);
    tsm_text_print(text, ")");
}

static void print_indented(tsm_text *text, tsm_graph *graph, int indent) {
    const bool *live = tsm_find_live(graph);
    if (!live) {
        text->failed = true;
        return;
    }
    for (int id = 0; id < graph->nodes.count; id++) {
        tsm_value node = graph->nodes.items[id];
        if (!live[id]) continue;
        tsm_text_print(text, "%*s%%%d = ", indent, "", id);
        if (!tsm_is(node, TSM_TUPLE)) tsm_text_print(text, "%s ", tsm_type_of(node).text);
        print_values(text, tsm_primitives[node->primitive].name, node->operands,
                     node->operand_count);
        print_attributes(text, node);
        tsm_text_print(text, "\n");
        for (int i = 0; i < tsm_body_count(node); i++) {
            print_indented(text, node->bodies->graphs[i], indent + INDENT);
        }
    }
    tsm_text_print(text, "%*s", indent, "");
    print_values(text, "return", graph->outputs.items, graph->outputs.count);
    tsm_text_print(text, "\n");
}

void tsm_print_graph(tsm_text *text, tsm_graph *graph) { print_indented(text, graph, 0); }
