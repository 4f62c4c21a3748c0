/* At each of points.h's points there is a matrix product of transformed inputs [tile, channel] with
 * transformed weights [channel, feature].
 * A task transforms its tiles' inputs once, and then takes the features a panel at a time.
 *
 * The transforms turn an infinity into NaN and spread that over the tile, so a tile's panel that
 * comes out other than finite is done again by sliding the window. */
#include "kernels/heavy/winograd.h"

#include "kernels/heavy/finish.h"
#include "kernels/heavy/packing.h"
#include "kernels/heavy/points.h"

#define MAX_TILES 60 /* In a task. */
#define DEPTH_BLOCK TSM_WINOGRAD_DEPTH
#define PANEL (TSM_PANEL_BYTES / 4)
#define HALF (TSM_POINTS / 2) /* Weights are transformed for so many points at a time. */

/* The filter, as a polynomial, at one of the points. */
TSM_SIMD tsm_vector evaluate(int point, const tsm_vector g[3]) {
    if (point == 0 || point == TSM_PLOT_SIDE - 1) return g[point ? 2 : 0];
    float x = point <= 2 ? TSM_NEAR : TSM_FAR;
    return tsm_mix(point % 2 ? x : -x, g[1], tsm_mix(x * x, g[2], g[0]));
}

/* ---- Planning ---- */

static int64_t count_tiles(const tsm_windows *windows) {
    return windows->batch * tsm_plots_in_image(windows->axes);
}

/* In multiply-adds of vectors, with the transforms as measured in those. */
static double estimate_cost(const tsm_windows *windows) {
    double tiles = (double)count_tiles(windows);
    double channels = (double)windows->channels, features = (double)windows->features;
    /* Fewer than four tiles take as long as four. Transformed weights pass through the second
     * cache, which takes as long as four more, or eight if vectors fill its lines. */
    const double weights = TSM_VECTOR_BYTES < TSM_ALIGNMENT ? 4 : 8;
    double products = ((tiles < 4 ? 4 : tiles) * 17 / 16 + weights) * channels * features;
    return TSM_POINTS * (products + 8 * tiles * (channels + features)) / TSM_LANES;
}

bool TSM_KERNEL(suits_winograd)(const tsm_windows *windows) {
    const tsm_sliding_axis *axes = windows->axes;
    if (windows->dtype != TSM_FLOAT32 || windows->depth != windows->channels) return false;
    if (windows->channels % TSM_LANES != 0 || windows->features % TSM_LANES != 0) return false;
    if (!tsm_has_plots(axes)) return false;
    double pixels = (double)(windows->batch * axes[1].output * axes[2].output);
    double sliding = 9 * pixels * (double)(windows->channels * windows->features) / TSM_LANES;
    return estimate_cost(windows) < 0.75 * sliding;
}

/* Offsets into scratch, and steps from one point to the next, all in bytes. */
typedef struct {
    int64_t input_step, weight_step, sum_step;
    int64_t inputs;  /* [block of depth][point][tile][DEPTH_BLOCK] */
    int64_t weights; /* [point of a half][DEPTH_BLOCK][PANEL] */
    int64_t sums;    /* [point][tile][PANEL] */
    int64_t zeros;   /* A pixel of padding. */
    int64_t offsets; /* Of the patches' rows. */
    int64_t end;
} scratch_layout;

static scratch_layout lay_out_scratch(int64_t channels, int64_t tiles) {
    scratch_layout layout = {tsm_staggered(tiles * DEPTH_BLOCK * 4),
                             tsm_staggered(DEPTH_BLOCK * TSM_PANEL_BYTES),
                             tsm_staggered(tiles * TSM_PANEL_BYTES)};
    layout.weights = tsm_divide_up(channels, DEPTH_BLOCK) * TSM_POINTS * layout.input_step;
    layout.sums = layout.weights + HALF * layout.weight_step;
    layout.zeros = layout.sums + TSM_POINTS * layout.sum_step;
    layout.offsets = layout.zeros + channels * 4;
    layout.end = layout.offsets + 2 * TSM_POINTS * tiles * (int64_t)sizeof(int64_t);
    return layout;
}

