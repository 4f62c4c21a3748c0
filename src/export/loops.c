/* Writes what surrounds a fused loop: where each block's memory is, and how a nest is cut into
 * blocks. On one thread a block is as large as the nest's kind allows. */
#include <inttypes.h>

#include "codegen/emit.h"
#include "export/export.h"

const char *tsm_write_loop(tsm_exporter *exporter, const tsm_step *step) {
    const tsm_loop_form *form =
        tsm_describe_loop(&exporter->arena, step->nest, step->kernel != NULL);
    exporter->loop_scratch_bytes =
        tsm_max(exporter->loop_scratch_bytes, tsm_loop_scratch_bytes(form, step->nest));
    tsm_table_entry *entry =
        tsm_table_insert(&exporter->loops, &exporter->arena, form, tsm_loop_form_bytes(form));
    if (!entry->value) {
        entry->value = (void *)tsm_format(exporter, "loop_%zu", exporter->loops.count - 1);
        TSM_WRITE(exporter, "\nSHARED ");
        tsm_emit_loop(&exporter->text, entry->value, form);
    }
    return entry->value;
}

static void write_term(tsm_exporter *exporter, const char *index, int64_t stride) {
    if (stride) TSM_WRITE(exporter, " + %s * %" PRId64, index, stride);
}

/* The block's position along one of the axes before the rows. */
static const char *outer_index(tsm_exporter *exporter, const tsm_nest *nest, int axis) {
    int64_t inside = 1;
    for (int later = axis + 1; later < nest->rank - 2; later++) inside *= nest->extents[later];
    const char *index = inside > 1 ? tsm_format(exporter, "outer / %" PRId64, inside) : "outer";
    return axis ? tsm_format(exporter, "%s %% %" PRId64, index, nest->extents[axis]) : index;
}

static void write_cursor(tsm_exporter *exporter, const tsm_nest *nest, int number) {
    const tsm_access *access = &nest->accesses.items[number];
    int64_t unit = access->buffer ? (int64_t)tsm_dtype_size(access->dtype) : 1;
    int64_t row_stride = access->strides[nest->rank - 2] * unit;
    int64_t column_stride = access->strides[nest->rank - 1] * unit;
    const char *base = tsm_address_of(exporter, &(tsm_access){access->buffer});
    TSM_WRITE(exporter, "        {%s, %" PRId64, base, access->offset * unit);
    for (int axis = 0; axis < nest->rank - 2; axis++) {
        write_term(exporter, outer_index(exporter, nest, axis), access->strides[axis] * unit);
    }
    write_term(exporter, "at.row", row_stride);
    write_term(exporter, "at.column", column_stride);
    if (number == 0 && nest->chunk_stride) {
        const char *start = nest->kind == TSM_NEST_ROWS ? "at.column" : "at.row";
        write_term(exporter, tsm_format(exporter, "%s / %" PRId64, start, nest->chunk),
                   nest->chunk_stride * unit);
    }
    TSM_WRITE(exporter, ", %" PRId64 ", %" PRId64 "},\n", row_stride, column_stride);
}

/* Most are zero. The first is written whatever it is, since C has no empty initialiser. */
static void write_bounds(tsm_exporter *exporter, const int64_t *bounds, int count) {
    TSM_WRITE(exporter, "    static const int64_t bounds[%d] = {", count);
    for (int i = 0; i < count; i++) {
        if (i && !bounds[i]) continue;
        tsm_write_item(exporter, 8, tsm_format(exporter, "[%d] = %" PRId64 ",", i, bounds[i]));
    }
    TSM_WRITE(exporter, " };\n");
}

static void write_checks(tsm_exporter *exporter, const tsm_nest *nest) {
    for (int i = 0; i < nest->instructions.count; i++) {
        const tsm_instruction *instruction = &nest->instructions.items[i];
        if (!tsm_checks_index(instruction)) continue;
        TSM_WRITE(
            exporter,
            "    if (block.has_bad_index && block.bad_instruction == %d && !f->fault->node) {\n"
            "        *f->fault = (%s_fault){%s, block.bad_index, %" PRId64 "};\n"
            "    }\n",
            i, exporter->prefix, tsm_quote_origin(exporter, instruction->origin),
            instruction->extent);
    }
}

void tsm_write_block(tsm_exporter *exporter, const tsm_step *step, const char *loop, int number) {
    const tsm_nest *nest = step->nest;
    const int64_t *bounds = tsm_loop_bounds(&exporter->arena, nest);
    TSM_WRITE(exporter,
              "static void block_%d(frame *f, MAYBE_UNUSED int64_t outer, tsm_result_block at) {\n",
              number);
    if (bounds) write_bounds(exporter, bounds, 2 * nest->instructions.count);
    TSM_WRITE(exporter, "    const tsm_cursor cursors[] = {\n");
    for (int i = 0; i < nest->accesses.count; i++) write_cursor(exporter, nest, i);
    TSM_WRITE(exporter,
              "    };\n"
              "    tsm_loop_block block = {cursors, %s, at.rows, at.columns, f->loop_scratch};\n"
              "    %s(&block);\n",
              bounds ? "bounds" : "NULL", loop);
    write_checks(exporter, nest);
    TSM_WRITE(exporter, "}\n\n");
    if (!step->kernel) return;
    TSM_WRITE(exporter,
              "static void consume_%d(void *f, tsm_result_block at) { consume(f, block_%d, %" PRId64
              ", at); }\n\n",
              number, number, tsm_nest_rows(nest));
}

void tsm_write_nest(tsm_exporter *exporter, const tsm_nest *nest, int number) {
    int64_t rows = tsm_nest_rows(nest), columns = tsm_nest_columns(nest);
    TSM_WRITE(exporter,
              "    cover(f, block_%d, %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64
              ");\n",
              number, tsm_nest_outer(nest), rows, columns,
              nest->kind == TSM_NEST_COLUMNS ? nest->chunk : rows,
              nest->kind == TSM_NEST_ROWS ? nest->chunk : columns);
}
