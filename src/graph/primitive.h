/* The primitives that every operator is lowered onto. All are pure and total.
 *
 * Elementwise primitives take operands of one shape and, but for select's condition, one type.
 * Each rounds its result to that type; a 16-bit float is computed in float32 and then rounded.
 *   - Integers wrap. x / 0 and remainder(x, 0) are 0; lowest / -1 is lowest. Division truncates,
 *     and remainder has the dividend's sign, like C's fmod.
 *   - An integer to a negative power is 0, unless it is 1 or -1.
 *   - A shift by a negative count, or by the width or more, shifts every bit out. shift_right is
 *     arithmetic on signed types.
 *   - maximum and minimum give NaN if either operand is one. Of two zeros they may give either.
 *   - not, and, or and xor are logical on bool and bitwise on integers. round takes halves to even.
 *   - cast wraps between integers, truncates and saturates from float to integer (NaN gives 0),
 *     rounds to nearest even into a float, and makes anything but zero true.
 *   - philox(counter, key) is the first bits that Philox4x32-10 makes of the two, zero-extended.
 *   - wrap_index takes int64 indices in [-extent, extent) to [0, extent). Any other is clamped, and
 *     fails the run through its status word.
 * build.h describes the others, beside their builders, apart from host.h's and marks.h's. */
#ifndef TSM_GRAPH_PRIMITIVE_H
#define TSM_GRAPH_PRIMITIVE_H

#include "base/dtype.h"

enum {
    TSM_LEAF = 1,
    TSM_ELEMENTWISE = 2,
    TSM_PREDICATE = 4, /* Its result is bool. */
    TSM_COSTLY = 8,    /* Tens of instructions an element. */
    TSM_MOVEMENT = 16, /* A strided view of its operand. */
    TSM_HEAVY = 32,    /* It has a kernel of its own. */
    TSM_TUPLE = 64     /* It has several results, which `project` reads. */
};

#define TSM_VARIADIC (-1)

/* Identifier, name, arity, classes of the types it takes, flags. */
#define TSM_UNARY_PRIMITIVES(X)                                       \
    X(NEGATE, negate, 1, TSM_NUMBER, TSM_ELEMENTWISE)                 \
    X(ABS, abs, 1, TSM_NUMBER, TSM_ELEMENTWISE)                       \
    X(NOT, not, 1, TSM_BITS, TSM_ELEMENTWISE)                         \
    X(POPCOUNT, popcount, 1, TSM_INTEGER, TSM_ELEMENTWISE)            \
    X(FLOOR, floor, 1, TSM_FLOAT, TSM_ELEMENTWISE)                    \
    X(CEIL, ceil, 1, TSM_FLOAT, TSM_ELEMENTWISE)                      \
    X(ROUND, round, 1, TSM_FLOAT, TSM_ELEMENTWISE)                    \
    X(SQRT, sqrt, 1, TSM_FLOAT, TSM_ELEMENTWISE)                      \
    X(EXP, exp, 1, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY)           \
    X(EXPM1, expm1, 1, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY)       \
    X(LOG, log, 1, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY)           \
    X(LOG1P, log1p, 1, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY)       \
    X(LOGISTIC, logistic, 1, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY) \
    X(TANH, tanh, 1, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY)         \
    X(ERF, erf, 1, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY)           \
    X(SIN, sin, 1, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY)           \
    X(COS, cos, 1, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY)

#define TSM_BINARY_PRIMITIVES(X)                                         \
    X(ADD, add, 2, TSM_NUMBER, TSM_ELEMENTWISE)                          \
    X(SUBTRACT, subtract, 2, TSM_NUMBER, TSM_ELEMENTWISE)                \
    X(MULTIPLY, multiply, 2, TSM_NUMBER, TSM_ELEMENTWISE)                \
    X(DIVIDE, divide, 2, TSM_NUMBER, TSM_ELEMENTWISE)                    \
    X(REMAINDER, remainder, 2, TSM_NUMBER, TSM_ELEMENTWISE | TSM_COSTLY) \
    X(POWER, power, 2, TSM_NUMBER, TSM_ELEMENTWISE | TSM_COSTLY)         \
    X(ATAN2, atan2, 2, TSM_FLOAT, TSM_ELEMENTWISE | TSM_COSTLY)          \
    X(MAXIMUM, maximum, 2, TSM_ORDERED, TSM_ELEMENTWISE)                 \
    X(MINIMUM, minimum, 2, TSM_ORDERED, TSM_ELEMENTWISE)                 \
    X(AND, and, 2, TSM_BITS, TSM_ELEMENTWISE)                            \
    X(OR, or, 2, TSM_BITS, TSM_ELEMENTWISE)                              \
    X(XOR, xor, 2, TSM_BITS, TSM_ELEMENTWISE)                            \
    X(SHIFT_LEFT, shift_left, 2, TSM_INTEGER, TSM_ELEMENTWISE)           \
    X(SHIFT_RIGHT, shift_right, 2, TSM_INTEGER, TSM_ELEMENTWISE)         \
    X(PHILOX, philox, 2, TSM_UNSIGNED, TSM_ELEMENTWISE | TSM_COSTLY)     \
    X(EQUAL, equal, 2, TSM_ORDERED, TSM_ELEMENTWISE | TSM_PREDICATE)     \
    X(LESS, less, 2, TSM_ORDERED, TSM_ELEMENTWISE | TSM_PREDICATE)       \
    X(LESS_EQUAL, less_equal, 2, TSM_ORDERED, TSM_ELEMENTWISE | TSM_PREDICATE)

