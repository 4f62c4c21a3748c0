/* Activation functions. NaN passes through all but the two that the specification defines by
 * comparisons alone, Shrink and ThresholdedRelu. */
#include "lower/activation.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "lower/families.h"
#include "lower/formulas.h"

/* Every replacement is 0 at 0, where PyTorch takes its gradient and not that of `x`. */
static tsm_value unless_positive(tsm_graph *graph, tsm_value x, tsm_value replacement) {
    return tsm_select(graph, tsm_less_equal(graph, x, tsm_like(graph, x, 0)), replacement, x);
}

/* It reads the result, which the next layer keeps anyway. */
static tsm_value gradient_rectify(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)operand;
    return tsm_fill_where(graph, tsm_is_exactly(graph, y, 0), dy, 0);
}

static tsm_value rectify(tsm_graph *graph, tsm_value x) {
    tsm_value y = tsm_maximum(graph, x, tsm_like(graph, x, 0));
    return TSM_WITH_GRADIENT(graph, gradient_rectify, 0, y, x);
}

static void lower_relu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    tsm_onnx_set_output(graph, node, 0, rectify(graph, x));
}

static tsm_value leaky_rectify(tsm_graph *graph, tsm_value x, float slope) {
    return unless_positive(graph, x, tsm_times(graph, x, slope));
}

static void lower_leaky_relu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    float alpha = tsm_onnx_float(node, "alpha", 0.01F);
    tsm_onnx_set_rounded(graph, node, 0, leaky_rectify(graph, x, alpha));
}

/* Before opset 7, a list of slopes has one for each channel. */
static void lower_prelu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), slope = tsm_onnx_input(graph, node, 1);
    if (tsm_onnx_opset(node) < 7 && tsm_rank(slope) == 1) {
        slope = tsm_align(graph, slope, 1, tsm_rank(x));
    }
    tsm_value leak = tsm_multiply(graph, x, tsm_broadcast(graph, slope, x->shape));
    tsm_onnx_set_output(graph, node, 0, unless_positive(graph, x, leak));
}

static tsm_value threshold(tsm_graph *graph, tsm_value x, float limit) {
    tsm_value passes = tsm_is_above(graph, x, limit);
    return tsm_select(graph, passes, x, tsm_like(graph, x, 0));
}

static void lower_thresholded_relu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, threshold(graph, x, tsm_onnx_float(node, "alpha", 1)));
}

static void lower_shrink(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_as_real(graph, tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER));
    float limit = tsm_onnx_float(node, "lambd", 0.5F), bias = tsm_onnx_float(node, "bias", 0);
    tsm_value raised = tsm_plus(graph, x, bias), lowered = tsm_plus(graph, x, -bias);
    tsm_value y = tsm_like(graph, x, 0);
    y = tsm_select(graph, tsm_is_above(graph, x, limit), lowered, y);
    y = tsm_select(graph, tsm_is_below(graph, x, -limit), raised, y);
    tsm_onnx_set_rounded(graph, node, 0, y);
}

static tsm_value exponential_unit(tsm_graph *graph, tsm_value x, float height, float width) {
    tsm_value curve = tsm_expm1(graph, tsm_over(graph, x, width));
    return unless_positive(graph, x, tsm_times(graph, curve, height));
}

static void lower_elu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    float alpha = tsm_onnx_float(node, "alpha", 1);
    tsm_onnx_set_rounded(graph, node, 0, exponential_unit(graph, x, alpha, 1));
}

static void lower_celu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    float alpha = tsm_onnx_float(node, "alpha", 1);
    tsm_onnx_set_rounded(graph, node, 0, exponential_unit(graph, x, alpha, alpha));
}

static void lower_selu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value y = exponential_unit(graph, x, tsm_onnx_float(node, "alpha", 1.6732632F), 1);
    float gamma = tsm_onnx_float(node, "gamma", 1.050701F);
    tsm_onnx_set_rounded(graph, node, 0, tsm_times(graph, y, gamma));
}

/* Unlike a clip's, it is 0 on the bounds. */
static tsm_value gradient_saturate(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    (void)operand;
    dy = tsm_fill_where(graph, tsm_is_exactly(graph, y, 0), dy, 0);
    return tsm_fill_where(graph, tsm_is_exactly(graph, y, 1), dy, 0);
}

static tsm_value hard_sigmoid(tsm_graph *graph, tsm_value x, double slope, double middle) {
    tsm_value line = tsm_plus(graph, tsm_times(graph, x, slope), middle);
    return TSM_WITH_GRADIENT(graph, gradient_saturate, 0, tsm_clip(graph, line, 0, 1), line);
}

static void lower_hard_sigmoid(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    float alpha = tsm_onnx_float(node, "alpha", 0.2F), beta = tsm_onnx_float(node, "beta", 0.5F);
    tsm_onnx_set_rounded(graph, node, 0, hard_sigmoid(graph, x, alpha, beta));
}

