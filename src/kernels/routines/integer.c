/* The elementwise routines on integers and bools, and select, which only moves bits. Where the sign
 * makes no difference to the bits, the unsigned type's routine serves both. */
#include "kernels/routines/parts.h"

#define SELECT_ROUTINE(name, result, t)                                                     \
    static void name(const tsm_rows *tiles, int64_t rows, int64_t columns) {                \
        tsm_rows to = tiles[0], conditions = tiles[1], first = tiles[2], second = tiles[3]; \
        for (int64_t r = 0; r < rows; r++) {                                                \
            tsm_##result *y = ROW(result, to, r);                                           \
            const tsm_b8 *condition = ROW(b8, conditions, r);                               \
            const tsm_##t *a = ROW(t, first, r), *b = ROW(t, second, r);                    \
            EACH_COLUMN y[c] = tsm_##name(condition[c], a[c], b[c]);                        \
        }                                                                                   \
    }

/* Identifier, name, kind of routine, result's type, operands' type. */
#define SIGN_BLIND(X, t)                    \
    X(NEGATE, negate, UNARY, t, t)          \
    X(NOT, not, UNARY, t, t)                \
    X(POPCOUNT, popcount, UNARY, t, t)      \
    X(ADD, add, BINARY, t, t)               \
    X(SUBTRACT, subtract, BINARY, t, t)     \
    X(MULTIPLY, multiply, BINARY, t, t)     \
    X(AND, and, BINARY, t, t)               \
    X(OR, or, BINARY, t, t)                 \
    X(XOR, xor, BINARY, t, t)               \
    X(SHIFT_LEFT, shift_left, BINARY, t, t) \
    X(PHILOX, philox, BINARY, t, t)         \
    X(EQUAL, equal, BINARY, b8, t)          \
    X(SELECT, select, SELECT, t, t)

#define SIGN_AWARE(X, t)                      \
    X(ABS, abs, UNARY, t, t)                  \
    X(DIVIDE, divide, BINARY, t, t)           \
    X(REMAINDER, remainder, BINARY, t, t)     \
    X(POWER, power, BINARY, t, t)             \
    X(MAXIMUM, maximum, BINARY, t, t)         \
    X(MINIMUM, minimum, BINARY, t, t)         \
    X(SHIFT_RIGHT, shift_right, BINARY, t, t) \
    X(LESS, less, BINARY, b8, t)              \
    X(LESS_EQUAL, less_equal, BINARY, b8, t)

#define AS_ROUTINE(id, name, kind, result, t) kind##_ROUTINE(name##_##t, result, t)
#define AS_CASE(id, name, kind, result, t) \
    case TSM_OP_##id:                      \
        return name##_##t;

#define DEFINE_WIDTH(bits)                                      \
    SIGN_BLIND(AS_ROUTINE, u##bits)                             \
    SIGN_AWARE(AS_ROUTINE, u##bits)                             \
    SIGN_AWARE(AS_ROUTINE, i##bits)                             \
    static tsm_routine *find_u##bits(tsm_primitive primitive) { \
        switch (primitive) {                                    \
            SIGN_BLIND(AS_CASE, u##bits)                        \
            SIGN_AWARE(AS_CASE, u##bits)                        \
        default: return NULL;                                   \
        }                                                       \
    }                                                           \
    static tsm_routine *find_i##bits(tsm_primitive primitive) { \
        switch (primitive) {                                    \
            SIGN_AWARE(AS_CASE, i##bits)                        \
        default: return find_u##bits(primitive);                \
        }                                                       \
    }

DEFINE_WIDTH(8)
DEFINE_WIDTH(16)
DEFINE_WIDTH(32)
DEFINE_WIDTH(64)
UNARY_ROUTINE(not_b8, b8, b8)

tsm_routine *TSM_KERNEL(integer_routine)(tsm_primitive primitive, tsm_dtype dtype) {
    switch (dtype) {
    case TSM_BOOL: return primitive == TSM_OP_NOT ? not_b8 : find_u8(primitive);
    case TSM_INT8: return find_i8(primitive);
    case TSM_INT16: return find_i16(primitive);
    case TSM_INT32: return find_i32(primitive);
    case TSM_INT64: return find_i64(primitive);
    case TSM_UINT8: return find_u8(primitive);
    case TSM_UINT16: return find_u16(primitive);
    case TSM_UINT32: return find_u32(primitive);
    case TSM_UINT64: return find_u64(primitive);
    default: return NULL;
    }
}
