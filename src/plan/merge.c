/* Merges nests that loop over the same elements into one with several stores. Fusion stores a value
 * that two groups need, and each then reads it back. Here the nest that stores it moves down into
 * the first that reads it, so an optimizer writes a weight and its moments in one pass, and a layer
 * norm keeps its statistics for the gradient without a pass for each.
 *
 * Buffers have not been given places yet. So none changes once it has been read, and a step may
 * move down as far as the next step that touches what it writes. */
#include <string.h>

#include "plan/planner.h"

enum {
    MAX_INSTRUCTIONS = 96,
    SHORTEST_NEW_ROW = 16 /* A nest is not cut into shorter rows for the sake of a merge. */
};

static bool is_store(const tsm_nest *nest, int access) { return access <= nest->side_stores; }

/* The nest's store into `buffer`, or NULL. */
static const tsm_instruction *find_store(const tsm_nest *nest, const tsm_buffer *buffer) {
    const tsm_instruction *end = nest->instructions.items + nest->instructions.count;
    for (const tsm_instruction *store = end - 1 - nest->side_stores; store < end; store++) {
        if (nest->accesses.items[store->access].buffer == buffer) return store;
    }
    return NULL;
}

/* ---- Deciding ---- */

static bool stores_what_it_loads(const tsm_nest *nest) {
    const tsm_instruction *instructions = nest->instructions.items;
    const tsm_instruction *value = &instructions[nest->instructions.count - 1];
    do {
        value = &instructions[value->operands[0]];
    } while (value->primitive == TSM_OP_BITCAST);
    return value->opcode == TSM_LOAD || value->opcode == TSM_LOOK_UP;
}

/* Copies stay as they are, since most of them will be removed. */
static bool can_merge(const tsm_step *step) {
    const tsm_nest *nest = step->nest;
    if (!nest || step->may_fail || nest->kind == TSM_NEST_COLUMNS || nest->chunk_stride ||
        stores_what_it_loads(nest)) {
        return false;
    }
    for (int i = 0; i < nest->accesses.count; i++) {
        const tsm_access *access = &nest->accesses.items[i];
        int64_t stride = access->strides[nest->rank - 1];
        if (!access->buffer) continue;
        if (stride != 0 && stride != 1) return false;
        if (is_store(nest, i) && access->buffer->writers != 1) return false;
    }
    return true;
}

/* Whether step `from` may run at `to` instead, and holds no more memory in the meantime. */
static bool can_move(const tsm_step *step, int from, int to) {
    if (from + 1 == to) return true;
    int64_t gain = 0;
    for (int i = 0; i < step->nest->accesses.count; i++) {
        const tsm_buffer *buffer = step->nest->accesses.items[i].buffer;
        if (is_store(step->nest, i)) {
            if (buffer->latest_step != from) return false;
            gain += buffer->bytes;
        } else if (buffer && buffer->space == TSM_IN_ARENA && buffer->last_step < to) {
            gain -= tsm_max(buffer->bytes - TSM_ALIGNMENT, 0);
        }
    }
    return !step->kernel && gain >= 0;
}

/* Writes the strides that `access` has once the axes of its `nest` are split into those of `fine`.
 * False if they cannot be. */
static bool split_strides(const tsm_nest *nest, const tsm_access *access, const tsm_nest *fine,
                          int64_t *strides) {
    int axis = nest->rank - 1;
    int64_t inside = 1;
    for (int part = fine->rank - 1; part >= 0; part--) {
        for (; axis >= 0 && inside == nest->extents[axis]; axis--) inside = 1;
        strides[part] = 0;
        if (fine->extents[part] == 1) continue;
        if (axis < 0 || nest->extents[axis] / inside % fine->extents[part]) return false;
        strides[part] = access->strides[axis] * inside;
        inside *= fine->extents[part];
    }
    for (; axis >= 0 && inside == nest->extents[axis]; axis--) inside = 1;
    return axis < 0;
}

static bool can_take_axes(const tsm_step *step, const tsm_nest *fine) {
    const tsm_nest *nest = step->nest;
    int64_t strides[TSM_MAX_RANK], columns = tsm_nest_columns(fine);
    bool has_fixed_columns = step->kernel || nest->kind == TSM_NEST_ROWS;
    if (columns != tsm_nest_columns(nest) && (has_fixed_columns || columns < SHORTEST_NEW_ROW)) {
        return false;
    }
    return split_strides(nest, &nest->accesses.items[0], fine, strides);
}

/* Whether each iteration of `second` reads only what the same one of `first` stores. */
static bool reads_in_step(const tsm_nest *first, const tsm_nest *second, const tsm_nest *fine) {
    for (int i = 0; i < second->instructions.count; i++) {
        const tsm_instruction *read = &second->instructions.items[i];
        if (read->opcode != TSM_LOAD && read->opcode != TSM_LOOK_UP) continue;
        const tsm_access *loaded = &second->accesses.items[read->access];
        const tsm_instruction *store = find_store(first, loaded->buffer);
        if (!store) continue;
        const tsm_access *stored = &first->accesses.items[store->access];
        int64_t strides[2][TSM_MAX_RANK];
        split_strides(first, stored, fine, strides[0]);
        split_strides(second, loaded, fine, strides[1]);
        if (read->opcode == TSM_LOOK_UP || loaded->offset != stored->offset ||
            memcmp(strides[0], strides[1], (size_t)fine->rank * sizeof(int64_t)) != 0) {
            return false;
        }
    }
    return true;
}

