/* RNN, GRU and LSTM. Each direction is a loop over time, whose body is one cell. The input's share
 * of every gate is computed beforehand, for all steps at once, in one large product. */
#include "lower/activation.h"
#include "lower/families.h"
#include "lower/quantization.h"
#include "lower/repetition.h"

enum { INPUT, WEIGHTS, RECURRENCE, BIAS, LENGTHS, FIRST_STATE, PEEPHOLES = FIRST_STATE + 2 };
enum {
    FIRST_SCALE = PEEPHOLES + 1
}; /* Of a quantised LSTM, whose W and R each have two inputs more. */
enum { MAX_STATES = 2, MAX_ACTIVATIONS = 3 };

/* One direction of a layer. Its values belong to the graph around the loop. */
typedef struct {
    const tsm_onnx_node *node;
    int64_t hidden;
    tsm_value recurrence;      /* [hidden, gates * hidden] */
    tsm_value recurrence_bias; /* [gates * hidden] */
    tsm_value peepholes;       /* [3 * hidden], or NULL */
    tsm_activation activations[MAX_ACTIVATIONS];
} cell;

/* Advances `states`, the first of which is the output. `driven` is the input's share of the gates.
 */
typedef void cell_step(tsm_graph *graph, const cell *unit, tsm_value driven, tsm_value *states);

typedef struct {
    cell_step *step;
    int gates, states, activation_count;
    const char *activations[MAX_ACTIVATIONS];
} cell_kind;

/* ---- Cells ---- */

static tsm_value activate(tsm_graph *graph, const cell *unit, int which, tsm_value x) {
    if (tsm_onnx_has(unit->node, "clip")) {
        float limit = tsm_onnx_float(unit->node, "clip", 0);
        x = tsm_clip(graph, x, -limit, limit);
    }
    return tsm_activate(graph, unit->activations[which], x);
}

/* `count` gates from `first` on, of a value that has all gates along its last axis. */
static tsm_value gates_of(tsm_graph *graph, const cell *unit, tsm_value x, int first, int count) {
    return tsm_slice_axis(graph, x, tsm_rank(x) - 1, first * unit->hidden, 1, count * unit->hidden);
}

/* The state's share of some gates. */
static tsm_value recur(tsm_graph *graph, const cell *unit, tsm_value state, int first, int count) {
    tsm_value y = tsm_matmul(graph, state, gates_of(graph, unit, unit->recurrence, first, count));
    return tsm_add(graph, y, gates_of(graph, unit, unit->recurrence_bias, first, count));
}

static void step_rnn(tsm_graph *graph, const cell *unit, tsm_value driven, tsm_value *states) {
    states[0] =
        activate(graph, unit, 0, tsm_add(graph, driven, recur(graph, unit, states[0], 0, 1)));
}

static void step_gru(tsm_graph *graph, const cell *unit, tsm_value driven, tsm_value *states) {
    enum { UPDATE, RESET, CANDIDATE };
    tsm_value state = states[0], gates = gates_of(graph, unit, driven, UPDATE, 2);
    gates = activate(graph, unit, 0, tsm_add(graph, gates, recur(graph, unit, state, UPDATE, 2)));
    tsm_value reset = gates_of(graph, unit, gates, RESET, 1);
    tsm_value candidate = tsm_onnx_flag(unit->node, "linear_before_reset", false)
                              ? tsm_multiply(graph, reset, recur(graph, unit, state, CANDIDATE, 1))
                              : recur(graph, unit, tsm_multiply(graph, reset, state), CANDIDATE, 1);
    candidate = tsm_add(graph, candidate, gates_of(graph, unit, driven, CANDIDATE, 1));
    candidate = activate(graph, unit, 1, candidate);
    tsm_value change = tsm_subtract(graph, state, candidate);
    change = tsm_multiply(graph, change, gates_of(graph, unit, gates, UPDATE, 1));
    states[0] = tsm_add(graph, candidate, change);
}

static tsm_value lstm_gate(tsm_graph *graph, const cell *unit, tsm_value sums, int gate,
                           tsm_value memory) {
    tsm_value sum = gates_of(graph, unit, sums, gate, 1);
    if (unit->peepholes) {
        tsm_value peepholes = gates_of(graph, unit, unit->peepholes, gate, 1);
        sum = tsm_add(graph, sum, tsm_multiply(graph, peepholes, memory));
    }
    return activate(graph, unit, 0, sum);
}

