#include "lower/appending.h"

#include <string.h>

#include "lower/container.h"

static int count_in(const tsm_numbers *tensors, int tensor) {
    int count = 0;
    for (int i = 0; i < tensors->count; i++) count += tensors->items[i] == tensor;
    return count;
}

static int count_readers(const tsm_block *body, int tensor) {
    int count = count_in(&body->outputs, tensor);
    for (int i = 0; i < body->steps.count; i++) {
        count += count_in(&body->steps.items[i].uses, tensor);
    }
    return count;
}

/* The step that makes the next state by appending to this one, if nothing else reads either. */
static const tsm_step *find_appender(const tsm_block *body, int state) {
    int before = body->inputs.items[TSM_FIRST_STATE + state],
        after = body->outputs.items[1 + state];
    if (count_readers(body, before) != 1 || count_readers(body, after) != 1) return NULL;
    for (int i = 0; i < body->steps.count; i++) {
        const tsm_step *step = &body->steps.items[i];
        if (!step->row || strcmp(step->row->name, "SequenceInsert") != 0) continue;
        if (step->input_count == 2 && step->uses.items[0] == before && step->outputs[0] == after) {
            return step;
        }
    }
    return NULL;
}

/* Those of `tensors` but the states that are sequences, with room for one in place of each. */
static tsm_numbers other_ports(tsm_graph *graph, tsm_numbers tensors, int first,
                               const tsm_value *states, int count) {
    tsm_numbers kept = {TSM_GRAPH_NEW(graph, int, tensors.count)};
    for (int i = 0; kept.items && i < tensors.count; i++) {
        bool is_state = i >= first && i < first + count;
        if (is_state && tsm_as_container(states[i - first])) continue;
        kept.items[kept.count++] = tensors.items[i];
    }
    return kept;
}

const tsm_block *tsm_without_sequences(tsm_graph *graph, const tsm_block *body,
                                       const tsm_value *states, int count) {
    tsm_block *rest = TSM_GRAPH_NEW(graph, tsm_block, 1);
    tsm_step *steps = TSM_GRAPH_NEW(graph, tsm_step, body->steps.count);
    bool *is_dropped = TSM_GRAPH_NEW(graph, bool, body->steps.count);
    tsm_numbers inputs = other_ports(graph, body->inputs, TSM_FIRST_STATE, states, count);
    tsm_numbers outputs = other_ports(graph, body->outputs, 1, states, count);
    if (tsm_failed(graph) || inputs.count == body->inputs.count) return NULL;
    for (int i = 0; i < count; i++) {
        if (!tsm_as_container(states[i])) continue;
        bool is_sequence = tsm_kind_of(states[i]) == TSM_SEQUENCE;
        const tsm_step *appender = is_sequence ? find_appender(body, i) : NULL;
        if (!appender) return NULL;
        is_dropped[appender - body->steps.items] = true;
        outputs.items[outputs.count++] = appender->uses.items[1];
    }
    *rest =
        (tsm_block){body->source, body->first_tensor, body->end_tensor, inputs, outputs, {steps}};
    for (int i = 0; i < body->steps.count; i++) {
        if (!is_dropped[i]) steps[rest->steps.count++] = body->steps.items[i];
    }
    return rest;
}

tsm_value tsm_append_rows(tsm_graph *graph, tsm_value sequence, tsm_value rows) {
    for (int64_t i = 0; i < tsm_extent(rows, 0) && !tsm_failed(graph); i++) {
        tsm_value row = tsm_squeeze(graph, tsm_slice_axis(graph, rows, 0, i, 1, 1), 1);
        sequence = tsm_append_item(graph, tsm_as_container(sequence), row);
    }
    return sequence;
}
