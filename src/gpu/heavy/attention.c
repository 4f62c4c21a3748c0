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

/* One pass of attention.cl or, if that is NULL, decoding.cl, over results of this size in each
 * head. */
static void launch_pass(tsm_heavy *heavy, attention *work, const char *pass, int64_t rows,
                        int64_t columns) {
    tsm_attention_arguments *arguments = &work->arguments;
    int slabs = pass && columns > TSM_SLAB ? 2 : 1;
    arguments->row_tiles = tsm_divisor_of(tsm_divide_up(rows, pass ? TSM_SLAB : 1));
    arguments->column_tiles = tsm_divisor_of(tsm_divide_up(columns, (int64_t)slabs * TSM_SLAB));
    work->launch.groups = tsm_extent(heavy->node->operands[TSM_QUERY], 0) * arguments->heads.value *
                          arguments->row_tiles.value * arguments->column_tiles.value;
    work->launch.definitions = tsm_gpu_format(
        heavy->setup, "#define A f32\n#define B f32\n#define COLUMN_SLABS %d\n#define PASS %s\n",
        slabs, pass ? pass : "");
    tsm_launch_heavy(heavy, &work->launch, arguments, sizeof *arguments);
}

void tsm_set_up_attention(tsm_heavy *heavy) {
    enum { FEW_QUERIES = 4 };
    attention work = attention_of(heavy);
    int64_t queries = work.arguments.query.positions.extent;
    work.arguments.wants_log_totals = heavy->step->results[1] != NULL;
    work.launch.places[SECOND_RESULT] = tsm_heavy_result(heavy, 1);
    if (queries <= FEW_QUERIES) {
        work.launch.file = "decoding";
        work.launch.entry = "attend_singly";
    }
    launch_pass(heavy, &work, queries <= FEW_QUERIES ? NULL : "ATTEND", queries,
                work.arguments.value.elements);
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
