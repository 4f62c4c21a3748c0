/* In the generated code, these belong to statement 3:
 *   v3      its value
 *   row3    the array that keeps it for other passes
 *   at3     its cursor; p3 is where that points in this row, and step3 how far a column moves it
 *   tile3   the transposed copy of what it accesses
 * r is the row, and c counts the `count` columns from `left`. */
#include "codegen/emit.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct {
    tsm_text *text;
    const tsm_loop_form *form;
    int depth;
} emitter;

/* A piece of a line. The longest is a call with three operands. */
typedef struct {
    char text[240];
} phrase;

TSM_PRINTF(1, 2) static phrase say(const char *format, ...) {
    phrase said;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(said.text, sizeof said.text, format, arguments);
    va_end(arguments);
    return said;
}

#define LINE(e, ...) tsm_text_print((e)->text, "%*s%s\n", 4 * (e)->depth, "", say(__VA_ARGS__).text)

static void open_loop(emitter *e, const char *head) {
    LINE(e, "%s {", head);
    e->depth++;
}

static void close_loop(emitter *e) {
    e->depth--;
    LINE(e, "}");
}

static const tsm_statement *statement_at(const emitter *e, int index) {
    return &e->form->statements[index];
}

#define AS_SHORT_NAME(id, name, short_name, storage, class) [TSM_##id] = #short_name,

const char *tsm_short_name(tsm_dtype dtype) {
    static const char *const names[TSM_DTYPE_LIMIT] = {TSM_DTYPES(AS_SHORT_NAME)};
    return names[tsm_carrier_dtype(dtype)];
}

static const char *type_of(const emitter *e, int index) {
    return tsm_short_name(statement_at(e, index)->dtype);
}

static int size_of(const emitter *e, int index) {
    return (int)tsm_dtype_size(statement_at(e, index)->dtype);
}

/* ---- Expressions ---- */

static phrase column_offset(const emitter *e, int index) {
    tsm_stepping stepping = statement_at(e, index)->stepping;
    if (stepping == TSM_STRIDED) return say("c * step%d", index);
    return say(stepping == TSM_STILL ? "0" : "c");
}

/* Whether the statement stores a column's total, which is kept aside until the last row. */
static bool keeps_total(const emitter *e, int index) {
    return e->form->kind == TSM_NEST_COLUMNS && tsm_known_columns(e->form) &&
           index == e->form->count - 1 && statement_at(e, index)->stepping != TSM_STILL;
}

static phrase element(const emitter *e, int index) {
    if (keeps_total(e, index)) return say("totals[c]");
    return say("p%d[%s]", index, column_offset(e, index).text);
}

static phrase value_in_pass(const emitter *e, int index, int pass) {
    const tsm_statement *statement = statement_at(e, index);
    if (statement->placement == TSM_IN_MEMORY) return element(e, index);
    bool is_at_hand = statement->placement <= TSM_EACH_ROW ||
                      (statement->placement == TSM_IN_PASS && statement->pass == pass);
    return is_at_hand ? say("v%d", index) : say("row%d[c]", index);
}

static phrase operand_of(const emitter *e, int index, int position) {
    const tsm_statement *statement = statement_at(e, index);
    return value_in_pass(e, statement->operands[position], statement->pass);
}

static phrase array_of(const emitter *e, int index) {
    return statement_at(e, index)->has_array ? say("row%d", index) : say("p%d", index);
}

/* Whether the value is the exponential of something less its row's maximum, which is never above 0.
 */
static bool is_softmax_weight(const emitter *e, int index) {
    const tsm_statement *weight = statement_at(e, index);
    if (weight->opcode != TSM_COMPUTE || weight->primitive != TSM_OP_EXP) return false;
    const tsm_statement *difference = statement_at(e, weight->operands[0]);
    if (difference->opcode != TSM_COMPUTE || difference->primitive != TSM_OP_SUBTRACT) return false;
    const tsm_statement *peak = statement_at(e, difference->operands[1]);
    return peak->opcode == TSM_REDUCE_ROW && peak->primitive == TSM_OP_MAXIMUM &&
           peak->operands[0] == difference->operands[0];
}

/* The element function's name, after "tsm_". */
static phrase function_of(const emitter *e, int index) {
    const tsm_statement *statement = statement_at(e, index);
    const char *type = type_of(e, statement->operands[statement->operand_count - 1]);
    if (statement->primitive == TSM_OP_CAST) return say("cast_%s_to_%s", type, type_of(e, index));
    return say("%s_%s", tsm_primitives[statement->primitive].name, type);
}

