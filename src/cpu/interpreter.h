/* The tile interpreter. It runs a block of a nest tile by tile, and each instruction on a tile is
 * one call of a precompiled routine, so what passes between instructions stays in the first cache.
 */
#ifndef TSM_CPU_INTERPRETER_H
#define TSM_CPU_INTERPRETER_H

#include <stdatomic.h>

#include "cpu/executable.h"
#include "graph/evaluate.h"
#include "kernels/block.h"

/* A run's status word. Of the threads that find a bad index, the first describes it. */
typedef struct {
    atomic_flag is_claimed;
    tsm_fault fault;
} tsm_status_word;

static inline void tsm_raise(tsm_status_word *status, tsm_fault fault) {
    if (!atomic_flag_test_and_set(&status->is_claimed)) status->fault = fault;
}

typedef struct {
    const tsm_cursor *cursors; /* One for each access. */
    int64_t rows, columns;
    void *scratch;
    tsm_status_word *status;
} tsm_nest_block;

typedef struct tsm_tile_step tsm_tile_step;

typedef struct {
    const tsm_routines *routines;
    TSM_LIST(tsm_tile_step) steps;
    int64_t tile_elements, tile_columns; /* At most. */
    int64_t slot_bytes, scratch_bytes;
} tsm_tile_program;

/* `arena` escapes when it runs out. */
void tsm_translate_nest(tsm_tile_program *program, tsm_arena *arena, const tsm_cpu *cpu,
                        const tsm_nest *nest);

void tsm_interpret(const tsm_tile_program *program, const tsm_nest_block *block);

#endif
