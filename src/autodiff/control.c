/* The gradients of `if` and `loop`. Nothing that a body computes outlives it, so the backward body
 * first computes again whatever it needs. For that a loop's states come from a tape: see tape.h. */
#include "autodiff/activity.h"
#include "autodiff/backward.h"
#include "autodiff/rules.h"
#include "autodiff/sum.h"
#include "autodiff/tape.h"
#include "graph/type.h"

/* ---- if ---- */

/* In `body`, the gradients of the wanted operands that `arm` captures, which start at `first`. */
static void pull_back_arm(tsm_graph *body, tsm_value y, const tsm_graph *arm, int first,
                          const tsm_value *dys, const bool *wanted, tsm_value *gradients) {
    tsm_values arguments = {0}, seeds = {0};
    tsm_objective objective = {0};
    for (int i = first; i < first + arm->inputs.count; i++) {
        tsm_value argument = wanted[i] ? tsm_watch(body, y->operands[i]) : y->operands[i];
        tsm_append_value(body, &arguments, argument);
        if (wanted[i]) tsm_append_value(body, &objective.xs, argument);
    }
    const tsm_value *copies = tsm_inline(body, arm, arguments.items);
    for (int i = 0; copies && i < arm->outputs.count; i++) {
        if (!dys[i]) continue;
        tsm_append_value(body, &objective.ys, tsm_capture(body, copies[arm->outputs.items[i]->id]));
        tsm_append_value(body, &seeds, tsm_capture(body, dys[i]));
    }
    objective.seeds = seeds.items;
    const tsm_value *found = tsm_pull_back(body, objective);
    for (int i = first; found && i < first + arm->inputs.count; i++) {
        if (wanted[i]) gradients[i] = *found++;
    }
}

static void gradient_if(tsm_graph *graph, tsm_value y, const tsm_value *dys, const bool *wanted,
                        tsm_value *gradients) {
    tsm_graph *const *arms = y->bodies->graphs;
    tsm_graph *bodies[2];
    int first_of_else = 1 + arms[0]->inputs.count;
    for (int arm = 0; arm < 2; arm++) {
        bodies[arm] = tsm_body_create(graph);
        if (!bodies[arm]) return;
        pull_back_arm(bodies[arm], y, arms[arm], arm ? first_of_else : 1, dys, wanted, gradients);
    }
    for (int i = 0; i < y->operand_count; i++) {
        if (!gradients[i]) continue;
        tsm_graph *own = bodies[i >= first_of_else], *other = bodies[i < first_of_else];
        tsm_add_output(own, gradients[i]);
        tsm_add_output(other, tsm_zero_gradient(other, y->operands[i]));
    }
    tsm_value results = tsm_if(graph, y->operands[0], bodies[0], bodies[1]);
    for (int i = 0, result = 0; i < y->operand_count; i++) {
        if (gradients[i]) gradients[i] = tsm_project(graph, results, result++);
    }
}

/* ---- loop: one iteration ----
 * Everything here is indexed like the body's inputs: the iteration's number, the states, and then
 * the captures. */

typedef struct {
    tsm_value loop;
    const tsm_graph *body;
    int end_of_states;
    bool *is_active;
    bool *is_seeded; /* A state whose next value has a gradient. */
    bool *is_log;    /* A state that only collects a row an iteration: see find_logs(). */

    /* One iteration backwards. It takes the body's inputs, and then the gradient of each seeded
     * state. Its outputs are the values in `gradients`. */
    tsm_graph *step;
    tsm_value *gradients;
} reversal;

static tsm_value unreshaped(tsm_value x) {
    return x->primitive == TSM_OP_RESHAPE ? x->operands[0] : x;
}

/* Whether each iteration has a place of its own, counting from either end. */
static bool is_own_place(const reversal *self, tsm_value scatter) {
    double turns, last;
    tsm_value place = unreshaped(scatter->operands[1]), number = self->body->inputs.items[0];
    double extent = (double)tsm_extent(scatter, (int)scatter->axis);
    if (!tsm_is_uniform(self->loop->operands[0], &turns) || turns > extent) return false;
    return place == number ||
           (place->primitive == TSM_OP_SUBTRACT && place->operands[1] == number &&
            tsm_is_uniform(place->operands[0], &last) && last == extent - 1);
}

