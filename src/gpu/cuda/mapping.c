#include "gpu/cuda/mapping.h"

#include <limits.h>

/* The libraries count in int. */
static bool is_small(tsm_value node) {
    return node->count <= INT_MAX && node->operands[0]->count <= INT_MAX &&
           node->operands[1]->count <= INT_MAX;
}

/* ---- cuBLAS ---- */

/* States the transpose of a strided matrix. One of its axes must be contiguous, and its lines along
 * that axis may not overlap. The stride of an axis of extent 1 means nothing. */
static bool map_matrix(tsm_gemm_matrix *matrix, int64_t rows, int64_t row_stride, int64_t columns,
                       int64_t column_stride) {
    matrix->is_transposed = columns > 1 && column_stride != 1;
    int64_t leading = rows > 1 ? row_stride : columns, length = columns;
    if (matrix->is_transposed) {
        if (rows > 1 && row_stride != 1) return false;
        leading = column_stride;
        length = rows;
    }
    matrix->leading = (int)leading;
    return leading >= length && leading <= INT_MAX;
}

typedef struct {
    int64_t extent, left, right, result; /* The last three are strides. */
} batch_axis;

/* Merges the leading axes where both operands allow it. If two remain, each position on the shorter
 * takes a call, and only a few are worth it. */
static bool map_batch(tsm_gemm *gemm, const tsm_step *step) {
    enum { MOST_CALLS = 16, LARGEST_BATCH = 65535 };
    batch_axis axes[2] = {{1}, {1}};
    int count = 0;
    int64_t result = (int64_t)gemm->m * gemm->n;
    for (int i = tsm_rank(step->kernel) - 3; i >= 0; i--) {
        batch_axis axis = {tsm_extent(step->kernel, i), step->operands[0].strides[i],
                           step->operands[1].strides[i], result};
        result *= axis.extent;
        if (axis.extent == 1) continue;
        if (axis.left < 0 || axis.right < 0) return false;
        batch_axis *inner = &axes[count ? count - 1 : 0];
        if (count && axis.left == inner->left * inner->extent &&
            axis.right == inner->right * inner->extent) {
            inner->extent *= axis.extent;
        } else {
            if (count == 2) return false;
            axes[count++] = axis;
        }
    }
    int longer = axes[1].extent > axes[0].extent;
    batch_axis batch = axes[longer], calls = axes[!longer];
    gemm->batch = (int)batch.extent;
    gemm->calls = (int)calls.extent;
    gemm->a.batch_stride = batch.right, gemm->a.call_stride = calls.right;
    gemm->b.batch_stride = batch.left, gemm->b.call_stride = calls.left;
    gemm->c.batch_stride = batch.result, gemm->c.call_stride = calls.result;
    return gemm->calls <= MOST_CALLS && gemm->batch <= LARGEST_BATCH;
}

/* Whether each pixel of the result is made from the same pixel of the input, and all of it. */
static bool is_pointwise(tsm_value convolution) {
    for (int i = 0; i < tsm_rank(convolution) - 2; i++) {
        const tsm_window_axis *axis = &convolution->window->axes[i];
        if (axis->size != 1 || axis->stride != 1 || axis->input_dilation != 1 || axis->before ||
            axis->after) {
            return false;
        }
    }
    return convolution->window->groups == 1;
}

bool tsm_map_gemm(tsm_gemm *gemm, const tsm_step *step) {
    tsm_value node = step->kernel;
    bool is_matmul = node->primitive == TSM_OP_MATMUL;
    if (!is_matmul && !(node->primitive == TSM_OP_CONVOLUTION && is_pointwise(node))) return false;
    if (!tsm_dtype_is(node->dtype, TSM_FULL_FLOAT) || step->operands[1].dtype != node->dtype ||
        !is_small(node)) {
        return false;
    }
    int last = tsm_rank(node) - 1;
    int columns = (int)tsm_extent(node, last), k = (int)tsm_extent(node->operands[0], last);
    int rows = (int)(is_matmul ? tsm_extent(node, last - 1) : node->count / columns);
    const int64_t *left = step->operands[0].strides, *right = step->operands[1].strides;
    *gemm = (tsm_gemm){node->dtype, columns, rows, k, 1, 1, .c.leading = columns};
    if (!is_matmul) {
        return map_matrix(&gemm->b, rows, k, k, 1) &&
               map_matrix(&gemm->a, k, right[last], columns, right[0]);
    }
    return map_matrix(&gemm->b, rows, left[last - 1], k, left[last]) &&
           map_matrix(&gemm->a, k, right[last - 1], columns, right[last]) && map_batch(gemm, step);
}

/* ---- cuDNN ----
 * A signal with one spatial axis is an image of one row. */

