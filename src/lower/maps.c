/* The operators of ai.onnx.ml that take or give maps. A map is a tensor of keys and one of values.
 */
#include "lower/arguments.h"
#include "lower/container.h"
#include "lower/families.h"
#include "lower/lookup.h"
#include "lower/selection.h"
#include "lower/strings.h"

typedef struct {
    tsm_value keys, values;
} map;

static map map_input(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_input(graph, node, 0);
    if (tsm_kind_of(x) == TSM_MAP)
        return (map){tsm_as_container(x)->parts[0], tsm_as_container(x)->parts[1]};
    TSM_INVALID(graph, "X is %s, but must be a map", tsm_describe_value(x).text);
    return (map){TSM_POISON, TSM_POISON};
}

/* The one of two attributes that lists any keys. */
static tsm_value listed_keys(tsm_graph *graph, const tsm_onnx_node *node, const char *integers_name,
                             const char *strings_name) {
    bool has_integers = tsm_onnx_integers(node, integers_name).count > 0;
    if (has_integers == (tsm_onnx_string_at(node, strings_name, 0) != NULL)) {
        return TSM_INVALID(graph, "it needs either %s or %s", integers_name, strings_name);
    }
    return tsm_weight(graph, tsm_onnx_tensor(node, has_integers ? integers_name : strings_name));
}

/* The value of each wanted key, or `fallback`. */
static tsm_value look_up(tsm_graph *graph, map x, tsm_value wanted, tsm_value fallback) {
    tsm_value found = tsm_find_keys(graph, x.keys, wanted);
    if (tsm_failed(graph)) return TSM_POISON;
    return tsm_gather(graph, tsm_pad(graph, x.values, fallback, (int64_t[]){0}, (int64_t[]){1}),
                      found, 0);
}

static void set_row(tsm_graph *graph, tsm_onnx_node *node, tsm_value row) {
    tsm_onnx_set_output(graph, node, 0, tsm_reshape(graph, row, TSM_SHAPE(1, row->count)));
}

static void lower_zip_map(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_FLOAT);
    tsm_value keys = listed_keys(graph, node, "classlabels_int64s", "classlabels_strings");
    tsm_value *parts = TSM_GRAPH_NEW(graph, tsm_value, 2);
    tsm_require_rank(graph, x, "X", 1, 2);
    if (!TSM_REQUIRE(graph, tsm_extent(x, -1) == keys->count,
                     "X is %s, but there are %" PRId64 " labels", tsm_type_of(x).text,
                     keys->count)) {
        return;
    }
    parts[0] = keys;
    parts[1] = tsm_reshape(graph, x, TSM_SHAPE(tsm_extent(x, -2), keys->count));
    tsm_onnx_set_output(graph, node, 0, tsm_contain(graph, TSM_MAP_SEQUENCE, x->dtype, parts, 2));
}

static void lower_dict_vectorizer(tsm_graph *graph, tsm_onnx_node *node) {
    map x = map_input(graph, node);
    tsm_value vocabulary = listed_keys(graph, node, "int64_vocabulary", "string_vocabulary");
    set_row(graph, node, look_up(graph, x, vocabulary, tsm_scalar(graph, x.values->dtype, 0)));
}

static tsm_value convert(tsm_graph *graph, tsm_value x, tsm_dtype dtype) {
    if (x->dtype == dtype) return x;
    if (dtype == TSM_STRING) return tsm_print_numbers(graph, x);
    return tsm_cast(graph, x->dtype == TSM_STRING ? tsm_parse_numbers(graph, x, dtype) : x, dtype);
}

static void lower_cast_map(tsm_graph *graph, tsm_onnx_node *node) {
    static const tsm_dtype dtypes[] = {TSM_FLOAT32, TSM_STRING, TSM_INT64};
    enum { DENSE, SPARSE };
    map x = map_input(graph, node);
    tsm_dtype dtype =
        dtypes[tsm_onnx_choice(graph, node, "cast_to", "TO_FLOAT, TO_STRING, TO_INT64")];
    if (!TSM_REQUIRE(graph, x.keys->dtype == TSM_INT64, "the map's keys must be int64")) return;
    x.values = convert(graph, x.values, dtype);
    if (tsm_onnx_choice(graph, node, "map_form", "DENSE, SPARSE") == DENSE) {
        set_row(graph, node,
                tsm_gather(graph, x.values, tsm_find_distinct(graph, x.keys, true).firsts, 0));
        return;
    }
    tsm_value wanted = tsm_iota(graph, tsm_onnx_bounded(graph, node, "max_map", 1, 1, INT32_MAX));
    tsm_value zero = convert(graph, tsm_scalar(graph, TSM_FLOAT32, 0), dtype);
    set_row(graph, node, look_up(graph, x, wanted, zero));
}

const tsm_operator tsm_maps_operators[] = {
    {"ai.onnx.ml:CastMap", 1, lower_cast_map, 1, 1, 1, "cast_to:s map_form:s max_map:i",
     .takes_containers = true},
    {"ai.onnx.ml:DictVectorizer", 1, lower_dict_vectorizer, 1, 1, 1,
     "int64_vocabulary:I string_vocabulary:S", .takes_containers = true},
    {"ai.onnx.ml:ZipMap", 1, lower_zip_map, 1, 1, 1, "classlabels_int64s:I classlabels_strings:S"},
    {0},
};
