/* Cholesky's factorisation and triangular systems, over any leading axes. Both are a loop that
 * finds one row of the result from the rows before it. Rows not yet found are zero, so each
 * iteration can sum over all of them, and no shape depends on the iteration. */
#include "lower/families.h"
#include "lower/formulas.h"
#include "lower/repetition.h"

static int row_axis(tsm_value x) { return tsm_rank(x) - 2; }

static tsm_value transposed(tsm_graph *graph, tsm_value x) {
    return tsm_move_axis(graph, x, tsm_rank(x) - 1, row_axis(x));
}

/* These keep the axis. `number` is an int64[1]. */
static tsm_value row_of(tsm_graph *graph, tsm_value x, tsm_value number) {
    return tsm_gather(graph, x, number, row_axis(x));
}

static tsm_value column_of(tsm_graph *graph, tsm_value x, tsm_value number) {
    return tsm_gather(graph, x, number, tsm_rank(x) - 1);
}

/* The row `target`, less the sum of the rows of `found`, each times its entry in `weights`. */
static tsm_value eliminate(tsm_graph *graph, tsm_value target, tsm_value weights, tsm_value found) {
    tsm_value terms = tsm_multiply(graph, weights, found);
    return tsm_subtract(graph, target, tsm_sum(graph, terms, tsm_axis_bit(row_axis(terms))));
}

typedef struct {
    tsm_value a, b;
    bool has_unit_diagonal;
} equations;

typedef tsm_value row_finder(tsm_graph *body, const equations *given, tsm_value found,
                             tsm_value number);

static tsm_value find_rows(tsm_graph *graph, const equations *given, const tsm_shape *shape,
                           row_finder *find) {
    tsm_repetition loop = {{tsm_full(graph, given->a->dtype, shape, 0)}};
    tsm_value *found = &loop.states[0];
    if (!(*found)->count || !tsm_open_loop(graph, &loop)) return *found;
    tsm_value row = find(loop.body, given, *found, tsm_ravel(loop.body, loop.turn));
    *found = tsm_record_turn(&loop, *found, row, shape->rank - 2);
    tsm_close_loop(graph, &loop, tsm_integer(graph, TSM_INT64, shape->extents[shape->rank - 2]));
    return *found;
}

/* A row of U, where transpose(U) . U = a. It uses only the upper triangle of `a`. */
static tsm_value find_factor_row(tsm_graph *body, const equations *given, tsm_value found,
                                 tsm_value number) {
    tsm_value weights = column_of(body, found, number);
    tsm_value rest = eliminate(body, row_of(body, given->a, number), weights, found);
    tsm_value pivot = tsm_sqrt(body, column_of(body, rest, number));
    tsm_value columns = tsm_iota(body, tsm_extent(found, -1)), row = tsm_divide(body, rest, pivot);
    row = tsm_select(body, tsm_equal(body, columns, number), pivot, row);
    return tsm_fill_where(body, tsm_less(body, columns, number), row, 0);
}

/* A row of X, where a . X = b. It uses only the lower triangle of `a`. */
static tsm_value find_solution_row(tsm_graph *body, const equations *given, tsm_value found,
                                   tsm_value number) {
    tsm_value row = row_of(body, given->a, number), columns = tsm_iota(body, tsm_extent(row, -1));
    tsm_value weights = tsm_fill_where(body, tsm_less_equal(body, number, columns), row, 0);
    weights = transposed(body, weights);
    tsm_value rest = eliminate(body, row_of(body, given->b, number), weights, found);
    return given->has_unit_diagonal ? rest : tsm_divide(body, rest, column_of(body, row, number));
}

static tsm_value square_input(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_value a = tsm_onnx_float_input(graph, node, 0);
    if (tsm_rank(a) >= 2 && tsm_extent(a, -1) == tsm_extent(a, -2)) return a;
    return TSM_INVALID(graph, "the last two axes of input 0 must make square matrices");
}

/* A matrix that is not positive definite gives NaN. */
static void lower_cholesky(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = square_input(graph, node);
    if (tsm_failed(graph)) return;
    bool upper = tsm_onnx_flag(node, "upper", false);
    equations given = {upper ? a : transposed(graph, a)};
    tsm_value factor = find_rows(graph, &given, a->shape, find_factor_row);
    tsm_onnx_set_rounded(graph, node, 0, upper ? factor : transposed(graph, factor));
}

/* Taking the equations and the unknowns last first turns an upper triangle into a lower one. */
static tsm_value solve(tsm_graph *graph, equations given, bool upper) {
    if (tsm_failed(graph)) return TSM_POISON;
    tsm_shape shape = *given.a->shape;
    shape.extents[shape.rank - 1] = 1;
    if (tsm_extent(given.b, -2) != tsm_extent(given.a, -1) ||
        !tsm_join_shapes(&shape, given.b->shape)) {
        return TSM_INVALID(graph, "input 1 must be as long as input 0 on the side that is solved "
                                  "for, and their leading axes must broadcast");
    }
    if (upper) {
        given.a = tsm_reverse(graph, given.a, row_axis(given.a));
        given.a = tsm_reverse(graph, given.a, tsm_rank(given.a) - 1);
        given.b = tsm_reverse(graph, given.b, row_axis(given.b));
    }
    tsm_value x = find_rows(graph, &given, &shape, find_solution_row);
    return upper ? tsm_reverse(graph, x, shape.rank - 2) : x;
}

/* X . A = B is transpose(A) . transpose(X) = transpose(B). */
static void lower_triangular_solve(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = square_input(graph, node), b = tsm_onnx_matching_input(graph, node, 1);
    if (!tsm_require_rank(graph, b, "input 1", 2, TSM_MAX_RANK)) return;
    bool on_right = !tsm_onnx_flag(node, "left_side", true);
    bool transposes = tsm_onnx_flag(node, "transpose_a", false) != on_right;
    if (transposes) a = transposed(graph, a);
    if (on_right) b = transposed(graph, b);
    if (tsm_failed(graph)) return;
    equations given = {a, b, tsm_onnx_flag(node, "unit_diagonal", false)};
    tsm_value x = solve(graph, given, tsm_onnx_flag(node, "upper", false) != transposes);
    if (tsm_failed(graph)) return;
    tsm_onnx_set_rounded(graph, node, 0, on_right ? transposed(graph, x) : x);
}

const tsm_operator tsm_triangular_operators[] = {
    {"ai.tensmith:Cholesky", 1, lower_cholesky, 1, 1, 1, "upper:i"},
    {"ai.tensmith:TriangularSolve", 1, lower_triangular_solve, 2, 2, 1,
     "left_side:i transpose_a:i unit_diagonal:i upper:i"},
    {0},
};
