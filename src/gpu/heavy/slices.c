/* Sorting, scatter and scan. None needs an atomic operation, so their results never vary. */
#include "gpu/heavy/launch.h"
#include "graph/build.h"

/* Writes to `result` the positions that sort each row of `keys`, as tsm_sort_arguments says. */
static void sort(tsm_heavy *heavy, tsm_gpu_place keys, tsm_value shape, int64_t limit,
                 tsm_gpu_place result) {
    enum { FIRST_RUN = 256, WAYS = 4 };
    int64_t columns = tsm_extent(shape, -1);
    int passes = 1;
    for (int64_t run = FIRST_RUN; run < columns; run *= WAYS) passes++;
    tsm_gpu_place sides[2] = {result};
    if (passes > 1) sides[1] = tsm_heavy_scratch(heavy, shape->count, TSM_INT64);
    tsm_sort_arguments arguments = {shape->count, 1, limit, tsm_divisor_of(columns)};
    for (int64_t merged = FIRST_RUN; passes-- > 0; arguments.run = merged, merged *= WAYS) {
        arguments.merged = tsm_divisor_of(tsm_min(merged, columns));
        tsm_heavy_launch launch = {
            "sort",           "merge_runs",
            TSM_INT64,        .groups = tsm_groups_for(shape->count),
            .place_count = 3, .places = {keys, sides[1 - passes % 2], sides[passes % 2]}};
        tsm_launch_heavy(heavy, &launch, &arguments, sizeof arguments);
    }
}

void tsm_set_up_argsort(tsm_heavy *heavy) {
    tsm_gpu_place keys = tsm_heavy_operand(heavy, 0);
    sort(heavy, keys, heavy->node, 0, tsm_heavy_result(heavy, 0));
}

/* The node's lines, each in one piece. */
static tsm_slices_arguments lines_of(tsm_value node) {
    int64_t length = tsm_extent(node, (int)node->axis);
    int64_t inner = tsm_shape_product(node->shape, (int)node->axis + 1, tsm_rank(node));
    return (tsm_slices_arguments){node->count / length, length, tsm_divisor_of(inner),
                                  tsm_divisor_of(1), length};
}

static void launch_slices(tsm_heavy *heavy, tsm_heavy_launch launch,
                          const tsm_slices_arguments *slices) {
    tsm_value node = heavy->node;
    launch.file = "slices";
    launch.groups = tsm_groups_for(slices->count);
    launch.dtype = node->combine == TSM_REPLACE ? tsm_word_dtype(node->dtype) : node->dtype;
    if (node->combine != TSM_REPLACE) {
        launch.definitions = tsm_gpu_format(heavy->setup, "#define COMBINE %s\n",
                                            tsm_primitives[node->combine].name);
    }
    tsm_launch_heavy(heavy, &launch, slices, sizeof *slices);
}

void tsm_set_up_scatter(tsm_heavy *heavy) {
    enum { FEW_INDICES = 8 };
    tsm_value indices = heavy->node->operands[1];
    tsm_slices_arguments slices = lines_of(heavy->node);
    tsm_heavy_launch launch = {
        .entry = "scatter", .place_count = 3, .places = {tsm_heavy_operand(heavy, 1)}};
    launch.places[1] = tsm_heavy_operand(heavy, 2);
    launch.places[2] = tsm_heavy_result(heavy, 0);
    slices.chunk = indices->count;
    if (indices->count > FEW_INDICES) {
        launch.entry = "scatter_sorted";
        launch.places[launch.place_count++] = tsm_heavy_scratch(heavy, indices->count, TSM_INT64);
        sort(heavy, launch.places[0], indices, slices.length, launch.places[3]);
        slices.pieces = tsm_divisor_of(indices->count);
        slices.count *= indices->count;
    }
    launch_slices(heavy, launch, &slices);
}

/* Lines that are few and long are cut into chunks, whose totals are scanned in turn. A product of
 * floats is not, since a chunk could overflow where the running product would not. */
static void scan(tsm_heavy *heavy, tsm_slices_arguments slices, tsm_gpu_place x,
                 tsm_gpu_place result) {
    enum { CHUNK = 64 };
    tsm_value node = heavy->node;
    tsm_heavy_launch launch = {.entry = "scan", .place_count = 3, .places = {x}};
    if (slices.length > (int64_t)4 * CHUNK && tsm_groups_for(slices.count) < TSM_ENOUGH_GROUPS &&
        (node->combine != TSM_OP_MULTIPLY || !tsm_dtype_is(node->dtype, TSM_FLOAT))) {
        tsm_slices_arguments totals = slices;
        totals.length = totals.chunk = tsm_divide_up(slices.length, CHUNK);
        slices.pieces = tsm_divisor_of(totals.length);
        slices.chunk = CHUNK;
        slices.count *= totals.length;
        slices.wants_totals = true;
        launch.places[2] = tsm_heavy_scratch(heavy, slices.count, node->dtype);
        launch_slices(heavy, launch, &slices);
        launch.places[1] = tsm_heavy_scratch(heavy, slices.count, node->dtype);
        scan(heavy, totals, launch.places[2], launch.places[1]);
        slices.wants_totals = false;
        slices.has_carries = true;
    }
    launch.places[2] = result;
    launch_slices(heavy, launch, &slices);
}

void tsm_set_up_scan(tsm_heavy *heavy) {
    tsm_gpu_place x = tsm_heavy_operand(heavy, 0);
    scan(heavy, lines_of(heavy->node), x, tsm_heavy_result(heavy, 0));
}
