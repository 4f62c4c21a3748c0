#include "codegen/form.h"

#include "kernels/block.h"

/* With fewer rows than this, vectorising across them gains too little to be worth another form. */
enum { MANY_ROWS = 16 };

/* A result this large would leave the last cache before anything read it. */
enum { STREAMED_BYTES = 32 << 20 };

static bool has_slow_path(const tsm_instruction *instruction) {
    tsm_primitive primitive = instruction->primitive;
    return instruction->opcode == TSM_COMPUTE && tsm_dtype_is(instruction->dtype, TSM_FLOAT) &&
           (primitive == TSM_OP_SIN || primitive == TSM_OP_COS || primitive == TSM_OP_REMAINDER);
}

static bool converts_half(const tsm_nest *nest, const tsm_instruction *instruction) {
    if (instruction->opcode != TSM_COMPUTE || instruction->primitive != TSM_OP_CAST) return false;
    tsm_dtype from = nest->instructions.items[instruction->operands[0]].dtype;
    tsm_dtype to = instruction->dtype;
    return (from == TSM_FLOAT16 && to == TSM_FLOAT32) || (from == TSM_FLOAT32 && to == TSM_FLOAT16);
}

static bool can_unroll_columns(const tsm_nest *nest) {
    for (int i = 0; i < nest->instructions.count; i++) {
        if (has_slow_path(&nest->instructions.items[i])) return false;
    }
    return tsm_nest_columns(nest) <= TSM_FEW && tsm_nest_rows(nest) >= MANY_ROWS;
}

/* With a known length, a short row's lanes are folded by straight-line code, and its columns'
 * totals stay in registers. It takes a great many rows to be worth a form for one length. */
static bool reduces_short_rows(const tsm_nest *nest) {
    int64_t columns = tsm_nest_columns(nest), rows = tsm_nest_outer(nest) * tsm_nest_rows(nest);
    return nest->kind != TSM_NEST_MAP && columns > TSM_FEW && columns <= 64 && rows >= 4096;
}

/* gcc vectorises across rows of 5, 6 or 7 only if it does not know that they are dense. */
static int row_step_of(int columns, int64_t stride) {
    bool is_dense = stride == columns && (columns <= 4 || columns == 8);
    return columns && (stride == 0 || stride == 1 || is_dense) ? (int)stride : TSM_ANY_STEP;
}

static void describe_access(tsm_loop_form *form, const tsm_nest *nest, tsm_statement *statement) {
    const int64_t *strides = nest->accesses.items[statement->access].strides + nest->rank - 2;
    bool can_tile = !tsm_known_columns(form) && form->kind != TSM_NEST_ROWS &&
                    (statement->opcode == TSM_LOAD || statement->opcode == TSM_STORE);
    statement->row_step = row_step_of(form->columns, strides[0]);
    statement->stepping = strides[1] == 0               ? TSM_STILL
                          : strides[1] == 1             ? TSM_CONTIGUOUS
                          : strides[0] == 1 && can_tile ? TSM_TRANSPOSED
                                                        : TSM_STRIDED;
    form->is_tiled |= statement->stepping == TSM_TRANSPOSED;
}

static bool has_operand_beyond(const tsm_loop_form *form, const tsm_statement *statement,
                               tsm_placement placement) {
    for (int i = 0; i < statement->operand_count; i++) {
        if (form->statements[statement->operands[i]].placement > placement) return true;
    }
    return false;
}

static tsm_placement place(const tsm_loop_form *form, const tsm_nest *nest, int index) {
    const tsm_instruction *instruction = &nest->instructions.items[index];
    const tsm_statement *statement = &form->statements[index];
    if (!(instruction->varies & TSM_BY_COLUMN)) {
        bool is_uniform = !instruction->varies && statement->opcode != TSM_REDUCE_ROW &&
                          statement->opcode != TSM_STORE &&
                          !has_operand_beyond(form, statement, TSM_ONCE);
        return is_uniform ? TSM_ONCE : TSM_EACH_ROW;
    }
    if ((statement->opcode == TSM_LOAD || statement->opcode == TSM_LOOK_UP) &&
        !has_operand_beyond(form, statement, TSM_EACH_ROW)) {
        return TSM_IN_MEMORY;
    }
    bool is_apart = has_slow_path(instruction) || converts_half(nest, instruction);
    return is_apart && !form->columns ? TSM_WHOLE_ROW : TSM_IN_PASS;
}

static bool reads_arrays(const tsm_statement *statement) {
    return statement->placement == TSM_WHOLE_ROW || statement->opcode == TSM_REDUCE_ROW;
}

static bool ends_pass(const tsm_statement *statement) {
    return reads_arrays(statement) ||
           (statement->placement == TSM_IN_PASS &&
            (statement->opcode == TSM_STORE || statement->opcode == TSM_LOOK_UP));
}

/* Stores share the pass of the last of them. */
static void gather_stores(tsm_loop_form *form) {
    int pass = 0;
    for (int i = form->count - 1; form->statements[i].opcode == TSM_STORE; i--) {
        if (form->statements[i].placement != TSM_IN_PASS) continue;
        if (!pass) pass = i;
        form->statements[i].pass = pass;
    }
}

/* Backwards, so that all of a value's users have their passes before it gets its own. A statement
 * that ends a pass keeps that one. */
