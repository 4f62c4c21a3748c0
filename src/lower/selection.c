/* Unique and NonMaxSuppression: host functions that pick some of many, and say how many. */
#include "lower/selection.h"

#include <math.h>
#include <string.h>

#include "graph/host.h"
#include "lower/arguments.h"
#include "lower/families.h"

/* Negative, zero or positive, as for qsort(), which has no room for a context and is not stable. */
typedef int comparison(const void *context, int64_t a, int64_t b);

/* A stable merge sort. `spare` is as long as `positions`. */
static void sort(int64_t *positions, int64_t *spare, int64_t count, comparison *compare,
                 const void *context) {
    if (count < 2) return;
    int64_t half = count / 2, left = 0, right = half;
    sort(positions, spare, half, compare, context);
    sort(positions + half, spare, count - half, compare, context);
    memcpy(spare, positions, (size_t)half * sizeof *spare);
    for (int64_t next = 0; left < half; next++) {
        bool takes_right = right < count && compare(context, positions[right], spare[left]) < 0;
        positions[next] = takes_right ? positions[right++] : spare[left++];
    }
}

/* ---- Unique ---- */

static int compare_elements(const tsm_host_tensor *x, int64_t i, int64_t j) {
    if (x->dtype == TSM_STRING) return strcmp(tsm_host_string(x, i), tsm_host_string(x, j));
    if (!tsm_dtype_is(x->dtype, TSM_BITS)) {
        double a = tsm_load_float(x->dtype, x->data, i), b = tsm_load_float(x->dtype, x->data, j);
        return isnan(a) || isnan(b) ? !isnan(b) - !isnan(a) : (a > b) - (a < b);
    }
    int64_t flip = x->dtype == TSM_UINT64 ? INT64_MIN : 0;
    int64_t a = tsm_load_integer(x->dtype, x->data, i) ^ flip;
    int64_t b = tsm_load_integer(x->dtype, x->data, j) ^ flip;
    return (a > b) - (a < b);
}

static int compare_rows(const void *context, int64_t a, int64_t b) {
    const tsm_host_tensor *x = context;
    int64_t width = x->shape.extents[1];
    int order = 0;
    for (int64_t i = 0; i < width && !order; i++)
        order = compare_elements(x, a * width + i, b * width + i);
    return order;
}

enum { FIRSTS, INVERSE, COUNTS, DISTINCT_COUNT, DISTINCT_RESULTS };

static void find_distinct(tsm_host_call *call) {
    const tsm_host_tensor *x = call->operands;
    bool is_sorted = *(const uint8_t *)call->operands[1].data;
    int64_t rows = x->shape.extents[0], *found = call->results[DISTINCT_COUNT].data;
    int64_t *firsts = call->results[FIRSTS].data, *inverse = call->results[INVERSE].data;
    int64_t *counts = call->results[COUNTS].data;
    int64_t *order = TSM_NEW(call->scratch, int64_t, rows);
    int64_t *leaders = TSM_NEW(call->scratch, int64_t, rows); /* Each row's first equal. */
    for (int64_t i = 0; i < rows; i++) order[i] = i;
    sort(order, leaders, rows, compare_rows, x);
    for (int64_t i = 0; i < rows; i++) {
        bool repeats = i && compare_rows(x, order[i - 1], order[i]) == 0;
        leaders[order[i]] = repeats ? leaders[order[i - 1]] : order[i];
    }
    /* In either order, a leader comes before the rows that equal it. */
    for (int64_t i = 0; i < rows; i++) {
        int64_t row = is_sorted ? order[i] : i;
        if (leaders[row] == row) {
            firsts[*found] = row;
            inverse[row] = (*found)++;
        }
        inverse[row] = inverse[leaders[row]];
        counts[inverse[row]]++;
    }
}

