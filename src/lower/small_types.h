/* Conversions that include the small types: floats of up to 8 bits, and integers of fewer. No
 * primitive computes on those, so these are formulas over their bits. */
#ifndef TSM_LOWER_SMALL_TYPES_H
#define TSM_LOWER_SMALL_TYPES_H

#include "lower/formulas.h"

/* How a number becomes a small float. */
typedef struct {
    bool saturates; /* Otherwise one that is too large gives infinity or NaN, if there is one. */
    bool infinity_is_nan; /* Even when saturating, in the types that have no -0. */
    enum { TSM_ROUND_UP, TSM_ROUND_DOWN, TSM_ROUND_NEAREST } exponent; /* For float8_e8m0fnu. */
} tsm_rounding;

/* From the attributes "saturate" and "round_mode". */
tsm_rounding tsm_onnx_rounding(tsm_graph *graph, const tsm_onnx_node *node);

/* The same numbers in int8, uint8 or bfloat16, if `x` has a small type. Otherwise `x`. */
tsm_value tsm_decode(tsm_graph *graph, tsm_value x);

/* tsm_cast() for every type. ONNX leaves open what a float beyond a small integer's range gives. It
 * gives 0, as in ml_dtypes. */
tsm_value tsm_convert(tsm_graph *graph, tsm_value x, tsm_dtype dtype, tsm_rounding rounding);

/* Converts floats to a small integer type, whose nearest end stands for any number beyond it. */
tsm_value tsm_saturate_small(tsm_graph *graph, tsm_value x, tsm_dtype dtype);

#endif
