/* Makes buffers, and finds the steps that use each. Every phase of the planner asks. */
#include <limits.h>

#include "plan/planner.h"

tsm_buffer *tsm_new_buffer(tsm_planner *planner, size_t bytes) {
    tsm_buffer *buffer = TSM_NEW(planner->arena, tsm_buffer, 1);
    buffer->bytes = (int64_t)bytes;
    TSM_APPEND(planner->arena, &planner->buffers, buffer);
    return buffer;
}

tsm_buffer *tsm_buffer_of(tsm_planner *planner, tsm_value x) {
    tsm_node_state *state = &planner->states[x->id];
    if (!state->buffer) state->buffer = tsm_new_buffer(planner, tsm_bytes(x));
    return state->buffer;
}

tsm_buffer *tsm_merged(tsm_buffer *buffer) {
    tsm_buffer *root = buffer;
    while (root->merged_into) root = root->merged_into;
    if (root != buffer) buffer->merged_into = root;
    return root;
}

void tsm_visit_buffers(const tsm_step *step, tsm_visitor *visit, void *context) {
    for (int i = 0; step->kernel && i < step->kernel->operand_count; i++) {
        if (step->operands[i].buffer) visit(context, step->operands[i].buffer, false);
    }
    for (int i = 0; i < step->result_count; i++) {
        if (step->results[i]) visit(context, step->results[i], true);
    }
    if (step->body_arena) visit(context, step->body_arena, true);
    for (int i = 0; step->nest && i < step->nest->accesses.count; i++) {
        tsm_buffer *buffer = step->nest->accesses.items[i].buffer;
        if (buffer) visit(context, buffer, i <= step->nest->side_stores);
    }
}

static void note_use(void *step_index, tsm_buffer *buffer, bool is_written) {
    buffer = tsm_merged(buffer);
    buffer->last_step = *(int *)step_index;
    buffer->first_step = (int)tsm_min(buffer->first_step, buffer->last_step);
    buffer->writers += is_written;
}

void tsm_find_lifetimes(tsm_planner *planner) {
    for (int i = 0; i < planner->buffers.count; i++) {
        tsm_buffer *buffer = planner->buffers.items[i];
        buffer->first_step = INT_MAX;
        buffer->last_step = -1;
        buffer->writers = 0;
    }
    for (int i = 0; i < planner->plan->steps.count; i++) {
        tsm_visit_buffers(&planner->plan->steps.items[i], note_use, &i);
    }
}
