/* Attention, a block of keys at a time, so that only a few rows of scores ever exist.
 *
 * Each query keeps the peak of its scores so far, the total of e^(score - peak), and in the result
 * the values weighted by those terms. A higher peak scales both down, and the end divides one by
 * the other. The blocks of keys are fixed, so no bit depends on how the queries are shared out. */
#include "kernels/heavy/attention.h"

#include "kernels/heavy/entries.h"
#include "kernels/maths.h"

#include <float.h>

enum { QUERY, KEY, VALUE, BIAS, KEEP, FILL };

#define KEY_BLOCK TSM_KEY_BLOCK
#define SCORE_STRIDE TSM_SCORE_STRIDE
#define QUERY_BLOCK (4 * TSM_TILE_ROWS) /* Whose scores stay in the first-level cache. */
#define MAX_QUERIES 510                 /* In a task. They share one packing of the keys. */
#define MAX_QUERIES_IN_PLACE 4          /* So few would not repay any packing. */

/* Offsets into scratch, in floats. */
typedef struct {
    int64_t scores, peaks, totals, keys, values, queries, end;
} scratch_layout;

static scratch_layout lay_out_scratch(const tsm_attention_problem *problem) {
    const int64_t unit = TSM_ALIGNMENT / 4, panel = TSM_PANEL_BYTES / 4;
    int64_t keys = tsm_round_up(tsm_min(problem->n, KEY_BLOCK), unit);
    int64_t queries = tsm_round_up(tsm_min(problem->m, MAX_QUERIES), unit);
    scratch_layout layout = {0};
    layout.peaks = tsm_min(problem->m, QUERY_BLOCK) * SCORE_STRIDE;
    layout.totals = layout.peaks + queries;
    layout.keys = layout.totals + queries;
    layout.values = layout.keys + tsm_round_up(keys, panel) * problem->depth;
    layout.queries = layout.values + keys * tsm_round_up(problem->width, panel);
    layout.end = layout.queries + tsm_min(problem->m, QUERY_BLOCK) * problem->depth;
    return layout;
}

void TSM_KERNEL(prepare_attention)(void *untyped, const tsm_machine *machine, tsm_work *work) {
    tsm_attention_problem *problem = untyped;
    int64_t heads = problem->batch * problem->heads;
    /* A score's softmax costs about as much as 32 multiply-adds. */
    double cost = (double)heads * (double)(problem->m + 2) * (double)problem->n *
                  (double)(problem->depth + problem->width + 32) / TSM_LANES;
    int64_t wanted = tsm_tasks_wanted(machine, cost);
    tsm_cut queries = tsm_cut_within(problem->m, TSM_TILE_ROWS, MAX_QUERIES), none = {1, 1, 1};
    tsm_cut head_cut = {heads, 1, tsm_is_balanced(machine, 1, wanted) ? 1 : heads};
    if (heads > 4 * wanted) head_cut.pieces = tsm_min(head_cut.pieces, 4 * wanted);
    tsm_balance(machine, wanted, head_cut.pieces, &queries, 1, &none);
    problem->plan.heads = head_cut;
    problem->plan.queries = queries;
    *work = (tsm_work){.tasks = head_cut.pieces * queries.pieces,
                       .scratch_bytes = 4 * lay_out_scratch(problem).end};
}

/* One head, and the task's queries. */
typedef struct {
    const tsm_attention_problem *problem;
    const tsm_call *call;
    scratch_layout layout;
    int64_t batch, index;
    tsm_span queries;
} head;

static float *scratch_at(const head *task, int64_t offset) {
    return (float *)task->call->scratch + offset;
}

/* Some positions of the query, the key or the value. */
static tsm_matrix rows_of(const head *task, int operand, tsm_span rows) {
    const int64_t *strides = task->problem->strides[operand];
    int64_t offset = task->batch * strides[0] + rows.first * strides[1] + task->index * strides[2];
    return (tsm_matrix){
        (const char *)task->call->operands[operand] + 4 * offset,       4,          rows.count,
        operand == VALUE ? task->problem->width : task->problem->depth, strides[1], strides[3]};
}

