/* Every routine, on each width of tail, with odd strides and in place. The reference is the scalar
 * evaluator, which shares no code with the kernels. */
#include <math.h>

#include "graph/evaluate_element.h"
#include "instruction_sets.h"

enum { ROWS = 3, WIDEST = 70, LONG_ROW = 300, FILLER = 0xA5 };

#define AS_DTYPE(id, name, short_name, storage, class) TSM_##id,
static const tsm_dtype dtypes[] = {TSM_DTYPES(AS_DTYPE)};
#define EACH_DTYPE(dtype) \
    for (const tsm_dtype *(dtype) = dtypes; (dtype) < dtypes + TSM_COUNT_OF(dtypes); (dtype)++)

#define AS_PRIMITIVE(id, name, arity, classes, flags) TSM_OP_##id,
static const tsm_primitive maps[] = {TSM_UNARY_PRIMITIVES(AS_PRIMITIVE)
                                         TSM_BINARY_PRIMITIVES(AS_PRIMITIVE) TSM_OP_SELECT};

static uint64_t seed = 1;

static int size_of(tsm_dtype dtype) { return (int)tsm_dtype_size(dtype); }

/* Small numbers, neighbours of powers of two (the types' ends among them), ties, and any bits. */
static void store_random(tsm_dtype dtype, char *element) {
    static const double specials[] = {0.0, -0.0, INFINITY, -INFINITY, NAN, 0.5, -0.5, 65520};
    uint64_t bits = random_bits(&seed), power = (uint64_t)1 << random_between(&seed, 0, 63);
    int64_t small = random_between(&seed, -3, 3), kind = random_between(&seed, 0, 4);
    if (dtype == TSM_BOOL) {
        *element = (char)(bits & 1);
    } else if (kind == 0) {
        memcpy(element, &bits, size_of(dtype));
    } else if (kind == 1) {
        tsm_store_integer(dtype, element, 0, small);
    } else if (kind == 2) {
        tsm_store_integer(dtype, element, 0, (int64_t)((bits & 1 ? power : -power) + small));
    } else if (tsm_dtype_is(dtype, TSM_FLOAT)) {
        double x = kind == 3 ? specials[bits % TSM_COUNT_OF(specials)] : 300 * random_unit(&seed);
        tsm_store_float(dtype, element, 0, x);
    } else {
        tsm_store_integer(dtype, element, 0,
                          kind == 3 ? (int64_t)(bits % 70)
                                    : (int64_t)(power + (power >> 8) + (bits & 1)));
    }
}

/* Rows with gaps of filler between them, in a block that ends where they do. */
typedef struct {
    tsm_dtype dtype;
    int columns;
    size_t bytes;
    char *block;
    tsm_rows rows;
} tile;

static char *element_of(const tile *t, int r, int c) {
    return t->rows.data + r * t->rows.stride + (t->columns == 1 ? 0 : c * size_of(t->dtype));
}

static tile random_tile(tsm_dtype dtype, int columns) {
    int64_t stride = (columns + random_between(&seed, 0, 3)) * size_of(dtype);
    tile t = {dtype, columns, (size_t)((ROWS - 1) * stride + columns * size_of(dtype))};
    REQUIRE(t.block = malloc(t.bytes));
    memset(t.block, FILLER, t.bytes);
    t.rows = random_bits(&seed) % 4 ? (tsm_rows){t.block, stride}
                                    : (tsm_rows){t.block + (ROWS - 1) * stride, -stride};
    for (int i = 0; i < ROWS * columns; i++)
        store_random(dtype, element_of(&t, i / columns, i % columns));
    return t;
}

static tile copy_as(tsm_dtype dtype, tile t) {
    char *block = malloc(t.bytes);
    REQUIRE(block);
    memcpy(block, t.block, t.bytes);
    return (tile){
        dtype, t.columns, t.bytes, block, {block + (t.rows.data - t.block), t.rows.stride}};
}

static bool gaps_are_untouched(const tile *t) {
    int64_t used = t->columns * size_of(t->dtype), stride = llabs(t->rows.stride);
    for (int r = 0; r < ROWS - 1; r++) {
        for (int64_t i = used; i < stride; i++) {
            if ((uint8_t)t->block[r * stride + i] != FILLER) return false;
        }
    }
    return true;
}

static bool same_element(tsm_dtype dtype, const void *a, const void *b) {
    return memcmp(a, b, size_of(dtype)) == 0 ||
           (isnan(tsm_load_float(dtype, a, 0)) && isnan(tsm_load_float(dtype, b, 0)));
}

/* A primitive from one type to another, and a routine that claims to compute it. */
typedef struct {
    tsm_primitive primitive;
    tsm_dtype from, to;
    tsm_form form;
    tsm_routine *routine;
} subject;

