/* The gradients of attention's query, key and value. A task owns whole heads, and takes each one's
 * queries in blocks that the shapes alone decide, so only a few rows of scores ever exist.
 *
 * The weights are made and normalised afresh. The forward pass's log-sum-exp would save little, and
 * beside a mask's large bias it is rounded far too coarsely. */
#include "kernels/heavy/attention.h"
#include "kernels/heavy/entries.h"
#include "kernels/maths.h"

#include <float.h>

enum { QUERY, KEY, VALUE, GRADIENT = 6 };

/* In a block: the depth of the keys' and values' sums. */
#define MAX_QUERIES (12 * TSM_TILE_ROWS)
#define PANEL (TSM_PANEL_BYTES / 4)

/* Offsets into scratch, and steps, all in floats. */
typedef struct {
    int64_t score_step;       /* From one block of keys to the next. */
    int64_t weights, slopes;  /* [block of keys][query][TSM_SCORE_STRIDE] */
    int64_t peaks;            /* [block of keys][MAX_QUERIES], as each block left them. */
    int64_t keys, values;     /* Packed, with a column for each key. */
    int64_t key_rows;         /* Packed, with a row for each key. */
    int64_t queries, outputs; /* A block's rows of the query, and of the result's gradient. */
    int64_t end;
} scratch_layout;

static int64_t padded(int64_t floats) { return tsm_round_up(floats, TSM_ALIGNMENT / 4); }

static scratch_layout lay_out_scratch(const tsm_attention_problem *problem) {
    int64_t queries = tsm_min(problem->m, MAX_QUERIES),
            keys = padded(tsm_round_up(problem->n, PANEL));
    int64_t blocks = tsm_divide_up(problem->n, TSM_KEY_BLOCK);
    scratch_layout layout = {.score_step = queries * TSM_SCORE_STRIDE};
    layout.slopes = blocks * layout.score_step;
    layout.peaks = 2 * layout.slopes;
    layout.keys = layout.peaks + padded(blocks * MAX_QUERIES);
    layout.values = layout.keys + keys * problem->depth;
    layout.key_rows = layout.values + keys * problem->width;
    layout.queries = layout.key_rows + keys * tsm_round_up(problem->depth, PANEL);
    layout.outputs = layout.queries + queries * padded(problem->depth);
    layout.end = layout.outputs + queries * padded(problem->width);
    return layout;
}

void TSM_KERNEL(prepare_attention_gradient)(void *untyped, const tsm_machine *machine,
                                            tsm_work *work) {
    tsm_attention_problem *problem = untyped;
    int64_t heads = problem->batch * problem->heads;
    double cost = (double)heads * (double)problem->m * (double)problem->n *
                  (double)(3 * problem->depth + 2 * problem->width + 64) / TSM_LANES;
    problem->plan.heads = (tsm_cut){heads, 1, tsm_min(heads, tsm_tasks_wanted(machine, cost))};
    problem->plan.queries = tsm_cut_within(problem->m, TSM_TILE_ROWS, MAX_QUERIES);
    *work = (tsm_work){.tasks = problem->plan.heads.pieces,
                       .scratch_bytes = 4 * lay_out_scratch(problem).end};
}

/* One head. */
typedef struct {
    tsm_score_block at;
    scratch_layout layout;
    float *scratch;
    tsm_panels keys, values, key_rows;
    float totals[MAX_QUERIES];
} head;

static int64_t columns_of(const tsm_attention_problem *problem, int operand) {
    return operand <= KEY ? problem->depth : problem->width;
}

static tsm_matrix rows_of(const head *task, int operand, tsm_span rows) {
    const int64_t *strides = task->at.problem->strides[operand];
    int64_t offset =
        task->at.batch * strides[0] + rows.first * strides[1] + task->at.head * strides[2];
    return (tsm_matrix){(const char *)task->at.call->operands[operand] + 4 * offset,
                        4,
                        rows.count,
                        columns_of(task->at.problem, operand),
                        strides[1],
                        strides[3]};
}

static tsm_panels pack(const head *task, int64_t offset, tsm_matrix from) {
    return TSM_KERNEL(pack_matrix)((char *)(task->scratch + offset),
                                   tsm_panel_columns(TSM_FLOAT32, from.columns), from);
}

