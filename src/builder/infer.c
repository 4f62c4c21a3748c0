/* Finds a new node's types and shapes by lowering it, so that an operator's rule stays its only
 * definition. Rules need concrete shapes, so each tensor carries a sample for each of a few probes:
 * assignments of numbers to the symbolic extents. What all the probes agree on is static.
 *
 * Agreement can be chance, and a probe can fail on a valid model, so both are met with doubt. Only
 * a node whose inputs are fully known is ever refused for its shapes. An extent that is left
 * unknown always differs between its samples, so that later nodes cannot take it for a static one.
 */
#include <string.h>

#include "builder/builder.h"
#include "lower/container.h"

/* Bit p stands for probe p. */
typedef unsigned probe_set;

static const struct {
    int64_t extents[2]; /* Of a symbol whose number is even, and odd. */
    int64_t answers[2]; /* For a rule that reads run-time values: the first element, and others. */
} probe_values[TSM_PROBES] = {
    {{1, 1}, {1, 1}},           /* It broadcasts, and can be squeezed. */
    {{2, 2}, {0, 0}},           /* Small. */
    {{7, 7}, {2, 1}},           /* Odd. */
    {{840, 840}, {-1, 1}},      /* It has many divisors. */
    {{48, 48}, {0, 1}},         /* Times a factor that is each symbol's own. */
    {{720720, 720720}, {2, 3}}, /* Past any likely bound. */
    {{12, 5040}, {1, 0}},       /* These two are for an extent that follows a ratio of symbols. */
    {{5040, 12}, {1, 2}},
};
enum { SMALL_PROBES = 3, DISTINCT_PROBE = 4 };
enum { MOST_ANSWERS = 16, MOST_GUESSES = 12, HIGHEST_GUESSED_RANK = 5 };

typedef struct {
    tsm_workshop *workshop;
    const tsm_model_node *node;
    tsm_built_tensors uses;
    int *wanted;
    int output_count;
    bool has_bodies;
    int symbolic_inputs;
    bool elements_vary;
    bool is_staged; /* A rule has read run-time values. */
    int probe, answers;
    tsm_graph *graphs[TSM_PROBES];
    const tsm_value *results[TSM_PROBES];
    probe_set succeeded;
} inference;

static bool has(probe_set probes, int probe) { return (probes >> probe & 1) != 0; }
static bool is_complete(const tsm_tensor_info *info) { return info->dtype && info->rank >= 0; }

/* ---- Samples ---- */

static int64_t symbol_number(tsm_workshop *workshop, const char *symbol) {
    if (!symbol) return workshop->symbol_count++;
    tsm_table_entry *entry =
        tsm_table_insert(&workshop->symbols, workshop->arena, symbol, strlen(symbol));
    if (!entry->value) {
        entry->value = tsm_arena_copy(workshop->arena, &workshop->symbol_count, sizeof(int64_t));
        workshop->symbol_count++;
    }
    return *(const int64_t *)entry->value;
}

int64_t *tsm_sample_info(tsm_workshop *workshop, tsm_built_tensor *tensor, const void *elements) {
    const tsm_tensor_info *info = &tensor->info;
    if (!is_complete(info)) return NULL;
    int64_t *extents = NULL;
    for (int axis = 0; axis < info->rank && !extents; axis++) {
        if (info->shape[axis] < 0)
            extents = TSM_NEW(workshop->arena, int64_t, TSM_PROBES * info->rank);
    }
    for (int axis = 0; extents && axis < info->rank; axis++) {
        bool is_static = info->shape[axis] >= 0;
        int64_t number =
            is_static ? 0 : symbol_number(workshop, info->symbols ? info->symbols[axis] : NULL);
        for (int probe = 0; probe < TSM_PROBES; probe++) {
            int64_t extent = probe_values[probe].extents[number % 2];
            if (probe == DISTINCT_PROBE) extent *= number + 1;
            extents[probe * info->rank + axis] = is_static ? info->shape[axis] : extent;
        }
    }
    for (int probe = 0; probe < TSM_PROBES; probe++) {
        tensor->samples[probe] =
            (tsm_sample){extents ? extents + probe * info->rank : info->shape, elements};
    }
    return extents;
}

