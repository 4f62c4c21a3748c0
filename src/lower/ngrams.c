/* TfIdfVectorizer: each run of n tokens is looked up among the pool's n-grams, and counted. */
#include "lower/arguments.h"
#include "lower/families.h"
#include "lower/lookup.h"

/* Each length and skip adds nodes. */
enum { MOST_LENGTH = 64, MOST_SKIPS = 1024 };

typedef struct {
    tsm_value tokens; /* [rows, length] */
    int64_t width;    /* Of the result. One more column counts what is not in the pool. */
    tsm_value counts; /* [rows * (width + 1)] */
} tally;

/* [rows, places, n]: the n tokens, `step` apart, from each place where they fit. */
static tsm_value runs_of(tsm_graph *graph, tsm_value tokens, int n, int64_t step) {
    int64_t places = tsm_extent(tokens, 1) - (n - 1) * step;
    tsm_value parts[MOST_LENGTH];
    for (int i = 0; i < n; i++) {
        tsm_value part = tsm_slice_axis(graph, tokens, 1, i * step, 1, places);
        parts[i] = tsm_unsqueeze(graph, part, tsm_axis_bit(2));
    }
    return tsm_concat(graph, parts, n, 2);
}

/* `grams` is [count, n], and `columns` says where each is counted. */
static void count_grams(tsm_graph *graph, tally *self, tsm_value grams, tsm_value columns,
                        int64_t skips) {
    int n = (int)tsm_extent(grams, 1);
    int64_t rows = tsm_extent(self->tokens, 0), length = tsm_extent(self->tokens, 1);
    tsm_value spare = tsm_integer(graph, TSM_INT64, self->width);
    columns = tsm_pad(graph, columns, spare, (int64_t[]){0}, (int64_t[]){1});
    tsm_value starts = tsm_unsqueeze(graph, tsm_iota(graph, rows), tsm_axis_bit(1));
    starts = tsm_multiply(graph, starts, tsm_integer(graph, TSM_INT64, self->width + 1));
    for (int64_t step = 1; step <= (n == 1 ? 1 : skips + 1) && (n - 1) * step < length; step++) {
        tsm_value found = tsm_find_rows(graph, grams, runs_of(graph, self->tokens, n, step));
        tsm_value cells = tsm_add(graph, starts, tsm_gather(graph, columns, found, 0));
        cells = tsm_reshape(graph, cells, TSM_SHAPE(cells->count));
        tsm_value ones = tsm_full(graph, TSM_FLOAT32, cells->shape, 1);
        self->counts = tsm_scatter(graph, self->counts, cells, ones, 0, TSM_OP_ADD);
    }
}

/* The pool has its 1-grams, then its 2-grams and so on, and ngram_counts says where each begin. */
static void count_pool(tsm_graph *graph, const tsm_onnx_node *node, tally *self, tsm_value pool) {
    int64_t shortest = tsm_onnx_bounded(graph, node, "min_gram_length", 1, 1, MOST_LENGTH);
    int64_t longest = tsm_onnx_bounded(graph, node, "max_gram_length", 1, shortest, MOST_LENGTH);
    int64_t skips = tsm_onnx_bounded(graph, node, "max_skip_count", 0, 0, MOST_SKIPS);
    tsm_integers starts = tsm_onnx_integers(node, "ngram_counts");
    tsm_value columns = tsm_weight(graph, tsm_onnx_tensor(node, "ngram_indexes"));
    int64_t before = 0;
    for (int n = 1; n <= tsm_min(starts.count, longest); n++) {
        int64_t start = starts.items[n - 1], end = n < starts.count ? starts.items[n] : pool->count;
        if (!TSM_REQUIRE(graph,
                         start >= 0 && start <= end && end <= pool->count &&
                             (end - start) % n == 0 && before + (end - start) / n <= columns->count,
                         "the pool, ngram_counts and ngram_indexes disagree about the %d-grams",
                         n)) {
            return;
        }
        int64_t count = (end - start) / n;
        if (n >= shortest && count) {
            tsm_value grams = tsm_slice_axis(graph, pool, 0, start, 1, end - start);
            grams = tsm_reshape(graph, grams, TSM_SHAPE(count, n));
            count_grams(graph, self, grams, tsm_slice_axis(graph, columns, 0, before, 1, count),
                        skips);
        }
        before += count;
    }
}