static void evaluate(const subject *s, char *const *operands, void *result) {
    tsm_node operand = {.dtype = s->from};
    tsm_value list[] = {&operand, &operand};
    tsm_node node = {.primitive = s->primitive, .dtype = s->to, .count = 1, .operands = list};
    if (s->primitive == TSM_OP_SELECT) {
        memcpy(result, operands[*operands[0] ? 1 : 2], size_of(s->to));
    } else if (s->primitive == TSM_OP_CAST) {
        tsm_evaluate_cast(&node, operands[0], result);
    } else if (tsm_primitives[s->primitive].arity == 1) {
        tsm_evaluate_unary(&node, operands[0], result);
    } else {
        tsm_evaluate_binary(&node, operands[0], operands[1], result);
    }
}

/* test_maths.c judges the approximated functions. What matters here is that vectors, tails and slow
 * paths all give the bits of one element taken alone. */
static void expect(const subject *s, char *const *operands, void *result) {
    if (tsm_primitive_is(s->primitive, TSM_COSTLY) && tsm_dtype_is(s->to, TSM_FLOAT)) {
        s->routine((tsm_rows[]){{result}, {operands[0]}, {operands[1]}}, 1, 1);
    } else {
        evaluate(s, operands, result);
    }
}

static bool matches(const subject *s, int columns, bool in_place) {
    int arity = tsm_primitives[s->primitive].arity;
    tile operands[3] = {0};
    tsm_rows tiles[4];
    for (int i = 0; i < arity; i++) {
        tsm_dtype dtype = arity == 3 && i == 0 ? TSM_BOOL : s->from;
        operands[i] = random_tile(dtype, (int)s->form == i + 1 ? 1 : columns);
        tiles[i + 1] = operands[i].rows;
    }
    int shared = (int)random_between(&seed, 0, arity - 1);
    in_place &=
        operands[shared].columns == columns && size_of(operands[shared].dtype) == size_of(s->to);
    tile result = in_place ? copy_as(s->to, operands[shared]) : random_tile(s->to, columns);
    tiles[0] = result.rows;
    if (in_place) tiles[shared + 1] = result.rows;
    s->routine(tiles, ROWS, columns);

    bool right = gaps_are_untouched(&result);
    for (int i = 0; i < ROWS * columns; i++) {
        _Alignas(8) char expected[8];
        char *elements[3] = {0};
        for (int k = 0; k < arity; k++)
            elements[k] = element_of(&operands[k], i / columns, i % columns);
        expect(s, elements, expected);
        right &= same_element(s->to, expected, element_of(&result, i / columns, i % columns));
    }
    for (int i = 0; i < arity; i++) free(operands[i].block);
    free(result.block);
    return right;
}

static void check_subject(subject s) {
    bool right = s.routine && matches(&s, LONG_ROW, false) && matches(&s, LONG_ROW, true);
    for (int columns = 1; right && columns <= WIDEST; columns++)
        right = matches(&s, columns, random_bits(&seed) & 1);
    if (CHECK(right)) return;
    fprintf(stderr, "%s from %s to %s, form %d\n", tsm_primitives[s.primitive].name,
            tsm_dtype_name(s.from), tsm_dtype_name(s.to), s.form);
}

static void maps_match_the_evaluator(void) {
    for (const tsm_primitive *map = maps; map < maps + TSM_COUNT_OF(maps); map++) {
        EACH_DTYPE(dtype) {
            if (!tsm_dtype_is(*dtype, tsm_primitives[*map].classes)) continue;
            if (tsm_dtype_is(*dtype, TSM_HALF) && *map != TSM_OP_SELECT) continue;
            tsm_dtype to = tsm_primitive_is(*map, TSM_PREDICATE) ? TSM_BOOL : *dtype;
            for (tsm_form form = TSM_NO_SCALAR; form < TSM_FORM_COUNT; form++) {
                tsm_routine *routine = routines->map(*map, *dtype, form);
                if (routine || form == TSM_NO_SCALAR)
                    check_subject((subject){*map, *dtype, to, form, routine});
            }
        }
    }
}

static subject cast(tsm_dtype from, tsm_dtype to) {
    return (subject){TSM_OP_CAST, from, to, TSM_NO_SCALAR, routines->cast(from, to)};
}

static void casts_match_the_evaluator(void) {
    EACH_DTYPE(from) {
        EACH_DTYPE(to) {
            if (from != to) check_subject(cast(*from, *to));
        }
    }
}

static uint16_t narrowed(tsm_dtype from, tsm_dtype half, double x) {
    double wide[1];
    uint16_t bits;
    tsm_store_float(from, wide, 0, x);
    routines->cast(from, half)((tsm_rows[]){{(char *)&bits}, {(char *)wide}}, 1, 1);
    return bits;
}

