/* tensmith: a tensor compiler and runtime. This header is the whole public API.
 *
 * A function that can fail returns a tsm_status and, if `error` is not NULL, explains the failure
 * there. A failed call leaves nothing allocated and every handle usable. Pointers that a function
 * is given are read only during the call, unless its comment says otherwise. Text is UTF-8. */
#ifndef TENSMITH_H
#define TENSMITH_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TSM_VERSION "0.1.0"

#ifndef TSM_API
#define TSM_API __attribute__((visibility("default")))
#endif

/* The version of the library that is running, which may be newer than TSM_VERSION. */
TSM_API const char *tsm_version(void);

/* Lists the operators that the library runs, from `index` 0 until it returns NULL. The name is
 * "Softmax", or "domain:Name" outside the default domain, and `*since` is an opset from which it
 * runs. A name comes again for each later opset that is read differently. */
TSM_API const char *tsm_operator_at(size_t index, int *since);

/* ---- Errors --------------------------------------------------------------------------------- */

typedef enum {
    TSM_OK = 0,
    TSM_IO,               /* A file cannot be read or written, or changed while in use. */
    TSM_INVALID_MODEL,    /* The model breaks ONNX's rules, or is not ONNX. */
    TSM_UNSUPPORTED,      /* Valid, but beyond what tensmith or this machine offers. */
    TSM_INVALID_INPUT,    /* A tensor given to a run is missing, misshapen or out of range. */
    TSM_INVALID_ARGUMENT, /* Any other argument is wrong. */
    TSM_OUT_OF_MEMORY,
    TSM_CANCELLED,     /* The run was told to stop. */
    TSM_NOT_FINITE,    /* A training step met a loss or a gradient that is NaN or infinite. */
    TSM_DEVICE_FAILED, /* A GPU's driver or its compiler reported a failure. */
    TSM_RANK_FAILED    /* A collective failed, or the ranks did not make the same call. */
} tsm_status;

typedef struct {
    tsm_status status;
    char message[2044];
} tsm_error;

/* ---- Memory --------------------------------------------------------------------------------- */

/* Replaces malloc for one model or session. Both functions must be thread-safe, and stay valid
 * until everything they allocated has been released. Wherever one is taken, NULL means libc's. */
typedef struct {
    void *(*allocate)(void *context, size_t bytes, size_t alignment); /* NULL on failure. */
    void (*release)(void *context, void *memory);
    void *context;
} tsm_allocator;

/* Releases memory that the library handed over: a report, a serialised model or a result's data.
 * NULL is ignored. The memory may outlive the handle that produced it. */
TSM_API void tsm_free(void *memory);

/* ---- Tensors -------------------------------------------------------------------------------- */

/* Element types, numbered as in ONNX. A bool is one byte, 0 or 1. A string is a `const char *` to
 * NUL-terminated text; in an input, NULL stands for "".
 *
 * The small types, from TSM_FLOAT8_E4M3FN on, take one byte an element, as in ml_dtypes. Those of
 * fewer than 8 bits fill its low bits, and the others are ignored. Only a model's file packs them.
 */
typedef enum {
    TSM_UNDEFINED = 0,
    TSM_FLOAT32 = 1,
    TSM_UINT8 = 2,
    TSM_INT8 = 3,
    TSM_UINT16 = 4,
    TSM_INT16 = 5,
    TSM_INT32 = 6,
    TSM_INT64 = 7,
    TSM_STRING = 8,
    TSM_BOOL = 9,
    TSM_FLOAT16 = 10,
    TSM_FLOAT64 = 11,
    TSM_UINT32 = 12,
    TSM_UINT64 = 13,
    TSM_BFLOAT16 = 16,
    TSM_FLOAT8_E4M3FN = 17,
    TSM_FLOAT8_E4M3FNUZ = 18,
    TSM_FLOAT8_E5M2 = 19,
    TSM_FLOAT8_E5M2FNUZ = 20,
    TSM_UINT4 = 21,
    TSM_INT4 = 22,
    TSM_FLOAT4_E2M1FN = 23,
    TSM_FLOAT8_E8M0FNU = 24,
    TSM_UINT2 = 25,
    TSM_INT2 = 26,
    TSM_FLOAT6_E2M3FN = 27,
    TSM_FLOAT6_E3M2FN = 28
} tsm_dtype;

/* NumPy's name for the type, such as "float32". Never NULL. */
TSM_API const char *tsm_dtype_name(tsm_dtype dtype);

/* Bytes in one element, or 0 for a type that tensmith cannot compute with. */
TSM_API size_t tsm_dtype_size(tsm_dtype dtype);

#define TSM_MAX_RANK 16

/* What an input or an output is. Every kind but the first is a container, whose parts are tensors.
 * An optional that holds a value is simply that value. */
