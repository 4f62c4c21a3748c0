#include "graph/type.h"

#include <inttypes.h>

#include "graph/build.h"
#include "graph/forest.h"
#include "graph/host.h"

/* Fails the graph with a model's fault, and is false. */
#define REJECT(graph, ...) (tsm_fail(graph, TSM_INVALID_MODEL, __VA_ARGS__), false)

static const char *name_of(const tsm_node *draft) { return tsm_primitives[draft->primitive].name; }

static bool reject_pair(tsm_graph *graph, const tsm_node *draft, tsm_value a, tsm_value b,
                        const char *requirement) {
    return REJECT(graph, "%s is given %s and %s; %s", name_of(draft), tsm_type_of(a).text,
                  tsm_type_of(b).text, requirement);
}

static bool check_same_dtype(tsm_graph *graph, const tsm_node *draft, tsm_value a, tsm_value b) {
    return a->dtype == b->dtype || reject_pair(graph, draft, a, b, "they must have the same type");
}

static bool check_dtype(tsm_graph *graph, const tsm_node *draft, tsm_dtype dtype,
                        unsigned classes) {
    if (tsm_dtype_is(dtype, classes)) return true;
    tsm_fail(graph, tsm_dtype_size(dtype) ? TSM_INVALID_MODEL : TSM_UNSUPPORTED,
             "%s does not take the type %s", name_of(draft), tsm_dtype_name(dtype));
    return false;
}

static bool check_axis(tsm_graph *graph, const tsm_node *draft) {
    tsm_value x = draft->operands[0];
    if (draft->axis >= 0 && draft->axis < tsm_rank(x)) return true;
    return REJECT(graph, "%s is along axis %" PRId64 ", which %s lacks", name_of(draft),
                  draft->axis, tsm_type_of(x).text);
}

static bool check_combine(tsm_graph *graph, const tsm_node *draft) {
    tsm_primitive combine = draft->combine;
    if (combine == TSM_REPLACE && draft->primitive == TSM_OP_SCATTER) return true;
    if (combine != TSM_OP_ADD && combine != TSM_OP_MULTIPLY && combine != TSM_OP_MAXIMUM &&
        combine != TSM_OP_MINIMUM) {
        return REJECT(graph, "%s cannot combine by %s", name_of(draft),
                      tsm_primitives[combine].name);
    }
    return check_dtype(graph, draft, draft->dtype, tsm_primitives[combine].classes & ~TSM_HALF);
}

static bool is_scalar(tsm_value x, tsm_dtype dtype) { return x->dtype == dtype && !tsm_rank(x); }

static bool equal_except(const tsm_shape *a, const tsm_shape *b, tsm_axes ignored) {
    for (int axis = 0; axis < a->rank; axis++) {
        if (!tsm_has_axis(ignored, axis) && a->extents[axis] != b->extents[axis]) return false;
    }
    return a->rank == b->rank;
}

static bool infer_elementwise(tsm_graph *graph, tsm_node *draft) {
    int first = draft->primitive == TSM_OP_SELECT;
    tsm_value x = draft->operands[first];
    if (first && draft->operands[0]->dtype != TSM_BOOL) {
        return REJECT(graph, "the condition is %s; it must be bool",
                      tsm_type_of(draft->operands[0]).text);
    }
    for (int i = 0; i < draft->operand_count; i++) {
        tsm_value other = draft->operands[i];
        if (i > first && !check_same_dtype(graph, draft, x, other)) return false;
        if (other->shape != x->shape) {
            return reject_pair(graph, draft, x, other, "they must have the same shape");
        }
    }
    draft->shape = x->shape;
    draft->dtype = tsm_is(draft, TSM_PREDICATE) ? TSM_BOOL : x->dtype;
    return true;
}

static bool infer_conversion(tsm_graph *graph, tsm_node *draft, tsm_dtype dtype) {
    tsm_value x = draft->operands[0];
    draft->dtype = dtype;
    if (!check_dtype(graph, draft, dtype, tsm_primitives[draft->primitive].classes)) return false;
    if (draft->primitive == TSM_OP_CAST || tsm_dtype_size(dtype) == tsm_dtype_size(x->dtype)) {
        return true;
    }
    return REJECT(graph, "%s cannot turn %s into %s, which has another size", name_of(draft),
                  tsm_type_of(x).text, tsm_dtype_name(dtype));
}

