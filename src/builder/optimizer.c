/* An optimizer's defaults and limits, and the fragment of a model that it stands for. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "base/growable.h"
#include "builder/training.h"

#define BELOW_ONE (1 - DBL_EPSILON / 2)
#define SETTING(field, most) \
    { #field, offsetof(tsm_optimizer, field), most }

/* By Update's input. No setting is negative. */
static const struct {
    const char *name;
    size_t offset;
    double most;
} inputs[TSM_UPDATE_SCALE] = {
    {"weight"},
    {"gradient"},
    {"steps"},
    {"velocity"},
    {"mean"},
    {"squares"},
    {"extra"},
    SETTING(learning_rate, FLT_MAX),
    SETTING(weight_decay, FLT_MAX),
    SETTING(momentum, FLT_MAX),
    SETTING(dampening, FLT_MAX),
    SETTING(beta1, BELOW_ONE),
    SETTING(beta2, 1),
    SETTING(epsilon, FLT_MAX),
    SETTING(max_weight_norm, INFINITY),
    SETTING(rate_decay, FLT_MAX),
    SETTING(initial_squares, FLT_MAX),
};

enum {
    COMMON_VARIANTS = TSM_DECOUPLED_DECAY | TSM_NESTEROV | TSM_MAXIMIZE,
    ADAM_VARIANTS = TSM_AMSGRAD | TSM_NO_BIAS_CORRECTION
};

#define ADAM_DEFAULTS .learning_rate = 1e-3, .beta1 = 0.9, .beta2 = 0.999

static const struct {
    const char *name;
    unsigned variants; /* That it has, besides the common ones. */
    tsm_optimizer defaults;
} algorithms[] = {
    [TSM_SGD] = {"sgd", 0, {.learning_rate = 1e-3}},
    [TSM_ADAM] = {"adam", ADAM_VARIANTS, {ADAM_DEFAULTS, .epsilon = 1e-8}},
    [TSM_ADAMW] =
        {"adamw",
         ADAM_VARIANTS,
         {.variants = TSM_DECOUPLED_DECAY, .weight_decay = 0.01, ADAM_DEFAULTS, .epsilon = 1e-8}},
    [TSM_ADAMAX] = {"adamax",
                    TSM_NO_BIAS_CORRECTION,
                    {.learning_rate = 2e-3, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8}},
    [TSM_LAMB] = {"lamb",
                  ADAM_VARIANTS,
                  {.variants = TSM_DECOUPLED_DECAY,
                   .weight_decay = 0.01,
                   ADAM_DEFAULTS,
                   .epsilon = 1e-6,
                   .max_weight_norm = INFINITY}},
    [TSM_ADAGRAD] = {"adagrad", 0, {.learning_rate = 1e-2, .epsilon = 1e-10}},
    [TSM_RMSPROP] = {"rmsprop",
                     TSM_CENTERED,
                     {.learning_rate = 1e-2, .beta2 = 0.99, .epsilon = 1e-8}},
    [TSM_ADADELTA] = {"adadelta", 0, {.learning_rate = 1, .beta2 = 0.9, .epsilon = 1e-6}},
};

static bool is_algorithm(tsm_algorithm algorithm) {
    return (unsigned)algorithm < TSM_COUNT_OF(algorithms);
}

void tsm_optimizer_defaults(tsm_optimizer *optimizer, tsm_algorithm algorithm) {
    if (!optimizer) return;
    tsm_optimizer defaults = algorithms[is_algorithm(algorithm) ? algorithm : TSM_SGD].defaults;
    defaults.size = sizeof defaults;
    defaults.algorithm = algorithm;
    tsm_write_growable(optimizer, &defaults);
}

const char *tsm_update_input_name(int input) { return inputs[input].name; }

double tsm_optimizer_setting(const tsm_optimizer *optimizer, int input) {
    return *(const double *)((const char *)optimizer + inputs[input].offset);
}

bool tsm_optimizer_uses(const tsm_optimizer *optimizer, int input) {
    tsm_algorithm algorithm = optimizer->algorithm;
    bool needs = tsm_update_needs(algorithm, input);
    switch (input) {
    case TSM_UPDATE_VELOCITY:
    case TSM_UPDATE_MOMENTUM:
    case TSM_UPDATE_DAMPENING: return optimizer->momentum != 0;
    case TSM_UPDATE_MEAN: return needs || optimizer->variants & TSM_CENTERED;
    case TSM_UPDATE_SQUARES: return needs;
    case TSM_UPDATE_EXTRA: return needs || optimizer->variants & TSM_AMSGRAD;
    case TSM_UPDATE_BETA1: return tsm_update_needs(algorithm, TSM_UPDATE_MEAN);
    case TSM_UPDATE_BETA2: return algorithm != TSM_SGD && algorithm != TSM_ADAGRAD;
    case TSM_UPDATE_EPSILON: return algorithm != TSM_SGD;
    case TSM_UPDATE_MAX_WEIGHT_NORM: return algorithm == TSM_LAMB;
    case TSM_UPDATE_RATE_DECAY:
    case TSM_UPDATE_INITIAL_SQUARES: return algorithm == TSM_ADAGRAD;
    default: return true;
    }
}

static tsm_status check_settings(const tsm_optimizer *optimizer, tsm_error *error) {
    for (int input = TSM_UPDATE_SETTINGS; input < TSM_UPDATE_SCALE; input++) {
        double value = tsm_optimizer_setting(optimizer, input), most = inputs[input].most;
        /* The bias correction divides by its distance from 1. */
        if (input == TSM_UPDATE_BETA2 && tsm_optimizer_uses(optimizer, TSM_UPDATE_BETA1))
            most = BELOW_ONE;
        if (!tsm_optimizer_uses(optimizer, input) || (value >= 0 && value <= most)) continue;
        return tsm_report(error, TSM_INVALID_ARGUMENT, "%s is %g; it must be at least 0%s",
                          inputs[input].name, value,
                          most < 1          ? " and below 1"
                          : most == 1       ? " and at most 1"
                          : most < INFINITY ? " and finite"
                                            : "");
    }
    if (optimizer->variants & TSM_NESTEROV &&
        (optimizer->momentum == 0 || optimizer->dampening != 0)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "Nesterov's method needs a momentum above 0, and no dampening");
    }
    return TSM_OK;
}

