/* Reads and writes UTF-8, one character at a time. */
#ifndef TSM_BASE_UTF8_H
#define TSM_BASE_UTF8_H

#include "base/common.h"

/* Takes a character off the front of `*text`; it is 0 at the end. A byte that starts no well-formed
 * sequence is taken alone, and gives -1. */
int32_t tsm_utf8_next(const char **text);

/* Returns the end of the at most 4 bytes that it wrote. */
char *tsm_utf8_write(char *text, int32_t character);

#endif
