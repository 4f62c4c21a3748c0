/* The elementwise primitives, as primitive.h states them. Floats are computed in float64, which is
 * wide enough that rounding a sum, product, quotient or square root to float32 afterwards gives the
 * correctly rounded result. Integers are computed modulo 2^64 and wrap as they are stored. */
#include "graph/evaluate_element.h"

#include <assert.h>
#include <math.h>

void tsm_store_element(tsm_dtype dtype, void *array, int64_t index, tsm_element x) {
    if (dtype == TSM_INT64) {
        ((int64_t *)array)[index] = x.integer;
    } else if (tsm_dtype_is(dtype, TSM_FLOAT)) {
        tsm_store_float(dtype, array, index, dtype == TSM_FLOAT64 ? x.real : (float)x.real);
    } else {
        tsm_store_integer(dtype, array, index, x.integer);
    }
}

static int width_of(tsm_dtype dtype) { return 8 * (int)tsm_dtype_size(dtype); }

/* Each branch keeps exp() from overflowing, so that tiny results are not lost. */
static double logistic(double x) { return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)); }

static double float_unary(tsm_primitive primitive, double x) {
    switch (primitive) {
    case TSM_OP_NEGATE: return -x;
    case TSM_OP_ABS: return fabs(x);
    case TSM_OP_FLOOR: return floor(x);
    case TSM_OP_CEIL: return ceil(x);
    case TSM_OP_ROUND: return nearbyint(x);
    case TSM_OP_SQRT: return sqrt(x);
    case TSM_OP_EXP: return exp(x);
    case TSM_OP_EXPM1: return expm1(x);
    case TSM_OP_LOG: return log(x);
    case TSM_OP_LOG1P: return log1p(x);
    case TSM_OP_LOGISTIC: return logistic(x);
    case TSM_OP_TANH: return tanh(x);
    case TSM_OP_ERF: return erf(x);
    case TSM_OP_SIN: return sin(x);
    default: assert(primitive == TSM_OP_COS); return cos(x);
    }
}

static uint64_t integer_unary(tsm_primitive primitive, tsm_dtype dtype, uint64_t x) {
    switch (primitive) {
    case TSM_OP_NEGATE: return -x;
    case TSM_OP_ABS: return tsm_dtype_is(dtype, TSM_SIGNED) && (int64_t)x < 0 ? -x : x;
    case TSM_OP_NOT: return dtype == TSM_BOOL ? !x : ~x;
    default:
        assert(primitive == TSM_OP_POPCOUNT);
        return (uint64_t)__builtin_popcountll(x << (64 - width_of(dtype)));
    }
}

static double float_binary(tsm_primitive primitive, double a, double b) {
    switch (primitive) {
    case TSM_OP_ADD: return a + b;
    case TSM_OP_SUBTRACT: return a - b;
    case TSM_OP_MULTIPLY: return a * b;
    case TSM_OP_DIVIDE: return a / b;
    case TSM_OP_REMAINDER: return fmod(a, b);
    case TSM_OP_POWER: return pow(a, b);
    case TSM_OP_ATAN2: return atan2(a, b);
    case TSM_OP_MAXIMUM: return isnan(a) || a > b ? a : b;
    default: assert(primitive == TSM_OP_MINIMUM); return isnan(a) || a < b ? a : b;
    }
}

/* Narrower unsigned types are never negative as int64, so only uint64 needs its own order. */
static bool is_negative(tsm_dtype dtype, uint64_t x) {
    return dtype != TSM_UINT64 && (int64_t)x < 0;
}

static bool integer_less(tsm_dtype dtype, uint64_t a, uint64_t b) {
    return dtype == TSM_UINT64 ? a < b : (int64_t)a < (int64_t)b;
}

static uint64_t integer_divide(tsm_dtype dtype, uint64_t a, uint64_t b) {
    if (b == 0) return 0;
    uint64_t quotient = (is_negative(dtype, a) ? -a : a) / (is_negative(dtype, b) ? -b : b);
    return is_negative(dtype, a) == is_negative(dtype, b) ? quotient : -quotient;
}

static uint64_t integer_power(tsm_dtype dtype, uint64_t base, uint64_t exponent) {
    if (is_negative(dtype, exponent) && base != 1 && base != UINT64_MAX) return 0;
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base) {
        if (exponent & 1) power *= base;
    }
    return power;
}

static uint64_t shift_right(tsm_dtype dtype, uint64_t x, uint64_t count) {
    uint64_t sign = is_negative(dtype, x) ? UINT64_MAX : 0;
    return count < (uint64_t)width_of(dtype) ? ((x ^ sign) >> count) ^ sign : sign;
}

static uint64_t philox(uint64_t counter, uint64_t key) {
    static const uint32_t multipliers[] = {0xD2511F53, 0xCD9E8D57};
    static const uint32_t key_steps[] = {0x9E3779B9, 0xBB67AE85};
    uint64_t pairs[] = {counter, 0};
    for (uint32_t round = 0; round < 10; round++) {
        const uint64_t old[] = {pairs[0], pairs[1]};
        for (int i = 0; i < 2; i++) {
            uint64_t product = (old[1 - i] & UINT32_MAX) * multipliers[1 - i];
            uint32_t round_key = (uint32_t)(key >> 32 * i) + round * key_steps[i];
            pairs[i] = product << 32 | ((product ^ old[i]) >> 32 ^ round_key);
        }
    }
    return pairs[0];
}

