/* The error bounds of docs/numerics.md, against the C library in long double. */
#include <float.h>
#include <math.h>

#include "instruction_sets.h"

#ifndef SAMPLES
#define SAMPLES 24000
#endif

typedef struct {
    tsm_primitive primitive;
    long double (*unary)(long double);
    long double (*binary)(long double, long double);
    double bound_f32, bound_f64; /* In ULPs. 0 asks for the correctly rounded result. */
} function;

static long double logistic(long double x) { return 1 / (1 + expl(-x)); }

static const function functions[] = {
    {TSM_OP_FLOOR, floorl, NULL, 0, 0},      {TSM_OP_CEIL, ceill, NULL, 0, 0},
    {TSM_OP_ROUND, rintl, NULL, 0, 0},       {TSM_OP_SQRT, sqrtl, NULL, 0.5, 0.5},
    {TSM_OP_EXP, expl, NULL, 1.5, 1.5},      {TSM_OP_EXPM1, expm1l, NULL, 2.5, 2.5},
    {TSM_OP_LOG, logl, NULL, 1.5, 1.5},      {TSM_OP_LOG1P, log1pl, NULL, 1.5, 1.5},
    {TSM_OP_LOGISTIC, logistic, NULL, 3, 3}, {TSM_OP_TANH, tanhl, NULL, 3, 3},
    {TSM_OP_ERF, erfl, NULL, 2.5, 2},        {TSM_OP_SIN, sinl, NULL, 2, 2},
    {TSM_OP_COS, cosl, NULL, 2, 2},          {TSM_OP_POWER, NULL, powl, 1, 1.5},
    {TSM_OP_ATAN2, NULL, atan2l, 1, 2},      {TSM_OP_REMAINDER, NULL, fmodl, 0, 0},
};

static double first[SAMPLES], second[SAMPLES], results[SAMPLES];

static double rounded(tsm_dtype dtype, long double x) {
    return dtype == TSM_FLOAT32 ? (float)x : (double)x;
}

/* Fills `results`, and rounds the operands to the type. Rows are short, so that a few operands that
 * need a slow path do not keep the rest from the fast one. */
static void apply(tsm_primitive primitive, tsm_dtype dtype, int count) {
    enum { ROW = 40 };
    for (int start = 0; start < count; start += ROW) {
        double y[ROW], a[ROW], b[ROW];
        int columns = (int)tsm_min(count - start, ROW);
        for (int i = 0; i < columns; i++) {
            tsm_store_float(dtype, a, i, first[start + i] = rounded(dtype, first[start + i]));
            tsm_store_float(dtype, b, i, second[start + i] = rounded(dtype, second[start + i]));
        }
        tsm_rows tiles[] = {{(char *)y}, {(char *)a}, {(char *)b}};
        routines->map(primitive, dtype, TSM_NO_SCALAR)(tiles, 1, columns);
        for (int i = 0; i < columns; i++) results[start + i] = tsm_load_float(dtype, y, i);
    }
}

/* Infinite if the kind of value or its sign is wrong. */
static double ulps(tsm_dtype dtype, double actual, long double exact) {
    if (isnan(actual) || isnan(exact)) return isnan(actual) && isnan(exact) ? 0 : INFINITY;
    if (!signbit(actual) != !signbit(exact)) return INFINITY;
    if (actual == rounded(dtype, exact)) return 0;
    if (exact == 0 || isinf(exact)) return INFINITY;
    int digits = dtype == TSM_FLOAT32 ? FLT_MANT_DIG : DBL_MANT_DIG;
    int lowest = dtype == TSM_FLOAT32 ? FLT_MIN_EXP : DBL_MIN_EXP;
    return (double)ldexpl(fabsl(actual - exact), digits - (int)tsm_max(ilogbl(exact) + 1, lowest));
}

static void check_bound(const function *f, tsm_dtype dtype, int count) {
    apply(f->primitive, dtype, count);
    double worst = 0;
    int at = 0;
    for (int i = 0; i < count; i++) {
        long double exact = f->unary ? f->unary(first[i]) : f->binary(first[i], second[i]);
        double error = ulps(dtype, results[i], exact);
        if (error > worst) worst = error, at = i;
    }
    /* The reference is itself rounded. */
    double slack = dtype == TSM_FLOAT64 ? LDBL_EPSILON / DBL_EPSILON : 0;
    if (CHECK(worst <= (dtype == TSM_FLOAT32 ? f->bound_f32 : f->bound_f64) * (1 + 2 * slack)))
        return;
    fprintf(stderr, "%s %s(%a, %a) gave %a: %.3f ULPs\n", tsm_dtype_name(dtype),
            tsm_primitives[f->primitive].name, first[at], second[at], results[at], worst);
}

static void check_bounds(int (*fill)(const function *f, tsm_dtype dtype)) {
    for (const function *f = functions; f < functions + TSM_COUNT_OF(functions); f++) {
        check_bound(f, TSM_FLOAT32, fill(f, TSM_FLOAT32));
        check_bound(f, TSM_FLOAT64, fill(f, TSM_FLOAT64));
    }
}

/* The ends of the types and of the functions' ranges, and the points where a method changes. The
 * last is the double that comes closest to a multiple of pi/2. */