static bool infer_wrap_index(tsm_graph *graph, tsm_node *draft) {
    if (draft->extent <= 0 && draft->operands[0]->count) {
        return REJECT(graph, "there are indices, but the axis that they index is empty");
    }
    return infer_conversion(graph, draft, TSM_INT64);
}

static bool infer_reshape(tsm_graph *graph, const tsm_node *draft) {
    tsm_value x = draft->operands[0];
    if (tsm_checked_count(draft->shape->rank, draft->shape->extents) == x->count) return true;
    return REJECT(graph, "%s has %" PRId64 " elements, and cannot be reshaped to %s",
                  tsm_type_of(x).text, x->count,
                  tsm_format_extents(draft->shape->rank, draft->shape->extents).text);
}

static bool infer_transpose(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value x = draft->operands[0];
    tsm_axes seen = 0;
    shape->rank = tsm_rank(x);
    for (int axis = 0; axis < shape->rank; axis++) {
        int source = draft->permutation->source[axis];
        if (source >= shape->rank || tsm_has_axis(seen, source)) {
            return REJECT(graph, "the permutation must name each axis of %s once",
                          tsm_type_of(x).text);
        }
        seen |= tsm_axis_bit(source);
        shape->extents[axis] = x->shape->extents[source];
    }
    draft->shape = shape;
    return true;
}

static bool infer_broadcast(tsm_graph *graph, const tsm_node *draft) {
    tsm_value x = draft->operands[0];
    tsm_axes units = 0;
    for (int axis = 0; axis < tsm_rank(x); axis++) {
        if (x->shape->extents[axis] == 1) units |= tsm_axis_bit(axis);
    }
    if (equal_except(x->shape, draft->shape, units)) return true;
    return REJECT(graph, "%s cannot be broadcast to %s", tsm_type_of(x).text,
                  tsm_format_extents(draft->shape->rank, draft->shape->extents).text);
}

static bool check_section(tsm_graph *graph, const tsm_node *draft, const tsm_shape *part) {
    tsm_value whole = draft->operands[0];
    bool fits = part->rank == tsm_rank(whole);
    for (int axis = 0; fits && axis < part->rank; axis++) {
        int64_t start = draft->section->start[axis], step = draft->section->step[axis], span;
        int64_t count = part->extents[axis], extent = whole->shape->extents[axis];
        if (count == 0) continue;
        fits = count > 0 && step != 0 && start >= 0 && start < extent &&
               !__builtin_mul_overflow(count - 1, step, &span) && span >= -start &&
               span < extent - start;
    }
    return fits ||
           REJECT(graph, "a section of shape %s does not lie inside %s",
                  tsm_format_extents(part->rank, part->extents).text, tsm_type_of(whole).text);
}

static bool infer_concat(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value first = draft->operands[0];
    if (!check_axis(graph, draft)) return false;
    *shape = *first->shape;
    for (int i = 1; i < draft->operand_count; i++) {
        tsm_value part = draft->operands[i];
        if (!check_same_dtype(graph, draft, first, part)) return false;
        if (!equal_except(first->shape, part->shape, tsm_axis_bit((int)draft->axis))) {
            return reject_pair(graph, draft, first, part, "only the joined axis may differ");
        }
        int64_t total = shape->extents[draft->axis] + part->shape->extents[draft->axis];
        shape->extents[draft->axis] = tsm_min(total, TSM_MAX_COUNT + 1);
    }
    draft->shape = shape;
    return true;
}

/* Gives the shape of the slices that a gather or a scatter's indices pick. */
static bool infer_picked(tsm_graph *graph, const tsm_node *draft, tsm_shape *picked) {
    tsm_value x = draft->operands[0], indices = draft->operands[1];
    if (!check_axis(graph, draft)) return false;
    if (indices->dtype != TSM_INT64 || tsm_rank(indices) != 1) {
        return reject_pair(graph, draft, x, indices, "the indices must be int64, with one axis");
    }
    if (indices->count && !x->shape->extents[draft->axis]) {
        return reject_pair(graph, draft, x, indices, "an empty axis cannot be indexed");
    }
    *picked = *x->shape;
    picked->extents[draft->axis] = indices->count;
    return true;
}

