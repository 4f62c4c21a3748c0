/* An executable: a plan made ready for this CPU. Its kernels are chosen, its work is cut into tasks
 * and its constants are in memory, so it needs neither the plan nor the graph any more. It is
 * immutable, and a run keeps all of its state in a workspace, so threads may share one. */
#ifndef TSM_CPU_EXECUTABLE_H
#define TSM_CPU_EXECUTABLE_H

#include "base/text.h"
#include "codegen/tier.h"
#include "kernels/heavy.h"
#include "kernels/routines.h"
#include "plan/plan.h"

typedef struct {
    tsm_isa isa;
    const tsm_routines *routines;
    const tsm_heavy_kernels *heavy;
    tsm_machine machine;
} tsm_cpu;

/* `isa` is available. */
tsm_cpu tsm_cpu_describe(tsm_isa isa, int threads);

/* Does all of a packing's tasks. */
void tsm_cpu_pack(const tsm_cpu *cpu, const tsm_packing *packing, const void *source, void *packed);

/* A constant's dense elements or, if `packing` is not NULL, those from element `offset` on, packed.
 */
typedef struct {
    tsm_value value;
    const tsm_packing *packing;
    int64_t offset;
} tsm_constant_request;

/* Supplies constants that stay valid for as long as the executable is used. */
typedef struct {
    tsm_status (*fetch)(void *context, tsm_constant_request request, const void **data,
                        tsm_error *error);
    void *context;
} tsm_constant_source;

typedef struct tsm_executable tsm_executable;

/* The executable lives in `arena`, and borrows `cpu`. */
tsm_status tsm_executable_create(tsm_arena *arena, const tsm_cpu *cpu, const tsm_plan *plan,
                                 tsm_constant_source constants, tsm_executable **executable,
                                 tsm_error *error);

/* Makes its loops known to `tier`, whose code it runs once there is any. Do so before it is shared.
 * False if memory ran out. */
bool tsm_executable_enlist(tsm_executable *executable, tsm_tier *tier);

/* Adds those of its loops that compiling would speed up to one count or the other. */
void tsm_executable_count_loops(const tsm_executable *executable, int *compiled, int *interpreted);

size_t tsm_executable_workspace_bytes(const tsm_executable *executable);
int64_t tsm_executable_arena_bytes(const tsm_executable *executable);
int tsm_executable_step_count(const tsm_executable *executable);

/* Inputs and outputs are dense, and apart unless the plan overwrites one with the other. The
 * workspace is aligned to TSM_ALIGNMENT. If `seconds` is not NULL, each step adds its time there.
 * Only host functions allocate. It fails in one of those, on a bad index, or by being cancelled. */
tsm_status tsm_executable_run(const tsm_executable *executable, void *const *inputs,
                              void *const *outputs, void *workspace, tsm_run_context *context,
                              double *seconds, tsm_error *error);

/* These append members of the JSON object that tsm_session_profile() gives for a step: what it
 * computes, and how this backend runs it. */
void tsm_executable_report(const tsm_executable *executable, int index, double seconds,
                           tsm_text *json);
void tsm_executable_report_tier(const tsm_executable *executable, int index, tsm_text *json);

#endif
