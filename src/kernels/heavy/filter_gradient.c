/* The gradient of a convolution's weights. A task owns some channels and features of one part, and
 * sums them in scratch, as a matrix whose rows are the channels and, within each, the taps.
 *
 * The outputs at which a tap falls on real input form a box, so a tap's channels are a patch for
 * the microkernels, whose terms are those pixels. Padding and the holes of a dilated input are
 * never read. Pixels are taken in blocks that the shapes alone decide, and each block is summed
 * apart. */
#include "kernels/heavy/entries.h"
#include "kernels/heavy/packing.h"
#include "kernels/heavy/winograd_gradient.h"

#define AXES 4 /* The batch, and the three that slide. */
#define MAX_PATCHES 32
#define BLOCK_PIXELS 256

/* A depthwise convolution is seen as one group, each of whose features has a channel of its own. */
static bool is_depthwise(const tsm_filter_gradient_problem *problem) {
    return problem->groups == problem->channels && problem->groups == problem->features;
}

static int64_t count_taps(const tsm_filter_gradient_problem *problem) {
    return problem->axes[0].size * problem->axes[1].size * problem->axes[2].size;
}

static int64_t sum_row_step(const tsm_filter_gradient_problem *problem) {
    int64_t features = tsm_largest_piece(problem->plan.features);
    return tsm_staggered(features * tsm_element_bytes(problem->dtype));
}

static int64_t sum_bytes(const tsm_filter_gradient_problem *problem) {
    return tsm_largest_piece(problem->plan.channels) * count_taps(problem) * sum_row_step(problem);
}

/* Each task repeats a transform, and falls back on sliding the window as a whole. So that this
 * changes no bit from one machine to another, the shapes alone decide the tasks. */
static void plan_winograd(tsm_filter_gradient_problem *problem, tsm_work *work) {
    tsm_filter_gradient_plan *plan = &problem->plan;
    plan->groups = (tsm_cut){1, 1, 1};
    plan->channels = tsm_cut_within(problem->channels, TSM_LANES, 128);
    plan->features = tsm_cut_within(problem->features, TSM_PANEL_BYTES / 4, 128);
    int64_t bytes = TSM_KERNEL(winograd_gradient_scratch)(tsm_largest_piece(plan->channels));
    *work = (tsm_work){.tasks = problem->parts * plan->channels.pieces * plan->features.pieces,
                       .scratch_bytes = sum_bytes(problem) + bytes};
}

void TSM_KERNEL(prepare_filter_gradient)(void *untyped, const tsm_machine *machine,
                                         tsm_work *work) {
    tsm_filter_gradient_problem *problem = untyped;
    if (TSM_KERNEL(suits_winograd_gradient)(problem)) {
        plan_winograd(problem, work);
        return;
    }
    tsm_filter_gradient_plan *plan = &problem->plan;
    const tsm_sliding_axis *axes = problem->axes;
    int64_t groups = is_depthwise(problem) ? 1 : problem->groups, taps = count_taps(problem);
    int64_t depth = problem->channels / problem->groups, width = problem->features / groups;
    int64_t room = machine->level2_bytes / 4 / tsm_element_bytes(problem->dtype);
    plan->features = tsm_cut_within(width, tsm_panel_columns(problem->dtype, width), 256);
    plan->channels =
        tsm_cut_within(depth, TSM_TILE_ROWS, room / (taps * tsm_largest_piece(plan->features)));

    double pixels = (double)(problem->batch * axes[0].output * axes[1].output * axes[2].output);
    double vectors = (double)(groups * tsm_divide_up(width, TSM_LANES));
    int64_t wanted = tsm_tasks_wanted(machine, pixels * vectors * (double)(taps * depth));
    plan->groups = (tsm_cut){groups, 1, tsm_min(groups, tsm_divide_up(wanted, problem->parts))};
    int64_t copies = problem->parts * plan->groups.pieces;
    tsm_balance(machine, wanted, copies, &plan->channels, taps, &plan->features);
    *work = (tsm_work){.tasks = copies * plan->channels.pieces * plan->features.pieces,
                       .scratch_bytes = sum_bytes(problem)};
}

/* ---- Patches ---- */

