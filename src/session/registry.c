#include "session/registry.h"

#include <string.h>

#include "base/table.h"

static size_t bucket_of(const tsm_registry *registry, uint64_t hash) {
    return hash & (registry->bucket_count - 1);
}

tsm_entry *tsm_registry_find(const tsm_registry *registry, const tsm_text *key) {
    if (!registry->count) return NULL;
    uint64_t hash = tsm_hash_bytes(key->data, key->length);
    tsm_entry *entry = registry->buckets[bucket_of(registry, hash)];
    while (entry && (entry->hash != hash || entry->key_bytes != key->length ||
                     memcmp(entry->key, key->data, key->length) != 0)) {
        entry = entry->next;
    }
    return entry;
}

tsm_entry *tsm_registry_next(const tsm_registry *registry, const tsm_entry *entry) {
    if (entry && entry->next) return entry->next;
    size_t first = entry ? bucket_of(registry, entry->hash) + 1 : 0;
    for (size_t i = first; i < registry->bucket_count; i++) {
        if (registry->buckets[i]) return registry->buckets[i];
    }
    return NULL;
}

static void link_entry(tsm_registry *registry, tsm_entry *entry) {
    tsm_entry **bucket = &registry->buckets[bucket_of(registry, entry->hash)];
    entry->next = *bucket;
    *bucket = entry;
    registry->count++;
}

static bool grow(tsm_registry *registry, const tsm_allocator *allocator) {
    tsm_registry grown = {.bucket_count = registry->count ? 4 * registry->bucket_count : 16};
    grown.buckets = tsm_allocate_zeroed(allocator, grown.bucket_count * sizeof(tsm_entry *));
    if (!grown.buckets) return false;
    for (tsm_entry *entry = tsm_registry_next(registry, NULL), *next; entry; entry = next) {
        next = tsm_registry_next(registry, entry);
        link_entry(&grown, entry);
    }
    tsm_free(registry->buckets);
    *registry = grown;
    return true;
}

bool tsm_registry_add(tsm_registry *registry, const tsm_allocator *allocator, tsm_entry *entry) {
    if (registry->count == registry->bucket_count && !grow(registry, allocator)) return false;
    entry->hash = tsm_hash_bytes(entry->key, entry->key_bytes);
    link_entry(registry, entry);
    return true;
}

void tsm_registry_remove(tsm_registry *registry, const tsm_entry *entry) {
    tsm_entry **link = &registry->buckets[bucket_of(registry, entry->hash)];
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    registry->count--;
}
