/* Runs the heavy kernels, with their consumers and their packing. */
#include "cpu/kernels.h"

#include <string.h>

#include "base/pool.h"

typedef struct {
    const tsm_cpu *cpu;
    const tsm_packing *packing;
    const void *source;
    void *packed;
} packing_job;

static void pack_task(void *context, int64_t task, int worker) {
    (void)worker;
    const packing_job *job = context;
    job->cpu->heavy->pack(job->packing, job->source, job->packed, task);
}

void tsm_cpu_pack(const tsm_cpu *cpu, const tsm_packing *packing, const void *source,
                  void *packed) {
    packing_job job = {cpu, packing, source, packed};
    int threads = tsm_task_count(cpu, (double)packing->bytes) > 1 ? cpu->machine.threads : 1;
    tsm_parallel(threads, packing->tasks, pack_task, &job);
}

static void consume(void *context, tsm_result_block block) {
    const tsm_cpu_call *own = context;
    tsm_frame frame = *own->frame;
    frame.relayed = own->call.results[0];
    char *scratch = (char *)own->call.scratch - tsm_consumer_scratch_bytes(own->step);
    tsm_consume_block(own->step->nest, &frame, block, scratch);
}

void tsm_start_call(tsm_cpu_call *own, const tsm_cpu_step *step, const tsm_frame *frame,
                    int worker) {
    const tsm_run *run = frame->run;
    const tsm_cpu_finish *finish = step->finish;
    tsm_call *call = &own->call;
    own->step = step;
    own->frame = frame;
    for (int i = 0; i < step->operand_count; i++) {
        call->operands[i] = tsm_locate(frame, &step->operands[i]);
    }
    for (int i = 0; i < TSM_COUNT_OF(call->results); i++) {
        call->results[i] = i < step->result_count ? tsm_locate(frame, &step->results[i]) : NULL;
    }
    call->scratch = run->scratch + worker * run->scratch_bytes + tsm_consumer_scratch_bytes(step);
    call->consume = step->nest && !finish ? consume : NULL;
    call->context = own;
    call->afterwards = (tsm_upcoming){0};
    call->finish = (tsm_finish){0};
    if (!finish) return;
    const void *addend = finish->addend ? tsm_locate(frame, finish->addend) : NULL;
    call->finish = (tsm_finish){(const float *)tsm_locate(frame, finish->bias), addend, finish->low,
                                finish->high};
}

static bool packs_each_time(const tsm_cpu_step *step) {
    return tsm_work_of(step)->packing.bytes && step->operands[1].space != TSM_IN_CONSTANT;
}

static void kernel_task(void *context, int64_t task, int worker) {
    const tsm_kernel_job *job = context;
    const tsm_problem *problem = job->step->details;
    tsm_cpu_call own;
    tsm_start_call(&own, job->step, job->frame, worker);
    if (packs_each_time(job->step)) own.call.operands[1] = job->frame->run->packed;
    tsm_predict_weights(&own, task, worker);
    problem->kernel->run(&problem->as, &own.call, task);
}

void tsm_run_kernel(const tsm_cpu_step *step, const tsm_frame *frame) {
    const tsm_work *work = tsm_work_of(step);
    const tsm_run *run = frame->run;
    if (packs_each_time(step)) {
        tsm_cpu_pack(run->cpu, &work->packing, tsm_locate(frame, &step->operands[1]), run->packed);
    }
    tsm_parallel(run->cpu->machine.threads, work->tasks, kernel_task,
                 &(tsm_kernel_job){step, frame});
}

static const tsm_problem *shared_problem(tsm_preparer *preparer, const tsm_step *planned) {
    tsm_problem problem;
    memset(&problem, 0, sizeof problem); /* It is compared as bytes, padding and all. */
    tsm_state_problem(&problem, preparer->executable->cpu, planned);
    tsm_table_entry *entry =
        tsm_table_insert(&preparer->problems, preparer->arena, &problem, sizeof problem);
    if (!entry->value)
        entry->key = entry->value = tsm_arena_copy(preparer->arena, &problem, sizeof problem);
    return entry->value;
}

void tsm_prepare_kernel(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
    tsm_executable *executable = preparer->executable;
    const tsm_problem *problem = shared_problem(preparer, planned);
    step->run = tsm_run_kernel;
    step->details = problem;
    step->flops = problem->flops;
    tsm_cpu_finish finish;
    if (step->nest && problem->work.can_finish && tsm_match_finish(step, &finish)) {
        step->finish = tsm_arena_copy(preparer->arena, &finish, sizeof finish);
        step->nest->gains = false; /* It never runs. */
    }
    int64_t scratch_bytes = tsm_consumer_scratch_bytes(step) + problem->work.scratch_bytes;
    executable->scratch_bytes = tsm_max(executable->scratch_bytes, scratch_bytes);

    const tsm_packing *packing = &problem->work.packing;
    if (!packing->bytes || planned->operands[1].buffer->space != TSM_IN_CONSTANT) {
        tsm_prepare_operands(preparer, planned, step, 0);
        executable->packed_bytes = tsm_max(executable->packed_bytes, packing->bytes);
        return;
    }
    const tsm_access *weights = &planned->operands[1];
    tsm_constant_request request = {weights->buffer->constant, packing, weights->offset};
    tsm_prepare_operands(preparer, planned, step, 1 << 1); /* They are never needed unpacked. */
    step->operands[1] =
        (tsm_location){TSM_IN_CONSTANT, .constant = tsm_fetch_constant(preparer, request)};
}
