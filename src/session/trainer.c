/* Makes a trainer and its two sessions from its options, and closes it. */
#include "session/trainer.h"

#include <float.h>
#include <string.h>

#include "base/budget.h"
#include "base/fork.h"
#include "base/growable.h"
#include "base/machine.h"
#include "base/pool.h"

enum { MAX_GROUPS = 1 << 16 };

/* ---- Options ---- */

static bool are_names(const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!names || !names[i]) return false;
    }
    return true;
}

static bool are_patterns(tsm_patterns patterns) {
    return are_names(patterns.items, patterns.count);
}

static bool has_whole_lists(const tsm_trainer_options *options, const tsm_options *session) {
    bool is_whole = are_patterns(options->trainable) && are_patterns(options->frozen) &&
                    are_names(options->gradients, options->gradient_count) &&
                    options->clipping_count <= MAX_GROUPS && session->variable_count <= INT32_MAX;
    for (size_t i = 0; is_whole && i < options->clipping_count; i++) {
        is_whole = options->clippings && are_patterns(options->clippings[i].weights);
    }
    for (size_t i = 0; is_whole && i < options->optimizer_count; i++) {
        is_whole = are_patterns(options->optimizers[i].weights);
    }
    for (size_t i = 0; is_whole && i < session->variable_count; i++) {
        is_whole = session->variables && session->variables[i].name;
    }
    return is_whole;
}

static tsm_status check_numbers(const tsm_trainer_options *options, tsm_error *error) {
    for (size_t i = 0; i < options->clipping_count; i++) {
        double norm = options->clippings[i].max_norm;
        if (norm > 0 && norm <= DBL_MAX) continue;
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "the norm to clip to is %g; it must be above 0 and finite", norm);
    }
    if (!(options->loss_scale >= 1 / TSM_MAX_LOSS_SCALE &&
          options->loss_scale <= TSM_MAX_LOSS_SCALE)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "loss_scale is %g; it must be between 2^-32 and 2^32",
                          options->loss_scale);
    }
    if (options->accumulation_steps < 0 || options->scale_growth_interval < 0 ||
        (unsigned)options->batch_norm > TSM_INFERENCE_MODE ||
        (unsigned)options->dropout > TSM_INFERENCE_MODE) {
        return tsm_report(
            error, TSM_INVALID_ARGUMENT,
            "accumulation_steps, scale_growth_interval, batch_norm or dropout is out of range");
    }
    return TSM_OK;
}

/* The caller's array has the stride of the caller's version. */
static tsm_status read_optimizers(tsm_arena *arena, tsm_trainer_options *options,
                                  tsm_error *error) {
    if (!options->optimizers || !options->optimizer_count ||
        options->optimizer_count > MAX_GROUPS) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "a trainer needs 1 to %d optimizers",
                          MAX_GROUPS);
    }
    tsm_optimizer *whole = TSM_NEW(arena, tsm_optimizer, options->optimizer_count);
    if (!whole) return tsm_out_of_memory(error);
    tsm_status status = TSM_OK;
    for (size_t i = 0; i < options->optimizer_count && status == TSM_OK; i++) {
        const void *given = (const char *)options->optimizers + i * options->optimizers->size;
        status = tsm_read_optimizer(given, &whole[i], error);
    }
    options->optimizers = whole;
    return status;
}

static tsm_status complete_options(tsm_trainer *trainer, tsm_trainer_options *options,
                                   tsm_error *error) {
    const tsm_model_values *outputs = &trainer->source->graph.outputs;
    if (!options->loss) options->loss = outputs->count ? outputs->items[0].info.name : "";
    if (options->loss_scale == 0) options->loss_scale = 1;
    tsm_status status = read_optimizers(&trainer->arena, options, error);
    if (status != TSM_OK) return status;
    if (!has_whole_lists(options, &trainer->session_options)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "one of the options' lists is malformed");
    }
    trainer->accumulation_steps = (int)tsm_max(options->accumulation_steps, 1);
    trainer->scale_growth_interval = options->scale_growth_interval;
    return check_numbers(options, error);
}

/* ---- A trainer's life ---- */

/* So that a fault of the model is reported as a session would, before anything is made of it. */
static tsm_status check_model(const tsm_trainer *trainer, const tsm_model *model,
                              tsm_error *error) {
    tsm_program *program;
    tsm_status status = tsm_program_create(model, &trainer->arena.allocator, &program, error);
    tsm_program_destroy(program);
    return status;
}

