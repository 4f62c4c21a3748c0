/* Reads ONNX's messages into a model, one function to a message. Only graphs recur, and their
 * nesting is limited. Nothing but the data of large tensors is left pointing into the file. */
#include <string.h>

#include "model/reader.h"

static tsm_model_graph read_graph(tsm_reader *reader, const tsm_field *source);

static const char *read_domain(tsm_reader *reader, const tsm_field *field) {
    const char *domain = tsm_field_name(reader, field);
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

static void append_name(tsm_reader *reader, const tsm_field *field, tsm_names *names) {
    TSM_APPEND(reader->arena, names, tsm_field_name(reader, field));
}

/* ---- Declared values ---- */

static void read_shape(tsm_reader *reader, const tsm_field *source, tsm_tensor_info *info) {
    tsm_integer_list extents = {0};
    tsm_names symbols = {0};
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field axis; tsm_next_field(reader, &message, &axis);) {
        if (axis.number != SHAPE_AXIS) continue;
        int64_t extent = -1;
        const char *symbol = "";
        tsm_span parts = tsm_field_bytes(reader, &axis);
        for (tsm_field part; tsm_next_field(reader, &parts, &part);) {
            if (part.number == AXIS_EXTENT) extent = tsm_field_integer(reader, &part);
            if (part.number == AXIS_SYMBOL) symbol = tsm_field_name(reader, &part);
        }
        TSM_APPEND(reader->arena, &extents, tsm_max(extent, -1));
        TSM_APPEND(reader->arena, &symbols, extent < 0 && *symbol ? symbol : NULL);
    }
    info->rank = extents.count;
    info->shape = extents.items;
    info->symbols = symbols.items;
}

static void read_tensor_type(tsm_reader *reader, const tsm_field *source, tsm_tensor_info *info) {
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        if (field.number == TENSOR_TYPE_DTYPE) {
            info->dtype = (tsm_dtype)tsm_field_integer(reader, &field);
        }
        if (field.number == TENSOR_TYPE_SHAPE) read_shape(reader, &field, info);
    }
}

static const char *container_name(int field_number) {
    switch (field_number) {
    case TYPE_SEQUENCE: return "sequence";
    case TYPE_MAP: return "map";
    case TYPE_OPAQUE: return "opaque";
    case TYPE_SPARSE_TENSOR: return "sparse tensor";
    case TYPE_OPTIONAL: return "optional";
    default: return NULL;
    }
}

/* Adds one more container to what `info` is wrapped in. False if no kind stands for that. */
static bool enter_container(tsm_tensor_info *info, int field_number) {
    bool is_outermost = info->kind == TSM_TENSOR;
    if (field_number == TYPE_OPTIONAL && is_outermost && !info->is_optional) {
        info->is_optional = true;
    } else if (field_number == TYPE_SEQUENCE && is_outermost) {
        info->kind = TSM_SEQUENCE;
    } else if (field_number == TYPE_MAP && (is_outermost || info->kind == TSM_SEQUENCE)) {
        info->kind = is_outermost ? TSM_MAP : TSM_MAP_SEQUENCE;
    } else {
        return false;
    }
    return true;
}

/* It recurs once for each container that is entered, and so at most three deep. */
static void read_type(tsm_reader *reader, const tsm_field *source, tsm_model_value *value) {
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        if (field.number == TYPE_TENSOR) read_tensor_type(reader, &field, &value->info);
        if (!container_name(field.number)) continue;
        if (!value->container) value->container = container_name(field.number);
        value->is_foreign |= !enter_container(&value->info, field.number);
        if (value->is_foreign) continue;
        bool is_map = field.number == TYPE_MAP;
        tsm_span parts = tsm_field_bytes(reader, &field);
        for (tsm_field part; tsm_next_field(reader, &parts, &part);) {
            if (is_map && part.number == MAP_KEY) {
                value->info.key_dtype = (tsm_dtype)tsm_field_integer(reader, &part);
            }
            if (part.number == (is_map ? MAP_VALUE : CONTAINER_ITEM))
                read_type(reader, &part, value);
        }
    }
}

