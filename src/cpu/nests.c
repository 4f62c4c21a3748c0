/* Cuts a nest into blocks, shares them among threads, and finds each block's memory. */
#include "base/pool.h"
#include "cpu/step.h"

static double cost_of_iteration(const tsm_nest *nest) {
    double cost = 0;
    for (int i = 0; i < nest->instructions.count; i++) {
        const tsm_instruction *instruction = &nest->instructions.items[i];
        if (instruction->varies & TSM_BY_COLUMN) {
            cost += tsm_primitive_is(instruction->primitive, TSM_COSTLY) ? 8 : 1;
        }
    }
    return cost < 1 ? 1 : cost;
}

static void choose_blocks(tsm_cpu_nest *nest, const tsm_cpu *cpu) {
    const tsm_nest *shape = &nest->shape;
    const tsm_tile_program *program = &nest->program;
    int64_t outer = tsm_nest_outer(shape), rows = tsm_nest_rows(shape);
    int64_t columns = tsm_nest_columns(shape), count = outer * rows * columns;
    double cost = (double)count * cost_of_iteration(shape);
    nest->cost = cost < 0x1p62 ? (int64_t)cost : INT64_MAX;
    int64_t tasks = tsm_task_count(cpu, cost);
    int64_t share = tsm_divide_up(count, tasks);

    /* Blocks are whole tiles, and as wide as they can be, since memory is read along the rows. */
    int64_t width = tsm_min(columns, program->tile_columns);
    int64_t height =
        shape->kind == TSM_NEST_COLUMNS ? shape->chunk : program->tile_elements / width;
    height = tsm_min(height, rows);
    nest->block_columns = tsm_min(columns, tsm_round_up(tsm_divide_up(share, height), width));
    if (shape->kind == TSM_NEST_ROWS) nest->block_columns = width;
    nest->block_rows = tsm_round_up(tsm_divide_up(share, columns), height);
    if (shape->kind == TSM_NEST_COLUMNS) nest->block_rows = height;

    nest->blocks =
        outer * tsm_divide_up(rows, nest->block_rows) * tsm_divide_up(columns, nest->block_columns);
    nest->tasks = tsm_min(tasks, nest->blocks);
}

static void prepare_loop(tsm_cpu_nest *nest, tsm_arena *arena, const tsm_step *step) {
    const tsm_nest *planned = step->nest;
    nest->form = tsm_describe_loop(arena, planned, /*is_consumer=*/step->kernel != NULL);
    nest->bounds = tsm_loop_bounds(arena, planned);
    nest->streams = !step->kernel && tsm_loop_streams(planned);
    nest->scratch_bytes =
        tsm_max(nest->program.scratch_bytes, tsm_loop_scratch_bytes(nest->form, planned));
}

/* All that twins share. */
static void prepare_anew(tsm_cpu_nest *nest, tsm_arena *arena, const tsm_cpu *cpu,
                         const tsm_step *step) {
    const tsm_nest *planned = step->nest;
    tsm_nest *shape = &nest->shape;
    *shape = *planned;
    shape->instructions.items =
        tsm_arena_copy(arena, planned->instructions.items,
                       (size_t)planned->instructions.count * sizeof(tsm_instruction));
    shape->accesses.items = TSM_NEW(arena, tsm_access, planned->accesses.count);
    shape->chunk_stride *= (int64_t)tsm_dtype_size(planned->accesses.items[0].dtype);
    for (int i = 0; i < planned->accesses.count; i++) {
        const tsm_access *access = &planned->accesses.items[i];
        int64_t unit = access->buffer ? (int64_t)tsm_dtype_size(access->dtype) : 1;
        int64_t *strides = TSM_NEW(arena, int64_t, shape->rank);
        for (int axis = 0; axis < shape->rank; axis++) strides[axis] = access->strides[axis] * unit;
        shape->accesses.items[i] = (tsm_access){.dtype = access->dtype, .strides = strides};
    }
    tsm_translate_nest(&nest->program, arena, cpu, planned);
    prepare_loop(nest, arena, step);
    choose_blocks(nest, cpu);
}

