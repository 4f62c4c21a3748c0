/* Decodes protobuf's wire format. Every length is checked against what is left of the enclosing
 * message, and is read only once, so even a file that changes meanwhile is never overrun. */
#include <inttypes.h>
#include <string.h>

#include "model/reader.h"

enum { LARGEST_FIELD_NUMBER = (1 << 29) - 1 };

void tsm_reject(tsm_reader *reader, tsm_status status, const char *format, ...) {
    tsm_report(&reader->error, status, "%s", "");
    va_list arguments;
    va_start(arguments, format);
    tsm_report_more_v(&reader->error, format, arguments);
    va_end(arguments);
    longjmp(reader->escape, 1);
}

static _Noreturn void reject_malformed(tsm_reader *reader, const char *place) {
    tsm_reject(reader, TSM_INVALID_MODEL,
               "it is not an ONNX model, or is corrupt: the data at byte %td makes no sense",
               place - reader->contents.data);
}

static tsm_span take(tsm_reader *reader, tsm_span *message, uint64_t size) {
    if (size > message->size) {
        size_t offset = (size_t)(message->data - reader->contents.data);
        if (offset + message->size < reader->contents.size) reject_malformed(reader, message->data);
        tsm_reject(reader, TSM_INVALID_MODEL,
                   "it is truncated, or is not an ONNX model: it ends after %zu bytes, which is "
                   "%" PRIu64 " too few for its last field",
                   reader->contents.size, size - message->size);
    }
    tsm_span taken = {message->data, size};
    message->data += size;
    message->size -= size;
    return taken;
}

static uint64_t take_number(tsm_reader *reader, tsm_span *message, tsm_wire_type wire_type) {
    uint64_t bits = 0;
    if (wire_type != WIRE_VARINT) {
        tsm_span fixed = take(reader, message, wire_type == WIRE_FIXED32 ? 4 : 8);
        memcpy(&bits, fixed.data, fixed.size);
        return bits;
    }
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte = (uint8_t)*take(reader, message, 1).data;
        bits |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return bits;
    }
    reject_malformed(reader, message->data);
}

bool tsm_next_field(tsm_reader *reader, tsm_span *message, tsm_field *field) {
    if (!message->size) return false;
    const char *start = message->data;
    uint64_t tag = take_number(reader, message, WIRE_VARINT);
    if (tag >> 3 == 0 || tag >> 3 > LARGEST_FIELD_NUMBER) reject_malformed(reader, start);
    *field = (tsm_field){.number = (int)(tag >> 3), .wire_type = (tsm_wire_type)(tag & 7)};
    switch (field->wire_type) {
    case WIRE_VARINT:
    case WIRE_FIXED32:
    case WIRE_FIXED64: field->bits = take_number(reader, message, field->wire_type); break;
    case WIRE_BYTES:
        field->bytes = take(reader, message, take_number(reader, message, WIRE_VARINT));
        break;
    default: reject_malformed(reader, start);
    }
    field->whole = (tsm_span){start, (size_t)(message->data - start)};
    return true;
}

int64_t tsm_field_integer(tsm_reader *reader, const tsm_field *field) {
    if (field->wire_type != WIRE_VARINT) reject_malformed(reader, field->whole.data);
    return (int64_t)field->bits;
}

tsm_span tsm_field_bytes(tsm_reader *reader, const tsm_field *field) {
    if (field->wire_type != WIRE_BYTES) reject_malformed(reader, field->whole.data);
    return field->bytes;
}

static tsm_span copy(tsm_reader *reader, tsm_span span) {
    return (tsm_span){tsm_arena_string(reader->arena, span.data, span.size), span.size};
}

tsm_span tsm_field_string(tsm_reader *reader, const tsm_field *field) {
    return copy(reader, tsm_field_bytes(reader, field));
}

const char *tsm_field_name(tsm_reader *reader, const tsm_field *field) {
    tsm_span name = tsm_field_string(reader, field);
    if (strlen(name.data) != name.size) reject_malformed(reader, field->whole.data);
    return name.data;
}

bool tsm_next_number(tsm_reader *reader, tsm_field *field, tsm_wire_type wire_type,
                     uint64_t *bits) {
    if (field->wire_type == wire_type) {
        *bits = field->bits;
        field->wire_type = WIRE_BYTES; /* What is left is a packed list of none. */
        return true;
    }
    if (!tsm_field_bytes(reader, field).size) return false;
    *bits = take_number(reader, &field->bytes, wire_type);
    return true;
}

void tsm_field_integers(tsm_reader *reader, tsm_field *field, tsm_integer_list *list) {
    for (uint64_t bits; tsm_next_number(reader, field, WIRE_VARINT, &bits);) {
        TSM_APPEND(reader->arena, list, (int64_t)bits);
    }
}

tsm_model_entry tsm_field_entry(tsm_reader *reader, const tsm_field *field) {
    tsm_model_entry entry = {{"", 0}, {"", 0}};
    tsm_span message = tsm_field_bytes(reader, field);
    for (tsm_field part; tsm_next_field(reader, &message, &part);) {
        if (part.number == ENTRY_KEY) entry.key = tsm_field_string(reader, &part);
        if (part.number == ENTRY_VALUE) entry.value = tsm_field_string(reader, &part);
    }
    return entry;
}

void tsm_keep_field(tsm_reader *reader, const tsm_field *field, tsm_spans *rest) {
    TSM_APPEND(reader->arena, rest, copy(reader, field->whole));
}