typedef struct {
    const tsm_filter_gradient_problem *problem;
    tsm_tiling tiling;
    tsm_span channels;
    tsm_sliding_axis axes[AXES];
    int64_t input_bytes[AXES], output_bytes[AXES]; /* From one position to the next. */
    int patch_count, row_count;
    tsm_patch patches[MAX_PATCHES];
    int64_t input_offsets[TSM_MAX_ROWS], sum_offsets[TSM_MAX_ROWS];
} gathering;

/* Along one axis: the outputs of `span` at which `tap` sees real input, and what it sees there. */
typedef struct {
    int64_t count, output, output_step, input, input_step;
} meeting;

static meeting meet(const tsm_sliding_axis *axis, tsm_span span, int64_t tap) {
    int64_t shift = tap * axis->dilation - axis->before, holes = axis->input_dilation;
    int64_t margin = (axis->input - 1) * holes - shift;
    if (margin < 0) return (meeting){0};
    int64_t first = tsm_max(span.first, shift < 0 ? tsm_divide_up(-shift, axis->stride) : 0);
    int64_t end = tsm_min(span.first + span.count, margin / axis->stride + 1);
    while (first < end && (first * axis->stride + shift) % holes != 0) first++;
    if (first >= end) return (meeting){0};
    int64_t period = holes / tsm_common_divisor(axis->stride, holes);
    return (meeting){tsm_divide_up(end - first, period), first, period,
                     (first * axis->stride + shift) / holes, period * axis->stride / holes};
}

static void run_gathered(gathering *task) {
    TSM_KERNEL(run_patches)(&task->tiling, task->patches, task->patch_count);
    task->patch_count = task->row_count = 0;
}

static bool have_same_terms(const tsm_patch *a, const tsm_patch *b) {
    for (int i = 0; i < TSM_SWEEPS; i++) {
        tsm_sweep x = a->sweeps[i], y = b->sweeps[i];
        if (x.count != y.count || x.a_step != y.a_step || x.b_step != y.b_step) return false;
    }
    return a->b_offset == b->b_offset;
}

/* Taps that meet the same outputs share a patch, which fills the tiles where channels are few. */
static void add_tap(gathering *task, const tsm_patch *terms, int64_t input, int64_t tap) {
    int64_t size = tsm_element_bytes(task->problem->dtype), row_step = sum_row_step(task->problem);
    int64_t taps = count_taps(task->problem);
    for (int64_t done = 0; done < task->channels.count;) {
        if (task->row_count == TSM_MAX_ROWS || task->patch_count == MAX_PATCHES) run_gathered(task);
        int64_t *inputs = task->input_offsets + task->row_count;
        int64_t *sums = task->sum_offsets + task->row_count;
        if (!task->patch_count || !have_same_terms(&task->patches[task->patch_count - 1], terms)) {
            tsm_patch *patch = &task->patches[task->patch_count++];
            *patch = *terms;
            patch->a_offsets = inputs;
            patch->result_offsets = sums;
        }
        int count = (int)tsm_min(task->channels.count - done, TSM_MAX_ROWS - task->row_count);
        for (int i = 0; i < count; i++, done++) {
            inputs[i] = input + done * size;
            sums[i] = (done * taps + tap) * row_step;
        }
        task->patches[task->patch_count - 1].rows += count;
        task->row_count += count;
    }
}

static void add_meetings(gathering *task, const meeting along[AXES], int64_t tap) {
    tsm_patch terms = {.sweeps = {{1, 1}, {1}, {1}, {1}}};
    int64_t input = 0;
    int count = 0;
    for (int axis = AXES - 1; axis >= 0; axis--) {
        if (along[axis].count == 0) return;
        input += along[axis].input * task->input_bytes[axis];
        terms.b_offset += along[axis].output * task->output_bytes[axis];
        tsm_add_sweep(&terms, &count,
                      (tsm_sweep){along[axis].count,
                                  along[axis].input_step * task->input_bytes[axis],
                                  along[axis].output_step * task->output_bytes[axis]});
    }
    add_tap(task, &terms, input, tap);
}

