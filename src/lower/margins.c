/* Linear models and support vector machines. The latter work in float64, because their sums, and
 * the distances in a radial kernel, are small differences of large terms. */
#include "lower/families.h"
#include "lower/repetition.h"
#include "lower/scores.h"

/* x[samples, depth] times the attribute `name`, which is [count, depth]. */
static tsm_value project_onto(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                              const char *name, int64_t count) {
    tsm_value rows =
        tsm_onnx_parameters(graph, node, name, x->dtype, TSM_SHAPE(count, tsm_extent(x, 1)));
    return tsm_matmul(graph, x, tsm_move_axis(graph, rows, 0, 1));
}

static tsm_value add_offsets(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                             tsm_value scores) {
    int count = tsm_onnx_floats(node, name).count;
    if (!count) return scores;
    const tsm_shape *shape = TSM_SHAPE(count == 1 ? 1 : tsm_extent(scores, 1));
    return tsm_add(graph, scores, tsm_onnx_parameters(graph, node, name, scores->dtype, shape));
}

/* ---- Linear models ---- */

static void lower_linear_regressor(tsm_graph *graph, tsm_onnx_node *node) {
    int64_t targets = tsm_onnx_bounded(graph, node, "targets", 1, 1, INT32_MAX);
    tsm_value y = project_onto(graph, node, tsm_onnx_samples(graph, node), "coefficients", targets);
    tsm_set_scores(graph, node, 0, add_offsets(graph, node, "intercepts", y));
}

/* Two classes may share one row of coefficients, which is the second's. */
static void classify_linearly(tsm_graph *graph, tsm_onnx_node *node, const char *offsets) {
    tsm_value x = tsm_onnx_samples(graph, node);
    int64_t classes = tsm_onnx_labels(graph, node)->count;
    bool share = classes == 2 && tsm_onnx_floats(node, "coefficients").count == tsm_extent(x, 1);
    tsm_value scores = project_onto(graph, node, x, "coefficients", share ? 1 : classes);
    scores = add_offsets(graph, node, offsets, scores);
    if (share) scores = tsm_with_rival(graph, scores, 0);
    tsm_set_winners(graph, node, scores);
    tsm_set_scores(graph, node, 1, scores);
}

static void lower_linear_classifier(tsm_graph *graph, tsm_onnx_node *node) {
    classify_linearly(graph, node, "intercepts");
}

/* ---- Support vectors ---- */

/* The kernel of each sample with each of `count` support vectors. */
static tsm_value similarities(tsm_graph *graph, const tsm_onnx_node *node, int64_t count) {
    enum { LINEAR, POLYNOMIAL, RADIAL, SIGMOID };
    int kernel = tsm_onnx_choice(graph, node, "kernel_type", "LINEAR, POLY, RBF, SIGMOID");
    tsm_value x = tsm_cast(graph, tsm_onnx_samples(graph, node), TSM_FLOAT64);
    tsm_value y = project_onto(graph, node, x, "support_vectors", count);
    tsm_floats settings = tsm_onnx_floats(node, "kernel_params");
    if (kernel == LINEAR || !TSM_REQUIRE(graph, settings.count == 3,
                                         "kernel_params must list gamma, coef0 and degree")) {
        return y;
    }
    double gamma = settings.items[0];
    if (kernel != RADIAL) {
        y = tsm_plus(graph, tsm_times(graph, y, gamma), settings.items[1]);
        return kernel == SIGMOID ? tsm_tanh(graph, y) : tsm_raise(graph, y, settings.items[2]);
    }
    tsm_value vectors = tsm_onnx_parameters(graph, node, "support_vectors", TSM_FLOAT64,
                                            TSM_SHAPE(count, tsm_extent(x, 1)));
    tsm_value lengths =
        tsm_ravel(graph, tsm_sum(graph, tsm_square(graph, vectors), tsm_axis_bit(1)));
    y = tsm_add(graph, tsm_times(graph, y, -2), lengths);
    y = tsm_add(graph, y, tsm_sum(graph, tsm_square(graph, x), tsm_axis_bit(1)));
    return tsm_exp(graph, tsm_times(graph, y, -gamma));
}

static void lower_svm_regressor(tsm_graph *graph, tsm_onnx_node *node) {
    int64_t count = tsm_onnx_bounded(graph, node, "n_supports", 0, 0, INT32_MAX);
    tsm_value x = count ? similarities(graph, node, count) : tsm_onnx_samples(graph, node);
    tsm_value y = add_offsets(graph, node, "rho", project_onto(graph, node, x, "coefficients", 1));
    if (tsm_onnx_flag(node, "one_class", false)) {
        y = tsm_fill_where(graph, tsm_is_above(graph, y, 0), tsm_like(graph, y, -1), 1);
    }
    tsm_set_scores(graph, node, 0, y);
}

/* Each pair of classes i < j has a contest. They are listed by i, and then by j. */
typedef struct {
    int64_t classes, count;
    tsm_value first, second; /* int64[count]: i and j. */
    tsm_value numbers;       /* int64[classes, classes]: the contest between two classes. */
} contests;

