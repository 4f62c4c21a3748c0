#include "base/error.h"

#include <stdio.h>
#include <string.h>

const char *tsm_version(void) { return TSM_VERSION; }

void tsm_report_more_v(tsm_error *error, const char *format, va_list arguments) {
    if (!error) return;
    size_t used = strlen(error->message);
    size_t room = sizeof error->message - used;
    int wanted = vsnprintf(error->message + used, room, format, arguments);
    if (wanted < 0 || (size_t)wanted < room) return;
    size_t cut = sizeof error->message - sizeof "...";
    while (cut > 0 && (error->message[cut] & 0xC0) == 0x80) cut--; /* Inside a UTF-8 sequence. */
    memset(error->message + cut, '.', sizeof error->message - 1 - cut);
}

void tsm_report_more(tsm_error *error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tsm_report_more_v(error, format, arguments);
    va_end(arguments);
}

tsm_status tsm_report(tsm_error *error, tsm_status status, const char *format, ...) {
    if (!error) return status;
    error->status = status;
    error->message[0] = '\0';
    va_list arguments;
    va_start(arguments, format);
    tsm_report_more_v(error, format, arguments);
    va_end(arguments);
    return status;
}
