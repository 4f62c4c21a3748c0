/* The primitive graph. A tsm_value points to an immutable node in the graph's arena: no node is
 * freed alone, equal nodes are one node, and a node's id is above those of its operands. Shapes and
 * attributes are interned, so equal ones are the same pointer.
 *
 * The first failure sticks. tsm_fail() records it and returns TSM_POISON, a scalar node that is
 * safe to read; from then on every builder returns poison too. */
#ifndef TSM_GRAPH_GRAPH_H
#define TSM_GRAPH_GRAPH_H

#include "base/context.h"
#include "base/table.h"
#include "graph/primitive.h"
#include "model/model.h"

typedef struct tsm_graph tsm_graph;
typedef struct tsm_node tsm_node;
typedef const tsm_node *tsm_value;
typedef TSM_LIST(tsm_value) tsm_values;

/* The model's node that a primitive came from, for errors and profiles. It outlives every plan. */
typedef struct tsm_origin {
    const char *operator_name;
    const char *name; /* Of the node or, if it has none, of its first output. */
    int opset;
    /* The same node, as the origin of checks on indices that cannot count from the end. Such a
     * check is given a negative index less the extent. That origin's `natural` is itself. */
    const struct tsm_origin *natural;
    int position; /* Of the main graph's node that it is, or is inside. */
} tsm_origin;

/* The attributes below are compared as bytes: they have no padding, and unused entries are zero. */

/* Axis i of the result is axis source[i] of the operand. */
typedef struct {
    uint8_t source[TSM_MAX_RANK];
} tsm_permutation;

/* Position i along an axis stands for position start + i * step of the larger tensor. */
typedef struct {
    int64_t start[TSM_MAX_RANK], step[TSM_MAX_RANK];
} tsm_section;

#define TSM_MAX_SPATIAL 3

/* A window sliding along one axis. The input is spread out by `input_dilation` and then padded,
 * or cropped by a negative padding; output o then sees its positions o * stride + t * dilation for
 * t below `size`. Positions that hold no input element contribute nothing. */
typedef struct {
    int64_t size, stride, dilation, input_dilation, before, after;
} tsm_window_axis;

typedef struct {
    tsm_window_axis axes[TSM_MAX_SPATIAL];
    int64_t groups; /* Pools ignore it. */
} tsm_window;

typedef struct {
    double scale;
    int64_t zero_undefined_rows; /* Weights that softmax would make NaN are 0 instead. */
} tsm_attention_options;

typedef struct {
    tsm_graph *graphs[2]; /* if: then and else. loop: the body and NULL. */
} tsm_bodies;

typedef struct tsm_host_signature tsm_host_signature;
typedef struct tsm_mark tsm_mark;

struct tsm_node {
    tsm_primitive primitive;
    tsm_dtype dtype;
    const tsm_shape *shape;
    int64_t count; /* Of elements. Only an input or a literal can be empty. */
    const tsm_value *operands;
    int operand_count;
    tsm_primitive combine; /* reduce, scan, scatter, pool and forest: a binary primitive. */
    union {
        int64_t index;  /* input, project */
        int64_t axis;   /* concat, gather, scatter, scan */
        int64_t extent; /* wrap_index, forest, filter_gradient */
        int64_t bits;   /* block_matmul */
        tsm_axes axes;  /* reduce, mark */
    };
    union {
        const void *data; /* literal */
        const tsm_model_tensor *weight;
        const tsm_permutation *permutation;
        const tsm_section *section; /* slice, update */
        const tsm_window *window;   /* convolution, pool, and their gradients */
        const tsm_attention_options *attention;
        const tsm_bodies *bodies;
        const tsm_host_signature *host;
        const tsm_mark *mark;
    };
    /* The rest is filled in by tsm_emit(), and is no part of the node's identity. */
    tsm_graph *graph;
    const tsm_origin *origin; /* May be NULL. */
    uint32_t hash;
    int id;
    bool is_constant; /* It depends on no input or mark, runs no body and makes no string. */
};

/* Computes `value` for the run that is being planned, and returns its elements in the graph's
 * arena. On failure it calls tsm_fail() and returns NULL. */
typedef const void *tsm_stager(void *context, tsm_graph *graph, tsm_value value);

typedef struct {
    tsm_table shapes, attributes;
    bool keeps_marks; /* These two are for marks.h. */
    int64_t last_tag;
} tsm_interned;

/* How much may be built, counted in nodes. It stops a model of a few bytes from unrolling, nesting
 * or differentiating itself until memory runs out. */
typedef struct {
    int64_t limit, spent;
} tsm_allowance;

struct tsm_graph {
    tsm_arena *arena;
    tsm_graph *parent;      /* Of a body; otherwise NULL. */
    tsm_interned *interned; /* Shared with its bodies, and with graphs extracted from it. */
    tsm_values nodes;       /* By id. */
    tsm_values inputs;      /* By index. A body's are its parameters, and then its captures. */
    tsm_values captures;    /* For each of a body's last inputs, the parent's value. */
    tsm_values outputs;
    tsm_graph *taped;   /* Of a loop's body, or NULL: see tsm_share_tape(). */
    tsm_table imported; /* What each value of an enclosing graph became in this one. */
    tsm_value *slots;   /* The nodes by hash, with open addressing. */
    uint32_t slot_count;
    const tsm_origin *origin; /* Given to new nodes, and named by tsm_fail(). */
    tsm_stager *stager;       /* May be NULL. */
    void *stager_context;
    tsm_run_context *run;     /* May be NULL. If it is cancelled, lowering stops. */
    tsm_allowance *allowance; /* May be NULL. Its bodies share it. */
    bool has_gradient;        /* It holds a backward pass, or was made beside a graph that does. */
    tsm_error error;
};

