/* This instruction set's table of heavy kernels. */
#include "kernels/heavy/entries.h"

/* A build that only plans and packs names no code that runs, so that the linker can drop it. */
#ifdef TSM_PLANS_ONLY
#define ENTRY(name) .name = {TSM_KERNEL(prepare_##name)}
#else
#define ENTRY(name) .name = {TSM_KERNEL(prepare_##name), TSM_KERNEL(run_##name)}
#endif

const tsm_heavy_kernels TSM_KERNEL(heavy_kernels) = {
    ENTRY(matmul),
    ENTRY(block_matmul),
    ENTRY(convolution),
    ENTRY(filter_gradient),
    ENTRY(pool),
    ENTRY(unpool),
    ENTRY(attention),
    ENTRY(attention_gradient),
    ENTRY(argsort),
    .pack = TSM_KERNEL(pack),
#ifndef TSM_PLANS_ONLY
    .prepare_relay = TSM_KERNEL(prepare_relay),
    .run_relay = TSM_KERNEL(run_relay),
#endif
};
