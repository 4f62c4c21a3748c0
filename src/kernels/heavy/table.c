/* This instruction set's table of heavy kernels. */
#include "kernels/heavy/entries.h"

const tsm_heavy_kernels TSM_KERNEL(heavy_kernels) = {
    .matmul = {TSM_KERNEL(prepare_matmul), TSM_KERNEL(run_matmul)},
    .block_matmul = {TSM_KERNEL(prepare_block_matmul), TSM_KERNEL(run_block_matmul)},
    .convolution = {TSM_KERNEL(prepare_convolution), TSM_KERNEL(run_convolution)},
    .filter_gradient = {TSM_KERNEL(prepare_filter_gradient), TSM_KERNEL(run_filter_gradient)},
    .pool = {TSM_KERNEL(prepare_pool), TSM_KERNEL(run_pool)},
    .unpool = {TSM_KERNEL(prepare_unpool), TSM_KERNEL(run_unpool)},
    .attention = {TSM_KERNEL(prepare_attention), TSM_KERNEL(run_attention)},
    .attention_gradient = {TSM_KERNEL(prepare_attention_gradient),
                           TSM_KERNEL(run_attention_gradient)},
    .argsort = {TSM_KERNEL(prepare_argsort), TSM_KERNEL(run_argsort)},
    .pack = TSM_KERNEL(pack),
};