static bool infer_scatter(tsm_graph *graph, const tsm_node *draft) {
    tsm_value x = draft->operands[0], updates = draft->operands[2];
    tsm_shape picked;
    if (!infer_picked(graph, draft, &picked) || !check_combine(graph, draft)) return false;
    if (equal_except(&picked, updates->shape, 0)) return check_same_dtype(graph, draft, x, updates);
    return reject_pair(graph, draft, x, updates, "there must be one slice for each index");
}

static bool infer_reduce(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value x = draft->operands[0];
    if (draft->axes & ~tsm_all_axes(tsm_rank(x))) {
        return REJECT(graph, "an axis to reduce is not one of %s", tsm_type_of(x).text);
    }
    *shape = *x->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (tsm_has_axis(draft->axes, axis)) shape->extents[axis] = 1;
    }
    draft->shape = shape;
    return check_combine(graph, draft);
}

static bool infer_argsort(tsm_graph *graph, tsm_node *draft) {
    tsm_value keys = draft->operands[0];
    draft->dtype = TSM_INT64;
    if (keys->dtype == TSM_UINT64 && tsm_rank(keys)) return true;
    return REJECT(graph, "the keys to sort are %s; they must be uint64, with an axis",
                  tsm_type_of(keys).text);
}

static bool check_factors(tsm_graph *graph, tsm_node *draft, int64_t depth) {
    tsm_value a = draft->operands[0], b = draft->operands[1];
    if (a->dtype == TSM_INT16 && b->dtype == TSM_INT8 && depth % 2 == 0) {
        draft->dtype = TSM_INT32;
        return true;
    }
    if (draft->primitive == TSM_OP_CONVOLUTION && !check_dtype(graph, draft, a->dtype, TSM_FLOAT)) {
        return false;
    }
    if (a->dtype == TSM_FLOAT32 && tsm_dtype_is(b->dtype, TSM_HALF)) return true;
    if (tsm_dtype_size(a->dtype) < 4 || tsm_dtype_is(a->dtype, TSM_UNSIGNED)) {
        return check_dtype(graph, draft, a->dtype, 0);
    }
    return check_same_dtype(graph, draft, a, b);
}

static bool infer_matmul(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value a = draft->operands[0], b = draft->operands[1];
    int rank = tsm_rank(a);
    if (rank < 2 || !equal_except(a->shape, b->shape, ~tsm_all_axes(rank - 2)) ||
        tsm_extent(a, -1) != tsm_extent(b, -2)) {
        return reject_pair(graph, draft, a, b, "they must be [..., m, k] and [..., k, n]");
    }
    *shape = *a->shape;
    shape->extents[rank - 1] = tsm_extent(b, -1);
    draft->shape = shape;
    return check_factors(graph, draft, tsm_extent(a, -1));
}

static bool infer_block_matmul(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value a = draft->operands[0], b = draft->operands[1];
    int64_t block = tsm_extent(a, 1) / tsm_max(tsm_extent(b, 1), 1);
    int64_t header_bytes = tsm_extent(b, 2) - block / (draft->bits == 4 ? 2 : 1);
    *shape = (tsm_shape){2, {tsm_extent(a, 0), tsm_extent(b, 0)}};
    draft->shape = shape;
    if (a->dtype == TSM_FLOAT32 && tsm_rank(a) == 2 && b->dtype == TSM_UINT8 && tsm_rank(b) == 3 &&
        (draft->bits == 4 || draft->bits == 8) && block > 0 && block % TSM_BLOCK_UNIT == 0 &&
        tsm_extent(a, 1) == tsm_extent(b, 1) * block && (header_bytes == 4 || header_bytes == 8)) {
        return true;
    }
    return reject_pair(graph, draft, a, b, "they must be float32[m, k] and n columns of blocks");
}

static bool is_between(int64_t value, int64_t low, int64_t high) {
    return value >= low && value <= high;
}

