/* Fusion: one sweep from the outputs back to the leaves.
 *
 * By the time the sweep reaches a node, all of its consumers have asked for it, each on behalf of a
 * group and with a map. Movement is looked through on the way. If they all asked alike, and
 * computing the node there repeats no work, it joins their group. Otherwise it is stored, and
 * starts a group, unless recompute.c would rather have it join each of them. */
#include "graph/build.h"
#include "graph/type.h"
#include "plan/planner.h"

/* A member adds at most three accesses. */
enum { MAX_MEMBERS = TSM_MAX_ACCESSES / 3 - 1 };

/* A value that more groups ask for is stored. */
enum { MAX_REQUESTS = 8 };

enum { MANY_ROWS = 1024 };

/* ---- Asking for values ---- */

static void add_request(tsm_planner *planner, tsm_node_state *state, tsm_group *group,
                        const tsm_map *map) {
    tsm_request *request = &state->request;
    for (int count = 1; request->group && request->group != group; request = request->next) {
        state->is_stored |= !state->may_repeat || ++count > MAX_REQUESTS;
        if (state->is_stored) return;
        if (!request->next) request->next = TSM_NEW(planner->arena, tsm_request, 1);
    }
    if (!request->group) *request = (tsm_request){group, map};
    state->is_stored |= !tsm_same_map(&group->domain, request->map, map);
}

static tsm_edge ask(tsm_planner *planner, tsm_group *group, tsm_value x, const tsm_map *map) {
    while (tsm_is(x, TSM_MOVEMENT)) {
        tsm_node_state *state = tsm_state_of(planner, x);
        const tsm_map *through = tsm_map_through(&group->domain, map, x->shape, state->view);
        if (!through) {
            state->is_stored = true;
            return (tsm_edge){x, map};
        }
        x = state->view->base;
        map = through;
    }
    /* An iota's value is the map itself. */
    if (x->primitive != TSM_OP_IOTA) add_request(planner, tsm_state_of(planner, x), group, map);
    return (tsm_edge){x, map};
}

/* ---- Groups ---- */

static tsm_group *new_group(tsm_planner *planner, tsm_value node) {
    tsm_group *group = TSM_NEW(planner->arena, tsm_group, 1);
    group->step.node = node;
    group->step.origin = planner->origin;
    TSM_APPEND(planner->arena, &planner->groups, group);
    return group;
}

/* A group that loops over the elements of `x`, and so far stores them in order. */
static tsm_group *new_nest(tsm_planner *planner, tsm_value x, tsm_buffer *target) {
    tsm_group *group = new_group(planner, x);
    group->target = target;
    group->target_map = tsm_domain_start(&group->domain, planner->arena, x->count);
    return group;
}

/* Writes `x` to the elements of `target` that `where` picks, or to all of them if it is NULL. */
static void write_value(tsm_planner *planner, tsm_value x, tsm_buffer *target,
                        const tsm_view *where) {
    if (!x->count) return;
    tsm_group *group = new_nest(planner, x, target);
    const tsm_map *in_order = group->target_map;
    if (where) group->target_map = tsm_map_through(&group->domain, in_order, x->shape, where);
    group->result = ask(planner, group, x, in_order);
}

static void add_member(tsm_planner *planner, tsm_group *group, tsm_member member) {
    TSM_APPEND(planner->arena, &group->members, member);
}

static void add_elementwise(tsm_planner *planner, tsm_group *group, tsm_value node,
                            const tsm_map *map) {
    tsm_member member = {node};
    for (int i = 0; i < node->operand_count; i++) {
        member.edges[i] = ask(planner, group, node->operands[i], map);
    }
    add_member(planner, group, member);
}

/* Sets the maps of a gather's edges. False if the group's loop cannot be made to line up. */
static bool map_gather(const tsm_planner *planner, tsm_group *group, const tsm_map *map,
                       tsm_member *member) {
    tsm_value node = member->node;
    tsm_view table, indices = {0};
    tsm_view_of(planner, node->operands[0], &table);
    member->index_stride = table.strides[node->axis];
    table.strides[node->axis] = 0;
    indices.strides[node->axis] = 1;
    member->edges[0].source = table.base;
    member->edges[0].map = tsm_map_through(&group->domain, map, node->shape, &table);
    member->edges[1].map = tsm_map_through(&group->domain, map, node->shape, &indices);
    return member->edges[0].map && member->edges[1].map;
}

