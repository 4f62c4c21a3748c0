/* Writes a nest as a kernel, in the dialect of the preludes. Extents, offsets and strides other
 * than 0 and 1 are arguments, so most nests of a model, and of its other input shapes, share a few
 * kernels. No name from the model is in the text.
 *
 * A nest that reduces is a series of passes over its chunk. Each ends in the reductions that need
 * nothing later, and the last in the stores. What a pass needs of the elements it computes again,
 * from the cache; what is the same for the whole chunk is computed once, between the passes.
 *
 *   m2  the buffer of access 2       i0  the team's index along axis 0    v5  instruction 5's value
 *   a2  the team's first element     k   the position along the reduced axis */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "codegen/emit.h"
#include "gpu/action.h"
#include "gpu/space.h"

typedef struct {
    int pass;    /* The first that can use it. */
    bool varies; /* Along the reduced axis. */
    bool is_needed;
    int check;
} value_state;

typedef struct {
    tsm_gpu_preparer *preparer;
    const tsm_nest *nest;
    tsm_gpu_space space;
    tsm_gpu_place *places; /* By access. */
    int *twins;            /* The first access that has the same strides. */
    value_state *values;
    const char *index, *count; /* The types of positions, with a sign and without. */
    bool has_checks;
    bool spells_numbers; /* They are in the text, since the arguments have no room for them. */
    TSM_LIST(int64_t) numbers;
} emitter;

#define WRITE(e, ...) tsm_text_print(&(e)->preparer->body, __VA_ARGS__)
#define FORMAT(e, ...) tsm_gpu_format(&(e)->preparer->setup, __VA_ARGS__)

/* An expression for an int64. Call it once in an argument list, so that the order is fixed. */
static const char *number(emitter *e, int64_t value) {
    if (e->spells_numbers) return FORMAT(e, "(int64_t)%" PRId64, value);
    TSM_APPEND(e->preparer->setup.arena, &e->numbers, value);
    return FORMAT(e, "p.at[%d]", e->numbers.count - 1);
}

static void declare(emitter *e, const char *type, const char *name, int suffix, int64_t value) {
    WRITE(e, "    const %s %s%d = (%s)%s;\n", type, name, suffix, type, number(e, value));
}

static const tsm_instruction *instruction_at(const emitter *e, int index) {
    return &e->nest->instructions.items[index];
}

static bool reduces(const tsm_instruction *instruction) {
    return instruction->opcode == TSM_REDUCE_ROW || instruction->opcode == TSM_REDUCE_COLUMN;
}

/* ---- Where a work-item is ---- */

/* Takes the indices along the axes before `end` off `rest`, which is then the chunk's number. */
static void write_indices(emitter *e, int end) {
    for (int axis = end - 1; axis >= 0; axis--) {
        if (!axis && !e->space.length) {
            WRITE(e, "    const %s i0 = (%s)rest;\n", e->index, e->index);
            return;
        }
        declare(e, e->count, "n", axis, e->space.extents[axis]);
        WRITE(e, "    const %s i%d = (%s)(rest %% n%d);\n    rest /= n%d;\n", e->index, axis,
              e->index, axis, axis);
    }
}

static void write_tile(emitter *e) {
    const tsm_gpu_space *space = &e->space;
    int size = TSM_GPU_TILE_COLUMNS;
    WRITE(e, "    %s rest = (%s)TSM_GROUP;\n", e->count, e->count);
    for (int axis = space->rank - 1; axis >= space->rank - 2; axis--) {
        declare(e, e->count, "n", axis, tsm_divide_up(space->extents[axis], size));
        WRITE(e, "    const %s i%d = (%s)(rest %% n%d) * %d + TSM_ITEM %c %d;\n    rest /= n%d;\n",
              e->index, axis, e->index, axis, size, axis == space->rank - 1 ? '%' : '/',
              TSM_GPU_TILE_COLUMNS, axis);
        WRITE(e, "    if (i%d >= (%s)%s) return;\n", axis, e->index,
              number(e, space->extents[axis]));
        size = space->grid.group_size / TSM_GPU_TILE_COLUMNS;
    }
    write_indices(e, space->rank - 2);
}

