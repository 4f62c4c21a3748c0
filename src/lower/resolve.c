/* Turns a model's graphs into blocks: names become numbers, functions are expanded at each call,
 * and Constant nodes become stored tensors. A scope first defines all of its names and only then
 * looks any up, so nodes may come in any order. */
#include <string.h>

#include "lower/families.h"
#include "lower/resolver.h"

typedef struct scope scope;

/* An attribute, and the scope that it was written in: the one whose names its graph can see. */
typedef struct {
    const char *name;
    const tsm_model_attribute *value;
    scope *home;
} argument;

typedef TSM_LIST(argument) argument_list;

struct scope {
    scope *parent; /* NULL for the main graph and for a function. */
    tsm_arena *arena;
    tsm_table names; /* Each to an int. */
    tsm_step *step;  /* Being resolved. */
    const tsm_model_opsets *opsets;
    argument_list arguments; /* Of the enclosing function's call, and then its defaults. */
};

static const tsm_block *resolve_graph(tsm_resolver *resolver, const tsm_model_graph *graph,
                                      scope *parent);
static void resolve_nodes(tsm_resolver *resolver, scope *names, const tsm_model_nodes *nodes,
                          tsm_block *block);

/* Functions that call each other can double at each level, so the names and nodes that all calls
 * together may add are limited. */
static void count_expansion(tsm_resolver *resolver) {
    if (!resolver->calls || ++resolver->expansion <= TSM_MAX_NODES) return;
    tsm_refuse(resolver, TSM_UNSUPPORTED,
               "the model's functions expand to more than %d nodes and names, which is the limit",
               TSM_MAX_NODES);
}

/* ---- Names ---- */

static const int *find_here(const scope *names, const char *name) {
    return tsm_table_find(&names->names, name, strlen(name));
}

static void bind(tsm_resolver *resolver, scope *names, const char *name, int tensor) {
    count_expansion(resolver);
    tsm_table_entry *entry = tsm_table_insert(&names->names, names->arena, name, strlen(name));
    if (entry->value) tsm_refuse(resolver, TSM_INVALID_MODEL, "\"%s\" is defined twice", name);
    entry->value = tsm_arena_copy(names->arena, &tensor, sizeof tensor);
}

static int define(tsm_resolver *resolver, scope *names, const char *name) {
    int tensor = resolver->program->tensors.count;
    bind(resolver, names, name, tensor);
    TSM_APPEND(resolver->arena, &resolver->program->tensors, (tsm_program_tensor){.name = name});
    return tensor;
}

/* A name from an outer scope becomes a use of each step that encloses this one, up to there. */
static int look_up(tsm_resolver *resolver, scope *names, const char *role, const char *name) {
    count_expansion(resolver);
    for (scope *owner = names; owner; owner = owner->parent) {
        const int *tensor = find_here(owner, name);
        if (!tensor) continue;
        if (*tensor == TSM_ABSENT) return TSM_ABSENT;
        const tsm_program_tensor *found = &resolver->program->tensors.items[*tensor];
        if (found->is_initializer) {
            tsm_check_dtype(resolver, "initializer", name, found->constant->dtype);
        }
        for (scope *inner = names; inner != owner; inner = inner->parent) {
            TSM_APPEND(resolver->arena, &inner->parent->step->uses, *tensor);
        }
        return *tensor;
    }
    tsm_refuse(resolver, TSM_INVALID_MODEL,
               "%s \"%s\" is not defined by any input, initializer or node", role, name);
}

static void add_output(tsm_resolver *resolver, scope *names, const char *name, tsm_block *block) {
    int tensor = look_up(resolver, names, "output", name);
    if (tensor == TSM_ABSENT) {
        tsm_refuse(resolver, TSM_INVALID_MODEL, "output \"%s\" is an input that is left out", name);
    }
    TSM_APPEND(resolver->arena, &block->outputs, tensor);
}

/* ---- Attributes ---- */

static const argument *find_argument(tsm_resolver *resolver, const scope *names, const char *name) {
    for (int i = 0; i < names->arguments.count; i++) {
        count_expansion(resolver);
        if (strcmp(names->arguments.items[i].name, name) == 0) return &names->arguments.items[i];
    }
    return NULL;
}

