/* The routines that reduce each row to one element. */
#include "kernels/reduction.h"
#include "kernels/routines/parts.h"

/* Identifier, name, type's identifier, type. */
#define ARITHMETIC(X, dtype, t) X(ADD, add, dtype, t) X(MULTIPLY, multiply, dtype, t)
#define EXTREMES(X, dtype, t) X(MAXIMUM, maximum, dtype, t) X(MINIMUM, minimum, dtype, t)
#define BOTH(X, dtype, t) ARITHMETIC(X, dtype, t) EXTREMES(X, dtype, t)

#define REDUCTIONS(X)       \
    BOTH(X, FLOAT32, f32)   \
    BOTH(X, FLOAT64, f64)   \
    BOTH(X, UINT8, u8)      \
    BOTH(X, UINT16, u16)    \
    BOTH(X, UINT32, u32)    \
    BOTH(X, UINT64, u64)    \
    EXTREMES(X, BOOL, b8)   \
    EXTREMES(X, INT8, i8)   \
    EXTREMES(X, INT16, i16) \
    EXTREMES(X, INT32, i32) \
    EXTREMES(X, INT64, i64)

#define AS_ROUTINE(id, name, dtype, t)                                             \
    static void name##_##t(const tsm_rows *tiles, int64_t rows, int64_t columns) { \
        tsm_rows to = tiles[0], from = tiles[1];                                   \
        for (int64_t r = 0; r < rows; r++) {                                       \
            *ROW(t, to, r) = tsm_reduce_##name##_##t(ROW(t, from, r), columns);    \
        }                                                                          \
    }
REDUCTIONS(AS_ROUTINE)

static tsm_routine *find(tsm_primitive combine, tsm_dtype dtype) {
#define AS_TEST(id, name, type, t) \
    if (combine == TSM_OP_##id && dtype == TSM_##type) return name##_##t;
    REDUCTIONS(AS_TEST)
    return NULL;
}

/* Signed sums and products have the bits of unsigned ones. */
tsm_routine *TSM_KERNEL(reduce_routine)(tsm_primitive combine, tsm_dtype dtype) {
    tsm_routine *own = find(combine, dtype);
    return own ? own : find(combine, tsm_unsigned_twin(dtype));
}
