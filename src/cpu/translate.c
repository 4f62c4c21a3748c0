/* Translates a nest for the tile interpreter: picks routines, gives values their slots, and sizes
 * the tile so that all of the slots fit the first cache. */
#include <stdlib.h>

#include "cpu/tile_step.h"

enum { SHORT_ROW = 64 }; /* A routine's vector loop would hardly start. */

typedef struct {
    tsm_arena *arena;
    const tsm_nest *nest;
    tsm_tile_program *program;
    int *step_of; /* Each instruction's value. */
} translator;

static tsm_tile_step *step_at(const translator *t, int index) {
    return &t->program->steps.items[index];
}

static int append(translator *t, tsm_tile_step step) {
    int index = t->program->steps.count;
    for (int i = 0; i < step.operand_count; i++) step_at(t, step.operands[i])->last_use = index;
    step.slot = TSM_NO_SLOT;
    TSM_APPEND(t->arena, &t->program->steps, step);
    return index;
}

/* The value, made to vary along `axis` too. */
static int spread(translator *t, int value, unsigned axis) {
    const tsm_tile_step *source = step_at(t, value);
    if ((source->varies & axis) == axis) return value;
    return append(
        t, (tsm_tile_step){TSM_TILE_SPREAD, source->varies | axis, source->size, 1, {value}});
}

/* The axis along which a routine sees a value as contiguous. */
static unsigned vector_axis(unsigned varies) {
    return varies & TSM_BY_COLUMN ? TSM_BY_COLUMN : varies;
}

static bool is_laid_out_as_value(const tsm_nest *nest, int access, unsigned varies) {
    int axis = nest->rank - (vector_axis(varies) == TSM_BY_COLUMN ? 1 : 2);
    return !varies || nest->accesses.items[access].strides[axis] == 1;
}

static tsm_routine *choose_routine(translator *t, const tsm_instruction *instruction,
                                   tsm_tile_step *step) {
    const tsm_routines *routines = t->program->routines;
    int last = instruction->operand_count - 1;
    tsm_dtype dtype = t->nest->instructions.items[instruction->operands[last]].dtype;
    if (instruction->primitive == TSM_OP_CAST) return routines->cast(dtype, instruction->dtype);
    unsigned axis = vector_axis(step->varies);
    for (int i = 0; i <= last; i++) {
        if ((step_at(t, step->operands[i])->varies & axis) == axis) continue;
        tsm_form form = i ? TSM_SECOND_SCALAR : TSM_FIRST_SCALAR;
        tsm_routine *routine =
            last == 1 ? routines->map(instruction->primitive, dtype, form) : NULL;
        if (routine) return routine;
        /* Spread over the whole tile, it lets short rows be taken as one long one. */
        bool is_short = tsm_nest_columns(t->nest) < SHORT_ROW;
        step->operands[i] = spread(t, step->operands[i], is_short ? step->varies : axis);
    }
    return routines->map(instruction->primitive, dtype, TSM_NO_SCALAR);
}

/* The store is not needed if the step before it can put its value there, and it is not. */
static bool is_stored_already(const translator *t, const tsm_tile_step *store) {
    const tsm_tile_step *value = step_at(t, store->operands[0]);
    if (value->action == TSM_TILE_ACCUMULATE) return true;
    return store->operands[0] == t->program->steps.count - 1 && value->action != TSM_TILE_POINT &&
           value->varies == store->varies && is_laid_out_as_value(t->nest, 0, store->varies);
}

static int translate(translator *t, const tsm_instruction *instruction) {
    const tsm_routines *routines = t->program->routines;
    tsm_tile_step step = {.varies = instruction->varies,
                          .size = (int)tsm_dtype_size(instruction->dtype),
                          .operand_count = instruction->operand_count,
                          .access = instruction->access,
                          .extent = instruction->extent,
                          .origin = instruction->origin};
    for (int i = 0; i < step.operand_count; i++) {
        step.operands[i] = t->step_of[instruction->operands[i]];
    }
    switch (instruction->opcode) {
    case TSM_LOAD:
        step.action = is_laid_out_as_value(t->nest, step.access, step.varies) ? TSM_TILE_POINT
                                                                              : TSM_TILE_LOAD;
        break;
    case TSM_POSITION: step.action = TSM_TILE_POSITION; break;
    case TSM_LOOK_UP:
        step.action = TSM_TILE_LOOK_UP;
        step.stride = instruction->stride * step.size;
        break;
    case TSM_COMPUTE:
        if (instruction->primitive == TSM_OP_BITCAST) return step.operands[0];
        step.action = tsm_checks_index(instruction) ? TSM_TILE_WRAP_INDEX : TSM_TILE_CALL;
        if (step.action == TSM_TILE_CALL) step.routine = choose_routine(t, instruction, &step);
        break;
    case TSM_REDUCE_ROW:
        step.action = TSM_TILE_REDUCE;
        step.operands[0] = spread(t, step.operands[0], TSM_BY_COLUMN);
        step.routine = routines->reduce(instruction->primitive, instruction->dtype);
        break;
    case TSM_REDUCE_COLUMN:
        step.action = TSM_TILE_ACCUMULATE;
        step.operands[0] = spread(t, step.operands[0], TSM_BY_COLUMN);
        step.routine = routines->map(instruction->primitive, instruction->dtype, TSM_NO_SCALAR);
        break;
    case TSM_STORE:
        if (step.access == 0 && is_stored_already(t, &step)) return step.operands[0];
        step.action = TSM_TILE_STORE;
        break;
    }
    return append(t, step);
}