/* ---- Lowering the node ---- */

static const void *answer(void *context, tsm_graph *graph, tsm_value value) {
    inference *self = context;
    self->is_staged = true;
    if (++self->answers > MOST_ANSWERS) {
        tsm_fail(graph, TSM_UNSUPPORTED, "too many shapes depend on values");
        return NULL;
    }
    void *elements = tsm_graph_array(graph, 1, tsm_bytes(value));
    for (int64_t i = 0; elements && i < value->count; i++) {
        tsm_store_integer(value->dtype, elements, i, probe_values[self->probe].answers[i > 0]);
    }
    return elements;
}

static tsm_value bind_sample(tsm_graph *graph, const tsm_tensor_info *info, int rank,
                             tsm_sample sample) {
    if (!sample.extents || tsm_checked_count(rank, sample.extents) < 0) {
        return tsm_fail(graph, TSM_UNSUPPORTED, "this probe has no value for \"%s\"", info->name);
    }
    if (!sample.elements) {
        tsm_shape shape = {rank};
        memcpy(shape.extents, sample.extents, (size_t)rank * sizeof(int64_t));
        return tsm_input(graph, info->dtype, &shape);
    }
    tsm_model_tensor *stored = TSM_GRAPH_NEW(graph, tsm_model_tensor, 1);
    if (!stored) return TSM_POISON;
    *stored = (tsm_model_tensor){info->name, info->dtype, rank, sample.extents, sample.elements};
    stored->bytes = (size_t)tsm_checked_count(rank, sample.extents) * tsm_dtype_size(info->dtype);
    return tsm_weight(graph, stored);
}

/* Numbers for all that is unknown about the inputs' shapes, to try when no probe fits. */
typedef struct {
    int rank;
    int64_t extent;
} guess;

static tsm_value bind_guess(tsm_graph *graph, const tsm_built_tensor *tensor, guess guessed) {
    const tsm_tensor_info *info = &tensor->info;
    int rank = info->rank < 0 ? guessed.rank : info->rank;
    int64_t *extents = TSM_GRAPH_NEW(graph, int64_t, rank);
    for (int axis = 0; extents && axis < rank; axis++) {
        bool is_known = info->rank >= 0 && info->shape[axis] >= 0;
        extents[axis] = is_known ? info->shape[axis] : guessed.extent;
    }
    const void *elements = tensor->elements_vary ? NULL : tensor->samples[0].elements;
    return bind_sample(graph, info, rank, (tsm_sample){extents, elements});
}

/* Lowers the node on the probe's samples or, if there is one, on a guess. */
static void run_probe(inference *self, int probe, const guess *guessed) {
    tsm_workshop *workshop = self->workshop;
    tsm_binding *bindings = TSM_NEW(&workshop->scratch, tsm_binding, self->uses.count);
    tsm_graph *graph = tsm_graph_create(&workshop->probes);
    if (!graph) tsm_abandon(workshop, TSM_OUT_OF_MEMORY, "out of memory");
    graph->stager = answer;
    graph->stager_context = self;
    self->probe = probe;
    self->answers = 0;
    for (int i = 0; i < self->uses.count; i++) {
        const tsm_built_tensor *use = self->uses.items[i];
        bindings[i].tensor = tsm_program_find(workshop->program, use->info.name);
        bindings[i].value =
            guessed ? bind_guess(graph, use, *guessed)
                    : bind_sample(graph, &use->info, use->info.rank, use->samples[probe]);
    }
    tsm_lowering *lowering =
        tsm_lowering_create(graph, workshop->program, bindings, self->uses.count);
    if (lowering) self->results[probe] = tsm_lower(lowering, self->wanted, self->output_count);
    self->graphs[probe] = graph;
    if (!tsm_failed(graph)) self->succeeded |= 1U << probe;
    /* A rule may have a table as long as an extent, which a large probe makes too long. */
    if (graph->error.status == TSM_OUT_OF_MEMORY && probe < SMALL_PROBES) {
        tsm_abandon(workshop, TSM_OUT_OF_MEMORY, "out of memory");
    }
}

