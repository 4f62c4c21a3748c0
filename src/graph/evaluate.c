/* Computes one node from its operands' elements. Whatever only moves elements copies their bytes,
 * so NaN payloads survive. No operand is empty, apart from a part of a concat or a literal that is
 * never read. */
#include "graph/evaluate.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "graph/build.h"
#include "graph/evaluate_element.h"
#include "graph/evaluate_window.h"
#include "graph/forest.h"

tsm_status tsm_report_fault(tsm_error *error, const tsm_fault *fault) {
    bool is_natural = fault->origin && fault->origin->natural == fault->origin;
    int64_t index = fault->index + (is_natural && fault->index < 0 ? fault->extent : 0);
    tsm_report_origin(error, TSM_INVALID_INPUT, fault->origin);
    tsm_report_more(error, "index %" PRId64 " is out of range for an axis of extent %" PRId64,
                    index, fault->extent);
    if (fault->extent > 0) {
        tsm_report_more(error, "; it must be between %" PRId64 " and %" PRId64,
                        is_natural ? 0 : -fault->extent, fault->extent - 1);
    }
    tsm_report_more(error, ".");
    return TSM_INVALID_INPUT;
}

/* ---- Walking a strided view ---- */

/* Visits a view's elements in row-major order. Only the first `rank` axes are ever set, which keeps
 * tiny tensors cheap. After the last element it is back at the first. */
typedef struct {
    int rank;
    int64_t offset;
    struct {
        int64_t extent, stride, position;
    } axes[TSM_MAX_RANK];
} cursor;

static void start(cursor *at) {
    at->rank = 0;
    at->offset = 0;
}

static void add_axis(cursor *at, int64_t extent, int64_t stride) {
    at->axes[at->rank].extent = extent;
    at->axes[at->rank].stride = stride;
    at->axes[at->rank++].position = 0;
}

static void advance(cursor *at) {
    for (int axis = at->rank - 1; axis >= 0; axis--) {
        at->offset += at->axes[axis].stride;
        if (++at->axes[axis].position < at->axes[axis].extent) return;
        at->offset -= at->axes[axis].extent * at->axes[axis].stride;
        at->axes[axis].position = 0;
    }
}

static int64_t stride_of(tsm_value x, int axis) {
    return tsm_shape_product(x->shape, axis + 1, tsm_rank(x));
}

static void start_section(cursor *at, tsm_value whole, const tsm_section *section, tsm_value part) {
    start(at);
    for (int axis = 0; axis < tsm_rank(whole); axis++) {
        int64_t extent = tsm_extent(part, axis), stride = stride_of(whole, axis);
        at->offset += section->start[axis] * stride;
        /* A step that is never taken may be large enough to overflow. */
        add_axis(at, extent, extent > 1 ? section->step[axis] * stride : 0);
    }
}

/* ---- Movement and indexing ---- */

static void copy(tsm_value node, void *to, int64_t to_index, const void *from, int64_t from_index,
                 int64_t count) {
    int64_t size = (int64_t)tsm_dtype_size(node->dtype);
    memcpy((char *)to + to_index * size, (const char *)from + from_index * size,
           (size_t)(count * size));
}

static void read_view(tsm_value node, cursor *at, const void *x, void *result) {
    for (int64_t i = 0; i < node->count; i++, advance(at)) copy(node, result, i, x, at->offset, 1);
}

static void evaluate_transpose(tsm_value node, const void *x, void *result) {
    cursor at;
    start(&at);
    for (int axis = 0; axis < tsm_rank(node); axis++) {
        int source = node->permutation->source[axis];
        add_axis(&at, tsm_extent(node, axis), stride_of(node->operands[0], source));
    }
    read_view(node, &at, x, result);
}

static void evaluate_broadcast(tsm_value node, const void *x, void *result) {
    cursor at;
    start(&at);
    for (int axis = 0; axis < tsm_rank(node); axis++) {
        bool repeats = tsm_extent(node->operands[0], axis) == 1;
        add_axis(&at, tsm_extent(node, axis), repeats ? 0 : stride_of(node->operands[0], axis));
    }
    read_view(node, &at, x, result);
}

