/* A builder's life, its attempts and its names, and what belongs to the whole model. */
#include "builder/builder.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { DEFAULT_OPSET = 21 };

/* ---- Attempts ---- */

void tsm_end_inference(tsm_workshop *workshop) {
    tsm_arena_release(&workshop->probes);
    tsm_program_destroy(workshop->program);
    workshop->program = NULL;
}

static bool try_action(tsm_builder *builder, tsm_action *action, void *request) {
    if (setjmp(builder->workshop->escape)) return false;
    action(builder, request);
    return true;
}

tsm_status tsm_attempt(tsm_builder *builder, tsm_action *action, void *request, tsm_error *error) {
    if (!builder) return tsm_report(error, TSM_INVALID_ARGUMENT, "builder is NULL");
    tsm_workshop *workshop = builder->workshop;
    int64_t name_count = workshop->name_count;
    workshop->attempt++;
    workshop->error.status = TSM_OUT_OF_MEMORY;
    workshop->arena->escape = workshop->scratch.escape = &workshop->escape;
    bool succeeded = try_action(builder, action, request);
    workshop->arena->escape = NULL;
    tsm_arena_release(&workshop->scratch);
    tsm_end_inference(workshop);
    if (succeeded) return TSM_OK;
    workshop->name_count = name_count;
    if (workshop->error.status == TSM_OUT_OF_MEMORY) return tsm_out_of_memory(error);
    return tsm_report(error, workshop->error.status, "%s", workshop->error.message);
}

void tsm_abandon(tsm_workshop *workshop, tsm_status status, const char *format, ...) {
    tsm_report(&workshop->error, status, "%s", "");
    va_list arguments;
    va_start(arguments, format);
    tsm_report_more_v(&workshop->error, format, arguments);
    va_end(arguments);
    longjmp(workshop->escape, 1);
}

void tsm_require(tsm_workshop *workshop, const void *pointer, const char *role) {
    if (!pointer) tsm_abandon(workshop, TSM_INVALID_ARGUMENT, "%s is NULL", role);
}

/* ---- Names ---- */

const char *tsm_keep_string(tsm_workshop *workshop, const char *string) {
    return string && *string ? tsm_arena_string(workshop->arena, string, strlen(string)) : "";
}

const char *tsm_keep_domain(tsm_workshop *workshop, const char *domain) {
    return domain && strcmp(domain, "ai.onnx") == 0 ? "" : tsm_keep_string(workshop, domain);
}

static tsm_built_tensor *find(const tsm_workshop *workshop, const char *name) {
    return tsm_table_find(&workshop->tensors, name, strlen(name));
}

bool tsm_is_name_taken(const tsm_workshop *workshop, const char *name) {
    const tsm_built_tensor *tensor = find(workshop, name);
    return tensor && (tensor->owner || tensor->last_attempt == workshop->attempt);
}

tsm_built_tensor *tsm_reserve_tensor(tsm_workshop *workshop, const char *name, const char *stem) {
    char made_up[96];
    while (!name) {
        snprintf(made_up, sizeof made_up, "%.64s_%" PRId64, stem, workshop->name_count++);
        if (!tsm_is_name_taken(workshop, made_up)) name = made_up;
    }
    if (!*name) tsm_abandon(workshop, TSM_INVALID_ARGUMENT, "a tensor's name cannot be empty");
    if (tsm_is_name_taken(workshop, name)) {
        tsm_abandon(workshop, TSM_INVALID_MODEL, "there is already a tensor named \"%s\"", name);
    }
    tsm_built_tensor *tensor = TSM_NEW(workshop->arena, tsm_built_tensor, 1);
    name = tsm_keep_string(workshop, name);
    tensor->info = (tsm_tensor_info){name, .rank = -1};
    tensor->last_attempt = workshop->attempt;
    tsm_table_insert(&workshop->tensors, workshop->arena, name, strlen(name))->value = tensor;
    return tensor;
}

/* NULL after reporting why not. */
static tsm_built_tensor *find_visible(const tsm_builder *builder, const char *name,
                                      tsm_error *error) {
    tsm_built_tensor *tensor = find(builder->workshop, name);
    if (!tensor || !tensor->owner) {
        tsm_report(error, TSM_INVALID_MODEL, "there is no tensor named \"%s\"", name);
        return NULL;
    }
    for (; builder; builder = builder->parent) {
        if (tensor->owner == builder) return tensor;
    }
    tsm_report(error, TSM_INVALID_MODEL, "\"%s\" belongs to a subgraph, and is hidden here", name);
    return NULL;
}

tsm_built_tensor *tsm_visible_tensor(const tsm_builder *builder, const char *name) {
    tsm_built_tensor *tensor = find_visible(builder, name, &builder->workshop->error);
    if (!tensor) longjmp(builder->workshop->escape, 1);
    return tensor;
}

tsm_status tsm_builder_info(const tsm_builder *builder, const char *name, tsm_tensor_info *info,
                            tsm_error *error) {
    if (!builder || !name || !info) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "builder, name or info is NULL");
    }
    const tsm_built_tensor *tensor = find_visible(builder, name, error);
    if (!tensor) return TSM_INVALID_MODEL;
    *info = tensor->info;
    return TSM_OK;
}

/* ---- The whole model ---- */

