/* Reads and checks what a node was given. Whatever the model holds, what these return is safe to
 * use: an axis indexes a tsm_shape, and a list has as many items as it claims. */
#ifndef TSM_LOWER_ARGUMENTS_H
#define TSM_LOWER_ARGUMENTS_H

#include <inttypes.h>

#include "lower/rule.h"

#define TSM_INVALID(graph, ...) tsm_fail(graph, TSM_INVALID_MODEL, __VA_ARGS__)

/* Fails the graph unless `condition` holds, and is true if the graph is still sound. A macro, so
 * that the message's arguments cost nothing until they are needed. */
#define TSM_REQUIRE(graph, condition, ...) \
    ((condition) ? !tsm_failed(graph) : (TSM_INVALID(graph, __VA_ARGS__), false))

/* ---- Tensors ---- */

/* An input whose type is in one of `classes`. */
tsm_value tsm_onnx_typed_input(tsm_graph *graph, const tsm_onnx_node *node, int index,
                               unsigned classes);

/* A float input, in its working type. */
tsm_value tsm_onnx_float_input(tsm_graph *graph, const tsm_onnx_node *node, int index);

/* An input that has the first input's type. */
tsm_value tsm_onnx_same_type_input(tsm_graph *graph, const tsm_onnx_node *node, int index);

/* The same, in its working type, or NULL if it is left out. */
tsm_value tsm_onnx_matching_input(tsm_graph *graph, const tsm_onnx_node *node, int index);

/* An input of one element, as a scalar. NULL if it is left out. */
tsm_value tsm_onnx_scalar_input(tsm_graph *graph, const tsm_onnx_node *node, int index);

/* Sets an output to `value`, converted to the first input's type. */
void tsm_onnx_set_rounded(tsm_graph *graph, tsm_onnx_node *node, int index, tsm_value value);

/* These are true if the graph is still sound. `name` is the specification's name for `x`. */
bool tsm_require_rank(tsm_graph *graph, tsm_value x, const char *name, int least, int most);
bool tsm_require_shape(tsm_graph *graph, tsm_value x, const char *name, const tsm_shape *shape);

/* Adds an axis to the end of `shape`, unless it has as many as a tensor can. */
void tsm_append_extent(tsm_graph *graph, tsm_shape *shape, int64_t extent);

/* ---- Numbers ---- */

/* The elements of an integer tensor, of which there may be at most `limit`. `x` may be NULL. */
tsm_integers tsm_read_integers(tsm_graph *graph, tsm_value x, const char *name, int limit);

/* The one element of `x`, converted to an integer. */
int64_t tsm_read_integer(tsm_graph *graph, tsm_value x, const char *name);

/* A short list that is the attribute `name` in early opsets and input `index` in later ones. */
tsm_integers tsm_onnx_list(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                           int index);

/* An input that lists extents, as it is: the extents themselves are not checked. */
tsm_shape tsm_onnx_shape(tsm_graph *graph, const tsm_onnx_node *node, const char *name, int index);

/* An integer attribute that must be in a range. */
int64_t tsm_onnx_bounded(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                         int64_t fallback, int64_t least, int64_t most);

static inline bool tsm_onnx_flag(const tsm_onnx_node *node, const char *name, bool fallback) {
    return tsm_onnx_integer(node, name, fallback) != 0;
}

/* The element type that an attribute names. */
tsm_dtype tsm_onnx_dtype(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                         tsm_dtype fallback);

/* The position of a string attribute among `choices`, which have ", " between them. If the
 * attribute is absent, it is the first. */
int tsm_onnx_choice(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                    const char *choices);

/* ---- Axes: a negative one counts from the end ---- */

int tsm_resolve_axis(tsm_graph *graph, const char *name, int64_t axis, int rank);

/* The attribute "axis", as an axis of `x`. */
int tsm_onnx_axis(tsm_graph *graph, const tsm_onnx_node *node, int64_t fallback, tsm_value x);

typedef struct {
    int items[TSM_MAX_RANK];
    int count;
    tsm_axes set;
} tsm_axis_list;

/* Distinct axes in the order given or, if `axes` is absent, the first `fallback_count` axes. */
tsm_axis_list tsm_resolve_axes(tsm_graph *graph, const char *name, tsm_integers axes, int rank,
                               int fallback_count);

#endif
