/* Hashing, and a hash table in an arena that maps byte strings to pointers. */
#ifndef TSM_BASE_TABLE_H
#define TSM_BASE_TABLE_H

#include "base/memory.h"

static inline uint64_t tsm_hash_word(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15U;
    return hash ^ (hash >> 32);
}

uint64_t tsm_hash_bytes(const void *bytes, size_t count);

typedef struct {
    const void *key;
    size_t key_bytes;
    uint64_t hash;
    void *value;
} tsm_table_entry;

/* Empty when zeroed. Entries are never removed. Keys are not copied, and must outlive the table. */
typedef struct {
    tsm_table_entry *entries;
    size_t count, capacity;
} tsm_table;

/* The value stored under the key, or NULL. */
void *tsm_table_find(const tsm_table *table, const void *key, size_t key_bytes);

/* The key's entry, which is added with a NULL value if it was missing. NULL if memory ran out. The
 * pointer holds until the next insertion; its `key` may be repointed at an equal copy. */
tsm_table_entry *tsm_table_insert(tsm_table *table, tsm_arena *arena, const void *key,
                                  size_t key_bytes);

#endif
