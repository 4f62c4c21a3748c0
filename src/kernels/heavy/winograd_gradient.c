/* Here a tile of the result's gradient is the filter, and the weights' gradient is what comes out.
 * So each point has a matrix product of transformed inputs [channel, tile] with transformed
 * gradients [tile, feature]. The tiles are taken in blocks that the shapes alone decide, and each
 * block's products are transformed back and added while they are in cache. */
#include "kernels/heavy/winograd_gradient.h"

#include "kernels/heavy/points.h"
#include "kernels/heavy/tiles.h"

#define MAX_TILES 52                 /* In a block. */
#define MAX_ROWS (4 * TSM_TILE_ROWS) /* Channels that are multiplied at once. */
#define PANEL (TSM_PANEL_BYTES / 4)

bool TSM_KERNEL(suits_winograd_gradient)(const tsm_filter_gradient_problem *problem) {
    const tsm_sliding_axis *axes = problem->axes;
    if (problem->dtype != TSM_FLOAT32 || problem->groups != 1 || !tsm_has_plots(axes)) return false;
    if (problem->channels % TSM_LANES != 0 || problem->features % TSM_LANES != 0) return false;
    /* In multiply-adds for each channel and feature, with the transforms as measured in those. */
    int64_t images = problem->batch / problem->parts;
    double transforms = 8.0 / (double)tsm_min(problem->channels, 128) +
                        8.0 / (double)tsm_min(problem->features, 128);
    double tiles = (double)(images * tsm_plots_in_image(axes));
    double sliding = 9 * (double)(images * axes[1].output * axes[2].output);
    return TSM_POINTS * (tiles * (1.2 + transforms) + 6) < 0.75 * sliding;
}

/* Offsets into scratch, and steps, all in bytes. */
typedef struct {
    int64_t tile_step, input_step, gradient_step, product_step;
    int64_t inputs;    /* [point][tile][channel] */
    int64_t gradients; /* [point][tile][PANEL] */
    int64_t products;  /* [point][MAX_ROWS][PANEL] */
    int64_t zeros;     /* A pixel of padding. */
    int64_t offsets;   /* Of the patches' rows. */
    int64_t end;
} scratch_layout;

static scratch_layout lay_out_scratch(int64_t channels, int64_t tiles) {
    scratch_layout layout = {.tile_step = tsm_staggered(4 * channels),
                             .gradient_step = tsm_staggered(tiles * TSM_PANEL_BYTES),
                             .product_step = tsm_staggered(MAX_ROWS * TSM_PANEL_BYTES)};
    layout.input_step = tsm_staggered(tiles * layout.tile_step);
    layout.gradients = TSM_POINTS * layout.input_step;
    layout.products = layout.gradients + TSM_POINTS * layout.gradient_step;
    layout.zeros = layout.products + TSM_POINTS * layout.product_step;
    layout.offsets = layout.zeros + layout.tile_step;
    layout.end = layout.offsets + (int64_t)sizeof(int64_t[TSM_POINTS][2][MAX_ROWS]);
    return layout;
}

int64_t TSM_KERNEL(winograd_gradient_scratch)(int64_t channels) {
    return lay_out_scratch(channels, MAX_TILES).end;
}

typedef struct {
    const tsm_filter_gradient_problem *problem;
    const tsm_call *call;
    const tsm_filter_sums *task;
    char *scratch;
    scratch_layout layout;
    int64_t tile_count;
    tsm_plot tiles[MAX_TILES];
    tsm_patch patches[TSM_POINTS];
} share;

static void transform_inputs(const share *part, int64_t tile) {
    const scratch_layout *layout = &part->layout;
    tsm_span channels = part->task->channels;
    tsm_plot_inputs pixels;
    tsm_find_inputs(pixels, part->problem->axes, &part->tiles[tile],
                    (const float *)part->call->operands[0] + channels.first,
                    part->problem->channels, (const float *)(part->scratch + layout->zeros));
    char *to = part->scratch + layout->inputs + tile * layout->tile_step;
    for (int64_t c = 0; c < channels.count; c += TSM_LANES) {
        tsm_spread_inputs(to + 4 * c, layout->input_step, pixels, c);
    }
}

