/* The matmul kernels against naive loops in float64, or in wrapping integers. */
#include "heavy.h"

static expectation expect_element(const tsm_matmul_problem *problem, const operand *a,
                                  const operand *b, int64_t row, int64_t column) {
    int64_t i = row % problem->m * problem->a_row_stride, j = column * problem->b_column_stride;
    int64_t matrix = row / problem->m;
    for (int axis = problem->batch_rank - 1; axis >= 0; matrix /= problem->batch[axis--]) {
        i += matrix % problem->batch[axis] * problem->a_batch_strides[axis];
        j += matrix % problem->batch[axis] * problem->b_batch_strides[axis];
    }
    bool is_integer = tsm_dtype_is(a->dtype, TSM_INTEGER);
    expectation sum = {0};
    for (int64_t k = 0; k < problem->k; k++) {
        add_product(&sum, element(a, i), element(b, j));
        if (is_integer) {
            sum.bits += (uint64_t)tsm_load_integer(a->dtype, a->memory, a->origin + i) *
                        (uint64_t)tsm_load_integer(b->dtype, b->memory, b->origin + j);
        }
        i += problem->a_column_stride;
        j += problem->b_row_stride;
    }
    return sum;
}

static bool check_operands(uint64_t *seed, tsm_matmul_problem *problem, const operand *a,
                           const operand *b) {
    trial test = {.kernel = offsetof(tsm_heavy_kernels, matmul),
                  .problem = problem,
                  .call = {{origin_of(a)}},
                  .dtype = problem->dtype,
                  .rows = problem->m,
                  .columns = problem->n};
    offer_for_packing(&test, b);
    for (int axis = 0; axis < problem->batch_rank; axis++) test.rows *= problem->batch[axis];
    expectation *expected = allocate(test.rows * test.columns * (int64_t)sizeof *expected);
    for (int64_t i = 0; i < test.rows * test.columns; i++) {
        expected[i] = expect_element(problem, a, b, i / test.columns, i % test.columns);
    }
    test.expected[0] = expected;
    bool holds = check_trial(&test, seed);
    free(expected);
    free_operand(*a);
    free_operand(*b);
    return holds;
}

/* Chooses the types and the strides. */
static bool check_sizes(uint64_t *seed, tsm_matmul_problem problem) {
    problem.b_dtype = (tsm_dtype)PICK(seed, TSM_FLOAT32, TSM_FLOAT32, TSM_FLOAT32, TSM_FLOAT32,
                                      TSM_FLOAT16, TSM_BFLOAT16, TSM_FLOAT64, TSM_INT32, TSM_INT64);
    problem.dtype = tsm_working_dtype(problem.b_dtype);
    problem.b_is_constant = one_in(seed, 3);
    int rank = problem.batch_rank;
    int64_t a_extents[5], b_extents[5], a_strides[5] = {0}, b_strides[5] = {0};
    for (int axis = 0; axis < rank; axis++) a_extents[axis] = b_extents[axis] = problem.batch[axis];
    a_extents[rank] = problem.m;
    a_extents[rank + 1] = b_extents[rank] = problem.k;
    b_extents[rank + 1] = problem.n;
    random_strides(seed, rank + 2, a_extents, a_strides);
    random_strides(seed, rank + 2, b_extents, b_strides);
    for (int axis = 0; axis < rank; axis++) {
        if (one_in(seed, 3)) b_strides[axis] = 0;
        problem.a_batch_strides[axis] = a_strides[axis];
        problem.b_batch_strides[axis] = b_strides[axis];
    }
    problem.a_row_stride = a_strides[rank];
    problem.a_column_stride = a_strides[rank + 1];
    problem.b_row_stride = b_strides[rank];
    problem.b_column_stride = b_strides[rank + 1];
    operand a = random_operand(seed, problem.dtype, rank + 2, a_extents, a_strides);
    operand b = random_operand(seed, problem.b_dtype, rank + 2, b_extents, b_strides);
    if (tsm_dtype_is(problem.dtype, TSM_FLOAT) && one_in(seed, 8)) {
        sprinkle_specials(seed, &a);
        sprinkle_specials(seed, &b);
    }
    return check_operands(seed, &problem, &a, &b);
}