/* Appends the attributes with their references replaced. One that refers to nothing is absent. */
static void substitute(tsm_resolver *resolver, scope *names, const tsm_model_attributes *attributes,
                       argument_list *list) {
    for (int i = 0; i < attributes->count; i++) {
        count_expansion(resolver);
        const tsm_model_attribute *attribute = &attributes->items[i];
        if (strncmp(attribute->name, "__", 2) == 0) continue; /* ONNX leaves these to tools. */
        const argument own = {attribute->name, attribute, names}, *actual = &own;
        if (*attribute->reference) actual = find_argument(resolver, names, attribute->reference);
        if (!actual) continue;
        TSM_APPEND(&resolver->scratch, list, (argument){own.name, actual->value, actual->home});
    }
}

/* NULL if one holds a NUL. */
static const void *list_strings(tsm_resolver *resolver, const tsm_model_attribute *value) {
    const char **strings = TSM_NEW(resolver->arena, const char *, value->count);
    for (int i = 0; i < value->count; i++) {
        strings[i] = value->strings[i].data;
        if (strlen(strings[i]) != value->strings[i].size) return NULL;
    }
    return (const void *)strings;
}

static const tsm_model_tensor *as_tensor(tsm_resolver *resolver, const tsm_model_attribute *value) {
    if (tsm_attribute_tensor_count(value)) return value->tensors;
    int64_t count = value->count;
    tsm_model_tensor tensor = {value->name, .rank = value->kind >= TSM_KIND_FLOATS,
                               .extents = tsm_arena_copy(resolver->arena, &count, sizeof count)};
    if (value->kind == TSM_KIND_FLOAT || value->kind == TSM_KIND_FLOATS) {
        tensor.dtype = TSM_FLOAT32;
        tensor.data = value->floats;
    } else if (value->kind == TSM_KIND_INTEGER || value->kind == TSM_KIND_INTEGERS) {
        tensor.dtype = TSM_INT64;
        tensor.data = value->integers;
    } else {
        tensor.dtype = TSM_STRING;
        tensor.data = list_strings(resolver, value);
    }
    tensor.bytes = (size_t)count * tsm_dtype_size(tensor.dtype);
    return tsm_arena_copy(resolver->arena, &tensor, sizeof tensor);
}

static void resolve_attributes(tsm_resolver *resolver, const argument_list *given, tsm_step *step) {
    tsm_step_attribute *attributes = TSM_NEW(resolver->arena, tsm_step_attribute, given->count);
    for (int i = 0; i < given->count; i++) {
        attributes[i] = (tsm_step_attribute){given->items[i].value, given->items[i].name, NULL};
    }
    step->attributes = attributes;
    step->attribute_count = given->count;
    tsm_check_step(resolver, step);
    if (tsm_is_random(step->row)) step->stream = resolver->program->stream_count++;
    for (int i = 0; i < given->count; i++) {
        const argument *attribute = &given->items[i];
        if (attribute->value->kind == TSM_KIND_GRAPH) {
            attributes[i].body = resolve_graph(resolver, attribute->value->graphs, attribute->home);
        } else if (attribute->value->kind != TSM_KIND_TYPE) {
            attributes[i].tensor = as_tensor(resolver, attribute->value);
        }
    }
}

static void prepare_step(tsm_resolver *resolver, tsm_step *step) {
    tsm_graph *graph = tsm_graph_create(&resolver->scratch);
    step->prepared = step->row->prepare(graph, &(tsm_onnx_node){.step = step}, resolver->arena);
    if (tsm_failed(graph)) tsm_refuse(resolver, graph->error.status, "%s", graph->error.message);
}

static const tsm_model_tensor *constant_value(tsm_resolver *resolver, const tsm_step *step) {
    if (step->attribute_count != 1) {
        tsm_refuse(resolver, TSM_INVALID_MODEL, "it has %d values, but needs one",
                   step->attribute_count);
    }
    return step->attributes->tensor;
}

/* ---- Gradients ---- */

