#include "base/budget.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "base/memory.h"

/* tsm_allocate() goes to the budget's source instead, so this only marks an allocator. */
static void *mark_of_budget(void *context, size_t bytes, size_t alignment) {
    (void)context, (void)bytes, (void)alignment;
    return NULL;
}

tsm_budget *tsm_budget_of(const tsm_allocator *allocator) {
    return allocator && allocator->allocate == mark_of_budget ? allocator->context : NULL;
}

bool tsm_budget_open(const tsm_allocator *source, size_t limit, tsm_allocator *counted) {
    tsm_budget *budget = tsm_budget_of(source);
    if (!budget) {
        budget = tsm_allocate(source, sizeof *budget);
        if (!budget) return false;
        *budget = (tsm_budget){tsm_allocator_or_default(source)};
        budget->limit = limit ? limit : (size_t)tsm_available_memory();
    }
    atomic_fetch_add_explicit(&budget->used, 1, memory_order_relaxed);
    *counted = (tsm_allocator){mark_of_budget, NULL, budget};
    return true;
}

void tsm_budget_close(const tsm_allocator *counted) { tsm_budget_refund(counted->context, 1); }

/* The count never passes the limit even briefly, so one thread's excess cannot fail another. */
bool tsm_budget_charge(tsm_budget *budget, size_t bytes) {
    size_t used = atomic_load_explicit(&budget->used, memory_order_relaxed);
    while (used <= budget->limit && bytes <= budget->limit - used) {
        if (atomic_compare_exchange_weak(&budget->used, &used, used + bytes)) return true;
    }
    budget->refused = bytes;
    budget->refusals++;
    return false;
}

void tsm_budget_refund(tsm_budget *budget, size_t bytes) {
    if (atomic_fetch_sub_explicit(&budget->used, bytes, memory_order_acq_rel) == bytes) {
        tsm_free(budget);
    }
}

tsm_status tsm_budget_explain(const tsm_allocator *counted, tsm_status status, tsm_error *error) {
    const tsm_budget *budget = counted->context;
    size_t refused = status == TSM_OUT_OF_MEMORY ? budget->refused : 0;
    if (refused && error && !strstr(error->message, "memory_limit")) {
        tsm_report_more(error, "; another %s would pass memory_limit, which is %s",
                        tsm_format_bytes(refused).text, tsm_format_bytes(budget->limit).text);
    }
    return status;
}

tsm_byte_label tsm_format_bytes(size_t bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    for (; amount >= 1024; unit++) amount /= 1024;
    tsm_byte_label label;
    snprintf(label.text, sizeof label.text, "%.4g %s", amount, units[unit]);
    return label;
}