static void append_value(tsm_reader *reader, const tsm_field *source, tsm_model_values *values) {
    tsm_model_value value = {.info = {.name = "", .rank = -1}};
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        switch (field.number) {
        case VALUE_NAME: value.info.name = tsm_field_name(reader, &field); break;
        case VALUE_TYPE:
            value.type = tsm_field_string(reader, &field);
            read_type(reader, &field, &value);
            break;
        default: tsm_keep_field(reader, &field, &value.rest);
        }
    }
    TSM_APPEND(reader->arena, values, value);
}

/* ---- Attributes ---- */

/* The kind may come after the values, so each sort of value is gathered until the end. */
typedef struct {
    TSM_LIST(float) floats;
    tsm_integer_list integers;
    tsm_spans strings;
    TSM_LIST(tsm_model_tensor) tensors, sparse_tensors;
    TSM_LIST(tsm_model_graph) graphs;
} attribute_values;

/* False if the field holds no value. */
static bool gather_value(tsm_reader *reader, tsm_field *field, attribute_values *values) {
    tsm_arena *arena = reader->arena;
    switch (field->number) {
    case ATTRIBUTE_FLOAT:
    case ATTRIBUTE_FLOATS:
        for (uint64_t bits; tsm_next_number(reader, field, WIRE_FIXED32, &bits);) {
            float number;
            memcpy(&number, &bits, sizeof number);
            TSM_APPEND(arena, &values->floats, number);
        }
        return true;
    case ATTRIBUTE_INTEGER:
    case ATTRIBUTE_INTEGERS: tsm_field_integers(reader, field, &values->integers); return true;
    case ATTRIBUTE_STRING:
    case ATTRIBUTE_STRINGS:
        TSM_APPEND(arena, &values->strings, tsm_field_string(reader, field));
        return true;
    case ATTRIBUTE_TENSOR:
    case ATTRIBUTE_TENSORS:
        TSM_APPEND(arena, &values->tensors, tsm_read_tensor(reader, field));
        return true;
    case ATTRIBUTE_SPARSE_TENSOR:
    case ATTRIBUTE_SPARSE_TENSORS:
        TSM_APPEND(arena, &values->sparse_tensors, tsm_read_sparse_tensor(reader, field));
        return true;
    case ATTRIBUTE_GRAPH:
    case ATTRIBUTE_GRAPHS:
        TSM_APPEND(arena, &values->graphs, read_graph(reader, field));
        return true;
    default: return false;
    }
}

static void choose_values(tsm_model_attribute *attribute, const attribute_values *values) {
#define CHOOSE(member, list) (attribute->member = (list).items, attribute->count = (list).count)
    switch (attribute->kind) {
    case TSM_KIND_FLOAT:
    case TSM_KIND_FLOATS: CHOOSE(floats, values->floats); break;
    case TSM_KIND_INTEGER:
    case TSM_KIND_INTEGERS: CHOOSE(integers, values->integers); break;
    case TSM_KIND_STRING:
    case TSM_KIND_STRINGS: CHOOSE(strings, values->strings); break;
    case TSM_KIND_TENSOR:
    case TSM_KIND_TENSORS: CHOOSE(tensors, values->tensors); break;
    case TSM_KIND_SPARSE_TENSOR:
    case TSM_KIND_SPARSE_TENSORS: CHOOSE(tensors, values->sparse_tensors); break;
    case TSM_KIND_GRAPH:
    case TSM_KIND_GRAPHS: CHOOSE(graphs, values->graphs); break;
    default: break;
    }
#undef CHOOSE
}

/* Writers that follow proto3 leave out a number that is zero and a string that is empty. */
static void supply_default(tsm_model_attribute *attribute) {
    static const float zero_float = 0;
    static const int64_t zero_integer = 0;
    static const tsm_span empty_string = {"", 0};
    switch (attribute->kind) {
    case TSM_KIND_FLOAT: attribute->floats = &zero_float; break;
    case TSM_KIND_INTEGER: attribute->integers = &zero_integer; break;
    case TSM_KIND_STRING: attribute->strings = &empty_string; break;
    default: return;
    }
    attribute->count = 1;
}

