/* Appends the backward pass and the update to a model.
 *
 * A step must change nothing if a gradient is not finite. The planner sees to that for any plan, by
 * computing aside whatever would be overwritten before the last check. To spare those copies, every
 * update is made to depend on the check, whose result is a factor of 1 in the gradient's scale. */
#include "builder/training.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"

enum { OPSET = 21 };

typedef struct {
    tsm_editor *editor;
    tsm_arena *arena;
    tsm_training *training;
    const tsm_trainer_options *options;
    tsm_trained_weights weights;
    int temporaries;
} assembly;

/* ---- Nodes ---- */

static const char *join(const assembly *self, const char *first, const char *second) {
    return tsm_join_names(self->arena, first, second);
}

static const char *numbered(const assembly *self, const char *stem, int number) {
    char digits[16];
    snprintf(digits, sizeof digits, "_%d", number);
    return join(self, stem, digits);
}

static const char *temporary(assembly *self) { return numbered(self, "@t", self->temporaries++); }

/* The pointer holds until the next node is added. */
static tsm_model_node *add_node(assembly *self, const char *domain, const char *operator_name,
                                tsm_names inputs, tsm_names outputs) {
    tsm_model_nodes *nodes = &self->editor->model->graph.nodes;
    tsm_model_node node = tsm_make_node(self->editor, domain, operator_name, inputs, outputs);
    node.opset = *domain ? 1 : OPSET;
    TSM_APPEND(self->arena, nodes, node);
    return &nodes->items[nodes->count - 1];
}

static const char *binary(assembly *self, const char *operator_name, const char *a, const char *b) {
    const char *name = temporary(self);
    add_node(self, "", operator_name, TSM_NAMES(a, b), TSM_NAMES(name));
    return name;
}

static const char *cast_as(assembly *self, const char *name, const char *x, tsm_dtype dtype) {
    tsm_set_integer(self->editor, add_node(self, "", "Cast", TSM_NAMES(x), TSM_NAMES(name)), "to",
                    dtype);
    return name;
}

static const char *number(assembly *self, double value) {
    const char *name = temporary(self);
    tsm_edit_add_initializer(
        self->editor, tsm_make_tensor(self->arena, name, TSM_FLOAT64, TSM_SCALAR_SHAPE, &value));
    return name;
}

/* ---- Variables ---- */

/* The pointer holds until the next variable is added. */
static tsm_training_variable *add_variable(assembly *self, const char *name, tsm_dtype dtype,
                                           const tsm_shape *shape, tsm_state_role role) {
    tsm_training_variable variable = {{name, dtype, shape->rank}, .role = role, .master = -1};
    memcpy(variable.value.shape, shape->extents, sizeof shape->extents);
    TSM_APPEND(self->arena, &self->training->variables, variable);
    return &self->training->variables.items[self->training->variables.count - 1];
}

/* Its initializer has no elements, which no run misses, since the variable takes its place. */
static tsm_training_variable *add_fresh(assembly *self, const char *name, tsm_dtype dtype,
                                        const tsm_shape *shape, tsm_state_role role) {
    tsm_edit_add_initializer(self->editor, tsm_make_tensor(self->arena, name, dtype, shape, NULL));
    return add_variable(self, name, dtype, shape, role);
}

static tsm_training_variable *add_stored(assembly *self, const tsm_model_tensor *stored,
                                         tsm_state_role role) {
    tsm_shape shape = tsm_shape_of(stored->rank, stored->extents);
    tsm_training_variable *variable = add_variable(self, stored->name, stored->dtype, &shape, role);
    variable->stored = stored;
    return variable;
}

/* State in the weight's shape and working type. */
static tsm_training_variable *add_state(assembly *self, const tsm_model_tensor *weight,
                                        const char *role) {
    tsm_shape shape = tsm_shape_of(weight->rank, weight->extents);
    const char *name = join(self, join(self, weight->name, "@"), role);
    return add_fresh(self, name, tsm_working_dtype(weight->dtype), &shape, TSM_STATE_OPTIMIZER);
}

static void add_progress(assembly *self) {
    static const char *const names[TSM_PROGRESS_COUNT] = {
        "@loss", "@loss_scale", "@seed", "@steps", "@batches", "@accumulated", "@steady_steps"};
    for (int i = 0; i < TSM_PROGRESS_COUNT; i++) {
        tsm_dtype dtype = i < TSM_SEED ? TSM_FLOAT64 : i == TSM_SEED ? TSM_UINT64 : TSM_INT64;
        add_fresh(self, names[i], dtype, TSM_SCALAR_SHAPE, TSM_STATE_PROGRESS);
    }
    tsm_training_variable *loss = &self->training->variables.items[TSM_LOSS];
    loss->on_update = loss->on_accumulation = "@objective";
    loss->is_private = true;
}