/* A team that has no work must still reach the barriers, so it gets an empty chunk. */
static void write_team(emitter *e) {
    const tsm_gpu_space *space = &e->space;
    WRITE(e, "    %s rest = (%s)TSM_GROUP * %d + TSM_ITEM;\n", e->count, e->count,
          space->grid.group_size);
    if (space->lanes > 1) {
        WRITE(e, "    const int shift = (int)%s, lanes = 1 << shift;\n",
              number(e, __builtin_ctz((unsigned)space->lanes)));
        WRITE(e, "    const int lane = TSM_ITEM & (lanes - 1);\n");
        WRITE(e, "    const bool has_work = rest >> shift < (%s)%s;\n", e->count,
              number(e, space->teams));
        WRITE(e, "    rest = has_work ? rest >> shift : 0;\n");
    } else {
        WRITE(e, "    if (rest >= (%s)%s) return;\n", e->count, number(e, space->teams));
    }
    write_indices(e, space->rank);
    if (!space->length) return;
    WRITE(e, "    const %s first = (%s)rest * %" PRId64 ";\n", e->index, e->index, e->nest->chunk);
    WRITE(e, "    const %s end = %s(%s)tsm_min(first + %" PRId64 ", %s);\n", e->index,
          space->lanes > 1 ? "!has_work ? 0 : " : "", e->index, e->nest->chunk,
          number(e, space->length));
}

static void write_walk(emitter *e, int access) {
    const tsm_gpu_walk *walk = &e->space.walks[access];
    const char *sign = "";
    WRITE(e, "    const %s at%d = ", e->index, access);
    for (int axis = 0; axis < e->space.rank; axis++) {
        if (!walk->strides[axis]) continue;
        WRITE(e, "%si%d", sign, axis);
        if (walk->strides[axis] != 1)
            WRITE(e, " * (%s)%s", e->index, number(e, walk->strides[axis]));
        sign = " + ";
    }
    WRITE(e, *sign ? ";\n" : "0;\n");
    if (walk->step != 0 && walk->step != 1) declare(e, e->index, "step", access, walk->step);
}

static bool is_same_walk(const tsm_gpu_space *space, int a, int b) {
    return space->walks[a].step == space->walks[b].step &&
           memcmp(space->walks[a].strides, space->walks[b].strides,
                  (size_t)space->rank * sizeof(int64_t)) == 0;
}

static void write_access(emitter *e, int index) {
    const tsm_access *access = &e->nest->accesses.items[index];
    int twin = 0;
    while (!is_same_walk(&e->space, twin, index)) twin++;
    if (twin == index) write_walk(e, index);
    e->twins[index] = twin;
    if (!access->buffer) {
        WRITE(e, "    const int64_t a%d = %s + at%d;\n", index, number(e, access->offset), twin);
        return;
    }
    const char *type = tsm_short_name(access->dtype);
    WRITE(e, "    TSM_GLOBAL tsm_%s *a%d = (TSM_GLOBAL tsm_%s *)(m%d + %s) + at%d;\n", type, index,
          type, index, number(e, e->places[index].offset), twin);
    if (!index && e->space.length)
        WRITE(e, "    a0 += (int64_t)rest * %s;\n", number(e, e->nest->chunk_stride));
}

/* ---- Instructions ---- */

static const char *position_in_chunk(emitter *e, int access) {
    int64_t step = e->space.walks[access].step;
    return step == 0 ? "0" : step == 1 ? "k" : FORMAT(e, "k * step%d", e->twins[access]);
}

/* float32 holds every integer that is within float16's range, and all of 16 bits. */
static void write_cast(emitter *e, tsm_dtype from, tsm_dtype to, int operand) {
    bool is_by_float32 = tsm_dtype_is(from, TSM_BITS) && tsm_dtype_is(to, TSM_HALF) &&
                         (to == TSM_FLOAT16 || tsm_dtype_size(from) <= 2);
    if (is_by_float32) {
        WRITE(e, "tsm_cast_f32_to_%s((float)v%d)", tsm_short_name(to), operand);
    } else {
        WRITE(e, "tsm_cast_%s_to_%s(v%d)", tsm_short_name(from), tsm_short_name(to), operand);
    }
}

static void write_bitcast(emitter *e, tsm_dtype from, tsm_dtype to, int operand) {
    bool has_bits = !tsm_dtype_is(from, TSM_FULL_FLOAT);
    WRITE(e, tsm_dtype_is(to, TSM_FULL_FLOAT) ? "tsm_from_bits_%s(" : "(tsm_%s)(",
          tsm_short_name(to));
    WRITE(e, "%s%s(v%d))", has_bits ? "" : "tsm_bits_", has_bits ? "" : tsm_short_name(from),
          operand);
}