static int64_t width_of(tsm_graph *graph, const tsm_onnx_node *node) {
    tsm_integers columns = tsm_onnx_integers(node, "ngram_indexes");
    int64_t last = -1;
    for (int i = 0; i < columns.count; i++) {
        if (!TSM_REQUIRE(graph, columns.items[i] >= 0 && columns.items[i] < INT32_MAX,
                         "ngram_indexes[%d] is %" PRId64 ", which is out of range", i,
                         columns.items[i])) {
            return 0;
        }
        last = tsm_max(last, columns.items[i]);
    }
    return last + 1;
}

/* Weights are listed as the pool's n-grams are, which onnx's own evaluator overlooks. */
static tsm_value weigh(tsm_graph *graph, const tsm_onnx_node *node, tsm_value counts) {
    enum { TF, IDF, TFIDF };
    int mode = tsm_onnx_choice(graph, node, "mode", "TF, IDF, TFIDF");
    if (mode == IDF) counts = tsm_minimum(graph, counts, tsm_scalar(graph, TSM_FLOAT32, 1));
    if (mode == TF || !tsm_onnx_floats(node, "weights").count) return counts;
    tsm_value weights = tsm_weight(graph, tsm_onnx_tensor(node, "weights"));
    tsm_value columns = tsm_weight(graph, tsm_onnx_tensor(node, "ngram_indexes"));
    tsm_value ones = tsm_full(graph, TSM_FLOAT32, TSM_SHAPE(tsm_extent(counts, 1)), 1);
    return tsm_multiply(graph, counts, tsm_scatter(graph, ones, columns, weights, 0, TSM_REPLACE));
}

static void lower_tf_idf_vectorizer(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = tsm_onnx_typed_input(graph, node, 0, TSM_TEXT | TSM_SIGNED);
    const char *name = x->dtype == TSM_STRING ? "pool_strings" : "pool_int64s";
    const tsm_model_tensor *pool = tsm_onnx_tensor(node, name);
    tsm_require_rank(graph, x, "X", 1, 2);
    if (!TSM_REQUIRE(graph, pool, "X is %s, so it needs %s", tsm_type_of(x).text, name)) return;

    int64_t rows = tsm_extent(x, -2);
    tally self = {tsm_cast(graph, x, pool->dtype), width_of(graph, node)};
    self.tokens = tsm_reshape(graph, self.tokens, TSM_SHAPE(rows, tsm_extent(x, -1)));
    tsm_shape padded = {2, {rows, self.width + 1}};
    tsm_value zeros = tsm_full(graph, TSM_FLOAT32, &padded, 0);
    self.counts = tsm_reshape(graph, zeros, TSM_SHAPE(zeros->count));
    count_pool(graph, node, &self, tsm_weight(graph, pool));
    tsm_value counts = tsm_reshape(graph, self.counts, &padded);
    counts = weigh(graph, node, tsm_slice_axis(graph, counts, 1, 0, 1, self.width));
    if (tsm_rank(x) == 1) counts = tsm_squeeze(graph, counts, tsm_axis_bit(0));
    tsm_onnx_set_output(graph, node, 0, counts);
}

const tsm_operator tsm_ngrams_operators[] = {
    {"TfIdfVectorizer", 9, lower_tf_idf_vectorizer, 1, 1, 1,
     "max_gram_length:i! max_skip_count:i! min_gram_length:i! mode:s! ngram_counts:I! "
     "ngram_indexes:I! pool_int64s:I pool_strings:S weights:F"},
    {0},
};