#define TSM_PRIMITIVES(X)                                                          \
    X(INPUT, input, 0, TSM_ANY, TSM_LEAF)                                          \
    X(WEIGHT, weight, 0, TSM_ANY, TSM_LEAF)                                        \
    X(LITERAL, literal, 0, TSM_ANY, TSM_LEAF)                                      \
    X(IOTA, iota, 0, TSM_SIGNED, 0)                                                \
    TSM_UNARY_PRIMITIVES(X)                                                        \
    TSM_BINARY_PRIMITIVES(X)                                                       \
    X(SELECT, select, 3, TSM_ANY, TSM_ELEMENTWISE)                                 \
    X(CAST, cast, 1, TSM_ORDERED, TSM_ELEMENTWISE)                                 \
    X(BITCAST, bitcast, 1, TSM_NUMBER | TSM_SMALL, TSM_ELEMENTWISE)                \
    X(WRAP_INDEX, wrap_index, 1, TSM_SIGNED, TSM_ELEMENTWISE)                      \
    X(RESHAPE, reshape, 1, TSM_ANY, TSM_MOVEMENT)                                  \
    X(TRANSPOSE, transpose, 1, TSM_ANY, TSM_MOVEMENT)                              \
    X(BROADCAST, broadcast, 1, TSM_ANY, TSM_MOVEMENT)                              \
    X(SLICE, slice, 1, TSM_ANY, TSM_MOVEMENT)                                      \
    X(CONCAT, concat, TSM_VARIADIC, TSM_ANY, 0)                                    \
    X(UPDATE, update, 2, TSM_ANY, 0)                                               \
    X(GATHER, gather, 2, TSM_ANY, 0)                                               \
    X(REDUCE, reduce, 1, TSM_ORDERED, 0)                                           \
    X(SCATTER, scatter, 3, TSM_ANY, TSM_HEAVY)                                     \
    X(SCAN, scan, 1, TSM_ORDERED, TSM_HEAVY)                                       \
    X(ARGSORT, argsort, 1, TSM_UNSIGNED, TSM_HEAVY)                                \
    X(MATMUL, matmul, 2, TSM_NUMBER, TSM_HEAVY)                                    \
    X(BLOCK_MATMUL, block_matmul, 2, TSM_FULL_FLOAT, TSM_HEAVY)                    \
    X(CONVOLUTION, convolution, 2, TSM_FLOAT | TSM_SIGNED, TSM_HEAVY)              \
    X(FILTER_GRADIENT, filter_gradient, 2, TSM_FULL_FLOAT, TSM_HEAVY)              \
    X(POOL, pool, 1, TSM_FLOAT, TSM_HEAVY)                                         \
    X(UNPOOL, unpool, 2, TSM_FULL_FLOAT, TSM_HEAVY)                                \
    X(FOURIER, fourier, 1, TSM_FULL_FLOAT, TSM_HEAVY)                              \
    X(FOREST, forest, 4, TSM_FULL_FLOAT, TSM_HEAVY)                                \
    X(ATTENTION, attention, 6, TSM_FLOAT, TSM_HEAVY | TSM_TUPLE)                   \
    X(ATTENTION_GRADIENT, attention_gradient, 7, TSM_FLOAT, TSM_HEAVY | TSM_TUPLE) \
    X(IF, if, TSM_VARIADIC, TSM_ANY, TSM_TUPLE)                                    \
    X(LOOP, loop, TSM_VARIADIC, TSM_ANY, TSM_TUPLE)                                \
    X(HOST, host, TSM_VARIADIC, TSM_ANY, TSM_TUPLE)                                \
    X(MARK, mark, TSM_VARIADIC, TSM_ANY, 0)                                        \
    X(PROJECT, project, 1, TSM_ANY, 0)

#define TSM_AS_ENUM(id, name, arity, classes, flags) TSM_OP_##id,
#define TSM_AS_ONE(id, name, arity, classes, flags) +1 /* NOLINT(bugprone-macro-parentheses) */
typedef enum { TSM_PRIMITIVES(TSM_AS_ENUM) } tsm_primitive;
enum { TSM_PRIMITIVE_COUNT = 0 TSM_PRIMITIVES(TSM_AS_ONE) };

typedef struct {
    const char *name;
    int arity;
    unsigned classes, flags;
} tsm_primitive_info;

extern const tsm_primitive_info tsm_primitives[TSM_PRIMITIVE_COUNT];

static inline bool tsm_primitive_is(tsm_primitive primitive, unsigned flags) {
    return (tsm_primitives[primitive].flags & flags) != 0;
}

#endif
