/* The elementwise routines on float32 and float64. */
#include "kernels/routines/parts.h"

/* `index` is the tile that holds one element a row; the arguments follow, of `scalar` and `x[c]`.
 */
#define SCALAR_ROUTINE(routine, name, result, t, index, ...)                       \
    static void routine(const tsm_rows *tiles, int64_t rows, int64_t columns) {    \
        tsm_rows to = tiles[0], scalars = tiles[index], from = tiles[3 - (index)]; \
        for (int64_t r = 0; r < rows; r++) {                                       \
            tsm_##result *y = ROW(result, to, r);                                  \
            const tsm_##t *x = ROW(t, from, r), scalar = *ROW(t, scalars, r);      \
            EACH_COLUMN y[c] = tsm_##name(__VA_ARGS__);                            \
        }                                                                          \
    }

/* For a function with a slow path. A row that never needs it runs the fast path alone, which
 * vectorises. The arguments follow, of `a[c]` and perhaps `b[c]`, the last operand. */
#define GUARDED_ROUTINE(name, t, is_fast, arity, ...)                                       \
    static void name##_##t(const tsm_rows *tiles, int64_t rows, int64_t columns) {          \
        for (int64_t r = 0; r < rows; r++) {                                                \
            tsm_##t *y = ROW(t, tiles[0], r);                                               \
            const tsm_##t *a = ROW(t, tiles[1], r), *b = ROW(t, tiles[arity], r);           \
            uint32_t slow = 0;                                                              \
            for (int64_t c = 0; c < columns; c++) slow |= !is_fast##_##t(__VA_ARGS__);      \
            if (slow) {                                                                     \
                for (int64_t c = 0; c < columns; c++) y[c] = tsm_##name##_##t(__VA_ARGS__); \
            } else {                                                                        \
                EACH_COLUMN y[c] = tsm_##name##_fast_##t(__VA_ARGS__);                      \
            }                                                                               \
            (void)b;                                                                        \
        }                                                                                   \
    }

#define DEFINE_UNARY(name, result, t) UNARY_ROUTINE(name##_##t, result, t)
#define DEFINE_BINARY(name, result, t) BINARY_ROUTINE(name##_##t, result, t)
#define DEFINE_ANGLE(name, result, t) GUARDED_ROUTINE(name, t, tsm_angle_is_fast, 1, a[c])
#define DEFINE_REMAINDER(name, result, t) \
    GUARDED_ROUTINE(name, t, tsm_remainder_is_fast, 2, a[c], b[c])
#define DEFINE_EVERY_FORM(name, result, t)                                      \
    BINARY_ROUTINE(name##_##t, result, t)                                       \
    SCALAR_ROUTINE(scalar_##name##_##t, name##_##t, result, t, 1, scalar, x[c]) \
    SCALAR_ROUTINE(name##_scalar_##t, name##_##t, result, t, 2, x[c], scalar)

/* Identifier, name, kind of routine, result's type, operands' type. */
#define WITH_ONE_FORM(X, t)                  \
    X(NEGATE, negate, UNARY, t, t)           \
    X(ABS, abs, UNARY, t, t)                 \
    X(FLOOR, floor, UNARY, t, t)             \
    X(CEIL, ceil, UNARY, t, t)               \
    X(ROUND, round, UNARY, t, t)             \
    X(SQRT, sqrt, UNARY, t, t)               \
    X(EXP, exp, UNARY, t, t)                 \
    X(EXPM1, expm1, UNARY, t, t)             \
    X(LOG, log, UNARY, t, t)                 \
    X(LOG1P, log1p, UNARY, t, t)             \
    X(LOGISTIC, logistic, UNARY, t, t)       \
    X(TANH, tanh, UNARY, t, t)               \
    X(ERF, erf, UNARY, t, t)                 \
    X(SIN, sin, ANGLE, t, t)                 \
    X(COS, cos, ANGLE, t, t)                 \
    X(REMAINDER, remainder, REMAINDER, t, t) \
    X(POWER, power, BINARY, t, t)            \
    X(ATAN2, atan2, BINARY, t, t)

#define WITH_EVERY_FORM(X, t)               \
    X(ADD, add, EVERY_FORM, t, t)           \
    X(SUBTRACT, subtract, EVERY_FORM, t, t) \
    X(MULTIPLY, multiply, EVERY_FORM, t, t) \
    X(DIVIDE, divide, EVERY_FORM, t, t)     \
    X(MAXIMUM, maximum, EVERY_FORM, t, t)   \
    X(MINIMUM, minimum, EVERY_FORM, t, t)   \
    X(EQUAL, equal, EVERY_FORM, b8, t)      \
    X(LESS, less, EVERY_FORM, b8, t)        \
    X(LESS_EQUAL, less_equal, EVERY_FORM, b8, t)

#define AS_ROUTINES(id, name, kind, result, t) DEFINE_##kind(name, result, t)
#define AS_ONE_FORM(id, name, kind, result, t) [TSM_OP_##id] = {name##_##t},
#define AS_EVERY_FORM(id, name, kind, result, t) \
    [TSM_OP_##id] = {name##_##t, scalar_##name##_##t, name##_scalar_##t},

#define DEFINE_TYPE(t)                                                              \
    WITH_ONE_FORM(AS_ROUTINES, t)                                                   \
    WITH_EVERY_FORM(AS_ROUTINES, t)                                                 \
    static tsm_routine *const routines_##t[TSM_PRIMITIVE_COUNT][TSM_FORM_COUNT] = { \
        WITH_ONE_FORM(AS_ONE_FORM, t) WITH_EVERY_FORM(AS_EVERY_FORM, t)};

DEFINE_TYPE(f32)
DEFINE_TYPE(f64)

tsm_routine *TSM_KERNEL(float_routine)(tsm_primitive primitive, tsm_dtype dtype, tsm_form form) {
    return (dtype == TSM_FLOAT32 ? routines_f32 : routines_f64)[primitive][form];
}
