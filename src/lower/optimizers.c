/* The optimisers of ai.onnx.preview.training. After the rate and the count of steps, the inputs are
 * all of the tensors, then their gradients, then each of their averages. So are the outputs, but
 * for the gradients. */
#include "lower/families.h"
#include "lower/formulas.h"

enum { TENSOR, GRADIENT, FIRST_AVERAGE, SECOND_AVERAGE, ROLES };

/* Replaces the averages in `values`, and returns the tensor's next value. `rate` and `steps` are
 * float64 scalars. */
typedef tsm_value update_rule(tsm_graph *graph, const tsm_onnx_node *node, tsm_value rate,
                              tsm_value steps, tsm_value *values);

static tsm_value descend(tsm_graph *graph, tsm_value x, tsm_value rate, tsm_value direction) {
    return tsm_subtract(graph, x, tsm_multiply(graph, tsm_cast(graph, rate, x->dtype), direction));
}

static tsm_value over_root(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x,
                           tsm_value squares) {
    float epsilon = tsm_onnx_float(node, "epsilon", 1e-6F);
    return tsm_divide(graph, x, tsm_plus(graph, tsm_sqrt(graph, squares), epsilon));
}

static tsm_value update_adagrad(tsm_graph *graph, const tsm_onnx_node *node, tsm_value rate,
                                tsm_value steps, tsm_value *values) {
    tsm_value decay = tsm_times(graph, steps, tsm_onnx_float(node, "decay_factor", 0));
    rate = tsm_divide(graph, rate, tsm_plus(graph, decay, 1));
    values[FIRST_AVERAGE] =
        tsm_add(graph, values[FIRST_AVERAGE], tsm_square(graph, values[GRADIENT]));
    return descend(graph, values[TENSOR], rate,
                   over_root(graph, node, values[GRADIENT], values[FIRST_AVERAGE]));
}

/* Blends `news` into an average. Returns the weight that all of the steps so far have in it. */
static tsm_value blend(tsm_graph *graph, tsm_value *average, tsm_value news, double memory,
                       tsm_value steps) {
    tsm_value kept = tsm_times(graph, *average, memory);
    *average = tsm_add(graph, kept, tsm_times(graph, news, 1 - memory));
    tsm_value faded = tsm_power(graph, tsm_like(graph, steps, memory), steps);
    return tsm_plus(graph, tsm_negate(graph, faded), 1);
}

static tsm_value update_adam(tsm_graph *graph, const tsm_onnx_node *node, tsm_value rate,
                             tsm_value steps, tsm_value *values) {
    float alpha = tsm_onnx_float(node, "alpha", 0.9F), beta = tsm_onnx_float(node, "beta", 0.999F);
    tsm_value squares = tsm_square(graph, values[GRADIENT]);
    tsm_value first = blend(graph, &values[FIRST_AVERAGE], values[GRADIENT], alpha, steps);
    tsm_value second = blend(graph, &values[SECOND_AVERAGE], squares, beta, steps);
    tsm_value unbiased =
        tsm_divide(graph, tsm_multiply(graph, rate, tsm_sqrt(graph, second)), first);
    rate = tsm_select(graph, tsm_is_above(graph, steps, 0), unbiased, rate);
    tsm_value y = descend(graph, values[TENSOR], rate,
                          over_root(graph, node, values[FIRST_AVERAGE], values[SECOND_AVERAGE]));
    return tsm_times(graph, y, 1.0 - tsm_onnx_float(node, "norm_coefficient_post", 0));
}

static tsm_value update_momentum(tsm_graph *graph, const tsm_onnx_node *node, tsm_value rate,
                                 tsm_value steps, tsm_value *values) {
    float alpha = tsm_onnx_float(node, "alpha", 0);
    tsm_value push = tsm_times(graph, values[GRADIENT], tsm_onnx_float(node, "beta", 0));
    push = tsm_select(graph, tsm_is_above(graph, steps, 0), push, values[GRADIENT]);
    tsm_value direction = tsm_add(graph, tsm_times(graph, values[FIRST_AVERAGE], alpha), push);
    values[FIRST_AVERAGE] = direction;
    if (tsm_onnx_choice(graph, node, "mode", "standard, nesterov")) {
        direction = tsm_add(graph, values[GRADIENT], tsm_times(graph, direction, alpha));
    }
    return descend(graph, values[TENSOR], rate, direction);
}

enum { ADAGRAD, ADAM, MOMENTUM };

static void lower_optimizer(tsm_graph *graph, tsm_onnx_node *node) {
    static update_rule *const rules[] = {update_adagrad, update_adam, update_momentum};
    int roles = tsm_onnx_variant(node) == ADAM ? ROLES : SECOND_AVERAGE;
    int count = (tsm_onnx_input_count(node) - 2) / roles;
    TSM_REQUIRE(graph, tsm_onnx_input_count(node) == 2 + count * roles,
                "after R and T, it must have %d inputs for each tensor", roles);
    tsm_value rate = tsm_cast(graph, tsm_onnx_scalar_input(graph, node, 0), TSM_FLOAT64);
    tsm_value steps = tsm_cast(graph, tsm_onnx_scalar_input(graph, node, 1), TSM_FLOAT64);
    float shrinkage = tsm_onnx_float(node, "norm_coefficient", 0);
    for (int i = 0; i < count; i++) {
        tsm_value values[ROLES] = {TSM_POISON, TSM_POISON, TSM_POISON, TSM_POISON};
        for (int role = 0; role < roles; role++) {
            values[role] = tsm_onnx_typed_input(graph, node, 2 + role * count + i, TSM_FLOAT);
        }
        values[GRADIENT] =
            tsm_add(graph, values[GRADIENT], tsm_times(graph, values[TENSOR], shrinkage));
        tsm_value next = rules[tsm_onnx_variant(node)](graph, node, rate, steps, values);
        tsm_onnx_set_output(graph, node, i, next);
        for (int role = FIRST_AVERAGE; role < roles; role++) {
            tsm_onnx_set_output(graph, node, (role - 1) * count + i, values[role]);
        }
    }
}

#define TRAINING "ai.onnx.preview.training:"

const tsm_operator tsm_optimizers_operators[] = {
    {TRAINING "Adagrad", 1, lower_optimizer, 5, TSM_VARIADIC, TSM_VARIADIC,
     "decay_factor:f epsilon:f norm_coefficient:f", ADAGRAD},
    {TRAINING "Adam", 1, lower_optimizer, 6, TSM_VARIADIC, TSM_VARIADIC,
     "alpha:f beta:f epsilon:f norm_coefficient:f norm_coefficient_post:f", ADAM},
    {TRAINING "Momentum", 1, lower_optimizer, 5, TSM_VARIADIC, TSM_VARIADIC,
     "alpha:f! beta:f! mode:s! norm_coefficient:f!", MOMENTUM},
    {0},
};
