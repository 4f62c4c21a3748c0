/* Normalisations. A variance is always the mean square of the centred values, never a difference
 * of two means, which cancels when the mean is large. */
#include "lower/families.h"
#include "lower/formulas.h"

typedef struct {
    tsm_value mean, centered, variance;
    tsm_value x; /* What they were measured on, along these axes; NULL if they were given. */
    tsm_axes axes;
} moments;

static moments measure(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    tsm_value mean = tsm_mean(graph, x, axes), centered = tsm_subtract(graph, x, mean);
    return (moments){mean, centered, tsm_mean(graph, tsm_square(graph, centered), axes), x, axes};
}

/* The variants of com.microsoft's fused operators, whose default epsilon is BERT's. */
enum { FUSED = 1, FUSED_UNCENTERED };

static tsm_value deviation(tsm_graph *graph, const tsm_onnx_node *node, tsm_value variance) {
    float epsilon = tsm_onnx_float(node, "epsilon", tsm_onnx_variant(node) ? 1e-12F : 1e-5F);
    return tsm_sqrt(graph, tsm_plus(graph, variance, epsilon));
}

/* The gradients below take two reductions that need not wait for each other, and one more pass.
 * These are the operands of their marks. Those after the first two get no gradient of their own. */
enum { MEASURED = 1, SCALE, CENTERED, DEVIATION };

/* For y = centered * scale / deviation. */
static tsm_value gradient_rescale(tsm_graph *graph, tsm_value y, tsm_value dy, int operand) {
    if (operand > SCALE) return NULL;
    tsm_value centered = y->operands[CENTERED], spread = y->operands[DEVIATION];
    tsm_value aligned = tsm_multiply(graph, dy, centered), scale = y->operands[SCALE];
    if (operand == SCALE) {
        tsm_value each = tsm_divide(graph, tsm_sum(graph, aligned, y->axes), spread);
        tsm_axes samples = tsm_rank(each) > tsm_rank(scale) ? tsm_axis_bit(0) : 0;
        return tsm_reshape(graph, tsm_sum(graph, each, samples), scale->shape);
    }
    tsm_value stretch = tsm_mean(graph, aligned, y->axes);
    stretch = tsm_divide(graph, stretch, tsm_square(graph, spread));
    if (centered != y->operands[MEASURED])
        dy = tsm_subtract(graph, dy, tsm_mean(graph, dy, y->axes));
    dy = tsm_subtract(graph, dy, tsm_multiply(graph, centered, stretch));
    return tsm_multiply(graph, dy, tsm_divide(graph, scale, spread));
}

/* `scale` is constant along the measured axes. Dividing it first saves a division an element. */
static tsm_value rescale(tsm_graph *graph, const tsm_onnx_node *node, moments data,
                         tsm_value scale) {
    tsm_value spread = deviation(graph, node, data.variance);
    tsm_value y = tsm_multiply(graph, data.centered, tsm_divide(graph, scale, spread));
    if (!data.x) return y;
    return TSM_WITH_GRADIENT(graph, gradient_rescale, data.axes, y, data.x, scale, data.centered,
                             spread);
}

static tsm_value standardize(tsm_graph *graph, const tsm_onnx_node *node, moments data) {
    return rescale(graph, node, data, tsm_like(graph, data.centered, 1));
}

/* Input 0 in the type that "stash_type" asks statistics to be in, unless its own is more precise.
 */
static tsm_value stashed_input(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_dtype stash = tsm_onnx_dtype(graph, node, "stash_type", TSM_FLOAT32);
    return stash == TSM_FLOAT64 ? tsm_cast(graph, x, stash) : x;
}

/* A float input, in the type of `x`. */
static tsm_value parameter(tsm_graph *graph, const tsm_onnx_node *node, int index, tsm_value x) {
    return tsm_cast(graph, tsm_onnx_typed_input(graph, node, index, TSM_FLOAT), x->dtype);
}