static phrase computation(const emitter *e, int index) {
    const tsm_statement *statement = statement_at(e, index);
    phrase operands = operand_of(e, index, 0);
    if (statement->primitive == TSM_OP_WRAP_INDEX) {
        return say("tsm_check_index(block, %d, %s, extent%d)", index, operands.text, index);
    }
    if (statement->primitive == TSM_OP_BITCAST) {
        return say("TSM_BITCAST(%s, %s, %s)", type_of(e, statement->operands[0]), type_of(e, index),
                   operands.text);
    }
    if (is_softmax_weight(e, index)) {
        return say("tsm_exp_nonpositive_%s(%s, floor%d)", type_of(e, index), operands.text, index);
    }
    for (int i = 1; i < statement->operand_count; i++) {
        operands = say("%s, %s", operands.text, operand_of(e, index, i).text);
    }
    return say("tsm_%s(%s)", function_of(e, index).text, operands.text);
}

static phrase looked_up_offset(const emitter *e, int index) {
    return say("tsm_clamp(%s, 0, extent%d - 1) * stride%d", operand_of(e, index, 0).text, index,
               index);
}

static phrase expression(const emitter *e, int index) {
    const tsm_statement *statement = statement_at(e, index);
    switch (statement->opcode) {
    case TSM_LOAD: return element(e, index);
    case TSM_POSITION: return say("p%d + %s", index, column_offset(e, index).text);
    case TSM_LOOK_UP:
        return say("p%d[%s + %s]", index, column_offset(e, index).text,
                   looked_up_offset(e, index).text);
    case TSM_COMPUTE: return computation(e, index);
    case TSM_REDUCE_ROW:
        return say("tsm_reduce_%s%s(%s, count)", e->form->columns ? "few_" : "",
                   function_of(e, index).text, array_of(e, statement->operands[0]).text);
    case TSM_REDUCE_COLUMN:
        return say("tsm_%s(%s, %s)", function_of(e, index).text,
                   element(e, e->form->count - 1).text, operand_of(e, index, 0).text);
    case TSM_STORE: break;
    }
    return operand_of(e, index, 0);
}

/* ---- Statements ---- */

static void emit_value(emitter *e, int index) {
    if (statement_at(e, index)->opcode == TSM_STORE) {
        LINE(e, "%s = %s;", element(e, index).text, expression(e, index).text);
    } else {
        LINE(e, "const tsm_%s v%d = %s;", type_of(e, index), index, expression(e, index).text);
    }
}

/* Where the access is at the start of the columns in hand. */
static phrase row_start(const emitter *e, int index) {
    const tsm_statement *statement = statement_at(e, index);
    const char *type = type_of(e, index);
    const char *row = statement->placement == TSM_ONCE ? "0" : "r";
    const char *column = statement->stepping == TSM_STILL || tsm_known_columns(e->form) ||
                                 e->form->kind == TSM_NEST_ROWS
                             ? "0"
                             : "left";
    if (statement->opcode == TSM_POSITION) {
        return say("tsm_position(at%d, %s, %s)", index, row, column);
    }
    if (statement->stepping == TSM_TRANSPOSED) {
        return say("tile%d + (r - top) * TSM_TILE_PITCH", index);
    }
    if (!e->form->columns || statement->placement == TSM_ONCE) {
        return say("(tsm_%s *)tsm_address(at%d, %s, %s)", type, index, row, column);
    }
    phrase step = statement->row_step == TSM_ANY_STEP
                      ? say("(at%d.row_stride / %d)", index, size_of(e, index))
                      : say("%d", statement->row_step);
    return say("(tsm_%s *)tsm_address(at%d, 0, 0) + r * %s", type, index, step.text);
}

static void emit_pointer(emitter *e, int index) {
    const tsm_statement *statement = statement_at(e, index);
    const char *type = type_of(e, index);
    phrase start = row_start(e, index);
    if (statement->opcode == TSM_POSITION) {
        LINE(e, "const int64_t p%d = %s;", index, start.text);
    } else if (statement->opcode == TSM_LOOK_UP && statement->placement == TSM_IN_MEMORY) {
        LINE(e, "const tsm_%s *p%d = %s + %s;", type, index, start.text,
             looked_up_offset(e, index).text);
    } else if (statement->opcode != TSM_STORE) {
        LINE(e, "const tsm_%s *p%d = %s;", type, index, start.text);
    } else if (tsm_loop_can_stream(e->form)) {
        LINE(e, "tsm_%s *p%d = streams ? row%d : %s;", type, index, index, start.text);
    } else {
        LINE(e, "tsm_%s *p%d = %s;", type, index, start.text);
    }
}

