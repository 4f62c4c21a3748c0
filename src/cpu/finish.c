/* Recognises the consumers that a kernel can do as it stores its sums: see tsm_finish. */
#include <math.h>

#include "cpu/step.h"

typedef struct {
    const tsm_cpu_nest *nest;
    const tsm_instruction *instructions;
    int next; /* The instruction that is yet to be explained. */
} matcher;

/* Whether the instruction loads float32 elements that are dense along the last `axes` axes, and the
 * same along the others. */
static bool loads(const matcher *match, int index, int axes) {
    const tsm_instruction *load = &match->instructions[index];
    if (load->opcode != TSM_LOAD || load->dtype != TSM_FLOAT32) return false;
    const tsm_nest *shape = &match->nest->shape;
    const int64_t *strides = shape->accesses.items[load->access].strides;
    int64_t dense = sizeof(float);
    for (int axis = shape->rank - 1; axis >= 0; dense *= shape->extents[axis--]) {
        int64_t expected = axis >= shape->rank - axes ? dense : 0;
        if (shape->extents[axis] > 1 && strides[axis] != expected) return false;
    }
    return true;
}

static const tsm_location *location_of(const matcher *match, int index) {
    return &match->nest->locations[match->instructions[index].access];
}

/* If the next instruction combines such a load with something else, moves on to that, and gives the
 * load's location. */
static const tsm_location *take(matcher *match, tsm_primitive primitive, int axes,
                                const tsm_location *result) {
    const tsm_instruction *next = &match->instructions[match->next];
    if (next->opcode != TSM_COMPUTE || next->primitive != primitive) return NULL;
    for (int i = 0; i < 2; i++) {
        int load = next->operands[i];
        if (!loads(match, load, axes) || tsm_same_location(location_of(match, load), result))
            continue;
        match->next = next->operands[1 - i];
        return location_of(match, load);
    }
    return NULL;
}

/* NaN if it is not known yet. */
static float read_bound(const tsm_location *location, float otherwise) {
    if (!location) return otherwise;
    if (location->space != TSM_IN_CONSTANT) return NAN;
    return *(const float *)(location->constant + location->offset);
}

bool tsm_match_finish(const tsm_cpu_step *step, tsm_cpu_finish *finish) {
    const tsm_cpu_nest *nest = step->nest;
    const tsm_nest *shape = &nest->shape;
    const tsm_location *result = step->results;
    if (shape->kind != TSM_NEST_MAP || shape->side_stores ||
        !tsm_same_location(nest->locations, result)) {
        return false;
    }
    matcher match = {nest, shape->instructions.items};
    match.next = match.instructions[shape->instructions.count - 1].operands[0];
    /* From the store back to the sums. */
    finish->high = read_bound(take(&match, TSM_OP_MINIMUM, 0, result), INFINITY);
    finish->low = read_bound(take(&match, TSM_OP_MAXIMUM, 0, result), -INFINITY);
    finish->addend = take(&match, TSM_OP_ADD, shape->rank, result);
    finish->bias = take(&match, TSM_OP_ADD, 1, result);
    /* With one row, a bias looks like an addend. */
    if (!finish->bias && shape->rank == 2 && tsm_nest_rows(shape) == 1) {
        finish->bias = finish->addend;
        finish->addend = NULL;
    }
    return finish->bias && !isnan(finish->low) && !isnan(finish->high) &&
           loads(&match, match.next, shape->rank) &&
           tsm_same_location(location_of(&match, match.next), result);
}
