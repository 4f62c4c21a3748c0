/* Codes packed into words, and the block formats of GGUF files. */
#include <string.h>

#include "base/error.h"
#include "lower/families.h"
#include "lower/formulas.h"

/* ---- Pack and Unpack ---- */

/* A group of codes is the digits of one number, which takes `bits` bits. */
typedef struct {
    int64_t radix, size;
    int bits;
    uint64_t weights[64]; /* Of each digit. */
} grouping;

static grouping read_grouping(tsm_graph *graph, const tsm_onnx_node *node) {
    bool has_bits = tsm_onnx_has(node, "bits");
    TSM_REQUIRE(graph,
                has_bits != tsm_onnx_has(node, "radix") &&
                    has_bits != tsm_onnx_has(node, "group_size"),
                "either bits, or both radix and group_size, must be given");
    grouping group = {(int64_t)1 << tsm_onnx_bounded(graph, node, "bits", 1, 1, 8)};
    group.radix = tsm_onnx_bounded(graph, node, "radix", group.radix, 2, 256);
    group.size = tsm_onnx_bounded(graph, node, "group_size", 1, 1, 62);
    int64_t power = 1;
    for (int i = 0; i < group.size; i++) {
        group.weights[i] = (uint64_t)power;
        if (!TSM_REQUIRE(graph, power <= INT64_MAX / group.radix,
                         "radix to the power group_size must be below 2^63")) {
            break;
        }
        power *= group.radix;
    }
    while (group.bits < 63 && ((int64_t)1 << group.bits) < power) group.bits++;
    return group;
}

static int word_bits(tsm_graph *graph, tsm_dtype dtype) {
    TSM_REQUIRE(graph, dtype == TSM_UINT8 || dtype == TSM_UINT32,
                "the words are %s, but they must be uint8 or uint32", tsm_dtype_name(dtype));
    return dtype == TSM_UINT8 ? 8 : 32;
}

/* `x` with `axis` last, and the others as one. */
static tsm_value as_rows(tsm_graph *graph, tsm_value x, int axis) {
    int last = tsm_rank(x) - 1;
    return tsm_flatten(graph, tsm_move_axis(graph, x, axis, last), last);
}

static void set_from_rows(tsm_graph *graph, tsm_onnx_node *node, tsm_value rows, int axis) {
    tsm_shape shape = *tsm_onnx_input(graph, node, 0)->shape;
    int last = shape.rank - 1;
    for (int i = axis; i < last; i++) shape.extents[i] = shape.extents[i + 1];
    shape.extents[last] = tsm_extent(rows, 1);
    tsm_value y = tsm_reshape(graph, rows, &shape);
    tsm_onnx_set_output(graph, node, 0, tsm_move_axis(graph, y, last, axis));
}

static void lower_pack(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    int axis = tsm_onnx_axis(graph, node, -1, x);
    int bits = word_bits(graph, tsm_onnx_dtype(graph, node, "output_type", TSM_UINT8));
    grouping group = read_grouping(graph, node);
    if (!TSM_REQUIRE(graph, x->dtype == TSM_UINT8, "X is %s, but it must be uint8",
                     tsm_type_of(x).text)) {
        return;
    }
    int64_t count = tsm_extent(x, axis), groups = tsm_divide_up(count, group.size);
    x = as_rows(graph, x, axis);
    if (group.size > 1) {
        int64_t rows = tsm_extent(x, 0);
        x = tsm_pad_axis(graph, x, 0, 1, 0, groups * group.size - count);
        x = tsm_cast(graph, tsm_reshape(graph, x, TSM_SHAPE(rows, groups, group.size)), TSM_UINT64);
        tsm_value weights = tsm_literal(graph, TSM_UINT64, TSM_SHAPE(group.size), group.weights);
        x = tsm_sum(graph, tsm_multiply(graph, x, weights), tsm_axis_bit(2));
        x = tsm_reshape(graph, x, TSM_SHAPE(rows, groups));
    }
    int64_t words = tsm_divide_up(groups * group.bits, bits);
    set_from_rows(graph, node, tsm_regroup_bits(graph, x, group.bits, bits, words), axis);
}

