/* What the parts that make a program share. They own nothing but arenas, so any failure, running
 * out of memory included, jumps straight back to tsm_program_create(). */
#ifndef TSM_LOWER_RESOLVER_H
#define TSM_LOWER_RESOLVER_H

#include "base/error.h"
#include "lower/resolved.h"

/* What an operator's name means at one opset. With no row and no function it is unsupported. */
typedef struct {
    const char *name; /* As in a row. */
    int opset;        /* 0 if its domain is not imported. */
    const tsm_operator *row;
    const tsm_model_function *function;
    bool has_other_opsets;
    int64_t node_count;
} tsm_meaning;

typedef struct {
    const tsm_model *model;
    tsm_program *program;
    tsm_arena *arena;  /* The program's. */
    tsm_arena scratch; /* Released once the program is made. */
    tsm_table functions, meanings;
    TSM_LIST(const tsm_meaning *) unsupported;
    const tsm_origin *origin; /* The node that an error is about, or NULL. */
    int nesting, calls;       /* That are open. */
    int64_t expansion;
    tsm_error error;
    jmp_buf escape;
} tsm_resolver;

_Noreturn void tsm_refuse(tsm_resolver *resolver, tsm_status status, const char *format, ...)
    TSM_PRINTF(3, 4);

/* Opens one more level of bodies or calls, within the limit. Close it with `nesting--`. */
void tsm_nest(tsm_resolver *resolver);

/* ---- catalog.c ---- */

/* Indexes the model's functions, and refuses it if any operator that it uses is unsupported. */
void tsm_survey_operators(tsm_resolver *resolver);

/* `opsets` are the model's, or those of the function that `node` is in. */
tsm_meaning *tsm_find_meaning(tsm_resolver *resolver, const tsm_model_node *node,
                              const tsm_model_opsets *opsets);

/* Checks a step's inputs, outputs and attributes against its row. */
void tsm_check_step(tsm_resolver *resolver, const tsm_step *step);

bool tsm_is_random(const tsm_operator *row);

/* Refuses a type that tensmith cannot compute with. `role` and `name` say what has it. */
void tsm_check_dtype(tsm_resolver *resolver, const char *role, const char *name, tsm_dtype dtype);

/* ---- resolve.c and order.c ---- */

/* Fills in the program's tensors, main block and names. */
void tsm_resolve_model(tsm_resolver *resolver);

/* Puts each step after those it needs, moving as few as it can, or refuses a cycle. */
void tsm_order_steps(tsm_resolver *resolver, tsm_block *block);

/* Removes the steps that the ordered block's outputs do not need. */
void tsm_prune_steps(tsm_resolver *resolver, tsm_block *block);

#endif
