/* Encodes a model as ONNX. A message starts with its length, so the model is walked twice: once to
 * measure every message, and once to write. Weights are never copied on the way. */
#ifndef TSM_MODEL_WRITER_H
#define TSM_MODEL_WRITER_H

#include "base/replace.h"
#include "model/model.h"

/* Bytes go to `file` or to `memory`. With neither they are only counted. */
typedef struct {
    tsm_replacement *file;
    char *memory;
    size_t size;
} tsm_sink;

typedef struct {
    tsm_sink model, data;
    const char *data_location; /* NULL keeps every tensor inside the model. */
    tsm_arena arena;
    TSM_LIST(size_t) lengths;         /* Of the messages, in the order in which they begin. */
    TSM_LIST(const tsm_file *) files; /* That the weights are in. */
    int next_length;
    bool is_measuring, is_out_of_memory;
} tsm_writer;

/* Sets the sizes of the sinks, which have nowhere to write yet. False if memory ran out. */
bool tsm_measure_model(tsm_writer *writer, const tsm_model *model);

/* Writes what was last measured. */
void tsm_write_model(tsm_writer *writer, const tsm_model *model);

#endif
