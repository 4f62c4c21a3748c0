/* What runs a stage's plan: the CPU, or a device. Nothing else in a session tells them apart, but
 * for where its constants and its variables are kept. */
#ifndef TSM_SESSION_BACKEND_H
#define TSM_SESSION_BACKEND_H

#include "session/runner.h"

typedef struct {
    tsm_session *session;
    const tsm_runner *runner; /* NULL if the stage computes a constant. */
    tsm_stage *stage;
    const tsm_graph *graph;
    const tsm_plan *plan;
    const int *overwrites;
} tsm_stage_source;

struct tsm_backend {
    /* Gives the stage its executable. Whether or not it fails, `release` follows in the end. */
    tsm_status (*prepare)(tsm_stage_source *source, tsm_error *error);
    void (*release)(tsm_stage *stage); /* May be NULL. */

    /* On the runner's inputs. `seconds` is as for tsm_executable_run(). */
    tsm_status (*run)(tsm_runner *runner, const tsm_stage *stage, void *const *outputs,
                      double *seconds, tsm_error *error);

    /* Gives up the working memory that the session's runs share. May be NULL. */
    void (*free_workspace)(tsm_session *session);
    /* Appends the members of a step's JSON object that tell how it runs. */
    void (*report)(const tsm_stage *stage, int step, tsm_text *json);

    bool compiles_loops;  /* By the compiled tier. */
    bool aligns_captures; /* As in tsm_plan_options. */
};

extern const tsm_backend tsm_cpu_backend, tsm_device_backend;

/* Obtains a constant, whose share the stage keeps. The stage's arena escapes when it runs out. */
tsm_status tsm_hold_constant(const tsm_stage_source *source, tsm_constant_request request,
                             bool is_on_device, const void **data, tsm_error *error);

/* The same in the host's memory, as a tsm_constant_source's `fetch`. */
tsm_status tsm_fetch_for_cpu(void *source, tsm_constant_request request, const void **data,
                             tsm_error *error);

#endif