static void evaluate_slice(tsm_value node, const void *x, void *result) {
    cursor at;
    start_section(&at, node->operands[0], node->section, node);
    read_view(node, &at, x, result);
}

static void evaluate_update(tsm_value node, const void *x, const void *patch, void *result) {
    copy(node, result, 0, x, 0, node->count);
    cursor at;
    start_section(&at, node, node->section, node->operands[1]);
    for (int64_t i = 0; i < node->operands[1]->count; i++, advance(&at)) {
        copy(node, result, at.offset, patch, i, 1);
    }
}

static void evaluate_concat(tsm_value node, const void *const *parts, void *result) {
    int64_t outer = tsm_shape_product(node->shape, 0, (int)node->axis), written = 0;
    for (int64_t row = 0; row < outer; row++) {
        for (int part = 0; part < node->operand_count; part++) {
            int64_t length = node->operands[part]->count / outer;
            if (length) copy(node, result, written, parts[part], row * length, length);
            written += length;
        }
    }
}

/* A tensor seen as [outer, extent, inner] around one of its axes. */
typedef struct {
    int64_t outer, extent, inner;
} axis_view;

static axis_view view_around(tsm_value x, int64_t axis) {
    return (axis_view){tsm_shape_product(x->shape, 0, (int)axis), tsm_extent(x, (int)axis),
                       stride_of(x, (int)axis)};
}

static int64_t offset_of(axis_view view, int64_t row, int64_t index) {
    return (row * view.extent + tsm_clamp(index, 0, view.extent - 1)) * view.inner;
}

static void evaluate_gather(tsm_value node, const void *x, const int64_t *indices, void *result) {
    axis_view from = view_around(node->operands[0], node->axis), to = view_around(node, node->axis);
    for (int64_t row = 0; row < to.outer; row++) {
        for (int64_t i = 0; i < to.extent; i++) {
            copy(node, result, offset_of(to, row, i), x, offset_of(from, row, indices[i]),
                 to.inner);
        }
    }
}

static tsm_element combine(tsm_value node, tsm_element total, const void *array, int64_t index) {
    tsm_element next = tsm_load_element(node->dtype, array, index);
    return tsm_combine_elements(node->combine, node->dtype, total, next);
}

