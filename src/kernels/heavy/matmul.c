/* Matrix products. A task owns a block of the result, or several whole matrices of a batch. It
 * takes the depth a block at a time, and within that the rows a block at a time, so that the block
 * of `a` stays in the second-level cache while panels of `b` pass by it.
 *
 * `a` is read where it lies unless its rows are not contiguous. What happens to `b` is the method.
 * Each block of the depth is summed apart, which keeps long sums accurate. So the method and that
 * block decide the bits, and are chosen without a look at the machine. */
#include "kernels/heavy/bytes.h"
#include "kernels/heavy/entries.h"
#include "kernels/heavy/finish.h"
#include "kernels/heavy/packing.h"
#include "kernels/heavy/tasks.h"

enum {
    PACKED,   /* By the caller: once, if it is constant. */
    COPIED,   /* Packed into scratch, a block at a time. */
    IN_PLACE, /* Its rows are contiguous, and it is small or read only once or twice. */
    DOTS      /* Its columns are contiguous, and `a` has too few rows to pay for transposing it. */
};

#define MAX_ROWS_FOR_DOTS 4
#define LEAST_ROWS_TO_WIDEN 30
#define LEAST_ROWS_TO_NARROW 12
#define SMALL_MATRIX 8192   /* Elements that fit a first-level cache, whatever their stride. */
#define CACHED_MATRIX 65536 /* And a second-level one. */

/* ---- Planning ---- */

/* Folds into the rows the batch axes that share one `b`, and makes a matrix times a vector a vector
 * times a matrix, which gives the same memory and lets vectors run along the result. */
static void simplify(const tsm_matmul_problem *problem, tsm_matmul_plan *plan) {
    int64_t m = problem->m, n = problem->n, a_row_stride = problem->a_row_stride;
    int rank = problem->batch_rank;
    for (; rank > 0; rank--) {
        int64_t extent = problem->batch[rank - 1], a_stride = problem->a_batch_strides[rank - 1];
        if (extent == 1) continue;
        if (problem->b_batch_strides[rank - 1] != 0) break;
        if (m == 1) a_row_stride = a_stride;
        if (a_stride != m * a_row_stride) break;
        m *= extent;
    }
    int64_t a_column_stride = problem->k == 1 ? 1 : problem->a_column_stride;
    *plan = (tsm_matmul_plan){.batch_rank = rank, .matrices = {1, 1, 1}};
    for (int axis = 0; axis < rank; axis++) plan->matrices.extent *= problem->batch[axis];
    plan->is_swapped = n == 1 && m > 1 && problem->b_dtype == problem->dtype;
    if (plan->is_swapped) {
        plan->rows.extent = 1;
        plan->columns.extent = m;
        plan->a_column_stride = problem->k == 1 ? 1 : problem->b_row_stride;
        plan->b_row_stride = a_column_stride;
        plan->b_column_stride = a_row_stride;
    } else {
        plan->rows.extent = m;
        plan->columns.extent = n;
        plan->a_row_stride = a_row_stride;
        plan->a_column_stride = a_column_stride;
        plan->b_row_stride = problem->b_row_stride;
        plan->b_column_stride = n == 1 ? 1 : problem->b_column_stride;
    }
}

static int choose_method(const tsm_matmul_problem *problem) {
    const tsm_matmul_plan *plan = &problem->plan;
    int64_t m = plan->rows.extent, n = plan->columns.extent, k = problem->k;
    if (problem->b_dtype == TSM_INT8) return PACKED;
    if (problem->b_dtype != problem->dtype) return problem->b_is_constant ? PACKED : COPIED;
    if (problem->b_is_constant && problem->n > 1) return PACKED;
    bool is_float = problem->dtype == TSM_FLOAT32 || problem->dtype == TSM_FLOAT64;
    if (is_float && m <= MAX_ROWS_FOR_DOTS && k >= TSM_LANES && plan->a_column_stride == 1 &&
        plan->b_row_stride == 1) {
        return DOTS;
    }
    if (plan->b_column_stride != 1) return COPIED;
    bool is_small = k * tsm_max(plan->b_row_stride, n) <= SMALL_MATRIX;
    return m <= 2 * TSM_TILE_ROWS || is_small ? IN_PLACE : COPIED;
}

