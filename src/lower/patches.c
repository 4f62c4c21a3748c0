/* Operators that write patches back into an image. */
#include "lower/families.h"
#include "lower/window.h"

enum { MAX_BLOCK_AXES = (TSM_MAX_RANK - 2) / 2 };

/* Blocks that slide over a padded image. */
typedef struct {
    int spatial;
    tsm_window_axis axes[MAX_BLOCK_AXES];
    int64_t padded[MAX_BLOCK_AXES];
} block_grid;

static block_grid read_blocks(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_value image_shape = tsm_onnx_input(graph, node, 1);
    tsm_integers image = tsm_read_integers(graph, image_shape, "image_shape", MAX_BLOCK_AXES);
    tsm_integers block = tsm_onnx_list(graph, node, "block_shape", 2);
    if (!TSM_REQUIRE(graph, block.count == image.count, "block_shape must match image_shape")) {
        return (block_grid){0};
    }
    block_grid grid = {image.count};
    int64_t strides[MAX_BLOCK_AXES], dilations[MAX_BLOCK_AXES], pads[2 * MAX_BLOCK_AXES];
    tsm_onnx_window_list(graph, node, "strides", grid.spatial, 1, strides);
    tsm_onnx_window_list(graph, node, "dilations", grid.spatial, 1, dilations);
    tsm_onnx_window_list(graph, node, "pads", 2 * grid.spatial, 0, pads);
    for (int i = 0; i < grid.spatial; i++) {
        int64_t extent = tsm_clamp(image.items[i], 0, TSM_MAX_COUNT);
        int64_t size = tsm_clamp(block.items[i], 1, TSM_MAX_WINDOW), after = pads[grid.spatial + i];
        grid.axes[i] = (tsm_window_axis){size, strides[i], dilations[i], 1, pads[i], after};
        grid.padded[i] = pads[i] + extent + after;
        if (extent != image.items[i] || size != block.items[i] ||
            tsm_window_span(&grid.axes[i]) > grid.padded[i]) {
            TSM_INVALID(graph, "a block does not fit the image on spatial axis %d", i);
        }
    }
    return grid;
}

/* [taps, blocks]: the offset of each tap of each block into the padded image. */
static tsm_value block_offsets(tsm_graph *graph, const block_grid *grid) {
    tsm_value offsets = tsm_integer(graph, TSM_INT64, 0);
    for (int i = 0; i < grid->spatial; i++) {
        const tsm_window_axis *along = &grid->axes[i];
        int64_t blocks = (grid->padded[i] - tsm_window_span(along)) / along->stride + 1;
        tsm_value taps = tsm_positions(graph, along->size, i, 2 * grid->spatial);
        tsm_value starts = tsm_positions(graph, blocks, i, grid->spatial);
        offsets = tsm_times(graph, offsets, (double)grid->padded[i]);
        offsets = tsm_add(graph, offsets, tsm_times(graph, taps, (double)along->dilation));
        offsets = tsm_add(graph, offsets, tsm_times(graph, starts, (double)along->stride));
    }
    return tsm_flatten(graph, offsets, grid->spatial);
}

/* Sums the blocks into the padded image, and crops it. */
static void lower_col2im(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER);
    block_grid grid = read_blocks(graph, node);
    tsm_value offsets = block_offsets(graph, &grid);
    int64_t batch = tsm_extent(x, 0), taps = tsm_extent(offsets, 0);
    int64_t channels = tsm_extent(x, 1) / taps, blocks = tsm_extent(offsets, 1);
    if (!tsm_require_shape(graph, x, "input", TSM_SHAPE(batch, channels * taps, blocks))) return;
    tsm_shape padded = *TSM_SHAPE(batch, channels);
    for (int i = 0; i < grid.spatial; i++) tsm_append_extent(graph, &padded, grid.padded[i]);
    tsm_value y = tsm_flatten(graph, tsm_full(graph, x->dtype, &padded, 0), 2);
    x = tsm_reshape(graph, x, TSM_SHAPE(batch * channels, offsets->count));
    y = tsm_scatter(graph, y, tsm_ravel(graph, offsets), x, 1, TSM_OP_ADD);
    y = tsm_reshape(graph, y, &padded);
    for (int i = 0; i < grid.spatial; i++) {
        y = tsm_pad_axis(graph, y, 0, 2 + i, -grid.axes[i].before, -grid.axes[i].after);
    }
    tsm_onnx_set_output(graph, node, 0, y);
}

/* The indices are offsets into the result, as MaxPool's are into its input. */
static void lower_max_unpool(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    tsm_value indices = tsm_onnx_typed_input(graph, node, 1, TSM_INTEGER);
    int spatial = tsm_rank(x) - 2;
    tsm_require_rank(graph, x, "X", 3, TSM_MAX_RANK);
    TSM_REQUIRE(graph, tsm_onnx_integers(node, "kernel_shape").count, "kernel_shape is empty");
    if (!tsm_require_shape(graph, indices, "I", x->shape)) return;
    int64_t sizes[TSM_MAX_RANK], strides[TSM_MAX_RANK], pads[2 * TSM_MAX_RANK];
    tsm_onnx_window_list(graph, node, "kernel_shape", spatial, 1, sizes);
    tsm_onnx_window_list(graph, node, "strides", spatial, 1, strides);
    tsm_onnx_window_list(graph, node, "pads", 2 * spatial, 0, pads);
    tsm_shape shape = *x->shape;
    for (int i = 0; i < spatial; i++) {
        int64_t steps = tsm_min(shape.extents[2 + i] - 1, 2 * TSM_MAX_COUNT / strides[i]);
        shape.extents[2 + i] = steps * strides[i] + sizes[i] - pads[i] - pads[spatial + i];
    }
    if (tsm_onnx_optional_input(node, 2)) shape = tsm_onnx_shape(graph, node, "output_shape", 2);
    tsm_value y = tsm_ravel(graph, tsm_full(graph, x->dtype, &shape, 0));
    indices = tsm_wrap_natural_index(graph, tsm_ravel(graph, indices), y->count);
    y = tsm_scatter(graph, y, indices, tsm_ravel(graph, x), 0, TSM_REPLACE);
    tsm_onnx_set_output(graph, node, 0, tsm_reshape(graph, y, &shape));
}

const tsm_operator tsm_patches_operators[] = {
    {"Col2Im", 18, lower_col2im, 3, 3, 1, "dilations:I pads:I strides:I"},
    {"MaxUnpool", 9, lower_max_unpool, 2, 3, 1, "kernel_shape:I! pads:I strides:I"},
    {0},
};
