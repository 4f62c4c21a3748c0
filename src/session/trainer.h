/* The inside of a trainer. It owns the memory of its variables and lends it to two sessions: one of
 * the step's model, and one of the model in inference mode. All that it counts is among those
 * variables, so copying them out and in again resumes it. */
#ifndef TSM_SESSION_TRAINER_H
#define TSM_SESSION_TRAINER_H

#include "builder/training.h"
#include "session/session.h"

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
    TSM_LIST(tsm_tensor) inputs; /* Of the present step. */
};

static inline void *tsm_progress(const tsm_trainer *trainer, int which) {
    return trainer->variables[which].value.data;
}

static inline bool tsm_belongs_to_model(const tsm_training_variable *variable) {
    return variable->role == TSM_STATE_WEIGHT || variable->role == TSM_STATE_STATISTIC;
}

/* ---- fork.c ---- */

/* Fails, without the lock, in a child that was forked while another thread held it. */
tsm_status tsm_lock_trainer(tsm_trainer *trainer, tsm_error *error);

/* ---- trainer_state.c ---- */

/* Gives the variables their memory and their first values. */
tsm_status tsm_start_variables(tsm_trainer *trainer, tsm_error *error);

/* `model`, or the trainer's own if that is NULL, in inference mode. The caller owns `*result`. */
tsm_status tsm_inference_model(const tsm_trainer *trainer, const tsm_model *model,
                               tsm_model **result, tsm_error *error);

#endif
