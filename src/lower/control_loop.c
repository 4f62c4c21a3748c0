/* Loop and Scan. Both become one loop primitive, in which each scan output is one more state: a
 * buffer with a row for every iteration. A loop whose states change shape, or whose body needs the
 * iteration's values to know a shape, cannot be that. It is unrolled if that makes one plan, and
 * otherwise the session runs its body again and again. */
#include <inttypes.h>
#include <string.h>

#include "lower/appending.h"
#include "lower/container.h"
#include "lower/formulas.h"
#include "lower/resolved.h"

/* Each unrolled iteration adds nodes, and a stage if the condition is computed. */
enum { UNROLL_LIMIT = 4096 };

typedef struct {
    tsm_onnx_node *node;
    const tsm_block *body;
    bool is_scan;        /* The body has no iteration number and no condition. */
    tsm_value limit;     /* An int64 scalar. */
    tsm_value condition; /* A bool scalar, or NULL if the limit alone ends the loop. */
    /* The first states, and then the sequences that are scanned along their first axis. */
    tsm_value *inputs;
    int state_count, sequence_count, scan_count;
    int64_t earlier_iterations; /* For the items of a batch before this one. */
} loop;

/* What one iteration gives. `values` are the states and then the scan outputs' rows. */
typedef struct {
    tsm_value condition;
    tsm_value *values; /* NULL after a failure. */
} iteration;

static tsm_value truth(tsm_graph *graph) { return tsm_integer(graph, TSM_BOOL, 1); }

static tsm_value first_condition(tsm_graph *graph, const loop *self) {
    return self->condition ? self->condition : truth(graph);
}

/* Some exporters declare the iteration's number and the condition as vectors of one element. */
static tsm_value as_declared(tsm_graph *graph, const loop *self, int input, tsm_value scalar) {
    const tsm_model_values *inputs = &self->body->source->inputs;
    bool is_vector = input < inputs->count && inputs->items[input].info.rank == 1;
    return is_vector ? tsm_reshape(graph, scalar, TSM_SHAPE(1)) : scalar;
}

static tsm_value row_of(tsm_graph *graph, tsm_value sequence, tsm_value number) {
    if (tsm_extent(sequence, 0) > 0) return tsm_gather(graph, sequence, number, 0);
    /* No iteration will run, but the body is lowered for its shapes. */
    return tsm_squeeze(graph, tsm_reduce(graph, TSM_OP_MAXIMUM, sequence, 1), 1);
}

/* The body's inputs. They have no items after a failure. */
static tsm_values arguments_for(tsm_graph *graph, const loop *self, tsm_value number,
                                const tsm_value *states) {
    int count = 0;
    tsm_value *arguments =
        TSM_GRAPH_NEW(graph, tsm_value, 2 + self->state_count + self->sequence_count);
    if (!arguments) return (tsm_values){0};
    if (!self->is_scan) {
        arguments[count++] = as_declared(graph, self, 0, number);
        arguments[count++] = as_declared(graph, self, 1, truth(graph));
    }
    for (int i = 0; i < self->state_count; i++) arguments[count++] = states[i];
    for (int i = 0; i < self->sequence_count; i++) {
        arguments[count++] = row_of(graph, self->inputs[self->state_count + i], number);
    }
    return (tsm_values){arguments, count, count};
}

static iteration iterate(tsm_graph *graph, const loop *self, tsm_value number,
                         const tsm_value *states) {
    tsm_values arguments = arguments_for(graph, self, number, states);
    if (!arguments.items) return (iteration){0};
    self->node->iteration = tsm_plus(graph, number, (double)self->earlier_iterations);
    tsm_value *results =
        tsm_lower_block(graph, self->node, self->body, arguments.items, arguments.count);
    if (!results) return (iteration){0};
    tsm_value condition = self->condition ? results[0] : truth(graph);
    condition = tsm_control_scalar(graph, condition, TSM_BOOL, "the body's condition");
    return (iteration){condition, tsm_failed(graph) ? NULL : results + !self->is_scan};
}