tsm_distinct tsm_find_distinct(tsm_graph *graph, tsm_value x, bool is_sorted) {
    int64_t rows = tsm_extent(x, 0), width = tsm_shape_product(x->shape, 1, tsm_rank(x));
    x = tsm_reshape(graph, x, TSM_SHAPE(rows, width));
    tsm_value operands[] = {x, tsm_integer(graph, TSM_BOOL, is_sorted)};
    tsm_type list = {TSM_INT64, {1, {rows}}}, results[] = {list, list, list, {TSM_INT64}};
    tsm_value tuple = tsm_host(graph, find_distinct, operands, 2, results, DISTINCT_RESULTS);
    tsm_distinct distinct = {tsm_project(graph, tuple, FIRSTS)};
    distinct.inverse = tsm_project(graph, tuple, INVERSE);
    distinct.counts = tsm_project(graph, tuple, COUNTS);
    int64_t count = tsm_read_integer(graph, tsm_project(graph, tuple, DISTINCT_COUNT), "the count");
    distinct.firsts = tsm_slice_axis(graph, distinct.firsts, 0, 0, 1, count);
    distinct.counts = tsm_slice_axis(graph, distinct.counts, 0, 0, 1, count);
    return distinct;
}

static void lower_unique(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    if (!tsm_onnx_has(node, "axis")) x = tsm_reshape(graph, x, TSM_SHAPE(x->count));
    int axis = tsm_onnx_axis(graph, node, 0, x);
    tsm_distinct distinct = tsm_find_distinct(graph, tsm_move_axis(graph, x, axis, 0),
                                              tsm_onnx_flag(node, "sorted", true));
    tsm_onnx_set_output(graph, node, 0, tsm_gather(graph, x, distinct.firsts, axis));
    tsm_onnx_set_output(graph, node, 1, distinct.firsts);
    tsm_onnx_set_output(graph, node, 2, distinct.inverse);
    tsm_onnx_set_output(graph, node, 3, distinct.counts);
}

/* ---- NonMaxSuppression ---- */

enum { BOXES, SCORES, MOST_BOXES, MOST_OVERLAP, LEAST_SCORE, IS_CENTERED, SUPPRESSION_OPERANDS };

typedef struct {
    float low[2], high[2], area;
} box;

static box read_box(const float *numbers, bool is_centered) {
    box result;
    for (int i = 0; i < 2; i++) {
        float a = numbers[i], b = numbers[i + 2];
        result.low[i] = is_centered ? a - b / 2 : fminf(a, b);
        result.high[i] = is_centered ? a + b / 2 : fmaxf(a, b);
    }
    result.area = is_centered ? numbers[2] * numbers[3]
                              : (result.high[0] - result.low[0]) * (result.high[1] - result.low[1]);
    return result;
}

static bool overlaps(const box *a, const box *b, float most) {
    float shared = 1;
    for (int i = 0; i < 2; i++) {
        float low = a->low[i] > b->low[i] ? a->low[i] : b->low[i];
        float high = a->high[i] < b->high[i] ? a->high[i] : b->high[i];
        if (high <= low) return false;
        shared *= high - low;
    }
    return shared / (a->area + b->area - shared) > most;
}

static int by_falling_score(const void *context, int64_t a, int64_t b) {
    const float *scores = context;
    return (scores[a] < scores[b]) - (scores[a] > scores[b]);
}

typedef struct {
    const tsm_host_tensor *operands;
    int64_t count, most;
    int64_t *order, *spare;
    box *kept;
} suppression;

/* Puts the chosen boxes first in `self->order`, and returns how many there are. */
static int64_t choose_boxes(const suppression *self, const float *boxes, const float *scores) {
    const tsm_host_tensor *least_score = &self->operands[LEAST_SCORE]; /* Empty if there is none. */
    float most_overlap = *(const float *)self->operands[MOST_OVERLAP].data;
    bool is_centered = *(const uint8_t *)self->operands[IS_CENTERED].data;
    int64_t candidates = 0, chosen = 0;
    for (int64_t i = 0; i < self->count; i++) {
        if (!least_score->count || scores[i] > *(const float *)least_score->data)
            self->order[candidates++] = i;
    }
    sort(self->order, self->spare, candidates, by_falling_score, scores);
    for (int64_t i = 0; i < candidates && chosen < self->most; i++) {
        box next = read_box(boxes + 4 * self->order[i], is_centered);
        int64_t rival = 0;
        while (rival < chosen && !overlaps(&self->kept[rival], &next, most_overlap)) rival++;
        if (rival < chosen) continue;
        self->kept[chosen] = next;
        self->order[chosen++] = self->order[i];
    }
    return chosen;
}

