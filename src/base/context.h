/* What one run has from its start to its end, through all of its stages and any planning between
 * them: the text of the strings that it makes, and a way to learn that it should stop. Only the
 * thread that began the run uses it. */
#ifndef TSM_BASE_CONTEXT_H
#define TSM_BASE_CONTEXT_H

#include <stdatomic.h>

#include "base/memory.h"

/* Is told after each step of a plan with eager outputs how many of them, from the first, the run
 * has finished with. They are the listener's from then on. A backend may tell it less, or nothing.
 */
typedef struct {
    void (*hear)(void *context, int finished_outputs); /* May be NULL. */
    void *context;
} tsm_listener;

typedef struct {
    tsm_arena text; /* Its allocator is the run's. */

    const atomic_uint *cancellations; /* May be NULL. The run stops once this count changes. */
    unsigned cancellations_before;
    tsm_watcher watcher;
    double next_watch; /* 0 until the first iteration of a loop. */
    tsm_listener listener;
} tsm_run_context;

/* For a run that nothing can cancel. Release its `text` afterwards. */
static inline tsm_run_context tsm_run_context_make(const tsm_allocator *allocator) {
    return (tsm_run_context){.text = tsm_arena_make(allocator)};
}

/* TSM_OK or TSM_CANCELLED. Cheap enough for every iteration of a loop. */
tsm_status tsm_check_cancelled(tsm_run_context *context, tsm_error *error);

#endif