static tsm_value zero_rows(tsm_graph *graph, int64_t count, tsm_dtype dtype, int rank,
                           const int64_t *extents) {
    if (rank >= TSM_MAX_RANK) {
        return tsm_fail(graph, TSM_UNSUPPORTED, "a scan output has more than %d axes",
                        TSM_MAX_RANK);
    }
    tsm_shape shape = {1, {count}};
    for (int axis = 0; axis < rank; axis++) shape.extents[shape.rank++] = tsm_max(extents[axis], 0);
    return tsm_full(graph, dtype, &shape, 0);
}

/* ---- As a loop primitive ---- */

typedef struct {
    tsm_graph *graph;
    tsm_value number;
    tsm_value *states;
    iteration next;
} loop_body;

/* A body that carries `states`: the loop's own, whose next values it has as outputs, and then any
 * that the caller adds outputs for. Its graph is NULL after failing `graph`. */
static loop_body lower_body(tsm_graph *graph, const loop *self, const tsm_value *states,
                            int count) {
    loop_body body = {.states = TSM_GRAPH_NEW(graph, tsm_value, count)};
    body.graph = tsm_body_create(graph);
    if (!body.graph) return body;
    body.number = tsm_input(body.graph, TSM_INT64, TSM_SCALAR_SHAPE);
    for (int i = 0; i < count; i++) {
        body.states[i] = tsm_input(body.graph, states[i]->dtype, states[i]->shape);
    }
    body.next = iterate(body.graph, self, body.number, body.states);
    if (!body.next.values) return body;
    tsm_add_output(body.graph, body.next.condition);
    for (int i = 0; i < self->state_count; i++) tsm_add_output(body.graph, body.next.values[i]);
    return body;
}

static bool keeps_shapes(const loop *self, const loop_body *body) {
    if (!body->next.values || tsm_failed(body->graph)) return false;
    for (int i = 0; i < self->state_count; i++) {
        if (!tsm_same_type(body->states[i], body->next.values[i])) return false;
    }
    return true;
}

/* How many iterations will run. If the body's condition has a say, that takes running the loop once
 * without its scan outputs; `trial` then counts in its one extra state. */
static int64_t count_iterations(tsm_graph *graph, const loop *self, const loop_body *trial,
                                const tsm_value *states) {
    tsm_value condition = first_condition(graph, self), zero = states[self->state_count], count;
    double goes_on;
    if (tsm_is_uniform(trial->next.condition, &goes_on) && goes_on != 0) {
        count = tsm_select(graph, condition, tsm_maximum(graph, self->limit, zero), zero);
    } else {
        tsm_value one = tsm_integer(trial->graph, TSM_INT64, 1);
        tsm_add_output(trial->graph, tsm_add(trial->graph, trial->number, one));
        count =
            tsm_loop(graph, self->limit, condition, states, self->state_count + 1, trial->graph);
        count = tsm_project(graph, count, self->state_count);
    }
    const int64_t *known = tsm_read(graph, count);
    return known ? *known : 0;
}

static void project_all(tsm_graph *graph, tsm_value tuple, tsm_value *results, int count) {
    for (int i = 0; i < count; i++) results[i] = tsm_project(graph, tuple, i);
}

/* `results` holds the first states on entry. */
static void roll_with_scans(tsm_graph *graph, const loop *self, const loop_body *trial,
                            tsm_value *results) {
    int total = self->state_count + self->scan_count;
    int64_t count = count_iterations(graph, self, trial, results);
    for (int i = self->state_count; i < total; i++) {
        tsm_value row = trial->next.values[i];
        results[i] = zero_rows(graph, count, row->dtype, tsm_rank(row), row->shape->extents);
    }
    if (count == 0) return;

    loop counted = *self;
    counted.condition = NULL;
    loop_body body = lower_body(graph, &counted, results, total);
    if (!body.graph) return;
    tsm_value place = tsm_reshape(body.graph, body.number, TSM_SHAPE(1));
    for (int i = self->state_count; i < total && body.next.values; i++) {
        tsm_value row = tsm_unsqueeze(body.graph, body.next.values[i], tsm_axis_bit(0));
        tsm_add_output(body.graph,
                       tsm_scatter(body.graph, body.states[i], place, row, 0, TSM_REPLACE));
    }
    tsm_value limit = tsm_integer(graph, TSM_INT64, count);
    tsm_value tuple = tsm_loop(graph, limit, truth(graph), results, total, body.graph);
    project_all(graph, tuple, results, total);
}

