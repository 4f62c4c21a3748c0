/* Products with weights that are quantised in blocks. Each column of `b` is a list of 32-bit words:
 * for each block a scale, perhaps a zero point, and the codes. Those are packed into panels as any
 * matrix is, so a vector holds one word of neighbouring columns, and a shift picks a row of
 * weights.
 *
 * A piece of a panel is widened into scratch, where all of a task's rows use it. With too few rows
 * to pay for that, weights are widened in registers instead. */
#include "kernels/heavy/entries.h"
#include "kernels/heavy/finish.h"
#include "kernels/heavy/packing.h"
#include "kernels/heavy/tasks.h"

#define PANEL (TSM_PANEL_BYTES / 4)
#define DEPTH_BLOCK (TSM_PANEL_BYTES > 128 ? 128 : 256) /* Widened, it fits the first cache. */
#define MAX_ROWS_IN_REGISTERS 2
#define PREFETCH_BYTES 4096

static int64_t words_in_block(const tsm_block_matmul_problem *problem) {
    return problem->block * problem->bits / 32;
}

static int64_t words_in_column(const tsm_block_matmul_problem *problem) {
    return problem->k / problem->block * (problem->header_words + words_in_block(problem));
}

/* About how much of a panel so many terms take. */
static int64_t bytes_in_piece(const tsm_block_matmul_problem *problem, int64_t terms) {
    return (terms * problem->bits / 32 + terms / problem->block * problem->header_words) *
           TSM_PANEL_BYTES;
}

void TSM_KERNEL(prepare_block_matmul)(void *untyped, const tsm_machine *machine, tsm_work *work) {
    tsm_block_matmul_problem *problem = untyped;
    int64_t m = problem->m, room = machine->level2_bytes / 2 / (int64_t)sizeof(float);
    tsm_cut *rows = &problem->plan.rows, *columns = &problem->plan.columns;
    *rows = tsm_cut_within(m, TSM_TILE_ROWS, tsm_min(room / DEPTH_BLOCK, TSM_MAX_ROWS));
    *columns = tsm_cut_within(problem->n, PANEL, room / tsm_largest_piece(*rows));
    double vectors = (double)tsm_divide_up(problem->n, TSM_LANES);
    int64_t wanted = tsm_tasks_wanted(machine, (double)(m + 2) * vectors * (double)problem->k);
    tsm_balance(machine, wanted, 1, rows, 0, columns); /* Cutting rows repeats the widening. */
    *work = (tsm_work){.tasks = rows->pieces * columns->pieces,
                       .scratch_bytes = DEPTH_BLOCK * TSM_PANEL_BYTES,
                       .packing = {.element_bytes = 4,
                                   .panel_columns = PANEL,
                                   .columns = problem->n,
                                   .column_stride = words_in_column(problem),
                                   .rows = {1, 1, 1, words_in_column(problem)},
                                   .row_strides = {0, 0, 0, 1}}};
    TSM_KERNEL(measure_packing)(&work->packing);
    work->can_finish = m > MAX_ROWS_IN_REGISTERS;
    work->opening = (tsm_opening){*columns, 1, 4 * words_in_column(problem),
                                  bytes_in_piece(problem, tsm_min(problem->k, DEPTH_BLOCK))};
}

typedef tsm_vector panel_row[TSM_PANEL_VECTORS];

TSM_SIMD void load_row(panel_row row, const char *panel, int64_t word) {
    TSM_UNROLLED for (int64_t v = 0; v < TSM_PANEL_VECTORS; v++) {
        row[v] = tsm_vector_load(panel + word * TSM_PANEL_BYTES + v * TSM_VECTOR_BYTES);
    }
}

TSM_SIMD void load_zeros(int bits, const tsm_block_matmul_problem *problem, panel_row zeros,
                         const char *block) {
    TSM_UNROLLED for (int64_t v = 0; v < TSM_PANEL_VECTORS; v++) {
        zeros[v] = problem->header_words == 2
                       ? tsm_vector_load(block + TSM_PANEL_BYTES + v * TSM_VECTOR_BYTES)
                       : tsm_vector_splat((float)(1 << (bits - 1)));
    }
}

