/* Writes groups as nests: their instructions, the order of their axes, and the chunks of their
 * reductions. */
#include <stdlib.h>
#include <string.h>

#include "plan/planner.h"

typedef struct {
    tsm_planner *planner;
    tsm_nest *nest;
} nest_writer;

/* ---- Instructions ---- */

int tsm_add_access(tsm_arena *arena, tsm_nest *nest, tsm_access access) {
    size_t bytes = (size_t)nest->rank * sizeof *access.strides;
    for (int i = 1; i < nest->accesses.count; i++) {
        const tsm_access *known = &nest->accesses.items[i];
        if (known->buffer == access.buffer && known->offset == access.offset &&
            memcmp(known->strides, access.strides, bytes) == 0) {
            return i;
        }
    }
    int64_t *strides = TSM_NEW(arena, int64_t, nest->rank + 1); /* Or rank 2. */
    access.strides = memcpy(strides, access.strides, bytes);
    TSM_APPEND(arena, &nest->accesses, access);
    return nest->accesses.count - 1;
}

static int add_access(nest_writer *writer, tsm_buffer *buffer, tsm_dtype dtype,
                      const tsm_map *map) {
    tsm_access access = {buffer, tsm_carrier_dtype(dtype), map->offset, (int64_t *)map->strides};
    return tsm_add_access(writer->planner->arena, writer->nest, access);
}

static bool is_same_instruction(const tsm_instruction *a, const tsm_instruction *b) {
    return a->opcode == b->opcode && a->access == b->access && a->primitive == b->primitive &&
           a->dtype == b->dtype && a->extent == b->extent && a->stride == b->stride &&
           memcmp(a->operands, b->operands, sizeof a->operands) == 0;
}

int tsm_add_instruction(tsm_arena *arena, tsm_nest *nest, tsm_instruction instruction) {
    instruction.dtype = tsm_carrier_dtype(instruction.dtype);
    for (int i = 0; i < nest->instructions.count; i++) {
        if (is_same_instruction(&nest->instructions.items[i], &instruction)) return i;
    }
    TSM_APPEND(arena, &nest->instructions, instruction);
    return nest->instructions.count - 1;
}

static int add_instruction(nest_writer *writer, tsm_instruction instruction) {
    return tsm_add_instruction(writer->planner->arena, writer->nest, instruction);
}

static int add_load(nest_writer *writer, tsm_buffer *buffer, tsm_dtype dtype, const tsm_map *map) {
    int access = add_access(writer, buffer, dtype, map);
    tsm_opcode opcode = buffer ? TSM_LOAD : TSM_POSITION;
    return add_instruction(writer, (tsm_instruction){opcode, .dtype = dtype, .access = access});
}

static int read_edge(nest_writer *writer, tsm_edge edge) {
    const tsm_node_state *state = &writer->planner->states[edge.source->id];
    if (edge.source->primitive == TSM_OP_IOTA) return add_load(writer, NULL, TSM_INT64, edge.map);
    if (!state->is_stored) return state->instruction;
    return add_load(writer, state->buffer, edge.source->dtype, edge.map);
}

static int convert(nest_writer *writer, int value, tsm_dtype dtype) {
    if (writer->nest->instructions.items[value].dtype == tsm_carrier_dtype(dtype)) return value;
    return add_instruction(writer, (tsm_instruction){TSM_COMPUTE, TSM_OP_CAST, dtype,
                                                     .operand_count = 1, .operands = {value}});
}

static int write_elementwise(nest_writer *writer, const tsm_member *member) {
    tsm_value node = member->node;
    bool is_arithmetic = node->primitive != TSM_OP_SELECT && node->primitive != TSM_OP_CAST &&
                         node->primitive != TSM_OP_BITCAST;
    tsm_dtype dtype = is_arithmetic ? tsm_working_dtype(node->dtype) : node->dtype;
    tsm_instruction instruction = {TSM_COMPUTE,
                                   node->primitive,
                                   dtype,
                                   .operand_count = node->operand_count,
                                   .extent = node->extent,
                                   .origin = node->origin};
    for (int i = 0; i < node->operand_count; i++) {
        int operand = read_edge(writer, member->edges[i]);
        tsm_dtype working = tsm_working_dtype(node->operands[i]->dtype);
        instruction.operands[i] = is_arithmetic ? convert(writer, operand, working) : operand;
    }
    return convert(writer, add_instruction(writer, instruction), node->dtype);
}