static bool is_in_pass(const emitter *e, int index, int pass) {
    const tsm_statement *statement = statement_at(e, index);
    return statement->pass == pass && statement->placement != TSM_WHOLE_ROW;
}

static bool ends_pass(const emitter *e, int pass) {
    for (int i = 0; i <= pass; i++) {
        if (is_in_pass(e, i, pass)) return true;
    }
    return false;
}

/* Whether a row goes out while the next is computed, instead of as soon as it is complete. */
static bool streams_late(const tsm_loop_form *form) {
    return form->kind == TSM_NEST_ROWS && tsm_loop_can_stream(form);
}

/* The pass with the most to compute, behind which traffic with memory hides best. */
static int longest_pass(const emitter *e) {
    int longest = 0, most = 0;
    for (int pass = 0; pass < e->form->count; pass++) {
        int cost = 0;
        for (int i = 0; i <= pass; i++) {
            bool is_costly = tsm_primitive_is(statement_at(e, i)->primitive, TSM_COSTLY);
            if (is_in_pass(e, i, pass)) cost += is_costly ? 8 : 1;
        }
        if (cost > most) longest = pass, most = cost;
    }
    return longest;
}

static void emit_prefetches(emitter *e, const char *rows_ahead, const char *count) {
    for (int i = 0; i < e->form->count; i++) {
        const tsm_statement *statement = statement_at(e, i);
        if (statement->opcode != TSM_LOAD || statement->stepping != TSM_CONTIGUOUS) continue;
        LINE(e, "tsm_prefetch(tsm_address(at%d, r, left), %s * at%d.row_stride, %s * %d);", i,
             rows_ahead, i, count, size_of(e, i));
    }
}

/* A row's passes would leave the memory idle, and then wait for it. So one of them is done in
 * helpings, each of which fetches some of the next row and streams some of the last. */
static void open_helpings(emitter *e) {
    int store = e->form->count - 1, size = size_of(e, store);
    open_loop(e, "for (int64_t left = 0, end, sent = 0; left < count; left = end)");
    LINE(e, "end = streams ? tsm_min(left + TSM_HELPING, count) : count;");
    open_loop(e, "if (streams)");
    emit_prefetches(e, "1", "TSM_HELPING");
    LINE(e,
         "if (r) sent = tsm_stream_part(tsm_address(at%d, r - 1, 0), row%d, count * %d, sent, end "
         "* %d);",
         store, store, size, size);
    close_loop(e);
}

static void emit_pass(emitter *e, int pass) {
    bool has_helpings = streams_late(e->form) && pass == longest_pass(e);
    if (has_helpings) open_helpings(e);
    open_loop(e, has_helpings       ? "TSM_COLUMNS_BETWEEN(left, end)"
                 : e->form->columns ? "TSM_FEW_COLUMNS(count)"
                 : e->form->width   ? "TSM_KNOWN_COLUMNS(count)"
                                    : "TSM_EACH_COLUMN(count)");
    for (int i = 0; i <= pass; i++) {
        if (!is_in_pass(e, i, pass)) continue;
        if (statement_at(e, i)->placement == TSM_IN_PASS) emit_value(e, i);
        if (statement_at(e, i)->has_array) {
            LINE(e, "row%d[c] = %s;", i, value_in_pass(e, i, pass).text);
        }
    }
    close_loop(e);
    if (has_helpings) close_loop(e);
}

/* Whether the statement narrows a row to float16, and the next widens it again. */
static bool starts_rounding(const emitter *e, int index) {
    const tsm_statement *narrowed = statement_at(e, index), *next = narrowed + 1;
    return narrowed->placement == TSM_WHOLE_ROW && narrowed->dtype == TSM_FLOAT16 &&
           next->placement == TSM_WHOLE_ROW && next->operands[0] == index;
}

static void emit_row_function(emitter *e, int index) {
    const tsm_statement *statement = statement_at(e, index);
    if (starts_rounding(e, index)) return;
    if (starts_rounding(e, index - 1)) {
        LINE(e, "tsm_row_round_f16(row%d, row%d, %s, count);", index, index - 1,
             array_of(e, statement[-1].operands[0]).text);
        return;
    }
    phrase arrays = array_of(e, index);
    for (int i = 0; i < statement->operand_count; i++) {
        arrays = say("%s, %s", arrays.text, array_of(e, statement->operands[i]).text);
    }
    LINE(e, "tsm_row_%s(%s, count);", function_of(e, index).text, arrays.text);
}