static void add_settings(assembly *self, int index) {
    tsm_training_group *group = &self->training->groups[index];
    group->optimizer = self->options->optimizers[index];
    group->optimizer.weights = (tsm_patterns){0};
    for (int input = TSM_UPDATE_SETTINGS; input < TSM_UPDATE_SCALE; input++) {
        int *variable = &group->settings[input - TSM_UPDATE_SETTINGS];
        *variable = -1;
        if (!tsm_optimizer_uses(&group->optimizer, input)) continue;
        const char *name = numbered(self, join(self, "@", tsm_update_input_name(input)), index);
        if (input == TSM_UPDATE_WEIGHT_DECAY &&
            !(group->optimizer.variants & TSM_DECOUPLED_DECAY)) {
            tsm_add_optional_number(self->editor, group->decay_input = name, 0);
        } else {
            *variable = self->training->variables.count;
            add_fresh(self, name, TSM_FLOAT64, TSM_SCALAR_SHAPE, TSM_STATE_PROGRESS)->is_private =
                true;
        }
    }
}

static void add_statistic(assembly *self, tsm_variable statistic) {
    const tsm_model_graph *graph = &self->editor->model->base->graph;
    for (int i = 0; i < graph->initializers.count; i++) {
        const tsm_model_tensor *stored = &graph->initializers.items[i];
        if (strcmp(stored->name, statistic.name) != 0 || !tsm_dtype_is(stored->dtype, TSM_ORDERED))
            continue;
        tsm_training_variable *variable = add_stored(self, stored, TSM_STATE_STATISTIC);
        if (statistic.update) {
            variable->on_update = variable->on_accumulation = join(self, statistic.update, "");
        }
        return;
    }
    tsm_edit_fail(self->editor, TSM_INVALID_ARGUMENT,
                  "\"%s\" is no initializer of numbers, so it cannot be a variable",
                  statistic.name);
}

/* ---- The backward pass ---- */

static void require_tensor(const assembly *self, const char *role, const char *name) {
    if (*name && tsm_edit_has_name(self->editor, name)) return;
    const tsm_model_values *outputs = &self->editor->model->graph.outputs;
    tsm_error list = {0};
    for (int i = 0; i < outputs->count; i++) {
        tsm_report_more(&list, "%s\"%s\"", i ? ", " : "", outputs->items[i].info.name);
    }
    tsm_edit_fail(self->editor, TSM_INVALID_ARGUMENT,
                  "%s is \"%s\", but the model has no such tensor; its outputs are %s", role, name,
                  outputs->count ? list.message : "none");
}

/* Whatever the declaration leaves open is checked by the first step. */
static void check_loss(const assembly *self) {
    require_tensor(self, "the loss", self->options->loss);
    const tsm_model_values *outputs = &self->editor->model->graph.outputs;
    for (int i = 0; i < outputs->count; i++) {
        const tsm_tensor_info *info = &outputs->items[i].info;
        if (strcmp(info->name, self->options->loss) != 0 || info->rank > TSM_MAX_RANK) continue;
        bool is_wrong = info->dtype && !tsm_dtype_is(info->dtype, TSM_FLOAT);
        for (int axis = 0; axis < info->rank; axis++) is_wrong |= info->shape[axis] > 1;
        if (!is_wrong) continue;
        tsm_edit_fail(self->editor, TSM_INVALID_ARGUMENT, TSM_NO_SCALAR_LOSS,
                      tsm_format_type(info->dtype, info->rank, info->shape).text);
    }
}

static bool is_narrow(const tsm_model_tensor *weight) {
    return tsm_working_dtype(weight->dtype) != weight->dtype;
}

/* Makes each 16-bit weight the rounding of its master, so that its gradient is never rounded. */
static void round_masters(assembly *self) {
    tsm_table narrow = {0};
    for (int i = 0; i < self->weights.count; i++) {
        const tsm_model_tensor *stored = self->weights.items[i].stored;
        if (!is_narrow(stored)) continue;
        tsm_set_named(&narrow, self->arena, stored->name, stored);
        cast_as(self, stored->name, join(self, stored->name, "@master"), stored->dtype);
    }
    tsm_model_graph *graph = &self->editor->model->graph, kept = {0};
    for (int i = 0; i < graph->initializers.count; i++) {
        tsm_model_tensor stored = graph->initializers.items[i];
        if (tsm_find_named(&narrow, stored.name)) stored.name = join(self, stored.name, "@rounded");
        TSM_APPEND(self->arena, &kept.initializers, stored);
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        if (tsm_find_named(&narrow, graph->inputs.items[i].info.name)) continue;
        TSM_APPEND(self->arena, &kept.inputs, graph->inputs.items[i]);
    }
    graph->initializers = kept.initializers;
    graph->inputs = kept.inputs;
}