/* The polynomial whose coefficients are `y`, at each point. */
TSM_SIMD void evaluate(tsm_vector out[TSM_PLOT_SIDE], const tsm_vector y[TSM_PLOT]) {
    out[0] = y[0];
    out[TSM_PLOT_SIDE - 1] = y[TSM_PLOT - 1];
    TSM_UNROLLED for (int point = 1; point < TSM_PLOT_SIDE - 1; point += 2) {
        float x = point == 1 ? TSM_NEAR : TSM_FAR;
        tsm_vector even = tsm_mix(x * x, y[2], y[0]), odd = tsm_mix(x * x, y[3], y[1]);
        out[point] = tsm_mix(x, odd, even);
        out[point + 1] = tsm_mix(-x, odd, even);
    }
}

static void transform_gradients(const share *part, int64_t index, tsm_span columns) {
    tsm_plot tile = part->tiles[index];
    int64_t features = part->problem->features, step = part->layout.gradient_step;
    int64_t line_stride = part->problem->axes[2].output * features;
    const float *dy = part->call->operands[1];
    dy += tsm_first_pixel(part->problem->axes, &tile) * features + columns.first;
    for (int64_t column = 0; column < columns.count; column += TSM_LANES) {
        char *to = part->scratch + part->layout.gradients + index * TSM_PANEL_BYTES + 4 * column;
        tsm_vector half[TSM_PLOT][TSM_PLOT_SIDE], in[TSM_PLOT], out[TSM_PLOT_SIDE];
        TSM_ROLLED for (int i = 0; i < TSM_PLOT; i++) {
            int64_t count = i < tile.lines.count ? tile.pixels.count : 0;
            TSM_UNROLLED for (int j = 0; j < TSM_PLOT; j++) {
                in[j] = j < count ? tsm_vector_load(dy + i * line_stride + j * features + column)
                                  : (tsm_vector){0};
            }
            evaluate(half[i], in);
        }
        TSM_ROLLED for (int j = 0; j < TSM_PLOT_SIDE; j++, to += step) {
            TSM_UNROLLED for (int i = 0; i < TSM_PLOT; i++) in[i] = half[i][j];
            evaluate(out, in);
            TSM_UNROLLED for (int i = 0; i < TSM_PLOT_SIDE; i++) {
                tsm_vector_store(to + i * TSM_PLOT_SIDE * step, out[i]);
            }
        }
    }
}

/* Adds the nine taps of a vector of features to `sums`, and gives their total. */
TSM_SIMD tsm_vector add_taps(char *sums, int64_t row_step, const char *products) {
    const int64_t step = tsm_staggered(MAX_ROWS * TSM_PANEL_BYTES);
    tsm_vector half[TSM_PLOT_SIDE][3], in[TSM_PLOT_SIDE], out[3], total = {0};
    TSM_ROLLED for (int j = 0; j < TSM_PLOT_SIDE; j++, products += step) {
        TSM_UNROLLED for (int i = 0; i < TSM_PLOT_SIDE; i++) {
            in[i] = tsm_vector_load(products + i * TSM_PLOT_SIDE * step);
        }
        tsm_gather_line(3, half[j], in);
    }
    TSM_ROLLED for (int i = 0; i < 3; i++) {
        TSM_UNROLLED for (int j = 0; j < TSM_PLOT_SIDE; j++) in[j] = half[j][i];
        tsm_gather_line(3, out, in);
        total += out[0] + out[1] + out[2];
        TSM_UNROLLED for (int j = 0; j < 3; j++, sums += row_step) {
            tsm_vector_store(sums, tsm_vector_load(sums) + out[j]);
        }
    }
    return total;
}