static void add_gather(tsm_planner *planner, tsm_group *group, tsm_value node, const tsm_map *map) {
    tsm_member member = {node};
    map_gather(planner, group, map, &member);
    tsm_state_of(planner, member.edges[0].source)->is_stored = true;
    member.edges[1] = ask(planner, group, node->operands[1], member.edges[1].map);
    add_member(planner, group, member);
}

/* Whether no axis that the node keeps, and that has more than one element, follows a reduced one.
 */
static bool reduces_last_axes(tsm_value node) {
    return tsm_shape_product(node->shape, __builtin_ctzll(node->axes), tsm_rank(node)) == 1;
}

/* A reduction joins a group whose rows are the ones it reduces: softmax and layer norm are one
 * nest. */
static bool add_row_reduction(tsm_planner *planner, tsm_group *group, tsm_value node,
                              const tsm_map *map) {
    tsm_domain *domain = &group->domain;
    int last = domain->rank - 1;
    int64_t columns = node->operands[0]->count / node->count;
    if (!reduces_last_axes(node) || columns != domain->extents[last] || columns > TSM_ROW_CHUNK ||
        map->strides[last] || group->step.kernel ||
        (group->reduces_into_target && group->target_map->strides[last])) {
        return false;
    }
    group->reduces_rows = tsm_fix_columns(domain, columns);
    add_elementwise(planner, group, node, tsm_map_into_rows(domain, map));
    return true;
}

/* A group that reads a kernel's result once and in order can run on each block as it is finished.
 */
static bool add_producer(tsm_planner *planner, tsm_group *group, tsm_value node,
                         const tsm_map *map) {
    int64_t columns = tsm_extent(node, -1);
    bool is_plain_copy = !group->members.count &&
                         tsm_is_identity_map(&group->domain, group->target_map, node->count);
    if (group->step.kernel || group->reduces_rows || group->reduces_into_target || is_plain_copy ||
        columns == 1 || !tsm_is_identity_map(&group->domain, map, node->count) ||
        !tsm_fix_columns(&group->domain, columns)) {
        return false;
    }
    tsm_add_kernel(planner, group, node);
    return true;
}

/* ---- The sweep ---- */

/* A value that is repeated only along the columns is computed once for each row. */
static bool repeats_work(const tsm_request *request) {
    const tsm_domain *domain = &request->group->domain;
    return (tsm_repeated_axes(domain, request->map) & tsm_all_axes(domain->rank - 1)) != 0;
}

/* Rows that add to the same totals cannot share a vector, so each row's own value would be computed
 * alone. Stored, those values fill vectors, and take little room. */
static bool would_be_scalar(const tsm_request *request, tsm_value node) {
    const tsm_group *group = request->group;
    int last = group->domain.rank - 1;
    return group->reduces_into_target && group->target_map->strides[last] &&
           !request->map->strides[last] && node->count >= MANY_ROWS;
}

/* A table that is read after a scatter into it must be copied whole for that scatter. */
static bool would_outlive_table(const tsm_planner *planner, const tsm_request *request,
                                tsm_value gather) {
    tsm_value table = tsm_unmoved(gather->operands[0]);
    int scatter = tsm_state_of(planner, table)->scattered_at;
    return gather->id < scatter && scatter < request->group->step.node->id &&
           gather->count < table->count;
}

static bool join_each(tsm_planner *planner, tsm_value node) {
    const tsm_request *first = &tsm_state_of(planner, node)->request;
    bool is_gather = node->primitive == TSM_OP_GATHER;
    if (first->next && !tsm_is_worth_recomputing(planner, node)) return false;
    for (const tsm_request *request = first; request; request = request->next) {
        if (repeats_work(request) || request->group->members.count >= MAX_MEMBERS) return false;
        if (is_gather ? would_outlive_table(planner, request, node)
                      : would_be_scalar(request, node)) {
            return false;
        }
        if (is_gather && !map_gather(planner, request->group, request->map, &(tsm_member){node})) {
            return false;
        }
    }
    for (const tsm_request *request = first; request; request = request->next) {
        (is_gather ? add_gather : add_elementwise)(planner, request->group, node, request->map);
    }
    return true;
}

