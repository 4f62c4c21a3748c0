/* Replaces a file atomically. The new contents go to a temporary file beside it, which is synced
 * and then renamed, so a reader or a crash sees the old file or the new one and never a part.
 * Whoever has the old file open or mapped keeps it. The first failure sticks, so a writer checks
 * once. */
#ifndef TSM_BASE_REPLACE_H
#define TSM_BASE_REPLACE_H

#include "base/memory.h"

typedef struct tsm_replacement tsm_replacement;

/* `path` must outlive the replacement. On failure `*replacement` is NULL. */
tsm_status tsm_replacement_open(const char *path, const tsm_allocator *allocator,
                                tsm_replacement **replacement, tsm_error *error);

void tsm_replacement_write(tsm_replacement *replacement, const void *bytes, size_t count);

/* Ends the writing, and waits for the disk. Apart from the commit, so that several files can all be
 * complete before the first one takes its place. */
tsm_status tsm_replacement_finish(tsm_replacement *replacement, tsm_error *error);
tsm_status tsm_replacement_commit(tsm_replacement *replacement, tsm_error *error);

/* Gives the finished contents one more name, which is the path with a number added. `name` has room
 * for PATH_MAX bytes. False if the file system cannot do that. */
bool tsm_replacement_link(const tsm_replacement *replacement, char *name);

/* Removes the temporary file, unless it was committed. NULL is ignored. */
void tsm_replacement_close(tsm_replacement *replacement);

#endif
