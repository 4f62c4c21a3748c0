"""Polynomials, short filters and counts."""

from typing import Any, Final

import numpy as np

from tensmith.jit.trace import graph, lenses, ufuncs
from tensmith.jit.trace.conversion import new_array, to_array, to_integer, to_node
from tensmith.jit.trace.graph import FLOAT64, INT64
from tensmith.jit.trace.indexing import subscript
from tensmith.jit.trace.rules import rule
from tensmith.jit.trace.shapes import as_ndarray
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.values import Array

_MOST_TERMS: Final = 32  # Each is a node or two.


@rule(np.polyval)
def _polyval(p: object, x: object) -> Any:
    coefficients, points = to_array(p), as_ndarray(x)
    if coefficients.ndim != 1 or not 0 < coefficients.size <= _MOST_TERMS:
        raise Decline(f"the coefficients are not a vector of at most {_MOST_TERMS}")
    y = points.dtype.type(0)
    for i in range(coefficients.size):
        y = ufuncs.call(np.add, ufuncs.call(np.multiply, y, points), subscript(coefficients, i))
    return y


def _filtered(is_flipped: bool, a: object, v: object, mode: str) -> Array:
    signal, taps = as_ndarray(a), as_ndarray(v)
    count, dtype = taps.size, np.result_type(signal.dtype, taps.dtype)
    if (signal.ndim, taps.ndim) != (1, 1) or not 0 < count <= min(_MOST_TERMS, signal.size):
        raise Decline(f"only a vector is filtered, by a shorter one of at most {_MOST_TERMS}")
    if dtype.char in "?e":
        raise Decline(f"it is not computed in {dtype}")
    x, weights = to_node(signal, dtype), to_node(taps, dtype)
    before = {"valid": 0, "same": count // 2, "full": count - 1}[mode]
    after = {"valid": 0, "same": (count - 1) // 2, "full": count - 1}[mode]
    if before + after:
        if dtype.kind == "f":  # NumPy has no terms beyond the ends, so no NaN comes of them.
            graph.require(abs(weights) < np.inf)
        padded = (signal.size + before + after,)
        x = graph.emit("Pad", [x, graph.integers([before, after])], dtype, padded)
    total = graph.constant(0, dtype)
    for i in range(count):
        tap = count - 1 - i if is_flipped else i
        total += lenses.cut(x, 0, i, i + 1 - count or None) * lenses.cut(weights, 0, tap, tap + 1)
    return new_array(total)


@rule(np.convolve)
def _convolve(a: object, v: object, mode: str = "full") -> Array:
    return _filtered(True, a, v, mode)


@rule(np.correlate)
def _correlate(a: object, v: object, mode: str = "valid") -> Array:
    return _filtered(False, a, v, mode)


@rule(np.bincount)
def _bincount(x: object, /, weights: object = None, minlength: object = 0) -> Array:
    """The result's length is taken to be `minlength`. A larger value fails the run."""
    bins, length = to_array(x), to_integer(minlength)
    if bins.ndim != 1 or not bins.size or not np.can_cast(bins.dtype, INT64) or length < 1:
        raise Decline("only a vector of integers is counted, and only with minlength")
    indices = to_node(bins, INT64)
    graph.require((indices >= 0) & (indices < length))
    if weights is None:
        amounts = graph.expand_like(graph.constant(1, INT64), indices)
    elif (amounts := to_node(to_array(weights), FLOAT64)).shape != bins.shape:
        raise Decline("the weights differ from the values in shape")
    zeros = graph.expand(graph.constant(0, amounts.dtype), (length,))
    return new_array(lenses.Take(0, indices, "add").write(zeros, amounts))