static int64_t choose_depth_block(const tsm_matmul_problem *problem) {
    const tsm_matmul_plan *plan = &problem->plan;
    int64_t k = problem->k, n = plan->columns.extent;
    int64_t limit = plan->method == DOTS ? 16384 : plan->method == PACKED ? 1024 : 256;
    if (plan->method == COPIED) limit = 768;
    /* Down a large matrix in place, each row is a stream that the CPU must notice and prefetch. */
    if (plan->method == IN_PLACE && n >= 256 && k * n > CACHED_MATRIX) limit = 16;
    return tsm_largest_piece(tsm_cut_within(k, 4, limit));
}

static void describe_packing(const tsm_matmul_problem *problem, tsm_packing *packing) {
    *packing = (tsm_packing){.element_bytes = tsm_element_bytes(problem->b_dtype),
                             .panel_columns = problem->plan.panel_columns,
                             .is_paired = problem->b_dtype == TSM_INT8,
                             .columns = problem->n,
                             .column_stride = problem->b_column_stride,
                             .rows = {1, 1, 1, problem->k},
                             .row_strides = {0, 0, 0, problem->b_row_stride}};
    for (int axis = 0; axis < problem->batch_rank; axis++) {
        if (problem->batch[axis] == 1 || problem->b_batch_strides[axis] == 0) continue;
        packing->batch[packing->batch_rank] = problem->batch[axis];
        packing->batch_strides[packing->batch_rank++] = problem->b_batch_strides[axis];
    }
    TSM_KERNEL(measure_packing)(packing);
}

/* Chooses the block of rows, and cuts the result as finely as the caches require. */
static void fit_caches(tsm_matmul_problem *problem, const tsm_machine *machine) {
    tsm_matmul_plan *plan = &problem->plan;
    int64_t m = plan->rows.extent, n = plan->columns.extent;
    int64_t room = machine->level2_bytes / 2 / tsm_element_bytes(problem->dtype);
    int64_t rows = tsm_clamp(room / plan->depth_block, TSM_TILE_ROWS, TSM_MAX_ROWS);
    int64_t columns = room / tsm_min(m, rows);
    plan->row_block = rows;
    if (plan->method == COPIED) {
        /* Many rows pay for the copy. It is fetched ahead, so it may overflow the cache a bit. */
        columns = tsm_min(columns, (m > rows ? 4 : 1) * room / plan->depth_block);
        rows = 1024;
    }
    plan->rows = tsm_cut_within(m, TSM_TILE_ROWS, rows);
    plan->columns = tsm_cut_within(n, plan->panel_columns, columns);
    bool is_whole = plan->rows.pieces * plan->columns.pieces == 1;
    plan->matrices = tsm_cut_within(plan->matrices.extent, 1, is_whole ? room / 4 / (m * n) : 1);
}

static void share_among_threads(tsm_matmul_problem *problem, const tsm_machine *machine) {
    tsm_matmul_plan *plan = &problem->plan;
    tsm_cut *matrices = &plan->matrices;
    /* With few rows, loading `b` is what takes the time, and weights come from afar. */
    int64_t loading = plan->method == PACKED ? 10 : 2;
    double vectors = (double)tsm_round_up(plan->columns.extent, TSM_LANES) / TSM_LANES;
    double cost = (double)matrices->extent * (double)(plan->rows.extent + loading) * vectors *
                  (double)(problem->k + 2);
    int64_t wanted = tsm_tasks_wanted(machine, cost);
    /* Narrow pieces of a row-major `b` waste most of what the CPU fetches ahead. */
    if (plan->method == IN_PLACE && matrices->extent == 1)
        wanted = tsm_min(wanted, machine->threads);
    /* Each piece of the rows packs `b` again, and each piece of the columns a transposed `a`. */
    bool copies = plan->method == COPIED && matrices->extent == 1;
    if (copies) wanted = tsm_min(wanted, machine->threads);
    matrices->pieces = tsm_clamp(wanted, matrices->pieces, matrices->extent);
    if (matrices->pieces < matrices->extent) return;
    if (plan->method == PACKED) {
        plan->shares_columns =
            tsm_share_product(machine, wanted, matrices->pieces, &plan->rows, 1, &plan->columns);
        return;
    }
    int64_t panels = tsm_divide_up(plan->columns.extent, plan->panel_columns);
    bool spares_rows =
        copies && plan->a_column_stride == 1 && (panels % wanted == 0 || panels >= 8 * wanted);
    tsm_balance(machine, wanted, matrices->pieces, &plan->rows, !spares_rows, &plan->columns);
}

