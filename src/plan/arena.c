/* Gives each temporary buffer an offset in the plan's arena, by running an allocator over the
 * steps: a buffer takes the smallest hole that fits it at its first step, and leaves one after its
 * last. */
#include <string.h>

#include "plan/planner.h"

typedef struct {
    int64_t start, end;
} hole;

typedef struct {
    tsm_arena *arena;
    TSM_LIST(hole) holes; /* In order, and not touching. */
    int64_t top;          /* All from here on is free. */
    int64_t peak;
    int step;
} allocator;

/* Past this, the forgotten holes waste some memory, but a step's cost stays bounded. */
enum { MAX_HOLES = 512 };

/* Beyond any machine's memory, and far from overflowing. */
#define MAX_ARENA_BYTES ((int64_t)1 << 56)

static int64_t padded_bytes(const tsm_buffer *buffer) {
    return tsm_round_up(buffer->bytes, TSM_ALIGNMENT);
}

static void remove_hole(allocator *state, int index) {
    hole *holes = state->holes.items;
    memmove(holes + index, holes + index + 1,
            (size_t)(--state->holes.count - index) * sizeof *holes);
}

static void take(void *context, tsm_buffer *buffer, bool is_written) {
    allocator *state = context;
    buffer = tsm_merged(buffer);
    if (!is_written || buffer->space != TSM_IN_ARENA || buffer->first_step != state->step) return;
    buffer->first_step = -1; /* A step may name it twice. */
    int64_t bytes = padded_bytes(buffer);
    hole *best = NULL;
    for (int i = 0; i < state->holes.count; i++) {
        hole *next = &state->holes.items[i];
        int64_t room = next->end - next->start;
        if (room >= bytes && (!best || room < best->end - best->start)) best = next;
    }
    if (best) {
        buffer->place = best->start;
        best->start += bytes;
        if (best->start == best->end) remove_hole(state, (int)(best - state->holes.items));
    } else {
        buffer->place = state->top;
        state->top = tsm_min(state->top + bytes, MAX_ARENA_BYTES);
        state->peak = tsm_max(state->peak, state->top);
    }
}

static void give_back(void *context, tsm_buffer *buffer, bool is_written) {
    (void)is_written;
    allocator *state = context;
    buffer = tsm_merged(buffer);
    if (buffer->space != TSM_IN_ARENA || buffer->last_step != state->step || !buffer->bytes) return;
    buffer->last_step = -1;
    hole freed = {buffer->place, buffer->place + padded_bytes(buffer)};
    int index = 0;
    while (index < state->holes.count && state->holes.items[index].start < freed.start) index++;
    if (index < state->holes.count && state->holes.items[index].start == freed.end) {
        freed.end = state->holes.items[index].end;
        remove_hole(state, index);
    }
    if (index > 0 && state->holes.items[index - 1].end == freed.start) {
        freed.start = state->holes.items[--index].start;
        remove_hole(state, index);
    }
    if (freed.end == state->top) {
        state->top = freed.start;
    } else if (state->holes.count < MAX_HOLES) {
        TSM_APPEND(state->arena, &state->holes, freed);
        hole *holes = state->holes.items;
        memmove(holes + index + 1, holes + index,
                (size_t)(state->holes.count - 1 - index) * sizeof *holes);
        holes[index] = freed;
    }
}

void tsm_assign_arena(tsm_planner *planner) {
    tsm_plan *plan = planner->plan;
    allocator state = {planner->arena};
    for (int first = 0, end; first < plan->steps.count; first = end) {
        end = first + 1 + plan->steps.items[first].relays;
        for (state.step = first; state.step < end; state.step++) {
            tsm_visit_buffers(&plan->steps.items[state.step], take, &state);
        }
        for (state.step = first; state.step < end; state.step++) {
            tsm_visit_buffers(&plan->steps.items[state.step], give_back, &state);
        }
    }
    plan->arena_bytes = state.peak;
    for (int i = 0; i < planner->buffers.count; i++) {
        tsm_buffer *buffer = planner->buffers.items[i];
        buffer->space = tsm_merged(buffer)->space;
        buffer->place = tsm_merged(buffer)->place;
    }
}
