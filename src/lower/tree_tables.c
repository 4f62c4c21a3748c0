#include "lower/tree_tables.h"

#include <math.h>
#include <string.h>

#include "lower/arguments.h"

/* In the order of TreeEnsemble's numbers for them. */
enum { UNEQUAL = 5, MEMBER, LEAF };
static const struct {
    const char *name;
    int32_t outcomes;
} modes[] = {
    {"BRANCH_LEQ", TSM_IF_BELOW | TSM_IF_EQUAL},
    {"BRANCH_LT", TSM_IF_BELOW},
    {"BRANCH_GTE", TSM_IF_ABOVE | TSM_IF_EQUAL},
    {"BRANCH_GT", TSM_IF_ABOVE},
    {"BRANCH_EQ", TSM_IF_EQUAL},
    {"BRANCH_NEQ", TSM_IF_BELOW | TSM_IF_ABOVE},
    [LEAF] = {"LEAF", 0},
};

typedef struct {
    tsm_graph *graph;
    const tsm_onnx_node *node;
    tsm_arena *kept;
    tsm_tree_node *nodes;
    tsm_vote *votes;
    TSM_LIST(int64_t) roots;
    int32_t node_count, vote_count;
} workshop;

/* ---- Attributes ---- */

/* A list of numbers, or a tensor of them. */
typedef struct {
    const char *name;
    tsm_dtype dtype;
    const void *data;
    int64_t count;
} column;

enum { ANY_COUNT = -1 };

/* The attribute `name`, or else `other`, which may be NULL. One that is absent is empty. */
static column read_column(workshop *shop, const char *name, const char *other, int64_t count) {
    if (other && tsm_onnx_has(shop->node, other)) name = other;
    const tsm_model_tensor *tensor = tsm_onnx_tensor(shop->node, name);
    column found = {name};
    if (tensor && TSM_REQUIRE(shop->graph, tsm_dtype_is(tensor->dtype, TSM_NUMBER),
                              "%s must hold numbers", name)) {
        found = (column){name, tensor->dtype, tensor->data,
                         tsm_checked_count(tensor->rank, tensor->extents)};
        if (tensor->file) tsm_file_check(tensor->file, &shop->graph->error);
    }
    TSM_REQUIRE(shop->graph, count == ANY_COUNT || found.count == count,
                "%s has %" PRId64 " entries, but it must have %" PRId64, name, found.count, count);
    return found;
}

static column read_missing_routes(workshop *shop, int64_t count) {
    const char *name = "nodes_missing_value_tracks_true";
    return read_column(shop, name, NULL, tsm_onnx_integers(shop->node, name).count ? count : 0);
}

static int64_t integer_at(column list, int64_t i) {
    return i < list.count ? tsm_load_integer(list.dtype, list.data, i) : 0;
}

static double real_at(column list, int64_t i) { return tsm_load_float(list.dtype, list.data, i); }

static int32_t index_at(workshop *shop, column list, int64_t i, int64_t limit) {
    int64_t index = integer_at(list, i);
    bool fits = TSM_REQUIRE(shop->graph, index >= 0 && index < limit,
                            "entry %" PRId64 " of %s is %" PRId64
                            ", but it must be at least 0 and below %" PRId64,
                            i, list.name, index, limit);
    return fits ? (int32_t)index : 0;
}

/* ---- What both forms share ---- */

/* Every node starts as a leaf with no votes. False if the graph has failed. */
static bool allocate_tables(workshop *shop, int64_t node_count, int64_t vote_count) {
    if (!TSM_REQUIRE(shop->graph, node_count <= INT32_MAX && vote_count <= INT32_MAX,
                     "the trees have too many nodes")) {
        return false;
    }
    shop->node_count = (int32_t)node_count;
    shop->vote_count = (int32_t)vote_count;
    shop->nodes = TSM_NEW(shop->kept, tsm_tree_node, node_count);
    shop->votes = TSM_NEW(shop->kept, tsm_vote, vote_count);
    for (int32_t i = 0; i < shop->node_count; i++) shop->nodes[i].next[0] = i;
    return true;
}

