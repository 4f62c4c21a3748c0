/* Convolution, pooling and their gradients. */
#include <stdlib.h>

#include "gpu/heavy/product.h"

enum { NARROWEST_TILE = 8 }; /* Groups with fewer features are summed directly. */

/* The window on `x`, with a pixel of `y` for each place. It has one phase, and no zeros after a
 * tap's channels. Missing axes come first. */
static tsm_device_window window_of(tsm_heavy *heavy, const tsm_window *window, tsm_value x,
                                   tsm_value y, int64_t groups) {
    int64_t channels = tsm_extent(x, -1), features = tsm_extent(y, -1);
    tsm_device_window made = {.channels = channels,
                              .taps = 1,
                              .depth = channels / groups,
                              .tap_terms = tsm_divisor_of(channels / groups),
                              .features = tsm_divisor_of(features),
                              .group_features = tsm_divisor_of(features / groups)};
    for (int i = 0; i < TSM_MAX_SPATIAL; i++) {
        int axis = i - TSM_MAX_SPATIAL + tsm_rank(x) - 1;
        tsm_window_axis along = axis > 0 ? window->axes[axis - 1] : (tsm_window_axis){1, 1, 1, 1};
        int64_t output = axis > 0 ? tsm_extent(y, axis) : 1, holes = along.input_dilation;
        made.axes[i] = (tsm_device_axis){.input = axis > 0 ? tsm_extent(x, axis) : 1,
                                         .output = output,
                                         .stride = along.stride,
                                         .dilation = along.dilation,
                                         .before = along.before,
                                         .residue = (along.before % holes + holes) % holes,
                                         .size = tsm_divisor_of(along.size),
                                         .input_dilation = tsm_divisor_of(holes),
                                         .phases = tsm_divisor_of(1),
                                         .steps = tsm_divisor_of(output)};
        made.taps *= along.size;
        int64_t span = output * along.stride + along.size * along.dilation + llabs(along.before);
        heavy->reach = tsm_max(heavy->reach, tsm_max(tsm_max(span, holes), made.taps));
    }
    return made;
}

static tsm_device_product product_of(tsm_heavy *heavy, tsm_value y, const char *kind) {
    tsm_value node = heavy->node;
    tsm_device_product product = {.a = tsm_heavy_operand(heavy, 0), .matrices = 1, .kind = kind};
    product.arguments.window =
        window_of(heavy, node->window, node->operands[0], y, node->window->groups);
    product.arguments.count = node->count;
    product.arguments.a.is_aligned =
        (heavy->step->operands[0].offset | product.arguments.window.depth) % 4 == 0;
    return product;
}

/* Readies a product for tiles: each group is a matrix, and each tap is whole quads. */
static void tile_groups(tsm_heavy *heavy, tsm_device_product *product, int64_t b_stride,
                        int64_t result_stride) {
    tsm_product_arguments *arguments = &product->arguments;
    int64_t groups = heavy->node->window->groups;
    bool is_plain = tsm_rank(heavy->node->operands[0]) < 2 + TSM_MAX_SPATIAL;
    for (int i = 0; i < TSM_MAX_SPATIAL; i++) {
        is_plain &= arguments->window.axes[i].input_dilation.value == 1;
    }
    if (is_plain)
        product->kind = tsm_gpu_format(heavy->setup, "%s#define IS_PLAIN\n", product->kind);
    product->matrices *= groups;
    arguments->batch_rank = groups > 1;
    arguments->batch[0] =
        (tsm_batch_axis){tsm_divisor_of(groups), arguments->window.depth, b_stride, result_stride};
}

static void pad_taps(tsm_device_window *window) {
    window->tap_terms = tsm_divisor_of(tsm_round_up(window->depth, 4));
}

/* ---- Convolution ---- */

/* Copies the weights to [features, terms], or to [terms, features] if that is nearer to how they
 * lie, or if items take a feature each. */
