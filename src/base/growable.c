#include "base/growable.h"

#include <string.h>

#include "base/error.h"

/* No struct will grow to this, so a larger size is a field that was never set. */
enum { LARGEST = 4096 };

static size_t size_of(const void *growable) { return *(const size_t *)growable; }

static void copy_common_fields(void *to, const void *from) {
    size_t bytes = size_of(to) < size_of(from) ? size_of(to) : size_of(from);
    if (bytes <= sizeof bytes) return;
    memcpy((char *)to + sizeof bytes, (const char *)from + sizeof bytes, bytes - sizeof bytes);
}

tsm_status tsm_read_growable(void *ours, const void *given, const char *initializer,
                             tsm_error *error) {
    if (size_of(given) < sizeof(size_t) || size_of(given) > LARGEST) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "options must start from %s", initializer);
    }
    for (size_t i = size_of(ours); i < size_of(given); i++) {
        if (!((const char *)given)[i]) continue;
        return tsm_report(error, TSM_UNSUPPORTED,
                          "the options that start from %s set a field, at byte %zu, that is newer "
                          "than this library, which is tensmith " TSM_VERSION,
                          initializer, i);
    }
    copy_common_fields(ours, given);
    return TSM_OK;
}

void tsm_write_growable(void *given, const void *ours) { copy_common_fields(given, ours); }
