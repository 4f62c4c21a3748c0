/* Formulas that the quantised operators of every domain share. A zero point may be NULL, and
 * otherwise has the type of its codes. Scales and zero points broadcast to their tensor's shape. */
#ifndef TSM_LOWER_QUANTIZATION_H
#define TSM_LOWER_QUANTIZATION_H

#include "lower/small_types.h"

/* It stands for (codes - zero) * scale. */
typedef struct {
    tsm_value codes, scale, zero;
} tsm_quantized;

/* In the scale's working type. The passes recognise this spelling. */
tsm_value tsm_dequantize(tsm_graph *graph, tsm_quantized x);

/* Rounds a number of steps, moves it by the zero point, and saturates. */
tsm_value tsm_quantize_steps(tsm_graph *graph, tsm_value steps, tsm_value zero, tsm_dtype dtype);

/* To uint8, with the scale and the zero point that cover the range of `x`. */
tsm_quantized tsm_quantize_dynamically(tsm_graph *graph, tsm_value x);

/* Repeats each of `parameter` along `axis`, for a block of the tensor's `extent` positions. */
tsm_value tsm_spread_blocks(tsm_graph *graph, tsm_value parameter, int axis, int64_t block,
                            int64_t extent);

/* numpy.matmul() of two tensors of bytes, less their zero points, exactly and in int32. A list of
 * zero points has one for each row of `a`, or for each column of `b`. Scales are not read. */
tsm_value tsm_multiply_bytes(tsm_graph *graph, tsm_quantized a, tsm_quantized b);

/* The float32 that each of those sums is to be multiplied by. */
tsm_value tsm_product_scale(tsm_graph *graph, tsm_quantized a, tsm_quantized b);

/* Quantises `sums` times `scale` with the scale and the zero point of `result`. */
tsm_value tsm_requantize(tsm_graph *graph, tsm_value sums, tsm_value scale, tsm_quantized result);

/* Inputs `first`, `first + 1` and `first + 2`. A scale or zero point of one element is a scalar. */
tsm_quantized tsm_onnx_quantized_input(tsm_graph *graph, const tsm_onnx_node *node, int first);

/* A scale in its working type; and any input, or NULL. Each is a scalar if it has one element. */
tsm_value tsm_onnx_scale(tsm_graph *graph, const tsm_onnx_node *node, int index);
tsm_value tsm_onnx_parameter(tsm_graph *graph, const tsm_onnx_node *node, int index);

tsm_rule tsm_lower_quantize, tsm_lower_dequantize;

#endif