static tsm_matrix transposed(tsm_matrix x) {
    return (tsm_matrix){x.data, 4, x.columns, x.rows, x.column_stride, x.row_stride};
}

/* Copies the block's rows of the query or of the gradient, which then serve as either factor. */
static tsm_panels copy_rows(const head *task, int operand, int64_t offset) {
    tsm_matrix from = rows_of(task, operand, task->at.queries);
    char *to = (char *)(task->scratch + offset);
    TSM_KERNEL(copy_matrix)(to, 4 * padded(from.columns), from);
    return (tsm_panels){to, 4 * padded(from.columns), TSM_PANEL_BYTES};
}

/* Each of `rows` times each key of the block, in `packed`. */
static void compare(const head *task, float *result, tsm_panels rows, tsm_panels packed,
                    int64_t depth) {
    packed.data += task->at.keys.first / PANEL * packed.panel_step;
    tsm_tiling tiling = {TSM_TILE_PRODUCT,
                         TSM_FLOAT32,
                         TSM_FLOAT32,
                         rows.data,
                         packed,
                         (char *)result,
                         tsm_round_up(task->at.keys.count, TSM_LANES)};
    tsm_product sizes = {task->at.queries.count, depth, rows.row_step, 4 * TSM_SCORE_STRIDE};
    TSM_KERNEL(multiply)(&tiling, &sizes);
}

/* Adds the block's `scores` times `b` to the gradient of `operand`. The query's sums over the keys,
 * and the others over the queries. */
static void add_to_gradient(const head *task, int operand, const float *scores, tsm_panels b) {
    const tsm_attention_problem *problem = task->at.problem;
    bool is_query = operand == QUERY;
    tsm_span rows = is_query ? task->at.queries : task->at.keys;
    tsm_span terms = is_query ? task->at.keys : task->at.queries;
    int64_t columns = columns_of(problem, operand), stride = problem->heads * columns;
    int64_t first = task->at.batch * (is_query ? problem->m : problem->n) + rows.first;
    float *result =
        (float *)task->at.call->results[operand] + first * stride + task->at.head * columns;
    tsm_tiling tiling = {TSM_TILE_PRODUCT,
                         TSM_FLOAT32,
                         TSM_FLOAT32,
                         (const char *)scores,
                         b,
                         (char *)result,
                         columns,
                         .accumulates = terms.first > 0};
    tsm_product sizes = {rows.count, terms.count, is_query ? 4 * TSM_SCORE_STRIDE : 4, 4 * stride,
                         is_query ? 4 : 4 * TSM_SCORE_STRIDE};
    TSM_KERNEL(multiply)(&tiling, &sizes);
}

static int64_t count_blocks(const head *task) {
    return tsm_divide_up(task->at.problem->n, TSM_KEY_BLOCK);
}

static tsm_span keys_of(const head *task, int64_t block) {
    int64_t first = block * TSM_KEY_BLOCK;
    return (tsm_span){first, tsm_min(TSM_KEY_BLOCK, task->at.problem->n - first)};
}

/* Leaves each block's weights relative to the peaks so far, and the totals relative to the last. */
static void weigh_all(head *task, tsm_panels queries, tsm_panels outputs) {
    const scratch_layout *layout = &task->layout;
    float *peaks = task->scratch + layout->peaks, sums[MAX_QUERIES];
    for (int64_t block = 0; block < count_blocks(task); block++, peaks += MAX_QUERIES) {
        float *weights = task->scratch + layout->weights + block * layout->score_step;
        float *slopes = task->scratch + layout->slopes + block * layout->score_step;
        task->at.keys = keys_of(task, block);
        compare(task, weights, queries, task->keys, task->at.problem->depth);
        for (int64_t r = 0; r < task->at.queries.count; r++) {
            peaks[r] = block ? peaks[r - MAX_QUERIES] : -FLT_MAX;
        }
        TSM_KERNEL(weigh_products)(&task->at, weights, peaks, block ? sums : task->totals);
        for (int64_t r = 0; block && r < task->at.queries.count; r++) {
            float factor = tsm_exp_f32(peaks[r - MAX_QUERIES] - peaks[r]);
            task->totals[r] = task->totals[r] * factor + sums[r];
        }
        compare(task, slopes, outputs, task->values, task->at.problem->width);
    }
}

