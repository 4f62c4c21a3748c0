/* Sorting. The primitive orders unsigned keys, so each type and direction is a way to make keys. */
#include "lower/families.h"
#include "lower/formulas.h"

/* A float's bits are a sign and a magnitude. Negating the magnitude makes the two zeros equal. */
static tsm_value as_ordered_integer(tsm_graph *graph, tsm_value x) {
    tsm_dtype dtype = x->dtype == TSM_FLOAT64 ? TSM_INT64 : TSM_INT32;
    tsm_value size = tsm_bitcast(graph, tsm_abs(graph, x), dtype);
    tsm_value opposite = tsm_negate(graph, size);
    tsm_value ordered = tsm_select(graph, tsm_is_below(graph, x, 0), opposite, size);
    tsm_value highest = tsm_identity_of(graph, TSM_OP_MINIMUM, dtype);
    return tsm_select(graph, tsm_is_nan(graph, x), highest, ordered);
}

/* Keys that rise with `x`, and vary only in as many bytes as it has. NaN is the highest. */
static tsm_value rising_keys(tsm_graph *graph, tsm_value x) {
    if (tsm_dtype_is(x->dtype, TSM_FLOAT)) x = as_ordered_integer(graph, tsm_widen(graph, x));
    tsm_value lowest = tsm_identity_of(graph, TSM_OP_MAXIMUM, x->dtype);
    lowest = tsm_cast(graph, lowest, TSM_UINT64);
    return tsm_subtract(graph, tsm_cast(graph, x, TSM_UINT64), lowest);
}

/* Sets the outputs to the first `count` elements along `axis` once sorted, and their positions.
 * Equal elements keep their order in either direction. */
static void set_sorted(tsm_graph *graph, tsm_onnx_node *node, tsm_value x, int axis, int64_t count,
                       bool descending) {
    int last = tsm_rank(x) - 1;
    tsm_value keys = rising_keys(graph, tsm_move_axis(graph, x, axis, last));
    tsm_value positions = tsm_argsort(graph, descending ? tsm_not(graph, keys) : keys);
    positions = tsm_slice_axis(graph, positions, last, 0, 1, count);
    positions = tsm_move_axis(graph, positions, last, axis);
    tsm_onnx_set_output(graph, node, 0, tsm_gather_elements(graph, x, positions, axis));
    tsm_onnx_set_output(graph, node, 1, positions);
}

static void lower_sort(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_ORDERED);
    int axis = tsm_onnx_axis(graph, node, -1, x);
    if (tsm_failed(graph)) return;
    set_sorted(graph, node, x, axis, tsm_extent(x, axis), tsm_onnx_flag(node, "descending", false));
}

/* Without `sorted` any order will do, so the attribute changes nothing. */
static void lower_top_k(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    int axis = tsm_onnx_axis(graph, node, -1, x);
    int64_t k =
        tsm_onnx_has(node, "k")
            ? tsm_onnx_integer(node, "k", 0)
            : tsm_read_integer(graph, tsm_onnx_typed_input(graph, node, 1, TSM_INTEGER), "K");
    if (TSM_REQUIRE(graph, k >= 0 && k <= tsm_extent(x, axis),
                    "K is %" PRId64 ", but it must be between 0 and %" PRId64
                    ", the extent of axis %d",
                    k, tsm_extent(x, axis), axis)) {
        set_sorted(graph, node, x, axis, k, tsm_onnx_flag(node, "largest", true));
    }
}

const tsm_operator tsm_sorting_operators[] = {
    {"TopK", 1, lower_top_k, 1, 1, 2, "axis:i k:i!"},
    {"TopK", 10, lower_top_k, 2, 2, 2, "axis:i"},
    {"TopK", 11, lower_top_k, 2, 2, 2, "axis:i largest:i sorted:i"},
    {"ai.tensmith:Sort", 1, lower_sort, 1, 1, 2, "axis:i descending:i"},
    {0},
};