static int64_t result_row(const head *task, int64_t query) {
    return (task->batch * task->problem->m + query) * task->problem->heads + task->index;
}

static float *result_of(const head *task, int64_t query) {
    return (float *)task->call->results[0] + result_row(task, query) * task->problem->width;
}

/* ---- Scores ---- */

/* A row of a bias, a keep or a fill. */
typedef struct {
    const void *data;
    int64_t stride;
} cells;

static cells cells_of(const head *task, int operand, int64_t query, int64_t key) {
    const int64_t *strides = task->problem->strides[operand];
    int64_t offset =
        task->batch * strides[0] + task->index * strides[1] + query * strides[2] + key * strides[3];
    const char *data = task->call->operands[operand];
    return (cells){data + offset * (operand == KEEP ? 1 : 4), strides[3]};
}

/* A vector from cell `first` on, of which only `count` need exist. */
TSM_SIMD tsm_vector load_floats(cells row, int64_t first, int64_t count) {
    const float *at = (const float *)row.data + first * row.stride;
    if (row.stride == 0) return tsm_vector_splat(*at);
    if (row.stride == 1) {
        return count >= TSM_LANES ? tsm_vector_load(at) : tsm_vector_load_first(at, 4 * count);
    }
    float lanes[TSM_LANES] = {0};
    TSM_ROLLED for (int64_t i = 0; i < tsm_min(count, TSM_LANES); i++) lanes[i] =
        at[i * row.stride];
    return tsm_vector_load(lanes);
}

TSM_SIMD tsm_vector_u32 load_keeps(cells row, int64_t first, int64_t count) {
    const uint8_t *at = (const uint8_t *)row.data + first * row.stride;
    uint8_t lanes[TSM_LANES];
    if (row.stride != 1 || count < TSM_LANES) {
        memset(lanes, 0, sizeof lanes);
        TSM_ROLLED for (int64_t i = 0; i < tsm_min(count, TSM_LANES); i++) lanes[i] =
            at[i * row.stride];
        at = lanes;
    }
    return (tsm_vector_u32)(tsm_vector_load_u8(at) != 0);
}

TSM_SIMD void finish_row(float *scores, int64_t count, float scale, cells bias, cells keep,
                         cells fill) {
    for (int64_t i = 0; i < count; i += TSM_LANES) {
        tsm_vector x = tsm_vector_load(scores + i) * scale;
        if (bias.data) x += load_floats(bias, i, count - i);
        if (keep.data)
            x = tsm_vector_select(load_keeps(keep, i, count - i), x,
                                  load_floats(fill, i, count - i));
        tsm_vector_store(scores + i, x);
    }
    if (count % TSM_LANES != 0) tsm_vector_store(scores + count, tsm_vector_lowest(TSM_FLOAT32));
}

/* Turns dot products into scores, and fills each row up to a whole vector with -infinity. The usual
 * cases are spelt out so that their loops have no branches. */
static void finish_scores(const head *task, float *scores, tsm_span queries, tsm_span keys) {
    const tsm_attention_problem *problem = task->problem;
    const cells none = {0};
    for (int64_t r = 0; r < queries.count; r++, scores += SCORE_STRIDE) {
        int64_t query = queries.first + r;
        cells bias = problem->has_bias ? cells_of(task, BIAS, query, keys.first) : none;
        if (problem->has_mask) {
            finish_row(scores, keys.count, problem->scale, bias,
                       cells_of(task, KEEP, query, keys.first),
                       cells_of(task, FILL, query, keys.first));
        } else if (bias.stride == 1) {
            finish_row(scores, keys.count, problem->scale, (cells){bias.data, 1}, none, none);
        } else {
            finish_row(scores, keys.count, problem->scale, bias, none, none);
        }
    }
}

/* ---- Softmax ----
 * An exponential is one long chain of operations, so several rows go through it side by side. */

#define ABREAST 4

TSM_SIMD tsm_vector multiply_add(tsm_vector a, tsm_vector b, float c) {
    return tsm_vector_multiply_add(TSM_FLOAT32, a, b, tsm_vector_splat(c));
}

