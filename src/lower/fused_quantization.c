/* The quantised operators of com.microsoft, which ONNX Runtime's quantisers and optimiser write.
 * Most are a float operator between a dequantisation and a quantisation, and fuse into one loop. */
#include "lower/families.h"
#include "lower/heads.h"
#include "lower/quantization.h"
#include "lower/window.h"

/* ---- Weights that are quantised in blocks ---- */

/* `x` as rows of `columns`, however the file shaped it. */
static tsm_value as_matrix(tsm_graph *graph, tsm_value x, const char *name, int64_t rows,
                           int64_t columns) {
    TSM_REQUIRE(graph, x->count == rows * columns,
                "%s is %s, but it must have %" PRId64 " rows of %" PRId64 " elements", name,
                tsm_type_of(x).text, rows, columns);
    return tsm_reshape(graph, x, TSM_SHAPE(rows, columns));
}

static tsm_value require_uint8(tsm_graph *graph, tsm_value x, const char *name) {
    if (x->dtype == TSM_UINT8) return x;
    return TSM_INVALID(graph, "%s is %s, but it must be uint8", name, tsm_type_of(x).text);
}

enum { CODES = 1, SCALES, ZEROS, GROUPS, NBITS_BIAS };

static tsm_blocks read_blocks(tsm_graph *graph, const tsm_onnx_node *node, int64_t k, int64_t n) {
    int bits = (int)tsm_onnx_bounded(graph, node, "bits", 4, 2, 8);
    int64_t block = tsm_onnx_bounded(graph, node, "block_size", 16, 16, 1 << 20);
    int64_t blocks = tsm_divide_up(k, block);
    TSM_REQUIRE(graph, (block & (block - 1)) == 0, "block_size must be a power of 2");
    tsm_blocks b = {.bits = bits <= 4 ? 4 : 8};
    b.codes = require_uint8(graph, tsm_onnx_input(graph, node, CODES), "B");
    b.codes = as_matrix(graph, b.codes, "B", n, blocks * block * bits / 8);
    if (bits != b.bits) {
        b.codes = tsm_regroup_bits(graph, b.codes, 8, bits, blocks * block);
        b.codes = tsm_regroup_bits(graph, b.codes, b.bits, 8, blocks * block * b.bits / 8);
    }
    b.codes = tsm_reshape(graph, b.codes, TSM_SHAPE(n, blocks, block * b.bits / 8));
    b.scales = as_matrix(graph, tsm_onnx_same_type_input(graph, node, SCALES), "scales", n, blocks);
    b.zeros = tsm_onnx_optional_input(node, ZEROS);
    if (!b.zeros) {
        b.zeros = tsm_scalar(graph, TSM_FLOAT32, 1 << (bits - 1));
    } else if (tsm_dtype_is(b.zeros->dtype, TSM_FLOAT)) {
        b.zeros = as_matrix(graph, b.zeros, "zero_points", n, blocks);
    } else {
        b.zeros = require_uint8(graph, b.zeros, "zero_points");
        b.zeros = as_matrix(graph, b.zeros, "zero_points", n, tsm_divide_up(blocks * bits, 8));
        b.zeros = tsm_regroup_bits(graph, b.zeros, 8, bits, blocks);
    }
    return b;
}

/* Adds input `index`, if there is one, to each row. */
static tsm_value add_bias(tsm_graph *graph, const tsm_onnx_node *node, int index, tsm_value y) {
    if (!tsm_onnx_optional_input(node, index)) return y;
    tsm_value bias = tsm_onnx_float_input(graph, node, index);
    tsm_require_shape(graph, bias, "bias", TSM_SHAPE(tsm_extent(y, -1)));
    return tsm_add(graph, y, bias);
}