/* Every number differs from a threshold that is NaN, and none is below, above or equal to it. */
static void set_test(tsm_tree_node *branch, int mode, double threshold, bool takes_nan) {
    branch->outcomes = modes[mode].outcomes | (takes_nan ? TSM_IF_NAN : TSM_NEVER);
    branch->threshold = threshold;
    if (!isnan(threshold)) return;
    branch->outcomes &= TSM_IF_NAN | TSM_NEVER;
    if (mode == UNEQUAL) branch->outcomes |= TSM_IF_BELOW | TSM_IF_ABOVE | TSM_IF_EQUAL;
    branch->threshold = 0;
}

/* For each node, how many branches lead to it. */
static int64_t *count_parents(const workshop *shop) {
    int64_t *parents = TSM_NEW(shop->graph->arena, int64_t, shop->node_count);
    for (int32_t i = 0; i < shop->node_count; i++) {
        for (int side = 0; side < 2 && shop->nodes[i].outcomes; side++) {
            parents[shop->nodes[i].next[side]]++;
        }
    }
    return parents;
}

/* Takes away nodes that have no parent left. Only a cycle, and what is below it, can remain. */
static void refuse_cycles(const workshop *shop) {
    int64_t *parents = count_parents(shop);
    int32_t *queue = TSM_NEW(shop->graph->arena, int32_t, shop->node_count), end = 0;
    for (int32_t i = 0; i < shop->node_count; i++) {
        if (!parents[i]) queue[end++] = i;
    }
    for (int32_t next = 0; next < end; next++) {
        const tsm_tree_node *taken = &shop->nodes[queue[next]];
        for (int side = 0; side < 2 && taken->outcomes; side++) {
            if (--parents[taken->next[side]] == 0) queue[end++] = taken->next[side];
        }
    }
    TSM_REQUIRE(shop->graph, end == shop->node_count, "the branches of a tree form a cycle");
}

static tsm_model_tensor as_table(tsm_arena *arena, const char *name, const void *rows,
                                 int64_t count, size_t row_bytes) {
    int64_t extents[] = {count, (int64_t)(row_bytes / sizeof(int64_t))};
    return (tsm_model_tensor){name, TSM_INT64,
                              2,    tsm_arena_copy(arena, extents, sizeof extents),
                              rows, (size_t)count * row_bytes};
}

static const tsm_ensemble *finish(const workshop *shop) {
    if (tsm_failed(shop->graph)) return NULL;
    refuse_cycles(shop);
    tsm_arena *kept = shop->kept;
    tsm_ensemble *ensemble = TSM_NEW(kept, tsm_ensemble, 1);
    ensemble->tables[TSM_ROOTS] =
        as_table(kept, "roots", shop->roots.items, shop->roots.count, sizeof(int64_t));
    ensemble->tables[TSM_TREE_NODES] =
        as_table(kept, "nodes", shop->nodes, shop->node_count, sizeof(tsm_tree_node));
    ensemble->tables[TSM_VOTES] =
        as_table(kept, "votes", shop->votes, shop->vote_count, sizeof(tsm_vote));
    for (int32_t i = 0; i < shop->node_count; i++) {
        ensemble->features = tsm_max(ensemble->features, shop->nodes[i].feature + 1);
    }
    for (int32_t i = 0; i < shop->vote_count; i++) {
        const tsm_vote *vote = &shop->votes[i];
        ensemble->first_target = i ? tsm_min(ensemble->first_target, vote->target) : vote->target;
        ensemble->last_target = tsm_max(ensemble->last_target, vote->target);
        ensemble->has_negative_votes |= vote->weight < 0;
    }
    TSM_REQUIRE(shop->graph, shop->roots.count > 0, "it has no trees");
    return ensemble;
}

/* ---- Nodes that are known by ids ---- */

typedef struct {
    int64_t tree, node;
} node_name;

/* `places` maps each name to the node that has it. */
static int32_t find_node(workshop *shop, const tsm_table *places, node_name name) {
    const tsm_tree_node *found = tsm_table_find(places, &name, sizeof name);
    if (found) return (int32_t)(found - shop->nodes);
    TSM_INVALID(shop->graph, "tree %" PRId64 " has no node %" PRId64, name.tree, name.node);
    return 0;
}

static tsm_table place_nodes(workshop *shop, column trees) {
    column ids = read_column(shop, "nodes_nodeids", NULL, trees.count);
    node_name *names = TSM_NEW(shop->graph->arena, node_name, trees.count);
    tsm_table places = {0};
    for (int32_t i = 0; i < trees.count && !tsm_failed(shop->graph); i++) {
        names[i] = (node_name){integer_at(trees, i), integer_at(ids, i)};
        tsm_table_entry *entry =
            tsm_table_insert(&places, shop->graph->arena, &names[i], sizeof *names);
        TSM_REQUIRE(shop->graph, !entry->value, "tree %" PRId64 " has node %" PRId64 " twice",
                    names[i].tree, names[i].node);
        entry->value = &shop->nodes[i];
    }
    return places;
}

