/* A task of a heavy kernel fetches the weights that its thread will need next, so that no kernel
 * starts by waiting for memory. A wrong guess costs only time. */
#include "cpu/kernels.h"

enum { WORTH_FETCHING = 8192 }; /* Bytes. A depthwise filter, say, is passed over. */

void tsm_link_weights(tsm_cpu_steps *steps) {
    const tsm_cpu_step *next = NULL;
    for (int i = steps->count - 1; i >= 0; i--) {
        tsm_cpu_step *step = &steps->items[i];
        if (step->run != tsm_run_kernel && !step->relay) continue;
        step->next_weights = next;
        if (tsm_work_of(step)->opening.bytes >= WORTH_FETCHING &&
            step->operands[1].space == TSM_IN_CONSTANT) {
            next = step;
        }
    }
}

/* As tsm_parallel() shares them out. */
static int64_t first_task(int threads, int64_t count, int worker) {
    return worker ? count / threads * worker + tsm_min(worker, count % threads) : 0;
}

static tsm_upcoming opening_of(const tsm_opening *opening, const void *packed, int64_t task) {
    if (task == 0) return (tsm_upcoming){(uintptr_t)packed, opening->bytes};
    int64_t piece = task / opening->tasks_in_a_row % opening->columns.pieces;
    int64_t offset = tsm_piece_start(opening->columns, piece) * opening->column_bytes;
    return (tsm_upcoming){(uintptr_t)packed + (uintptr_t)offset, opening->bytes};
}

void tsm_predict_weights(tsm_cpu_call *own, int64_t task, int worker) {
    int threads = own->frame->run->cpu->machine.threads;
    const tsm_work *work = tsm_work_of(own->step);
    const tsm_cpu_step *next = own->step->next_weights;
    if (task + 1 < work->tasks && task + 1 != first_task(threads, work->tasks, worker + 1)) {
        if (work->opening.bytes == 0) return;
        own->call.afterwards = opening_of(&work->opening, own->call.operands[1], task + 1);
    } else if (next && worker < tsm_work_of(next)->tasks) {
        work = tsm_work_of(next);
        own->call.afterwards = opening_of(&work->opening, next->operands[1].constant,
                                          first_task(threads, work->tasks, worker));
    }
}
