/* The stable sort: by insertion for short rows, and otherwise by radix from the lowest byte up. */
#include "kernels/heavy/entries.h"
#include "kernels/heavy/tasks.h"

/* Below this many keys, clearing and summing a pass's counters costs more than the pass. */
enum { SHORTEST_RADIX_ROW = 64, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };

typedef struct {
    uint64_t key;
    int64_t position;
} entry;

static void sort_by_insertion(entry *entries, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        entry next = entries[i];
        int64_t place = i;
        for (; place > 0 && entries[place - 1].key > next.key; place--) {
            entries[place] = entries[place - 1];
        }
        entries[place] = next;
    }
}

static void sort_by_digit(entry *to, const entry *from, int64_t count, int shift) {
    int64_t places[DIGITS] = {0};
    for (int64_t i = 0; i < count; i++) places[(from[i].key >> shift) % DIGITS]++;
    for (int64_t digit = 0, total = 0; digit < DIGITS; digit++) {
        int64_t size = places[digit];
        places[digit] = total;
        total += size;
    }
    for (int64_t i = 0; i < count; i++) to[places[(from[i].key >> shift) % DIGITS]++] = from[i];
}

/* Returns whichever array ends up sorted. Digits that all keys share take no pass, so narrow keys
 * cost no more for having been widened. */
static entry *sort_by_radix(entry *entries, entry *spare, int64_t count) {
    uint64_t varying = 0;
    for (int64_t i = 1; i < count; i++) varying |= entries[i].key ^ entries[0].key;
    for (int shift = 0; shift < 64; shift += DIGIT_BITS) {
        if ((varying >> shift) % DIGITS == 0) continue;
        sort_by_digit(spare, entries, count, shift);
        entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

static void sort_row(int64_t *positions, const uint64_t *keys, int64_t count, entry *entries) {
    for (int64_t i = 0; i < count; i++) entries[i] = (entry){keys[i], i};
    if (count < SHORTEST_RADIX_ROW) {
        sort_by_insertion(entries, count);
    } else {
        entries = sort_by_radix(entries, entries + count, count);
    }
    for (int64_t i = 0; i < count; i++) positions[i] = entries[i].position;
}

void TSM_KERNEL(prepare_argsort)(void *untyped, const tsm_machine *machine, tsm_work *work) {
    const double cost_of_key = 16;
    tsm_argsort_problem *problem = untyped;
    double cost = cost_of_key * (double)problem->rows * (double)problem->columns;
    problem->plan =
        (tsm_cut){problem->rows, 1, tsm_min(tsm_tasks_wanted(machine, cost), problem->rows)};
    *work = (tsm_work){.tasks = problem->plan.pieces,
                       .scratch_bytes = 2 * problem->columns * (int64_t)sizeof(entry)};
}

void TSM_KERNEL(run_argsort)(const void *untyped, const tsm_call *call, int64_t task) {
    const tsm_argsort_problem *problem = untyped;
    const uint64_t *keys = call->operands[0];
    int64_t *positions = call->results[0], columns = problem->columns;
    tsm_span rows = tsm_piece(problem->plan, task);
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        sort_row(positions + row * columns, keys + row * columns, columns, call->scratch);
    }
}