static void write_computation(emitter *e, const tsm_instruction *instruction) {
    const int *operands = instruction->operands;
    tsm_dtype dtype = instruction_at(e, operands[instruction->operand_count - 1])->dtype;
    if (instruction->primitive == TSM_OP_CAST) {
        write_cast(e, dtype, instruction->dtype, operands[0]);
    } else if (instruction->primitive == TSM_OP_BITCAST) {
        write_bitcast(e, dtype, instruction->dtype, operands[0]);
    } else {
        WRITE(e, "tsm_%s_%s(", tsm_primitives[instruction->primitive].name, tsm_short_name(dtype));
        for (int i = 0; i < instruction->operand_count; i++)
            WRITE(e, "%sv%d", i ? ", " : "", operands[i]);
        if (tsm_checks_index(instruction)) WRITE(e, ", %s", number(e, instruction->extent));
        WRITE(e, ")");
    }
}

static void write_value(emitter *e, int index, const char *indent) {
    const tsm_instruction *instruction = instruction_at(e, index);
    int access = instruction->access, operand = instruction->operands[0];
    WRITE(e, "%sconst tsm_%s v%d = ", indent, tsm_short_name(instruction->dtype), index);
    if (instruction->opcode == TSM_COMPUTE) {
        write_computation(e, instruction);
    } else if (instruction->opcode == TSM_LOOK_UP) {
        WRITE(e, "a%d[%s + ", access, position_in_chunk(e, access));
        WRITE(e, "tsm_clamp(v%d, 0, %s)", operand, number(e, instruction->extent - 1));
        WRITE(e, " * %s]", number(e, instruction->stride));
    } else {
        WRITE(e, instruction->opcode == TSM_LOAD ? "a%d[%s]" : "a%d + %s", access,
              position_in_chunk(e, access));
    }
    WRITE(e, ";\n");
    if (!tsm_checks_index(instruction)) return;
    WRITE(e, "%sif (%s!tsm_index_is_valid(v%d, %s)) ", indent,
          e->space.lanes > 1 ? "has_work && " : "", operand, number(e, instruction->extent));
    WRITE(e, "tsm_raise(status, %s, v%d);\n", number(e, e->values[index].check), operand);
}

/* A sum of columns starts from its first term, which -0 leaves as it is. */
static const char *identity_of(emitter *e, const tsm_instruction *reduction) {
    tsm_dtype dtype = reduction->dtype;
    bool is_float = tsm_dtype_is(dtype, TSM_FLOAT),
         is_lowest = reduction->primitive == TSM_OP_MAXIMUM;
    if (reduction->primitive == TSM_OP_MULTIPLY) return "1";
    if (reduction->primitive == TSM_OP_ADD)
        return is_float && reduction->opcode == TSM_REDUCE_COLUMN ? "-0.0F" : "0";
    if (is_float) return is_lowest ? "-TSM_INFINITY" : "TSM_INFINITY";
    if (!tsm_dtype_is(dtype, TSM_SIGNED) && is_lowest) return "0";
    if (dtype == TSM_BOOL) return "1";
    return FORMAT(e, "%sINT%d_%s", tsm_dtype_is(dtype, TSM_SIGNED) ? "" : "U",
                  8 * (int)tsm_dtype_size(dtype), is_lowest ? "MIN" : "MAX");
}

/* ---- Passes ---- */

static bool is_combined_in(const emitter *e, int index, int pass) {
    return reduces(instruction_at(e, index)) && e->values[index].pass == pass + 1;
}

/* Whether the pass's loop ends in the instruction. */
static bool ends_loop(const emitter *e, int index, int pass, bool is_last) {
    if (!is_last) return is_combined_in(e, index, pass);
    return instruction_at(e, index)->opcode == TSM_STORE && e->values[index].varies;
}

static void write_store(emitter *e, const tsm_instruction *store, const char *lead) {
    WRITE(e, "%sa%d[%s] = v%d;\n", lead, store->access, position_in_chunk(e, store->access),
          store->operands[0]);
}