typedef enum {
    TSM_TENSOR = 0,
    TSM_SEQUENCE,     /* Its parts are its items, which have one type. */
    TSM_MAP,          /* keys[n], then values[n]. */
    TSM_MAP_SEQUENCE, /* keys[n], then values[maps, n]: maps with the same keys. Never an input. */
    TSM_NOTHING       /* An empty optional. */
} tsm_kind;

/* A dense row-major array in native byte order, with `data` aligned to the element's size. Or else
 * a container, whose `data` is an array of `part_count` tsm_tensors and whose shape is not used. */
typedef struct {
    const char *name;
    tsm_dtype dtype;
    int rank;
    int64_t shape[TSM_MAX_RANK];
    void *data;
    tsm_kind kind;
    size_t part_count;
} tsm_tensor;

/* What is known about a tensor before a run; or about a sequence's items, or a map's values. */
typedef struct {
    const char *name;
    tsm_dtype dtype;            /* TSM_UNDEFINED if unknown. */
    int rank;                   /* -1 if unknown. */
    const int64_t *shape;       /* -1 for an extent that is chosen at run time. */
    const char *const *symbols; /* NULL, or for each axis the name of such an extent or NULL. */
    tsm_kind kind;
    tsm_dtype key_dtype; /* Of a map. */
    int is_optional;     /* It may be TSM_NOTHING instead, which as an input may be left out. */
} tsm_tensor_info;

/* ---- Models --------------------------------------------------------------------------------- */

/* An ONNX model in memory. Immutable, so any number of threads and sessions may share it. */
typedef struct tsm_model tsm_model;

/* Reads the ONNX file at `path`, and any external data beside it. Large files are mapped, and their
 * weights read when first needed. The caller owns `*model`. */
TSM_API tsm_status tsm_model_load(const char *path, const tsm_allocator *allocator,
                                  tsm_model **model, tsm_error *error);

/* Reads a serialised model, and keeps a copy of it. The caller owns `*model`. */
TSM_API tsm_status tsm_model_parse(const void *bytes, size_t size, const tsm_allocator *allocator,
                                   tsm_model **model, tsm_error *error);

/* Writes `model` to `path`, atomically; that may be the file it was loaded from. Weights go to a
 * second file, named by adding ".data", if `external_data` is nonzero or if they would take the
 * model past protobuf's limit of 2 GiB. The two change together, if the file system has hard
 * links. */
TSM_API tsm_status tsm_model_save(const tsm_model *model, const char *path, int external_data,
                                  tsm_error *error);

/* Serialises `model` with its weights. The caller releases `*bytes` with tsm_free(). */
TSM_API tsm_status tsm_model_serialize(const tsm_model *model, void **bytes, size_t *size,
                                       tsm_error *error);

/* Describes `model` in JSON: its inputs, outputs, opsets, operator counts, weight bytes,
 * metadata and the nodes of its main graph. The caller releases `*json` with tsm_free(). */
TSM_API tsm_status tsm_model_describe(const tsm_model *model, char **json, tsm_error *error);

/* Draws `model` in Graphviz's DOT language. The caller releases `*dot` with tsm_free(). */
TSM_API tsm_status tsm_model_to_dot(const tsm_model *model, char **dot, tsm_error *error);

/* Describes initializer `index` of the main graph, counting from 0. Gives 0 past the last one. */
TSM_API int tsm_model_initializer_at(const tsm_model *model, size_t index, tsm_tensor_info *info);

/* Copies initializer `index` out. The caller releases `tensor->data` with tsm_free(). The text of
 * strings stays the model's. */
TSM_API tsm_status tsm_model_read_initializer(const tsm_model *model, size_t index,
                                              tsm_tensor *tensor, tsm_error *error);

/* A model that is `model`, but with copies of `tensors` as initializers. Each replaces the one of
 * its name, whose type and shape it must have, or is added if no tensor has that name. All else is
 * shared with `model`. The caller owns `*result`. */
TSM_API tsm_status tsm_model_with_initializers(tsm_model *model, const tsm_tensor *tensors,
                                               size_t count, tsm_model **result, tsm_error *error);

/* Gives up the caller's share of `model`. Sessions made from it stay valid. NULL is ignored. */
TSM_API void tsm_model_close(tsm_model *model);

/* ---- Building models ------------------------------------------------------------------------ */

/* Makes a model from ONNX's operators, one node at a time. Each node is checked as it is added, and
 * a call that fails changes nothing. A builder and its subgraphs serve one thread at a time.
 *
 * Tensors are known by name, and no two in a model share one, even in different subgraphs. Wherever
 * a new tensor's name is NULL, one is made up. The names and shapes that a builder gives out stay
 * valid until it is closed, and any pointer that would receive one may be NULL. */
