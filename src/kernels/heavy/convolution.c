/* Convolution and pooling, as windows.h's sliding windows. A window of one pixel that visits every
 * pixel is a matmul. */
#include "kernels/heavy/depthwise.h"
#include "kernels/heavy/entries.h"
#include "kernels/heavy/packing.h"
#include "kernels/heavy/winograd.h"

static bool is_pointwise(const tsm_convolution_problem *problem) {
    for (const tsm_sliding_axis *axis = problem->axes; axis < problem->axes + 3; axis++) {
        if (axis->size != 1 || axis->stride != 1 || axis->input_dilation != 1) return false;
        if (axis->before != 0 || axis->output != axis->input) return false;
    }
    return problem->groups == 1;
}

static tsm_matmul_problem as_matmul(const tsm_convolution_problem *problem) {
    const tsm_sliding_axis *axes = problem->axes;
    return (tsm_matmul_problem){.dtype = problem->dtype,
                                .b_dtype = problem->weight_dtype,
                                .b_is_constant = problem->weights_are_constant,
                                .m = problem->batch * axes[0].input * axes[1].input * axes[2].input,
                                .n = problem->features,
                                .k = problem->channels,
                                .a_row_stride = problem->channels,
                                .a_column_stride = 1,
                                .b_row_stride = problem->weight_strides[4],
                                .b_column_stride = problem->weight_strides[0]};
}

static tsm_windows convolution_windows(const tsm_convolution_problem *problem) {
    bool is_depthwise = problem->groups == problem->channels &&
                        problem->groups == problem->features && problem->weight_dtype != TSM_INT8;
    return (tsm_windows){.axes = problem->axes,
                         .batch = problem->batch,
                         .channels = problem->channels,
                         .features = problem->features,
                         .groups = is_depthwise ? 1 : problem->groups,
                         .depth = problem->channels / problem->groups,
                         .operation = is_depthwise ? TSM_TILE_DEPTHWISE : TSM_TILE_PRODUCT,
                         .dtype = problem->dtype,
                         .weight_dtype = problem->weight_dtype};
}

static tsm_packing describe_packing(const tsm_convolution_problem *problem,
                                    const tsm_windows *windows) {
    const tsm_sliding_axis *axes = problem->axes;
    const int64_t *strides = problem->weight_strides;
    int64_t width = problem->features / windows->groups;
    tsm_packing packing = {.element_bytes = tsm_element_bytes(problem->weight_dtype),
                           .panel_columns = problem->plan.windows.panel_columns,
                           .is_paired = problem->weight_dtype == TSM_INT8,
                           .keeps_taps_together = problem->plan.windows.is_winograd,
                           .columns = width,
                           .column_stride = strides[0],
                           .rows = {axes[0].size, axes[1].size, axes[2].size, windows->depth},
                           .row_strides = {strides[1], strides[2], strides[3], strides[4]},
                           .batch_rank = 1,
                           .batch = {windows->groups},
                           .batch_strides = {width * strides[0]}};
    TSM_KERNEL(measure_packing)(&packing);
    return packing;
}

void TSM_KERNEL(prepare_convolution)(void *untyped, const tsm_machine *machine, tsm_work *work) {
    tsm_convolution_problem *problem = untyped;
    if (is_pointwise(problem)) {
        problem->plan.pointwise = as_matmul(problem);
        TSM_KERNEL(prepare_matmul)(&problem->plan.pointwise, machine, work);
        return;
    }
    tsm_windows windows = convolution_windows(problem);
    tsm_window_plan *plan = &problem->plan.windows;
    if (TSM_KERNEL(suits_winograd)(&windows)) {
        TSM_KERNEL(plan_winograd)(&windows, machine, plan, work);
    } else {
        *work = (tsm_work){.tasks = TSM_KERNEL(plan_windows)(&windows, machine, plan)};
    }
    work->packing = describe_packing(problem, &windows);
    plan->matrix_bytes = work->packing.matrix_bytes;
    work->can_finish = tsm_tiles_finish(windows.operation, windows.weight_dtype) ||
                       TSM_KERNEL(suits_depthwise_tiles)(&windows);

    int64_t size = work->packing.element_bytes, taps = tsm_count_taps(&windows);
    int64_t terms = plan->is_winograd ? taps * tsm_min(windows.depth, TSM_WINOGRAD_DEPTH)
                                      : tsm_taps_at_once(&windows) * windows.depth;
    work->opening = (tsm_opening){
        .columns = plan->columns,
        .tasks_in_a_row = plan->shares_columns ? work->tasks / plan->columns.pieces : 1,
        .column_bytes = windows.groups > 1 ? plan->matrix_bytes / work->packing.columns
                                           : taps * windows.depth * size,
        .bytes = terms * size * plan->panel_columns};
}