/* accuracy_level permits rounding the input further, which is not done. */
static void lower_matmul_nbits(tsm_graph *graph, tsm_onnx_node *node) {
    if (tsm_onnx_optional_input(node, GROUPS) || tsm_onnx_flag(node, "weight_prepacked", false)) {
        tsm_fail(graph, TSM_UNSUPPORTED, "g_idx and weight_prepacked are not supported");
    }
    tsm_value a = tsm_onnx_float_input(graph, node, 0);
    int64_t k = tsm_extent(a, -1), n = tsm_onnx_bounded(graph, node, "N", 1, 1, INT32_MAX);
    if (!TSM_REQUIRE(graph,
                     tsm_rank(a) > 0 && k == tsm_onnx_bounded(graph, node, "K", 1, 1, INT32_MAX),
                     "A is %s, but its last extent must be K", tsm_type_of(a).text)) {
        return;
    }
    tsm_shape shape = *a->shape;
    shape.extents[shape.rank - 1] = n;
    a = tsm_flatten(graph, a, shape.rank - 1);
    tsm_value y =
        tsm_reshape(graph, tsm_block_matmul(graph, a, read_blocks(graph, node, k, n)), &shape);
    tsm_onnx_set_rounded(graph, node, 0, add_bias(graph, node, NBITS_BIAS, y));
}

static int axis_named(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                      int64_t fallback, tsm_value x) {
    return tsm_resolve_axis(graph, name, tsm_onnx_integer(node, name, fallback), tsm_rank(x));
}

/* The whole table, with its scale and zero point in the same shape. uint8 holds packed codes. */
static tsm_quantized read_table(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_quantized table = {tsm_onnx_input(graph, node, 0),
                           .zero = tsm_onnx_optional_input(node, ZEROS)};
    table.scale = tsm_onnx_typed_input(graph, node, SCALES, TSM_FLOAT);
    int axis = axis_named(graph, node, "quantize_axis", 1, table.codes), bits = 8;
    TSM_REQUIRE(
        graph, !table.zero || (table.zero->dtype == table.codes->dtype && tsm_rank(table.zero) > 0),
        "zero_points must have the type and the axes of data");
    if (!tsm_dtype_is(table.codes->dtype, TSM_SMALL)) {
        bits = (int)tsm_onnx_bounded(graph, node, "bits", 4, 2, 8);
        tsm_value bytes = require_uint8(graph, table.codes, "data");
        table.codes = tsm_regroup_bits(graph, bytes, 8, bits, tsm_extent(bytes, -1) * 8 / bits);
    }
    int64_t extent = tsm_extent(table.codes, axis);
    int64_t block = tsm_onnx_bounded(graph, node, "block_size", 128, 0, TSM_MAX_COUNT);
    if (block == 0) block = tsm_max(extent, 1);
    tsm_shape blocks = *table.codes->shape;
    blocks.extents[axis] = tsm_divide_up(extent, block);
    table.scale =
        tsm_spread_blocks(graph, tsm_broadcast(graph, table.scale, &blocks), axis, block, extent);
    if (table.zero) {
        int64_t count = tsm_failed(graph) ? 0 : blocks.extents[blocks.rank - 1];
        if (bits < 8 && tsm_extent(table.zero, -1) == tsm_divide_up(count * bits, 8)) {
            table.zero = tsm_regroup_bits(graph, table.zero, 8, bits, count);
        }
        tsm_require_shape(graph, table.zero, "zero_points", &blocks);
        table.zero = tsm_spread_blocks(graph, table.zero, axis, block, extent);
    } else if (table.codes->dtype == TSM_UINT8) {
        table.zero = tsm_full(graph, TSM_UINT8, table.codes->shape, 1 << (bits - 1));
    }
    return table;
}