/* A row that is written once and never read gets its gradient straight from the loop's result. */
static void find_logs(tsm_graph *graph, reversal *self) {
    const tsm_graph *body = self->body;
    int *uses = TSM_GRAPH_NEW(graph, int, body->nodes.count);
    if (!uses) return;
    for (int i = 0; i < body->outputs.count; i++) uses[body->outputs.items[i]->id]++;
    for (int id = body->nodes.count - 1; id >= 0; id--) {
        tsm_value node = body->nodes.items[id];
        for (int i = 0; uses[id] && i < node->operand_count; i++) uses[node->operands[i]->id]++;
    }
    for (int i = 1; i < self->end_of_states; i++) {
        tsm_value state = body->inputs.items[i], next = body->outputs.items[i];
        self->is_log[i] = next->primitive == TSM_OP_SCATTER && next->combine == TSM_REPLACE &&
                          next->operands[0] == state && uses[state->id] == 1 &&
                          uses[next->id] == 1 && !self->is_active[i] && is_own_place(self, next);
    }
}

static void seed_states(const reversal *self, const tsm_value *copies, tsm_objective *objective) {
    tsm_graph *step = self->step;
    tsm_values seeds = {0};
    for (int i = 1; i < self->end_of_states; i++) {
        if (!self->is_seeded[i]) continue;
        tsm_value next = self->body->outputs.items[i];
        tsm_value seed = tsm_input(step, tsm_working_dtype(next->dtype), next->shape);
        if (self->is_log[i]) {
            seed = tsm_gather(step, seed, copies[next->operands[1]->id], (int)next->axis);
            next = next->operands[2];
        }
        tsm_append_value(step, &objective->ys, copies[next->id]);
        tsm_append_value(step, &seeds, seed);
    }
    objective->seeds = seeds.items;
}

/* Builds the step. If that gives a gradient to a state that was not seeded, it is seeded, and this
 * returns true: the iteration before passes that gradient on, so the step has to be built anew. */
static bool build_step(tsm_graph *graph, reversal *self) {
    const tsm_values *inputs = &self->body->inputs;
    tsm_graph *step = self->step = tsm_graph_create_beside(graph);
    if (!step) return false;
    tsm_objective objective = {0};
    for (int i = 0; i < inputs->count; i++) {
        tsm_value input = tsm_input(step, inputs->items[i]->dtype, inputs->items[i]->shape);
        if (self->is_active[i]) tsm_append_value(step, &objective.xs, input);
    }
    const tsm_value *copies = tsm_inline(step, self->body, step->inputs.items);
    if (copies) seed_states(self, copies, &objective);
    const tsm_value *found = tsm_pull_back(step, objective);
    bool has_grown = false;
    for (int i = 0; found && i < inputs->count; i++) {
        self->gradients[i] = self->is_active[i] ? *found++ : NULL;
        if (!self->gradients[i]) continue;
        tsm_add_output(step, self->gradients[i]);
        if (i < self->end_of_states && !self->is_seeded[i]) has_grown = self->is_seeded[i] = true;
    }
    if (tsm_failed(step)) tsm_fail_as(graph, step);
    return has_grown && !tsm_failed(graph);
}

/* ---- loop: all of them ---- */

/* The backward loop carries the gradient of each state, and a running total for each capture. */
static bool is_carried(const reversal *self, int input) {
    if (input >= self->end_of_states) return self->gradients[input] != NULL;
    return self->is_seeded[input] && !self->is_log[input];
}

