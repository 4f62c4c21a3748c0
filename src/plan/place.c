/* Removes copies by merging buffers. Fusion is naive on purpose: it copies each output to where the
 * caller wants it, and copies a tensor before updating a part of it. Here a copy goes if its two
 * sides can be the same memory, and that is all that working in place means. */
#include "plan/planner.h"

static void merge(tsm_buffer *temporary, tsm_buffer *into) {
    temporary->merged_into = into;
    into->first_step = (int)tsm_min(into->first_step, temporary->first_step);
    into->last_step = (int)tsm_max(into->last_step, temporary->last_step);
}

/* Whether the nest's access visits every element of its buffer once, in order. */
static bool is_whole(const tsm_nest *nest, const tsm_access *access) {
    int64_t count = 1;
    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (nest->extents[axis] > 1 && access->strides[axis] != count) return false;
        count *= nest->extents[axis];
    }
    return count * (int64_t)tsm_dtype_size(access->dtype) == access->buffer->bytes;
}

/* If the step only copies one whole buffer to another, the source; otherwise NULL. */
static tsm_buffer *copied_buffer(const tsm_step *step) {
    const tsm_nest *nest = step->nest;
    if (step->kernel || !nest || !tsm_nest_copies(nest)) return NULL;
    const tsm_access *accesses = nest->accesses.items;
    bool is_copy = is_whole(nest, &accesses[0]) && is_whole(nest, &accesses[1]);
    return is_copy ? tsm_merged(accesses[1].buffer) : NULL;
}

/* A copy of a temporary is not needed if the temporary dies there, or the copy is never changed.
 * An eager output may be, by whoever is waiting for it. */
static void remove_copy(const tsm_planner *planner, tsm_step *step, int index) {
    tsm_buffer *source = copied_buffer(step);
    if (!source || source->space != TSM_IN_ARENA) return;
    tsm_buffer *target = step->nest->accesses.items[0].buffer;
    bool is_eager = planner->options.eager_outputs && target->space == TSM_IN_OUTPUT;
    if (source->last_step > index && (target->writers > 1 || is_eager)) return;
    merge(source, target);
    step->nest = NULL;
}

/* Whether the nest's `store` may go into `buffer`: it needs each element only in the iteration that
 * replaces it. */
static bool can_overwrite(const tsm_nest *nest, const tsm_access *store, const tsm_buffer *buffer) {
    for (int i = 0; i < nest->instructions.count; i++) {
        const tsm_instruction *instruction = &nest->instructions.items[i];
        if (instruction->opcode != TSM_LOAD && instruction->opcode != TSM_LOOK_UP) continue;
        const tsm_access *load = &nest->accesses.items[instruction->access];
        if (load->buffer != buffer) continue;
        if (instruction->opcode == TSM_LOOK_UP || !is_whole(nest, load) || !is_whole(nest, store) ||
            tsm_dtype_size(load->dtype) != tsm_dtype_size(store->dtype)) {
            return false;
        }
    }
    return true;
}

static bool kernel_reads(const tsm_step *step, const tsm_buffer *buffer) {
    for (int i = 0; step->kernel && i < step->kernel->operand_count; i++) {
        if (step->operands[i].buffer == buffer) return true;
    }
    return false;
}

/* Whether a temporary that will replace `old` can be written straight over it. */
static bool can_replace(const tsm_planner *planner, const tsm_buffer *fresh, const tsm_buffer *old,
                        int last_check) {
    if (fresh->space != TSM_IN_ARENA || fresh->first_step <= last_check) return false;
    if (!old || old->last_step < fresh->first_step) return true;
    const tsm_step *writer = &planner->plan->steps.items[fresh->first_step];
    if (old->last_step != fresh->first_step || kernel_reads(writer, old)) return false;
    const tsm_access *store = &writer->nest->accesses.items[writer->nest->side_stores];
    while (store > writer->nest->accesses.items && tsm_merged(store->buffer) != fresh) store--;
    return can_overwrite(writer->nest, store, old);
}

static void place_overwriting_outputs(tsm_planner *planner) {
    tsm_plan *plan = planner->plan;
    int last_check = -1;
    for (int i = 0; i < plan->steps.count && !planner->is_body; i++) {
        if (plan->steps.items[i].may_fail) last_check = i;
    }
    for (int i = 0; i < plan->output_count; i++) {
        tsm_value output = planner->graph->outputs.items[i];
        if (planner->options.overwrites[i] < 0 || !output->count) continue;
        tsm_buffer *fresh = tsm_merged(planner->outputs[i]);
        const tsm_buffer *old = planner->inputs[planner->options.overwrites[i]];
        if (can_replace(planner, fresh, old, last_check)) {
            tsm_step *writer = &plan->steps.items[fresh->first_step];
            if (old && copied_buffer(writer) == old) writer->nest = NULL;
            fresh->space = TSM_IN_OUTPUT;
            fresh->place = i;
        } else {
            tsm_buffer *final = tsm_new_buffer(planner, tsm_bytes(output));
            final->space = TSM_IN_OUTPUT;
            final->place = i;
            tsm_append_copy(planner, output, final, fresh);
        }
    }
}

/* A kernel can put its blocks where its consumer will store them, unless something is there that
 * the consumer has yet to read, or that must survive a failed run. */
static void share_with_consumer(const tsm_planner *planner, const tsm_step *step) {
    if (!step->kernel || !step->nest) return;
    const tsm_access *store = &step->nest->accesses.items[0];
    tsm_buffer *target = tsm_merged(store->buffer);
    const int *overwrites = planner->options.overwrites;
    if (target->space == TSM_IN_OUTPUT && overwrites && overwrites[target->place] >= 0) return;
    if (can_overwrite(step->nest, store, step->results[0])) merge(step->results[0], target);
}

void tsm_place_buffers(tsm_planner *planner) {
    tsm_plan *plan = planner->plan;
    tsm_find_lifetimes(planner);
    for (int i = 0; i < plan->steps.count; i++) remove_copy(planner, &plan->steps.items[i], i);
    if (planner->options.overwrites) place_overwriting_outputs(planner);
    int kept = 0;
    for (int i = 0; i < plan->steps.count; i++) {
        tsm_step step = plan->steps.items[i];
        share_with_consumer(planner, &step);
        if (step.nest || step.kernel) plan->steps.items[kept++] = step;
    }
    plan->steps.count = kept;
}
