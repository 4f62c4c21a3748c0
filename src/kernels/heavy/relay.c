/* A task owns some channels of some lines of one image. It goes down them in bands: the first
 * kernel makes the lines that a band needs, in scratch, and the second reads them from there. Lines
 * that two bands need are kept, so only those at a task's edges are ever made twice.
 *
 * Both kernels index whole tensors, so they are told where the middle one would start if those
 * lines lay at their place in it. */
#include "kernels/heavy/entries.h"
#include "kernels/heavy/packing.h"
#include "kernels/heavy/windows.h"

#define LARGE_IMAGE 512 /* Pixels. */

static const tsm_sliding_axis *second_axes(const tsm_relay *relay) {
    return relay->pool ? relay->pool->axes : relay->depthwise->axes;
}

static int64_t reach_of(const tsm_sliding_axis *axis) {
    return (axis->size - 1) * axis->dilation + 1;
}

static int64_t pixels_in_line(const tsm_relay *relay) {
    int64_t pixels = 1;
    for (int i = relay->plan.axis + 1; i < 3; i++) pixels *= second_axes(relay)[i].input;
    return pixels;
}

static int64_t pixel_bytes(const tsm_relay *relay) {
    return relay->first->features * tsm_element_bytes(relay->first->dtype);
}

bool TSM_KERNEL(prepare_relay)(tsm_relay *relay, const tsm_machine *machine, tsm_work *work) {
    const tsm_convolution_problem *first = relay->first;
    const tsm_sliding_axis *axes = second_axes(relay);
    int axis = 0;
    while (axis < 2 && axes[axis].input * axes[axis].output == 1 && axes[axis].before == 0) axis++;
    const tsm_sliding_axis *down = &axes[axis];
    if (down->input_dilation != 1 || !TSM_KERNEL(convolves_boxes)(first)) return false;
    if (relay->depthwise && !TSM_KERNEL(convolves_boxes)(relay->depthwise)) return false;
    relay->plan.axis = axis;
    int64_t width = pixels_in_line(relay), line_bytes = width * pixel_bytes(relay);
    /* Small images do better together, since they then share each pass over the weights. */
    if (first->batch > 1 && down->input * width < LARGE_IMAGE) return false;
    int64_t overlap = tsm_max(reach_of(down) - down->stride, 0);
    int64_t room = machine->level2_bytes / 2 / line_bytes;
    if (room < reach_of(down)) return false;
    relay->plan.band = tsm_min((room - reach_of(down)) / down->stride + 1, down->output);

    int64_t terms = first->channels, taps = 1;
    for (int i = 0; i < 3; i++) terms *= first->axes[i].size, taps *= axes[i].size;
    /* Each tap of the second takes a load of its own. */
    double cost = (double)(first->batch * down->input * width) *
                  (double)tsm_divide_up(first->features, TSM_LANES) * (double)(terms + 3 * taps);
    /* A thread's lines should be several times those that it shares with the next. */
    int64_t weight =
        tsm_min(width * down->stride, TSM_ROWS_TO_HIDE_WEIGHTS * down->stride / (2 * overlap + 1));
    tsm_cut *lines = &relay->plan.lines, *columns = &relay->plan.columns;
    *lines = (tsm_cut){down->output, 1, 1};
    *columns = (tsm_cut){first->features, tsm_panel_columns(first->dtype, first->features), 1};
    relay->plan.shares_columns = tsm_share_product(machine, tsm_tasks_wanted(machine, cost),
                                                   first->batch, lines, weight, columns);
    work->tasks = first->batch * lines->pieces * columns->pieces;
    work->scratch_bytes = ((relay->plan.band - 1) * down->stride + reach_of(down)) * line_bytes;
    work->opening.columns = *columns;
    work->opening.tasks_in_a_row = relay->plan.shares_columns ? first->batch * lines->pieces : 1;
    return true;
}

/* The lines of the middle tensor that these of the result need. */
static tsm_span lines_read(const tsm_sliding_axis *down, tsm_span lines) {
    int64_t first = lines.first * down->stride - down->before;
    int64_t end = first + (lines.count - 1) * down->stride + reach_of(down);
    first = tsm_clamp(first, 0, down->input);
    return (tsm_span){first, tsm_clamp(end, first, down->input) - first};
}

static void describe_box(tsm_span box[4], const tsm_sliding_axis *axes, int64_t image, int axis,
                         tsm_span lines) {
    box[0] = (tsm_span){image, 1};
    for (int i = 0; i < 3; i++) box[i + 1] = i == axis ? lines : (tsm_span){0, axes[i].output};
}

/* Moves the lines of `held` that are `needed` to the start of `scratch`, and gives their count. */
static int64_t keep_lines(const tsm_relay *relay, char *scratch, tsm_span held, tsm_span needed,
                          int64_t row_bytes) {
    int64_t kept = tsm_max(held.first + held.count - needed.first, 0);
    int64_t width = pixels_in_line(relay), step = pixel_bytes(relay);
    const char *from = scratch + (held.count - kept) * width * step;
    for (int64_t i = 0; from != scratch && i < kept * width; i++) {
        memcpy(scratch + i * step, from + i * step, (size_t)row_bytes);
    }
    return kept;
}

void TSM_KERNEL(run_relay)(const tsm_relay *relay, tsm_call *first, tsm_call *second, void *scratch,
                           int64_t task) {
    tsm_span columns = {0}, held = {0}, box[4];
    if (!relay->plan.shares_columns) columns = tsm_take_piece(relay->plan.columns, &task);
    tsm_span lines = tsm_take_piece(relay->plan.lines, &task);
    int64_t image = task % relay->first->batch;
    if (relay->plan.shares_columns) {
        columns = tsm_piece(relay->plan.columns, task / relay->first->batch);
    }
    int axis = relay->plan.axis;
    const tsm_sliding_axis *down = &second_axes(relay)[axis];
    int64_t size = tsm_element_bytes(relay->first->dtype);
    int64_t line_bytes = pixels_in_line(relay) * pixel_bytes(relay);
    tsm_cut bands = tsm_cut_within(lines.count, 1, relay->plan.band);
    for (int64_t i = 0; i < bands.pieces; i++) {
        tsm_span band = tsm_piece(bands, i);
        band.first += lines.first;
        tsm_span needed = lines_read(down, band);
        int64_t kept = keep_lines(relay, scratch, held, needed, columns.count * size);
        int64_t offset = (image * down->input + needed.first) * line_bytes + columns.first * size;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it lies outside the scratch. */
        second->operands[0] = first->results[0] = (void *)((uintptr_t)scratch - (uintptr_t)offset);
        if (needed.count > kept) {
            tsm_span fresh = {needed.first + kept, needed.count - kept};
            describe_box(box, relay->first->axes, image, axis, fresh);
            TSM_KERNEL(convolve_box)(relay->first, first, box, columns);
        }
        held = needed;
        describe_box(box, second_axes(relay), image, axis, band);
        if (relay->pool) {
            TSM_KERNEL(pool_box)(relay->pool, second, box, columns);
        } else {
            TSM_KERNEL(convolve_box)(relay->depthwise, second, box, columns);
        }
    }
}
