/* Makes an export's text files, from the templates and the kernels' source that the build embeds.
 *
 * In a template, `prefix`, `PREFIX` and each `@blank@` are replaced. The kernels' headers are
 * joined into two files, one for the kernels and one for the loops, so the folder is flat, needs no
 * include path, and shares no file name with that of a model with another prefix. */
#include <inttypes.h>
#include <string.h>

#include "codegen/emit.h"
#include "codegen/sources.h"
#include "export/export.h"

typedef struct {
    const char *token, *text;
} blank;

typedef struct {
    tsm_exporter *exporter;
    TSM_LIST(blank) blanks;
    const char *headers, *objects; /* For the Makefile. */
} writer;

static void define(writer *w, const char *token, const char *text) {
    TSM_APPEND(&w->exporter->arena, &w->blanks, (blank){token, text});
}

static void define_number(writer *w, const char *token, int64_t number) {
    define(w, token, tsm_format(w->exporter, "%" PRId64, number));
}

/* What is filled in is not read again, so a model's names cannot stand for blanks. */
static void fill_in(tsm_exporter *exporter, const char *pattern, const blank *blanks, int count) {
    while (*pattern) {
        int i = 0;
        while (i < count && (*pattern != *blanks[i].token ||
                             strncmp(pattern, blanks[i].token, strlen(blanks[i].token)) != 0)) {
            i++;
        }
        tsm_text_append(&exporter->text, i < count ? blanks[i].text : pattern,
                        i < count ? strlen(blanks[i].text) : 1);
        pattern += i < count ? strlen(blanks[i].token) : 1;
    }
}

static void write_template(writer *w, const char *name) {
    tsm_exporter *exporter = w->exporter;
    int source = tsm_find_source(tsm_format(exporter, "export/templates/%s.in", name));
    size_t start = exporter->text.length;
    tsm_append_source_file(&exporter->text, source);
    fill_in(exporter, tsm_take_text(exporter, start), w->blanks.items, w->blanks.count);
}

/* Adds what has been written as a file; if that is nothing, as one that this export lacks. */
static void end_file(writer *w, const char *name) {
    tsm_exporter *exporter = w->exporter;
    tsm_export_file file = {name};
    const char *text = tsm_take_text(exporter, 0);
    if (*text) TSM_APPEND(&exporter->arena, &file.parts, (tsm_export_part){text, strlen(text)});
    TSM_APPEND(&exporter->arena, &exporter->files, file);
}

/* The same for one of the model's own: the prefix, `stem` and then ".h" or ".c". */
static void end_source(writer *w, const char *stem, char extension) {
    tsm_exporter *exporter = w->exporter;
    const char *name = tsm_format(exporter, "%s%s", exporter->prefix, stem);
    if (exporter->text.length && extension == 'h') {
        w->headers = tsm_format(exporter, "%s %s.h", w->headers, name);
    } else if (exporter->text.length) {
        w->objects = tsm_format(exporter, "%s %s.o", w->objects, name);
    }
    end_file(w, tsm_format(exporter, "%s.%c", name, extension));
}

/* ---- The kernels' source ---- */

/* A flag for each embedded file. The preamble stands in for the one that is set. */
static bool *new_flags(tsm_exporter *exporter) {
    bool *flags = TSM_NEW(&exporter->arena, bool, tsm_source_count);
    flags[tsm_find_source("kernels/target.h")] = true;
    return flags;
}

/* The file and what it includes, but for those that are flagged, which they then all are. */
static const char *expand(tsm_exporter *exporter, int source, bool *flags) {
    size_t start = exporter->text.length;
    tsm_append_source_once(&exporter->text, source, flags);
    return tsm_take_text(exporter, start);
}

static void write_source(tsm_exporter *exporter, int source, bool *is_written) {
    if (is_written[source]) return;
    TSM_WRITE(exporter, "\n");
    const blank public_header = {"#include \"tensmith.h\"\n", ""};
    fill_in(exporter, expand(exporter, source, is_written), &public_header, 1);
}

static bool is_header(int source) { return *(strrchr(tsm_sources[source].path, '.') + 1) == 'h'; }

/* The .c file beside a header, or -1. */
static int definitions_of(tsm_exporter *exporter, int header) {
    const char *path = tsm_sources[header].path;
    return tsm_find_source(tsm_format(exporter, "%.*sc", (int)strlen(path) - 1, path));
}

static const bool *find_needed(tsm_exporter *exporter) {
    bool *is_needed = new_flags(exporter);
    for (int i = 0; i < exporter->kernel_sources.count; i++) {
        expand(exporter, tsm_find_source(exporter->kernel_sources.items[i]), is_needed);
    }
    for (int i = 0; i < tsm_source_count; i++) {
        int source = is_needed[i] && is_header(i) ? definitions_of(exporter, i) : -1;
        if (source < 0 || is_needed[source]) continue;
        expand(exporter, source, is_needed);
        i = -1; /* It may have brought in earlier headers. */
    }
    return is_needed;
}

