/* A rule's view of its node. */
#include <string.h>

#include "lower/resolved.h"

int tsm_onnx_opset(const tsm_onnx_node *node) { return node->step->origin.opset; }
int tsm_onnx_variant(const tsm_onnx_node *node) { return node->step->row->variant; }
const void *tsm_onnx_prepared(const tsm_onnx_node *node) { return node->step->prepared; }

int tsm_onnx_input_count(const tsm_onnx_node *node) { return node->step->input_count; }
int tsm_onnx_output_count(const tsm_onnx_node *node) { return node->step->output_count; }

tsm_value tsm_onnx_optional_input(const tsm_onnx_node *node, int index) {
    return index < node->step->input_count ? node->inputs[index] : NULL;
}

tsm_value tsm_onnx_input(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    tsm_value input = tsm_onnx_optional_input(node, index);
    return input ? input : tsm_fail(graph, TSM_INVALID_MODEL, "input %d is missing", index);
}

bool tsm_onnx_has_output(const tsm_onnx_node *node, int index) {
    return index < node->step->output_count && node->step->outputs[index] != TSM_ABSENT;
}

/* The attribute, or one with no value. */
static tsm_step_attribute find(const tsm_onnx_node *node, const char *name) {
    for (int i = 0; i < node->step->attribute_count; i++) {
        const tsm_step_attribute *attribute = &node->step->attributes[i];
        if (*attribute->name == *name && strcmp(attribute->name, name) == 0) return *attribute;
    }
    return (tsm_step_attribute){0};
}

bool tsm_onnx_has(const tsm_onnx_node *node, const char *name) {
    return find(node, name).value != NULL;
}

int64_t tsm_onnx_integer(const tsm_onnx_node *node, const char *name, int64_t fallback) {
    const tsm_model_attribute *value = find(node, name).value;
    return value ? value->integers[0] : fallback;
}

float tsm_onnx_float(const tsm_onnx_node *node, const char *name, float fallback) {
    const tsm_model_attribute *value = find(node, name).value;
    return value ? value->floats[0] : fallback;
}

const char *tsm_onnx_string(const tsm_onnx_node *node, const char *name, const char *fallback) {
    const tsm_model_attribute *value = find(node, name).value;
    return value ? value->strings[0].data : fallback;
}

tsm_integers tsm_onnx_integers(const tsm_onnx_node *node, const char *name) {
    const tsm_model_attribute *value = find(node, name).value;
    return value ? (tsm_integers){value->integers, value->count, true} : (tsm_integers){0};
}

tsm_floats tsm_onnx_floats(const tsm_onnx_node *node, const char *name) {
    const tsm_model_attribute *value = find(node, name).value;
    return value ? (tsm_floats){value->floats, value->count, true} : (tsm_floats){0};
}

const char *tsm_onnx_string_at(const tsm_onnx_node *node, const char *name, int index) {
    const tsm_model_attribute *value = find(node, name).value;
    return value && index < value->count ? value->strings[index].data : NULL;
}

const tsm_model_tensor *tsm_onnx_tensor(const tsm_onnx_node *node, const char *name) {
    return find(node, name).tensor;
}

const tsm_block *tsm_onnx_body(const tsm_onnx_node *node, const char *name) {
    return find(node, name).body;
}