static void write_loop(emitter *e, int pass, bool is_last) {
    int count = e->nest->instructions.count;
    bool has_loop = false;
    for (int i = 0; i < count; i++)
        has_loop |= e->values[i].is_needed = ends_loop(e, i, pass, is_last);
    if (!has_loop) return;
    for (int i = count - 1; i >= 0; i--) {
        const tsm_instruction *instruction = instruction_at(e, i);
        for (int j = 0; e->values[i].is_needed && j < instruction->operand_count; j++) {
            value_state *operand = &e->values[instruction->operands[j]];
            operand->is_needed |= operand->varies;
        }
    }
    WRITE(e, "    for (%s k = first%s) {\n", e->index,
          e->space.lanes > 1 ? " + lane; k < end; k += lanes" : "; k < end; k++");
    for (int i = 0; i < count; i++) {
        const tsm_instruction *instruction = instruction_at(e, i);
        if (!e->values[i].is_needed) continue;
        if (reduces(instruction)) {
            WRITE(e, "        v%d = tsm_%s_%s(v%d, v%d);\n", i,
                  tsm_primitives[instruction->primitive].name, tsm_short_name(instruction->dtype),
                  i, instruction->operands[0]);
        } else if (instruction->opcode == TSM_STORE) {
            write_store(e, instruction, "        ");
        } else {
            write_value(e, i, "        ");
        }
    }
    WRITE(e, "    }\n");
}

static void write_pass(emitter *e, int pass, bool is_last) {
    int count = e->nest->instructions.count;
    for (int i = 0; i < count; i++) {
        const tsm_instruction *instruction = instruction_at(e, i);
        if (is_combined_in(e, i, pass)) {
            WRITE(e, "    tsm_%s v%d = %s;\n", tsm_short_name(instruction->dtype), i,
                  identity_of(e, instruction));
        } else if (e->values[i].pass == pass && !e->values[i].varies && !reduces(instruction) &&
                   instruction->opcode != TSM_STORE) {
            write_value(e, i, "    ");
        }
    }
    write_loop(e, pass, is_last);
    for (int i = 0; i < count; i++) {
        const tsm_instruction *instruction = instruction_at(e, i);
        const char *type = tsm_short_name(instruction->dtype);
        if (is_combined_in(e, i, pass) && e->space.lanes > 1) {
            WRITE(e, "    TSM_COMBINE_LANES(tsm_%s_%s, shared_%s, v%d);\n",
                  tsm_primitives[instruction->primitive].name, type, type, i);
        } else if (is_last && instruction->opcode == TSM_STORE && !e->values[i].varies) {
            write_store(e, instruction,
                        e->space.lanes > 1 ? "    if (has_work && !lane) " : "    ");
        }
    }
}

/* ---- Kernels ---- */

static bool needs_float64(const emitter *e, const tsm_instruction *instruction) {
    if (instruction->dtype == TSM_FLOAT64) return true;
    if (instruction->opcode != TSM_COMPUTE || instruction->primitive != TSM_OP_CAST) return false;
    tsm_dtype from = instruction_at(e, instruction->operands[0])->dtype;
    return instruction->dtype == TSM_BFLOAT16 && tsm_dtype_is(from, TSM_INTEGER) &&
           tsm_dtype_size(from) > 2;
}

/* Returns the number of the last pass. */
static int study(emitter *e, tsm_value node) {
    int last_pass = 0;
    for (int i = 0; i < e->nest->instructions.count; i++) {
        const tsm_instruction *instruction = instruction_at(e, i);
        value_state *value = &e->values[i];
        for (int j = 0; j < instruction->operand_count; j++) {
            const value_state *operand = &e->values[instruction->operands[j]];
            value->pass = (int)tsm_max(value->pass, operand->pass);
            value->varies |= operand->varies;
        }
        if (reduces(instruction)) {
            *value = (value_state){value->pass + 1};
        } else if (instruction->opcode != TSM_COMPUTE) {
            value->varies |= e->space.walks[instruction->access].step != 0;
        }
        last_pass = (int)tsm_max(last_pass, value->pass);
        if (needs_float64(e, instruction)) tsm_gpu_need_float64(e->preparer, node);
        if (!tsm_checks_index(instruction)) continue;
        tsm_gpu_check check = {instruction->origin, instruction->extent};
        value->check = tsm_gpu_add_check(e->preparer, check);
        e->has_checks = true;
    }
    return last_pass;
}