/* `rows` and `columns` are within the task's channels and features. */
static bool add_products(share *part, tsm_span rows, tsm_span columns) {
    const scratch_layout *layout = &part->layout;
    tsm_tiling tiling = {.operation = TSM_TILE_PRODUCT,
                         .dtype = TSM_FLOAT32,
                         .b_dtype = TSM_FLOAT32,
                         .a = part->scratch + layout->inputs + 4 * rows.first,
                         .b = {part->scratch + layout->gradients},
                         .result = part->scratch + layout->products,
                         .columns = columns.count};
    for (int point = 0; point < TSM_POINTS; point++) {
        part->patches[point].rows = rows.count;
        part->patches[point].sweeps[0].count = part->tile_count;
    }
    TSM_KERNEL(run_patches)(&tiling, part->patches, TSM_POINTS);
    int64_t row_step = part->task->row_step;
    tsm_vector total = {0};
    for (int64_t row = 0; row < rows.count; row++) {
        char *sums = part->task->sums + (rows.first + row) * 9 * row_step + 4 * columns.first;
        for (int64_t done = 0; done < 4 * columns.count; done += TSM_VECTOR_BYTES) {
            total += add_taps(sums + done, row_step, tiling.result + row * TSM_PANEL_BYTES + done);
        }
    }
    return __builtin_isfinite(tsm_vector_total_f32(total));
}

/* Each point's product is a patch. */
static void describe_products(share *part) {
    const scratch_layout *layout = &part->layout;
    int64_t *offsets = (int64_t *)(part->scratch + layout->offsets);
    for (int point = 0; point < TSM_POINTS; point++, offsets += 2 * MAX_ROWS) {
        part->patches[point] =
            (tsm_patch){.a_offsets = offsets,
                        .result_offsets = offsets + MAX_ROWS,
                        .b_offset = point * layout->gradient_step,
                        .sweeps = {{0, layout->tile_step, TSM_PANEL_BYTES}, {1}, {1}, {1}}};
        for (int64_t row = 0; row < MAX_ROWS; row++) {
            offsets[row] = point * layout->input_step + 4 * row;
            offsets[MAX_ROWS + row] = point * layout->product_step + row * TSM_PANEL_BYTES;
        }
    }
}

static bool add_block(share *part, tsm_span tiles) {
    tsm_span features = part->task->features;
    tsm_cut rows = tsm_cut_within(part->task->channels.count, TSM_TILE_ROWS, MAX_ROWS);
    part->tile_count = tiles.count;
    for (int64_t i = 0; i < tiles.count; i++) {
        part->tiles[i] = tsm_locate_plot(part->problem->axes, tiles.first + i);
        transform_inputs(part, i);
    }
    for (int64_t first = 0; first < features.count; first += PANEL) {
        int64_t count = tsm_min(PANEL, features.count - first);
        for (int64_t i = 0; i < tiles.count; i++) {
            transform_gradients(part, i, (tsm_span){features.first + first, count});
        }
        for (int64_t i = 0; i < rows.pieces; i++) {
            if (!add_products(part, tsm_piece(rows, i), (tsm_span){first, count})) return false;
        }
    }
    return true;
}

bool TSM_KERNEL(add_winograd_gradient)(const tsm_filter_gradient_problem *problem,
                                       const tsm_call *call, const tsm_filter_sums *task,
                                       char *scratch) {
    int64_t in_image = tsm_plots_in_image(problem->axes);
    tsm_cut blocks = tsm_cut_within(task->images.count * in_image, 1, MAX_TILES);
    share part = {problem, call, task, scratch,
                  lay_out_scratch(task->channels.count, tsm_largest_piece(blocks))};
    memset(scratch + part.layout.zeros, 0, (size_t)part.layout.tile_step);
    describe_products(&part);
    for (int64_t i = 0; i < blocks.pieces; i++) {
        tsm_span tiles = tsm_piece(blocks, i);
        tiles.first += task->images.first * in_image;
        if (!add_block(&part, tiles)) return false;
    }
    return true;
}
