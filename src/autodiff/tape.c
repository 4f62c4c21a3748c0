#include "autodiff/tape.h"

#include "autodiff/backward.h"
#include "graph/shorthand.h"
#include "graph/type.h"

/* For a tape that is made before its length is known. It is cleared at each run. */
enum { SPARE_BYTES = 1 << 20, LEAST_ROWS = 32, MOST_ROWS = 1024 };

static tsm_value truth(tsm_graph *graph) { return tsm_scalar(graph, TSM_BOOL, true); }

/* A loop's body again, which may be given more states before it is closed. */
typedef struct {
    tsm_value loop;
    tsm_graph *body;
    tsm_values first;  /* The first value of each state. */
    tsm_value *inputs; /* For the original body. */
} replica;

static tsm_value add_state(replica *copy, tsm_value first) {
    tsm_append_value(copy->body, &copy->first, first);
    return tsm_input(copy->body, first->dtype, first->shape);
}

/* `start` is indexed like the body's inputs. False after failing the graph. */
static bool open_replica(tsm_graph *graph, tsm_value loop, const tsm_value *start, replica *copy) {
    int count = loop->operand_count - 1;
    *copy = (replica){loop, .inputs = TSM_GRAPH_NEW(graph, tsm_value, count)};
    copy->body = tsm_body_create(graph);
    if (!copy->body) return false;
    copy->inputs[0] = tsm_input(copy->body, TSM_INT64, TSM_SCALAR_SHAPE);
    for (int i = 1; i < count; i++) {
        copy->inputs[i] = i <= tsm_result_count(loop) ? add_state(copy, start[i]) : start[i];
    }
    return true;
}

/* `added` are the next values of the added states. With no `condition`, it takes all `turns`. */
static tsm_value close_replica(tsm_graph *graph, const replica *copy, tsm_value turns,
                               tsm_value condition, tsm_values added) {
    const tsm_graph *original = copy->loop->bodies->graphs[0];
    tsm_graph *body = copy->body;
    for (int i = original->outputs.count; i < original->inputs.count; i++) {
        copy->inputs[i] = tsm_pass_in(body, copy->inputs[i]);
    }
    const tsm_value *copies = tsm_inline(body, original, copy->inputs);
    for (int i = 0; copies && i < original->outputs.count; i++) {
        tsm_add_output(body, i || condition ? copies[original->outputs.items[i]->id] : truth(body));
    }
    for (int i = 0; i < added.count; i++) tsm_add_output(body, added.items[i]);
    if (!condition) condition = truth(graph);
    return tsm_loop(graph, turns, condition, copy->first.items, copy->first.count, body);
}

static bool never_ends_early(tsm_value loop) {
    double goes_on;
    return tsm_is_uniform(loop->bodies->graphs[0]->outputs.items[0], &goes_on) && goes_on != 0;
}

static tsm_value count_turns(tsm_graph *graph, tsm_value loop) {
    tsm_value limit = loop->operands[0], condition = loop->operands[1];
    tsm_value zero = tsm_integer(graph, TSM_INT64, 0);
    if (never_ends_early(loop)) {
        return tsm_select(graph, condition, tsm_maximum(graph, limit, zero), zero);
    }
    replica copy;
    if (!open_replica(graph, loop, loop->operands + 1, &copy)) return TSM_POISON;
    tsm_value next = tsm_plus(copy.body, add_state(&copy, zero), 1);
    tsm_value results = close_replica(graph, &copy, limit, condition, (tsm_values){&next, 1, 1});
    return tsm_project(graph, results, tsm_result_count(loop));
}

static bool changes(tsm_value loop, int state) {
    const tsm_graph *body = loop->bodies->graphs[0];
    return body->outputs.items[state] != body->inputs.items[state];
}