static void map_images(int *extents, tsm_value images) {
    extents[0] = (int)tsm_extent(images, 0);
    extents[1] = (int)tsm_extent(images, -1);
    extents[2] = tsm_rank(images) == 4 ? (int)tsm_extent(images, 1) : 1;
    extents[3] = (int)tsm_extent(images, -2);
}

/* cuDNN pads both ends alike. That is the same window if it gives as many outputs, since positions
 * after the last one that an output sees do not matter. */
static bool map_axis(tsm_correlation *c, int i, tsm_window_axis axis) {
    int64_t reach = (axis.size - 1) * axis.dilation, padding = axis.before;
    int64_t stride = axis.stride, hole = axis.input_dilation;
    if (c->direction == TSM_BACKWARD_DATA) {
        padding = reach - axis.before;
        stride = axis.input_dilation;
        hole = axis.stride;
    }
    if (hole != 1 || padding < 0 || padding > reach || tsm_max(reach, stride) > SHRT_MAX) {
        return false;
    }
    c->w[2 + i] = (int)axis.size;
    c->padding[i] = (int)padding;
    c->stride[i] = (int)stride;
    c->dilation[i] = axis.size > 1 ? (int)axis.dilation : 1;
    int64_t room = c->x[2 + i] + 2 * padding - reach - 1;
    return room >= 0 && room / stride + 1 == c->y[2 + i];
}

static tsm_repack map_filter(const tsm_correlation *c, const tsm_step *step) {
    int64_t features = c->w[0], depth = c->w[1], height = c->w[2], width = c->w[3];
    if (c->direction == TSM_BACKWARD_FILTER) {
        return (tsm_repack){0,
                            {1, features, depth, height, width},
                            {0, height * width * depth, 1, width * depth, depth}};
    }
    int last = tsm_rank(step->kernel) - 1;
    const int64_t *strides = step->operands[1].strides;
    int64_t first = strides[0], down = last == 3 ? strides[1] : 0, across = strides[last - 1];
    if (c->direction == TSM_FORWARD) {
        return (tsm_repack){
            0, {1, features, height, width, depth}, {0, first, down, across, strides[last]}};
    }
    /* Within each group, features and channels trade places, and the taps are reversed. */
    return (tsm_repack){(height - 1) * down + (width - 1) * across,
                        {c->groups, features / c->groups, height, width, depth},
                        {depth * first, strides[last], -down, -across, first}};
}

static bool is_dense(const tsm_repack *repack) {
    int64_t expected = 1;
    for (int i = TSM_REPACK_RANK - 1; i >= 0; expected *= repack->extents[i--]) {
        if (repack->extents[i] > 1 && repack->strides[i] != expected) return false;
    }
    return repack->offset == 0;
}

/* cuDNN's kernels load 16 bytes at once. */
static bool is_aligned(const tsm_access *access) { return access->offset % 4 == 0; }

/* Our own kernels do better with many small groups, and with a gradient that is summed in parts. */
bool tsm_map_correlation(tsm_correlation *correlation, const tsm_step *step) {
    tsm_correlation *c = correlation;
    tsm_value node = step->kernel, x = node->operands[0], y = node;
    bool is_gradient = node->primitive == TSM_OP_FILTER_GRADIENT;
    if (!(is_gradient ? node->extent == 1 : node->primitive == TSM_OP_CONVOLUTION)) return false;
    int spatial = tsm_rank(x) - 2;
    if (node->dtype != TSM_FLOAT32 || step->operands[1].dtype != TSM_FLOAT32 || spatial < 1 ||
        spatial > 2 || !is_small(node) || !is_aligned(&step->operands[0])) {
        return false;
    }
    tsm_window_axis down = {1, 1, 1, 1}, across = node->window->axes[spatial - 1];
    if (spatial == 2) down = node->window->axes[0];
    *c = (tsm_correlation){TSM_FORWARD, .groups = (int)node->window->groups};
    if (is_gradient) {
        c->direction = TSM_BACKWARD_FILTER;
        y = node->operands[1];
    } else if (down.input_dilation > 1 || across.input_dilation > 1) {
        c->direction = TSM_BACKWARD_DATA;
        y = x;
        x = node;
    }
    map_images(c->x, x);
    map_images(c->y, y);
    c->w[0] = c->y[1];
    c->w[1] = c->x[1] / c->groups;
    if ((c->groups > 1 && c->w[1] == 1) || !map_axis(c, 0, down) || !map_axis(c, 1, across)) {
        return false;
    }
    c->repack = map_filter(c, step);
    c->repacks = !is_dense(&c->repack) || !is_aligned(&step->operands[1]);
    return !is_gradient || is_aligned(&step->operands[1]);
}