static void pack_weights(tsm_heavy *heavy, tsm_device_product *product, bool is_direct) {
    const tsm_access *weights = &heavy->step->operands[1];
    const tsm_device_window *window = &product->arguments.window;
    int last = tsm_rank(heavy->node) - 1;
    int64_t features = window->features.value, terms = product->arguments.terms;
    bool has_features_last =
        is_direct || llabs(weights->strides[0]) < llabs(weights->strides[last]);
    tsm_pack_arguments pack = {.count = features * terms};
    tsm_packed_axis *axis = &pack.axes[has_features_last];
    *axis++ = (tsm_packed_axis){window->tap_terms, window->depth, weights->strides[last]};
    for (int i = 1; i <= TSM_MAX_SPATIAL; i++) {
        tsm_divisor size = window->axes[TSM_MAX_SPATIAL - i].size;
        *axis++ = (tsm_packed_axis){size, size.value, i < last ? weights->strides[last - i] : 0};
    }
    *(has_features_last ? pack.axes : axis) =
        (tsm_packed_axis){window->features, features, weights->strides[0]};
    product->b = tsm_heavy_scratch(heavy, pack.count, weights->dtype);
    product->arguments.b.stride = has_features_last ? 1 : terms;
    product->arguments.b.term_stride = has_features_last ? features : 1;
    tsm_heavy_launch launch = {"helpers",
                               "pack_weights",
                               tsm_word_dtype(weights->dtype),
                               .groups = tsm_groups_for(pack.count),
                               .place_count = 2,
                               .places = {tsm_heavy_operand(heavy, 1), product->b}};
    tsm_launch_heavy(heavy, &launch, &pack, sizeof pack);
}

/* Makes the weights a matrix, the second factor. Stored weights are put in order once, if they can
 * do without zeros, and without the order that only a long direct convolution repays. */
static void arrange_weights(tsm_heavy *heavy, tsm_device_product *product, bool is_direct) {
    enum { LONG_DIRECT = 1 << 19 };
    tsm_product_arguments *arguments = &product->arguments;
    const tsm_device_window *window = &arguments->window;
    const tsm_access *weights = &heavy->step->operands[1];
    tsm_value stored = heavy->node->operands[1];
    tsm_factor *b = &arguments->b;
    int64_t offset = 0, width = window->group_features.value;
    arguments->terms = window->taps * window->tap_terms.value;
    if (window->taps == 1) {
        product->b = tsm_heavy_operand(heavy, 1);
        *b = (tsm_factor){width, weights->strides[0], weights->strides[tsm_rank(stored) - 1]};
        arguments->terms = window->depth;
        offset = weights->offset;
    } else if (weights->buffer->space == TSM_IN_CONSTANT && stored->is_constant &&
               (is_direct ? arguments->count < LONG_DIRECT : window->depth % 4 == 0)) {
        product->b = tsm_gpu_place_constant(heavy->setup, stored);
        *b = (tsm_factor){width, arguments->terms, 1};
    } else {
        pack_weights(heavy, product, is_direct);
    }
    if (width < window->features.value) offset |= width * b->stride;
    *b = tsm_factor_of(width, b->stride, b->term_stride, offset);
}

/* Whether each output pixel sees the same pixel of the input, and no other. */
static bool is_pointwise(const tsm_device_window *window) {
    for (int i = 0; i < TSM_MAX_SPATIAL; i++) {
        const tsm_device_axis *axis = &window->axes[i];
        if (axis->before || axis->input != axis->output ||
            axis->stride != axis->input_dilation.value) {
            return false;
        }
    }
    return window->taps == 1;
}

/* Makes the pixels of each phase a matrix, so that a tile can skip the taps that are holes. */
static void separate_phases(tsm_heavy *heavy, tsm_device_product *product) {
    tsm_product_arguments *arguments = &product->arguments;
    arguments->a.extent = tsm_extent(heavy->node, 0);
    arguments->a.is_along_terms = true;
    for (int i = 0; i < TSM_MAX_SPATIAL; i++) {
        tsm_device_axis *axis = &arguments->window.axes[i];
        axis->phases = tsm_divisor_of(tsm_min(axis->input_dilation.value, axis->output));
        axis->steps = tsm_divisor_of(tsm_divide_up(axis->output, axis->phases.value));
        arguments->a.extent *= axis->steps.value;
        product->matrices *= axis->phases.value;
    }
}

void tsm_set_up_convolution(tsm_heavy *heavy) {
    tsm_device_product product = product_of(heavy, heavy->node, "#define IS_CONVOLUTION\n");
    tsm_product_arguments *arguments = &product.arguments;
    tsm_device_window *window = &arguments->window;
    int64_t width = window->group_features.value, features = window->features.value;
    bool is_matmul = is_pointwise(window) && width == features;
    bool is_direct = !is_matmul && (width < NARROWEST_TILE || window->depth == 1);
    if (!is_direct) pad_taps(window);
    arrange_weights(heavy, &product, is_direct);
    if (is_direct) {
        tsm_split_terms(arguments, 1, 1);
        tsm_launch_splits(heavy, &product,
                          (tsm_heavy_launch){"filters", "convolve_directly",
                                             .groups = tsm_groups_for(arguments->count)});
        return;
    }
    tile_groups(heavy, &product, width * arguments->b.stride, width);
    arguments->row_stride = features;
    arguments->column_stride = 1;
    if (is_pointwise(window)) {
        arguments->a = tsm_factor_of(arguments->count / features, window->channels, 1,
                                     heavy->step->operands[0].offset | window->depth);
        window->taps = 0;
        product.kind = NULL;
    } else {
        separate_phases(heavy, &product);
    }
    tsm_launch_product(heavy, &product);
}

