/* Operators that report a tensor's shape, or give all of its elements a new one. */
#include "lower/families.h"
#include "lower/formulas.h"

static int64_t clamp_to_rank(int64_t axis, int rank) {
    return tsm_clamp(axis < 0 ? axis + rank : axis, 0, rank);
}

static void lower_shape(tsm_graph *graph, tsm_onnx_node *node) {
    const tsm_shape *shape = tsm_onnx_input(graph, node, 0)->shape;
    int64_t start = clamp_to_rank(tsm_onnx_integer(node, "start", 0), shape->rank);
    int64_t end = clamp_to_rank(tsm_onnx_integer(node, "end", shape->rank), shape->rank);
    tsm_value y =
        tsm_literal(graph, TSM_INT64, TSM_SHAPE(tsm_max(end - start, 0)), shape->extents + start);
    tsm_onnx_set_output(graph, node, 0, y);
}

static void lower_size(tsm_graph *graph, tsm_onnx_node *node) {
    int64_t count = tsm_onnx_input(graph, node, 0)->count;
    tsm_onnx_set_output(graph, node, 0, tsm_integer(graph, TSM_INT64, count));
}

/* Replaces each 0 by the input's extent, and a -1 by what is left over. False if none fits. */
static bool complete_shape(tsm_shape *shape, tsm_value x, bool zero_copies) {
    int unknown = -1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->extents[axis] == 0 && zero_copies) {
            if (axis >= tsm_rank(x)) return false;
            shape->extents[axis] = tsm_extent(x, axis);
        } else if (shape->extents[axis] == -1 && unknown < 0) {
            shape->extents[unknown = axis] = 1;
        }
    }
    int64_t known = tsm_checked_count(shape->rank, shape->extents);
    if (unknown < 0) return known == x->count;
    if (known <= 0) return false;
    shape->extents[unknown] = x->count / known;
    return x->count % known == 0;
}

static void lower_reshape(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_shape asked = tsm_onnx_shape(graph, node, "shape", 1), shape = asked;
    if (!complete_shape(&shape, x, !tsm_onnx_flag(node, "allowzero", false))) {
        TSM_INVALID(graph, "%s has %" PRId64 " elements, so it cannot take the shape %s",
                    tsm_type_of(x).text, x->count,
                    tsm_format_extents(asked.rank, asked.extents).text);
    }
    tsm_onnx_set_output(graph, node, 0, tsm_reshape(graph, x, &shape));
}

static void lower_flatten(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    int64_t axis = tsm_onnx_bounded(graph, node, "axis", 1, -tsm_rank(x), tsm_rank(x));
    tsm_onnx_set_output(graph, node, 0,
                        tsm_flatten(graph, x, (int)clamp_to_rank(axis, tsm_rank(x))));
}

/* An empty attribute counts as absent, but an empty input removes no axis. */
static void lower_squeeze(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_integers listed = tsm_onnx_list(graph, node, "axes", 1);
    tsm_axes axes = tsm_resolve_axes(graph, "axes", listed, tsm_rank(x), 0).set;
    bool removes_all = !listed.count && !tsm_onnx_optional_input(node, 1);
    for (int axis = 0; removes_all && axis < tsm_rank(x); axis++) {
        if (tsm_extent(x, axis) == 1) axes |= tsm_axis_bit(axis);
    }
    tsm_onnx_set_output(graph, node, 0, tsm_squeeze(graph, x, axes));
}

static void lower_unsqueeze(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_integers listed = tsm_onnx_list(graph, node, "axes", 1);
    tsm_shape longer = *x->shape;
    for (int i = 0; i < listed.count; i++) tsm_append_extent(graph, &longer, 1);
    tsm_axes axes = tsm_resolve_axes(graph, "axes", listed, longer.rank, 0).set;
    tsm_onnx_set_output(graph, node, 0, tsm_unsqueeze(graph, x, axes));
}

static void lower_transpose(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    int rank = tsm_rank(x);
    tsm_integers listed = tsm_onnx_integers(node, "perm");
    tsm_axis_list order = tsm_resolve_axes(graph, "perm", listed, rank, rank);
    if (!TSM_REQUIRE(graph, order.count == rank, "perm lists %d axes, but the input has %d",
                     order.count, rank)) {
        return;
    }
    tsm_permutation permutation = {0};
    for (int axis = 0; axis < rank; axis++) {
        permutation.source[axis] = (uint8_t)(listed.present ? order.items[axis] : rank - 1 - axis);
    }
    tsm_onnx_set_output(graph, node, 0, tsm_transpose(graph, x, permutation));
}

static void lower_expand(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_shape shape = tsm_onnx_shape(graph, node, "shape", 1);
    if (!tsm_join_shapes(&shape, x->shape)) {
        TSM_INVALID(graph, "%s does not broadcast with the shape %s", tsm_type_of(x).text,
                    tsm_format_extents(shape.rank, shape.extents).text);
    }
    tsm_onnx_set_output(graph, node, 0, tsm_broadcast(graph, x, &shape));
}