/* e^x for x <= 0 or NaN, as 2^n 2^f with |f| <= 1/2. It takes half the work of tsm_exp_f32() by
 * being accurate only to 2^-23 of e^0, which is all that weights need, and 0 below e^-88. */
TSM_SIMD void exponentiate(int rows, tsm_vector x[ABREAST]) {
    /* A minimax fit of 2^f, by relative error, that is exact at 0. */
    static const float fit[] = {
        1, 0.693147F, 0.24022242F, 0.055507336F, 0.009671513F, 0.0013264727F};
    const tsm_vector log2_e = tsm_vector_splat(0x1.715476p0F);
    const float rounder = TSM_ROUNDER_F32 + 127;
    tsm_vector biased[ABREAST], power[ABREAST];
    TSM_UNROLLED for (int r = 0; r < rows; r++) {
        x[r] = tsm_vector_greater(TSM_FLOAT32, tsm_vector_splat(-88), x[r]);
        biased[r] = multiply_add(x[r], log2_e, rounder);
        x[r] = tsm_vector_multiply_add(TSM_FLOAT32, x[r], log2_e, rounder - biased[r]);
        power[r] = tsm_vector_splat(fit[5]);
    }
    TSM_UNROLLED for (int i = 4; i >= 0; i--) {
        TSM_UNROLLED for (int r = 0; r < rows; r++) power[r] = multiply_add(power[r], x[r], fit[i]);
    }
    TSM_UNROLLED for (int r = 0; r < rows; r++) {
        x[r] = power[r] * (tsm_vector)((tsm_vector_u32)biased[r] << 23);
    }
}

/* Raises each row's peak and replaces its scores with e^(score - peak), whose sum it gives. A NaN
 * is passed over by the peak, and reaches the sum. `count` is a multiple of the lanes. */
TSM_SIMD void weigh_rows(int rows, float *scores, int64_t count, float *peaks, float *sums) {
    tsm_vector x[ABREAST], shifts[ABREAST], totals[ABREAST];
    TSM_UNROLLED for (int r = 0; r < rows; r++) x[r] = tsm_vector_splat(peaks[r]);
    for (const float *at = scores; at < scores + count; at += TSM_LANES) {
        TSM_UNROLLED for (int r = 0; r < rows; r++) {
            x[r] = tsm_vector_greater(TSM_FLOAT32, tsm_vector_load(at + r * SCORE_STRIDE), x[r]);
        }
    }
    TSM_UNROLLED for (int r = 0; r < rows; r++) {
        peaks[r] = tsm_vector_peak_f32(x[r]);
        shifts[r] = tsm_vector_splat(peaks[r]);
        totals[r] = (tsm_vector){0};
    }
    for (float *at = scores; at < scores + count; at += TSM_LANES) {
        TSM_UNROLLED for (int r = 0; r < rows; r++) {
            x[r] = tsm_vector_load(at + r * SCORE_STRIDE) - shifts[r];
        }
        exponentiate(rows, x);
        TSM_UNROLLED for (int r = 0; r < rows; r++) {
            tsm_vector_store(at + r * SCORE_STRIDE, x[r]);
            totals[r] += x[r];
        }
    }
    TSM_UNROLLED for (int r = 0; r < rows; r++) sums[r] = tsm_vector_total_f32(totals[r]);
}

void TSM_KERNEL(weigh_products)(const tsm_score_block *block, float *products, float *peaks,
                                float *sums) {
    const head task = {block->problem, block->call, .batch = block->batch, .index = block->head};
    int64_t count = tsm_round_up(block->keys.count, TSM_LANES), r = 0;
    finish_scores(&task, products, block->queries, block->keys);
    for (; block->queries.count - r >= ABREAST; r += ABREAST) {
        weigh_rows(ABREAST, products + r * SCORE_STRIDE, count, peaks + r, sums + r);
    }
    for (; r < block->queries.count; r++) {
        weigh_rows(1, products + r * SCORE_STRIDE, count, peaks + r, sums + r);
    }
}

