/* The builders of leaves and of elementwise primitives. */
#include <math.h>
#include <string.h>

#include "graph/build.h"

tsm_value tsm_input(tsm_graph *graph, tsm_dtype dtype, const tsm_shape *shape) {
    tsm_node draft = {TSM_OP_INPUT, dtype, shape, .index = graph->inputs.count};
    tsm_value input = tsm_emit(graph, draft);
    return TSM_PUSH(graph->arena, &graph->inputs, input) ? input : tsm_fail_allocation(graph);
}

/* The weight itself is the packed bytes, so that they are all that a session has to keep. Rows are
 * unpacked one by one where they start on whole bytes, which lets a gather pick them first. */
static tsm_value unpack_weight(tsm_graph *graph, const tsm_model_tensor *tensor,
                               const tsm_shape *shape) {
    int bits = tsm_dtype_bits(tensor->dtype);
    int64_t count = tsm_shape_product(shape, 0, shape->rank);
    int64_t last = shape->extents[shape->rank - 1], columns = last * bits % 8 ? count : last;
    const tsm_shape rows = {2, {count / columns, tsm_divide_up(columns * bits, 8)}};
    tsm_value bytes =
        tsm_emit(graph, (tsm_node){TSM_OP_WEIGHT, TSM_UINT8, &rows, .weight = tensor});
    tsm_value codes = tsm_regroup_bits(graph, bytes, 8, bits, columns);
    return tsm_bitcast(graph, tsm_reshape(graph, codes, shape), tensor->dtype);
}

tsm_value tsm_weight(tsm_graph *graph, const tsm_model_tensor *tensor) {
    if (tensor->dtype == TSM_STRING && !tensor->data) {
        return tsm_fail(graph, TSM_UNSUPPORTED, "one of the strings of \"%s\" holds a NUL",
                        tensor->name);
    }
    tsm_shape shape = tsm_shape_of(tensor->rank, tensor->extents);
    int64_t count = tsm_shape_product(&shape, 0, shape.rank), elements[TSM_FOLD_LIMIT];
    if (count <= TSM_FOLD_LIMIT) {
        tsm_unpack_elements(tensor->dtype, elements, tensor->data, (size_t)count);
        return tsm_literal(graph, tensor->dtype, &shape, elements);
    }
    if (tsm_is_packed(tensor->dtype)) return unpack_weight(graph, tensor, &shape);
    return tsm_emit(graph, (tsm_node){TSM_OP_WEIGHT, tensor->dtype, &shape, .weight = tensor});
}

tsm_value tsm_literal(tsm_graph *graph, tsm_dtype dtype, const tsm_shape *shape, const void *data) {
    return tsm_emit(graph, (tsm_node){TSM_OP_LITERAL, dtype, shape, .data = data});
}

static tsm_value scalar_of_bits(tsm_graph *graph, tsm_dtype dtype, int64_t element) {
    static const tsm_shape scalar_shape = {0};
    if (dtype == TSM_STRING && element) { /* Zero is the empty string. */
        return tsm_fail(graph, TSM_INVALID_MODEL, "it computes with numbers, not with strings");
    }
    return tsm_literal(graph, dtype, &scalar_shape, &element);
}

tsm_value tsm_scalar(tsm_graph *graph, tsm_dtype dtype, double value) {
    int64_t element = 0;
    tsm_store_float(dtype, &element, 0, value);
    return scalar_of_bits(graph, dtype, element);
}

tsm_value tsm_integer(tsm_graph *graph, tsm_dtype dtype, int64_t value) {
    int64_t element = 0;
    tsm_store_integer(dtype, &element, 0, value);
    return scalar_of_bits(graph, dtype, element);
}

tsm_value tsm_full(tsm_graph *graph, tsm_dtype dtype, const tsm_shape *shape, double value) {
    return tsm_broadcast(graph, tsm_scalar(graph, dtype, value), shape);
}