static int write_gather(nest_writer *writer, const tsm_member *member) {
    tsm_value node = member->node;
    tsm_edge table = member->edges[0];
    tsm_instruction instruction = {TSM_LOOK_UP,
                                   .dtype = node->dtype,
                                   .operand_count = 1,
                                   .extent = tsm_extent(node->operands[0], (int)node->axis),
                                   .stride = member->index_stride,
                                   .origin = node->origin};
    instruction.operands[0] = read_edge(writer, member->edges[1]);
    tsm_buffer *buffer = tsm_buffer_of(writer->planner, table.source);
    instruction.access = add_access(writer, buffer, node->dtype, table.map);
    return add_instruction(writer, instruction);
}

static int add_reduction(nest_writer *writer, tsm_value node, int operand) {
    return add_instruction(writer, (tsm_instruction){TSM_REDUCE_ROW, node->combine, node->dtype,
                                                     .operand_count = 1, .operands = {operand},
                                                     .origin = node->origin});
}

static int write_member(nest_writer *writer, const tsm_member *member) {
    if (member->node->primitive == TSM_OP_GATHER) return write_gather(writer, member);
    if (member->node->primitive != TSM_OP_REDUCE) return write_elementwise(writer, member);
    return add_reduction(writer, member->node, read_edge(writer, member->edges[0]));
}

static void start_nest(nest_writer *writer, tsm_planner *planner, const tsm_domain *domain) {
    writer->planner = planner;
    writer->nest = TSM_NEW(planner->arena, tsm_nest, 1);
    writer->nest->rank = domain->rank;
    memcpy(writer->nest->extents, domain->extents, sizeof domain->extents);
}

static void add_store(nest_writer *writer, int value) {
    tsm_dtype dtype = writer->nest->accesses.items[0].dtype;
    add_instruction(writer, (tsm_instruction){TSM_STORE, .dtype = dtype, .operand_count = 1,
                                              .operands = {value}});
}

/* ---- Axes ---- */

static void move_entry(int64_t *entries, int from, int to) {
    int64_t moved = entries[from];
    for (; from < to; from++) entries[from] = entries[from + 1];
    for (; from > to; from--) entries[from] = entries[from - 1];
    entries[to] = moved;
}

static void move_axis(tsm_nest *nest, int from, int to) {
    move_entry(nest->extents, from, to);
    for (int i = 0; i < nest->accesses.count; i++) {
        move_entry(nest->accesses.items[i].strides, from, to);
    }
}

static bool continues_into_next(const tsm_nest *nest, int axis) {
    for (int i = 0; i < nest->accesses.count; i++) {
        const int64_t *strides = nest->accesses.items[i].strides;
        if (strides[axis] != strides[axis + 1] * nest->extents[axis + 1]) return false;
    }
    return true;
}

/* Undoes the splits that no access turned out to need, and leaves at least rows and columns. */
static void merge_axes(tsm_nest *nest, bool has_fixed_columns) {
    for (int axis = nest->rank - 2 - has_fixed_columns; axis >= 0; axis--) {
        if (!continues_into_next(nest, axis)) continue;
        nest->extents[axis + 1] *= nest->extents[axis];
        move_axis(nest, axis, --nest->rank);
    }
    if (nest->rank > 1) return;
    nest->extents[nest->rank++] = 1;
    for (int i = 0; i < nest->accesses.count; i++) nest->accesses.items[i].strides[1] = 0;
    move_axis(nest, 1, 0);
}

static int longest_axis(const tsm_nest *nest, tsm_axes candidates) {
    int longest = -1;
    for (int axis = 0; axis < nest->rank; axis++) {
        if (!tsm_has_axis(candidates, axis)) continue;
        if (longest < 0 || nest->extents[axis] >= nest->extents[longest]) longest = axis;
    }
    return longest;
}

