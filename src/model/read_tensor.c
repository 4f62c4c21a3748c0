/* Reads stored tensors. ONNX has four ways to hold their elements (raw bytes, typed fields, an
 * external file, sparse form), and each ends here as dense data of exactly the right size. A size
 * that the file claims is checked against the bytes that it really has before any is allocated. */
#include <inttypes.h>
#include <string.h>

#include "base/dtype.h"
#include "model/reader.h"

/* A few bytes of sparse tensor can stand for any amount of memory. */
#define DENSIFIED_LIMIT ((size_t)1 << 31)

typedef struct {
    const char *location;
    const char *offset, *length; /* Decimal, or NULL. */
} external_data;

static tsm_label type_of(const tsm_model_tensor *tensor) {
    return tsm_format_type(tensor->dtype, tensor->rank, tensor->extents);
}

static size_t count_of(const tsm_model_tensor *tensor) {
    return (size_t)tsm_checked_count(tensor->rank, tensor->extents);
}

static size_t dense_bytes(const tsm_model_tensor *tensor) {
    return tsm_packed_bytes(tensor->dtype, count_of(tensor));
}

static void set_extents(tsm_reader *reader, tsm_model_tensor *tensor, tsm_integer_list extents) {
    static const int64_t none[1];
    tensor->rank = extents.count;
    tensor->extents = extents.count ? extents.items : none;
    if (tensor->rank > TSM_MAX_RANK) {
        tsm_reject(reader, TSM_UNSUPPORTED, "tensor \"%s\" has %d axes; the most supported is %d",
                   tensor->name, tensor->rank, TSM_MAX_RANK);
    }
    if (tsm_checked_count(tensor->rank, tensor->extents) < 0) {
        tsm_reject(reader, TSM_INVALID_MODEL,
                   "tensor \"%s\" is %s: an extent is negative, or its size overflows",
                   tensor->name, type_of(tensor).text);
    }
}

/* ---- Raw bytes, here or in another file ---- */

static void check_byte_count(tsm_reader *reader, const tsm_model_tensor *tensor, size_t found) {
    if (found == dense_bytes(tensor)) return;
    tsm_reject(reader, TSM_INVALID_MODEL,
               "tensor \"%s\" is %s, which takes %zu bytes, but its data has %zu", tensor->name,
               type_of(tensor).text, dense_bytes(tensor), found);
}

static void set_raw_data(tsm_reader *reader, tsm_model_tensor *tensor, tsm_span raw,
                         const tsm_file *file) {
    if (tsm_dtype_size(tensor->dtype)) check_byte_count(reader, tensor, raw.size);
    tensor->bytes = raw.size;
    if (!tsm_is_resident(tensor) && tensor->dtype != TSM_BOOL) {
        tensor->data = raw.data;
        tensor->file = file && file->descriptor >= 0 ? file : NULL;
        return;
    }
    uint8_t *copy = tsm_arena_copy(reader->arena, raw.data, raw.size);
    if (tensor->dtype == TSM_BOOL) {
        for (size_t i = 0; i < raw.size; i++) copy[i] = copy[i] != 0;
    }
    tensor->data = copy;
}

static void read_external_entry(tsm_reader *reader, const tsm_field *field,
                                external_data *external) {
    tsm_model_entry entry = tsm_field_entry(reader, field);
    if (strcmp(entry.key.data, "location") == 0) external->location = entry.value.data;
    if (strcmp(entry.key.data, "offset") == 0) external->offset = entry.value.data;
    if (strcmp(entry.key.data, "length") == 0) external->length = entry.value.data;
}

static size_t parse_size(tsm_reader *reader, const tsm_model_tensor *tensor, const char *text) {
    size_t size = 0;
    const char *digit = text;
    do {
        if (*digit < '0' || *digit > '9' || __builtin_mul_overflow(size, 10, &size) ||
            __builtin_add_overflow(size, *digit - '0', &size)) {
            tsm_reject(reader, TSM_INVALID_MODEL,
                       "tensor \"%s\" gives \"%s\" as an offset or length of its external data",
                       tensor->name, text);
        }
    } while (*++digit);
    return size;
}

static void set_external_data(tsm_reader *reader, tsm_model_tensor *tensor,
                              const external_data *external) {
    const tsm_file *file = tsm_open_external(reader, tensor->name, external->location);
    size_t offset = external->offset ? parse_size(reader, tensor, external->offset) : 0;
    size_t available = offset < file->size ? file->size - offset : 0;
    size_t length = tsm_dtype_size(tensor->dtype) ? dense_bytes(tensor) : available;
    if (external->length) length = parse_size(reader, tensor, external->length);
    if (length > available) {
        tsm_reject(
            reader, TSM_INVALID_MODEL,
            "tensor \"%s\" needs %zu bytes at offset %zu of \"%s\", which has only %zu; that "
            "file is truncated, or belongs to another model",
            tensor->name, length, offset, file->path, file->size);
    }
    tsm_span raw = {length ? (const char *)file->data + offset : "", length};
    set_raw_data(reader, tensor, raw, file);
}

/* ---- Typed fields ---- */

