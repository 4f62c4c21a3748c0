/* ONNX's messages, one function to a message. Both walks run the same code, so they agree. */
#include <stdio.h>
#include <string.h>

#include "base/dtype.h"
#include "model/schema.h"
#include "model/writer.h"

/* Smaller tensors stay in the model, where other tools look for shapes and the like. */
enum { SMALLEST_EXTERNAL_BYTES = 1024 };

static void put_graph(tsm_writer *writer, int number, const tsm_model_graph *graph);

/* ---- Protobuf's wire format ---- */

static void put_bytes(tsm_sink *sink, const void *bytes, size_t count) {
    if (sink->file) tsm_replacement_write(sink->file, bytes, count);
    if (sink->memory && count) memcpy(sink->memory + sink->size, bytes, count);
    sink->size += count;
}

static void put_varint(tsm_writer *writer, uint64_t value) {
    uint8_t bytes[10];
    size_t count = 0;
    for (; value >= 0x80; value >>= 7) bytes[count++] = (uint8_t)(value | 0x80);
    bytes[count++] = (uint8_t)value;
    put_bytes(&writer->model, bytes, count);
}

static void put_tag(tsm_writer *writer, int number, tsm_wire_type wire_type) {
    put_varint(writer, (uint64_t)number << 3 | wire_type);
}

static void put_integer(tsm_writer *writer, int number, int64_t value) {
    put_tag(writer, number, WIRE_VARINT);
    put_varint(writer, (uint64_t)value);
}

static void put_integers(tsm_writer *writer, int number, const int64_t *values, int count) {
    for (int i = 0; i < count; i++) put_integer(writer, number, values[i]);
}

static void put_span(tsm_writer *writer, int number, tsm_span span) {
    put_tag(writer, number, WIRE_BYTES);
    put_varint(writer, span.size);
    put_bytes(&writer->model, span.data, span.size);
}

static tsm_span span_of(const char *string) { return (tsm_span){string, strlen(string)}; }

static void put_name(tsm_writer *writer, int number, const char *name) {
    if (*name) put_span(writer, number, span_of(name));
}

static void put_text(tsm_writer *writer, int number, tsm_span text) {
    if (text.data) put_span(writer, number, text);
}

static void put_names(tsm_writer *writer, int number, const tsm_names *names) {
    for (int i = 0; i < names->count; i++) put_span(writer, number, span_of(names->items[i]));
}

static void put_rest(tsm_writer *writer, const tsm_spans *rest) {
    for (int i = 0; i < rest->count; i++) {
        put_bytes(&writer->model, rest->items[i].data, rest->items[i].size);
    }
}

/* Returns the message's index. Until it ends, its entry among the lengths holds its start. */
static int begin(tsm_writer *writer, int number) {
    put_tag(writer, number, WIRE_BYTES);
    if (!writer->is_measuring) {
        put_varint(writer, writer->lengths.items[writer->next_length]);
    } else if (!TSM_PUSH(&writer->arena, &writer->lengths, writer->model.size)) {
        writer->is_out_of_memory = true;
    }
    return writer->next_length++;
}

static void end(tsm_writer *writer, int message) {
    if (!writer->is_measuring || writer->is_out_of_memory) return;
    size_t *length = &writer->lengths.items[message];
    *length = writer->model.size - *length;
    put_varint(writer, *length);
}

static void put_entry(tsm_writer *writer, int number, tsm_span key, tsm_span value) {
    int message = begin(writer, number);
    put_span(writer, ENTRY_KEY, key);
    put_span(writer, ENTRY_VALUE, value);
    end(writer, message);
}

/* ---- Tensors ---- */

static void put_external_size(tsm_writer *writer, const char *key, size_t size) {
    char digits[24];
    snprintf(digits, sizeof digits, "%zu", size);
    put_entry(writer, TENSOR_EXTERNAL_DATA, span_of(key), span_of(digits));
}

static void put_external_data(tsm_writer *writer, const tsm_model_tensor *tensor) {
    static const char padding[TSM_ALIGNMENT];
    put_bytes(&writer->data, padding, -writer->data.size % TSM_ALIGNMENT);
    put_entry(writer, TENSOR_EXTERNAL_DATA, span_of("location"), span_of(writer->data_location));
    put_external_size(writer, "offset", writer->data.size);
    put_external_size(writer, "length", tensor->bytes);
    put_integer(writer, TENSOR_IS_EXTERNAL, 1);
    put_bytes(&writer->data, tensor->data, tensor->bytes);
}

static void note_file(tsm_writer *writer, const tsm_file *file) {
    for (int i = writer->files.count - 1; i >= 0; i--) {
        if (writer->files.items[i] == file) return;
    }
    if (!TSM_PUSH(&writer->arena, &writer->files, file)) writer->is_out_of_memory = true;
}