static void step_lstm(tsm_graph *graph, const cell *unit, tsm_value driven, tsm_value *states) {
    enum { ADMIT, EMIT, FORGET, CANDIDATE };
    tsm_value sums = tsm_add(graph, driven, recur(graph, unit, states[0], 0, 4));
    tsm_value admit = lstm_gate(graph, unit, sums, ADMIT, states[1]);
    tsm_value forget = tsm_onnx_flag(unit->node, "input_forget", false)
                           ? tsm_subtract(graph, tsm_like(graph, admit, 1), admit)
                           : lstm_gate(graph, unit, sums, FORGET, states[1]);
    tsm_value candidate = activate(graph, unit, 1, gates_of(graph, unit, sums, CANDIDATE, 1));
    tsm_value kept = tsm_multiply(graph, forget, states[1]);
    states[1] = tsm_add(graph, kept, tsm_multiply(graph, admit, candidate));
    tsm_value emit = lstm_gate(graph, unit, sums, EMIT, states[1]);
    states[0] = tsm_multiply(graph, emit, activate(graph, unit, 2, states[1]));
}

enum { RNN, GRU, LSTM };

static const cell_kind kinds[] = {
    [RNN] = {step_rnn, 1, 1, 1, {"Tanh"}},
    [GRU] = {step_gru, 3, 1, 2, {"Sigmoid", "Tanh"}},
    [LSTM] = {step_lstm, 4, 2, 3, {"Sigmoid", "Tanh", "Tanh"}},
};

/* ---- Layers ---- */

typedef struct {
    const tsm_onnx_node *node;
    const cell_kind *kind;
    tsm_value x;       /* [steps, batch, features] */
    tsm_value lengths; /* [batch, 1], or NULL */
    int64_t directions, hidden;
    bool batch_first;
} layer;

/* The activation at `position` of the list, with its default parameters. */
static tsm_activation read_curve(tsm_graph *graph, const layer *net, int position) {
    int count = net->kind->activation_count;
    const char *name = tsm_onnx_has(net->node, "activations")
                           ? tsm_onnx_string_at(net->node, "activations", position)
                           : net->kind->activations[position % count];
    if (!TSM_REQUIRE(graph, name, "activations must list %d for each direction", count)) {
        return (tsm_activation){0};
    }
    const tsm_activation *found = tsm_find_activation(name);
    if (found) return *found;
    TSM_INVALID(graph, "ONNX has no activation \"%.80s\"", name);
    return (tsm_activation){0};
}

/* The lists of alphas and betas have entries only for the activations that take them. */
static tsm_activation read_activation(tsm_graph *graph, const layer *net, int direction,
                                      int which) {
    int position = direction * net->kind->activation_count + which, alpha = 0, beta = 0;
    for (int earlier = 0; earlier < position; earlier++) {
        int parameters = read_curve(graph, net, earlier).parameters;
        alpha += parameters > 0;
        beta += parameters > 1;
    }
    tsm_activation chosen = read_curve(graph, net, position);
    tsm_floats alphas = tsm_onnx_floats(net->node, "activation_alpha");
    tsm_floats betas = tsm_onnx_floats(net->node, "activation_beta");
    if (alpha < alphas.count) chosen.alpha = alphas.items[alpha];
    if (beta < betas.count) chosen.beta = betas.items[beta];
    return chosen;
}

/* One direction's part of an input, which is [directions, part...]. Zeros if it is left out. */
static tsm_value direction_input(tsm_graph *graph, const layer *net, int index, int direction,
                                 const tsm_shape *part) {
    static const char *const names[] = {"X",         "W",         "R", "B", "sequence_lens",
                                        "initial_h", "initial_c", "P"};
    if (!tsm_onnx_optional_input(net->node, index)) return tsm_full(graph, net->x->dtype, part, 0);
    tsm_value x = tsm_onnx_same_type_input(graph, net->node, index);
    int axis = net->batch_first && index >= FIRST_STATE && index < PEEPHOLES;
    tsm_shape whole = {part->rank + 1, {net->directions, part->extents[0], part->extents[1]}};
    if (axis == 1) whole = *TSM_SHAPE(part->extents[0], net->directions, part->extents[1]);
    tsm_require_shape(graph, x, names[index], &whole);
    x = tsm_reshape(graph, tsm_slice_axis(graph, x, axis, direction, 1, 1), part);
    return index == WEIGHTS || index == RECURRENCE ? tsm_move_axis(graph, x, 0, 1)
                                                   : tsm_widen(graph, x);
}

