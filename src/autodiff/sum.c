#include "autodiff/sum.h"

#include "graph/build.h"

/* Both searches are only for speed, so they may give up. */
enum { MAX_DEPTH = 8, MAX_COMPARED_PATCHES = 16 };

static bool is_zeros(tsm_value x) {
    double value;
    return tsm_is_uniform(x, &value) && value == 0;
}

/* If `sparse` is scattered onto zeros, the same scattered onto `base`. Otherwise NULL. */
static tsm_value scatter_onto(tsm_graph *graph, tsm_value base, tsm_value sparse, int depth) {
    if (is_zeros(sparse)) return tsm_reshape(graph, base, sparse->shape);
    bool is_scatter = sparse->primitive == TSM_OP_SCATTER && sparse->combine == TSM_OP_ADD;
    if (depth == MAX_DEPTH || (!is_scatter && sparse->primitive != TSM_OP_RESHAPE)) return NULL;
    tsm_value below = scatter_onto(graph, base, sparse->operands[0], depth + 1);
    if (!below) return NULL;
    if (!is_scatter) return tsm_reshape(graph, below, sparse->shape);
    return tsm_scatter(graph, below, sparse->operands[1], sparse->operands[2], (int)sparse->axis,
                       TSM_OP_ADD);
}

tsm_value tsm_add_gradients(tsm_graph *graph, tsm_value a, tsm_value b) {
    if (!a || !b) return a ? a : b;
    tsm_value sum = scatter_onto(graph, a, b, 0);
    if (!sum) sum = scatter_onto(graph, b, a, 0);
    return sum ? sum : tsm_add(graph, a, b);
}

/* ---- Patches ---- */

typedef struct tsm_box {
    int64_t low[TSM_MAX_RANK], high[TSM_MAX_RANK]; /* Inclusive. */
} tsm_box;

static tsm_box box_of(tsm_value update) {
    tsm_box box = {0};
    for (int axis = 0; axis < tsm_rank(update); axis++) {
        int64_t first = update->section->start[axis], steps = tsm_extent(update->operands[1], axis);
        int64_t last = first + (steps - 1) * update->section->step[axis];
        box.low[axis] = tsm_min(first, last);
        box.high[axis] = tsm_max(first, last);
    }
    return box;
}

static bool are_apart(const tsm_box *a, const tsm_box *b) {
    for (int axis = 0; axis < TSM_MAX_RANK; axis++) {
        if (a->high[axis] < b->low[axis] || b->high[axis] < a->low[axis]) return true;
    }
    return false;
}

static bool is_vacant(const tsm_gradient_sum *sum, const tsm_box *wanted) {
    if (are_apart(sum->covered, wanted)) return true;
    tsm_value patches = sum->patches;
    for (int i = 0; i < MAX_COMPARED_PATCHES && patches->primitive == TSM_OP_UPDATE; i++) {
        tsm_box taken = box_of(patches);
        if (!are_apart(&taken, wanted)) return false;
        patches = patches->operands[0];
    }
    return is_zeros(patches);
}

static void add_patch(tsm_graph *graph, tsm_gradient_sum *sum, tsm_value update) {
    tsm_box box = box_of(update);
    if (!sum->patches || !is_vacant(sum, &box)) {
        tsm_total(graph, sum);
        sum->covered = TSM_GRAPH_NEW(graph, tsm_box, 1);
        if (!sum->covered) return;
        *sum->covered = box;
        sum->patches = update;
        return;
    }
    sum->patches = tsm_update(graph, sum->patches, update->operands[1], update->section);
    for (int axis = 0; axis < TSM_MAX_RANK; axis++) {
        sum->covered->low[axis] = tsm_min(sum->covered->low[axis], box.low[axis]);
        sum->covered->high[axis] = tsm_max(sum->covered->high[axis], box.high[axis]);
    }
}

void tsm_accumulate(tsm_graph *graph, tsm_gradient_sum *sum, tsm_value gradient) {
    if (gradient->primitive == TSM_OP_UPDATE && is_zeros(gradient->operands[0])) {
        add_patch(graph, sum, gradient);
    } else {
        sum->dense = tsm_add_gradients(graph, sum->dense, gradient);
    }
}

tsm_value tsm_total(tsm_graph *graph, tsm_gradient_sum *sum) {
    *sum = (tsm_gradient_sum){tsm_add_gradients(graph, sum->dense, sum->patches)};
    return sum->dense;
}
