/* States a plan's heavy step as its kernel's problem. */
#ifndef TSM_CPU_PROBLEM_H
#define TSM_CPU_PROBLEM_H

#include "cpu/executable.h"

typedef struct {
    const tsm_kernel *kernel;
    tsm_work work;
    double flops;
    union {
        tsm_matmul_problem matmul;
        tsm_block_matmul_problem block_matmul;
        tsm_convolution_problem convolution;
        tsm_filter_gradient_problem filter_gradient;
        tsm_pool_problem pool;
        tsm_unpool_problem unpool;
        tsm_attention_problem attention;
        tsm_argsort_problem argsort;
    } as;
} tsm_problem;

/* Fills in the zeroed `problem`, for a step that has a heavy kernel, and prepares it. */
void tsm_state_problem(tsm_problem *problem, const tsm_cpu *cpu, const tsm_step *step);

#endif
