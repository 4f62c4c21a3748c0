/* The inside of a device's executable. Steps become commands, and commands that follow each other
 * form a batch, which the host queues without waiting. All other actions make it wait.
 *   prepare.c   places tensors, and turns steps into actions
 *   emit.c      nests
 *   heavy/      heavy primitives
 *   fallback.c  steps that run on the host
 *   run.c       runs the actions */
#ifndef TSM_GPU_ACTION_H
#define TSM_GPU_ACTION_H

#include "gpu/executable.h"
#include "gpu/kernels/status.h"
#include "gpu/routine.h"
#include "gpu/setup.h"

/* The first slots. Those of constants and mirrors follow. */
enum {
    TSM_SLOT_ABSENT,
    TSM_SLOT_ARENA, /* This and the next three are the workspace's blocks. */
    TSM_SLOT_SCRATCH,
    TSM_SLOT_PORTS,
    TSM_SLOT_PARCEL, /* The status word and the small ports, which travel in one copy each way. */
    TSM_SLOT_LITERALS,
    TSM_FIXED_SLOTS
};

/* An argument's `buffer` is filled in from its slot before each launch. */
typedef struct {
    int step; /* Of the outermost plan. */
    tsm_gpu_routine *routine;
    tsm_gpu_grid grid;
    tsm_gpu_argument *arguments;
    int *slots;
    int argument_count;

    tsm_gpu_call *call;      /* Instead of all that. */
    tsm_gpu_place places[4]; /* Its two operands, its result and its scratch. */
} tsm_gpu_command;

typedef struct {
    TSM_LIST(tsm_gpu_command) commands;
    bool has_checks;
    tsm_gpu_recording *recording;
    uint64_t generation; /* Of the workspace, when it last ran. 0: it never has. */
    bool cannot_record;
} tsm_gpu_batch;

typedef struct {
    tsm_gpu_place place;
    int64_t bytes;
    int64_t host_offset;
} tsm_gpu_transfer;

/* A kernel that runs on the host, as a plan of one step. */
typedef struct {
    tsm_executable *executable;
    tsm_gpu_transfer *operands, *results;
    int operand_count, result_count;
    bool reads_results;
    int64_t workspace_offset, host_bytes;
} tsm_gpu_fallback;

/* What the status word's number stands for: a wrap_index, or else a host function that will fail.
 */
typedef struct {
    const tsm_origin *origin;
    int64_t extent;
    const tsm_gpu_fallback *explainer;
} tsm_gpu_check;

/* A condition or a limit. It is `value` if its place is absent. */
typedef struct {
    tsm_gpu_place place;
    int64_t value;
} tsm_gpu_scalar;

typedef struct tsm_gpu_action tsm_gpu_action;
typedef TSM_LIST(tsm_gpu_action) tsm_gpu_actions;

struct tsm_gpu_action {
    enum { TSM_DO_BATCH, TSM_DO_CHECK, TSM_DO_FALLBACK, TSM_DO_IF, TSM_DO_LOOP } kind;
    int step;
    tsm_gpu_batch *batch;
    const tsm_gpu_fallback *fallback;
    tsm_gpu_actions bodies[2];
    tsm_gpu_scalar condition, limit, next_condition;
};

/* An input or an output. Its place is absent if nothing is to be copied. */
typedef struct {
    tsm_gpu_place place;
    int64_t bytes;
    tsm_gpu_mirror *mirror;
} tsm_gpu_port;

/* A fallback's primitive, and the bytes that it copies. */
typedef struct {
    const char *kind;
    int64_t to_host, to_device;
} tsm_gpu_detour;

/* What a step of the outermost plan has come to, with its bodies. */
typedef struct {
    int launches, calls;
    const char *source; /* Of its nest. May be NULL. */
    TSM_LIST(tsm_gpu_detour) detours;
} tsm_gpu_account;

struct tsm_gpu_executable {
    tsm_gpu_workspace *workspace;
    tsm_gpu_actions actions;
    tsm_gpu_port *inputs, *outputs;
    int input_count, output_count;
    TSM_LIST(tsm_gpu_buffer *) slots; /* The workspace's are filled in by each run. */
    int64_t slot_bytes[TSM_FIXED_SLOTS], host_bytes;
    tsm_gpu_block literals;
    TSM_LIST(tsm_gpu_check) checks;
    TSM_LIST(tsm_gpu_batch *) batches; /* Those of bodies too. */
    tsm_gpu_account *accounts;
    int fallback_count;
};

/* Where a plan's buffers are. The outermost has no lists, since its ports are placed on first use.
 */
typedef struct {
    tsm_gpu_place arena;
    const tsm_gpu_place *inputs, *outputs;
} tsm_gpu_frame;

/* Both arenas escape to `escape`. A tsm_gpu_setup is always the start of a preparer. */
typedef struct {
    tsm_gpu_setup setup;
    tsm_arena *arena; /* The executable's. */
    jmp_buf escape;
    tsm_status status;
    tsm_error *error;
    const tsm_gpu_request *request;
    tsm_gpu *gpu;
    tsm_gpu_executable *executable;

    tsm_gpu_frame frame;
    tsm_gpu_actions *actions; /* The list that is growing. */
    int step;
    int64_t scratch_bytes; /* That the step has taken. */
    tsm_table constants;   /* Their places. */
    TSM_LIST(tsm_gpu_routine *) routines;
    tsm_text literals, head, body;
} tsm_gpu_preparer;

/* Escapes unless `status` is TSM_OK. The preparer's error has been filled in. */
void tsm_gpu_require(tsm_gpu_preparer *preparer, tsm_status status);

/* Escapes, with a message that names the node. */
_Noreturn void tsm_gpu_refuse(tsm_gpu_preparer *preparer, tsm_value node, const char *reason);
void tsm_gpu_need_float64(tsm_gpu_preparer *preparer, tsm_value node);

/* The command has room for the arguments, which start as absent buffers. */
tsm_gpu_command *tsm_gpu_add_kernel(tsm_gpu_preparer *preparer, tsm_gpu_source source,
                                    tsm_gpu_grid grid, int argument_count);

/* Its number. The next command makes it. */
int tsm_gpu_add_check(tsm_gpu_preparer *preparer, tsm_gpu_check check);

void tsm_gpu_add_nest(tsm_gpu_preparer *preparer, const tsm_step *step);

const tsm_gpu_fallback *tsm_gpu_prepare_fallback(tsm_gpu_preparer *preparer, const tsm_step *step);

/* `memory` has the fallback's `host_bytes`. */
tsm_status tsm_gpu_run_fallback(const tsm_gpu_executable *executable,
                                const tsm_gpu_fallback *fallback, char *memory,
                                tsm_run_context *context, tsm_error *error);

static inline tsm_gpu_address tsm_gpu_address_of(const tsm_gpu_executable *executable,
                                                 tsm_gpu_place place) {
    return (tsm_gpu_address){executable->slots.items[place.slot], place.offset};
}

#endif