typedef struct tsm_builder tsm_builder;

/* Numbered as in ONNX. */
typedef enum {
    TSM_ATTRIBUTE_FLOAT = 1,
    TSM_ATTRIBUTE_INTEGER,
    TSM_ATTRIBUTE_STRING,
    TSM_ATTRIBUTE_TENSOR,
    TSM_ATTRIBUTE_GRAPH,
    TSM_ATTRIBUTE_FLOATS,
    TSM_ATTRIBUTE_INTEGERS,
    TSM_ATTRIBUTE_STRINGS
} tsm_attribute_kind;

/* Such as {"axis", TSM_ATTRIBUTE_INTEGER, .integer = -1}. Only the member for `kind` is read. */
typedef struct {
    const char *name;
    tsm_attribute_kind kind;
    union {
        float real;
        int64_t integer;
        const char *string;
        const tsm_tensor *tensor;
        const tsm_builder *graph; /* A subgraph of the builder that gets the node, as it is now. */
        const float *floats;
        const int64_t *integers;
        const char *const *strings;
    };
    size_t count; /* Of a list. */
} tsm_attribute;

/* Only the operator is required. */
typedef struct {
    const char *operator_name;
    const char *const *inputs; /* NULL or "" for one that is left out. */
    size_t input_count;
    const tsm_attribute *attributes;
    size_t attribute_count;
    const char *const *outputs; /* NULL, or for each a name, NULL, or "" if it is left out. */
    size_t output_count;        /* 0: one. */
    const char *domain;
    const char *name;
} tsm_node_info;

/* `opset` is the version of the default domain, or 0 for 21. The caller owns `*builder`. */
TSM_API tsm_status tsm_builder_create(int opset, const tsm_allocator *allocator,
                                      tsm_builder **builder, tsm_error *error);

/* A builder that goes on from `model`: it has its tensors, outputs, opsets and metadata, and shares
 * its weights. Every operator in it must be supported. The caller owns `*builder`. */
TSM_API tsm_status tsm_builder_extend(tsm_model *model, const tsm_allocator *allocator,
                                      tsm_builder **builder, tsm_error *error);

/* Closes its subgraphs too. Models that it made stay valid. NULL and subgraphs are ignored. */
TSM_API void tsm_builder_close(tsm_builder *builder);

/* Starts a body for If, Loop or Scan, which may read the tensors of `builder` and of the graphs
 * around that. `builder` owns `*subgraph`. */
TSM_API tsm_status tsm_builder_subgraph(tsm_builder *builder, tsm_builder **subgraph,
                                        tsm_error *error);

/* Chooses the version of another domain. One whose first node comes before this has version 1. */
TSM_API tsm_status tsm_builder_import(tsm_builder *builder, const char *domain, int version,
                                      tsm_error *error);

/* The version of the default domain at which new nodes are read, here and in all subgraphs. Nodes
 * keep the meaning that they were added with, so a model may mix versions. Saving it rewrites them
 * for the newest. A node that cannot be rewritten is saved as a function with an opset of its own,
 * which tensmith reads and other tools may not. */
TSM_API int tsm_builder_opset(const tsm_builder *builder);
TSM_API tsm_status tsm_builder_set_opset(tsm_builder *builder, int opset, tsm_error *error);

TSM_API tsm_status tsm_builder_set_metadata(tsm_builder *builder, const char *key,
                                            const char *value, tsm_error *error);

/* Only a subgraph's input may have an unknown type. */
TSM_API tsm_status tsm_builder_add_input(tsm_builder *builder, const tsm_tensor_info *input,
                                         const char **name, tsm_error *error);

/* Copies the tensor's data. */
TSM_API tsm_status tsm_builder_add_initializer(tsm_builder *builder, const tsm_tensor *tensor,
                                               const char **name, tsm_error *error);

/* Fills `names` with those of the node's outputs. If its inputs' shapes are only partly known, a
 * fault in their shapes or types may not show until the model runs. */
TSM_API tsm_status tsm_builder_add_node(tsm_builder *builder, const tsm_node_info *node,
                                        const char **names, tsm_error *error);

/* Says which of a builder's tensors stands for one of an inlined model's. */
typedef struct {
    const char *name;   /* In the model. */
    const char *tensor; /* In the builder. */
} tsm_link;

/* Adds all of `model`, whatever its opsets, under fresh names. `inputs` link each of its inputs,
 * and any initializers that are to be replaced. The other initializers are shared with `model`, and
 * added only once however often it is inlined. `*outputs` links its outputs, in order. */