static void suppress(tsm_host_call *call) {
    const int64_t *extents = call->operands[SCORES].shape.extents, count = extents[2];
    suppression self = {call->operands, count, *(const int64_t *)call->operands[MOST_BOXES].data};
    self.order = TSM_NEW(call->scratch, int64_t, 2 * count);
    self.spare = self.order + count;
    self.kept = TSM_NEW(call->scratch, box, count);
    const float *boxes = call->operands[BOXES].data, *scores = call->operands[SCORES].data;
    int64_t *row = call->results[0].data, *total = call->results[1].data;
    for (int64_t list = 0; count && list < extents[0] * extents[1]; list++) {
        int64_t batch = list / extents[1];
        int64_t chosen = choose_boxes(&self, boxes + batch * count * 4, scores + list * count);
        for (int64_t i = 0; i < chosen; i++, row += 3) {
            memcpy(row, (int64_t[]){batch, list % extents[1], self.order[i]}, 3 * sizeof *row);
        }
        *total += chosen;
    }
}

static tsm_value scalar_or(tsm_graph *graph, const tsm_onnx_node *node, int index,
                           tsm_value fallback) {
    tsm_value given = tsm_onnx_scalar_input(graph, node, index);
    return given ? tsm_cast(graph, given, fallback->dtype) : fallback;
}

static void lower_non_max_suppression(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value operands[SUPPRESSION_OPERANDS];
    for (int i = BOXES; i <= SCORES; i++) {
        operands[i] = tsm_cast(graph, tsm_onnx_float_input(graph, node, i), TSM_FLOAT32);
    }
    operands[MOST_BOXES] = scalar_or(graph, node, MOST_BOXES, tsm_integer(graph, TSM_INT64, 0));
    operands[MOST_OVERLAP] =
        scalar_or(graph, node, MOST_OVERLAP, tsm_scalar(graph, TSM_FLOAT32, 0));
    operands[LEAST_SCORE] =
        scalar_or(graph, node, LEAST_SCORE, tsm_full(graph, TSM_FLOAT32, TSM_SHAPE(0), 0));
    operands[IS_CENTERED] =
        tsm_integer(graph, TSM_BOOL, tsm_onnx_bounded(graph, node, "center_point_box", 0, 0, 1));

    tsm_value scores = operands[SCORES], most = operands[MOST_BOXES];
    int64_t count = tsm_extent(scores, 2);
    tsm_require_rank(graph, scores, "scores", 3, 3);
    if (!tsm_require_shape(graph, operands[BOXES], "boxes",
                           TSM_SHAPE(tsm_extent(scores, 0), count, 4)))
        return;
    if (most->is_constant) count = tsm_clamp(tsm_read_integer(graph, most, "the limit"), 0, count);
    tsm_type results[] = {{TSM_INT64, {2, {tsm_shape_product(scores->shape, 0, 2) * count, 3}}},
                          {TSM_INT64}};
    tsm_value tuple = tsm_host(graph, suppress, operands, SUPPRESSION_OPERANDS, results, 2);
    tsm_value rows = tsm_project(graph, tuple, 0);
    int64_t total = tsm_read_integer(graph, tsm_project(graph, tuple, 1), "the count");
    tsm_onnx_set_output(graph, node, 0, tsm_slice_axis(graph, rows, 0, 0, 1, total));
}

const tsm_operator tsm_selection_operators[] = {
    {"NonMaxSuppression", 10, lower_non_max_suppression, 2, 5, 1, "center_point_box:i"},
    {"Unique", 11, lower_unique, 1, 1, 4, "axis:i sorted:i"},
    {0},
};
