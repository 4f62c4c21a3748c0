/* Attention and its gradient. */
#include <string.h>

#include "gpu/heavy/launch.h"
#include "graph/build.h"

/* After the operands, the kernels take these. */
enum { DY = TSM_ATTENTION_OPERANDS, RESULT, SECOND_RESULT, SUMMARIES, PLACES };

typedef struct {
    tsm_attention_arguments arguments;
    tsm_heavy_launch launch;
} attention;

static tsm_vectors vectors_of(const tsm_heavy *heavy, int operand) {
    if (operand >= heavy->node->operand_count) return (tsm_vectors){0};
    const tsm_access *access = &heavy->step->operands[operand];
    const int64_t *strides = access->strides,
                  *extents = heavy->node->operands[operand]->shape->extents;
    int64_t starts =
        access->offset | (extents[0] > 1 ? strides[0] : 0) | (extents[2] > 1 ? strides[2] : 0);
    return (tsm_vectors){strides[0], strides[2], extents[3],
                         tsm_factor_of(extents[1], strides[1], strides[3], starts)};
}

static tsm_cells cells_of(const tsm_heavy *heavy, int operand) {
    const tsm_access *access = &heavy->step->operands[operand];
    if (!access->buffer) return (tsm_cells){0};
    return (tsm_cells){access->strides[0], access->strides[1], access->strides[2],
                       access->strides[3]};
}

static attention attention_of(tsm_heavy *heavy) {
    tsm_value node = heavy->node;
    float scale = (float)node->attention->scale;
    int32_t scale_bits;
    memcpy(&scale_bits, &scale, sizeof scale);
    attention made = {
        {vectors_of(heavy, TSM_QUERY), vectors_of(heavy, TSM_KEY), vectors_of(heavy, TSM_VALUE),
         vectors_of(heavy, DY), cells_of(heavy, TSM_BIAS), cells_of(heavy, TSM_KEEP),
         cells_of(heavy, TSM_FILL),
         .heads = tsm_divisor_of(tsm_extent(node->operands[TSM_QUERY], 2)),
         .scale_bits = scale_bits, .has_bias = heavy->step->operands[TSM_BIAS].buffer != NULL,
         .has_mask = heavy->step->operands[TSM_KEEP].buffer != NULL,
         .zero_undefined_rows = node->attention->zero_undefined_rows},
        {"attention", "attend", TSM_FLOAT32, .place_count = PLACES}};
    for (int i = 0; i < node->operand_count; i++)
        made.launch.places[i] = tsm_heavy_operand(heavy, i);
    made.launch.places[RESULT] = tsm_heavy_result(heavy, 0);
    return made;
}

/* Cuts each head's results into tiles, and returns how many there are in all. */
static int64_t cut_tiles(const tsm_heavy *heavy, tsm_attention_arguments *arguments,
                         int64_t row_tiles, int64_t column_tiles) {
    arguments->row_tiles = tsm_divisor_of(row_tiles);
    arguments->column_tiles = tsm_divisor_of(column_tiles);
    return tsm_extent(heavy->node->operands[TSM_QUERY], 0) * arguments->heads.value * row_tiles *
           column_tiles;
}

/* One pass of attention.cl, over results of this size in each head. */
static void launch_pass(tsm_heavy *heavy, attention *work, const char *pass, int64_t rows,
                        int64_t columns) {
    int64_t slabs = columns > TSM_SLAB ? 2 : 1;
    work->launch.groups = cut_tiles(heavy, &work->arguments, tsm_divide_up(rows, TSM_SLAB),
                                    tsm_divide_up(columns, slabs * TSM_SLAB));
    work->launch.definitions = tsm_gpu_format(
        heavy->setup, "#define COLUMN_SLABS %d\n#define PASS %s\n", (int)slabs, pass);
    tsm_launch_heavy(heavy, &work->launch, &work->arguments, sizeof work->arguments);
}

static void attend_singly(tsm_heavy *heavy, attention *work) {
    tsm_attention_arguments *arguments = &work->arguments;
    tsm_gpu_place *places = work->launch.places;
    int64_t queries = arguments->query.positions.extent, width = arguments->value.elements;
    int64_t slabs = tsm_divide_up(width, TSM_SLAB),
            tiles = cut_tiles(heavy, arguments, queries, slabs);
    int64_t blocks = tsm_groups_for(arguments->key.positions.extent);
    int64_t splits = tsm_clamp(TSM_ENOUGH_GROUPS / tiles, 1, blocks),
            vectors = tiles / slabs * splits;
    tsm_heavy_launch join = {
        "decoding",      "join_splits",    TSM_FLOAT32,
        .groups = tiles, .place_count = 4, .places = {[2] = places[RESULT], places[SECOND_RESULT]}};
    if (splits > 1) {
        join.places[0] = places[RESULT] = tsm_heavy_scratch(heavy, vectors * width, TSM_FLOAT32);
        join.places[1] = places[SUMMARIES] = tsm_heavy_scratch(heavy, 4 * vectors, TSM_FLOAT32);
    }
    arguments->splits = tsm_divisor_of(splits);
    work->launch.file = "decoding";
    work->launch.entry = "attend_singly";
    work->launch.groups = cut_tiles(heavy, arguments, queries * splits, slabs);
    tsm_launch_heavy(heavy, &work->launch, arguments, sizeof *arguments);
    if (splits > 1) tsm_launch_heavy(heavy, &join, arguments, sizeof *arguments);
}

void tsm_set_up_attention(tsm_heavy *heavy) {
    enum { FEW_QUERIES = 4 };
    attention work = attention_of(heavy);
    int64_t queries = work.arguments.query.positions.extent;
    work.arguments.wants_log_totals = heavy->step->results[1] != NULL;
    work.launch.places[SECOND_RESULT] = tsm_heavy_result(heavy, 1);
    if (queries <= FEW_QUERIES) {
        attend_singly(heavy, &work);
    } else {
        launch_pass(heavy, &work, "ATTEND", queries, work.arguments.value.elements);
    }
}

void tsm_set_up_attention_gradient(tsm_heavy *heavy) {
    attention work = attention_of(heavy);
    const tsm_vectors *query = &work.arguments.query, *value = &work.arguments.value;
    int64_t summaries = heavy->node->operands[TSM_QUERY]->count / query->elements;
    work.launch.places[SUMMARIES] = tsm_heavy_scratch(heavy, 4 * summaries, TSM_FLOAT32);
    launch_pass(heavy, &work, "SUMMARISE", query->positions.extent, 1);
    launch_pass(heavy, &work, "PULL_QUERIES", query->positions.extent, query->elements);
    work.launch.places[RESULT] = tsm_heavy_result(heavy, TSM_KEY);
    work.launch.places[SECOND_RESULT] = tsm_heavy_result(heavy, TSM_VALUE);
    launch_pass(heavy, &work, "PULL_KEYS", value->positions.extent,
                tsm_max(query->elements, value->elements));
}
