/* Runs a heavy kernel as a plan would, on every instruction set and several machines, and compares
 * it with expected values. Every buffer has exactly the size that the contract allows. */
#ifndef TSM_TESTS_HEAVY_H
#define TSM_TESTS_HEAVY_H

#include "base/dtype.h"
#include "base/machine.h"
#include "check.h"
#include "kernels/heavy.h"

#include <math.h>

/* AVX-512's widths and tiles in portable code, which only these tests are built with. */
extern const tsm_heavy_kernels tsm_heavy_kernels_emulated;

static inline int list_builds(const tsm_heavy_kernels *builds[4]) {
    int count = 0;
    builds[count++] = &tsm_heavy_kernels_baseline;
    builds[count++] = &tsm_heavy_kernels_emulated;
#if defined(__x86_64__)
    if (tsm_isa_available(TSM_ISA_AVX2)) builds[count++] = &tsm_heavy_kernels_avx2;
    if (tsm_isa_available(TSM_ISA_AVX512)) builds[count++] = &tsm_heavy_kernels_avx512;
#endif
    return count;
}

static inline bool can_use_vnni(const tsm_heavy_kernels *build) {
#if defined(__x86_64__)
    if (build == &tsm_heavy_kernels_avx2) return tsm_has_vnni(TSM_ISA_AVX2);
    if (build == &tsm_heavy_kernels_avx512) return tsm_has_vnni(TSM_ISA_AVX512);
#else
    (void)build;
#endif
    return false;
}

/* Filled with NaN, so that a result shows it if it is read before it is written. */
static inline void *allocate(int64_t bytes) {
    static void *memory; /* gcc 12 mistakes a local here for a dangling pointer. */
    REQUIRE(posix_memalign(&memory, TSM_ALIGNMENT, (size_t)tsm_max(bytes, 1)) == 0);
    return memset(memory, 0xFF, (size_t)bytes);
}

static inline bool one_in(uint64_t *seed, int64_t count) {
    return random_between(seed, 1, count) == 1;
}

#define PICK(seed, ...) \
    ((const int64_t[]){ \
        __VA_ARGS__})[random_between(seed, 1, TSM_COUNT_OF(((int64_t[]){__VA_ARGS__}))) - 1]

/* ---- Operands ---- */

typedef struct {
    tsm_dtype dtype;
    int64_t count, origin; /* Of the elements in `memory`, and which is at [0, ..., 0]. */
    void *memory;
    double *values; /* The same, for references. */
} operand;

static inline void set_element(operand *x, int64_t index, double value) {
    tsm_store_float(x->dtype, x->memory, index, value);
    x->values[index] = tsm_load_float(x->dtype, x->memory, index);
}

static inline double element(const operand *x, int64_t offset) {
    return x->values[x->origin + offset];
}

static inline const void *origin_of(const operand *x) {
    return (const char *)x->memory + x->origin * (int64_t)tsm_dtype_size(x->dtype);
}

static inline operand random_operand(uint64_t *seed, tsm_dtype dtype, int rank,
                                     const int64_t *extents, const int64_t *strides) {
    operand x = {.dtype = dtype, .count = 1};
    for (int axis = 0; axis < rank; axis++) {
        int64_t reach = (extents[axis] - 1) * strides[axis];
        x.count += llabs(reach);
        x.origin += tsm_max(-reach, 0);
    }
    x.memory = allocate(x.count * (int64_t)tsm_dtype_size(dtype));
    x.values = allocate(x.count * (int64_t)sizeof(double));
    for (int64_t i = 0; i < x.count; i++) {
        if (tsm_dtype_is(dtype, TSM_FLOAT)) {
            set_element(&x, i, random_unit(seed));
        } else {
            int64_t bits = dtype == TSM_BOOL ? !one_in(seed, 4) : (int64_t)random_bits(seed);
            tsm_store_integer(dtype, x.memory, i, bits);
            x.values[i] = (double)bits;
        }
    }
    return x;
}

static inline operand random_array(uint64_t *seed, tsm_dtype dtype, int64_t count) {
    return random_operand(seed, dtype, 1, &count, (const int64_t[]){1});
}

static inline void free_operand(operand x) {
    free(x.memory);
    free(x.values);
}

