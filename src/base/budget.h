/* A limit on the memory that a session or a trainer holds. A budget passes for a tsm_allocator, so
 * whatever is given the session's allocator is counted without knowing it. It costs two atomic
 * operations for each block, and arenas take few blocks.
 *
 * It lives until its last owner has closed it and its last block is released. */
#ifndef TSM_BASE_BUDGET_H
#define TSM_BASE_BUDGET_H

#include <stdatomic.h>

#include "base/common.h"
#include "tensmith.h"

typedef struct {
    tsm_allocator source;
    size_t limit;
    atomic_size_t used;    /* The bytes of its blocks, and 1 for each owner. */
    atomic_size_t refused; /* The last request that failed; 0 if the source failed it. */
    atomic_uint refusals;  /* So far. If it has not changed, the limit is not why a call failed. */
} tsm_budget;

/* Makes `*counted` give out at most `limit` bytes of `source` at once, or what the machine has if
 * that is 0. A source that has a budget already is shared. False if memory ran out. */
bool tsm_budget_open(const tsm_allocator *source, size_t limit, tsm_allocator *counted);
void tsm_budget_close(const tsm_allocator *counted);

/* NULL if `allocator` has none, or is NULL. */
tsm_budget *tsm_budget_of(const tsm_allocator *allocator);

/* For memory.c. A charge that would pass the limit is not made, and is false. */
bool tsm_budget_charge(tsm_budget *budget, size_t bytes);
void tsm_budget_refund(tsm_budget *budget, size_t bytes);

/* Returns `status`. If the budget is why memory ran out, the message is made to say so. */
tsm_status tsm_budget_explain(const tsm_allocator *counted, tsm_status status, tsm_error *error);

/* For messages: `tsm_format_bytes(1536).text` is "1.5 KiB". */
typedef struct {
    char text[24];
} tsm_byte_label;

tsm_byte_label tsm_format_bytes(size_t bytes);

#endif
