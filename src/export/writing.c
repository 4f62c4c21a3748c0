/* The pieces that generated source is put together from. Each is made at the end of the exporter's
 * text and then moved off it, so one may be asked for while a line is being written. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "export/export.h"

void tsm_abandon_export(tsm_exporter *exporter, tsm_status status) {
    exporter->status = status;
    longjmp(*exporter->arena.escape, 1);
}

const char *tsm_take_text(tsm_exporter *exporter, size_t start) {
    tsm_text *text = &exporter->text;
    if (text->failed) tsm_abandon_export(exporter, tsm_out_of_memory(exporter->error));
    if (text->length == start) return "";
    const char *taken =
        tsm_arena_string(&exporter->arena, text->data + start, text->length - start);
    text->length = start;
    return taken;
}

const char *tsm_format(tsm_exporter *exporter, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t bytes = (size_t)tsm_max(vsnprintf(NULL, 0, format, arguments), 0) + 1;
    va_end(arguments);
    char *result = TSM_NEW(&exporter->arena, char, bytes);
    va_start(arguments, format);
    vsnprintf(result, bytes, format, arguments);
    va_end(arguments);
    return result;
}

/* toupper() would follow the locale. */
const char *tsm_upper_case(tsm_exporter *exporter, const char *name) {
    size_t start = exporter->text.length;
    for (const char *c = name; *c; c++) {
        TSM_WRITE(exporter, "%c", *c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
    }
    return tsm_take_text(exporter, start);
}

/* C has no empty initialiser, so no numbers are written as one zero. */
const char *tsm_list_numbers(tsm_exporter *exporter, const int64_t *numbers, int count) {
    size_t start = exporter->text.length;
    TSM_WRITE(exporter, "{%" PRId64, count ? numbers[0] : 0);
    for (int i = 1; i < count; i++) TSM_WRITE(exporter, ", %" PRId64, numbers[i]);
    TSM_WRITE(exporter, "}");
    return tsm_take_text(exporter, start);
}

void tsm_write_item(tsm_exporter *exporter, int indent, const char *item) {
    const tsm_text *text = &exporter->text;
    size_t column = 0;
    while (column < text->length && text->data[text->length - 1 - column] != '\n') column++;
    if (column + 1 + strlen(item) > TSM_EXPORT_COLUMNS)
        TSM_WRITE(exporter, "\n%*s", indent - 1, "");
    TSM_WRITE(exporter, " %s", item);
}

/* Without a bare `*` there is no end of a comment, and without a bare `?` no trigraph. An octal
 * escape ends after three digits, where a hexadecimal one would swallow what follows. */
const char *tsm_quote(tsm_exporter *exporter, const char *string) {
    size_t start = exporter->text.length;
    TSM_WRITE(exporter, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        if (*c < ' ' || *c > '~' || *c == '*' || *c == '?') {
            TSM_WRITE(exporter, "\\%03o", *c);
        } else {
            TSM_WRITE(exporter, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
        }
    }
    TSM_WRITE(exporter, "\"");
    return tsm_take_text(exporter, start);
}

const char *tsm_quote_origin(tsm_exporter *exporter, const tsm_origin *origin) {
    if (!origin) return "\"the graph\"";
    return tsm_quote(exporter,
                     tsm_format(exporter, "%s node \"%s\"", origin->operator_name, origin->name));
}
