/* A model: ONNX in memory. It holds names and numbers as the file gave them and decides nothing;
 * lower/program.h gives them meaning. Everything is in the model's arena, or in a file it holds.
 * Strings are NUL-terminated and never NULL. The default domain is always spelt "".
 *
 * Fields that tensmith has no use for (most doc strings, annotations, those of later versions) are
 * kept encoded, in each message's `rest`, so that saving a model loses nothing. */
#ifndef TSM_MODEL_MODEL_H
#define TSM_MODEL_MODEL_H

#include <stdatomic.h>

#include "base/file.h"
#include "base/shape.h"

/* A tensor of at most this many elements is never left in a mapped file. */
#define TSM_SMALL_TENSOR 64

/* Graphs, and calls of functions, nest at most this deep. It bounds every recursion over a model.
 */
#define TSM_MAX_NESTING 48

/* The most nodes in a file, and the most that its functions may expand to. */
#define TSM_MAX_NODES (1 << 20)

/* Before this IR version, every initializer had to be an input too. */
#define TSM_FREE_INITIALIZERS_IR 4

typedef struct {
    const char *data;
    size_t size;
} tsm_span;

typedef TSM_LIST(tsm_span) tsm_spans;
typedef TSM_LIST(const char *) tsm_names;
typedef TSM_LIST(int64_t) tsm_integer_list;

typedef struct tsm_model_sparse tsm_model_sparse;

/* A stored tensor. If tensmith supports its type, `data` holds exactly its elements, dense and
 * little-endian, whichever field or file they came from. They may be unaligned, and are packed if
 * they have fewer than 8 bits. Otherwise `data` is the raw or external data, or NULL if the
 * elements are among the `rest`. So are strings, if one of them holds a NUL; otherwise they are
 * aligned pointers, of which NULL stands for "". */
typedef struct {
    const char *name;
    tsm_dtype dtype;
    int rank; /* With the extents, it passes tsm_checked_count(). */
    const int64_t *extents;
    const void *data;
    size_t bytes;
    const tsm_file *file; /* The mapped file that `data` points into, or NULL. */
    const tsm_model_sparse
        *sparse; /* The form in which it was stored, or NULL if that was dense. */
    tsm_spans rest;
} tsm_model_tensor;

/* Whether the tensor is never left in a mapped file, and so may be read while lowering. Lists of
 * bytes are not, since they tend to be zero points, and those that are all zero save work. */
static inline bool tsm_is_resident(const tsm_model_tensor *tensor) {
    bool holds_bytes = tensor->dtype == TSM_INT8 || tensor->dtype == TSM_UINT8;
    int64_t limit = holds_bytes && tensor->rank == 1 ? 1 << 16 : TSM_SMALL_TENSOR;
    return tsm_checked_count(tensor->rank, tensor->extents) <= limit;
}

/* Copies the elements out, laid out as in memory. The type is supported. */
tsm_status tsm_read_stored(const tsm_model_tensor *stored, void *elements, tsm_error *error);

struct tsm_model_sparse {
    tsm_model_tensor values, indices;
};

/* A declared input, output or intermediate value. */
typedef struct {
    tsm_tensor_info info;  /* The rank may exceed TSM_MAX_RANK. */
    const char *container; /* NULL for a tensor; otherwise "sequence", "map" and so on. */
    bool is_foreign;       /* No tsm_kind stands for its type, as for a sequence of sequences. */
    tsm_span type;         /* The encoded type. If it is empty, `info` is all there is to say. */
    tsm_spans rest;
} tsm_model_value;

typedef struct tsm_model_graph tsm_model_graph;

/* Numbered as in ONNX. */
typedef enum {
    TSM_KIND_UNDEFINED = 0,
    TSM_KIND_FLOAT,
    TSM_KIND_INTEGER,
    TSM_KIND_STRING,
    TSM_KIND_TENSOR,
    TSM_KIND_GRAPH,
    TSM_KIND_FLOATS,
    TSM_KIND_INTEGERS,
    TSM_KIND_STRINGS,
    TSM_KIND_TENSORS,
    TSM_KIND_GRAPHS,
    TSM_KIND_SPARSE_TENSOR,
    TSM_KIND_SPARSE_TENSORS,
    TSM_KIND_TYPE,
    TSM_KIND_TYPES
} tsm_model_kind;