/* Any outer axis may serve as the rows. One along which a transposed access is contiguous lets a
 * block use its cache lines whole; failing that, blocks should not be tiny. */
static int choose_rows(const tsm_nest *nest) {
    int columns = nest->rank - 1;
    for (int i = 0; i < nest->accesses.count; i++) {
        const tsm_access *access = &nest->accesses.items[i];
        if (!access->buffer || llabs(access->strides[columns]) <= 1) continue;
        for (int axis = 0; axis < columns; axis++) {
            if (llabs(access->strides[axis]) == 1) return axis;
        }
    }
    if (tsm_nest_rows(nest) * tsm_nest_columns(nest) >= 512) return columns - 1;
    return longest_axis(nest, tsm_all_axes(columns));
}

void tsm_find_variation(tsm_nest *nest) {
    tsm_instruction *instructions = nest->instructions.items;
    for (int i = 0; i < nest->instructions.count; i++) {
        tsm_instruction *instruction = &instructions[i];
        tsm_opcode opcode = instruction->opcode;
        unsigned varies = 0;
        for (int j = 0; j < instruction->operand_count; j++) {
            varies |= instructions[instruction->operands[j]].varies;
        }
        if (opcode == TSM_REDUCE_ROW) {
            varies &= TSM_BY_ROW;
        } else if (opcode == TSM_REDUCE_COLUMN) {
            varies = TSM_BY_COLUMN;
        } else if (opcode != TSM_COMPUTE) {
            const int64_t *strides = nest->accesses.items[instruction->access].strides;
            varies |= strides[nest->rank - 2] ? TSM_BY_ROW : 0;
            varies |= strides[nest->rank - 1] ? TSM_BY_COLUMN : 0;
        }
        instruction->varies = varies;
    }
}

static void append_step(tsm_planner *planner, tsm_step step) {
    if (step.nest) tsm_find_variation(step.nest);
    for (int i = 0; step.nest && i < step.nest->instructions.count; i++) {
        step.may_fail |= tsm_checks_index(&step.nest->instructions.items[i]);
    }
    TSM_APPEND(planner->arena, &planner->plan->steps, step);
}

/* ---- Reductions into the target ----
 * A nest reduces one chunk of one axis. If there is more to reduce, it stores partial results for
 * another nest to combine, so a long sum is a tree, which is accurate and can be shared by threads.
 */

static tsm_axes reduced_axes(const tsm_nest *nest) {
    tsm_axes axes = 0;
    for (int axis = 0; axis < nest->rank; axis++) {
        if (!nest->accesses.items[0].strides[axis]) axes |= tsm_axis_bit(axis);
    }
    return axes;
}

/* Picks the axis that the nest itself reduces, and returns it. */
static int choose_reduced_axis(tsm_nest *nest) {
    int rows = nest->rank - 2, columns = nest->rank - 1;
    if (tsm_has_axis(reduced_axes(nest), columns)) {
        nest->kind = TSM_NEST_ROWS;
        nest->chunk = TSM_ROW_CHUNK;
        move_axis(nest, choose_rows(nest), rows);
        return columns;
    }
    nest->kind = TSM_NEST_COLUMNS;
    nest->chunk = TSM_COLUMN_CHUNK;
    nest->instructions.items[nest->instructions.count - 2].opcode = TSM_REDUCE_COLUMN;
    move_axis(nest, longest_axis(nest, reduced_axes(nest)), rows);
    return rows;
}

/* Points the store at `partials` results for each total: side by side if the nest reduces rows,
 * and otherwise a whole result apart. */
static void store_partials(tsm_nest *nest, int reduced, int64_t totals, int64_t partials) {
    tsm_axes axes = reduced_axes(nest);
    int64_t *strides = nest->accesses.items[0].strides;
    bool side_by_side = nest->kind == TSM_NEST_ROWS;
    nest->chunk_stride = side_by_side ? 1 : totals;
    int64_t stride = nest->chunk_stride * tsm_divide_up(nest->extents[reduced], nest->chunk);
    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (!tsm_has_axis(axes, axis)) {
            strides[axis] *= side_by_side ? partials : 1;
        } else if (axis != reduced && nest->extents[axis] > 1) {
            strides[axis] = stride;
            stride *= nest->extents[axis];
        }
    }
}