static bool can_be_rows(const loop *self, const loop_body *trial) {
    for (int i = self->state_count; i < self->state_count + self->scan_count; i++) {
        tsm_value row = trial->next.values[i];
        if (tsm_as_container(row) || tsm_rank(row) == TSM_MAX_RANK) return false;
    }
    return true;
}

/* Rolls the whole of a loop that only appends to its sequences, with their items as scan outputs.
 * False, with `results` as they were, if that cannot be done. */
static bool roll_appending(tsm_graph *graph, const loop *self, tsm_value *results) {
    loop plain = *self;
    plain.body = tsm_without_sequences(graph, self->body, self->inputs, self->state_count);
    int total = self->state_count + self->scan_count;
    tsm_value *values = plain.body ? TSM_GRAPH_NEW(graph, tsm_value, total) : NULL;
    if (!values) return false;
    plain.state_count = 0;
    for (int i = 0; i < self->state_count; i++) {
        if (!tsm_as_container(self->inputs[i])) values[plain.state_count++] = self->inputs[i];
    }
    plain.scan_count = total - plain.state_count;
    values[plain.state_count] = tsm_integer(graph, TSM_INT64, 0);
    loop_body trial = lower_body(graph, &plain, values, plain.state_count + 1);
    if (!trial.graph) return false;
    if (!keeps_shapes(&plain, &trial) || !can_be_rows(&plain, &trial)) {
        tsm_drop_body(graph, self->node, trial.graph);
        return false;
    }
    roll_with_scans(graph, &plain, &trial, values);
    const tsm_value *items = values + plain.state_count + self->scan_count;
    for (int i = 0; i < total && !tsm_failed(graph); i++) {
        bool is_sequence = i < self->state_count && tsm_as_container(self->inputs[i]);
        results[i] = is_sequence ? tsm_append_rows(graph, self->inputs[i], *items++) : *values++;
    }
    return true;
}

/* ---- Unrolled ---- */

static bool should_run(tsm_graph *graph, const loop *self, int64_t number, tsm_value condition) {
    tsm_value within = tsm_less(graph, tsm_integer(graph, TSM_INT64, number), self->limit);
    const uint8_t *runs = tsm_read(graph, tsm_and(graph, within, condition));
    return runs && *runs;
}

/* A sequence would be copied in each iteration that the session runs, but grows for free here. */
static bool is_worth_unrolling(const loop *self, int64_t number, int64_t limit, tsm_value condition,
                               const tsm_value *states) {
    for (int i = 0; i < self->state_count; i++) {
        if (tsm_as_container(states[i])) return condition->is_constant || number < UNROLL_LIMIT;
    }
    return number == 0 || (condition->is_constant && limit <= UNROLL_LIMIT);
}

static void add_rows(tsm_graph *graph, tsm_values *rows, tsm_value more) {
    if (!TSM_PUSH(graph->arena, rows, more)) tsm_fail_allocation(graph);
}

/* The iterations from `number` on. `states` becomes the last ones. */
static void leave_to_session(tsm_graph *graph, const loop *self, int64_t number, int64_t limit,
                             tsm_value *states, tsm_values *rows) {
    tsm_values arguments =
        arguments_for(graph, self, tsm_integer(graph, TSM_INT64, number), states);
    tsm_open_loop rest = {self->body,
                          &self->node->step->origin,
                          self->body->outputs.items,
                          .state_count = self->state_count,
                          .scan_count = self->scan_count,
                          .limit = limit,
                          .heeds_condition = self->condition != NULL};
    const tsm_value *results = tsm_iterate_rest(graph, self->node, rest, arguments.items);
    if (!results) return;
    memcpy(states, results, (size_t)self->state_count * sizeof *states);
    for (int i = 0; i < self->scan_count; i++)
        add_rows(graph, &rows[i], results[self->state_count + i]);
}

