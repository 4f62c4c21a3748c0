/* Makes a program from a model, and answers for its main graph. */
#include <string.h>

#include "lower/resolver.h"

void tsm_refuse(tsm_resolver *resolver, tsm_status status, const char *format, ...) {
    tsm_report_origin(&resolver->error, status, resolver->origin);
    va_list arguments;
    va_start(arguments, format);
    tsm_report_more_v(&resolver->error, format, arguments);
    va_end(arguments);
    longjmp(resolver->escape, 1);
}

void tsm_nest(tsm_resolver *resolver) {
    if (++resolver->nesting <= TSM_MAX_NESTING) return;
    tsm_refuse(
        resolver, TSM_UNSUPPORTED,
        "a function calls itself, or graphs and calls nest more than %d deep, which is the limit",
        TSM_MAX_NESTING);
}

static void check_port(tsm_resolver *resolver, const char *role, const tsm_model_value *port) {
    const tsm_tensor_info *info = &port->info;
    if (port->is_foreign || (info->kind == TSM_MAP_SEQUENCE && strcmp(role, "input") == 0)) {
        tsm_refuse(resolver, TSM_UNSUPPORTED,
                   "%s \"%s\" has an unsupported %s type; tensors, sequences and maps of them, and "
                   "optionals of those are supported",
                   role, info->name, port->container);
    }
    if (info->dtype != TSM_UNDEFINED) tsm_check_dtype(resolver, role, info->name, info->dtype);
    if (info->rank > TSM_MAX_RANK) {
        tsm_refuse(resolver, TSM_UNSUPPORTED, "%s \"%s\" has %d axes; the most supported is %d",
                   role, info->name, info->rank, TSM_MAX_RANK);
    }
}

typedef enum { REQUIRED_INPUTS, OPTIONAL_INPUTS, OUTPUTS } port_kind;

static tsm_ports collect_ports(tsm_resolver *resolver, port_kind kind) {
    const tsm_block *main = resolver->program->main;
    const tsm_model_values *ports =
        kind == OUTPUTS ? &main->source->outputs : &main->source->inputs;
    const tsm_numbers *numbers = kind == OUTPUTS ? &main->outputs : &main->inputs;
    tsm_tensor_info *infos = TSM_NEW(resolver->arena, tsm_tensor_info, ports->count);
    int *tensors = TSM_NEW(resolver->arena, int, ports->count);
    int count = 0;
    for (int i = 0; i < ports->count; i++) {
        bool has_default = tsm_program_initializer(resolver->program, numbers->items[i]) != NULL;
        if (kind != OUTPUTS && has_default != (kind == OPTIONAL_INPUTS)) continue;
        check_port(resolver, kind == OUTPUTS ? "output" : "input", &ports->items[i]);
        infos[count] = ports->items[i].info;
        tensors[count++] = numbers->items[i];
    }
    return (tsm_ports){infos, tensors, count};
}

static bool try_resolving(tsm_resolver *resolver) {
    if (setjmp(resolver->escape)) return false;
    tsm_survey_operators(resolver);
    tsm_resolve_model(resolver);
    resolver->program->inputs = collect_ports(resolver, REQUIRED_INPUTS);
    resolver->program->optional_inputs = collect_ports(resolver, OPTIONAL_INPUTS);
    resolver->program->outputs = collect_ports(resolver, OUTPUTS);
    return true;
}

tsm_status tsm_program_create(const tsm_model *model, const tsm_allocator *allocator,
                              tsm_program **program, tsm_error *error) {
    *program = NULL;
    tsm_arena arena = tsm_arena_make(allocator);
    tsm_program *made = TSM_NEW(&arena, tsm_program, 1);
    if (!made) return tsm_out_of_memory(error);
    made->arena = arena;

    tsm_resolver resolver = {model, made, &made->arena, tsm_arena_make(allocator)};
    made->arena.escape = resolver.scratch.escape = &resolver.escape;
    bool succeeded = try_resolving(&resolver);
    made->arena.escape = NULL;
    tsm_arena_release(&resolver.scratch);
    if (succeeded) {
        *program = made;
        return TSM_OK;
    }
    tsm_program_destroy(made);
    if (resolver.error.status == TSM_OK) return tsm_out_of_memory(error);
    return tsm_report(error, resolver.error.status, "%s", resolver.error.message);
}

void tsm_program_destroy(tsm_program *program) {
    if (!program) return;
    tsm_arena arena = program->arena;
    tsm_arena_release(&arena);
}

tsm_ports tsm_program_inputs(const tsm_program *program) { return program->inputs; }
tsm_ports tsm_program_optional_inputs(const tsm_program *program) {
    return program->optional_inputs;
}
tsm_ports tsm_program_outputs(const tsm_program *program) { return program->outputs; }

bool tsm_program_is_random(const tsm_program *program) { return program->stream_count > 0; }

int tsm_program_find(const tsm_program *program, const char *name) {
    const int *tensor = tsm_table_find(&program->names, name, strlen(name));
    return tensor ? *tensor : TSM_ABSENT;
}

const tsm_model_tensor *tsm_program_initializer(const tsm_program *program, int tensor) {
    const tsm_program_tensor *found = &program->tensors.items[tensor];
    return found->is_initializer ? found->constant : NULL;
}
