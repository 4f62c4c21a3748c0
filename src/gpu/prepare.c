/* Gives a plan's tensors their places on the device, and turns its steps into actions. A body's
 * tensors have fixed places too, so nothing is bound while it runs. */
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "gpu/action.h"
#include "graph/build.h"
#include "graph/host.h"
#include "lower/update.h"

enum { BUFFER_ALIGNMENT = 256, LARGEST_IN_PARCEL = 4096 };

static tsm_gpu_preparer *preparer_of(tsm_gpu_setup *setup) { return (tsm_gpu_preparer *)setup; }

void tsm_gpu_require(tsm_gpu_preparer *preparer, tsm_status status) {
    if (status == TSM_OK) return;
    preparer->status = status;
    longjmp(preparer->escape, 1);
}

void tsm_gpu_refuse(tsm_gpu_preparer *preparer, tsm_value node, const char *reason) {
    tsm_report_origin(preparer->error, TSM_UNSUPPORTED, node->origin);
    tsm_report_more(preparer->error, "the device \"%s\" (%s) %s.", preparer->gpu->name,
                    preparer->gpu->facts.name, reason);
    preparer->status = TSM_UNSUPPORTED;
    longjmp(preparer->escape, 1);
}

void tsm_gpu_need_float64(tsm_gpu_preparer *preparer, tsm_value node) {
    if (!preparer->gpu->facts.has_float64)
        tsm_gpu_refuse(preparer, node, "has no float64, which is needed here");
}