/* Scan output `index` of a loop that never ran, as the trial or else the model has its rows. */
static tsm_value no_rows(tsm_graph *graph, const loop *self, const loop_body *trial, int index) {
    if (trial->next.values) {
        tsm_value row = trial->next.values[index];
        return zero_rows(graph, 0, row->dtype, tsm_rank(row), row->shape->extents);
    }
    const tsm_tensor_info *row = &self->body->source->outputs.items[!self->is_scan + index].info;
    if (tsm_dtype_size(row->dtype)) return zero_rows(graph, 0, row->dtype, row->rank, row->shape);
    return tsm_fail(graph, TSM_INVALID_MODEL,
                    "it runs no iteration, and its body declares no type for \"%s\"", row->name);
}

/* `results` holds the first states on entry. */
static void unroll(tsm_graph *graph, loop self, const loop_body *trial, tsm_value *results) {
    /* Knowing the limit takes one stage, and spares one for each iteration. */
    const int64_t *limit = tsm_read(graph, self.limit);
    tsm_values *rows = TSM_GRAPH_NEW(graph, tsm_values, self.scan_count);
    if (!limit || !rows) return;
    self.limit = tsm_integer(graph, TSM_INT64, *limit);
    tsm_value condition = first_condition(graph, &self);
    for (int64_t number = 0; should_run(graph, &self, number, condition); number++) {
        if (!self.is_scan && tsm_can_iterate(graph, self.node) &&
            !is_worth_unrolling(&self, number, *limit, condition, results)) {
            leave_to_session(graph, &self, number, *limit, results, rows);
            break;
        }
        if (number >= UNROLL_LIMIT && !condition->is_constant) {
            tsm_fail(graph, TSM_UNSUPPORTED,
                     "its shapes change between iterations, and here such a loop may run only %d "
                     "times",
                     UNROLL_LIMIT);
            return;
        }
        iteration next = iterate(graph, &self, tsm_integer(graph, TSM_INT64, number), results);
        if (!next.values) return;
        /* From here on each iteration would be a stage, with all of the items before it as inputs.
         */
        bool starts_staging = !next.condition->is_constant && (!number || condition->is_constant);
        if (starts_staging && !self.is_scan && roll_appending(graph, &self, results)) return;
        self.node->carried = (tsm_values){next.values, self.state_count + self.scan_count};
        condition = next.condition;
        memcpy(results, next.values, (size_t)self.state_count * sizeof *results);
        for (int i = 0; i < self.scan_count; i++) {
            tsm_value row = next.values[self.state_count + i];
            add_rows(graph, &rows[i], tsm_unsqueeze(graph, row, tsm_axis_bit(0)));
        }
    }
    for (int i = 0; i < self.scan_count; i++) {
        int index = self.state_count + i;
        results[index] = rows[i].count ? tsm_concat(graph, rows[i].items, rows[i].count, 0)
                                       : no_rows(graph, &self, trial, index);
    }
}

/* The last states and then the scan outputs, or NULL after failing the graph. */
static tsm_value *run_loop(tsm_graph *graph, loop self) {
    int total = self.body->outputs.count - !self.is_scan;
    self.scan_count = total - self.state_count;
    if (self.scan_count < 0 || tsm_onnx_output_count(self.node) > total) {
        tsm_fail(graph, TSM_INVALID_MODEL,
                 "it has %d states and %d outputs, but its body gives only %d values for them",
                 self.state_count, tsm_onnx_output_count(self.node), (int)tsm_max(total, 0));
        return NULL;
    }
    tsm_value *results = TSM_GRAPH_NEW(graph, tsm_value, total);
    if (tsm_failed(graph)) return NULL;
    memcpy(results, self.inputs, (size_t)self.state_count * sizeof *results);
    bool has_scans = self.scan_count > 0;
    if (has_scans) results[self.state_count] = tsm_integer(graph, TSM_INT64, 0);

    loop_body trial = lower_body(graph, &self, results, self.state_count + has_scans);
    if (!trial.graph) return NULL;
    if (!keeps_shapes(&self, &trial)) {
        if (tsm_drop_body(graph, self.node, trial.graph)) unroll(graph, self, &trial, results);
    } else if (has_scans) {
        roll_with_scans(graph, &self, &trial, results);
    } else {
        tsm_value condition = first_condition(graph, &self);
        tsm_value tuple = tsm_loop(graph, self.limit, condition, results, total, trial.graph);
        project_all(graph, tuple, results, total);
    }
    return tsm_failed(graph) ? NULL : results;
}