static void write_body(emitter *e, int last_pass) {
    e->preparer->body.length = 0;
    e->numbers.count = 0;
    uint32_t shared = 0;
    for (int i = 0; e->space.lanes > 1 && i < e->nest->instructions.count; i++) {
        tsm_dtype dtype = instruction_at(e, i)->dtype;
        if (!reduces(instruction_at(e, i)) || shared >> dtype & 1) continue;
        shared |= 1U << dtype;
        WRITE(e, "    TSM_SHARED tsm_%s shared_%s[%d];\n", tsm_short_name(dtype),
              tsm_short_name(dtype), e->space.grid.group_size);
    }
    (e->space.is_tiled ? write_tile : write_team)(e);
    for (int i = 0; i < e->nest->accesses.count; i++) write_access(e, i);
    for (int pass = 0; pass <= last_pass; pass++) write_pass(e, pass, pass == last_pass);
}

/* The whole text. Where the numbers are spelt out, accesses to one buffer share its argument. */
static const char *write_kernel(emitter *e, int *slots, int *count) {
    tsm_text *text = &e->preparer->head, *body = &e->preparer->body;
    const char *aliases = "";
    text->length = 0;
    if (!e->spells_numbers)
        tsm_text_print(text, "typedef struct { int64_t at[%d]; } NUMBERS;\n", e->numbers.count);
    tsm_text_print(text, "TSM_ENTRY(%d) void NEST(", e->space.grid.group_size);
    for (int i = 0; i < e->nest->accesses.count; i++) {
        int slot = e->places[i].slot, first = e->spells_numbers ? 0 : i;
        while (e->places[first].slot != slot) first++;
        if (slot && first < i) {
            aliases = FORMAT(e, "%s    TSM_GLOBAL char *m%d = m%d;\n", aliases, i, first);
        } else if (slot) {
            tsm_text_print(text, "%sTSM_GLOBAL char *m%d", i ? ", " : "", i);
            slots[(*count)++] = slot;
        }
    }
    if (e->has_checks) slots[(*count)++] = TSM_SLOT_PARCEL;
    if (!body->failed) {
        tsm_text_print(text, "%s%s) {\n%s%s}\n", e->has_checks ? ", TSM_GLOBAL char *status" : "",
                       e->spells_numbers ? "" : ", NUMBERS p", aliases, body->data);
    }
    if (text->failed || body->failed)
        tsm_gpu_require(e->preparer, tsm_out_of_memory(e->preparer->error));
    return text->data;
}

void tsm_gpu_add_nest(tsm_gpu_preparer *preparer, const tsm_step *step) {
    const tsm_nest *nest = step->nest;
    tsm_gpu_setup *setup = &preparer->setup;
    emitter e = {preparer, nest,
                 .places = TSM_NEW(setup->arena, tsm_gpu_place, nest->accesses.count)};
    e.twins = TSM_NEW(setup->arena, int, nest->accesses.count);
    e.values = TSM_NEW(setup->arena, value_state, nest->instructions.count);
    tsm_gpu_share_nest(&e.space, setup->arena, setup->facts, nest);
    if (e.space.grid.groups > INT32_MAX)
        tsm_gpu_refuse(preparer, step->node, "cannot loop over so many elements");
    e.index = e.space.is_wide ? "int64_t" : "int32_t";
    e.count = e.space.is_wide ? "uint64_t" : "uint32_t";
    for (int i = 0; i < nest->accesses.count; i++)
        e.places[i] = tsm_gpu_place_access(setup, &nest->accesses.items[i]);

    int last_pass = study(&e, step->node), room = setup->facts->argument_bytes / 8;
    write_body(&e, last_pass);
    e.spells_numbers = nest->accesses.count + e.has_checks + e.numbers.count > room;
    if (e.spells_numbers) write_body(&e, last_pass);
    int slots[TSM_MAX_ACCESSES + 1], count = 0;
    tsm_gpu_source source = {.text = write_kernel(&e, slots, &count)};
    if (count > room)
        tsm_gpu_refuse(preparer, step->node, "cannot give one kernel so many tensors");

    tsm_gpu_command *command =
        tsm_gpu_add_kernel(preparer, source, e.space.grid, count + !e.spells_numbers);
    memcpy(command->slots, slots, (size_t)count * sizeof *slots);
    if (!e.spells_numbers) {
        size_t bytes = (size_t)e.numbers.count * sizeof(int64_t);
        command->arguments[count] = (tsm_gpu_argument){
            NULL, tsm_arena_copy(preparer->arena, e.numbers.items, bytes), bytes};
    }
    if (!preparer->frame.inputs)
        preparer->executable->accounts[preparer->step].source = command->routine->source.text;
}
