#include "passes/passes.h"

#include "passes/rewrite.h"

const tsm_rule *const tsm_recognize_tables[] = {tsm_attention_rules, tsm_quantized_rules, NULL};
const tsm_rule *const tsm_simplify_tables[] = {tsm_algebra_rules, tsm_movement_rules,
                                               tsm_layout_rules, NULL};

void tsm_recognize(tsm_graph *graph) { tsm_rewrite(graph, tsm_recognize_tables, NULL); }
void tsm_simplify(tsm_graph *graph) { tsm_rewrite(graph, tsm_simplify_tables, NULL); }