/* How many places the window takes along an axis, or -1 if it is malformed or does not fit. */
static int64_t count_positions(const tsm_window_axis *window, int64_t extent) {
    const int64_t most = TSM_MAX_COUNT;
    if (!is_between(window->size, 1, most) || !is_between(window->stride, 1, most) ||
        !is_between(window->dilation, 1, most / window->size) ||
        !is_between(window->input_dilation, 1, most / tsm_max(extent, 1)) ||
        !is_between(window->before, -most, most) || !is_between(window->after, -most, most)) {
        return -1;
    }
    int64_t spread = extent ? (extent - 1) * window->input_dilation + 1 : 0;
    int64_t reach = (window->size - 1) * window->dilation + 1;
    int64_t slack = window->before + spread + window->after - reach;
    return slack < 0 ? -1 : slack / window->stride + 1;
}

static bool infer_window(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value x = draft->operands[0];
    int spatial = tsm_rank(x) - 2;
    if (spatial < 1 || spatial > TSM_MAX_SPATIAL) {
        tsm_fail(graph, spatial < 1 ? TSM_INVALID_MODEL : TSM_UNSUPPORTED,
                 "%s takes 1 to %d spatial axes, not %d", name_of(draft), TSM_MAX_SPATIAL, spatial);
        return false;
    }
    int64_t sizes[TSM_MAX_SPATIAL];
    for (int i = 0; i < spatial; i++) sizes[i] = draft->window->axes[i].size;
    if (tsm_checked_count(spatial, sizes) < 0) {
        return REJECT(graph, "the window is %s; the limit is 2^46 elements",
                      tsm_format_extents(spatial, sizes).text);
    }
    *shape = *x->shape;
    draft->shape = shape;
    for (int i = 0; i < spatial; i++) {
        const tsm_window_axis *window = &draft->window->axes[i];
        int64_t extent = shape->extents[i + 1];
        shape->extents[i + 1] = count_positions(window, extent);
        if (shape->extents[i + 1] >= 0) continue;
        return REJECT(graph,
                      "a window of size %" PRId64 ", stride %" PRId64 " and dilation %" PRId64
                      " does not fit spatial axis %d, whose extent is %" PRId64
                      " with padding %" PRId64 " and %" PRId64,
                      window->size, window->stride, window->dilation, i, extent, window->before,
                      window->after);
    }
    return true;
}

static bool infer_convolution(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value x = draft->operands[0], weights = draft->operands[1];
    int64_t groups = draft->window->groups, channels = tsm_extent(x, -1);
    int64_t features = tsm_extent(weights, 0);
    if (tsm_rank(x) != tsm_rank(weights)) {
        return reject_pair(graph, draft, x, weights, "they must have as many axes");
    }
    if (groups < 1 || features % groups || channels % groups ||
        channels / groups != tsm_extent(weights, -1)) {
        return REJECT(graph,
                      "the input has %" PRId64 " channels, but the weights take %" PRId64
                      " in each of %" PRId64 " groups, for %" PRId64 " features in all",
                      channels, tsm_extent(weights, -1), groups, features);
    }
    if (!check_factors(graph, draft, channels / groups) || !infer_window(graph, draft, shape))
        return false;
    for (int i = 0; i < shape->rank - 2; i++) {
        if (draft->window->axes[i].size == tsm_extent(weights, i + 1)) continue;
        return reject_pair(graph, draft, x, weights, "the window must have the weights' size");
    }
    shape->extents[shape->rank - 1] = features;
    return true;
}

/* Whether the second operand has an element for each window on the first, with any channels. */
static bool check_window_gradient(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value x = draft->operands[0], dy = draft->operands[1];
    if (!check_same_dtype(graph, draft, x, dy) || !infer_window(graph, draft, shape)) return false;
    return equal_except(shape, dy->shape, tsm_axis_bit(shape->rank - 1)) ||
           reject_pair(graph, draft, x, dy, "there must be one pixel for each window");
}

static bool infer_filter_gradient(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value x = draft->operands[0], dy = draft->operands[1];
    int64_t groups = draft->window->groups, channels = tsm_extent(x, -1);
    if (!check_window_gradient(graph, draft, shape)) return false;
    if (groups < 1 || channels % groups || tsm_extent(dy, -1) % groups ||
        !is_between(draft->extent, 1, tsm_max(tsm_extent(x, 0), 1))) {
        return reject_pair(graph, draft, x, dy, "they must divide into its groups and parts");
    }
    *shape = (tsm_shape){3, {draft->extent, tsm_extent(dy, -1), channels / groups}};
    for (int i = 0; i < tsm_rank(x) - 2; i++) {
        shape->extents[shape->rank++] = draft->window->axes[i].size;
    }
    return true;
}

