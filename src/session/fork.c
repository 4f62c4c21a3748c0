/* Mends sessions and trainers in a child of fork(), whatever the parent's other threads were doing.
 * Plans can be made again. State that was being changed cannot, so it is refused. */
#include "base/fork.h"

#include "base/error.h"
#include "session/trainer.h"

/* What may be half changed cannot even be freed, so it is abandoned, and made again as runs need
 * it. Its pages are still the parent's, and cost the child nothing. */
static void abandon_plans(tsm_session *session) {
    session->stages = session->body_stages = session->constants = (tsm_registry){0};
    session->statistics.constant_bytes = 0;
    session->idle_runners = NULL;
    tsm_tier_abandon_loops(session->tier);
}

static void mend_session(void *untyped) {
    tsm_session *session = untyped;
    if (tsm_was_held(&session->planning_lock) || tsm_was_held(&session->cache_lock)) {
        abandon_plans(session);
    }
    tsm_renew_lock(&session->variables_lock);
    tsm_renew_lock(&session->planning_lock);
    tsm_renew_lock(&session->cache_lock);
}

void tsm_enter_session(tsm_session *session) {
    tsm_mend_after_fork(&session->forks, mend_session, session);
}

tsm_status tsm_lock_variables(tsm_session *session, tsm_error *error) {
    pthread_mutex_lock(&session->variables_lock);
    if (!session->is_changing_variables) return TSM_OK;
    pthread_mutex_unlock(&session->variables_lock);
    return tsm_report(error, TSM_INVALID_ARGUMENT,
                      "this process was forked while another thread was changing the session's "
                      "variables, so they may be half changed; open the session again");
}

static void mend_trainer(void *untyped) {
    tsm_trainer *trainer = untyped;
    trainer->was_interrupted |= tsm_was_held(&trainer->lock);
    tsm_renew_lock(&trainer->lock);
}

tsm_status tsm_lock_trainer(tsm_trainer *trainer, tsm_error *error) {
    tsm_mend_after_fork(&trainer->forks, mend_trainer, trainer);
    if (trainer->was_interrupted) {
        return tsm_report(error, TSM_INVALID_ARGUMENT,
                          "this process was forked while another thread was using the trainer, so "
                          "its state may be half changed; make the trainer again");
    }
    pthread_mutex_lock(&trainer->lock);
    return TSM_OK;
}