/* Returns the gradients' names. The weights' come first. */
static tsm_names add_gradients(assembly *self, const char *seed) {
    const tsm_trainer_options *options = self->options;
    add_node(self, "ai.tensmith", "Objective", TSM_NAMES(join(self, options->loss, "")),
             TSM_NAMES("@objective"));
    tsm_names inputs = {0}, gradients = {0};
    tsm_table listed = {0};
    TSM_APPEND(self->arena, &inputs, "@objective");
    TSM_APPEND(self->arena, &inputs, seed);
    size_t weight_count = (size_t)self->weights.count;
    for (size_t i = 0; i < weight_count + options->gradient_count; i++) {
        const tsm_model_tensor *weight = i < weight_count ? self->weights.items[i].stored : NULL;
        const char *name =
            weight ? weight->name : join(self, options->gradients[i - weight_count], "");
        if (tsm_find_named(&listed, name)) continue;
        require_tensor(self, "one of the gradients", name);
        tsm_set_named(&listed, self->arena, name, name);
        TSM_APPEND(self->arena, &inputs,
                   weight && is_narrow(weight) ? join(self, name, "@master") : name);
        TSM_APPEND(self->arena, &gradients, join(self, name, "@gradient"));
    }
    tsm_model_node *node = add_node(self, "ai.tensmith", "Gradient", inputs, gradients);
    if (options->recompute) tsm_set_integer(self->editor, node, "recompute", 1);
    return gradients;
}

/* Checks `loss` and the weights' `gradients`. Returns the name of the 1 that says so, and then, if
 * `measures`, that of each clipping group's norm. */
static tsm_names inspect(assembly *self, const char *loss, const char *const *gradients,
                         bool measures) {
    int count = 1 + self->weights.count;
    const char **inputs = TSM_NEW(self->arena, const char *, count);
    int64_t *groups = TSM_NEW(self->arena, int64_t, count);
    tsm_span *labels = TSM_NEW(self->arena, tsm_span, count);
    inputs[0] = loss;
    groups[0] = -1;
    labels[0].data = "the loss";
    for (int i = 1; i < count; i++) {
        const tsm_trained_weight *weight = &self->weights.items[i - 1];
        inputs[i] = gradients[i - 1];
        groups[i] = measures ? weight->clipping : -1;
        const char *lead = groups[i] < 0 ? "the gradient of \"" : "the norm of the gradient of \"";
        labels[i].data = join(self, join(self, lead, weight->stored->name), "\"");
    }
    for (int i = 0; i < count; i++) labels[i].size = strlen(labels[i].data);
    tsm_names outputs = {0};
    for (size_t i = 0; i <= (measures ? self->options->clipping_count : 0); i++) {
        TSM_APPEND(self->arena, &outputs, temporary(self));
    }
    tsm_model_node *node =
        add_node(self, "ai.tensmith", "Inspect", (tsm_names){inputs, count}, outputs);
    TSM_APPEND(self->arena, &node->attributes,
               (tsm_model_attribute){"groups", "", TSM_KIND_INTEGERS, count, .integers = groups});
    TSM_APPEND(self->arena, &node->attributes,
               (tsm_model_attribute){"labels", "", TSM_KIND_STRINGS, count, .strings = labels});
    if (self->training->rank_count > 1 && !measures)
        tsm_set_integer(self->editor, node, "terms", self->training->rank_count);
    return outputs;
}

static const char *add_scaled(assembly *self, const tsm_tensor *total, const char *gradient,
                              const char *scale) {
    gradient = binary(self, "Mul", gradient, cast_as(self, temporary(self), scale, total->dtype));
    return binary(self, "Add", total->name, gradient);
}

/* Replaces each gradient by the total since the last update. An accumulator has the loss scale
 * divided out, so that the scale may change between batches. */
static void accumulate(assembly *self, const char **gradients, const char *unscale) {
    const char *checked = inspect(self, "@objective", gradients, false).items[0];
    checked = binary(self, "Mul", unscale, checked);
    for (int i = 0; i < self->weights.count; i++) {
        tsm_training_variable *total =
            add_state(self, self->weights.items[i].stored, "accumulator");
        total->is_accumulator = true;
        total->on_accumulation = add_scaled(self, &total->value, gradients[i], checked);
        gradients[i] = add_scaled(self, &total->value, gradients[i], unscale);
    }
}

