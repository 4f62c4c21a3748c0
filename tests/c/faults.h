/* Plays a scenario again and again, with one allocation after another failing. The program's arenas
 * are built to allocate each piece apart, so the failures reach every place that uses one.
 *
 * That makes for thousands, so of those that come by the same chain of calls only the first fails.
 * It fails alone, which shows up a failure that is overlooked. A thorough run fails every one, and
 * again with all that follow it, which shows up a recovery that needs memory itself. */
#ifndef TSM_TESTS_FAULTS_H
#define TSM_TESTS_FAULTS_H

#include <execinfo.h>

#include "base/table.h"
#include "counting_allocator.h"

enum { MOST_CALLS = 12, MOST_ALLOCATIONS = 1 << 20, MOST_CHAINS = 1 << 20 };

static struct {
    counter count;
    int calls_compared; /* The innermost of a chain. */
    bool is_thorough, is_surveying, fails_alone, has_refused;
    bool is_chosen[MOST_ALLOCATIONS];
    uint64_t chains[MOST_CHAINS]; /* A hash set. */
    int64_t surveyed, failed;
} faults;

static inline bool comes_by_a_new_chain(void) {
    void *calls[MOST_CALLS];
    size_t count = (size_t)backtrace(calls, faults.calls_compared);
    uint64_t chain = tsm_hash_bytes(calls, count * sizeof *calls);
    for (uint64_t i = chain; faults.chains[i % MOST_CHAINS] != chain; i++) {
        if (faults.chains[i % MOST_CHAINS]) continue;
        faults.chains[i % MOST_CHAINS] = chain;
        return true;
    }
    return false;
}

static inline void *allocate_or_fail(void *context, size_t bytes, size_t alignment) {
    if (faults.is_surveying && faults.surveyed < MOST_ALLOCATIONS) {
        faults.is_chosen[faults.surveyed++] = faults.is_thorough || comes_by_a_new_chain();
    }
    void *memory = counted_allocate(context, bytes, alignment);
    faults.has_refused |= !memory;
    if (!memory && faults.fails_alone) faults.count.allowed = INT32_MAX;
    return memory;
}

static const tsm_allocator failing = {allocate_or_fail, counted_release, &faults.count};

static inline bool ran_out(tsm_status status, const tsm_error *error) {
    if (status != TSM_OUT_OF_MEMORY || !faults.has_refused) return false;
    CHECK(error->status == status);
    CHECK_CONTAINS(error->message, "memory");
    faults.count.allowed = INT32_MAX;
    faults.has_refused = false;
    return true;
}

/* Makes a call that reports to `error`, and makes it again with plenty if memory ran out. */
#define PERSIST(status, ...) \
    while (ran_out((status) = (__VA_ARGS__), &error)) continue

/* Uses `failing`, and gives a hash of all that it learns, which no failure may change. */
typedef uint64_t scenario(const void *subject);

static inline void fail_each_allocation(scenario *play, const void *subject, const char *name) {
    faults.count.allowed = INT32_MAX;
    faults.surveyed = 0;
    faults.is_surveying = true;
    uint64_t expected = play(subject);
    faults.is_surveying = false;
    for (int64_t i = 0; i < 2 * faults.surveyed; i++) {
        if (!faults.is_chosen[i / 2] || !(i % 2 || faults.is_thorough)) continue;
        faults.count.allowed = i / 2;
        faults.fails_alone = i % 2;
        faults.has_refused = false;
        faults.failed++;
        bool is_same = CHECK(play(subject) == expected);
        if (CHECK(faults.count.live == 0) && is_same) continue;
        fprintf(stderr, "%s, when allocation %lld fails%s\n", name, (long long)i / 2,
                faults.fails_alone ? " alone" : "");
        faults.count.live = 0;
    }
}

#endif