TSM_API tsm_status tsm_builder_inline(tsm_builder *builder, tsm_model *model,
                                      const tsm_link *inputs, size_t input_count,
                                      const tsm_link **outputs, size_t *output_count,
                                      tsm_error *error);

/* Leaves the graph with no outputs. The tensors stay. */
TSM_API tsm_status tsm_builder_clear_outputs(tsm_builder *builder, tsm_error *error);

/* Makes the tensor `name` the graph's next output. `declared`, if not NULL, supplies what is not
 * known about it, and must agree with what is; its own name is ignored. ONNX's checker accepts a
 * model only if each of its inputs and outputs has a type and a rank. */
TSM_API tsm_status tsm_builder_add_output(tsm_builder *builder, const char *name,
                                          const tsm_tensor_info *declared, tsm_error *error);

/* Tells the builder what the caller knows about the tensor `name`, and it could not work out. That
 * is taken on trust, but must agree with what is known. The name in `declared` is ignored. */
TSM_API tsm_status tsm_builder_declare(tsm_builder *builder, const char *name,
                                       const tsm_tensor_info *declared, tsm_error *error);

/* What is known about the tensor `name`. An extent that depends on a symbolic extent, or on a
 * tensor's values, is -1. Symbolic extents are taken to be at least 1. */
TSM_API tsm_status tsm_builder_info(const tsm_builder *builder, const char *name,
                                    tsm_tensor_info *info, tsm_error *error);

/* The model so far. It shares the builder's weights, and the builder stays usable. The caller owns
 * `*model`. */
TSM_API tsm_status tsm_builder_finish(tsm_builder *builder, tsm_model **model, tsm_error *error);

/* ---- Sessions ------------------------------------------------------------------------------- */

/* A model that is ready to run. Any number of threads may use one session at once. */
typedef struct tsm_session tsm_session;

typedef enum {
    TSM_ISA_BEST = 0,
    TSM_ISA_BASELINE, /* SSE2 or NEON. */
    TSM_ISA_AVX2,     /* With FMA and F16C. */
    TSM_ISA_AVX512    /* F, BW, DQ and VL. */
} tsm_isa;

/* "baseline", "avx2" or "avx512". TSM_ISA_BEST gives the name of the best that this CPU has. */
TSM_API const char *tsm_isa_name(tsm_isa isa);

/* Whether this CPU and this build can run the kernels for `isa`. */
TSM_API int tsm_isa_available(tsm_isa isa);

/* When fused loops are compiled to machine code instead of being interpreted; the results are the
 * same. AUTO compiles in the background, once a loop is hot and if there is a C compiler. ALWAYS
 * compiles before a plan first runs, and it is an error if that fails. */
typedef enum { TSM_COMPILE_AUTO = 0, TSM_COMPILE_ALWAYS, TSM_COMPILE_NEVER } tsm_compile;

/* The slower engines exist to check the first. */
typedef enum {
    TSM_ENGINE_OPTIMIZED = 0,
    TSM_ENGINE_UNOPTIMIZED, /* The same kernels, with no rewrites and no fusion. */
    TSM_ENGINE_REFERENCE    /* The scalar evaluator: one element at a time, on one thread. */
} tsm_engine;

/* Makes the initializer `name` state that the session keeps: each successful run replaces its value
 * with the tensor `update`, which has the same type and shape. `update` may be NULL. */
typedef struct {
    const char *name;
    const char *update;
} tsm_variable;

/* Asked about ten times a second, on a run's own thread, while that run is in a Loop or a Scan. An
 * answer other than 0 cancels the run. It must not run the session. */
typedef struct {
    int (*should_stop)(void *context); /* May be NULL. */
    void *context;
} tsm_watcher;

/* Start from TSM_OPTIONS_INIT. Zero is every field's default, and new fields are only appended. */
typedef struct {
    size_t size;             /* sizeof(tsm_options), as the caller was compiled. */
    int threads;             /* 0: as many as the affinity mask and the cgroup's quota allow. */
    int plan_cache_capacity; /* Plans kept, one for each set of input shapes. 0: 64. */
    tsm_compile compile;
    tsm_isa isa;
    tsm_engine engine;
    const tsm_allocator *allocator;
    const tsm_variable *variables;
    size_t variable_count;
    tsm_watcher watcher;
    uint64_t seed;               /* As for tsm_session_set_seed(). */
    size_t kept_workspace_bytes; /* The most working memory that outlasts a run. 0: no limit. */
    /* "cpu", "cuda" or "opencl", or with an index, as in "cuda:1". NULL: "cpu". One that cannot be
     * used is an error. A caller's tensors are in the host's memory all the same. */
    const char *device;
    /* The most bytes that the session holds at once, apart from its model and the outputs that it
     * has handed over. Past it a call is TSM_OUT_OF_MEMORY. 0: what the machine or cgroup has. */
    size_t memory_limit;
} tsm_options;

