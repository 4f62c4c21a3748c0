/* Sequences and optionals. Their operators only rearrange values while lowering, so all but those
 * that split and join add nothing to the graph. A position that is computed becomes a guard. */
#include "lower/arguments.h"
#include "lower/container.h"
#include "lower/families.h"
#include "lower/resolved.h"

/* Each item is a node, and a step of the plan if it is an output. */
enum { MOST_ITEMS = 1 << 20 };

/* After a failure, one with no items. */
static const tsm_container *sequence_input(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    static const tsm_container empty;
    tsm_value x = tsm_onnx_input(graph, node, index);
    if (tsm_kind_of(x) == TSM_SEQUENCE) return tsm_as_container(x);
    TSM_INVALID(graph, "input %d is %s, but must be a sequence", index, tsm_describe_value(x).text);
    return &empty;
}

static bool check_item(tsm_graph *graph, tsm_value item, tsm_dtype dtype) {
    return TSM_REQUIRE(graph, item->dtype == dtype && !tsm_as_container(item),
                       "a sequence of %s cannot hold %s", tsm_dtype_name(dtype),
                       tsm_describe_value(item).text);
}

static void set_sequence(tsm_graph *graph, tsm_onnx_node *node, int index, tsm_dtype dtype,
                         const tsm_value *items, int count) {
    for (int i = 0; i < count && !tsm_failed(graph); i++) check_item(graph, items[i], dtype);
    tsm_onnx_set_output(graph, node, index, tsm_contain(graph, TSM_SEQUENCE, dtype, items, count));
}

/* Input `index` as a position from 0 to `last`, which it is if left out. Negative ones count from
 * `length`. */
static int read_position(tsm_graph *graph, const tsm_onnx_node *node, int index, int length,
                         int last) {
    int64_t position = last;
    if (tsm_onnx_optional_input(node, index)) {
        tsm_value given = tsm_onnx_typed_input(graph, node, index, TSM_INTEGER);
        position = tsm_read_integer(graph, given, "position");
    }
    if (position >= -length && position <= last)
        return (int)(position + (position < 0 ? length : 0));
    TSM_INVALID(graph, "position %" PRId64 " is out of range for a sequence of %d", position,
                length);
    return 0;
}

/* ---- Making and changing sequences ---- */

static void lower_sequence_empty(tsm_graph *graph, tsm_onnx_node *node) {
    set_sequence(graph, node, 0, tsm_onnx_dtype(graph, node, "dtype", TSM_FLOAT32), NULL, 0);
}

static void lower_sequence_construct(tsm_graph *graph, tsm_onnx_node *node) {
    int count = tsm_onnx_input_count(node);
    tsm_value *items = TSM_GRAPH_NEW(graph, tsm_value, count);
    if (!items) return;
    for (int i = 0; i < count; i++) items[i] = tsm_onnx_input(graph, node, i);
    set_sequence(graph, node, 0, items[0]->dtype, items, count);
}

static void lower_sequence_insert(tsm_graph *graph, tsm_onnx_node *node) {
    const tsm_container *old = sequence_input(graph, node, 0);
    tsm_value item = tsm_onnx_input(graph, node, 1);
    int position = read_position(graph, node, 2, old->count, old->count);
    if (!check_item(graph, item, old->dtype)) return;
    if (position == old->count) {
        tsm_onnx_set_output(graph, node, 0, tsm_append_item(graph, old, item));
        return;
    }
    tsm_value *items = TSM_GRAPH_NEW(graph, tsm_value, old->count + 1);
    if (!items) return;
    for (int i = 0; i < old->count; i++) items[i + (i >= position)] = old->parts[i];
    items[position] = item;
    set_sequence(graph, node, 0, old->dtype, items, old->count + 1);
}

static void lower_sequence_erase(tsm_graph *graph, tsm_onnx_node *node) {
    const tsm_container *old = sequence_input(graph, node, 0);
    int count = old->count - 1, position = read_position(graph, node, 1, old->count, count);
    tsm_value *items = tsm_failed(graph) ? NULL : TSM_GRAPH_NEW(graph, tsm_value, count);
    if (!items) return;
    for (int i = 0; i < count; i++) items[i] = old->parts[i + (i >= position)];
    set_sequence(graph, node, 0, old->dtype, items, count);
}