static int read_named_mode(workshop *shop, int32_t i) {
    const char *name = tsm_onnx_string_at(shop->node, "nodes_modes", i);
    for (int mode = 0; name && mode < TSM_COUNT_OF(modes); mode++) {
        if (modes[mode].name && strcmp(name, modes[mode].name) == 0) return mode;
    }
    TSM_INVALID(shop->graph,
                "entry %d of nodes_modes is \"%.80s\", but it must be LEAF, or BRANCH_ and one of "
                "LEQ, LT, GTE, GT, EQ and NEQ",
                (int)i, name ? name : "");
    return LEAF;
}

static void link_named_nodes(workshop *shop, column trees, const tsm_table *places) {
    column features = read_column(shop, "nodes_featureids", NULL, trees.count);
    column thresholds = read_column(shop, "nodes_values", "nodes_values_as_tensor", trees.count);
    column missing = read_missing_routes(shop, trees.count), sides[2];
    sides[0] = read_column(shop, "nodes_falsenodeids", NULL, trees.count);
    sides[1] = read_column(shop, "nodes_truenodeids", NULL, trees.count);
    for (int32_t i = 0; i < trees.count && !tsm_failed(shop->graph); i++) {
        tsm_tree_node *branch = &shop->nodes[i];
        int mode = read_named_mode(shop, i);
        if (mode == LEAF) continue;
        set_test(branch, mode, real_at(thresholds, i), integer_at(missing, i));
        branch->feature = index_at(shop, features, i, INT32_MAX);
        for (int side = 0; side < 2; side++) {
            node_name child = {integer_at(trees, i), integer_at(sides[side], i)};
            branch->next[side] = find_node(shop, places, child);
        }
    }
}

/* A tree's root is the first of its nodes that has no parent. */
static void find_roots(workshop *shop, column trees) {
    const int64_t *parents = count_parents(shop), *ids = trees.data;
    tsm_table seen = {0};
    for (int64_t i = 0; i < trees.count; i++) {
        if (parents[i]) continue;
        tsm_table_entry *entry = tsm_table_insert(&seen, shop->graph->arena, &ids[i], sizeof *ids);
        if (!entry->value) TSM_APPEND(shop->kept, &shop->roots, i);
        entry->value = &shop->nodes[i];
    }
}

typedef struct {
    const char *trees, *nodes, *targets, *weights, *wide_weights;
} vote_names;

/* Sorts the votes by leaf. Some converters give branches votes too, which count for nothing. */
static void attach_votes(workshop *shop, const tsm_table *places, const vote_names *names) {
    int32_t count = shop->vote_count;
    column trees = read_column(shop, names->trees, NULL, count);
    column ids = read_column(shop, names->nodes, NULL, count);
    column targets = read_column(shop, names->targets, NULL, count);
    column weights = read_column(shop, names->weights, names->wide_weights, count);
    int32_t *owners = TSM_NEW(shop->graph->arena, int32_t, count);
    for (int32_t i = 0; i < count && !tsm_failed(shop->graph); i++) {
        owners[i] = find_node(shop, places, (node_name){integer_at(trees, i), integer_at(ids, i)});
        if (tsm_failed(shop->graph)) return;
        if (!shop->nodes[owners[i]].outcomes) shop->nodes[owners[i]].votes.count++;
    }
    shop->vote_count = 0;
    for (int32_t i = 0; i < shop->node_count; i++) {
        if (shop->nodes[i].outcomes) continue;
        shop->vote_count += shop->nodes[i].votes.count;
        shop->nodes[i].votes.first = shop->vote_count;
    }
    for (int32_t i = count - 1; i >= 0 && !tsm_failed(shop->graph); i--) {
        if (shop->nodes[owners[i]].outcomes) continue;
        shop->votes[--shop->nodes[owners[i]].votes.first] =
            (tsm_vote){index_at(shop, targets, i, INT32_MAX), real_at(weights, i)};
    }
}

