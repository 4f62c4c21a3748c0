/* What all heavy kernels use. The host defines INDEX, and the short name of each type that a kernel
 * has: T for what it computes in, and A and B for what a product's factors are stored in. */
#include "kernels/element.h"

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define TYPE(t) JOIN(tsm_, t)
#define UNROLLED TSM_UNROLL_FULLY
#define ENTRY TSM_ENTRY(TSM_GROUP_SIZE)

typedef TYPE(INDEX) tsm_index;
typedef TYPE(T) element;

#include "gpu/kernels/arguments.h"

TSM_INLINE tsm_index least(tsm_index a, tsm_index b) { return a < b ? a : b; }

/* Divides `*x`, which is not negative, and returns the remainder. */
TSM_INLINE tsm_index take(tsm_index *x, tsm_divisor by) {
    tsm_index whole = *x;
    if (sizeof whole == 8) {
        *x = whole / by.value;
    } else {
        uint32_t high = (uint32_t)((uint64_t)(uint32_t)whole * (uint32_t)by.magic >> 32);
        *x = (high + (uint32_t)whole) >> by.shift;
    }
    return whole - *x * by.value;
}

/* The work-item's number in the whole launch. */
TSM_INLINE tsm_index launch_item(void) { return (tsm_index)TSM_GROUP * TSM_GROUP_SIZE + TSM_ITEM; }
