/* Einsum, as a chain of batched matrix products from left to right. Every axis has a label. A label
 * is summed away as soon as neither a later operand nor the result has it. */
#include <string.h>

#include "lower/families.h"
#include "lower/formulas.h"

/* Labels 1 to TSM_MAX_RANK stand for the axes under an ellipsis, lined up at the right. The rest
 * are the equation's own letters, so that a list of labels is a string. */
enum { LABEL_LIMIT = 'z' + 1 };

typedef struct {
    char text[TSM_MAX_RANK + 1];
} labels;

typedef struct {
    tsm_value value;
    labels axes;
} operand;

typedef struct {
    tsm_graph *graph;
    const char *equation, *next;
    int64_t extents[LABEL_LIMIT];
    int uses[LABEL_LIMIT]; /* In the operands that are still to come, and in the result. */
} contraction;

static bool has(const labels *list, int label) { return strchr(list->text, label) != NULL; }
static int length(const labels *list) { return (int)strlen(list->text); }
static int position(const labels *list, int label) {
    return (int)(strchr(list->text, label) - list->text);
}

static void append(contraction *sum, labels *list, int label) {
    if (length(list) < TSM_MAX_RANK) {
        list->text[length(list)] = (char)label;
    } else {
        tsm_fail(sum->graph, TSM_UNSUPPORTED, "it needs a tensor of more than %d axes",
                 TSM_MAX_RANK);
    }
}

static labels join(contraction *sum, labels first, const labels *second, const labels *third) {
    for (const char *label = second->text; *label; label++) append(sum, &first, *label);
    for (const char *label = third->text; *label; label++) append(sum, &first, *label);
    return first;
}

/* ---- The equation ---- */

static void reject(contraction *sum, const char *reason) {
    TSM_INVALID(sum->graph, "the equation is \"%.200s\", but %s", sum->equation, reason);
}

static bool accept(contraction *sum, const char *token) {
    sum->next += strspn(sum->next, " ");
    if (strncmp(sum->next, token, strlen(token)) != 0) return false;
    sum->next += strlen(token);
    return true;
}

static labels read_letters(contraction *sum) {
    labels letters = {0};
    for (;; sum->next++) {
        char next = *sum->next;
        if ((next >= 'a' && next <= 'z') || (next >= 'A' && next <= 'Z')) {
            append(sum, &letters, next);
        } else if (next != ' ') {
            return letters;
        }
    }
}

static labels ellipsis(int count) {
    labels hidden = {0};
    for (int i = 0; i < count; i++) hidden.text[i] = (char)(TSM_MAX_RANK - count + 1 + i);
    return hidden;
}

static labels read_operand(contraction *sum, tsm_value x) {
    labels before = read_letters(sum);
    bool has_ellipsis = accept(sum, "...");
    labels after = read_letters(sum);
    int unnamed = tsm_rank(x) - length(&before) - length(&after);
    if (unnamed < 0 || (unnamed > 0 && !has_ellipsis)) {
        reject(sum, "each term must have a letter for each axis of its input");
        return (labels){0};
    }
    labels hidden = ellipsis(unnamed), all = join(sum, before, &hidden, &after);
    for (int axis = 0; axis < length(&all); axis++) {
        int label = (unsigned char)all.text[axis];
        int64_t extent = tsm_extent(x, axis), *known = &sum->extents[label];
        if (sum->uses[label]++ == 0 || *known == 1) *known = extent;
        if (extent != *known && extent != 1) reject(sum, "axes that it pairs differ in extent");
    }
    return all;
}

/* Without an arrow, the result has the ellipsis and then, in order, each letter that occurs once.
 */
static labels read_result(contraction *sum) {
    int unnamed = 0;
    while (unnamed < TSM_MAX_RANK && sum->uses[TSM_MAX_RANK - unnamed]) unnamed++;
    labels before = {0}, hidden = ellipsis(unnamed), after = {0};
    if (accept(sum, "->")) {
        before = read_letters(sum);
        if (!accept(sum, "...")) hidden = (labels){0};
        after = read_letters(sum);
    } else {
        for (int label = 'A'; label < LABEL_LIMIT; label++) {
            if (sum->uses[label] == 1) append(sum, &after, label);
        }
    }
    if (*sum->next) reject(sum, "it must have a term for each input, and may end in -> and a term");
    labels all = join(sum, before, &hidden, &after);
    for (int axis = 0; axis < length(&all); axis++) {
        int label = (unsigned char)all.text[axis];
        if (sum->uses[label]++ == 0 || position(&all, label) != axis) {
            reject(sum, "the result's letters must be distinct, and must occur in the inputs");
        }
    }
    return all;
}

/* ---- The products ---- */

static tsm_shape shape_of(const contraction *sum, const labels *list) {
    tsm_shape shape = {.rank = length(list)};
    for (int axis = 0; axis < shape.rank; axis++) {
        shape.extents[axis] = sum->extents[(unsigned char)list->text[axis]];
    }
    return shape;
}

/* `x` with its axes in the order of `wanted`, which has the same labels. */
static tsm_value arrange(contraction *sum, const operand *x, const labels *wanted) {
    if (tsm_failed(sum->graph)) return TSM_POISON;
    tsm_permutation order = {0};
    for (int axis = 0; axis < length(wanted); axis++) {
        order.source[axis] = (uint8_t)position(&x->axes, wanted->text[axis]);
    }
    return tsm_transpose(sum->graph, x->value, order);
}