/* The nest that reduces `partials` results for each of the node's elements. */
static tsm_nest *combine_partials(tsm_planner *planner, tsm_value node, tsm_buffer *target,
                                  tsm_buffer *source, int64_t partials, bool side_by_side) {
    int kept = side_by_side ? 0 : 1;
    tsm_domain domain = {.rank = 2};
    tsm_map from = {0}, to = {0};
    domain.extents[kept] = node->count;
    domain.extents[1 - kept] = partials;
    from.strides[0] = domain.extents[0] > 1 ? domain.extents[1] : 0;
    from.strides[1] = 1;
    to.strides[kept] = node->count > 1;

    nest_writer writer;
    start_nest(&writer, planner, &domain);
    add_access(&writer, target, node->dtype, &to);
    add_store(&writer, add_reduction(&writer, node, add_load(&writer, source, node->dtype, &from)));
    return writer.nest;
}

static void append_reduction(tsm_planner *planner, tsm_value node, tsm_nest *nest) {
    for (;;) {
        int reduced = choose_reduced_axis(nest);
        tsm_axes others = reduced_axes(nest) & ~tsm_axis_bit(reduced);
        int64_t partials = tsm_divide_up(nest->extents[reduced], nest->chunk);
        for (int axis = 0; axis < nest->rank; axis++) {
            if (tsm_has_axis(others, axis)) partials *= nest->extents[axis];
        }
        if (partials == 1) break;

        tsm_access *store = &nest->accesses.items[0];
        tsm_buffer *target = store->buffer;
        store->buffer = tsm_new_buffer(planner, tsm_bytes(node) * (size_t)partials);
        store_partials(nest, reduced, node->count, partials);
        append_step(planner, (tsm_step){node, nest});
        nest = combine_partials(planner, node, target, store->buffer, partials,
                                nest->kind == TSM_NEST_ROWS);
    }
    append_step(planner, (tsm_step){node, nest});
}

/* ---- Steps ---- */

static tsm_nest *write_group(tsm_planner *planner, const tsm_group *group) {
    nest_writer writer;
    start_nest(&writer, planner, &group->domain);
    tsm_value stored = group->result.source ? group->result.source : group->members.items[0].node;
    add_access(&writer, group->target, stored->dtype, group->target_map);
    int value = 0;
    for (int i = group->members.count - 1; i >= 0; i--) {
        const tsm_member *member = &group->members.items[i];
        value = planner->states[member->node->id].instruction = write_member(&writer, member);
    }
    add_store(&writer, group->result.source ? read_edge(&writer, group->result) : value);
    merge_axes(writer.nest, group->domain.has_fixed_columns);
    return writer.nest;
}

void tsm_append_group(tsm_planner *planner, tsm_group *group) {
    tsm_nest *nest = group->step.nest = group->target ? write_group(planner, group) : NULL;
    if (nest && group->reduces_into_target) {
        append_reduction(planner, group->step.node, nest);
        return;
    }
    if (nest && !group->step.kernel) move_axis(nest, choose_rows(nest), nest->rank - 2);
    if (nest && group->reduces_rows) {
        nest->kind = TSM_NEST_ROWS;
        nest->chunk = TSM_ROW_CHUNK;
    }
    append_step(planner, group->step);
}

void tsm_append_copy(tsm_planner *planner, tsm_value x, tsm_buffer *to, tsm_buffer *from) {
    tsm_domain domain;
    const tsm_map *in_order = tsm_domain_start(&domain, planner->arena, x->count);
    nest_writer writer;
    start_nest(&writer, planner, &domain);
    add_access(&writer, to, x->dtype, in_order);
    add_store(&writer, add_load(&writer, from, x->dtype, in_order));
    merge_axes(writer.nest, false);
    append_step(planner, (tsm_step){x, writer.nest});
}
