/* Makes loaded machine code of C source, from the disk cache if it can.
 *
 * What is loaded is always a private copy that no longer has a name, so nothing that later happens
 * to the cache can reach a running process. */
#ifndef TSM_CODEGEN_LIBRARY_H
#define TSM_CODEGEN_LIBRARY_H

#include <pthread.h>

#include "codegen/compiler.h"

typedef struct {
    void *handle;
    const void *symbol; /* The address of the one that was asked for. */
    bool is_from_cache;
} tsm_library;

typedef struct {
    const tsm_text *source;
    const char *symbol;
    tsm_isa isa;
    tsm_environment environment;
    tsm_compiler_control *control;
    pthread_mutex_t *loader_lock; /* Held around dlopen(), which a fork must not interrupt. */
} tsm_library_request;

/* `arena` is for temporary use, and does not escape. */
tsm_status tsm_library_obtain(const tsm_library_request *request, tsm_arena *arena,
                              tsm_library *library, tsm_error *error);
void tsm_library_close(const tsm_library *library);

#endif
