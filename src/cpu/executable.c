/* Prepares a plan's steps, lays out the workspace, and runs the steps in order. */
#include "base/error.h"
#include "base/machine.h"
#include "cpu/step.h"

tsm_cpu tsm_cpu_describe(tsm_isa isa, int threads) {
    tsm_cpu cpu = {isa == TSM_ISA_BEST ? tsm_best_isa() : isa,
                   &tsm_routines_baseline,
                   &tsm_heavy_kernels_baseline,
                   {threads, tsm_cache_bytes(1), tsm_cache_bytes(2), tsm_widens_slowly()}};
    cpu.machine.has_vnni = tsm_has_vnni(cpu.isa);
#ifdef __x86_64__
    if (cpu.isa == TSM_ISA_AVX2) {
        cpu.routines = &tsm_routines_avx2;
        cpu.heavy = &tsm_heavy_kernels_avx2;
    } else if (cpu.isa == TSM_ISA_AVX512) {
        cpu.routines = &tsm_routines_avx512;
        cpu.heavy = &tsm_heavy_kernels_avx512;
    }
#endif
    return cpu;
}

/* ---- Preparing ---- */

char *tsm_fetch_constant(tsm_preparer *preparer, tsm_constant_request request) {
    tsm_value value = request.value;
    if (value->primitive == TSM_OP_LITERAL && !request.packing) {
        return tsm_arena_copy(preparer->arena, value->data, tsm_bytes(value));
    }
    const void *data;
    tsm_constant_source *source = &preparer->constants;
    preparer->status = source->fetch(source->context, request, &data, preparer->error);
    if (preparer->status != TSM_OK) longjmp(*preparer->arena->escape, 1);
    return (char *)data;
}

tsm_location tsm_prepare_location(tsm_preparer *preparer, const tsm_access *access) {
    const tsm_buffer *buffer = access->buffer;
    if (!buffer) return (tsm_location){TSM_IN_CONSTANT, .offset = access->offset};
    tsm_location location = {buffer->space,
                             .offset = access->offset * (int64_t)tsm_dtype_size(access->dtype)};
    if (buffer->space == TSM_IN_ARENA) {
        location.offset += buffer->place;
    } else if (buffer->space == TSM_IN_CONSTANT) {
        location.constant = tsm_fetch_constant(preparer, (tsm_constant_request){buffer->constant});
    } else {
        location.index = (int)buffer->place;
    }
    return location;
}

/* The bytes that a kernel reads of an operand, each counted once. */
static double bytes_read(tsm_value operand, const tsm_access *access) {
    double bytes = access->buffer ? (double)tsm_dtype_size(access->dtype) : 0;
    for (int axis = 0; access->buffer && axis < tsm_rank(operand); axis++) {
        if (access->strides[axis]) bytes *= (double)tsm_extent(operand, axis);
    }
    return bytes;
}

void tsm_prepare_operands(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step,
                          uint64_t skipped) {
    step->operand_count = planned->kernel->operand_count;
    step->operands = TSM_NEW(preparer->arena, tsm_location, step->operand_count);
    for (int i = 0; i < step->operand_count; i++, skipped >>= 1) {
        step->bytes += bytes_read(planned->kernel->operands[i], &planned->operands[i]);
        if (!(skipped & 1))
            step->operands[i] = tsm_prepare_location(preparer, &planned->operands[i]);
    }
}

static void prepare_results(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
    step->result_count = planned->result_count;
    step->results = TSM_NEW(preparer->arena, tsm_location, step->result_count);
    for (int i = 0; i < step->result_count; i++) {
        step->results[i] = tsm_prepare_location(preparer, &(tsm_access){planned->results[i]});
        if (planned->results[i] && !planned->nest)
            step->bytes += (double)planned->results[i]->bytes;
    }
}

static void name_step(tsm_arena *arena, tsm_cpu_step *step, const tsm_step *planned) {
    tsm_type type = tsm_step_type(planned);
    step->kind = tsm_step_kind(planned);
    step->origin = planned->node->origin;
    step->origins = tsm_step_origins(arena, planned);
    step->dtype = type.dtype;
    step->rank = type.shape.rank;
    step->extents = tsm_arena_copy(arena, type.shape.extents, (size_t)step->rank * sizeof(int64_t));
}

static void prepare_step(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
    name_step(preparer->arena, step, planned);
    if (planned->nest) step->nest = tsm_prepare_nest(preparer, planned);
    if (!planned->kernel) {
        step->run = tsm_run_nest;
        return;
    }
    prepare_results(preparer, planned, step);
    tsm_primitive primitive = planned->kernel->primitive;
    if (planned->bodies[0]) {
        tsm_prepare_control(preparer, planned, step);
    } else if (primitive == TSM_OP_HOST) {
        tsm_prepare_host(preparer, planned, step);
    } else if (primitive == TSM_OP_FOURIER) {
        tsm_prepare_fourier(preparer, planned, step);
    } else if (primitive == TSM_OP_FOREST) {
        tsm_prepare_forest(preparer, planned, step);
    } else if (primitive == TSM_OP_SCATTER || primitive == TSM_OP_SCAN) {
        tsm_prepare_slices(preparer, planned, step);
    } else {
        tsm_prepare_kernel(preparer, planned, step);
    }
}

tsm_cpu_steps tsm_prepare_steps(tsm_preparer *preparer, const tsm_plan *plan) {
    int count = plan->steps.count;
    tsm_cpu_steps steps = {TSM_NEW(preparer->arena, tsm_cpu_step, count), count, count};
    for (int i = 0; i < count; i++) prepare_step(preparer, &plan->steps.items[i], &steps.items[i]);
    for (int i = 0; i < count; i++) {
        const tsm_step *planned = &plan->steps.items[i];
        if (planned->relays) tsm_prepare_relay(preparer, planned, &steps.items[i]);
    }
    tsm_link_weights(&steps);
    return steps;
}

