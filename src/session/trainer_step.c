/* A trainer's steps and evaluations. */
#include <string.h>

#include "gpu/routine.h"
#include "session/trainer.h"

/* "@samples" is no input of the model, and is set apart. */
static bool list_inputs(tsm_trainer *trainer, const tsm_tensor *inputs, size_t count,
                        const tsm_tensor **samples) {
    trainer->inputs.count = 0;
    bool has_room = true;
    for (size_t i = 0; has_room && i < count; i++) {
        if (inputs[i].name && strcmp(inputs[i].name, "@samples") == 0) {
            *samples = &inputs[i];
        } else {
            has_room = TSM_PUSH(&trainer->arena, &trainer->inputs, inputs[i]);
        }
    }
    trainer->batch_input_count = trainer->inputs.count;
    if (has_room && trainer->exchange) {
        tsm_tensor share = {"@share", TSM_FLOAT64, .data = &trainer->share};
        has_room = TSM_PUSH(&trainer->arena, &trainer->inputs, share);
    }
    for (int i = 0; has_room && i < trainer->group_count; i++) {
        tsm_training_group *group = &trainer->groups[i];
        if (!group->decay_input || group->optimizer.weight_decay == 0) continue;
        tsm_tensor decay = {group->decay_input, TSM_FLOAT64,
                            .data = &group->optimizer.weight_decay};
        has_room = TSM_PUSH(&trainer->arena, &trainer->inputs, decay);
    }
    return has_room;
}

/* The rank goes into the count of runs, since a node's own seed would hide it in the seed. */
tsm_status tsm_trainer_run(const tsm_trainer *trainer, tsm_session *session,
                           const tsm_tensor *inputs, size_t input_count, tsm_tensor *outputs,
                           size_t output_count, tsm_error *error) {
    uint64_t rank = trainer->exchange ? (uint64_t)trainer->exchange->ranks.rank : 0;
    tsm_set_random_state(session, *(uint64_t *)tsm_progress(trainer, TSM_SEED),
                         *(uint64_t *)tsm_progress(trainer, TSM_BATCHES) + (rank << 40));
    return tsm_session_run(session, inputs, input_count, outputs, output_count, error);
}

void tsm_choose_updates(const tsm_trainer *trainer, tsm_updates updates) {
    for (int i = 0; i < trainer->variable_count; i++) {
        trainer->session->variables[i].update =
            updates == TSM_NO_UPDATES ? -1 : trainer->updates[i][updates];
    }
}

static tsm_status try_step(tsm_trainer *trainer, tsm_updates updates, tsm_tensor *outputs,
                           size_t output_count, tsm_error *error) {
    if (trainer->exchange) return tsm_run_on_ranks(trainer, updates, outputs, output_count, error);
    tsm_choose_updates(trainer, updates);
    return tsm_trainer_run(trainer, trainer->session, trainer->inputs.items,
                           (size_t)trainer->inputs.count, outputs, output_count, error);
}

static tsm_status run_within_range(tsm_trainer *trainer, tsm_updates updates, tsm_tensor *outputs,
                                   size_t output_count, tsm_error *error) {
    double *scale = tsm_progress(trainer, TSM_LOSS_SCALE), before = *scale;
    tsm_status status;
    while ((status = try_step(trainer, updates, outputs, output_count, error)) == TSM_NOT_FINITE &&
           trainer->scale_growth_interval && *scale > 1) {
        *scale /= 2;
    }
    if (status != TSM_OK) *scale = before;
    if (status != TSM_OK || !trainer->scale_growth_interval) return status;
    uint64_t *steady = tsm_progress(trainer, TSM_STEADY_STEPS);
    *steady = *scale == before ? *steady + 1 : 0;
    if (*steady >= (uint64_t)trainer->scale_growth_interval) {
        *steady = 0;
        if (*scale * 2 <= TSM_MAX_LOSS_SCALE) *scale *= 2;
    }
    return TSM_OK;
}

static void clear(const tsm_session_variable *variable) {
    if (variable->mirror && tsm_gpu_clear(variable->mirror)) return;
    memset(variable->value.data, 0, tsm_tensor_bytes(&variable->value));
    tsm_note_written(variable);
}

static tsm_status step(tsm_trainer *trainer, tsm_tensor *outputs, size_t output_count,
                       tsm_error *error) {
    uint64_t *accumulated = tsm_progress(trainer, TSM_ACCUMULATED);
    bool updates = *accumulated + 1 >= (uint64_t)trainer->accumulation_steps;
    tsm_status status = run_within_range(trainer, updates ? TSM_ON_UPDATE : TSM_ON_ACCUMULATION,
                                         outputs, output_count, error);
    if (status != TSM_OK) return status;
    *(uint64_t *)tsm_progress(trainer, TSM_BATCHES) += 1;
    *(uint64_t *)tsm_progress(trainer, TSM_STEPS) += updates;
    *accumulated = updates ? 0 : *accumulated + 1;
    for (int i = 0; updates && trainer->accumulation_steps > 1 && i < trainer->variable_count;
         i++) {
        const tsm_training_variable *variable = &trainer->variables[i];
        if (variable->is_accumulator) clear(tsm_lent(trainer, variable));
    }
    return TSM_OK;
}

tsm_status tsm_trainer_step(tsm_trainer *trainer, const tsm_tensor *inputs, size_t input_count,
                            tsm_tensor *outputs, size_t output_count, double *loss,
                            tsm_error *error) {
    if (!trainer || (input_count && !inputs)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "trainer or inputs is NULL");
    }
    tsm_error unread;
    if (!error) error = &unread;
    tsm_status status = tsm_lock_trainer(trainer, error);
    if (status != TSM_OK) return status;
    const tsm_tensor *samples = NULL;
    if (!list_inputs(trainer, inputs, input_count, &samples)) status = tsm_out_of_memory(error);
    if (trainer->exchange) status = tsm_meet_for_step(trainer, samples, status, error);
    if (status == TSM_OK) status = step(trainer, outputs, output_count, error);
    if (status == TSM_OK && loss) *loss = *(double *)tsm_progress(trainer, TSM_LOSS);
    pthread_mutex_unlock(&trainer->lock);
    return status;
}

tsm_status tsm_trainer_evaluate(tsm_trainer *trainer, const tsm_tensor *inputs, size_t input_count,
                                tsm_tensor *outputs, size_t output_count, tsm_error *error) {
    if (!trainer) return tsm_report(error, TSM_INVALID_ARGUMENT, "trainer is NULL");
    tsm_status status = tsm_lock_trainer(trainer, error);
    if (status != TSM_OK) return status;
    if (!trainer->evaluator) status = tsm_open_evaluator(trainer, error);
    if (status == TSM_OUT_OF_MEMORY && tsm_make_room(trainer->session))
        status = tsm_open_evaluator(trainer, error);
    if (status == TSM_OK) {
        status = tsm_trainer_run(trainer, trainer->evaluator, inputs, input_count, outputs,
                                 output_count, error);
    }
    pthread_mutex_unlock(&trainer->lock);
    return status;
}