/* ---- Several ranks ---- */

/* An input of the second run. Its default is there so that the first can do without. */
static const char *add_late_input(assembly *self, const char *name, tsm_dtype dtype) {
    tsm_editor *editor = self->editor;
    TSM_APPEND(self->arena, &editor->model->graph.inputs,
               (tsm_model_value){{name, dtype, .rank = -1}});
    tsm_edit_add_initializer(
        editor, tsm_make_tensor(self->arena, name, dtype, TSM_SCALAR_SHAPE, &(int64_t){0}));
    return name;
}

static tsm_summand make_summand(assembly *self, const char *name, tsm_tensor like) {
    like.name = add_late_input(self, temporary(self), like.dtype);
    return (tsm_summand){name, like};
}

/* Returns the name of the gradient's sum over the ranks. */
static const char *sum_gradient(assembly *self, const tsm_trained_weight *weight,
                                const char *gradient) {
    enum { SMALLEST_TABLE = 1 << 16 };
    const tsm_model_tensor *stored = weight->stored;
    tsm_tensor like = {NULL, tsm_working_dtype(stored->dtype), stored->rank};
    for (int axis = 0; axis < like.rank; axis++) like.shape[axis] = stored->extents[axis];
    tsm_summand summand = make_summand(self, gradient, like);
    if (!weight->is_only_looked_up || self->options->accumulation_steps > 1 || like.rank != 2 ||
        like.dtype != TSM_FLOAT32 || like.shape[0] * like.shape[1] < SMALLEST_TABLE) {
        TSM_APPEND(self->arena, &self->training->dense, summand);
        return summand.sum.name;
    }
    summand.name = temporary(self);
    summand.indices = temporary(self);
    summand.slots = add_late_input(self, temporary(self), TSM_INT64);
    TSM_APPEND(self->arena, &self->training->tables, summand);
    const char *whole = temporary(self);
    add_node(self, "ai.tensmith", "PackRows", TSM_NAMES(gradient),
             TSM_NAMES(summand.name, summand.indices));
    add_node(self, "ai.tensmith", "UnpackRows", TSM_NAMES(summand.sum.name, summand.slots),
             TSM_NAMES(whole));
    return whole;
}

static int by_latest_use(const void *a, const void *b) {
    const tsm_trained_weight *x = *(const tsm_trained_weight *const *)a;
    const tsm_trained_weight *y = *(const tsm_trained_weight *const *)b;
    return x->first_use != y->first_use ? y->first_use - x->first_use : (x > y) - (x < y);
}

/* The mean is taken in float64, so a value that all ranks agree on comes back as it was. */
static void average_update(assembly *self, tsm_training_variable *variable) {
    tsm_tensor like = variable->value;
    like.dtype = TSM_FLOAT64;
    const char *own = cast_as(self, temporary(self), variable->on_update, like.dtype);
    tsm_summand summand = make_summand(self, binary(self, "Mul", own, "@share"), like);
    TSM_APPEND(self->arena, &self->training->dense, summand);
    const char *mean =
        binary(self, "Div", summand.sum.name, number(self, self->training->rank_count));
    if (!tsm_dtype_is(variable->value.dtype, TSM_FLOAT)) {
        const char *rounded = temporary(self);
        add_node(self, "", "Round", TSM_NAMES(mean), TSM_NAMES(rounded));
        mean = rounded;
    }
    variable->on_update = variable->on_accumulation =
        cast_as(self, temporary(self), mean, variable->value.dtype);
}

/* Replaces each gradient by its sum over the ranks. A batch that only accumulates sends none, and
 * its second run keeps what the first gave. */
static void sum_over_ranks(assembly *self, const char **gradients) {
    int count = self->weights.count;
    cast_as(self, "@checked", inspect(self, "@objective", gradients, false).items[0], TSM_FLOAT64);
    const tsm_trained_weight **order = TSM_NEW(self->arena, const tsm_trained_weight *, count);
    for (int i = 0; i < count; i++) order[i] = &self->weights.items[i];
    qsort((void *)order, (size_t)count, sizeof(void *), by_latest_use);
    for (int i = 0; i < count; i++) {
        const char **gradient = &gradients[order[i] - self->weights.items];
        *gradient = sum_gradient(self, order[i], *gradient);
    }
    self->training->gradient_count = self->training->dense.count;
    for (int i = 0; i < self->training->variables.count; i++) {
        tsm_training_variable *variable = &self->training->variables.items[i];
        if (variable->is_accumulator) variable->on_accumulation = *gradients++;
        if (variable->on_update) average_update(self, variable);
    }
}

