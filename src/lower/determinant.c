/* Det, by Gaussian elimination: a loop that clears one column in each turn. */
#include "lower/families.h"
#include "lower/formulas.h"
#include "lower/repetition.h"

enum { MATRICES, PRODUCTS, FREE }; /* The states of an elimination. */

/* Swaps into this turn's column the one with the largest element that is left. Pivots near 0 then
 * come last, where second derivatives do not cancel terms as large as their inverses. */
static void bring_largest_column(tsm_repetition *loop) {
    tsm_graph *body = loop->body;
    tsm_value a = loop->states[MATRICES], columns = tsm_positions(body, tsm_extent(a, 2), 2, 3);
    tsm_value sizes = tsm_abs(body, a);
    sizes = tsm_fill_where(body, tsm_not(body, loop->states[FREE]), sizes, 0);
    sizes = tsm_reduce(body, TSM_OP_MAXIMUM, sizes, tsm_axis_bit(1));
    sizes = tsm_fill_where(body, tsm_less(body, columns, loop->turn), sizes, -1);
    tsm_value chosen = tsm_find_peak(body, TSM_OP_MAXIMUM, sizes, 2, false);
    tsm_value is_chosen = tsm_equal(body, columns, chosen);
    tsm_value largest = tsm_fill_where(body, tsm_not(body, is_chosen), a, 0);
    largest = tsm_sum(body, largest, tsm_axis_bit(2));
    a = tsm_select(body, is_chosen, tsm_gather(body, a, tsm_ravel(body, loop->turn), 2), a);
    loop->states[MATRICES] = tsm_select(body, tsm_equal(body, columns, loop->turn), largest, a);
    tsm_value products = loop->states[PRODUCTS], opposites = tsm_negate(body, products);
    loop->states[PRODUCTS] =
        tsm_select(body, tsm_equal(body, chosen, loop->turn), products, opposites);
}

/* Clears this turn's column, with the largest pivot among the rows that are still free. Rows stay
 * where they are: each free one that the pivot's would pass on its way up changes the sign. */
static void eliminate(tsm_repetition *loop, double least_pivot) {
    const tsm_axes down = tsm_axis_bit(1);
    tsm_graph *body = loop->body;
    tsm_value a = loop->states[MATRICES], is_free = loop->states[FREE];
    tsm_value column = tsm_gather(body, a, tsm_ravel(body, loop->turn), 2);
    tsm_value sizes = tsm_abs(body, column), rows = tsm_positions(body, tsm_extent(a, 1), 1, 3);
    sizes = tsm_fill_where(body, tsm_not(body, is_free), sizes, -1);
    tsm_value chosen = tsm_find_peak(body, TSM_OP_MAXIMUM, sizes, 1, false);
    tsm_value is_other = tsm_not(body, tsm_equal(body, rows, chosen));
    tsm_value pivot = tsm_sum(body, tsm_fill_where(body, is_other, column, 0), down);
    if (least_pivot != 0) {
        tsm_value raised = tsm_plus(body, pivot, least_pivot);
        pivot = tsm_select(body, tsm_is_exactly(body, pivot, 0), raised, pivot);
    }
    tsm_value row = tsm_sum(body, tsm_fill_where(body, is_other, a, 0), down);
    tsm_value factors = tsm_divide(body, column, pivot);
    factors = tsm_fill_where(body, tsm_is_exactly(body, pivot, 0), factors, 0);
    loop->states[MATRICES] = tsm_subtract(body, a, tsm_multiply(body, factors, row));

    tsm_value is_passed = tsm_and(body, is_free, tsm_less(body, rows, chosen));
    tsm_value signs = tsm_fill_where(body, is_passed, tsm_like(body, a, 1), -1);
    pivot = tsm_multiply(body, pivot, tsm_reduce(body, TSM_OP_MULTIPLY, signs, down));
    loop->states[PRODUCTS] = tsm_multiply(body, loop->states[PRODUCTS], pivot);
    loop->states[FREE] = tsm_and(body, is_free, is_other);
}

/* Gaussian elimination, on float64[count, size, size]. */
static tsm_value multiply_pivots(tsm_graph *graph, tsm_value x, double least_pivot) {
    int64_t count = tsm_extent(x, 0), size = tsm_extent(x, 1);
    tsm_repetition loop = {{x}};
    loop.states[PRODUCTS] = tsm_full(graph, TSM_FLOAT64, TSM_SHAPE(count, 1, 1), 1);
    loop.states[FREE] = tsm_full(graph, TSM_BOOL, TSM_SHAPE(count, size, 1), true);
    if (x->count && tsm_open_loop(graph, &loop)) {
        if (least_pivot != 0) bring_largest_column(&loop);
        eliminate(&loop, least_pivot);
        tsm_close_loop(graph, &loop, tsm_integer(graph, TSM_INT64, size));
    }
    return loop.states[PRODUCTS];
}

/* In float64, so that no product on the way overflows a narrower type. A singular matrix has a
 * gradient too, which a pivot of 0 would lose; that of a matrix right beside it serves. */
static void lower_determinant(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_FLOAT);
    int64_t size = tsm_extent(x, -1);
    if (!TSM_REQUIRE(graph, tsm_rank(x) >= 2 && tsm_extent(x, -2) == size,
                     "X is %s, but its last two axes must be square", tsm_type_of(x).text)) {
        return;
    }
    tsm_shape batch = tsm_shape_of(tsm_rank(x) - 2, x->shape->extents);
    int64_t count = tsm_shape_product(&batch, 0, batch.rank);
    x = tsm_reshape(graph, tsm_cast(graph, x, TSM_FLOAT64), TSM_SHAPE(count, size, size));
    tsm_value y = multiply_pivots(graph, x, 0);
    if (tsm_keeps_marks(graph))
        y = tsm_with_gradient_of(graph, y, multiply_pivots(graph, x, 0x1p-200));
    tsm_onnx_set_rounded(graph, node, 0, tsm_reshape(graph, y, &batch));
}

const tsm_operator tsm_determinant_operators[] = {
    {"Det", 11, lower_determinant, 1, 1, 1, ""},
    {0},
};
