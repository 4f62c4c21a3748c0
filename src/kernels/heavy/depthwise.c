/* A tile is one vector of channels for a few pixels in a line. Their windows overlap, so each input
 * is loaded once for all the pixels that read it, where a patch would load it for each.
 *
 * Inputs are found through a table, in which padding is a pixel of zeros. */
#include "kernels/heavy/depthwise.h"

#include "kernels/heavy/finish.h"

#define PIXELS 7 /* Their sums, a line of the longest filter and an input fit in 16 registers. */
#define MAX_SIZE 7
#define MAX_INPUTS ((PIXELS - 1) * 2 + MAX_SIZE)
#define MAX_COLUMNS 256 /* That one table serves. Their weights stay in the first cache. */

static const float zeros[MAX_COLUMNS];

typedef struct {
    const float *inputs[MAX_SIZE][MAX_INPUTS];
    int64_t lines; /* Of the filter, that fall on the image. */
    const float *weights;
    int64_t tap_stride, panel_stride;
    float *result;
    int64_t pixels, pixel_stride, columns;
    tsm_finish finish;
} tile;

TSM_SIMD void run_vector(int size, int stride, const tile *work, int64_t column, int64_t bytes) {
    const int64_t panel = TSM_PANEL_BYTES / 4;
    const float *weights = work->weights + column / panel * work->panel_stride + column % panel;
    tsm_vector sums[PIXELS] = {0}, taps[MAX_SIZE];
    for (int64_t line = 0; line < work->lines; line++) {
        TSM_UNROLLED for (int i = 0; i < size; i++, weights += work->tap_stride) {
            taps[i] = tsm_vector_load(weights);
        }
        TSM_UNROLLED for (int j = 0; j < (PIXELS - 1) * stride + size; j++) {
            const float *at = work->inputs[line][j] + column;
            tsm_vector x =
                bytes == TSM_VECTOR_BYTES ? tsm_vector_load(at) : tsm_vector_load_first(at, bytes);
            tsm_keep_in_register(&x);
            TSM_UNROLLED for (int p = 0; p < PIXELS; p++) {
                int i = j - p * stride;
                if (i < 0 || i >= size) continue;
                sums[p] = tsm_vector_multiply_add(TSM_FLOAT32, x, taps[i], sums[p]);
            }
        }
    }
    const tsm_finish finish = work->finish;
    float *result = work->result;
    int64_t pixels = work->pixels, pixel_stride = work->pixel_stride, offset = column;
    TSM_UNROLLED for (int p = 0; p < PIXELS; p++, offset += pixel_stride) {
        if (p >= pixels) break;
        tsm_vector y = tsm_finish_vector(&finish, sums[p], offset, column, bytes);
        if (bytes == TSM_VECTOR_BYTES) {
            tsm_vector_store(result + offset, y);
        } else {
            tsm_vector_store_first(result + offset, y, bytes);
        }
    }
}

TSM_SIMD void run_tile(int size, int stride, const tile *work) {
    int64_t column = 0;
    for (; work->columns - column >= TSM_LANES; column += TSM_LANES) {
        run_vector(size, stride, work, column, TSM_VECTOR_BYTES);
    }
    if (TSM_HAS_MASKS && column < work->columns) {
        /* The remainder shows the compiler that this vector is never whole. */
        run_vector(size, stride, work, column, (work->columns - column) * 4 % TSM_VECTOR_BYTES);
    }
}

typedef void tile_function(const tile *work);

#define SHAPES(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define AS_FUNCTION(size, stride) \
    static void tile_##size##_by_##stride(const tile *work) { run_tile(size, stride, work); }
#define AS_ENTRY(size, stride) [size][stride] = tile_##size##_by_##stride,

SHAPES(AS_FUNCTION)
static tile_function *const functions[MAX_SIZE + 1][3] = {SHAPES(AS_ENTRY)};

bool TSM_KERNEL(suits_depthwise_tiles)(const tsm_windows *windows) {
    const tsm_sliding_axis *axes = windows->axes, *down = &axes[1], *across = &axes[2];
    return windows->operation == TSM_TILE_DEPTHWISE && windows->weight_dtype == TSM_FLOAT32 &&
           (TSM_HAS_MASKS || windows->features % TSM_LANES == 0) &&
           axes[0].input * axes[0].output * axes[0].size == 1 && axes[0].before == 0 &&
           down->input_dilation == 1 && down->size <= MAX_SIZE && across->input_dilation == 1 &&
           across->dilation == 1 && across->size <= MAX_SIZE && across->stride <= 2 &&
           across->output > PIXELS / 2 && functions[across->size][across->stride];
}

/* Gives the first of the filter's lines that falls on the image. What only the spare pixels of a
 * short tile would read is zeros too, since a relay holds only what the box needs. */
static int64_t find_inputs(tile *work, const tsm_windows *windows, const float *image, int64_t line,
                           int64_t pixel) {
    const tsm_sliding_axis *down = &windows->axes[1], *across = &windows->axes[2];
    int64_t count = (PIXELS - 1) * across->stride + across->size, skipped = 0;
    int64_t left = pixel * across->stride - across->before, y = line * down->stride - down->before;
    int64_t end = tsm_min(left + (work->pixels - 1) * across->stride + across->size, across->input);
    work->lines = 0;
    for (int64_t i = 0; i < down->size && y < down->input; i++, y += down->dilation) {
        if (y < 0) {
            skipped++;
            continue;
        }
        const float **inputs = work->inputs[work->lines++];
        for (int64_t x = left; x < left + count; x++) {
            bool is_inside = x >= 0 && x < end;
            *inputs++ = is_inside ? image + (y * across->input + x) * windows->channels : zeros;
        }
    }
    return work->lines ? skipped : 0;
}

void TSM_KERNEL(run_depthwise_tiles)(const tsm_windows *windows, const tsm_window_plan *plan,
                                     const tsm_call *call, const tsm_span box[4],
                                     tsm_span columns) {
    const tsm_sliding_axis *down = &windows->axes[1], *across = &windows->axes[2];
    tile_function *run = functions[across->size][across->stride];
    int64_t channels = windows->channels, taps = tsm_count_taps(windows);
    int64_t end = columns.first + columns.count, right = box[3].first + box[3].count;
    tile work;
    work.tap_stride = plan->panel_columns;
    work.panel_stride = taps * plan->panel_columns;
    work.pixel_stride = channels;
    for (int64_t column = columns.first; column < end; column += MAX_COLUMNS) {
        const float *weights = (const float *)call->operands[1] + column * taps;
        work.columns = tsm_min(MAX_COLUMNS, end - column);
        for (int64_t i = 0; i < box[0].count * box[2].count; i++) {
            int64_t image = box[0].first + i / box[2].count, line = box[2].first + i % box[2].count;
            const float *x = call->operands[0];
            x += image * down->input * across->input * channels + column;
            for (int64_t pixel = box[3].first; pixel < right; pixel += PIXELS) {
                int64_t row = (image * down->output + line) * across->output + pixel;
                work.pixels = tsm_min(PIXELS, right - pixel);
                int64_t skipped = find_inputs(&work, windows, x, line, pixel);
                work.weights = weights + skipped * across->size * work.tap_stride;
                work.result = (float *)call->results[0] + row * channels + column;
                work.finish = tsm_finish_at(call, work.result, column);
                run(&work);
            }
        }
    }
}
