/* A graph's storage: its nodes, their deduplication, and its sticky error. */
#include "graph/graph.h"

#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "graph/build.h"
#include "graph/fold.h"
#include "graph/host.h"
#include "graph/marks.h"

static const tsm_shape poison_shape = {0};
static const double poison_element = 0;

const tsm_node tsm_poison = {
    .primitive = TSM_OP_LITERAL,
    .dtype = TSM_FLOAT32,
    .shape = &poison_shape,
    .count = 1,
    .data = &poison_element,
    .is_constant = true,
};

static tsm_graph *create(tsm_arena *arena, tsm_interned *interned) {
    tsm_graph *graph = interned ? TSM_NEW(arena, tsm_graph, 1) : NULL;
    if (!graph) return NULL;
    graph->arena = arena;
    graph->interned = interned;
    return graph;
}

tsm_graph *tsm_graph_create(tsm_arena *arena) {
    return create(arena, TSM_NEW(arena, tsm_interned, 1));
}

void tsm_report_origin(tsm_error *error, tsm_status status, const tsm_origin *origin) {
    tsm_report(error, status, "%s", "");
    if (!origin) return;
    tsm_report_more(error, "%s node \"%.300s\" (opset %d): ", origin->operator_name, origin->name,
                    origin->opset);
}

tsm_value tsm_fail(tsm_graph *graph, tsm_status status, const char *format, ...) {
    if (tsm_failed(graph)) return TSM_POISON;
    tsm_report_origin(&graph->error, status, graph->origin);
    va_list arguments;
    va_start(arguments, format);
    tsm_report_more_v(&graph->error, format, arguments);
    va_end(arguments);
    return TSM_POISON;
}

tsm_value tsm_fail_allocation(tsm_graph *graph) {
    return tsm_fail(graph, TSM_OUT_OF_MEMORY, "out of memory while building the graph");
}

bool tsm_spend(tsm_graph *graph, int64_t nodes) {
    tsm_allowance *allowance = graph->allowance;
    if (allowance && (allowance->spent += nodes) > allowance->limit) {
        tsm_fail(graph, TSM_UNSUPPORTED,
                 "the model expands to more than %" PRId64
                 " nodes, which is the limit for its size",
                 allowance->limit);
    }
    return !tsm_failed(graph);
}

tsm_value tsm_fail_as(tsm_graph *graph, const tsm_graph *failed) {
    if (!tsm_failed(graph)) graph->error = failed->error;
    return TSM_POISON;
}

void *tsm_graph_array(tsm_graph *graph, size_t count, size_t element_bytes) {
    void *memory = tsm_arena_array(graph->arena, count, element_bytes);
    if (!memory) tsm_fail_allocation(graph);
    return memory;
}

tsm_graph *tsm_graph_create_beside(tsm_graph *graph) {
    tsm_graph *fresh = tsm_failed(graph) ? NULL : create(graph->arena, graph->interned);
    if (!fresh) {
        tsm_fail_allocation(graph);
        return NULL;
    }
    fresh->origin = graph->origin;
    fresh->has_gradient = graph->has_gradient;
    return fresh;
}

size_t tsm_attribute_bytes(tsm_value node) {
    switch (node->primitive) {
    case TSM_OP_LITERAL: return tsm_bytes(node);
    case TSM_OP_TRANSPOSE: return sizeof(tsm_permutation);
    case TSM_OP_SLICE:
    case TSM_OP_UPDATE: return sizeof(tsm_section);
    case TSM_OP_CONVOLUTION:
    case TSM_OP_FILTER_GRADIENT:
    case TSM_OP_POOL:
    case TSM_OP_UNPOOL: return sizeof(tsm_window);
    case TSM_OP_ATTENTION_GRADIENT:
    case TSM_OP_ATTENTION: return sizeof(tsm_attention_options);
    case TSM_OP_HOST: return sizeof(tsm_host_signature);
    case TSM_OP_MARK: return sizeof(tsm_mark);
    case TSM_OP_IF:
    case TSM_OP_LOOP: return sizeof(tsm_bodies);
    default: return 0;
    }
}

