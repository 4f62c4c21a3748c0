/* Finds what a node's operator means, a row of a family or a function of the model, and checks the
 * node against it. The rows are searched once for each distinct operator of a model. */
#include <inttypes.h>
#include <string.h>

#include "lower/families.h"
#include "lower/resolver.h"

/* A later opset may have changed any operator, so it is refused and not guessed at. */
static const tsm_model_opset newest_opsets[] = {
    {"", 29}, {"ai.onnx.ml", 5}, {"ai.onnx.preview", 1}, {"ai.onnx.preview.training", 1}};

#define AS_TABLE(family) tsm_##family##_operators,
static const tsm_operator *const families[] = {TSM_OPERATOR_FAMILIES(AS_TABLE)};

const char *tsm_operator_at(size_t index, int *since) {
    for (int i = 0; i < TSM_COUNT_OF(families); i++) {
        for (const tsm_operator *row = families[i]; row->name; row++) {
            if (index-- > 0) continue;
            *since = row->since;
            return row->name;
        }
    }
    return NULL;
}

/* ---- Meanings ---- */

/* `domain:name`, a NUL, the overload and the opset. Its start is the name that a row would have. */
static tsm_span make_key(tsm_resolver *resolver, const char *domain, const char *name,
                         const char *overload, int opset) {
    size_t most = strlen(domain) + strlen(name) + strlen(overload) + sizeof ":" + sizeof opset;
    char *key = tsm_arena_allocate(&resolver->scratch, most);
    char *end = stpcpy(key, domain);
    if (*domain) *end++ = ':';
    end = stpcpy(stpcpy(end, name) + 1, overload);
    memcpy(end, &opset, sizeof opset);
    return (tsm_span){key, (size_t)(end - key) + sizeof opset};
}

static void index_functions(tsm_resolver *resolver) {
    for (int i = 0; i < resolver->model->functions.count; i++) {
        const tsm_model_function *function = &resolver->model->functions.items[i];
        tsm_span key = make_key(resolver, function->domain, function->name, function->overload, 0);
        tsm_table_entry *entry =
            tsm_table_insert(&resolver->functions, &resolver->scratch, key.data, key.size);
        if (entry->value) {
            tsm_refuse(resolver, TSM_INVALID_MODEL, "function %s is defined twice", key.data);
        }
        entry->value = (void *)function;
    }
}

static int find_opset(tsm_resolver *resolver, const tsm_model_opsets *opsets,
                      const tsm_model_node *node) {
    const char *domain = node->domain;
    int64_t version = node->opset ? node->opset : tsm_opset_version(opsets, domain);
    if (!version) version = tsm_opset_version(&resolver->model->opsets, domain);
    /* ONNX Runtime's optimiser leaves out this import. The domain has only ever had one version. */
    if (!version && strcmp(domain, "com.microsoft") == 0) version = 1;
    for (int i = 0; i < TSM_COUNT_OF(newest_opsets); i++) {
        tsm_model_opset newest = newest_opsets[i];
        if (version <= newest.version || strcmp(domain, newest.domain) != 0) continue;
        tsm_refuse(resolver, TSM_UNSUPPORTED,
                   "the model uses opset %" PRId64 " of %s, but the newest that tensmith knows is "
                   "%" PRId64 "; export it for an earlier opset",
                   version, *domain ? domain : "ai.onnx", newest.version);
    }
    return (int)tsm_clamp(version, 0, INT32_MAX);
}

static void find_row(tsm_meaning *meaning) {
    for (int i = 0; i < TSM_COUNT_OF(families); i++) {
        for (const tsm_operator *row = families[i]; row->name; row++) {
            if (*row->name != *meaning->name || strcmp(row->name, meaning->name) != 0) continue;
            if (row->since > meaning->opset) {
                meaning->has_other_opsets = true;
            } else if (!meaning->row || row->since > meaning->row->since) {
                meaning->row = row;
            }
        }
    }
}