/* ---- The update ---- */

/* The scale of the gradients that are not clipped, and then of those in each clipping group. */
static tsm_names find_scales(assembly *self, const char *const *gradients, const char *scale) {
    tsm_names results = {0}, scales = {0};
    bool is_checked = self->training->rank_count > 1; /* By each rank, in the first run. */
    if (!is_checked || self->options->clipping_count) {
        results = inspect(self, is_checked ? scale : "@objective", gradients, true);
        scale = binary(self, "Mul", scale, results.items[0]);
    }
    TSM_APPEND(self->arena, &scales, scale);
    for (int i = 1; i < results.count; i++) {
        const char *limit = number(self, self->options->clippings[i - 1].max_norm);
        const char *norm = binary(self, "Mul", results.items[i], scale);
        const char *shrinkage = binary(self, "Div", limit, binary(self, "Max", norm, limit));
        TSM_APPEND(self->arena, &scales, binary(self, "Mul", scale, shrinkage));
    }
    return scales;
}

static const char *update_by_name(assembly *self, tsm_training_variable *variable) {
    variable->on_update = join(self, variable->value.name, "@updated");
    return variable->value.name;
}

static void add_weight(assembly *self, const tsm_trained_weight *weight, const char *gradient,
                       const char *scale) {
    const tsm_model_tensor *stored = weight->stored;
    const tsm_training_group *group = &self->training->groups[weight->optimizer];
    tsm_training_variable *variable = add_stored(self, stored, TSM_STATE_WEIGHT);
    const char *inputs[TSM_UPDATE_INPUTS] = {
        update_by_name(self, variable), gradient,
        "@steps", [TSM_UPDATE_WEIGHT_DECAY] = group->decay_input, [TSM_UPDATE_SCALE] = scale};
    if (is_narrow(stored)) {
        variable->alias = join(self, stored->name, "@rounded");
        variable->master = self->training->variables.count;
        inputs[TSM_UPDATE_WEIGHT] = update_by_name(self, add_state(self, stored, "master"));
    }
    for (int i = TSM_UPDATE_VELOCITY; i < TSM_UPDATE_SETTINGS; i++) {
        if (!tsm_optimizer_uses(&group->optimizer, i)) continue;
        inputs[i] = update_by_name(self, add_state(self, stored, tsm_update_input_name(i)));
    }
    for (int i = 0; i < TSM_SETTING_COUNT; i++) {
        if (group->settings[i] < 0) continue;
        inputs[TSM_UPDATE_SETTINGS + i] =
            self->training->variables.items[group->settings[i]].value.name;
    }
    tsm_add_update(self->editor, &group->optimizer, inputs);
    if (!is_narrow(stored)) return;
    const char *master = join(self, inputs[TSM_UPDATE_WEIGHT], "@updated");
    cast_as(self, join(self, stored->name, "@updated"), master, stored->dtype);
}

void tsm_add_training(tsm_editor *editor, void *training) {
    assembly self = {editor, editor->arena, training};
    const tsm_trainer_options *options = self.options = self.training->options;
    tsm_statistics_list statistics = self.training->statistics;
    check_loss(&self);
    self.weights = tsm_choose_weights(editor, options, statistics);
    add_progress(&self);
    self.training->groups = TSM_NEW(self.arena, tsm_training_group, options->optimizer_count);
    for (size_t i = 0; i < options->optimizer_count; i++) add_settings(&self, (int)i);
    for (int i = 0; i < statistics.count; i++) add_statistic(&self, statistics.items[i]);

    round_masters(&self);
    int rank_count = self.training->rank_count;
    const char *seed = "@loss_scale";
    if (rank_count > 1) {
        tsm_add_optional_number(editor, "@share", 1);
        seed = binary(&self, "Mul", seed, "@share");
    }
    const char **gradients = add_gradients(&self, seed).items;
    const char *scale = binary(&self, "Div", number(&self, 1), "@loss_scale");
    if (options->accumulation_steps > 1) {
        accumulate(&self, gradients, scale);
        scale = number(&self, options->sums_gradients ? 1 : 1.0 / options->accumulation_steps);
    }
    if (rank_count > 1) {
        sum_over_ranks(&self, gradients);
        scale = binary(&self, "Div", scale, number(&self, rank_count));
    }
    tsm_names scales = find_scales(&self, gradients, scale);
    for (int i = 0; i < self.weights.count; i++) {
        const tsm_trained_weight *weight = &self.weights.items[i];
        add_weight(&self, weight, gradients[i], scales.items[1 + weight->clipping]);
    }
}