#define TSM_OPTIONS_INIT \
    { .size = sizeof(tsm_options) }

/* Opens the ONNX model at `path`. `options` may be NULL. On TSM_OK the caller owns `*session`;
 * otherwise it is NULL. Every unsupported operator is listed in one TSM_UNSUPPORTED error. */
TSM_API tsm_status tsm_session_open(const char *path, const tsm_options *options,
                                    tsm_session **session, tsm_error *error);

/* As tsm_session_open(), for a model in memory. The session takes its own share of `model`. */
TSM_API tsm_status tsm_session_create(tsm_model *model, const tsm_options *options,
                                      tsm_session **session, tsm_error *error);

/* No other call on `session` may be in progress. NULL is ignored. */
TSM_API void tsm_session_close(tsm_session *session);

/* The inputs that a run must be given, and the model's outputs. The session owns the arrays. */
TSM_API const tsm_tensor_info *tsm_session_inputs(const tsm_session *session, size_t *count);
TSM_API const tsm_tensor_info *tsm_session_outputs(const tsm_session *session, size_t *count);

/* The inputs that a run may be given, and that otherwise take their initializer's value. */
TSM_API const tsm_tensor_info *tsm_session_optional_inputs(const tsm_session *session,
                                                           size_t *count);

/* The session's model. Valid until the session is closed; do not close it. */
TSM_API const tsm_model *tsm_session_model(const tsm_session *session);

/* Runs the model. A tensor whose name is NULL stands for the model's input or output at the same
 * position; an output may name any tensor of the model's main graph.
 *
 * An output whose `data` is NULL is allocated: the call fills in its type, shape and data, and the
 * caller releases the data with tsm_free(). Otherwise the result is written to `data`, and the type
 * and shape must be the result's. Such an output may be exactly an input's memory, which is then
 * updated in place; any other overlap is an error.
 *
 * Containers and strings are always allocated, each output as one block: releasing its `data` also
 * releases its parts and their text. A run that gives strings can update no variable and no input.
 *
 * A run that fails changes no variable and no input. Runs that update variables take turns. */
TSM_API tsm_status tsm_session_run(tsm_session *session, const tsm_tensor *inputs,
                                   size_t input_count, tsm_tensor *outputs, size_t output_count,
                                   tsm_error *error);

/* Makes each run that is now in progress fail with TSM_CANCELLED, at the next iteration of a Loop
 * or a Scan, if it has one. Later runs are not affected. Safe to call from a signal handler. */
TSM_API void tsm_session_cancel(tsm_session *session);

/* What a random node draws depends only on the node, the seed, and how many runs have begun since
 * the seed was set. This sets it, and starts that count again. A node's own seed attribute takes
 * the place of the session's. */
TSM_API void tsm_session_set_seed(tsm_session *session, uint64_t seed);

/* Copies the variable named `tensor->name` out, as tsm_session_run() fills an output, or in. */
TSM_API tsm_status tsm_session_get_variable(tsm_session *session, tsm_tensor *tensor,
                                            tsm_error *error);
TSM_API tsm_status tsm_session_set_variable(tsm_session *session, const tsm_tensor *tensor,
                                            tsm_error *error);

/* Runs the model `runs` times (at least once) for its own outputs, without updating variables, and
 * reports on its plans in JSON. The caller releases `*json` with tsm_free(). The object has
 * "instruction_set", "threads", "stages", "arena_bytes", "tier", "tier_reason", "last_run" and
 * "kernels": a list, in running order, of objects with "kind", "operations", "tier", "node",
 * "nodes", "source", "dtype", "shape", "flops", "bytes" and "seconds" (the mean of the runs). A
 * tier is "compiled", "interpreted", "built-in" if there is nothing to compile or, for the whole,
 * "mixed". docs/cli.md explains the rest.
 *
 * "device" names where it ran. On a GPU a tier is "device", "library" or "host", and a kernel also
 * has "launches" and "transfers": the "kind" of each primitive that runs on the host, with the
 * bytes that it copies "to_host" and "to_device". */
TSM_API tsm_status tsm_session_profile(tsm_session *session, const tsm_tensor *inputs,
                                       size_t input_count, int runs, char **json, tsm_error *error);

/* Compiles the loops of all plans made so far, hot or not, and waits. Does nothing under
 * TSM_COMPILE_NEVER. If it fails, the error says why and the loops stay interpreted. */
TSM_API tsm_status tsm_session_compile(tsm_session *session, tsm_error *error);