/* A symbol often has to equal some static extent, as in a product with a weight. */
static void run_guesses(inference *self, bool has_ranks) {
    for (int rank = 0; !has_ranks && rank <= HIGHEST_GUESSED_RANK && !self->succeeded; rank++) {
        run_probe(self, 0, &(guess){rank, 1});
    }
    int guesses = 0;
    for (int i = 0; i < self->uses.count && guesses < MOST_GUESSES; i++) {
        const tsm_tensor_info *info = &self->uses.items[i]->info;
        for (int axis = 0; axis < info->rank && !self->succeeded; axis++, guesses++) {
            if (info->shape[axis] >= 0) run_probe(self, 0, &(guess){info->rank, info->shape[axis]});
        }
    }
}

/* ---- Weighing the results ---- */

/* Whether `bytes` at `offset` in the samples' extents, or their elements, differ among `probes`. */
static bool differs(const tsm_sample *samples, probe_set probes, bool in_elements, size_t offset,
                    size_t bytes) {
    const char *first = NULL;
    for (int probe = 0; probe < TSM_PROBES; probe++) {
        const char *data =
            in_elements ? samples[probe].elements : (const void *)samples[probe].extents;
        if (!has(probes, probe) || !data) continue;
        if (first && memcmp(first + offset, data + offset, bytes) != 0) return true;
        first = data;
    }
    return false;
}

static bool extent_differs(const tsm_sample *samples, probe_set probes, int axis) {
    return differs(samples, probes, false, (size_t)axis * sizeof(int64_t), sizeof(int64_t));
}

static bool element_differs(const tsm_sample *samples, probe_set probes, tsm_dtype dtype,
                            int64_t i) {
    return differs(samples, probes, true, (size_t)i * tsm_dtype_size(dtype), tsm_dtype_size(dtype));
}

/* Whether all that can vary in `tensor` did so among the probes that succeeded. */
static bool was_exercised(const tsm_built_tensor *tensor, probe_set probes) {
    const tsm_tensor_info *info = &tensor->info;
    for (int axis = 0; axis < info->rank; axis++) {
        if (info->shape[axis] < 0 && !extent_differs(tensor->samples, probes, axis)) return false;
    }
    int64_t count = tensor->elements_vary ? tsm_checked_count(info->rank, info->shape) : 0;
    for (int64_t i = 0; i < count; i++) {
        if (element_differs(tensor->samples, ~0U, info->dtype, i) &&
            !element_differs(tensor->samples, probes, info->dtype, i)) {
            return false;
        }
    }
    return true;
}

static bool varies(const inference *self) { return self->symbolic_inputs || self->elements_vary; }

static bool trusts_extents(const inference *self) {
    if (self->is_staged) return false;
    if (!varies(self)) return true;
    /* A body can compare an extent with any number, and a shape can divide one symbol by another.
     */
    if (self->has_bodies || (self->elements_vary && !has(self->succeeded, DISTINCT_PROBE))) {
        return false;
    }
    for (int i = 0; i < self->uses.count; i++) {
        if (!was_exercised(self->uses.items[i], self->succeeded)) return false;
    }
    return true;
}

/* Whether the static `extent` of an output's axis, counted from the end, can be believed. If the
 * symbols of two inputs never differed, it may be their difference, unless an input has it there.
 */
static bool trusts_extent(const inference *self, int from_end, int64_t extent) {
    /* An axis that is empty in every probe may have been cut past the end of them all. */
    if (extent == 0 && varies(self)) return false;
    if (self->symbolic_inputs < 2 || has(self->succeeded, DISTINCT_PROBE)) return true;
    for (int i = 0; i < self->uses.count; i++) {
        const tsm_tensor_info *info = &self->uses.items[i]->info;
        if (info->rank >= from_end && info->shape[info->rank - from_end] == extent) return true;
    }
    return false;
}

