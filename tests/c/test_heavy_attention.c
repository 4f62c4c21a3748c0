/* Attention against the spelt-out softmax in float64. */
#include "heavy.h"

#include <float.h>

enum { QUERY, KEY, VALUE, BIAS, KEEP, FILL, OPERANDS };

typedef struct {
    tsm_attention_problem problem;
    operand operands[OPERANDS];
} attention;

static double at(const attention *test, int which, int64_t i, int64_t j, int64_t k, int64_t l) {
    const int64_t *strides = test->problem.strides[which];
    return element(&test->operands[which],
                   i * strides[0] + j * strides[1] + k * strides[2] + l * strides[3]);
}

/* Rounded to float32, where a huge mask swallows the dot product. */
static double score(const attention *test, int64_t batch, int64_t head, int64_t i, int64_t j) {
    const tsm_attention_problem *problem = &test->problem;
    if (problem->has_mask && at(test, KEEP, batch, head, i, j) == 0) {
        return at(test, FILL, batch, head, i, j);
    }
    double dot = 0;
    for (int64_t d = 0; d < problem->depth; d++) {
        dot += at(test, QUERY, batch, i, head, d) * at(test, KEY, batch, j, head, d);
    }
    return (float)(dot * problem->scale +
                   (problem->has_bias ? at(test, BIAS, batch, head, i, j) : 0));
}

/* Gives the row's log-sum-exp. */
static expectation expect_row(const attention *test, int64_t row, expectation *sums) {
    const tsm_attention_problem *problem = &test->problem;
    int64_t head = row % problem->heads, i = row / problem->heads % problem->m;
    int64_t batch = row / problem->heads / problem->m;
    double *scores = allocate(problem->n * (int64_t)sizeof *scores), peak = -INFINITY, total = 0;
    for (int64_t j = 0; j < problem->n; j++) {
        scores[j] = score(test, batch, head, i, j);
        peak = fmax(peak, scores[j]);
    }
    for (int64_t j = 0; j < problem->n; j++) total += exp(scores[j] - peak);
    /* Those of a weight: in its score, in exp, and in the total. */
    double roundings = (double)(problem->depth + 8 + problem->n);
    for (int64_t c = 0; c < problem->width; c++) sums[c] = (expectation){.roundings = roundings};
    for (int64_t j = 0; j < problem->n; j++) {
        double weight = exp(scores[j] - peak) / total;
        if (isnan(weight) && problem->zero_undefined_rows) weight = 0;
        for (int64_t c = 0; c < problem->width; c++) {
            add_product(&sums[c], weight, at(test, VALUE, batch, j, head, c));
        }
    }
    free(scores);
    return (expectation){peak + log(total), fabs(peak) + log(total) + 1, roundings};
}

/* Masks a long stretch of memory, and so whole rows and whole blocks of keys. */
static void mask_stretch(uint64_t *seed, operand *x, double value) {
    int64_t first = one_in(seed, 2) ? 0 : random_between(seed, 0, x->count - 1);
    int64_t last = random_between(seed, first, x->count - 1);
    for (int64_t i = first; i <= last; i++) set_element(x, i, value);
}

static void make_operands(uint64_t *seed, attention *test) {
    tsm_attention_problem *p = &test->problem;
    const int64_t extents[][4] = {{p->batch, p->m, p->heads, p->depth},
                                  {p->batch, p->n, p->heads, p->depth},
                                  {p->batch, p->n, p->heads, p->width},
                                  {p->batch, p->heads, p->m, p->n}};
    for (int i = 0; i < OPERANDS; i++) {
        random_strides(seed, 4, extents[tsm_min(i, BIAS)], p->strides[i]);
        if (i == FILL && one_in(seed, 2)) memset(p->strides[i], 0, sizeof p->strides[i]);
        test->operands[i] = random_operand(seed, i == KEEP ? TSM_BOOL : TSM_FLOAT32, 4,
                                           extents[tsm_min(i, BIAS)], p->strides[i]);
    }
    const double masks[] = {-INFINITY, -INFINITY, -FLT_MAX, -1e30};
    double mask = masks[random_between(seed, 1, TSM_COUNT_OF(masks)) - 1];
    if (one_in(seed, 2)) mask_stretch(seed, &test->operands[BIAS], mask);
    if (one_in(seed, 2)) mask_stretch(seed, &test->operands[FILL], mask);
    if (one_in(seed, 2)) mask_stretch(seed, &test->operands[KEEP], 0);
    if (one_in(seed, 3))
        sprinkle_specials(seed, &test->operands[PICK(seed, QUERY, KEY, VALUE, BIAS)]);
}

static bool check_sizes(uint64_t *seed, tsm_attention_problem problem) {
    problem.scale = (float)(random_unit(seed) * 2 / sqrt((double)problem.depth));
    problem.has_bias = one_in(seed, 2);
    problem.has_mask = one_in(seed, 2);
    problem.zero_undefined_rows = one_in(seed, 2);
    attention inputs = {problem};
    make_operands(seed, &inputs);
    trial test = {.kernel = offsetof(tsm_heavy_kernels, attention),
                  .problem = &inputs.problem,
                  .dtype = TSM_FLOAT32,
                  .rows = problem.batch * problem.m * problem.heads,
                  .columns = problem.width};
    for (int i = 0; i < OPERANDS; i++) {
        bool is_read = i < BIAS || (i == BIAS ? problem.has_bias : problem.has_mask);
        test.call.operands[i] = is_read ? origin_of(&inputs.operands[i]) : NULL;
    }
    expectation *expected = allocate(test.rows * (problem.width + 1) * (int64_t)sizeof *expected);
    expectation *log_totals = expected + test.rows * problem.width;
    for (int64_t row = 0; row < test.rows; row++) {
        log_totals[row] = expect_row(&inputs, row, expected + row * problem.width);
    }
    test.expected[0] = expected;
    test.expected[1] = one_in(seed, 4) ? NULL : log_totals;
    bool holds = check_trial(&test, seed);
    free(expected);
    for (int i = 0; i < OPERANDS; i++) free_operand(inputs.operands[i]);
    return holds;
}

static bool check_short(uint64_t *seed) {
    tsm_attention_problem problem = {.batch = random_between(seed, 1, 2)};
    problem.heads = random_between(seed, 1, 3);
    problem.m = PICK(seed, 1, 2, 4, 5, 13, 31);
    problem.n = random_between(seed, 1, 70);
    problem.depth = PICK(seed, 1, 5, 16, 35);
    problem.width = PICK(seed, 1, 7, 32, 67);
    return check_sizes(seed, problem);
}

static bool check_long(uint64_t *seed) {
    static const int64_t sizes[][3] = {
        {3, 1, 1100}, {2, 3, 513}, {1, 30, 600}, {1, 530, 40}, {40, 7, 20}};
    const int64_t *size = sizes[random_between(seed, 1, TSM_COUNT_OF(sizes)) - 1];
    return check_sizes(seed, (tsm_attention_problem){1, size[0], size[1], size[2], 12, 9});
}

static void one_block_of_keys(void) { sweep(check_short, 400); }
static void several_blocks_and_tasks(void) { sweep(check_long, 120); }

int main(void) {
    RUN(one_block_of_keys);
    RUN(several_blocks_and_tasks);
    return finish();
}