/* Normalises a query's weights, and turns their gradients into those of its dot products. */
static void pull_back_row(const head *task, int64_t row) {
    const scratch_layout *layout = &task->layout;
    const float *peaks = task->scratch + layout->peaks + row;
    float *first_weights = task->scratch + layout->weights + row * TSM_SCORE_STRIDE;
    int64_t blocks = count_blocks(task), to_slopes = layout->slopes - layout->weights;
    float total = task->totals[row], peak = peaks[(blocks - 1) * MAX_QUERIES];
    bool is_zeroed = !(total > 0) && task->at.problem->zero_undefined_rows;
    tsm_vector means = {0};
    for (int64_t block = 0; block < blocks; block++) {
        float *weights = first_weights + block * layout->score_step;
        float factor =
            (block + 1 < blocks ? tsm_exp_f32(peaks[block * MAX_QUERIES] - peak) : 1) / total;
        for (int64_t i = 0, count = keys_of(task, block).count; i < count; i += TSM_LANES) {
            tsm_vector weight = is_zeroed ? (tsm_vector){0} : tsm_vector_load(weights + i) * factor;
            tsm_vector_store(weights + i, weight);
            means = tsm_vector_multiply_add(TSM_FLOAT32, weight,
                                            tsm_vector_load(weights + to_slopes + i), means);
        }
    }
    float mean = tsm_vector_total_f32(means), scale = task->at.problem->scale;
    for (int64_t block = 0; block < blocks; block++) {
        float *weights = first_weights + block * layout->score_step;
        float *slopes = weights + to_slopes;
        for (int64_t i = 0, count = keys_of(task, block).count; i < count; i += TSM_LANES) {
            tsm_vector excess = tsm_vector_load(slopes + i) - mean;
            tsm_vector_store(slopes + i, tsm_vector_load(weights + i) * excess * scale);
        }
    }
}

static void pull_back_queries(head *task) {
    const scratch_layout *layout = &task->layout;
    tsm_panels queries = copy_rows(task, QUERY, layout->queries);
    tsm_panels outputs = copy_rows(task, GRADIENT, layout->outputs);
    weigh_all(task, queries, outputs);
    for (int64_t row = 0; row < task->at.queries.count; row++) pull_back_row(task, row);
    for (int64_t block = 0; block < count_blocks(task); block++) {
        float *weights = task->scratch + layout->weights + block * layout->score_step;
        float *slopes = task->scratch + layout->slopes + block * layout->score_step;
        tsm_panels keys = task->key_rows;
        task->at.keys = keys_of(task, block);
        keys.data += task->at.keys.first * keys.row_step;
        if (task->at.problem->has_mask) TSM_KERNEL(mask_gradients)(&task->at, slopes);
        add_to_gradient(task, QUERY, slopes, keys);
        add_to_gradient(task, KEY, slopes, queries);
        add_to_gradient(task, VALUE, weights, outputs);
    }
}

void TSM_KERNEL(run_attention_gradient)(const void *untyped, const tsm_call *call, int64_t task) {
    const tsm_attention_problem *problem = untyped;
    head part = {{problem, call}, lay_out_scratch(problem), call->scratch};
    tsm_span heads = tsm_piece(problem->plan.heads, task), all = {0, problem->n};
    for (int64_t i = heads.first; i < heads.first + heads.count; i++) {
        part.at.batch = i / problem->heads;
        part.at.head = i % problem->heads;
        part.key_rows = pack(&part, part.layout.key_rows, rows_of(&part, KEY, all));
        part.keys = pack(&part, part.layout.keys, transposed(rows_of(&part, KEY, all)));
        part.values = pack(&part, part.layout.values, transposed(rows_of(&part, VALUE, all)));
        for (int64_t block = 0; block < problem->plan.queries.pieces; block++) {
            part.at.queries = tsm_piece(problem->plan.queries, block);
            pull_back_queries(&part);
        }
    }
}
