/* A model: ONNX in memory. It holds names and numbers as the file gave them and decides nothing;
 * lower/program.h gives them meaning. Everything is in the model's arena, or in a file it holds.
 * Strings are NUL-terminated and never NULL. The default domain is always spelt "". */
#ifndef TSM_MODEL_MODEL_H
#define TSM_MODEL_MODEL_H

#include <stdatomic.h>

#include "base/file.h"
#include "base/shape.h"

/* A stored tensor. If tensmith supports its type, `data` holds exactly its elements, dense and
 * little-endian, whichever field or file they came from. They may be unaligned. */
typedef struct {
    const char *name;
    tsm_dtype dtype;
    int rank; /* With the extents, it passes tsm_checked_count(). */
    const int64_t *extents;
    const void *data;
    size_t bytes;
    const tsm_file *file; /* The mapped file that `data` points into, or NULL. */
} tsm_model_tensor;

typedef struct tsm_model_graph tsm_model_graph;

typedef struct tsm_model_attribute tsm_model_attribute;
typedef struct tsm_model_node tsm_model_node;

/* Takes one more share of `model`, for tsm_model_close() to give up. */
tsm_model *tsm_model_share(tsm_model *model);

#endif
