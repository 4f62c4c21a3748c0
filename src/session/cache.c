/* The session's stages, of which the least recently used go when there are too many. One that is in
 * use stays, so the cache can be over its capacity until it is next trimmed. */
#include "base/error.h"
#include "session/session.h"

static void use(tsm_session *session, tsm_stage *stage) {
    stage->users++;
    stage->last_used = ++session->clock;
}

tsm_stage *tsm_cache_find(tsm_session *session, tsm_registry *stages, const tsm_text *key) {
    pthread_mutex_lock(&session->cache_lock);
    tsm_stage *stage = (tsm_stage *)tsm_registry_find(stages, key);
    if (stage) use(session, stage);
    pthread_mutex_unlock(&session->cache_lock);
    return stage;
}

void tsm_cache_release(tsm_session *session, tsm_stage *stage) {
    if (stage->graph) { /* It holds no constants, so this needs no lock. */
        tsm_stage_destroy(session, stage);
        return;
    }
    pthread_mutex_lock(&session->cache_lock);
    stage->users--;
    pthread_mutex_unlock(&session->cache_lock);
}

/* Takes out the stage that should go next, if there are more than `capacity`. */
static tsm_stage *evict(tsm_session *session, tsm_registry *stages, size_t capacity) {
    tsm_stage *oldest = NULL;
    pthread_mutex_lock(&session->cache_lock);
    tsm_entry *entry = stages->count > capacity ? tsm_registry_next(stages, NULL) : NULL;
    for (; entry; entry = tsm_registry_next(stages, entry)) {
        tsm_stage *stage = (tsm_stage *)entry;
        if (!stage->users && (!oldest || stage->last_used < oldest->last_used)) oldest = stage;
    }
    if (oldest) tsm_registry_remove(stages, &oldest->entry);
    pthread_mutex_unlock(&session->cache_lock);
    return oldest;
}

void tsm_cache_trim(tsm_session *session, size_t capacity) {
    tsm_stage *stage;
    while ((stage = evict(session, &session->stages, capacity)) ||
           (stage = evict(session, &session->body_stages, capacity))) {
        tsm_stage_destroy(session, stage);
    }
}

tsm_status tsm_cache_add(tsm_session *session, tsm_registry *stages, const tsm_text *key,
                         tsm_stage *stage, tsm_error *error) {
    if (stage->graph) return TSM_OK;
    stage->entry.key = tsm_arena_copy(&stage->arena, key->data, key->length);
    stage->entry.key_bytes = key->length;
    pthread_mutex_lock(&session->cache_lock);
    use(session, stage);
    bool is_added =
        stage->entry.key && tsm_registry_add(stages, &session->allocator, &stage->entry);
    pthread_mutex_unlock(&session->cache_lock);
    if (is_added) return TSM_OK;
    tsm_stage_destroy(session, stage);
    return tsm_out_of_memory(error);
}
