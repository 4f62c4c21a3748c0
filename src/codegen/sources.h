/* The text of the files that generated code includes: src/kernels and base/common.h. The build
 * embeds them, by cmake/embed.cmake. */
#ifndef TSM_CODEGEN_SOURCES_H
#define TSM_CODEGEN_SOURCES_H

#include "base/text.h"

typedef struct {
    const char *path; /* Below src/, as an #include spells it. */
    const char *text;
} tsm_source;

extern const tsm_source tsm_sources[];
extern const int tsm_source_count;

/* Appends the file, with each embedded file that it includes in place of the first #include that
 * names it, so the result needs only the system's headers. */
void tsm_append_source(tsm_text *text, const char *path);

#endif
