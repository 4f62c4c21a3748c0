/* Compares nests, so that a backend can prepare one for all the layers that repeat it. */
#include <string.h>

#include "plan/nest.h"

static bool same_instruction(const tsm_instruction *a, const tsm_instruction *b) {
    return a->opcode == b->opcode && a->primitive == b->primitive && a->dtype == b->dtype &&
           a->varies == b->varies && a->operand_count == b->operand_count &&
           memcmp(a->operands, b->operands, sizeof a->operands) == 0 && a->access == b->access &&
           a->extent == b->extent && a->stride == b->stride &&
           (a->origin == b->origin || !tsm_checks_index(a));
}

bool tsm_same_but_for_buffers(const tsm_nest *a, const tsm_nest *b) {
    size_t bytes = (size_t)a->rank * sizeof(int64_t);
    if (a->kind != b->kind || a->rank != b->rank || a->chunk != b->chunk ||
        a->chunk_stride != b->chunk_stride || a->accesses.count != b->accesses.count ||
        a->instructions.count != b->instructions.count ||
        memcmp(a->extents, b->extents, bytes) != 0) {
        return false;
    }
    for (int i = 0; i < a->accesses.count; i++) {
        const tsm_access *x = &a->accesses.items[i], *y = &b->accesses.items[i];
        if (!x->buffer != !y->buffer || x->dtype != y->dtype ||
            memcmp(x->strides, y->strides, bytes) != 0) {
            return false;
        }
    }
    for (int i = 0; i < a->instructions.count; i++) {
        if (!same_instruction(&a->instructions.items[i], &b->instructions.items[i])) return false;
    }
    return true;
}

uint64_t tsm_hash_nest(const tsm_nest *nest) {
    uint64_t hash = tsm_hash_bytes(nest->extents, (size_t)nest->rank * sizeof(int64_t));
    return tsm_hash_word(tsm_hash_word(hash, (uint64_t)nest->instructions.count),
                         (uint64_t)nest->accesses.count);
}