static const tsm_shape *intern_shape(tsm_graph *graph, const tsm_shape *shape) {
    tsm_table *table = &graph->interned->shapes;
    size_t bytes = (size_t)shape->rank * sizeof(int64_t);
    tsm_shape *copy = tsm_table_find(table, shape->extents, bytes);
    if (copy) return copy;
    copy = TSM_NEW(graph->arena, tsm_shape, 1);
    if (!copy) return NULL;
    copy->rank = shape->rank;
    memcpy(copy->extents, shape->extents, bytes);
    tsm_table_entry *entry = tsm_table_insert(table, graph->arena, copy->extents, bytes);
    return entry ? (entry->value = copy) : NULL;
}

static const void *intern_attribute(tsm_graph *graph, const void *data, size_t bytes) {
    tsm_table *table = &graph->interned->attributes;
    void *copy = tsm_table_find(table, data, bytes);
    if (copy) return copy;
    copy = tsm_arena_copy(graph->arena, data, bytes);
    tsm_table_entry *entry = copy ? tsm_table_insert(table, graph->arena, copy, bytes) : NULL;
    return entry ? (entry->value = copy) : NULL;
}

/* Points the draft at the graph's own copies of its shape and attribute. */
static bool intern(tsm_graph *graph, tsm_node *draft) {
    if (!draft->operand_count || draft->shape != draft->operands[0]->shape) {
        draft->shape = intern_shape(graph, draft->shape);
        if (!draft->shape) return false;
    }
    size_t bytes = tsm_attribute_bytes(draft);
    if (bytes) return (draft->data = intern_attribute(graph, draft->data, bytes)) != NULL;
    if (draft->primitive != TSM_OP_WEIGHT) draft->data = draft->count ? NULL : &poison_element;
    return true;
}

static uint32_t hash_node(const tsm_node *node) {
    uint64_t kind = (uint64_t)node->primitive << 16 | (uint64_t)node->dtype << 8 | node->combine;
    uint64_t hash = tsm_hash_word(kind, (uintptr_t)node->shape << 16);
    hash = tsm_hash_word(hash, (uintptr_t)node->data + (uint64_t)node->index);
    for (int i = 0; i < node->operand_count; i++) {
        hash = tsm_hash_word(hash, (uint64_t)node->operands[i]->id);
    }
    return (uint32_t)hash;
}

static bool is_same_node(const tsm_node *a, const tsm_node *b) {
    if (a->hash != b->hash || a->primitive != b->primitive || a->dtype != b->dtype ||
        a->shape != b->shape || a->combine != b->combine || a->index != b->index ||
        a->data != b->data || a->operand_count != b->operand_count) {
        return false;
    }
    for (int i = 0; i < a->operand_count; i++) {
        if (a->operands[i] != b->operands[i]) return false;
    }
    return true;
}

/* The slot that holds the node's equal, or the free one where it belongs. */
static tsm_value *find_slot(const tsm_graph *graph, const tsm_node *node) {
    for (uint32_t i = node->hash;; i++) {
        tsm_value *slot = &graph->slots[i & (graph->slot_count - 1)];
        if (!*slot || is_same_node(*slot, node)) return slot;
    }
}

static bool reserve_slot(tsm_graph *graph) {
    if ((uint32_t)graph->nodes.count < graph->slot_count / 2) return true;
    uint32_t count = graph->slot_count ? 4 * graph->slot_count : 64;
    tsm_value *slots = count ? TSM_NEW(graph->arena, tsm_value, count) : NULL;
    if (!slots) return false;
    graph->slots = slots;
    graph->slot_count = count;
    for (int id = 0; id < graph->nodes.count; id++) {
        *find_slot(graph, graph->nodes.items[id]) = graph->nodes.items[id];
    }
    return true;
}

static bool is_constant_if_operands_are(const tsm_node *node) {
    for (int i = 0; node->primitive == TSM_OP_HOST && i < tsm_result_count(node); i++) {
        if (node->host->results[i].dtype == TSM_STRING) return false;
    }
    return node->primitive != TSM_OP_INPUT && node->primitive != TSM_OP_MARK &&
           !tsm_body_count(node);
}

