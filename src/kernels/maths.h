/* The mathematical functions, in float32 and float64. docs/numerics.md states their error bounds.
 *
 * They are scalar, freestanding and free of branches and tables, so a plain loop over one of them
 * vectorises at -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math, and gives the same bits
 * at any vector width. Only sin, cos and remainder branch, to a rare slow path; each of those also
 * offers its test and its fast path apart. All assume rounding to nearest.
 *
 * Every polynomial is a minimax fit, by Remez exchange in 60 digits, of the expression and on the
 * interval that its comment gives, weighted so as to minimise the relative error of the function's
 * result. Coefficients were rounded from the lowest up, refitting the rest after each that
 * matters. */
#ifndef TSM_KERNELS_MATHS_H
#define TSM_KERNELS_MATHS_H

#include "kernels/maths/basic.h"
#include "kernels/maths/exponential.h"
#include "kernels/maths/half.h"
#include "kernels/maths/logarithm.h"
#include "kernels/maths/power.h"
#include "kernels/maths/remainder.h"
#include "kernels/maths/sigmoid.h"
#include "kernels/maths/trigonometry.h"

#endif
