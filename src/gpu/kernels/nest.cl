/* What the kernels of nests share. gpu/emit.c writes the rest. */
#include "gpu/kernels/status.h"
#include "kernels/element.h"

/* Gives each of a team's `lanes` work-items their values combined, in an order that depends on
 * `lanes` alone. That is a multiple of 16. `shared` has an element for each item of the group. */
#define TSM_COMBINE_LANES(combine, shared, value)                                 \
    shared[TSM_ITEM] = value;                                                     \
    TSM_BARRIER();                                                                \
    if (lane < 16) {                                                              \
        for (int other = 16; other < lanes; other += 16)                          \
            value = combine(value, shared[TSM_ITEM + other]);                     \
        shared[TSM_ITEM] = value;                                                 \
    }                                                                             \
    TSM_BARRIER();                                                                \
    value = shared[TSM_ITEM - lane];                                              \
    TSM_UNROLL_FULLY for (int other = 1; other < 16; other++)                     \
        value = combine(value, shared[TSM_ITEM - lane + other]);                  \
    TSM_BARRIER()