/* Keeps the elements whose coordinates on two axes agree. They replace the first axis. */
static tsm_value take_diagonal(tsm_graph *graph, tsm_value x, int first, int second) {
    int64_t extent = tsm_extent(x, first);
    x = tsm_move_axis(graph, x, second, first + 1);
    if (tsm_failed(graph)) return TSM_POISON;
    tsm_shape merged = {0};
    for (int axis = 0; axis < tsm_rank(x); axis++) {
        if (axis != first + 1) merged.extents[merged.rank++] = tsm_extent(x, axis);
    }
    merged.extents[first] *= extent;
    return tsm_slice_axis(graph, tsm_reshape(graph, x, &merged), first, 0, extent + 1, extent);
}

/* Brings in the next operand: at full size, and with each of its labels once. */
static operand admit(contraction *sum, const operand *x) {
    tsm_shape shape = shape_of(sum, &x->axes);
    operand result = {tsm_broadcast(sum->graph, tsm_widen(sum->graph, x->value), &shape)};
    for (const char *label = x->axes.text; *label; label++) {
        sum->uses[(unsigned char)*label]--;
        if (has(&result.axes, *label)) {
            result.value = take_diagonal(sum->graph, result.value, position(&result.axes, *label),
                                         length(&result.axes));
        } else {
            append(sum, &result.axes, *label);
        }
    }
    return result;
}

/* Sums over the labels that neither `partner` nor anything later has. */
static operand sum_unshared(contraction *sum, const operand *x, const labels *partner) {
    operand result = {0};
    tsm_axes summed = 0;
    for (int axis = 0; axis < length(&x->axes); axis++) {
        int label = (unsigned char)x->axes.text[axis];
        if (sum->uses[label] > 0 || has(partner, label)) {
            append(sum, &result.axes, label);
        } else {
            summed |= tsm_axis_bit(axis);
        }
    }
    result.value = tsm_squeeze(sum->graph, tsm_sum(sum->graph, x->value, summed), summed);
    return result;
}

static tsm_value as_matrices(contraction *sum, const operand *x, const labels *batch,
                             const labels *rows, const labels *columns) {
    labels order = join(sum, *batch, rows, columns);
    tsm_value arranged = arrange(sum, x, &order);
    if (tsm_failed(sum->graph)) return TSM_POISON;
    const tsm_shape *old = arranged->shape;
    int first_row = length(batch), first_column = first_row + length(rows);
    tsm_shape shape = shape_of(sum, batch);
    tsm_append_extent(sum->graph, &shape, tsm_shape_product(old, first_row, first_column));
    tsm_append_extent(sum->graph, &shape, tsm_shape_product(old, first_column, old->rank));
    return tsm_reshape(sum->graph, arranged, &shape);
}

static operand contract(contraction *sum, const operand *first, const operand *second) {
    operand a = sum_unshared(sum, first, &second->axes), b = sum_unshared(sum, second, &a.axes);
    labels batch = {0}, rows = {0}, inner = {0}, columns = {0};
    for (const char *label = a.axes.text; *label; label++) {
        labels *shared = sum->uses[(unsigned char)*label] > 0 ? &batch : &inner;
        append(sum, has(&b.axes, *label) ? shared : &rows, *label);
    }
    for (const char *label = b.axes.text; *label; label++) {
        if (!has(&a.axes, *label)) append(sum, &columns, *label);
    }
    tsm_value left = as_matrices(sum, &a, &batch, &rows, &inner);
    tsm_value right = as_matrices(sum, &b, &batch, &inner, &columns);
    tsm_value product = length(&inner) ? tsm_matmul(sum->graph, left, right)
                                       : tsm_multiply(sum->graph, left, right);
    labels all = join(sum, batch, &rows, &columns);
    tsm_shape shape = shape_of(sum, &all);
    return (operand){tsm_reshape(sum->graph, product, &shape), all};
}

static void lower_einsum(tsm_graph *graph, tsm_onnx_node *node) {
    const char *equation = tsm_onnx_string(node, "equation", "");
    contraction sum = {graph, equation, equation};
    int count = tsm_onnx_input_count(node);
    operand *operands = TSM_GRAPH_NEW(graph, operand, count);
    if (!operands) return;
    for (int i = 0; i < count; i++) {
        if (i > 0 && !accept(&sum, ",")) reject(&sum, "it must have a term for each input");
        operands[i].value = tsm_onnx_same_type_input(graph, node, i);
        operands[i].axes = read_operand(&sum, operands[i].value);
    }
    labels wanted = read_result(&sum);
    if (tsm_failed(graph)) return;
    operand result = admit(&sum, &operands[0]);
    for (int i = 1; i < count; i++) {
        operand next = admit(&sum, &operands[i]);
        result = contract(&sum, &result, &next);
    }
    result = sum_unshared(&sum, &result, &wanted);
    tsm_onnx_set_rounded(graph, node, 0, arrange(&sum, &result, &wanted));
}

const tsm_operator tsm_einsum_operators[] = {
    {"Einsum", 12, lower_einsum, 1, TSM_VARIADIC, 1, "equation:s!"},
    {0},
};