static void check_every_half(tsm_dtype half) {
    static uint16_t all[1 << 16];
    static float wide[1 << 16];
    for (int i = 0; i < 1 << 16; i++) all[i] = (uint16_t)i;
    routines->cast(half, TSM_FLOAT32)((tsm_rows[]){{(char *)wide}, {(char *)all}}, 1, 1 << 16);
    for (int i = 0; i < 1 << 16; i++) {
        float expected = (float)tsm_load_float(half, all, i);
        REQUIRE(same_element(TSM_FLOAT32, &expected, wide + i));
        if (!isfinite(expected)) continue;
        double step = isinf(wide[i + 1]) ? wide[i] - wide[i - 1] : wide[i + 1] - wide[i];
        double tie = wide[i] + step / 2, away = copysign(INFINITY, tie);
        REQUIRE(narrowed(TSM_FLOAT32, half, expected) == i);
        REQUIRE(narrowed(TSM_FLOAT32, half, tie) == i + i % 2);
        REQUIRE(narrowed(TSM_FLOAT64, half, tie) == i + i % 2);
        REQUIRE(narrowed(TSM_FLOAT64, half, nextafter(tie, 0)) == i);
        REQUIRE(narrowed(TSM_FLOAT64, half, nextafter(tie, away)) == i + 1);
    }
}

static void halves_round_once_at_every_tie(void) {
    check_every_half(TSM_FLOAT16);
    check_every_half(TSM_BFLOAT16);
}

/* Floats that add and multiply exactly in any order, with perhaps one NaN. */
static void fill_exactly(const tile *t, int r, tsm_primitive combine) {
    for (int c = 0; c < t->columns; c++) {
        double x = (double)random_between(&seed, -1000, 1000);
        if (combine == TSM_OP_MULTIPLY) x = copysign(c % 2 ? 0.5 : 2, x);
        tsm_store_float(t->dtype, element_of(t, r, c), 0, x);
    }
    int c = (int)random_between(&seed, 0, t->columns - 1);
    if (r == 0) tsm_store_float(t->dtype, element_of(t, r, c), 0, NAN);
}

static void check_reduction(tsm_primitive combine, tsm_dtype dtype, int columns) {
    tile x = random_tile(dtype, columns), y = random_tile(dtype, 1);
    for (int r = 0; r < ROWS && tsm_dtype_is(dtype, TSM_FLOAT); r++) fill_exactly(&x, r, combine);
    routines->reduce(combine, dtype)((tsm_rows[]){y.rows, x.rows}, ROWS, columns);
    for (int r = 0; r < ROWS; r++) {
        _Alignas(8) char expected[8];
        memcpy(expected, element_of(&x, r, 0), size_of(dtype));
        for (int c = 1; c < columns; c++) {
            evaluate(&(subject){combine, dtype, dtype},
                     (char *[]){expected, element_of(&x, r, c), NULL}, expected);
        }
        REQUIRE(same_element(dtype, expected, element_of(&y, r, 0)));
    }
    CHECK(gaps_are_untouched(&y));
    free(x.block), free(y.block);
}

static void reductions_take_each_element_once(void) {
    static const tsm_primitive combines[] = {TSM_OP_ADD, TSM_OP_MULTIPLY, TSM_OP_MAXIMUM,
                                             TSM_OP_MINIMUM};
    for (int i = 0; i < TSM_COUNT_OF(combines); i++) {
        EACH_DTYPE(dtype) {
            if (!tsm_dtype_is(*dtype, tsm_primitives[combines[i]].classes & ~TSM_HALF)) continue;
            for (int columns = 1; columns <= 2 * WIDEST; columns++)
                check_reduction(combines[i], *dtype, columns);
        }
    }
}

static void sums_have_the_same_bits_on_every_instruction_set(void) {
    float x[LONG_ROW], sum, baseline;
    for (int i = 0; i < LONG_ROW; i++) x[i] = (float)random_unit(&seed);
    for (int columns = 0; columns <= LONG_ROW; columns++) {
        routines->reduce(TSM_OP_ADD, TSM_FLOAT32)((tsm_rows[]){{(char *)&sum}, {(char *)x}}, 1,
                                                  columns);
        tsm_routines_baseline.reduce(TSM_OP_ADD, TSM_FLOAT32)(
            (tsm_rows[]){{(char *)&baseline}, {(char *)x}}, 1, columns);
        CHECK(sum == baseline && (columns > 0 || sum == 0));
    }
}

int main(void) {
    RUN_ON_EACH_ISA(maps_match_the_evaluator);
    RUN_ON_EACH_ISA(casts_match_the_evaluator);
    RUN_ON_EACH_ISA(halves_round_once_at_every_tie);
    RUN_ON_EACH_ISA(reductions_take_each_element_once);
    RUN_ON_EACH_ISA(sums_have_the_same_bits_on_every_instruction_set);
    return finish();
}
