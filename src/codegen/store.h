/* The disk cache of compiled libraries: a folder with one file for each, named by its key.
 *
 * Processes share it without locks. An entry appears by a rename, so it is whole or absent, and it
 * ends in its key and a checksum, so one that is damaged is as good as absent. Nothing is read from
 * a folder that another user could have written to. No failure here fails a compile. */
#ifndef TSM_CODEGEN_STORE_H
#define TSM_CODEGEN_STORE_H

#include "base/file.h"
#include "codegen/digest.h"
#include "codegen/host.h"

typedef struct {
    tsm_path folder;
    const char *problem; /* Why it cannot be used, or NULL. */
    int64_t limit_bytes;
} tsm_store;

/* Makes the folder if it is missing. */
void tsm_store_open(tsm_store *store, tsm_environment environment);

/* The entry, whose first `*bytes` are the library, or NULL. The caller closes it. */
tsm_file *tsm_store_find(const tsm_store *store, const tsm_digest *key,
                         const tsm_allocator *allocator, size_t *bytes);

/* Then evicts the entries that were used least recently, down to the limit. The entry is written in
 * `work_folder` first, which must be inside the store's. */
void tsm_store_add(const tsm_store *store, const tsm_digest *key, const tsm_file *library,
                   const char *work_folder, const tsm_allocator *allocator);

#endif