static const double edges[] = {0,
                               DBL_TRUE_MIN,
                               DBL_MIN,
                               0x1p-900,
                               FLT_TRUE_MIN,
                               FLT_MIN,
                               0x1p-54,
                               0x1p-25,
                               0.25,
                               0.5,
                               0x1.fffffep-1,
                               0x1.fffffffffffffp-1,
                               1,
                               0x1.0000000000001p0,
                               0x1.000002p0,
                               1.5,
                               M_PI_2,
                               2,
                               2.5,
                               3,
                               M_PI,
                               4,
                               6,
                               10,
                               20,
                               0x1.62e42ep6,
                               0x1.62e43p6,
                               103.9,
                               104,
                               176,
                               177,
                               0x1.62e42fefa39efp9,
                               0x1.62e42fefa39fp9,
                               745.1,
                               745.2,
                               1418,
                               1419,
                               0x1p23 - 0.5,
                               0x1p23,
                               0x1p23 + 1,
                               0x1p50,
                               0x1p52 - 0.5,
                               0x1p52 + 1,
                               0x1p53,
                               0x1p64,
                               FLT_MAX,
                               0x1p900,
                               0x1.8p1023,
                               DBL_MAX,
                               INFINITY,
                               NAN,
                               0x1.6ac5b262ca1ffp849};

static double signed_edge(int index) { return index % 2 ? -edges[index / 2] : edges[index / 2]; }

static int fill_with_edges(const function *f, tsm_dtype dtype) {
    (void)dtype;
    int each = 2 * TSM_COUNT_OF(edges), count = f->unary ? each : each * each;
    for (int i = 0; i < count; i++) {
        first[i] = signed_edge(i % each);
        second[i] = signed_edge(i / each);
    }
    return count;
}

static double random_scaled(uint64_t *seed, int low, int high) {
    double fraction = random_unit(seed);
    return ldexp(fraction + copysign(1, fraction), (int)random_between(seed, low, high));
}

static double sample(uint64_t *seed, tsm_dtype dtype, int kind) {
    bool single = dtype == TSM_FLOAT32;
    switch (kind) {
    case 0: return random_unit(seed);
    case 1: return 6 * random_unit(seed);
    case 2: return (single ? 105 : 750) * random_unit(seed);
    case 3: return 1 + random_scaled(seed, single ? -23 : -52, -2);
    case 4: return random_scaled(seed, -22, 22);
    case 5: return rint(random_scaled(seed, 0, 21)) * M_PI_2;
    default: return single ? random_scaled(seed, -149, 127) : random_scaled(seed, -1074, 1023);
    }
}

static int fill_with_samples(const function *f, tsm_dtype dtype) {
    enum { KINDS = 7 };
    uint64_t seed = f->primitive;
    for (int i = 0; i < SAMPLES; i++) {
        int kind = (int)((int64_t)i * KINDS / SAMPLES);
        first[i] = sample(&seed, dtype, kind);
        second[i] = sample(&seed, dtype, kind);
        if (f->primitive != TSM_OP_POWER) continue;
        /* Spreads the results over the type's range, where they test the logarithm hardest. */
        second[i] = sample(&seed, dtype, 2) / log(fabs(first[i]));
        if (first[i] < 0) second[i] = rint(second[i]);
    }
    return SAMPLES;
}

static void edge_values_follow_c99(void) { check_bounds(fill_with_edges); }
static void samples_are_within_their_bounds(void) { check_bounds(fill_with_samples); }

static void representable_powers_are_exact(void) {
    static double expected[SAMPLES];
    int count = 0;
    for (int64_t base = 2; base < 1000; base++) {
        for (int64_t power = base, exponent = 1; power < 1LL << 53; power *= base, exponent++) {
            first[count] = (double)base, second[count] = (double)exponent,
            expected[count++] = (double)power;
            first[count] = (double)power * (double)power, second[count] = 0.5,
            expected[count] = (double)power;
            count += power < 1 << 12;
        }
    }
    apply(TSM_OP_POWER, TSM_FLOAT64, count);
    for (int i = 0; i < count; i++) REQUIRE(results[i] == expected[i]);
    apply(TSM_OP_POWER, TSM_FLOAT32, count);
    for (int i = 0; i < count; i++) REQUIRE(results[i] == expected[i] || expected[i] > 0x1p24);
}

static void sigmoids_reach_one_and_never_pass_it(void) {
    static const tsm_primitive sigmoids[] = {TSM_OP_LOGISTIC, TSM_OP_TANH, TSM_OP_ERF};
    for (int k = 0; k < 2 * TSM_COUNT_OF(sigmoids); k++) {
        for (int i = 0; i < SAMPLES; i++) first[i] = 40.0 * i / SAMPLES;
        apply(sigmoids[k / 2], k % 2 ? TSM_FLOAT32 : TSM_FLOAT64, SAMPLES);
        for (int i = 0; i < SAMPLES; i++) REQUIRE(results[i] <= 1);
        CHECK(results[SAMPLES - 1] == 1);
        CHECK(results[0] == (sigmoids[k / 2] == TSM_OP_LOGISTIC ? 0.5 : 0));
    }
}

int main(void) {
    RUN_ON_EACH_ISA(edge_values_follow_c99);
    RUN_ON_EACH_ISA(samples_are_within_their_bounds);
    RUN_ON_EACH_ISA(representable_powers_are_exact);
    RUN_ON_EACH_ISA(sigmoids_reach_one_and_never_pass_it);
    return finish();
}
