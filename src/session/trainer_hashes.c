/* The hashes by which a checkpoint knows its model, and ranks know each other. */
#include <string.h>

#include "model/upgrade.h"
#include "session/trainer.h"

/* ---- Fingerprints: checkpoints hold them, so what is hashed, and how, must never change ---- */

typedef struct {
    uint64_t hash;
    tsm_status status;
    tsm_error *error;
} hasher;

static void hash_word(hasher *self, uint64_t word) {
    self->hash = (self->hash ^ word) * 0xFF51AFD7ED558CCDU;
    self->hash ^= self->hash >> 29;
}

static void hash_bytes(hasher *self, const void *bytes, size_t count) {
    hash_word(self, count);
    for (size_t done = 0; done < count; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (count - done >= sizeof word) {
            memcpy(&word, (const char *)bytes + done, sizeof word);
        } else {
            memcpy(&word, (const char *)bytes + done, count - done);
        }
        hash_word(self, word);
    }
}

static void hash_text(hasher *self, const char *text) { hash_bytes(self, text, strlen(text)); }

static void hash_names(hasher *self, tsm_names names) {
    hash_word(self, (uint64_t)names.count);
    for (int i = 0; i < names.count; i++) hash_text(self, names.items[i]);
}

static void hash_tensor(hasher *self, const tsm_model_tensor *stored, bool with_elements) {
    hash_word(self, stored->dtype);
    hash_bytes(self, stored->extents, (size_t)stored->rank * sizeof(int64_t));
    if (!with_elements || !stored->data || stored->dtype == TSM_STRING) return;
    if (self->status == TSM_OK) self->status = tsm_file_check(stored->file, self->error);
    if (self->status == TSM_OK) hash_bytes(self, stored->data, stored->bytes);
    tsm_file_drop_pages(stored->file, stored->data, stored->bytes);
}

static void hash_attribute(hasher *self, const tsm_model_attribute *attribute) {
    hash_text(self, attribute->name);
    for (int i = 0; i < attribute->count; i++) {
        tsm_model_kind kind = attribute->kind;
        if (kind == TSM_KIND_FLOAT || kind == TSM_KIND_FLOATS) {
            hash_bytes(self, &attribute->floats[i], sizeof(float));
        } else if (kind == TSM_KIND_INTEGER || kind == TSM_KIND_INTEGERS) {
            hash_word(self, (uint64_t)attribute->integers[i]);
        } else if (kind == TSM_KIND_STRING || kind == TSM_KIND_STRINGS) {
            hash_text(self, attribute->strings[i].data);
        } else if (tsm_attribute_tensor_count(attribute)) {
            hash_tensor(self, &attribute->tensors[i], true);
        }
    }
}

static void hash_node(void *self, const tsm_model_node *node) {
    hash_text(self, node->operator_name);
    hash_names(self, node->inputs);
    hash_names(self, node->outputs);
    for (int i = 0; i < node->attributes.count; i++)
        hash_attribute(self, &node->attributes.items[i]);
}

tsm_status tsm_trainer_fingerprint(tsm_trainer *trainer, tsm_model *model, uint64_t *fingerprint,
                                   tsm_error *error) {
    if (!trainer || !fingerprint) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "trainer or fingerprint is NULL");
    }
    tsm_model *inference, *saved = NULL;
    hasher self = {1, tsm_trainer_untrained_model(trainer, model, &inference, error), error};
    if (self.status == TSM_OK) self.status = tsm_unify_opsets(inference, &saved, error);
    tsm_model_close(inference);
    if (!saved) return self.status;
    tsm_visit_nodes(saved->graph.nodes, hash_node, &self);
    for (int i = 0; i < saved->functions.count; i++) {
        tsm_visit_nodes(saved->functions.items[i].nodes, hash_node, &self);
    }
    /* A sum, since a file lists its sparse initializers apart. */
    *fingerprint = self.hash;
    for (int i = 0; i < saved->graph.initializers.count; i++) {
        const tsm_model_tensor *stored = &saved->graph.initializers.items[i];
        self.hash = 1;
        hash_text(&self, stored->name);
        hash_tensor(&self, stored, !tsm_trained_value(trainer, stored));
        *fingerprint += self.hash;
    }
    tsm_model_close(saved);
    return self.status;
}

/* ---- What ranks compare ---- */

tsm_status tsm_find_identity(tsm_trainer *trainer, tsm_error *error) {
    hasher self = {.error = error};
    self.status = tsm_trainer_fingerprint(trainer, NULL, &self.hash, error);
    const tsm_model_graph *step = &trainer->session->model->graph;
    tsm_visit_nodes(step->nodes, hash_node, &self);
    for (int i = 0; i < step->initializers.count; i++) {
        const tsm_model_tensor *stored = &step->initializers.items[i];
        if (stored->name[0] == '@') hash_tensor(&self, stored, !tsm_trained_value(trainer, stored));
    }
    hash_word(&self, (uint64_t)trainer->accumulation_steps);
    hash_word(&self, (uint64_t)trainer->scale_growth_interval);
    trainer->identity = self.hash;
    return self.status;
}

uint64_t tsm_hash_settings(const tsm_trainer *trainer) {
    hasher self = {1};
    for (int i = 0; i < trainer->group_count; i++) {
        for (int input = TSM_UPDATE_SETTINGS; input < TSM_UPDATE_SCALE; input++) {
            double setting = tsm_optimizer_setting(&trainer->groups[i].optimizer, input);
            hash_bytes(&self, &setting, sizeof setting);
        }
    }
    return self.hash;
}
