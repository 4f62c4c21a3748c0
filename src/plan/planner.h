/* What the planner's phases share. They run in this order:
 *   study.c      finds each node's view, and which constants are worth keeping
 *   fuse.c       decides which values are stored, and groups the others with their consumers
 *   recompute.c  tells it which values several groups should each compute
 *   calls.c      states the operands of its kernels
 *   nest.c       writes each group as a nest
 *   merge.c      makes one nest of several, with several stores
 *   order.c      runs reductions, and what makes eager outputs, as early as it can
 *   place.c      removes copies by giving buffers the same place
 *   borders.c    spares a copy the part that an update is about to overwrite
 *   relays.c     finds pairs of steps that may run together
 *   arena.c      gives the remaining temporary buffers their offsets
 * All of them use buffers.c. The arena escapes when it runs out, so none checks an allocation. */
#ifndef TSM_PLAN_PLANNER_H
#define TSM_PLAN_PLANNER_H

#include "plan/domain.h"
#include "plan/plan.h"

/* A value as a group sees it: which of the source's elements each iteration needs. */
typedef struct {
    tsm_value source;
    const tsm_map *map;
} tsm_edge;

/* A node that a group computes. A gather's first edge is into its table, at index 0. */
typedef struct {
    tsm_value node;
    tsm_edge edges[3];
    int64_t index_stride; /* In a gather's table. */
} tsm_member;

/* What will be one step: a nest, a kernel, or both. */
typedef struct {
    tsm_step step;
    tsm_domain domain;
    TSM_LIST(tsm_member) members; /* Consumers first. */
    tsm_edge result;              /* What is stored; if it has no source, the first member is. */
    tsm_buffer *target;           /* NULL if there is no nest. */
    const tsm_map *target_map;
    bool reduces_rows, reduces_into_target;
} tsm_group;

/* A group that has asked for a value, and where. */
typedef struct tsm_request {
    tsm_group *group;
    const tsm_map *map;
    struct tsm_request *next;
} tsm_request;

typedef struct {
    tsm_view *view;       /* Of movement. */
    int64_t weight_bytes; /* Of a constant: how much of the model it is computed from. */
    bool is_worked_on;    /* Of a constant: whether that takes more than moving and widening. */

    /* For recompute.c. An exit is read from outside its family, and the root counts those. */
    tsm_value root;
    int cost, uses, exits, kernels_before;
    bool is_exit, may_repeat;
    bool is_spread; /* It is cheaply made from smaller tensors alone, as an outer product is. */

    tsm_value original; /* Of an update: the tensor before this update and all earlier ones. */
    int scattered_at;   /* The id of the last scatter into it, which would rather work in place. */

    bool is_stored;
    bool is_packed;      /* A kernel wants it ahead of time. */
    tsm_request request; /* The first of a list, with one for each group. */
    tsm_buffer *buffer;
    tsm_buffer **results; /* Of a tuple. */
    int instruction;      /* Once its group is written as a nest. */
} tsm_node_state;

typedef struct {
    tsm_arena *arena;
    const tsm_graph *graph;
    tsm_plan_options options;
    bool is_body; /* Then what it overwrites is temporary, and need not wait for the checks. */
    tsm_node_state *states;       /* By id. */
    TSM_LIST(tsm_group *) groups; /* Last to run first. */
    TSM_LIST(tsm_buffer *) buffers;
    tsm_buffer **inputs, **outputs; /* An output that overwrites an input starts in the arena. */
    tsm_plan *plan;
    const tsm_origin *origin; /* For new groups. */
} tsm_planner;

static inline tsm_node_state *tsm_state_of(const tsm_planner *planner, tsm_value x) {
    return &planner->states[x->id];
}

static inline void tsm_view_of(const tsm_planner *planner, tsm_value x, tsm_view *view) {
    if (tsm_is(x, TSM_MOVEMENT)) {
        *view = *tsm_state_of(planner, x)->view;
    } else {
        tsm_dense_view(view, x);
    }
}

static inline bool tsm_is_product(tsm_value node) {
    return node->primitive == TSM_OP_MATMUL || node->primitive == TSM_OP_BLOCK_MATMUL ||
           node->primitive == TSM_OP_CONVOLUTION;
}

tsm_buffer *tsm_new_buffer(tsm_planner *planner, size_t bytes);

/* The buffer of a value that is stored. */
tsm_buffer *tsm_buffer_of(tsm_planner *planner, tsm_value x);

/* The one that stands for all of the buffers that were merged with this one. */
tsm_buffer *tsm_merged(tsm_buffer *buffer);

/* Calls `visit` on each buffer that the step reads or writes, as it was before any merging. */
typedef void tsm_visitor(void *context, tsm_buffer *buffer, bool is_written);
void tsm_visit_buffers(const tsm_step *step, tsm_visitor *visit, void *context);

void tsm_study_nodes(tsm_planner *planner);

/* The tensor that `x` is a view of, as it was before any updates. */
tsm_value tsm_before_updates(const tsm_planner *planner, tsm_value x);

/* Whether the node is a constant that the backend keeps. */
bool tsm_is_left_to_backend(const tsm_planner *planner, tsm_value node);

void tsm_fuse(tsm_planner *planner);

/* Makes `node` the group's kernel, and has its operands stored. */
void tsm_add_kernel(tsm_planner *planner, tsm_group *group, tsm_value node);

/* A buffer for each of the tuple's results, or NULL for one that has none yet. */
tsm_buffer **tsm_results_of(tsm_planner *planner, tsm_value tuple);

void tsm_find_families(tsm_planner *planner, const bool *live);

/* For a node that several groups have asked for. */
bool tsm_is_worth_recomputing(const tsm_planner *planner, tsm_value node);

/* Each gives the index of an equal one if the nest has any. An access's strides are copied. */
int tsm_add_access(tsm_arena *arena, tsm_nest *nest, tsm_access access);
int tsm_add_instruction(tsm_arena *arena, tsm_nest *nest, tsm_instruction instruction);

/* Sets each instruction's `varies`. */
void tsm_find_variation(tsm_nest *nest);

/* Appends the group's step to the plan, and any more that it takes to finish a long reduction. */
void tsm_append_group(tsm_planner *planner, tsm_group *group);

/* Appends a step that copies all of `x` from one buffer to another. */
void tsm_append_copy(tsm_planner *planner, tsm_value x, tsm_buffer *to, tsm_buffer *from);

/* Sets each buffer's first and last step, and counts its writers. */
void tsm_find_lifetimes(tsm_planner *planner);

/* Leaves empty steps, which placing removes. */
void tsm_merge_nests(tsm_planner *planner);

void tsm_hoist_steps(tsm_planner *planner);

void tsm_place_buffers(tsm_planner *planner);
void tsm_trim_to_borders(tsm_planner *planner);

/* These two need the lifetimes. */
void tsm_find_relays(tsm_planner *planner);
void tsm_assign_arena(tsm_planner *planner);

#endif
