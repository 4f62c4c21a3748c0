/* A temporary folder for one test program, which is also its cache of compiled loops. */
#ifndef TSM_TESTS_SCRATCH_FOLDER_H
#define TSM_TESTS_SCRATCH_FOLDER_H

#include <ftw.h>

#include "check.h"

static char scratch[] = "/tmp/tensmith-test-XXXXXX";

static inline void make_scratch(void) {
    REQUIRE(mkdtemp(scratch));
    REQUIRE(setenv("TENSMITH_CACHE_DIR", scratch, 1) == 0);
}

/* Valid until the next call. */
static inline const char *in_scratch(const char *name) {
    static char path[sizeof scratch + 64];
    snprintf(path, sizeof path, "%s/%s", scratch, name);
    return path;
}

static inline int remove_entry(const char *path, const struct stat *status, int kind,
                               struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static inline void remove_scratch(void) {
    CHECK(nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
}

#endif
