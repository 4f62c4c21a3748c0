/* Chooses the device kernels for a heavy primitive. */
#include "gpu/heavy/launch.h"
#include "graph/build.h"

/* The most elements that any of the step's tensors has, in memory or once it is broadcast. Nothing
 * counts attention's scores. */
static int64_t measure_reach(const tsm_step *step) {
    int64_t reach = step->kernel->count;
    for (int i = 0; i < step->kernel->operand_count; i++) {
        const tsm_access *access = &step->operands[i];
        if (!access->buffer) continue;
        reach = tsm_max(reach, access->buffer->bytes / (int64_t)tsm_dtype_size(access->dtype));
        if (i < TSM_BIAS) reach = tsm_max(reach, step->kernel->operands[i]->count);
    }
    for (int i = 0; tsm_is(step->kernel, TSM_TUPLE) && i < step->result_count; i++) {
        if (step->results[i]) reach = tsm_max(reach, step->results[i]->bytes / 4);
    }
    return reach;
}

bool tsm_gpu_set_up_heavy(tsm_gpu_setup *setup, const tsm_step *step) {
    enum { LOCAL_BYTES = 26 << 10 }; /* For attention. OpenCL's full profile promises more. */
    tsm_heavy heavy = {setup, step, step->kernel, measure_reach(step)};
    if (setup->facts->largest_group < TSM_GROUP_SIZE || setup->facts->local_bytes < LOCAL_BYTES) {
        return false;
    }
    switch (step->kernel->primitive) {
    case TSM_OP_MATMUL: return tsm_set_up_matmul(&heavy);
    case TSM_OP_BLOCK_MATMUL: return tsm_set_up_block_matmul(&heavy);
    case TSM_OP_CONVOLUTION: tsm_set_up_convolution(&heavy); return true;
    case TSM_OP_FILTER_GRADIENT: tsm_set_up_filter_gradient(&heavy); return true;
    case TSM_OP_POOL: tsm_set_up_pool(&heavy); return true;
    case TSM_OP_UNPOOL: tsm_set_up_unpool(&heavy); return true;
    case TSM_OP_ATTENTION: tsm_set_up_attention(&heavy); return true;
    case TSM_OP_ATTENTION_GRADIENT: tsm_set_up_attention_gradient(&heavy); return true;
    case TSM_OP_SCATTER: tsm_set_up_scatter(&heavy); return true;
    case TSM_OP_SCAN: tsm_set_up_scan(&heavy); return true;
    case TSM_OP_ARGSORT: tsm_set_up_argsort(&heavy); return true;
    default: return false;
    }
}