/* ---- The operators ---- */

/* A loop over the node's inputs from `first` on, all of them states so far. */
static loop begin_loop(tsm_graph *graph, tsm_onnx_node *node, int first) {
    loop self = {node, tsm_onnx_body(node, "body")};
    self.state_count = (int)tsm_max(tsm_onnx_input_count(node) - first, 0);
    self.inputs = TSM_GRAPH_NEW(graph, tsm_value, self.state_count);
    for (int i = 0; self.inputs && i < self.state_count; i++) {
        self.inputs[i] = tsm_onnx_input(graph, node, first + i);
    }
    return self;
}

void tsm_lower_loop(tsm_graph *graph, tsm_onnx_node *node) {
    loop self = begin_loop(graph, node, 2);
    tsm_value limit = tsm_onnx_optional_input(node, 0);
    tsm_value condition = tsm_onnx_optional_input(node, 1);
    self.limit = limit ? tsm_control_scalar(graph, limit, TSM_INT64, "the trip count")
                       : tsm_integer(graph, TSM_INT64, INT64_MAX);
    /* With a trip count alone, ONNX ignores the body's condition. With neither it would never end,
     * so there the body's condition is heeded, as other runtimes do. */
    if (condition) {
        self.condition = tsm_control_scalar(graph, condition, TSM_BOOL, "the condition");
    } else if (!limit) {
        self.condition = truth(graph);
    }
    const tsm_value *results = run_loop(graph, self);
    for (int i = 0; results && i < tsm_onnx_output_count(node); i++) {
        tsm_onnx_set_output(graph, node, i, results[i]);
    }
}

/* Entry `index` of a list attribute, which defaults to zeros. */
static int64_t entry_of(tsm_graph *graph, const tsm_onnx_node *node, const char *name, int index) {
    tsm_integers list = tsm_onnx_integers(node, name);
    if (index < list.count) return list.items[index];
    if (list.count) tsm_fail(graph, TSM_INVALID_MODEL, "%s has only %d entries", name, list.count);
    return 0;
}

static int scan_axis(tsm_graph *graph, const tsm_onnx_node *node, const char *name, int index,
                     tsm_value x) {
    int64_t axis = entry_of(graph, node, name, index);
    if (axis >= -tsm_rank(x) && axis < tsm_rank(x)) return axis < 0 ? axis + tsm_rank(x) : axis;
    tsm_fail(graph, TSM_INVALID_MODEL, "%s[%d] is %" PRId64 ", but %s has no such axis", name,
             index, axis, tsm_type_of(x).text);
    return 0;
}

static tsm_value orient(tsm_graph *graph, const tsm_onnx_node *node, const char *name, int index,
                        tsm_value rows) {
    int64_t length = tsm_extent(rows, 0);
    if (!entry_of(graph, node, name, index) || length == 0) return rows;
    return tsm_slice_axis(graph, rows, 0, length - 1, -1, length);
}

static loop begin_scan(tsm_graph *graph, tsm_onnx_node *node, int first) {
    loop self = begin_loop(graph, node, first);
    int64_t count = tsm_onnx_integer(node, "num_scan_inputs", 0);
    if (count < 1 || count > self.state_count) {
        tsm_fail(graph, TSM_INVALID_MODEL,
                 "num_scan_inputs is %" PRId64 ", but must be between 1 and %d", count,
                 self.state_count);
        return self;
    }
    self.is_scan = true;
    self.sequence_count = (int)count;
    self.state_count -= self.sequence_count;
    return self;
}

/* Runs a scan whose sequences have their scanned axis first, in the `directions` it names. */
static tsm_value *run_scan(tsm_graph *graph, loop self, const char *directions) {
    tsm_value *sequences = self.inputs + self.state_count;
    int64_t length = tsm_extent(sequences[0], 0);
    for (int i = 0; i < self.sequence_count; i++) {
        if (tsm_rank(sequences[i]) == 0 || tsm_extent(sequences[i], 0) != length) {
            tsm_fail(graph, TSM_INVALID_MODEL,
                     "scan input %d is not a sequence of %" PRId64 " elements, like the first", i,
                     length);
        }
        sequences[i] = orient(graph, self.node, directions, i, sequences[i]);
    }
    self.limit = tsm_integer(graph, TSM_INT64, length);
    return run_loop(graph, self);
}

