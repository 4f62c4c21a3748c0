/* The text of src/kernels and base/common.h, which generated code includes, and of the exporter's
 * templates. The build compresses and embeds them, by cmake/embed.cmake. */
#ifndef TSM_CODEGEN_SOURCES_H
#define TSM_CODEGEN_SOURCES_H

#include "base/text.h"

typedef struct {
    const char *path; /* Below src/, as an #include spells it. */
    const unsigned char *deflated;
    size_t length;
} tsm_source;

extern const tsm_source tsm_sources[];
extern const int tsm_source_count;

/* Appends file number `source` as it is. */
void tsm_append_source_file(tsm_text *text, int source);

/* Appends the file, with each embedded file that it includes in place of the first #include that
 * names it, so the result needs only the system's headers. */
void tsm_append_source(tsm_text *text, const char *path);

/* The same for file number `source`, but it leaves out those that are flagged, and flags the rest.
 */
void tsm_append_source_once(tsm_text *text, int source, bool *is_appended);

/* The file's number, or -1. */
int tsm_find_source(const char *path);

#endif
