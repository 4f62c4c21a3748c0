/* What the set-up of every heavy kernel shares. How work is cut depends on shapes alone, never on
 * the device, so a CPU runs the very launches that a GPU would, and sums have one order. */
#ifndef TSM_GPU_HEAVY_LAUNCH_H
#define TSM_GPU_HEAVY_LAUNCH_H

#include "gpu/setup.h"

typedef int64_t tsm_index;

#include "gpu/kernels/arguments.h"

/* So many groups keep the largest GPUs busy, with about two on each multiprocessor. */
enum { TSM_ENOUGH_GROUPS = 256 };

typedef struct {
    tsm_gpu_setup *setup;
    const tsm_step *step;
    tsm_value node;
    int64_t reach; /* The largest offset or position so far. It decides the kernels' index type. */
} tsm_heavy;

/* A launch whose arguments are a structure of arguments.h. */
typedef struct {
    const char *file, *entry; /* The file is in gpu/kernels. */
    tsm_dtype dtype;          /* The kernel's T. */
    const char *definitions;  /* May be NULL. */
    int64_t groups;
    int place_count;
    tsm_gpu_place places[10];
} tsm_heavy_launch;

void tsm_launch_heavy(tsm_heavy *heavy, const tsm_heavy_launch *launch, const void *arguments,
                      size_t bytes);

/* The groups of a kernel that has an item for each of `count` things. */
static inline int64_t tsm_groups_for(int64_t count) { return tsm_divide_up(count, TSM_GROUP_SIZE); }

tsm_gpu_place tsm_heavy_operand(tsm_heavy *heavy, int operand);
tsm_gpu_place tsm_heavy_result(tsm_heavy *heavy, int result);
tsm_gpu_place tsm_heavy_scratch(tsm_heavy *heavy, int64_t count, tsm_dtype dtype);

tsm_divisor tsm_divisor_of(int64_t value);

/* `starts` is the bitwise or of the offset and of every other stride, in elements. */
tsm_factor tsm_factor_of(int64_t extent, int64_t stride, int64_t term_stride, int64_t starts);

/* The same size of unsigned integer, for a kernel that only moves elements. */
tsm_dtype tsm_word_dtype(tsm_dtype dtype);

bool tsm_set_up_matmul(tsm_heavy *heavy);
bool tsm_set_up_block_matmul(tsm_heavy *heavy);
void tsm_set_up_convolution(tsm_heavy *heavy);
void tsm_set_up_filter_gradient(tsm_heavy *heavy);
void tsm_set_up_pool(tsm_heavy *heavy);
void tsm_set_up_unpool(tsm_heavy *heavy);
void tsm_set_up_attention(tsm_heavy *heavy);
void tsm_set_up_attention_gradient(tsm_heavy *heavy);
void tsm_set_up_scatter(tsm_heavy *heavy);
void tsm_set_up_scan(tsm_heavy *heavy);
void tsm_set_up_argsort(tsm_heavy *heavy);

#endif
