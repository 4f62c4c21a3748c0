#include "graph/evaluate_attention.h"

#include <math.h>
#include <string.h>

#include "base/error.h"
#include "graph/build.h"

/* Rounded at each step, as the graph that it was recognised in would be: a large bias must absorb a
 * small score in the same way. */
static float attention_score(tsm_value node, const void *const *operands, int64_t query_row,
                             int64_t key_row, int64_t cell) {
    if (!((const uint8_t *)operands[TSM_KEEP])[cell]) {
        return ((const float *)operands[TSM_FILL])[cell];
    }
    int64_t depth = tsm_extent(node->operands[TSM_QUERY], -1);
    const float *query = operands[TSM_QUERY], *key = operands[TSM_KEY], *bias = operands[TSM_BIAS];
    double dot = 0;
    for (int64_t i = 0; i < depth; i++) {
        dot += (double)query[query_row * depth + i] * key[key_row * depth + i];
    }
    return (float)dot * (float)node->attention->scale + bias[cell];
}

/* Turns scores into weights, and returns their log-sum-exp. */
static double softmax(double *row, int64_t count, bool zero_if_undefined) {
    double peak = -INFINITY, total = 0;
    for (int64_t i = 0; i < count; i++) peak = fmax(peak, row[i]);
    for (int64_t i = 0; i < count; i++) total += exp(row[i] - peak);
    for (int64_t i = 0; i < count; i++) {
        row[i] = zero_if_undefined && isnan(total) ? 0 : exp(row[i] - peak) / total;
    }
    return peak + log(total);
}

/* One query. Rows number the vectors of the query, or of the key and the value. */
typedef struct {
    tsm_value node;
    const void *const *operands;
    int64_t n, heads, depth, width;
    int64_t row, first_key, first_cell;
    double *weights, *slopes;
} query;

static void attend(const query *at, float *output) {
    const float *values = at->operands[TSM_VALUE];
    for (int64_t column = 0; column < at->width; column++) {
        double total = 0;
        for (int64_t j = 0; j < at->n; j++) {
            total += at->weights[j] * values[(at->first_key + j * at->heads) * at->width + column];
        }
        output[at->row * at->width + column] = (float)total;
    }
}

static void add_multiple(float *to, const float *from, double factor, int64_t count) {
    for (int64_t i = 0; i < count; i++) to[i] = (float)(to[i] + factor * from[i]);
}

static void pull_back(const query *at, void *const *gradients) {
    const float *queries = at->operands[TSM_QUERY], *keys = at->operands[TSM_KEY];
    const float *values = at->operands[TSM_VALUE], *dy = at->operands[TSM_ATTENTION_OPERANDS];
    const uint8_t *keep = at->operands[TSM_KEEP];
    int64_t depth = at->depth, width = at->width;
    dy += at->row * width;
    double mean = 0;
    for (int64_t j = 0, key = at->first_key; j < at->n; j++, key += at->heads) {
        at->slopes[j] = 0;
        for (int64_t i = 0; i < width; i++)
            at->slopes[j] += (double)dy[i] * values[key * width + i];
        mean += at->weights[j] * at->slopes[j];
    }
    for (int64_t j = 0, key = at->first_key; j < at->n; j++, key += at->heads) {
        double slope = at->weights[j] * (at->slopes[j] - mean) * at->node->attention->scale;
        if (!keep[at->first_cell + j]) slope = 0;
        add_multiple((float *)gradients[TSM_QUERY] + at->row * depth, keys + key * depth, slope,
                     depth);
        add_multiple((float *)gradients[TSM_KEY] + key * depth, queries + at->row * depth, slope,
                     depth);
        add_multiple((float *)gradients[TSM_VALUE] + key * width, dy, at->weights[j], width);
    }
}

tsm_status tsm_evaluate_attention(tsm_value node, const void *const *operands, void *const *results,
                                  const tsm_allocator *allocator, tsm_error *error) {
    tsm_value queries = node->operands[TSM_QUERY], values = node->operands[TSM_VALUE];
    int64_t m = tsm_extent(queries, 1), n = tsm_extent(values, 1), heads = tsm_extent(values, 2);
    query at = {node, operands, n, heads, tsm_extent(queries, 3), tsm_extent(values, 3)};
    at.weights = tsm_allocate(allocator, 2 * (size_t)n * sizeof(double));
    if (!at.weights) return tsm_out_of_memory(error);
    at.slopes = at.weights + n;
    bool is_gradient = node->primitive == TSM_OP_ATTENTION_GRADIENT;
    for (int i = 0; is_gradient && i <= TSM_VALUE; i++) {
        memset(results[i], 0, tsm_bytes(node->operands[i]));
    }
    for (; at.row < tsm_shape_product(queries->shape, 0, 3); at.row++) {
        int64_t batch = at.row / heads / m, position = at.row / heads % m, head = at.row % heads;
        at.first_key = batch * n * heads + head;
        at.first_cell = ((batch * heads + head) * m + position) * n;
        for (int64_t j = 0; j < n; j++) {
            at.weights[j] = attention_score(node, operands, at.row, at.first_key + j * heads,
                                            at.first_cell + j);
        }
        double log_total = softmax(at.weights, n, node->attention->zero_undefined_rows);
        if (is_gradient) {
            pull_back(&at, results);
        } else {
            attend(&at, results[0]);
            ((float *)results[1])[at.row] = (float)log_total;
        }
    }
    tsm_free(at.weights);
    return TSM_OK;
}
