/* Random operators. Element i of a node's result is a function of philox(i, key), where the key
 * belongs to that node, run and loop iteration alone. So a draw is pure: it fuses like arithmetic,
 * and does not depend on how threads share the work. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "lower/families.h"
#include "lower/formulas.h"

/* ---- Bits ---- */

typedef struct {
    tsm_value key;
    const tsm_shape *shape;
    int64_t draws;
} generator;

static tsm_value word(tsm_graph *graph, int64_t value) {
    return tsm_integer(graph, TSM_UINT64, value);
}

static tsm_value drop_bits(tsm_graph *graph, tsm_value x, int count) {
    return tsm_shift_right(graph, x, word(graph, count));
}

static tsm_value keep_bits(tsm_graph *graph, tsm_value x, int count) {
    return tsm_and(graph, x, word(graph, ((int64_t)1 << count) - 1));
}

/* Most of ONNX's seeds are floats. A whole one stands for that integer, and others for their bits.
 */
static int64_t own_seed(const tsm_onnx_node *node, bool is_float) {
    if (!is_float) return tsm_onnx_integer(node, "seed", 0);
    double seed = tsm_onnx_float(node, "seed", 0);
    if (fabs(seed) < 0x1p63 && seed == floor(seed)) return (int64_t)seed;
    int64_t bits;
    memcpy(&bits, &seed, sizeof bits);
    return bits;
}

/* A row's variant is the kind of its seed. */
enum { INTEGER_SEED, FLOAT_SEED };

static generator start(tsm_graph *graph, const tsm_onnx_node *node, const tsm_shape *shape) {
    int64_t seed = own_seed(node, tsm_onnx_variant(node) == FLOAT_SEED);
    return (generator){tsm_onnx_random_key(graph, node, tsm_onnx_has(node, "seed") ? &seed : NULL),
                       shape};
}

/* 64 fresh bits for each element. Each draw has counters of its own, above any element's number. */
static tsm_value draw_bits(tsm_graph *graph, generator *source) {
    tsm_value shaped = tsm_full(graph, TSM_BOOL, source->shape, 0); /* This checks the shape. */
    tsm_value counters = tsm_reshape(graph, tsm_iota(graph, shaped->count), shaped->shape);
    counters = tsm_plus(graph, counters, (double)(source->draws++ * TSM_MAX_COUNT));
    return tsm_philox(graph, tsm_bitcast(graph, counters, TSM_UINT64), source->key);
}

/* ---- Distributions, in float32 or float64 unless stated ---- */

static int precision_of(tsm_dtype dtype) {
    return dtype == TSM_FLOAT64 ? DBL_MANT_DIG : FLT_MANT_DIG;
}

/* Exact, for a number that fits the type. Vector units convert only signed integers of its size. */
static tsm_value to_float(tsm_graph *graph, tsm_value number, tsm_dtype dtype) {
    number = tsm_cast(graph, number, dtype == TSM_FLOAT64 ? TSM_INT64 : TSM_INT32);
    return tsm_cast(graph, number, dtype);
}

/* In [0, 1), from as many of the low bits as the type can hold. */
static tsm_value fraction(tsm_graph *graph, tsm_value bits, tsm_dtype dtype) {
    int precision = precision_of(dtype);
    tsm_value count = to_float(graph, keep_bits(graph, bits, precision), dtype);
    return tsm_times(graph, count, ldexp(1, -precision));
}

/* In (0, 1], and finer near 0, where rare events are decided. float64 uses all of the bits, and
 * float32 the high 40. */
static tsm_value fine_fraction(tsm_graph *graph, tsm_value bits, tsm_dtype dtype) {
    int precision = precision_of(dtype), unused = dtype == TSM_FLOAT64 ? 0 : precision;
    int extra = 64 - unused - precision;
    tsm_value rest = keep_bits(graph, drop_bits(graph, bits, unused), extra);
    rest = tsm_times(graph, tsm_plus(graph, to_float(graph, rest, dtype), 0.5), ldexp(1, -extra));
    tsm_value count = to_float(graph, drop_bits(graph, bits, 64 - precision), dtype);
    return tsm_times(graph, tsm_add(graph, count, rest), ldexp(1, -precision));
}

/* Box and Muller's transform, for `mean` and `deviation` of any float type. The radius reaches 7.5
 * in float32, and 9.5 in float64. */
