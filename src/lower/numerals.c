/* Casts between numbers and strings. */
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "graph/host.h"
#include "lower/strings.h"

/* ONNX Runtime prints floats with this many digits, and models compare such strings. */
enum { USUAL_DIGITS = 8, FLOAT64_DIGITS = 17, NUMERAL_BYTES = 32 };

/* The program's locale may have a decimal comma. Nothing between these two may leave the call. */
static locale_t enter_c_locale(void) { return uselocale(newlocale(LC_NUMERIC_MASK, "C", NULL)); }

static void leave_c_locale(locale_t previous) {
    locale_t current = uselocale(previous);
    if (current != previous) freelocale(current);
}

static int print_float(char *text, double value, tsm_dtype dtype) {
    if (isnan(value)) return snprintf(text, NUMERAL_BYTES, "NaN");
    if (isinf(value)) return snprintf(text, NUMERAL_BYTES, "%sINF", value < 0 ? "-" : "");
    locale_t previous = enter_c_locale();
    int length, digits = USUAL_DIGITS;
    do {
        length = snprintf(text, NUMERAL_BYTES, "%.*g", digits, value);
    } while (dtype == TSM_FLOAT64 && ++digits <= FLOAT64_DIGITS && strtod(text, NULL) != value);
    leave_c_locale(previous);
    return length;
}

static int print_number(char *text, const tsm_host_tensor *numbers, int64_t index) {
    tsm_dtype dtype = numbers->dtype;
    if (!tsm_dtype_is(dtype, TSM_BITS)) {
        return print_float(text, tsm_load_float(dtype, numbers->data, index), dtype);
    }
    int64_t value = tsm_load_integer(dtype, numbers->data, index);
    return dtype == TSM_UINT64 ? snprintf(text, NUMERAL_BYTES, "%" PRIu64, (uint64_t)value)
                               : snprintf(text, NUMERAL_BYTES, "%" PRId64, value);
}

static void print_numbers(tsm_host_call *call) {
    for (int64_t i = 0; i < call->operands->count; i++) {
        char text[NUMERAL_BYTES];
        int length = print_number(text, call->operands, i);
        tsm_host_set_string(call, call->results, i, text, (size_t)length);
    }
}

tsm_value tsm_print_numbers(tsm_graph *graph, tsm_value numbers) {
    return tsm_host_single(graph, print_numbers, &numbers, 1, TSM_STRING, numbers->shape);
}

static bool is_all_read(const char *text, const char *end) {
    if (end == text) return false;
    while (*end == ' ') end++;
    return !*end;
}

/* Exact, where going through float64 would not be. */
static bool parse_integer(const char *text, const tsm_host_tensor *numbers, int64_t index) {
    char *end;
    errno = 0;
    ((int64_t *)numbers->data)[index] =
        numbers->dtype == TSM_UINT64 ? (int64_t)strtoull(text, &end, 10) : strtoll(text, &end, 10);
    return !errno && is_all_read(text, end);
}

static bool parse_float(const char *text, const tsm_host_tensor *numbers, int64_t index) {
    char *end;
    locale_t previous = enter_c_locale();
    double value = numbers->dtype == TSM_FLOAT32 ? strtof(text, &end) : strtod(text, &end);
    leave_c_locale(previous);
    tsm_store_float(numbers->dtype, numbers->data, index, value);
    return is_all_read(text, end);
}

static void parse_numbers(tsm_host_call *call) {
    const tsm_host_tensor *numbers = call->results;
    for (int64_t i = 0; i < numbers->count; i++) {
        const char *text = tsm_host_string(call->operands, i);
        if (tsm_dtype_is(numbers->dtype, TSM_INTEGER) && parse_integer(text, numbers, i)) continue;
        if (parse_float(text, numbers, i)) continue;
        tsm_host_fail(call, "element %" PRId64 " is \"%.100s\", which is no number", i, text);
    }
}

tsm_value tsm_parse_numbers(tsm_graph *graph, tsm_value strings, tsm_dtype dtype) {
    if (dtype != TSM_UINT64 && dtype != TSM_FLOAT32) {
        dtype = tsm_dtype_is(dtype, TSM_INTEGER) ? TSM_INT64 : TSM_FLOAT64;
    }
    return tsm_host_single(graph, parse_numbers, &strings, 1, dtype, strings->shape);
}