static void scatter_run(tsm_value node, void *result, int64_t to, const void *updates, int64_t from,
                        int64_t count) {
    if (node->combine == TSM_REPLACE) {
        copy(node, result, to, updates, from, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        tsm_element old = tsm_load_element(node->dtype, result, to + i);
        tsm_store_element(node->dtype, result, to + i, combine(node, old, updates, from + i));
    }
}

static void evaluate_scatter(tsm_value node, const void *x, const int64_t *indices,
                             const void *updates, void *result) {
    axis_view from = view_around(node->operands[2], node->axis), to = view_around(node, node->axis);
    copy(node, result, 0, x, 0, node->count);
    for (int64_t row = 0; row < from.outer; row++) {
        for (int64_t i = 0; i < from.extent; i++) {
            scatter_run(node, result, offset_of(to, row, indices[i]), updates,
                        offset_of(from, row, i), to.inner);
        }
    }
}

static void evaluate_select(tsm_value node, const uint8_t *condition, const void *if_true,
                            const void *if_false, void *result) {
    for (int64_t i = 0; i < node->count; i++) {
        copy(node, result, i, condition[i] ? if_true : if_false, i, 1);
    }
}

static void evaluate_wrap_index(tsm_value node, const int64_t *indices, int64_t *result,
                                tsm_fault *fault) {
    int64_t extent = node->extent;
    for (int64_t i = 0; i < node->count; i++) {
        int64_t index = indices[i];
        if ((index < -extent || index >= extent) && !fault->raised) {
            *fault = (tsm_fault){true, node->origin, index, extent};
        }
        result[i] = tsm_clamp(index < 0 ? index + extent : index, 0, tsm_max(extent - 1, 0));
    }
}

/* ---- Reductions and heavy primitives ---- */

static void evaluate_reduce(tsm_value node, const void *x, void *result) {
    tsm_value operand = node->operands[0];
    cursor kept, reduced;
    start(&kept);
    start(&reduced);
    for (int axis = 0; axis < tsm_rank(node); axis++) {
        add_axis(tsm_has_axis(node->axes, axis) ? &reduced : &kept, tsm_extent(operand, axis),
                 stride_of(operand, axis));
    }
    int64_t length = operand->count / node->count;
    for (int64_t i = 0; i < node->count; i++, advance(&kept)) {
        tsm_element total = tsm_load_element(node->dtype, x, kept.offset);
        advance(&reduced);
        for (int64_t j = 1; j < length; j++, advance(&reduced)) {
            total = combine(node, total, x, kept.offset + reduced.offset);
        }
        tsm_store_element(node->dtype, result, i, total);
    }
}

static void evaluate_scan(tsm_value node, const void *x, void *result) {
    axis_view view = view_around(node, node->axis);
    for (int64_t line = 0; line < view.outer * view.inner; line++) {
        int64_t first = offset_of(view, line / view.inner, 0) + line % view.inner;
        tsm_element total = tsm_load_element(node->dtype, x, first);
        for (int64_t i = 0; i < view.extent; i++) {
            if (i > 0) total = combine(node, total, x, first + i * view.inner);
            tsm_store_element(node->dtype, result, first + i * view.inner, total);
        }
    }
}

/* No two positions tie, so even a heapsort, which needs no memory, gives the stable order. */
static bool sorts_before(const uint64_t *keys, int64_t a, int64_t b) {
    return keys[a] < keys[b] || (keys[a] == keys[b] && a < b);
}

/* Puts `position` in the heap's free place, or as far below that as it belongs. */
static void sift_down(const uint64_t *keys, int64_t *heap, int64_t size, int64_t place,
                      int64_t position) {
    for (int64_t child; (child = 2 * place + 1) < size; place = child) {
        child += child + 1 < size && sorts_before(keys, heap[child], heap[child + 1]);
        if (sorts_before(keys, heap[child], position)) break;
        heap[place] = heap[child];
    }
    heap[place] = position;
}

static void evaluate_argsort(tsm_value node, const uint64_t *keys, int64_t *heap) {
    int64_t length = tsm_extent(node, -1);
    for (int64_t done = 0; done < node->count; done += length, keys += length, heap += length) {
        for (int64_t i = length - 1; i >= 0; i--) sift_down(keys, heap, length, i, i);
        for (int64_t size = length - 1; size > 0; size--) {
            int64_t displaced = heap[size];
            heap[size] = heap[0];
            sift_down(keys, heap, size, 0, displaced);
        }
    }
}

/* `total` plus the `count` products of the node's two operands: the first is read from `a_first`
 * on, and the second from `b_first` on in steps of `b_step`. */
static tsm_element add_products(tsm_value node, const void *const *operands, tsm_element total,
                                int64_t a_first, int64_t b_first, int64_t b_step, int64_t count) {
    bool is_float = tsm_dtype_is(node->dtype, TSM_FLOAT);
    tsm_dtype a_dtype = node->operands[0]->dtype, b_dtype = node->operands[1]->dtype;
    for (int64_t i = 0; i < count; i++) {
        tsm_element a = tsm_load_element(a_dtype, operands[0], a_first + i);
        tsm_element b = tsm_load_element(b_dtype, operands[1], b_first + i * b_step);
        if (is_float) {
            total.real += a.real * b.real;
        } else {
            uint64_t product = (uint64_t)a.integer * (uint64_t)b.integer;
            total.integer = (int64_t)((uint64_t)total.integer + product);
        }
    }
    return total;
}

static void evaluate_matmul(tsm_value node, const void *const *operands, void *result) {
    int64_t m = tsm_extent(node, -2), n = tsm_extent(node, -1);
    int64_t k = tsm_extent(node->operands[0], -1);
    for (int64_t i = 0; i < node->count; i++) {
        int64_t row = i / n, column = i % n, batch = row / m;
        tsm_element total =
            add_products(node, operands, (tsm_element){0}, row * k, batch * k * n + column, n, k);
        tsm_store_element(node->dtype, result, i, total);
    }
}

static void evaluate_block_matmul(tsm_value node, const float *a, const uint8_t *b, float *result) {
    int64_t n = tsm_extent(node, 1), k = tsm_extent(node->operands[0], 1), bits = node->bits;
    int64_t blocks = tsm_extent(node->operands[1], 1), bytes = tsm_extent(node->operands[1], 2);
    int64_t numbers = tsm_header_numbers(node);
    for (int64_t i = 0; i < node->count; i++) {
        double total = 0;
        for (int64_t term = 0; term < k; term++) {
            const uint8_t *block = b + (i % n * blocks + term / (k / blocks)) * bytes;
            int64_t bit = term % (k / blocks) * bits;
            int code = block[4 * numbers + bit / 8] >> bit % 8 & ((1 << bits) - 1);
            double zero = numbers == 2 ? tsm_load_float(TSM_FLOAT32, block, 1) : 1 << (bits - 1);
            double steps = code - zero;
            total += a[i / n * k + term] * steps * tsm_load_float(TSM_FLOAT32, block, 0);
        }
        result[i] = (float)total;
    }
}

static void evaluate_convolution(tsm_value node, const void *const *operands, void *result) {
    int64_t features = tsm_extent(node, -1), channels = tsm_extent(node->operands[0], -1);
    int64_t depth = tsm_extent(node->operands[1], -1), taps = tsm_tap_count(node);
    for (int64_t i = 0; i < node->count; i++) {
        int64_t feature = i % features, group = feature / (features / node->window->groups);
        tsm_element total = {0};
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t pixel = tsm_pixel_seen(node, i / features, tap);
            if (pixel < 0) continue;
            total = add_products(node, operands, total, pixel * channels + group * depth,
                                 (feature * taps + tap) * depth, 1, depth);
        }
        tsm_store_element(node->dtype, result, i, total);
    }
}

