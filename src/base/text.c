#include "base/text.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/utf8.h"

/* Makes room for `count` more bytes and a NUL. */
static bool reserve(tsm_text *text, size_t count) {
    if (text->failed) return false;
    if (count < text->capacity - text->length) return true;
    size_t needed = text->length + count + 1;
    size_t capacity = needed > 2 * text->capacity + 256 ? needed : 2 * text->capacity + 256;
    char *data = needed > count ? tsm_allocate(&text->allocator, capacity) : NULL;
    if (!data) {
        text->failed = true;
        return false;
    }
    if (text->data) memcpy(data, text->data, text->length);
    tsm_free(text->data);
    text->data = data;
    text->capacity = capacity;
    return true;
}

void tsm_text_append(tsm_text *text, const void *bytes, size_t count) {
    if (!reserve(text, count)) return;
    if (count) memcpy(text->data + text->length, bytes, count);
    text->length += count;
    text->data[text->length] = '\0';
}

void tsm_text_print(tsm_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int count = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (count < 0 || !reserve(text, (size_t)count)) return;
    va_start(arguments, format);
    vsnprintf(text->data + text->length, (size_t)count + 1, format, arguments);
    va_end(arguments);
    text->length += (size_t)count;
}

void tsm_text_json(tsm_text *text, const char *string) {
    tsm_text_append(text, "\"", 1);
    while (*string) {
        const char *start = string;
        int32_t character = tsm_utf8_next(&string);
        if (character == '"' || character == '\\') {
            tsm_text_print(text, "\\%c", character);
        } else if (character < 0x20) {
            tsm_text_print(text, "\\u%04x", character < 0 ? 0xFFFDU : (unsigned)character);
        } else {
            tsm_text_append(text, start, (size_t)(string - start));
        }
    }
    tsm_text_append(text, "\"", 1);
}

tsm_status tsm_text_finish(tsm_text *text, char **result, tsm_error *error) {
    tsm_text_append(text, "", 0);
    bool failed = text->failed;
    if (failed) tsm_free(text->data);
    *result = failed ? NULL : text->data;
    tsm_hand_over(*result);
    *text = tsm_text_make(&text->allocator);
    return failed ? tsm_out_of_memory(error) : TSM_OK;
}
