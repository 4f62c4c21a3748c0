#include "base/utf8.h"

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

int32_t tsm_utf8_next(const char **text) {
    const unsigned char *s = (const unsigned char *)*text;
    size_t length = sequence_length(s);
    *text += length ? length : 1;
    if (length <= 1) return length ? s[0] : -1;
    int32_t character = s[0] & (0x7F >> length);
    for (size_t i = 1; i < length; i++) character = character << 6 | (s[i] & 0x3F);
    return character;
}

char *tsm_utf8_write(char *text, int32_t character) {
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    *text++ = (char)((more ? 0xFF80 >> more : 0) | character >> 6 * more);
    while (more--) *text++ = (char)(0x80 | (character >> 6 * more & 0x3F));
    return text;
}