static void evaluate_fourier(tsm_value node, const void *x, void *result) {
    int64_t n = tsm_extent(node, -2);
    for (int64_t i = 0; i < node->count / 2; i++) {
        int64_t frequency = i % n, first = i - frequency;
        double real = 0, imaginary = 0;
        for (int64_t j = 0, turn = 0; j < n; j++, turn = (turn + frequency) % n) {
            double angle = -2 * M_PI * (double)turn / (double)n;
            double a = tsm_load_float(node->dtype, x, 2 * (first + j));
            double b = tsm_load_float(node->dtype, x, 2 * (first + j) + 1);
            real += a * cos(angle) - b * sin(angle);
            imaginary += a * sin(angle) + b * cos(angle);
        }
        tsm_store_float(node->dtype, result, 2 * i, real);
        tsm_store_float(node->dtype, result, 2 * i + 1, imaginary);
    }
}

static const tsm_tree_node *find_leaf(const tsm_tree_node *nodes, int64_t root,
                                      const double *sample) {
    const tsm_tree_node *at = &nodes[root];
    while (at->outcomes) {
        double x = sample[at->feature];
        int outcome = x < at->threshold    ? TSM_IF_BELOW
                      : x > at->threshold  ? TSM_IF_ABOVE
                      : x == at->threshold ? TSM_IF_EQUAL
                                           : TSM_IF_NAN;
        at = &nodes[at->next[(at->outcomes & outcome) != 0]];
    }
    return at;
}