static void put_tensor(tsm_writer *writer, int number, const tsm_model_tensor *tensor,
                       bool may_be_external) {
    int message = begin(writer, number);
    put_integers(writer, TENSOR_EXTENTS, tensor->extents, tensor->rank);
    put_integer(writer, TENSOR_DTYPE, tensor->dtype);
    put_name(writer, TENSOR_NAME, tensor->name);
    if (tensor->dtype == TSM_STRING) {
        for (size_t i = 0; i < tensor->bytes / sizeof(const char *); i++) {
            put_span(writer, TENSOR_STRINGS, span_of(tsm_load_string(tensor->data, (int64_t)i)));
        }
    } else if (may_be_external && writer->data_location &&
               tensor->bytes >= SMALLEST_EXTERNAL_BYTES) {
        put_external_data(writer, tensor);
    } else if (tensor->bytes) {
        put_span(writer, TENSOR_RAW_DATA, (tsm_span){tensor->data, tensor->bytes});
    }
    if (writer->is_measuring) {
        note_file(writer, tensor->file);
    } else {
        tsm_file_drop_pages(tensor->file, tensor->data, tensor->bytes);
    }
    put_rest(writer, &tensor->rest);
    end(writer, message);
}

static void put_stored(tsm_writer *writer, int number, const tsm_model_tensor *tensor) {
    if (!tensor->sparse) {
        put_tensor(writer, number, tensor, true);
        return;
    }
    int message = begin(writer, number);
    put_tensor(writer, SPARSE_VALUES, &tensor->sparse->values, false);
    put_tensor(writer, SPARSE_INDICES, &tensor->sparse->indices, false);
    put_integers(writer, SPARSE_EXTENTS, tensor->extents, tensor->rank);
    end(writer, message);
}

/* ---- Declared values ---- */

static void put_shape(tsm_writer *writer, const tsm_tensor_info *info) {
    int shape = begin(writer, TENSOR_TYPE_SHAPE);
    for (int axis = 0; axis < info->rank; axis++) {
        int message = begin(writer, SHAPE_AXIS);
        if (info->shape[axis] >= 0) {
            put_integer(writer, AXIS_EXTENT, info->shape[axis]);
        } else if (info->symbols && info->symbols[axis]) {
            put_name(writer, AXIS_SYMBOL, info->symbols[axis]);
        }
        end(writer, message);
    }
    end(writer, shape);
}

static void put_type(tsm_writer *writer, const tsm_tensor_info *info) {
    int type = begin(writer, VALUE_TYPE);
    int tensor_type = begin(writer, TYPE_TENSOR);
    put_integer(writer, TENSOR_TYPE_DTYPE, info->dtype);
    if (info->rank >= 0) put_shape(writer, info);
    end(writer, tensor_type);
    end(writer, type);
}

static void put_values(tsm_writer *writer, int number, const tsm_model_values *values) {
    for (int i = 0; i < values->count; i++) {
        const tsm_model_value *value = &values->items[i];
        int message = begin(writer, number);
        put_name(writer, VALUE_NAME, value->info.name);
        if (value->type.size) {
            put_span(writer, VALUE_TYPE, value->type);
        } else if (value->info.dtype != TSM_UNDEFINED) {
            put_type(writer, &value->info);
        }
        put_rest(writer, &value->rest);
        end(writer, message);
    }
}

/* ---- Nodes, graphs, functions and the model ---- */

static void put_attribute_value(tsm_writer *writer, const tsm_model_attribute *attribute, int i) {
    int number = (int)attribute->kind + 1;
    switch (attribute->kind) {
    case TSM_KIND_FLOAT:
    case TSM_KIND_FLOATS:
        put_tag(writer, number, WIRE_FIXED32);
        put_bytes(&writer->model, &attribute->floats[i], sizeof(float));
        break;
    case TSM_KIND_INTEGER:
    case TSM_KIND_INTEGERS: put_integer(writer, number, attribute->integers[i]); break;
    case TSM_KIND_STRING:
    case TSM_KIND_STRINGS: put_span(writer, number, attribute->strings[i]); break;
    case TSM_KIND_TENSOR:
    case TSM_KIND_TENSORS: put_stored(writer, number, &attribute->tensors[i]); break;
    case TSM_KIND_GRAPH:
    case TSM_KIND_GRAPHS: put_graph(writer, number, &attribute->graphs[i]); break;
    case TSM_KIND_SPARSE_TENSOR:
        put_stored(writer, ATTRIBUTE_SPARSE_TENSOR, &attribute->tensors[i]);
        break;
    case TSM_KIND_SPARSE_TENSORS:
        put_stored(writer, ATTRIBUTE_SPARSE_TENSORS, &attribute->tensors[i]);
        break;
    default: break;
    }
}