tsm_value tsm_identity_of(tsm_graph *graph, tsm_primitive combine, tsm_dtype dtype) {
    /* An infinity saturates to an integer type's limit, but would make a bool true. */
    double lowest = dtype == TSM_BOOL ? 0 : -INFINITY;
    if (combine == TSM_OP_MAXIMUM) return tsm_scalar(graph, dtype, lowest);
    if (combine == TSM_OP_MINIMUM) return tsm_scalar(graph, dtype, INFINITY);
    return tsm_scalar(graph, dtype, combine == TSM_OP_MULTIPLY);
}

tsm_value tsm_iota(tsm_graph *graph, int64_t count) {
    return tsm_emit(graph, (tsm_node){TSM_OP_IOTA, TSM_INT64, TSM_SHAPE(count)});
}

tsm_value tsm_unary(tsm_graph *graph, tsm_primitive primitive, tsm_value x) {
    return tsm_emit(graph, (tsm_node){primitive, .operands = &x, .operand_count = 1});
}

static void broadcast_together(tsm_graph *graph, tsm_value *operands, int count) {
    int same = 1;
    while (same < count && operands[same]->shape == operands[0]->shape) same++;
    if (same == count) return;
    tsm_shape shape = *operands[0]->shape;
    for (int i = 1; i < count; i++) {
        if (tsm_join_shapes(&shape, operands[i]->shape)) continue;
        tsm_fail(graph, TSM_INVALID_MODEL, "the shapes %s and %s do not broadcast together",
                 tsm_format_extents(shape.rank, shape.extents).text,
                 tsm_format_extents(tsm_rank(operands[i]), operands[i]->shape->extents).text);
    }
    for (int i = 0; i < count; i++) operands[i] = tsm_broadcast(graph, operands[i], &shape);
}

tsm_value tsm_binary(tsm_graph *graph, tsm_primitive primitive, tsm_value a, tsm_value b) {
    tsm_value operands[] = {a, b};
    broadcast_together(graph, operands, 2);
    return tsm_emit(graph, (tsm_node){primitive, .operands = operands, .operand_count = 2});
}

tsm_value tsm_select(tsm_graph *graph, tsm_value condition, tsm_value if_true, tsm_value if_false) {
    tsm_value operands[] = {condition, if_true, if_false};
    broadcast_together(graph, operands, 3);
    return tsm_emit(graph, (tsm_node){TSM_OP_SELECT, .operands = operands, .operand_count = 3});
}

static tsm_value convert(tsm_graph *graph, tsm_primitive primitive, tsm_value x, tsm_dtype dtype) {
    if (x->dtype == dtype) return x;
    return tsm_emit(graph, (tsm_node){primitive, dtype, .operands = &x, .operand_count = 1});
}

tsm_value tsm_cast(tsm_graph *graph, tsm_value x, tsm_dtype dtype) {
    return convert(graph, TSM_OP_CAST, x, dtype);
}

tsm_value tsm_bitcast(tsm_graph *graph, tsm_value x, tsm_dtype dtype) {
    return convert(graph, TSM_OP_BITCAST, x, dtype);
}

tsm_value tsm_wrap_index(tsm_graph *graph, tsm_value indices, int64_t extent) {
    if (!tsm_dtype_is(indices->dtype, TSM_INTEGER)) {
        return tsm_fail(graph, TSM_INVALID_MODEL, "the indices are %s; they must be integers",
                        tsm_type_of(indices).text);
    }
    if (indices->dtype == TSM_UINT64) { /* A huge index must not pass for a negative one. */
        indices = tsm_minimum(graph, indices, tsm_integer(graph, TSM_UINT64, INT64_MAX));
    }
    indices = tsm_cast(graph, indices, TSM_INT64);
    return tsm_emit(graph, (tsm_node){TSM_OP_WRAP_INDEX, .operands = &indices, .operand_count = 1,
                                      .extent = extent});
}