/* A pass moves the gathers before the unpacking. An index that is out of range gives zeros. */
static void lower_gather_block_quantized(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_quantized table = read_table(graph, node);
    int axis = axis_named(graph, node, "gather_axis", 0, table.codes);
    tsm_value indices =
        tsm_cast(graph, tsm_onnx_typed_input(graph, node, 1, TSM_INTEGER), TSM_INT64);
    double extent = (double)tsm_extent(table.codes, axis);
    tsm_value inside = tsm_clip(graph, indices, -extent, extent - 1);
    tsm_value rows = tsm_wrap_index(graph, inside, (int64_t)extent);
    tsm_quantized picked = {tsm_gather(graph, table.codes, rows, axis)};
    picked.scale = tsm_gather(graph, table.scale, rows, axis);
    if (table.zero) picked.zero = tsm_gather(graph, table.zero, rows, axis);
    tsm_value y = tsm_dequantize(graph, picked);
    tsm_value is_inside = tsm_align(graph, tsm_equal(graph, indices, inside), axis, tsm_rank(y));
    y = tsm_select(graph, is_inside, y, tsm_like(graph, y, 0));
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, y, table.scale->dtype));
}

/* ---- Products of bytes ---- */

static tsm_quantized scattered_input(tsm_graph *graph, const tsm_onnx_node *node, int codes,
                                     int scale, int zero) {
    tsm_quantized x = {tsm_onnx_input(graph, node, codes)};
    x.scale = tsm_onnx_scale(graph, node, scale);
    x.zero = tsm_onnx_parameter(graph, node, zero);
    return x;
}

static tsm_value scale_sums(tsm_graph *graph, tsm_value sums, tsm_value scale) {
    scale = tsm_broadcast(graph, scale, sums->shape);
    return tsm_multiply(graph, tsm_cast(graph, sums, scale->dtype), scale);
}

static tsm_value multiply_to_float(tsm_graph *graph, tsm_quantized a, tsm_quantized b) {
    tsm_value sums = tsm_multiply_bytes(graph, a, b);
    return scale_sums(graph, sums, tsm_product_scale(graph, a, b));
}

static void lower_dynamic_quantize_matmul(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_quantized a = tsm_quantize_dynamically(graph, tsm_onnx_float_input(graph, node, 0));
    tsm_value y = multiply_to_float(graph, a, tsm_onnx_quantized_input(graph, node, 1));
    tsm_onnx_set_rounded(graph, node, 0, add_bias(graph, node, 4, y));
}

static void lower_matmul_integer_to_float(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_quantized a = scattered_input(graph, node, 0, 2, 4);
    tsm_value y = multiply_to_float(graph, a, scattered_input(graph, node, 1, 3, 5));
    tsm_dtype dtype = tsm_onnx_input(graph, node, 2)->dtype;
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, add_bias(graph, node, 6, y), dtype));
}

static void lower_qattention(tsm_graph *graph, tsm_onnx_node *node) {
    enum { INPUT, WEIGHTS, BIAS, INPUT_SCALE, WEIGHTS_SCALE, MASK, INPUT_ZERO, WEIGHTS_ZERO, PAST };
    tsm_quantized x = scattered_input(graph, node, INPUT, INPUT_SCALE, INPUT_ZERO);
    tsm_quantized weights = scattered_input(graph, node, WEIGHTS, WEIGHTS_SCALE, WEIGHTS_ZERO);
    tsm_require_rank(graph, weights.codes, "weight", 2, 2);
    tsm_value projection = add_bias(graph, node, BIAS, multiply_to_float(graph, x, weights));
    tsm_dtype dtype = tsm_onnx_input(graph, node, BIAS)->dtype;
    tsm_value y =
        tsm_attend_to_projection(graph, node, projection, tsm_onnx_optional_input(node, MASK),
                                 tsm_onnx_optional_input(node, PAST), NULL, dtype);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, y, dtype));
}

static tsm_quantized gemm_factor(tsm_graph *graph, const tsm_onnx_node *node, int first) {
    tsm_quantized x = tsm_onnx_quantized_input(graph, node, first);
    if (tsm_require_rank(graph, x.codes, first ? "B" : "A", 2, 2) &&
        tsm_onnx_flag(node, first ? "transB" : "transA", false)) {
        x.codes = tsm_move_axis(graph, x.codes, 0, 1);
    }
    return x;
}