static void add_kernels(writer *w) {
    static const char folder[] = "kernels/heavy/";
    tsm_exporter *exporter = w->exporter;
    const bool *is_needed = find_needed(exporter);
    bool *is_written = new_flags(exporter);
    if (exporter->kernel_sources.count) write_template(w, "preamble.h");
    for (int i = 0; i < tsm_source_count; i++) {
        if (is_needed[i] && is_header(i)) write_source(exporter, i, is_written);
    }
    end_source(w, "_kernels", 'h');
    for (int i = 0; i < tsm_source_count; i++) {
        const char *path = tsm_sources[i].path;
        if (is_header(i) || strncmp(path, folder, strlen(folder)) != 0) continue;
        if (is_needed[i]) {
            TSM_WRITE(exporter, "/* " TSM_EXPORT_MARK ". */\n#include \"%s_kernels.h\"\n",
                      exporter->prefix);
            write_source(exporter, i, is_written);
        }
        const char *name = path + strlen(folder);
        end_source(w, tsm_format(exporter, "_%.*s", (int)strlen(name) - 2, name), 'c');
    }
}

static void add_loops_header(writer *w) {
    bool *is_written = new_flags(w->exporter);
    write_template(w, "preamble.h");
    write_source(w->exporter, tsm_find_source(TSM_LOOPS_HEADER), is_written);
    write_source(w->exporter, tsm_find_source("kernels/heavy/entries.h"), is_written);
    end_source(w, "_loops", 'h');
}

/* ---- The blanks ---- */

#define AS_DTYPE(id, name, short_name, storage, class) {TSM_##id, "TSM_" #id},

static void define_dtypes(writer *w) {
    static const struct {
        tsm_dtype dtype;
        const char *name;
    } dtypes[] = {TSM_DTYPES(AS_DTYPE)};
    tsm_exporter *exporter = w->exporter;
    const char *enumerators = "", *used = "0";
    for (int i = 0; i < TSM_COUNT_OF(dtypes); i++) {
        const char *name = dtypes[i].name;
        enumerators = tsm_format(exporter, "%s    %s = %d,\n", enumerators, name, dtypes[i].dtype);
        if (exporter->dtypes >> dtypes[i].dtype & 1) {
            used = tsm_format(exporter, "%s | 1 << %s", used, name);
        }
    }
    define(w, "@enumerators@", enumerators);
    define(w, "@dtypes@", used);
}

static void define_target(writer *w) {
    tsm_exporter *exporter = w->exporter;
    const tsm_export_target *target = exporter->target;
    const tsm_machine *machine = &exporter->cpu.machine;
    int64_t facts[] = {machine->threads, machine->level1_bytes, machine->level2_bytes};
    define(w, "@target@", target->name);
    define(w, "@x86_flags@", target->x86_flags);
    define(w, "@loops_flags@", TSM_LOOPS_FLAGS);
    define(w, "@is_native@", exporter->kernel_sources.count ? target->condition : "1");
    define(w, "@machine@", tsm_list_numbers(exporter, facts, TSM_COUNT_OF(facts)));
    define_number(w, "@vector_bytes@", target->vector_bytes);
    define_number(w, "@registers@", target->registers);
}

/* The plan's buffers come first. The arena is never empty, so that it can be an array. */
static void define_arena(writer *w, const tsm_plan *plan) {
    const tsm_exporter *exporter = w->exporter;
    int64_t end = tsm_round_up(plan->arena_bytes, TSM_ALIGNMENT);
    define_number(w, "@packed@", end);
    end += tsm_round_up(exporter->packed_bytes, TSM_ALIGNMENT);
    define_number(w, "@scratch@", end);
    end += tsm_round_up(exporter->scratch_bytes, TSM_ALIGNMENT);
    define_number(w, "@loop_scratch@", end);
    end += tsm_round_up(exporter->loop_scratch_bytes, TSM_ALIGNMENT);
    define_number(w, "@arena_bytes@", tsm_max(end, TSM_ALIGNMENT));
}

static void define_model(writer *w, const char *steps) {
    tsm_exporter *exporter = w->exporter;
    define(w, "prefix", exporter->prefix);
    define(w, "PREFIX", exporter->macro_prefix);
    define(w, "@mark@", TSM_EXPORT_MARK);
    define(w, "@steps@", steps);
    define(w, "@ports@", tsm_declare_ports(exporter));
    define(w, "@tensors@", tsm_define_ports(exporter));
    define(w, "@heading@", tsm_quote(exporter, exporter->weights.heading));
    define_number(w, "@plan@", exporter->plan_count - 1);
    define_number(w, "@max_rank@", TSM_MAX_RANK);
    define_number(w, "@embeds@", exporter->embeds_weights);
    define_number(w, "@weights_bytes@", exporter->weights.bytes);
}

void tsm_add_sources(tsm_exporter *exporter, const tsm_plan *plan, const char *steps) {
    writer *w = &(writer){exporter, .headers = "", .objects = ""};
    define_model(w, steps);
    define_arena(w, plan);
    define_target(w);
    define_dtypes(w);

    write_template(w, "header.h");
    end_source(w, "", 'h');
    write_template(w, "model.c");
    end_source(w, "", 'c');
    if (exporter->embeds_weights) write_template(w, "weights.c");
    end_source(w, "_weights", 'c');
    add_loops_header(w);
    add_kernels(w);
    write_template(w, "run.c");
    end_file(w, "run.c");

    define(w, "@headers@", w->headers);
    define(w, "@objects@", w->objects);
    write_template(w, "Makefile");
    end_file(w, "Makefile");
}
