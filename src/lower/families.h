/* The families of operators. Each has a file of its own name, which defines its table of rows. */
#ifndef TSM_LOWER_FAMILIES_H
#define TSM_LOWER_FAMILIES_H

#include "lower/rule.h"

#define TSM_OPERATOR_FAMILIES(X) \
    X(activation)                \
    X(arithmetic)                \
    X(attention)                 \
    X(control)                   \
    X(convolution)               \
    X(determinant)               \
    X(einsum)                    \
    X(features)                  \
    X(flex_attention)            \
    X(fused_attention)           \
    X(fused_quantization)        \
    X(gradient)                  \
    X(indexing)                  \
    X(linear_attention)          \
    X(loss)                      \
    X(maps)                      \
    X(margins)                   \
    X(ngrams)                    \
    X(normalization)             \
    X(optimizers)                \
    X(packing)                   \
    X(patches)                   \
    X(pattern)                   \
    X(pooling)                   \
    X(product)                   \
    X(quantization)              \
    X(random)                    \
    X(recurrent)                 \
    X(reduction)                 \
    X(regex)                     \
    X(regions)                   \
    X(reshaping)                 \
    X(resize)                    \
    X(sampling)                  \
    X(selection)                 \
    X(sequence)                  \
    X(signal)                    \
    X(slicing)                   \
    X(sorting)                   \
    X(strings)                   \
    X(supplement)                \
    X(transcendental)            \
    X(trees)                     \
    X(triangular)                \
    X(update)

#define TSM_AS_FAMILY_DECLARATION(family) extern const tsm_operator tsm_##family##_operators[];
TSM_OPERATOR_FAMILIES(TSM_AS_FAMILY_DECLARATION)

#endif