/* Code `index` of each word, less its zero point. A code is converted where it lies in half a word,
 * since the subtraction can scale it down at no cost, and exactly. */
TSM_SIMD tsm_vector center(int bits, tsm_vector words, int index, tsm_vector zeros) {
    int place = index * bits % 16;
    tsm_vector_u32 half = (tsm_vector_u32)words >> (index * bits - place);
    tsm_vector_u32 codes = half & ((1U << bits) - 1) << place;
    tsm_vector x = __builtin_convertvector((tsm_vector_i32)codes, tsm_vector);
    return tsm_vector_multiply_add(TSM_FLOAT32, x, tsm_vector_splat(1 / (float)(1 << place)),
                                   -zeros);
}

/* ---- Through scratch ---- */

/* Where the block that holds `term` starts in a column, in words. */
static int64_t find_block(const tsm_block_matmul_problem *problem, int64_t term) {
    return term / problem->block * (problem->header_words + words_in_block(problem));
}

TSM_SIMD void widen_codes(int bits, const tsm_block_matmul_problem *problem, const char *panel,
                          tsm_span depth, char *to) {
    const int codes_in_word = 32 / bits;
    int64_t words = words_in_block(problem), left = depth.count * bits / 32;
    int64_t word = depth.first % problem->block * bits / 32;
    panel += find_block(problem, depth.first) * TSM_PANEL_BYTES;
    for (; left > 0; panel += (problem->header_words + words) * TSM_PANEL_BYTES, word = 0) {
        panel_row scales, zeros, codes;
        load_row(scales, panel, 0);
        load_zeros(bits, problem, zeros, panel);
        for (; word < words && left > 0; word++, left--) {
            load_row(codes, panel, problem->header_words + word);
            TSM_UNROLLED for (int i = 0; i < codes_in_word; i++) {
                TSM_UNROLLED for (int v = 0; v < TSM_PANEL_VECTORS; v++, to += TSM_VECTOR_BYTES) {
                    tsm_vector_store(to, center(bits, codes[v], i, zeros[v]) * scales[v]);
                }
            }
        }
    }
}

static void multiply_widened(const tsm_block_matmul_problem *problem, const tsm_call *call,
                             tsm_span rows, tsm_span columns, tsm_span depth) {
    const int64_t size = sizeof(float), panel_step = words_in_column(problem) * TSM_PANEL_BYTES;
    const float *a = (const float *)call->operands[0] + rows.first * problem->k + depth.first;
    float *result = (float *)call->results[0] + rows.first * problem->n;
    int64_t end = columns.first + columns.count, piece_bytes = bytes_in_piece(problem, depth.count);
    bool is_last = depth.first + depth.count == problem->k;
    int64_t piece_offset = find_block(problem, depth.first) * TSM_PANEL_BYTES +
                           depth.first % problem->block * problem->bits / 32 * TSM_PANEL_BYTES;
    for (int64_t column = columns.first; column < end; column += PANEL) {
        const char *panel = (const char *)call->operands[1] + column / PANEL * panel_step;
        if (problem->bits == 4) {
            widen_codes(4, problem, panel, depth, call->scratch);
        } else {
            widen_codes(8, problem, panel, depth, call->scratch);
        }
        tsm_tiling tiling = {
            .operation = TSM_TILE_PRODUCT,
            .dtype = TSM_FLOAT32,
            .b_dtype = TSM_FLOAT32,
            .a = (const char *)a,
            .b = {call->scratch, TSM_PANEL_BYTES, .is_padded = true},
            .result = (char *)(result + column),
            .columns = tsm_min(PANEL, end - column),
            .accumulates = depth.first > 0,
            .afterwards = {(uintptr_t)panel + (uintptr_t)(panel_step + piece_offset), piece_bytes}};
        if (is_last) tiling.finish = tsm_finish_at(call, tiling.result, column);
        if (column + PANEL >= end) {
            const char *first = panel - (column - columns.first) / PANEL * panel_step;
            tiling.afterwards.address = (uintptr_t)(first + piece_offset) + (uintptr_t)piece_bytes;
            if (is_last) tiling.afterwards = call->afterwards;
        }
        tsm_product sizes = {rows.count, depth.count, problem->k * size, problem->n * size};
        TSM_KERNEL(multiply)(&tiling, &sizes);
    }
}

