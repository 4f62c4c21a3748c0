/* A plan: a graph as a list of steps over buffers, with the temporary ones placed in one arena. It
 * names no kernel and no instruction set, so every backend starts from the same plan. It points
 * into its graph, and lives in the arena that it was made in. */
#ifndef TSM_PLAN_PLAN_H
#define TSM_PLAN_PLAN_H

#include "base/text.h"
#include "graph/type.h"
#include "plan/nest.h"

typedef enum { TSM_IN_ARENA, TSM_IN_INPUT, TSM_IN_OUTPUT, TSM_IN_CONSTANT } tsm_space;

/* Dense elements. Several buffers may have the same place, when that saves a copy. */
struct tsm_buffer {
    tsm_space space;
    int64_t place; /* The offset in the arena, in bytes; or the index of the input or output. */
    tsm_value constant; /* A literal, a weight, or a constant to compute once. */
    int64_t bytes;

    /* The planner's own. */
    tsm_buffer *merged_into;
    int first_step, last_step, writers;
    int latest_step; /* That a sweep has noted. */
    bool is_urgent;  /* An eager output waits for it. */
};

typedef struct tsm_plan tsm_plan;

/* A nest, a kernel, or a kernel whose result a nest consumes block by block. In that last case the
 * nest's columns are the result's last axis, and its other axes, in order, number the result's
 * rows. */
typedef struct {
    tsm_value node; /* What the step is named after in reports. */
    tsm_nest *nest; /* May be NULL. */

    /* A heavy primitive, if, loop or host; or NULL. Operands have their node's axes, and are dense
     * except for matmul's (but not an int16 one), attention's and a convolution's weights. An
     * operand that the kernel does without has no buffer: attention's absent bias and mask, and the
     * first value of a scatter or of a loop's state, which an earlier step has put in the result.
     * So has a result that is not wanted. */
    tsm_value kernel;
    tsm_access *operands;
    tsm_buffer **results;
    int result_count;

    tsm_value update; /* If not NULL, the step writes the tensor that this one is an update of. */

    /* Only the next step reads what this one writes, by a window on each channel. The two may run
     * together, and need not keep that tensor whole. */
    bool relays;

    tsm_plan *bodies[2];
    tsm_buffer *body_arena;
    bool may_fail; /* By a bad index, a host function or being cancelled, which stops the run. */
    const tsm_origin *origin; /* Of the value that it was made to store. May be NULL. */
} tsm_step;

struct tsm_plan {
    TSM_LIST(tsm_step) steps;
    int64_t arena_bytes;
    int input_count, output_count;
    /* NULL unless outputs are eager. For each step: how many, from the first, no later one uses. */
    int *finished_outputs;
};

typedef struct {
    /* NULL, or for each output the input that has the same memory, or -1. No such input is written
     * before its last reader has run, or before the last step that may fail. */
    const int *overwrites;
    bool fuse;
    bool hoist_constants; /* Whether a constant that is worth keeping is left to the backend. */
    bool eager_outputs;   /* Each is written as soon as it can be, and not at the end. */
    bool aligns_captures; /* A body's inputs start on TSM_ALIGNMENT, even if that takes copies. */
} tsm_plan_options;

/* NULL if memory ran out, which is the only way to fail. */
tsm_plan *tsm_plan_graph(tsm_arena *arena, const tsm_graph *graph, tsm_plan_options options);

/* Its kernel's name or "fused", and the type of its first result. */
const char *tsm_step_kind(const tsm_step *step);
tsm_type tsm_step_type(const tsm_step *step);

/* The model's nodes whose work a step does. A node that only moves elements is seldom among them,
 * since it has become strides; nor is one that a rewrite has merged into a later one. */
typedef TSM_LIST(const tsm_origin *) tsm_origins;

/* `arena` escapes if it runs out. */
tsm_origins tsm_step_origins(tsm_arena *arena, const tsm_step *step);

/* Appends them as the JSON list that a profile calls "nodes". */
void tsm_report_origins(const tsm_origins *origins, tsm_text *json);

#endif
