/* What passes from one heavy kernel to the next. A task fetches the weights that its thread will
 * need next, so that no kernel starts by waiting for memory; and two steps may run as a relay. */
#include "base/pool.h"
#include "cpu/kernels.h"

enum { WORTH_FETCHING = 8192 }; /* Bytes. A depthwise filter, say, is passed over. */

/* ---- Fetching weights ahead ---- */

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

/* ---- Relays ---- */

static int64_t relay_scratch_offset(const tsm_cpu_step *step) {
    int64_t bytes = tsm_max(tsm_consumer_scratch_bytes(step), tsm_consumer_scratch_bytes(step + 1));
    return tsm_round_up(bytes, TSM_ALIGNMENT);
}

static void relay_task(void *context, int64_t task, int worker) {
    const tsm_kernel_job *job = context;
    const tsm_cpu_step *step = job->step;
    const tsm_run *run = job->frame->run;
    tsm_cpu_call first, second;
    tsm_start_call(&first, step, job->frame, worker);
    tsm_start_call(&second, step + 1, job->frame, worker);
    tsm_predict_weights(&first, task, worker);
    char *scratch = run->scratch + worker * run->scratch_bytes + relay_scratch_offset(step);
    run->cpu->heavy->run_relay(&step->relay->problem, &first.call, &second.call, scratch, task);
}

static void run_relay(const tsm_cpu_step *step, const tsm_frame *frame) {
    tsm_parallel(frame->run->cpu->machine.threads, step->relay->work.tasks, relay_task,
                 &(tsm_kernel_job){step, frame});
}

static void run_nothing(const tsm_cpu_step *step, const tsm_frame *frame) {
    (void)step, (void)frame;
}

static void prepare_relay(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
    tsm_executable *executable = preparer->executable;
    const tsm_cpu *cpu = executable->cpu;
    const tsm_problem *first = step[0].details, *second = step[1].details;
    tsm_cpu_relay relay = {{&first->as.convolution}, first->work};
    if (second->kernel == &cpu->heavy->pool) {
        relay.problem.pool = &second->as.pool;
    } else {
        relay.problem.depthwise = &second->as.convolution;
    }
    if (!cpu->heavy->prepare_relay(&relay.problem, &cpu->machine, &relay.work)) return;
    step->relay = tsm_arena_copy(preparer->arena, &relay, sizeof relay);
    step[0].run = run_relay;
    step[1].run = run_nothing;
    executable->scratch_bytes =
        tsm_max(executable->scratch_bytes, relay_scratch_offset(step) + relay.work.scratch_bytes);
    const tsm_buffer *middle = planned->results[0];
    for (int i = 0; step->nest && i < planned->nest->accesses.count; i++) {
        const tsm_buffer *buffer = planned->nest->accesses.items[i].buffer;
        if (!buffer || buffer->space != TSM_IN_ARENA || buffer->place != middle->place) continue;
        step->nest->locations[i].is_relayed = true;
        step->nest->locations[i].offset -= middle->place;
    }
}

void tsm_link_kernels(tsm_preparer *preparer, const tsm_plan *plan, tsm_cpu_steps *steps) {
    const tsm_cpu_step *next = NULL;
    for (int i = steps->count - 1; i >= 0; i--) {
        tsm_cpu_step *step = &steps->items[i];
        if (step->run != tsm_run_kernel) continue;
        if (step->finish) step->nest->gains = false; /* Only now has every twin copied it. */
        if (plan->steps.items[i].relays) prepare_relay(preparer, &plan->steps.items[i], step);
        step->next_weights = step->relay ? step[1].next_weights : next;
        if (tsm_work_of(step)->opening.bytes >= WORTH_FETCHING &&
            step->operands[1].space == TSM_IN_CONSTANT) {
            next = step;
        }
    }
}
