#include "base/dtype.h"

#include <math.h>
#include <string.h>

typedef struct {
    const char *name;
    uint16_t size, class;
    uint16_t spare_bits; /* Of its byte. */
} dtype_info;

#define AS_INFO(id, name, short_name, storage, class) [TSM_##id] = {#name, sizeof(storage), class},
static const dtype_info dtypes[] = {
    [TSM_STRING] = {"string", sizeof(const char *), TSM_TEXT},
    [TSM_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1, TSM_SMALL_FLOAT, 0},
    [TSM_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 1, TSM_SMALL_FLOAT, 0},
    [TSM_FLOAT8_E5M2] = {"float8_e5m2", 1, TSM_SMALL_FLOAT, 0},
    [TSM_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 1, TSM_SMALL_FLOAT, 0},
    [TSM_UINT4] = {"uint4", 1, TSM_SMALL_INTEGER, 4},
    [TSM_INT4] = {"int4", 1, TSM_SMALL_INTEGER, 4},
    [TSM_FLOAT4_E2M1FN] = {"float4_e2m1fn", 1, TSM_SMALL_FLOAT, 4},
    [TSM_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 1, TSM_SMALL_FLOAT, 0},
    [TSM_UINT2] = {"uint2", 1, TSM_SMALL_INTEGER, 6},
    [TSM_INT2] = {"int2", 1, TSM_SMALL_INTEGER, 6},
    [TSM_FLOAT6_E2M3FN] = {"float6_e2m3fn", 1, TSM_SMALL_FLOAT, 2},
    [TSM_FLOAT6_E3M2FN] = {"float6_e3m2fn", 1, TSM_SMALL_FLOAT, 2},
    TSM_DTYPES(AS_INFO)
        /* The rest of ONNX's types have names, so that an error can say what it found. */
        [0] = {"undefined", 0, 0},
    [14] = {"complex64", 0, 0},
    [15] = {"complex128", 0, 0},
};

static dtype_info info(tsm_dtype dtype) {
    return (unsigned)dtype < TSM_COUNT_OF(dtypes) ? dtypes[dtype] : (dtype_info){"unknown", 0, 0};
}

const char *tsm_dtype_name(tsm_dtype dtype) { return info(dtype).name; }
size_t tsm_dtype_size(tsm_dtype dtype) { return info(dtype).size; }
bool tsm_dtype_is(tsm_dtype dtype, unsigned classes) { return (info(dtype).class & classes) != 0; }

int tsm_dtype_bits(tsm_dtype dtype) { return 8 * info(dtype).size - info(dtype).spare_bits; }

/* Both take bits in at the top of a queue, and let them out at the bottom. */
void tsm_pack_elements(tsm_dtype dtype, void *to, const void *from, size_t count) {
    if (!tsm_is_packed(dtype)) {
        if (count) memmove(to, from, count * info(dtype).size);
        return;
    }
    unsigned bits = (unsigned)tsm_dtype_bits(dtype), queue = 0, queued = 0;
    uint8_t *next = to;
    for (size_t i = 0; i < count; i++) {
        queue |= (((const uint8_t *)from)[i] & ((1U << bits) - 1)) << queued;
        for (queued += bits; queued >= 8; queued -= 8, queue >>= 8) *next++ = (uint8_t)queue;
    }
    if (queued) *next = (uint8_t)queue;
}

void tsm_unpack_elements(tsm_dtype dtype, void *to, const void *from, size_t count) {
    if (!tsm_is_packed(dtype)) {
        if (count) memcpy(to, from, count * info(dtype).size);
        return;
    }
    unsigned bits = (unsigned)tsm_dtype_bits(dtype), queue = 0, queued = 0;
    const uint8_t *next = from;
    for (size_t i = 0; i < count; i++, queued -= bits, queue >>= bits) {
        for (; queued < bits; queued += 8) queue |= (unsigned)*next++ << queued;
        ((uint8_t *)to)[i] = (uint8_t)(queue & ((1U << bits) - 1));
    }
}

/* Both 16-bit floats are IEEE formats, which differ in how many bits the fraction has. */
static int fraction_bits(tsm_dtype dtype) { return dtype == TSM_FLOAT16 ? 10 : 7; }

