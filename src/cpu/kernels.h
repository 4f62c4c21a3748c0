/* What kernels.c, which runs one heavy kernel, shares with relays.c and prefetch.c. */
#ifndef TSM_CPU_KERNELS_H
#define TSM_CPU_KERNELS_H

#include "cpu/problem.h"
#include "cpu/step.h"

struct tsm_cpu_relay {
    tsm_relay problem;
    tsm_work work;
};

static inline const tsm_work *tsm_work_of(const tsm_cpu_step *step) {
    return step->relay ? &step->relay->work : &((const tsm_problem *)step->details)->work;
}

/* A worker's scratch holds the consumer's, and then the kernel's. */
static inline int64_t tsm_consumer_scratch_bytes(const tsm_cpu_step *step) {
    return step->nest ? step->nest->scratch_bytes : 0;
}

typedef struct {
    const tsm_cpu_step *step;
    const tsm_frame *frame;
} tsm_kernel_job;

/* One task's call, and what its consumer needs. It points to itself. */
typedef struct {
    const tsm_cpu_step *step;
    const tsm_frame *frame;
    tsm_call call;
} tsm_cpu_call;

void tsm_start_call(tsm_cpu_call *own, const tsm_cpu_step *step, const tsm_frame *frame,
                    int worker);

void tsm_run_kernel(const tsm_cpu_step *step, const tsm_frame *frame);

/* Tells the call which weights `worker` needs after `task`, if each worker keeps to its share. */
void tsm_predict_weights(tsm_cpu_call *own, int64_t task, int worker);

#endif