void tsm_set_up_filter_gradient(tsm_heavy *heavy) {
    enum { SHORTEST_DIRECT_SPLIT = 32 };
    tsm_value dy = heavy->node->operands[1];
    tsm_device_product product = product_of(heavy, dy, "#define IS_FILTER_GRADIENT\n");
    tsm_product_arguments *arguments = &product.arguments;
    tsm_device_window *window = &arguments->window;
    int64_t width = window->group_features.value, features = window->features.value;
    product.b = tsm_heavy_operand(heavy, 1);
    product.matrices = arguments->parts = heavy->node->extent;
    arguments->images = tsm_extent(dy, 0);
    arguments->terms = dy->count / features;
    arguments->b = tsm_factor_of(width, 1, features, heavy->step->operands[1].offset | width);
    arguments->row_stride = 1;
    arguments->column_stride = window->taps * window->depth;
    if (width >= NARROWEST_TILE) pad_taps(window);
    arguments->a.extent = window->taps * window->tap_terms.value;
    if (width >= NARROWEST_TILE) {
        tile_groups(heavy, &product, width, width * arguments->column_stride);
        tsm_launch_product(heavy, &product);
        return;
    }
    arguments->column_tiles = tsm_divisor_of(1);
    arguments->row_tiles = tsm_divisor_of(arguments->a.extent);
    int64_t wanted =
        tsm_min(4 * TSM_ENOUGH_GROUPS / tsm_groups_for(arguments->count), TSM_ENOUGH_GROUPS);
    int64_t items = arguments->count * tsm_split_terms(arguments, wanted, SHORTEST_DIRECT_SPLIT);
    tsm_launch_splits(
        heavy, &product,
        (tsm_heavy_launch){"filters", "correlate_directly", .groups = tsm_groups_for(items)});
}

/* ---- Pooling ---- */

void tsm_set_up_pool(tsm_heavy *heavy) {
    tsm_value node = heavy->node;
    tsm_pool_arguments pool = {node->count, node->combine == TSM_OP_MAXIMUM,
                               window_of(heavy, node->window, node->operands[0], node, 1)};
    tsm_heavy_launch launch = {"pool", "pool", node->dtype, .groups = tsm_groups_for(pool.count),
                               .place_count = 2};
    launch.places[0] = tsm_heavy_operand(heavy, 0);
    launch.places[1] = tsm_heavy_result(heavy, 0);
    tsm_launch_heavy(heavy, &launch, &pool, sizeof pool);
}

void tsm_set_up_unpool(tsm_heavy *heavy) {
    tsm_value node = heavy->node, dy = node->operands[1];
    tsm_window turned = *node->window;
    for (int i = 0; i < tsm_rank(node) - 2; i++) {
        tsm_window_axis *axis = &turned.axes[i];
        axis->input_dilation = axis->stride;
        axis->stride = 1;
        axis->before = (axis->size - 1) * axis->dilation - axis->before;
    }
    /* Both windows count towards the reach before either launch, so they agree on the index type.
     */
    tsm_pool_arguments forward = {dy->count, .window = window_of(heavy, node->window, node, dy, 1)};
    tsm_pool_arguments backward = {node->count, .window = window_of(heavy, &turned, dy, node, 1)};
    tsm_gpu_place winners = tsm_heavy_scratch(heavy, dy->count, TSM_INT64);
    tsm_heavy_launch launch = {"pool",           "find_winners",
                               node->dtype,      .groups = tsm_groups_for(dy->count),
                               .place_count = 2, .places = {tsm_heavy_operand(heavy, 0), winners}};
    tsm_launch_heavy(heavy, &launch, &forward, sizeof forward);
    launch = (tsm_heavy_launch){"pool",           "unpool",
                                node->dtype,      .groups = tsm_groups_for(node->count),
                                .place_count = 3, .places = {winners}};
    launch.places[1] = tsm_heavy_operand(heavy, 1);
    launch.places[2] = tsm_heavy_result(heavy, 0);
    tsm_launch_heavy(heavy, &launch, &backward, sizeof backward);
}
