/* Describes a step for people: what it computes, and for which of the model's nodes. */
#include "plan/plan.h"

const char *tsm_step_kind(const tsm_step *step) {
    return step->kernel ? tsm_primitives[step->kernel->primitive].name : "fused";
}

tsm_type tsm_step_type(const tsm_step *step) {
    tsm_value node = step->node;
    if (tsm_result_count(node)) return tsm_result_type(node, 0);
    return (tsm_type){node->dtype, *node->shape};
}

static void add(tsm_arena *arena, tsm_origins *origins, const tsm_origin *origin) {
    if (!origin) return;
    for (int i = origins->count - 1; i >= 0; i--) {
        if (origins->items[i]->natural == origin->natural) return;
    }
    TSM_APPEND(arena, origins, origin);
}

tsm_origins tsm_step_origins(tsm_arena *arena, const tsm_step *step) {
    tsm_origins origins = {0};
    if (step->kernel) add(arena, &origins, step->kernel->origin);
    for (int i = 0; step->nest && i < step->nest->instructions.count; i++) {
        add(arena, &origins, step->nest->instructions.items[i].origin);
    }
    add(arena, &origins, step->origin);
    return origins;
}

void tsm_report_origins(const tsm_origins *origins, tsm_text *json) {
    tsm_text_print(json, "[");
    for (int i = 0; i < origins->count; i++) {
        const tsm_origin *origin = origins->items[i];
        tsm_text_print(json, "%s{\"position\": %d, \"name\": ", i ? ", " : "", origin->position);
        tsm_text_json(json, origin->name);
        tsm_text_print(json, "}");
    }
    tsm_text_print(json, "]");
}