/* The one of the two nests whose axes the merged one can have, or NULL. */
static const tsm_nest *choose_axes(const tsm_step *first, const tsm_step *second) {
    const tsm_nest *a = first->nest, *b = second->nest;
    if (a->instructions.count + b->instructions.count > MAX_INSTRUCTIONS ||
        (first->kernel && b->kind != TSM_NEST_MAP)) {
        return NULL;
    }
    const tsm_nest *fine = can_take_axes(second, a) ? a : can_take_axes(first, b) ? b : NULL;
    return fine && reads_in_step(a, b, fine) ? fine : NULL;
}

/* ---- Writing ---- */

typedef struct {
    tsm_arena *arena;
    tsm_nest *nest;
    int values[2][MAX_INSTRUCTIONS]; /* What each instruction of the two nests became. */
} merger;

static int copy_access(merger *state, const tsm_nest *from, int index) {
    tsm_access access = from->accesses.items[index];
    int64_t strides[TSM_MAX_RANK];
    split_strides(from, &access, state->nest, strides);
    access.strides = strides;
    return tsm_add_access(state->arena, state->nest, access);
}

static bool loads(const tsm_nest *nest, const tsm_buffer *buffer) {
    for (int i = nest->side_stores + 1; i < nest->accesses.count; i++) {
        if (nest->accesses.items[i].buffer == buffer) return true;
    }
    return false;
}

static void copy_computation(merger *state, const tsm_nest *const nests[2], int which) {
    const tsm_nest *from = nests[which];
    int *values = state->values[which];
    for (int i = 0; i < from->instructions.count - 1 - from->side_stores; i++) {
        tsm_instruction instruction = from->instructions.items[i];
        const tsm_buffer *buffer = from->accesses.items[instruction.access].buffer;
        const tsm_instruction *store =
            which == 1 && instruction.opcode == TSM_LOAD ? find_store(nests[0], buffer) : NULL;
        if (store) {
            values[i] = state->values[0][store->operands[0]];
            continue;
        }
        for (int j = 0; j < instruction.operand_count; j++) {
            instruction.operands[j] = values[instruction.operands[j]];
        }
        if (instruction.access) instruction.access = copy_access(state, from, instruction.access);
        values[i] = tsm_add_instruction(state->arena, state->nest, instruction);
    }
}

/* The nest for step `index`. It keeps those of the first's stores that a later step may need. */
static tsm_nest *merge_nests(tsm_arena *arena, const tsm_nest *const nests[2], const tsm_nest *fine,
                             int index) {
    merger state = {arena, TSM_NEW(arena, tsm_nest, 1)};
    tsm_nest *nest = state.nest;
    const tsm_nest *reducer = nests[nests[1]->kind == TSM_NEST_ROWS];
    *nest = (tsm_nest){reducer->kind, fine->rank, .chunk = reducer->chunk};
    memcpy(nest->extents, fine->extents, sizeof nest->extents);
    struct {
        int which;
        tsm_instruction instruction;
    } stores[MAX_INSTRUCTIONS];
    int count = 0;
    for (int which = 1; which >= 0; which--) {
        const tsm_nest *from = nests[which];
        for (int i = 0; is_store(from, i); i++) {
            tsm_instruction store = from->instructions.items[from->instructions.count - 1 - i];
            const tsm_buffer *buffer = from->accesses.items[store.access].buffer;
            if (buffer->last_step == index && loads(nests[1], buffer)) continue;
            nest->side_stores = store.access = copy_access(&state, from, store.access);
            stores[count].which = which;
            stores[count++].instruction = store;
        }
    }
    copy_computation(&state, nests, 0);
    copy_computation(&state, nests, 1);
    while (count-- > 0) {
        tsm_instruction store = stores[count].instruction;
        store.operands[0] = state.values[stores[count].which][store.operands[0]];
        tsm_add_instruction(arena, nest, store);
    }
    tsm_find_variation(nest);
    return nest;
}

/* ---- The sweep ---- */

/* Moves into step `index` one that stores what it reads. False if none can be. */
static bool merge_a_producer(tsm_planner *planner, int index) {
    tsm_step *steps = planner->plan->steps.items, *second = &steps[index];
    for (int i = second->nest->side_stores + 1; i < second->nest->accesses.count; i++) {
        const tsm_buffer *buffer = second->nest->accesses.items[i].buffer;
        if (!buffer || buffer->latest_step < 0) continue;
        tsm_step *first = &steps[buffer->latest_step];
        if (!first->nest || !find_store(first->nest, buffer) || !can_merge(first) ||
            !can_move(first, buffer->latest_step, index)) {
            continue;
        }
        const tsm_nest *fine = choose_axes(first, second);
        if (!fine) continue;
        const tsm_nest *const nests[] = {first->nest, second->nest};
        if (first->kernel) *second = *first;
        second->nest = merge_nests(planner->arena, nests, fine, index);
        *first = (tsm_step){0};
        return true;
    }
    return false;
}

static void note_touch(void *step_index, tsm_buffer *buffer, bool is_written) {
    (void)is_written;
    buffer->latest_step = *(int *)step_index;
    buffer->last_step = (int)tsm_max(buffer->last_step, buffer->latest_step);
}

void tsm_merge_nests(tsm_planner *planner) {
    tsm_find_lifetimes(planner);
    for (int i = 0; i < planner->buffers.count; i++) planner->buffers.items[i]->latest_step = -1;
    for (int i = 0; i < planner->plan->steps.count; i++) {
        const tsm_step *step = &planner->plan->steps.items[i];
        while (!step->kernel && can_merge(step) && merge_a_producer(planner, i)) continue;
        tsm_visit_buffers(step, note_touch, &i);
    }
}