/* A rank follows from the inputs' ranks, unless a body or the length of a shape decides it. */
static bool trusts_ranks(const inference *self) {
    bool is_lone = (self->succeeded & (self->succeeded - 1)) == 0;
    for (int i = 0; i < self->uses.count; i++) {
        const tsm_tensor_info *info = &self->uses.items[i]->info;
        if (info->rank < 0) return false;
        if (is_lone && info->dtype == TSM_INT64 && info->rank == 1 && info->shape[0] < 0)
            return false;
    }
    return !(is_lone && self->has_bodies && varies(self));
}

/* Whether each element of the result is an extent or an element of an input, whichever the probe.
 * Anything else that agrees, such as `extent == 42`, may do so by chance. */
static bool only_moves_elements(const inference *self) {
    static const char *const movers[] = {"Concat", "Gather", "Identity", "Reshape",  "Shape",
                                         "Slice",  "Split",  "Squeeze",  "Unsqueeze"};
    const char *name = self->node->operator_name;
    for (int i = 1; i < self->uses.count; i++) {
        if (self->uses.items[i]->elements_vary && strcmp(name, "Concat") != 0) return false;
    }
    for (int i = 0; i < TSM_COUNT_OF(movers); i++) {
        if (strcmp(name, movers[i]) == 0) return true;
    }
    return false;
}

/* The elements of `x`, in the store, if they are known without real work; otherwise NULL. */
static const void *keep_elements(const inference *self, tsm_graph *graph, tsm_value x) {
    if (x->dtype == TSM_STRING) return NULL;  /* No shape depends on them. */
    if (tsm_is_packed(x->dtype)) return NULL; /* A stored tensor has another layout. */
    if (x->primitive == TSM_OP_WEIGHT) return x->weight->data;
    if (x->count > TSM_FOLD_LIMIT || tsm_unmoved(x)->primitive != TSM_OP_LITERAL) return NULL;
    const void *elements = tsm_read(graph, x);
    if (!elements) tsm_abandon(self->workshop, TSM_OUT_OF_MEMORY, "out of memory");
    return tsm_arena_copy(self->workshop->arena, elements, tsm_bytes(x));
}

/* For a tensor whose shape is static, and whose samples have no elements yet. */
static void conclude_elements(const inference *self, int index, tsm_built_tensor *tensor) {
    tsm_sample found[TSM_PROBES] = {0}, any = {0};
    int64_t count = tsm_checked_count(tensor->info.rank, tensor->info.shape), varying = 0;
    if (varies(self) && count > TSM_FOLD_LIMIT) return;
    for (int probe = 0; probe < TSM_PROBES; probe++) {
        if (!has(self->succeeded, probe)) continue;
        tsm_graph *graph = self->graphs[probe];
        any = (tsm_sample){tensor->info.shape,
                           keep_elements(self, graph, self->results[probe][index])};
        if (!any.elements) return;
        found[probe] = any;
    }
    for (int64_t i = 0; varies(self) && i < count; i++) {
        varying += element_differs(found, self->succeeded, tensor->info.dtype, i);
    }
    if (varies(self) && varying < count && !only_moves_elements(self)) return;
    tensor->elements_vary = varying > 0;
    for (int probe = 0; probe < TSM_PROBES; probe++) {
        tensor->samples[probe] = varying ? found[probe] : any;
    }
}

