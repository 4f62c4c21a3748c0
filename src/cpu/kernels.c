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

struct tsm_cpu_relay {
    tsm_relay problem;
    tsm_work work;
};

typedef struct {
    const tsm_cpu_step *step;
    tsm_frame frame;
    tsm_call call;
} kernel_job;

/* A worker's scratch holds the consumer's, and then the kernel's. */
static int64_t consumer_scratch_bytes(const tsm_cpu_step *step) {
    return step->nest ? step->nest->scratch_bytes : 0;
}

static void consume(void *context, tsm_result_block block) {
    kernel_job *job = context;
    char *scratch = (char *)job->call.scratch - consumer_scratch_bytes(job->step);
    job->frame.relayed = job->call.results[0];
    tsm_consume_block(job->step->nest, &job->frame, block, scratch);
}

static kernel_job describe_job(const tsm_cpu_step *step, const tsm_frame *frame) {
    kernel_job job = {step, *frame, {.has_vnni = frame->run->cpu->has_vnni}};
    const tsm_cpu_finish *finish = step->finish;
    if (finish) {
        const char *addend = finish->addend ? tsm_locate(frame, finish->addend) : NULL;
        job.call.finish = (tsm_finish){(const float *)tsm_locate(frame, finish->bias),
                                       (const float *)addend, finish->low, finish->high};
    } else if (step->nest) {
        job.call.consume = consume;
    }
    for (int i = 0; i < step->operand_count; i++) {
        job.call.operands[i] = tsm_locate(frame, &step->operands[i]);
    }
    for (int i = 0; i < step->result_count; i++) {
        job.call.results[i] = tsm_locate(frame, &step->results[i]);
    }
    return job;
}

/* Readies a worker's own copy of a job. */
static void take_job(kernel_job *job, int worker) {
    const tsm_run *run = job->frame.run;
    job->call.scratch =
        run->scratch + worker * run->scratch_bytes + consumer_scratch_bytes(job->step);
    job->call.context = job;
}

/* ---- Fetching weights ahead ---- */

/* As tsm_parallel() shares them out. */
static int64_t first_task(int threads, int64_t count, int worker) {
    return count / threads * worker + tsm_min(worker, count % threads);
}

static const tsm_work *work_of(const tsm_cpu_step *step) {
    return step->relay ? &step->relay->work : &((const tsm_problem *)step->details)->work;
}

static tsm_upcoming opening_of(const tsm_opening *opening, const void *packed, int64_t task) {
    if (opening->bytes == 0) return (tsm_upcoming){0};
    int64_t piece = task / opening->tasks_in_a_row % opening->columns.pieces;
    int64_t offset = tsm_piece_start(opening->columns, piece) * opening->column_bytes;
    return (tsm_upcoming){(uintptr_t)packed + (uintptr_t)offset, opening->bytes};
}

/* The weights that a worker needs after `task`, if nobody helps it and it helps nobody. */
static tsm_upcoming predict_weights(const kernel_job *job, int64_t task, int worker) {
    int threads = job->frame.run->cpu->machine.threads;
    const tsm_work *work = work_of(job->step);
    if (task + 1 < work->tasks && task + 1 != first_task(threads, work->tasks, worker + 1)) {
        return opening_of(&work->opening, job->call.operands[1], task + 1);
    }
    const tsm_cpu_step *next = job->step->next_weights;
    if (!next || worker >= work_of(next)->tasks) return (tsm_upcoming){0};
    return opening_of(&work_of(next)->opening, next->operands[1].constant,
                      first_task(threads, work_of(next)->tasks, worker));
}

/* ---- Running ---- */

static void kernel_task(void *context, int64_t task, int worker) {
    kernel_job job = *(const kernel_job *)context;
    const tsm_problem *problem = job.step->details;
    take_job(&job, worker);
    job.call.afterwards = predict_weights(&job, task, worker);
    problem->kernel->run(&problem->as, &job.call, task);
}

static void run_kernel(const tsm_cpu_step *step, const tsm_frame *frame) {
    const tsm_problem *problem = step->details;
    const tsm_run *run = frame->run;
    kernel_job job = describe_job(step, frame);
    if (problem->work.packing.bytes && step->operands[1].space != TSM_IN_CONSTANT) {
        tsm_cpu_pack(run->cpu, &problem->work.packing, job.call.operands[1], run->packed);
        job.call.operands[1] = run->packed;
    }
    tsm_parallel(run->cpu->machine.threads, problem->work.tasks, kernel_task, &job);
}

static int64_t relay_scratch_offset(const tsm_cpu_step *step) {
    return tsm_round_up(tsm_max(consumer_scratch_bytes(step), consumer_scratch_bytes(step + 1)),
                        TSM_ALIGNMENT);
}

static void relay_task(void *context, int64_t task, int worker) {
    const kernel_job *jobs = context;
    kernel_job first = jobs[0], second = jobs[1];
    const tsm_run *run = first.frame.run;
    take_job(&first, worker);
    take_job(&second, worker);
    first.call.afterwards = predict_weights(&first, task, worker);
    char *scratch = run->scratch + worker * run->scratch_bytes + relay_scratch_offset(first.step);
    run->cpu->heavy->run_relay(&first.step->relay->problem, &first.call, &second.call, scratch,
                               task);
}

static void run_relay(const tsm_cpu_step *step, const tsm_frame *frame) {
    kernel_job jobs[] = {describe_job(step, frame), describe_job(step + 1, frame)};
    tsm_parallel(frame->run->cpu->machine.threads, step->relay->work.tasks, relay_task, jobs);
}

static void run_nothing(const tsm_cpu_step *step, const tsm_frame *frame) {
    (void)step, (void)frame;
}

/* ---- Preparing ---- */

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
    tsm_cpu_finish finish;
    if (step->nest && problem->work.can_finish && tsm_match_finish(step, &finish)) {
        step->finish = tsm_arena_copy(preparer->arena, &finish, sizeof finish);
    }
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
        if (step->run != run_kernel) continue;
        if (step->finish) step->nest->gains = false; /* Only now has every twin copied it. */
        if (plan->steps.items[i].relays) prepare_relay(preparer, &plan->steps.items[i], step);
        step->next_weights = step->relay ? step[1].next_weights : next;
        if (work_of(step)->opening.bytes >= WORTH_FETCHING &&
            step->operands[1].space == TSM_IN_CONSTANT) {
            next = step;
        }
    }
}
