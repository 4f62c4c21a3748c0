/* Finds the convolutions whose result only the next step reads, by a window on each channel alone.
 * Such a result is often several times the size of the tensors around it. */
#include "plan/planner.h"

typedef struct {
    const tsm_planner *planner;
    const tsm_buffer *middle;
    int index;
    bool holds;
} inspection;

/* The first step writes nothing else, since a relay computes some lines twice and others never. */
static void check_first(void *context, tsm_buffer *buffer, bool is_written) {
    inspection *check = context;
    check->holds &= !is_written || tsm_merged(buffer) == check->middle;
}

/* The second step writes only new memory, so it changes nothing that the first has yet to read. */
static void check_second(void *context, tsm_buffer *buffer, bool is_written) {
    inspection *check = context;
    const int *overwrites = check->planner->options.overwrites;
    if (!is_written) return;
    buffer = tsm_merged(buffer);
    check->holds &= buffer->first_step == check->index + 1 &&
                    (buffer->space == TSM_IN_ARENA || !overwrites || overwrites[buffer->place] < 0);
}

static bool nest_touches(const tsm_nest *nest, const tsm_buffer *buffer) {
    for (int i = 0; nest && i < nest->accesses.count; i++) {
        tsm_buffer *touched = nest->accesses.items[i].buffer;
        if (touched && tsm_merged(touched) == buffer) return true;
    }
    return false;
}

static bool convolves_by_constant(const tsm_step *step) {
    return step->kernel->primitive == TSM_OP_CONVOLUTION &&
           step->operands[1].buffer->space == TSM_IN_CONSTANT;
}

static bool keeps_channels_apart(const tsm_step *step) {
    tsm_value node = step->kernel;
    if (node->primitive == TSM_OP_POOL) return true;
    return convolves_by_constant(step) && tsm_dtype_is(node->dtype, TSM_FLOAT) &&
           node->window->groups == tsm_extent(node, -1) && tsm_extent(node->operands[1], -1) == 1;
}

static bool can_relay(const tsm_planner *planner, int index) {
    const tsm_step *first = &planner->plan->steps.items[index], *second = first + 1;
    if (!first->kernel || !second->kernel || first->may_fail || second->may_fail ||
        !convolves_by_constant(first) || first->kernel->window->groups != 1 ||
        !keeps_channels_apart(second)) {
        return false;
    }
    const tsm_buffer *middle = tsm_merged(first->results[0]);
    tsm_value read = second->kernel->operands[0];
    inspection check = {planner, middle, index, .holds = true};
    tsm_visit_buffers(first, check_first, &check);
    tsm_visit_buffers(second, check_second, &check);
    return check.holds && middle->space == TSM_IN_ARENA && middle->first_step == index &&
           middle->last_step == index + 1 && tsm_merged(second->operands[0].buffer) == middle &&
           read->shape == first->kernel->shape && tsm_bytes(read) == tsm_bytes(first->kernel) &&
           !nest_touches(second->nest, middle);
}

void tsm_find_relays(tsm_planner *planner) {
    for (int i = 0; i + 1 < planner->plan->steps.count; i++) {
        if (can_relay(planner, i)) planner->plan->steps.items[i++].relays = true;
    }
}
