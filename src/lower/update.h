/* The inputs of ai.tensmith:Update, which is one optimizer's step for one weight. Its outputs are
 * the next weight and the next of each state. docs/training.md has the formulas. */
#ifndef TSM_LOWER_UPDATE_H
#define TSM_LOWER_UPDATE_H

#include "base/common.h"
#include "tensmith.h"

enum {
    TSM_UPDATE_WEIGHT,
    TSM_UPDATE_GRADIENT,
    TSM_UPDATE_STEPS, /* How many updates came before this one. */

    /* State: like the weight, and zeros at first. Giving one that is not needed turns a variant on.
     */
    TSM_UPDATE_VELOCITY, /* Momentum. */
    TSM_UPDATE_MEAN,     /* Of the gradients. It makes RMSProp centered. */
    TSM_UPDATE_SQUARES,  /* Their average, or AdaGrad's sum. For AdaMax, the largest magnitude. */
    TSM_UPDATE_EXTRA,    /* AdaDelta's average of squared steps. It makes Adam AMSGrad. */

    /* Scalars, in tsm_optimizer's order. One that is left out has no effect. */
    TSM_UPDATE_SETTINGS,
    TSM_UPDATE_LEARNING_RATE = TSM_UPDATE_SETTINGS,
    TSM_UPDATE_WEIGHT_DECAY,
    TSM_UPDATE_MOMENTUM,
    TSM_UPDATE_DAMPENING,
    TSM_UPDATE_BETA1,
    TSM_UPDATE_BETA2,
    TSM_UPDATE_EPSILON,
    TSM_UPDATE_MAX_WEIGHT_NORM,
    TSM_UPDATE_RATE_DECAY,
    TSM_UPDATE_INITIAL_SQUARES,

    TSM_UPDATE_SCALE, /* Multiplies the gradient. */
    TSM_UPDATE_INPUTS,
    TSM_UPDATE_OUTPUTS = 1 + TSM_UPDATE_SETTINGS - TSM_UPDATE_VELOCITY
};

static inline int tsm_update_output(int state) { return 1 + state - TSM_UPDATE_VELOCITY; }

static inline bool tsm_update_needs(tsm_algorithm algorithm, int state) {
    if (state == TSM_UPDATE_MEAN) return algorithm >= TSM_ADAM && algorithm <= TSM_LAMB;
    if (state == TSM_UPDATE_SQUARES) return algorithm != TSM_SGD;
    return state == TSM_UPDATE_EXTRA && algorithm == TSM_ADADELTA;
}

/* With the loss's type. */
#define TSM_NO_SCALAR_LOSS "the loss is %s, but it must be a float scalar; take its mean or its sum"

/* The host function by which ai.tensmith:Inspect gives a float64 1, or fails unless its first
 * operand's float64 totals are all finite. A device checks that for itself. */
struct tsm_host_call;
void tsm_require_finite(struct tsm_host_call *call);

#endif