/* Counters since the session was opened. Set `size` before asking; new fields are only appended. */
typedef struct {
    size_t size;
    uint64_t plans_built;
    uint64_t plans_cached;   /* Now. */
    uint64_t weights_packed; /* Constants rearranged for a kernel. */
    uint64_t constant_bytes; /* Now: copied, computed and packed constants. */
    double planning_seconds;
    uint64_t loops_compiled; /* Distinct ones: plans share them. */
    uint64_t compiler_starts;
    uint64_t disk_cache_hits; /* Compiles that the disk cache saved. */
    uint64_t host_fallbacks;  /* Steps of the plans built that a GPU leaves to the host. */
} tsm_statistics;

TSM_API void tsm_session_statistics(tsm_session *session, tsm_statistics *statistics);

/* ---- Training ------------------------------------------------------------------------------- */

/* With torch.optim's formulas. Lamb is Adam, with each weight's step scaled to that weight's norm.
 */
typedef enum {
    TSM_SGD = 0,
    TSM_ADAM,
    TSM_ADAMW, /* TSM_ADAM, with TSM_DECOUPLED_DECAY and a weight decay of 0.01 by default. */
    TSM_ADAMAX,
    TSM_LAMB,
    TSM_ADAGRAD,
    TSM_RMSPROP,
    TSM_ADADELTA
} tsm_algorithm;

/* Bits of tsm_optimizer.variants. */
enum {
    TSM_DECOUPLED_DECAY = 1,     /* Decay is added to the step, and not to the gradient. */
    TSM_NESTEROV = 2,            /* Of momentum. */
    TSM_AMSGRAD = 4,             /* Of Adam, AdamW and Lamb. */
    TSM_CENTERED = 8,            /* Of RMSProp. */
    TSM_NO_BIAS_CORRECTION = 16, /* Of Adam, AdamW, AdaMax and Lamb. */
    TSM_MAXIMIZE = 32
};

/* Names of initializers. One that no initializer has is a pattern, as for fnmatch(). */
typedef struct {
    const char *const *items;
    size_t count;
} tsm_patterns;

/* How some weights are updated. Start from TSM_OPTIMIZER_INIT and tsm_optimizer_defaults(). New
 * fields are only appended. An algorithm ignores the numbers that it has no use for. */
typedef struct {
    size_t size;
    tsm_algorithm algorithm;
    unsigned variants;
    tsm_patterns weights; /* If there are none: all that no other optimizer has. */
    double learning_rate, weight_decay;
    double momentum, dampening; /* Any algorithm may have momentum. */
    double beta1, beta2;        /* beta2 is also RMSProp's alpha, and AdaDelta's rho. */
    double epsilon;
    double max_weight_norm;             /* Lamb's. */
    double rate_decay, initial_squares; /* AdaGrad's. */
} tsm_optimizer;

#define TSM_OPTIMIZER_INIT \
    { .size = sizeof(tsm_optimizer) }

/* Sets all but `size` to the algorithm's defaults, which are torch.optim's. */
TSM_API void tsm_optimizer_defaults(tsm_optimizer *optimizer, tsm_algorithm algorithm);

/* One update of one weight of any shape, as a model, for a caller that has the gradient. Its inputs
 * are "weight", "gradient", "steps" (how many updates came before), and the optimizer's state,
 * which starts as zeros like the weight. Output "X@updated" is the next X, for the weight and each
 * state. The optimizer's numbers are optional float64 inputs, named as its fields. The caller owns
 * it. */
TSM_API tsm_status tsm_optimizer_model(const tsm_optimizer *optimizer,
                                       const tsm_allocator *allocator, tsm_model **model,
                                       tsm_error *error);

/* Scales some gradients down together, so that their joint L2 norm is at most `max_norm`. */
typedef struct {
    tsm_patterns weights; /* If there are none: all that are in no other group. */
    double max_norm;
} tsm_clipping;

/* How the main graph's BatchNormalization or Dropout nodes act in a training step. */
typedef enum { TSM_AS_WRITTEN = 0, TSM_TRAINING_MODE, TSM_INFERENCE_MODE } tsm_layer_mode;

/* How the ranks of a job, which each train on batches of their own, reach each other. Start from
 * TSM_COLLECTIVES_INIT. New fields are only appended.
 *
 * Every rank calls the functions in the same order and with the same sizes, on the thread that
 * called the trainer. They give 0 on success. After any other answer, that call of the trainer
 * calls no more of them, and is TSM_RANK_FAILED. */