static void assign_passes(tsm_loop_form *form) {
    for (int i = form->count - 1; i >= 0; i--) {
        const tsm_statement *user = &form->statements[i];
        bool is_in_pass = user->placement == TSM_IN_PASS;
        for (int j = 0; j < user->operand_count; j++) {
            tsm_statement *operand = &form->statements[user->operands[j]];
            bool is_array = operand->placement == TSM_IN_MEMORY && operand->stepping != TSM_STRIDED;
            bool wants_array = reads_arrays(user) && !is_array;
            if (!wants_array && !(is_in_pass && operand->placement == TSM_IN_PASS)) continue;
            int pass = is_in_pass ? user->pass : i;
            bool has_pass = operand->pass < form->count;
            operand->has_array |= wants_array || (has_pass && operand->pass != pass);
            operand->pass = (int)tsm_min(operand->pass, pass);
        }
    }
}

const tsm_loop_form *tsm_describe_loop(tsm_arena *arena, const tsm_nest *nest, bool is_consumer) {
    int count = nest->instructions.count;
    tsm_loop_form *form =
        tsm_arena_array(arena, 1, sizeof *form + (size_t)count * sizeof(tsm_statement));
    form->kind = nest->kind;
    form->count = count;
    form->is_consumer = is_consumer;
    if (!is_consumer && can_unroll_columns(nest)) form->columns = (int)tsm_nest_columns(nest);
    if (!is_consumer && reduces_short_rows(nest)) form->width = (int)tsm_nest_columns(nest);
    for (int i = 0; i < count; i++) {
        const tsm_instruction *instruction = &nest->instructions.items[i];
        tsm_statement *statement = &form->statements[i];
        *statement =
            (tsm_statement){instruction->opcode, instruction->primitive, instruction->dtype,
                            instruction->operand_count, .access = instruction->access};
        for (int j = 0; j < statement->operand_count; j++) {
            statement->operands[j] = instruction->operands[j];
        }
        if (tsm_has_access(statement)) describe_access(form, nest, statement);
        statement->placement = place(form, nest, i);
        statement->has_array = statement->placement == TSM_WHOLE_ROW;
        statement->pass = ends_pass(statement) && statement->opcode != TSM_REDUCE_ROW ? i : count;
    }
    gather_stores(form);
    assign_passes(form);
    return form;
}

const int64_t *tsm_loop_bounds(tsm_arena *arena, const tsm_nest *nest) {
    int64_t *bounds = NULL;
    for (int64_t i = 0; i < nest->instructions.count; i++) {
        const tsm_instruction *instruction = &nest->instructions.items[i];
        if (instruction->opcode != TSM_LOOK_UP && !tsm_checks_index(instruction)) continue;
        if (!bounds) bounds = TSM_NEW(arena, int64_t, 2 * nest->instructions.count);
        bounds[2 * i] = instruction->extent;
        bounds[2 * i + 1] = instruction->stride;
    }
    return bounds;
}

bool tsm_loop_streams(const tsm_nest *nest) {
    int64_t count = tsm_nest_outer(nest) * tsm_nest_rows(nest) * tsm_nest_columns(nest);
    return count >= STREAMED_BYTES / (int64_t)tsm_dtype_size(nest->accesses.items[0].dtype);
}

int64_t tsm_loop_scratch_bytes(const tsm_loop_form *form, const tsm_nest *nest) {
    int64_t width =
        form->kind == TSM_NEST_ROWS ? tsm_min(tsm_nest_columns(nest), nest->chunk) : TSM_STRIP;
    int64_t bytes = 0, tile_rows = tsm_tile_rows(tsm_nest_rows(nest), tsm_loop_streams(nest));
    for (int i = 0; i < form->count && !tsm_known_columns(form); i++) {
        const tsm_statement *statement = &form->statements[i];
        int64_t size = (int64_t)tsm_dtype_size(statement->dtype);
        if (statement->stepping == TSM_TRANSPOSED) {
            bytes += tsm_scratch_span(size * tile_rows * TSM_TILE_PITCH);
        }
        if (statement->has_array || (statement->opcode == TSM_STORE && tsm_loop_can_stream(form))) {
            bytes += tsm_scratch_span(size * width);
        }
    }
    return bytes;
}

/* The interpreter does each instruction for a whole tile of rows, and so keeps its vectors full and
 * overlaps their latencies. A loop over short rows does neither, unless it is vectorised across
 * them, which compilers do badly for a long body. These are the measured points of balance. */
enum { SHORTEST_LABORIOUS_ROW = 64, WIDEST_COSTLY_UNROLLING = 5 };

bool tsm_loop_gains(const tsm_loop_form *form, const tsm_nest *nest) {
    if (tsm_nest_copies(nest)) return false;
    bool is_costly = false;
    for (int i = 0; i < form->count; i++) {
        const tsm_statement *statement = &form->statements[i];
        is_costly |= statement->placement > TSM_EACH_ROW &&
                     tsm_primitive_is(statement->primitive, TSM_COSTLY);
    }
    if (form->columns) return !is_costly || form->columns <= WIDEST_COSTLY_UNROLLING;
    if (form->width && !is_costly) return true;
    int64_t shortest =
        is_costly || form->kind == TSM_NEST_ROWS ? SHORTEST_LABORIOUS_ROW : TSM_FEW + 1;
    return tsm_nest_rows(nest) < MANY_ROWS || tsm_nest_columns(nest) >= shortest;
}