const char *tsm_gpu_format(tsm_gpu_setup *setup, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = tsm_arena_allocate(setup->arena, size);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

/* ---- Places ---- */

static tsm_gpu_place take(tsm_gpu_preparer *preparer, int slot, int64_t bytes) {
    int64_t *taken = &preparer->executable->slot_bytes[slot], offset = *taken;
    *taken += tsm_round_up(bytes, slot == TSM_SLOT_PORTS ? BUFFER_ALIGNMENT : TSM_ALIGNMENT);
    return (tsm_gpu_place){slot, offset};
}

static tsm_gpu_place add_slot(tsm_gpu_preparer *preparer, tsm_gpu_buffer *buffer) {
    TSM_APPEND(preparer->arena, &preparer->executable->slots, buffer);
    return (tsm_gpu_place){preparer->executable->slots.count - 1};
}

static tsm_gpu_place place_port(tsm_gpu_preparer *preparer, tsm_gpu_port *port) {
    if (port->place.slot) return port->place;
    int slot = port->bytes <= LARGEST_IN_PARCEL ? TSM_SLOT_PARCEL : TSM_SLOT_PORTS;
    return port->place = port->mirror ? add_slot(preparer, port->mirror->block.buffer)
                                      : take(preparer, slot, port->bytes);
}

static tsm_gpu_place place_output(tsm_gpu_preparer *preparer, int64_t index) {
    const int *overwrites = preparer->request->overwrites;
    tsm_gpu_port *output = &preparer->executable->outputs[index];
    if (!overwrites || overwrites[index] < 0) return place_port(preparer, output);
    tsm_gpu_port *input = &preparer->executable->inputs[overwrites[index]];
    output->mirror = input->mirror;
    return output->place = place_port(preparer, input);
}

static tsm_gpu_place place_anew(tsm_gpu_preparer *preparer, tsm_value constant) {
    if (constant->primitive == TSM_OP_LITERAL) {
        static const char padding[TSM_ALIGNMENT];
        tsm_text_append(&preparer->literals, constant->data, tsm_bytes(constant));
        tsm_text_append(&preparer->literals, padding, -tsm_bytes(constant) % TSM_ALIGNMENT);
        return take(preparer, TSM_SLOT_LITERALS, (int64_t)tsm_bytes(constant));
    }
    const void *block;
    tsm_constant_source source = preparer->request->constants;
    tsm_gpu_require(preparer, source.fetch(source.context, (tsm_constant_request){constant}, &block,
                                           preparer->error));
    return add_slot(preparer, ((const tsm_gpu_block *)block)->buffer);
}

tsm_gpu_place tsm_gpu_place_constant(tsm_gpu_setup *setup, tsm_value constant) {
    tsm_gpu_preparer *preparer = preparer_of(setup);
    if (constant == TSM_POISON) tsm_gpu_require(preparer, tsm_out_of_memory(preparer->error));
    const void *key = tsm_arena_copy(setup->arena, (const void *)&constant, sizeof(void *));
    tsm_table_entry *entry =
        tsm_table_insert(&preparer->constants, setup->arena, key, sizeof(void *));
    if (!entry->value) {
        tsm_gpu_place place = place_anew(preparer, constant);
        entry->value = tsm_arena_copy(setup->arena, &place, sizeof place);
    }
    return *(const tsm_gpu_place *)entry->value;
}

static tsm_gpu_place place_start(tsm_gpu_preparer *preparer, const tsm_buffer *buffer) {
    const tsm_gpu_frame *frame = &preparer->frame;
    switch (buffer->space) {
    case TSM_IN_ARENA:
        return (tsm_gpu_place){frame->arena.slot, frame->arena.offset + buffer->place};
    case TSM_IN_INPUT:
        return frame->inputs ? frame->inputs[buffer->place]
                             : place_port(preparer, &preparer->executable->inputs[buffer->place]);
    case TSM_IN_OUTPUT:
        return frame->outputs ? frame->outputs[buffer->place]
                              : place_output(preparer, buffer->place);
    case TSM_IN_CONSTANT: break;
    }
    return tsm_gpu_place_constant(&preparer->setup, buffer->constant);
}

tsm_gpu_place tsm_gpu_place_access(tsm_gpu_setup *setup, const tsm_access *access) {
    if (!access->buffer) return (tsm_gpu_place){0};
    tsm_gpu_place place = place_start(preparer_of(setup), access->buffer);
    place.offset += access->offset * (int64_t)tsm_dtype_size(access->dtype);
    return place;
}

tsm_gpu_place tsm_gpu_place_scratch(tsm_gpu_setup *setup, int64_t bytes) {
    tsm_gpu_preparer *preparer = preparer_of(setup);
    tsm_gpu_place place = {TSM_SLOT_SCRATCH, preparer->scratch_bytes};
    int64_t *most = &preparer->executable->slot_bytes[TSM_SLOT_SCRATCH];
    preparer->scratch_bytes += tsm_round_up(bytes, BUFFER_ALIGNMENT);
    *most = tsm_max(*most, preparer->scratch_bytes);
    return place;
}

/* ---- Commands ---- */

static void add_action(tsm_gpu_preparer *preparer, tsm_gpu_action action) {
    action.step = preparer->step;
    TSM_APPEND(preparer->arena, preparer->actions, action);
}

static tsm_gpu_batch *open_batch(tsm_gpu_preparer *preparer) {
    const tsm_gpu_actions *actions = preparer->actions;
    if (!actions->count || actions->items[actions->count - 1].kind != TSM_DO_BATCH) {
        tsm_gpu_batch *batch = TSM_NEW(preparer->arena, tsm_gpu_batch, 1);
        TSM_APPEND(preparer->arena, &preparer->executable->batches, batch);
        add_action(preparer, (tsm_gpu_action){TSM_DO_BATCH, .batch = batch});
    }
    return actions->items[actions->count - 1].batch;
}

static tsm_gpu_command *add_command(tsm_gpu_preparer *preparer) {
    tsm_gpu_batch *batch = open_batch(preparer);
    TSM_APPEND(preparer->arena, &batch->commands, (tsm_gpu_command){preparer->step});
    return &batch->commands.items[batch->commands.count - 1];
}

int tsm_gpu_add_check(tsm_gpu_preparer *preparer, tsm_gpu_check check) {
    open_batch(preparer)->has_checks = true;
    TSM_APPEND(preparer->arena, &preparer->executable->checks, check);
    return preparer->executable->checks.count;
}

tsm_gpu_command *tsm_gpu_add_kernel(tsm_gpu_preparer *preparer, tsm_gpu_source source,
                                    tsm_gpu_grid grid, int argument_count) {
    tsm_gpu_command *command = add_command(preparer);
    tsm_gpu_require(preparer,
                    tsm_gpu_intern(preparer->gpu, source, &command->routine, preparer->error));
    TSM_APPEND(preparer->setup.arena, &preparer->routines, command->routine);
    command->grid = grid;
    command->arguments = TSM_NEW(preparer->arena, tsm_gpu_argument, argument_count);
    command->slots = TSM_NEW(preparer->arena, int, argument_count);
    command->argument_count = argument_count;
    preparer->executable->accounts[preparer->step].launches++;
    return command;
}

static tsm_gpu_argument by_value(tsm_gpu_preparer *preparer, const void *value, size_t bytes) {
    return (tsm_gpu_argument){NULL, tsm_arena_copy(preparer->arena, value, bytes), bytes};
}

void tsm_gpu_add_launch(tsm_gpu_setup *setup, const tsm_gpu_launch *launch) {
    tsm_gpu_preparer *preparer = preparer_of(setup);
    tsm_gpu_source source = {launch->file, launch->entry, launch->definitions};
    int count = 2 * launch->place_count + (launch->parameter_bytes > 0);
    tsm_gpu_command *command = tsm_gpu_add_kernel(preparer, source, launch->grid, count);
    for (int i = 0, next = 0; i < launch->place_count; i++) {
        command->slots[next++] = launch->places[i].slot;
        command->arguments[next++] = by_value(preparer, &launch->places[i].offset, sizeof(int64_t));
    }
    if (launch->parameter_bytes) {
        command->arguments[count - 1] =
            by_value(preparer, launch->parameters, launch->parameter_bytes);
    }
}

static void add_control(tsm_gpu_preparer *preparer, tsm_gpu_launch launch) {
    launch.file = "gpu/kernels/control.cl";
    launch.grid = (tsm_gpu_grid){1, 1};
    tsm_gpu_add_launch(&preparer->setup, &launch);
}

/* ---- Kernels ---- */

static bool add_library_call(tsm_gpu_preparer *preparer, const tsm_step *step) {
    tsm_gpu *gpu = preparer->gpu;
    tsm_primitive primitive = step->kernel->primitive;
    if (!gpu->driver->library || (primitive != TSM_OP_MATMUL && primitive != TSM_OP_CONVOLUTION &&
                                  primitive != TSM_OP_FILTER_GRADIENT)) {
        return false;
    }
    tsm_gpu_command *command = add_command(preparer); /* First, so that no call is ever lost. */
    int64_t scratch_bytes = 0;
    tsm_gpu_require(preparer, tsm_gpu_enter(gpu, preparer->error));
    tsm_status status = gpu->driver->library->prepare(gpu->context, step, &command->call,
                                                      &scratch_bytes, preparer->error);
    tsm_gpu_leave(gpu);
    tsm_gpu_require(preparer, status);
    if (!command->call) {
        open_batch(preparer)->commands.count--;
        return false;
    }
    for (int i = 0; i < 2; i++)
        command->places[i] = tsm_gpu_place_access(&preparer->setup, &step->operands[i]);
    command->places[2] = tsm_gpu_place_buffer(&preparer->setup, step->results[0]);
    command->places[3] = tsm_gpu_place_scratch(&preparer->setup, scratch_bytes);
    preparer->executable->accounts[preparer->step].calls++;
    return true;
}

/* A training step's check is made on the device. The host function only explains a failure. */
static void add_screen(tsm_gpu_preparer *preparer, const tsm_step *step) {
    tsm_gpu_need_float64(preparer, step->kernel);
    const tsm_gpu_fallback *explainer = tsm_gpu_prepare_fallback(preparer, step);
    int64_t parameters[] = {step->kernel->operands[0]->count,
                            tsm_gpu_add_check(preparer, (tsm_gpu_check){.explainer = explainer})};
    tsm_gpu_place totals = tsm_gpu_place_access(&preparer->setup, &step->operands[0]);
    add_control(preparer,
                (tsm_gpu_launch){.entry = "screen",
                                 .place_count = 3,
                                 .places = {totals, explainer->results[0].place, {TSM_SLOT_PARCEL}},
                                 .parameters = parameters,
                                 .parameter_bytes = sizeof parameters});
    add_action(preparer, (tsm_gpu_action){TSM_DO_CHECK});
}

static void add_fallback(tsm_gpu_preparer *preparer, const tsm_step *step) {
    const tsm_gpu_fallback *fallback = tsm_gpu_prepare_fallback(preparer, step);
    add_action(preparer, (tsm_gpu_action){TSM_DO_FALLBACK, .fallback = fallback});
    preparer->executable->fallback_count++;
    tsm_gpu_detour detour = {tsm_primitives[step->kernel->primitive].name};
    for (int i = 0; i < fallback->result_count; i++) detour.to_device += fallback->results[i].bytes;
    detour.to_host = fallback->reads_results ? detour.to_device : 0;
    for (int i = 0; i < fallback->operand_count; i++) detour.to_host += fallback->operands[i].bytes;
    TSM_APPEND(preparer->arena, &preparer->executable->accounts[preparer->step].detours, detour);
}

static void add_kernel(tsm_gpu_preparer *preparer, const tsm_step *step) {
    tsm_value node = step->kernel;
    if (node->primitive == TSM_OP_HOST) {
        (node->host->function == tsm_require_finite ? add_screen : add_fallback)(preparer, step);
        return;
    }
    for (int i = -1; i < node->operand_count; i++) {
        if ((i < 0 ? node : node->operands[i])->dtype == TSM_FLOAT64)
            tsm_gpu_need_float64(preparer, node);
    }
    if (!add_library_call(preparer, step) && !tsm_gpu_set_up_heavy(&preparer->setup, step))
        add_fallback(preparer, step);
}

/* ---- If and loop ---- */

static void add_steps(tsm_gpu_preparer *preparer, const tsm_plan *plan);

static tsm_gpu_scalar scalar_at(tsm_value value, tsm_gpu_place place) {
    if (value->primitive != TSM_OP_LITERAL) return (tsm_gpu_scalar){place};
    return (tsm_gpu_scalar){.value = tsm_load_integer(value->dtype, value->data, 0)};
}

static void count_iteration(tsm_gpu_preparer *preparer, tsm_gpu_place counter, int64_t step) {
    add_control(preparer, (tsm_gpu_launch){.entry = "count_iteration",
                                           .place_count = 1,
                                           .places = {counter},
                                           .parameters = &step,
                                           .parameter_bytes = sizeof step});
}

/* A loop's body takes its iteration, its states and its captures, and gives its condition and its
 * states. Those live in the results. An if's operands are its condition and each body's captures.
 */
static void add_bodies(tsm_gpu_preparer *preparer, const tsm_step *step) {
    tsm_gpu_setup *setup = &preparer->setup;
    tsm_value node = step->kernel;
    tsm_gpu_place *operands = TSM_NEW(setup->arena, tsm_gpu_place, node->operand_count);
    tsm_gpu_place *results = TSM_NEW(setup->arena, tsm_gpu_place, 1 + step->result_count) + 1;
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = tsm_gpu_place_access(setup, &step->operands[i]);
    for (int i = 0; i < step->result_count; i++)
        results[i] = tsm_gpu_place_buffer(setup, step->results[i]);
    bool is_loop = node->primitive == TSM_OP_LOOP;
    tsm_gpu_action action = {is_loop ? TSM_DO_LOOP : TSM_DO_IF,
                             .condition = scalar_at(node->operands[is_loop], operands[is_loop])};
    if (is_loop) {
        operands[1] = take(preparer, TSM_SLOT_PARCEL, sizeof(int64_t));
        results[-1] = take(preparer, TSM_SLOT_PARCEL, 1);
        memcpy(operands + 2, results, (size_t)step->result_count * sizeof *results);
        action.limit = scalar_at(node->operands[0], operands[0]);
        action.next_condition = scalar_at(node->bodies->graphs[0]->outputs.items[0], results[-1]);
        count_iteration(preparer, operands[1], 0);
    }
    tsm_gpu_frame outer = preparer->frame;
    tsm_gpu_actions *outer_actions = preparer->actions;
    tsm_gpu_frame inner = {tsm_gpu_place_buffer(setup, step->body_arena), operands + 1,
                           results - is_loop};
    for (int i = 0; i < tsm_body_count(node); i++) {
        preparer->frame = inner;
        preparer->actions = &action.bodies[i];
        add_steps(preparer, step->bodies[i]);
        if (is_loop) count_iteration(preparer, operands[1], 1);
        inner.inputs += step->bodies[i]->input_count;
    }
    preparer->frame = outer;
    preparer->actions = outer_actions;
    add_action(preparer, action);
}

/* ---- Plans ---- */

static void add_step(tsm_gpu_preparer *preparer, const tsm_step *step) {
    preparer->scratch_bytes = 0;
    if (step->kernel) (step->bodies[0] ? add_bodies : add_kernel)(preparer, step);
    if (step->nest) tsm_gpu_add_nest(preparer, step);
}

static void add_steps(tsm_gpu_preparer *preparer, const tsm_plan *plan) {
    for (int i = 0; i < plan->steps.count; i++) add_step(preparer, &plan->steps.items[i]);
}

static tsm_gpu_port *list_ports(tsm_arena *arena, tsm_values values,
                                tsm_gpu_mirror *const *mirrors) {
    tsm_gpu_port *ports = TSM_NEW(arena, tsm_gpu_port, values.count);
    for (int i = 0; i < values.count; i++) {
        ports[i].bytes = (int64_t)tsm_bytes(values.items[i]);
        ports[i].mirror = mirrors ? mirrors[i] : NULL;
    }
    return ports;
}

static void prepare(tsm_gpu_preparer *preparer) {
    const tsm_gpu_request *request = preparer->request;
    const tsm_plan *plan = request->plan;
    tsm_arena *arena = preparer->arena;
    tsm_gpu_executable *executable = preparer->executable = TSM_NEW(arena, tsm_gpu_executable, 1);
    executable->workspace = request->workspace;
    executable->inputs = list_ports(arena, request->graph->inputs, request->mirrors);
    executable->outputs = list_ports(arena, request->graph->outputs, NULL);
    executable->input_count = plan->input_count;
    executable->output_count = plan->output_count;
    executable->accounts = TSM_NEW(arena, tsm_gpu_account, plan->steps.count);
    while (executable->slots.count < TSM_FIXED_SLOTS) add_slot(preparer, NULL);
    preparer->frame.arena = take(preparer, TSM_SLOT_ARENA, plan->arena_bytes);
    take(preparer, TSM_SLOT_PARCEL, sizeof(tsm_gpu_status));
    preparer->actions = &executable->actions;

    /* The plan overwrites no input before this step is over, so the host looks at the status then.
     */
    int last_check = request->mirrors ? plan->steps.count - 1 : -1;
    while (last_check >= 0 && !plan->steps.items[last_check].may_fail) last_check--;
    for (; preparer->step < plan->steps.count; preparer->step++) {
        add_step(preparer, &plan->steps.items[preparer->step]);
        if (preparer->step == last_check) add_action(preparer, (tsm_gpu_action){TSM_DO_CHECK});
    }

    if (preparer->literals.failed) tsm_gpu_require(preparer, tsm_out_of_memory(preparer->error));
    tsm_gpu_require(preparer, tsm_gpu_store(preparer->gpu, preparer->literals.data,
                                            (int64_t)preparer->literals.length, "constants",
                                            &executable->literals, preparer->error));
    executable->slots.items[TSM_SLOT_LITERALS] = executable->literals.buffer;
    tsm_gpu_require(preparer, tsm_gpu_compile(preparer->gpu, preparer->routines.items,
                                              preparer->routines.count, preparer->error));
}

/* Apart from its caller, so that nothing which setjmp() would have to preserve changes here. */
static bool prepare_or_escape(tsm_gpu_preparer *preparer) {
    if (setjmp(preparer->escape)) return false;
    prepare(preparer);
    return true;
}

tsm_status tsm_gpu_executable_create(tsm_arena *arena, const tsm_gpu_request *request,
                                     tsm_gpu_executable **executable, tsm_error *error) {
    tsm_gpu *gpu = request->workspace->gpu;
    tsm_arena passing = tsm_arena_make(&arena->allocator);
    tsm_text text = tsm_text_make(&arena->allocator);
    tsm_gpu_preparer preparer = {
        {&passing, &gpu->facts}, arena,        .error = error, .request = request, .gpu = gpu,
        .literals = text,        .head = text, .body = text};
    arena->escape = passing.escape = &preparer.escape;
    bool is_prepared = prepare_or_escape(&preparer);
    arena->escape = NULL;
    tsm_arena_release(&passing);
    tsm_free(preparer.literals.data);
    tsm_free(preparer.head.data);
    tsm_free(preparer.body.data);
    if (is_prepared) {
        *executable = preparer.executable;
        return TSM_OK;
    }
    if (preparer.executable) tsm_gpu_executable_release(preparer.executable);
    return preparer.status != TSM_OK ? preparer.status : tsm_out_of_memory(error);
}