typedef struct {
    size_t size;
    int rank, rank_count;
    int ranks_on_cores; /* That run on this one's cores, and by default divide them. 0: 1. */
    void *context;

    /* Copies the `bytes` at `data` on rank `root` to the others. There are at most 2^30. */
    int (*broadcast)(void *context, void *data, size_t bytes, int root);

    /* Begins to replace each float32 or float64 at `data` by its sum over the ranks, which must
     * have the same bits on all. There are at most 2^28. It may do all of the work at once. */
    int (*start_sum)(void *context, void *data, size_t count, tsm_dtype dtype);

    /* The first advances the sums that have begun, without waiting, and is called often during the
     * backward pass. The second returns once they are all complete. Either may be NULL. */
    int (*advance)(void *context);
    int (*finish)(void *context);
} tsm_collectives;

#define TSM_COLLECTIVES_INIT \
    { .size = sizeof(tsm_collectives) }

/* Start from TSM_TRAINER_OPTIONS_INIT. Zero is every field's default, and new ones are appended. */
typedef struct {
    size_t size;
    const char *loss;                /* Any float tensor of one element. NULL: the first output. */
    const tsm_optimizer *optimizers; /* At least one. A weight that none has is not trained. */
    size_t optimizer_count;

    /* By default the weights are the float initializers that the loss varies with, other than
     * scalars and batch-norm statistics. `trainable` picks among those, and may also name a scalar.
     * `frozen` takes some away again. */
    tsm_patterns trainable, frozen;

    const tsm_clipping *clippings;
    size_t clipping_count;
    int accumulation_steps; /* Batches for each update. 0: 1. */
    int sums_gradients;     /* Over those batches, instead of taking their mean. */

    /* The backward pass starts from this, so that 16-bit gradients do not vanish, and the update
     * divides it out. 0: 1. If `scale_growth_interval` is not 0, a step that overflows is run again
     * with half the scale, and the scale doubles after that many steps without one. */
    double loss_scale;
    int scale_growth_interval;

    tsm_layer_mode batch_norm, dropout;
    int recompute; /* Computes activations again in the backward pass, to save memory. */

    /* Float tensors, besides the weights, whose gradients a step may be asked for. */
    const char *const *gradients;
    size_t gradient_count;

    /* May be NULL. Its variables are further statistics, which each batch updates. */
    const tsm_options *session;

    /* NULL for one process. It is copied, and its context must outlive the trainer. */
    const tsm_collectives *collectives;
} tsm_trainer_options;

#define TSM_TRAINER_OPTIONS_INIT \
    { .size = sizeof(tsm_trainer_options) }

/* Trains a model's weights. Calls from several threads take turns. */
typedef struct tsm_trainer tsm_trainer;

/* The trainer takes its own share of `model`, which never changes. The caller owns `*trainer`. */
TSM_API tsm_status tsm_trainer_create(tsm_model *model, const tsm_trainer_options *options,
                                      tsm_trainer **trainer, tsm_error *error);

/* No other call on `trainer` may be in progress. NULL is ignored. */
TSM_API void tsm_trainer_close(tsm_trainer *trainer);

/* Runs the forward pass, the backward pass and, if this batch completes the accumulation, the
 * update. `*loss`, if `loss` is not NULL, is from before the update. Inputs and outputs are as for
 * tsm_session_run(). An output may also be "X@gradient", which is this batch's and carries the loss
 * scale, or "X@updated", which is what the update makes of the weight X.
 *
 * A step that fails changes nothing. It is TSM_NOT_FINITE if the loss or a gradient is.
 *
 * With collectives, all ranks take each step together, and if it fails on one it fails on all. The
 * gradients, the statistics and `*loss` are means over the ranks. Each rank counts by the first
 * extent of its first input, or by a further input "@samples", which is one number. */
TSM_API tsm_status tsm_trainer_step(tsm_trainer *trainer, const tsm_tensor *inputs,
                                    size_t input_count, tsm_tensor *outputs, size_t output_count,
                                    double *loss, tsm_error *error);

/* Makes the state the same on all ranks, which call this together: do so before saving it. Each
 * takes rank 0's value of whatever is new or has been set on any, as a step would first, and their
 * accumulators are averaged. It is TSM_INVALID_ARGUMENT if their models or options differ. With no
 * collectives it does nothing. */
TSM_API tsm_status tsm_trainer_synchronize(tsm_trainer *trainer, tsm_error *error);

/* Runs the model with the current weights, in inference mode. It changes nothing, and needs
 * only the inputs that its outputs do. */
TSM_API tsm_status tsm_trainer_evaluate(tsm_trainer *trainer, const tsm_tensor *inputs,
                                        size_t input_count, tsm_tensor *outputs,
                                        size_t output_count, tsm_error *error);

/* Takes new numbers for optimizer `index` from `optimizer`, whose algorithm and variants must be
 * the same, and whose `weights` are ignored. Momentum that started as 0 has no state, and stays 0.
 */
TSM_API tsm_status tsm_trainer_set_optimizer(tsm_trainer *trainer, size_t index,
                                             const tsm_optimizer *optimizer, tsm_error *error);

