/* Describes the exported model's inputs and outputs. They are known in C by their positions, so no
 * identifier is ever made from a name. */
#include "export/export.h"

typedef struct {
    const char *role, *macro_role;
    tsm_values values;
    const tsm_ports *declared;
} side;

static side side_at(const tsm_exporter *exporter, int index) {
    const tsm_graph *graph = exporter->graph;
    return index ? (side){"output", "OUTPUT", graph->outputs, &exporter->session->outputs}
                 : (side){"input", "INPUT", graph->inputs, &exporter->session->inputs};
}

/* The only input that a model does not declare is the one that its random nodes draw from. */
static const char *quoted_name(tsm_exporter *exporter, const side *ports, int index) {
    if (index >= ports->declared->count) return "\"random seed and run\"";
    return tsm_quote(exporter, ports->declared->infos[index].name);
}

#define AS_STORAGE(id, name, short_name, storage, class) [TSM_##id] = #storage,

static void declare_port(tsm_exporter *exporter, const side *ports, int index) {
    static const char *const storage[TSM_DTYPE_LIMIT] = {TSM_DTYPES(AS_STORAGE)};
    tsm_value value = ports->values.items[index];
    const char *macro =
        tsm_format(exporter, "#define %s_%s_%d", exporter->macro_prefix, ports->macro_role, index);
    TSM_WRITE(exporter, "\n/* %s: %s */\n", quoted_name(exporter, ports, index),
              tsm_type_of(value).text);
    TSM_WRITE(exporter, "typedef %s %s_%s_%d;\n", storage[tsm_carrier_dtype(value->dtype)],
              exporter->prefix, ports->role, index);
    TSM_WRITE(exporter, "%s_RANK %d\n", macro, tsm_rank(value));
    TSM_WRITE(exporter, "%s_SHAPE %s\n", macro,
              tsm_list_numbers(exporter, value->shape->extents, tsm_rank(value)));
    TSM_WRITE(exporter, "%s_ELEMENTS %zu\n", macro, (size_t)value->count);
    TSM_WRITE(exporter, "%s_BYTES %zu\n", macro, tsm_bytes(value));
}

const char *tsm_declare_ports(tsm_exporter *exporter) {
    size_t start = exporter->text.length;
    for (int index = 0; index < 2; index++) {
        side ports = side_at(exporter, index);
        TSM_WRITE(exporter, "\n#define %s_%s_COUNT %d\n", exporter->macro_prefix, ports.macro_role,
                  ports.values.count);
        for (int i = 0; i < ports.values.count; i++) declare_port(exporter, &ports, i);
    }
    return tsm_take_text(exporter, start);
}

const char *tsm_define_ports(tsm_exporter *exporter) {
    size_t start = exporter->text.length;
    for (int index = 0; index < 2; index++) {
        side ports = side_at(exporter, index);
        TSM_WRITE(exporter, "const %s_tensor %s_%ss[] = {\n", exporter->prefix, exporter->prefix,
                  ports.role);
        for (int i = 0; i < ports.values.count; i++) {
            tsm_value value = ports.values.items[i];
            TSM_WRITE(exporter, "    {%s, \"%s\", %d, %s, %zu},\n",
                      quoted_name(exporter, &ports, i), tsm_dtype_name(value->dtype),
                      tsm_rank(value),
                      tsm_list_numbers(exporter, value->shape->extents, tsm_rank(value)),
                      tsm_bytes(value));
        }
        TSM_WRITE(exporter, "    {NULL},\n};\n");
    }
    return tsm_take_text(exporter, start);
}