static contests list_contests(tsm_graph *graph, int64_t classes) {
    contests all = {classes, classes * (classes - 1) / 2, TSM_POISON, TSM_POISON, TSM_POISON};
    int64_t *first = TSM_GRAPH_NEW(graph, int64_t, all.count);
    int64_t *second = TSM_GRAPH_NEW(graph, int64_t, all.count);
    int64_t *numbers = TSM_GRAPH_NEW(graph, int64_t, classes * classes);
    if (tsm_failed(graph)) return all;
    for (int64_t i = 0, contest = 0; i < classes; i++) {
        for (int64_t j = i + 1; j < classes; j++, contest++) {
            first[contest] = i;
            second[contest] = j;
            numbers[i * classes + j] = numbers[j * classes + i] = contest;
        }
    }
    all.first = tsm_literal(graph, TSM_INT64, TSM_SHAPE(all.count), first);
    all.second = tsm_literal(graph, TSM_INT64, TSM_SHAPE(all.count), second);
    all.numbers = tsm_literal(graph, TSM_INT64, TSM_SHAPE(classes, classes), numbers);
    return all;
}

/* [samples, contests], positive where i beats j. The vectors of a class have a row of coefficients
 * for each of its rivals. */
static tsm_value hold_contests(tsm_graph *graph, const tsm_onnx_node *node, const contests *all,
                               const int64_t *sizes) {
    int64_t rivals = all->classes - 1, total = 0;
    for (int64_t i = 0; i < all->classes; i++) total += tsm_clamp(sizes[i], 0, INT32_MAX);
    tsm_value kernels = similarities(graph, node, total);
    tsm_value weights =
        tsm_onnx_parameters(graph, node, "coefficients", TSM_FLOAT64, TSM_SHAPE(rivals, total));
    weights = tsm_move_axis(graph, weights, 0, 1);
    tsm_value *parts = TSM_GRAPH_NEW(graph, tsm_value, all->classes);
    for (int64_t i = 0, start = 0; i < all->classes; start += sizes[i++]) {
        if (!TSM_REQUIRE(graph, sizes[i] >= 0 && sizes[i] <= total - start,
                         "vectors_per_class holds %" PRId64, sizes[i])) {
            return TSM_POISON;
        }
        tsm_value own = tsm_slice_axis(graph, kernels, 1, start, 1, sizes[i]);
        parts[i] = tsm_matmul(graph, own, tsm_slice_axis(graph, weights, 0, start, 1, sizes[i]));
    }
    tsm_value sums = tsm_concat(graph, parts, (int)all->classes, 1);
    tsm_value ahead = tsm_add(graph, tsm_times(graph, all->first, (double)rivals), all->second);
    tsm_value behind = tsm_add(graph, tsm_times(graph, all->second, (double)rivals), all->first);
    tsm_value y = tsm_gather(graph, sums, tsm_plus(graph, ahead, -1), 1);
    return add_offsets(graph, node, "rho", tsm_add(graph, y, tsm_gather(graph, sums, behind, 1)));
}

/* From the share of each contest that i takes, [samples, a, b]: the share that a takes from b. */
static tsm_value tabulate_shares(tsm_graph *graph, const contests *all, tsm_value shares) {
    tsm_value rows = tsm_positions(graph, all->classes, 0, 2),
              columns = tsm_iota(graph, all->classes);
    tsm_value table = tsm_gather(graph, shares, all->numbers, 1);
    tsm_value rest = tsm_plus(graph, tsm_negate(graph, table), 1);
    table = tsm_select(graph, tsm_less(graph, rows, columns), table, rest);
    return tsm_fill_where(graph, tsm_equal(graph, rows, columns), table, 0);
}

/* One step of the descent on p' Q p, along the class whose turn it is. The states are p and Q p,
 * [samples, classes], and whether each sample has settled, which is judged between rounds. */
static void descend(tsm_repetition *loop, tsm_value q) {
    const tsm_axes classes = tsm_axis_bit(1);
    tsm_graph *body = loop->body;
    tsm_value turn = loop->turn, *states = loop->states;
    tsm_value p = states[0], slope = states[1];
    int64_t count = tsm_extent(p, 1);
    turn = tsm_remainder(body, turn, tsm_like(body, turn, (double)count));
    tsm_value gap = tsm_subtract(body, tsm_sum(body, tsm_multiply(body, p, slope), classes), slope);
    tsm_value worst = tsm_reduce(body, TSM_OP_MAXIMUM, tsm_abs(body, gap), classes);
    tsm_value settles = tsm_is_below(body, worst, 0.005 / (double)count);
    settles = tsm_and(body, settles, tsm_is_exactly(body, turn, 0));
    tsm_value settled = tsm_or(body, states[2], settles);

    tsm_value row = tsm_gather(body, q, turn, 1), place = tsm_ravel(body, turn);
    tsm_value step = tsm_gather(body, gap, place, 1);
    step =
        tsm_fill_where(body, settled, tsm_divide(body, step, tsm_gather(body, row, place, 1)), 0);
    tsm_value is_turn = tsm_equal(body, tsm_iota(body, count), turn),
              total = tsm_plus(body, step, 1);
    p = tsm_select(body, is_turn, tsm_add(body, p, step), p);
    slope = tsm_add(body, slope, tsm_multiply(body, step, row));
    tsm_value all_settled = tsm_reduce(body, TSM_OP_MINIMUM, settled, tsm_axis_bit(0));
    loop->goes_on = tsm_reshape(body, tsm_not(body, all_settled), TSM_SCALAR_SHAPE);
    states[0] = tsm_divide(body, p, total);
    states[1] = tsm_divide(body, slope, total);
    states[2] = settled;
}

