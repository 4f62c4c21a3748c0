/* What a nest is translated into for the tile interpreter.
 *
 * Each step leaves its value as tsm_rows. A value that varies by column has contiguous rows; one
 * that varies only by row is one contiguous vector. The row stride is 0 unless it varies by row. */
#ifndef TSM_CPU_TILE_STEP_H
#define TSM_CPU_TILE_STEP_H

#include "cpu/interpreter.h"

typedef enum {
    TSM_TILE_POINT, /* A load whose memory is already laid out as a value. */
    TSM_TILE_LOAD,
    TSM_TILE_POSITION,
    TSM_TILE_LOOK_UP,
    TSM_TILE_SPREAD, /* Repeats its operand, for a routine that takes no scalar. */
    TSM_TILE_CALL,
    TSM_TILE_WRAP_INDEX,
    TSM_TILE_REDUCE,
    TSM_TILE_ACCUMULATE, /* Combines the tile's rows into the stored access. */
    TSM_TILE_STORE
} tsm_tile_action;

#define TSM_NO_SLOT (-1) /* The step writes nothing, or writes straight to the stored access. */

struct tsm_tile_step {
    tsm_tile_action action;
    unsigned varies;
    int size; /* Of an element. */
    int operand_count;
    int operands[3];
    int access;
    int slot;
    int last_use;
    tsm_routine *routine;
    int64_t extent, stride;
    const tsm_origin *origin;
};

/* The scratch holds each step's tsm_rows, and then the slots. */
static inline int64_t tsm_first_slot(const tsm_tile_program *program) {
    return tsm_round_up(program->steps.count * (int64_t)sizeof(tsm_rows), TSM_ALIGNMENT);
}

#endif