static uint64_t integer_binary(tsm_primitive primitive, tsm_dtype dtype, uint64_t a, uint64_t b) {
    switch (primitive) {
    case TSM_OP_ADD: return a + b;
    case TSM_OP_SUBTRACT: return a - b;
    case TSM_OP_MULTIPLY: return a * b;
    case TSM_OP_DIVIDE: return integer_divide(dtype, a, b);
    case TSM_OP_REMAINDER: return b == 0 ? 0 : a - integer_divide(dtype, a, b) * b;
    case TSM_OP_POWER: return integer_power(dtype, a, b);
    case TSM_OP_MAXIMUM: return integer_less(dtype, a, b) ? b : a;
    case TSM_OP_MINIMUM: return integer_less(dtype, a, b) ? a : b;
    case TSM_OP_AND: return a & b;
    case TSM_OP_OR: return a | b;
    case TSM_OP_XOR: return a ^ b;
    case TSM_OP_PHILOX: return philox(a, b);
    case TSM_OP_SHIFT_LEFT: return b < (uint64_t)width_of(dtype) ? a << b : 0;
    default: assert(primitive == TSM_OP_SHIFT_RIGHT); return shift_right(dtype, a, b);
    }
}

tsm_element tsm_combine_elements(tsm_primitive primitive, tsm_dtype dtype, tsm_element a,
                                 tsm_element b) {
    if (tsm_dtype_is(dtype, TSM_FLOAT)) {
        return (tsm_element){.real = float_binary(primitive, a.real, b.real)};
    }
    uint64_t bits = integer_binary(primitive, dtype, (uint64_t)a.integer, (uint64_t)b.integer);
    return (tsm_element){.integer = (int64_t)bits};
}

static bool compare(tsm_primitive predicate, tsm_dtype dtype, tsm_element a, tsm_element b) {
    bool is_float = tsm_dtype_is(dtype, TSM_FLOAT);
    bool equal = is_float ? a.real == b.real : a.integer == b.integer;
    bool less =
        is_float ? a.real < b.real : integer_less(dtype, (uint64_t)a.integer, (uint64_t)b.integer);
    return (equal && predicate != TSM_OP_LESS) || (less && predicate != TSM_OP_EQUAL);
}

void tsm_evaluate_unary(tsm_value node, const void *x, void *result) {
    tsm_dtype dtype = node->dtype;
    for (int64_t i = 0; i < node->count; i++) {
        tsm_element element = tsm_load_element(dtype, x, i);
        if (tsm_dtype_is(dtype, TSM_FLOAT)) {
            element.real = float_unary(node->primitive, element.real);
        } else {
            element.integer =
                (int64_t)integer_unary(node->primitive, dtype, (uint64_t)element.integer);
        }
        tsm_store_element(dtype, result, i, element);
    }
}

void tsm_evaluate_binary(tsm_value node, const void *a, const void *b, void *result) {
    tsm_dtype dtype = node->operands[0]->dtype;
    for (int64_t i = 0; i < node->count; i++) {
        tsm_element x = tsm_load_element(dtype, a, i), y = tsm_load_element(dtype, b, i);
        if (tsm_is(node, TSM_PREDICATE)) {
            ((uint8_t *)result)[i] = compare(node->primitive, dtype, x, y);
        } else {
            tsm_store_element(dtype, result, i, tsm_combine_elements(node->primitive, dtype, x, y));
        }
    }
}

/* A float64 that rounds to `to` as the integer itself would. On the way to a narrower float, the
 * bits that float64 cannot hold are gathered into its last one, so that nothing is rounded twice.
 */
static double integer_to_float(tsm_dtype from, tsm_dtype to, uint64_t x) {
    const uint64_t lost = 0x7FF;
    uint64_t magnitude = is_negative(from, x) ? -x : x;
    if (to != TSM_FLOAT64 && magnitude >> 53 && (magnitude & lost)) {
        magnitude = (magnitude & ~lost) | (lost + 1);
    }
    return is_negative(from, x) ? -(double)magnitude : (double)magnitude;
}

void tsm_evaluate_cast(tsm_value node, const void *x, void *result) {
    tsm_dtype from = node->operands[0]->dtype, to = node->dtype;
    for (int64_t i = 0; i < node->count; i++) {
        tsm_element element = tsm_load_element(from, x, i);
        if (tsm_dtype_is(from, TSM_FLOAT)) {
            tsm_store_float(to, result, i, element.real);
        } else if (tsm_dtype_is(to, TSM_FLOAT)) {
            tsm_store_float(to, result, i, integer_to_float(from, to, (uint64_t)element.integer));
        } else {
            tsm_store_element(to, result, i, element);
        }
    }
}
