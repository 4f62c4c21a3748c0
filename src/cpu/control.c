/* If and loop, which run a body's steps in a frame of their own. */
#include "cpu/step.h"

typedef struct {
    tsm_cpu_steps bodies[2];
    int first_input_count; /* Of the first body. */
    tsm_location arena;
    int64_t bindings; /* Where its operands' addresses, and then its results', are kept in a run. */
} control;

/* Binds the operands from `first` on, and leaves an entry before the results for a loop's
 * condition. */
static tsm_frame enter(const tsm_cpu_step *step, const tsm_frame *frame, int first, void ***inputs,
                       void ***outputs) {
    const control *details = step->details;
    *inputs = frame->run->bindings + details->bindings;
    *outputs = *inputs + step->operand_count + 1;
    for (int i = first; i < step->operand_count; i++) {
        (*inputs)[i - first] = tsm_locate(frame, &step->operands[i]);
    }
    for (int i = 0; i < step->result_count; i++)
        (*outputs)[i] = tsm_locate(frame, &step->results[i]);
    return (tsm_frame){frame->run, tsm_locate(frame, &details->arena), *inputs, *outputs};
}

static void run_if(const tsm_cpu_step *step, const tsm_frame *frame) {
    const control *details = step->details;
    bool condition = *tsm_locate(frame, &step->operands[0]) != 0;
    void **inputs, **outputs;
    tsm_frame inner =
        enter(step, frame, condition ? 1 : 1 + details->first_input_count, &inputs, &outputs);
    tsm_run_steps(&details->bodies[!condition], &inner);
}

/* The states live in the results, which hold their first values already. */
static void run_loop(const tsm_cpu_step *step, const tsm_frame *frame) {
    const control *details = step->details;
    tsm_run *run = frame->run;
    int64_t iteration = 0, limit = *(const int64_t *)tsm_locate(frame, &step->operands[0]);
    char condition = *tsm_locate(frame, &step->operands[1]);
    void **inputs, **outputs;
    tsm_frame inner = enter(step, frame, 1, &inputs, &outputs);
    inputs[0] = &iteration;
    for (int i = 0; i < step->result_count; i++) inputs[1 + i] = outputs[i];
    outputs[-1] = &condition;
    inner.outputs = outputs - 1;
    for (; iteration < limit && condition && !tsm_has_stopped(run); iteration++) {
        run->failure = tsm_check_cancelled(run->context, run->error);
        tsm_run_steps(&details->bodies[0], &inner);
    }
    inputs[0] = outputs[-1] = NULL;
}

void tsm_prepare_control(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step) {
    control *details = TSM_NEW(preparer->arena, control, 1);
    details->first_input_count = planned->bodies[0]->input_count;
    tsm_prepare_operands(preparer, planned, step, 0);
    for (int i = 0; i < TSM_COUNT_OF(planned->bodies) && planned->bodies[i]; i++) {
        details->bodies[i] = tsm_prepare_steps(preparer, planned->bodies[i]);
    }
    details->arena = tsm_prepare_location(preparer, &(tsm_access){planned->body_arena});
    details->bindings = preparer->executable->binding_count;
    preparer->executable->binding_count += step->operand_count + 1 + step->result_count;
    step->run = planned->kernel->primitive == TSM_OP_IF ? run_if : run_loop;
    step->details = details;
}