static bool is_single(tsm_model_kind kind) {
    return (kind >= TSM_KIND_FLOAT && kind <= TSM_KIND_GRAPH) || kind == TSM_KIND_SPARSE_TENSOR;
}

static void append_attribute(tsm_reader *reader, const tsm_field *source,
                             tsm_model_attributes *attributes) {
    tsm_model_attribute attribute = {.name = "", .reference = ""};
    attribute_values values = {0};
    tsm_model_kind implied = TSM_KIND_UNDEFINED; /* The first IR version stated no kinds. */
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        if (field.number == ATTRIBUTE_NAME) {
            attribute.name = tsm_field_name(reader, &field);
        } else if (field.number == ATTRIBUTE_REFERENCE) {
            attribute.reference = tsm_field_name(reader, &field);
        } else if (field.number == ATTRIBUTE_KIND) {
            attribute.kind = (tsm_model_kind)tsm_field_integer(reader, &field);
        } else if (!gather_value(reader, &field, &values)) {
            tsm_keep_field(reader, &field, &attribute.rest);
        } else if (field.number <= ATTRIBUTE_GRAPHS) {
            implied = (tsm_model_kind)(field.number - 1);
        }
    }
    if (attribute.kind == TSM_KIND_UNDEFINED) attribute.kind = implied;
    if (!*attribute.reference) {
        choose_values(&attribute, &values);
        if (!attribute.count) supply_default(&attribute);
        if (is_single(attribute.kind) && attribute.count != 1) {
            tsm_reject(reader, TSM_INVALID_MODEL, "attribute \"%s\" has %d values, but needs one",
                       attribute.name, attribute.count);
        }
    }
    TSM_APPEND(reader->arena, attributes, attribute);
}

/* ---- Nodes, graphs, functions and the model ---- */

static void append_node(tsm_reader *reader, const tsm_field *source, tsm_model_nodes *nodes) {
    if (++reader->node_count > TSM_MAX_NODES) {
        tsm_reject(reader, TSM_UNSUPPORTED, "it has more than %d nodes, which is the limit",
                   TSM_MAX_NODES);
    }
    tsm_model_node node = {.name = "", .domain = "", .operator_name = "", .overload = ""};
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        switch (field.number) {
        case NODE_INPUT: append_name(reader, &field, &node.inputs); break;
        case NODE_OUTPUT: append_name(reader, &field, &node.outputs); break;
        case NODE_NAME: node.name = tsm_field_name(reader, &field); break;
        case NODE_OPERATOR: node.operator_name = tsm_field_name(reader, &field); break;
        case NODE_ATTRIBUTE: append_attribute(reader, &field, &node.attributes); break;
        case NODE_DOMAIN: node.domain = read_domain(reader, &field); break;
        case NODE_OVERLOAD: node.overload = tsm_field_name(reader, &field); break;
        default: tsm_keep_field(reader, &field, &node.rest);
        }
    }
    TSM_APPEND(reader->arena, nodes, node);
}

static tsm_model_graph read_graph(tsm_reader *reader, const tsm_field *source) {
    if (++reader->nesting > TSM_MAX_NESTING) {
        tsm_reject(reader, TSM_UNSUPPORTED, "its graphs nest more than %d deep, which is the limit",
                   TSM_MAX_NESTING);
    }
    tsm_model_graph graph = {.name = ""};
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        switch (field.number) {
        case GRAPH_NODE: append_node(reader, &field, &graph.nodes); break;
        case GRAPH_NAME: graph.name = tsm_field_name(reader, &field); break;
        case GRAPH_DESCRIPTION: graph.description = tsm_field_string(reader, &field); break;
        case GRAPH_INPUT: append_value(reader, &field, &graph.inputs); break;
        case GRAPH_OUTPUT: append_value(reader, &field, &graph.outputs); break;
        case GRAPH_INITIALIZER:
            TSM_APPEND(reader->arena, &graph.initializers, tsm_read_tensor(reader, &field));
            break;
        case GRAPH_SPARSE_INITIALIZER:
            TSM_APPEND(reader->arena, &graph.initializers, tsm_read_sparse_tensor(reader, &field));
            break;
        default: tsm_keep_field(reader, &field, &graph.rest);
        }
    }
    reader->nesting--;
    return graph;
}