/* Apart from its caller, so that nothing which setjmp() would have to preserve changes here. */
static bool prepare_or_escape(tsm_preparer *preparer, const tsm_cpu *cpu, const tsm_plan *plan) {
    jmp_buf escape;
    if (setjmp(escape)) return preparer->arena->escape = NULL, false;
    preparer->arena->escape = &escape;
    tsm_executable *executable = preparer->executable = TSM_NEW(preparer->arena, tsm_executable, 1);
    executable->cpu = cpu;
    executable->arena_bytes = plan->arena_bytes;
    executable->steps = tsm_prepare_steps(preparer, plan);
    if (plan->finished_outputs) {
        executable->finished_outputs = tsm_arena_copy(preparer->arena, plan->finished_outputs,
                                                      (size_t)plan->steps.count * sizeof(int));
    }
    executable->packed_bytes = tsm_round_up(executable->packed_bytes, TSM_ALIGNMENT);
    executable->scratch_bytes = tsm_round_up(executable->scratch_bytes, TSM_ALIGNMENT);
    preparer->arena->escape = NULL;
    return true;
}

tsm_status tsm_executable_create(tsm_arena *arena, const tsm_cpu *cpu, const tsm_plan *plan,
                                 tsm_constant_source constants, tsm_executable **executable,
                                 tsm_error *error) {
    tsm_preparer preparer = {arena, .constants = constants, .error = error};
    if (!prepare_or_escape(&preparer, cpu, plan)) {
        return preparer.status != TSM_OK ? preparer.status : tsm_out_of_memory(error);
    }
    *executable = preparer.executable;
    return TSM_OK;
}

bool tsm_executable_enlist(tsm_executable *executable, tsm_tier *tier) {
    for (int i = 0; i < executable->nests.count; i++) {
        tsm_cpu_nest *nest = executable->nests.items[i];
        if (nest->gains && !(nest->loop = tsm_tier_enlist(tier, nest->form))) return false;
    }
    return true;
}

/* ---- Running ----
 * The workspace holds the arena, the packed operand, the workers' scratch and the bindings. */

size_t tsm_executable_workspace_bytes(const tsm_executable *executable) {
    return (size_t)(executable->arena_bytes + executable->packed_bytes +
                    executable->scratch_bytes * executable->cpu->machine.threads) +
           (size_t)executable->binding_count * sizeof(void *);
}

int64_t tsm_executable_arena_bytes(const tsm_executable *executable) {
    return executable->arena_bytes;
}

int tsm_executable_step_count(const tsm_executable *executable) { return executable->steps.count; }

void tsm_run_steps(const tsm_cpu_steps *steps, const tsm_frame *frame) {
    for (int i = 0; i < steps->count && !tsm_has_stopped(frame->run); i++) {
        const tsm_cpu_step *step = &steps->items[i];
        step->run(step, frame);
        const tsm_cpu_nest *nest = step->nest;
        if (nest && nest->loop && !tsm_compiled(nest)) tsm_loop_warm(nest->loop, nest->cost);
    }
}

/* A relay's two steps are timed as one, and given shares of that by their arithmetic. A depthwise
 * window's is done at about a third of the speed. */
static void share_seconds(const tsm_cpu_step *steps, double *seconds) {
    double total = seconds[0] + seconds[1], weights[] = {steps[0].flops, 3 * steps[1].flops};
    for (int i = 0; i < 2; i++) seconds[i] = total * weights[i] / (weights[0] + weights[1]);
}

static void time_steps(const tsm_cpu_steps *steps, const tsm_frame *frame, double *seconds) {
    double start = tsm_seconds();
    for (int i = 0; i < steps->count; i++) {
        tsm_run_steps(&(tsm_cpu_steps){&steps->items[i], 1, 1}, frame);
        double end = tsm_seconds();
        seconds[i] += end - start;
        if (i > 0 && steps->items[i - 1].relay)
            share_seconds(&steps->items[i - 1], &seconds[i - 1]);
        start = end;
    }
}

static void announce_steps(const tsm_executable *executable, const tsm_frame *frame,
                           tsm_listener listener) {
    for (int i = 0; i < executable->steps.count && !tsm_has_stopped(frame->run); i++) {
        tsm_run_steps(&(tsm_cpu_steps){&executable->steps.items[i], 1, 1}, frame);
        listener.hear(listener.context, executable->finished_outputs[i]);
    }
}

tsm_status tsm_executable_run(const tsm_executable *executable, void *const *inputs,
                              void *const *outputs, void *workspace, tsm_run_context *context,
                              double *seconds, tsm_error *error) {
    const tsm_cpu *cpu = executable->cpu;
    tsm_run run = {cpu, .scratch_bytes = executable->scratch_bytes, .status = {ATOMIC_FLAG_INIT},
                   .context = context, .error = error};
    run.packed = (char *)workspace + executable->arena_bytes;
    run.scratch = run.packed + executable->packed_bytes;
    run.bindings = (void **)(run.scratch + run.scratch_bytes * cpu->machine.threads);
    tsm_frame frame = {&run, workspace, inputs, outputs};
    if (seconds) {
        time_steps(&executable->steps, &frame, seconds);
    } else if (executable->finished_outputs && context->listener.hear) {
        announce_steps(executable, &frame, context->listener);
    } else {
        tsm_run_steps(&executable->steps, &frame);
    }
    return run.status.fault.raised ? tsm_report_fault(error, &run.status.fault) : run.failure;
}