static void name_tensor(tsm_resolver *resolver, scope *names, const char *role, const char *name,
                        tsm_step *step) {
    int tensor = look_up(resolver, names, role, name);
    if (tensor == TSM_ABSENT) {
        tsm_refuse(resolver, TSM_INVALID_MODEL, "%s \"%s\" is an input that is left out", role,
                   name);
    }
    TSM_APPEND(resolver->arena, &step->named, tensor);
}

static void resolve_gradient(tsm_resolver *resolver, scope *names, tsm_step *step) {
    const tsm_onnx_node node = {.step = step};
    if (step->row == &tsm_gradient_operators[TSM_GRADIENT_OF_INPUTS]) {
        int64_t count = tsm_clamp(tsm_onnx_integer(&node, "count", 1), 0, step->input_count);
        for (int64_t i = 2 * count; i < step->input_count; i++) {
            int tensor = step->uses.items[i];
            if (tensor != TSM_ABSENT) resolver->program->tensors.items[tensor].is_watched = true;
        }
    } else if (step->row == &tsm_gradient_operators[TSM_GRADIENT_BY_NAME]) {
        name_tensor(resolver, names, "y", tsm_onnx_string(&node, "y", ""), step);
        TSM_APPEND(resolver->arena, &step->uses, step->named.items[0]);
        const char *const lists[] = {"xs", "zs"};
        for (int i = 0; i < TSM_COUNT_OF(lists); i++) {
            for (int j = 0; tsm_onnx_string_at(&node, lists[i], j); j++) {
                name_tensor(resolver, names, lists[i], tsm_onnx_string_at(&node, lists[i], j),
                            step);
            }
        }
    } else {
        return;
    }
    resolver->program->gradient_count++;
}

/* ---- Blocks ---- */

static tsm_block *open_block(tsm_resolver *resolver) {
    tsm_nest(resolver);
    tsm_block *block = TSM_NEW(resolver->arena, tsm_block, 1);
    block->first_tensor = resolver->program->tensors.count;
    return block;
}

/* The function's inputs are other names for the caller's tensors, so its block has none. Its
 * outputs are those that the call names. */
static const tsm_block *resolve_call(tsm_resolver *resolver, const tsm_model_function *function,
                                     argument_list given, const tsm_step *call) {
    if (call->input_count > function->inputs.count ||
        call->output_count > function->outputs.count) {
        tsm_refuse(resolver, TSM_INVALID_MODEL,
                   "it has %d inputs and %d outputs, but the function has %d and %d",
                   call->input_count, call->output_count, function->inputs.count,
                   function->outputs.count);
    }
    resolver->calls++;
    tsm_block *block = open_block(resolver);
    scope names = {.arena = &resolver->scratch, .opsets = &function->opsets};
    substitute(resolver, &names, &function->defaults, &given);
    names.arguments = given;
    for (int i = 0; i < function->inputs.count; i++) {
        int tensor = i < call->input_count ? call->uses.items[i] : TSM_ABSENT;
        bind(resolver, &names, function->inputs.items[i], tensor);
    }
    resolve_nodes(resolver, &names, &function->nodes, block);
    for (int i = 0; i < call->output_count; i++) {
        if (call->outputs[i] == TSM_ABSENT) continue;
        add_output(resolver, &names, function->outputs.items[i], block);
    }
    tsm_prune_steps(resolver, block);
    resolver->calls--;
    resolver->nesting--;
    return block;
}

static void define_outputs(tsm_resolver *resolver, scope *names, const tsm_model_node *node,
                           int position, tsm_step *step) {
    count_expansion(resolver);
    const tsm_meaning *meaning = tsm_find_meaning(resolver, node, names->opsets);
    step->row = meaning->row;
    tsm_origin *natural = TSM_NEW(resolver->arena, tsm_origin, 1);
    *natural =
        (tsm_origin){node->operator_name, tsm_node_label(node), meaning->opset, natural, position};
    step->origin = *natural;
    resolver->origin = &step->origin;
    int *outputs = TSM_NEW(resolver->arena, int, node->outputs.count);
    for (int i = 0; i < node->outputs.count; i++) {
        const char *name = node->outputs.items[i];
        outputs[i] = *name ? define(resolver, names, name) : TSM_ABSENT;
    }
    step->outputs = outputs;
    step->output_count = node->outputs.count;
}

