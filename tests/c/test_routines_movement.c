/* The routines that copy, gather and make indices, against plain loops. */
#include "instruction_sets.h"

static uint64_t seed = 1;

/* A grid of random bytes, in a block that holds no more than it must. */
typedef struct {
    char *block;
    size_t bytes;
    tsm_grid grid;
} buffer;

static char *at(tsm_grid grid, int64_t r, int64_t c) {
    return grid.data + r * grid.row_stride + c * grid.column_stride;
}

static buffer make_buffer(int64_t rows, int64_t columns, int64_t row_step, int64_t column_step,
                          int size) {
    int64_t down = (rows - 1) * row_step * size, across = (columns - 1) * column_step * size;
    buffer b = {.bytes = (size_t)(llabs(down) + llabs(across) + size)};
    REQUIRE(b.block = calloc(b.bytes, 1));
    for (size_t i = 0; i < b.bytes; i++) b.block[i] = (char)random_bits(&seed);
    b.grid = (tsm_grid){b.block - tsm_min(down, 0) - tsm_min(across, 0), row_step * size,
                        column_step * size};
    return b;
}

static buffer duplicate(buffer b) {
    char *block = malloc(b.bytes);
    REQUIRE(block);
    memcpy(block, b.block, b.bytes);
    b.grid.data = block + (b.grid.data - b.block);
    b.block = block;
    return b;
}

/* Row-major or column-major, perhaps spaced, padded or reversed; a source may also be broadcast. */
static buffer random_buffer(int64_t rows, int64_t columns, int size, bool is_source) {
    static const int steps[] = {1, 1, 1, 1, 2, -1};
    bool by_rows = random_bits(&seed) & 1;
    int64_t inner = steps[random_between(&seed, 0, TSM_COUNT_OF(steps) - 1)];
    int64_t outer = llabs(inner) * (by_rows ? columns : rows) + random_between(&seed, 0, 1);
    if (random_bits(&seed) % 6 == 0) outer = -outer;
    if (is_source && random_bits(&seed) % 6 == 0) inner = 0;
    if (is_source && random_bits(&seed) % 6 == 0) outer = 0;
    return make_buffer(rows, columns, by_rows ? outer : inner, by_rows ? inner : outer, size);
}

static void copies_match_a_plain_loop(void) {
    for (int trial = 0; trial < 4000; trial++) {
        int size = 1 << trial % 4;
        int64_t columns = random_between(&seed, 1, trial % 3 ? 70 : 5);
        int64_t rows = random_between(&seed, 1, trial % 5 == 0 ? 5 : columns < 4 ? 600 : 40);
        buffer from = random_buffer(rows, columns, size, true);
        buffer to = random_buffer(rows, columns, size, false), expected = duplicate(to);
        for (int64_t r = 0; r < rows; r++) {
            for (int64_t c = 0; c < columns; c++)
                memcpy(at(expected.grid, r, c), at(from.grid, r, c), size);
        }
        routines->copy(to.grid, from.grid, rows, columns, size);
        REQUIRE(memcmp(to.block, expected.block, to.bytes) == 0);
        free(from.block), free(to.block), free(expected.block);
    }
}

static void check_gather(int64_t rows, int64_t columns, int size, bool whole_rows) {
    int64_t extent = random_between(&seed, 1, 9), step = random_between(&seed, 0, 2);
    buffer table = make_buffer(extent, 2 * columns + rows, 2 * columns + rows, 1, size);
    buffer indices = make_buffer(rows, columns, columns, !whole_rows, sizeof(int64_t));
    buffer to = make_buffer(rows, columns, columns + 1, 1, size), expected = duplicate(to);
    tsm_grid from = {table.block, size, step * size};
    for (size_t i = 0; i < indices.bytes / sizeof(int64_t); i++) {
        if (i % 7) ((int64_t *)indices.block)[i] = random_between(&seed, -1, extent);
    }
    for (int64_t i = 0; i < rows * columns; i++) {
        int64_t r = i / columns, c = i % columns, index = *(int64_t *)at(indices.grid, r, c);
        index = index < 0 ? 0 : index >= extent ? extent - 1 : index;
        memcpy(at(expected.grid, r, c), at(from, r, c) + index * table.grid.row_stride, size);
    }
    routines->gather((tsm_rows){to.block, to.grid.row_stride}, from, indices.grid, extent,
                     table.grid.row_stride, rows, columns, size);
    REQUIRE(memcmp(to.block, expected.block, to.bytes) == 0);
    free(table.block), free(indices.block), free(to.block), free(expected.block);
}

static void gathers_clamp_their_indices(void) {
    for (int columns = 1; columns <= 70; columns++) {
        for (int kind = 0; kind < 8; kind++) check_gather(5, columns, 1 << kind / 2, kind % 2);
    }
}

static void iota_counts_along_both_axes(void) {
    for (int columns = 1; columns <= 70; columns++) {
        int64_t y[2][71] = {0};
        routines->iota((tsm_rows){(char *)y, sizeof y[0]}, 1LL << 40, 1000, -3, 2, columns);
        for (int c = 0; c < columns; c++) {
            CHECK(y[0][c] == (1LL << 40) - 3 * c && y[1][c] == y[0][c] + 1000);
        }
        CHECK(y[0][columns] == 0 && y[1][columns] == 0);
    }
}

static void wrap_index_reports_the_first_bad_index(void) {
    int64_t x[3][5] = {{-4, -1, 0, 3, 2}, {1, -5, 4, INT64_MIN, -2}, {INT64_MAX, 0, 0, 0, 0}};
    const int64_t expected[3][5] = {{0, 3, 0, 3, 2}, {1, 0, 3, 0, 2}, {3, 0, 0, 0, 0}};
    tsm_rows tiles[] = {{(char *)x, sizeof x[0]}, {(char *)x, sizeof x[0]}};
    int64_t bad = 0;
    CHECK(!routines->wrap_index(tiles, 3, 5, 4, &bad) && bad == -5);
    CHECK(memcmp(x, expected, sizeof x) == 0);
    CHECK(routines->wrap_index(tiles, 3, 5, 4, &bad));
    CHECK(!routines->wrap_index(tiles, 1, 1, 0, &bad) && bad == 0 && x[0][0] == 0);
}

int main(void) {
    RUN_ON_EACH_ISA(copies_match_a_plain_loop);
    RUN_ON_EACH_ISA(gathers_clamp_their_indices);
    RUN_ON_EACH_ISA(iota_counts_along_both_axes);
    RUN_ON_EACH_ISA(wrap_index_reports_the_first_bad_index);
    return finish();
}
