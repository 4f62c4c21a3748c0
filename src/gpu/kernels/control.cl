/* Small kernels that spare a run from waiting for the host. */
#include "gpu/kernels/status.h"

TSM_ENTRY(1) void count_iteration(TSM_BUFFER(counter), int64_t step) {
    TSM_GLOBAL int64_t *counter = TSM_AT(int64_t, counter);
    *counter = *counter * step + step; /* A step of 0 starts it again. */
}

TSM_ENTRY(64) void clear(TSM_GLOBAL uint32_t *words, int64_t count) {
    int64_t index = (int64_t)TSM_GROUP * 64 + TSM_ITEM;
    if (index < count) words[index] = 0;
}

typedef struct {
    int64_t count, check;
} screen_parameters;

/* Gives 1, and fails unless all of the totals are finite. */
TSM_ENTRY(1)
void screen(TSM_BUFFER(totals), TSM_BUFFER(one), TSM_BUFFER(status), screen_parameters p) {
    for (int64_t i = 0; i < p.count; i++) {
        double total = TSM_AT(double, totals)[i];
        if (total - total != 0) tsm_raise(TSM_AT(char, status), p.check, i);
    }
    *TSM_AT(double, one) = 1;
}
