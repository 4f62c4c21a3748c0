/* SHA-256, as FIPS 180-4 defines it. */
#ifndef TSM_CODEGEN_DIGEST_H
#define TSM_CODEGEN_DIGEST_H

#include "base/common.h"

#define TSM_DIGEST_LENGTH 64

typedef struct {
    char text[TSM_DIGEST_LENGTH + 1]; /* In lower-case hexadecimal. */
} tsm_digest;

tsm_digest tsm_digest_of(const void *bytes, size_t count);

#endif
