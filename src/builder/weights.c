/* Chooses the initializers to train. That happens before any shape is known, so it goes by names: a
 * weight is one from which a chain of nodes leads to the loss, through inputs that have gradients.
 * A zero gradient would not be harmless, since weight decay would wear away a Resize's scales. */
#include <fnmatch.h>
#include <string.h>

#include "base/dtype.h"
#include "builder/training.h"

/* The operators that take floats, and have no gradient from input `first` on, except for
 * input `spared`. */
static const struct {
    const char *operators;
    int first, spared;
} dead_ends[] = {
    {" Shape Size StopGradient ArgMax ArgMin Hardmax NonZero NonMaxSuppression EyeLike ", 0},
    {" Equal Greater GreaterOrEqual Less LessOrEqual IsInf IsNaN Range ", 0},
    {" Bernoulli Multinomial RandomNormalLike RandomUniformLike OneHot ", 0},
    {" QuantizeLinear DynamicQuantizeLinear ", 0},
    {" CastLike Dropout Resize Upsample RoiAlign MaxRoiPool ", 1},
    {" NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss ", 1},
    {" BatchNormalization ", 3},
    {" MatMulNBits ", 1, .spared = 5},
};

typedef struct {
    tsm_editor *editor;
    tsm_table **functions; /* For each, the names in it that reach an output; or NULL. */
} search;

static bool has_gradient(const tsm_model_node *node, int input) {
    if (strcmp(node->operator_name, "Cast") == 0) {
        int64_t to = tsm_integer_attribute(node, "to", TSM_FLOAT32);
        if (!tsm_dtype_is((tsm_dtype)tsm_clamp(to, 0, UINT8_MAX), TSM_FLOAT)) return false;
    }
    for (int i = 0; i < TSM_COUNT_OF(dead_ends); i++) {
        if (!tsm_is_listed(dead_ends[i].operators, node->operator_name)) continue;
        return input < dead_ends[i].first || (input && input == dead_ends[i].spared);
    }
    return true;
}

static void mark(const search *self, tsm_table *reached, const char *name) {
    if (*name) tsm_set_named(reached, self->editor->arena, name, name);
}

static void mark_sources(const search *self, tsm_table *reached, tsm_model_nodes nodes);

static const tsm_table *search_function(const search *self, int index) {
    if (self->functions[index]) return self->functions[index];
    const tsm_model_function *function = &self->editor->model->functions.items[index];
    tsm_table *reached = self->functions[index] = TSM_NEW(self->editor->arena, tsm_table, 1);
    for (int i = 0; i < function->outputs.count; i++)
        mark(self, reached, function->outputs.items[i]);
    mark_sources(self, reached, function->nodes);
    return reached;
}

static bool mark_arguments(const search *self, tsm_table *reached, const tsm_model_node *call) {
    int index = tsm_find_function(self->editor->model, call);
    if (index < 0) return false;
    tsm_names inputs = self->editor->model->functions.items[index].inputs;
    const tsm_table *inside = search_function(self, index);
    for (int i = 0; i < inputs.count; i++) {
        if (tsm_find_named(inside, inputs.items[i]))
            mark(self, reached, tsm_name_at(call->inputs, i));
    }
    return true;
}

/* All of a body's outputs count, since a loop may feed any of them back. */
static void mark_uses(const search *self, tsm_table *reached, const tsm_model_node *node) {
    if (!mark_arguments(self, reached, node)) {
        for (int i = 0; i < node->inputs.count; i++) {
            if (has_gradient(node, i)) mark(self, reached, node->inputs.items[i]);
        }
    }
    for (int i = 0; i < node->attributes.count; i++) {
        const tsm_model_attribute *attribute = &node->attributes.items[i];
        for (int j = 0; tsm_names_tensors(node, attribute) && j < attribute->count; j++) {
            mark(self, reached, attribute->strings[j].data);
        }
        for (int j = 0; j < tsm_attribute_graph_count(attribute); j++) {
            const tsm_model_graph *body = &attribute->graphs[j];
            for (int k = 0; k < body->outputs.count; k++) {
                mark(self, reached, body->outputs.items[k].info.name);
            }
            mark_sources(self, reached, body->nodes);
        }
    }
}

