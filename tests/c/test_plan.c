/* When plans work in place, and when they must not. */
#include "check.h"
#include "graph/build.h"
#include "plan/plan.h"

static tsm_arena arena;

static tsm_graph *new_graph(void) {
    tsm_arena_release(&arena);
    tsm_graph *graph = tsm_graph_create(&arena);
    REQUIRE(graph);
    return graph;
}

/* Plans the graph with `update`, its last output, overwriting its first input. */
static const tsm_plan *plan_update(tsm_graph *graph, tsm_value update) {
    int overwrites[] = {-1, -1};
    overwrites[graph->outputs.count] = 0;
    tsm_add_output(graph, update);
    REQUIRE(!tsm_failed(graph));
    const tsm_plan *plan =
        tsm_plan_graph(&arena, graph, (tsm_plan_options){overwrites, true, true});
    REQUIRE(plan);
    return plan;
}

enum { STATE_BYTES = 1000 * 64 * 4 };

static tsm_value add_state(tsm_graph *graph) {
    return tsm_input(graph, TSM_FLOAT32, TSM_SHAPE(1000, 64));
}

static tsm_value write_row(tsm_graph *graph, tsm_value state) {
    tsm_value position = tsm_wrap_index(graph, tsm_input(graph, TSM_INT64, TSM_SHAPE(1)), 1000);
    tsm_value row = tsm_input(graph, TSM_FLOAT32, TSM_SHAPE(1, 64));
    return tsm_scatter(graph, state, position, row, 0, TSM_REPLACE);
}

static void elementwise_update_needs_no_memory(void) {
    tsm_graph *graph = new_graph();
    tsm_value state = add_state(graph);
    const tsm_plan *plan = plan_update(graph, tsm_add(graph, state, tsm_exp(graph, state)));
    CHECK(plan->steps.count == 1);
    CHECK(plan->arena_bytes == 0);
}

static void scatter_into_state_copies_nothing(void) {
    tsm_graph *graph = new_graph();
    tsm_value written = write_row(graph, add_state(graph));
    tsm_add_output(graph, tsm_reduce(graph, TSM_OP_ADD, written, tsm_axis_bit(1)));
    const tsm_plan *plan = plan_update(graph, written);
    CHECK(plan->steps.count == 3); /* The check, the scatter and the sum. */
    CHECK(plan->arena_bytes < STATE_BYTES);
}

static void successive_window_updates_copy_nothing(void) {
    tsm_graph *graph = new_graph();
    tsm_value state = add_state(graph), patch = tsm_input(graph, TSM_FLOAT32, TSM_SHAPE(2, 64));
    state = tsm_update(graph, state, patch, &(tsm_section){{5, 0}, {1, 1}});
    state = tsm_update(graph, state, tsm_negate(graph, patch), &(tsm_section){{9, 0}, {3, 1}});
    const tsm_plan *plan = plan_update(graph, state);
    CHECK(plan->steps.count == 2);
    CHECK(plan->arena_bytes == 0);
}

static void later_reader_of_old_state_forces_a_copy(void) {
    tsm_graph *graph = new_graph();
    tsm_value state = add_state(graph), written = write_row(graph, state);
    tsm_add_output(graph, tsm_subtract(graph, written, state));
    CHECK(plan_update(graph, written)->arena_bytes >= STATE_BYTES);
}

static void state_waits_for_a_later_check(void) {
    tsm_graph *graph = new_graph();
    tsm_value written = write_row(graph, add_state(graph));
    tsm_value token = tsm_wrap_index(graph, tsm_input(graph, TSM_INT64, TSM_SHAPE(7)), 1000);
    tsm_add_output(graph, tsm_gather(graph, written, token, 0));
    const tsm_plan *plan = plan_update(graph, written);
    const tsm_step *last = &plan->steps.items[plan->steps.count - 1];
    CHECK(plan->arena_bytes >= STATE_BYTES);
    CHECK(last->nest->accesses.items[0].buffer->space == TSM_IN_OUTPUT);
    CHECK(!last->may_fail && last[-1].may_fail);
}

static void loop_updates_its_state_in_place(void) {
    tsm_graph *graph = new_graph();
    tsm_value first = add_state(graph), row = tsm_input(graph, TSM_FLOAT32, TSM_SHAPE(1, 64));
    tsm_graph *body = tsm_body_create(graph);
    REQUIRE(body);
    tsm_value iteration = tsm_input(body, TSM_INT64, TSM_SCALAR_SHAPE), state = add_state(body);
    tsm_value position = tsm_reshape(body, iteration, TSM_SHAPE(1));
    tsm_value always = tsm_scalar(graph, TSM_BOOL, 1), limit = tsm_integer(graph, TSM_INT64, 1000);
    tsm_add_output(body, always);
    tsm_add_output(body, tsm_scatter(body, state, position, row, 0, TSM_OP_ADD));
    tsm_value loop = tsm_loop(graph, limit, always, &first, 1, body);
    const tsm_plan *plan = plan_update(graph, tsm_project(graph, loop, 0));
    /* It may be cancelled halfway, so it works on a copy. But no iteration copies anything. */
    REQUIRE(plan->steps.count == 3);
    CHECK(plan->arena_bytes == STATE_BYTES);
    CHECK(plan->steps.items[1].bodies[0]->arena_bytes == 0);
}

int main(void) {
    RUN(elementwise_update_needs_no_memory);
    RUN(scatter_into_state_copies_nothing);
    RUN(successive_window_updates_copy_nothing);
    RUN(later_reader_of_old_state_forces_a_copy);
    RUN(state_waits_for_a_later_check);
    RUN(loop_updates_its_state_in_place);
    tsm_arena_release(&arena);
    return finish();
}