typedef enum {
    TSM_STATE_WEIGHT = 0, /* An initializer that is trained. */
    TSM_STATE_STATISTIC,  /* One that is a running mean or variance. */
    TSM_STATE_OPTIMIZER,  /* "X@squares" and the like, with float32 masters and accumulators. */
    TSM_STATE_PROGRESS    /* Counts of steps, the loss scale and the random state. */
} tsm_state_role;

/* Lists all that steps change, from `index` 0 until it returns NULL. Setting each of these in a
 * trainer that was made alike resumes the training bit for bit. The tensor is the trainer's own
 * memory, which stays where it is: read it between steps. `role` may be NULL. On a GPU, this call
 * is what brings that memory up to date, and it gives NULL if the device has failed. */
TSM_API const tsm_tensor *tsm_trainer_state_at(const tsm_trainer *trainer, size_t index,
                                               tsm_state_role *role);

/* Copies `tensors` into the state of their names: all of them, or on failure none. Setting a 16-bit
 * weight sets its master too, unless that is among them. */
TSM_API tsm_status tsm_trainer_set_state(tsm_trainer *trainer, const tsm_tensor *tensors,
                                         size_t count, tsm_error *error);

/* `model` in inference mode, with copies of the current weights and statistics that it has the
 * names of. NULL stands for the trainer's own model. The caller owns `*result`. */
TSM_API tsm_status tsm_trainer_model(tsm_trainer *trainer, tsm_model *model, tsm_model **result,
                                     tsm_error *error);

/* That model as it is before training, which takes no copy of any weight. The caller owns it. */
TSM_API tsm_status tsm_trainer_untrained_model(const tsm_trainer *trainer, const tsm_model *model,
                                               tsm_model **result, tsm_error *error);

/* A hash of that model's nodes and of the initializers that training leaves alone. It tells whether
 * saved state belongs to a model, and is the same for the model before and after training. */
TSM_API tsm_status tsm_trainer_fingerprint(tsm_trainer *trainer, tsm_model *model,
                                           uint64_t *fingerprint, tsm_error *error);

/* The session that runs the steps, to ask for its inputs, statistics or profile, to compile it or
 * to cancel a step. Do not run it or close it. */
TSM_API tsm_session *tsm_trainer_session(tsm_trainer *trainer);

/* ---- Exporting ------------------------------------------------------------------------------ */

/* Start from TSM_EXPORT_OPTIONS_INIT. Zero is every field's default, and new ones are appended. */
typedef struct {
    size_t size;
    /* Each names an input and gives its shape, or names a symbol and gives one extent. An input's
     * shape also settles its symbols in the other inputs. A type is needed only if none is
     * declared. */
    const tsm_tensor_info *shapes;
    size_t shape_count;
    const char *target; /* "baseline", "avx2", "avx512" or "aarch64". NULL: this machine's. */
    const char *prefix; /* Of the model's files, symbols and macros. NULL: "model". */
    int embed_weights;  /* Link them into the program, instead of having it read them. */
    const tsm_allocator *allocator;
} tsm_export_options;

#define TSM_EXPORT_OPTIONS_INIT \
    { .size = sizeof(tsm_export_options) }

/* Writes `model` into `folder` as C that needs only libm, with its weights, a program that runs it
 * and a Makefile. `options` may be NULL. The folder is made if need be. Only files that an earlier
 * export wrote are replaced, and none until all are complete. A shape that is left open is
 * TSM_INVALID_INPUT, and one that depends on the inputs' values is TSM_UNSUPPORTED. */
TSM_API tsm_status tsm_model_export(tsm_model *model, const char *folder,
                                    const tsm_export_options *options, tsm_error *error);

/* ---- Devices -------------------------------------------------------------------------------- */

/* Looks for GPUs, and describes them in JSON. "devices" lists objects with "device" (its name for
 * tsm_options), "name", "runtime", "memory_bytes", "compute_units", "float64" and "is_cpu".
 * "unavailable" maps each driver that has no device to the reason. The caller releases `*json` with
 * tsm_free(). */
TSM_API tsm_status tsm_devices_describe(char **json, tsm_error *error);

/* ---- The disk cache ------------------------------------------------------------------------- */

/* Describes the user's cache of compiled loops in JSON: "folder", "entries", "bytes", "limit_bytes"
 * and "problem", which is null or says why it is not used. The caller releases `*json` with
 * tsm_free(). */
TSM_API tsm_status tsm_disk_cache_describe(char **json, tsm_error *error);

/* Removes every entry. Sessions, in this process or another, are not disturbed. */
TSM_API tsm_status tsm_disk_cache_clear(tsm_error *error);

#ifdef __cplusplus
}
#endif

#endif
