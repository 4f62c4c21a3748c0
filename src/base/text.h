/* A growing buffer of text or bytes. Running out of memory sticks, so a writer checks once. */
#ifndef TSM_BASE_TEXT_H
#define TSM_BASE_TEXT_H

#include "base/memory.h"

typedef struct {
    tsm_allocator allocator;
    char *data; /* NULL until something is added; then NUL-terminated. Release with tsm_free(). */
    size_t length, capacity;
    bool failed;
} tsm_text;

static inline tsm_text tsm_text_make(const tsm_allocator *allocator) {
    return (tsm_text){.allocator = tsm_allocator_or_default(allocator)};
}

void tsm_text_append(tsm_text *text, const void *bytes, size_t count);
void tsm_text_print(tsm_text *text, const char *format, ...) TSM_PRINTF(2, 3);

/* Appends `string` as a JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD. */
void tsm_text_json(tsm_text *text, const char *string);

/* Hands the text over, for the caller to release with tsm_free(), or reports that memory ran out.
 */
tsm_status tsm_text_finish(tsm_text *text, char **result, tsm_error *error);

#endif
