/* Writes a plan as one C function for each step, and one that calls them in order. Each does what
 * its namesake in src/cpu does. Bodies recurse only as deeply as lowering let them nest. */
#include <inttypes.h>

#include "codegen/emit.h"
#include "export/export.h"
#include "graph/build.h"

const char *tsm_address_of(tsm_exporter *exporter, const tsm_access *access) {
    const tsm_buffer *buffer = access->buffer;
    if (!buffer) return "NULL";
    int64_t offset = access->offset * (int64_t)tsm_dtype_size(access->dtype);
    const char *base = "f->arena";
    switch (buffer->space) {
    case TSM_IN_ARENA: offset += buffer->place; break;
    case TSM_IN_INPUT:
    case TSM_IN_OUTPUT:
        base = tsm_format(exporter, "(char *)f->%s[%" PRId64 "]",
                          buffer->space == TSM_IN_INPUT ? "inputs" : "outputs", buffer->place);
        break;
    case TSM_IN_CONSTANT:
        base = "f->weights";
        offset += tsm_place_constant(exporter, (tsm_constant_request){buffer->constant});
        break;
    }
    return offset ? tsm_format(exporter, "%s + %" PRId64, base, offset) : base;
}

static const char *operand(tsm_exporter *exporter, const tsm_step *step, int index) {
    return tsm_address_of(exporter, &step->operands[index]);
}

static const char *result(tsm_exporter *exporter, const tsm_step *step, int index) {
    return tsm_address_of(exporter, &(tsm_access){step->results[index]});
}

/* ---- Scatter and scan: both see a tensor as [outer, length, inner] ---- */

static const char *combined(tsm_exporter *exporter, tsm_value node, const char *old,
                            const char *fresh) {
    if (node->combine == TSM_REPLACE) return fresh;
    return tsm_format(exporter, "tsm_%s_%s(%s, %s)", tsm_primitives[node->combine].name,
                      tsm_short_name(node->dtype), old, fresh);
}

static void write_slices(tsm_exporter *exporter, const tsm_step *step) {
    tsm_value node = step->kernel;
    int axis = (int)node->axis;
    const char *type = tsm_short_name(node->dtype);
    const char *source = operand(exporter, step, node->operand_count - 1);
    TSM_WRITE(exporter,
              "    const int64_t outer = %" PRId64 ", length = %" PRId64 ", inner = %" PRId64 ";\n"
              "    const tsm_%s *x = (const void *)(%s);\n"
              "    tsm_%s *y = (void *)(%s);\n",
              tsm_shape_product(node->shape, 0, axis), tsm_extent(node, axis),
              tsm_shape_product(node->shape, axis + 1, tsm_rank(node)), type, source, type,
              result(exporter, step, 0));
}

static void write_scatter(tsm_exporter *exporter, const tsm_step *step) {
    write_slices(exporter, step);
    TSM_WRITE(exporter,
              "    const int64_t *indices = (const void *)(%s);\n"
              "    for (int64_t o = 0; o < outer; o++, y += length * inner) {\n"
              "        for (int64_t i = 0; i < %" PRId64 "; i++, x += inner) {\n"
              "            const int64_t at = tsm_clamp(indices[i], 0, length - 1) * inner;\n"
              "            for (int64_t j = 0; j < inner; j++) y[at + j] = %s;\n"
              "        }\n"
              "    }\n",
              operand(exporter, step, 1), step->kernel->operands[1]->count,
              combined(exporter, step->kernel, "y[at + j]", "x[j]"));
}

static void write_scan(tsm_exporter *exporter, const tsm_step *step) {
    write_slices(exporter, step);
    TSM_WRITE(
        exporter,
        "    for (int64_t o = 0; o < outer; o++, x += length * inner, y += length * inner) {\n"
        "        for (int64_t j = 0; j < inner; j++) y[j] = x[j];\n"
        "        for (int64_t j = inner; j < length * inner; j++) y[j] = %s;\n"
        "    }\n",
        combined(exporter, step->kernel, "y[j - inner]", "x[j]"));
}

/* ---- If and loop ---- */

typedef const char *locator(tsm_exporter *exporter, const tsm_step *step, int index);

static void write_addresses(tsm_exporter *exporter, const tsm_step *step, locator *locate,
                            int first, int end) {
    for (int i = first; i < end; i++) {
        tsm_write_item(exporter, 8, tsm_format(exporter, "%s,", locate(exporter, step, i)));
    }
}