static void add_block(gathering *task, const tsm_span box[AXES]) {
    const tsm_sliding_axis *axes = task->axes;
    meeting along[AXES] = {meet(&axes[0], box[0], 0)};
    int64_t tap = 0;
    for (int64_t i = 0; i < axes[1].size; i++) {
        along[1] = meet(&axes[1], box[1], i);
        for (int64_t j = 0; j < axes[2].size; j++) {
            along[2] = meet(&axes[2], box[2], j);
            for (int64_t k = 0; k < axes[3].size; k++) {
                along[3] = meet(&axes[3], box[3], k);
                add_meetings(task, along, tap++);
            }
        }
    }
    run_gathered(task);
}

static void add_images(gathering *task, tsm_span images) {
    tsm_cut cuts[AXES];
    int64_t room = BLOCK_PIXELS, blocks = 1;
    for (int axis = AXES - 1; axis >= 0; axis--) {
        int64_t extent = axis == 0 ? images.count : task->axes[axis].output;
        cuts[axis] = tsm_cut_within(extent, 1, room);
        room /= extent;
        blocks *= cuts[axis].pieces;
    }
    for (int64_t block = 0; block < blocks; block++) {
        tsm_span box[AXES];
        int64_t rest = block;
        for (int axis = AXES - 1; axis >= 0; axis--) box[axis] = tsm_take_piece(cuts[axis], &rest);
        box[0].first += images.first;
        add_block(task, box);
    }
}

static void start_gathering(gathering *task, const tsm_filter_gradient_problem *problem) {
    const tsm_sliding_axis batch = {problem->batch, problem->batch, 1, 1, 1, 1, 0};
    int64_t size = tsm_element_bytes(problem->dtype);
    int64_t input_bytes = problem->channels * size, output_bytes = problem->features * size;
    task->problem = problem;
    task->patch_count = task->row_count = 0;
    for (int axis = AXES - 1; axis >= 0; axis--) {
        task->axes[axis] = axis == 0 ? batch : problem->axes[axis - 1];
        task->input_bytes[axis] = input_bytes;
        task->output_bytes[axis] = output_bytes;
        input_bytes *= task->axes[axis].input;
        output_bytes *= task->axes[axis].output;
    }
}

void TSM_KERNEL(run_filter_gradient)(const void *untyped, const tsm_call *call, int64_t task) {
    const tsm_filter_gradient_problem *problem = untyped;
    const tsm_filter_gradient_plan *plan = &problem->plan;
    gathering share; /* Too large to clear. */
    start_gathering(&share, problem);
    share.channels = tsm_take_piece(plan->channels, &task);
    tsm_span features = tsm_take_piece(plan->features, &task);
    tsm_span groups = tsm_take_piece(plan->groups, &task);
    tsm_span images = tsm_piece((tsm_cut){problem->batch, 1, problem->parts}, task);

    int64_t size = tsm_element_bytes(problem->dtype), row_step = sum_row_step(problem);
    int64_t taps = count_taps(problem), depth = plan->channels.extent;
    int64_t rows = share.channels.count * taps;
    const tsm_filter_sums owned = {images, share.channels, features, call->scratch, row_step};
    for (int64_t group = groups.first; group < groups.first + groups.count; group++) {
        int64_t feature = group * plan->features.extent + features.first;
        int64_t channel = is_depthwise(problem) ? feature : group * depth + share.channels.first;
        share.tiling = (tsm_tiling){
            .operation = is_depthwise(problem) ? TSM_TILE_DEPTHWISE : TSM_TILE_PRODUCT,
            .dtype = problem->dtype,
            .b_dtype = problem->dtype,
            .a = (const char *)call->operands[0] + channel * size,
            .b = {(const char *)call->operands[1] + feature * size, 0, TSM_PANEL_BYTES},
            .result = call->scratch,
            .columns = features.count,
            .accumulates = true};
        memset(call->scratch, 0, (size_t)(rows * row_step));
        if (!TSM_KERNEL(suits_winograd_gradient)(problem)) {
            add_images(&share, images);
        } else if (!TSM_KERNEL(add_winograd_gradient)(problem, call, &owned,
                                                      owned.sums + sum_bytes(problem))) {
            memset(call->scratch, 0, (size_t)(rows * row_step));
            add_images(&share, images);
        }
        int64_t first =
            ((task * problem->features + feature) * depth + share.channels.first) * taps;
        tsm_matrix sums = {call->scratch, size, features.count, rows, 1, row_step / size};
        TSM_KERNEL(copy_matrix)((char *)call->results[0] + first * size, depth * taps * size, sums);
    }
}
