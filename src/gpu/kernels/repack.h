/* A copy of float32 elements from any strides into a dense tensor, for a library that is particular
 * about layout. Whoever includes this has declared int64_t. */
#ifndef TSM_GPU_KERNELS_REPACK_H
#define TSM_GPU_KERNELS_REPACK_H

#define TSM_REPACK_RANK 5
#define TSM_REPACK_GROUP 256

typedef struct {
    int64_t offset, extents[TSM_REPACK_RANK], strides[TSM_REPACK_RANK];
} tsm_repack;

#endif
