/* The operators that ask for gradients. The driver watches each tensor that one of them names as an
 * x, from the moment that it has a value. */
#include "autodiff/autodiff.h"
#include "lower/families.h"
#include "lower/formulas.h"
#include "lower/resolved.h"

static tsm_value seed_for(tsm_graph *graph, tsm_value y, tsm_value seed) {
    if (!seed) return tsm_full(graph, tsm_working_dtype(y->dtype), y->shape, 1);
    TSM_REQUIRE(graph, seed->dtype == y->dtype, "the seed of %s is %s; it must have the same type",
                tsm_type_of(y).text, tsm_type_of(seed).text);
    return tsm_broadcast(graph, tsm_widen(graph, seed), y->shape);
}

/* The results are watched so that they never fold. A builder lowers each node on its own, and would
 * otherwise conclude that the gradient of one input with respect to another is always zero. */
static void set_gradients(tsm_graph *graph, tsm_onnx_node *node, tsm_objective objective) {
    tsm_gradient_options options = {tsm_onnx_bounded(graph, node, "recompute", 0, 0, 1),
                                    tsm_values_in_use(graph, node)};
    const tsm_value *gradients =
        tsm_failed(graph) ? NULL : tsm_differentiate(graph, objective, options);
    for (int i = 0; gradients && i < tsm_onnx_output_count(node); i++) {
        if (!tsm_onnx_has_output(node, i)) continue;
        tsm_onnx_set_output(graph, node, i, tsm_watch(graph, *gradients++));
    }
}

static void lower_gradient(tsm_graph *graph, tsm_onnx_node *node) {
    int count = (int)tsm_onnx_bounded(graph, node, "count", 1, 1, INT32_MAX / 2);
    int x_count = tsm_onnx_input_count(node) - 2 * count;
    if (!TSM_REQUIRE(graph, x_count > 0 && x_count >= tsm_onnx_output_count(node),
                     "it has %d inputs and %d outputs, but with count = %d it takes %d ys, as many "
                     "seeds (which may be left out as \"\"), and then an x for each output",
                     tsm_onnx_input_count(node), tsm_onnx_output_count(node), count, count)) {
        return;
    }
    tsm_values ys = {TSM_GRAPH_NEW(graph, tsm_value, count), count};
    tsm_values xs = {TSM_GRAPH_NEW(graph, tsm_value, x_count)};
    tsm_value *seeds = TSM_GRAPH_NEW(graph, tsm_value, count);
    for (int i = 0; i < count && !tsm_failed(graph); i++) {
        ys.items[i] = tsm_onnx_typed_input(graph, node, i, TSM_FLOAT);
        seeds[i] = seed_for(graph, ys.items[i], tsm_onnx_optional_input(node, count + i));
        seeds[i] = tsm_capture(graph, seeds[i]);
    }
    for (int i = 0; i < x_count && !tsm_failed(graph); i++) {
        if (!tsm_onnx_has_output(node, i)) continue;
        xs.items[xs.count++] = tsm_onnx_typed_input(graph, node, 2 * count + i, TSM_FLOAT);
    }
    set_gradients(graph, node, (tsm_objective){ys, seeds, xs});
}

/* ONNX's own. Its inputs are values for the tensors that "xs" and "zs" name, and need not be those
 * tensors, so y is lowered again from them. Where they are, the two become one after all. */
static void lower_named_gradient(tsm_graph *graph, tsm_onnx_node *node) {
    int count = tsm_onnx_input_count(node), x_count = 0;
    while (tsm_onnx_string_at(node, "xs", x_count)) x_count++;
    if (!TSM_REQUIRE(graph, node->step->named.count == 1 + count,
                     "it has %d inputs, but xs and zs name %d tensors", count,
                     node->step->named.count - 1) ||
        !TSM_REQUIRE(graph, tsm_onnx_output_count(node) <= x_count,
                     "it has %d outputs, but xs names only %d tensors", tsm_onnx_output_count(node),
                     x_count)) {
        return;
    }
    tsm_value *values = TSM_GRAPH_NEW(graph, tsm_value, count);
    tsm_values xs = {TSM_GRAPH_NEW(graph, tsm_value, x_count)};
    for (int i = 0; i < count && !tsm_failed(graph); i++) {
        values[i] = tsm_onnx_input(graph, node, i);
        if (!tsm_onnx_has_output(node, i)) continue;
        values[i] = tsm_watch(graph, tsm_onnx_typed_input(graph, node, i, TSM_FLOAT));
        xs.items[xs.count++] = values[i];
    }
    if (tsm_failed(graph)) return;
    const int *named = node->step->named.items;
    tsm_value y = tsm_lower_again(graph, node, named[0], named + 1, values, count);
    if (!TSM_REQUIRE(graph, tsm_dtype_is(y->dtype, TSM_FLOAT), "y must be a tensor of floats"))
        return;
    tsm_value seed = seed_for(graph, y, NULL);
    set_gradients(graph, node, (tsm_objective){{&y, 1, 1}, &seed, xs});
}

static void lower_stop_gradient(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_onnx_set_output(graph, node, 0, tsm_stop_gradient(graph, tsm_onnx_input(graph, node, 0)));
}

const tsm_operator tsm_gradient_operators[] = {
    [TSM_GRADIENT_OF_INPUTS] = {"ai.tensmith:Gradient", 1, lower_gradient, 1, TSM_VARIADIC,
                                TSM_VARIADIC, "count:i recompute:i"},
    [TSM_GRADIENT_BY_NAME] = {"ai.onnx.preview.training:Gradient", 1, lower_named_gradient, 1,
                              TSM_VARIADIC, TSM_VARIADIC, "xs:S! y:s! zs:S"},
    {"ai.tensmith:StopGradient", 1, lower_stop_gradient, 1, 1, 1, ""},
    {0},
};
