/* The inside of the exporter, which writes a plan as a folder of standalone C.
 *
 *   export.c     the entry: options, lowering and planning
 *   shapes.c     fixes the inputs' shapes
 *   target.c     the instruction sets
 *   writing.c    strings, numbers and lists as C
 *   steps.c      the plan's steps as C functions; loops.c and problems.c write two kinds of them
 *   weights.c    gathers the constants into one file
 *   sources.c    the other files: those from templates/, and the kernels' source
 *   ports.c      describes the inputs and the outputs in them
 *   folder.c     puts the files on the disk
 *
 * Everything is made in memory before the disk is touched. While it is, any failure escapes through
 * the exporter's arena. A name from the model reaches the files only through tsm_quote(). */
#ifndef TSM_EXPORT_EXPORT_H
#define TSM_EXPORT_EXPORT_H

#include "session/session.h"

/* Near the start of every file, so that a later export knows what it may replace. */
#define TSM_EXPORT_MARK "Written by tensmith export"

#define TSM_EXPORT_COLUMNS 100 /* Where lists in the generated source are wrapped. */

typedef struct {
    const char *name;
    const char *x86_flags;
    const char *condition; /* For the preprocessor: the compiler's own target is this one. */
    int vector_bytes, registers;
    tsm_isa isa;                    /* The library's that gives the same bits, if it has one. */
    const tsm_heavy_kernels *heavy; /* Plans and packs as the target does, on any CPU. */
} tsm_export_target;

typedef struct {
    const void *data;
    size_t bytes;
} tsm_export_part;

/* One with no parts is not in this export, and goes if an earlier one wrote it. */
typedef struct {
    const char *name;
    TSM_LIST(tsm_export_part) parts;
} tsm_export_file;

typedef TSM_LIST(tsm_export_file) tsm_export_files;

typedef struct {
    tsm_export_file file;
    tsm_table by_request, by_contents;
    int64_t bytes;
    uint64_t hash;
    char heading[TSM_ALIGNMENT]; /* Its first bytes, which tell it from another export's. */
} tsm_export_weights;

typedef struct {
    tsm_arena arena;
    tsm_status status;
    tsm_error *error;

    tsm_session *session;
    const tsm_graph *graph;
    const char *prefix, *macro_prefix;
    const tsm_export_target *target;
    tsm_cpu cpu; /* The target's, with one thread and no routines. */
    bool embeds_weights;

    tsm_text text; /* What is being written. */
    tsm_export_files files;
    tsm_export_weights weights;

    /* What the steps have been found to need. */
    int step_count, plan_count;
    int64_t packed_bytes, scratch_bytes, loop_scratch_bytes;
    uint32_t dtypes;                       /* Of the heavy kernels: a bit for each. */
    TSM_LIST(const char *) kernel_sources; /* Below src/. They may repeat. */
    tsm_table loops;                       /* Each loop function's name, by its form. */
} tsm_exporter;

/* ---- shapes.c ---- */

/* Adds the session's inputs to `graph`, in order, with the shapes that `options` settle. */
tsm_binding *tsm_fix_inputs(tsm_graph *graph, const tsm_ports *inputs,
                            const tsm_export_options *options);

/* ---- target.c ---- */

/* Sets the exporter's target and cpu. NULL names this machine. */
tsm_status tsm_choose_target(tsm_exporter *exporter, const char *name);

/* ---- writing.c ---- */

/* `status` is not TSM_OK, and the exporter's error explains it. */
_Noreturn void tsm_abandon_export(tsm_exporter *exporter, tsm_status status);

#define TSM_WRITE(exporter, ...) tsm_text_print(&(exporter)->text, __VA_ARGS__)

/* Moves the text from `start` on into the arena. */
const char *tsm_take_text(tsm_exporter *exporter, size_t start);

/* All of these give strings in the arena. */
const char *tsm_format(tsm_exporter *exporter, const char *format, ...) TSM_PRINTF(2, 3);
const char *tsm_upper_case(tsm_exporter *exporter, const char *name);
const char *tsm_list_numbers(tsm_exporter *exporter, const int64_t *numbers, int count);

/* Writes a space and `item`, on a new line with `indent` spaces if this one has no room. */
void tsm_write_item(tsm_exporter *exporter, int indent, const char *item);

/* A C string literal of printable ASCII, which is also safe inside a comment. */
const char *tsm_quote(tsm_exporter *exporter, const char *string);

/* Such a literal that names the node: "Gather node \"embed\"". `origin` may be NULL. */
const char *tsm_quote_origin(tsm_exporter *exporter, const tsm_origin *origin);

/* ---- weights.c ---- */

void tsm_start_weights(tsm_exporter *exporter);

/* Where the constant is in the weights, in bytes. */
int64_t tsm_place_constant(tsm_exporter *exporter, tsm_constant_request request);

/* Sets the heading, and adds the file. */
void tsm_finish_weights(tsm_exporter *exporter);

/* ---- steps.c, loops.c and problems.c ---- */

/* Writes the function plan_N(), after all that it calls, and gives N. */
int tsm_write_plan(tsm_exporter *exporter, const tsm_plan *plan);

/* A C expression for the address of the access's first element, given a frame `f`. */
const char *tsm_address_of(tsm_exporter *exporter, const tsm_access *access);

/* The name of the function that runs the step's nest, which is written unless it has been. */
const char *tsm_write_loop(tsm_exporter *exporter, const tsm_step *step);

/* Writes block_N(), which calls `loop`, for step N. After a kernel, also consume_N(). */
void tsm_write_block(tsm_exporter *exporter, const tsm_step *step, const char *loop, int number);

/* Each of these writes the statements of step `number`. */
void tsm_write_nest(tsm_exporter *exporter, const tsm_nest *nest, int number);
void tsm_write_kernel(tsm_exporter *exporter, const tsm_step *step, int number);

/* ---- ports.c ---- */

/* The header's macros and types for the inputs and the outputs, and the source's lists of them. */
const char *tsm_declare_ports(tsm_exporter *exporter);
const char *tsm_define_ports(tsm_exporter *exporter);

/* ---- sources.c ---- */

/* Adds every file but the weights. `steps` is what tsm_write_plan() wrote for `plan`. */
void tsm_add_sources(tsm_exporter *exporter, const tsm_plan *plan, const char *steps);

/* ---- folder.c ---- */

/* Makes `folder` if need be. No file is replaced until all are complete, and then only those that
 * bear the mark. `arena` does not escape. */
tsm_status tsm_write_folder(const char *folder, const tsm_export_files *files, tsm_arena *arena,
                            tsm_error *error);

#endif
