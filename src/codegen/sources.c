#include "codegen/sources.h"

#include <string.h>

#include "base/inflate.h"

/* Its number, or -1. */
static int find_source(const char *path, size_t length) {
    for (int i = 0; i < tsm_source_count; i++) {
        const char *candidate = tsm_sources[i].path;
        if (strncmp(candidate, path, length) == 0 && !candidate[length]) return i;
    }
    return -1;
}

int tsm_find_source(const char *path) { return find_source(path, strlen(path)); }

static int included_by(const char *line) {
    static const char directive[] = "#include \"";
    if (strncmp(line, directive, sizeof directive - 1) != 0) return -1;
    const char *path = line + sizeof directive - 1;
    return find_source(path, strcspn(path, "\""));
}

/* The caller frees it. NULL after failing `text`. */
static char *unpack(tsm_text *text, int source) {
    const tsm_source *file = &tsm_sources[source];
    char *contents = tsm_allocate_zeroed(&text->allocator, file->length + 1);
    if (contents) tsm_inflate(contents, file->deflated);
    text->failed |= !contents;
    return contents;
}

void tsm_append_source_file(tsm_text *text, int source) {
    char *contents = unpack(text, source);
    if (contents) tsm_text_append(text, contents, tsm_sources[source].length);
    tsm_free(contents);
}

/* It recurses at most once for each embedded file. */
void tsm_append_source_once(tsm_text *text, int source, bool *is_appended) {
    if (is_appended[source]) return;
    is_appended[source] = true;
    char *contents = unpack(text, source);
    for (const char *line = contents, *end; line && *line; line = end) {
        end = line + strcspn(line, "\n");
        end += *end == '\n';
        int included = included_by(line);
        if (included < 0) {
            tsm_text_append(text, line, (size_t)(end - line));
        } else {
            tsm_append_source_once(text, included, is_appended);
        }
    }
    tsm_free(contents);
}

void tsm_append_source(tsm_text *text, const char *path) {
    bool *is_appended = tsm_allocate_zeroed(&text->allocator, (size_t)tsm_source_count);
    if (is_appended) {
        tsm_append_source_once(text, tsm_find_source(path), is_appended);
    } else {
        text->failed = true;
    }
    tsm_free(is_appended);
}
