/* Operators on strings, each as a rule and the host functions that it calls. */
#include "lower/strings.h"

#include <locale.h>
#include <string.h>
#include <wctype.h>

#include "base/utf8.h"
#include "graph/host.h"
#include "lower/arguments.h"
#include "lower/families.h"
#include "lower/lookup.h"

static tsm_value string_input(tsm_graph *graph, const tsm_onnx_node *node, int index) {
    return tsm_onnx_typed_input(graph, node, index, TSM_TEXT);
}

/* ---- Pairs of strings ---- */

static tsm_value map_pairs(tsm_graph *graph, tsm_host_function *function, tsm_value a, tsm_value b,
                           tsm_dtype dtype) {
    tsm_shape shape = *a->shape;
    TSM_REQUIRE(graph, a->dtype == b->dtype && tsm_join_shapes(&shape, b->shape),
                "%s and %s must both be strings, and broadcast together", tsm_type_of(a).text,
                tsm_type_of(b).text);
    a = tsm_broadcast(graph, a, &shape);
    tsm_value operands[] = {a, tsm_broadcast(graph, b, &shape)};
    return tsm_host_single(graph, function, operands, 2, dtype, &shape);
}

static void compare(tsm_host_call *call) {
    const tsm_host_tensor *a = call->operands, *b = a + 1;
    uint8_t *equal = call->results->data;
    for (int64_t i = 0; i < a->count; i++) {
        equal[i] = strcmp(tsm_host_string(a, i), tsm_host_string(b, i)) == 0;
    }
}

tsm_value tsm_equal_strings(tsm_graph *graph, tsm_value a, tsm_value b) {
    return map_pairs(graph, compare, a, b, TSM_BOOL);
}

static void join(tsm_host_call *call) {
    char **joined = (char **)call->results->data;
    for (int64_t i = 0; i < call->results->count; i++) {
        const char *a = tsm_host_string(&call->operands[0], i);
        const char *b = tsm_host_string(&call->operands[1], i);
        joined[i] = tsm_arena_allocate(call->text, strlen(a) + strlen(b) + 1);
        stpcpy(stpcpy(joined[i], a), b);
    }
}

static void lower_string_concat(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value a = string_input(graph, node, 0), b = string_input(graph, node, 1);
    tsm_onnx_set_output(graph, node, 0, map_pairs(graph, join, a, b, TSM_STRING));
}

/* ---- StringSplit ---- */

#define WHITESPACE " \t\n\v\f\r"

typedef struct {
    const char *rest;      /* NULL after the last piece. */
    const char *delimiter; /* If it is empty, runs of whitespace are, and no piece is empty. */
    int64_t splits_left;   /* Negative for no limit. */
} splitter;

static splitter begin_splitting(const tsm_host_call *call, int64_t index) {
    return (splitter){tsm_host_string(call->operands, index),
                      tsm_host_string(&call->operands[1], 0),
                      *(const int64_t *)call->operands[2].data};
}

static bool next_word(splitter *self, tsm_span *word) {
    const char *start = self->rest + strspn(self->rest, WHITESPACE);
    size_t size = self->splits_left-- ? strcspn(start, WHITESPACE) : strlen(start);
    self->rest = start + size;
    while (size && strchr(WHITESPACE, start[size - 1])) size--;
    *word = (tsm_span){start, size};
    return size > 0;
}

static bool next_piece(splitter *self, tsm_span *piece) {
    if (!self->rest) return false;
    if (!*self->delimiter) return next_word(self, piece);
    const char *end = self->splits_left-- ? strstr(self->rest, self->delimiter) : NULL;
    *piece = (tsm_span){self->rest, end ? (size_t)(end - self->rest) : strlen(self->rest)};
    self->rest = end ? end + strlen(self->delimiter) : NULL;
    return true;
}

static void count_pieces(tsm_host_call *call) {
    int64_t *counts = call->results->data;
    for (int64_t i = 0; i < call->operands->count; i++) {
        splitter self = begin_splitting(call, i);
        for (tsm_span piece; next_piece(&self, &piece);) counts[i]++;
    }
}

static void copy_pieces(tsm_host_call *call) {
    int64_t width = call->results->shape.extents[call->operands->shape.rank];
    for (int64_t i = 0; i < call->operands->count; i++) {
        splitter self = begin_splitting(call, i);
        tsm_span piece;
        for (int64_t j = 0; j < width && next_piece(&self, &piece); j++) {
            tsm_host_set_string(call, call->results, i * width + j, piece.data, piece.size);
        }
    }
}

static void lower_string_split(tsm_graph *graph, tsm_onnx_node *node) {
    tsm_value x = string_input(graph, node, 0);
    const tsm_model_tensor *given = tsm_onnx_tensor(node, "delimiter");
    tsm_value delimiter = given ? tsm_weight(graph, given) : tsm_scalar(graph, TSM_STRING, 0);
    int64_t limit = tsm_max(tsm_onnx_integer(node, "maxsplit", -1), -1);
    tsm_value operands[] = {x, delimiter, tsm_integer(graph, TSM_INT64, limit)};
    tsm_value counts = tsm_host_single(graph, count_pieces, operands, 3, TSM_INT64, x->shape);
    tsm_value most = tsm_reduce(graph, TSM_OP_MAXIMUM, counts, tsm_all_axes(tsm_rank(x)));
    tsm_shape shape = *x->shape;
    tsm_append_extent(graph, &shape, x->count ? tsm_read_integer(graph, most, "the width") : 0);
    tsm_value pieces = tsm_host_single(graph, copy_pieces, operands, 3, TSM_STRING, &shape);
    tsm_onnx_set_output(graph, node, 0, pieces);
    tsm_onnx_set_output(graph, node, 1, counts);
}

