/* The rules: how each primitive passes a gradient on to its operands.
 *
 * A rule is asked only for float operands that depend on an x. Gradients are never 16-bit floats:
 * see tsm_gradient_rule. A rule builds in `graph`, and may fail it. `y` may be from one that
 * encloses it. */
#ifndef TSM_AUTODIFF_RULES_H
#define TSM_AUTODIFF_RULES_H

#include "graph/marks.h"
#include "graph/shorthand.h"

/* For a tuple, and where operands share their work. `dys` has an entry for each result, NULL if no
 * gradient reaches it. The rule sets `gradients[i]`, which starts NULL, where `wanted[i]`. */
typedef void tsm_joint_gradient_rule(tsm_graph *graph, tsm_value y, const tsm_value *dys,
                                     const bool *wanted, tsm_value *gradients);

/* Where a value is not picked, its gradient is 0 whatever the derivatives before it: a branch that
 * `select` passes over may well be NaN. The driver sees to that, from these flags. */
enum {
    TSM_PICKS = 1, /* Elements that the primitive passes over get a gradient of 0. */
    TSM_SCALES = 2 /* The rule multiplies each element by a derivative that may not be finite. */
};

/* A primitive with neither rule has no gradient, and it is an error to ask for one through it. */
typedef struct {
    tsm_gradient_rule *rule;
    tsm_joint_gradient_rule *joint_rule;
    unsigned flags;
} tsm_derivative;

/* Each is indexed by primitive, and defined in the file of its name. */
typedef tsm_derivative tsm_derivatives[TSM_PRIMITIVE_COUNT];
extern const tsm_derivatives tsm_elementwise_derivatives, tsm_movement_derivatives,
    tsm_reduction_derivatives, tsm_product_derivatives, tsm_heavy_derivatives,
    tsm_control_derivatives;

/* The gradient of an `x` that nothing depends on. */
static inline tsm_value tsm_zero_gradient(tsm_graph *graph, tsm_value x) {
    return tsm_full(graph, tsm_working_dtype(x->dtype), x->shape, 0);
}

#endif
