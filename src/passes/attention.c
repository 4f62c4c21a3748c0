/* Recognises attention: matmul(softmax(scores), value), where the scores are matmul(query, key)
 * after any scaling, biases and masks. Only reshapes may come between the steps, so every tensor on
 * the way holds the same rows in the same order. None of them may be needed elsewhere.
 *
 * Rounding changes: a divisor becomes a factor, factors are multiplied together, biases are summed
 * before they are added, and the kernel orders its sums in its own way. A rounding to a 16-bit
 * float on the way is never dropped, since it decides whether a mask overflows or absorbs a score.
 */
#include <math.h>

#include "passes/rewrite.h"

enum { MAX_STEPS = 8 };

typedef struct {
    tsm_value node;
    int operand; /* Through which the scores arrive. */
} step;

typedef struct {
    const int *uses;
    tsm_value first, second; /* The two products. */
    step steps[MAX_STEPS];   /* From the softmax back to the first product. */
    int step_count;
    bool zero_undefined_rows;
} match;

/* ---- Matching ---- */

static bool is_private(const match *found, tsm_value x, tsm_primitive primitive, int uses) {
    return x->primitive == primitive && found->uses[x->id] == uses;
}

/* `x` before any reshape. `*uses` is how many uses the match explains, of `x` and of the result. */
static tsm_value skip_reshape(const match *found, tsm_value x, int *uses) {
    if (!is_private(found, x, TSM_OP_RESHAPE, *uses)) return x;
    *uses = 1;
    return x->operands[0];
}

/* The p of select(isnan(p), 0, p), or NULL. */
static tsm_value match_nan_guard(tsm_value select) {
    tsm_value test = select->operands[0];
    bool is_negated = test->primitive == TSM_OP_NOT;
    if (is_negated) test = test->operands[0];
    tsm_value p = select->operands[is_negated ? 2 : 1];
    double fill;
    if (test->primitive != TSM_OP_EQUAL || test->operands[0] != p || test->operands[1] != p ||
        !tsm_is_uniform(select->operands[is_negated ? 1 : 2], &fill)) {
        return NULL;
    }
    return fill == 0 ? p : NULL;
}

/* Whether `node` is `x` combined with its own reduction along the last axis alone. */
static bool is_against_own_row(const match *found, tsm_value node, tsm_primitive combine) {
    tsm_value x = node->operands[0], spread = node->operands[1];
    if (!is_private(found, spread, TSM_OP_BROADCAST, 1)) return false;
    tsm_value reduce = spread->operands[0];
    return is_private(found, reduce, TSM_OP_REDUCE, 1) && reduce->combine == combine &&
           reduce->operands[0] == x && reduce->axes == tsm_axis_bit(tsm_rank(x) - 1);
}

/* The x of softmax(x), or NULL. `*uses` are those of p, and then of x. Before autodiff, a mark
 * between the two holds the softmax's gradient. */
static tsm_value match_softmax(const match *found, tsm_value p, int *uses) {
    bool is_marked = is_private(found, p, TSM_OP_MARK, *uses) && p->operand_count == 2;
    tsm_value source = is_marked ? p->operands[1] : NULL;
    int own_uses = is_marked ? 1 : *uses;
    if (is_marked) p = p->operands[0];
    *uses = 2 + is_marked;
    if (!is_private(found, p, TSM_OP_DIVIDE, own_uses) ||
        !is_against_own_row(found, p, TSM_OP_ADD) ||
        !is_private(found, p->operands[0], TSM_OP_EXP, 2)) {
        return NULL;
    }
    tsm_value shifted = p->operands[0]->operands[0];
    if (!is_private(found, shifted, TSM_OP_SUBTRACT, 1)) return NULL;
    if (is_marked && source != shifted->operands[0]) return NULL;
    return is_against_own_row(found, shifted, TSM_OP_MAXIMUM) ? shifted->operands[0] : NULL;
}

/* What a multiply or a divide scales the scores by, or 0 if that is not one positive number. */
static double factor_of(step scaling) {
    double value;
    if (!tsm_is_uniform(scaling.node->operands[1 - scaling.operand], &value)) return 0;
    double factor = scaling.node->primitive == TSM_OP_DIVIDE ? 1 / value : value;
    /* Within these bounds, the product of MAX_STEPS factors is still a normal float32. */
    return factor >= 0x1p-15 && factor <= 0x1p15 ? factor : 0;
}