static bool check_tails(uint64_t *seed) {
    tsm_matmul_problem problem = {.m = random_between(seed, 1, 14)};
    problem.n = random_between(seed, 1, 140);
    problem.k = random_between(seed, 1, 21);
    return check_sizes(seed, problem);
}

static bool check_batches(uint64_t *seed) {
    tsm_matmul_problem problem = {.batch_rank = (int)random_between(seed, 1, 3)};
    for (int i = 0; i < problem.batch_rank; i++) problem.batch[i] = random_between(seed, 1, 4);
    problem.m = PICK(seed, 1, 2, 7, 20);
    problem.n = PICK(seed, 1, 3, 16, 37);
    problem.k = PICK(seed, 1, 4, 19);
    return check_sizes(seed, problem);
}

static bool check_blocks(uint64_t *seed) {
    static const int64_t sizes[][3] = {{1, 700, 300},  {700, 1, 300}, {1, 9, 17000}, {3, 130, 1100},
                                       {13, 33, 2100}, {1100, 9, 40}, {70, 300, 30}, {97, 70, 270}};
    const int64_t *size = sizes[random_between(seed, 1, TSM_COUNT_OF(sizes)) - 1];
    return check_sizes(seed, (tsm_matmul_problem){.m = size[0], .n = size[1], .k = size[2]});
}

static void every_shape_of_tile(void) { sweep(check_tails, 1200); }
static void batches_that_broadcast(void) { sweep(check_batches, 300); }
static void several_blocks_and_tasks(void) { sweep(check_blocks, 80); }

static void every_16_bit_weight_is_widened_exactly(void) {
    const tsm_dtype dtypes[] = {TSM_FLOAT16, TSM_BFLOAT16};
    uint64_t seed = 1;
    for (int i = 0; i < TSM_COUNT_OF(dtypes); i++) {
        tsm_matmul_problem problem = {TSM_FLOAT32, dtypes[i],           true, .m = 1, .n = 1 << 16,
                                      .k = 1,      .b_column_stride = 1};
        operand a = random_array(&seed, TSM_FLOAT32, 1);
        operand b = random_array(&seed, dtypes[i], problem.n);
        set_element(&a, 0, 1);
        for (int64_t bits = 0; bits < problem.n; bits++) {
            ((uint16_t *)b.memory)[bits] = (uint16_t)bits;
            b.values[bits] = tsm_load_float(dtypes[i], b.memory, bits);
        }
        check_operands(&seed, &problem, &a, &b);
    }
}

static tsm_work plan_product(const tsm_heavy_kernels *build, int64_t m, int64_t n, int threads) {
    tsm_matmul_problem problem = {TSM_FLOAT32,
                                  TSM_FLOAT32,
                                  true,
                                  .m = m,
                                  .n = n,
                                  .k = n,
                                  .a_row_stride = n,
                                  .a_column_stride = 1,
                                  .b_row_stride = n,
                                  .b_column_stride = 1};
    tsm_work work;
    build->matmul.prepare(&problem, &(tsm_machine){threads, 32 << 10, 512 << 10}, &work);
    return work;
}

static void tasks_follow_the_work_but_packing_does_not(void) {
    const tsm_heavy_kernels *builds[4];
    for (int i = 0, count = list_builds(builds); i < count; i++) {
        CHECK(plan_product(builds[i], 1, 64, 16).tasks == 1);
        tsm_work one = plan_product(builds[i], 1, 768, 1);
        tsm_work many = plan_product(builds[i], 197, 768, 32);
        CHECK(many.tasks >= 32);
        CHECK(one.packing.bytes == 768 * 768 * 4);
        CHECK(memcmp(&one.packing, &many.packing, sizeof one.packing) == 0);
    }
}

int main(void) {
    RUN(every_shape_of_tile);
    RUN(batches_that_broadcast);
    RUN(several_blocks_and_tasks);
    RUN(every_16_bit_weight_is_widened_exactly);
    RUN(tasks_follow_the_work_but_packing_does_not);
    return finish();
}
