/* The public structs that begin with their own size, so that a program and the library need not
 * have been compiled with the same header. */
#ifndef TSM_BASE_GROWABLE_H
#define TSM_BASE_GROWABLE_H

#include "base/common.h"
#include "tensmith.h"

/* Copies the caller's struct over ours, which holds its own size and the defaults. The fields that
 * an older caller lacks keep those. The ones that only a newer caller has must be zero, since they
 * would otherwise ask for something and not get it. `initializer` names the macro, for messages. */
tsm_status tsm_read_growable(void *ours, const void *given, const char *initializer,
                             tsm_error *error);

/* Fills in the fields that both have, but for the size. */
void tsm_write_growable(void *given, const void *ours);

#endif
