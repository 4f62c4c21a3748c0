/* Fixes the shapes of a model's inputs. A given shape names either an input or a symbol, and a
 * symbol also takes its extent from any given input that has it. Nothing is guessed. */
#include <inttypes.h>
#include <string.h>

#include "base/error.h"
#include "export/export.h"
#include "graph/build.h"

typedef struct {
    const tsm_ports *inputs;
    const tsm_tensor_info *given;
    size_t given_count;
    tsm_error *error;
} shapes;

static const tsm_tensor_info *find(const tsm_tensor_info *infos, size_t count, const char *name) {
    for (size_t i = 0; name && i < count; i++) {
        if (strcmp(infos[i].name, name) == 0) return &infos[i];
    }
    return NULL;
}

static const tsm_tensor_info *find_input(const shapes *known, const char *name) {
    return find(known->inputs->infos, (size_t)known->inputs->count, name);
}

static const char *symbol_at(const tsm_tensor_info *input, int axis) {
    return axis < input->rank && input->symbols ? input->symbols[axis] : NULL;
}

/* The input's first axis that has the symbol, or -1. */
static int find_axis(const tsm_tensor_info *input, const char *symbol) {
    for (int axis = 0; axis < input->rank; axis++) {
        const char *candidate = symbol_at(input, axis);
        if (candidate && strcmp(candidate, symbol) == 0) return axis;
    }
    return -1;
}

static bool is_symbol(const shapes *known, const char *name) {
    for (int i = 0; i < known->inputs->count; i++) {
        if (find_axis(&known->inputs->infos[i], name) >= 0) return true;
    }
    return false;
}

static tsm_status check_given(const shapes *known, size_t index) {
    const tsm_tensor_info *given = &known->given[index];
    tsm_error *error = known->error;
    if (!given->name || (given->rank && !given->shape)) {
        return tsm_report(error, TSM_INVALID_ARGUMENT, "a shape's name or its extents are NULL");
    }
    const char *fault = NULL;
    if (tsm_checked_count(given->rank, given->shape) < 0) {
        fault = "is impossible";
    } else if (find(known->given, index, given->name)) {
        fault = "is given twice";
    } else if (find_input(known, given->name)) {
        return TSM_OK;
    } else if (!is_symbol(known, given->name)) {
        fault = "names no input of the model, and no symbol in their shapes";
    } else if (given->rank != 1) {
        fault = "must be one extent, since that is a symbol";
    } else {
        return TSM_OK;
    }
    tsm_report(error, TSM_INVALID_INPUT, "the shape of \"%s\" %s", given->name, fault);
    tsm_list_ports(error, "the model's inputs are", known->inputs);
    return TSM_INVALID_INPUT;
}

/* The extent that the symbol was given under its own name, or -1. */
static int64_t named_extent(const shapes *known, const char *symbol) {
    const tsm_tensor_info *given = find(known->given, known->given_count, symbol);
    return given && !find_input(known, symbol) ? given->shape[0] : -1;
}

static int64_t extent_of(const shapes *known, const char *symbol) {
    int64_t extent = named_extent(known, symbol);
    for (size_t i = 0; symbol && extent < 0 && i < known->given_count; i++) {
        const tsm_tensor_info *given = &known->given[i], *input = find_input(known, given->name);
        int axis = input ? find_axis(input, symbol) : -1;
        if (axis >= 0 && axis < given->rank) extent = given->shape[axis];
    }
    return extent;
}

static tsm_status take_given(const shapes *known, const tsm_tensor_info *input,
                             const tsm_tensor_info *given, tsm_tensor *fixed) {
    if (given->dtype != TSM_UNDEFINED) fixed->dtype = given->dtype;
    fixed->rank = given->rank;
    for (int axis = 0; axis < given->rank; axis++) {
        fixed->shape[axis] = given->shape[axis];
        int64_t named = named_extent(known, symbol_at(input, axis));
        if (named < 0 || named == given->shape[axis]) continue;
        return tsm_report(known->error, TSM_INVALID_INPUT,
                          "\"%s\" is given as %" PRId64 ", but is %" PRId64 " in input \"%s\"",
                          symbol_at(input, axis), named, given->shape[axis], input->name);
    }
    return TSM_OK;
}

static tsm_status take_declared(const shapes *known, const tsm_tensor_info *input,
                                tsm_tensor *fixed) {
    static const char advice[] = "but an export's shapes are fixed; give the input's shape "
                                 "(--shape on the command line)";
    if (input->rank < 0) {
        return tsm_report(known->error, TSM_INVALID_INPUT, "input \"%s\" declares no shape, %s",
                          input->name, advice);
    }
    fixed->rank = input->rank;
    for (int axis = 0; axis < input->rank; axis++) {
        const char *symbol = symbol_at(input, axis);
        fixed->shape[axis] = input->shape[axis] < 0 ? extent_of(known, symbol) : input->shape[axis];
        if (fixed->shape[axis] >= 0) continue;
        return tsm_report(known->error, TSM_INVALID_INPUT,
                          "axis %d of input \"%s\" has the symbolic extent \"%s\", %s", axis,
                          input->name, symbol ? symbol : "?", advice);
    }
    return TSM_OK;
}

static tsm_value fix_input(tsm_graph *graph, const shapes *known, const tsm_tensor_info *input) {
    int64_t stand_in = 0; /* For the check, which wants an address but reads nothing. */
    tsm_tensor fixed = {input->name, input->dtype, .data = &stand_in};
    const tsm_tensor_info *given = find(known->given, known->given_count, input->name);
    tsm_status status =
        given ? take_given(known, input, given, &fixed) : take_declared(known, input, &fixed);
    if (status != TSM_OK || tsm_check_input(&fixed, input, known->error) != TSM_OK) {
        return TSM_POISON;
    }
    tsm_shape shape = tsm_shape_of(fixed.rank, fixed.shape);
    return tsm_input(graph, fixed.dtype, &shape);
}

tsm_binding *tsm_fix_inputs(tsm_graph *graph, const tsm_ports *inputs,
                            const tsm_export_options *options) {
    shapes known = {inputs, options->shapes, options->shape_count, &graph->error};
    tsm_binding *bindings = TSM_GRAPH_NEW(graph, tsm_binding, inputs->count);
    for (size_t i = 0; i < known.given_count && !tsm_failed(graph); i++) check_given(&known, i);
    for (int i = 0; i < inputs->count && !tsm_failed(graph); i++) {
        bindings[i] =
            (tsm_binding){inputs->tensors[i], fix_input(graph, &known, &inputs->infos[i])};
    }
    return bindings;
}