/* Appends a copy of the draft, with its operands stored right behind it. NULL if memory ran out. */
static tsm_value append_node(tsm_graph *graph, const tsm_node *draft) {
    size_t bytes = sizeof(tsm_node) + (size_t)draft->operand_count * sizeof(tsm_value);
    tsm_node *node = tsm_arena_allocate(graph->arena, bytes);
    if (!node) return NULL;
    tsm_value *operands = (tsm_value *)(node + 1);
    *node = *draft;
    node->operands = operands;
    node->graph = graph;
    node->origin = graph->origin;
    node->id = graph->nodes.count;
    node->is_constant = is_constant_if_operands_are(draft);
    for (int i = 0; i < draft->operand_count; i++) {
        operands[i] = draft->operands[i];
        node->is_constant &= operands[i]->is_constant;
    }
    return TSM_PUSH(graph->arena, &graph->nodes, node) ? node : NULL;
}

static void capture_operands(tsm_graph *graph, tsm_node *draft) {
    int first = 0;
    while (first < draft->operand_count && draft->operands[first]->graph == graph) first++;
    if (first == draft->operand_count) return;
    tsm_value *operands = TSM_GRAPH_NEW(graph, tsm_value, draft->operand_count);
    if (!operands) return;
    for (int i = 0; i < draft->operand_count; i++) {
        operands[i] = tsm_capture(graph, draft->operands[i]);
    }
    draft->operands = operands;
}

/* The draft is typed and interned. */
static tsm_value find_or_append(tsm_graph *graph, tsm_node *draft) {
    if (!tsm_spend(graph, 1 + draft->operand_count / 8)) return TSM_POISON;
    if (!reserve_slot(graph)) return tsm_fail_allocation(graph);
    draft->hash = hash_node(draft);
    tsm_value *slot = find_slot(graph, draft);
    if (!*slot) *slot = append_node(graph, draft);
    return *slot ? *slot : tsm_fail_allocation(graph);
}

/* Whether the type rule and folding would say of `node` on these operands what they said before. */
static bool types_alike(const tsm_graph *graph, tsm_value node, const tsm_value *operands) {
    bool is_constant = true;
    for (int i = 0; i < node->operand_count; i++) {
        tsm_value old = node->operands[i], fresh = operands[i];
        if (fresh->graph != graph || fresh->dtype != old->dtype || fresh->shape != old->shape) {
            return false;
        }
        is_constant &= fresh->is_constant;
    }
    return !is_constant && node->primitive != TSM_OP_PROJECT && !tsm_failed(graph);
}

tsm_value tsm_emit(tsm_graph *graph, tsm_node draft) {
    capture_operands(graph, &draft);
    tsm_shape storage;
    if (tsm_failed(graph) || !tsm_infer_type(graph, &draft, &storage)) return TSM_POISON;
    tsm_value folded = tsm_fold(graph, &draft);
    if (folded) return folded;
    return intern(graph, &draft) ? find_or_append(graph, &draft) : tsm_fail_allocation(graph);
}

tsm_value tsm_emit_like(tsm_graph *graph, tsm_value node, const tsm_value *operands) {
    const tsm_origin *origin = graph->origin;
    tsm_node draft = *node;
    draft.operands = operands;
    graph->origin = node->origin;
    /* Each pass copies all that follows its first change, so the short way matters. */
    tsm_value copy =
        types_alike(graph, node, operands) ? find_or_append(graph, &draft) : tsm_emit(graph, draft);
    graph->origin = origin;
    return copy;
}

void tsm_add_output(tsm_graph *graph, tsm_value value) {
    value = tsm_capture(graph, value);
    if (!TSM_PUSH(graph->arena, &graph->outputs, value)) tsm_fail_allocation(graph);
}

void tsm_mark_live(const tsm_graph *graph, bool *live) {
    for (int i = 0; i < graph->outputs.count; i++) live[graph->outputs.items[i]->id] = true;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        if (!live[id]) continue;
        tsm_value node = graph->nodes.items[id];
        for (int i = 0; i < node->operand_count; i++) live[node->operands[i]->id] = true;
    }
}

bool *tsm_find_live(tsm_graph *graph) {
    bool *live = tsm_failed(graph) ? NULL : TSM_GRAPH_NEW(graph, bool, graph->nodes.count);
    if (live) tsm_mark_live(graph, live);
    return live;
}
