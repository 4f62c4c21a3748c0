/* A nest's form: all that its generated code depends on. Extents, strides and scalars are not part
 * of it, and neither is any name from the model. Nests of equal form share one function, and equal
 * forms are equal byte for byte.
 *
 * A row is computed in passes, each a loop over its columns. A pass ends at a statement that needs
 * the whole row, or that would keep the loop from vectorising, and the last ends at the stores. A
 * value is computed in the first pass that needs it, and kept in an array if others do too. */
#ifndef TSM_CODEGEN_FORM_H
#define TSM_CODEGEN_FORM_H

#include "plan/nest.h"

/* Where a statement's value is computed. */
typedef enum {
    TSM_ONCE,      /* Before the loops. */
    TSM_EACH_ROW,  /* Between the passes. */
    TSM_IN_MEMORY, /* Nowhere: each pass reads it through the row's pointer. */
    TSM_IN_PASS,
    TSM_WHOLE_ROW /* By a function of the arrays that hold its operands. */
} tsm_placement;

/* How an access moves from one column to the next. */
typedef enum {
    TSM_STILL,
    TSM_CONTIGUOUS,
    TSM_STRIDED,
    TSM_TRANSPOSED /* It is contiguous down the rows, and goes through a tile. */
} tsm_stepping;

#define TSM_ANY_STEP (-1)

/* One for each instruction. Its members are all ints, so it has no padding. */
typedef struct {
    tsm_opcode opcode;
    tsm_primitive primitive;
    tsm_dtype dtype;
    int operand_count, operands[3];
    int access;
    tsm_stepping stepping;
    int row_step; /* In elements, or TSM_ANY_STEP. */
    tsm_placement placement;
    int pass; /* The statement that ends the pass which computes it, or fills its array. */
    int has_array;
} tsm_statement;

typedef struct {
    tsm_nest_kind kind;
    int columns; /* 0 for any number. Otherwise they are unrolled, and the rows are vectorised. */
    int width;   /* If not 0, the length of a reduction's short rows, which are vectorised. */
    int is_tiled, is_consumer;
    int count;
    tsm_statement statements[];
} tsm_loop_form;

/* `nest` is a plan's. A consumer runs on a kernel's blocks, which are in cache and may have only
 * some of a short row. `arena` escapes when it runs out. */
const tsm_loop_form *tsm_describe_loop(tsm_arena *arena, const tsm_nest *nest, bool is_consumer);

static inline size_t tsm_loop_form_bytes(const tsm_loop_form *form) {
    return sizeof *form + (size_t)form->count * sizeof(tsm_statement);
}

/* What tsm_loop_block wants. There are 2 bounds for each instruction, or none: NULL. */
const int64_t *tsm_loop_bounds(tsm_arena *arena, const tsm_nest *nest);
bool tsm_loop_streams(const tsm_nest *nest);
int64_t tsm_loop_scratch_bytes(const tsm_loop_form *form, const tsm_nest *nest);

/* False where the interpreter is as fast. */
bool tsm_loop_gains(const tsm_loop_form *form, const tsm_nest *nest);

/* 0 unless the code is for one length of row. Its arrays are then its own, and not in scratch. */
static inline int tsm_known_columns(const tsm_loop_form *form) {
    return form->columns ? form->columns : form->width;
}

static inline bool tsm_has_access(const tsm_statement *statement) {
    return statement->opcode == TSM_LOAD || statement->opcode == TSM_POSITION ||
           statement->opcode == TSM_LOOK_UP || statement->opcode == TSM_STORE;
}

/* Whether the loop can honour tsm_loop_block's `streams`. */
static inline bool tsm_loop_can_stream(const tsm_loop_form *form) {
    return !form->is_consumer && !tsm_known_columns(form) && form->kind != TSM_NEST_COLUMNS &&
           form->statements[form->count - 2].opcode != TSM_STORE &&
           form->statements[form->count - 1].stepping == TSM_CONTIGUOUS;
}

#endif
