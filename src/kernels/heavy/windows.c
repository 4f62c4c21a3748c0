/* A task owns some columns of a range of consecutive pixels. It gathers their patches, and hands
 * them to the microkernels together, so that each panel of weights is fetched once for all. */
#include "kernels/heavy/windows.h"

#include "kernels/heavy/depthwise.h"
#include "kernels/heavy/finish.h"
#include "kernels/heavy/packing.h"

#define AXES 4 /* The batch, and the three that slide. */
#define MAX_PATCHES 32

static int64_t output_extent(const tsm_windows *windows, int axis) {
    return axis == 0 ? windows->batch : windows->axes[axis - 1].output;
}

/* The output pixels from one position on `axis` to the next. */
static int64_t pixels_within(const tsm_windows *windows, int axis) {
    int64_t pixels = 1;
    while (++axis < AXES) pixels *= output_extent(windows, axis);
    return pixels;
}

/* ---- Planning ---- */

int64_t TSM_KERNEL(plan_windows)(const tsm_windows *windows, const tsm_machine *machine,
                                 tsm_window_plan *plan) {
    const tsm_sliding_axis *axes = windows->axes;
    int64_t features = windows->features, width = features / windows->groups;
    int64_t pixels = pixels_within(windows, -1);
    double terms = (double)tsm_count_taps(windows) * (double)windows->depth;
    double vectors = (double)(windows->groups * tsm_divide_up(width, TSM_LANES));
    if (windows->operation != TSM_TILE_PRODUCT) terms *= 3; /* Each takes a load of its own. */
    int64_t wanted = tsm_tasks_wanted(machine, (double)(pixels + 2) * vectors * (terms + 2));

    /* A task's input stays in the second-level cache, and so does its result. */
    int64_t room = machine->level2_bytes / 2 / tsm_element_bytes(windows->dtype);
    int64_t inputs = windows->channels;
    for (int i = 0; i < 3; i++) inputs *= tsm_min(axes[i].stride, axes[i].size);
    int64_t limit = tsm_max(room / tsm_max(inputs, tsm_min(features, 256)), 8 * TSM_TILE_ROWS);
    plan->panel_columns = tsm_panel_columns(windows->dtype, width);
    plan->columns = tsm_cut_within(features, windows->groups > 1 ? width : plan->panel_columns,
                                   room / tsm_min(pixels, limit));

    /* Cut the outermost axis whose slices are small enough, both for that and for the threads. */
    int64_t column_units = tsm_divide_up(features, plan->columns.unit);
    limit = tsm_min(limit, tsm_max(pixels / tsm_divide_up(wanted, column_units), 1));
    int axis = 0;
    while (pixels_within(windows, axis) > limit) axis++;
    int64_t slice = pixels_within(windows, axis), extent = output_extent(windows, axis);
    if (axis + 1 < AXES && extent < wanted && slice > features) {
        while (output_extent(windows, ++axis) == 1) continue;
        slice = pixels_within(windows, axis);
        extent = output_extent(windows, axis);
    }
    plan->axis = axis;
    plan->is_winograd = false;
    plan->has_vnni = machine->has_vnni;
    plan->pixels = tsm_cut_within(extent, 1, limit / slice);
    int64_t copies = pixels / (slice * extent);
    plan->shares_columns =
        tsm_share_product(machine, wanted, copies, &plan->pixels, slice, &plan->columns);
    return copies * plan->pixels.pieces * plan->columns.pieces;
}

/* ---- Runs along one axis ---- */

/* The outputs `output`, `output + period` ... have the taps `tap`, `tap + tap_step` ... The first
 * tap of the first reads `input`. */
typedef struct {
    int64_t output, outputs, tap, taps, input;
} run;

typedef struct {
    tsm_sliding_axis axis;
    tsm_span span; /* The task's outputs. */
    int64_t period, tap_step;
    int64_t inputs_per_output, inputs_per_tap;       /* From one of a run to the next. */
    int64_t input_bytes, output_bytes, weight_bytes; /* From one position to the next. */
    int64_t phase;
    run current;
} walk;

