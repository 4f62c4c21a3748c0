/* The operators that a training step is made of, besides the gradient.
 *
 * An update is bound by memory, so every factor that is the same for all elements is worked out
 * first, as a float64 scalar, and each result is then one short chain over its own inputs. */
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "graph/host.h"
#include "lower/families.h"
#include "lower/formulas.h"
#include "lower/update.h"

typedef struct {
    tsm_graph *graph;
    const tsm_onnx_node *node;
    tsm_algorithm algorithm;
    tsm_value weight, steps;
    tsm_value gradient, scale;            /* The real gradient is their product. */
    tsm_value state[TSM_UPDATE_SETTINGS]; /* By input. NULL for what is not kept. */
} update;

static tsm_value number(const update *self, double value) {
    return tsm_scalar(self->graph, TSM_FLOAT64, value);
}

static tsm_value setting(const update *self, int index) {
    tsm_value value = tsm_onnx_scalar_input(self->graph, self->node, index);
    if (value) return tsm_cast(self->graph, value, TSM_FLOAT64);
    return number(self, index == TSM_UPDATE_MAX_WEIGHT_NORM ? INFINITY : index == TSM_UPDATE_SCALE);
}

static bool is_zero(tsm_value scalar) {
    double value;
    return tsm_is_uniform(scalar, &value) && value == 0;
}

static tsm_value narrowed(const update *self, tsm_value scalar) {
    return tsm_cast(self->graph, scalar, self->weight->dtype);
}

static tsm_value scaled(const update *self, tsm_value x, tsm_value factor) {
    return tsm_multiply(self->graph, x, narrowed(self, factor));
}

static tsm_value mix(const update *self, tsm_value x, tsm_value x_factor, tsm_value y,
                     tsm_value y_factor) {
    x = scaled(self, x, x_factor);
    return tsm_add(self->graph, x, scaled(self, y, y_factor));
}

static tsm_value complement(const update *self, tsm_value x) {
    return tsm_subtract(self->graph, number(self, 1), x);
}

static tsm_value on_first_step(const update *self, tsm_value first, tsm_value later) {
    return tsm_select(self->graph, tsm_is_exactly(self->graph, self->steps, 0), first, later);
}

/* ---- Averages ---- */

static tsm_value average_gradient(update *self, tsm_value memory) {
    tsm_value share = tsm_multiply(self->graph, complement(self, memory), self->scale);
    return self->state[TSM_UPDATE_MEAN] =
               mix(self, self->state[TSM_UPDATE_MEAN], memory, self->gradient, share);
}

/* The gradient is scaled before it meets itself, so that a large loss scale does not overflow. */
static tsm_value average_squares(update *self, tsm_value memory, tsm_value share) {
    tsm_graph *graph = self->graph;
    tsm_value kept = self->state[TSM_UPDATE_SQUARES],
              initial = setting(self, TSM_UPDATE_INITIAL_SQUARES);
    if (!is_zero(initial)) {
        kept = tsm_add(graph, kept, narrowed(self, on_first_step(self, initial, number(self, 0))));
    }
    kept = scaled(self, kept, memory);
    share = tsm_multiply(graph, share, tsm_square(graph, self->scale));
    tsm_value news = tsm_multiply(graph, scaled(self, self->gradient, share), self->gradient);
    return self->state[TSM_UPDATE_SQUARES] = tsm_add(graph, kept, news);
}

/* The weight that all steps so far, this one included, have in an average. */
static tsm_value coverage(const update *self, tsm_value memory) {
    if (!tsm_onnx_flag(self->node, "bias_correction", true)) return number(self, 1);
    tsm_value count = tsm_plus(self->graph, self->steps, 1);
    return complement(self, tsm_power(self->graph, memory, count));
}

/* ---- Directions: each is a tensor times a scalar ---- */

typedef struct {
    tsm_value tensor, factor;
} direction;

static tsm_value plus_epsilon(const update *self, tsm_value x) {
    return tsm_add(self->graph, x, narrowed(self, setting(self, TSM_UPDATE_EPSILON)));
}