/* A single value is a list of one. A reference has no value, and types are among the `rest`. */
typedef struct {
    const char *name;
    const char
        *reference; /* Inside a function: the caller's attribute that it stands for, or "". */
    tsm_model_kind kind;
    int count;
    union {
        const float *floats;
        const int64_t *integers;
        const tsm_span *strings; /* Each is followed by a NUL, and may hold others. */
        const tsm_model_tensor *tensors;
        const tsm_model_graph *graphs;
    };
    tsm_spans rest;
} tsm_model_attribute;

typedef TSM_LIST(tsm_model_attribute) tsm_model_attributes;

typedef struct {
    const char *name, *domain, *operator_name, *overload;
    tsm_names inputs, outputs; /* "" for one that is left out. */
    tsm_model_attributes attributes;
    tsm_spans rest;
    int opset; /* The version of its domain, if that is not the model's; or 0. See upgrade.h. */
} tsm_model_node;

typedef TSM_LIST(tsm_model_node) tsm_model_nodes;
typedef TSM_LIST(tsm_model_value) tsm_model_values;

struct tsm_model_graph {
    const char *name;
    tsm_span description; /* Empty, or followed by a NUL. */
    tsm_model_nodes nodes;
    TSM_LIST(tsm_model_tensor) initializers;
    tsm_model_values inputs, outputs;
    tsm_spans rest;
};

typedef struct {
    const char *domain;
    int64_t version;
} tsm_model_opset;

typedef TSM_LIST(tsm_model_opset) tsm_model_opsets;

typedef struct {
    const char *name, *domain, *overload;
    tsm_names inputs, outputs;
    tsm_model_attributes defaults;
    tsm_model_nodes nodes;
    tsm_model_opsets opsets;
    tsm_spans rest;
} tsm_model_function;

typedef struct {
    tsm_span key, value; /* Each is followed by a NUL. */
} tsm_model_entry;

typedef TSM_LIST(tsm_model_function) tsm_model_functions;
typedef TSM_LIST(tsm_model *) tsm_models;

struct tsm_model {
    atomic_int shares;
    tsm_arena arena; /* The model itself is in it. */
    TSM_LIST(tsm_file *) files;
    tsm_model *base;    /* NULL, or a model of which this one holds a share and borrows parts. */
    tsm_models lenders; /* Any more of those. */

    /* From here on it is what the model says, and not what it owns. */
    int64_t ir_version, version;
    const char *producer, *producer_version;
    tsm_span domain, description; /* Each is empty, or followed by a NUL. */
    tsm_model_opsets opsets;
    tsm_model_graph graph;
    tsm_model_functions functions;
    TSM_LIST(tsm_model_entry) metadata;
    tsm_spans rest;
};

/* A model with nothing in it and one share, or NULL if memory ran out. */
tsm_model *tsm_model_create(const tsm_allocator *allocator);

/* Takes one more share of `model`, for tsm_model_close() to give up. */
tsm_model *tsm_model_share(tsm_model *model);

/* Makes `model` say all that `source` says, in the same memory: the caller keeps `source` alive.
 * Each list is left full, so that appending to it makes a copy. */
void tsm_model_imitate(tsm_model *model, const tsm_model *source);

/* The oldest IR version that has the default domain's `opset`. */
int tsm_ir_version_for(int64_t opset);

/* The version that `opsets` import of `domain`, or 0. */
int64_t tsm_opset_version(const tsm_model_opsets *opsets, const char *domain);

/* The node's name or, if it has none, that of its first output. */
const char *tsm_node_label(const tsm_model_node *node);

/* How many of `attribute->graphs` and of `attribute->tensors` there are: 0 for another kind. */
int tsm_attribute_graph_count(const tsm_model_attribute *attribute);
int tsm_attribute_tensor_count(const tsm_model_attribute *attribute);

#endif