void tsm_lower_scan(tsm_graph *graph, tsm_onnx_node *node) {
    loop self = begin_scan(graph, node, 0);
    if (tsm_failed(graph)) return;
    for (int i = 0; i < self.sequence_count; i++) {
        tsm_value *sequence = &self.inputs[self.state_count + i];
        int axis = scan_axis(graph, node, "scan_input_axes", i, *sequence);
        *sequence = tsm_move_axis(graph, *sequence, axis, 0);
    }
    const tsm_value *results = run_scan(graph, self, "scan_input_directions");
    for (int i = 0; results && i < tsm_onnx_output_count(node); i++) {
        tsm_value result = results[i];
        int scan = i - self.state_count;
        if (scan >= 0) {
            result = orient(graph, node, "scan_output_directions", scan, result);
            int axis = scan_axis(graph, node, "scan_output_axes", scan, result);
            result = tsm_move_axis(graph, result, 0, axis);
        }
        tsm_onnx_set_output(graph, node, i, result);
    }
}

/* How much of its sequences one item of the batch uses. The rest of its scan outputs is zeros. */
static int64_t used_length(tsm_graph *graph, const tsm_integers *lengths, int64_t item,
                           int64_t whole) {
    if (item >= lengths->count) return whole;
    int64_t length = lengths->items[item];
    TSM_REQUIRE(graph, length >= 0 && length <= whole,
                "sequence_lens holds %" PRId64 ", but the sequences have %" PRId64 " elements",
                length, whole);
    return tsm_clamp(length, 0, whole);
}

/* Opset 8 alone, where every input and output starts with a batch axis. */
void tsm_lower_batched_scan(tsm_graph *graph, tsm_onnx_node *node) {
    loop self = begin_scan(graph, node, 1);
    if (tsm_failed(graph)) return;
    int count = tsm_onnx_output_count(node), input_count = self.state_count + self.sequence_count;
    int64_t batch = tsm_extent(self.inputs[0], 0);
    if (batch < 1 || batch > UNROLL_LIMIT) {
        tsm_fail(graph, TSM_UNSUPPORTED, "the batch must be between 1 and %d", UNROLL_LIMIT);
    }
    tsm_value listed = tsm_onnx_optional_input(node, 0);
    if (listed) tsm_require_shape(graph, listed, "sequence_lens", TSM_SHAPE(batch));
    tsm_integers lengths = tsm_read_integers(graph, listed, "sequence_lens", UNROLL_LIMIT);
    int64_t whole = tsm_extent(self.inputs[self.state_count], 1);
    tsm_value *parts = tsm_failed(graph) ? NULL : TSM_GRAPH_NEW(graph, tsm_value, count * batch);
    for (int64_t item = 0; item < batch && !tsm_failed(graph); item++) {
        int64_t unused = whole - used_length(graph, &lengths, item, whole);
        for (int i = 0; i < input_count; i++) {
            tsm_value input = tsm_onnx_input(graph, node, 1 + i);
            if (tsm_rank(input) == 0 || tsm_extent(input, 0) != batch) {
                tsm_fail(graph, TSM_INVALID_MODEL, "its inputs differ in their batch size");
            }
            input = tsm_slice_axis(graph, input, 0, item, 1, 1);
            if (unused && i >= self.state_count)
                input = tsm_pad_axis(graph, input, 0, 1, 0, -unused);
            self.inputs[i] = tsm_squeeze(graph, input, tsm_axis_bit(0));
        }
        self.earlier_iterations = item * whole;
        const tsm_value *results = run_scan(graph, self, "directions");
        for (int i = 0; results && i < count; i++) {
            tsm_value part = tsm_unsqueeze(graph, results[i], tsm_axis_bit(0));
            if (unused && i >= self.state_count) part = tsm_pad_axis(graph, part, 0, 1, 0, unused);
            parts[i * batch + item] = part;
        }
    }
    for (int i = 0; i < count && !tsm_failed(graph); i++) {
        tsm_onnx_set_output(graph, node, i, tsm_concat(graph, parts + i * batch, (int)batch, 0));
    }
}