static walk make_walk(tsm_sliding_axis axis, tsm_span span) {
    int64_t of_stride = tsm_common_divisor(axis.stride, axis.input_dilation);
    int64_t of_dilation = tsm_common_divisor(axis.dilation, axis.input_dilation);
    return (walk){.axis = axis,
                  .span = span,
                  .period = axis.input_dilation / of_stride,
                  .tap_step = axis.input_dilation / of_dilation,
                  .inputs_per_output = axis.stride / of_stride,
                  .inputs_per_tap = axis.dilation / of_dilation};
}

/* The longest run that starts at `output`. */
static run find_run(const walk *along, int64_t output) {
    const tsm_sliding_axis *axis = &along->axis;
    int64_t end = along->span.first + along->span.count, gap = along->inputs_per_tap;
    run found = {output, tsm_divide_up(end - output, along->period)};
    int64_t position = output * axis->stride - axis->before, tap = 0;
    for (; position % axis->input_dilation != 0; position += axis->dilation) {
        if (++tap == tsm_min(along->tap_step, axis->size)) return found;
    }
    /* Of the taps that miss the holes, those from `low` up to `high` are inside the input. The run
     * ends when the one before them comes in, or the last of them goes out. */
    int64_t taps = tsm_divide_up(axis->size - tap, along->tap_step);
    int64_t input = position / axis->input_dilation, margin = axis->input - 1 - input;
    int64_t low = input < 0 ? tsm_min(tsm_divide_up(-input, gap), taps) : 0;
    int64_t high = margin < 0 ? 0 : tsm_min(margin / gap + 1, taps);
    if (low > 0) {
        int64_t distance = -(input + (low - 1) * gap);
        found.outputs = tsm_min(found.outputs, tsm_divide_up(distance, along->inputs_per_output));
    }
    if (high > 0) {
        int64_t distance = margin - (high - 1) * gap;
        found.outputs = tsm_min(found.outputs, distance / along->inputs_per_output + 1);
    }
    if (high > low) {
        found.tap = tap + low * along->tap_step;
        found.taps = high - low;
        found.input = input + low * gap;
    }
    return found;
}

/* Moves to the next run, or back to the first after the last, and then gives false. */
static bool advance(walk *along) {
    tsm_span span = along->span;
    if (along->current.outputs == span.count) return false;
    int64_t output = along->current.output + along->current.outputs * along->period;
    bool goes_on = true;
    if (output >= span.first + span.count) {
        goes_on = ++along->phase < tsm_min(along->period, span.count);
        if (!goes_on) along->phase = 0;
        output = span.first + along->phase;
    }
    along->current = find_run(along, output);
    return goes_on;
}

/* ---- Patches ---- */

typedef struct {
    const tsm_windows *windows;
    const tsm_window_plan *plan;
    const tsm_call *call;
    tsm_span columns;
    int64_t weight_row_step;
    int64_t channel_step, tap_step; /* Within a panel of weights. */
    int64_t tap, taps;              /* Those that are being added. */
    walk walks[AXES];
    int patch_count, row_count;
    tsm_patch patches[MAX_PATCHES];
    int64_t input_offsets[TSM_MAX_ROWS], result_offsets[TSM_MAX_ROWS];
} gathering;

static bool has_last_tap(const gathering *task) {
    return task->tap + task->taps == tsm_count_taps(task->windows);
}

static void run_gathered(gathering *task, bool ends_taps) {
    bool is_last = has_last_tap(task);
    const tsm_windows *windows = task->windows;
    bool is_product = windows->operation == TSM_TILE_PRODUCT;
    int64_t size = tsm_element_bytes(windows->dtype), width = windows->features / windows->groups;
    int64_t tap_bytes = windows->depth * task->weight_row_step;
    int64_t panel_step = tsm_count_taps(windows) * tap_bytes, used_bytes = task->taps * tap_bytes;
    const char *x = task->call->operands[0];
    const char *weights = task->weight_row_step ? task->call->operands[1] : x;
    int64_t end = task->columns.first + task->columns.count;
    for (int64_t column = task->columns.first; column < end;) {
        int64_t group = column / width, panel = column % width / task->plan->panel_columns;
        const char *b = weights + group * task->plan->matrix_bytes + panel * panel_step +
                        task->tap * task->tap_step;
        tsm_tiling tiling = {.operation = windows->operation,
                             .dtype = windows->dtype,
                             .b_dtype = windows->weight_dtype,
                             .a = x + (is_product ? group * windows->depth : column) * size,
                             .b = {b, task->weight_row_step, panel_step, .is_padded = true},
                             .result = (char *)task->call->results[0] + column * size,
                             .columns = tsm_min(width, end - column),
                             .accumulates = task->tap > 0,
                             .panel_bytes = is_product ? used_bytes : 0,
                             .has_vnni = task->plan->has_vnni};
        if (is_last) tiling.finish = tsm_finish_at(task->call, tiling.result, column);
        column += tiling.columns;
        if (column < end) {
            tiling.afterwards =
                (tsm_upcoming){(uintptr_t)(b + task->plan->matrix_bytes), used_bytes};
        } else if (ends_taps) {
            tiling.afterwards = is_last ? task->call->afterwards
                                        : (tsm_upcoming){(uintptr_t)(b + used_bytes), used_bytes};
        }
        TSM_KERNEL(run_patches)(&tiling, task->patches, task->patch_count);
    }
    task->patch_count = task->row_count = 0;
}

