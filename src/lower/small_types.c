/* A small float is decoded by a table. It is encoded from float32 or float64, whichever holds the
 * source exactly, so that it is rounded only once. */
#include "lower/small_types.h"

#include <math.h>

/* Codes below the sign bit grow with the magnitude, up to that of the largest finite number. */
typedef struct {
    int fraction_bits, bias, largest;
    int overflow, nan; /* The codes for these. A format that has neither makes do. */
} float_format;

enum { UNSIGNED_NAN = 0x80 }; /* The code that -0 would have had. */

static const float_format formats[] = {
    [TSM_FLOAT8_E4M3FN] = {3, 7, 0x7E, 0x7F, 0x7F},
    [TSM_FLOAT8_E4M3FNUZ] = {3, 8, 0x7F, UNSIGNED_NAN, UNSIGNED_NAN},
    [TSM_FLOAT8_E5M2] = {2, 15, 0x7B, 0x7C, 0x7E},
    [TSM_FLOAT8_E5M2FNUZ] = {2, 16, 0x7F, UNSIGNED_NAN, UNSIGNED_NAN},
    [TSM_FLOAT8_E8M0FNU] = {0, 127, 0xFE, 0xFF, 0xFF}, /* It has no sign, and no subnormals. */
    [TSM_FLOAT6_E2M3FN] = {3, 1, 0x1F, 0x1F, 0},
    [TSM_FLOAT6_E3M2FN] = {2, 3, 0x1F, 0x1F, 0},
    [TSM_FLOAT4_E2M1FN] = {1, 1, 0x07, 0x07, 0},
};

static bool is_signed_integer(tsm_dtype dtype) { return dtype == TSM_INT4 || dtype == TSM_INT2; }

static tsm_value low_bits(tsm_graph *graph, tsm_value x, int bits) {
    return bits == 8 ? x : tsm_and(graph, x, tsm_like(graph, x, (1 << bits) - 1));
}

/* ---- Decoding ---- */

static double value_of(tsm_dtype dtype, int code) {
    const float_format *format = &formats[dtype];
    if (dtype == TSM_FLOAT8_E8M0FNU)
        return code == format->nan ? NAN : ldexp(1, code - format->bias);
    int sign = 1 << (tsm_dtype_bits(dtype) - 1), magnitude = code & (sign - 1);
    int exponent = (int)tsm_max(magnitude >> format->fraction_bits, 1);
    int significand = magnitude - ((exponent - 1) << format->fraction_bits);
    double value = ldexp(significand, exponent - format->bias - format->fraction_bits);
    if (code == UNSIGNED_NAN && format->nan == UNSIGNED_NAN) return NAN;
    if (magnitude > format->largest) {
        value = magnitude == format->overflow && magnitude != format->nan ? INFINITY : NAN;
    }
    return code & sign ? -value : value;
}

static tsm_value decode_float(tsm_graph *graph, tsm_value x) {
    int bits = tsm_dtype_bits(x->dtype);
    uint16_t values[UINT8_MAX + 1];
    for (int code = 0; code < 1 << bits; code++) {
        tsm_store_float(TSM_BFLOAT16, values, code, value_of(x->dtype, code));
    }
    tsm_value table = tsm_literal(graph, TSM_BFLOAT16, TSM_SHAPE(1 << bits), values);
    tsm_value codes = low_bits(graph, tsm_bitcast(graph, x, TSM_UINT8), bits);
    tsm_value y = tsm_gather(graph, table, tsm_cast(graph, codes, TSM_INT64), 0);
    return tsm_without_gradient(graph, y, x);
}

tsm_value tsm_decode(tsm_graph *graph, tsm_value x) {
    if (tsm_dtype_is(x->dtype, TSM_SMALL_FLOAT)) return decode_float(graph, x);
    if (!tsm_dtype_is(x->dtype, TSM_SMALL_INTEGER)) return x;
    int bits = tsm_dtype_bits(x->dtype);
    if (!is_signed_integer(x->dtype))
        return low_bits(graph, tsm_bitcast(graph, x, TSM_UINT8), bits);
    tsm_value spare = tsm_integer(graph, TSM_INT8, 8 - bits);
    x = tsm_bitcast(graph, x, TSM_INT8);
    return tsm_shift_right(graph, tsm_shift_left(graph, x, spare), spare);
}

/* ---- Encoding ---- */

/* A float32 or float64, with its bits as a signed integer. */
typedef struct {
    tsm_value value, bits;
    int fraction_bits, bias;
} wide_float;

static wide_float take_apart(tsm_graph *graph, tsm_value x) {
    if (x->dtype == TSM_FLOAT64) return (wide_float){x, tsm_bitcast(graph, x, TSM_INT64), 52, 1023};
    return (wide_float){x, tsm_bitcast(graph, x, TSM_INT32), 23, 127};
}

static tsm_value shift_down(tsm_graph *graph, tsm_value x, int places) {
    return tsm_shift_right(graph, x, tsm_like(graph, x, places));
}

/* Counts the format's numbers from zero to the one nearest to `magnitude`, as if they never ended.
 */
