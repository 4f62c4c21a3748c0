/* The activation functions that recurrent layers share with the operators of the same names. */
#ifndef TSM_LOWER_ACTIVATION_H
#define TSM_LOWER_ACTIVATION_H

#include "graph/build.h"

tsm_value tsm_rectify(tsm_graph *graph, tsm_value x);
tsm_value tsm_leaky_rectify(tsm_graph *graph, tsm_value x, float slope);
tsm_value tsm_threshold(tsm_graph *graph, tsm_value x, float limit);
tsm_value tsm_exponential_unit(tsm_graph *graph, tsm_value x, float height, float width);
tsm_value tsm_hard_sigmoid(tsm_graph *graph, tsm_value x, double slope, double middle);
tsm_value tsm_softplus(tsm_graph *graph, tsm_value x);
tsm_value tsm_softsign(tsm_graph *graph, tsm_value x);

#endif