const void *tsm_tabulate_named_nodes(tsm_graph *graph, const tsm_onnx_node *node, tsm_arena *kept) {
    static const vote_names spellings[] = {
        {"target_treeids", "target_nodeids", "target_ids", "target_weights",
         "target_weights_as_tensor"},
        {"class_treeids", "class_nodeids", "class_ids", "class_weights", "class_weights_as_tensor"},
    };
    const vote_names *names = &spellings[tsm_onnx_has(node, "class_ids")];
    workshop shop = {graph, node, kept};
    column trees = read_column(&shop, "nodes_treeids", NULL, ANY_COUNT);
    int64_t vote_count = tsm_onnx_integers(node, names->targets).count;
    if (!allocate_tables(&shop, trees.count, vote_count)) return NULL;
    tsm_table places = place_nodes(&shop, trees);
    link_named_nodes(&shop, trees, &places);
    attach_votes(&shop, &places, names);
    find_roots(&shop, trees);
    return finish(&shop);
}

/* ---- Nodes that have positions ----
 * The table holds the branches, then the leaves, and then a node for each of membership_values. */

/* Follows `branch`, which tests for NaN, by a test for each member of the set at `*next`. */
static void test_members(workshop *shop, tsm_tree_node *branch, column members, int64_t *next) {
    TSM_REQUIRE(shop->graph, *next < members.count, "membership_values has too few sets");
    tsm_tree_node test = *branch, *last = branch;
    test.outcomes = TSM_IF_EQUAL;
    for (; *next < members.count && !isnan(real_at(members, *next)); ++*next) {
        last->next[0] = (int32_t)(shop->node_count - members.count + *next);
        last = &shop->nodes[last->next[0]];
        *last = test;
        last->threshold = real_at(members, *next);
    }
    ++*next;
}

static void link_placed_nodes(workshop *shop, column features, column members) {
    int64_t count = features.count, next_member = 0;
    column kinds = read_column(shop, "nodes_modes", NULL, count);
    column thresholds = read_column(shop, "nodes_splits", NULL, count);
    column missing = read_missing_routes(shop, count), sides[2], ends[2];
    sides[0] = read_column(shop, "nodes_falsenodeids", NULL, count);
    sides[1] = read_column(shop, "nodes_truenodeids", NULL, count);
    ends[0] = read_column(shop, "nodes_falseleafs", NULL, count);
    ends[1] = read_column(shop, "nodes_trueleafs", NULL, count);
    for (int64_t i = 0; i < count && !tsm_failed(shop->graph); i++) {
        tsm_tree_node *branch = &shop->nodes[i];
        int32_t mode = index_at(shop, kinds, i, MEMBER + 1);
        set_test(branch, mode, real_at(thresholds, i), integer_at(missing, i));
        branch->feature = index_at(shop, features, i, INT32_MAX);
        for (int side = 0; side < 2; side++) {
            branch->next[side] =
                integer_at(ends[side], i)
                    ? (int32_t)count + index_at(shop, sides[side], i, shop->vote_count)
                    : index_at(shop, sides[side], i, count);
        }
        if (mode == MEMBER) test_members(shop, branch, members, &next_member);
    }
}

const void *tsm_tabulate_placed_nodes(tsm_graph *graph, const tsm_onnx_node *node,
                                      tsm_arena *kept) {
    workshop shop = {graph, node, kept};
    column features = read_column(&shop, "nodes_featureids", NULL, ANY_COUNT);
    column members = read_column(&shop, "membership_values", NULL, ANY_COUNT);
    column roots = read_column(&shop, "tree_roots", NULL, ANY_COUNT);
    column targets = read_column(&shop, "leaf_targetids", NULL, ANY_COUNT);
    column weights = read_column(&shop, "leaf_weights", NULL, targets.count);
    if (!allocate_tables(&shop, features.count + targets.count + members.count, targets.count)) {
        return NULL;
    }
    link_placed_nodes(&shop, features, members);
    for (int32_t i = 0; i < targets.count; i++) {
        shop.nodes[features.count + i].votes.first = i;
        shop.nodes[features.count + i].votes.count = 1;
        shop.votes[i] = (tsm_vote){index_at(&shop, targets, i, INT32_MAX), real_at(weights, i)};
    }
    for (int64_t i = 0; i < roots.count; i++) {
        TSM_APPEND(kept, &shop.roots, index_at(&shop, roots, i, features.count));
    }
    return finish(&shop);
}