static void lower_sequence_at(tsm_graph *graph, tsm_onnx_node *node) {
    const tsm_container *sequence = sequence_input(graph, node, 0);
    int position = read_position(graph, node, 1, sequence->count, sequence->count - 1);
    if (!tsm_failed(graph)) tsm_onnx_set_output(graph, node, 0, sequence->parts[position]);
}

static void lower_sequence_length(tsm_graph *graph, tsm_onnx_node *node) {
    int count = sequence_input(graph, node, 0)->count;
    tsm_onnx_set_output(graph, node, 0, tsm_integer(graph, TSM_INT64, count));
}

/* ---- Splitting and joining ---- */

/* The lengths of the pieces that an axis is cut into. */
static tsm_integers read_lengths(tsm_graph *graph, tsm_value split, int64_t extent) {
    if (split && tsm_rank(split)) return tsm_read_integers(graph, split, "split", MOST_ITEMS);
    int64_t length = split ? tsm_read_integer(graph, split, "split") : 1;
    if (!TSM_REQUIRE(graph, length > 0, "split is %" PRId64 ", but must be positive", length)) {
        return (tsm_integers){0};
    }
    int64_t count = extent / length + (extent % length != 0);
    if (count > MOST_ITEMS) {
        tsm_fail(graph, TSM_UNSUPPORTED, "a sequence may have at most %d items", MOST_ITEMS);
    }
    int64_t *lengths = tsm_failed(graph) ? NULL : TSM_GRAPH_NEW(graph, int64_t, count);
    if (!lengths) return (tsm_integers){0};
    for (int64_t i = 0; i < count; i++) lengths[i] = tsm_min(length, extent - i * length);
    return (tsm_integers){lengths, (int)count, true};
}

static void lower_split_to_sequence(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), split = tsm_onnx_optional_input(node, 1);
    int axis = tsm_onnx_axis(graph, node, 0, x);
    bool drops_axis = !split && !tsm_onnx_flag(node, "keepdims", true);
    int64_t start = 0, extent = tsm_extent(x, axis);
    tsm_integers lengths = read_lengths(graph, split, extent);
    tsm_value *items = TSM_GRAPH_NEW(graph, tsm_value, lengths.count);
    int count = 0;
    for (; count < lengths.count && !tsm_failed(graph); count++) {
        int64_t length = lengths.items[count];
        if (length < 0 || length > extent - start) break;
        tsm_value item = tsm_slice_axis(graph, x, axis, start, 1, length);
        items[count] = drops_axis ? tsm_squeeze(graph, item, tsm_axis_bit(axis)) : item;
        start += length;
    }
    TSM_REQUIRE(graph, count == lengths.count && start == extent,
                "the lengths in split must add up to %" PRId64 ", and none may be negative",
                extent);
    set_sequence(graph, node, 0, x->dtype, items, count);
}

static void lower_concat_from_sequence(tsm_graph *graph, tsm_onnx_node *node) {
    const tsm_container *sequence = sequence_input(graph, node, 0);
    tsm_value *parts = TSM_GRAPH_NEW(graph, tsm_value, sequence->count);
    if (!TSM_REQUIRE(graph, sequence->count, "the sequence is empty")) return;
    bool stacks = tsm_onnx_flag(node, "new_axis", false);
    int rank = tsm_rank(sequence->parts[0]) + stacks;
    int axis = tsm_resolve_axis(graph, "axis", tsm_onnx_integer(node, "axis", 0), rank);
    for (int i = 0; i < sequence->count; i++) {
        tsm_value item = sequence->parts[i];
        parts[i] = stacks ? tsm_unsqueeze(graph, item, tsm_axis_bit(axis)) : item;
    }
    tsm_onnx_set_output(graph, node, 0, tsm_concat(graph, parts, sequence->count, axis));
}

/* ---- SequenceMap ---- */

