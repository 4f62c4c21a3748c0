/* Scatter and scan. Both see a tensor as [outer, length, inner], and combine slices of `inner`
 * elements one after another, so threads share out only the other two axes. */
#include <string.h>

#include "base/pool.h"
#include "cpu/step.h"
#include "graph/build.h"

typedef struct {
    int64_t outer, length, inner;
    int64_t index_count; /* Of a scatter; 0 for a scan. */
    int64_t width;       /* The part of a slice that one piece of work has. */
    int64_t pieces, tasks;
    int64_t size;
    tsm_routine *combine; /* NULL to replace. */
    tsm_dtype summed;     /* The elements' type, if they are combined by adding. */
} slices;

typedef struct {
    const slices *shape;
    char *result, *source;
    const int64_t *indices;
} slices_job;

static void scatter(const slices_job *job, int64_t outer, int64_t start, int64_t width) {
    const slices *shape = job->shape;
    int64_t slice = shape->inner * shape->size, skipped = start * shape->size;
    char *result = job->result + outer * shape->length * slice + skipped;
    char *update = job->source + outer * shape->index_count * slice + skipped;
    int64_t bytes = width * shape->size;
    for (int64_t i = 0; i < shape->index_count; i++, update += slice) {
        char *target = result + tsm_clamp(job->indices[i], 0, shape->length - 1) * slice;
        /* Single elements are common, and a call for each would take most of the time. */
        if (width == 1 && shape->summed == TSM_FLOAT64) {
            *(double *)target += *(const double *)update;
        } else if (width == 1 && shape->summed == TSM_FLOAT32) {
            *(float *)target += *(const float *)update;
        } else if (shape->combine) {
            shape->combine((tsm_rows[]){{target, 0}, {target, 0}, {update, 0}}, 1, width);
        } else if (bytes == 8) {
            memcpy(target, update, 8);
        } else if (bytes == 4) {
            memcpy(target, update, 4);
        } else {
            memcpy(target, update, (size_t)bytes);
        }
    }
}

static void scan(const slices_job *job, int64_t outer, int64_t start, int64_t width) {
    const slices *shape = job->shape;
    int64_t slice = shape->inner * shape->size;
    int64_t first = outer * shape->length * slice + start * shape->size;
    char *result = job->result + first, *source = job->source + first;
    memcpy(result, source, (size_t)(width * shape->size));
    if (shape->length == 1) return;
    tsm_rows tiles[] = {{result + slice, slice}, {result, slice}, {source + slice, slice}};
    shape->combine(tiles, shape->length - 1, width);
}

static void slices_task(void *context, int64_t task, int worker) {
    (void)worker;
    const slices_job *job = context;
    const slices *shape = job->shape;
    int64_t across = shape->pieces / shape->outer, end = (task + 1) * shape->pieces / shape->tasks;
    for (int64_t piece = task * shape->pieces / shape->tasks; piece < end; piece++) {
        int64_t start = piece % across * shape->width;
        int64_t width = tsm_min(shape->width, shape->inner - start);
        (job->indices ? scatter : scan)(job, piece / across, start, width);
    }
}

static void run_slices(const tsm_cpu_step *step, const tsm_frame *frame) {
    const slices *shape = step->details;
    slices_job job = {shape, tsm_locate(frame, &step->results[0]),
                      tsm_locate(frame, &step->operands[step->operand_count - 1])};
    if (shape->index_count) job.indices = (const int64_t *)tsm_locate(frame, &step->operands[1]);
    tsm_parallel(frame->run->cpu->machine.threads, shape->tasks, slices_task, &job);
}

void tsm_prepare_slices(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
    const tsm_cpu *cpu = preparer->executable->cpu;
    tsm_value node = planned->kernel;
    int axis = (int)node->axis;
    slices *shape = TSM_NEW(preparer->arena, slices, 1);
    shape->outer = tsm_shape_product(node->shape, 0, axis);
    shape->length = tsm_extent(node, axis);
    shape->inner = tsm_shape_product(node->shape, axis + 1, tsm_rank(node));
    shape->index_count = node->primitive == TSM_OP_SCATTER ? node->operands[1]->count : 0;
    shape->size = (int64_t)tsm_dtype_size(node->dtype);
    if (node->combine != TSM_REPLACE) {
        shape->combine = cpu->routines->map(node->combine, node->dtype, TSM_NO_SCALAR);
    }
    if (node->combine == TSM_OP_ADD) shape->summed = node->dtype;
    step->flops = (double)node->operands[node->operand_count - 1]->count;

    int64_t tasks = tsm_task_count(cpu, 3 * step->flops);
    int64_t across = tsm_divide_up(tasks, shape->outer);
    shape->width = tsm_round_up(tsm_divide_up(shape->inner, across), TSM_ALIGNMENT);
    shape->pieces = shape->outer * tsm_divide_up(shape->inner, shape->width);
    shape->tasks = tsm_min(tasks, shape->pieces);
    step->run = run_slices;
    step->details = shape;
    tsm_prepare_operands(preparer, planned, step, 0);
}
