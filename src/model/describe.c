/* A model's summary in JSON. Bodies and functions are counted once, as they are written. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "base/table.h"
#include "base/text.h"
#include "model/model.h"

typedef struct {
    const char *name;
    int64_t count;
} tally;

typedef struct {
    tsm_text text;
    tsm_arena arena;
    tsm_table by_name;
    TSM_LIST(tally *) operators; /* In the order of their first use. */
    int64_t nodes;
    size_t weight_bytes;
    uint64_t weight_dtypes; /* A bit for each. */
    jmp_buf escape;
} summary;

static const char *join(summary *self, const char *first, const char *between, const char *second) {
    if (!*first || !*second) return *first ? first : second;
    char *joined =
        tsm_arena_allocate(&self->arena, strlen(first) + strlen(between) + strlen(second) + 1);
    stpcpy(stpcpy(stpcpy(joined, first), between), second);
    return joined;
}

static void count_operator(summary *self, const tsm_model_node *node) {
    const char *name = join(self, node->domain, ":", node->operator_name);
    tsm_table_entry *entry = tsm_table_insert(&self->by_name, &self->arena, name, strlen(name));
    if (!entry->value) {
        entry->value = tsm_arena_copy(&self->arena, &(tally){name, 0}, sizeof(tally));
        TSM_APPEND(&self->arena, &self->operators, entry->value);
    }
    ((tally *)entry->value)->count++;
    self->nodes++;
}

static void count_tensor(summary *self, const tsm_model_tensor *tensor) {
    self->weight_bytes += tensor->bytes;
    if ((unsigned)tensor->dtype < 64) self->weight_dtypes |= UINT64_C(1) << tensor->dtype;
}

static void count_graph(summary *self, const tsm_model_graph *graph);

static void count_nodes(summary *self, const tsm_model_nodes *nodes) {
    for (int i = 0; i < nodes->count; i++) {
        count_operator(self, &nodes->items[i]);
        for (int j = 0; j < nodes->items[i].attributes.count; j++) {
            const tsm_model_attribute *attribute = &nodes->items[i].attributes.items[j];
            for (int k = 0; k < tsm_attribute_tensor_count(attribute); k++) {
                count_tensor(self, &attribute->tensors[k]);
            }
            for (int k = 0; k < tsm_attribute_graph_count(attribute); k++) {
                count_graph(self, &attribute->graphs[k]);
            }
        }
    }
}

static void count_graph(summary *self, const tsm_model_graph *graph) {
    for (int i = 0; i < graph->initializers.count; i++) {
        count_tensor(self, &graph->initializers.items[i]);
    }
    count_nodes(self, &graph->nodes);
}

static void print_optional(tsm_text *text, const char *string) {
    if (string) {
        tsm_text_json(text, string);
    } else {
        tsm_text_print(text, "null");
    }
}

static void print_key(tsm_text *text, int position, const char *key) {
    if (position) tsm_text_print(text, ", ");
    tsm_text_json(text, key);
    tsm_text_print(text, ": ");
}

static void print_value(tsm_text *text, const tsm_model_value *value) {
    const tsm_tensor_info unshaped = {value->info.name, .rank = -1};
    const tsm_tensor_info *info = value->container ? &unshaped : &value->info;
    tsm_text_print(text, "{\"name\": ");
    tsm_text_json(text, info->name);
    tsm_text_print(text, ", \"dtype\": ");
    print_optional(text, info->dtype ? tsm_dtype_name(info->dtype) : value->container);
    tsm_text_print(text, ", \"shape\": %s", info->rank < 0 ? "null" : "[");
    for (int axis = 0; axis < info->rank; axis++) {
        if (axis) tsm_text_print(text, ", ");
        if (info->shape[axis] >= 0) {
            tsm_text_print(text, "%" PRId64, info->shape[axis]);
        } else {
            print_optional(text, info->symbols ? info->symbols[axis] : NULL);
        }
    }
    tsm_text_print(text, "%s}", info->rank < 0 ? "" : "]");
}

static void print_values(tsm_text *text, const char *key, const tsm_model_values *values,
                         const tsm_table *omitted) {
    tsm_text_print(text, ", \"%s\": [", key);
    for (int i = 0, printed = 0; i < values->count; i++) {
        const char *name = values->items[i].info.name;
        if (tsm_table_find(omitted, name, strlen(name))) continue;
        if (printed++) tsm_text_print(text, ", ");
        print_value(text, &values->items[i]);
    }
    tsm_text_print(text, "]");
}

/* Old models list every weight as an input too, which would bury the real ones. */
static void print_ports(summary *self, const tsm_model_graph *graph) {
    tsm_table initializers = {0};
    for (int i = 0; i < graph->initializers.count; i++) {
        tsm_model_tensor *tensor = &graph->initializers.items[i];
        tsm_table_insert(&initializers, &self->arena, tensor->name, strlen(tensor->name))->value =
            tensor;
    }
    print_values(&self->text, "inputs", &graph->inputs, &initializers);
    print_values(&self->text, "outputs", &graph->outputs, &(tsm_table){0});
}

