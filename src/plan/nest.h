/* The loop IR. A nest is a rectangular loop around straight-line code, and all of its movement is
 * in the strides of its accesses. Its last two axes are called rows and columns.
 *
 * A backend runs a nest in blocks of rows and columns, in any order and at once. What a block
 * computes does not depend on how the nest was cut, because the cuts that would matter, those along
 * a reduced axis, are fixed here by `chunk`. No instruction computes with 16-bit floats: they are
 * only moved, selected and cast. */
#ifndef TSM_PLAN_NEST_H
#define TSM_PLAN_NEST_H

#include "graph/graph.h"

typedef struct tsm_buffer tsm_buffer;

/* The element at indices i is number offset + sum(i[axis] * strides[axis]) of the buffer. */
typedef struct {
    tsm_buffer *buffer; /* NULL if only that number is wanted. */
    tsm_dtype dtype;
    int64_t offset;
    int64_t *strides;
} tsm_access;

typedef enum {
    TSM_LOAD,       /* The access's element. */
    TSM_POSITION,   /* The number of the access's element, as an int64. */
    TSM_LOOK_UP,    /* The element `stride` * clamp(operand, 0, `extent` - 1) past the access's. */
    TSM_COMPUTE,    /* The elementwise `primitive`. wrap_index has an `extent`. */
    TSM_REDUCE_ROW, /* The operand combined over the block's columns, as the routines do. */
    TSM_REDUCE_COLUMN, /* The operand combined over the block's rows, in order. Only stored. */
    TSM_STORE          /* Writes the operand to the access. */
} tsm_opcode;

/* Within a block, a value is the same along the axes that it does not vary by. */
enum { TSM_BY_ROW = 1, TSM_BY_COLUMN = 2 };

typedef struct {
    tsm_opcode opcode;
    tsm_primitive primitive; /* What it computes, or combines by. */
    tsm_dtype dtype;
    unsigned varies;
    int operand_count;
    int operands[3]; /* Earlier instructions. */
    int access;
    int64_t extent, stride;
    const tsm_origin *origin; /* Names a failed wrap_index, and else serves only profiles. */
} tsm_instruction;

typedef enum {
    TSM_NEST_MAP,    /* No reduction: any block will do. */
    TSM_NEST_ROWS,   /* It reduces rows. A block has exactly one chunk of the columns. */
    TSM_NEST_COLUMNS /* It reduces columns. A block has exactly one chunk of the rows. */
} tsm_nest_kind;

#define TSM_MAX_ACCESSES 128
#define TSM_ROW_CHUNK 8192 /* The most columns that one row reduction combines. */
#define TSM_COLUMN_CHUNK 128

/* The last instruction is a store, and access 0 is its access. Any other stores come just before
 * it, and have the accesses that follow. They store computed values, so each may replace what any
 * load of the same iteration reads. A nest that has them does not reduce in chunks. */
typedef struct {
    tsm_nest_kind kind;
    int rank; /* At least 2. Only rows and columns can have extent 1, and then stride 0. */
    int64_t extents[TSM_MAX_RANK];
    int64_t chunk;        /* The last one may be shorter. */
    int64_t chunk_stride; /* Each chunk is stored this much further on than the one before. */
    int side_stores;
    TSM_LIST(tsm_access) accesses;
    TSM_LIST(tsm_instruction) instructions;
} tsm_nest;

static inline int64_t tsm_nest_rows(const tsm_nest *nest) { return nest->extents[nest->rank - 2]; }
static inline int64_t tsm_nest_columns(const tsm_nest *nest) {
    return nest->extents[nest->rank - 1];
}

/* The positions along the axes before the rows. */
static inline int64_t tsm_nest_outer(const tsm_nest *nest) {
    int64_t count = 1;
    for (int axis = 0; axis < nest->rank - 2; axis++) count *= nest->extents[axis];
    return count;
}

/* Whether it only stores what it loads, through any strides. */
static inline bool tsm_nest_copies(const tsm_nest *nest) {
    return nest->instructions.count == 2 && nest->instructions.items[0].opcode == TSM_LOAD;
}

/* Whether two nests differ only in their accesses' buffers and offsets. Such have the same hash. */
bool tsm_same_but_for_buffers(const tsm_nest *a, const tsm_nest *b);
uint64_t tsm_hash_nest(const tsm_nest *nest);

static inline bool tsm_checks_index(const tsm_instruction *instruction) {
    return instruction->opcode == TSM_COMPUTE && instruction->primitive == TSM_OP_WRAP_INDEX;
}

#endif
