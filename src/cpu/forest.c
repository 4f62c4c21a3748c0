/* Decision forests. Threads share out the samples, and never the trees. */
#include "kernels/forest.h"

#include "base/pool.h"
#include "cpu/step.h"

/* Of one walk from a root to a leaf, in cheap operations. */
enum { COST_OF_WALK = 64 };

typedef struct {
    tsm_forest_tables tables;
    int64_t rows, tasks;
    const double *samples;
    double *totals;
} forest_job;

static void forest_task(void *context, int64_t task, int worker) {
    (void)worker;
    const forest_job *job = context;
    int64_t end = (task + 1) * job->rows / job->tasks;
    for (int64_t row = task * job->rows / job->tasks; row < end; row += TSM_FOREST_BLOCK) {
        tsm_forest_block(&job->tables, job->samples + row * job->tables.features,
                         tsm_min(TSM_FOREST_BLOCK, end - row),
                         job->totals + row * job->tables.targets);
    }
}

static void run_forest(const tsm_cpu_step *step, const tsm_frame *frame) {
    forest_job job = *(const forest_job *)step->details;
    job.samples = (const double *)tsm_locate(frame, &step->operands[TSM_SAMPLES]);
    job.tables.roots = (const int64_t *)tsm_locate(frame, &step->operands[TSM_ROOTS]);
    job.tables.nodes = (const tsm_tree_node *)tsm_locate(frame, &step->operands[TSM_TREE_NODES]);
    job.tables.votes = (const tsm_vote *)tsm_locate(frame, &step->operands[TSM_VOTES]);
    job.totals = (double *)tsm_locate(frame, &step->results[0]);
    tsm_parallel(frame->run->cpu->machine.threads, job.tasks, forest_task, &job);
}

void tsm_prepare_forest(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
    tsm_value node = planned->kernel;
    forest_job *job = TSM_NEW(preparer->arena, forest_job, 1);
    job->tables = (tsm_forest_tables){.trees = node->operands[TSM_ROOTS]->count,
                                      .features = tsm_extent(node->operands[TSM_SAMPLES], 1),
                                      .targets = node->extent,
                                      .combine = node->combine};
    job->rows = tsm_extent(node, 0);
    step->flops = (double)job->rows * (double)job->tables.trees;
    job->tasks =
        tsm_min(tsm_task_count(preparer->executable->cpu, COST_OF_WALK * step->flops), job->rows);
    step->run = run_forest;
    step->details = job;
    tsm_prepare_operands(preparer, planned, step, 0);
}