/* Dense in row-major order, or dense in another order, or with gaps, reversals and repeats too. */
static inline void random_strides(uint64_t *seed, int rank, const int64_t *extents,
                                  int64_t *strides) {
    int order[TSM_MAX_RANK] = {0}, wildness = (int)random_between(seed, 0, 2);
    for (int i = 0; i < rank; i++) {
        int place = wildness > 0 ? (int)random_between(seed, 0, i) : i;
        order[i] = order[place];
        order[place] = i;
    }
    int64_t stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        if (wildness > 1 && one_in(seed, 3)) stride++;
        strides[order[i]] = stride * (wildness > 1 ? PICK(seed, 1, 1, 1, -1, 0) : 1);
        stride *= extents[order[i]];
    }
}

static inline void sprinkle_specials(uint64_t *seed, operand *x) {
    const double specials[] = {INFINITY, -INFINITY, NAN};
    for (int i = 0; i < 2; i++) {
        int64_t index = random_between(seed, 0, x->count - 1);
        set_element(x, index, specials[random_between(seed, 0, 2)]);
    }
}

/* ---- Running ---- */

/* What a result should be. A float may miss by `roundings` unit roundoffs of `scale`, the sum of
 * the sizes of its terms, which bounds a sum in any order. An integer must equal `bits`, modulo its
 * width. */
typedef struct {
    double value, scale, roundings;
    uint64_t bits;
    bool may_be_nan; /* Padding meets a weight that is not finite, and may count as zeros. */
} expectation;

typedef struct {
    size_t kernel; /* Its offset in tsm_heavy_kernels. */
    void *problem;
    tsm_call call;        /* Only its operands. */
    int64_t weight_bytes; /* If operand 1 may be packed: all of its memory. */
    const void *weight_memory;
    tsm_dtype dtype;
    int64_t rows, columns;
    const expectation *expected[2]; /* The second has one for each row, if it is not NULL. */
} trial;

static inline void offer_for_packing(trial *test, const operand *weights) {
    test->call.operands[1] = origin_of(weights);
    test->weight_memory = weights->memory;
    test->weight_bytes = weights->count * (int64_t)tsm_dtype_size(weights->dtype);
}

/* Moves each block out of the result, which shows one that comes early, twice or never. */
typedef struct {
    const trial *test;
    char *result, *kept;
    int64_t elements;
} consumer;

static inline void consume_block(void *context, tsm_result_block block) {
    consumer *state = context;
    int64_t size = (int64_t)tsm_dtype_size(state->test->dtype);
    REQUIRE(block.row >= 0 && block.rows > 0 && block.row + block.rows <= state->test->rows);
    REQUIRE(block.column >= 0 && block.columns > 0);
    REQUIRE(block.column + block.columns <= state->test->columns);
    for (int64_t row = block.row; row < block.row + block.rows; row++) {
        int64_t offset = (row * state->test->columns + block.column) * size;
        memcpy(state->kept + offset, state->result + offset, (size_t)(block.columns * size));
        memset(state->result + offset, 0xFF, (size_t)(block.columns * size));
    }
    state->elements += block.rows * block.columns;
}

/* From a copy that is not aligned even to its element, as weights in a file may be. */
static inline void *pack_weights(const tsm_heavy_kernels *build, const trial *test,
                                 const tsm_packing *packing) {
    char *copy = allocate(test->weight_bytes + 1);
    REQUIRE(test->weight_memory);
    memcpy(copy + 1, test->weight_memory, (size_t)test->weight_bytes);
    ptrdiff_t origin = (const char *)test->call.operands[1] - (const char *)test->weight_memory;
    void *packed = allocate(packing->bytes);
    for (int64_t task = packing->tasks - 1; task >= 0; task--) {
        build->pack(packing, copy + 1 + origin, packed, task);
    }
    free(copy);
    return packed;
}

typedef struct {
    void *results[2];
    tsm_packing packing;
} outcome;