static bool is_typed_field(int number) {
    return number == TENSOR_FLOATS || number == TENSOR_INT32S || number == TENSOR_INT64S ||
           number == TENSOR_DOUBLES || number == TENSOR_UINT64S || number == TENSOR_STRINGS;
}

static int typed_field_for(tsm_dtype dtype) {
    switch (dtype) {
    case TSM_FLOAT32: return TENSOR_FLOATS;
    case TSM_FLOAT64: return TENSOR_DOUBLES;
    case TSM_INT64: return TENSOR_INT64S;
    case TSM_UINT32:
    case TSM_UINT64: return TENSOR_UINT64S;
    default: return TENSOR_INT32S; /* It holds the bits of a 16-bit float too. */
    }
}

static tsm_wire_type wire_type_for(tsm_dtype dtype) {
    if (dtype == TSM_FLOAT32) return WIRE_FIXED32;
    return dtype == TSM_FLOAT64 ? WIRE_FIXED64 : WIRE_VARINT;
}

static void check_element_count(tsm_reader *reader, const tsm_model_tensor *tensor, size_t found) {
    if (found == count_of(tensor)) return;
    tsm_reject(reader, TSM_INVALID_MODEL,
               "tensor \"%s\" is %s, which has %zu elements, but its data has %zu", tensor->name,
               type_of(tensor).text, count_of(tensor), found);
}

/* False if one holds a NUL. */
static bool decode_strings(tsm_reader *reader, tsm_model_tensor *tensor, tsm_span message) {
    tsm_names strings = {0};
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        if (field.number != TENSOR_STRINGS) continue;
        tsm_span text = tsm_field_string(reader, &field);
        if (strlen(text.data) != text.size) return false;
        TSM_APPEND(reader->arena, &strings, text.data);
    }
    check_element_count(reader, tensor, (size_t)strings.count);
    tensor->data =
        strings.count ? (const void *)strings.items : tsm_arena_allocate(reader->arena, 0);
    tensor->bytes = dense_bytes(tensor);
    return true;
}

/* A number holds one element, or a byte of them if they fill it evenly. */
static void decode_typed_fields(tsm_reader *reader, tsm_model_tensor *tensor, tsm_span message) {
    size_t width = tsm_dtype_size(tensor->dtype), found = 0;
    bool holds_bytes = tsm_is_packed(tensor->dtype) && 8 % tsm_dtype_bits(tensor->dtype) == 0;
    size_t count = holds_bytes ? dense_bytes(tensor) : count_of(tensor);
    size_t room = count <= message.size ? count : 0; /* An element takes at least a byte. */
    char *data = tsm_arena_allocate(reader->arena, room * width);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        if (field.number != typed_field_for(tensor->dtype)) continue;
        for (uint64_t bits; tsm_next_number(reader, &field, wire_type_for(tensor->dtype), &bits);) {
            if (tensor->dtype == TSM_BOOL) bits = bits != 0;
            if (found < room) memcpy(data + found * width, &bits, width);
            found++;
        }
    }
    if (holds_bytes) {
        check_byte_count(reader, tensor, found);
    } else {
        check_element_count(reader, tensor, found);
        tsm_pack_elements(tensor->dtype, data, data, count);
    }
    tensor->data = data;
    tensor->bytes = dense_bytes(tensor);
}

/* `only` is the tensor's typed field if it has exactly one, and otherwise NULL. */
static void set_typed_data(tsm_reader *reader, tsm_model_tensor *tensor, tsm_span message,
                           const tsm_field *only) {
    if (tensor->dtype == TSM_STRING && decode_strings(reader, tensor, message)) return;
    if (tensor->dtype == TSM_STRING || !tsm_dtype_size(tensor->dtype)) {
        for (tsm_field field; tsm_next_field(reader, &message, &field);) {
            if (is_typed_field(field.number)) tsm_keep_field(reader, &field, &tensor->rest);
        }
    } else if (only && only->wire_type == WIRE_BYTES &&
               tsm_dtype_is(tensor->dtype, TSM_FULL_FLOAT) &&
               only->number == typed_field_for(tensor->dtype)) {
        set_raw_data(reader, tensor, only->bytes, reader->file); /* Packed floats are dense. */
    } else {
        decode_typed_fields(reader, tensor, message);
    }
}