/* A parameter with a number for each channel of `x`, lined up with that axis. */
static tsm_value channel_parameter(tsm_graph *graph, const tsm_onnx_node *node, int index,
                                   const char *name, tsm_value x) {
    tsm_value values = parameter(graph, node, index, x);
    tsm_shape shape = *TSM_SHAPE(tsm_extent(x, 1));
    /* Old batch normalisations may have a number for each element of a sample instead. */
    if (!tsm_onnx_flag(node, "spatial", true)) {
        for (int axis = 2; axis < tsm_rank(x); axis++) {
            shape.extents[shape.rank++] = tsm_extent(x, axis);
        }
    }
    tsm_require_shape(graph, values, name, &shape);
    return tsm_align(graph, values, 1, tsm_rank(x));
}

static moments measure_about_zero(tsm_graph *graph, tsm_value x, tsm_axes axes) {
    tsm_value variance = tsm_mean(graph, tsm_square(graph, x), axes);
    return (moments){tsm_full(graph, x->dtype, variance->shape, 0), x, variance, x, axes};
}

/* Standardised rows, times input `scale`. */
static tsm_value scale_rows(tsm_graph *graph, const tsm_onnx_node *node, moments row, int scale) {
    tsm_value y = standardize(graph, node, row);
    return tsm_multiply(graph, y, tsm_broadcast(graph, parameter(graph, node, scale, y), y->shape));
}

/* `x` plus input `index`, if there is one. */
static tsm_value shift(tsm_graph *graph, const tsm_onnx_node *node, tsm_value x, int index) {
    if (!tsm_onnx_optional_input(node, index)) return x;
    return tsm_add(graph, x, tsm_broadcast(graph, parameter(graph, node, index, x), x->shape));
}

static void set_stashed(tsm_graph *graph, tsm_onnx_node *node, int index, tsm_value statistic) {
    tsm_dtype stash = tsm_onnx_dtype(graph, node, "stash_type", TSM_FLOAT32);
    tsm_onnx_set_output(graph, node, index, tsm_cast(graph, statistic, stash));
}

static void set_statistics(tsm_graph *graph, tsm_onnx_node *node, moments row) {
    set_stashed(graph, node, 1, row.mean);
    set_stashed(graph, node, 2, tsm_reciprocal(graph, deviation(graph, node, row.variance)));
}

static void lower_layer_normalization(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = stashed_input(graph, node);
    moments row = measure(graph, x, tsm_axes_from(tsm_onnx_axis(graph, node, -1, x), tsm_rank(x)));
    tsm_onnx_set_rounded(graph, node, 0, shift(graph, node, scale_rows(graph, node, row, 1), 2));
    set_statistics(graph, node, row);
}

/* The result has the type of the scale. Only SimplifiedLayerNormalization has the second output. */
static void lower_rms_normalization(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = stashed_input(graph, node);
    tsm_axes axes = tsm_axes_from(tsm_onnx_axis(graph, node, -1, x), tsm_rank(x));
    moments row = measure_about_zero(graph, x, axes);
    tsm_value y = scale_rows(graph, node, row, 1);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, y, tsm_onnx_input(graph, node, 1)->dtype));
    set_stashed(graph, node, 1, tsm_reciprocal(graph, deviation(graph, node, row.variance)));
}

/* Normalises input + skip + bias. The simplified form has no beta, so its bias comes one sooner. */
static void lower_skip_normalization(tsm_graph *graph, tsm_onnx_node *node) {
    enum { SKIP = 1, GAMMA, BETA };
    bool is_centered = tsm_onnx_variant(node) == FUSED;
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    if (!tsm_require_rank(graph, x, "input", 2, 3)) return;
    x = shift(graph, node, shift(graph, node, x, SKIP), BETA + is_centered);
    moments row =
        (is_centered ? measure : measure_about_zero)(graph, x, tsm_axis_bit(tsm_rank(x) - 1));
    tsm_value y = scale_rows(graph, node, row, GAMMA);
    tsm_onnx_set_rounded(graph, node, 0, is_centered ? shift(graph, node, y, BETA) : y);
    set_statistics(graph, node, row);
    tsm_onnx_set_rounded(graph, node, 3, x);
}

