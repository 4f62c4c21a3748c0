/* The gradients of convolution, pooling and attention. */
#include "autodiff/rules.h"

const tsm_derivatives tsm_heavy_derivatives = {{0}};