static direction adam(update *self) {
    tsm_graph *graph = self->graph;
    tsm_value beta1 = setting(self, TSM_UPDATE_BETA1), beta2 = setting(self, TSM_UPDATE_BETA2);
    tsm_value mean = average_gradient(self, beta1);
    tsm_value squares = average_squares(self, beta2, complement(self, beta2));
    tsm_value *peak = &self->state[TSM_UPDATE_EXTRA];
    if (*peak) squares = *peak = tsm_maximum(graph, *peak, squares);
    tsm_value correction = tsm_reciprocal(graph, tsm_sqrt(graph, coverage(self, beta2)));
    tsm_value spread = plus_epsilon(self, scaled(self, tsm_sqrt(graph, squares), correction));
    tsm_value tensor = tsm_divide(graph, mean, spread);
    return (direction){tensor, tsm_reciprocal(graph, coverage(self, beta1))};
}

static direction adamax(update *self) {
    tsm_graph *graph = self->graph;
    bool is_inside = tsm_onnx_flag(self->node, "epsilon_in_maximum", true);
    tsm_value beta1 = setting(self, TSM_UPDATE_BETA1), mean = average_gradient(self, beta1);
    tsm_value *peak = &self->state[TSM_UPDATE_SQUARES];
    tsm_value size = scaled(self, tsm_abs(graph, self->gradient), tsm_abs(graph, self->scale));
    tsm_value kept = scaled(self, *peak, setting(self, TSM_UPDATE_BETA2));
    *peak = tsm_maximum(graph, kept, is_inside ? plus_epsilon(self, size) : size);
    tsm_value tensor = tsm_divide(graph, mean, is_inside ? *peak : plus_epsilon(self, *peak));
    return (direction){tensor, tsm_reciprocal(graph, coverage(self, beta1))};
}

static direction over_root(const update *self, tsm_value squares) {
    tsm_value spread = plus_epsilon(self, tsm_sqrt(self->graph, squares));
    return (direction){tsm_divide(self->graph, self->gradient, spread), self->scale};
}

static direction rmsprop(update *self) {
    tsm_graph *graph = self->graph;
    tsm_value alpha = setting(self, TSM_UPDATE_BETA2);
    tsm_value squares = average_squares(self, alpha, complement(self, alpha));
    if (self->state[TSM_UPDATE_MEAN]) {
        /* Rounding can take the variance of a steady gradient below zero. */
        squares = tsm_subtract(graph, squares, tsm_square(graph, average_gradient(self, alpha)));
        squares = tsm_maximum(graph, squares, tsm_like(graph, squares, 0));
    }
    return over_root(self, squares);
}

static direction adadelta(update *self) {
    tsm_graph *graph = self->graph;
    tsm_value rho = setting(self, TSM_UPDATE_BETA2), share = complement(self, rho);
    tsm_value *deltas = &self->state[TSM_UPDATE_EXTRA];
    tsm_value spread = tsm_sqrt(graph, plus_epsilon(self, average_squares(self, rho, share)));
    tsm_value rate = tsm_divide(graph, tsm_sqrt(graph, plus_epsilon(self, *deltas)), spread);
    tsm_value delta = scaled(self, tsm_multiply(graph, rate, self->gradient), self->scale);
    *deltas = mix(self, *deltas, rho, tsm_square(graph, delta), share);
    return (direction){delta, number(self, 1)};
}

static direction find_direction(update *self) {
    switch (self->algorithm) {
    case TSM_SGD: break;
    case TSM_ADAM:
    case TSM_ADAMW:
    case TSM_LAMB: return adam(self);
    case TSM_ADAMAX: return adamax(self);
    case TSM_ADAGRAD: {
        tsm_value one = number(self, 1);
        return over_root(self, average_squares(self, one, one));
    }
    case TSM_RMSPROP: return rmsprop(self);
    case TSM_ADADELTA: return adadelta(self);
    }
    return (direction){self->gradient, self->scale};
}