static tsm_value draw_normal(tsm_graph *graph, generator source, tsm_value mean,
                             tsm_value deviation) {
    tsm_dtype dtype = tsm_working_dtype(mean->dtype);
    tsm_value bits = draw_bits(graph, &source);
    tsm_value exponent = tsm_log(graph, fine_fraction(graph, bits, dtype));
    tsm_value radius = tsm_sqrt(graph, tsm_times(graph, exponent, -2));
    if (dtype == TSM_FLOAT64) bits = draw_bits(graph, &source);
    tsm_value angle = tsm_times(graph, fraction(graph, bits, dtype), 2 * M_PI);
    tsm_value y = tsm_multiply(graph, radius, tsm_cos(graph, angle));
    y = tsm_multiply(graph, y, tsm_widen(graph, deviation));
    return tsm_add(graph, y, tsm_widen(graph, mean));
}

/* In [low, high), of any float type. Working on halves keeps the widest range finite. What rounds
 * up to `high` goes to `low`, which is short of just as much for having nothing below it. */
static tsm_value draw_real(tsm_graph *graph, generator source, tsm_value low, tsm_value high) {
    tsm_value first = tsm_times(graph, tsm_widen(graph, low), 0.5);
    tsm_value span = tsm_subtract(graph, tsm_times(graph, tsm_widen(graph, high), 0.5), first);
    tsm_value share = fraction(graph, draw_bits(graph, &source), span->dtype);
    tsm_value y = tsm_add(graph, first, tsm_multiply(graph, share, span));
    y = tsm_cast(graph, tsm_times(graph, y, 2), low->dtype);
    return tsm_select(graph, tsm_equal(graph, y, high), low, y);
}

/* (a * b + carry) >> 32, where `b` and `carry` are below 2^32. */
static tsm_value multiply_by_half(tsm_graph *graph, tsm_value a, tsm_value b, tsm_value carry) {
    tsm_value lower = tsm_add(graph, tsm_multiply(graph, keep_bits(graph, a, 32), b), carry);
    tsm_value upper = tsm_multiply(graph, drop_bits(graph, a, 32), b);
    return tsm_add(graph, upper, drop_bits(graph, lower, 32));
}

/* The high 64 bits of a * b. */
static tsm_value multiply_high(tsm_graph *graph, tsm_value a, tsm_value b) {
    tsm_value lower = multiply_by_half(graph, a, keep_bits(graph, b, 32), word(graph, 0));
    tsm_value carry = keep_bits(graph, lower, 32);
    tsm_value upper = multiply_by_half(graph, a, drop_bits(graph, b, 32), carry);
    return tsm_add(graph, upper, drop_bits(graph, lower, 32));
}

/* In [low, high), of any integer type; `low` if that is empty. It is the range times a random
 * fraction of 128 bits, so no value's chance is off by more than one part in 2^64. */
static tsm_value draw_integer(tsm_graph *graph, generator source, tsm_value low, tsm_value high) {
    tsm_value first = tsm_cast(graph, low, TSM_UINT64);
    tsm_value end = tsm_cast(graph, tsm_maximum(graph, low, high), TSM_UINT64);
    tsm_value range = tsm_subtract(graph, end, first), bits = draw_bits(graph, &source);
    tsm_value rest = multiply_high(graph, draw_bits(graph, &source), range);
    tsm_value sum = tsm_add(graph, tsm_multiply(graph, bits, range), rest);
    tsm_value carry = tsm_cast(graph, tsm_less(graph, sum, rest), TSM_UINT64);
    tsm_value offset = tsm_add(graph, multiply_high(graph, bits, range), carry);
    return tsm_cast(graph, tsm_add(graph, first, offset), low->dtype);
}

/* True with the probability `chance`. */
static tsm_value draw_event(tsm_graph *graph, generator source, tsm_value chance) {
    tsm_value level = fine_fraction(graph, draw_bits(graph, &source), chance->dtype);
    return tsm_less_equal(graph, level, chance);
}

/* ---- ONNX's operators ---- */