/* Of a block of `a` in scratch. */
static int64_t copied_row_step(const tsm_matmul_problem *problem) {
    return tsm_staggered(problem->plan.depth_block * tsm_element_bytes(problem->dtype));
}

void TSM_KERNEL(prepare_matmul)(void *untyped, const tsm_machine *machine, tsm_work *work) {
    tsm_matmul_problem *problem = untyped;
    tsm_matmul_plan *plan = &problem->plan;
    simplify(problem, plan);
    plan->method = choose_method(problem);
    plan->depth_block = choose_depth_block(problem);
    plan->panel_columns = tsm_panel_columns(problem->dtype, plan->columns.extent);
    fit_caches(problem, machine);
    share_among_threads(problem, machine);
    int64_t rows = tsm_min(plan->row_block, plan->rows.extent);
    if (plan->a_column_stride != 1) plan->a_scratch_bytes = rows * copied_row_step(problem);
    *work = (tsm_work){.tasks = plan->matrices.pieces * plan->rows.pieces * plan->columns.pieces,
                       .scratch_bytes = plan->a_scratch_bytes,
                       .can_finish = tsm_tiles_finish(TSM_TILE_PRODUCT, problem->b_dtype) &&
                                     plan->method != DOTS && !plan->is_swapped};
    if (plan->method == COPIED) {
        int64_t columns = tsm_round_up(tsm_largest_piece(plan->columns), plan->panel_columns);
        work->scratch_bytes += columns * plan->depth_block * tsm_element_bytes(problem->b_dtype);
    }
    plan->widens = machine->widens_slowly && plan->method == PACKED &&
                   problem->dtype == TSM_FLOAT32 && problem->b_dtype != TSM_FLOAT32 &&
                   tsm_largest_piece(plan->rows) >= LEAST_ROWS_TO_WIDEN;
    if (plan->widens) work->scratch_bytes += plan->depth_block * TSM_PANEL_BYTES;
#ifdef TSM_VNNI
    plan->has_vnni = machine->has_vnni;
#endif
    plan->narrows = plan->has_vnni && problem->b_dtype == TSM_INT8 &&
                    tsm_largest_piece(plan->rows) >= LEAST_ROWS_TO_NARROW;
    if (plan->narrows)
        work->scratch_bytes += TSM_KERNEL(scratch_for_bytes)(rows, plan->depth_block);
    if (plan->method == PACKED) {
        describe_packing(problem, &work->packing);
        plan->matrix_bytes = work->packing.matrix_bytes;
        int64_t size = tsm_element_bytes(problem->b_dtype);
        work->opening =
            (tsm_opening){plan->columns, plan->shares_columns ? plan->rows.pieces : 1,
                          problem->k * size, plan->depth_block * plan->panel_columns * size};
    }
}

/* ---- Running ---- */

/* One product of the batch, and the task's part of it. */
typedef struct {
    const tsm_matmul_problem *problem;
    const tsm_call *call;
    const char *a, *b;
    int64_t index;
    tsm_span rows, columns;
    bool consumes;
} product;

static void find_operands(product *part) {
    const tsm_matmul_problem *problem = part->problem;
    const tsm_matmul_plan *plan = &problem->plan;
    int64_t a_offset = 0, b_offset = 0, packed_offset = 0, packed_step = plan->matrix_bytes;
    int axis = plan->batch_rank - 1;
    for (int64_t index = part->index; index > 0; index /= problem->batch[axis--]) {
        int64_t position = index % problem->batch[axis];
        a_offset += position * problem->a_batch_strides[axis];
        if (problem->b_batch_strides[axis] == 0) continue;
        b_offset += position * problem->b_batch_strides[axis];
        packed_offset += position * packed_step;
        packed_step *= problem->batch[axis];
    }
    const char *a = part->call->operands[0], *b = part->call->operands[1];
    a += a_offset * tsm_element_bytes(problem->dtype);
    b += plan->method == PACKED ? packed_offset : b_offset * tsm_element_bytes(problem->b_dtype);
    part->a = plan->is_swapped ? b : a;
    part->b = plan->is_swapped ? a : b;
}

