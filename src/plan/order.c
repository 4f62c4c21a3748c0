/* Steps are in the order of the graph's nodes, which may put a reduction long after the tensor that
 * it reads: a bias's gradient, or a gradient's norm. Run at once instead, it finds that tensor in
 * cache, and keeps nothing large waiting for it. Buffers have no places yet, so none changes once
 * it has been read, and a step may move up as far as the last that writes what it reads.
 *
 * The steps that make eager outputs move up in the same way. */
#include "plan/planner.h"

enum { LEAST_SHRINKING = 8 };

typedef struct {
    int index, position;
    int64_t read_bytes, written_bytes;
    bool is_shared, is_unread, is_urgent; /* Some buffer that it writes. */
} survey;

/* A buffer's `latest_step` is the position of its last writer so far. */
static void survey_buffer(void *context, tsm_buffer *buffer, bool is_written) {
    survey *step = context;
    if (is_written) {
        step->written_bytes += buffer->bytes;
        step->is_shared |= buffer->writers > 1;
        step->is_unread |= buffer->last_step == step->index;
        step->is_urgent |= buffer->is_urgent;
    } else if (buffer->writers > 0 && buffer->first_step != step->index) {
        step->read_bytes += buffer->bytes;
        step->position = (int)tsm_max(step->position, buffer->latest_step);
    }
}

static void note_writer(void *position, tsm_buffer *buffer, bool is_written) {
    if (is_written) buffer->latest_step = *(int *)position;
}

static bool is_map(const tsm_step *step) {
    return !step->kernel && step->nest && step->nest->kind == TSM_NEST_MAP;
}

static void urge_source(void *context, tsm_buffer *buffer, bool is_written) {
    (void)context;
    buffer->is_urgent |= !is_written;
}

/* The outputs are urgent, and so is what they are made from element by element. */
static void find_urgent_buffers(tsm_planner *planner) {
    const tsm_plan *plan = planner->plan;
    for (int i = 0; i < plan->output_count; i++) planner->outputs[i]->is_urgent = true;
    for (int i = plan->steps.count - 1; i >= 0; i--) {
        const tsm_step *step = &plan->steps.items[i];
        if (is_map(step) && step->nest->accesses.items[0].buffer->is_urgent)
            tsm_visit_buffers(step, urge_source, NULL);
    }
}

/* The index of the step that this one should follow, or its own. */
static int choose_position(const tsm_step *step, int index) {
    survey found = {index};
    tsm_visit_buffers(step, survey_buffer, &found);
    if (step->may_fail || found.is_shared) return index;
    if (found.is_urgent) return found.position;
    /* What nothing reads is an output, and may have to wait for the checks. */
    if (step->kernel || !step->nest || is_map(step) || found.is_unread) return index;
    return found.written_bytes <= found.read_bytes / LEAST_SHRINKING ? found.position : index;
}

void tsm_hoist_steps(tsm_planner *planner) {
    tsm_plan *plan = planner->plan;
    int count = plan->steps.count;
    int *positions = TSM_NEW(planner->arena, int, count);
    int *starts = TSM_NEW(planner->arena, int, count + 1);
    bool has_moves = false;
    tsm_find_lifetimes(planner);
    if (planner->options.eager_outputs) find_urgent_buffers(planner);
    for (int i = 0; i < count; i++) {
        positions[i] = choose_position(&plan->steps.items[i], i);
        tsm_visit_buffers(&plan->steps.items[i], note_writer, &positions[i]);
        starts[positions[i] + 1]++;
        has_moves |= positions[i] != i;
    }
    if (!has_moves) return;
    /* A counting sort, which is stable. */
    tsm_step *sorted = TSM_NEW(planner->arena, tsm_step, plan->steps.capacity);
    for (int i = 0; i < count; i++) starts[i + 1] += starts[i];
    for (int i = 0; i < count; i++) sorted[starts[positions[i]]++] = plan->steps.items[i];
    plan->steps.items = sorted;
}