/* The rows `ids` of the table that is input `index`. */
static tsm_value embed(tsm_graph *graph, const tsm_onnx_node *node, int index, tsm_value ids) {
    tsm_value table = tsm_onnx_typed_input(graph, node, index, TSM_FLOAT);
    tsm_require_rank(graph, table, "an embedding", 2, 2);
    ids = tsm_wrap_natural_index(graph, ids, tsm_extent(table, 0));
    return tsm_widen(graph, tsm_gather(graph, table, ids, 0));
}

/* BERT's first layer. It also counts the tokens of each row that the mask keeps. */
static void lower_embed_normalization(tsm_graph *graph, tsm_onnx_node *node) {
    enum { SEGMENT_IDS = 1, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };
    tsm_value ids = tsm_onnx_typed_input(graph, node, 0, TSM_INTEGER);
    if (!tsm_require_rank(graph, ids, "input_ids", 2, 2)) return;
    tsm_value x = embed(graph, node, WORDS, ids);
    tsm_value positions = tsm_onnx_optional_input(node, POSITION_IDS);
    if (!positions) positions = tsm_iota(graph, tsm_extent(ids, 1));
    x = tsm_add(graph, x, tsm_broadcast(graph, embed(graph, node, POSITIONS, positions), x->shape));
    tsm_value segments = tsm_onnx_optional_input(node, SEGMENT_IDS);
    if (segments && tsm_require_shape(graph, segments, "segment_ids", ids->shape)) {
        x = tsm_add(graph, x, embed(graph, node, SEGMENTS, segments));
    }
    tsm_value y = scale_rows(graph, node, measure(graph, x, tsm_axis_bit(2)), GAMMA);
    tsm_dtype dtype = tsm_onnx_input(graph, node, WORDS)->dtype;
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, shift(graph, node, y, BETA), dtype));
    tsm_onnx_set_output(graph, node, 2, tsm_cast(graph, x, dtype));

    tsm_value mask = tsm_onnx_optional_input(node, MASK);
    if (!mask) mask = tsm_full(graph, TSM_INT32, ids->shape, 0);
    tsm_require_shape(graph, mask, "mask", ids->shape);
    tsm_value kept = tsm_cast(graph, tsm_is_exactly(graph, mask, 1), TSM_INT32);
    tsm_onnx_set_output(graph, node, 1, tsm_ravel(graph, tsm_sum(graph, kept, tsm_axis_bit(1))));
}

/* Sets the output to centered / deviation * scale + B, where the last two are per channel. */
static void set_rescaled(tsm_graph *graph, tsm_onnx_node *node, moments data) {
    tsm_value scale = channel_parameter(graph, node, 1, "scale", data.centered);
    tsm_value bias = channel_parameter(graph, node, 2, "B", data.centered);
    tsm_onnx_set_rounded(graph, node, 0, tsm_add(graph, rescale(graph, node, data, scale), bias));
}

/* Outputs 1 and 2 are inputs 3 and 4, moved towards the batch's own statistics. */
static void set_running(tsm_graph *graph, tsm_onnx_node *node, int output, tsm_value running,
                        tsm_value current) {
    double momentum = tsm_onnx_float(node, "momentum", 0.9F);
    tsm_value stored = tsm_onnx_input(graph, node, output + 2);
    tsm_value kept = tsm_times(graph, running, momentum);
    tsm_value y = tsm_add(graph, kept, tsm_times(graph, current, 1 - momentum));
    y = tsm_cast(graph, tsm_reshape(graph, y, stored->shape), stored->dtype);
    tsm_onnx_set_output(graph, node, output, y);
}