/* How many rows to make. Sets the stride, if they may be too few. */
static int64_t choose_rows(tsm_graph *graph, tsm_tape *tape) {
    int64_t bytes = 1;
    for (int i = 1; i <= tsm_result_count(tape->loop); i++) {
        bytes += (int64_t)tsm_bytes(tape->loop->operands[1 + i]);
    }
    int64_t rows = tsm_clamp(SPARE_BYTES / bytes, LEAST_ROWS, MOST_ROWS);
    double limit;
    bool has_limit = tsm_is_uniform(tape->loop->operands[0], &limit);
    if (!tape->turns->is_constant && has_limit && limit <= (double)rows) return (int64_t)limit;
    if (tape->turns->is_constant || graph->stager) {
        const int64_t *turns = tsm_read(graph, tape->turns);
        tape->turns = tsm_integer(graph, TSM_INT64, turns ? *turns : 0);
        return turns ? *turns : 0;
    }
    tsm_value spare = tsm_over(graph, tsm_plus(graph, tape->turns, -1), (double)rows);
    tape->stride = tsm_plus(graph, spare, 1);
    return rows + 1;
}

/* Rounding up makes the iteration at a multiple of the stride the last to write to its row. */
static tsm_value row_to_write(tsm_graph *body, const tsm_tape *tape, tsm_value number) {
    if (tape->stride) {
        number = tsm_add(body, number, tsm_plus(body, tape->stride, -1));
        number = tsm_divide(body, number, tape->stride);
    }
    return tsm_reshape(body, number, TSM_SHAPE(1));
}

tsm_tape tsm_record(tsm_graph *graph, tsm_value loop, const bool *is_read) {
    int count = tsm_result_count(loop);
    tsm_tape tape = {loop, count_turns(graph, loop)};
    tape.rows = TSM_GRAPH_NEW(graph, tsm_value, 1 + count);
    bool is_needed = false;
    for (int i = 1; i <= count; i++) is_needed |= is_read[i] && changes(loop, i);
    if (!is_needed) return tape;

    int64_t rows = tsm_max(choose_rows(graph, &tape), 1);
    replica copy;
    if (!open_replica(graph, loop, loop->operands + 1, &copy)) return tape;
    for (int i = 1; i <= count; i++) {
        tsm_value state = copy.inputs[i];
        if (!changes(loop, i) || !(is_read[i] || tape.stride)) continue;
        tape.rows[i] =
            add_state(&copy, tsm_full(graph, state->dtype, TSM_SHAPE(rows, state->count), 0));
    }
    /* Written first, so that the states can then be updated in place. */
    tsm_value place = row_to_write(copy.body, &tape, copy.inputs[0]);
    tsm_values written = {0};
    for (int i = 1; i <= count; i++) {
        if (!tape.rows[i]) continue;
        tsm_value row = tsm_reshape(copy.body, copy.inputs[i], TSM_SHAPE(1, copy.inputs[i]->count));
        row = tsm_scatter(copy.body, tape.rows[i], place, row, 0, TSM_REPLACE);
        tsm_append_value(copy.body, &written, row);
    }
    tsm_value results = close_replica(graph, &copy, tape.turns, NULL, written);
    if (!tsm_failed(graph) && never_ends_early(loop) && !tape.stride &&
        results->operands[0] == loop->operands[0] && results->operands[1] == loop->operands[1]) {
        tsm_share_tape(loop, results);
    }
    for (int i = 1, result = count; i <= count; i++) {
        if (tape.rows[i]) tape.rows[i] = tsm_project(graph, results, result++);
    }
    return tape;
}

void tsm_rewind(tsm_graph *graph, const tsm_tape *tape, tsm_value number, tsm_value *inputs) {
    tsm_value loop = tape->loop;
    tsm_value row = tape->stride ? tsm_divide(graph, number, tape->stride) : number;
    inputs[0] = number;
    for (int i = 1; i < loop->operand_count - 1; i++) {
        inputs[i] = loop->operands[1 + i];
        if (i > tsm_result_count(loop) || !tape->rows[i]) continue;
        inputs[i] = tsm_reshape(graph, tsm_gather(graph, tape->rows[i], row, 0), inputs[i]->shape);
    }
    replica copy;
    if (!tape->stride || !open_replica(graph, loop, inputs, &copy)) return;
    tsm_value kept = tsm_multiply(graph, row, tape->stride);
    copy.inputs[0] = tsm_add(copy.body, copy.inputs[0], kept);
    tsm_value turns = tsm_subtract(graph, number, kept);
    tsm_value results = close_replica(graph, &copy, turns, NULL, (tsm_values){0});
    for (int i = 1; i <= tsm_result_count(loop); i++)
        inputs[i] = tsm_project(graph, results, i - 1);
}