static void build_backward_body(tsm_graph *body, const reversal *self, const tsm_tape *tape,
                                const tsm_value *dys) {
    int count = self->body->inputs.count;
    tsm_value *carried = TSM_GRAPH_NEW(body, tsm_value, count);
    tsm_value *arguments = TSM_GRAPH_NEW(body, tsm_value, self->step->inputs.count);
    tsm_value turn = tsm_input(body, TSM_INT64, TSM_SCALAR_SHAPE);
    if (tsm_failed(body)) return;
    for (int i = 0, seed = count; i < count; i++) {
        tsm_value input = self->body->inputs.items[i];
        if (is_carried(self, i)) {
            carried[i] = tsm_input(body, tsm_working_dtype(input->dtype), input->shape);
        }
        if (self->is_seeded[i]) arguments[seed++] = carried[i] ? carried[i] : dys[i - 1];
    }
    tsm_value number = tsm_subtract(body, tsm_plus(body, tape->turns, -1), turn);
    tsm_rewind(body, tape, number, arguments);
    const tsm_value *copies = tsm_inline(body, self->step, arguments);
    tsm_add_output(body, tsm_scalar(body, TSM_BOOL, true));
    for (int i = 0; copies && i < count; i++) {
        if (!carried[i]) continue;
        tsm_value next = self->gradients[i] ? copies[self->gradients[i]->id] : NULL;
        if (i >= self->end_of_states) next = tsm_add_gradients(body, carried[i], next);
        tsm_add_output(body, next ? next : tsm_zero_gradient(body, carried[i]));
    }
}

static void run_backwards(tsm_graph *graph, const reversal *self, const tsm_value *dys,
                          tsm_value *gradients) {
    const bool *is_live = tsm_find_live(self->step);
    bool *is_read = TSM_GRAPH_NEW(graph, bool, self->end_of_states);
    if (!is_live) tsm_fail_as(graph, self->step);
    if (!is_live || !is_read) return;
    for (int i = 0; i < self->end_of_states; i++) {
        is_read[i] = is_live[self->step->inputs.items[i]->id];
    }
    tsm_tape tape = tsm_record(graph, self->loop, is_read);
    tsm_values first = {0};
    for (int i = 0; i < self->body->inputs.count; i++) {
        if (!is_carried(self, i)) continue;
        tsm_value dy = i < self->end_of_states ? dys[i - 1] : NULL;
        tsm_append_value(graph, &first,
                         dy ? dy : tsm_zero_gradient(graph, self->body->inputs.items[i]));
    }
    tsm_graph *body = tsm_body_create(graph);
    if (!body) return;
    build_backward_body(body, self, &tape, dys);
    tsm_value goes_on = tsm_scalar(graph, TSM_BOOL, true);
    tsm_value results = tsm_loop(graph, tape.turns, goes_on, first.items, first.count, body);
    for (int i = 0, result = 0; i < self->body->inputs.count; i++) {
        if (is_carried(self, i)) gradients[1 + i] = tsm_project(graph, results, result++);
    }
}

static void gradient_loop(tsm_graph *graph, tsm_value y, const tsm_value *dys, const bool *wanted,
                          tsm_value *gradients) {
    reversal self = {y, y->bodies->graphs[0], 1 + tsm_result_count(y)};
    int count = self.body->inputs.count;
    self.is_active = TSM_GRAPH_NEW(graph, bool, count);
    self.is_seeded = TSM_GRAPH_NEW(graph, bool, count);
    self.is_log = TSM_GRAPH_NEW(graph, bool, count);
    self.gradients = TSM_GRAPH_NEW(graph, tsm_value, count);
    if (tsm_failed(graph)) return;
    for (int i = 0; i < count; i++) self.is_active[i] = wanted[1 + i];
    for (int i = 1; i < self.end_of_states; i++) self.is_seeded[i] = dys[i - 1] != NULL;
    find_logs(graph, &self);
    tsm_spread_to_states(graph, self.body, self.is_active);
    while (build_step(graph, &self)) continue;
    if (!tsm_failed(graph)) run_backwards(graph, &self, dys, gradients);
}

const tsm_derivatives tsm_control_derivatives = {
    [TSM_OP_IF] = {.joint_rule = gradient_if},
    [TSM_OP_LOOP] = {.joint_rule = gradient_loop},
};