/* One sweep finds all, if the nodes are in order. */
static void mark_sources(const search *self, tsm_table *reached, tsm_model_nodes nodes) {
    bool *is_done = TSM_NEW(self->editor->arena, bool, nodes.count);
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        for (int i = nodes.count - 1; i >= 0; i--) {
            const tsm_model_node *node = &nodes.items[i];
            for (int j = 0; j < node->outputs.count && !is_done[i]; j++) {
                if (!tsm_find_named(reached, node->outputs.items[j])) continue;
                is_done[i] = has_grown = true;
                mark_uses(self, reached, node);
            }
        }
    }
}

/* ---- Patterns ---- */

typedef struct {
    const tsm_model_tensor *stored;
    const char *obstacle; /* Why it cannot be trained, or NULL. */
    bool is_chosen;
    int groups[2]; /* Its optimizer and its clipping, or -1. */
} candidate;

enum { OPTIMIZER, CLIPPING };

typedef struct {
    tsm_editor *editor;
    candidate *candidates;
    int count;
    tsm_table by_name;
} choice;

static bool is_default(const candidate *one) { return !one->obstacle && one->stored->rank > 0; }

/* A name is never read as a pattern, since it may hold brackets. */
static bool matches(const choice *self, const char *pattern, const candidate *one) {
    const candidate *named = tsm_find_named(&self->by_name, pattern);
    return named ? named == one : fnmatch(pattern, one->stored->name, FNM_NOESCAPE) == 0;
}

static _Noreturn void refuse_pattern(const choice *self, const char *role, const char *pattern,
                                     bool lists_chosen) {
    enum { MOST_LISTED = 12 };
    tsm_error list = {0};
    int count = 0;
    for (int i = 0; i < self->count; i++) {
        const candidate *one = &self->candidates[i];
        if (!(lists_chosen ? one->is_chosen : is_default(one)) || ++count > MOST_LISTED) continue;
        tsm_report_more(&list, "%s\"%s\"", count > 1 ? ", " : "", one->stored->name);
    }
    if (count > MOST_LISTED) tsm_report_more(&list, " and %d more", count - MOST_LISTED);
    tsm_edit_fail(self->editor, TSM_INVALID_ARGUMENT,
                  "%s has \"%s\", which matches no weight that %s; those are %s", role, pattern,
                  lists_chosen ? "is trained" : "can be trained", count ? list.message : "none");
}

static void choose(const choice *self, const char *pattern) {
    candidate *named = tsm_find_named(&self->by_name, pattern);
    if (named && named->obstacle) {
        tsm_edit_fail(self->editor, TSM_INVALID_ARGUMENT, "\"%s\" cannot be trained: %s", pattern,
                      named->obstacle);
    }
    if (named) named->is_chosen = true;
    bool has_matched = named || strcmp(pattern, "*") == 0;
    for (int i = 0; i < self->count && !named; i++) {
        candidate *one = &self->candidates[i];
        if (is_default(one) && matches(self, pattern, one)) one->is_chosen = has_matched = true;
    }
    if (!has_matched) refuse_pattern(self, "trainable", pattern, false);
}

static void freeze(const choice *self, const char *pattern) {
    bool has_matched = false;
    for (int i = 0; i < self->count; i++) {
        if (!matches(self, pattern, &self->candidates[i])) continue;
        self->candidates[i].is_chosen = false;
        has_matched = true;
    }
    if (!has_matched) refuse_pattern(self, "frozen", pattern, false);
}

static void assign(const choice *self, int kind, int group, const char *pattern) {
    const char *role = kind == OPTIMIZER ? "an optimizer's group" : "a clipping group";
    bool has_matched = false;
    for (int i = 0; i < self->count; i++) {
        candidate *one = &self->candidates[i];
        if (!one->is_chosen || !matches(self, pattern, one)) continue;
        if (one->groups[kind] >= 0 && one->groups[kind] != group) {
            tsm_edit_fail(self->editor, TSM_INVALID_ARGUMENT,
                          "%s has \"%s\", but \"%s\" is already in another", role, pattern,
                          one->stored->name);
        }
        one->groups[kind] = group;
        has_matched = true;
    }
    if (!has_matched) refuse_pattern(self, role, pattern, true);
}

