/* Integer products at twice the speed, on a CPU that has VNNI: four bytes to a lane, where the
 * usual microkernels take two int16. The results are the same. */
#ifndef TSM_KERNELS_HEAVY_BYTES_H
#define TSM_KERNELS_HEAVY_BYTES_H

#include "kernels/heavy/tiles.h"

/* For a product of so many rows, and so many pairs deep. */
int64_t TSM_KERNEL(scratch_for_bytes)(int64_t rows, int64_t depth);

/* As multiply(), for packed int8 weights and contiguous rows of `a`. It succeeds if 0 and all of
 * `a` lie within 256 neighbouring values. If it returns false, the result is untouched. */
bool TSM_KERNEL(multiply_as_bytes)(const tsm_tiling *tiling, const tsm_product *product,
                                   char *scratch);

#endif