tsm_status tsm_builder_create(int opset, const tsm_allocator *allocator, tsm_builder **builder,
                              tsm_error *error) {
    if (!builder) return tsm_report(error, TSM_INVALID_ARGUMENT, "builder is NULL");
    *builder = NULL;
    if (opset < 0) return tsm_report(error, TSM_INVALID_ARGUMENT, "opset %d is negative", opset);
    if (opset == 0) opset = DEFAULT_OPSET;
    tsm_model *store = tsm_model_create(allocator);
    tsm_workshop *workshop = store ? TSM_NEW(&store->arena, tsm_workshop, 1) : NULL;
    tsm_builder *made = workshop ? TSM_NEW(&store->arena, tsm_builder, 1) : NULL;
    if (!made || !TSM_PUSH(&store->arena, &store->opsets, (tsm_model_opset){"", opset})) {
        tsm_model_close(store);
        return tsm_out_of_memory(error);
    }
    store->ir_version = tsm_ir_version_for(opset);
    store->producer = "tensmith";
    store->producer_version = TSM_VERSION;
    workshop->opset = opset;
    workshop->store = store;
    workshop->arena = &store->arena;
    workshop->scratch = workshop->probes = tsm_arena_make(allocator);
    *made = (tsm_builder){workshop, .graph.name = "main"};
    *builder = made;
    return TSM_OK;
}

void tsm_builder_close(tsm_builder *builder) {
    if (!builder || builder->parent) return;
    const tsm_workshop *workshop = builder->workshop;
    for (int i = 0; i < workshop->lenders.count; i++) tsm_model_close(workshop->lenders.items[i]);
    tsm_model_close(workshop->store);
}

int tsm_builder_opset(const tsm_builder *builder) { return builder ? builder->workshop->opset : 0; }

tsm_status tsm_builder_set_opset(tsm_builder *builder, int opset, tsm_error *error) {
    if (!builder) return tsm_report(error, TSM_INVALID_ARGUMENT, "builder is NULL");
    if (opset < 1) return tsm_report(error, TSM_INVALID_ARGUMENT, "opset %d is below 1", opset);
    builder->workshop->opset = opset;
    return TSM_OK;
}

static void start_subgraph(tsm_builder *builder, void *request) {
    tsm_builder **subgraph = request;
    tsm_require(builder->workshop, subgraph, "subgraph");
    if (builder->depth + 1 >= TSM_MAX_NESTING) {
        tsm_abandon(builder->workshop, TSM_UNSUPPORTED, "graphs nest at most %d deep",
                    TSM_MAX_NESTING);
    }
    *subgraph = TSM_NEW(builder->workshop->arena, tsm_builder, 1);
    **subgraph =
        (tsm_builder){builder->workshop, builder, builder->depth + 1, .graph.name = "body"};
}

tsm_status tsm_builder_subgraph(tsm_builder *builder, tsm_builder **subgraph, tsm_error *error) {
    if (subgraph) *subgraph = NULL;
    return tsm_attempt(builder, start_subgraph, subgraph, error);
}

static void import(tsm_builder *builder, void *request) {
    tsm_workshop *workshop = builder->workshop;
    tsm_model_opset opset = *(const tsm_model_opset *)request;
    opset.domain = tsm_keep_domain(workshop, opset.domain);
    int64_t current = tsm_opset_version(&workshop->store->opsets, opset.domain);
    if (opset.version < 1) {
        tsm_abandon(workshop, TSM_INVALID_ARGUMENT, "a domain's version must be at least 1");
    }
    if (current && current != opset.version) {
        tsm_abandon(workshop, TSM_INVALID_ARGUMENT, "domain \"%s\" already has version %" PRId64,
                    opset.domain, current);
    }
    if (!current) TSM_APPEND(workshop->arena, &workshop->store->opsets, opset);
}

tsm_status tsm_builder_import(tsm_builder *builder, const char *domain, int version,
                              tsm_error *error) {
    return tsm_attempt(builder, import, &(tsm_model_opset){domain, version}, error);
}

static void set_metadata(tsm_builder *builder, void *request) {
    tsm_workshop *workshop = builder->workshop;
    tsm_model *store = workshop->store;
    const char *const *texts = request;
    tsm_require(workshop, texts[0], "key");
    tsm_require(workshop, texts[1], "value");
    tsm_model_entry entry;
    entry.key = (tsm_span){tsm_keep_string(workshop, texts[0]), strlen(texts[0])};
    entry.value = (tsm_span){tsm_keep_string(workshop, texts[1]), strlen(texts[1])};
    for (int i = 0; i < store->metadata.count; i++) {
        if (strcmp(store->metadata.items[i].key.data, entry.key.data) != 0) continue;
        /* Finished models share the list, so the change is made in a copy. */
        store->metadata.items = tsm_arena_copy(workshop->arena, store->metadata.items,
                                               (size_t)store->metadata.capacity * sizeof entry);
        store->metadata.items[i] = entry;
        return;
    }
    TSM_APPEND(workshop->arena, &store->metadata, entry);
}

tsm_status tsm_builder_set_metadata(tsm_builder *builder, const char *key, const char *value,
                                    tsm_error *error) {
    return tsm_attempt(builder, set_metadata, (const char *[]){key, value}, error);
}

tsm_status tsm_builder_finish(tsm_builder *builder, tsm_model **model, tsm_error *error) {
    if (model) *model = NULL;
    if (!builder || !model)
        return tsm_report(error, TSM_INVALID_ARGUMENT, "builder or model is NULL");
    if (builder->parent) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "a subgraph is not a model; give it to a node as an attribute");
    }
    tsm_model *store = builder->workshop->store;
    tsm_model *made = tsm_model_create(&store->arena.allocator);
    if (!made) return tsm_out_of_memory(error);
    made->base = tsm_model_share(store);
    const tsm_models *lenders = &builder->workshop->lenders;
    for (int i = 0; i < lenders->count; i++) {
        if (!TSM_PUSH(&made->arena, &made->lenders, lenders->items[i])) {
            tsm_model_close(made);
            return tsm_out_of_memory(error);
        }
        tsm_model_share(lenders->items[i]);
    }
    tsm_model_imitate(made, store);
    made->graph = builder->graph;
    *model = made;
    return TSM_OK;
}