static inline outcome run_trial(const tsm_heavy_kernels *build, const trial *test,
                                const tsm_machine *machine, bool consumes) {
    const tsm_kernel *kernel = (const tsm_kernel *)((const char *)build + test->kernel);
    tsm_work work;
    memset(&work, 0xFF, sizeof work);
    kernel->prepare(test->problem, machine, &work);
    int64_t size = (int64_t)tsm_dtype_size(test->dtype), count = test->rows * test->columns;
    tsm_call call = test->call;
    void *packed = work.packing.bytes ? pack_weights(build, test, &work.packing) : NULL;
    if (packed) call.operands[1] = packed;
    call.results[0] = allocate(count * size);
    call.results[1] = test->expected[1] ? allocate(test->rows * size) : NULL;
    call.scratch = allocate(work.scratch_bytes);
    consumer state = {test, call.results[0], consumes ? allocate(count * size) : NULL, 0};
    call.consume = consumes ? consume_block : NULL;
    call.context = &state;
    for (int64_t task = work.tasks - 1; task >= 0; task--) kernel->run(test->problem, &call, task);
    free(call.scratch);
    free(packed);
    if (!consumes) return (outcome){{call.results[0], call.results[1]}, work.packing};
    CHECK(state.elements == count);
    free(state.result);
    return (outcome){{state.kept, call.results[1]}, work.packing};
}

static inline bool meets(tsm_dtype dtype, const void *result, int64_t index, expectation expected) {
    if (dtype == TSM_INT32) return ((const uint32_t *)result)[index] == (uint32_t)expected.bits;
    if (dtype == TSM_INT64) return ((const uint64_t *)result)[index] == expected.bits;
    double actual = tsm_load_float(dtype, result, index);
    if (isnan(expected.value) || (expected.may_be_nan && isnan(actual))) return isnan(actual);
    if (isinf(expected.value)) return actual == expected.value;
    double roundoff = dtype == TSM_FLOAT32 ? 0x1p-24 : 2 * 0x1p-53; /* The reference rounds too. */
    return fabs(actual - expected.value) <= (expected.roundings + 1) * roundoff * expected.scale;
}

static inline bool all_meet(tsm_dtype dtype, const void *result, const expectation *expected,
                            int64_t count) {
    for (int64_t i = 0; expected && i < count; i++) {
        if (meets(dtype, result, i, expected[i])) continue;
        fprintf(stderr, "element %lld is %.9g, not %.9g\n", (long long)i,
                tsm_load_float(dtype, result, i), expected[i].value);
        return false;
    }
    return true;
}

/* NaN payloads aside. */
static inline bool have_same_bits(tsm_dtype dtype, const char *a, const char *b, int64_t count) {
    int64_t size = (int64_t)tsm_dtype_size(dtype);
    for (int64_t i = 0; a && i < count; i++) {
        if (memcmp(a + i * size, b + i * size, (size_t)size) == 0) continue;
        if (!isnan(tsm_load_float(dtype, a, i)) || !isnan(tsm_load_float(dtype, b, i)))
            return false;
    }
    return true;
}

/* The small caches make small problems cross every kind of block. */
static inline bool check_trial(const trial *test, uint64_t *seed) {
    const tsm_heavy_kernels *builds[4];
    tsm_machine alone = {1, 32 << 10, 512 << 10};
    tsm_machine crowd = {(int)PICK(seed, 2, 5, 64), 1 << 10, PICK(seed, 2, 16, 512) << 10, true};
    bool consumes = test->kernel != offsetof(tsm_heavy_kernels, attention) &&
                    test->kernel != offsetof(tsm_heavy_kernels, filter_gradient);
    bool holds = true;
    int64_t counts[] = {test->rows * test->columns, test->rows};
    for (int i = 0, build_count = list_builds(builds); i < build_count; i++) {
        crowd.has_vnni = can_use_vnni(builds[i]);
        outcome first = run_trial(builds[i], test, &alone, false);
        outcome second = run_trial(builds[i], test, &crowd, consumes);
        holds &= CHECK(memcmp(&first.packing, &second.packing, sizeof first.packing) == 0);
        for (int r = 0; r < 2; r++) {
            holds &= CHECK(all_meet(test->dtype, first.results[r], test->expected[r], counts[r]));
            holds &=
                CHECK(have_same_bits(test->dtype, first.results[r], second.results[r], counts[r]));
            free(first.results[r]);
            free(second.results[r]);
        }
    }
    return holds;
}

static inline void add_product(expectation *sum, double a, double b) {
    sum->value += a * b;
    sum->scale += fabs(a * b);
    sum->roundings++;
}

/* Runs `check_one` on each seed, and stops at the first that fails. */
static inline void sweep(bool (*check_one)(uint64_t *seed), uint64_t seeds) {
    for (uint64_t i = 0; i < seeds; i++) {
        uint64_t seed = i;
        if (check_one(&seed)) continue;
        fprintf(stderr, "with seed %llu\n", (unsigned long long)i);
        return;
    }
}

#endif
