/* What the parts of the ONNX reader share. The reader owns nothing but its model, so any failure,
 * running out of memory included, jumps straight back to where the reading began. */
#ifndef TSM_MODEL_READER_H
#define TSM_MODEL_READER_H

#include "base/error.h"
#include "base/table.h"
#include "model/model.h"
#include "model/schema.h"

typedef struct {
    tsm_model *model;
    tsm_arena *arena;
    tsm_span contents;
    const tsm_file *file; /* That holds the contents; NULL if they were given as bytes. */
    tsm_table files_by_location, files_by_real_path;
    int nesting, node_count;
    size_t densified_bytes;
    tsm_error error;
    jmp_buf escape;
} tsm_reader;

_Noreturn void tsm_reject(tsm_reader *reader, tsm_status status, const char *format, ...)
    TSM_PRINTF(3, 4);

/* ---- Protobuf's wire format: wire.c ---- */

typedef struct {
    int number;
    tsm_wire_type wire_type;
    uint64_t bits;  /* Of a number. */
    tsm_span bytes; /* Of a string, a message or packed numbers. */
    tsm_span whole; /* With its tag. */
} tsm_field;

/* Takes the next field off the front of `message`. False at its end. */
bool tsm_next_field(tsm_reader *reader, tsm_span *message, tsm_field *field);

/* The field's value. These reject a field of another wire type. The last two copy it. */
int64_t tsm_field_integer(tsm_reader *reader, const tsm_field *field);
tsm_span tsm_field_bytes(tsm_reader *reader, const tsm_field *field);
tsm_span tsm_field_string(tsm_reader *reader, const tsm_field *field);
const char *tsm_field_name(tsm_reader *reader, const tsm_field *field);

/* Takes the next number out of a repeated field, which may be packed or not. False at its end. */
bool tsm_next_number(tsm_reader *reader, tsm_field *field, tsm_wire_type wire_type, uint64_t *bits);

void tsm_field_integers(tsm_reader *reader, tsm_field *field, tsm_integer_list *list);
tsm_model_entry tsm_field_entry(tsm_reader *reader, const tsm_field *field);

/* Keeps a copy of a field that is not interpreted. */
void tsm_keep_field(tsm_reader *reader, const tsm_field *field, tsm_spans *rest);

/* ---- The other parts ---- */

/* Fills in the model from the reader's contents. */
void tsm_read_model(tsm_reader *reader);

tsm_model_tensor tsm_read_tensor(tsm_reader *reader, const tsm_field *source);
tsm_model_tensor tsm_read_sparse_tensor(tsm_reader *reader, const tsm_field *source);

/* The file at `location`, which holds the data of the tensor `name`. The model owns it. */
const tsm_file *tsm_open_external(tsm_reader *reader, const char *name, const char *location);

/* What `contents` are, if they are a kind of file that gets mistaken for ONNX; otherwise NULL. */
const char *tsm_identify_foreign(tsm_span contents);

#endif