static void form_groups(const choice *self, const tsm_trainer_options *options, int kind) {
    int count = (int)(kind == OPTIMIZER ? options->optimizer_count : options->clipping_count);
    int rest = -1;
    for (int i = 0; i < count; i++) {
        tsm_patterns patterns =
            kind == OPTIMIZER ? options->optimizers[i].weights : options->clippings[i].weights;
        for (size_t j = 0; j < patterns.count; j++) assign(self, kind, i, patterns.items[j]);
        if (patterns.count) continue;
        if (rest >= 0) {
            tsm_edit_fail(self->editor, TSM_INVALID_ARGUMENT,
                          "groups %d and %d both name no weights, but only one can have the rest",
                          rest, i);
        }
        rest = i;
    }
    for (int i = 0; i < self->count; i++) {
        if (self->candidates[i].groups[kind] < 0) self->candidates[i].groups[kind] = rest;
    }
}

static choice list_candidates(tsm_editor *editor, const char *loss,
                              tsm_statistics_list statistics) {
    const tsm_model *model = editor->model->base;
    search finder = {editor, TSM_NEW(editor->arena, tsm_table *, model->functions.count)};
    tsm_table reached = {0};
    mark(&finder, &reached, loss);
    mark_sources(&finder, &reached, model->graph.nodes);
    int count = model->graph.initializers.count;
    choice self = {editor, TSM_NEW(editor->arena, candidate, count), count};
    for (int i = 0; i < count; i++) {
        const tsm_model_tensor *stored = &model->graph.initializers.items[i];
        const char *obstacle = !tsm_dtype_is(stored->dtype, TSM_FLOAT) ? "it is no float"
                               : !tsm_find_named(&reached, stored->name)
                                   ? "no gradient of the loss reaches it"
                                   : NULL;
        self.candidates[i] = (candidate){stored, obstacle, .groups = {-1, -1}};
        tsm_set_named(&self.by_name, editor->arena, stored->name, &self.candidates[i]);
    }
    for (int i = 0; i < statistics.count; i++) {
        candidate *one = tsm_find_named(&self.by_name, statistics.items[i].name);
        if (one) one->obstacle = "it is a statistic";
    }
    return self;
}

/* ---- Uses ---- */

typedef struct {
    tsm_table by_name;
    int nodes_seen;
} survey;

static void note_uses(void *context, const tsm_model_node *node) {
    survey *self = context;
    self->nodes_seen++;
    bool is_lookup = !*node->domain && strcmp(node->operator_name, "Gather") == 0 &&
                     tsm_integer_attribute(node, "axis", 0) == 0;
    for (int i = 0; i < node->inputs.count; i++) {
        tsm_trained_weight *weight = tsm_find_named(&self->by_name, node->inputs.items[i]);
        if (!weight || !has_gradient(node, i)) continue;
        weight->is_only_looked_up = is_lookup && (weight->is_only_looked_up || !weight->first_use);
        if (!weight->first_use) weight->first_use = self->nodes_seen;
    }
}

static void find_uses(tsm_editor *editor, tsm_trained_weights weights) {
    survey self = {0};
    for (int i = 0; i < weights.count; i++) {
        tsm_set_named(&self.by_name, editor->arena, weights.items[i].stored->name,
                      &weights.items[i]);
    }
    tsm_visit_nodes(editor->model->base->graph.nodes, note_uses, &self);
}

tsm_trained_weights tsm_choose_weights(tsm_editor *editor, const tsm_trainer_options *options,
                                       tsm_statistics_list statistics) {
    choice self = list_candidates(editor, options->loss, statistics);
    if (!options->trainable.count) choose(&self, "*");
    for (size_t i = 0; i < options->trainable.count; i++)
        choose(&self, options->trainable.items[i]);
    for (size_t i = 0; i < options->frozen.count; i++) freeze(&self, options->frozen.items[i]);
    form_groups(&self, options, OPTIMIZER);
    form_groups(&self, options, CLIPPING);
    tsm_trained_weights weights = {0};
    for (int i = 0; i < self.count; i++) {
        const candidate *one = &self.candidates[i];
        if (!one->is_chosen || one->groups[OPTIMIZER] < 0) continue;
        TSM_APPEND(
            editor->arena, &weights,
            (tsm_trained_weight){one->stored, one->groups[OPTIMIZER], one->groups[CLIPPING]});
    }
    if (!weights.count) {
        tsm_edit_fail(editor, TSM_INVALID_ARGUMENT,
                      "there is nothing to train: the loss \"%s\" varies with no float initializer "
                      "that is not frozen or a scalar, and a Constant node is never trained",
                      options->loss);
    }
    find_uses(editor, weights);
    return weights;
}