void TSM_KERNEL(mask_gradients)(const tsm_score_block *block, float *gradients) {
    const head task = {block->problem, block->call, .batch = block->batch, .index = block->head};
    for (int64_t r = 0; r < block->queries.count; r++, gradients += SCORE_STRIDE) {
        cells keep = cells_of(&task, KEEP, block->queries.first + r, block->keys.first);
        for (int64_t i = 0; i < block->keys.count; i += TSM_LANES) {
            tsm_vector_u32 kept = load_keeps(keep, i, block->keys.count - i);
            tsm_vector x = tsm_vector_load(gradients + i);
            tsm_vector_store(gradients + i, tsm_vector_select(kept, x, (tsm_vector){0}));
        }
    }
}

static void scale_row(float *row, int64_t count, float factor) {
    int64_t i = 0;
    for (; count - i >= TSM_LANES; i += TSM_LANES) {
        tsm_vector_store(row + i, tsm_vector_load(row + i) * factor);
    }
    if (i == count) return;
    tsm_vector tail = tsm_vector_load_first(row + i, 4 * (count - i));
    tsm_vector_store_first(row + i, tail * factor, 4 * (count - i));
}

/* Turns the dot products of some queries into weights. */
static void weigh(const head *task, tsm_span queries, tsm_span keys) {
    int64_t first = queries.first - task->queries.first;
    tsm_score_block block = {task->problem, task->call, task->batch, task->index, queries, keys};
    float *scores = scratch_at(task, task->layout.scores);
    float *peaks = scratch_at(task, task->layout.peaks + first);
    float *totals = scratch_at(task, task->layout.totals + first);
    float old_peaks[QUERY_BLOCK], sums[QUERY_BLOCK];
    memcpy(old_peaks, peaks, 4 * (size_t)queries.count);
    TSM_KERNEL(weigh_products)(&block, scores, peaks, sums);
    for (int64_t r = 0; r < queries.count; r++) {
        if (keys.first > 0 && peaks[r] != old_peaks[r]) {
            float factor = tsm_exp_f32(old_peaks[r] - peaks[r]);
            totals[r] *= factor;
            scale_row(result_of(task, queries.first + r), task->problem->width, factor);
        }
        totals[r] += sums[r];
    }
}

/* ---- Blocks ---- */

static bool takes_dots(const tsm_attention_problem *problem) {
    return problem->m <= MAX_QUERIES_IN_PLACE && problem->strides[KEY][3] == 1;
}

/* As panels for the microkernels, packed at `offset` in scratch if that pays or must be. */
static tsm_panels panels_of(const head *task, tsm_matrix matrix, int64_t offset) {
    if (task->problem->m <= MAX_QUERIES_IN_PLACE && matrix.column_stride == 1) {
        return (tsm_panels){matrix.data, 4 * matrix.row_stride, TSM_PANEL_BYTES};
    }
    return TSM_KERNEL(pack_matrix)((char *)scratch_at(task, offset),
                                   tsm_panel_columns(TSM_FLOAT32, matrix.columns), matrix);
}

static tsm_panels transposed_keys(const head *task, tsm_span span) {
    tsm_matrix keys = rows_of(task, KEY, span);
    if (takes_dots(task->problem)) return (tsm_panels){keys.data, 4 * keys.row_stride, 0};
    tsm_matrix transposed = {keys.data,      4, keys.columns, keys.rows, keys.column_stride,
                             keys.row_stride};
    return panels_of(task, transposed, task->layout.keys);
}

static tsm_tiling product_of(const void *a, tsm_panels b, float *result, int64_t columns) {
    return (tsm_tiling){TSM_TILE_PRODUCT, TSM_FLOAT32, TSM_FLOAT32, a, b, (char *)result, columns};
}

static void multiply_queries(const head *task, tsm_span span, tsm_panels keys, int64_t key_count) {
    const tsm_attention_problem *problem = task->problem;
    tsm_matrix queries = rows_of(task, QUERY, span);
    tsm_product sizes = {span.count, problem->depth, 4 * queries.row_stride, 4 * SCORE_STRIDE};
    /* Packed keys end in zeros up to a whole vector, which is quicker to use than to leave out. */
    if (problem->m > MAX_QUERIES_IN_PLACE) key_count = tsm_round_up(key_count, TSM_LANES);
    tsm_tiling tiling =
        product_of(queries.data, keys, scratch_at(task, task->layout.scores), key_count);
    if (queries.column_stride != 1) {
        char *copy = (char *)scratch_at(task, task->layout.queries);
        sizes.a_row_step = 4 * problem->depth;
        TSM_KERNEL(copy_matrix)(copy, sizes.a_row_step, queries);
        tiling.a = copy;
    }
    if (takes_dots(problem)) {
        TSM_KERNEL(multiply_by_dots)(&tiling, &sizes);
    } else {
        TSM_KERNEL(multiply)(&tiling, &sizes);
    }
}