static bool infer_unpool(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value x = draft->operands[0], dy = draft->operands[1];
    if (!check_window_gradient(graph, draft, shape)) return false;
    for (int i = 0; i < tsm_rank(x) - 2; i++) {
        if (draft->window->axes[i].input_dilation == 1) continue;
        return REJECT(graph, "unpool takes no input dilation");
    }
    draft->shape = x->shape;
    return tsm_extent(x, -1) == tsm_extent(dy, -1) ||
           reject_pair(graph, draft, x, dy, "they must have as many channels");
}

static bool infer_fourier(tsm_graph *graph, const tsm_node *draft) {
    tsm_value x = draft->operands[0];
    if (tsm_rank(x) >= 2 && tsm_extent(x, -1) == 2) return true;
    return REJECT(graph, "fourier takes [..., points, 2], not %s", tsm_type_of(x).text);
}

static bool infer_forest(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value samples = draft->operands[TSM_SAMPLES];
    *shape = (tsm_shape){2, {tsm_extent(samples, 0), draft->extent}};
    draft->shape = shape;
    if (samples->dtype == TSM_FLOAT64 && tsm_rank(samples) == 2) return check_combine(graph, draft);
    return REJECT(graph, "forest takes a float64 matrix, not %s", tsm_type_of(samples).text);
}

static bool infer_attention(tsm_graph *graph, const tsm_node *draft) {
    const tsm_value *operands = draft->operands;
    const int64_t *query = operands[TSM_QUERY]->shape->extents;
    int64_t n = tsm_extent(operands[TSM_KEY], 1), width = tsm_extent(operands[TSM_VALUE], 3);
    const tsm_shape scores = {4, {query[0], query[2], query[1], n}};
    const tsm_shape expected[] = {
        {4, {query[0], query[1], query[2], query[3]}},
        {4, {query[0], n, query[2], query[3]}},
        {4, {query[0], n, query[2], width}},
        scores,
        scores,
        scores,
        {4, {query[0], query[1], query[2], width}},
    };
    for (int i = 0; i < draft->operand_count; i++) {
        tsm_dtype dtype = i == TSM_KEEP ? TSM_BOOL : TSM_FLOAT32;
        tsm_value x = operands[i];
        if (x->dtype == dtype && x->count && equal_except(x->shape, &expected[i], 0)) continue;
        return REJECT(graph, "operand %d of attention is %s, not %s", i, tsm_type_of(x).text,
                      tsm_format_type(dtype, 4, expected[i].extents).text);
    }
    return true;
}

static bool check_alike(tsm_graph *graph, const tsm_node *draft, const tsm_value *a,
                        const tsm_value *b, int count) {
    for (int i = 0; i < count; i++) {
        if (a[i]->dtype == b[i]->dtype && a[i]->shape == b[i]->shape) continue;
        return reject_pair(graph, draft, a[i], b[i], "they must have the same type and shape");
    }
    return true;
}

static bool infer_if(tsm_graph *graph, const tsm_node *draft) {
    const tsm_graph *first = draft->bodies->graphs[0], *second = draft->bodies->graphs[1];
    const tsm_value *captures = draft->operands + 1;
    if (!is_scalar(draft->operands[0], TSM_BOOL)) {
        return REJECT(graph, "the condition is %s; it must be a bool scalar",
                      tsm_type_of(draft->operands[0]).text);
    }
    if (first->outputs.count != second->outputs.count ||
        draft->operand_count != 1 + first->inputs.count + second->inputs.count) {
        return REJECT(graph, "the branches have %d and %d outputs, and may have no parameters",
                      first->outputs.count, second->outputs.count);
    }
    return check_alike(graph, draft, first->outputs.items, second->outputs.items,
                       first->outputs.count) &&
           check_alike(graph, draft, captures, first->inputs.items, first->inputs.count) &&
           check_alike(graph, draft, captures + first->inputs.count, second->inputs.items,
                       second->inputs.count);
}

