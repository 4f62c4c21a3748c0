/* Steps are in the order of the graph's nodes, which may put a reduction long after the tensor that
 * it reads: a bias's gradient, or a gradient's norm. Run at once instead, it finds that tensor in
 * cache, and keeps nothing large waiting for it. Buffers have no places yet, so none changes once
 * it has been read, and a step may move up as far as the last that writes what it reads. */
#include "plan/planner.h"

enum { LEAST_SHRINKING = 8 };

typedef struct {
    int index, position;
    int64_t read_bytes, written_bytes;
    bool is_fixed;
} survey;

/* A buffer's `latest_step` is the position of its last writer so far. */
static void survey_buffer(void *context, tsm_buffer *buffer, bool is_written) {
    survey *step = context;
    if (is_written) {
        step->written_bytes += buffer->bytes;
        /* What nothing reads is an output, and may have to wait for the checks. */
        step->is_fixed |= buffer->writers > 1 || buffer->last_step == step->index;
    } else if (buffer->writers > 0) {
        step->read_bytes += buffer->bytes;
        step->position = (int)tsm_max(step->position, buffer->latest_step);
    }
}

static void note_writer(void *position, tsm_buffer *buffer, bool is_written) {
    if (is_written) buffer->latest_step = *(int *)position;
}

/* The index of the step that this one should follow, or its own. */
static int choose_position(const tsm_step *step, int index) {
    if (step->kernel || !step->nest || step->nest->kind == TSM_NEST_MAP || step->may_fail) {
        return index;
    }
    survey found = {index};
    tsm_visit_buffers(step, survey_buffer, &found);
    bool shrinks = found.written_bytes <= found.read_bytes / LEAST_SHRINKING;
    return shrinks && !found.is_fixed ? found.position : index;
}

void tsm_hoist_reductions(tsm_planner *planner) {
    tsm_plan *plan = planner->plan;
    int count = plan->steps.count;
    int *positions = TSM_NEW(planner->arena, int, count);
    int *starts = TSM_NEW(planner->arena, int, count + 1);
    bool has_moves = false;
    tsm_find_lifetimes(planner);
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