static void attend_to_block(const head *task, tsm_span keys) {
    const tsm_attention_problem *problem = task->problem;
    tsm_panels key_panels = transposed_keys(task, keys);
    tsm_panels values = panels_of(task, rows_of(task, VALUE, keys), task->layout.values);
    int64_t end = task->queries.first + task->queries.count;
    for (int64_t first = task->queries.first; first < end; first += QUERY_BLOCK) {
        tsm_span queries = {first, tsm_min(QUERY_BLOCK, end - first)};
        multiply_queries(task, queries, key_panels, keys.count);
        weigh(task, queries, keys);
        tsm_tiling tiling = product_of(scratch_at(task, task->layout.scores), values,
                                       result_of(task, first), problem->width);
        tiling.accumulates = keys.first > 0;
        tsm_product sizes = {queries.count, keys.count, 4 * SCORE_STRIDE,
                             4 * problem->heads * problem->width};
        TSM_KERNEL(multiply)(&tiling, &sizes);
    }
}

/* The result of weights that are all zero: zero too, except in a column that is not finite. */
static void weigh_by_zero(const head *task, float *result) {
    tsm_matrix values = rows_of(task, VALUE, (tsm_span){0, task->problem->n});
    memset(result, 0, 4 * (size_t)values.columns);
    for (int64_t r = 0; r < values.rows; r++) {
        const float *row = (const float *)values.data + r * values.row_stride;
        for (int64_t c = 0; c < values.columns; c++) result[c] += 0 * row[c * values.column_stride];
    }
}

/* Softmax is undefined where a score is NaN or +infinity, which makes the total NaN, and where all
 * are -infinity, which makes it 0. */
static void normalise(const head *task) {
    const tsm_attention_problem *problem = task->problem;
    const float *peaks = scratch_at(task, task->layout.peaks), *zeroed = NULL;
    const float *totals = scratch_at(task, task->layout.totals);
    float *log_totals = task->call->results[1];
    for (int64_t r = 0; r < task->queries.count; r++) {
        int64_t query = task->queries.first + r;
        float *result = result_of(task, query), total = totals[r] > 0 ? totals[r] : TSM_NAN;
        if (log_totals) log_totals[result_row(task, query)] = peaks[r] + tsm_log_f32(total);
        if (total > 0 || !problem->zero_undefined_rows) {
            scale_row(result, problem->width, 1 / total);
        } else if (zeroed) {
            memcpy(result, zeroed, 4 * (size_t)problem->width);
        } else {
            weigh_by_zero(task, result);
            zeroed = result;
        }
    }
}

void TSM_KERNEL(run_attention)(const void *untyped, const tsm_call *call, int64_t task) {
    const tsm_attention_problem *problem = untyped;
    head part = {problem, call, lay_out_scratch(problem)};
    part.queries = tsm_take_piece(problem->plan.queries, &task);
    tsm_span heads = tsm_piece(problem->plan.heads, task);
    for (int64_t i = heads.first; i < heads.first + heads.count; i++) {
        part.batch = i / problem->heads;
        part.index = i % problem->heads;
        for (int64_t r = 0; r < part.queries.count; r++) {
            /* A finite start gives -infinity the weight 0, since a later block may do better. */
            *scratch_at(&part, part.layout.peaks + r) = -FLT_MAX;
            *scratch_at(&part, part.layout.totals + r) = 0;
        }
        for (int64_t first = 0; first < problem->n; first += KEY_BLOCK) {
            attend_to_block(&part, (tsm_span){first, tsm_min(KEY_BLOCK, problem->n - first)});
        }
        normalise(&part);
    }
}
