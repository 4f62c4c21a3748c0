/* Describes an executable's steps in JSON. */
#include "codegen/emit.h"
#include "cpu/step.h"

/* The name of what the instruction computes, or NULL if it only loads or stores. */
static const char *operation_of(const tsm_instruction *instruction, const char **prefix) {
    *prefix = "";
    switch (instruction->opcode) {
    case TSM_LOAD:
    case TSM_STORE: return NULL;
    case TSM_POSITION: return "iota";
    case TSM_LOOK_UP: return "gather";
    case TSM_REDUCE_ROW:
    case TSM_REDUCE_COLUMN: *prefix = "reduce_"; break;
    case TSM_COMPUTE: break;
    }
    return tsm_primitives[instruction->primitive].name;
}

static double count_iterations(const tsm_nest *nest, unsigned varies) {
    double count = varies & TSM_BY_COLUMN ? (double)tsm_nest_columns(nest) : 1;
    if (varies & TSM_BY_ROW) count *= (double)tsm_nest_rows(nest);
    return count * (double)tsm_nest_outer(nest);
}

static double bytes_moved(const tsm_nest *nest, const tsm_instruction *instruction) {
    double bytes = (double)tsm_dtype_size(instruction->dtype);
    if (instruction->opcode == TSM_LOOK_UP)
        return bytes * count_iterations(nest, instruction->varies);
    if (instruction->opcode != TSM_LOAD && instruction->opcode != TSM_STORE) return 0;
    const int64_t *strides = nest->accesses.items[instruction->access].strides;
    for (int axis = 0; axis < nest->rank; axis++) {
        if (strides[axis]) bytes *= (double)nest->extents[axis];
    }
    return bytes;
}

/* Whether the instruction reads the kernel's result, which is in cache and so no traffic. */
static bool reads_result(const tsm_cpu_step *step, const tsm_instruction *instruction) {
    if (!step->result_count || instruction->opcode != TSM_LOAD) return false;
    return tsm_same_location(&step->nest->locations[instruction->access], step->results);
}

void tsm_executable_count_loops(const tsm_executable *executable, int *compiled, int *interpreted) {
    for (int i = 0; i < executable->nests.count; i++) {
        const tsm_cpu_nest *nest = executable->nests.items[i];
        if (nest->gains) ++*(tsm_compiled(nest) ? compiled : interpreted);
    }
}

static const char *tier_of(const tsm_cpu_nest *nest) {
    if (!nest || !nest->gains) return "built-in";
    return tsm_compiled(nest) ? "compiled" : "interpreted";
}

static void report_source(const tsm_cpu_nest *nest, tsm_text *json) {
    if (!nest) {
        tsm_text_print(json, "null");
        return;
    }
    tsm_text source = tsm_text_make(&json->allocator);
    tsm_emit_loop(&source, "loop", nest->form);
    json->failed |= source.failed;
    if (!source.failed) tsm_text_json(json, source.data);
    tsm_free(source.data);
}

void tsm_executable_report_tier(const tsm_executable *executable, int index, tsm_text *json) {
    const tsm_cpu_nest *nest = executable->steps.items[index].nest;
    tsm_text_print(json, "\"tier\": \"%s\", \"source\": ", tier_of(nest));
    report_source(nest, json);
}

void tsm_executable_report(const tsm_executable *executable, int index, double seconds,
                           tsm_text *json) {
    const tsm_cpu_step *step = &executable->steps.items[index];
    const tsm_nest *nest = step->nest ? &step->nest->shape : NULL;
    bool is_copy = !step->details && nest && tsm_nest_copies(nest);
    double flops = step->flops, bytes = step->bytes;
    tsm_text_print(json, "\"kind\": \"%s\", \"operations\": [", is_copy ? "copy" : step->kind);
    const char *separator = "";
    for (int i = 0; nest && i < nest->instructions.count; i++) {
        const tsm_instruction *instruction = &nest->instructions.items[i];
        const char *prefix, *name = operation_of(instruction, &prefix);
        if (!reads_result(step, instruction)) bytes += bytes_moved(nest, instruction);
        if (!name) continue;
        flops += count_iterations(nest, *prefix ? TSM_BY_ROW | TSM_BY_COLUMN : instruction->varies);
        tsm_text_print(json, "%s\"%s%s\"", separator, prefix, name);
        separator = ", ";
    }
    tsm_text_print(json, "], \"node\": ");
    tsm_text_json(json, step->origin ? step->origin->name : "");
    tsm_text_print(json, ", \"nodes\": ");
    tsm_report_origins(&step->origins, json);
    /* Whole numbers only, since printf would write a decimal comma in some locales. */
    tsm_text_print(json,
                   ", \"dtype\": \"%s\", \"shape\": %s, \"flops\": %.0f, \"bytes\": %.0f, "
                   "\"seconds\": %.0fe-12",
                   tsm_dtype_name(step->dtype), tsm_format_extents(step->rank, step->extents).text,
                   flops, bytes, seconds * 1e12);
}
