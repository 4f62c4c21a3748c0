/* Draws a model for Graphviz: a vertex for each input, node and output, and a cluster for each
 * body. Initializers would be most of the picture, so each is a line in the nodes that read it.
 * Names are quoted as in JSON, whose escapes DOT accepts. */
#include <string.h>

#include "base/error.h"
#include "base/table.h"
#include "base/text.h"
#include "model/model.h"

typedef struct {
    tsm_text text;
    tsm_text edges; /* Apart, since an edge inside a cluster would draw both its ends into it. */
    tsm_arena arena;
    int vertex_count;
    jmp_buf escape;
} drawing;

typedef struct {
    int vertex;
    const tsm_model_tensor *initializer;
} source;

typedef struct scope {
    const struct scope *parent;
    tsm_table sources;
} scope;

static void define(drawing *self, scope *names, const char *name, source origin) {
    if (!*name) return;
    source *copy = tsm_arena_copy(&self->arena, &origin, sizeof origin);
    tsm_table_insert(&names->sources, &self->arena, name, strlen(name))->value = copy;
}

static const source *find(const scope *names, const char *name) {
    for (; names; names = names->parent) {
        const source *found = tsm_table_find(&names->sources, name, strlen(name));
        if (found) return found;
    }
    return NULL;
}

static void open_vertex(drawing *self, int vertex, const char *shape, const char *title) {
    tsm_text_print(&self->text, "v%d [shape=%s, label=", vertex, shape);
    tsm_text_json(&self->text, title);
}

static void add_line(drawing *self, const char *line) {
    tsm_text_print(&self->text, " + \"\\n\" + ");
    tsm_text_json(&self->text, line);
}

/* Shows that the open vertex reads `name`. */
static void draw_use(drawing *self, const scope *names, const char *name, int vertex) {
    const source *found = find(names, name);
    const tsm_model_tensor *stored = found ? found->initializer : NULL;
    if (stored) {
        add_line(self, tsm_format_type(stored->dtype, stored->rank, stored->extents).text);
    } else if (found) {
        tsm_text_print(&self->edges, "v%d -> v%d [tooltip=", found->vertex, vertex);
        tsm_text_json(&self->edges, name);
        tsm_text_print(&self->edges, "];\n");
    }
}

static void close_vertex(drawing *self) { tsm_text_print(&self->text, "];\n"); }

static void draw_graph(drawing *self, const tsm_model_graph *graph, const scope *parent, int owner);

static void draw_node(drawing *self, const scope *names, const tsm_model_node *node, int vertex) {
    open_vertex(self, vertex, "box", node->operator_name);
    if (*node->name) add_line(self, node->name);
    for (int i = 0; i < node->inputs.count; i++)
        draw_use(self, names, node->inputs.items[i], vertex);
    close_vertex(self);
    for (int i = 0; i < node->attributes.count; i++) {
        const tsm_model_attribute *attribute = &node->attributes.items[i];
        for (int j = 0; j < tsm_attribute_graph_count(attribute); j++) {
            tsm_text_print(&self->text, "subgraph cluster_%d {\nlabel=", self->vertex_count++);
            tsm_text_json(&self->text, attribute->name);
            tsm_text_print(&self->text, ";\n");
            draw_graph(self, &attribute->graphs[j], names, vertex);
            tsm_text_print(&self->text, "}\n");
        }
    }
}

/* `owner` is the vertex of the node whose body this is, if it has a parent. */
static void draw_graph(drawing *self, const tsm_model_graph *graph, const scope *parent,
                       int owner) {
    scope names = {parent};
    for (int i = 0; i < graph->initializers.count; i++) {
        const tsm_model_tensor *tensor = &graph->initializers.items[i];
        define(self, &names, tensor->name, (source){.initializer = tensor});
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        const char *name = graph->inputs.items[i].info.name;
        if (tsm_table_find(&names.sources, name, strlen(name))) continue;
        define(self, &names, name, (source){self->vertex_count});
        open_vertex(self, self->vertex_count++, "ellipse", name);
        close_vertex(self);
    }
    int first = self->vertex_count;
    for (int i = 0; i < graph->nodes.count; i++, self->vertex_count++) {
        const tsm_names *outputs = &graph->nodes.items[i].outputs;
        for (int j = 0; j < outputs->count; j++) {
            define(self, &names, outputs->items[j], (source){self->vertex_count});
        }
    }
    for (int i = 0; i < graph->nodes.count; i++) {
        draw_node(self, &names, &graph->nodes.items[i], first + i);
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        int vertex = self->vertex_count++;
        open_vertex(self, vertex, "ellipse", graph->outputs.items[i].info.name);
        draw_use(self, &names, graph->outputs.items[i].info.name, vertex);
        close_vertex(self);
        if (parent) tsm_text_print(&self->edges, "v%d -> v%d [style=dashed];\n", vertex, owner);
    }
}

static bool try_drawing(drawing *self, const tsm_model *model) {
    if (setjmp(self->escape)) return false;
    draw_graph(self, &model->graph, NULL, 0);
    return true;
}

tsm_status tsm_model_to_dot(const tsm_model *model, char **dot, tsm_error *error) {
    if (dot) *dot = NULL;
    if (!model || !dot) return tsm_report(error, TSM_INVALID_ARGUMENT, "model or dot is NULL");
    const tsm_allocator *allocator = &model->arena.allocator;
    drawing self = {tsm_text_make(allocator), tsm_text_make(allocator), tsm_arena_make(allocator)};
    self.arena.escape = &self.escape;
    tsm_text_print(&self.text, "digraph model {\n");
    if (!try_drawing(&self, model) || self.edges.failed) self.text.failed = true;
    tsm_text_append(&self.text, self.edges.data, self.edges.length);
    tsm_text_print(&self.text, "}\n");
    tsm_free(self.edges.data);
    tsm_arena_release(&self.arena);
    return tsm_text_finish(&self.text, dot, error);
}