static tsm_value hard_swish(tsm_graph *graph, tsm_value x) {
    return tsm_multiply(graph, x, hard_sigmoid(graph, x, 1.0 / 6, 0.5));
}

static void lower_hard_swish(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_onnx_set_rounded(graph, node, 0, hard_swish(graph, tsm_onnx_float_input(graph, node, 0)));
}

static tsm_value gradient_softplus(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    return tsm_multiply(graph, dy, tsm_logistic(graph, y->operands[operand]));
}

/* log(1 + exp(x)), with the larger term taken out so that nothing overflows. */
static tsm_value softplus(tsm_graph *graph, tsm_value x) {
    tsm_value smaller = tsm_exp(graph, tsm_negate(graph, tsm_abs(graph, x)));
    tsm_value excess = tsm_log1p(graph, smaller);
    tsm_value y = tsm_add(graph, rectify(graph, x), excess);
    return TSM_WITH_GRADIENT(graph, gradient_softplus, 0, y, x);
}

static void lower_softplus(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, softplus(graph, x));
}

static void lower_mish(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0), gate = tsm_tanh(graph, softplus(graph, x));
    tsm_onnx_set_rounded(graph, node, 0, tsm_multiply(graph, x, gate));
}

static tsm_value softsign(tsm_graph *graph, tsm_value x) {
    return tsm_divide(graph, x, tsm_plus(graph, tsm_abs(graph, x), 1));
}

static void lower_softsign(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_onnx_set_rounded(graph, node, 0, softsign(graph, x));
}

/* Gelu and Swish multiply `x` by a gate. GeGLU and SwiGLU then multiply by a second input. */
static void set_gated(tsm_graph *graph, tsm_onnx_node *node, tsm_value x, tsm_value gate) {
    tsm_value y = tsm_multiply(graph, x, gate), linear = tsm_onnx_matching_input(graph, node, 1);
    if (linear && tsm_require_shape(graph, linear, "B", x->shape)) {
        y = tsm_multiply(graph, y, linear);
    }
    tsm_onnx_set_rounded(graph, node, 0, y);
}

static void lower_swish(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value scaled = tsm_times(graph, x, tsm_onnx_float(node, "alpha", 1));
    set_gated(graph, node, x, tsm_logistic(graph, scaled));
}

static void lower_quick_gelu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value scaled = tsm_times(graph, x, tsm_onnx_float(node, "alpha", 1.702F));
    set_gated(graph, node, x, tsm_logistic(graph, scaled));
}

static tsm_value normal_distribution(tsm_graph *graph, tsm_value x) {
    tsm_value area = tsm_erf(graph, tsm_times(graph, x, M_SQRT1_2));
    return tsm_times(graph, tsm_plus(graph, area, 1), 0.5);
}

/* (1 + tanh(u)) / 2 is logistic(2 u), which does not cancel where u is negative. */
static tsm_value approximate_normal_distribution(tsm_graph *graph, tsm_value x) {
    double slope = 2 * M_2_SQRTPI * M_SQRT1_2;
    tsm_value bend = tsm_times(graph, tsm_square(graph, x), slope * 0.044715);
    return tsm_logistic(graph, tsm_multiply(graph, x, tsm_plus(graph, bend, slope)));
}

static void lower_gelu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    bool exact = tsm_onnx_choice(graph, node, "approximate", "none, tanh") == 0;
    set_gated(graph, node, x,
              exact ? normal_distribution(graph, x) : approximate_normal_distribution(graph, x));
}

enum { EXACT, APPROXIMATE };

/* In com.microsoft, a second input is a bias on the first. */
static void lower_biased_gelu(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_value bias = tsm_onnx_matching_input(graph, node, 1);
    if (bias && tsm_require_shape(graph, bias, "the bias", TSM_SHAPE(tsm_extent(x, -1)))) {
        x = tsm_add(graph, x, bias);
    }
    tsm_value gate = tsm_onnx_variant(node) == EXACT ? normal_distribution(graph, x)
                                                     : approximate_normal_distribution(graph, x);
    tsm_onnx_set_rounded(graph, node, 0, tsm_multiply(graph, x, gate));
}

/* ---- By name ---- */

const tsm_activation *tsm_find_activation(const char *name) {
    static const struct {
        const char *name;
        tsm_activation activation;
    } known[] = {
        {"Sigmoid", {TSM_SIGMOID}},
        {"Tanh", {TSM_TANH}},
        {"Relu", {TSM_RELU}},
        {"Softsign", {TSM_SOFTSIGN}},
        {"Softplus", {TSM_SOFTPLUS}},
        {"LeakyRelu", {TSM_LEAKY_RELU, 1, 0.01F}},
        {"ThresholdedRelu", {TSM_THRESHOLDED_RELU, 1, 1}},
        {"Elu", {TSM_ELU, 1, 1}},
        {"Affine", {TSM_AFFINE, 2, 1, 0}},
        {"ScaledTanh", {TSM_SCALED_TANH, 2, 1, 1}},
        {"HardSigmoid", {TSM_HARD_SIGMOID, 2, 0.2F, 0.5F}},
    };
    for (int i = 0; i < TSM_COUNT_OF(known); i++) {
        if (strcasecmp(name, known[i].name) == 0) return &known[i].activation;
    }
    return NULL;
}