static void lower_tile(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_integers repeats = tsm_onnx_list(graph, node, "repeats", 1);
    if (!TSM_REQUIRE(graph, repeats.count == tsm_rank(x),
                     "repeats has %d entries, but the input has %d axes", repeats.count,
                     tsm_rank(x))) {
        return;
    }
    for (int axis = 0; axis < repeats.count; axis++) {
        x = tsm_tile(graph, x, axis, repeats.items[axis]);
    }
    tsm_onnx_set_output(graph, node, 0, x);
}

/* The two block operators are each other's inverse. They split an image into six axes, which on the
 * spatial side are [batch, channel, row, row in block, column, column in block]. */
typedef struct {
    int64_t size;
    bool channel_first; /* On the deep side, a channel's block is contiguous. */
} block_layout;

static block_layout read_block_layout(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x) {
    tsm_require_rank(graph, x, "input", 4, 4);
    int64_t size = tsm_onnx_bounded(graph, node, "blocksize", 1, 1, INT16_MAX);
    return (block_layout){size, tsm_onnx_choice(graph, node, "mode", "DCR, CRD") == 1};
}

static void lower_depth_to_space(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    block_layout block = read_block_layout(graph, node, x);
    int64_t size = block.size, batch = tsm_extent(x, 0);
    int64_t channels = tsm_extent(x, 1) / (size * size);
    int64_t rows = tsm_extent(x, 2), columns = tsm_extent(x, 3);
    if (!TSM_REQUIRE(graph, tsm_extent(x, 1) % (size * size) == 0,
                     "the channels must be a multiple of the square of blocksize, %" PRId64,
                     size)) {
        return;
    }
    if (block.channel_first) {
        x = tsm_reshape(graph, x, TSM_SHAPE(batch, channels, size, size, rows, columns));
        x = tsm_transpose(graph, x, (tsm_permutation){{0, 1, 4, 2, 5, 3}});
    } else {
        x = tsm_reshape(graph, x, TSM_SHAPE(batch, size, size, channels, rows, columns));
        x = tsm_transpose(graph, x, (tsm_permutation){{0, 3, 4, 1, 5, 2}});
    }
    x = tsm_reshape(graph, x, TSM_SHAPE(batch, channels, rows * size, columns * size));
    tsm_onnx_set_output(graph, node, 0, x);
}

static void lower_space_to_depth(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    block_layout block = read_block_layout(graph, node, x);
    int64_t size = block.size, batch = tsm_extent(x, 0), channels = tsm_extent(x, 1);
    int64_t rows = tsm_extent(x, 2) / size, columns = tsm_extent(x, 3) / size;
    if (!TSM_REQUIRE(graph, tsm_extent(x, 2) % size == 0 && tsm_extent(x, 3) % size == 0,
                     "the height and width must be multiples of blocksize, %" PRId64, size)) {
        return;
    }
    x = tsm_reshape(graph, x, TSM_SHAPE(batch, channels, rows, size, columns, size));
    x = tsm_transpose(graph, x,
                      block.channel_first ? (tsm_permutation){{0, 1, 3, 5, 2, 4}}
                                          : (tsm_permutation){{0, 3, 5, 1, 2, 4}});
    if (tsm_failed(graph)) return;
    x = tsm_reshape(graph, x, TSM_SHAPE(batch, channels * size * size, rows, columns));
    tsm_onnx_set_output(graph, node, 0, x);
}

const tsm_operator tsm_reshaping_operators[] = {
    {"DepthToSpace", 1, lower_depth_to_space, 1, 1, 1, "blocksize:i!"},
    {"DepthToSpace", 11, lower_depth_to_space, 1, 1, 1, "blocksize:i! mode:s"},
    {"Expand", 8, lower_expand, 2, 2, 1, ""},
    {"Flatten", 1, lower_flatten, 1, 1, 1, "axis:i"},
    {"Reshape", 5, lower_reshape, 2, 2, 1, ""},
    {"Reshape", 14, lower_reshape, 2, 2, 1, "allowzero:i"},
    {"Shape", 1, lower_shape, 1, 1, 1, ""},
    {"Shape", 15, lower_shape, 1, 1, 1, "start:i end:i"},
    {"Size", 1, lower_size, 1, 1, 1, ""},
    {"SpaceToDepth", 1, lower_space_to_depth, 1, 1, 1, "blocksize:i!"},
    {"SpaceToDepth", 28, lower_space_to_depth, 1, 1, 1, "blocksize:i! mode:s"},
    {"Squeeze", 1, lower_squeeze, 1, 1, 1, "axes:I"},
    {"Squeeze", 13, lower_squeeze, 1, 2, 1, ""},
    {"Tile", 6, lower_tile, 2, 2, 1, ""},
    {"Transpose", 1, lower_transpose, 1, 1, 1, "perm:I"},
    {"Unsqueeze", 1, lower_unsqueeze, 1, 1, 1, "axes:I!"},
    {"Unsqueeze", 13, lower_unsqueeze, 2, 2, 1, ""},
    {0},
};
