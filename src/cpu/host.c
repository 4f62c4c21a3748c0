/* Calls a host function, on the calling thread. */
#include "graph/host.h"

#include "cpu/step.h"

static void run_host(const tsm_cpu_step *step, const tsm_frame *frame) {
    tsm_host_call call = *(const tsm_host_call *)step->details;
    for (int i = 0; i < step->operand_count; i++) {
        call.operands[i].data = tsm_locate(frame, &step->operands[i]);
    }
    for (int i = 0; i < step->result_count; i++) {
        call.results[i].data = tsm_locate(frame, &step->results[i]);
    }
    tsm_run *run = frame->run;
    run->failure = tsm_call_host(&call, run->context, run->error);
}

void tsm_prepare_host(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
    tsm_host_call *call = TSM_NEW(preparer->arena, tsm_host_call, 1);
    tsm_describe_host_call(planned->kernel, call);
    tsm_prepare_operands(preparer, planned, step, 0);
    step->run = run_host;
    step->details = call;
}