static bool is_step(step candidate) {
    switch (candidate.node->primitive) {
    case TSM_OP_ADD: return true;
    case TSM_OP_SUBTRACT: return candidate.operand == 0;
    case TSM_OP_MULTIPLY: return factor_of(candidate) != 0;
    case TSM_OP_DIVIDE: return candidate.operand == 0 && factor_of(candidate) != 0;
    case TSM_OP_SELECT: return candidate.operand != 0;
    default: return false;
    }
}

/* Searches back from `x`, which is `depth` steps before the softmax, for the first product. */
static bool match_scores(match *found, tsm_value x, int uses, int depth) {
    x = skip_reshape(found, x, &uses);
    if (found->uses[x->id] != uses) return false;
    if (x->primitive == TSM_OP_MATMUL) {
        tsm_value weights = found->second->operands[0];
        found->first = x;
        found->step_count = depth;
        return tsm_extent(x, -2) == tsm_extent(weights, -2) &&
               tsm_extent(x, -1) == tsm_extent(weights, -1);
    }
    for (int i = 0; depth < MAX_STEPS && i < x->operand_count; i++) {
        found->steps[depth] = (step){x, i};
        if (is_step(found->steps[depth]) && match_scores(found, x->operands[i], 1, depth + 1)) {
            return true;
        }
    }
    return false;
}

static bool match_attention(match *found) {
    tsm_value weights = found->second->operands[0];
    int uses = 1;
    tsm_value p = skip_reshape(found, weights, &uses);
    found->zero_undefined_rows = is_private(found, p, TSM_OP_SELECT, 1);
    if (found->zero_undefined_rows) {
        p = match_nan_guard(p);
        if (!p) return false;
        uses = 3;
        p = skip_reshape(found, p, &uses);
    }
    tsm_value scores = match_softmax(found, p, &uses);
    if (!scores || tsm_extent(scores, -1) != tsm_extent(weights, -1)) return false;
    /* A product with a constant is faster on its own, since the constant is packed once. */
    return match_scores(found, scores, uses, 0) && !found->first->operands[1]->is_constant &&
           !found->second->operands[1]->is_constant;
}

/* ---- Building ---- */

static tsm_value unreshaped(tsm_value x) {
    return x->primitive == TSM_OP_RESHAPE ? x->operands[0] : x;
}

/* The extent of the axis before two of `rows` and `columns` and after at least one more; or 0. */
static int64_t heads_in(tsm_value x, int64_t rows, int64_t columns) {
    bool fits = tsm_rank(x) >= 4 && tsm_extent(x, -2) == rows && tsm_extent(x, -1) == columns;
    return fits ? tsm_extent(x, -3) : 0;
}

/* Any split of the matrices into batch and heads is right. The exporter's own is the fastest, as
 * its transposes then cancel and its masks stay broadcasts; but it may have merged the two axes. */
static int64_t count_heads(const match *found) {
    tsm_value value = found->second->operands[1];
    int64_t m = tsm_extent(found->first, -2), n = tsm_extent(value, -2);
    int64_t heads = heads_in(value, n, tsm_extent(value, -1));
    if (!heads) heads = heads_in(unreshaped(value), n, tsm_extent(value, -1));
    for (int i = 0; !heads && i < found->step_count; i++) {
        heads = heads_in(found->steps[i].node, m, n);
    }
    if (heads) return heads;
    return unreshaped(value)->primitive == TSM_OP_TRANSPOSE ? tsm_extent(value, -3) : 1;
}

/* select(keep, scale * product + bias, fill), so far. A part that is not there yet is NULL. */
typedef struct {
    tsm_shape shape;
    double scale;
    tsm_value bias, keep, fill;
} formula;

static void add_scaling(tsm_graph *graph, formula *scores, step scaling) {
    tsm_value number = scaling.node->operands[1 - scaling.operand];
    tsm_primitive primitive = scaling.node->primitive;
    scores->scale *= factor_of(scaling);
    if (scores->bias || scores->fill) number = tsm_reshape(graph, number, &scores->shape);
    if (scores->bias) scores->bias = tsm_binary(graph, primitive, scores->bias, number);
    if (scores->fill) scores->fill = tsm_binary(graph, primitive, scores->fill, number);
}

static void add_bias(tsm_graph *graph, formula *scores, step sum) {
    tsm_value bias = tsm_reshape(graph, sum.node->operands[1 - sum.operand], &scores->shape);
    if (sum.node->primitive == TSM_OP_SUBTRACT) bias = tsm_negate(graph, bias);
    scores->bias = scores->bias ? tsm_add(graph, scores->bias, bias) : bias;
    if (scores->fill) scores->fill = tsm_add(graph, scores->fill, bias);
}