static bool infer_loop(tsm_graph *graph, const tsm_node *draft) {
    const tsm_graph *body = draft->bodies->graphs[0];
    const tsm_value *inputs = body->inputs.items, *outputs = body->outputs.items;
    if (body->outputs.count < 1 || body->inputs.count < body->outputs.count ||
        draft->operand_count != 1 + body->inputs.count) {
        return REJECT(graph, "the loop's body must take and give one value for each state");
    }
    if (!is_scalar(draft->operands[0], TSM_INT64) || !is_scalar(inputs[0], TSM_INT64) ||
        !is_scalar(draft->operands[1], TSM_BOOL) || !is_scalar(outputs[0], TSM_BOOL)) {
        return REJECT(graph, "a loop's counts must be int64 scalars, and its conditions bool ones");
    }
    return check_alike(graph, draft, draft->operands + 2, inputs + 1, body->inputs.count - 1) &&
           check_alike(graph, draft, inputs + 1, outputs + 1, body->outputs.count - 1);
}

static bool infer_host(tsm_graph *graph, const tsm_node *draft) {
    const tsm_host_signature *host = draft->host;
    if (draft->operand_count > TSM_MAX_HOST_OPERANDS || host->result_count > TSM_MAX_HOST_RESULTS) {
        return REJECT(graph, "a host function has too many operands or results");
    }
    for (int i = 0; i < host->result_count; i++) {
        const tsm_shape *shape = &host->results[i].shape;
        if (tsm_checked_count(shape->rank, shape->extents) >= 0) continue;
        return REJECT(graph, "a result would have the shape %s, which is too large",
                      tsm_format_extents(shape->rank, shape->extents).text);
    }
    return true;
}

int tsm_result_count(tsm_value tuple) {
    if (tuple->primitive == TSM_OP_HOST) return (int)tuple->host->result_count;
    if (tuple->primitive == TSM_OP_ATTENTION) return 2;
    if (tuple->primitive == TSM_OP_ATTENTION_GRADIENT) return 3;
    if (!tsm_is(tuple, TSM_TUPLE)) return 0;
    return tuple->bodies->graphs[0]->outputs.count - (tuple->primitive == TSM_OP_LOOP);
}

tsm_type tsm_result_type(tsm_value tuple, int index) {
    if (tuple->primitive == TSM_OP_HOST) return tuple->host->results[index];
    if (tuple->primitive == TSM_OP_ATTENTION_GRADIENT) {
        return (tsm_type){TSM_FLOAT32, *tuple->operands[index]->shape};
    }
    if (tuple->primitive == TSM_OP_ATTENTION) {
        tsm_type type = {TSM_FLOAT32, *tuple->operands[TSM_QUERY]->shape};
        type.shape.rank -= index;
        type.shape.extents[3] = index ? 0 : tsm_extent(tuple->operands[TSM_VALUE], 3);
        return type;
    }
    const tsm_values *outputs = &tuple->bodies->graphs[0]->outputs;
    tsm_value output = outputs->items[index + (tuple->primitive == TSM_OP_LOOP)];
    return (tsm_type){output->dtype, *output->shape};
}

static bool infer_project(tsm_graph *graph, tsm_node *draft, tsm_shape *shape) {
    tsm_value tuple = draft->operands[0];
    if (draft->index < 0 || draft->index >= tsm_result_count(tuple)) {
        return REJECT(graph, "%s has no result %" PRId64, name_of(tuple), draft->index);
    }
    tsm_type type = tsm_result_type(tuple, (int)draft->index);
    *shape = type.shape;
    draft->dtype = type.dtype;
    draft->shape = shape;
    return true;
}

