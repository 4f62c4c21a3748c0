#include "base/table.h"

#include <string.h>

uint64_t tsm_hash_bytes(const void *bytes, size_t count) {
    const unsigned char *next = bytes;
    uint64_t hash = tsm_hash_word(1, count), word;
    for (; count >= sizeof word; count -= sizeof word, next += sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = tsm_hash_word(hash, word);
    }
    for (word = 0; count > 0; count--) word = word << 8 | next[count - 1];
    return tsm_hash_word(hash, word);
}

/* The entry that holds the key, or the free one where it belongs. */
static tsm_table_entry *probe(const tsm_table *table, const void *key, size_t key_bytes,
                              uint64_t hash) {
    for (size_t i = hash;; i++) {
        tsm_table_entry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->key) return entry;
        if (entry->hash == hash && entry->key_bytes == key_bytes &&
            memcmp(entry->key, key, key_bytes) == 0) {
            return entry;
        }
    }
}

void *tsm_table_find(const tsm_table *table, const void *key, size_t key_bytes) {
    if (!table->count) return NULL;
    return probe(table, key, key_bytes, tsm_hash_bytes(key, key_bytes))->value;
}

static bool grow(tsm_table *table, tsm_arena *arena) {
    tsm_table grown = {.count = table->count, .capacity = table->count ? 4 * table->capacity : 16};
    grown.entries = TSM_NEW(arena, tsm_table_entry, grown.capacity);
    if (!grown.entries) return false;
    for (size_t i = 0; i < table->capacity; i++) {
        tsm_table_entry old = table->entries[i];
        if (old.key) *probe(&grown, old.key, old.key_bytes, old.hash) = old;
    }
    *table = grown;
    return true;
}

tsm_table_entry *tsm_table_insert(tsm_table *table, tsm_arena *arena, const void *key,
                                  size_t key_bytes) {
    if (2 * table->count >= table->capacity && !grow(table, arena)) return NULL;
    uint64_t hash = tsm_hash_bytes(key, key_bytes);
    tsm_table_entry *entry = probe(table, key, key_bytes, hash);
    if (!entry->key) {
        *entry = (tsm_table_entry){key, key_bytes, hash, NULL};
        table->count++;
    }
    return entry;
}