/* W or R, as [depth, width]. Quantised ones are stored that way, and stay bytes: the passes leave
 * them to the kernel to widen. What they multiply is not quantised. */
static tsm_value direction_weights(tsm_graph *graph, const layer *net, int index, int direction,
                                   int64_t depth, int64_t width) {
    if (tsm_onnx_input_count(net->node) <= FIRST_SCALE) {
        return direction_input(graph, net, index, direction, TSM_SHAPE(width, depth));
    }
    int scale = FIRST_SCALE + 2 * (index - WEIGHTS);
    tsm_value parts[] = {tsm_onnx_typed_input(graph, net->node, index, TSM_INTEGER), TSM_POISON,
                         TSM_POISON};
    tsm_require_shape(graph, parts[0], index == WEIGHTS ? "W" : "R",
                      TSM_SHAPE(net->directions, depth, width));
    parts[1] = tsm_onnx_float_input(graph, net->node, scale);
    parts[2] = tsm_onnx_input(graph, net->node, scale + 1);
    for (int i = 0; i < TSM_COUNT_OF(parts); i++) {
        tsm_require_rank(graph, parts[i], "a scale or a zero point", 1, i ? 2 : 3);
        parts[i] = tsm_squeeze(graph, tsm_slice_axis(graph, parts[i], 0, direction, 1, 1),
                               tsm_axis_bit(0));
    }
    return tsm_dequantize(graph, (tsm_quantized){parts[0], parts[1], parts[2]});
}

/* Runs a cell over time. `values` holds what the loop carries, before and after: the outputs of all
 * steps, and then the states. Beyond its length, a sequence keeps its states and outputs zeros. */
static void run_cell(tsm_graph *graph, const layer *net, const cell *unit, tsm_value driven,
                     bool backwards, tsm_value *values) {
    int count = 1 + net->kind->states;
    int64_t steps = tsm_extent(driven, 0);
    tsm_repetition loop = {0};
    for (int i = 0; i < count; i++) loop.states[i] = values[i];
    if (!tsm_open_loop(graph, &loop)) return;
    tsm_graph *body = loop.body;
    const tsm_value old[] = {loop.states[0], loop.states[1], loop.states[2]};
    tsm_value time = loop.turn, *next = loop.states;
    if (backwards) time = tsm_subtract(body, tsm_integer(body, TSM_INT64, steps - 1), time);
    net->kind->step(body, unit, tsm_gather(body, driven, time, 0), next + 1);
    tsm_value output = next[1];
    if (net->lengths) {
        tsm_value ended = tsm_less_equal(body, net->lengths, time);
        output = tsm_fill_where(body, ended, output, 0);
        for (int i = 1; i < count; i++) next[i] = tsm_select(body, ended, old[i], next[i]);
    }
    output = tsm_unsqueeze(body, output, tsm_axis_bit(0));
    next[0] = tsm_scatter(body, old[0], tsm_ravel(body, time), output, 0, TSM_REPLACE);
    tsm_close_loop(graph, &loop, tsm_integer(graph, TSM_INT64, steps));
    for (int i = 0; i < count; i++) values[i] = loop.states[i];
}

/* Fills `values` as run_cell() does. */
static void run_direction(tsm_graph *graph, const layer *net, int direction, bool backwards,
                          tsm_value *values) {
    int64_t hidden = net->hidden, width = net->kind->gates * hidden, batch = tsm_extent(net->x, 1);
    cell unit = {net->node, hidden};
    tsm_value weights =
        direction_weights(graph, net, WEIGHTS, direction, tsm_extent(net->x, 2), width);
    unit.recurrence = direction_weights(graph, net, RECURRENCE, direction, hidden, width);
    tsm_value bias = direction_input(graph, net, BIAS, direction, TSM_SHAPE(2 * width));
    unit.recurrence_bias = tsm_slice_axis(graph, bias, 0, width, 1, width);
    if (tsm_onnx_optional_input(net->node, PEEPHOLES)) {
        unit.peepholes = direction_input(graph, net, PEEPHOLES, direction, TSM_SHAPE(3 * hidden));
    }
    for (int i = 0; i < net->kind->activation_count; i++) {
        unit.activations[i] = read_activation(graph, net, direction, i);
    }
    values[0] = tsm_full(graph, net->x->dtype, TSM_SHAPE(tsm_extent(net->x, 0), batch, hidden), 0);
    for (int i = 0; i < net->kind->states; i++) {
        values[1 + i] =
            direction_input(graph, net, FIRST_STATE + i, direction, TSM_SHAPE(batch, hidden));
    }
    tsm_value driven = tsm_matmul(graph, net->x, weights);
    driven = tsm_add(graph, driven, tsm_slice_axis(graph, bias, 0, 0, 1, width));
    if (driven->count > 0) run_cell(graph, net, &unit, driven, backwards, values);
}