static direction with_momentum(update *self, direction push) {
    tsm_graph *graph = self->graph;
    tsm_value *velocity = &self->state[TSM_UPDATE_VELOCITY], one = number(self, 1);
    tsm_value momentum = setting(self, TSM_UPDATE_MOMENTUM);
    tsm_value share = complement(self, setting(self, TSM_UPDATE_DAMPENING));
    if (!tsm_onnx_flag(self->node, "dampen_first", false)) share = on_first_step(self, one, share);
    *velocity =
        mix(self, *velocity, momentum, push.tensor, tsm_multiply(graph, share, push.factor));
    if (!tsm_onnx_flag(self->node, "nesterov", false)) return (direction){*velocity, one};
    return (direction){mix(self, push.tensor, push.factor, *velocity, momentum), one};
}

static tsm_value norm_of(const update *self, tsm_value x) {
    tsm_graph *graph = self->graph;
    tsm_value total = tsm_sum(graph, tsm_square(graph, x), tsm_all_axes(tsm_rank(x)));
    return tsm_sqrt(graph,
                    tsm_cast(graph, tsm_reshape(graph, total, TSM_SCALAR_SHAPE), TSM_FLOAT64));
}

/* Lamb's: the step is as long as the weight, unless either has no length. */
static direction with_trust(const update *self, tsm_value step) {
    tsm_graph *graph = self->graph;
    tsm_value reach = norm_of(self, self->weight), length = norm_of(self, step);
    reach = tsm_minimum(graph, reach, setting(self, TSM_UPDATE_MAX_WEIGHT_NORM));
    tsm_value is_empty = tsm_is_exactly(graph, tsm_minimum(graph, reach, length), 0);
    return (direction){step, tsm_fill_where(graph, is_empty, tsm_divide(graph, reach, length), 1)};
}

/* ---- Update ---- */

static tsm_value like_weight(const update *self, int index, const char *name) {
    tsm_value x = tsm_onnx_typed_input(self->graph, self->node, index, TSM_FLOAT);
    tsm_require_shape(self->graph, x, name, self->weight->shape);
    return tsm_cast(self->graph, x, self->weight->dtype);
}

static tsm_value next_weight(update *self) {
    tsm_graph *graph = self->graph;
    tsm_value decay = setting(self, TSM_UPDATE_WEIGHT_DECAY), one = number(self, 1);
    bool is_decoupled = tsm_onnx_flag(self->node, "decoupled_decay", false);
    if (!is_decoupled && !is_zero(decay)) {
        self->gradient = mix(self, self->gradient, self->scale, self->weight, decay);
        self->scale = one;
    }
    if (!is_decoupled) decay = number(self, 0);
    direction step = find_direction(self);
    if (self->state[TSM_UPDATE_VELOCITY]) step = with_momentum(self, step);
    if (self->algorithm == TSM_LAMB) {
        step = with_trust(self, mix(self, step.tensor, step.factor, self->weight, decay));
        decay = number(self, 0);
    }
    tsm_value rate = setting(self, TSM_UPDATE_LEARNING_RATE);
    tsm_value slowing = setting(self, TSM_UPDATE_RATE_DECAY);
    if (!is_zero(slowing)) {
        rate =
            tsm_divide(graph, rate, tsm_plus(graph, tsm_multiply(graph, self->steps, slowing), 1));
    }
    tsm_value kept = self->weight;
    if (!is_zero(decay))
        kept = scaled(self, kept, complement(self, tsm_multiply(graph, rate, decay)));
    return tsm_subtract(graph, kept,
                        scaled(self, step.tensor, tsm_multiply(graph, rate, step.factor)));
}

