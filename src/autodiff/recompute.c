/* Trades time for memory. The way from the xs to the ys is cut into segments, at the places that
 * the fewest bytes cross. Only what crosses is kept: each segment, from the last to the first, is
 * computed again from that, and its copy is differentiated. With n values in about sqrt(n)
 * segments, about sqrt(n) of them are in memory at once, for one more forward pass.
 *
 * A segment's copy starts from barriers, which hold the values that were kept. They stop it from
 * being merged with the forward pass, as equal nodes are, and from running before its turn. */
#include <math.h>

#include "autodiff/activity.h"
#include "autodiff/backward.h"
#include "autodiff/sum.h"
#include "graph/shorthand.h"

/* Of a longer chain of movement, the middle is kept like any other value. */
enum { MAX_MOVES = 16 };

typedef struct {
    int last_use;   /* The place of its last consumer on the way; 0 if it has none. */
    bool is_needed; /* It is active, and a y depends on it. */
    bool is_x;
    bool is_free;    /* Keeping it costs nothing: a view of an x that is an input or a weight. */
    double crossing; /* The bytes that a cut just before it would keep. */
    tsm_value gradient;

    tsm_value copy; /* In the segment that starts at `segment`. */
    int segment;
    bool is_distinct; /* The copy will not turn out to be the node itself. */
} entry;

typedef struct {
    tsm_graph *graph;
    tsm_activity activity;
    entry *entries; /* By place: id less the activity's first. */
    int count;
} plan;

static entry *entry_of(const plan *self, tsm_value node) {
    return &self->entries[node->id - self->activity.first];
}

static tsm_value node_at(const plan *self, int place) {
    return self->graph->nodes.items[self->activity.first + place];
}

static bool is_view(tsm_value node) {
    return tsm_is(node, TSM_MOVEMENT) || node->primitive == TSM_OP_MARK;
}

/* ---- Choosing the cuts ---- */

/* A segment makes the movement that it needs for itself, so what is kept is what was moved. */
static void trace_back(const plan *self) {
    for (int place = self->count - 1; place >= 0; place--) {
        tsm_value node = node_at(self, place);
        int use =
            (int)tsm_max(place, tsm_is(node, TSM_MOVEMENT) ? self->entries[place].last_use : 0);
        for (int i = 0; self->entries[place].is_needed && i < node->operand_count; i++) {
            if (!tsm_is_active(&self->activity, node->operands[i])) continue;
            entry *operand = entry_of(self, node->operands[i]);
            operand->is_needed = true;
            operand->last_use = (int)tsm_max(operand->last_use, use);
        }
    }
}

static bool is_source(const plan *self, tsm_value node) {
    return entry_of(self, node)->is_x && !tsm_has_active_operand(&self->activity, node);
}

static double work_at(const plan *self, int place) {
    tsm_value node = node_at(self, place);
    return self->entries[place].is_needed && !is_view(node) ? (double)tsm_bytes(node) : 0;
}

/* Only floats have gradients to hand across a cut, so a tuple, say, outweighs all else. */
static void weigh_cuts(const plan *self, double all_work) {
    for (int place = 0; place < self->count; place++) {
        tsm_value node = node_at(self, place);
        entry *own = &self->entries[place];
        if (place) own->crossing += own[-1].crossing;
        if (!own->is_needed) continue;
        own->is_free = is_source(self, node) ||
                       (is_view(node) && tsm_is_active(&self->activity, node->operands[0]) &&
                        entry_of(self, node->operands[0])->is_free);
        if (own->is_free || !own->last_use || tsm_is(node, TSM_MOVEMENT)) continue;
        double bytes = tsm_is_float(node) ? (double)tsm_bytes(node) : all_work;
        own[1].crossing += bytes;
        self->entries[own->last_use + 1].crossing -= bytes;
    }
}

/* The place at which each segment starts, or NULL after failing the graph. Each cut is the best
 * within half a segment of where an even split would have it. -1 stands for one that is not made.
 */
static const int *choose_cuts(const plan *self, int *count) {
    double all_work = 0, done = 0;
    int values = 0;
    for (int place = 0; place < self->count; place++) {
        all_work += work_at(self, place);
        values += work_at(self, place) > 0;
    }
    weigh_cuts(self, all_work);
    *count = 1 + (int)sqrt(values / 2.0);
    int *cuts = TSM_GRAPH_NEW(self->graph, int, *count);
    for (int i = 1; cuts && i < *count; i++) cuts[i] = -1;
    for (int place = 0; cuts && values && place < self->count; place++) {
        int nearest = (int)lround(done / all_work * *count);
        done += work_at(self, place);
        if (nearest == 0 || nearest == *count) continue;
        double best = cuts[nearest] < 0 ? all_work : self->entries[cuts[nearest]].crossing;
        if (self->entries[place].crossing < best) cuts[nearest] = place;
    }
    return cuts;
}

/* ---- One segment ---- */

typedef struct {
    int start, end;
    tsm_value is_due; /* NULL for the last, whose values are needed again at once, and kept. */
    tsm_objective objective;
    tsm_values seeds, originals; /* For each y, and for each x. */
} segment;

