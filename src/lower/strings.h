/* What rules of other families need when their tensors turn out to hold strings. */
#ifndef TSM_LOWER_STRINGS_H
#define TSM_LOWER_STRINGS_H

#include "graph/build.h"

/* The operands broadcast. */
tsm_value tsm_equal_strings(tsm_graph *graph, tsm_value a, tsm_value b);

/* Numbers in decimal, whatever the locale: "-3", "0.25", "1e+20", "INF", "NaN". */
tsm_value tsm_print_numbers(tsm_graph *graph, tsm_value numbers);

/* The numbers that `strings` spell, in a type from which a cast to `dtype` rounds only once. Text
 * that is no number fails the run. */
tsm_value tsm_parse_numbers(tsm_graph *graph, tsm_value strings, tsm_dtype dtype);

#endif