tsm_cpu_nest *tsm_prepare_nest(tsm_preparer *preparer, const tsm_step *step) {
    const tsm_nest *planned = step->nest;
    tsm_arena *arena = preparer->arena;
    tsm_executable *executable = preparer->executable;
    tsm_cpu_nest *nest = TSM_NEW(arena, tsm_cpu_nest, 1);
    tsm_recent_nest *twin =
        &preparer->nests[tsm_hash_nest(planned) % TSM_COUNT_OF(preparer->nests)];
    if (twin->planned && !twin->planned->kernel == !step->kernel &&
        tsm_same_but_for_buffers(twin->planned->nest, planned)) {
        *nest = *twin->prepared;
    } else {
        prepare_anew(nest, arena, executable->cpu, step);
        *twin = (tsm_recent_nest){step, nest};
    }
    nest->gains = tsm_loop_gains(nest->form, planned); /* A twin may have become a finish. */
    nest->locations = TSM_NEW(arena, tsm_location, planned->accesses.count);
    for (int i = 0; i < planned->accesses.count; i++) {
        nest->locations[i] = tsm_prepare_location(preparer, &planned->accesses.items[i]);
    }
    executable->scratch_bytes = tsm_max(executable->scratch_bytes, nest->scratch_bytes);
    TSM_APPEND(arena, &executable->nests, nest);
    return nest;
}

static void run_either_tier(const tsm_cpu_nest *nest, const tsm_nest_block *work) {
    tsm_loop_function *compiled = tsm_compiled(nest);
    if (!compiled) {
        tsm_interpret(&nest->program, work);
        return;
    }
    tsm_loop_block block = {work->cursors, nest->bounds,  work->rows,
                            work->columns, work->scratch, nest->streams};
    compiled(&block);
    if (!block.has_bad_index) return;
    const tsm_instruction *check = &nest->shape.instructions.items[block.bad_instruction];
    tsm_raise(work->status, (tsm_fault){true, check->origin, block.bad_index, check->extent});
}

/* `outer` numbers the positions along the axes before the rows. */
static void run_block(const tsm_cpu_nest *nest, const tsm_frame *frame, int64_t outer,
                      tsm_result_block block, void *scratch) {
    const tsm_nest *shape = &nest->shape;
    int rank = shape->rank;
    int64_t indices[TSM_MAX_RANK];
    indices[rank - 2] = block.row;
    indices[rank - 1] = block.column;
    for (int axis = rank - 3; axis >= 0; axis--) {
        indices[axis] = outer % shape->extents[axis];
        outer /= shape->extents[axis];
    }
    tsm_cursor cursors[TSM_MAX_ACCESSES];
    for (int i = 0; i < shape->accesses.count; i++) {
        const int64_t *strides = shape->accesses.items[i].strides;
        int64_t offset = nest->locations[i].offset;
        for (int axis = 0; axis < rank; axis++) offset += indices[axis] * strides[axis];
        if (i == 0 && shape->chunk_stride) {
            int64_t start = shape->kind == TSM_NEST_ROWS ? block.column : block.row;
            offset += start / shape->chunk * shape->chunk_stride;
        }
        cursors[i] = (tsm_cursor){tsm_base_of(frame, &nest->locations[i]), offset,
                                  strides[rank - 2], strides[rank - 1]};
    }
    tsm_nest_block work = {cursors, block.rows, block.columns, scratch, &frame->run->status};
    run_either_tier(nest, &work);
}

void tsm_consume_block(const tsm_cpu_nest *nest, const tsm_frame *frame, tsm_result_block block,
                       void *scratch) {
    int64_t rows = tsm_nest_rows(&nest->shape), end = block.row + block.rows;
    for (int64_t next = block.row; next < end; next += block.rows) {
        block.row = next % rows;
        block.rows = tsm_min(rows - block.row, end - next);
        run_block(nest, frame, next / rows, block, scratch);
    }
}

typedef struct {
    const tsm_cpu_nest *nest;
    const tsm_frame *frame;
} nest_job;

static void run_task(void *context, int64_t task, int worker) {
    const nest_job *job = context;
    const tsm_cpu_nest *nest = job->nest;
    const tsm_run *run = job->frame->run;
    int64_t rows = tsm_nest_rows(&nest->shape), columns = tsm_nest_columns(&nest->shape);
    int64_t across = tsm_divide_up(columns, nest->block_columns);
    int64_t down = tsm_divide_up(rows, nest->block_rows);
    int64_t end = (task + 1) * nest->blocks / nest->tasks;
    for (int64_t index = task * nest->blocks / nest->tasks; index < end; index++) {
        tsm_result_block block = {.row = index / across % down * nest->block_rows,
                                  .column = index % across * nest->block_columns};
        block.rows = tsm_min(nest->block_rows, rows - block.row);
        block.columns = tsm_min(nest->block_columns, columns - block.column);
        run_block(nest, job->frame, index / across / down, block,
                  run->scratch + worker * run->scratch_bytes);
    }
}

void tsm_run_nest(const tsm_cpu_step *step, const tsm_frame *frame) {
    nest_job job = {step->nest, frame};
    tsm_parallel(frame->run->cpu->machine.threads, step->nest->tasks, run_task, &job);
}
