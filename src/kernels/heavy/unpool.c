/* The gradient of a maximum pool. A task owns some lines of the result, and visits every window
 * that touches them, in order. So no two tasks write one element, and the cut changes no bit. */
#include "kernels/heavy/entries.h"
#include "kernels/heavy/tasks.h"
#include "kernels/simd.h"

static int64_t inputs_from(const tsm_unpool_problem *problem, int axis) {
    int64_t pixels = 1;
    for (; axis < 3; axis++) pixels *= problem->axes[axis].input;
    return pixels;
}

void TSM_KERNEL(prepare_unpool)(void *untyped, const tsm_machine *machine, tsm_work *work) {
    tsm_unpool_problem *problem = untyped;
    const tsm_sliding_axis *axes = problem->axes;
    int axis = 0;
    while (axis < 2 && axes[axis].input == 1) axis++;
    int64_t taps = axes[0].size * axes[1].size * axes[2].size;
    double pixels = (double)(problem->batch * axes[0].output * axes[1].output * axes[2].output);
    double vectors = (double)tsm_divide_up(problem->channels, TSM_LANES);
    int64_t wanted = tsm_tasks_wanted(machine, 4 * pixels * vectors * (double)taps);

    /* Windows on a task's border are searched twice, so a task has several windows' lines. */
    int64_t room = machine->level2_bytes / 4 / tsm_element_bytes(problem->dtype);
    int64_t lines = room / (inputs_from(problem, axis + 1) * problem->channels);
    lines = tsm_max(lines, 4 * axes[axis].size * axes[axis].dilation);
    tsm_cut *images = &problem->plan.images, *cut = &problem->plan.lines;
    problem->plan.axis = axis;
    *cut = tsm_cut_within(axes[axis].input, 1, lines);
    *images = tsm_cut_within(problem->batch, 1, lines / axes[axis].input);
    images->pieces = tsm_clamp(wanted, images->pieces, images->extent);
    cut->pieces = tsm_clamp(wanted / images->pieces, cut->pieces, cut->extent);
    *work = (tsm_work){.tasks = images->pieces * cut->pieces,
                       .scratch_bytes = taps * (int64_t)sizeof(int64_t)};
}

/* One window. Offsets count bytes, and rise from tap to tap. */
typedef struct {
    const char *x, *dy;
    char *result;
    int64_t *offsets, taps;
    int64_t owned_first, owned_end; /* The offsets that the task may write. */
    bool overlaps; /* If not, what it writes is still zero, and reading that back would stall. */
} window;

TSM_SIMD tsm_vector load(const char *from, int64_t bytes) {
    return bytes == TSM_VECTOR_BYTES ? tsm_vector_load(from) : tsm_vector_load_first(from, bytes);
}

/* Where `x` is not below the peak. If that is a NaN, only another counts. */
TSM_SIMD tsm_vector_u32 is_peak(tsm_dtype dtype, tsm_vector x, tsm_vector peak) {
    tsm_vector_f64 wide = (tsm_vector_f64)x;
    /* NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself. */
    if (dtype == TSM_FLOAT32) return (tsm_vector_u32)(x == peak) | (tsm_vector_u32)(x != x);
    return (tsm_vector_u32)(wide == (tsm_vector_f64)peak) | (tsm_vector_u32)(wide != wide);
    /* NOLINTEND(misc-redundant-expression) */
}

TSM_SIMD void route_vector(tsm_dtype dtype, window at, int64_t column, int64_t bytes) {
    tsm_vector peak = tsm_vector_lowest(dtype);
    for (int64_t tap = 0; tap < at.taps; tap++) {
        peak = tsm_vector_maximum(dtype, load(at.x + at.offsets[tap] + column, bytes), peak);
    }
    tsm_vector_u32 pending = (tsm_vector_u32)load(at.dy + column, bytes);
    for (int64_t tap = 0; tap < at.taps && at.offsets[tap] < at.owned_end; tap++) {
        int64_t offset = at.offsets[tap] + column;
        tsm_vector_u32 taken = pending & is_peak(dtype, load(at.x + offset, bytes), peak);
        pending ^= taken;
        if (offset < at.owned_first) continue;
        tsm_vector earlier = at.overlaps ? load(at.result + offset, bytes) : (tsm_vector){0};
        tsm_vector sum = tsm_vector_add(dtype, earlier, (tsm_vector)taken);
        if (bytes == TSM_VECTOR_BYTES) {
            tsm_vector_store(at.result + offset, sum);
        } else {
            tsm_vector_store_first(at.result + offset, sum, bytes);
        }
    }
}

TSM_SIMD void route_pixel(tsm_dtype dtype, window at, int64_t bytes) {
    int64_t done = 0;
    for (; bytes - done >= TSM_VECTOR_BYTES; done += TSM_VECTOR_BYTES) {
        route_vector(dtype, at, done, TSM_VECTOR_BYTES);
    }
    if (done < bytes) route_vector(dtype, at, done, bytes - done);
}

