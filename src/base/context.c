#include "base/context.h"

#include "base/error.h"
#include "base/machine.h"

/* Soon enough for someone at a keyboard, and rare enough that a watcher may wait for a lock. */
static const double seconds_between_watches = 0.1;

static bool watcher_objects(tsm_run_context *context) {
    if (!context->watcher.should_stop) return false;
    double now = tsm_seconds();
    if (now < context->next_watch) return false;
    bool is_first = context->next_watch == 0;
    context->next_watch = now + seconds_between_watches;
    return !is_first && context->watcher.should_stop(context->watcher.context);
}

static bool was_cancelled(const tsm_run_context *context) {
    return context->cancellations &&
           atomic_load_explicit(context->cancellations, memory_order_relaxed) !=
               context->cancellations_before;
}

tsm_status tsm_check_cancelled(tsm_run_context *context, tsm_error *error) {
    if (!was_cancelled(context) && !watcher_objects(context)) return TSM_OK;
    return tsm_report(error, TSM_CANCELLED, "the run was cancelled");
}