tsm_meaning *tsm_find_meaning(tsm_resolver *resolver, const tsm_model_node *node,
                              const tsm_model_opsets *opsets) {
    int opset = find_opset(resolver, opsets, node);
    tsm_span key = make_key(resolver, node->domain, node->operator_name, node->overload, opset);
    tsm_table_entry *entry =
        tsm_table_insert(&resolver->meanings, &resolver->scratch, key.data, key.size);
    if (entry->value) return entry->value;

    tsm_meaning *meaning = TSM_NEW(&resolver->scratch, tsm_meaning, 1);
    *meaning = (tsm_meaning){.name = key.data, .opset = opset};
    key = make_key(resolver, node->domain, node->operator_name, node->overload, 0);
    meaning->function = tsm_table_find(&resolver->functions, key.data, key.size);
    if (!meaning->function) find_row(meaning);
    return entry->value = meaning;
}

bool tsm_is_random(const tsm_operator *row) {
    const tsm_operator *random = tsm_random_operators;
    while (random->name && random != row) random++;
    return random == row;
}

/* ---- The list of what is unsupported ---- */

static void survey_nodes(tsm_resolver *resolver, const tsm_model_nodes *nodes,
                         const tsm_model_opsets *opsets) {
    tsm_nest(resolver);
    for (int i = 0; i < nodes->count; i++) {
        const tsm_model_node *node = &nodes->items[i];
        tsm_meaning *meaning = tsm_find_meaning(resolver, node, opsets);
        bool is_first = meaning->node_count++ == 0;
        if (is_first && meaning->function) {
            survey_nodes(resolver, &meaning->function->nodes, &meaning->function->opsets);
        } else if (is_first && !meaning->row) {
            TSM_APPEND(&resolver->scratch, &resolver->unsupported, meaning);
        }
        for (int j = 0; j < node->attributes.count; j++) {
            const tsm_model_attribute *attribute = &node->attributes.items[j];
            for (int k = 0; k < tsm_attribute_graph_count(attribute); k++) {
                survey_nodes(resolver, &attribute->graphs[k].nodes, opsets);
            }
        }
    }
    resolver->nesting--;
}

void tsm_survey_operators(tsm_resolver *resolver) {
    index_functions(resolver);
    survey_nodes(resolver, &resolver->model->graph.nodes, &resolver->model->opsets);
    int count = resolver->unsupported.count;
    if (!count) return;

    tsm_error list;
    tsm_report(&list, TSM_UNSUPPORTED, "the model uses %d unsupported operator%s: ", count,
               count == 1 ? "" : "s");
    for (int i = 0; i < count; i++) {
        const tsm_meaning *meaning = resolver->unsupported.items[i];
        tsm_report_more(&list, "%s%s (%" PRId64 " node%s", i ? ", " : "", meaning->name,
                        meaning->node_count, meaning->node_count == 1 ? "" : "s");
        if (meaning->has_other_opsets && meaning->opset) {
            tsm_report_more(&list, "; opset %d is too old for it", meaning->opset);
        } else if (meaning->has_other_opsets) {
            tsm_report_more(&list, "; no opset of its domain is imported");
        }
        tsm_report_more(&list, ")");
    }
    tsm_refuse(resolver, TSM_UNSUPPORTED, "%s", list.message);
}

/* ---- Checks against a row ---- */

static const struct {
    char letter;
    const char *description;
} kinds[] = {
    [TSM_KIND_FLOAT] = {'f', "a float"},
    [TSM_KIND_INTEGER] = {'i', "an integer"},
    [TSM_KIND_STRING] = {'s', "a string"},
    [TSM_KIND_TENSOR] = {'t', "a tensor"},
    [TSM_KIND_GRAPH] = {'g', "a graph"},
    [TSM_KIND_FLOATS] = {'F', "a list of floats"},
    [TSM_KIND_INTEGERS] = {'I', "a list of integers"},
    [TSM_KIND_STRINGS] = {'S', "a list of strings"},
    [TSM_KIND_SPARSE_TENSOR] = {'p', "a sparse tensor"},
    [TSM_KIND_TYPE] = {'y', "a type"},
};

static const char *describe_kind(tsm_model_kind kind) {
    bool is_known = (unsigned)kind < TSM_COUNT_OF(kinds) && kinds[kind].letter;
    return is_known ? kinds[kind].description : "of another kind";
}