static void lower_update(tsm_graph *graph, tsm_onnx_node *node) {
    update self = {graph, node};
    self.algorithm = (tsm_algorithm)tsm_onnx_choice(
        graph, node, "algorithm", "sgd, adam, adamw, adamax, lamb, adagrad, rmsprop, adadelta");
    self.weight = tsm_onnx_float_input(graph, node, TSM_UPDATE_WEIGHT);
    self.gradient = like_weight(&self, TSM_UPDATE_GRADIENT, "the gradient");
    self.steps = setting(&self, TSM_UPDATE_STEPS);
    self.scale = setting(&self, TSM_UPDATE_SCALE);
    if (tsm_onnx_flag(node, "maximize", false)) self.scale = tsm_negate(graph, self.scale);
    for (int i = TSM_UPDATE_VELOCITY; i < TSM_UPDATE_SETTINGS; i++) {
        if (tsm_onnx_optional_input(node, i) || tsm_update_needs(self.algorithm, i)) {
            self.state[i] = like_weight(&self, i, "a state");
        }
    }
    if (tsm_failed(graph)) return;
    tsm_onnx_set_rounded(graph, node, 0, next_weight(&self));
    for (int i = TSM_UPDATE_VELOCITY; i < TSM_UPDATE_SETTINGS; i++) {
        if (!self.state[i]) continue;
        tsm_value state = tsm_cast(graph, self.state[i], tsm_onnx_input(graph, node, i)->dtype);
        tsm_onnx_set_output(graph, node, tsm_update_output(i), state);
    }
}

/* ---- Objective: a loss of any float type and of one element, as a float64 scalar ---- */

static void lower_objective(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value loss = tsm_onnx_input(graph, node, 0);
    if (loss->count != 1 || !tsm_dtype_is(loss->dtype, TSM_FLOAT)) {
        tsm_fail(graph, TSM_INVALID_ARGUMENT, TSM_NO_SCALAR_LOSS, tsm_type_of(loss).text);
        return;
    }
    tsm_value value = tsm_reshape(graph, loss, TSM_SCALAR_SHAPE);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, value, TSM_FLOAT64));
}

/* ---- Inspect ----
 * Fails the run unless every input is finite, and calls the first that is not by its entry in
 * "labels". Output 0 is the float64 1, for what must wait for that. Output k + 1 is the joint L2
 * norm of the inputs whose entry in "groups" is k. Those in no group must stay finite in a sum of
 * as many as "terms" like them. */

void tsm_require_finite(tsm_host_call *call) {
    const double *totals = call->operands[0].data;
    const char *label = call->operands[1].data;
    for (int64_t i = 0; i < call->operands[0].count; i++, label += strlen(label) + 1) {
        if (isfinite(totals[i])) continue;
        tsm_report(call->error, TSM_NOT_FINITE, "%s is not finite, so the step changed nothing",
                   label);
        tsm_host_stop(call, TSM_NOT_FINITE);
    }
    *(double *)call->results[0].data = 1;
}

/* The labels one after another, each with its NUL. */
static tsm_value join_labels(tsm_graph *graph, const tsm_onnx_node *node, int count) {
    int64_t size = 0;
    for (int i = 0; i < count; i++) {
        const char *label = tsm_onnx_string_at(node, "labels", i);
        if (!label) return TSM_INVALID(graph, "it needs a label for each input");
        size += (int64_t)strlen(label) + 1;
    }
    char *text = TSM_GRAPH_NEW(graph, char, size), *end = text;
    if (!text) return TSM_POISON;
    for (int i = 0; i < count; i++) end = stpcpy(end, tsm_onnx_string_at(node, "labels", i)) + 1;
    return tsm_literal(graph, TSM_UINT8, TSM_SHAPE(size), text);
}

