/* Keeps runs short. A valid model may ask for any amount of arithmetic, or loop for ever, and that
 * is no finding. So the linker sends three of the library's calls here, where a run is cancelled
 * once it has asked for too much. Effort is counted and not timed, so a finding always replays.
 * Lowering and planning are never cut short: they have to be quick for any model. */
#include "base/error.h"
#include "fuzz.h"
#include "graph/build.h"
#include "graph/evaluate.h"
#include "session/session.h"

#define WRAP(name)                                         \
    __typeof__(name) real_##name __asm__("__real_" #name); \
    __typeof__(name) wrap_##name __asm__("__wrap_" #name)

WRAP(tsm_check_cancelled);
WRAP(tsm_evaluate_graph);
WRAP(tsm_stage_create);

enum { MOST_OPERATIONS = 1 << 20, MOST_ITERATIONS = 256 };

static double operations, in_bodies;
static int iterations;

void rest(void) { operations = in_bodies = iterations = 0; }

static double taps_of(tsm_value node) {
    double taps = 1;
    for (int i = 0; i < tsm_rank(node->operands[0]) - 2; i++) {
        taps *= (double)node->window->axes[i].size;
    }
    return taps;
}

/* At most how many times each element of the node, or of its largest operand, is used. */
static double reuse_of(tsm_value node) {
    const tsm_value *operands = node->operands;
    switch (node->primitive) {
    case TSM_OP_MATMUL:
    case TSM_OP_BLOCK_MATMUL: return (double)tsm_extent(operands[0], -1);
    case TSM_OP_CONVOLUTION:
    case TSM_OP_FILTER_GRADIENT: return taps_of(node) * (double)tsm_extent(operands[0], -1);
    case TSM_OP_POOL:
    case TSM_OP_UNPOOL: return taps_of(node);
    case TSM_OP_FOURIER: return (double)tsm_extent(node, -2);
    case TSM_OP_FOREST: return (double)operands[1]->count;
    case TSM_OP_HOST:
    case TSM_OP_ARGSORT: return 64;
    default: return 1;
    }
}

static double operations_of(const tsm_graph *graph) {
    double total = 0;
    for (int id = 0; id < graph->nodes.count; id++) {
        tsm_value node = graph->nodes.items[id];
        int64_t count = node->count;
        for (int i = 0; i < node->operand_count; i++) {
            count = tsm_max(count, node->operands[i]->count);
        }
        total += (double)count * reuse_of(node);
        for (int i = 0; i < tsm_body_count(node); i++) {
            double body = operations_of(node->bodies->graphs[i]);
            if (body > in_bodies) in_bodies = body;
            total += body;
        }
    }
    return total;
}

static tsm_status spend(double more, tsm_error *error) {
    operations += more;
    if (operations <= MOST_OPERATIONS && iterations <= MOST_ITERATIONS) return TSM_OK;
    return tsm_report(error, TSM_CANCELLED, "that is enough");
}

tsm_status wrap_tsm_check_cancelled(tsm_run_context *context, tsm_error *error) {
    (void)context;
    iterations++;
    return spend(in_bodies, error);
}

tsm_status wrap_tsm_evaluate_graph(const tsm_graph *graph, const void *const *inputs,
                                   void *const *outputs, const tsm_allocator *allocator,
                                   tsm_error *error) {
    tsm_status status = spend(operations_of(graph), error);
    if (status != TSM_OK) return status;
    return real_tsm_evaluate_graph(graph, inputs, outputs, allocator, error);
}

/* A stage is made whatever its size, and only then refused. */
tsm_status wrap_tsm_stage_create(tsm_session *session, const tsm_runner *runner, tsm_graph *graph,
                                 tsm_plan_options options, tsm_stage **stage, tsm_error *error) {
    double more = operations_of(graph);
    tsm_status status = real_tsm_stage_create(session, runner, graph, options, stage, error);
    if (status != TSM_OK) return status;
    status = spend(more, error);
    if (status != TSM_OK) tsm_stage_destroy(session, *stage);
    return status;
}