/* The positions that an output sees along an axis: the first, and how many, a dilation apart. */
static tsm_span positions_seen(const tsm_sliding_axis *axis, int64_t output) {
    int64_t first = output * axis->stride - axis->before;
    int64_t last = first + (axis->size - 1) * axis->dilation;
    if (first >= 0 && last < axis->input) return (tsm_span){first, axis->size};
    if (first < 0) first += tsm_round_up(-first, axis->dilation);
    last = tsm_min(last, axis->input - 1);
    return (tsm_span){first, last < first ? 0 : (last - first) / axis->dilation + 1};
}

static void route_window(const tsm_unpool_problem *problem, window at, const tsm_span seen[3]) {
    const tsm_sliding_axis *axes = problem->axes;
    int64_t bytes = problem->channels * tsm_element_bytes(problem->dtype);
    for (int64_t i = 0; i < seen[0].count; i++) {
        int64_t plane = (seen[0].first + i * axes[0].dilation) * axes[1].input;
        for (int64_t j = 0; j < seen[1].count; j++) {
            int64_t line = (plane + seen[1].first + j * axes[1].dilation) * axes[2].input;
            for (int64_t k = 0; k < seen[2].count; k++) {
                at.offsets[at.taps++] = (line + seen[2].first + k * axes[2].dilation) * bytes;
            }
        }
    }
    if (problem->dtype == TSM_FLOAT32) {
        route_pixel(TSM_FLOAT32, at, bytes);
    } else {
        route_pixel(TSM_FLOAT64, at, bytes);
    }
}

/* The outputs whose windows reach `lines`. */
static tsm_span outputs_reaching(const tsm_sliding_axis *axis, tsm_span lines) {
    int64_t lowest = lines.first + axis->before - (axis->size - 1) * axis->dilation;
    int64_t first = tsm_divide_up(tsm_max(lowest, 0), axis->stride);
    int64_t end = tsm_divide_up(tsm_max(lines.first + lines.count + axis->before, 0), axis->stride);
    return (tsm_span){first, tsm_min(end, axis->output) - first};
}

static void route_image(const tsm_unpool_problem *problem, const tsm_call *call, int64_t image,
                        tsm_span lines) {
    const tsm_sliding_axis *axes = problem->axes;
    int64_t bytes = problem->channels * tsm_element_bytes(problem->dtype);
    int64_t line_bytes = inputs_from(problem, problem->plan.axis + 1) * bytes;
    int64_t start = image * inputs_from(problem, 0) * bytes;
    window at = {.x = (const char *)call->operands[0] + start,
                 .result = (char *)call->results[0] + start,
                 .offsets = call->scratch,
                 .owned_first = lines.first * line_bytes,
                 .owned_end = (lines.first + lines.count) * line_bytes};
    for (int i = 0; i < 3; i++)
        at.overlaps |= (axes[i].size - 1) * axes[i].dilation >= axes[i].stride;
    memset(at.result + at.owned_first, 0, (size_t)(lines.count * line_bytes));

    tsm_span box[3] = {{0, axes[0].output}, {0, axes[1].output}, {0, axes[2].output}}, seen[3];
    box[problem->plan.axis] = outputs_reaching(&axes[problem->plan.axis], lines);
    for (int64_t i = box[0].first; i < box[0].first + box[0].count; i++) {
        seen[0] = positions_seen(&axes[0], i);
        for (int64_t j = box[1].first; j < box[1].first + box[1].count; j++) {
            seen[1] = positions_seen(&axes[1], j);
            int64_t line = ((image * axes[0].output + i) * axes[1].output + j) * axes[2].output;
            for (int64_t k = box[2].first; k < box[2].first + box[2].count; k++) {
                seen[2] = positions_seen(&axes[2], k);
                at.dy = (const char *)call->operands[1] + (line + k) * bytes;
                route_window(problem, at, seen);
            }
        }
    }
}

void TSM_KERNEL(run_unpool)(const void *untyped, const tsm_call *call, int64_t task) {
    const tsm_unpool_problem *problem = untyped;
    tsm_span lines = tsm_take_piece(problem->plan.lines, &task);
    tsm_span images = tsm_piece(problem->plan.images, task);
    int64_t line = inputs_from(problem, problem->plan.axis + 1), pixels = inputs_from(problem, 0);
    for (int64_t image = images.first; image < images.first + images.count; image++) {
        route_image(problem, call, image, lines);
        tsm_result_block block = {image * pixels + lines.first * line, lines.count * line, 0,
                                  problem->channels};
        if (call->consume) call->consume(call->context, block);
    }
}
