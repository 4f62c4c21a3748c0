/* Gathers a plan's constants into one file: a heading, and then each constant as its reader wants
 * it, dense or packed for the target, at a multiple of TSM_ALIGNMENT. Equal ones are stored once.
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "export/export.h"

static void append(tsm_exporter *exporter, const void *data, size_t bytes) {
    static const char zeros[TSM_ALIGNMENT];
    tsm_export_weights *weights = &exporter->weights;
    int64_t padded = tsm_round_up((int64_t)bytes, TSM_ALIGNMENT);
    TSM_APPEND(&exporter->arena, &weights->file.parts, (tsm_export_part){data, bytes});
    TSM_APPEND(&exporter->arena, &weights->file.parts,
               (tsm_export_part){zeros, (size_t)padded - bytes});
    weights->bytes += padded;
}

void tsm_start_weights(tsm_exporter *exporter) {
    exporter->weights.file.name = tsm_format(exporter, "%s.weights", exporter->prefix);
    append(exporter, exporter->weights.heading, sizeof exporter->weights.heading);
}

static void lay_out(const tsm_exporter *exporter, tsm_constant_request request,
                    const char *elements, void *result) {
    if (!request.packing) {
        memcpy(result, elements, tsm_bytes(request.value));
        return;
    }
    elements += request.offset * (int64_t)tsm_dtype_size(request.value->dtype);
    tsm_cpu_pack(&exporter->cpu, request.packing, elements, result);
}

/* The session would pack for this CPU, so it is asked only for dense elements. */
static tsm_export_part fetch(tsm_exporter *exporter, tsm_constant_request request) {
    size_t bytes = request.packing ? (size_t)request.packing->bytes : tsm_bytes(request.value);
    char *data = tsm_arena_allocate(&exporter->arena, bytes + TSM_ALIGNMENT);
    data += -(uintptr_t)data % TSM_ALIGNMENT;
    if (request.value->primitive == TSM_OP_LITERAL) {
        lay_out(exporter, request, request.value->data, data);
        return (tsm_export_part){data, bytes};
    }
    tsm_constant *dense;
    tsm_status status = tsm_constant_obtain(
        exporter->session, (tsm_constant_request){request.value}, false, &dense, exporter->error);
    if (status != TSM_OK) tsm_abandon_export(exporter, status);
    lay_out(exporter, request, tsm_constant_data(dense), data);
    tsm_constant_release(exporter->session, dense);
    return (tsm_export_part){data, bytes};
}

/* Gives the part's place, in the arena. */
static int64_t *store(tsm_exporter *exporter, tsm_export_part part) {
    tsm_export_weights *weights = &exporter->weights;
    tsm_table_entry *entry =
        tsm_table_insert(&weights->by_contents, &exporter->arena, part.data, part.bytes);
    if (entry->value) return entry->value;
    entry->value = tsm_arena_copy(&exporter->arena, &weights->bytes, sizeof weights->bytes);
    weights->hash = tsm_hash_word(weights->hash, entry->hash);
    append(exporter, part.data, part.bytes);
    return entry->value;
}

int64_t tsm_place_constant(tsm_exporter *exporter, tsm_constant_request request) {
    struct request_key {
        uint64_t value;
        int64_t offset;
        tsm_packing packing;
    } *key = TSM_NEW(&exporter->arena, struct request_key, 1);
    *key = (struct request_key){(uintptr_t)request.value, request.offset};
    if (request.packing) key->packing = *request.packing;
    tsm_table_entry *entry =
        tsm_table_insert(&exporter->weights.by_request, &exporter->arena, key, sizeof *key);
    if (!entry->value) entry->value = store(exporter, fetch(exporter, request));
    return *(const int64_t *)entry->value;
}

void tsm_finish_weights(tsm_exporter *exporter) {
    tsm_export_weights *weights = &exporter->weights;
    snprintf(weights->heading, sizeof weights->heading, TSM_EXPORT_MARK ": weights %016" PRIx64,
             weights->hash);
    TSM_APPEND(&exporter->arena, &exporter->files, weights->file);
}