static void add_mask(tsm_graph *graph, formula *scores, step select) {
    tsm_value keep = tsm_reshape(graph, select.node->operands[0], &scores->shape);
    tsm_value fill = tsm_reshape(graph, select.node->operands[3 - select.operand], &scores->shape);
    if (select.operand == 2) keep = tsm_not(graph, keep);
    scores->fill = scores->fill ? tsm_select(graph, keep, scores->fill, fill) : fill;
    scores->keep = scores->keep ? tsm_and(graph, scores->keep, keep) : keep;
}

static void add_steps(tsm_graph *graph, formula *scores, const match *found) {
    for (int i = found->step_count - 1; i >= 0; i--) {
        step next = found->steps[i];
        switch (next.node->primitive) {
        case TSM_OP_SELECT: add_mask(graph, scores, next); break;
        case TSM_OP_ADD:
        case TSM_OP_SUBTRACT: add_bias(graph, scores, next); break;
        default: add_scaling(graph, scores, next); break;
        }
    }
    if (!scores->bias) scores->bias = tsm_full(graph, TSM_FLOAT32, &scores->shape, 0);
    if (!scores->keep) scores->keep = tsm_full(graph, TSM_BOOL, &scores->shape, 1);
    if (!scores->fill) scores->fill = tsm_full(graph, TSM_FLOAT32, &scores->shape, 0);
}

/* `x` without a scaling that the scores' own can take over. PyTorch scales the query and the key by
 * the root of it, which in a decoder would be a pass over the whole cache for each token. Only mild
 * factors move, so that the product overflows hardly any sooner. */
static tsm_value unscaled(tsm_graph *graph, tsm_value x, int most_moves, formula *scores) {
    if (most_moves > 0 && tsm_is(x, TSM_MOVEMENT)) {
        tsm_value operand = unscaled(graph, x->operands[0], most_moves - 1, scores);
        return tsm_emit_like(graph, x, &operand);
    }
    bool scales = x->primitive == TSM_OP_MULTIPLY || x->primitive == TSM_OP_DIVIDE;
    for (int i = 0; scales && x->dtype == TSM_FLOAT32 && i < 2; i++) {
        double factor = is_step((step){x, i}) ? factor_of((step){x, i}) : 0;
        if (factor < 0.125 || factor > 1) continue;
        scores->scale *= factor;
        return x->operands[i];
    }
    return x;
}

/* A product's operand as [batch, heads, rows, columns] in float32, and then transposed. */
static tsm_value split_heads(tsm_graph *graph, tsm_value x, const formula *scores,
                             tsm_permutation permutation) {
    tsm_shape shape = scores->shape;
    shape.extents[2] = tsm_extent(x, -2);
    shape.extents[3] = tsm_extent(x, -1);
    return tsm_transpose(graph, tsm_reshape(graph, tsm_widen(graph, x), &shape), permutation);
}

static tsm_value recognize_attention(tsm_graph *graph, tsm_value node, const int *uses) {
    match found = {uses, .second = node};
    if (node->dtype != TSM_FLOAT32 || !match_attention(&found)) return node;
    int64_t m = tsm_extent(found.first, -2), n = tsm_extent(found.first, -1);
    int64_t heads = count_heads(&found), batch = found.first->count / (heads * m * n);
    formula scores = {{4, {batch, heads, m, n}}, .scale = 1};
    add_steps(graph, &scores, &found);

    const tsm_permutation rows_first = {{0, 2, 1, 3}}, columns_first = {{0, 3, 1, 2}};
    tsm_value operands[TSM_ATTENTION_OPERANDS] = {
        [TSM_BIAS] = scores.bias, [TSM_KEEP] = scores.keep, [TSM_FILL] = scores.fill};
    tsm_value key = unscaled(graph, found.first->operands[1], /*most_moves=*/2, &scores);
    operands[TSM_QUERY] = split_heads(graph, found.first->operands[0], &scores, rows_first);
    operands[TSM_KEY] = split_heads(graph, key, &scores, columns_first);
    operands[TSM_VALUE] = split_heads(graph, node->operands[1], &scores, rows_first);
    tsm_attention_options options = {scores.scale, found.zero_undefined_rows};
    tsm_value result = tsm_project(graph, tsm_attention(graph, operands, options), 0);
    return tsm_reshape(graph, tsm_transpose(graph, result, rows_first), node->shape);
}

const tsm_rule tsm_attention_rules[] = {
    {"recognize_attention", TSM_OP_MATMUL, .absorb = recognize_attention},
    {0},
};