static char *scratch_for_b(const product *part) {
    return (char *)part->call->scratch + part->problem->plan.a_scratch_bytes;
}

static tsm_panels block_of_b(const product *part, tsm_span depth) {
    const tsm_matmul_problem *problem = part->problem;
    const tsm_matmul_plan *plan = &problem->plan;
    int64_t size = tsm_element_bytes(problem->b_dtype), column = part->columns.first;
    if (plan->method == PACKED) {
        int64_t row_step = plan->panel_columns * size;
        const char *data = part->b + column * problem->k * size + depth.first * row_step;
        return (tsm_panels){data, row_step, problem->k * row_step, .is_padded = true};
    }
    const char *data =
        part->b + (depth.first * plan->b_row_stride + column * plan->b_column_stride) * size;
    if (plan->method == DOTS) return (tsm_panels){data, plan->b_column_stride * size, 0};
    if (plan->method == IN_PLACE) {
        return (tsm_panels){data, plan->b_row_stride * size, TSM_PANEL_BYTES};
    }
    tsm_matrix block = {
        data, size, depth.count, part->columns.count, plan->b_row_stride, plan->b_column_stride};
    return TSM_KERNEL(pack_matrix)(scratch_for_b(part), plan->panel_columns, block);
}

/* The first panel of the block that follows this one. */
static tsm_upcoming find_next_panel(const product *part, tsm_panels b, tsm_span rows,
                                    tsm_span depth) {
    int64_t bytes = depth.count * b.row_step;
    if (rows.first + rows.count < part->rows.first + part->rows.count) {
        return (tsm_upcoming){(uintptr_t)b.data, bytes};
    }
    if (depth.first + depth.count == part->problem->k) return part->call->afterwards;
    bool is_packed = part->problem->plan.method == PACKED;
    return (tsm_upcoming){(uintptr_t)b.data + (uintptr_t)bytes, is_packed ? bytes : 0};
}

TSM_SIMD void widen(tsm_dtype dtype, char *to, const char *from, int64_t bytes) {
    for (int64_t done = 0; done < bytes; done += TSM_VECTOR_BYTES / 2) {
        tsm_vector_store(to + 2 * done, tsm_vector_load_widened(dtype, from + done));
    }
}

/* Widens each panel of 16-bit floats once, where the microkernels would for every tile. */
static void multiply_widened(tsm_tiling whole, tsm_product sizes, char *scratch) {
    const int64_t width = TSM_PANEL_BYTES / 4, bytes = sizes.depth * whole.b.row_step;
    tsm_tiling tiling = whole;
    tiling.b_dtype = TSM_FLOAT32;
    tiling.b = (tsm_panels){scratch, 2 * whole.b.row_step, .is_padded = true};
    for (int64_t column = 0; column < whole.columns; column += width) {
        const char *panel = whole.b.data + column / width * whole.b.panel_step;
        if (whole.b_dtype == TSM_FLOAT16) {
            widen(TSM_FLOAT16, scratch, panel, bytes);
        } else {
            widen(TSM_BFLOAT16, scratch, panel, bytes);
        }
        tsm_upcoming next = {(uintptr_t)panel + (uintptr_t)whole.b.panel_step, bytes};
        tiling.afterwards = column + width < whole.columns ? next : whole.afterwards;
        tiling.result = whole.result + 4 * column;
        tiling.columns = tsm_min(width, whole.columns - column);
        TSM_KERNEL(multiply)(&tiling, &sizes);
    }
}

