/* Launches a product, whatever its kind. */
#ifndef TSM_GPU_HEAVY_PRODUCT_H
#define TSM_GPU_HEAVY_PRODUCT_H

#include "gpu/heavy/launch.h"

typedef struct {
    tsm_product_arguments arguments;
    tsm_gpu_place a, b;
    int64_t matrices; /* Counting phases and parts. */
    const char *kind; /* A definition that factors.cl knows, or NULL for a plain product. */
    bool is_swapped;  /* `a` is the step's second operand. */
} tsm_device_product;

/* Chooses the kernel, its tiles and its splits. */
void tsm_launch_product(tsm_heavy *heavy, tsm_device_product *product);

/* Cuts the terms into up to `wanted` splits, each a multiple of `unit`, and returns how many. */
int64_t tsm_split_terms(tsm_product_arguments *arguments, int64_t wanted, int64_t unit);

/* Launches a kernel on the product as it has been cut, and adds up its splits. */
void tsm_launch_splits(tsm_heavy *heavy, const tsm_device_product *product,
                       tsm_heavy_launch launch);

#endif