static void lower_unpack(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    int axis = tsm_onnx_axis(graph, node, -1, x), bits = word_bits(graph, x->dtype);
    grouping group = read_grouping(graph, node);
    int64_t count = tsm_read_integer(graph, tsm_onnx_input(graph, node, 1), "count");
    int64_t groups = tsm_divide_up(tsm_clamp(count, 0, TSM_MAX_COUNT), group.size);
    if (!TSM_REQUIRE(graph,
                     count >= 0 && tsm_divide_up(groups * group.bits, bits) == tsm_extent(x, axis),
                     "count is %" PRId64 ", which is not what axis %d of %s holds", count, axis,
                     tsm_type_of(x).text)) {
        return;
    }
    x = tsm_regroup_bits(graph, as_rows(graph, x, axis), bits, group.bits, groups);
    if (group.size > 1) {
        int64_t rows = tsm_extent(x, 0);
        x = tsm_cast(graph, tsm_reshape(graph, x, TSM_SHAPE(rows, groups, 1)), TSM_UINT64);
        x = tsm_divide(graph, x,
                       tsm_literal(graph, TSM_UINT64, TSM_SHAPE(group.size), group.weights));
        x = tsm_remainder(graph, x, tsm_integer(graph, TSM_UINT64, group.radix));
        x = tsm_reshape(graph, x, TSM_SHAPE(rows, groups * group.size));
        x = tsm_cast(graph, tsm_slice_axis(graph, x, 1, 0, 1, count), TSM_UINT8);
    }
    set_from_rows(graph, node, x, axis);
}

/* ---- GGUF: each format is a function from [blocks, bytes] to float32[blocks, elements] ---- */

static tsm_value field(tsm_graph *graph, tsm_value blocks, int64_t offset, int64_t bytes) {
    return tsm_slice_axis(graph, blocks, 1, offset, 1, bytes);
}

static tsm_value half_at(tsm_graph *graph, tsm_value blocks, int64_t offset) {
    tsm_value bits = tsm_regroup_bits(graph, field(graph, blocks, offset, 2), 8, 16, 1);
    return tsm_widen(graph, tsm_bitcast(graph, bits, TSM_FLOAT16));
}

/* The lowest `bits` bits of each of `run` bytes, then the next ones of the same bytes, and so on.
 */
static tsm_value planes(tsm_graph *graph, tsm_value bytes, int bits, int64_t run) {
    int64_t rows = tsm_extent(bytes, 0), count = tsm_extent(bytes, 1) * 8 / bits;
    tsm_value codes = tsm_regroup_bits(graph, bytes, 8, bits, count);
    codes = tsm_reshape(graph, codes, TSM_SHAPE(bytes->count / run, run, 8 / bits));
    return tsm_reshape(graph, tsm_move_axis(graph, codes, 2, 1), TSM_SHAPE(rows, count));
}

/* Most formats end in 32 nibbles. */
static tsm_value last_nibbles(tsm_graph *graph, tsm_value blocks) {
    return planes(graph, field(graph, blocks, tsm_extent(blocks, 1) - 16, 16), 4, 16);
}

/* A scale, a minimum if the codes are not centred, a fifth bit for each code or not, and nibbles.
 */
static tsm_value decode_linear(tsm_graph *graph, tsm_value blocks) {
    int64_t header = tsm_extent(blocks, 1) - 16;
    bool has_fifth = header > 4, has_minimum = header % 4 == 0;
    tsm_value codes = last_nibbles(graph, blocks);
    if (has_fifth) {
        tsm_value fifth = tsm_regroup_bits(graph, field(graph, blocks, header - 4, 4), 8, 1, 32);
        codes = tsm_or(graph, codes, tsm_times(graph, fifth, 16));
    }
    codes = tsm_cast(graph, codes, TSM_FLOAT32);
    if (!has_minimum) codes = tsm_plus(graph, codes, has_fifth ? -16 : -8);
    tsm_value y = tsm_multiply(graph, codes, half_at(graph, blocks, 0));
    return has_minimum ? tsm_add(graph, y, half_at(graph, blocks, 2)) : y;
}

static tsm_value decode_bytes(tsm_graph *graph, tsm_value blocks) {
    tsm_value codes = field(graph, blocks, tsm_extent(blocks, 1) - 32, 32);
    codes = tsm_cast(graph, tsm_bitcast(graph, codes, TSM_INT8), TSM_FLOAT32);
    return tsm_multiply(graph, codes, half_at(graph, blocks, 0));
}

static tsm_value look_up(tsm_graph *graph, tsm_value blocks, const float levels[16]) {
    tsm_value table = tsm_literal(graph, TSM_FLOAT32, TSM_SHAPE(16), levels);
    return tsm_gather(graph, table, tsm_cast(graph, last_nibbles(graph, blocks), TSM_INT64), 0);
}

static tsm_value decode_nonlinear(tsm_graph *graph, tsm_value blocks) {
    static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
    tsm_value codes = look_up(graph, blocks, levels);
    return tsm_multiply(graph, codes, half_at(graph, blocks, 0));
}

