/* Runs two heavy steps as one relay: see tsm_relay. The first does the work of both. A worker's
 * scratch holds that of either consumer, and then the relay's. */
#include "base/pool.h"
#include "cpu/kernels.h"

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

/* The first step's consumer must find the middle tensor where the relay holds it. */
static void redirect_consumer(const tsm_step *planned, tsm_cpu_nest *nest) {
    const tsm_buffer *middle = planned->results[0];
    for (int i = 0; i < planned->nest->accesses.count; i++) {
        const tsm_buffer *buffer = planned->nest->accesses.items[i].buffer;
        if (!buffer || buffer->space != TSM_IN_ARENA || buffer->place != middle->place) continue;
        nest->locations[i].is_relayed = true;
        nest->locations[i].offset -= middle->place;
    }
}

void tsm_prepare_relay(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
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
    if (step->nest) redirect_consumer(planned, step->nest);
}
