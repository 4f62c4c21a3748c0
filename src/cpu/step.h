/* The inside of an executable. Each kind of step has a file that both prepares and runs it:
 *   nests.c      fused loops
 *   kernels.c    matmul, convolution, pooling, attention and argsort
 *   relays.c     two of those that run as one
 *   prefetch.c   the weights that a kernel fetches for the next
 *   finish.c     consumers that a kernel does itself
 *   fourier.c    Fourier transforms
 *   forest.c     decision trees
 *   slices.c     scatter and scan
 *   host.c       host functions
 *   control.c    if and loop */
#ifndef TSM_CPU_STEP_H
#define TSM_CPU_STEP_H

#include "cpu/interpreter.h"

typedef struct {
    tsm_space space;
    int index;       /* Of an input or an output. */
    int64_t offset;  /* In bytes. */
    bool is_relayed; /* Its buffer is wherever the frame says. */
    char *constant;  /* NULL, in TSM_IN_CONSTANT, if there is no buffer. */
} tsm_location;

static inline bool tsm_same_location(const tsm_location *a, const tsm_location *b) {
    return a->space == b->space && a->index == b->index && a->offset == b->offset &&
           a->constant == b->constant;
}

/* What a run and the runs of its bodies share. */
typedef struct {
    const tsm_cpu *cpu;
    char *packed;    /* For a kernel's operand that is packed on each run. */
    void **bindings; /* For bodies' inputs and outputs. */
    char *scratch;
    int64_t scratch_bytes; /* For each worker. */
    tsm_status_word status;
    tsm_run_context *context;
    tsm_status failure; /* One that is no bad index. `error` has its explanation. */
    tsm_error *error;
} tsm_run;

static inline bool tsm_has_stopped(const tsm_run *run) {
    return run->status.fault.raised || run->failure != TSM_OK;
}

typedef struct {
    tsm_run *run;
    char *arena;
    void *const *inputs, *const *outputs;
    char *relayed;
} tsm_frame;

/* The location's buffer, without its offset. */
static inline char *tsm_base_of(const tsm_frame *frame, const tsm_location *location) {
    switch (location->space) {
    case TSM_IN_ARENA: return location->is_relayed ? frame->relayed : frame->arena;
    case TSM_IN_INPUT: return frame->inputs[location->index];
    case TSM_IN_OUTPUT: return frame->outputs[location->index];
    case TSM_IN_CONSTANT: break;
    }
    return location->constant;
}

static inline char *tsm_locate(const tsm_frame *frame, const tsm_location *location) {
    char *base = tsm_base_of(frame, location);
    return base ? base + location->offset : NULL;
}

typedef struct tsm_cpu_nest {
    tsm_nest shape; /* The plan's nest, without its buffers, and with strides in bytes. */
    tsm_location *locations;
    int64_t block_rows, block_columns, blocks, tasks;
    int64_t scratch_bytes; /* For either tier. */
    tsm_tile_program program;

    /* For the compiled tier. */
    const tsm_loop_form *form;
    const int64_t *bounds;
    int64_t cost; /* Of one run, in cheap operations on one element. */
    bool gains, streams;
    tsm_tier_loop *loop; /* NULL unless it gains, and its executable was enlisted. */
} tsm_cpu_nest;

/* A tsm_finish whose tensors are yet to be located. */
typedef struct {
    const tsm_location *bias, *addend;
    float low, high;
} tsm_cpu_finish;

typedef struct tsm_cpu_relay tsm_cpu_relay;
typedef struct tsm_cpu_step tsm_cpu_step;
typedef TSM_LIST(tsm_cpu_step) tsm_cpu_steps;

struct tsm_cpu_step {
    void (*run)(const tsm_cpu_step *step, const tsm_frame *frame);
    const void *details;          /* Of its kind. */
    tsm_cpu_nest *nest;           /* May be NULL. */
    const tsm_cpu_finish *finish; /* If not NULL, the kernel does this instead of the nest. */
    tsm_location *operands, *results;
    int operand_count, result_count;

