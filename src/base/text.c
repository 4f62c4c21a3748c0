#include "base/text.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"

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

/* The length of the well-formed UTF-8 sequence at `s`, or 0. */
static size_t sequence_length(const unsigned char *s) {
    if (s[0] < 0x80) return 1;
    if (s[0] < 0xC2 || s[0] > 0xF4) return 0;
    size_t length = s[0] < 0xE0 ? 2 : s[0] < 0xF0 ? 3 : 4;
    /* The second byte's range excludes overlong forms, surrogates and what lies past U+10FFFF. */
    unsigned low = s[0] == 0xE0 ? 0xA0 : s[0] == 0xF0 ? 0x90 : 0x80;
    unsigned high = s[0] == 0xED ? 0x9F : s[0] == 0xF4 ? 0x8F : 0xBF;
    if (s[1] < low || s[1] > high) return 0;
    for (size_t i = 2; i < length; i++) {
        if ((s[i] & 0xC0) != 0x80) return 0;
    }
    return length;
}

void tsm_text_json(tsm_text *text, const char *string) {
    tsm_text_append(text, "\"", 1);
    for (const unsigned char *s = (const unsigned char *)string; *s;) {
        size_t length = sequence_length(s);
        if (*s == '"' || *s == '\\') {
            tsm_text_print(text, "\\%c", *s);
        } else if (*s < 0x20 || !length) {
            tsm_text_print(text, "\\u%04x", length ? *s : 0xFFFDU);
        } else {
            tsm_text_append(text, s, length);
        }
        s += length ? length : 1;
    }
    tsm_text_append(text, "\"", 1);
}

tsm_status tsm_text_finish(tsm_text *text, char **result, tsm_error *error) {
    tsm_text_append(text, "", 0);
    bool failed = text->failed;
    if (failed) tsm_free(text->data);
    *result = failed ? NULL : text->data;
    *text = tsm_text_make(&text->allocator);
    return failed ? tsm_out_of_memory(error) : TSM_OK;
}
