/* Runs the heavy kernels, with their consumers and their packing. */
#include <string.h>

#include "base/pool.h"
#include "cpu/problem.h"
#include "cpu/step.h"

enum { WORTH_FETCHING = 8192 }; /* Bytes. A depthwise filter, say, is passed over. */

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

typedef struct {
    const tsm_cpu_step *step;
    const tsm_frame *frame;
    tsm_call call;
} kernel_job;

/* A worker's scratch holds the consumer's, and then the kernel's. */
static int64_t consumer_scratch_bytes(const tsm_cpu_step *step) {
    return step->nest ? step->nest->scratch_bytes : 0;
}

static void consume(void *context, tsm_result_block block) {
    const kernel_job *job = context;
    char *scratch = (char *)job->call.scratch - consumer_scratch_bytes(job->step);
    tsm_consume_block(job->step->nest, job->frame, block, scratch);
}

/* As tsm_parallel() shares them out. */
static int64_t first_task(int threads, int64_t count, int worker) {
    return count / threads * worker + tsm_min(worker, count % threads);
}

static const tsm_work *work_of(const tsm_cpu_step *step) {
    return &((const tsm_problem *)step->details)->work;
}

static tsm_upcoming opening_of(const tsm_opening *opening, const void *packed, int64_t task) {
    if (opening->bytes == 0) return (tsm_upcoming){0};
    int64_t piece = task / opening->tasks_in_a_row % opening->columns.pieces;
    int64_t offset = tsm_piece_start(opening->columns, piece) * opening->column_bytes;
    return (tsm_upcoming){(uintptr_t)packed + (uintptr_t)offset, opening->bytes};
}

/* The weights that a worker needs after `task`, if nobody helps it and it helps nobody. */
static tsm_upcoming predict_weights(const kernel_job *job, int64_t task, int worker) {
    int threads = job->frame->run->cpu->machine.threads;
    const tsm_work *work = work_of(job->step);
    if (task + 1 < work->tasks && task + 1 != first_task(threads, work->tasks, worker + 1)) {
        return opening_of(&work->opening, job->call.operands[1], task + 1);
    }
    const tsm_cpu_step *next = job->step->next_weights;
    if (!next || worker >= work_of(next)->tasks) return (tsm_upcoming){0};
    return opening_of(&work_of(next)->opening, next->operands[1].constant,
                      first_task(threads, work_of(next)->tasks, worker));
}

static void kernel_task(void *context, int64_t task, int worker) {
    kernel_job job = *(const kernel_job *)context;
    const tsm_problem *problem = job.step->details;
    const tsm_run *run = job.frame->run;
    job.call.scratch =
        run->scratch + worker * run->scratch_bytes + consumer_scratch_bytes(job.step);
    job.call.context = &job;
    job.call.afterwards = predict_weights(&job, task, worker);
    problem->kernel->run(&problem->as, &job.call, task);
}

static void run_kernel(const tsm_cpu_step *step, const tsm_frame *frame) {
    const tsm_problem *problem = step->details;
    const tsm_run *run = frame->run;
    kernel_job job = {
        step, frame, {.consume = step->nest ? consume : NULL, .has_vnni = run->cpu->has_vnni}};
    for (int i = 0; i < step->operand_count; i++) {
        job.call.operands[i] = tsm_locate(frame, &step->operands[i]);
    }
    for (int i = 0; i < step->result_count; i++) {
        job.call.results[i] = tsm_locate(frame, &step->results[i]);
    }
    if (problem->work.packing.bytes && step->operands[1].space != TSM_IN_CONSTANT) {
        tsm_cpu_pack(run->cpu, &problem->work.packing, job.call.operands[1], run->packed);
        job.call.operands[1] = run->packed;
    }
    tsm_parallel(run->cpu->machine.threads, problem->work.tasks, kernel_task, &job);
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
    step->run = run_kernel;
    step->details = problem;
    step->flops = problem->flops;
    int64_t scratch_bytes = consumer_scratch_bytes(step) + problem->work.scratch_bytes;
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

void tsm_link_kernels(tsm_cpu_steps *steps) {
    const tsm_cpu_step *next = NULL;
    for (int i = steps->count - 1; i >= 0; i--) {
        tsm_cpu_step *step = &steps->items[i];
        step->next_weights = next;
        if (step->run == run_kernel && work_of(step)->opening.bytes >= WORTH_FETCHING &&
            step->operands[1].space == TSM_IN_CONSTANT) {
            next = step;
        }
    }
}