/* One "name:kind" of a row's list. */
typedef struct {
    const char *name;
    int name_length;
    tsm_model_kind kind;
    bool is_required;
} declaration;

static bool next_declaration(const char **list, declaration *next) {
    const char *colon = *list ? strchr(*list, ':') : NULL;
    if (!colon) return false;
    const char *name = *list + strspn(*list, " ");
    *next = (declaration){name, (int)(colon - name), .is_required = colon[2] == '!'};
    for (int kind = 0; kind < TSM_COUNT_OF(kinds); kind++) {
        if (kinds[kind].letter == colon[1]) next->kind = (tsm_model_kind)kind;
    }
    *list = colon + 2 + next->is_required;
    return true;
}

static bool declares(const declaration *declared, const char *name) {
    return strncmp(name, declared->name, (size_t)declared->name_length) == 0 &&
           name[declared->name_length] == '\0';
}

static void check_attribute(tsm_resolver *resolver, const tsm_operator *row,
                            const tsm_step_attribute *attribute) {
    const tsm_model_attribute *value = attribute->value;
    const char *list = row->attributes;
    for (declaration declared; next_declaration(&list, &declared);) {
        if (!declares(&declared, attribute->name)) continue;
        if (value->kind != declared.kind) {
            tsm_refuse(resolver, TSM_INVALID_MODEL, "attribute \"%s\" is %s, but must be %s",
                       attribute->name, describe_kind(value->kind), describe_kind(declared.kind));
        }
        if (tsm_attribute_tensor_count(value)) {
            tsm_check_dtype(resolver, "attribute", attribute->name, value->tensors->dtype);
        }
        return;
    }
    tsm_error known = {0};
    list = row->attributes;
    for (declaration declared; next_declaration(&list, &declared);) {
        tsm_report_more(&known, "%s%.*s", *known.message ? ", " : "", declared.name_length,
                        declared.name);
    }
    tsm_refuse(resolver, TSM_UNSUPPORTED, "attribute \"%s\" is unknown; this operator takes %s",
               attribute->name, *known.message ? known.message : "none");
}

static void check_attributes(tsm_resolver *resolver, const tsm_step *step) {
    for (int i = 0; i < step->attribute_count; i++) {
        check_attribute(resolver, step->row, &step->attributes[i]);
    }
    const char *list = step->row->attributes;
    for (declaration declared; next_declaration(&list, &declared);) {
        int count = 0;
        for (int i = 0; i < step->attribute_count; i++) {
            count += declares(&declared, step->attributes[i].name);
        }
        if (count > 1 || count < declared.is_required) {
            tsm_refuse(resolver, TSM_INVALID_MODEL, "attribute \"%.*s\" is %s",
                       declared.name_length, declared.name, count ? "given twice" : "missing");
        }
    }
}

static void check_count(tsm_resolver *resolver, const char *role, const int *tensors, int count,
                        int most) {
    while (count > 0 && tensors[count - 1] == TSM_ABSENT) count--;
    if (most == TSM_VARIADIC || count <= most) return;
    tsm_refuse(resolver, TSM_INVALID_MODEL, "it has %d %s%s, but takes at most %d", count, role,
               count == 1 ? "" : "s", most);
}

void tsm_check_step(tsm_resolver *resolver, const tsm_step *step) {
    const tsm_operator *row = step->row;
    for (int i = 0; i < row->min_inputs; i++) {
        if (i < step->input_count && step->uses.items[i] != TSM_ABSENT) continue;
        tsm_refuse(resolver, TSM_INVALID_MODEL, "input %d is missing; it needs at least %d", i,
                   row->min_inputs);
    }
    check_count(resolver, "input", step->uses.items, step->input_count, row->max_inputs);
    check_count(resolver, "output", step->outputs, step->output_count, row->max_outputs);
    check_attributes(resolver, step);
}

void tsm_check_dtype(tsm_resolver *resolver, const char *role, const char *name, tsm_dtype dtype) {
    if (tsm_dtype_size(dtype)) return;
    tsm_refuse(resolver, TSM_UNSUPPORTED, "%s \"%s\" has type %s (number %d), which is unsupported",
               role, name, tsm_dtype_name(dtype), (int)dtype);
}