static void evaluate_forest(tsm_value node, const void *const *operands, double *result) {
    const double *sample = operands[TSM_SAMPLES];
    const int64_t *roots = operands[TSM_ROOTS];
    const tsm_vote *votes = operands[TSM_VOTES];
    double extreme = node->combine == TSM_OP_MAXIMUM ? -INFINITY : INFINITY;
    for (int64_t i = 0; i < node->count; i++) result[i] = node->combine == TSM_OP_ADD ? 0 : extreme;
    for (int64_t row = 0; row < tsm_extent(node, 0); row++) {
        for (int64_t tree = 0; tree < node->operands[TSM_ROOTS]->count; tree++) {
            const tsm_tree_node *leaf = find_leaf(operands[TSM_TREE_NODES], roots[tree], sample);
            for (int32_t i = 0; i < leaf->votes.count; i++) {
                const tsm_vote *vote = &votes[leaf->votes.first + i];
                double *total = &result[row * node->extent + vote->target];
                *total = combine(node, (tsm_element){.real = *total}, &vote->weight, 0).real;
            }
        }
        sample += tsm_extent(node->operands[TSM_SAMPLES], 1);
    }
}

#define AS_CASE(id, name, arity, classes, flags) case TSM_OP_##id:

void tsm_evaluate_node(const tsm_node *node, const void *const *operands, void *result,
                       tsm_fault *fault) {
    if (node->count == 0) return;
    /* clang-format off */
    switch (node->primitive) {
    case TSM_OP_IOTA:
        for (int64_t i = 0; i < node->count; i++) ((int64_t *)result)[i] = i;
        return;
    TSM_UNARY_PRIMITIVES(AS_CASE) tsm_evaluate_unary(node, operands[0], result); return;
    TSM_BINARY_PRIMITIVES(AS_CASE)
        tsm_evaluate_binary(node, operands[0], operands[1], result);
        return;
    /* clang-format on */
    case TSM_OP_SELECT:
        evaluate_select(node, operands[0], operands[1], operands[2], result);
        return;
    case TSM_OP_CAST: tsm_evaluate_cast(node, operands[0], result); return;
    case TSM_OP_WRAP_INDEX: evaluate_wrap_index(node, operands[0], result, fault); return;
    case TSM_OP_MARK:
    case TSM_OP_BITCAST:
    case TSM_OP_RESHAPE: copy(node, result, 0, operands[0], 0, node->count); return;
    case TSM_OP_TRANSPOSE: evaluate_transpose(node, operands[0], result); return;
    case TSM_OP_BROADCAST: evaluate_broadcast(node, operands[0], result); return;
    case TSM_OP_SLICE: evaluate_slice(node, operands[0], result); return;
    case TSM_OP_CONCAT: evaluate_concat(node, operands, result); return;
    case TSM_OP_UPDATE: evaluate_update(node, operands[0], operands[1], result); return;
    case TSM_OP_GATHER: evaluate_gather(node, operands[0], operands[1], result); return;
    case TSM_OP_REDUCE: evaluate_reduce(node, operands[0], result); return;
    case TSM_OP_SCATTER:
        evaluate_scatter(node, operands[0], operands[1], operands[2], result);
        return;
    case TSM_OP_SCAN: evaluate_scan(node, operands[0], result); return;
    case TSM_OP_ARGSORT: evaluate_argsort(node, operands[0], result); return;
    case TSM_OP_MATMUL: evaluate_matmul(node, operands, result); return;
    case TSM_OP_BLOCK_MATMUL: evaluate_block_matmul(node, operands[0], operands[1], result); return;
    case TSM_OP_CONVOLUTION: evaluate_convolution(node, operands, result); return;
    case TSM_OP_FOURIER: evaluate_fourier(node, operands[0], result); return;
    case TSM_OP_FOREST: evaluate_forest(node, operands, result); return;
    case TSM_OP_FILTER_GRADIENT: tsm_evaluate_filter_gradient(node, operands, result); return;
    case TSM_OP_POOL: tsm_evaluate_pool(node, operands[0], result); return;
    case TSM_OP_UNPOOL: tsm_evaluate_unpool(node, operands, result); return;
    case TSM_OP_INPUT:
    case TSM_OP_WEIGHT:
    case TSM_OP_LITERAL:
    case TSM_OP_ATTENTION_GRADIENT:
    case TSM_OP_ATTENTION:
    case TSM_OP_IF:
    case TSM_OP_LOOP:
    case TSM_OP_HOST:
    case TSM_OP_PROJECT: assert(!"tsm_evaluate_in() computes this itself"); return;
    }
}