/* The body's results for one position. An input that is no sequence is the same for all. */
static const tsm_value *map_item(tsm_graph *graph, tsm_onnx_node *node, int position, int length) {
    int count = tsm_onnx_input_count(node);
    tsm_value *arguments = TSM_GRAPH_NEW(graph, tsm_value, count);
    for (int i = 0; i < count && !tsm_failed(graph); i++) {
        arguments[i] = tsm_onnx_input(graph, node, i);
        if (!tsm_as_container(arguments[i])) continue;
        const tsm_container *sequence = sequence_input(graph, node, i);
        if (!TSM_REQUIRE(graph, sequence->count == length, "its sequences differ in length")) break;
        arguments[i] = sequence->parts[position];
    }
    if (tsm_failed(graph)) return NULL;
    node->iteration = tsm_integer(graph, TSM_INT64, position);
    return tsm_lower_block(graph, node, tsm_onnx_body(node, "body"), arguments, count);
}

static void lower_sequence_map(tsm_graph *graph, tsm_onnx_node *node) {
    const tsm_model_values *declared = &tsm_onnx_body(node, "body")->source->outputs;
    const tsm_container *first = sequence_input(graph, node, 0);
    int length = first->count, count = tsm_onnx_output_count(node);
    tsm_value *items = TSM_GRAPH_NEW(graph, tsm_value, (int64_t)count * length);
    TSM_REQUIRE(graph, count == declared->count, "it has %d outputs, but its body has %d", count,
                declared->count);
    for (int position = 0; position < length && !tsm_failed(graph); position++) {
        const tsm_value *results = map_item(graph, node, position, length);
        for (int i = 0; results && i < count; i++)
            items[(int64_t)i * length + position] = results[i];
    }
    for (int i = 0; i < count && !tsm_failed(graph); i++, items += length) {
        tsm_dtype dtype = length ? items[0]->dtype : declared->items[i].info.dtype;
        set_sequence(graph, node, i, dtype ? dtype : first->dtype, items, length);
    }
}

/* ---- Optionals ---- */

static void lower_optional(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_optional_input(node, 0);
    tsm_onnx_set_output(graph, node, 0,
                        x ? x : tsm_contain(graph, TSM_NOTHING, TSM_UNDEFINED, NULL, 0));
}

static void lower_optional_has_element(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_optional_input(node, 0);
    bool has_element = x && tsm_kind_of(x) != TSM_NOTHING;
    tsm_onnx_set_output(graph, node, 0, tsm_integer(graph, TSM_BOOL, has_element));
}

static void lower_optional_get_element(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    TSM_REQUIRE(graph, tsm_kind_of(x) != TSM_NOTHING, "the optional is empty");
    tsm_onnx_set_output(graph, node, 0, x);
}

#define CONTAINERS .takes_containers = true

const tsm_operator tsm_sequence_operators[] = {
    {"ConcatFromSequence", 11, lower_concat_from_sequence, 1, 1, 1, "axis:i! new_axis:i",
     CONTAINERS},
    {"Optional", 15, lower_optional, 0, 1, 1, "type:y", CONTAINERS},
    {"OptionalGetElement", 15, lower_optional_get_element, 1, 1, 1, "", CONTAINERS},
    {"OptionalHasElement", 15, lower_optional_has_element, 0, 1, 1, "", CONTAINERS},
    {"SequenceAt", 11, lower_sequence_at, 2, 2, 1, "", CONTAINERS},
    {"SequenceConstruct", 11, lower_sequence_construct, 1, TSM_VARIADIC, 1, ""},
    {"SequenceEmpty", 11, lower_sequence_empty, 0, 0, 1, "dtype:i"},
    {"SequenceErase", 11, lower_sequence_erase, 1, 2, 1, "", CONTAINERS},
    {"SequenceInsert", 11, lower_sequence_insert, 2, 3, 1, "", CONTAINERS},
    {"SequenceLength", 11, lower_sequence_length, 1, 1, 1, "", CONTAINERS},
    {"SequenceMap", 17, lower_sequence_map, 1, TSM_VARIADIC, TSM_VARIADIC, "body:g!", CONTAINERS},
    {"SplitToSequence", 11, lower_split_to_sequence, 1, 2, 1, "axis:i keepdims:i"},
    {0},
};