static tsm_status open_session(tsm_trainer *trainer, const tsm_trainer_options *options,
                               const tsm_collectives *ranks, tsm_error *error) {
    tsm_options *plain = &trainer->session_options;
    if (!plain->threads && ranks->ranks_on_cores > 1) {
        int cores = tsm_available_cores() / ranks->ranks_on_cores;
        plain->threads = (int)tsm_clamp(cores, 1, TSM_MAX_THREADS);
    }
    tsm_layers layers = {options->batch_norm,
                         options->dropout,
                         {(tsm_variable *)plain->variables, (int)plain->variable_count}};
    plain->variables = NULL;
    plain->variable_count = 0;
    plain->allocator = &trainer->arena.allocator;
    tsm_model *forward = NULL, *step = NULL;
    tsm_status status = check_model(trainer, trainer->source, error);
    if (status == TSM_OK)
        status = tsm_edit(trainer->source, tsm_set_layer_modes, &layers, &forward, error);
    tsm_training training = {options, layers.statistics, ranks->rank_count};
    if (status == TSM_OK) status = tsm_edit(forward, tsm_add_training, &training, &step, error);
    if (status == TSM_OK) status = tsm_session_create(step, plain, &trainer->session, error);
    tsm_model_close(step);
    tsm_model_close(forward);
    if (status != TSM_OK) return status;
    const tsm_gpu *gpu = trainer->session->device.gpu;
    plain->device = gpu ? gpu->name : NULL; /* The caller's text may not last. */
    trainer->variables = training.variables.items;
    trainer->variable_count = training.variables.count;
    trainer->groups = training.groups;
    trainer->group_count = (int)options->optimizer_count;
    if (ranks->rank_count == 1) return TSM_OK;
    trainer->exchange = tsm_exchange_create(&trainer->arena, ranks, &training);
    return trainer->exchange ? TSM_OK : tsm_out_of_memory(error);
}

/* Lends all of the variables or, to the evaluator, those that the model itself has. */
static tsm_status lend_variables(const tsm_trainer *trainer, tsm_session *session,
                                 tsm_error *error) {
    tsm_status status = tsm_prepare_to_borrow(session, trainer->variable_count, error);
    for (int i = 0; i < trainer->variable_count && status == TSM_OK; i++) {
        const tsm_training_variable *variable = &trainer->variables[i];
        tsm_tensor value = variable->value;
        if (session == trainer->session && variable->alias) value.name = variable->alias;
        if (session == trainer->session) {
            status = tsm_borrow_variable(session, &value, NULL, error);
        } else if (tsm_belongs_to_model(variable)) {
            tsm_gpu_mirror *shared = tsm_lent(trainer, variable)->mirror;
            status = tsm_borrow_variable(session, &value, shared, error);
        }
    }
    return status;
}

static tsm_status find_updates(tsm_trainer *trainer, tsm_error *error) {
    trainer->updates =
        tsm_arena_array(&trainer->arena, (size_t)trainer->variable_count, sizeof(int[2]));
    if (!trainer->updates) return tsm_out_of_memory(error);
    for (int i = 0; i < trainer->variable_count; i++) {
        const char *names[] = {trainer->variables[i].on_accumulation,
                               trainer->variables[i].on_update};
        for (int j = 0; j < 2; j++) {
            trainer->updates[i][j] =
                names[j] ? tsm_program_find(trainer->session->program, names[j]) : -1;
            if (!names[j] || trainer->updates[i][j] >= 0) continue;
            return tsm_report(error, TSM_INVALID_ARGUMENT,
                              "\"%s\" is no tensor of the model, so it cannot be an update",
                              names[j]);
        }
    }
    return TSM_OK;
}

static void store_settings(const tsm_trainer *trainer, const tsm_training_group *group) {
    for (int i = 0; i < TSM_SETTING_COUNT; i++) {
        if (group->settings[i] < 0) continue;
        *(double *)trainer->variables[group->settings[i]].value.data =
            tsm_optimizer_setting(&group->optimizer, TSM_UPDATE_SETTINGS + i);
    }
}

static tsm_status start(tsm_trainer *trainer, tsm_trainer_options *options, tsm_error *error) {
    tsm_collectives ranks;
    tsm_status status = tsm_read_collectives(options->collectives, &ranks, error);
    if (status == TSM_OK) status = complete_options(trainer, options, error);
    if (status == TSM_OK) status = open_session(trainer, options, &ranks, error);
    if (status == TSM_OK) status = tsm_start_variables(trainer, error);
    if (status == TSM_OK) status = lend_variables(trainer, trainer->session, error);
    if (status == TSM_OK) status = find_updates(trainer, error);
    if (status == TSM_OK && trainer->exchange) status = tsm_find_identity(trainer, error);
    if (status != TSM_OK) return status;
    *(double *)tsm_progress(trainer, TSM_LOSS_SCALE) = options->loss_scale;
    *(uint64_t *)tsm_progress(trainer, TSM_SEED) = trainer->session_options.seed;
    for (int i = 0; i < trainer->group_count; i++) store_settings(trainer, &trainer->groups[i]);
    return TSM_OK;
}

