#include "lower/repetition.h"

bool tsm_open_loop(tsm_graph *graph, tsm_repetition *loop) {
    loop->body = tsm_body_create(graph);
    if (!loop->body || tsm_failed(graph)) return false;
    loop->turn = tsm_input(loop->body, TSM_INT64, TSM_SCALAR_SHAPE);
    for (; loop->count < TSM_MAX_STATES && loop->states[loop->count]; loop->count++) {
        tsm_value first = loop->first[loop->count] = loop->states[loop->count];
        loop->states[loop->count] = tsm_input(loop->body, first->dtype, first->shape);
    }
    return true;
}

void tsm_close_loop(tsm_graph *graph, tsm_repetition *loop, tsm_value turns) {
    tsm_graph *body = loop->body;
    tsm_add_output(body, loop->goes_on ? loop->goes_on : tsm_scalar(body, TSM_BOOL, true));
    for (int i = 0; i < loop->count; i++) tsm_add_output(body, loop->states[i]);
    tsm_value results =
        tsm_loop(graph, turns, tsm_scalar(graph, TSM_BOOL, true), loop->first, loop->count, body);
    for (int i = 0; i < loop->count; i++) loop->states[i] = tsm_project(graph, results, i);
}

tsm_value tsm_record_turn(const tsm_repetition *loop, tsm_value all, tsm_value part, int axis) {
    tsm_shape shape = *all->shape;
    shape.extents[axis] = 1;
    tsm_value place = tsm_reshape(loop->body, loop->turn, TSM_SHAPE(1));
    part = tsm_reshape(loop->body, part, &shape);
    return tsm_scatter(loop->body, all, place, part, axis, TSM_REPLACE);
}