static void lower_inspect(tsm_graph *graph, tsm_onnx_node *node) {
    int count = tsm_onnx_input_count(node);
    tsm_integers groups = tsm_onnx_integers(node, "groups");
    double terms = (double)tsm_onnx_integer(node, "terms", 1);
    tsm_value *totals = TSM_GRAPH_NEW(graph, tsm_value, count);
    if (!TSM_REQUIRE(graph, groups.count == count, "it needs a group for each input")) return;
    for (int i = 0; i < count; i++) {
        /* Times zero, only what is not finite stays so, and no sum can overflow. */
        tsm_value x = tsm_onnx_float_input(graph, node, i);
        x = groups.items[i] >= 0 ? tsm_square(graph, x)
                                 : tsm_times(graph, tsm_times(graph, x, terms), 0);
        x = tsm_ravel(graph, tsm_sum(graph, x, tsm_all_axes(tsm_rank(x))));
        totals[i] = tsm_cast(graph, x, TSM_FLOAT64);
    }
    tsm_value operands[2] = {tsm_concat(graph, totals, count, 0)};
    operands[1] = join_labels(graph, node, count);
    tsm_onnx_set_output(
        graph, node, 0,
        tsm_host_single(graph, tsm_require_finite, operands, 2, TSM_FLOAT64, TSM_SCALAR_SHAPE));
    tsm_value numbers = tsm_literal(graph, TSM_INT64, TSM_SHAPE(count), groups.items);
    for (int k = 0; k + 1 < tsm_onnx_output_count(node); k++) {
        tsm_value is_other = tsm_not(graph, tsm_is_exactly(graph, numbers, k));
        tsm_value total =
            tsm_sum(graph, tsm_fill_where(graph, is_other, operands[0], 0), tsm_axis_bit(0));
        tsm_onnx_set_output(graph, node, k + 1,
                            tsm_sqrt(graph, tsm_reshape(graph, total, TSM_SCALAR_SHAPE)));
    }
}

/* ---- PackRows and UnpackRows: an embedding's gradient, without its zeros ---- */

static void prepend(tsm_graph *graph, tsm_value *list, tsm_value items) {
    *list = (*list)->count ? tsm_concat(graph, (tsm_value[]){items, *list}, 2, 0) : items;
}

/* Gives rows, and for each an index. Adding them there, in order, to zeros makes the input. They
 * are few if the input was itself made in that way. */
static void lower_pack_rows(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_FULL_FLOAT);
    if (!tsm_require_rank(graph, x, "the table", 2, 2)) return;
    tsm_value rows = tsm_full(graph, x->dtype, TSM_SHAPE(0, tsm_extent(x, 1)), 0);
    tsm_value indices = tsm_iota(graph, 0);
    for (double fill; !tsm_is_uniform(x, &fill) || fill != 0; x = x->operands[0]) {
        if (x->primitive == TSM_OP_MARK) continue;
        bool is_sparse = x->primitive == TSM_OP_SCATTER && x->combine == TSM_OP_ADD &&
                         x->axis == 0 && x->operands[1]->count < tsm_extent(x, 0);
        prepend(graph, &rows, is_sparse ? x->operands[2] : x);
        prepend(graph, &indices, is_sparse ? x->operands[1] : tsm_iota(graph, tsm_extent(x, 0)));
        if (!is_sparse) break;
    }
    tsm_onnx_set_output(graph, node, 0, rows);
    tsm_onnx_set_output(graph, node, 1, indices);
}

/* Gather, but an index is clamped and not checked, so that no update has to wait for it. */
static void lower_unpack_rows(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value rows = tsm_onnx_input(graph, node, 0), slots = tsm_onnx_input(graph, node, 1);
    tsm_onnx_set_output(graph, node, 0, tsm_gather(graph, rows, slots, 0));
}

const tsm_operator tsm_update_operators[] = {
    {"ai.tensmith:Inspect", 1, lower_inspect, 1, TSM_VARIADIC, TSM_VARIADIC,
     "groups:I! labels:S! terms:i"},
    {"ai.tensmith:Objective", 1, lower_objective, 1, 1, 1, ""},
    {"ai.tensmith:PackRows", 1, lower_pack_rows, 1, 1, 2, ""},
    {"ai.tensmith:UnpackRows", 1, lower_unpack_rows, 2, 2, 1, ""},
    {"ai.tensmith:Update", 1, lower_update, 2, TSM_UPDATE_INPUTS, TSM_UPDATE_OUTPUTS,
     "algorithm:s bias_correction:i dampen_first:i decoupled_decay:i epsilon_in_maximum:i "
     "maximize:i nesterov:i"},
    {0},
};