extern const tsm_node tsm_poison;
#define TSM_POISON (&tsm_poison)

/* An empty graph that lives until `arena` is released, or NULL if memory ran out. */
tsm_graph *tsm_graph_create(tsm_arena *arena);

/* An empty graph that shares the arena and the interned values of `graph`. NULL after failing it.
 */
tsm_graph *tsm_graph_create_beside(tsm_graph *graph);

static inline bool tsm_failed(const tsm_graph *graph) { return graph->error.status != TSM_OK; }

/* Records the first failure, after a prefix that names `graph->origin`. */
tsm_value tsm_fail(tsm_graph *graph, tsm_status status, const char *format, ...) TSM_PRINTF(3, 4);

tsm_value tsm_fail_allocation(tsm_graph *graph);

/* Counts work that is as much as making `nodes` nodes. False if the graph has failed, as it does
 * once that is more than its allowance. Nodes and bodies count themselves. */
bool tsm_spend(tsm_graph *graph, int64_t nodes);

/* Passes on the failure of another graph, such as a body. */
tsm_value tsm_fail_as(tsm_graph *graph, const tsm_graph *failed);

/* Writes tsm_fail()'s prefix into `error`, for a failure found elsewhere. `origin` may be NULL. */
void tsm_report_origin(tsm_error *error, tsm_status status, const tsm_origin *origin);

/* Zeroed memory in the graph's arena, or NULL after failing the graph. */
void *tsm_graph_array(tsm_graph *graph, size_t count, size_t element_bytes);
#define TSM_GRAPH_NEW(graph, type, count) \
    ((type *)tsm_graph_array(graph, (size_t)(count), sizeof(type)))

/* The node that `draft` describes. The draft sets the primitive, the operands, the attributes, and
 * the type or shape where the operands do not decide them; what it points to is copied. Small
 * constant nodes fold to literals. An operand from an enclosing graph is captured. */
tsm_value tsm_emit(tsm_graph *graph, tsm_node draft);

/* `node` again, in `graph` and with its own origin, on other operands. */
tsm_value tsm_emit_like(tsm_graph *graph, tsm_value node, const tsm_value *operands);

/* Appends `value` to the graph's outputs. */
void tsm_add_output(tsm_graph *graph, tsm_value value);

/* The size of what `node->data` points to; 0 for a weight and for a node without such an attribute.
 */
size_t tsm_attribute_bytes(tsm_value node);

/* A flag for each of the graph's nodes, by id: whether an output needs it. NULL on failure. */
bool *tsm_find_live(tsm_graph *graph);

/* The same, into the caller's flags. Whatever a node that is already flagged needs is flagged too.
 */
void tsm_mark_live(const tsm_graph *graph, bool *live);

/* A new graph, in the same arena, that computes `outputs` from `inputs`. Both are values of
 * `graph`, and `inputs` cuts every path from an output to one of its inputs. NULL after failing
 * `graph`. */
tsm_graph *tsm_extract(tsm_graph *graph, const tsm_value *inputs, int input_count,
                       const tsm_value *outputs, int output_count);

/* In these two, `copies` holds by id what each of the node's operands has become. The list is NULL
 * after failing `graph`. */
const tsm_value *tsm_copy_operands(tsm_graph *graph, tsm_value node, const tsm_value *copies);
tsm_value tsm_emit_copy(tsm_graph *graph, tsm_value node, const tsm_value *copies);

/* Builds in `graph` what the outputs of `source` need, with `arguments` for its inputs. Returns, by
 * id, what each of those nodes became; or NULL after failing `graph`. */
const tsm_value *tsm_inline(tsm_graph *graph, const tsm_graph *source, const tsm_value *arguments);

/* The operand of the chain of movement that ends in `x`; `x` itself if it is no movement. */
static inline tsm_value tsm_unmoved(tsm_value x) {
    while (tsm_primitive_is(x->primitive, TSM_MOVEMENT)) x = x->operands[0];
    return x;
}

static inline int tsm_rank(tsm_value x) { return x->shape->rank; }

/* A negative axis counts from the end. An axis that `x` lacks has extent 1. */
static inline int64_t tsm_extent(tsm_value x, int axis) {
    if (axis < 0) axis += x->shape->rank;
    return axis >= 0 && axis < x->shape->rank ? x->shape->extents[axis] : 1;
}

static inline size_t tsm_bytes(tsm_value x) { return (size_t)x->count * tsm_dtype_size(x->dtype); }
static inline bool tsm_is(tsm_value x, unsigned flags) {
    return tsm_primitive_is(x->primitive, flags);
}

/* How many of `x->bodies->graphs` there are. */
static inline int tsm_body_count(tsm_value x) {
    return x->primitive == TSM_OP_IF ? 2 : x->primitive == TSM_OP_LOOP;
}

static inline bool tsm_is_host_result(tsm_value x) {
    return x->primitive == TSM_OP_PROJECT && x->operands[0]->primitive == TSM_OP_HOST;
}

/* For messages: `tsm_type_of(x).text` is "float32[8, 128]". */
static inline tsm_label tsm_type_of(tsm_value x) {
    return tsm_format_type(x->dtype, x->shape->rank, x->shape->extents);
}

#endif