static void lower_batch_normalization(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_require_rank(graph, x, "X", 1, TSM_MAX_RANK);
    tsm_value mean = channel_parameter(graph, node, 3, "the mean", x);
    tsm_value variance = channel_parameter(graph, node, 4, "the variance", x);
    if (tsm_onnx_flag(node, "training_mode", false)) {
        moments batch = measure(graph, x, tsm_all_axes(tsm_rank(x)) & ~tsm_axis_bit(1));
        set_rescaled(graph, node, batch);
        set_running(graph, node, 1, mean, batch.mean);
        set_running(graph, node, 2, variance, batch.variance);
        return;
    }
    for (int output = 1; output < tsm_onnx_output_count(node); output++) {
        if (!tsm_onnx_has_output(node, output)) continue;
        tsm_fail(graph, TSM_UNSUPPORTED,
                 "statistics are outputs only with training_mode = 1, in opset 14 or later");
    }
    set_rescaled(graph, node, (moments){mean, tsm_subtract(graph, x, mean), variance});
}

static void lower_instance_normalization(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_require_rank(graph, x, "input", 2, TSM_MAX_RANK);
    set_rescaled(graph, node, measure(graph, x, tsm_axes_from(2, tsm_rank(x))));
}

/* Before opset 21 the scale and the bias have a number for each group, not for each channel. */
static void lower_group_normalization(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = stashed_input(graph, node);
    int64_t groups = tsm_onnx_bounded(graph, node, "num_groups", 1, 1, INT32_MAX);
    if (!tsm_require_rank(graph, x, "X", 2, TSM_MAX_RANK) ||
        !TSM_REQUIRE(graph, tsm_extent(x, 1) % groups == 0,
                     "the channels must be a multiple of num_groups, %" PRId64, groups)) {
        return;
    }
    int64_t size = tsm_shape_product(x->shape, 1, tsm_rank(x)) / groups;
    tsm_value grouped = tsm_reshape(graph, x, TSM_SHAPE(tsm_extent(x, 0), groups, size));
    moments group = measure(graph, grouped, tsm_axis_bit(2));
    tsm_value y = standardize(graph, node, group);
    if (tsm_onnx_opset(node) >= 21) y = tsm_reshape(graph, y, x->shape);
    y = tsm_multiply(graph, y, channel_parameter(graph, node, 1, "scale", y));
    y = tsm_add(graph, y, channel_parameter(graph, node, 2, "bias", y));
    tsm_onnx_set_rounded(graph, node, 0, tsm_reshape(graph, y, x->shape));
}

static void lower_mean_variance_normalization(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_integers listed = tsm_onnx_integers(node, "axes");
    static const int64_t all_but_channels[] = {0, 2, 3};
    if (!listed.present) listed = (tsm_integers){all_but_channels, 3, true};
    tsm_axes axes = tsm_resolve_axes(graph, "axes", listed, tsm_rank(x), 0).set;
    moments all = measure(graph, x, axes ? axes : tsm_all_axes(tsm_rank(x)));
    float epsilon = tsm_onnx_float(node, "epsilon", 1e-9F);
    tsm_value divisor = tsm_plus(graph, tsm_root(graph, all.variance, 2), epsilon);
    tsm_onnx_set_rounded(graph, node, 0, tsm_divide(graph, all.centered, divisor));
}

static void lower_lp_normalization(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    tsm_axes axes = tsm_axis_bit(tsm_onnx_axis(graph, node, -1, x));
    tsm_value norm = tsm_norm(graph, x, axes, (double)tsm_onnx_bounded(graph, node, "p", 2, 1, 2));
    tsm_value y = tsm_divide(graph, x, norm);
    tsm_onnx_set_rounded(graph, node, 0,
                         tsm_fill_where(graph, tsm_is_exactly(graph, norm, 0), y, 0));
}