/* The terms of the current box. */
static tsm_patch describe_terms(const gathering *task) {
    const tsm_windows *windows = task->windows;
    tsm_patch patch = {.sweeps = {{1, 1}, {1}, {1}, {1}}};
    int count = 0;
    if (windows->operation == TSM_TILE_PRODUCT) {
        patch.sweeps[count++] =
            (tsm_sweep){windows->depth, tsm_element_bytes(windows->dtype), task->channel_step};
    }
    for (int axis = AXES - 1; axis > 0; axis--) {
        const walk *along = &task->walks[axis];
        if (along->current.taps == 0) return (tsm_patch){.sweeps = {{0}, {1}, {1}, {1}}};
        patch.b_offset += along->current.tap * along->weight_bytes;
        tsm_add_sweep(&patch, &count,
                      (tsm_sweep){along->current.taps, along->inputs_per_tap * along->input_bytes,
                                  along->tap_step * along->weight_bytes});
    }
    return patch;
}

/* Pixels in a line: where the first is, and how far it is to the next. */
typedef struct {
    int64_t count, input, input_step, result, result_step;
} line;

/* Appends to the last patch if `*is_open`, and otherwise starts one with `terms`. */
static void add_line(gathering *task, const tsm_patch *terms, bool *is_open, line pixels) {
    while (pixels.count > 0) {
        if (task->row_count == TSM_MAX_ROWS || (!*is_open && task->patch_count == MAX_PATCHES)) {
            run_gathered(task, false);
            *is_open = false;
        }
        int64_t *inputs = task->input_offsets + task->row_count;
        int64_t *results = task->result_offsets + task->row_count;
        if (!*is_open) {
            tsm_patch *patch = &task->patches[task->patch_count++];
            *patch = *terms;
            patch->a_offsets = inputs;
            patch->result_offsets = results;
            *is_open = true;
        }
        int count = (int)tsm_min(pixels.count, TSM_MAX_ROWS - task->row_count);
        for (int i = 0; i < count; i++) {
            inputs[i] = pixels.input;
            results[i] = pixels.result;
            pixels.input += pixels.input_step;
            pixels.result += pixels.result_step;
        }
        task->patches[task->patch_count - 1].rows += count;
        task->row_count += count;
        pixels.count -= count;
    }
}

static void add_box(gathering *task) {
    tsm_patch terms = describe_terms(task);
    if (terms.sweeps[0].count == 0 && task->tap > 0 && !has_last_tap(task)) return;
    line lines[AXES], pixels = {0};
    int64_t input = 0, result = 0;
    for (int axis = 0; axis < AXES; axis++) {
        const walk *along = &task->walks[axis];
        input += along->current.input * along->input_bytes;
        result += along->current.output * along->output_bytes;
        bool moves = along->current.taps > 0 && along->current.outputs > 1;
        lines[axis] =
            (line){.count = along->current.outputs,
                   .input_step = moves ? along->inputs_per_output * along->input_bytes : 0,
                   .result_step = along->period * along->output_bytes};
    }
    bool is_open = false;
    pixels = lines[3];
    for (int64_t i = 0; i < lines[0].count; i++) {
        for (int64_t j = 0; j < lines[1].count; j++) {
            for (int64_t k = 0; k < lines[2].count; k++) {
                pixels.input = input + i * lines[0].input_step + j * lines[1].input_step +
                               k * lines[2].input_step;
                pixels.result = result + i * lines[0].result_step + j * lines[1].result_step +
                                k * lines[2].result_step;
                add_line(task, &terms, &is_open, pixels);
            }
        }
    }
}

