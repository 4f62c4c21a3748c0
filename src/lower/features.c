/* The operators of ai.onnx.ml that prepare features for a model: scalers, imputers and encoders. */
#include <math.h>

#include "lower/families.h"
#include "lower/lookup.h"
#include "lower/scores.h"

/* ---- Numbers ---- */

/* An attribute that has one value, or one for each feature of `x`. */
static tsm_value per_feature(tsm_graph *graph, const tsm_onnx_node *node, const char *name,
                             tsm_value x) {
    tsm_value given = tsm_onnx_vector(graph, node, name);
    tsm_shape shape = {given && given->count == 1 ? 0 : 1, {tsm_extent(x, -1)}};
    return tsm_onnx_parameters(graph, node, name, x->dtype, &shape);
}

static tsm_value real_input(tsm_graph *graph, const tsm_onnx_node *node) {
    return tsm_as_real(graph, tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER));
}

static void lower_scaler(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = real_input(graph, node);
    if (tsm_onnx_has(node, "offset"))
        x = tsm_subtract(graph, x, per_feature(graph, node, "offset", x));
    if (tsm_onnx_has(node, "scale"))
        x = tsm_multiply(graph, x, per_feature(graph, node, "scale", x));
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, x, TSM_FLOAT32));
}

static void lower_normalizer(tsm_graph *graph, tsm_onnx_node *node) {
    int order = tsm_onnx_choice(graph, node, "norm", "MAX, L1, L2");
    tsm_value x = real_input(graph, node);
    if (!tsm_require_rank(graph, x, "X", 1, 2)) return;
    tsm_axes row = tsm_axis_bit(tsm_rank(x) - 1);
    tsm_value norm = order ? tsm_norm(graph, x, row, order)
                           : tsm_reduce(graph, TSM_OP_MAXIMUM, tsm_abs(graph, x), row);
    norm = tsm_fill_where(graph, tsm_is_exactly(graph, norm, 0), norm, 1);
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, tsm_divide(graph, x, norm), TSM_FLOAT32));
}

static void lower_binarizer(tsm_graph *graph, tsm_onnx_node *node) {
    float threshold = tsm_onnx_float(node, "threshold", 0);
    tsm_onnx_set_rounded(graph, node, 0, tsm_is_above(graph, real_input(graph, node), threshold));
}

static void lower_imputer(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_NUMBER), is_missing;
    bool is_float = tsm_dtype_is(x->dtype, TSM_FLOAT);
    if (is_float) {
        float marker = tsm_onnx_float(node, "replaced_value_float", 0);
        is_missing = isnan(marker) ? tsm_is_nan(graph, x) : tsm_is_exactly(graph, x, marker);
    } else {
        tsm_value marker =
            tsm_integer(graph, TSM_INT64, tsm_onnx_integer(node, "replaced_value_int64", 0));
        is_missing = tsm_equal(graph, tsm_cast(graph, x, TSM_INT64), marker);
    }
    tsm_value fill =
        per_feature(graph, node, is_float ? "imputed_value_floats" : "imputed_value_int64s", x);
    tsm_onnx_set_output(graph, node, 0, tsm_select(graph, is_missing, fill, x));
}

/* ---- Columns ---- */

static void lower_feature_extractor(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    if (!tsm_require_rank(graph, x, "X", 1, TSM_MAX_RANK)) return;
    if (tsm_rank(x) == 1) x = tsm_flatten(graph, x, 0);
    tsm_value indices = tsm_ravel(graph, tsm_onnx_typed_input(graph, node, 1, TSM_INTEGER));
    indices = tsm_wrap_natural_index(graph, indices, tsm_extent(x, -1));
    tsm_onnx_set_output(graph, node, 0, tsm_gather(graph, x, indices, tsm_rank(x) - 1));
}

/* Each input is cropped, or padded with zeros, to the width that is listed for it. */
static void lower_feature_vectorizer(tsm_graph *graph, tsm_onnx_node *node) {
    int count = tsm_onnx_input_count(node);
    tsm_integers widths = tsm_onnx_integers(node, "inputdimensions");
    tsm_value *parts = TSM_GRAPH_NEW(graph, tsm_value, count);
    if (!TSM_REQUIRE(graph, widths.count == count, "inputdimensions must list %d widths", count)) {
        return;
    }
    for (int i = 0; i < count; i++) {
        int64_t width = widths.items[i];
        if (!TSM_REQUIRE(graph, width >= 0, "inputdimensions holds %" PRId64, width)) return;
        tsm_value x =
            tsm_cast(graph, tsm_onnx_typed_input(graph, node, i, TSM_NUMBER), TSM_FLOAT32);
        x = tsm_flatten(graph, x, tsm_rank(x) > 1);
        parts[i] = tsm_pad_axis(graph, x, 0, 1, 0, width - tsm_extent(x, 1));
    }
    tsm_onnx_set_output(graph, node, 0, tsm_concat(graph, parts, count, 1));
}

/* ---- Categories ---- */

/* The first of `names`, which ends in NULL, that the node has. */
static tsm_value first_vector(tsm_graph *graph, const tsm_onnx_node *node,
                              const char *const *names) {
    for (const char *const *name = names; *name; name++) {
        tsm_value found = tsm_onnx_vector(graph, node, *name);
        if (found) return found;
    }
    return TSM_INVALID(graph, "%s is missing or empty, and nothing stands in for it", names[0]);
}

