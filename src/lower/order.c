/* Orders a block's steps by a depth-first search with its own stack, so that a long chain is no
 * danger. Steps that are already in a valid order keep it. */
#include "lower/resolver.h"

typedef enum { UNSEEN, OPEN, PLACED } progress;

typedef struct {
    int step, next_use;
} visit;

/* For each of the block's tensors, the index of the step that makes it, or TSM_ABSENT. */
static const int *find_producers(tsm_resolver *resolver, const tsm_block *block) {
    int count = block->end_tensor - block->first_tensor;
    int *producers = TSM_NEW(&resolver->scratch, int, count);
    for (int i = 0; i < count; i++) producers[i] = TSM_ABSENT;
    for (int i = 0; i < block->steps.count; i++) {
        const tsm_step *step = &block->steps.items[i];
        for (int j = 0; j < step->output_count; j++) {
            if (step->outputs[j] != TSM_ABSENT)
                producers[step->outputs[j] - block->first_tensor] = i;
        }
    }
    return producers;
}

void tsm_order_steps(tsm_resolver *resolver, tsm_block *block) {
    int count = block->steps.count, placed = 0;
    const int *producers = find_producers(resolver, block);
    const tsm_step *steps =
        tsm_arena_copy(&resolver->scratch, block->steps.items, (size_t)count * sizeof *steps);
    progress *states = TSM_NEW(&resolver->scratch, progress, count);
    visit *stack = TSM_NEW(&resolver->scratch, visit, count);
    for (int first = 0; first < count; first++) {
        if (states[first] != UNSEEN) continue;
        states[first] = OPEN;
        stack[0] = (visit){first, 0};
        for (int top = 0; top >= 0;) {
            const tsm_step *step = &steps[stack[top].step];
            if (stack[top].next_use == step->uses.count) {
                states[stack[top--].step] = PLACED;
                block->steps.items[placed++] = *step;
                continue;
            }
            int tensor = step->uses.items[stack[top].next_use++];
            if (!tsm_defines(block, tensor)) continue;
            int producer = producers[tensor - block->first_tensor];
            if (producer == TSM_ABSENT || states[producer] == PLACED) continue;
            if (states[producer] == OPEN) {
                resolver->origin = &step->origin;
                tsm_refuse(resolver, TSM_INVALID_MODEL,
                           "the graph has a cycle: this node reads \"%s\", which depends on it",
                           resolver->program->tensors.items[tensor].name);
            }
            states[producer] = OPEN;
            stack[++top] = (visit){producer, 0};
        }
    }
}

void tsm_prune_steps(tsm_resolver *resolver, tsm_block *block) {
    bool *needed = TSM_NEW(&resolver->scratch, bool, block->end_tensor - block->first_tensor);
    tsm_mark_uses(block, &block->outputs, needed);
    int first_kept = block->steps.count;
    for (int i = block->steps.count - 1; i >= 0; i--) {
        const tsm_step *step = &block->steps.items[i];
        if (!tsm_is_needed(block, step, needed)) continue;
        tsm_mark_uses(block, &step->uses, needed);
        block->steps.items[--first_kept] = *step;
    }
    block->steps.items += first_kept;
    block->steps.count -= first_kept;
}
