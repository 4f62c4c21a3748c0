#include "gpu/heavy/launch.h"

#include <string.h>

#include "codegen/emit.h"
#include "gpu/action.h"

/* Below this, an index leaves room for a tile's overhang, and for the sum of two, in 32 bits. */
#define NARROW_LIMIT ((int64_t)1 << 29)

tsm_dtype tsm_word_dtype(tsm_dtype dtype) {
    size_t size = tsm_dtype_size(dtype);
    return size == 1 ? TSM_UINT8 : size == 2 ? TSM_UINT16 : size == 4 ? TSM_UINT32 : TSM_UINT64;
}

void tsm_launch_heavy(tsm_heavy *heavy, const tsm_heavy_launch *launch, const void *arguments,
                      size_t bytes) {
    if (launch->groups > INT32_MAX) {
        tsm_gpu_refuse((tsm_gpu_preparer *)heavy->setup, heavy->node,
                       "cannot make so many results");
    }
    int32_t narrowed[TSM_GPU_MAX_PARAMETER_BYTES / sizeof(int32_t)];
    bool is_narrow = heavy->reach < NARROW_LIMIT;
    for (size_t i = 0; is_narrow && i < bytes / sizeof(tsm_index); i++) {
        narrowed[i] = (int32_t)((const tsm_index *)arguments)[i];
    }
    tsm_gpu_launch added = {.file = tsm_gpu_format(heavy->setup, "gpu/kernels/%s.cl", launch->file),
                            .definitions =
                                tsm_gpu_format(heavy->setup, "#define INDEX i%d\n#define T %s\n%s",
                                               is_narrow ? 32 : 64, tsm_short_name(launch->dtype),
                                               launch->definitions ? launch->definitions : ""),
                            .entry = launch->entry,
                            .grid = {launch->groups, TSM_GROUP_SIZE},
                            .place_count = launch->place_count,
                            .parameters = is_narrow ? narrowed : arguments,
                            .parameter_bytes = is_narrow ? bytes / 2 : bytes};
    memcpy(added.places, launch->places, sizeof launch->places);
    tsm_gpu_add_launch(heavy->setup, &added);
}

tsm_gpu_place tsm_heavy_operand(tsm_heavy *heavy, int operand) {
    return tsm_gpu_place_access(heavy->setup, &heavy->step->operands[operand]);
}

tsm_gpu_place tsm_heavy_result(tsm_heavy *heavy, int result) {
    return tsm_gpu_place_buffer(heavy->setup, heavy->step->results[result]);
}

tsm_gpu_place tsm_heavy_scratch(tsm_heavy *heavy, int64_t count, tsm_dtype dtype) {
    heavy->reach = tsm_max(heavy->reach, count);
    return tsm_gpu_place_scratch(heavy->setup, count * (int64_t)tsm_dtype_size(dtype));
}

/* Granlund and Montgomery's method. Wide indices are divided plainly. */
tsm_divisor tsm_divisor_of(int64_t value) {
    tsm_divisor divisor = {value};
    if (value > INT32_MAX) return divisor;
    while (((int64_t)1 << divisor.shift) < value) divisor.shift++;
    divisor.magic = ((((int64_t)1 << divisor.shift) - value) << 32) / value + 1;
    return divisor;
}

tsm_factor tsm_factor_of(int64_t extent, int64_t stride, int64_t term_stride, int64_t starts) {
    bool is_along_terms = stride != 1 || (extent == 1 && term_stride == 1);
    int64_t along = is_along_terms ? term_stride : stride;
    int64_t across = !is_along_terms ? term_stride : extent > 1 ? stride : 0;
    return (tsm_factor){extent, stride, term_stride, is_along_terms,
                        along == 1 && (starts | across) % 4 == 0};
}