#define FIRST_VECTOR(graph, node, ...) \
    first_vector(graph, node, (const char *[]){__VA_ARGS__, NULL})

/* What stands for an unknown key, as one element of `dtype`. */
static tsm_value default_value(tsm_graph *graph, const tsm_onnx_node *node, tsm_dtype dtype) {
    static const char *const unused[] = {"_Unused"};
    bool is_float = tsm_dtype_is(dtype, TSM_FLOAT);
    const char *name = dtype == TSM_STRING ? "default_string"
                       : is_float          ? "default_float"
                                           : "default_int64";
    if (tsm_onnx_has(node, "default_tensor")) name = "default_tensor";
    if (tsm_onnx_has(node, name))
        return tsm_onnx_parameters(graph, node, name, dtype, TSM_SHAPE(1));
    if (dtype == TSM_STRING) return tsm_literal(graph, dtype, TSM_SHAPE(1), (const void *)unused);
    return tsm_full(graph, dtype, TSM_SHAPE(1), is_float ? -0.0 : -1);
}

static void translate(tsm_graph *graph, tsm_onnx_node *node, tsm_value keys, tsm_value values) {
    TSM_REQUIRE(graph, keys->count == values->count,
                "it has %" PRId64 " keys, but %" PRId64 " values", keys->count, values->count);
    tsm_value positions = tsm_find_keys(graph, keys, tsm_onnx_input(graph, node, 0));
    /* The values are not joined to the default, which for strings would be done on every run. */
    tsm_value found = tsm_gather(graph, values, positions, 0);
    tsm_value fallback =
        tsm_reshape(graph, default_value(graph, node, values->dtype), TSM_SCALAR_SHAPE);
    tsm_value is_known = tsm_is_below(graph, positions, (double)keys->count);
    tsm_onnx_set_output(graph, node, 0, tsm_select(graph, is_known, found, fallback));
}

static void lower_label_encoder(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value keys =
        FIRST_VECTOR(graph, node, "keys_strings", "keys_int64s", "keys_floats", "keys_tensor");
    tsm_value values = FIRST_VECTOR(graph, node, "values_strings", "values_int64s", "values_floats",
                                    "values_tensor");
    translate(graph, node, keys, values);
}

/* CategoryMapper, and the first LabelEncoder, go whichever way their input's type calls for. */
static void lower_category_mapper(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value strings = FIRST_VECTOR(graph, node, "cats_strings", "classes_strings");
    tsm_value numbers = tsm_onnx_has(node, "cats_strings")
                            ? FIRST_VECTOR(graph, node, "cats_int64s")
                            : tsm_iota(graph, strings->count);
    bool from_strings = tsm_onnx_input(graph, node, 0)->dtype == TSM_STRING;
    translate(graph, node, from_strings ? strings : numbers, from_strings ? numbers : strings);
}

static void lower_one_hot_encoder(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    if (x->dtype != TSM_STRING) x = tsm_cast(graph, x, TSM_INT64);
    tsm_value categories = FIRST_VECTOR(graph, node, "cats_int64s", "cats_strings");
    tsm_value positions = tsm_find_keys(graph, categories, x);
    if (!tsm_onnx_flag(node, "zeros", true)) {
        positions = tsm_wrap_index(graph, positions, categories->count);
    }
    positions = tsm_unsqueeze(graph, positions, tsm_axis_bit(tsm_rank(x)));
    tsm_value hot = tsm_equal(graph, positions, tsm_iota(graph, categories->count));
    tsm_onnx_set_output(graph, node, 0, tsm_cast(graph, hot, TSM_FLOAT32));
}

#define CATEGORIES "cats_int64s:I cats_strings:S "
#define DEFAULTS "default_int64:i default_string:s "
#define PAIRS                                                                              \
    DEFAULTS "default_float:f keys_floats:F keys_int64s:I keys_strings:S values_floats:F " \
             "values_int64s:I values_strings:S "

const tsm_operator tsm_features_operators[] = {
    {TSM_ML "ArrayFeatureExtractor", 1, lower_feature_extractor, 2, 2, 1, ""},
    {TSM_ML "Binarizer", 1, lower_binarizer, 1, 1, 1, "threshold:f"},
    {TSM_ML "CategoryMapper", 1, lower_category_mapper, 1, 1, 1, CATEGORIES DEFAULTS},
    {TSM_ML "FeatureVectorizer", 1, lower_feature_vectorizer, 1, TSM_VARIADIC, 1,
     "inputdimensions:I!"},
    {TSM_ML "Imputer", 1, lower_imputer, 1, 1, 1,
     "imputed_value_floats:F imputed_value_int64s:I replaced_value_float:f replaced_value_int64:i"},
    {TSM_ML "LabelEncoder", 1, lower_category_mapper, 1, 1, 1, DEFAULTS "classes_strings:S!"},
    {TSM_ML "LabelEncoder", 2, lower_label_encoder, 1, 1, 1, PAIRS},
    {TSM_ML "LabelEncoder", 4, lower_label_encoder, 1, 1, 1,
     PAIRS "default_tensor:t keys_tensor:t values_tensor:t"},
    {TSM_ML "Normalizer", 1, lower_normalizer, 1, 1, 1, "norm:s"},
    {TSM_ML "OneHotEncoder", 1, lower_one_hot_encoder, 1, 1, 1, CATEGORIES "zeros:i"},
    {TSM_ML "Scaler", 1, lower_scaler, 1, 1, 1, "offset:F scale:F"},
    {0},
};