/* Without a zero point for the result, that stays a float. */
static void lower_qgemm(tsm_graph *graph, tsm_onnx_node *node) {
    enum { TERM = 6, RESULT_SCALE, RESULT_ZERO };
    tsm_quantized a = gemm_factor(graph, node, 0), b = gemm_factor(graph, node, 3);
    tsm_value sums = tsm_multiply_bytes(graph, a, b), term = tsm_onnx_optional_input(node, TERM);
    if (term) sums = tsm_add(graph, sums, tsm_broadcast(graph, term, sums->shape));
    tsm_value scale =
        tsm_times(graph, tsm_product_scale(graph, a, b), tsm_onnx_float(node, "alpha", 1));
    tsm_quantized result = {.zero = tsm_onnx_scalar_input(graph, node, RESULT_ZERO)};
    result.scale = tsm_onnx_scalar_input(graph, node, RESULT_SCALE);
    if (!TSM_REQUIRE(graph, !result.scale == !result.zero,
                     "y_scale and y_zero_point must be given together")) {
        return;
    }
    tsm_value y =
        result.zero ? tsm_requantize(graph, sums, scale, result) : scale_sums(graph, sums, scale);
    tsm_onnx_set_output(graph, node, 0, y);
}

/* ---- Float operators on bytes ---- */

static tsm_value real_input(tsm_graph *graph, const tsm_onnx_node *node, int first) {
    tsm_onnx_scalar_input(graph, node, first + 1);
    tsm_onnx_scalar_input(graph, node, first + 2);
    return tsm_dequantize(graph, tsm_onnx_quantized_input(graph, node, first));
}

/* Quantises `y` to the type of input `like`, by input `scale` and the zero point that follows it.
 */
static void set_quantized(tsm_graph *graph, tsm_onnx_node *node, tsm_value y, int scale, int like) {
    tsm_value step = tsm_reshape(graph, tsm_onnx_float_input(graph, node, scale), TSM_SCALAR_SHAPE);
    tsm_value zero = tsm_onnx_scalar_input(graph, node, scale + 1);
    tsm_dtype dtype = tsm_onnx_input(graph, node, like)->dtype;
    tsm_onnx_set_output(graph, node, 0,
                        tsm_quantize_steps(graph, tsm_divide(graph, y, step), zero, dtype));
}

static void lower_binary(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = real_input(graph, node, 0), b = real_input(graph, node, 3);
    set_quantized(graph, node, tsm_binary(graph, (tsm_primitive)tsm_onnx_variant(node), a, b), 6,
                  0);
}

static void lower_where(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value if_true = real_input(graph, node, 1), if_false = real_input(graph, node, 4);
    set_quantized(graph, node, tsm_select(graph, tsm_onnx_input(graph, node, 0), if_true, if_false),
                  7, 1);
}

static void lower_concat(tsm_graph *graph, tsm_onnx_node *node) {
    int count = tsm_onnx_input_count(node) / 3;
    tsm_value *parts = TSM_GRAPH_NEW(graph, tsm_value, count);
    if (!TSM_REQUIRE(graph, tsm_onnx_input_count(node) % 3 == 2,
                     "each tensor must come with a scale and a zero point")) {
        return;
    }
    for (int i = 0; i < count; i++) parts[i] = real_input(graph, node, 2 + 3 * i);
    tsm_value y = tsm_concat(graph, parts, count, tsm_onnx_axis(graph, node, 0, parts[0]));
    set_quantized(graph, node, y, 0, 2);
}

static tsm_value sigmoid(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x) {
    (void)node;
    return tsm_logistic(graph, x);
}

static tsm_value leaky_relu(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x) {
    tsm_value leak = tsm_times(graph, x, tsm_onnx_float(node, "alpha", 0.01F));
    return tsm_select(graph, tsm_is_below(graph, x, 0), leak, x);
}

/* Before opset 13, Softmax was over all the axes from `axis` on. */
static tsm_value softmax(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x) {
    int axis = tsm_onnx_axis(graph, node, -1, x);
    bool flattens = tsm_onnx_integer(node, "opset", 13) < 13;
    return tsm_softmax(graph, x, flattens ? tsm_axes_from(axis, tsm_rank(x)) : tsm_axis_bit(axis));
}