void TSM_KERNEL(plan_winograd)(const tsm_windows *windows, const tsm_machine *machine,
                               tsm_window_plan *plan, tsm_work *work) {
    /* The transformed inputs are read in one slow stream, so they may overflow the cache a bit. */
    int64_t limit = 2 * machine->level2_bytes / (TSM_POINTS * 4 * windows->channels);
    plan->panel_columns = tsm_panel_columns(TSM_FLOAT32, windows->features);
    plan->pixels = tsm_cut_within(count_tiles(windows), 1, tsm_clamp(limit, 24, MAX_TILES));
    plan->shares_columns = false;
    plan->is_winograd = true;
    plan->columns = (tsm_cut){windows->features, plan->panel_columns, 1};
    /* Every cut repeats a transform, so there are no more tasks than the threads need. */
    int64_t wanted = tsm_tasks_wanted(machine, estimate_cost(windows));
    tsm_balance(machine, tsm_min(wanted, machine->threads), 1, &plan->pixels, 3, &plan->columns);
    work->tasks = plan->pixels.pieces * plan->columns.pieces;
    work->scratch_bytes = lay_out_scratch(windows->channels, tsm_largest_piece(plan->pixels)).end;
}

/* ---- Running ---- */

typedef struct {
    const tsm_windows *windows;
    const tsm_window_plan *plan;
    const tsm_call *call;
    char *scratch;
    scratch_layout layout;
    tsm_span columns;
    int64_t tile_count;
    tsm_plot tiles[MAX_TILES];
} share;

static void transform_inputs(const share *task, int64_t tile) {
    tsm_plot_inputs pixels;
    tsm_find_inputs(pixels, task->windows->axes, &task->tiles[tile], task->call->operands[0],
                    task->windows->channels, (const float *)(task->scratch + task->layout.zeros));
    int64_t step = task->layout.input_step;
    for (int64_t c = 0; c < task->windows->channels; c += TSM_LANES) {
        char *to = task->scratch + task->layout.inputs + c / DEPTH_BLOCK * TSM_POINTS * step +
                   (tile * DEPTH_BLOCK + c % DEPTH_BLOCK) * 4;
        tsm_spread_inputs(to, step, pixels, c);
    }
}

TSM_SIMD void transform_weights_of(tsm_dtype dtype, const share *task, const char *panel,
                                   int64_t columns, tsm_span depth, int half) {
    const int64_t size = tsm_element_bytes(dtype),
                  step = tsm_staggered(DEPTH_BLOCK * TSM_PANEL_BYTES);
    int64_t tap_step = task->plan->panel_columns * size, row_step = 9 * tap_step;
    char *weights = task->scratch + task->layout.weights;
    for (int64_t c = 0; c < depth.count; c++) {
        for (int64_t column = 0; column < columns; column += TSM_LANES) {
            const char *from = panel + (depth.first + c) * row_step + column * size;
            char *to = weights + c * TSM_PANEL_BYTES + column * 4;
            tsm_vector taps[3][3], line[3];
            TSM_UNROLLED for (int i = 0; i < 9; i++) {
                taps[i % 3][i / 3] = tsm_vector_load_widened(dtype, from + i * tap_step);
            }
            TSM_UNROLLED for (int i = 0; i < TSM_PLOT_SIDE; i++) {
                if (i / 3 != half) continue;
                TSM_UNROLLED for (int j = 0; j < 3; j++) line[j] = evaluate(i, taps[j]);
                TSM_UNROLLED for (int j = 0; j < TSM_PLOT_SIDE; j++) {
                    tsm_vector_store(to + (i % 3 * TSM_PLOT_SIDE + j) * step, evaluate(j, line));
                }
            }
        }
    }
}

