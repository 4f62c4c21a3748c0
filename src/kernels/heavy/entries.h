/* The functions that table.c gathers into a tsm_heavy_kernels. */
#ifndef TSM_KERNELS_HEAVY_ENTRIES_H
#define TSM_KERNELS_HEAVY_ENTRIES_H

#include "kernels/heavy.h"
#include "kernels/target.h"

void TSM_KERNEL(prepare_matmul)(void *untyped, const tsm_machine *machine, tsm_work *work);
void TSM_KERNEL(run_matmul)(const void *untyped, const tsm_call *call, int64_t task);

/* Instead of a task, computes and consumes any block of a lone product with packed weights. */
void TSM_KERNEL(multiply_block)(const tsm_matmul_problem *problem, const tsm_call *call,
                                tsm_result_block block);

void TSM_KERNEL(prepare_block_matmul)(void *untyped, const tsm_machine *machine, tsm_work *work);
void TSM_KERNEL(run_block_matmul)(const void *untyped, const tsm_call *call, int64_t task);

void TSM_KERNEL(prepare_convolution)(void *untyped, const tsm_machine *machine, tsm_work *work);
void TSM_KERNEL(run_convolution)(const void *untyped, const tsm_call *call, int64_t task);

void TSM_KERNEL(prepare_filter_gradient)(void *untyped, const tsm_machine *machine, tsm_work *work);
void TSM_KERNEL(run_filter_gradient)(const void *untyped, const tsm_call *call, int64_t task);

void TSM_KERNEL(prepare_pool)(void *untyped, const tsm_machine *machine, tsm_work *work);
void TSM_KERNEL(run_pool)(const void *untyped, const tsm_call *call, int64_t task);

void TSM_KERNEL(prepare_unpool)(void *untyped, const tsm_machine *machine, tsm_work *work);
void TSM_KERNEL(run_unpool)(const void *untyped, const tsm_call *call, int64_t task);

void TSM_KERNEL(prepare_attention)(void *untyped, const tsm_machine *machine, tsm_work *work);
void TSM_KERNEL(run_attention)(const void *untyped, const tsm_call *call, int64_t task);

void TSM_KERNEL(prepare_attention_gradient)(void *untyped, const tsm_machine *machine,
                                            tsm_work *work);
void TSM_KERNEL(run_attention_gradient)(const void *untyped, const tsm_call *call, int64_t task);

void TSM_KERNEL(prepare_argsort)(void *untyped, const tsm_machine *machine, tsm_work *work);
void TSM_KERNEL(run_argsort)(const void *untyped, const tsm_call *call, int64_t task);

bool TSM_KERNEL(prepare_relay)(tsm_relay *relay, const tsm_machine *machine, tsm_work *work);
void TSM_KERNEL(run_relay)(const tsm_relay *relay, tsm_call *first, tsm_call *second, void *scratch,
                           int64_t task);

void TSM_KERNEL(pack)(const tsm_packing *packing, const void *source, void *packed, int64_t task);

#endif
