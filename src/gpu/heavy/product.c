/* Matrix products, and the choice of a kernel for every kind of product. */
#include "gpu/heavy/product.h"

#include "codegen/emit.h"
#include "graph/build.h"

_Static_assert(sizeof(tsm_product_arguments) <= TSM_GPU_MAX_PARAMETER_BYTES, "too many arguments");

/* The most terms that any result has. A part of a filter's gradient has whole images. */
static int64_t longest_sum(const tsm_product_arguments *arguments) {
    if (!arguments->parts) return arguments->terms;
    return arguments->terms / arguments->images *
           tsm_divide_up(arguments->images, arguments->parts);
}

int64_t tsm_split_terms(tsm_product_arguments *arguments, int64_t wanted, int64_t unit) {
    int64_t terms = longest_sum(arguments);
    arguments->split_terms = tsm_round_up(tsm_divide_up(terms, tsm_max(wanted, 1)), unit);
    arguments->splits = tsm_divisor_of(tsm_divide_up(terms, arguments->split_terms));
    return arguments->splits.value;
}

void tsm_launch_splits(tsm_heavy *heavy, const tsm_device_product *product,
                       tsm_heavy_launch launch) {
    const tsm_product_arguments *arguments = &product->arguments;
    const tsm_access *operands = heavy->step->operands;
    bool is_integer = tsm_dtype_is(heavy->node->dtype, TSM_INTEGER);
    /* Unsigned sums wrap. */
    launch.dtype = is_integer ? tsm_word_dtype(heavy->node->dtype) : heavy->node->dtype;
    launch.definitions =
        tsm_gpu_format(heavy->setup, "#define A %s\n#define B %s\n%s%s%s",
                       tsm_short_name(operands[product->is_swapped].dtype),
                       tsm_short_name(operands[!product->is_swapped].dtype),
                       is_integer ? "#define IS_INTEGER\n" : "", product->kind ? product->kind : "",
                       launch.definitions ? launch.definitions : "");
    tsm_sum_arguments sum = {arguments->count, arguments->splits.value};
    tsm_gpu_place result = tsm_heavy_result(heavy, 0), splits = result;
    if (sum.splits > 1) splits = tsm_heavy_scratch(heavy, sum.count * sum.splits, launch.dtype);
    launch.place_count = 3;
    launch.places[0] = product->a;
    launch.places[1] = product->b;
    launch.places[2] = splits;
    tsm_launch_heavy(heavy, &launch, arguments, sizeof *arguments);
    if (sum.splits == 1) return;
    launch = (tsm_heavy_launch){"helpers",        "add_splits",
                                launch.dtype,     .groups = tsm_groups_for(sum.count),
                                .place_count = 2, .places = {splits, result}};
    tsm_launch_heavy(heavy, &launch, &sum, sizeof sum);
}

/* Returns how many tiles there are in all. */
static int64_t cut_tiles(tsm_device_product *product, int64_t rows, int64_t columns) {
    tsm_product_arguments *arguments = &product->arguments;
    arguments->row_tiles = tsm_divisor_of(tsm_divide_up(arguments->a.extent, rows));
    arguments->column_tiles = tsm_divisor_of(tsm_divide_up(arguments->b.extent, columns));
    return product->matrices * arguments->row_tiles.value * arguments->column_tiles.value;
}

/* Two slabs read local memory half as often for each sum, but may leave one of them empty. */
static int count_slabs(int64_t extent) {
    int64_t slabs = tsm_divide_up(extent, TSM_SLAB);
    return slabs % 2 == 0 || slabs > 6 ? 2 : 1;
}

/* Takes the largest tile that still gives enough groups, counting those of deep splits. */
static int64_t choose_tile(tsm_heavy *heavy, tsm_device_product *product, int64_t terms,
                           tsm_heavy_launch *launch) {
    enum { DEEP_SPLIT = 1024 };
    int rows = count_slabs(product->arguments.a.extent);
    int columns = rows == 2 ? count_slabs(product->arguments.b.extent) : 1;
    if (tsm_dtype_size(heavy->node->dtype) == 8) rows = columns = 1; /* For want of registers. */
    int64_t tiles, splits = tsm_max(terms / DEEP_SPLIT, 1);
    while ((tiles = cut_tiles(product, (int64_t)rows * TSM_SLAB, (int64_t)columns * TSM_SLAB)) *
                   splits <
               TSM_ENOUGH_GROUPS &&
           rows > 1) {
        *(columns > 1 ? &columns : &rows) = 1;
    }
    launch->definitions = tsm_gpu_format(
        heavy->setup, "#define ROW_SLABS %d\n#define COLUMN_SLABS %d\n", rows, columns);
    return tiles;
}