static double widen_half(uint16_t bits, int fraction_width) {
    int all_ones = (1 << (15 - fraction_width)) - 1, bias = all_ones / 2;
    int exponent = bits >> fraction_width & all_ones, fraction = bits & ((1 << fraction_width) - 1);
    double magnitude = fraction ? NAN : INFINITY;
    if (exponent == 0) {
        magnitude = ldexp(fraction, 1 - bias - fraction_width);
    } else if (exponent < all_ones) {
        magnitude = ldexp(fraction + (1 << fraction_width), exponent - bias - fraction_width);
    }
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint16_t narrow_half(double value, int fraction_width) {
    int all_ones = (1 << (15 - fraction_width)) - 1, bias = all_ones / 2;
    int64_t sign = signbit(value) ? 0x8000 : 0, infinity = all_ones << fraction_width;
    if (isnan(value)) return (uint16_t)(sign | infinity | 1 << (fraction_width - 1));
    if (isinf(value)) return (uint16_t)(sign | infinity);
    int exponent = value == 0 ? 1 - bias : (int)tsm_max(ilogb(value), 1 - bias);
    /* A significand that rounds up to the next power of two carries into the exponent. */
    int64_t significand = llrint(ldexp(fabs(value), fraction_width - exponent));
    int64_t magnitude = ((int64_t)(exponent + bias - 1) << fraction_width) + significand;
    return (uint16_t)(sign | tsm_min(magnitude, infinity));
}

/* Every supported machine is little-endian, so an element is the low bytes of a word. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensmith needs a little-endian machine");

_Static_assert(sizeof(const char *) == sizeof(uint64_t), "a string is moved as a 64-bit word");

typedef union {
    uint64_t bits;
    uint16_t half;
    float single;
    double full;
} element;

static element load(tsm_dtype dtype, const void *array, int64_t index) {
    element x = {0};
    memcpy(&x, (const char *)array + index * info(dtype).size, info(dtype).size);
    return x;
}

static void store(tsm_dtype dtype, void *array, int64_t index, element x) {
    memcpy((char *)array + index * info(dtype).size, &x, info(dtype).size);
}

/* The bits of the integer of type `dtype` that is nearest to trunc(value). */
static uint64_t saturate(tsm_dtype dtype, double value) {
    bool is_signed = tsm_dtype_is(dtype, TSM_SIGNED);
    int width = 8 * info(dtype).size - is_signed;
    uint64_t highest = UINT64_MAX >> (64 - width);
    if (isnan(value)) return 0;
    if (value >= ldexp(1, width)) return highest;
    if (!is_signed) return value <= 0 ? 0 : (uint64_t)value;
    return value <= -ldexp(1, width) ? ~highest : (uint64_t)(int64_t)value;
}

double tsm_load_float(tsm_dtype dtype, const void *array, int64_t index) {
    element x = load(dtype, array, index);
    if (dtype == TSM_FLOAT32) return x.single;
    if (dtype == TSM_FLOAT64) return x.full;
    if (tsm_dtype_is(dtype, TSM_HALF)) return widen_half(x.half, fraction_bits(dtype));
    return dtype == TSM_UINT64 ? (double)x.bits : (double)tsm_load_integer(dtype, array, index);
}

int64_t tsm_load_integer(tsm_dtype dtype, const void *array, int64_t index) {
    if (tsm_dtype_is(dtype, TSM_FLOAT)) {
        return (int64_t)saturate(TSM_INT64, tsm_load_float(dtype, array, index));
    }
    uint64_t bits = load(dtype, array, index).bits;
    if (!tsm_dtype_is(dtype, TSM_SIGNED)) return (int64_t)bits;
    uint64_t sign = (uint64_t)1 << (8 * info(dtype).size - 1);
    return (int64_t)((bits ^ sign) - sign);
}

void tsm_store_float(tsm_dtype dtype, void *array, int64_t index, double value) {
    element x = {0};
    if (dtype == TSM_FLOAT32) {
        x.single = (float)value;
    } else if (dtype == TSM_FLOAT64) {
        x.full = value;
    } else if (tsm_dtype_is(dtype, TSM_HALF)) {
        x.half = narrow_half(value, fraction_bits(dtype));
    } else if (tsm_dtype_is(dtype, TSM_INTEGER)) {
        x.bits = saturate(dtype, value);
    } else {
        x.bits = value != 0;
    }
    store(dtype, array, index, x);
}

void tsm_store_integer(tsm_dtype dtype, void *array, int64_t index, int64_t value) {
    if (dtype == TSM_FLOAT32) {
        store(dtype, array, index, (element){.single = (float)value});
    } else if (tsm_dtype_is(dtype, TSM_INTEGER)) {
        store(dtype, array, index, (element){.bits = (uint64_t)value});
    } else {
        tsm_store_float(dtype, array, index, (double)value);
    }
}