/* ---- In registers ---- */

TSM_SIMD void prefetch_row(const char *panel, int64_t word) {
    TSM_UNROLLED for (int64_t i = 0; i < TSM_PANEL_BYTES; i += TSM_ALIGNMENT) {
        tsm_prefetch_near((uintptr_t)panel +
                          (uintptr_t)(word * TSM_PANEL_BYTES + i + PREFETCH_BYTES));
    }
}

/* Each block is summed before it is scaled, in two halves so that additions overlap. */
TSM_SIMD void multiply_row(int bits, const tsm_block_matmul_problem *problem, const float *a,
                           const char *panel, float *result) {
    const int codes_in_word = 32 / bits;
    int64_t words = words_in_block(problem);
    panel_row totals = {0};
    for (const float *end = a + problem->k; a < end;) {
        panel_row scales, zeros, codes, sums[2] = {0};
        load_zeros(bits, problem, zeros, panel);
        for (int64_t word = 0; word < problem->header_words; word++) prefetch_row(panel, word);
        for (int64_t word = problem->header_words; word < problem->header_words + words; word++) {
            load_row(codes, panel, word);
            prefetch_row(panel, word);
            TSM_UNROLLED for (int i = 0; i < codes_in_word; i++) {
                tsm_vector x = tsm_vector_splat(*a++);
                TSM_UNROLLED for (int v = 0; v < TSM_PANEL_VECTORS; v++) {
                    tsm_vector steps = center(bits, codes[v], i, zeros[v]);
                    sums[i % 2][v] = tsm_vector_multiply_add(TSM_FLOAT32, x, steps, sums[i % 2][v]);
                }
            }
        }
        load_row(scales, panel, 0);
        TSM_UNROLLED for (int v = 0; v < TSM_PANEL_VECTORS; v++) {
            totals[v] += (sums[0][v] + sums[1][v]) * scales[v];
        }
        panel += (problem->header_words + words) * TSM_PANEL_BYTES;
    }
    TSM_UNROLLED for (int64_t v = 0; v < TSM_PANEL_VECTORS; v++) {
        tsm_vector_store(result + v * TSM_LANES, totals[v]);
    }
}

static void multiply_few_rows(const tsm_block_matmul_problem *problem, const tsm_call *call,
                              tsm_span columns) {
    int64_t panel_step = words_in_column(problem) * TSM_PANEL_BYTES;
    int64_t end = columns.first + columns.count;
    for (int64_t column = columns.first; column < end; column += PANEL) {
        const char *panel = (const char *)call->operands[1] + column / PANEL * panel_step;
        for (int64_t row = 0; row < problem->m; row++) {
            const float *a = (const float *)call->operands[0] + row * problem->k;
            if (problem->bits == 4) {
                multiply_row(4, problem, a, panel, call->scratch);
            } else {
                multiply_row(8, problem, a, panel, call->scratch);
            }
            memcpy((float *)call->results[0] + row * problem->n + column, call->scratch,
                   (size_t)tsm_min(PANEL, end - column) * sizeof(float));
        }
    }
}

void TSM_KERNEL(run_block_matmul)(const void *untyped, const tsm_call *call, int64_t task) {
    const tsm_block_matmul_problem *problem = untyped;
    tsm_span columns = tsm_take_piece(problem->plan.columns, &task);
    tsm_span rows = tsm_piece(problem->plan.rows, task);
    if (problem->m <= MAX_ROWS_IN_REGISTERS) {
        multiply_few_rows(problem, call, columns);
    } else {
        tsm_cut depth = tsm_cut_within(problem->k, 32 / problem->bits, DEPTH_BLOCK);
        for (int64_t i = 0; i < depth.pieces; i++) {
            multiply_widened(problem, call, rows, columns, tsm_piece(depth, i));
        }
    }
    tsm_result_block block = {rows.first, rows.count, columns.first, columns.count};
    if (call->consume) call->consume(call->context, block);
}