static void print_string(tsm_text *text, const char *key, const char *string) {
    print_key(text, 1, key);
    tsm_text_json(text, string ? string : "");
}

static void print_names(tsm_text *text, const tsm_names *names, int *printed) {
    for (int i = 0; i < names->count; i++) {
        if (!*names->items[i]) continue;
        if ((*printed)++) tsm_text_print(text, ", ");
        tsm_text_json(text, names->items[i]);
    }
}

/* A body may read any tensor around it, so the inputs of its nodes are listed too. */
static void print_reads(tsm_text *text, const tsm_model_node *node, int *printed) {
    print_names(text, &node->inputs, printed);
    for (int i = 0; i < node->attributes.count; i++) {
        const tsm_model_attribute *attribute = &node->attributes.items[i];
        for (int j = 0; j < tsm_attribute_graph_count(attribute); j++) {
            const tsm_model_nodes *body = &attribute->graphs[j].nodes;
            for (int k = 0; k < body->count; k++) print_reads(text, &body->items[k], printed);
        }
    }
}

static void print_graph(tsm_text *text, const tsm_model_graph *graph) {
    tsm_text_print(text, ", \"graph\": {\"nodes\": [");
    for (int i = 0; i < graph->nodes.count; i++) {
        const tsm_model_node *node = &graph->nodes.items[i];
        tsm_text_print(text, "%s{\"reads\": [", i ? ", " : "");
        print_reads(text, node, &(int){0});
        tsm_text_print(text, "], \"outputs\": [");
        print_names(text, &node->outputs, &(int){0});
        tsm_text_print(text, "]");
        print_string(text, "name", tsm_node_label(node));
        print_string(text, "operator", node->operator_name);
        tsm_text_print(text, "}");
    }
    tsm_text_print(text, "]");
    print_string(text, "name", graph->name);
    print_string(text, "description", graph->description.data);
    tsm_text_print(text, "}");
}

static void print_summary(summary *self, const tsm_model *model) {
    tsm_text *text = &self->text;
    count_graph(self, &model->graph);
    for (int i = 0; i < model->functions.count; i++) {
        count_nodes(self, &model->functions.items[i].nodes);
    }
    tsm_text_print(text, "{\"ir_version\": %" PRId64 ", \"producer\": ", model->ir_version);
    tsm_text_json(text, join(self, model->producer, " ", model->producer_version));
    print_string(text, "producer_name", model->producer);
    print_string(text, "domain", model->domain.data);
    print_string(text, "description", model->description.data);
    tsm_text_print(text, ", \"version\": %" PRId64 ", \"opsets\": {", model->version);
    for (int i = 0; i < model->opsets.count; i++) {
        print_key(text, i, model->opsets.items[i].domain);
        tsm_text_print(text, "%" PRId64, model->opsets.items[i].version);
    }
    tsm_text_print(text, "}");
    print_ports(self, &model->graph);
    tsm_text_print(text, ", \"nodes\": %" PRId64 ", \"operators\": {", self->nodes);
    for (int i = 0; i < self->operators.count; i++) {
        print_key(text, i, self->operators.items[i]->name);
        tsm_text_print(text, "%" PRId64, self->operators.items[i]->count);
    }
    tsm_text_print(text, "}, \"weight_bytes\": %zu, \"weight_dtypes\": [", self->weight_bytes);
    for (int dtype = 0, printed = 0; dtype < 64; dtype++) {
        if (!(self->weight_dtypes >> dtype & 1)) continue;
        tsm_text_print(text, "%s\"%s\"", printed++ ? ", " : "", tsm_dtype_name((tsm_dtype)dtype));
    }
    tsm_text_print(text, "], \"metadata\": {");
    for (int i = 0; i < model->metadata.count; i++) {
        print_key(text, i, model->metadata.items[i].key.data);
        tsm_text_json(text, model->metadata.items[i].value.data);
    }
    tsm_text_print(text, "}");
    print_graph(text, &model->graph);
    tsm_text_print(text, "}");
}

static bool try_printing(summary *self, const tsm_model *model) {
    if (setjmp(self->escape)) return false;
    print_summary(self, model);
    return true;
}

tsm_status tsm_model_describe(const tsm_model *model, char **json, tsm_error *error) {
    if (json) *json = NULL;
    if (!model || !json) return tsm_report(error, TSM_INVALID_ARGUMENT, "model or json is NULL");
    summary self = {tsm_text_make(&model->arena.allocator),
                    tsm_arena_make(&model->arena.allocator)};
    self.arena.escape = &self.escape;
    if (!try_printing(&self, model)) self.text.failed = true;
    tsm_arena_release(&self.arena);
    return tsm_text_finish(&self.text, json, error);
}
