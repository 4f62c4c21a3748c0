/* Fourier transforms: makes the tables for a length, and shares the signals among threads. */
#include "kernels/fourier.h"

#include <math.h>

#include "base/pool.h"
#include "cpu/step.h"

/* Signals are transformed in groups, whose two buffers should stay near the first cache. A power of
 * two would put all of a butterfly's points in the same set of it. */
enum { GROUP_POINTS = 1 << 14, LARGEST_GROUP = 6 };

typedef struct {
    tsm_fourier_tables tables;
    int64_t signals, group, tasks;
    bool is_wide;
} transform;

typedef struct {
    const transform *shape;
    const tsm_run *run;
    const void *source;
    void *result;
} transform_job;

static void cut_buffers(double *memory, int64_t points, tsm_signals *buffers) {
    buffers[0] = (tsm_signals){memory, memory + points};
    buffers[1] = (tsm_signals){memory + 2 * points, memory + 3 * points};
}

static void transform_group(const transform_job *job, int64_t first, int64_t count,
                            double *scratch) {
    const transform *shape = job->shape;
    int64_t length = shape->tables.length;
    tsm_signals buffers[2];
    cut_buffers(scratch, count * shape->tables.size, buffers);
    for (int64_t i = 0, at = 2 * first * length; i < count; i++) {
        for (int64_t k = 0; k < length; k++, at += 2) {
            const float *narrow = job->source;
            const double *wide = job->source;
            tsm_set_signal(buffers[0], k * count + i,
                           shape->is_wide ? (tsm_complex){wide[at], wide[at + 1]}
                                          : (tsm_complex){narrow[at], narrow[at + 1]});
        }
    }
    tsm_fourier_transform(&shape->tables, count, buffers);
    for (int64_t i = 0, at = 2 * first * length; i < count; i++) {
        for (int64_t k = 0; k < length; k++, at += 2) {
            tsm_complex value = tsm_signal_at(buffers[0], k * count + i);
            if (shape->is_wide) {
                ((double *)job->result)[at] = value.real;
                ((double *)job->result)[at + 1] = value.imaginary;
            } else {
                ((float *)job->result)[at] = (float)value.real;
                ((float *)job->result)[at + 1] = (float)value.imaginary;
            }
        }
    }
}

static void transform_task(void *context, int64_t task, int worker) {
    const transform_job *job = context;
    const transform *shape = job->shape;
    double *scratch = (double *)(job->run->scratch + worker * job->run->scratch_bytes);
    int64_t end = (task + 1) * shape->signals / shape->tasks;
    for (int64_t first = task * shape->signals / shape->tasks; first < end; first += shape->group) {
        transform_group(job, first, tsm_min(shape->group, end - first), scratch);
    }
}

static void run_fourier(const tsm_cpu_step *step, const tsm_frame *frame) {
    transform_job job = {step->details, frame->run, tsm_locate(frame, &step->operands[0]),
                         tsm_locate(frame, &step->results[0])};
    tsm_parallel(frame->run->cpu->machine.threads, job.shape->tasks, transform_task, &job);
}

/* exp(-2 pi i k / n), for k below n. Whole quarter turns are taken out first, so they are exact. */
static tsm_complex root_of_unity(int64_t k, int64_t n) {
    int64_t quarters = (8 * k + n) / (2 * n);
    double angle = M_PI_2 * (double)(4 * k - quarters * n) / (double)n;
    tsm_complex root = {cos(angle), -sin(angle)};
    for (; quarters > 0; quarters--) root = (tsm_complex){root.imaginary, -root.real};
    return root;
}

static void make_chirp(tsm_arena *arena, tsm_fourier_tables *tables) {
    int64_t length = tables->length, size = tables->size;
    tsm_complex *chirp = TSM_NEW(arena, tsm_complex, length);
    tsm_complex *filter = TSM_NEW(arena, tsm_complex, size);
    tsm_signals buffers[2];
    cut_buffers(TSM_NEW(arena, double, 4 * size), size, buffers);
    for (int64_t k = 0, square = 0; k < length; k++) {
        chirp[k] = root_of_unity(square, 2 * length);
        square = (square + 2 * k + 1) % (2 * length);
        tsm_set_signal(buffers[0], k, chirp[k]);
        tsm_set_signal(buffers[0], (size - k) % size, chirp[k]);
    }
    tsm_fourier_passes(tables, 1, buffers);
    for (int64_t k = 0; k < size; k++) {
        filter[k] = (tsm_complex){buffers[0].real[k] / (double)size,
                                  buffers[0].imaginary[k] / (double)size};
    }
    tables->chirp = chirp;
    tables->filter = filter;
}

void tsm_prepare_fourier(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
    tsm_executable *executable = preparer->executable;
    tsm_value node = planned->kernel;
    int64_t length = tsm_extent(node, -2), size = tsm_fourier_size(length);
    tsm_complex *roots = TSM_NEW(preparer->arena, tsm_complex, size);
    for (int64_t k = 0; k < size; k++) roots[k] = root_of_unity(k, size);

    transform *shape = TSM_NEW(preparer->arena, transform, 1);
    shape->tables = (tsm_fourier_tables){length, size, roots};
    if (size != length) make_chirp(preparer->arena, &shape->tables);
    shape->signals = node->count / (2 * length);
    shape->group = tsm_clamp(GROUP_POINTS / size, 1, LARGEST_GROUP);
    shape->is_wide = node->dtype == TSM_FLOAT64;
    step->flops = 2.5 * (double)node->count * log2((double)length);
    shape->tasks = tsm_min(tsm_task_count(executable->cpu, 2 * step->flops),
                           tsm_divide_up(shape->signals, shape->group));
    int64_t scratch_bytes = 2 * shape->group * size * (int64_t)sizeof(tsm_complex);
    executable->scratch_bytes = tsm_max(executable->scratch_bytes, scratch_bytes);
    step->run = run_fourier;
    step->details = shape;
    tsm_prepare_operands(preparer, planned, step, 0);
}