/* A call writes over an operand that dies there, if it has the same layout. Otherwise the value
 * takes the first slot whose holder is dead. Returns how many slots there are. */
static int assign_slots(translator *t) {
    int count = t->program->steps.count, slots = 0;
    int *free_after = t->step_of; /* By slot. There are no more slots than instructions. */
    for (int i = 0; i < count - 1; i++) {
        tsm_tile_step *step = step_at(t, i);
        if (step->action == TSM_TILE_POINT || step->action == TSM_TILE_STORE) continue;
        for (int j = 0; step->action == TSM_TILE_CALL && j < step->operand_count; j++) {
            const tsm_tile_step *operand = step_at(t, step->operands[j]);
            if (operand->slot != TSM_NO_SLOT && operand->last_use == i &&
                operand->size == step->size && operand->varies == step->varies) {
                step->slot = operand->slot;
            }
        }
        if (step->slot == TSM_NO_SLOT) {
            step->slot = 0;
            while (step->slot < slots && free_after[step->slot] >= i) step->slot++;
            slots += step->slot == slots;
        }
        free_after[step->slot] = step->last_use;
    }
    return slots;
}

static bool is_transposed(const tsm_nest *nest) {
    for (int i = 0; i < nest->accesses.count; i++) {
        const int64_t *strides = nest->accesses.items[i].strides + nest->rank - 2;
        if (llabs(strides[0]) == 1 && llabs(strides[1]) > 1) return true;
    }
    return false;
}

enum { SMALLEST_TILE = 256, LARGEST_TILE = 4096, TRANSPOSED_COLUMNS = 64 };

static void size_tile(tsm_tile_program *program, const tsm_nest *nest, int slots,
                      int64_t cache_bytes) {
    int64_t size = 1;
    for (int i = 0; i < program->steps.count; i++)
        size = tsm_max(size, program->steps.items[i].size);
    /* What is being loaded and stored needs room in the cache as well. */
    int64_t elements = LARGEST_TILE;
    while (elements > SMALLEST_TILE && (slots + 3) * elements * size > cache_bytes) elements /= 2;
    program->tile_columns = is_transposed(nest) ? TRANSPOSED_COLUMNS : elements;
    if (nest->kind == TSM_NEST_ROWS) {
        program->tile_columns = tsm_min(tsm_nest_columns(nest), nest->chunk);
    }
    program->tile_elements = tsm_max(elements, program->tile_columns);
    /* An odd number of cache lines keeps the slots from all falling in the same sets. */
    program->slot_bytes =
        tsm_round_up(program->tile_elements * size, TSM_ALIGNMENT) | TSM_ALIGNMENT;
    program->scratch_bytes = tsm_first_slot(program) + slots * program->slot_bytes;
}

void tsm_translate_nest(tsm_tile_program *program, tsm_arena *arena, const tsm_cpu *cpu,
                        const tsm_nest *nest) {
    int count = nest->instructions.count;
    *program = (tsm_tile_program){.routines = cpu->routines};
    program->steps.items = tsm_arena_allocate(arena, (size_t)count * sizeof(tsm_tile_step));
    program->steps.capacity = count;
    /* Spreading a select's operands can take two more slots. */
    translator t = {arena, nest, program, TSM_NEW(arena, int, count + 2)};
    for (int i = 0; i < count; i++) t.step_of[i] = translate(&t, &nest->instructions.items[i]);
    size_tile(program, nest, assign_slots(&t), cpu->machine.level1_bytes);
}
