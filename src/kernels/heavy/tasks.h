/* Cuts the work of a heavy kernel into tasks. No choice made here may change a result's bits. */
#ifndef TSM_KERNELS_HEAVY_TASKS_H
#define TSM_KERNELS_HEAVY_TASKS_H

#include "kernels/heavy.h"

typedef struct {
    int64_t first, count;
} tsm_span;

static inline int64_t tsm_common_divisor(int64_t a, int64_t b) {
    while (b > 1) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return b == 1 ? 1 : a;
}

/* An odd number of cache lines, so that rows or arrays this far apart fall in different sets. */
static inline int64_t tsm_staggered(int64_t bytes) {
    return tsm_round_up(bytes, TSM_ALIGNMENT) | TSM_ALIGNMENT;
}

static inline bool tsm_can_cut(tsm_cut cut) { return cut.pieces * cut.unit < cut.extent; }

/* The fewest pieces of at most `limit`, or of one unit if that is more. */
static inline tsm_cut tsm_cut_within(int64_t extent, int64_t unit, int64_t limit) {
    if (extent <= limit) return (tsm_cut){extent, unit, 1};
    return (tsm_cut){extent, unit, tsm_divide_up(extent, tsm_max(limit / unit, 1) * unit)};
}

static inline tsm_span tsm_piece(tsm_cut cut, int64_t index) {
    if (cut.pieces == 1) return (tsm_span){0, cut.extent};
    int64_t first = tsm_piece_start(cut, index), end = tsm_piece_start(cut, index + 1);
    return (tsm_span){first, tsm_min(end, cut.extent) - first};
}

static inline int64_t tsm_largest_piece(tsm_cut cut) {
    if (cut.pieces == 1) return cut.extent;
    return tsm_round_up(tsm_divide_up(cut.extent, cut.pieces), cut.unit);
}

/* Takes the piece of the fastest-changing cut out of a task's number. */
static inline tsm_span tsm_take_piece(tsm_cut cut, int64_t *task) {
    if (cut.pieces == 1) return (tsm_span){0, cut.extent};
    tsm_span span = tsm_piece(cut, *task % cut.pieces);
    *task /= cut.pieces;
    return span;
}

/* How many tasks to make of `cost` operations on vectors: a few for each thread, so that one that
 * falls behind can be helped, but none so short that handing it over costs more than it saves. */
static inline int64_t tsm_tasks_wanted(const tsm_machine *machine, double cost) {
    const double least_cost = 16384, most_for_each_thread = 4;
    if (machine->threads <= 1 || cost < 2 * least_cost) return 1;
    double tasks = cost / least_cost, most = most_for_each_thread * machine->threads;
    return (int64_t)(tasks < most ? tasks : most);
}

/* Whether no thread would idle long while others do one task more. */
static inline bool tsm_shares_evenly(int64_t tasks, int64_t threads) {
    return tasks % threads == 0 || tasks >= 8 * threads;
}

static inline bool tsm_is_balanced(const tsm_machine *machine, int64_t tasks, int64_t wanted) {
    int64_t threads = machine->threads;
    if (wanted <= threads) return tasks >= wanted;
    return tasks >= wanted / threads * threads && tsm_shares_evenly(tasks, threads);
}

/* Cuts a grid finer until its tasks, times `copies`, are balanced. Pieces tend to a square, in
 * which each index of `rows` counts `row_weight` times, since that reads least of both operands. */
static inline void tsm_balance(const tsm_machine *machine, int64_t wanted, int64_t copies,
                               tsm_cut *rows, int64_t row_weight, tsm_cut *columns) {
    while (!tsm_is_balanced(machine, copies * rows->pieces * columns->pieces, wanted)) {
        bool is_tall = rows->extent * row_weight * columns->pieces > columns->extent * rows->pieces;
        if (tsm_can_cut(*rows) && (is_tall || !tsm_can_cut(*columns))) {
            rows->pieces++;
        } else if (tsm_can_cut(*columns)) {
            columns->pieces++;
        } else {
            return;
        }
    }
}

/* A thread with so many rows spends longer on using a panel of weights than on fetching it. */
#define TSM_ROWS_TO_HIDE_WEIGHTS 40

/* Cuts a product with packed weights. Threads take consecutive tasks, so they share out the axis
 * that changes slowest. That is the rows, which then stay in one core's cache from layer to layer,
 * unless they are so few that fetching all the weights in every core would take longer. Gives true
 * if it is the columns. */
static inline bool tsm_share_product(const tsm_machine *machine, int64_t wanted, int64_t copies,
                                     tsm_cut *rows, int64_t row_weight, tsm_cut *columns) {
    int64_t threads = tsm_min(machine->threads, wanted);
    int64_t teams = copies * rows->extent * row_weight / TSM_ROWS_TO_HIDE_WEIGHTS;
    teams = tsm_clamp(teams, 1, threads);
    while (!tsm_shares_evenly(copies * rows->pieces, teams) && tsm_can_cut(*rows)) rows->pieces++;
    while (!tsm_is_balanced(machine, copies * rows->pieces * columns->pieces, wanted)) {
        int64_t tasks = copies * rows->pieces * columns->pieces;
        if (tsm_can_cut(*columns)) {
            columns->pieces++;
        } else if (tsm_can_cut(*rows) && (!tsm_shares_evenly(tasks, threads) || tasks == threads)) {
            rows->pieces++;
        } else {
            break;
        }
    }
    return teams == 1;
}

#endif
