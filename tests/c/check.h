/* The C tests' harness. Each test_*.c is one program, whose main() is
 *     RUN(first_test); RUN(second_test); return finish(); */
#ifndef TSM_TESTS_CHECK_H
#define TSM_TESTS_CHECK_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int checks_failed;

static inline bool check(bool holds, const char *condition, const char *file, int line) {
    if (!holds) {
        fprintf(stderr, "%s:%d: does not hold: %s\n", file, line, condition);
        checks_failed++;
    }
    return holds;
}

static inline bool check_contains(const char *text, const char *part, const char *file, int line) {
    bool holds = strstr(text, part) != NULL;
    if (!holds) fprintf(stderr, "\"%s\" lacks \"%s\"\n", text, part);
    return check(holds, "the text contains the part", file, line);
}

/* These carry on, and give whether the check held. */
#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define CHECK_CONTAINS(text, part) check_contains(text, part, __FILE__, __LINE__)

/* For what the rest of the program cannot do without. */
#define REQUIRE(condition)                                \
    do {                                                  \
        if (!(condition)) {                               \
            check(false, #condition, __FILE__, __LINE__); \
            exit(EXIT_FAILURE);                           \
        }                                                 \
    } while (0)

#define RUN(test) (fprintf(stderr, "%s\n", #test), test())

static inline int finish(void) { return checks_failed ? EXIT_FAILURE : EXIT_SUCCESS; }

/* SplitMix64, so that a failure replays from its seed. */
static inline uint64_t random_bits(uint64_t *state) {
    uint64_t z = *state += 0x9E3779B97F4A7C15U;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9U;
    z = (z ^ z >> 27) * 0x94D049BB133111EBU;
    return z ^ z >> 31;
}

/* From `low` to `high`, both included. */
static inline int64_t random_between(uint64_t *state, int64_t low, int64_t high) {
    return low + (int64_t)(random_bits(state) % (uint64_t)(high - low + 1));
}

/* In [-1, 1). */
static inline double random_unit(uint64_t *state) {
    return (double)(random_bits(state) >> 11) * 0x1p-52 - 1;
}

#endif