/* Closes the list of inputs. Each list ends in NULL, since C has no empty one. */
static void write_frame(tsm_exporter *exporter, const tsm_step *step, const char *first_output) {
    TSM_WRITE(exporter, " NULL };\n    void *const outputs[] = {%s", first_output);
    write_addresses(exporter, step, result, 0, step->result_count);
    TSM_WRITE(exporter,
              " NULL };\n"
              "    frame body = *f;\n"
              "    body.arena = %s;\n"
              "    body.inputs = inputs;\n"
              "    body.outputs = outputs;\n",
              tsm_address_of(exporter, &(tsm_access){step->body_arena}));
}

static void write_if(tsm_exporter *exporter, const tsm_step *step, const int bodies[2]) {
    TSM_WRITE(exporter, "    const void *const inputs[] = {");
    write_addresses(exporter, step, operand, 1, step->kernel->operand_count);
    write_frame(exporter, step, "");
    TSM_WRITE(exporter,
              "    if (*(%s)) {\n"
              "        plan_%d(&body);\n"
              "    } else {\n"
              "        body.inputs += %d;\n"
              "        plan_%d(&body);\n"
              "    }\n",
              operand(exporter, step, 0), bodies[0], step->kernel->bodies->graphs[0]->inputs.count,
              bodies[1]);
}

/* The states live in the results, which hold their first values already. */
static void write_loop(tsm_exporter *exporter, const tsm_step *step, int body) {
    const char *limit = operand(exporter, step, 0), *condition = operand(exporter, step, 1);
    TSM_WRITE(exporter,
              "    int64_t iteration = 0, limit = *(const int64_t *)(%s);\n"
              "    tsm_b8 condition = *(const tsm_b8 *)(%s);\n"
              "    const void *const inputs[] = { &iteration,",
              limit, condition);
    write_addresses(exporter, step, result, 0, step->result_count);
    write_addresses(exporter, step, operand, 2 + step->result_count, step->kernel->operand_count);
    write_frame(exporter, step, " &condition,");
    TSM_WRITE(exporter,
              "    for (; iteration < limit && condition && !f->fault->node; iteration++) "
              "plan_%d(&body);\n",
              body);
}

/* ---- Steps and plans ---- */

static void write_title(tsm_exporter *exporter, const tsm_step *step, int number) {
    tsm_value node = step->node;
    tsm_type type = tsm_step_type(step);
    TSM_WRITE(exporter, "\n/* Step %d: %s, %s", number, tsm_step_kind(step),
              tsm_format_type(type.dtype, type.shape.rank, type.shape.extents).text);
    if (node->origin) TSM_WRITE(exporter, ", of %s", tsm_quote(exporter, node->origin->name));
    TSM_WRITE(exporter, " */\n\n");
}

static void write_statements(tsm_exporter *exporter, const tsm_step *step, const int bodies[2],
                             int number) {
    if (!step->kernel) {
        tsm_write_nest(exporter, step->nest, number);
        return;
    }
    switch (step->kernel->primitive) {
    case TSM_OP_SCATTER: write_scatter(exporter, step); break;
    case TSM_OP_SCAN: write_scan(exporter, step); break;
    case TSM_OP_IF: write_if(exporter, step, bodies); break;
    case TSM_OP_LOOP: write_loop(exporter, step, bodies[0]); break;
    default: tsm_write_kernel(exporter, step, number);
    }
}

static int write_step(tsm_exporter *exporter, const tsm_step *step) {
    int bodies[2] = {0};
    for (int i = 0; i < TSM_COUNT_OF(bodies) && step->bodies[i]; i++) {
        bodies[i] = tsm_write_plan(exporter, step->bodies[i]);
    }
    const char *loop = step->nest ? tsm_write_loop(exporter, step) : NULL;
    int number = exporter->step_count++;
    write_title(exporter, step, number);
    if (loop) tsm_write_block(exporter, step, loop, number);
    TSM_WRITE(exporter, "SHARED static void step_%d(frame *f) {\n", number);
    write_statements(exporter, step, bodies, number);
    TSM_WRITE(exporter, "}\n");
    return number;
}

int tsm_write_plan(tsm_exporter *exporter, const tsm_plan *plan) {
    int count = plan->steps.count, *steps = TSM_NEW(&exporter->arena, int, count);
    for (int i = 0; i < count; i++) steps[i] = write_step(exporter, &plan->steps.items[i]);
    TSM_WRITE(exporter, "\nstatic void plan_%d(frame *f) {\n", exporter->plan_count);
    for (int i = 0; i < count; i++) {
        TSM_WRITE(exporter, "    step_%d(f);\n", steps[i]);
        if (plan->steps.items[i].may_fail && i + 1 < count) {
            TSM_WRITE(exporter, "    if (f->fault->node) return;\n");
        }
    }
    TSM_WRITE(exporter, "%s}\n", count ? "" : "    (void)f;\n");
    return exporter->plan_count++;
}
