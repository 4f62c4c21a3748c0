/* A set of objects that are found by a key of bytes, and that come and go. Each object begins with
 * its tsm_entry, and owns its key. */
#ifndef TSM_SESSION_REGISTRY_H
#define TSM_SESSION_REGISTRY_H

#include "base/text.h"

typedef struct tsm_entry {
    struct tsm_entry *next;
    const void *key;
    size_t key_bytes;
    uint64_t hash;
} tsm_entry;

/* Empty when zeroed. Release `buckets` with tsm_free(). */
typedef struct {
    tsm_entry **buckets;
    size_t bucket_count, count;
} tsm_registry;

tsm_entry *tsm_registry_find(const tsm_registry *registry, const tsm_text *key);

/* The entry's key is set, and is not in the registry. False if memory ran out. */
bool tsm_registry_add(tsm_registry *registry, const tsm_allocator *allocator, tsm_entry *entry);

void tsm_registry_remove(tsm_registry *registry, const tsm_entry *entry);

/* The entry after `entry`, or the first if that is NULL; NULL after the last. */
tsm_entry *tsm_registry_next(const tsm_registry *registry, const tsm_entry *entry);

#endif
