/* A session's compiled tier: its distinct loops, how hot they are, and their machine code.
 *
 * A loop's function is NULL until it is compiled, and then never changes, so a run needs one atomic
 * load and no lock. Loops and their code live as long as the tier. */
#ifndef TSM_CODEGEN_TIER_H
#define TSM_CODEGEN_TIER_H

#include <stdatomic.h>

#include "base/text.h"
#include "codegen/form.h"
#include "kernels/block.h"

typedef struct tsm_tier tsm_tier;

typedef struct tsm_tier_loop {
    _Atomic(tsm_loop_function *) function;
    _Atomic int64_t heat;
    tsm_tier *tier;
    const tsm_loop_form *form;
    struct tsm_tier_loop *older;
} tsm_tier_loop;

/* TSM_COMPILE_ALWAYS is TSM_UNSUPPORTED if there is no compiler. */
tsm_status tsm_tier_create(const tsm_allocator *allocator, tsm_compile mode, tsm_isa isa,
                           tsm_tier **tier, tsm_error *error);

/* Kills a compiler that is still running, and removes its files. NULL is ignored. */
void tsm_tier_destroy(tsm_tier *tier);

/* For a child that was forked during tsm_tier_enlist(). The loops are forgotten, and not freed. */
void tsm_tier_abandon_loops(tsm_tier *tier);

/* The loop of that form, which is added if it is new; NULL if memory ran out. One thread at a time
 * may call this. */
tsm_tier_loop *tsm_tier_enlist(tsm_tier *tier, const tsm_loop_form *form);

/* Notes that the loop was interpreted, at a cost in cheap operations on one element. That may start
 * a compile in the background. It never waits. */
void tsm_loop_warm(tsm_tier_loop *loop, int64_t cost);

/* Compiles every loop that is not yet, on this thread, unless the mode is TSM_COMPILE_NEVER. */
tsm_status tsm_tier_compile(tsm_tier *tier, tsm_error *error);

/* Appends a JSON string that says why some loops are still interpreted. */
void tsm_tier_explain(tsm_tier *tier, tsm_text *json);

void tsm_tier_count(const tsm_tier *tier, tsm_statistics *statistics);

#endif