void TSM_KERNEL(run_convolution)(const void *untyped, const tsm_call *call, int64_t task) {
    const tsm_convolution_problem *problem = untyped;
    if (is_pointwise(problem)) {
        TSM_KERNEL(run_matmul)(&problem->plan.pointwise, call, task);
        return;
    }
    tsm_windows windows = convolution_windows(problem);
    if (problem->plan.windows.is_winograd) {
        TSM_KERNEL(run_winograd)(&windows, &problem->plan.windows, call, task);
    } else {
        TSM_KERNEL(run_windows)(&windows, &problem->plan.windows, call, task);
    }
}

bool TSM_KERNEL(convolves_boxes)(const tsm_convolution_problem *problem) {
    if (problem->features == 1) return false; /* The others need no scratch. */
    if (!is_pointwise(problem)) return !problem->plan.windows.is_winograd;
    const tsm_matmul_plan *plan = &problem->plan.pointwise.plan;
    return !plan->widens && !plan->narrows;
}

void TSM_KERNEL(convolve_box)(const tsm_convolution_problem *problem, const tsm_call *call,
                              const tsm_span box[4], tsm_span columns) {
    tsm_result_block block = tsm_block_of(problem->axes, box, columns);
    if (is_pointwise(problem)) {
        TSM_KERNEL(multiply_block)(&problem->plan.pointwise, call, block);
        return;
    }
    tsm_windows windows = convolution_windows(problem);
    TSM_KERNEL(slide_windows)(&windows, &problem->plan.windows, call, box, columns);
    if (call->consume) call->consume(call->context, block);
}

static tsm_windows pool_windows(const tsm_pool_problem *problem) {
    return (tsm_windows){.axes = problem->axes,
                         .batch = problem->batch,
                         .channels = problem->channels,
                         .features = problem->channels,
                         .groups = 1,
                         .depth = 1,
                         .operation = problem->is_maximum ? TSM_TILE_MAXIMUM : TSM_TILE_SUM,
                         .dtype = problem->dtype,
                         .weight_dtype = problem->dtype};
}

void TSM_KERNEL(prepare_pool)(void *untyped, const tsm_machine *machine, tsm_work *work) {
    tsm_pool_problem *problem = untyped;
    tsm_windows windows = pool_windows(problem);
    *work = (tsm_work){.tasks = TSM_KERNEL(plan_windows)(&windows, machine, &problem->plan)};
    problem->plan.matrix_bytes = 0;
}

void TSM_KERNEL(run_pool)(const void *untyped, const tsm_call *call, int64_t task) {
    const tsm_pool_problem *problem = untyped;
    tsm_windows windows = pool_windows(problem);
    TSM_KERNEL(run_windows)(&windows, &problem->plan, call, task);
}

void TSM_KERNEL(pool_box)(const tsm_pool_problem *problem, const tsm_call *call,
                          const tsm_span box[4], tsm_span columns) {
    tsm_windows windows = pool_windows(problem);
    TSM_KERNEL(slide_windows)(&windows, &problem->plan, call, box, columns);
    if (call->consume) call->consume(call->context, tsm_block_of(problem->axes, box, columns));
}