/* Zeros of the result's type and shape, which the attributes give or else the input has. */
static tsm_value result_model(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_value like = tsm_onnx_optional_input(node, 0);
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "dtype", like ? like->dtype : TSM_FLOAT32);
    tsm_shape shape = like ? *like->shape : tsm_onnx_shape(graph, node, "shape", 0);
    if (!tsm_dtype_is(dtype, TSM_FLOAT)) {
        return TSM_INVALID(graph, "the result would be %s; dtype must name a float type",
                           tsm_dtype_name(dtype));
    }
    return tsm_full(graph, dtype, &shape, 0);
}

static void lower_random_normal(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value model = result_model(graph, node);
    tsm_dtype dtype = tsm_working_dtype(model->dtype);
    tsm_value mean = tsm_scalar(graph, dtype, tsm_onnx_float(node, "mean", 0));
    tsm_value deviation = tsm_scalar(graph, dtype, tsm_onnx_float(node, "scale", 1));
    tsm_value y = draw_normal(graph, start(graph, node, model->shape), mean, deviation);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, y, model->dtype));
}

static void lower_random_uniform(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value model = result_model(graph, node);
    tsm_value low = tsm_like(graph, model, tsm_onnx_float(node, "low", 0));
    tsm_value high = tsm_like(graph, model, tsm_onnx_float(node, "high", 1));
    tsm_value y = draw_real(graph, start(graph, node, model->shape), low, high);
    tsm_onnx_set_output(graph, node, 0, y);
}

static void lower_bernoulli(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "dtype", tsm_onnx_input(graph, node, 0)->dtype);
    tsm_value chance = tsm_onnx_float_input(graph, node, 0);
    tsm_value y = draw_event(graph, start(graph, node, chance->shape), chance);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, y, dtype));
}

/* A sample's class is the number of running totals below a level drawn in (0, the last total]. */
static void lower_multinomial(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_cast(graph, tsm_onnx_float_input(graph, node, 0), TSM_FLOAT64);
    tsm_dtype dtype = tsm_onnx_dtype(graph, node, "dtype", TSM_INT32);
    int64_t samples = tsm_onnx_bounded(graph, node, "sample_size", 1, 0, TSM_MAX_COUNT);
    if (!tsm_require_rank(graph, x, "input", 2, 2) ||
        !TSM_REQUIRE(graph, tsm_extent(x, 1) > 0, "there are no classes to choose from") ||
        !TSM_REQUIRE(graph, dtype == TSM_INT32 || dtype == TSM_INT64,
                     "dtype is %s, but it must be int32 or int64", tsm_dtype_name(dtype))) {
        return;
    }
    tsm_value totals = tsm_scan(graph, TSM_OP_ADD, tsm_softmax(graph, x, tsm_axis_bit(1)), 1);
    totals = tsm_unsqueeze(graph, totals, tsm_axis_bit(1));
    generator source = start(graph, node, TSM_SHAPE(tsm_extent(x, 0), samples, 1));
    tsm_value levels = fine_fraction(graph, draw_bits(graph, &source), TSM_FLOAT64);
    levels =
        tsm_multiply(graph, levels, tsm_slice_axis(graph, totals, 2, tsm_extent(x, 1) - 1, 1, 1));
    tsm_value passed = tsm_cast(graph, tsm_less(graph, totals, levels), dtype);
    tsm_value y = tsm_sum(graph, passed, tsm_axis_bit(2));
    tsm_onnx_set_output(graph, node, 0, tsm_squeeze(graph, y, tsm_axis_bit(2)));
}

/* The share of elements to drop, in `dtype`: 0 unless the node is in training mode. */
static tsm_value drop_ratio(tsm_graph *graph, const tsm_onnx_node *node, tsm_dtype dtype) {
    bool trains = tsm_onnx_opset(node) < 7 && !tsm_onnx_flag(node, "is_test", false);
    tsm_value training = tsm_onnx_scalar_input(graph, node, 2);
    if (!training)
        return tsm_scalar(graph, dtype, trains ? tsm_onnx_float(node, "ratio", 0.5F) : 0);
    tsm_value ratio = tsm_onnx_scalar_input(graph, node, 1), none = tsm_scalar(graph, dtype, 0);
    double known;
    if (tsm_is_uniform(training, &known) && known == 0) return none;
    ratio = ratio ? tsm_cast(graph, ratio, dtype) : tsm_scalar(graph, dtype, 0.5);
    return tsm_select(graph, training, ratio, none);
}

