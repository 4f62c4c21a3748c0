"""Expected values, computed by NumPy, each with a bound on how far a right answer may be from it.

The bound is 0 wherever IEEE arithmetic leaves no choice, which is most of the time: data usually
lies on a coarse grid, where sums are exact in any order. Elsewhere it is carried forward from the
operands, element by element. An operation that would make it large is Rejected, and so is a
discontinuous one on an operand that is not exact. No tolerance is therefore chosen by hand.
"""

import itertools
from dataclasses import dataclass

import ml_dtypes
import numpy as np

FLOATS = [np.dtype(name) for name in (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)]
LARGEST = 30_000  # Within float16's range.
MATHS_ROUNDINGS = 4  # What the kernels' mathematical functions may lose, in machine epsilons.


class Rejected(Exception):  # noqa: N818
    """The operation does not suit its operands. The generator tries another."""


def require(condition):
    if not condition:
        raise Rejected


@dataclass(eq=False)
class Estimate:
    data: np.ndarray
    error: np.ndarray

    shape = property(lambda self: self.data.shape)
    rank = property(lambda self: self.data.ndim)
    size = property(lambda self: self.data.size)
    dtype = property(lambda self: self.data.dtype)
    is_float = property(lambda self: self.dtype in FLOATS)
    is_exact = property(lambda self: not self.error.any())
    wide = property(lambda self: self.data.astype(np.float64))


def exactly(data):
    return Estimate(np.asarray(data), np.zeros(np.shape(data)))


def working(dtype):
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def epsilon(dtype):
    return float(ml_dtypes.finfo(dtype).eps)


def rounded(wide, error, dtype):
    """A float64 result as `dtype`. With no error before rounding, there is none after."""
    require(np.all(np.abs(wide) <= LARGEST))
    error = np.asarray(error + np.zeros(np.shape(wide)))
    if error.any():
        error += epsilon(dtype) * np.abs(wide) + float(ml_dtypes.finfo(dtype).smallest_subnormal)
        require(np.all(error <= max(1e-4, 16 * epsilon(dtype)) * (np.abs(wide).max() + 1)))
    return Estimate(np.asarray(wide).astype(working(dtype)).astype(dtype), error)


def moved(function, *operands):
    """For a function that only picks elements, or takes maxima."""
    data = np.asarray(function(*(x.data for x in operands)))
    return Estimate(data, np.asarray(function(*(x.error for x in operands))))


def discontinuous(function, *operands):
    require(all(x.is_exact for x in operands))
    return exactly(function(*(x.data for x in operands)))


def elementwise(function, *operands, roundings=0, cancels=False):
    """For a continuous function, which is tried at each corner of its operands' bounds.

    With no `roundings`, it is correctly rounded. One that `cancels` loses them relative to 1 and to
    its operand, and not only to its result.
    """
    first = operands[0]
    if not first.is_float:
        return discontinuous(function, *operands)
    result = function(*(x.wide for x in operands))
    size = np.abs(result) + (1 + np.abs(first.wide) if cancels else 0)
    error = roundings * epsilon(working(first.dtype)) * size
    if not all(x.is_exact for x in operands):
        corners = itertools.product(*((x.wide - x.error, x.wide + x.error) for x in operands))
        error = error + np.max([np.abs(function(*corner) - result) for corner in corners], axis=0)
    return rounded(result, error, first.dtype)


def grid_of(x):
    """A power of two that every element is a multiple of, or 0 if there is no coarse one."""
    wide = x.wide
    return next((2.0**-bits for bits in range(0, 13, 2) if not np.any(wide * 2**bits % 1)), 0)


def summing_error(terms, dtype, *, is_serial=False):
    """Relative to the sum of the terms' magnitudes.

    One running total may round the same way at every term: a scan's does, and so does the scalar
    evaluator's in float64. Other sums are trees or short, and stay below the root of that.
    """
    roundings = terms if is_serial or dtype == np.float64 else terms**0.5
    return (2 + roundings) * epsilon(working(dtype))


def sums(function, *operands, terms, is_serial=False):
    """For a function whose elements are sums of `terms` products, one factor from each operand."""
    dtype = operands[0].dtype
    if dtype not in FLOATS:
        return exactly(function(*(x.data.astype(np.uint64) for x in operands)).astype(dtype))
    result = function(*(x.wide for x in operands))
    bound = function(*(np.abs(x.wide) for x in operands))
    unit = epsilon(working(dtype))
    is_exact = all(x.is_exact for x in operands)
    if is_exact and np.all(bound * unit < np.prod([grid_of(x) for x in operands])):
        return rounded(result, 0, dtype)
    carried = function(*(np.abs(x.wide) + x.error for x in operands)) - bound
    own = summing_error(terms, dtype, is_serial=is_serial) * bound
    return rounded(result, np.abs(carried) + own, dtype)


def cast(x, dtype):
    if dtype not in FLOATS:
        if x.is_float and dtype.kind != "b":
            limits = np.iinfo(dtype)
            require(np.all((x.wide >= limits.min) & (x.wide <= limits.max)))
        return discontinuous(lambda data: (x.wide if x.is_float else data).astype(dtype), x)
    # rounded() goes through float32, where a cast from float64 to a 16-bit float does not.
    detour = np.abs(x.wide - x.wide.astype(np.float32)) if dtype.itemsize == 2 else 0
    return rounded(x.wide, x.error + detour, dtype)


def mean(function, x, *, terms, count=None):
    """The sums of `function` over `count`, by default `terms`, rounded once to x's type."""
    total = sums(function, cast(x, working(x.dtype)), terms=terms)
    divisor = exactly(terms if count is None else count)
    return cast(elementwise(np.divide, total, divisor, roundings=1), x.dtype)


def softmax(x, axis):
    shifted = x.wide - x.wide.max(axis, keepdims=True)
    p = np.exp(shifted) / np.exp(shifted).sum(axis, keepdims=True)
    unit = epsilon(working(x.dtype))
    own = np.expm1(x.error + unit * (np.abs(shifted) + MATHS_ROUNDINGS))
    of_total = (p * own).sum(axis, keepdims=True) + summing_error(x.shape[axis], x.dtype)
    return rounded(p, p * (own + of_total) + 2.0**-126, x.dtype)


def normalize(x, axes, stabilizer):
    def average(y):
        terms = int(np.prod([y.shape[axis] for axis in axes]))
        return mean(lambda data: data.sum(axes, keepdims=True), y, terms=terms)

    wide = cast(x, working(x.dtype))
    centred = elementwise(np.subtract, wide, average(wide), roundings=1, cancels=True)
    variance = average(elementwise(np.square, centred))
    scale = elementwise(lambda v: (v + stabilizer) ** -0.5, variance, roundings=2)
    return cast(elementwise(np.multiply, centred, scale), x.dtype)