/* Computes the node where it was asked for, if that is possible and pays. */
static bool join(tsm_planner *planner, tsm_value node) {
    const tsm_node_state *state = tsm_state_of(planner, node);
    if (state->is_stored || !planner->options.fuse) return false;
    if (tsm_is(node, TSM_ELEMENTWISE) || node->primitive == TSM_OP_GATHER) {
        return join_each(planner, node);
    }
    tsm_group *group = state->request.group;
    const tsm_map *map = state->request.map;
    if (repeats_work(&state->request)) return false;
    if (tsm_is_product(node) || node->primitive == TSM_OP_POOL ||
        node->primitive == TSM_OP_UNPOOL) {
        return add_producer(planner, group, node, map);
    }
    if (group->members.count >= MAX_MEMBERS) return false;
    return node->primitive == TSM_OP_REDUCE && add_row_reduction(planner, group, node, map);
}

static void store_reduction(tsm_planner *planner, tsm_value node, tsm_buffer *buffer) {
    tsm_value x = node->operands[0];
    tsm_view totals;
    tsm_dense_view(&totals, node);
    for (int axis = 0; axis < tsm_rank(node); axis++) {
        if (tsm_has_axis(node->axes, axis)) totals.strides[axis] = 0;
    }
    tsm_group *group = new_nest(planner, x, buffer);
    const tsm_map *in_order = group->target_map;
    group->step.node = node;
    group->target_map = tsm_map_through(&group->domain, in_order, x->shape, &totals);
    group->reduces_into_target = true;
    add_elementwise(planner, group, node, in_order);
}

static void store_concat(tsm_planner *planner, tsm_value node, tsm_buffer *buffer) {
    tsm_view where;
    tsm_dense_view(&where, node);
    int64_t start = tsm_extent(node, (int)node->axis);
    for (int i = node->operand_count - 1; i >= 0; i--) {
        start -= tsm_extent(node->operands[i], (int)node->axis);
        where.offset = start * where.strides[node->axis];
        write_value(planner, node->operands[i], buffer, &where);
    }
}

/* Whether a nest that computes `x` may read `original`, updated or not. In doubt, it may. */
static bool may_read(const tsm_planner *planner, tsm_value x, tsm_value original, int *budget) {
    if (tsm_before_updates(planner, x) == original || --*budget < 0) return true;
    x = tsm_unmoved(x);
    for (int i = 0; i < x->operand_count && !tsm_is(x, TSM_HEAVY | TSM_TUPLE); i++) {
        if (x->primitive == TSM_OP_UPDATE || x->operands[i]->is_constant) continue;
        if (may_read(planner, x->operands[i], original, budget)) return true;
    }
    return false;
}

/* A patch that reads the tensor keeps the update from working in place, as in x[0] = x[1]. It is
 * computed first if copying it costs less than copying the tensor would. */
static bool is_computed_aside(const tsm_planner *planner, tsm_value update) {
    tsm_value patch = update->operands[1];
    int budget = 2 * MAX_MEMBERS;
    return planner->options.fuse && patch->count && patch->count <= update->count / 2 &&
           !patch->is_constant && !update->operands[0]->is_constant &&
           may_read(planner, patch, tsm_before_updates(planner, update), &budget);
}

/* Groups are listed last first, so here and below the first value is written after its update. */
static void store_update(tsm_planner *planner, tsm_value node, tsm_buffer *buffer) {
    tsm_view where;
    tsm_dense_view(&where, node);
    tsm_section_view(&where, tsm_rank(node), node->section);
    tsm_value patch = node->operands[1];
    if (is_computed_aside(planner, node)) {
        tsm_group *group = new_nest(planner, patch, buffer);
        group->result = (tsm_edge){patch, group->target_map};
        group->target_map =
            tsm_map_through(&group->domain, group->target_map, patch->shape, &where);
        tsm_state_of(planner, patch)->is_stored = true;
    } else {
        write_value(planner, patch, buffer, &where);
    }
    write_value(planner, node->operands[0], buffer, NULL);
    planner->groups.items[planner->groups.count - 1]->step.update = node;
}