static void resolve_node(tsm_resolver *resolver, scope *names, const tsm_model_node *node,
                         tsm_step *step) {
    resolver->origin = &step->origin;
    names->step = step;
    for (int i = 0; i < node->inputs.count; i++) {
        const char *name = node->inputs.items[i];
        int tensor = *name ? look_up(resolver, names, "input", name) : TSM_ABSENT;
        TSM_APPEND(resolver->arena, &step->uses, tensor);
        if (tensor != TSM_ABSENT) step->input_count = i + 1;
    }
    step->uses.count = step->input_count; /* What its bodies read comes next, with no gap. */
    argument_list given = {0};
    substitute(resolver, names, &node->attributes, &given);
    if (step->row) {
        resolve_attributes(resolver, &given, step);
        if (step->row->prepare) prepare_step(resolver, step);
        resolve_gradient(resolver, names, step);
        return;
    }
    const tsm_model_function *function = tsm_find_meaning(resolver, node, names->opsets)->function;
    /* The survey does not enter the graphs that are a function's default attributes. */
    if (!function) tsm_refuse(resolver, TSM_UNSUPPORTED, "this operator is unsupported");
    step->callee = resolve_call(resolver, function, given, step);
}

static void resolve_nodes(tsm_resolver *resolver, scope *names, const tsm_model_nodes *nodes,
                          tsm_block *block) {
    const tsm_origin *enclosing = resolver->origin;
    tsm_step *steps = TSM_NEW(resolver->arena, tsm_step, nodes->count);
    for (int i = 0; i < nodes->count; i++) {
        int position = enclosing ? enclosing->position : i;
        define_outputs(resolver, names, &nodes->items[i], position, &steps[i]);
    }
    block->end_tensor = resolver->program->tensors.count;
    block->steps.items = steps;
    resolver->program->step_count += nodes->count;
    for (int i = 0; i < nodes->count; i++) {
        tsm_step *step = &steps[i];
        int gradients = resolver->program->gradient_count;
        resolve_node(resolver, names, &nodes->items[i], step);
        step->differentiates = resolver->program->gradient_count > gradients;
        if (!step->row || step->row->rule) {
            steps[block->steps.count++] = *step;
        } else if (step->output_count && step->outputs[0] != TSM_ABSENT) {
            resolver->program->tensors.items[step->outputs[0]].constant =
                constant_value(resolver, step);
        }
    }
    tsm_order_steps(resolver, block);
    resolver->origin = enclosing;
}

static tsm_block *resolve_in_scope(tsm_resolver *resolver, const tsm_model_graph *graph,
                                   scope *names) {
    tsm_block *block = open_block(resolver);
    block->source = graph;
    for (int i = 0; i < graph->inputs.count; i++) {
        int tensor = define(resolver, names, graph->inputs.items[i].info.name);
        TSM_APPEND(resolver->arena, &block->inputs, tensor);
    }
    for (int i = 0; i < graph->initializers.count; i++) {
        const tsm_model_tensor *initializer = &graph->initializers.items[i];
        const int *input = find_here(names, initializer->name);
        bool is_default = input && !resolver->program->tensors.items[*input].constant;
        int tensor = is_default ? *input : define(resolver, names, initializer->name);
        resolver->program->tensors.items[tensor] =
            (tsm_program_tensor){initializer->name, initializer, .is_initializer = true};
    }
    resolve_nodes(resolver, names, &graph->nodes, block);
    for (int i = 0; i < graph->outputs.count; i++) {
        add_output(resolver, names, graph->outputs.items[i].info.name, block);
    }
    resolver->nesting--;
    return block;
}

static const tsm_block *resolve_graph(tsm_resolver *resolver, const tsm_model_graph *graph,
                                      scope *parent) {
    scope names = {parent, &resolver->scratch, .opsets = parent->opsets,
                   .arguments = parent->arguments};
    tsm_block *block = resolve_in_scope(resolver, graph, &names);
    tsm_prune_steps(resolver, block);
    return block;
}

void tsm_resolve_model(tsm_resolver *resolver) {
    scope names = {.arena = resolver->arena, .opsets = &resolver->model->opsets};
    resolver->program->main = resolve_in_scope(resolver, &resolver->model->graph, &names);
    resolver->program->names = names.names;
}