static tsm_status create(tsm_model *model, tsm_trainer_options *options,
                         tsm_options session_options, tsm_trainer **trainer, tsm_error *error) {
    tsm_arena arena = tsm_arena_make(session_options.allocator);
    tsm_trainer *fresh = TSM_NEW(&arena, tsm_trainer, 1);
    if (!fresh) return tsm_out_of_memory(error);
    *fresh = (tsm_trainer){arena, tsm_model_share(model), .session_options = session_options,
                           .forks = tsm_count_forks(), .lock = PTHREAD_MUTEX_INITIALIZER};
    tsm_status status = start(fresh, options, error);
    if (status == TSM_OK) {
        *trainer = fresh;
    } else {
        tsm_trainer_close(fresh);
    }
    return status;
}

tsm_status tsm_trainer_create(tsm_model *model, const tsm_trainer_options *options,
                              tsm_trainer **trainer, tsm_error *error) {
    if (trainer) *trainer = NULL;
    if (!model || !trainer || !options) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "model, options or trainer is NULL");
    }
    tsm_trainer_options chosen = TSM_TRAINER_OPTIONS_INIT;
    tsm_options session_options;
    tsm_status status = tsm_read_growable(&chosen, options, "TSM_TRAINER_OPTIONS_INIT", error);
    if (status == TSM_OK) status = tsm_read_options(chosen.session, &session_options, error);
    if (status != TSM_OK) return status;
    tsm_allocator counted; /* Its sessions share the budget, and its own blocks keep it. */
    if (!tsm_budget_open(session_options.allocator, session_options.memory_limit, &counted)) {
        return tsm_out_of_memory(error);
    }
    session_options.allocator = &counted;
    status = create(model, &chosen, session_options, trainer, error);
    tsm_budget_explain(&counted, status, error);
    tsm_budget_close(&counted);
    return status;
}

tsm_status tsm_open_evaluator(tsm_trainer *trainer, tsm_error *error) {
    tsm_model *model;
    tsm_session *session = NULL;
    tsm_status status = tsm_trainer_untrained_model(trainer, NULL, &model, error);
    if (status == TSM_OK)
        status = tsm_session_create(model, &trainer->session_options, &session, error);
    tsm_model_close(model);
    if (status == TSM_OK) status = lend_variables(trainer, session, error);
    if (status == TSM_OK) {
        session->takes_some_inputs = true;
        session->sibling = trainer->session;
        trainer->evaluator = session;
        trainer->session->sibling = session;
    } else {
        tsm_session_close(session);
    }
    return status;
}

void tsm_trainer_close(tsm_trainer *trainer) {
    if (!trainer) return;
    for (int i = 0; i < trainer->variable_count; i++) tsm_free(trainer->variables[i].value.data);
    if (trainer->exchange) tsm_free(trainer->exchange->memory);
    tsm_session_close(trainer->evaluator);
    tsm_session_close(trainer->session);
    tsm_model_close(trainer->source);
    pthread_mutex_destroy(&trainer->lock);
    tsm_arena arena = trainer->arena;
    tsm_arena_release(&arena);
}

tsm_session *tsm_trainer_session(tsm_trainer *trainer) { return trainer ? trainer->session : NULL; }

static tsm_status set_optimizer(tsm_trainer *trainer, tsm_training_group *group,
                                tsm_optimizer optimizer, tsm_error *error) {
    if (optimizer.algorithm != group->optimizer.algorithm ||
        optimizer.variants != group->optimizer.variants) {
        return tsm_report(
            error, TSM_INVALID_ARGUMENT,
            "only an optimizer's numbers can change, and not its algorithm or variants");
    }
    if (optimizer.momentum != 0 && group->settings[TSM_UPDATE_MOMENTUM - TSM_UPDATE_SETTINGS] < 0) {
        return tsm_report(
            error, TSM_INVALID_ARGUMENT,
            "momentum is %g, but it was 0 when training began, so no velocity is kept",
            optimizer.momentum);
    }
    optimizer.weights = (tsm_patterns){0};
    group->optimizer = optimizer;
    store_settings(trainer, group);
    return TSM_OK;
}

tsm_status tsm_trainer_set_optimizer(tsm_trainer *trainer, size_t index,
                                     const tsm_optimizer *optimizer, tsm_error *error) {
    if (!trainer || index >= (size_t)trainer->group_count) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "there is no optimizer %zu", index);
    }
    tsm_optimizer whole;
    tsm_status status = tsm_read_optimizer(optimizer, &whole, error);
    if (status == TSM_OK) status = tsm_lock_trainer(trainer, error);
    if (status != TSM_OK) return status;
    status = set_optimizer(trainer, &trainer->groups[index], whole, error);
    pthread_mutex_unlock(&trainer->lock);
    return status;
}
