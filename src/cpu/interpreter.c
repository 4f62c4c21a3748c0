#include "cpu/tile_step.h"

typedef struct {
    const tsm_tile_program *program;
    const tsm_nest_block *block;
    tsm_rows *values; /* By step. */
    char *slots;
    int64_t row, column, rows, columns; /* Within the block. */
} tile;

static int64_t position_in(const tile *t, const tsm_cursor *cursor) {
    return cursor->offset + t->row * cursor->row_stride + t->column * cursor->column_stride;
}

static tsm_grid access_grid(const tile *t, int access) {
    const tsm_cursor *cursor = &t->block->cursors[access];
    return (tsm_grid){cursor->base + position_in(t, cursor), cursor->row_stride,
                      cursor->column_stride};
}

static tsm_rows rows_of(tsm_grid grid) { return (tsm_rows){grid.data, grid.row_stride}; }

static tsm_grid value_grid(const tile *t, int index) {
    const tsm_tile_step *step = &t->program->steps.items[index];
    return (tsm_grid){t->values[index].data, t->values[index].stride,
                      step->varies & TSM_BY_COLUMN ? step->size : 0};
}

/* Whether each row of the value is followed at once by the next, or it is one scalar for them all.
 */
static bool is_one_row(const tile *t, int index) {
    tsm_grid grid = value_grid(t, index);
    return grid.row_stride == grid.column_stride * t->columns;
}

static void call(const tile *t, int index, int64_t rows, int64_t columns) {
    const tsm_tile_step *step = &t->program->steps.items[index];
    tsm_rows tiles[4] = {t->values[index]};
    bool is_flat = rows > 1 && is_one_row(t, index);
    for (int i = 0; i < step->operand_count; i++) {
        tiles[i + 1] = t->values[step->operands[i]];
        is_flat = is_flat && is_one_row(t, step->operands[i]);
    }
    if (is_flat || !(step->varies & TSM_BY_COLUMN)) {
        step->routine(tiles, 1, rows * columns);
    } else {
        step->routine(tiles, rows, columns);
    }
}

static void wrap_index(const tile *t, int index, int64_t rows, int64_t columns) {
    const tsm_tile_step *step = &t->program->steps.items[index];
    tsm_rows tiles[] = {t->values[index], t->values[step->operands[0]]};
    int64_t bad;
    if (t->program->routines->wrap_index(tiles, rows, columns, step->extent, &bad)) return;
    tsm_raise(t->block->status, (tsm_fault){true, step->origin, bad, step->extent});
}

static void accumulate(const tile *t, const tsm_tile_step *step) {
    tsm_grid totals = access_grid(t, 0), terms = value_grid(t, step->operands[0]);
    int64_t rows = t->rows;
    if (t->row == 0) {
        t->program->routines->copy(totals, terms, 1, t->columns, step->size);
        if (--rows == 0) return;
        terms.data += terms.row_stride;
    }
    tsm_rows tiles[] = {rows_of(totals), rows_of(totals), rows_of(terms)};
    step->routine(tiles, rows, t->columns);
}

static void run_step(const tile *t, int index) {
    const tsm_tile_step *step = &t->program->steps.items[index];
    const tsm_routines *routines = t->program->routines;
    int64_t rows = step->varies & TSM_BY_ROW ? t->rows : 1;
    int64_t columns = step->varies & TSM_BY_COLUMN ? t->columns : 1;
    tsm_rows *value = &t->values[index];
    if (step->slot == TSM_NO_SLOT) {
        *value = rows_of(access_grid(t, step->action == TSM_TILE_POINT ? step->access : 0));
    } else {
        *value = (tsm_rows){t->slots + step->slot * t->program->slot_bytes,
                            step->varies & TSM_BY_ROW ? columns * step->size : 0};
    }

    const tsm_cursor *cursor = &t->block->cursors[step->access];
    int operand = step->operands[0];
    switch (step->action) {
    case TSM_TILE_POINT: break;
    case TSM_TILE_LOAD:
        routines->copy(value_grid(t, index), access_grid(t, step->access), rows, columns,
                       step->size);
        break;
    case TSM_TILE_POSITION:
        routines->iota(*value, position_in(t, cursor), cursor->row_stride, cursor->column_stride,
                       rows, columns);
        break;
    case TSM_TILE_LOOK_UP:
        routines->gather(*value, access_grid(t, step->access), value_grid(t, operand), step->extent,
                         step->stride, rows, columns, step->size);
        break;
    case TSM_TILE_SPREAD:
        routines->copy(value_grid(t, index), value_grid(t, operand), rows, columns, step->size);
        break;
    case TSM_TILE_CALL: call(t, index, rows, columns); break;
    case TSM_TILE_WRAP_INDEX: wrap_index(t, index, rows, columns); break;
    case TSM_TILE_REDUCE:
        step->routine((tsm_rows[]){*value, t->values[operand]}, rows, t->columns);
        break;
    case TSM_TILE_ACCUMULATE: accumulate(t, step); break;
    case TSM_TILE_STORE:
        routines->copy(access_grid(t, step->access), value_grid(t, operand), rows, columns,
                       step->size);
        break;
    }
}

void tsm_interpret(const tsm_tile_program *program, const tsm_nest_block *block) {
    tile t = {program, block, block->scratch, (char *)block->scratch + tsm_first_slot(program)};
    int64_t width = tsm_min(block->columns, program->tile_columns);
    int64_t height = program->tile_elements / width;
    for (t.row = 0; t.row < block->rows; t.row += height) {
        t.rows = tsm_min(height, block->rows - t.row);
        for (t.column = 0; t.column < block->columns; t.column += width) {
            t.columns = tsm_min(width, block->columns - t.column);
            for (int i = 0; i < program->steps.count; i++) run_step(&t, i);
        }
    }
}