static tsm_value global_average(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x) {
    (void)node;
    return tsm_mean(graph, x, tsm_axes_from(2, tsm_rank(x)));
}

enum { SIGMOID, LEAKY_RELU, SOFTMAX, AVERAGE, GLOBAL_AVERAGE };

static void lower_unary(tsm_graph *graph, tsm_onnx_node *node) {
    static tsm_value (*const formulas[])(tsm_graph *, const tsm_onnx_node *,
                                         tsm_value) = {[SIGMOID] = sigmoid,
                                                       [LEAKY_RELU] = leaky_relu,
                                                       [SOFTMAX] = softmax,
                                                       [AVERAGE] = tsm_onnx_average_pool,
                                                       [GLOBAL_AVERAGE] = global_average};
    tsm_value x = real_input(graph, node, 0);
    bool is_last = tsm_onnx_flag(node, "channels_last", false);
    if (tsm_onnx_variant(node) >= AVERAGE && !tsm_require_rank(graph, x, "X", 3, TSM_MAX_RANK))
        return;
    tsm_value y =
        formulas[tsm_onnx_variant(node)](graph, node, is_last ? tsm_channels_first(graph, x) : x);
    set_quantized(graph, node, is_last && !tsm_failed(graph) ? tsm_channels_last(graph, y) : y, 3,
                  0);
}

const tsm_operator tsm_fused_quantization_operators[] = {
    {"com.microsoft:DequantizeLinear", 1, tsm_lower_dequantize, 2, 3, 1, "axis:i"},
    {"com.microsoft:DynamicQuantizeMatMul", 1, lower_dynamic_quantize_matmul, 3, 5, 1, ""},
    {"com.microsoft:GatherBlockQuantized", 1, lower_gather_block_quantized, 3, 4, 1,
     "bits:i block_size:i gather_axis:i quantize_axis:i"},
    {"com.microsoft:MatMulIntegerToFloat", 1, lower_matmul_integer_to_float, 4, 7, 1, ""},
    {"com.microsoft:MatMulNBits", 1, lower_matmul_nbits, 3, 6, 1,
     "K:i! N:i! accuracy_level:i bits:i block_size:i! weight_prepacked:i"},
    {"com.microsoft:QAttention", 1, lower_qattention, 5, 9, 2,
     "do_rotary:i mask_filter_value:f num_heads:i! past_present_share_buffer:i scale:f "
     "unidirectional:i"},
    {"com.microsoft:QGemm", 1, lower_qgemm, 6, 9, 1, "alpha:f transA:i transB:i"},
    {"com.microsoft:QLinearAdd", 1, lower_binary, 2, 8, 1, "", TSM_OP_ADD},
    {"com.microsoft:QLinearAveragePool", 1, lower_unary, 2, 5, 1,
     "auto_pad:s ceil_mode:i channels_last:i count_include_pad:i kernel_shape:I! pads:I strides:I",
     AVERAGE},
    {"com.microsoft:QLinearConcat", 1, lower_concat, 5, TSM_VARIADIC, 1, "axis:i!"},
    {"com.microsoft:QLinearGlobalAveragePool", 1, lower_unary, 5, 5, 1, "channels_last:i",
     GLOBAL_AVERAGE},
    {"com.microsoft:QLinearLeakyRelu", 1, lower_unary, 2, 5, 1, "alpha:f", LEAKY_RELU},
    {"com.microsoft:QLinearMul", 1, lower_binary, 2, 8, 1, "", TSM_OP_MULTIPLY},
    {"com.microsoft:QLinearSigmoid", 1, lower_unary, 2, 5, 1, "", SIGMOID},
    {"com.microsoft:QLinearSoftmax", 1, lower_unary, 2, 5, 1, "axis:i opset:i!", SOFTMAX},
    {"com.microsoft:QLinearWhere", 1, lower_where, 9, 9, 1, ""},
    {"com.microsoft:QuantizeLinear", 1, tsm_lower_quantize, 2, 3, 1, "axis:i"},
    {0},
};