static void put_attributes(tsm_writer *writer, int number, const tsm_model_attributes *attributes) {
    for (int i = 0; i < attributes->count; i++) {
        const tsm_model_attribute *attribute = &attributes->items[i];
        int message = begin(writer, number);
        put_name(writer, ATTRIBUTE_NAME, attribute->name);
        for (int j = 0; j < attribute->count; j++) put_attribute_value(writer, attribute, j);
        put_integer(writer, ATTRIBUTE_KIND, attribute->kind);
        put_name(writer, ATTRIBUTE_REFERENCE, attribute->reference);
        put_rest(writer, &attribute->rest);
        end(writer, message);
    }
}

static void put_nodes(tsm_writer *writer, int number, const tsm_model_nodes *nodes) {
    for (int i = 0; i < nodes->count; i++) {
        const tsm_model_node *node = &nodes->items[i];
        int message = begin(writer, number);
        put_names(writer, NODE_INPUT, &node->inputs);
        put_names(writer, NODE_OUTPUT, &node->outputs);
        put_name(writer, NODE_NAME, node->name);
        put_name(writer, NODE_OPERATOR, node->operator_name);
        put_attributes(writer, NODE_ATTRIBUTE, &node->attributes);
        put_name(writer, NODE_DOMAIN, node->domain);
        put_name(writer, NODE_OVERLOAD, node->overload);
        put_rest(writer, &node->rest);
        end(writer, message);
    }
}

static void put_graph(tsm_writer *writer, int number, const tsm_model_graph *graph) {
    int message = begin(writer, number);
    put_nodes(writer, GRAPH_NODE, &graph->nodes);
    put_name(writer, GRAPH_NAME, graph->name);
    for (int i = 0; i < graph->initializers.count; i++) {
        const tsm_model_tensor *tensor = &graph->initializers.items[i];
        put_stored(writer, tensor->sparse ? GRAPH_SPARSE_INITIALIZER : GRAPH_INITIALIZER, tensor);
    }
    put_text(writer, GRAPH_DESCRIPTION, graph->description);
    put_values(writer, GRAPH_INPUT, &graph->inputs);
    put_values(writer, GRAPH_OUTPUT, &graph->outputs);
    put_rest(writer, &graph->rest);
    end(writer, message);
}

static void put_opsets(tsm_writer *writer, int number, const tsm_model_opsets *opsets) {
    for (int i = 0; i < opsets->count; i++) {
        int message = begin(writer, number);
        put_span(writer, OPSET_DOMAIN, span_of(opsets->items[i].domain));
        put_integer(writer, OPSET_VERSION, opsets->items[i].version);
        end(writer, message);
    }
}

static void put_function(tsm_writer *writer, const tsm_model_function *function) {
    int message = begin(writer, MODEL_FUNCTION);
    put_name(writer, FUNCTION_NAME, function->name);
    put_names(writer, FUNCTION_INPUT, &function->inputs);
    put_names(writer, FUNCTION_OUTPUT, &function->outputs);
    put_nodes(writer, FUNCTION_NODE, &function->nodes);
    put_opsets(writer, FUNCTION_OPSET, &function->opsets);
    put_span(writer, FUNCTION_DOMAIN, span_of(function->domain));
    put_attributes(writer, FUNCTION_DEFAULT, &function->defaults);
    put_name(writer, FUNCTION_OVERLOAD, function->overload);
    put_rest(writer, &function->rest);
    end(writer, message);
}

static void put_model(tsm_writer *writer, const tsm_model *model) {
    writer->model.size = writer->data.size = 0;
    writer->next_length = 0;
    put_integer(writer, MODEL_IR_VERSION, model->ir_version);
    put_name(writer, MODEL_PRODUCER, model->producer);
    put_name(writer, MODEL_PRODUCER_VERSION, model->producer_version);
    put_rest(writer, &model->rest);
    put_text(writer, MODEL_DOMAIN, model->domain);
    if (model->version) put_integer(writer, MODEL_VERSION, model->version);
    put_text(writer, MODEL_DESCRIPTION, model->description);
    put_graph(writer, MODEL_GRAPH, &model->graph);
    put_opsets(writer, MODEL_OPSET, &model->opsets);
    for (int i = 0; i < model->metadata.count; i++) {
        const tsm_model_entry *entry = &model->metadata.items[i];
        put_entry(writer, MODEL_METADATA, entry->key, entry->value);
    }
    for (int i = 0; i < model->functions.count; i++) {
        put_function(writer, &model->functions.items[i]);
    }
}

bool tsm_measure_model(tsm_writer *writer, const tsm_model *model) {
    writer->is_measuring = true;
    writer->lengths.count = 0;
    put_model(writer, model);
    return !writer->is_out_of_memory;
}

void tsm_write_model(tsm_writer *writer, const tsm_model *model) {
    writer->is_measuring = false;
    put_model(writer, model);
}