static void multiply_block(const product *part, tsm_panels b, tsm_span rows, tsm_span depth) {
    const tsm_matmul_problem *problem = part->problem;
    const tsm_matmul_plan *plan = &problem->plan;
    int64_t size = tsm_element_bytes(problem->dtype), n = plan->columns.extent;
    int64_t a_offset = rows.first * plan->a_row_stride + depth.first * plan->a_column_stride;
    int64_t offset = (part->index * plan->rows.extent + rows.first) * n + part->columns.first;
    tsm_tiling tiling = {.operation = TSM_TILE_PRODUCT,
                         .dtype = problem->dtype,
                         .b_dtype = problem->b_dtype,
                         .a = part->a + a_offset * size,
                         .b = b,
                         .result = (char *)part->call->results[0] + offset * size,
                         .columns = part->columns.count,
                         .accumulates = depth.first > 0,
                         .has_vnni = plan->has_vnni};
    if (depth.first + depth.count == problem->k) {
        tiling.finish = tsm_finish_at(part->call, tiling.result, part->columns.first);
    }
    bool has_panels = plan->method == PACKED || plan->method == COPIED;
    if (has_panels && rows.count > 2) { /* Fewer read panels side by side. */
        tiling.panel_bytes = depth.count * b.row_step;
        tiling.afterwards = find_next_panel(part, b, rows, depth);
    }
    tsm_product sizes = {rows.count, depth.count, plan->a_row_stride * size, n * size};
    if (plan->a_column_stride != 1) {
        tsm_matrix block = {
            tiling.a, size, rows.count, depth.count, plan->a_row_stride, plan->a_column_stride};
        tiling.a = part->call->scratch;
        sizes.a_row_step = copied_row_step(problem);
        TSM_KERNEL(copy_matrix)(part->call->scratch, sizes.a_row_step, block);
    }
    if (plan->method == DOTS) {
        TSM_KERNEL(multiply_by_dots)(&tiling, &sizes);
    } else if (plan->widens) {
        multiply_widened(tiling, sizes, scratch_for_b(part));
    } else if (!plan->narrows ||
               !TSM_KERNEL(multiply_as_bytes)(&tiling, &sizes, scratch_for_b(part))) {
        TSM_KERNEL(multiply)(&tiling, &sizes);
    }
}

/* `rows` counts through the whole batch. */
static void consume(const product *part, tsm_span rows) {
    const tsm_matmul_plan *plan = &part->problem->plan;
    tsm_span columns = part->columns;
    tsm_result_block block = {rows.first, rows.count, columns.first, columns.count};
    if (plan->is_swapped) {
        int64_t first = rows.first * plan->columns.extent + columns.first;
        block = (tsm_result_block){first, rows.count * columns.count, 0, 1};
    }
    if (part->call->consume) part->call->consume(part->call->context, block);
}

static void multiply_part(const product *part) {
    const tsm_matmul_plan *plan = &part->problem->plan;
    int64_t k = part->problem->k;
    tsm_cut row_blocks = tsm_cut_within(part->rows.count, TSM_TILE_ROWS, plan->row_block);
    for (int64_t first = 0; first < k; first += plan->depth_block) {
        tsm_span depth = {first, tsm_min(plan->depth_block, k - first)};
        tsm_panels b = block_of_b(part, depth);
        for (int64_t i = 0; i < row_blocks.pieces; i++) {
            tsm_span rows = tsm_piece(row_blocks, i);
            rows.first += part->rows.first;
            multiply_block(part, b, rows, depth);
            if (part->consumes && first + depth.count == k) {
                consume(part, (tsm_span){part->index * plan->rows.extent + rows.first, rows.count});
            }
        }
    }
}

void TSM_KERNEL(multiply_block)(const tsm_matmul_problem *problem, const tsm_call *call,
                                tsm_result_block block) {
    product part = {problem, call, .rows = {block.row, block.rows},
                    .columns = {block.column, block.columns}, .consumes = true};
    find_operands(&part);
    multiply_part(&part);
}

void TSM_KERNEL(run_matmul)(const void *untyped, const tsm_call *call, int64_t task) {
    const tsm_matmul_problem *problem = untyped;
    const tsm_matmul_plan *plan = &problem->plan;
    product part = {.problem = problem, .call = call};
    if (plan->shares_columns) part.rows = tsm_take_piece(plan->rows, &task);
    part.columns = tsm_take_piece(plan->columns, &task);
    if (!plan->shares_columns) part.rows = tsm_take_piece(plan->rows, &task);
    tsm_span matrices = tsm_piece(plan->matrices, task);
    part.consumes = matrices.count == 1;
    for (int64_t i = 0; i < matrices.count; i++) {
        part.index = matrices.first + i;
        find_operands(&part);
        multiply_part(&part);
    }
    if (!part.consumes) {
        int64_t m = plan->rows.extent;
        consume(&part, (tsm_span){matrices.first * m, matrices.count * m});
    }
}