static void conclude(const inference *self, int index, tsm_built_tensor *tensor) {
    tsm_sample found[TSM_PROBES] = {0};
    tsm_value first = self->results[__builtin_ctz(self->succeeded)][index];
    bool has_rank = trusts_ranks(self), has_extents = trusts_extents(self);
    for (int probe = 0; probe < TSM_PROBES; probe++) {
        if (!has(self->succeeded, probe)) continue;
        tsm_value value = self->results[probe][index];
        if (tsm_as_container(value)) return; /* Only tensors are followed. */
        has_rank = has_rank && tsm_rank(value) == tsm_rank(first);
        found[probe].extents = value->shape->extents;
    }
    tensor->info.dtype = first->dtype;
    if (!has_rank) return;

    int rank = tensor->info.rank = tsm_rank(first);
    int64_t *shape = TSM_NEW(self->workshop->arena, int64_t, rank);
    for (int axis = 0; axis < rank; axis++) {
        int64_t extent = first->shape->extents[axis];
        bool agrees = has_extents && !extent_differs(found, self->succeeded, axis);
        shape[axis] = agrees && trusts_extent(self, rank - axis, extent) ? extent : -1;
    }
    tensor->info.shape = shape;

    /* Each unknown extent becomes a new symbol, but keeps the values it was really seen to take. */
    int64_t *extents = tsm_sample_info(self->workshop, tensor, NULL);
    if (has_extents && !extents) conclude_elements(self, index, tensor);
    for (int axis = 0; has_extents && extents && axis < rank; axis++) {
        if (!extent_differs(found, self->succeeded, axis)) continue;
        for (int probe = 0; probe < TSM_PROBES; probe++) {
            if (found[probe].extents) extents[probe * rank + axis] = found[probe].extents[axis];
        }
    }
}

/* ---- The node ---- */

/* Makes the program of a model that is this one node. That checks all but types and shapes. */
static void resolve_alone(inference *self, const tsm_model *context, tsm_built_tensors outputs) {
    tsm_workshop *workshop = self->workshop;
    tsm_model *model = TSM_NEW(&workshop->scratch, tsm_model, 1);
    model->opsets = context->opsets;
    model->functions = context->functions;
    TSM_APPEND(&workshop->scratch, &model->graph.nodes, *self->node);
    for (int i = 0; i < self->uses.count; i++) {
        TSM_APPEND(&workshop->scratch, &model->graph.inputs,
                   (tsm_model_value){self->uses.items[i]->info});
    }
    if (tsm_program_create(model, &workshop->arena->allocator, &workshop->program,
                           &workshop->error) != TSM_OK) {
        longjmp(workshop->escape, 1);
    }
    self->wanted = TSM_NEW(&workshop->scratch, int, outputs.count);
    for (int i = 0; i < outputs.count; i++) {
        self->wanted[i] = tsm_program_find(workshop->program, outputs.items[i]->info.name);
    }
}

void tsm_infer_node(tsm_workshop *workshop, const tsm_model_node *node, const tsm_model *context,
                    tsm_built_tensors uses, tsm_built_tensors outputs) {
    inference self = {workshop, node, uses, .output_count = outputs.count};
    resolve_alone(&self, context, outputs);
    for (int i = 0; i < context->functions.count; i++) {
        self.has_bodies |= strcmp(context->functions.items[i].name, node->operator_name) == 0;
    }
    for (int i = 0; i < node->attributes.count; i++) {
        self.has_bodies |= tsm_attribute_graph_count(&node->attributes.items[i]) > 0;
    }
    bool has_ranks = true;
    for (int i = 0; i < uses.count; i++) {
        const tsm_tensor_info *info = &uses.items[i]->info;
        if (!info->dtype) return;
        has_ranks &= info->rank >= 0;
        self.symbolic_inputs += tsm_checked_count(info->rank, info->shape) < 0;
        self.elements_vary |= uses.items[i]->elements_vary;
    }

    /* A body may compute constants as large as its extents, so it is spared the large probes. */
    int probes = !has_ranks ? 0 : self.has_bodies ? SMALL_PROBES : TSM_PROBES;
    for (int probe = 0; probe < probes; probe++) {
        run_probe(&self, probe, NULL);
        if (varies(&self) || self.is_staged) continue;
        if (self.succeeded) break;
        const tsm_error *failure = &self.graphs[probe]->error;
        tsm_abandon(workshop, failure->status, "%s", failure->message);
    }
    if (!self.succeeded && self.symbolic_inputs) {
        run_guesses(&self, has_ranks);
        self.is_staged = true; /* The numbers were as made up as a stage's. */
    }
    for (int i = 0; self.succeeded && i < outputs.count; i++) conclude(&self, i, outputs.items[i]);
}