tsm_status tsm_read_optimizer(const tsm_optimizer *given, tsm_optimizer *optimizer,
                              tsm_error *error) {
    *optimizer = (tsm_optimizer)TSM_OPTIMIZER_INIT;
    if (!given || given->size < offsetof(tsm_optimizer, learning_rate) ||
        !is_algorithm(given->algorithm)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "an optimizer must start from TSM_OPTIMIZER_INIT, and have an algorithm");
    }
    tsm_optimizer_defaults(optimizer, given->algorithm);
    tsm_status status = tsm_read_growable(optimizer, given, "TSM_OPTIMIZER_INIT", error);
    if (status != TSM_OK) return status;
    if (optimizer->variants & ~(COMMON_VARIANTS | algorithms[optimizer->algorithm].variants)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "variants is %u, but %s lacks one of those",
                          optimizer->variants, algorithms[optimizer->algorithm].name);
    }
    if (optimizer->algorithm == TSM_ADAMW) optimizer->variants |= TSM_DECOUPLED_DECAY;
    return check_settings(optimizer, error);
}

/* ---- Fragments ---- */

static bool is_updated(const tsm_optimizer *optimizer, int input) {
    bool is_state = input >= TSM_UPDATE_VELOCITY && input < TSM_UPDATE_SETTINGS;
    return input == TSM_UPDATE_WEIGHT || (is_state && tsm_optimizer_uses(optimizer, input));
}

void tsm_add_update(tsm_editor *editor, const tsm_optimizer *optimizer, const char *const *names) {
    const char *used[TSM_UPDATE_INPUTS] = {0}, *outputs[TSM_UPDATE_OUTPUTS] = {0};
    for (int i = 0; i < TSM_UPDATE_INPUTS; i++) {
        if (tsm_optimizer_uses(optimizer, i)) used[i] = names[i];
        if (!is_updated(optimizer, i)) continue;
        outputs[i ? tsm_update_output(i) : 0] = tsm_join_names(editor->arena, names[i], "@updated");
    }
    tsm_model_node node =
        tsm_make_node(editor, "ai.tensmith", "Update", (tsm_names){used, TSM_UPDATE_INPUTS},
                      (tsm_names){outputs, TSM_UPDATE_OUTPUTS});
    node.opset = 1;
    unsigned variants = optimizer->variants;
    tsm_set_string(editor, &node, "algorithm", algorithms[optimizer->algorithm].name);
    if (variants & TSM_DECOUPLED_DECAY) tsm_set_integer(editor, &node, "decoupled_decay", 1);
    if (variants & TSM_NESTEROV) tsm_set_integer(editor, &node, "nesterov", 1);
    if (variants & TSM_NO_BIAS_CORRECTION) tsm_set_integer(editor, &node, "bias_correction", 0);
    if (variants & TSM_MAXIMIZE) tsm_set_integer(editor, &node, "maximize", 1);
    TSM_APPEND(editor->arena, &editor->model->graph.nodes, node);
}

void tsm_add_optional_number(tsm_editor *editor, const char *name, double fallback) {
    TSM_APPEND(editor->arena, &editor->model->graph.inputs, (tsm_model_value){{name, TSM_FLOAT64}});
    tsm_edit_add_initializer(
        editor, tsm_make_tensor(editor->arena, name, TSM_FLOAT64, TSM_SCALAR_SHAPE, &fallback));
}

static void make_fragment(tsm_editor *editor, void *request) {
    const tsm_optimizer *optimizer = request;
    tsm_model *model = editor->model;
    model->graph.name = "update";
    TSM_APPEND(editor->arena, &model->opsets, (tsm_model_opset){"ai.tensmith", 1});
    const char *names[TSM_UPDATE_INPUTS] = {0};
    for (int i = 0; i < TSM_UPDATE_SCALE; i++) {
        if (!tsm_optimizer_uses(optimizer, i)) continue;
        names[i] = inputs[i].name;
        if (i >= TSM_UPDATE_SETTINGS) {
            tsm_add_optional_number(editor, names[i], tsm_optimizer_setting(optimizer, i));
            continue;
        }
        TSM_APPEND(editor->arena, &model->graph.inputs, (tsm_model_value){{names[i], .rank = -1}});
        if (!is_updated(optimizer, i)) continue;
        const char *updated = tsm_join_names(editor->arena, names[i], "@updated");
        TSM_APPEND(editor->arena, &model->graph.outputs, (tsm_model_value){{updated, .rank = -1}});
    }
    tsm_add_update(editor, optimizer, names);
}

tsm_status tsm_optimizer_model(const tsm_optimizer *optimizer, const tsm_allocator *allocator,
                               tsm_model **model, tsm_error *error) {
    if (!model) return tsm_report(error, TSM_INVALID_ARGUMENT, "model is NULL");
    *model = NULL;
    tsm_optimizer whole;
    tsm_status status = tsm_read_optimizer(optimizer, &whole, error);
    if (status != TSM_OK) return status;
    tsm_model *empty = tsm_model_create(allocator);
    if (!empty) return tsm_out_of_memory(error);
    status = tsm_edit(empty, make_fragment, &whole, model, error);
    tsm_model_close(empty);
    return status;
}
