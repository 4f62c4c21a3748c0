/* Fills in a tsm_error. Every function here accepts a NULL error. */
#ifndef TSM_BASE_ERROR_H
#define TSM_BASE_ERROR_H

#include <stdarg.h>

#include "base/common.h"
#include "tensmith.h"

/* Replaces the status and the message. Returns `status`, so that a caller can return the call. */
tsm_status tsm_report(tsm_error *error, tsm_status status, const char *format, ...)
    TSM_PRINTF(3, 4);

/* Adds to the message. One that no longer fits is cut between characters and ends in "...". */
void tsm_report_more(tsm_error *error, const char *format, ...) TSM_PRINTF(2, 3);
void tsm_report_more_v(tsm_error *error, const char *format, va_list arguments) TSM_PRINTF(2, 0);

/* Passes on a failure that was recorded elsewhere. */
static inline tsm_status tsm_pass_on(tsm_error *error, const tsm_error *cause) {
    if (error && error != cause) *error = *cause;
    return cause->status;
}

static inline tsm_status tsm_out_of_memory(tsm_error *error) {
    tsm_report(error, TSM_OUT_OF_MEMORY, "out of memory");
    return TSM_OUT_OF_MEMORY;
}

#endif