/* The draft starts with its first operand's type and shape. `given` is what the builder set. */
static bool apply_rule(tsm_graph *graph, tsm_node *draft, const tsm_node *given, tsm_shape *shape) {
#define AS_CASE(id, name, arity, classes, flags) case TSM_OP_##id:
    const tsm_value *operands = draft->operands;
    switch (draft->primitive) {
    case TSM_OP_INPUT:
    case TSM_OP_WEIGHT:
    case TSM_OP_LITERAL:
    case TSM_OP_IOTA:
    case TSM_OP_MARK:
        return true;
        TSM_UNARY_PRIMITIVES(AS_CASE)
        TSM_BINARY_PRIMITIVES(AS_CASE)
    case TSM_OP_SELECT: return infer_elementwise(graph, draft);
    case TSM_OP_CAST:
    case TSM_OP_BITCAST: return infer_conversion(graph, draft, given->dtype);
    case TSM_OP_WRAP_INDEX: return infer_wrap_index(graph, draft);
    case TSM_OP_RESHAPE: draft->shape = given->shape; return infer_reshape(graph, draft);
    case TSM_OP_TRANSPOSE: return infer_transpose(graph, draft, shape);
    case TSM_OP_BROADCAST: draft->shape = given->shape; return infer_broadcast(graph, draft);
    case TSM_OP_SLICE:
        draft->shape = given->shape;
        return check_section(graph, draft, draft->shape);
    case TSM_OP_CONCAT: return infer_concat(graph, draft, shape);
    case TSM_OP_UPDATE:
        return check_same_dtype(graph, draft, operands[0], operands[1]) &&
               check_section(graph, draft, operands[1]->shape);
    case TSM_OP_GATHER: draft->shape = shape; return infer_picked(graph, draft, shape);
    case TSM_OP_REDUCE: return infer_reduce(graph, draft, shape);
    case TSM_OP_SCATTER: return infer_scatter(graph, draft);
    case TSM_OP_SCAN: return check_axis(graph, draft) && check_combine(graph, draft);
    case TSM_OP_ARGSORT: return infer_argsort(graph, draft);
    case TSM_OP_MATMUL: return infer_matmul(graph, draft, shape);
    case TSM_OP_BLOCK_MATMUL: return infer_block_matmul(graph, draft, shape);
    case TSM_OP_CONVOLUTION: return infer_convolution(graph, draft, shape);
    case TSM_OP_FILTER_GRADIENT: return infer_filter_gradient(graph, draft, shape);
    case TSM_OP_UNPOOL: return infer_unpool(graph, draft, shape);
    case TSM_OP_POOL:
        if (draft->combine != TSM_OP_ADD && draft->combine != TSM_OP_MAXIMUM) {
            return REJECT(graph, "pool combines only by add or maximum");
        }
        return check_combine(graph, draft) && infer_window(graph, draft, shape);
    case TSM_OP_FOURIER: return infer_fourier(graph, draft);
    case TSM_OP_FOREST: return infer_forest(graph, draft, shape);
    case TSM_OP_ATTENTION_GRADIENT:
    case TSM_OP_ATTENTION: return infer_attention(graph, draft);
    case TSM_OP_IF: return infer_if(graph, draft);
    case TSM_OP_LOOP: return infer_loop(graph, draft);
    case TSM_OP_HOST: return infer_host(graph, draft);
    case TSM_OP_PROJECT: return infer_project(graph, draft, shape);
    }
    return false;
}

static bool count_elements(tsm_graph *graph, tsm_node *draft) {
    const tsm_shape *shape = draft->shape;
    if (draft->operand_count && shape == draft->operands[0]->shape) {
        draft->count = draft->operands[0]->count;
        return true;
    }
    draft->count = tsm_checked_count(shape->rank, shape->extents);
    if (draft->count >= 0) return true;
    return REJECT(graph,
                  "a tensor cannot have the shape %s: the limits are %d axes and 2^46 elements, "
                  "and no extent is negative",
                  tsm_format_extents(shape->rank, shape->extents).text, TSM_MAX_RANK);
}

bool tsm_infer_type(tsm_graph *graph, tsm_node *draft, tsm_shape *storage) {
    const tsm_primitive_info *info = &tsm_primitives[draft->primitive];
    if (info->arity == TSM_VARIADIC ? !draft->operand_count : draft->operand_count != info->arity) {
        return REJECT(graph, "%s cannot take %d operands", info->name, draft->operand_count);
    }
    const tsm_node given = *draft;
    if (draft->operand_count) {
        draft->dtype = draft->operands[0]->dtype;
        draft->shape = draft->operands[0]->shape;
    }
    if (!check_dtype(graph, draft, draft->dtype, info->classes)) return false;
    if (!apply_rule(graph, draft, &given, storage)) return false;
    if (info->flags & TSM_TUPLE) {
        storage->rank = 0;
        draft->dtype = TSM_BOOL;
        draft->shape = storage;
    }
    return count_elements(graph, draft);
}