static tsm_value count_steps(tsm_graph *graph, tsm_value magnitude, const float_format *format) {
    int least_exponent = 1 - format->bias;
    tsm_value least = tsm_like(graph, magnitude, ldexp(1, least_exponent));
    wide_float normal = take_apart(graph, tsm_maximum(graph, magnitude, least));
    tsm_value exponent = shift_down(graph, normal.bits, normal.fraction_bits);
    tsm_value power = tsm_times(graph, exponent, ldexp(1, normal.fraction_bits));
    tsm_value ratio = tsm_divide(graph, magnitude, tsm_bitcast(graph, power, magnitude->dtype));
    tsm_value within = tsm_round(graph, tsm_times(graph, ratio, 1 << format->fraction_bits));
    tsm_value octaves = tsm_plus(graph, exponent, -normal.bias - least_exponent);
    tsm_value before = tsm_times(graph, octaves, 1 << format->fraction_bits);
    return tsm_add(graph, before, tsm_cast(graph, within, exponent->dtype));
}

static tsm_value encode_float(tsm_graph *graph, tsm_value x, tsm_dtype dtype,
                              tsm_rounding rounding) {
    const float_format *format = &formats[dtype];
    wide_float wide = take_apart(graph, tsm_as_real(graph, x));
    tsm_value magnitude = tsm_abs(graph, wide.value);
    tsm_value beyond = tsm_like(graph, magnitude, 2 * value_of(dtype, format->largest));
    tsm_value code = count_steps(graph, tsm_minimum(graph, magnitude, beyond), format);
    tsm_value overflows = tsm_is_above(graph, code, format->largest);
    code = tsm_fill_where(graph, overflows, code,
                          rounding.saturates ? format->largest : format->overflow);
    tsm_value is_nan = tsm_is_nan(graph, magnitude),
              is_negative = tsm_is_below(graph, wide.bits, 0);
    if (format->nan == UNSIGNED_NAN) {
        is_negative = tsm_and(graph, is_negative, tsm_is_above(graph, code, 0));
        if (rounding.infinity_is_nan) {
            is_nan = tsm_or(graph, is_nan, tsm_is_exactly(graph, magnitude, INFINITY));
        }
    }
    code = tsm_cast(graph, tsm_fill_where(graph, is_nan, code, format->nan), TSM_UINT8);
    tsm_value sign = tsm_cast(graph, is_negative, TSM_UINT8);
    return tsm_or(graph, code, tsm_times(graph, sign, 1 << (tsm_dtype_bits(dtype) - 1)));
}

/* Adding to the fraction rounds, by carrying into the exponent. The sign is ignored. */
static tsm_value encode_exponent(tsm_graph *graph, tsm_value x, tsm_rounding rounding) {
    const float_format *format = &formats[TSM_FLOAT8_E8M0FNU];
    tsm_value magnitude = tsm_abs(graph, tsm_cast(graph, x, TSM_FLOAT64));
    double least = ldexp(1, -format->bias), most = ldexp(1, format->bias);
    wide_float wide = take_apart(graph, tsm_clip(graph, magnitude, least, most));
    double one = ldexp(1, wide.fraction_bits);
    const double carries[] = {[TSM_ROUND_UP] = one - 1, [TSM_ROUND_NEAREST] = one / 2};
    tsm_value code = tsm_plus(graph, wide.bits, carries[rounding.exponent]);
    code = tsm_plus(graph, shift_down(graph, code, wide.fraction_bits), format->bias - wide.bias);
    tsm_value is_held = tsm_equal(graph, wide.value, rounding.saturates ? wide.value : magnitude);
    code = tsm_select(graph, is_held, code, tsm_like(graph, code, format->nan));
    return tsm_cast(graph, code, TSM_UINT8);
}

static tsm_value clip_to(tsm_graph *graph, tsm_value x, tsm_dtype dtype) {
    int levels = 1 << tsm_dtype_bits(dtype), lowest = is_signed_integer(dtype) ? -levels / 2 : 0;
    return tsm_clip(graph, x, lowest, lowest + levels - 1);
}

static tsm_value encode_integer(tsm_graph *graph, tsm_value x, tsm_dtype dtype) {
    if (tsm_dtype_is(x->dtype, TSM_FLOAT)) {
        x = tsm_cast(graph, x, TSM_INT8);
        tsm_value fits = tsm_equal(graph, x, clip_to(graph, x, dtype));
        x = tsm_select(graph, fits, x, tsm_like(graph, x, 0));
    }
    return low_bits(graph, tsm_cast(graph, x, TSM_UINT8), tsm_dtype_bits(dtype));
}

tsm_rounding tsm_onnx_rounding(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_rounding rounding = {.saturates = tsm_onnx_flag(node, "saturate", true)};
    rounding.exponent = tsm_onnx_choice(graph, node, "round_mode", "up, down, nearest");
    return rounding;
}

tsm_value tsm_convert(tsm_graph *graph, tsm_value x, tsm_dtype dtype, tsm_rounding rounding) {
    if (x->dtype == dtype) return x;
    x = tsm_decode(graph, x);
    if (!tsm_dtype_is(dtype, TSM_SMALL)) return tsm_cast(graph, x, dtype);
    tsm_value codes = tsm_dtype_is(dtype, TSM_SMALL_INTEGER) ? encode_integer(graph, x, dtype)
                      : dtype == TSM_FLOAT8_E8M0FNU          ? encode_exponent(graph, x, rounding)
                                                    : encode_float(graph, x, dtype, rounding);
    return tsm_bitcast(graph, codes, dtype);
}

tsm_value tsm_saturate_small(tsm_graph *graph, tsm_value x, tsm_dtype dtype) {
    x = clip_to(graph, tsm_cast(graph, x, TSM_INT8), dtype);
    return tsm_bitcast(graph, encode_integer(graph, x, dtype), dtype);
}
