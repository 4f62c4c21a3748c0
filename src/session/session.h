/* The inside of a session.
 *
 * A run is a chain of stages, usually one. Each is found in the cache by a key that holds the run's
 * input shapes, its choice of outputs, and the guards of the stages before it. On a miss the
 * program is lowered again. What is costly to make, the constants, is shared by all stages.
 *
 * Locks, outermost first: a trainer's `lock` for each of its calls; `variables_lock` for a whole
 * run of a session that has variables; `planning_lock` for making and destroying stages and
 * constants; `cache_lock`, briefly. A stage runs without those last two and, on a device, under
 * the lock of `device`. The device's own lock is the innermost of all. */
#ifndef TSM_SESSION_SESSION_H
#define TSM_SESSION_SESSION_H

#include <pthread.h>
#include <string.h>

#include "gpu/executable.h"
#include "graph/type.h"
#include "lower/program.h"
#include "session/registry.h"

typedef struct tsm_backend tsm_backend;
typedef struct tsm_constant tsm_constant;
typedef struct tsm_runner tsm_runner;

typedef struct {
    int tensor, update; /* -1 if nothing updates it. */
    tsm_tensor value;
    /* NULL unless it is kept on a device, which a scalar never is. `value` may then be stale. */
    tsm_gpu_mirror *mirror;
    bool owns_mirror;
} tsm_session_variable;

struct tsm_session {
    tsm_allocator allocator;      /* It has a budget: see base/budget.h. */
    tsm_session *_Atomic sibling; /* A trainer's other session, on the same budget; or NULL. */
    tsm_model *model;
    tsm_program *program;
    tsm_ports inputs, optional_inputs, outputs;
    const tsm_backend *backend;
    tsm_cpu cpu;
    tsm_gpu_workspace device; /* Its `gpu` is NULL on the CPU. */
    tsm_tier *tier;
    tsm_compile compile;
    tsm_engine engine;
    size_t capacity;
    tsm_watcher watcher;
    tsm_listener listener;       /* A plan that is made while there is one has eager outputs. */
    size_t kept_workspace_bytes; /* By each idle runner. 0: no limit. */
    atomic_uint cancellations;
    atomic_uint forks; /* For tsm_mend_after_fork(). */

    pthread_mutex_t variables_lock;
    atomic_bool is_changing_variables; /* Only while the lock is held, unless a fork came. */
    tsm_session_variable *variables;
    int variable_count;
    bool borrows_variables; /* Their memory is not the session's. */
    bool takes_some_inputs; /* A run may leave out any input that its outputs do not need. */

    pthread_mutex_t planning_lock;
    tsm_registry constants;
    tsm_statistics statistics;

    pthread_mutex_t cache_lock;
    /* Those of loops' bodies are apart, so that a long loop cannot evict the rest of its model. */
    tsm_registry stages, body_stages;
    uint64_t clock;
    tsm_runner *idle_runners;
    uint64_t seed, runs_since_seed;
};

/* ---- session.c ---- */

/* Reads as much of the struct as the caller's version has, and checks it. `given` may be NULL. */
tsm_status tsm_read_options(const tsm_options *given, tsm_options *options, tsm_error *error);

/* The next run draws as if `runs` had begun since the seed was set. */
void tsm_set_random_state(tsm_session *session, uint64_t seed, uint64_t runs);

/* ---- run.c ---- */

/* After memory has run out, gives up all that the session and its sibling keep only to be quick.
 * False, with nothing given up, if the memory limit was not the cause, or that could not help. */
bool tsm_make_room(tsm_session *session);

/* ---- fork.c ---- */

/* Each public function calls this before it takes any of the locks. */
void tsm_enter_session(tsm_session *session);

/* Fails, without the lock, in a child that was forked while the variables were being changed. */
tsm_status tsm_lock_variables(tsm_session *session, tsm_error *error);

/* ---- constants.c: under the planning lock ---- */

/* Finds or makes a constant, and takes a share of it. It goes when its last share is given up. The
 * data of one on the device is its tsm_gpu_block. */
tsm_status tsm_constant_obtain(tsm_session *session, tsm_constant_request request,
                               bool is_on_device, tsm_constant **constant, tsm_error *error);
void tsm_constant_release(tsm_session *session, tsm_constant *constant);
const void *tsm_constant_data(const tsm_constant *constant);

/* ---- stage.c: under the planning lock ---- */

/* Which of the last stage's outputs, taken in order, make up one of the run's. */
typedef struct {
    tsm_kind kind;
    tsm_dtype dtype;
    int part_count;
} tsm_layout;

typedef struct {
    int tensor;
    tsm_layout layout;
} tsm_loop_operand;

/* A graph that is ready to run. Unless it ends the run, all of its outputs are further inputs to
 * the stages after it. The first is then its guard; or else the first ones are the operands of a
 * loop, whose results are further inputs too, and whose shapes guard what follows. */