static void store_kernel(tsm_planner *planner, tsm_value node) {
    tsm_group *group = new_group(planner, node);
    tsm_add_kernel(planner, group, node);
    tsm_buffer **results = group->step.results;
    if (node->primitive == TSM_OP_SCATTER)
        write_value(planner, node->operands[0], results[0], NULL);
    for (int i = 0; node->primitive == TSM_OP_LOOP && i < group->step.result_count; i++) {
        write_value(planner, node->operands[2 + i], results[i], NULL);
    }
}

static void store(tsm_planner *planner, tsm_value node) {
    tsm_state_of(planner, node)->is_stored = true;
    planner->origin = node->origin;
    if (tsm_is(node, TSM_HEAVY | TSM_TUPLE)) {
        store_kernel(planner, node);
        return;
    }
    tsm_buffer *buffer = tsm_buffer_of(planner, node);
    if (node->primitive == TSM_OP_INPUT) {
        *buffer = (tsm_buffer){TSM_IN_INPUT, node->index, .bytes = buffer->bytes};
        planner->inputs[node->index] = buffer;
    } else if (node->primitive == TSM_OP_PROJECT) {
        tsm_results_of(planner, node->operands[0])[node->index] = buffer;
        tsm_state_of(planner, node->operands[0])->is_stored = true;
    } else if (node->primitive == TSM_OP_REDUCE) {
        store_reduction(planner, node, buffer);
    } else if (node->primitive == TSM_OP_CONCAT) {
        store_concat(planner, node, buffer);
    } else if (node->primitive == TSM_OP_UPDATE) {
        store_update(planner, node, buffer);
    } else if (node->primitive == TSM_OP_GATHER) {
        tsm_group *group = new_nest(planner, node, buffer);
        add_gather(planner, group, node, group->target_map); /* A fresh domain always lines up. */
    } else if (tsm_is(node, TSM_ELEMENTWISE)) {
        tsm_group *group = new_nest(planner, node, buffer);
        add_elementwise(planner, group, node, group->target_map);
    } else {
        write_value(planner, node, buffer, NULL); /* Movement or iota. */
    }
}

/* Of the first `count` groups, which write the outputs, those that only copy a temporary are made
 * to run last. Most will be removed, and until then they should not stand between nests that merge.
 */
static void delay_copies(tsm_planner *planner, int count) {
    tsm_group **groups = planner->groups.items;
    tsm_group **others = TSM_NEW(planner->arena, tsm_group *, count);
    int copies = 0;
    for (int i = 0; i < count; i++) {
        tsm_group *group = groups[i];
        if (!group->members.count && !group->step.kernel &&
            !tsm_is(group->result.source, TSM_LEAF)) {
            groups[copies++] = group;
        } else {
            others[i - copies] = group;
        }
    }
    for (int i = copies; i < count; i++) groups[i] = others[i - copies];
}

void tsm_fuse(tsm_planner *planner) {
    const tsm_graph *graph = planner->graph;
    tsm_study_nodes(planner);
    for (int i = graph->outputs.count - 1; i >= 0; i--) {
        planner->origin = graph->outputs.items[i]->origin;
        write_value(planner, graph->outputs.items[i], planner->outputs[i], NULL);
    }
    int output_groups = planner->groups.count;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        tsm_value node = graph->nodes.items[id];
        tsm_node_state *state = &planner->states[id];
        if (!state->is_stored && !state->request.group) continue;
        if (tsm_is_left_to_backend(planner, node)) {
            tsm_buffer *buffer = tsm_buffer_of(planner, node);
            buffer->space = TSM_IN_CONSTANT;
            buffer->constant = node;
            state->is_stored = true;
        } else if (!join(planner, node)) {
            store(planner, node);
        }
    }
    delay_copies(planner, output_groups);
}