tsm_model_tensor tsm_read_tensor(tsm_reader *reader, const tsm_field *source) {
    tsm_model_tensor tensor = {.name = ""};
    tsm_integer_list extents = {0};
    tsm_span raw = {0}, message = tsm_field_bytes(reader, source);
    external_data external = {.location = ""};
    bool is_external = false;
    tsm_field typed = {0};
    size_t typed_count = 0;
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        switch (field.number) {
        case TENSOR_EXTENTS: tsm_field_integers(reader, &field, &extents); break;
        case TENSOR_DTYPE: tensor.dtype = (tsm_dtype)tsm_field_integer(reader, &field); break;
        case TENSOR_NAME: tensor.name = tsm_field_name(reader, &field); break;
        case TENSOR_RAW_DATA: raw = tsm_field_bytes(reader, &field); break;
        case TENSOR_EXTERNAL_DATA: read_external_entry(reader, &field, &external); break;
        case TENSOR_IS_EXTERNAL: is_external = tsm_field_integer(reader, &field) != 0; break;
        case TENSOR_SEGMENT: tsm_reject(reader, TSM_UNSUPPORTED, "a tensor is stored in segments");
        default:
            if (is_typed_field(field.number)) {
                typed = field;
                typed_count++;
            } else {
                tsm_keep_field(reader, &field, &tensor.rest);
            }
        }
    }
    set_extents(reader, &tensor, extents);
    if (tensor.dtype == TSM_STRING && (is_external || raw.size)) {
        tsm_reject(reader, TSM_INVALID_MODEL,
                   "tensor \"%s\" holds strings, which cannot be raw or external data",
                   tensor.name);
    }
    if (is_external) {
        set_external_data(reader, &tensor, &external);
    } else if (raw.size) {
        set_raw_data(reader, &tensor, raw, reader->file);
    } else {
        set_typed_data(reader, &tensor, source->bytes, typed_count == 1 ? &typed : NULL);
    }
    return tensor;
}

/* ---- Sparse tensors ---- */

/* Where the i-th stored value belongs among the dense elements, or -1 if that is outside them. */
static int64_t sparse_position(const tsm_model_tensor *tensor, int64_t i) {
    const tsm_model_tensor *indices = &tensor->sparse->indices;
    int64_t count = (int64_t)count_of(tensor), position = 0;
    int rank = indices->rank == 1 ? 1 : tensor->rank;
    const int64_t *extents = indices->rank == 1 ? &count : tensor->extents;
    for (int axis = 0; axis < rank; axis++) {
        int64_t index = tsm_load_integer(indices->dtype, indices->data, i * rank + axis);
        if (index < 0 || index >= extents[axis]) return -1;
        position = position * extents[axis] + index;
    }
    return position;
}

static void densify(tsm_reader *reader, tsm_model_tensor *tensor) {
    const tsm_model_tensor *values = &tensor->sparse->values;
    if (tsm_is_packed(tensor->dtype)) {
        tsm_reject(reader, TSM_UNSUPPORTED, "sparse tensor \"%s\" is %s, which must be dense",
                   tensor->name, type_of(tensor).text);
    }
    tensor->bytes = dense_bytes(tensor);
    reader->densified_bytes += tensor->bytes;
    if (reader->densified_bytes > DENSIFIED_LIMIT) {
        tsm_reject(reader, TSM_UNSUPPORTED,
                   "sparse tensor \"%s\" is %s; a model's sparse tensors may take 2 GiB when dense",
                   tensor->name, type_of(tensor).text);
    }
    char *data = tsm_arena_array(reader->arena, tensor->bytes, 1);
    size_t width = tsm_dtype_size(tensor->dtype);
    for (int64_t i = 0; i < values->extents[0]; i++) {
        int64_t position = sparse_position(tensor, i);
        if (position < 0) {
            tsm_reject(reader, TSM_INVALID_MODEL,
                       "sparse tensor \"%s\" is %s, but its index %" PRId64 " is out of range",
                       tensor->name, type_of(tensor).text, i);
        }
        memcpy(data + (size_t)position * width, (const char *)values->data + (size_t)i * width,
               width);
    }
    tensor->data = data;
}

static bool parts_agree(const tsm_model_sparse *sparse, int rank) {
    const tsm_model_tensor *values = &sparse->values, *indices = &sparse->indices;
    return values->rank == 1 && tsm_dtype_is(indices->dtype, TSM_INTEGER) &&
           (indices->rank == 1 || (indices->rank == 2 && indices->extents[1] == rank)) &&
           indices->extents[0] == values->extents[0];
}

tsm_model_tensor tsm_read_sparse_tensor(tsm_reader *reader, const tsm_field *source) {
    tsm_model_sparse *sparse = TSM_NEW(reader->arena, tsm_model_sparse, 1);
    sparse->values.name = "";
    tsm_integer_list extents = {0};
    tsm_span message = tsm_field_bytes(reader, source);
    for (tsm_field field; tsm_next_field(reader, &message, &field);) {
        if (field.number == SPARSE_VALUES) sparse->values = tsm_read_tensor(reader, &field);
        if (field.number == SPARSE_INDICES) sparse->indices = tsm_read_tensor(reader, &field);
        if (field.number == SPARSE_EXTENTS) tsm_field_integers(reader, &field, &extents);
    }
    tsm_model_tensor tensor = {
        .name = sparse->values.name, .dtype = sparse->values.dtype, .sparse = sparse};
    set_extents(reader, &tensor, extents);
    if (!parts_agree(sparse, tensor.rank)) {
        tsm_reject(reader, TSM_INVALID_MODEL,
                   "sparse tensor \"%s\" is %s, which its values %s and indices %s do not fit",
                   tensor.name, type_of(&tensor).text, type_of(&sparse->values).text,
                   type_of(&sparse->indices).text);
    }
    if (tsm_dtype_size(tensor.dtype) && sparse->values.data) densify(reader, &tensor);
    return tensor;
}