typedef struct {
    tsm_entry entry;
    tsm_arena arena; /* The stage itself is in it. */
    const tsm_backend *backend;
    tsm_executable *executable; /* On a device it has no constants, and only describes the steps. */
    tsm_gpu_executable *on_device;
    const tsm_graph *graph; /* Instead, for the reference engine. Such a stage is never cached. */
    TSM_LIST(tsm_constant *) constants;
    tsm_type *outputs;
    int output_count;
    const tsm_layout *layouts;        /* NULL unless it ends the run. */
    const tsm_loop_operand *operands; /* NULL unless `loop` follows it. */
    tsm_open_loop loop;

    int users; /* These two are under the cache lock. */
    uint64_t last_used;
} tsm_stage;

/* Runs the engine's passes on `graph`, and plans it in its arena. NULL after failing the graph. */
const tsm_plan *tsm_stage_plan(const tsm_session *session, tsm_graph *graph,
                               tsm_plan_options options);

/* Does that and prepares the plan, unless the engine runs graphs as they are. A stage that is for
 * no runner computes a constant, and does so on the CPU. */
tsm_status tsm_stage_create(tsm_session *session, const tsm_runner *runner, tsm_graph *graph,
                            tsm_plan_options options, tsm_stage **stage, tsm_error *error);

/* Lets a stage that will run again use the compiled tier. It is destroyed if that fails. */
tsm_status tsm_stage_enlist(tsm_session *session, tsm_stage *stage, tsm_error *error);

void tsm_stage_destroy(tsm_session *session, tsm_stage *stage);

static inline size_t tsm_type_bytes(const tsm_type *type) {
    return (size_t)tsm_shape_product(&type->shape, 0, type->shape.rank) *
           tsm_dtype_size(type->dtype);
}

static inline tsm_tensor tsm_tensor_of(const tsm_type *type, void *data) {
    tsm_tensor tensor = {NULL, type->dtype, type->shape.rank, .data = data};
    memcpy(tensor.shape, type->shape.extents, sizeof tensor.shape);
    return tensor;
}

/* ---- cache.c ---- */

/* The stage, which is not evicted until it is released; or NULL. */
tsm_stage *tsm_cache_find(tsm_session *session, tsm_registry *stages, const tsm_text *key);
void tsm_cache_release(tsm_session *session, tsm_stage *stage);

/* Under the planning lock. Takes `stage`, and leaves it as tsm_cache_find() would. */
tsm_status tsm_cache_add(tsm_session *session, tsm_registry *stages, const tsm_text *key,
                         tsm_stage *stage, tsm_error *error);

/* Under the planning lock. Evicts stages until there are at most `capacity` of each sort. */
void tsm_cache_trim(tsm_session *session, size_t capacity);

/* ---- variables.c ---- */

tsm_status tsm_add_variables(tsm_session *session, const tsm_variable *variables, size_t count,
                             tsm_error *error);

/* Instead, makes room for `count` variables in memory that outlives the session. Each is borrowed
 * in turn, has the name of one of the model's initializers, and has no update yet. `shared` is
 * NULL, or the mirror of another session's variable in the same memory. */
tsm_status tsm_prepare_to_borrow(tsm_session *session, int count, tsm_error *error);
tsm_status tsm_borrow_variable(tsm_session *session, const tsm_tensor *value,
                               tsm_gpu_mirror *shared, tsm_error *error);

void tsm_release_variables(tsm_session *session);

/* Between runs: before the memory of `variable->value` is read, and after all of it is written. */
static inline tsm_status tsm_fetch_variable(const tsm_session_variable *variable,
                                            tsm_error *error) {
    return variable->mirror ? tsm_gpu_update_host(variable->mirror, error) : TSM_OK;
}

static inline void tsm_note_written(const tsm_session_variable *variable) {
    if (variable->mirror) variable->mirror->state = TSM_NEWER_ON_HOST;
}

/* ---- request.c: checks a caller's tensors ---- */

/* That `tensor` is well formed, and has the kind, the type and the shape that `info` declares. */
tsm_status tsm_check_input(const tsm_tensor *tensor, const tsm_tensor_info *info, tsm_error *error);

/* Allocates `tensor`, or checks that the caller's has the type. */
tsm_status tsm_prepare_output(const tsm_session *session, tsm_tensor *tensor, const char *name,
                              const tsm_type *type, tsm_error *error);

size_t tsm_tensor_bytes(const tsm_tensor *tensor);

/* A tensor is its own one part. */
static inline size_t tsm_part_count(const tsm_tensor *value) {
    return value->kind == TSM_TENSOR ? 1 : value->kind == TSM_NOTHING ? 0 : value->part_count;
}

static inline const tsm_tensor *tsm_part_at(const tsm_tensor *value, size_t index) {
    return value->kind == TSM_TENSOR ? value : (const tsm_tensor *)value->data + index;
}

/* Adds `lead` and the ports' names to the message. */
void tsm_list_ports(tsm_error *error, const char *lead, const tsm_ports *ports);

#endif