/* A scalar that is true, but not known to be before the segment's gradients have arrived. */
static tsm_value await_gradients(const plan *self, int start, int end) {
    tsm_graph *graph = self->graph;
    tsm_value latest = NULL;
    for (int place = start; place < end; place++) {
        tsm_value gradient = self->entries[place].gradient;
        if (!gradient || self->entries[place].is_free) continue;
        if (!latest || gradient->id > latest->id) latest = gradient;
    }
    if (!latest) return NULL;
    for (int axis = 0; axis < tsm_rank(latest); axis++) {
        latest = tsm_slice_axis(graph, latest, axis, 0, 1, 1);
    }
    tsm_value is_nan = tsm_is_nan(graph, tsm_reshape(graph, latest, TSM_SCALAR_SHAPE));
    return tsm_or(graph, is_nan, tsm_not(graph, is_nan));
}

static tsm_value barrier(tsm_graph *graph, const segment *part, tsm_value x) {
    return tsm_select(graph, part->is_due, x, tsm_like(graph, x, 0));
}

static tsm_value as_x(const plan *self, segment *part, tsm_value original, tsm_value copy) {
    copy = tsm_watch(self->graph, copy);
    tsm_append_value(self->graph, &part->objective.xs, copy);
    tsm_append_value(self->graph, &part->originals, original);
    return copy;
}

/* The entry of an active operand, whose copy is made now if it comes from outside the segment. */
static const entry *fetch(const plan *self, segment *part, tsm_value node, int moves) {
    entry *own = entry_of(self, node);
    if (own->copy && own->segment == part->start) return own;
    own->segment = part->start;
    if (tsm_is(node, TSM_MOVEMENT) && moves < MAX_MOVES) {
        const entry *moved = fetch(self, part, node->operands[0], moves + 1);
        own->is_distinct = moved->is_distinct;
        own->copy = tsm_emit_like(self->graph, node, &moved->copy);
        return own;
    }
    own->is_distinct = part->is_due && !own->is_free;
    own->copy = as_x(self, part, node, own->is_distinct ? barrier(self->graph, part, node) : node);
    return own;
}

static void recompute_node(const plan *self, segment *part, tsm_value node) {
    tsm_graph *graph = self->graph;
    entry *own = entry_of(self, node);
    tsm_value *operands = TSM_GRAPH_NEW(graph, tsm_value, node->operand_count);
    if (!operands) return;
    own->is_distinct = false;
    for (int i = 0; i < node->operand_count; i++) {
        operands[i] = node->operands[i];
        if (!tsm_is_active(&self->activity, operands[i])) continue;
        const entry *operand = fetch(self, part, operands[i], 0);
        operands[i] = operand->copy;
        own->is_distinct |= operand->is_distinct;
    }
    own->segment = part->start;
    own->copy = tsm_emit_like(graph, node, operands);
    /* What comes straight from the model's inputs and weights is kept. */
    if (part->is_due && !own->is_distinct && !is_view(node) && tsm_is_float(node)) {
        own->copy = barrier(graph, part, own->copy);
        own->is_distinct = true;
    }
    if (own->is_x) own->copy = as_x(self, part, node, own->copy);
    if (!own->gradient) return;
    tsm_append_value(graph, &part->objective.ys, own->copy);
    tsm_append_value(graph, &part->seeds, own->gradient);
    own->gradient = NULL;
}

static void pull_back_segment(const plan *self, segment part) {
    tsm_graph *graph = self->graph;
    const tsm_origin *origin = graph->origin;
    for (int place = part.start; place < part.end && !tsm_failed(graph); place++) {
        tsm_value node = node_at(self, place);
        graph->origin = node->origin;
        if (self->entries[place].is_needed && !is_source(self, node))
            recompute_node(self, &part, node);
    }
    graph->origin = origin;
    part.objective.seeds = part.seeds.items;
    const tsm_value *gradients = tsm_pull_back(graph, part.objective);
    for (int i = 0; gradients && i < part.originals.count; i++) {
        entry *own = entry_of(self, part.originals.items[i]);
        own->gradient = tsm_add_gradients(graph, own->gradient, gradients[i]);
    }
}

const tsm_value *tsm_pull_back_recomputing(tsm_graph *graph, tsm_objective objective) {
    plan self = {graph, tsm_find_activity(graph, objective.xs, objective.ys)};
    self.count = self.activity.end - self.activity.first;
    self.entries = TSM_GRAPH_NEW(graph, entry, self.count + 1);
    tsm_value *gradients = TSM_GRAPH_NEW(graph, tsm_value, objective.xs.count);
    if (tsm_failed(graph)) return NULL;
    for (int i = 0; i < objective.xs.count; i++) {
        tsm_value x = objective.xs.items[i];
        if (tsm_is_active(&self.activity, x)) entry_of(&self, x)->is_x = true;
    }
    for (int i = 0; i < objective.ys.count; i++) {
        if (!tsm_is_active(&self.activity, objective.ys.items[i])) continue;
        entry *y = entry_of(&self, objective.ys.items[i]);
        y->is_needed = true;
        y->gradient = tsm_add_gradients(graph, y->gradient, objective.seeds[i]);
    }
    trace_back(&self);
    int count, end = self.count;
    const int *cuts = choose_cuts(&self, &count);
    for (int i = count - 1; i >= 0 && !tsm_failed(graph); i--) {
        if (cuts[i] < 0) continue;
        tsm_value is_due = end < self.count ? await_gradients(&self, cuts[i], end) : NULL;
        pull_back_segment(&self, (segment){cuts[i], end, is_due});
        end = cuts[i];
    }
    for (int i = 0; i < objective.xs.count; i++) {
        tsm_value x = objective.xs.items[i];
        if (tsm_is_active(&self.activity, x)) gradients[i] = entry_of(&self, x)->gradient;
    }
    return tsm_failed(graph) ? NULL : gradients;
}