/* Whether to train may be left to run time, as a ratio of 0 changes nothing. */
static void lower_dropout(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0), y = x;
    tsm_value ratio = drop_ratio(graph, node, x->dtype == TSM_FLOAT64 ? TSM_FLOAT64 : TSM_FLOAT32);
    tsm_value kept = tsm_full(graph, TSM_BOOL, x->shape, 1);
    double known = 0;
    bool is_known = tsm_is_uniform(ratio, &known);
    if (!TSM_REQUIRE(graph, known >= 0 && known < 1, "ratio is %g, but it must be in [0, 1)",
                     known))
        return;
    if (!is_known || known > 0) {
        tsm_value scale = tsm_reciprocal(graph, tsm_plus(graph, tsm_negate(graph, ratio), 1));
        tsm_value dropped = draw_event(graph, start(graph, node, x->shape), ratio);
        y = tsm_multiply(graph, tsm_onnx_float_input(graph, node, 0), scale);
        y = tsm_fill_where(graph, dropped, y, 0);
        kept = tsm_not(graph, dropped);
    }
    tsm_onnx_set_rounded(graph, node, 0, y);
    tsm_dtype mask_dtype = tsm_onnx_opset(node) < 10 ? x->dtype : TSM_BOOL;
    tsm_onnx_set_output(graph, node, 1, tsm_cast(graph, kept, mask_dtype));
}

/* ---- Our own: a shape, and two parameters that have the result's type and broadcast to it ---- */

static tsm_value parameter(tsm_graph *graph, const tsm_onnx_node *node, int index, unsigned classes,
                           const tsm_shape *shape) {
    tsm_value x = tsm_onnx_typed_input(graph, node, index, classes);
    tsm_dtype dtype = tsm_onnx_input(graph, node, 1)->dtype;
    if (x->dtype != dtype) {
        return TSM_INVALID(graph, "the two parameters must have the same type");
    }
    tsm_broadcast(graph, x, shape); /* Only to check: a scalar should be worked on as one. */
    return x;
}

static void lower_normal(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_shape shape = tsm_onnx_shape(graph, node, "shape", 0);
    tsm_value mean = parameter(graph, node, 1, TSM_FLOAT, &shape);
    tsm_value deviation = parameter(graph, node, 2, TSM_FLOAT, &shape);
    tsm_value y = draw_normal(graph, start(graph, node, &shape), mean, deviation);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, y, mean->dtype));
}

static void lower_uniform(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_shape shape = tsm_onnx_shape(graph, node, "shape", 0);
    tsm_value low = parameter(graph, node, 1, TSM_NUMBER, &shape);
    tsm_value high = parameter(graph, node, 2, TSM_NUMBER, &shape);
    generator source = start(graph, node, &shape);
    bool is_real = tsm_dtype_is(low->dtype, TSM_FLOAT);
    tsm_onnx_set_output(graph, node, 0,
                        (is_real ? draw_real : draw_integer)(graph, source, low, high));
}

#define NORMAL "dtype:i mean:f scale:f seed:f"
#define UNIFORM "dtype:i high:f low:f seed:f"

const tsm_operator tsm_random_operators[] = {
    {"Bernoulli", 15, lower_bernoulli, 1, 1, 1, "dtype:i seed:f", FLOAT_SEED},
    {"Dropout", 6, lower_dropout, 1, 1, 2, "is_test:i ratio:f"},
    {"Dropout", 7, lower_dropout, 1, 1, 2, "ratio:f"},
    {"Dropout", 12, lower_dropout, 1, 3, 2, "seed:i"},
    {"Multinomial", 7, lower_multinomial, 1, 1, 1, "dtype:i sample_size:i seed:f", FLOAT_SEED},
    {"RandomNormal", 1, lower_random_normal, 0, 0, 1, NORMAL " shape:I!", FLOAT_SEED},
    {"RandomNormalLike", 1, lower_random_normal, 1, 1, 1, NORMAL, FLOAT_SEED},
    {"RandomUniform", 1, lower_random_uniform, 0, 0, 1, UNIFORM " shape:I!", FLOAT_SEED},
    {"RandomUniformLike", 1, lower_random_uniform, 1, 1, 1, UNIFORM, FLOAT_SEED},
    {"ai.tensmith:Normal", 1, lower_normal, 3, 3, 1, "seed:i"},
    {"ai.tensmith:Uniform", 1, lower_uniform, 3, 3, 1, "seed:i"},
    {0},
};