static void transform_weights(const share *task, const char *panel, int64_t columns, tsm_span depth,
                              int half) {
    switch (task->windows->weight_dtype) {
    case TSM_FLOAT16: transform_weights_of(TSM_FLOAT16, task, panel, columns, depth, half); break;
    case TSM_BFLOAT16: transform_weights_of(TSM_BFLOAT16, task, panel, columns, depth, half); break;
    default: transform_weights_of(TSM_FLOAT32, task, panel, columns, depth, half);
    }
}

/* Gives whether the results are all finite. */
static bool transform_sums(const share *task, int64_t index, tsm_span columns) {
    tsm_plot tile = task->tiles[index];
    int64_t features = task->windows->features, step = task->layout.sum_step;
    int64_t line_stride = task->windows->axes[2].output * features;
    tsm_vector total = {0};
    float *result = task->call->results[0];
    result += tsm_first_pixel(task->windows->axes, &tile) * features + columns.first;
    const tsm_finish finish = tsm_finish_at(task->call, result, columns.first);
    for (int64_t column = 0; column < columns.count; column += TSM_LANES) {
        const char *from = task->scratch + task->layout.sums + index * TSM_PANEL_BYTES + column * 4;
        tsm_vector half[TSM_PLOT_SIDE][TSM_PLOT], in[TSM_PLOT_SIDE], out[TSM_PLOT];
        TSM_ROLLED for (int j = 0; j < TSM_PLOT_SIDE; j++, from += step) {
            TSM_UNROLLED for (int i = 0; i < TSM_PLOT_SIDE; i++) in[i] =
                tsm_vector_load(from + i * TSM_PLOT_SIDE * step);
            tsm_gather_line(TSM_PLOT, half[j], in);
        }
        TSM_ROLLED for (int64_t i = 0; i < tile.lines.count; i++) {
            TSM_UNROLLED for (int j = 0; j < TSM_PLOT_SIDE; j++) in[j] = half[j][i];
            tsm_gather_line(TSM_PLOT, out, in);
            total += (out[0] + out[1]) + (out[2] + out[3]);
            int64_t at = i * line_stride + column;
            TSM_UNROLLED for (int j = 0; j < TSM_PLOT; j++, at += features) {
                if (j >= tile.pixels.count) break;
                tsm_vector_store(result + at,
                                 tsm_finish_vector(&finish, out[j], at, column, TSM_VECTOR_BYTES));
            }
        }
    }
    return __builtin_isfinite(tsm_vector_total_f32(total));
}

/* Each point's product is a patch. */
static void describe_products(const share *task, tsm_patch patches[TSM_POINTS]) {
    const scratch_layout *layout = &task->layout;
    int64_t *offsets = (int64_t *)(task->scratch + layout->offsets), tiles = task->tile_count;
    for (int point = 0; point < TSM_POINTS; point++, offsets += 2 * tiles) {
        patches[point] = (tsm_patch){tiles,
                                     offsets,
                                     offsets + tiles,
                                     point % HALF * layout->weight_step,
                                     {{0, 4, TSM_PANEL_BYTES}, {1}, {1}, {1}}};
        for (int64_t tile = 0; tile < tiles; tile++) {
            offsets[tile] = point * layout->input_step + tile * DEPTH_BLOCK * 4;
            offsets[tiles + tile] = point * layout->sum_step + tile * TSM_PANEL_BYTES;
        }
    }
}