/* The probabilities that best explain the table of pairwise ones, by Wu, Lin and Weng's second
 * method. It stops where LIBSVM does, short of the minimum, since that is what models were fitted
 * and tested with. */
static tsm_value couple_pairs(tsm_graph *graph, tsm_value table) {
    int64_t samples = tsm_extent(table, 0), classes = tsm_extent(table, 1);
    tsm_value rows = tsm_positions(graph, classes, 0, 2),
              losses = tsm_move_axis(graph, table, 1, 2);
    tsm_value diagonal = tsm_sum(graph, tsm_square(graph, losses), tsm_axis_bit(2));
    tsm_value q = tsm_negate(graph, tsm_multiply(graph, table, losses));
    q = tsm_select(graph, tsm_equal(graph, rows, tsm_iota(graph, classes)), diagonal, q);

    tsm_repetition loop = {0};
    tsm_value *states = loop.states;
    states[0] = tsm_full(graph, TSM_FLOAT64, TSM_SHAPE(samples, classes), 1 / (double)classes);
    states[1] = tsm_squeeze(graph, tsm_mean(graph, q, tsm_axis_bit(2)), tsm_axis_bit(2));
    states[2] = tsm_full(graph, TSM_BOOL, TSM_SHAPE(samples, 1), false);
    if (!tsm_open_loop(graph, &loop)) return TSM_POISON;
    descend(&loop, q);
    tsm_close_loop(graph, &loop, tsm_integer(graph, TSM_INT64, tsm_max(100, classes) * classes));
    return states[0];
}

static tsm_value estimate_probabilities(tsm_graph *graph, const tsm_onnx_node *node,
                                        const contests *all, tsm_value margins) {
    const tsm_shape *shape = TSM_SHAPE(all->count);
    tsm_value y = tsm_multiply(graph, margins,
                               tsm_onnx_parameters(graph, node, "prob_a", TSM_FLOAT64, shape));
    y = tsm_add(graph, y, tsm_onnx_parameters(graph, node, "prob_b", TSM_FLOAT64, shape));
    y = tsm_clip(graph, tsm_logistic(graph, tsm_negate(graph, y)), 1e-7, 1 - 1e-7);
    return couple_pairs(graph, tabulate_shares(graph, all, y));
}

/* The class with the most wins is chosen, even where another is found more probable. */
static void lower_svm_classifier(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_integers sizes = tsm_onnx_integers(node, "vectors_per_class");
    if (!sizes.count) {
        classify_linearly(graph, node, "rho");
        return;
    }
    int64_t classes = tsm_onnx_labels(graph, node)->count;
    if (!TSM_REQUIRE(graph,
                     classes > 1 && sizes.count == classes &&
                         tsm_onnx_floats(node, "rho").count == classes * (classes - 1) / 2,
                     "it must have several classes, with an entry in vectors_per_class for each, "
                     "and one in rho for each pair")) {
        return;
    }
    contests all = list_contests(graph, classes);
    tsm_value scores = hold_contests(graph, node, &all, sizes.items);
    tsm_value wins = tsm_cast(graph, tsm_is_above(graph, scores, 0), TSM_FLOAT32);
    wins = tsm_sum(graph, tabulate_shares(graph, &all, wins), tsm_axis_bit(2));
    tsm_set_winners(graph, node, wins);
    if (tsm_onnx_floats(node, "prob_a").count) {
        scores = estimate_probabilities(graph, node, &all, scores);
    } else if (classes == 2) {
        scores = tsm_with_rival(graph, scores, 0);
    }
    tsm_set_scores(graph, node, 1, scores);
}

#define LABELS "classlabels_ints:I classlabels_strings:S "
#define LINEAR_MODEL "coefficients:F! intercepts:F post_transform:s "
#define MACHINE \
    "coefficients:F! kernel_params:F kernel_type:s post_transform:s rho:F support_vectors:F "

const tsm_operator tsm_margins_operators[] = {
    {TSM_ML "LinearClassifier", 1, lower_linear_classifier, 1, 1, 2,
     LINEAR_MODEL LABELS "multi_class:i"},
    {TSM_ML "LinearRegressor", 1, lower_linear_regressor, 1, 1, 1, LINEAR_MODEL "targets:i"},
    {TSM_ML "SVMClassifier", 1, lower_svm_classifier, 1, 1, 2,
     MACHINE LABELS "prob_a:F prob_b:F vectors_per_class:I"},
    {TSM_ML "SVMRegressor", 1, lower_svm_regressor, 1, 1, 1, MACHINE "n_supports:i one_class:i"},
    {0},
};