/* The sum over neighbouring channels is a pool, in which the channels are the spatial axis. */
static void lower_lrn(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_float_input(graph, node, 0);
    if (!tsm_require_rank(graph, x, "X", 2, TSM_MAX_RANK)) return;
    int64_t size = tsm_onnx_bounded(graph, node, "size", 1, 1, INT16_MAX);
    tsm_window window = {{{size, 1, 1, 1, (size - 1) / 2, size / 2}}, 1};
    int64_t area = tsm_shape_product(x->shape, 2, tsm_rank(x));
    tsm_value rows = tsm_reshape(graph, x, TSM_SHAPE(tsm_extent(x, 0), tsm_extent(x, 1), area));
    tsm_value energy = tsm_pool(graph, TSM_OP_ADD, tsm_square(graph, rows), &window);
    energy = tsm_reshape(graph, energy, x->shape);
    energy = tsm_times(graph, energy, tsm_onnx_float(node, "alpha", 1e-4F) / (double)size);
    energy = tsm_plus(graph, energy, tsm_onnx_float(node, "bias", 1));
    tsm_value divisor = tsm_raise(graph, energy, tsm_onnx_float(node, "beta", 0.75F));
    tsm_onnx_set_rounded(graph, node, 0, tsm_divide(graph, x, divisor));
}

#define BATCH "epsilon:f momentum:f"
#define LAYER "axis:i epsilon:f stash_type:i"

const tsm_operator tsm_normalization_operators[] = {
    {"BatchNormalization", 6, lower_batch_normalization, 5, 5, 5, BATCH " is_test:i spatial:i"},
    {"BatchNormalization", 7, lower_batch_normalization, 5, 5, 5, BATCH " spatial:i"},
    {"BatchNormalization", 9, lower_batch_normalization, 5, 5, 5, BATCH},
    {"BatchNormalization", 14, lower_batch_normalization, 5, 5, 3, BATCH " training_mode:i"},
    {"GroupNormalization", 18, lower_group_normalization, 3, 3, 1, "epsilon:f num_groups:i!"},
    {"GroupNormalization", 21, lower_group_normalization, 3, 3, 1,
     "epsilon:f num_groups:i! stash_type:i"},
    {"InstanceNormalization", 6, lower_instance_normalization, 3, 3, 1, "epsilon:f"},
    {"LRN", 1, lower_lrn, 1, 1, 1, "alpha:f beta:f bias:f size:i!"},
    /* ONNX Runtime wrote this into the default domain long before opset 17 adopted it. */
    {"LayerNormalization", 1, lower_layer_normalization, 2, 3, 3, LAYER},
    {"LpNormalization", 1, lower_lp_normalization, 1, 1, 1, "axis:i p:i"},
    {"MeanVarianceNormalization", 9, lower_mean_variance_normalization, 1, 1, 1, "axes:I"},
    {"MeanVarianceNormalization", 29, lower_mean_variance_normalization, 1, 1, 1,
     "axes:I epsilon:f"},
    {"RMSNormalization", 23, lower_rms_normalization, 2, 2, 1, LAYER},
    {"SimplifiedLayerNormalization", 1, lower_rms_normalization, 2, 2, 2, LAYER},
    {"com.microsoft:EmbedLayerNormalization", 1, lower_embed_normalization, 1, 9, 3,
     "epsilon:f mask_index_type:i", FUSED},
    {"com.microsoft:SimplifiedLayerNormalization", 1, lower_rms_normalization, 2, 2, 2, LAYER},
    {"com.microsoft:SkipLayerNormalization", 1, lower_skip_normalization, 3, 5, 4, "epsilon:f",
     FUSED},
    {"com.microsoft:SkipSimplifiedLayerNormalization", 1, lower_skip_normalization, 3, 4, 4,
     "epsilon:f", FUSED_UNCENTERED},
    {0},
};
