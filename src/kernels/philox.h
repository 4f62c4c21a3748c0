/* Philox4x32-10, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
 * It maps a 128-bit counter and a 64-bit key to 128 random bits, and has no state. */
#ifndef TSM_KERNELS_PHILOX_H
#define TSM_KERNELS_PHILOX_H

#include "kernels/maths/basic.h"

/* Four 32-bit words. The first of each pair is its low half. */
typedef struct {
    uint64_t low, high;
} tsm_philox_block;

TSM_INLINE tsm_philox_block tsm_philox_encrypt(tsm_philox_block counter, uint64_t key) {
    uint32_t x0 = (uint32_t)counter.low, x1 = (uint32_t)(counter.low >> 32);
    uint32_t x2 = (uint32_t)counter.high, x3 = (uint32_t)(counter.high >> 32);
    uint32_t k0 = (uint32_t)key, k1 = (uint32_t)(key >> 32);
    TSM_UNROLL_FULLY for (int round = 0; round < 10; round++) {
        uint64_t first = (uint64_t)x0 * 0xD2511F53U, second = (uint64_t)x2 * 0xCD9E8D57U;
        x0 = (uint32_t)(second >> 32) ^ x1 ^ k0;
        x1 = (uint32_t)second;
        x2 = (uint32_t)(first >> 32) ^ x3 ^ k1;
        x3 = (uint32_t)first;
        k0 += 0x9E3779B9U;
        k1 += 0xBB67AE85U;
    }
    tsm_philox_block bits = {(uint64_t)x1 << 32 | x0, (uint64_t)x3 << 32 | x2};
    return bits;
}

/* The low half of what a 64-bit counter gives. CUDA C++ has no compound literals. */
TSM_INLINE uint64_t tsm_philox_low(uint64_t counter, uint64_t key) {
    tsm_philox_block block = {counter, 0};
    return tsm_philox_encrypt(block, key).low;
}

#endif