static void multiply_tiles(const share *task, tsm_patch patches[TSM_POINTS], const char *panel,
                           int64_t columns, tsm_span depth, tsm_upcoming ahead) {
    const scratch_layout *layout = &task->layout;
    int64_t block = depth.first / DEPTH_BLOCK;
    tsm_tiling tiling = {.operation = TSM_TILE_PRODUCT,
                         .dtype = TSM_FLOAT32,
                         .b_dtype = TSM_FLOAT32,
                         .a = task->scratch + layout->inputs +
                              block * TSM_POINTS * layout->input_step,
                         .b = {task->scratch + layout->weights},
                         .result = task->scratch + layout->sums,
                         .columns = columns,
                         .accumulates = depth.first > 0,
                         .afterwards = {ahead.address, ahead.bytes / 2}};
    for (int point = 0; point < TSM_POINTS; point++) patches[point].sweeps[0].count = depth.count;
    for (int half = 0; half < 2; half++, patches += HALF) {
        transform_weights(task, panel, columns, depth, half);
        TSM_KERNEL(run_patches)(&tiling, patches, HALF);
        tiling.afterwards.address += (uintptr_t)tiling.afterwards.bytes;
    }
}

static void convolve_panel(const share *task, tsm_patch patches[TSM_POINTS], tsm_span columns) {
    int64_t channels = task->windows->channels;
    int64_t term_bytes = 9 * tsm_element_bytes(task->windows->weight_dtype);
    int64_t channel_bytes = task->plan->panel_columns * term_bytes;
    const char *panel = task->call->operands[1];
    panel += columns.first * channels * term_bytes;
    bool is_last = columns.first + columns.count == task->columns.first + task->columns.count;
    for (int64_t first = 0; first < channels; first += DEPTH_BLOCK) {
        tsm_span depth = {first, tsm_min(DEPTH_BLOCK, channels - first)};
        int64_t end = first + depth.count;
        tsm_upcoming ahead = {(uintptr_t)(panel + end * channel_bytes),
                              depth.count * channel_bytes};
        if (is_last && end == channels) ahead = task->call->afterwards;
        multiply_tiles(task, patches, panel, columns.count, depth, ahead);
    }
    for (int64_t i = 0; i < task->tile_count; i++) {
        if (transform_sums(task, i, columns)) continue;
        const tsm_plot *tile = &task->tiles[i];
        tsm_span box[] = {{tile->image, 1}, {0, 1}, tile->lines, tile->pixels};
        TSM_KERNEL(slide_windows)(task->windows, task->plan, task->call, box, columns);
    }
}

/* A whole row of tiles is one block. Part of one is a block for each line of pixels. */
static void consume(const share *task) {
    int64_t width = task->windows->axes[2].output;
    for (const tsm_plot *tile = task->tiles, *end = tile + task->tile_count; tile < end;) {
        tsm_result_block block = {tsm_first_pixel(task->windows->axes, tile), 0,
                                  task->columns.first, task->columns.count};
        int64_t lines = tile->lines.count;
        do {
            block.rows += tile->pixels.count;
        } while (++tile < end && tile->pixels.first > 0);
        if (block.rows == width) {
            block.rows *= lines;
            lines = 1;
        }
        for (; lines > 0; lines--, block.row += width)
            task->call->consume(task->call->context, block);
    }
}

void TSM_KERNEL(run_winograd)(const tsm_windows *windows, const tsm_window_plan *plan,
                              const tsm_call *call, int64_t task) {
    share part = {windows, plan, call, call->scratch};
    part.columns = tsm_take_piece(plan->columns, &task);
    tsm_span tiles = tsm_piece(plan->pixels, task);
    part.tile_count = tiles.count;
    part.layout = lay_out_scratch(windows->channels, tiles.count);
    memset(part.scratch + part.layout.zeros, 0, (size_t)windows->channels * 4);
    for (int64_t i = 0; i < tiles.count; i++) {
        part.tiles[i] = tsm_locate_plot(windows->axes, tiles.first + i);
        transform_inputs(&part, i);
    }
    tsm_patch patches[TSM_POINTS];
    describe_products(&part, patches);
    int64_t end = part.columns.first + part.columns.count;
    for (int64_t first = part.columns.first; first < end; first += PANEL) {
        convolve_panel(&part, patches, (tsm_span){first, tsm_min(PANEL, end - first)});
    }
    if (call->consume) consume(&part);
}