static void emit_row(emitter *e) {
    int store = e->form->count - 1;
    for (int i = 0; i <= store; i++) {
        const tsm_statement *statement = statement_at(e, i);
        if (statement->has_array && tsm_known_columns(e->form)) {
            LINE(e, "%stsm_%s row%d[%d];", e->form->width ? "_Alignas(TSM_ALIGNMENT) " : "",
                 type_of(e, i), i, tsm_known_columns(e->form));
        }
        if (statement->placement == TSM_ONCE) continue;
        if (tsm_has_access(statement) && !keeps_total(e, i)) emit_pointer(e, i);
        if (ends_pass(e, i)) emit_pass(e, i);
        if (statement->placement == TSM_EACH_ROW) emit_value(e, i);
        if (statement->placement == TSM_WHOLE_ROW) emit_row_function(e, i);
    }
    if (tsm_loop_can_stream(e->form)) {
        LINE(e, "if (streams%s) tsm_stream(%s, row%d, count * %d);",
             streams_late(e->form) ? " && r == rows - 1" : "", row_start(e, store).text, store,
             size_of(e, store));
    }
}

/* ---- What comes before the loops ---- */

static void emit_arguments(emitter *e, int index) {
    const tsm_statement *statement = statement_at(e, index);
    bool looks_up = statement->opcode == TSM_LOOK_UP;
    if (tsm_has_access(statement)) {
        LINE(e, "const tsm_cursor at%d = block->cursors[%d];", index, statement->access);
    }
    if (statement->stepping == TSM_STRIDED) {
        LINE(e, "const int64_t step%d = at%d.column_stride / %d;", index, index,
             statement->opcode == TSM_POSITION ? 1 : size_of(e, index));
    }
    if (looks_up || statement->primitive == TSM_OP_WRAP_INDEX) {
        LINE(e, "const int64_t extent%d = block->bounds[%d];", index, 2 * index);
    }
    if (looks_up) LINE(e, "const int64_t stride%d = block->bounds[%d];", index, 2 * index + 1);
    if (is_softmax_weight(e, index)) {
        const char *type = type_of(e, index);
        LINE(e, "const tsm_%s floor%d = tsm_exp_floor_%s();", type, index, type);
    }
}

/* tsm_loop_scratch_bytes() counts the same arrays. Returns whether any passes a value on. */
static bool emit_scratch(emitter *e) {
    const char *width = e->form->kind == TSM_NEST_ROWS ? "count" : "TSM_STRIP";
    bool has_arrays = false, has_scratch = false;
    for (int i = 0; i < e->form->count && !tsm_known_columns(e->form); i++) {
        const tsm_statement *statement = statement_at(e, i);
        bool is_tile = statement->stepping == TSM_TRANSPOSED;
        bool is_streamed = statement->opcode == TSM_STORE && tsm_loop_can_stream(e->form);
        if (!is_tile && !is_streamed && !statement->has_array) continue;
        if (!has_scratch) LINE(e, "char *scratch = block->scratch;");
        LINE(e, "tsm_%s *%s%d = tsm_take_scratch(&scratch, %s * %d);", type_of(e, i),
             is_tile ? "tile" : "row", i, is_tile ? "tile_rows * TSM_TILE_PITCH" : width,
             size_of(e, i));
        has_scratch = true;
        has_arrays |= statement->has_array;
    }
    return has_arrays;
}

static void emit_uniform_values(emitter *e) {
    for (int i = 0; i < e->form->count; i++) {
        if (statement_at(e, i)->placement != TSM_ONCE) continue;
        if (tsm_has_access(statement_at(e, i))) emit_pointer(e, i);
        emit_value(e, i);
    }
}

static phrase stored_total(const emitter *e) {
    int store = e->form->count - 1;
    return say("((tsm_%s *)tsm_address(at%d, 0, 0))[%s]", type_of(e, store), store,
               column_offset(e, store).text);
}

static void emit_starting_totals(emitter *e) {
    int store = e->form->count - 1;
    bool is_kept = keeps_total(e, store);
    if (is_kept) LINE(e, "tsm_%s totals[%d];", type_of(e, store), tsm_known_columns(e->form));
    LINE(e, "for (int64_t c = 0; c < %s; c++) %s = tsm_start_%s();",
         is_kept ? "count" : "block->columns", is_kept ? "totals[c]" : stored_total(e).text,
         function_of(e, store - 1).text);
}

/* ---- Loops ---- */