tsm_value tsm_activate(tsm_graph *graph, tsm_activation activation, tsm_value x) {
    float alpha = activation.alpha, beta = activation.beta;
    switch (activation.curve) {
    case TSM_SIGMOID: return tsm_logistic(graph, x);
    case TSM_RELU: return rectify(graph, x);
    case TSM_SOFTSIGN: return softsign(graph, x);
    case TSM_SOFTPLUS: return softplus(graph, x);
    case TSM_LEAKY_RELU: return leaky_rectify(graph, x, alpha);
    case TSM_THRESHOLDED_RELU: return threshold(graph, x, alpha);
    case TSM_ELU: return exponential_unit(graph, x, alpha, 1);
    case TSM_AFFINE: return tsm_plus(graph, tsm_times(graph, x, alpha), beta);
    case TSM_SCALED_TANH:
        return tsm_times(graph, tsm_tanh(graph, tsm_times(graph, x, beta)), alpha);
    case TSM_HARD_SIGMOID: return hard_sigmoid(graph, x, alpha, beta);
    case TSM_TANH: break;
    }
    return tsm_tanh(graph, x);
}

/* FusedConv lists its parameters, and FusedGemm names them. */
tsm_value tsm_onnx_fused_activation(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x) {
    const char *name = tsm_onnx_string(node, "activation", NULL);
    if (!name) return x;
    tsm_floats listed = tsm_onnx_floats(node, "activation_params");
    if (strcmp(name, "Clip") == 0 && listed.count == 2) {
        return tsm_clip(graph, x, listed.items[0], listed.items[1]);
    }
    if (strcmp(name, "HardSwish") == 0) return hard_swish(graph, x);
    const tsm_activation *found = tsm_find_activation(name);
    if (!found) {
        return tsm_fail(graph, TSM_UNSUPPORTED, "the activation \"%.80s\" is not supported", name);
    }
    tsm_activation chosen = *found;
    chosen.alpha =
        listed.count > 0 ? listed.items[0] : tsm_onnx_float(node, "activation_alpha", chosen.alpha);
    chosen.beta =
        listed.count > 1 ? listed.items[1] : tsm_onnx_float(node, "activation_beta", chosen.beta);
    return tsm_activate(graph, chosen, x);
}

const tsm_operator tsm_activation_operators[] = {
    {"Celu", 12, lower_celu, 1, 1, 1, "alpha:f"},
    {"Elu", 6, lower_elu, 1, 1, 1, "alpha:f"},
    {"GeGLU", 29, lower_gelu, 2, 2, 1, "approximate:s"},
    {"Gelu", 20, lower_gelu, 1, 1, 1, "approximate:s"},
    {"HardSigmoid", 6, lower_hard_sigmoid, 1, 1, 1, "alpha:f beta:f"},
    {"HardSwish", 14, lower_hard_swish, 1, 1, 1, ""},
    {"LeakyRelu", 6, lower_leaky_relu, 1, 1, 1, "alpha:f"},
    {"Mish", 18, lower_mish, 1, 1, 1, ""},
    {"PRelu", 6, lower_prelu, 2, 2, 1, ""},
    {"Relu", 6, lower_relu, 1, 1, 1, ""},
    {"Selu", 6, lower_selu, 1, 1, 1, "alpha:f gamma:f"},
    {"Shrink", 9, lower_shrink, 1, 1, 1, "bias:f lambd:f"},
    {"Softplus", 1, lower_softplus, 1, 1, 1, ""},
    {"Softsign", 1, lower_softsign, 1, 1, 1, ""},
    {"SwiGLU", 28, lower_swish, 2, 2, 1, "alpha:f"},
    {"Swish", 24, lower_swish, 1, 1, 1, "alpha:f"},
    {"ThresholdedRelu", 10, lower_thresholded_relu, 1, 1, 1, "alpha:f"},
    {"com.microsoft:BiasGelu", 1, lower_biased_gelu, 2, 2, 1, "", EXACT},
    {"com.microsoft:FastGelu", 1, lower_biased_gelu, 1, 2, 1, "", APPROXIMATE},
    {"com.microsoft:Gelu", 1, lower_biased_gelu, 1, 1, 1, "", EXACT},
    {"com.microsoft:QuickGelu", 1, lower_quick_gelu, 1, 1, 1, "alpha:f"},
    {0},
};