/* ---- StringNormalizer ---- */

/* `*unicode` is opened for the first character beyond ASCII. False if the system has none. */
static bool recase(const char *text, char *result, bool to_upper, locale_t *unicode) {
    for (int32_t letter; (letter = tsm_utf8_next(&text));) {
        if (letter < 0) {
            *result++ = text[-1];
            continue;
        }
        if (letter >= 0x80) {
            if (!*unicode) *unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
            if (!*unicode) return false;
            letter = (int32_t)(to_upper ? towupper_l : towlower_l)((wint_t)letter, *unicode);
        } else if (letter >= (to_upper ? 'a' : 'A') && letter <= (to_upper ? 'z' : 'Z')) {
            letter ^= 'a' ^ 'A';
        }
        result = tsm_utf8_write(result, letter);
    }
    *result = '\0';
    return true;
}

static void change_case(tsm_host_call *call) {
    const tsm_host_tensor *x = call->operands;
    char **results = (char **)call->results->data;
    /* No letter's other case is twice as long. Allocating may leave, so it all comes first. */
    for (int64_t i = 0; i < x->count; i++) {
        results[i] = tsm_arena_allocate(call->text, 2 * strlen(tsm_host_string(x, i)) + 1);
    }
    bool to_upper = *(const uint8_t *)call->operands[1].data;
    locale_t unicode = NULL;
    for (int64_t i = 0; i < x->count; i++) {
        if (recase(tsm_host_string(x, i), results[i], to_upper, &unicode)) continue;
        tsm_host_fail(call, "changing the case of text beyond ASCII needs the C.UTF-8 locale");
    }
    if (unicode) freelocale(unicode);
}

static tsm_value in_case(tsm_graph *graph, tsm_value x, bool to_upper) {
    tsm_value operands[] = {x, tsm_integer(graph, TSM_BOOL, to_upper)};
    return tsm_host_single(graph, change_case, operands, 2, TSM_STRING, x->shape);
}

static void keep_flagged(tsm_host_call *call) {
    const uint8_t *flags = call->operands[1].data;
    const char **kept = (const char **)call->results[0].data;
    int64_t *count = call->results[1].data;
    for (int64_t i = 0; i < call->operands->count; i++) {
        if (flags[i]) kept[(*count)++] = tsm_host_string(call->operands, i);
    }
}

/* If no word is left, one empty string is. */
static tsm_value drop_words(tsm_graph *graph, tsm_value x, tsm_value words, bool heeds_case) {
    if (!heeds_case) words = in_case(graph, words, false);
    tsm_value found = tsm_find_keys(graph, words, heeds_case ? x : in_case(graph, x, false));
    tsm_value absent = tsm_integer(graph, TSM_INT64, words->count);
    tsm_value operands[] = {x, tsm_equal(graph, found, absent)};
    tsm_type results[] = {{TSM_STRING, *x->shape}, {TSM_INT64}};
    tsm_value kept = tsm_host(graph, keep_flagged, operands, 2, results, 2);
    tsm_value all = tsm_project(graph, kept, 0);
    int64_t count = tsm_read_integer(graph, tsm_project(graph, kept, 1), "the count");
    return tsm_slice_axis(graph, all, tsm_rank(x) - 1, 0, 1, tsm_max(count, 1));
}

/* Cases are Unicode's simple ones, whichever `locale` the node names. */
static void lower_string_normalizer(tsm_graph *graph, tsm_onnx_node *node) {
    enum { UNCHANGED, LOWER, UPPER };
    tsm_value x = string_input(graph, node, 0);
    int action = tsm_onnx_choice(graph, node, "case_change_action", "NONE, LOWER, UPPER");
    if (!TSM_REQUIRE(graph, tsm_rank(x) == 1 || (tsm_rank(x) == 2 && tsm_extent(x, 0) == 1),
                     "X is %s, but must be [C] or [1, C]", tsm_type_of(x).text)) {
        return;
    }
    const tsm_model_tensor *words = tsm_onnx_tensor(node, "stopwords");
    if (words && x->count) {
        bool heeds_case = tsm_onnx_flag(node, "is_case_sensitive", false);
        x = drop_words(graph, x, tsm_weight(graph, words), heeds_case);
    }
    tsm_onnx_set_output(graph, node, 0,
                        action == UNCHANGED ? x : in_case(graph, x, action == UPPER));
}

const tsm_operator tsm_strings_operators[] = {
    {"StringConcat", 20, lower_string_concat, 2, 2, 1, ""},
    {"StringNormalizer", 10, lower_string_normalizer, 1, 1, 1,
     "case_change_action:s is_case_sensitive:i locale:s stopwords:S"},
    {"StringSplit", 20, lower_string_split, 1, 1, 2, "delimiter:s maxsplit:i"},
    {0},
};