static void emit_whole_rows(emitter *e) {
    /* Rows that add to the same totals, or note a bad index, depend on each other. */
    bool is_independent = e->form->columns && e->form->kind != TSM_NEST_COLUMNS;
    for (int i = 0; i < e->form->count; i++) {
        if (statement_at(e, i)->primitive == TSM_OP_WRAP_INDEX) is_independent = false;
    }
    if (is_independent) LINE(e, "TSM_INDEPENDENT");
    open_loop(e, "for (int64_t r = 0; r < rows; r++)");
    emit_row(e);
    close_loop(e);
}

static void emit_strips(emitter *e, bool has_arrays) {
    if (!has_arrays && !tsm_loop_can_stream(e->form)) {
        LINE(e, "const int64_t left = 0, count = columns;");
        emit_whole_rows(e);
        return;
    }
    LINE(e, "const int64_t width = %s;",
         has_arrays ? "TSM_STRIP" : "streams ? TSM_STRIP : columns");
    open_loop(e, "for (int64_t r = 0; r < rows; r++)");
    open_loop(e, "for (int64_t left = 0; left < columns; left += width)");
    LINE(e, "const int64_t count = tsm_min(width, columns - left);");
    emit_row(e);
    close_loop(e);
    close_loop(e);
}

static void emit_transposes(emitter *e, tsm_opcode opcode) {
    for (int i = 0; i < e->form->count; i++) {
        const tsm_statement *statement = statement_at(e, i);
        if (statement->stepping != TSM_TRANSPOSED || statement->opcode != opcode) continue;
        LINE(e, "tsm_%s_tile(tile%d, at%d, top, left, height, count, %d%s);",
             opcode == TSM_LOAD ? "load" : "store", i, i, size_of(e, i),
             opcode == TSM_LOAD ? ", block->streams" : "");
    }
}

static void emit_tiles(emitter *e) {
    LINE(e, "const int64_t width = tsm_tile_columns(block->streams);");
    open_loop(e, "for (int64_t top = 0; top < rows; top += tile_rows)");
    LINE(e, "const int64_t height = tsm_min(tile_rows, rows - top);");
    open_loop(e, "for (int64_t left = 0; left < columns; left += width)");
    LINE(e, "const int64_t count = tsm_min(width, columns - left);");
    emit_transposes(e, TSM_LOAD);
    open_loop(e, "for (int64_t r = top; r < top + height; r++)");
    if (tsm_loop_can_stream(e->form)) {
        open_loop(e, "if (streams)");
        emit_prefetches(e, "TSM_ROWS_AHEAD", "count");
        close_loop(e);
    }
    emit_row(e);
    close_loop(e);
    emit_transposes(e, TSM_STORE);
    close_loop(e);
    close_loop(e);
}

/* Whether the code for a row that is not cut would mention how long it is. */
static bool counts_columns(const tsm_loop_form *form) {
    for (int i = 0; i < form->count; i++) {
        if (form->statements[i].placement > TSM_EACH_ROW || form->statements[i].has_array) {
            return true;
        }
    }
    return false;
}

void tsm_emit_loop(tsm_text *text, const char *name, const tsm_loop_form *form) {
    emitter *e = &(emitter){text, form, 1};
    int known = tsm_known_columns(form);
    bool is_cut = !known && form->kind != TSM_NEST_ROWS && counts_columns(form);
    tsm_text_print(text, "static void %s(tsm_loop_block *block) {\n", name);
    LINE(e, "const int64_t rows = block->rows;");
    if (is_cut) {
        LINE(e, "const int64_t columns = block->columns;");
    } else if (counts_columns(form)) {
        phrase count = known ? say("%d", known) : say("block->columns");
        LINE(e, "const int64_t count = %s;", count.text);
    }
    if (tsm_loop_can_stream(form)) LINE(e, "const bool streams = block->streams;");
    if (form->is_tiled) LINE(e, "const int64_t tile_rows = tsm_tile_rows(rows, block->streams);");
    for (int i = 0; i < form->count; i++) emit_arguments(e, i);
    bool has_arrays = emit_scratch(e);
    emit_uniform_values(e);
    if (form->kind == TSM_NEST_COLUMNS) emit_starting_totals(e);
    if (form->is_tiled) {
        emit_tiles(e);
    } else if (is_cut) {
        emit_strips(e, has_arrays);
    } else {
        emit_whole_rows(e);
    }
    if (keeps_total(e, form->count - 1)) {
        LINE(e, "for (int64_t c = 0; c < count; c++) %s = totals[c];", stored_total(e).text);
    }
    if (tsm_loop_can_stream(form)) LINE(e, "if (streams) tsm_end_streaming();");
    close_loop(e);
}