void tsm_launch_product(tsm_heavy *heavy, tsm_device_product *product) {
    enum { THIN = 16, SHALLOW = 64, SHORTEST_SPLIT = 128 };
    tsm_product_arguments *arguments = &product->arguments;
    int64_t terms = longest_sum(arguments);
    tsm_heavy_launch launch = {"product", "multiply"};
    int64_t tiles, unit = TSM_TILE_DEPTH;
    bool is_windowed = arguments->window.taps > 0;
    if (!product->kind && terms <= SHALLOW &&
        tsm_min(arguments->a.extent, arguments->b.extent) <= THIN) {
        launch.entry = "multiply_directly";
        tiles = tsm_groups_for(cut_tiles(product, 1, 1));
    } else if (!is_windowed && arguments->a.extent <= (int64_t)2 * TSM_FEW_ROWS) {
        launch.entry = "multiply_few_rows";
        tiles = cut_tiles(product, TSM_FEW_ROWS, TSM_FEW_COLUMNS);
        unit = (int64_t)4 * TSM_FEW_DEPTH;
        /* It reads every row along its terms. */
        arguments->a.is_aligned &= arguments->a.is_along_terms;
        arguments->a.is_along_terms = true;
    } else {
        tiles = choose_tile(heavy, product, terms, &launch);
    }
    int64_t wanted = tsm_min(TSM_ENOUGH_GROUPS / tiles, terms / SHORTEST_SPLIT);
    launch.groups = tiles * tsm_split_terms(arguments, wanted, unit);
    int64_t starts = arguments->row_stride | arguments->count;
    for (int i = 0; i < arguments->batch_rank; i++) starts |= arguments->batch[i].result_stride;
    arguments->is_result_aligned = arguments->column_stride == 1 && starts % 4 == 0;
    tsm_launch_splits(heavy, product, launch);
}

static void swap(int64_t *a, int64_t *b) {
    int64_t kept = *a;
    *a = *b;
    *b = kept;
}

/* The transposed product, whose few rows are this one's few columns. */
static void swap_factors(tsm_device_product *product) {
    tsm_device_product old = *product;
    tsm_product_arguments *arguments = &product->arguments;
    product->is_swapped = true;
    product->a = old.b;
    product->b = old.a;
    arguments->a = old.arguments.b;
    arguments->b = old.arguments.a;
    swap(&arguments->row_stride, &arguments->column_stride);
    for (int i = 0; i < arguments->batch_rank; i++) {
        swap(&arguments->batch[i].a_stride, &arguments->batch[i].b_stride);
    }
}

bool tsm_set_up_matmul(tsm_heavy *heavy) {
    tsm_value node = heavy->node;
    const tsm_access *a = &heavy->step->operands[0], *b = &heavy->step->operands[1];
    int rank = tsm_rank(node);
    int64_t m = tsm_extent(node, -2), n = tsm_extent(node, -1);
    int64_t a_starts = a->offset, b_starts = b->offset;
    tsm_device_product product = {.matrices = 1};
    tsm_product_arguments *arguments = &product.arguments;
    for (int axis = rank - 3; axis >= 0; axis--) {
        int64_t extent = tsm_extent(node, axis);
        if (extent == 1) continue;
        tsm_batch_axis *last = &arguments->batch[tsm_max(arguments->batch_rank - 1, 0)];
        if (arguments->batch_rank && a->strides[axis] == last->a_stride * last->extent.value &&
            b->strides[axis] == last->b_stride * last->extent.value) {
            last->extent = tsm_divisor_of(last->extent.value * extent);
        } else if (arguments->batch_rank < TSM_BATCH_AXES) {
            arguments->batch[arguments->batch_rank++] =
                (tsm_batch_axis){tsm_divisor_of(extent), a->strides[axis], b->strides[axis],
                                 product.matrices * m * n};
        } else {
            return false;
        }
        a_starts |= a->strides[axis];
        b_starts |= b->strides[axis];
        product.matrices *= extent;
    }
    arguments->a = tsm_factor_of(m, a->strides[rank - 2], a->strides[rank - 1], a_starts);
    arguments->b = tsm_factor_of(n, b->strides[rank - 1], b->strides[rank - 2], b_starts);
    arguments->terms = tsm_extent(node->operands[0], -1);
    arguments->count = node->count;
    arguments->row_stride = n;
    arguments->column_stride = 1;
    product.a = tsm_heavy_operand(heavy, 0);
    product.b = tsm_heavy_operand(heavy, 1);
    if (n <= (int64_t)2 * TSM_FEW_ROWS && n < m) swap_factors(&product);
    tsm_launch_product(heavy, &product);
    return true;
}

bool tsm_set_up_block_matmul(tsm_heavy *heavy) {
#define KIND(bits, numbers) "#define CODE_BITS " #bits "\n#define HEADER_NUMBERS " #numbers "\n"
    static const char *const kinds[2][2] = {{KIND(4, 1), KIND(4, 2)}, {KIND(8, 1), KIND(8, 2)}};
    tsm_value node = heavy->node, codes = node->operands[1];
    const tsm_access *operands = heavy->step->operands;
    if (operands[1].offset % 4) return false; /* Headers and codes are read as words. */
    int64_t n = tsm_extent(node, 1), k = tsm_extent(node->operands[0], 1);
    tsm_device_product product = {
        {.a = tsm_factor_of(tsm_extent(node, 0), k, 1, operands[0].offset),
         .b = {n, codes->count / n, tsm_extent(codes, 2), .is_along_terms = true},
         .terms = k,
         .count = node->count,
         .row_stride = n,
         .column_stride = 1,
         .block = tsm_divisor_of(k / tsm_extent(codes, 1))},
        .matrices = 1,
        .kind = kinds[node->bits == 8][tsm_header_numbers(node) - 1]};
    product.a = tsm_heavy_operand(heavy, 0);
    product.b = tsm_heavy_operand(heavy, 1);
    tsm_launch_product(heavy, &product);
    return true;
}
