#include "lower/arguments.h"

#include <string.h>

static const char *describe_classes(unsigned classes) {
    switch (classes & ~TSM_SMALL) {
    case TSM_BOOLEAN: return "type bool";
    case TSM_INTEGER: return "an integer type";
    case TSM_FLOAT: return "a floating-point type";
    case TSM_TEXT: return "type string";
    case TSM_TEXT | TSM_SIGNED: return "type string, or of a signed integer type";
    default: return "a numeric type";
    }
}

tsm_value tsm_onnx_typed_input(tsm_graph *graph, const tsm_onnx_node *node, int index,
                               unsigned classes) {
    tsm_value x = tsm_onnx_input(graph, node, index);
    if (tsm_dtype_is(x->dtype, classes)) return x;
    return TSM_INVALID(graph, "input %d is %s, but its elements must be of %s", index,
                       tsm_type_of(x).text, describe_classes(classes));
}

tsm_value tsm_onnx_float_input(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    return tsm_widen(graph, tsm_onnx_typed_input(graph, node, index, TSM_FLOAT));
}

tsm_value tsm_onnx_same_type_input(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value first = tsm_onnx_input(graph, node, 0), x = tsm_onnx_input(graph, node, index);
    if (x->dtype == first->dtype) return x;
    return TSM_INVALID(graph, "input %d is %s, but it must have the type of input 0, %s", index,
                       tsm_type_of(x).text, tsm_dtype_name(first->dtype));
}

tsm_value tsm_onnx_matching_input(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    if (!tsm_onnx_optional_input(node, index)) return NULL;
    return tsm_widen(graph, tsm_onnx_same_type_input(graph, node, index));
}

tsm_value tsm_onnx_scalar_input(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value x = tsm_onnx_optional_input(node, index);
    if (!x) return NULL;
    if (x->count == 1) return tsm_reshape(graph, x, TSM_SCALAR_SHAPE);
    return TSM_INVALID(graph, "input %d is %s, but it must be a scalar", index,
                       tsm_type_of(x).text);
}

void tsm_onnx_set_rounded(tsm_graph *graph, tsm_onnx_node *node, int index, tsm_value value) {
    tsm_dtype dtype = tsm_onnx_input(graph, node, 0)->dtype;
    tsm_onnx_set_output(graph, node, index, tsm_cast(graph, value, dtype));
}

bool tsm_require_rank(tsm_graph *graph, tsm_value x, const char *name, int least, int most) {
    bool fits = tsm_rank(x) >= least && tsm_rank(x) <= most;
    int limit = tsm_rank(x) < least ? least : most;
    const char *bound = limit == least ? "at least " : "at most ";
    return TSM_REQUIRE(graph, fits, "%s is %s, but it must have %s%d %s", name, tsm_type_of(x).text,
                       least == most ? "" : bound, limit, limit == 1 ? "axis" : "axes");
}

bool tsm_require_shape(tsm_graph *graph, tsm_value x, const char *name, const tsm_shape *shape) {
    bool equal = tsm_rank(x) == shape->rank;
    for (int axis = 0; equal && axis < shape->rank; axis++) {
        equal = tsm_extent(x, axis) == shape->extents[axis];
    }
    return TSM_REQUIRE(graph, equal, "%s is %s, but its shape must be %s", name,
                       tsm_type_of(x).text, tsm_format_extents(shape->rank, shape->extents).text);
}

void tsm_append_extent(tsm_graph *graph, tsm_shape *shape, int64_t extent) {
    if (shape->rank < TSM_MAX_RANK) {
        shape->extents[shape->rank++] = extent;
    } else {
        tsm_fail(graph, TSM_UNSUPPORTED, "it needs a tensor of more than %d axes", TSM_MAX_RANK);
    }
}

tsm_integers tsm_read_integers(tsm_graph *graph, tsm_value x, const char *name, int limit) {
    tsm_integers none = {0};
    if (!x || !TSM_REQUIRE(graph, tsm_dtype_is(x->dtype, TSM_INTEGER) && x->count <= limit,
                           "%s is %s, but it must be a list of at most %d integers", name,
                           tsm_type_of(x).text, limit)) {
        return none;
    }
    if (x->count == 0) return (tsm_integers){.present = true};
    const int64_t *items = tsm_read(graph, tsm_cast(graph, x, TSM_INT64));
    return items ? (tsm_integers){items, (int)x->count, true} : none;
}