static void append_opset(tsm_reader *reader, const tsm_field *source, tsm_model_opsets *opsets) {
    tsm_model_opset opset = {.domain = ""};
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        if (field.number == OPSET_DOMAIN) opset.domain = read_domain(reader, &field);
        if (field.number == OPSET_VERSION) opset.version = tsm_field_integer(reader, &field);
    }
    TSM_APPEND(reader->arena, opsets, opset);
}

static tsm_model_function read_function(tsm_reader *reader, const tsm_field *source) {
    tsm_model_function function = {.name = "", .domain = "", .overload = ""};
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        switch (field.number) {
        case FUNCTION_NAME: function.name = tsm_field_name(reader, &field); break;
        case FUNCTION_INPUT: append_name(reader, &field, &function.inputs); break;
        case FUNCTION_OUTPUT: append_name(reader, &field, &function.outputs); break;
        case FUNCTION_NODE: append_node(reader, &field, &function.nodes); break;
        case FUNCTION_OPSET: append_opset(reader, &field, &function.opsets); break;
        case FUNCTION_DOMAIN: function.domain = read_domain(reader, &field); break;
        case FUNCTION_DEFAULT: append_attribute(reader, &field, &function.defaults); break;
        case FUNCTION_OVERLOAD: function.overload = tsm_field_name(reader, &field); break;
        default: tsm_keep_field(reader, &field, &function.rest);
        }
    }
    return function;
}

void tsm_read_model(tsm_reader *reader) {
    tsm_model *model = reader->model;
    int graph_count = 0;
    tsm_span message = reader->contents;
    if (!message.size) tsm_reject(reader, TSM_INVALID_MODEL, "it is empty");
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        switch (field.number) {
        case MODEL_IR_VERSION: model->ir_version = tsm_field_integer(reader, &field); break;
        case MODEL_PRODUCER: model->producer = tsm_field_name(reader, &field); break;
        case MODEL_PRODUCER_VERSION:
            model->producer_version = tsm_field_name(reader, &field);
            break;
        case MODEL_DOMAIN: model->domain = tsm_field_string(reader, &field); break;
        case MODEL_VERSION: model->version = tsm_field_integer(reader, &field); break;
        case MODEL_DESCRIPTION: model->description = tsm_field_string(reader, &field); break;
        case MODEL_GRAPH:
            if (graph_count++) tsm_reject(reader, TSM_INVALID_MODEL, "it has two main graphs");
            model->graph = read_graph(reader, &field);
            break;
        case MODEL_OPSET: append_opset(reader, &field, &model->opsets); break;
        case MODEL_METADATA:
            TSM_APPEND(reader->arena, &model->metadata, tsm_field_entry(reader, &field));
            break;
        case MODEL_FUNCTION:
            TSM_APPEND(reader->arena, &model->functions, read_function(reader, &field));
            break;
        default: tsm_keep_field(reader, &field, &model->rest);
        }
    }
    if (!model->opsets.count && (model->ir_version == 1 || model->ir_version == 2)) {
        TSM_APPEND(reader->arena, &model->opsets, (tsm_model_opset){"", 1}); /* It was implied. */
    }
    if (!graph_count || !model->opsets.count) {
        tsm_reject(reader, TSM_INVALID_MODEL, "it is truncated, or is not an ONNX model: it %s",
                   graph_count ? "imports no opset" : "has no graph");
    }
}
