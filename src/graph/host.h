/* The host primitive: a C function over dense tensors, whose results' types are known beforehand.
 * Nothing sees inside one, so it cannot be fused, differentiated or exported. It is for strings,
 * and for the few algorithms that are no array program. A function that finds out how large its
 * result is fills the start of one that is large enough, and gives the count for tsm_read().
 * Project the results before reading it, or the function runs again in the next stage.
 *
 * A string element points to immutable, NUL-terminated text, or is NULL for the empty string. The
 * text belongs to the model, to the caller's input or to the run. A node that gives strings is
 * never constant, so no plan and no constant ever holds a run's text. Equal strings may have
 * different addresses, which is why only a host function compares them. */
#ifndef TSM_GRAPH_HOST_H
#define TSM_GRAPH_HOST_H

#include "graph/type.h"

enum { TSM_MAX_HOST_OPERANDS = 8, TSM_MAX_HOST_RESULTS = 4 };

typedef struct {
    tsm_dtype dtype;
    tsm_shape shape;
    int64_t count; /* May be 0. */
    void *data;
} tsm_host_tensor;

typedef struct tsm_host_call tsm_host_call;

/* Fills in the call's results, which start as zeros, from its operands alone. It may be left at any
 * allocation, so it owns nothing but arena memory. Its options are literal operands. */
typedef void tsm_host_function(tsm_host_call *call);

struct tsm_host_call {
    tsm_host_tensor operands[TSM_MAX_HOST_OPERANDS], results[TSM_MAX_HOST_RESULTS];
    int operand_count, result_count;
    /* Neither returns NULL. `scratch` lasts for the call, and `text`, for new strings, the run. */
    tsm_arena *scratch, *text;

    /* The rest is not for the function. */
    tsm_host_function *function;
    const tsm_origin *origin;
    tsm_error *error;
    tsm_status failure;
};

struct tsm_host_signature {
    tsm_host_function *function;
    int64_t result_count;
    tsm_type results[TSM_MAX_HOST_RESULTS];
};

/* A tuple of `result_count` results, for tsm_project(). There is at least one operand. */
tsm_value tsm_host(tsm_graph *graph, tsm_host_function *function, const tsm_value *operands,
                   int operand_count, const tsm_type *results, int result_count);

/* The result of a function that has only one. */
tsm_value tsm_host_single(tsm_graph *graph, tsm_host_function *function, const tsm_value *operands,
                          int operand_count, tsm_dtype dtype, const tsm_shape *shape);

/* ---- For the functions ---- */

/* Never NULL. */
static inline const char *tsm_host_string(const tsm_host_tensor *strings, int64_t index) {
    return tsm_load_string(strings->data, index);
}

/* Makes an element a copy of `length` bytes. */
void tsm_host_set_string(tsm_host_call *call, const tsm_host_tensor *strings, int64_t index,
                         const char *text, size_t length);

/* Fails the run with TSM_INVALID_INPUT, after a prefix that names the model's node. */
_Noreturn void tsm_host_fail(tsm_host_call *call, const char *format, ...) TSM_PRINTF(2, 3);

/* Fails the run with `status`, once the function has explained that in `call->error`. */
_Noreturn void tsm_host_stop(tsm_host_call *call, tsm_status status);

/* ---- For backends ---- */

/* All of a call of `node` but its tensors' data. It needs the graph no more. */
void tsm_describe_host_call(tsm_value node, tsm_host_call *call);

tsm_status tsm_call_host(tsm_host_call *call, tsm_run_context *context, tsm_error *error);

#endif
