/* One run in progress. A session keeps idle runners, so a warm run allocates only its outputs. */
#ifndef TSM_SESSION_RUNNER_H
#define TSM_SESSION_RUNNER_H

#include "session/session.h"

/* A value that the graph takes as an input. */
typedef struct {
    int tensor;
    const tsm_tensor *value;     /* NULL for an optional input that is not given. */
    const tsm_tensor_info *info; /* NULL unless the caller gives it. */
} tsm_slot;

/* A stage that has run, and its steps' times so far. */
typedef struct {
    tsm_stage *stage;
    double *seconds;
    int first_kernel; /* How many steps the stages before it have. */
} tsm_timed_stage;

/* One execution of a stage. A loop whose shapes change makes many in one run. */
typedef struct {
    int stage;
    double start, *seconds;
} tsm_timed_visit;

typedef struct {
    tsm_arena arena;
    TSM_LIST(tsm_timed_stage) stages;
    int kernel_count;

    /* Of the last run alone. */
    bool is_last_run;
    TSM_LIST(tsm_timed_visit) visits;
    double start, end;
} tsm_profile;

struct tsm_runner {
    tsm_runner *next;
    tsm_session *session;
    tsm_arena arena;  /* For the lists, which keep their capacity from run to run. */
    tsm_arena graphs; /* For lowering and planning, which would otherwise wait on fresh pages. */
    void *workspace;
    size_t workspace_bytes;

    /* The request. Slots are the inputs, the optional inputs, any random state and the variables,
     * in that order, and the parts of those that are given are the graph's inputs. Variables'
     * updates follow the wanted tensors. */
    TSM_LIST(tsm_slot) slots;
    TSM_LIST(int) wanted, overwrites;
    int given_count;
    tsm_tensor random_state;
    uint64_t seed_and_run[2];
    const tsm_block *body; /* Or the request is one iteration of this, on its loop's operands. */

    /* How far the run has come. */
    tsm_run_context *context;
    tsm_text key;
    TSM_LIST(void *) inputs; /* The given ones, and then the outputs of stages, which it owns. */
    TSM_LIST(void *) outputs;
    TSM_LIST(tsm_tensor) loop_results;
    int stages_run;
    bool has_given_outputs; /* To the session's listener. */
    tsm_profile *profile;   /* May be NULL. */
};

static inline tsm_registry *tsm_stages_of(const tsm_runner *runner) {
    return runner->body ? &runner->session->body_stages : &runner->session->stages;
}

/* tsm_cache_find(), for the runner's present key. */
static inline tsm_stage *tsm_find_stage(const tsm_runner *runner) {
    return tsm_cache_find(runner->session, tsm_stages_of(runner), &runner->key);
}

/* ---- request.c ---- */

/* Checks the caller's tensors, and sets the runner's request, first key and given inputs. */
tsm_status tsm_read_request(tsm_runner *runner, const tsm_tensor *inputs, size_t input_count,
                            const tsm_tensor *outputs, size_t output_count, bool updates_variables,
                            tsm_error *error);

/* False if memory ran out. */
bool tsm_want(tsm_runner *runner, int tensor, int overwritten);

/* Sets the first key and the given inputs from the slots: for a body, or to start again. */
tsm_status tsm_rewind_request(tsm_runner *runner, tsm_error *error);

void tsm_write_input_key(tsm_text *key, const tsm_tensor *given);

const char *tsm_output_name(const tsm_session *session, const tsm_tensor *outputs, size_t index);

/* ---- staging.c ---- */

/* Lowers the program for the request, and runs the stages that have not run yet, but for the last,
 * which it gives. That may point into `runner->graphs`. */
tsm_status tsm_plan_rest(tsm_runner *runner, tsm_stage **last, tsm_error *error);

/* ---- run.c ---- */

/* NULL if memory ran out. */
tsm_runner *tsm_take_runner(tsm_session *session, tsm_run_context *context, tsm_profile *profile);
void tsm_return_runner(tsm_runner *runner);

/* Memory that becomes the runner's next input, until the request ends; or NULL. */
void *tsm_add_stage_output(tsm_runner *runner, size_t bytes);

/* Runs the runner's request. */
tsm_status tsm_run_stages(tsm_runner *runner, tsm_tensor *outputs, size_t count, tsm_error *error);

/* Runs a stage that does not end the run, releases it, and extends the key by its guard. */
tsm_status tsm_advance(tsm_runner *runner, tsm_stage *stage, tsm_error *error);

/* tsm_session_run(). With a profile, variables are left as they are. */
tsm_status tsm_run_request(tsm_session *session, const tsm_tensor *inputs, size_t input_count,
                           tsm_tensor *outputs, size_t output_count, tsm_profile *profile,
                           tsm_error *error);

void tsm_free_runners(tsm_session *session);

/* ---- iterate.c ---- */

/* Runs the loop that follows `stage`, whose outputs are the runner's inputs from `first` on. Its
 * results are added to the runner's inputs and to `loop_results`, and their shapes to the key. */
tsm_status tsm_iterate(tsm_runner *runner, const tsm_stage *stage, int first, tsm_error *error);

/* ---- results.c ---- */

/* tsm_prepare_output(), for any kind of output. `types` are those of its parts. */
tsm_status tsm_prepare_result(const tsm_runner *runner, tsm_tensor *output, const char *name,
                              const tsm_layout *layout, const tsm_type *types, tsm_error *error);

/* Moves an output that has strings, once it is computed, to a block that has their text too. */
tsm_status tsm_own_strings(const tsm_session *session, tsm_tensor *output, tsm_error *error);

/* ---- profile.c ---- */

/* Where the runner's next stage adds its steps' times; NULL if memory ran out. */
double *tsm_profile_stage(tsm_runner *runner, tsm_stage *stage);

#endif