static void start_walks(gathering *task, const tsm_sliding_axis *axes, const tsm_span box[AXES]) {
    const tsm_windows *windows = task->windows;
    tsm_sliding_axis batch = {windows->batch, windows->batch, 1, 1, 1, 1, 0};
    int64_t size = tsm_element_bytes(windows->dtype);
    int64_t input_bytes = windows->channels * size, output_bytes = windows->features * size;
    int64_t weight_bytes = task->tap_step;
    for (int axis = AXES - 1; axis >= 0; axis--) {
        walk *along = &task->walks[axis];
        *along = make_walk(axis == 0 ? batch : axes[axis - 1], box[axis]);
        along->current = find_run(along, box[axis].first);
        along->input_bytes = input_bytes;
        along->output_bytes = output_bytes;
        along->weight_bytes = weight_bytes;
        input_bytes *= along->axis.input;
        output_bytes *= along->axis.output;
        weight_bytes *= along->axis.size;
    }
}

static void add_taps(gathering *task, const tsm_sliding_axis *axes, const tsm_span box[AXES]) {
    start_walks(task, axes, box);
    for (int axis = 0; axis >= 0;) {
        add_box(task);
        for (axis = AXES - 1; axis >= 0 && !advance(&task->walks[axis]); axis--) continue;
    }
    run_gathered(task, true);
}

/* One tap is a window of one pixel, with less padding before it. */
static void add_one_tap(gathering *task, const tsm_span box[AXES]) {
    tsm_sliding_axis axes[3];
    int64_t tap = task->tap;
    for (int i = 2; i >= 0; i--) {
        axes[i] = task->windows->axes[i];
        axes[i].before -= tap % axes[i].size * axes[i].dilation;
        tap /= axes[i].size;
        axes[i].size = 1;
    }
    add_taps(task, axes, box);
}

void TSM_KERNEL(slide_windows)(const tsm_windows *windows, const tsm_window_plan *plan,
                               const tsm_call *call, const tsm_span box[4], tsm_span columns) {
    if (TSM_KERNEL(suits_depthwise_tiles)(windows)) {
        TSM_KERNEL(run_depthwise_tiles)(windows, plan, call, box, columns);
        return;
    }
    gathering task; /* Too large to clear. */
    task.windows = windows;
    task.plan = plan;
    task.call = call;
    task.columns = columns;
    task.weight_row_step =
        plan->matrix_bytes ? plan->panel_columns * tsm_element_bytes(windows->weight_dtype) : 0;
    task.channel_step = task.weight_row_step * (plan->is_winograd ? tsm_count_taps(windows) : 1);
    task.tap_step = task.weight_row_step * (plan->is_winograd ? 1 : windows->depth);
    task.patch_count = task.row_count = 0;
    task.tap = 0;
    task.taps = tsm_taps_at_once(windows);
    if (task.taps > 1 || tsm_count_taps(windows) == 1) {
        add_taps(&task, windows->axes, box);
    } else {
        for (; task.tap < tsm_count_taps(windows); task.tap++) add_one_tap(&task, box);
    }
}

void TSM_KERNEL(run_windows)(const tsm_windows *windows, const tsm_window_plan *plan,
                             const tsm_call *call, int64_t task) {
    tsm_span columns = {0}, box[AXES];
    if (!plan->shares_columns) columns = tsm_take_piece(plan->columns, &task);
    for (int axis = AXES - 1; axis >= 0; axis--) {
        int64_t extent = output_extent(windows, axis);
        tsm_cut cut = {extent, 1, axis < plan->axis ? extent : 1};
        box[axis] = tsm_take_piece(axis == plan->axis ? plan->pixels : cut, &task);
    }
    if (plan->shares_columns) columns = tsm_piece(plan->columns, task);
    TSM_KERNEL(slide_windows)(windows, plan, call, box, columns);
    if (call->consume) call->consume(call->context, tsm_block_of(windows->axes, box, columns));
}