int64_t tsm_read_integer(tsm_graph *graph, tsm_value x, const char *name) {
    if (!TSM_REQUIRE(graph, x->count == 1, "%s is %s, but it must be a scalar", name,
                     tsm_type_of(x).text)) {
        return 0;
    }
    const void *data = tsm_read(graph, x);
    return data ? tsm_load_integer(x->dtype, data, 0) : 0;
}

tsm_integers tsm_onnx_list(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                           int index) {
    tsm_value input = tsm_onnx_optional_input(node, index);
    return input ? tsm_read_integers(graph, input, name, TSM_FOLD_LIMIT)
                 : tsm_onnx_integers(node, name);
}

tsm_shape tsm_onnx_shape(tsm_graph *graph, const tsm_onnx_node *node, const char *name, int index) {
    tsm_integers extents = tsm_onnx_list(graph, node, name, index);
    tsm_shape shape = {0};
    for (int i = 0; i < extents.count; i++) tsm_append_extent(graph, &shape, extents.items[i]);
    return shape;
}

int64_t tsm_onnx_bounded(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                         int64_t fallback, int64_t least, int64_t most) {
    int64_t value = tsm_onnx_integer(node, name, fallback);
    if (value >= least && value <= most) return value;
    TSM_INVALID(graph, "%s is %" PRId64 ", but it must be between %" PRId64 " and %" PRId64, name,
                value, least, most);
    return least;
}

tsm_dtype tsm_onnx_dtype(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                         tsm_dtype fallback) {
    tsm_dtype dtype = (tsm_dtype)tsm_onnx_bounded(graph, node, name, TSM_UNDEFINED, 0, INT8_MAX);
    if (dtype == TSM_UNDEFINED) dtype = fallback;
    if (tsm_dtype_is(dtype, TSM_ANY)) return dtype;
    tsm_fail(graph, TSM_UNSUPPORTED, "attribute \"%s\" asks for type %s, which is not supported",
             name, tsm_dtype_name(dtype));
    return TSM_FLOAT32;
}

int tsm_onnx_choice(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                    const char *choices) {
    const char *value = tsm_onnx_string(node, name, NULL);
    if (!value) return 0;
    const char *choice = choices;
    for (int position = 0; *choice; position++) {
        size_t length = strcspn(choice, ",");
        if (strlen(value) == length && memcmp(value, choice, length) == 0) return position;
        choice += length + strspn(choice + length, ", ");
    }
    TSM_INVALID(graph, "%s is \"%.80s\", but it must be one of %s", name, value, choices);
    return 0;
}

int tsm_resolve_axis(tsm_graph *graph, const char *name, int64_t axis, int rank) {
    if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
    if (rank == 0) {
        TSM_INVALID(graph, "%s is %" PRId64 ", but a scalar has no axes", name, axis);
    } else {
        TSM_INVALID(graph,
                    "%s is %" PRId64 ", but the tensor has %d %s; it must be between %d and %d",
                    name, axis, rank, rank == 1 ? "axis" : "axes", -rank, rank - 1);
    }
    return 0;
}

int tsm_onnx_axis(tsm_graph *graph, const tsm_onnx_node *node, int64_t fallback, tsm_value x) {
    return tsm_resolve_axis(graph, "axis", tsm_onnx_integer(node, "axis", fallback), tsm_rank(x));
}

tsm_axis_list tsm_resolve_axes(tsm_graph *graph, const char *name, tsm_integers axes, int rank,
                               int fallback_count) {
    tsm_axis_list list = {0};
    for (int i = 0; i < (axes.present ? axes.count : fallback_count); i++) {
        int axis = tsm_resolve_axis(graph, "an axis", axes.present ? axes.items[i] : i, rank);
        if (!TSM_REQUIRE(graph, !tsm_has_axis(list.set, axis), "%s names axis %d twice", name,
                         axis)) {
            return (tsm_axis_list){0};
        }
        list.set |= tsm_axis_bit(axis);
        list.items[list.count++] = axis;
    }
    return list;
}