/* The levels are doubled and the scale halved, so that every exponent gives a finite scale. */
static tsm_value decode_microscaled(tsm_graph *graph, tsm_value blocks) {
    static const float levels[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    tsm_value exponent = tsm_cast(graph, field(graph, blocks, 0, 1), TSM_INT64);
    tsm_value bits = tsm_times(graph, tsm_plus(graph, exponent, 1023 - 128), 0x1p52);
    tsm_value scale = tsm_cast(graph, tsm_bitcast(graph, bits, TSM_FLOAT64), TSM_FLOAT32);
    return tsm_multiply(graph, look_up(graph, blocks, levels), scale);
}

/* Each 16 elements have a byte: a factor for the block's scale, and one for its minimum. */
static tsm_value decode_two_bits(tsm_graph *graph, tsm_value blocks) {
    tsm_value codes = planes(graph, field(graph, blocks, 16, 64), 2, 32);
    tsm_value factors = planes(graph, field(graph, blocks, 0, 16), 4, 16), terms[2];
    for (int64_t i = 0; i < 2; i++) {
        tsm_value factor = tsm_cast(graph, field(graph, factors, 16 * i, 16), TSM_FLOAT32);
        terms[i] = tsm_repeat(
            graph, tsm_multiply(graph, factor, half_at(graph, blocks, 80 + 2 * i)), 1, 16);
    }
    codes = tsm_multiply(graph, tsm_cast(graph, codes, TSM_FLOAT32), terms[0]);
    return tsm_subtract(graph, codes, terms[1]);
}

typedef struct {
    const char *name;
    int64_t elements, bytes;
    tsm_value (*decode)(tsm_graph *graph, tsm_value blocks);
} block_format;

static const block_format formats[] = {
    {"gguf:q4_0", 32, 18, decode_linear},       {"gguf:q4_1", 32, 20, decode_linear},
    {"gguf:q5_0", 32, 22, decode_linear},       {"gguf:q5_1", 32, 24, decode_linear},
    {"gguf:q8_0", 32, 34, decode_bytes},        {"gguf:q8_1", 32, 36, decode_bytes},
    {"gguf:q2_k", 256, 84, decode_two_bits},    {"gguf:iq4_nl", 32, 18, decode_nonlinear},
    {"gguf:mxfp4", 32, 17, decode_microscaled},
};

static const block_format *find_format(tsm_graph *graph, const char *name) {
    for (int i = 0; i < TSM_COUNT_OF(formats); i++) {
        if (strcmp(name, formats[i].name) == 0) return &formats[i];
    }
    if (tsm_failed(graph)) return NULL;
    tsm_fail(graph, TSM_UNSUPPORTED, "format is \"%.100s\"; the supported ones are", name);
    for (int i = 0; i < TSM_COUNT_OF(formats); i++) {
        tsm_report_more(&graph->error, "%s %s", i ? "," : "", formats[i].name);
    }
    return NULL;
}

static void lower_dequantize_packed(tsm_graph *graph, tsm_onnx_node *node) {
    const block_format *format = find_format(graph, tsm_onnx_string(node, "format", ""));
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_integers extents = tsm_onnx_integers(node, "shape");
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "output_dtype", TSM_FLOAT32);
    int64_t count = tsm_checked_count(extents.count, extents.items);
    if (!format || !TSM_REQUIRE(graph,
                                extents.count > 0 && count >= 0 &&
                                    extents.items[extents.count - 1] % format->elements == 0,
                                "shape must end in a multiple of %" PRId64, format->elements)) {
        return;
    }
    int64_t blocks = count / format->elements;
    tsm_shape shape = tsm_shape_of(extents.count, extents.items);
    TSM_REQUIRE(graph, x->dtype == TSM_UINT8 && tsm_dtype_is(dtype, TSM_FLOAT),
                "x must be uint8, and output_dtype a floating-point type");
    if (!tsm_require_shape(graph, x, "x", TSM_SHAPE(blocks * format->bytes))) return;
    tsm_value y = format->decode(graph, tsm_reshape(graph, x, TSM_SHAPE(blocks, format->bytes)));
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, tsm_reshape(graph, y, &shape), dtype));
}

#define GROUPING "axis:i bits:i group_size:i radix:i"

const tsm_operator tsm_packing_operators[] = {
    {"DequantizePacked", 29, lower_dequantize_packed, 1, 1, 1, "format:s! output_dtype:i shape:I!"},
    {"Pack", 29, lower_pack, 1, 1, 1, GROUPING " output_type:i"},
    {"Unpack", 29, lower_unpack, 2, 2, 1, GROUPING},
    {0},
};
