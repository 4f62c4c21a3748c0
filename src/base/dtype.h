/* Element types: their classes, and slow, exact access to one element of any of them. */
#ifndef TSM_BASE_DTYPE_H
#define TSM_BASE_DTYPE_H

#include "base/common.h"
#include "tensmith.h"

/* Identifier, name, short name, the C type that stores it, class. */
#define TSM_DTYPES(X)                               \
    X(BOOL, bool, b8, uint8_t, TSM_BOOLEAN)         \
    X(INT8, int8, i8, int8_t, TSM_SIGNED)           \
    X(INT16, int16, i16, int16_t, TSM_SIGNED)       \
    X(INT32, int32, i32, int32_t, TSM_SIGNED)       \
    X(INT64, int64, i64, int64_t, TSM_SIGNED)       \
    X(UINT8, uint8, u8, uint8_t, TSM_UNSIGNED)      \
    X(UINT16, uint16, u16, uint16_t, TSM_UNSIGNED)  \
    X(UINT32, uint32, u32, uint32_t, TSM_UNSIGNED)  \
    X(UINT64, uint64, u64, uint64_t, TSM_UNSIGNED)  \
    X(FLOAT16, float16, f16, uint16_t, TSM_HALF)    \
    X(BFLOAT16, bfloat16, bf16, uint16_t, TSM_HALF) \
    X(FLOAT32, float32, f32, float, TSM_FULL_FLOAT) \
    X(FLOAT64, float64, f64, double, TSM_FULL_FLOAT)

/* Every type in that list is below this, so it sizes tables. */
#define TSM_DTYPE_LIMIT (TSM_BFLOAT16 + 1)

/* Bits, so that a set of classes is their union. */
enum {
    TSM_BOOLEAN = 1,
    TSM_SIGNED = 2,
    TSM_UNSIGNED = 4,
    TSM_HALF = 8,
    TSM_FULL_FLOAT = 16,
    TSM_SMALL_INTEGER = 32,
    TSM_SMALL_FLOAT = 64,
    TSM_SMALL = TSM_SMALL_INTEGER | TSM_SMALL_FLOAT, /* Moved as bytes, and never computed on. */
    TSM_TEXT = 256, /* Strings, which primitives only move: see graph/host.h. */
    TSM_INTEGER = TSM_SIGNED | TSM_UNSIGNED,
    TSM_FLOAT = TSM_HALF | TSM_FULL_FLOAT,
    TSM_NUMBER = TSM_INTEGER | TSM_FLOAT,
    TSM_BITS = TSM_BOOLEAN | TSM_INTEGER,
    TSM_ORDERED = TSM_BOOLEAN | TSM_NUMBER,
    TSM_ANY = TSM_ORDERED | TSM_SMALL | TSM_TEXT
};

/* Whether `dtype` is in one of `classes`. An unsupported type is in none. */
bool tsm_dtype_is(tsm_dtype dtype, unsigned classes);

/* The type that arithmetic on `dtype` works in: float32 for the 16-bit floats, else itself. */
static inline tsm_dtype tsm_working_dtype(tsm_dtype dtype) {
    return dtype == TSM_FLOAT16 || dtype == TSM_BFLOAT16 ? TSM_FLOAT32 : dtype;
}

/* Strings and small types are only moved, so to a kernel they are the words that hold them. */
static inline tsm_dtype tsm_carrier_dtype(tsm_dtype dtype) {
    if (tsm_dtype_is(dtype, TSM_SMALL)) return TSM_UINT8;
    return dtype == TSM_STRING ? TSM_UINT64 : dtype;
}

/* The bits that an element takes in a file, where those of fewer than 8 follow each other without
 * a gap, the first in the low bits. */
int tsm_dtype_bits(tsm_dtype dtype);

static inline bool tsm_is_packed(tsm_dtype dtype) { return tsm_dtype_bits(dtype) % 8 != 0; }

static inline size_t tsm_packed_bytes(tsm_dtype dtype, size_t count) {
    return (count * (size_t)tsm_dtype_bits(dtype) + 7) / 8;
}

/* Copy elements from the layout in memory to that in a file, and back. `to` may equal `from` when
 * packing. */
void tsm_pack_elements(tsm_dtype dtype, void *to, const void *from, size_t count);
void tsm_unpack_elements(tsm_dtype dtype, void *to, const void *from, size_t count);

/* Element `index` of an array, which need not be aligned. An integer is read or written modulo
 * 2^64 and the type's width; a float is rounded once, to nearest even. Going from float to integer
 * truncates and saturates, and NaN gives 0. Anything but zero is true. A small type is read as its
 * bits, and only zero may be written to it. */
double tsm_load_float(tsm_dtype dtype, const void *array, int64_t index);
int64_t tsm_load_integer(tsm_dtype dtype, const void *array, int64_t index);
void tsm_store_float(tsm_dtype dtype, void *array, int64_t index, double value);
void tsm_store_integer(tsm_dtype dtype, void *array, int64_t index, int64_t value);

/* Never NULL. */
static inline const char *tsm_load_string(const void *array, int64_t index) {
    const char *text = ((const char *const *)array)[index];
    return text ? text : "";
}

#endif