    const tsm_cpu_relay *relay; /* If not NULL, it does the next step's work too. */

    /* The next kernel with packed constants, whose first this step fetches as it ends; or NULL. */
    const tsm_cpu_step *next_weights;

    /* For reports. */
    const char *kind;
    const tsm_origin *origin;
    tsm_origins origins;
    tsm_dtype dtype;
    int rank;
    const int64_t *extents;
    double flops, bytes; /* The kernel's, without the nest's. */
};

struct tsm_executable {
    const tsm_cpu *cpu;
    tsm_cpu_steps steps;
    TSM_LIST(tsm_cpu_nest *) nests; /* Those of bodies too. */
    int64_t arena_bytes, packed_bytes, binding_count, scratch_bytes;
    const int *finished_outputs; /* The plan's. */
};

typedef struct {
    const tsm_step *planned;
    const tsm_cpu_nest *prepared;
} tsm_recent_nest;

/* Preparing allocates only in `arena`, and escapes through it on any failure. A model's layers
 * repeat, so steps that differ only in their buffers share the rest. */
typedef struct {
    tsm_arena *arena;
    tsm_executable *executable;
    tsm_constant_source constants;
    tsm_status status;
    tsm_error *error;
    tsm_recent_nest nests[64]; /* By hash. */
    tsm_table problems;        /* Each is its own key. */
} tsm_preparer;

char *tsm_fetch_constant(tsm_preparer *preparer, tsm_constant_request request);
tsm_location tsm_prepare_location(tsm_preparer *preparer, const tsm_access *access);
tsm_cpu_steps tsm_prepare_steps(tsm_preparer *preparer, const tsm_plan *plan);

/* Each of these finds `step->nest` and `step->results` ready, and fills in the rest. */
void tsm_prepare_fourier(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step);
void tsm_prepare_forest(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step);
void tsm_prepare_kernel(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step);
void tsm_prepare_slices(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step);
void tsm_prepare_host(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step);
void tsm_prepare_control(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step);

/* Whether the nest of a step that has a kernel amounts to a finish. */
bool tsm_match_finish(const tsm_cpu_step *step, tsm_cpu_finish *finish);

/* For a step that relays, once it and the next are prepared. It may leave the two apart. */
void tsm_prepare_relay(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step);

/* Once all of a plan's steps and relays are prepared, sets their `next_weights`. */
void tsm_link_weights(tsm_cpu_steps *steps);

/* Locates the planned step's operands, but for those in the set `skipped`. */
void tsm_prepare_operands(tsm_preparer *preparer, const tsm_step *planned, tsm_cpu_step *step,
                          uint64_t skipped);

tsm_cpu_nest *tsm_prepare_nest(tsm_preparer *preparer, const tsm_step *step);

/* NULL while the nest is interpreted. */
static inline tsm_loop_function *tsm_compiled(const tsm_cpu_nest *nest) {
    return nest->loop ? atomic_load_explicit(&nest->loop->function, memory_order_acquire) : NULL;
}

/* Runs all of `step->nest`, on as many threads as it is worth. */
void tsm_run_nest(const tsm_cpu_step *step, const tsm_frame *frame);

/* Runs the nest on one block of its kernel's result, on this thread. */
void tsm_consume_block(const tsm_cpu_nest *nest, const tsm_frame *frame, tsm_result_block block,
                       void *scratch);

/* Stops after a step that fails. */
void tsm_run_steps(const tsm_cpu_steps *steps, const tsm_frame *frame);

/* How many tasks to cut work into, given its cost in cheap operations on one element. Waking a
 * thread takes microseconds, so less work than that stays on the calling thread. */
static inline int64_t tsm_task_count(const tsm_cpu *cpu, double cost) {
    const double cost_of_task = 1 << 15, most = 4.0 * cpu->machine.threads;
    if (cpu->machine.threads == 1 || cost < 4 * cost_of_task) return 1;
    return (int64_t)(cost / cost_of_task < most ? cost / cost_of_task : most);
}

#endif
