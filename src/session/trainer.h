/* The inside of a trainer. It owns the memory of its variables and lends it to two sessions: one of
 * the step's model, and one of the model in inference mode. All that it counts is among those
 * variables, so copying them out and in again resumes it. */
#ifndef TSM_SESSION_TRAINER_H
#define TSM_SESSION_TRAINER_H

#include "builder/training.h"
#include "session/exchange.h"
#include "session/session.h"

/* An update squares the inverse of the scale, in float32. */
#define TSM_MAX_LOSS_SCALE 0x1p32

struct tsm_trainer {
    tsm_arena arena; /* The trainer itself is in it. */
    tsm_model *source;
    tsm_session *session;
    tsm_session *evaluator; /* NULL until it is needed. */
    tsm_options session_options;
    int accumulation_steps, scale_growth_interval;

    /* These are in the arena of the session's model. */
    tsm_training_variable *variables;
    tsm_training_group *groups;
    int variable_count, group_count;

    tsm_table by_name;   /* The variables that are not private. */
    TSM_LIST(int) state; /* And their indices. */
    int (*updates)[2]; /* Each variable's update in the session: on accumulation, and on update. */

    atomic_uint forks; /* For tsm_mend_after_fork(). */
    bool was_interrupted;
    pthread_mutex_t lock;
    TSM_LIST(tsm_tensor) inputs; /* Of the present step: the batch's, and then the trainer's own. */
    int batch_input_count;

    tsm_exchange *exchange; /* NULL in one process. The rest is for trainer_ranks.c. */
    uint64_t identity;
    double share;
    TSM_LIST(tsm_tensor) outputs;
};

static inline void *tsm_progress(const tsm_trainer *trainer, int which) {
    return trainer->variables[which].value.data;
}

/* The variable as the step's session has it, for tsm_fetch_variable() and tsm_note_written(). */
static inline const tsm_session_variable *tsm_lent(const tsm_trainer *trainer,
                                                   const tsm_training_variable *variable) {
    return &trainer->session->variables[variable - trainer->variables];
}

static inline bool tsm_belongs_to_model(const tsm_training_variable *variable) {
    return variable->role == TSM_STATE_WEIGHT || variable->role == TSM_STATE_STATISTIC;
}

/* ---- fork.c ---- */

/* Fails, without the lock, in a child that was forked while another thread held it. */
tsm_status tsm_lock_trainer(tsm_trainer *trainer, tsm_error *error);

/* ---- trainer.c ---- */

tsm_status tsm_open_evaluator(tsm_trainer *trainer, tsm_error *error);

/* ---- trainer_step.c ---- */

/* Runs one of the two sessions. Each try at a batch draws the same random numbers. */
tsm_status tsm_trainer_run(const tsm_trainer *trainer, tsm_session *session,
                           const tsm_tensor *inputs, size_t input_count, tsm_tensor *outputs,
                           size_t output_count, tsm_error *error);

/* Has the next run make the updates of a batch that only accumulates, of one that ends in an
 * update, or none. */
typedef enum { TSM_ON_ACCUMULATION, TSM_ON_UPDATE, TSM_NO_UPDATES } tsm_updates;
void tsm_choose_updates(const tsm_trainer *trainer, tsm_updates updates);

/* ---- trainer_ranks.c: all ranks make these calls together, and get the same status ----
 * `error` is never NULL, since the other ranks are sent it. */

/* Comes before a step, and works out how much this rank's batch counts. `status` and `error` say
 * whether the step has failed here already. `samples` may be NULL. */
tsm_status tsm_meet_for_step(tsm_trainer *trainer, const tsm_tensor *samples, tsm_status status,
                             tsm_error *error);

/* One try at the step. */
tsm_status tsm_run_on_ranks(tsm_trainer *trainer, tsm_updates updates, tsm_tensor *outputs,
                            size_t output_count, tsm_error *error);

/* ---- trainer_hashes.c ---- */

/* Hashes, for ranks to compare: of all that decides a step but the state and the optimizers'
 * numbers, and of those numbers. */
tsm_status tsm_find_identity(tsm_trainer *trainer, tsm_error *error);
uint64_t tsm_hash_settings(const tsm_trainer *trainer);

/* ---- trainer_state.c ---- */

/* The variable that stands for one of the model's initializers, or NULL. */
const tsm_tensor *tsm_trained_value(const tsm_trainer *trainer, const tsm_model_tensor *stored);

/* Gives the variables their memory and their first values. */
tsm_status tsm_start_variables(tsm_trainer *trainer, tsm_error *error);

#endif