static void lower_recurrent(tsm_graph *graph, tsm_onnx_node *node) {
    enum { FORWARD, REVERSE, BOTH };
    int order = tsm_onnx_choice(graph, node, "direction", "forward, reverse, bidirectional");
    layer net = {node, &kinds[tsm_onnx_variant(node)], tsm_onnx_float_input(graph, node, INPUT),
                 .directions = order == BOTH ? 2 : 1};
    net.batch_first = tsm_onnx_bounded(graph, node, "layout", 0, 0, 1);
    int hidden_axis = tsm_onnx_input_count(node) > FIRST_SCALE ? -2 : -1;
    int64_t hidden = tsm_extent(tsm_onnx_input(graph, node, RECURRENCE), hidden_axis);
    net.hidden = tsm_onnx_bounded(graph, node, "hidden_size", hidden, hidden, hidden);
    if (!tsm_require_rank(graph, net.x, "X", 3, 3)) return;
    if (net.batch_first) net.x = tsm_move_axis(graph, net.x, 0, 1);
    tsm_value lengths = tsm_onnx_optional_input(node, LENGTHS);
    if (lengths &&
        tsm_require_shape(graph, lengths, "sequence_lens", TSM_SHAPE(tsm_extent(net.x, 1)))) {
        lengths = tsm_wrap_natural_index(graph, lengths, tsm_extent(net.x, 0) + 1);
        net.lengths = tsm_align(graph, lengths, 0, 2);
    }
    tsm_value results[2][1 + MAX_STATES] = {0};
    for (int direction = 0; direction < net.directions; direction++) {
        run_direction(graph, &net, direction, order == REVERSE || direction == 1,
                      results[direction]);
    }
    for (int output = 0; output <= net.kind->states; output++) {
        int axis = output == 0; /* The directions come just before the batch. */
        tsm_value parts[2];
        for (int direction = 0; direction < net.directions; direction++) {
            parts[direction] = tsm_unsqueeze(graph, results[direction][output], tsm_axis_bit(axis));
        }
        tsm_value y = tsm_concat(graph, parts, (int)net.directions, axis);
        tsm_onnx_set_rounded(graph, node, output,
                             net.batch_first ? tsm_move_axis(graph, y, axis + 1, 0) : y);
    }
}

#define RECURRENT \
    "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i"

const tsm_operator tsm_recurrent_operators[] = {
    {"GRU", 3, lower_recurrent, 3, 6, 2, RECURRENT " linear_before_reset:i output_sequence:i", GRU},
    {"GRU", 7, lower_recurrent, 3, 6, 2, RECURRENT " linear_before_reset:i", GRU},
    {"GRU", 14, lower_recurrent, 3, 6, 2, RECURRENT " linear_before_reset:i layout:i", GRU},
    {"LSTM", 1, lower_recurrent, 3, 8, 3, RECURRENT " input_forget:i output_sequence:i", LSTM},
    {"LSTM", 7, lower_recurrent, 3, 8, 3, RECURRENT " input_forget:i", LSTM},
    {"LSTM", 14, lower_recurrent, 3, 8, 3, RECURRENT " input_forget:i layout:i", LSTM},
    {"RNN", 1, lower_recurrent, 3, 6, 2, RECURRENT " output_sequence:i", RNN},
    {"RNN", 7, lower_recurrent, 3, 6, 2, RECURRENT, RNN},
    {"RNN", 14, lower_recurrent, 3, 6, 2, RECURRENT " layout:i", RNN},
    {"com.microsoft:DynamicQuantizeLSTM", 1, lower_recurrent, 3, FIRST_SCALE + 4, 3,
     RECURRENT " input_forget:i", LSTM},
    {0},
};
