/* Activation functions that another operator names in an attribute. */
#ifndef TSM_LOWER_ACTIVATION_H
#define TSM_LOWER_ACTIVATION_H

#include "lower/rule.h"

typedef enum {
    TSM_SIGMOID,
    TSM_TANH,
    TSM_RELU,
    TSM_SOFTSIGN,
    TSM_SOFTPLUS,
    TSM_LEAKY_RELU,
    TSM_THRESHOLDED_RELU,
    TSM_ELU,
    TSM_AFFINE,
    TSM_SCALED_TANH,
    TSM_HARD_SIGMOID
} tsm_curve;

typedef struct {
    tsm_curve curve;
    int parameters; /* How many of alpha and beta it takes. */
    float alpha, beta;
} tsm_activation;

/* The one of that name, in any case, with its default parameters. NULL if there is none. */
const tsm_activation *tsm_find_activation(const char *name);

tsm_value tsm_activate(tsm_graph *graph, tsm_activation activation, tsm_value x);

/* `x` after the attribute "activation" of com.microsoft's FusedConv or FusedGemm, if it has one. */
tsm_value tsm_onnx_fused_activation(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x);

#endif
