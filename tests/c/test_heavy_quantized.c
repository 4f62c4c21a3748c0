/* The kernels for quantised products, against naive loops over the whole range of their codes. */
#include "heavy.h"

static bool run_and_free(trial test, uint64_t *seed, expectation *expected, operand a, operand b) {
    test.call.operands[0] = origin_of(&a);
    offer_for_packing(&test, &b);
    test.expected[0] = expected;
    bool holds = check_trial(&test, seed);
    free(expected);
    free_operand(a);
    free_operand(b);
    return holds;
}

static int64_t integer_at(const operand *x, int64_t offset) {
    return tsm_load_integer(x->dtype, x->memory, x->origin + offset);
}

/* Bytes less a zero point, as models have them. One of them may be just out of that range. */
static void center_bytes(uint64_t *seed, operand *a, int64_t count) {
    int16_t *values = (int16_t *)a->memory + a->origin;
    int64_t zero = PICK(seed, 0, 1, 128, 200, 255);
    for (int64_t i = 0; i < count; i++) values[i] = (int16_t)(random_between(seed, 0, 255) - zero);
    if (one_in(seed, 4)) {
        values[random_between(seed, 0, count - 1)] = (int16_t)(PICK(seed, -1, 256) - zero);
    }
}

static bool check_pairs(uint64_t *seed) {
    bool is_large = one_in(seed, 40);
    int64_t m = random_between(seed, 1, is_large ? 30 : 70);
    int64_t n = random_between(seed, 1, is_large ? 40 : 140);
    int64_t terms = 2 * random_between(seed, 1, is_large ? 1300 : 40), strides[2] = {0};
    random_strides(seed, 2, (int64_t[]){terms, n}, strides);
    tsm_matmul_problem problem = {TSM_INT32,
                                  TSM_INT8,
                                  one_in(seed, 2),
                                  .m = m,
                                  .n = n,
                                  .k = terms / 2,
                                  .a_row_stride = terms / 2,
                                  .a_column_stride = 1,
                                  .b_row_stride = strides[0],
                                  .b_column_stride = strides[1]};
    operand a = random_array(seed, TSM_INT16, m * terms);
    if (!one_in(seed, 3)) center_bytes(seed, &a, m * terms);
    operand b = random_operand(seed, TSM_INT8, 2, (int64_t[]){terms, n}, strides);
    expectation *expected = allocate(m * n * (int64_t)sizeof *expected);
    for (int64_t i = 0; i < m * n; i++) {
        int64_t sum = 0;
        for (int64_t t = 0; t < terms; t++) {
            sum += integer_at(&a, i / n * terms + t) *
                   integer_at(&b, t * strides[0] + i % n * strides[1]);
        }
        expected[i] = (expectation){.bits = (uint64_t)sum};
    }
    trial test = {offsetof(tsm_heavy_kernels, matmul), &problem, .dtype = TSM_INT32, .rows = m,
                  .columns = n};
    return run_and_free(test, seed, expected, a, b);
}

/* Gives each block of random bytes a header, and returns the weights that they then stand for. */
static double *write_headers(uint64_t *seed, const tsm_block_matmul_problem *problem, uint8_t *b) {
    int64_t count = problem->n * problem->k, levels = (int64_t)1 << problem->bits;
    double *weights = allocate(count * (int64_t)sizeof *weights);
    for (int64_t first = 0; first < count; first += problem->block) {
        float header[] = {(float)random_unit(seed), (float)random_between(seed, 0, 2 * levels) / 2};
        if (problem->header_words == 1) header[1] = (float)levels / 2;
        memcpy(b, header, (size_t)problem->header_words * sizeof *header);
        b += problem->header_words * 4;
        for (int64_t i = 0; i < problem->block; i++) {
            int code = problem->bits == 8 ? b[i] : i % 2 ? b[i / 2] / 16 : b[i / 2] % 16;
            weights[first + i] = ((double)code - header[1]) * header[0];
        }
        b += problem->block * problem->bits / 8;
    }
    return weights;
}

static bool check_blocks(uint64_t *seed) {
    int64_t m = PICK(seed, 1, 2, 3, 7, 20), n = random_between(seed, 1, 80);
    int64_t block = PICK(seed, 8, 16, 24, 32, 128, 328), blocks = random_between(seed, 1, 3);
    int64_t bits = PICK(seed, 4, 8), k = blocks * block;
    tsm_block_matmul_problem problem = {m, n, k, block, bits, PICK(seed, 1, 2)};
    operand a = random_array(seed, TSM_FLOAT32, m * k);
    operand b =
        random_array(seed, TSM_UINT8, n * blocks * (4 * problem.header_words + block * bits / 8));
    double *weights = write_headers(seed, &problem, b.memory);
    expectation *expected = allocate(m * n * (int64_t)sizeof *expected);
    for (int64_t i = 0; i < m * n; i++) {
        expected[i] = (expectation){.roundings = 1}; /* Of the weight. */
        for (int64_t t = 0; t < k; t++) {
            add_product(&expected[i], element(&a, i / n * k + t), weights[i % n * k + t]);
        }
    }
    free(weights);
    trial test = {offsetof(tsm_heavy_kernels, block_matmul), &problem, .dtype = TSM_FLOAT32,
                  .rows = m, .columns = n};
    return run_and_free(test, seed, expected, a, b);
}

static void products_of_pairs_are_exact(void) { sweep(check_pairs, 300); }
static void blocks_are_widened(void) { sweep(check_blocks, 150); }

int main(void) {
    RUN(products_of_pairs_are_exact);
    RUN(blocks_are_widened);
    return finish();
}
