"""Sums, extremes, means and running totals. NumPy is asked for each result's type and layout."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

import numpy as np

from tensmith._convert import DType
from tensmith.jit.trace import graph, hosts, lenses, ufuncs
from tensmith.jit.trace.conversion import (
    convert,
    deliver,
    dtype_of,
    is_python_number,
    miniature,
    new_array,
    rehearse,
    result_like,
    to_array,
    to_axes,
    to_axis,
    to_dtype,
    to_node,
)
from tensmith.jit.trace.graph import BOOL, FLOAT64, INT64, UINT8, Node
from tensmith.jit.trace.joining import difference
from tensmith.jit.trace.numbers import number
from tensmith.jit.trace.program import map_nest
from tensmith.jit.trace.rules import rule
from tensmith.jit.trace.shapes import as_ndarray, diagonal, ravel
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.values import Array, Selection


@dataclass
class _Reduction:
    """What is reduced, and over which axes. Elements where `mask` is false take no part."""

    x: Node
    axes: tuple[int, ...]
    mask: Node | None
    sample: Any  # NumPy's result for a miniature.
    keeps_axes: bool

    def over(self, operator: str, x: Node, neutral: float) -> Node:
        """The axes stay, with one element each."""
        if x.dtype == BOOL:
            operator = {"ReduceSum": "ReduceMax", "ReduceProd": "ReduceMin"}.get(operator, operator)
        if self.mask is not None:
            x = graph.where(self.mask, x, neutral)
        return graph.reduce(operator, x, self.axes, keep=True)

    def leave_out_nans(self) -> None:
        present = ~graph.apply("IsNaN", self.x)
        self.mask = present if self.mask is None else present & self.mask

    def count(self, dtype: DType) -> Node:
        if self.mask is None:
            return graph.cast(graph.extent_of(self.x, *self.axes), dtype)
        spanned = [axis for axis in self.axes if self.mask.shape[axis] == self.x.shape[axis]]
        total = graph.reduce("ReduceSum", graph.cast(self.mask, INT64), spanned, keep=True)
        repeats = math.prod(self.x.shape[axis] for axis in self.axes if axis not in spanned)
        return graph.cast(total * repeats, dtype)

    def finish(self, y: Node) -> Array:
        if not self.keeps_axes:
            y = graph.squeeze(y, self.axes)
        elif isinstance(self.sample, np.ndarray):  # A selection has fewer axes than its source.
            y = graph.squeeze(y, range(y.ndim - self.sample.ndim))
        return result_like(y, self.sample)


def _prepare(
    function: Callable[..., Any],
    a: object,
    axis: object,
    keepdims: object,
    where: object = True,
    **more: object,
) -> _Reduction:
    keep, mask = bool(hosts.pin(keepdims)), None if where is True else ufuncs.to_mask(where)
    if isinstance(a, Selection):
        told, merged = to_axes(axis, a.ndim), a.mask.ndim - 1
        if 0 not in told or mask is not None:
            raise Decline("an array that a mask selects is reduced only along its first axis")
        x, mask = a.full.read(), a.aligned_mask()
        axes = (*range(merged), *(axis + merged for axis in told))
        small = np.ones([2, *(min(n, 2) for n in x.shape[merged + 1 :])], x.dtype)
    else:
        array = to_array(a)
        x, small = array.read(), miniature(array)
        axes = told = to_axes(axis, array.ndim)
    if mask is not None:
        if graph.joined_shape([mask.shape, x.shape]) != x.shape:
            raise Decline("where= does not broadcast to the array")
        mask = graph.unsqueeze(mask, range(x.ndim - mask.ndim))
    sample = function(small, axis=None if axis is None else told, keepdims=keep, **more)
    return _Reduction(x, tuple(sorted(axes)), mask, sample, keep)


def _accumulator(dtype: DType) -> DType:
    return np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype


def total(
    function: Callable[..., Any],
    a: object,
    axis: object = None,
    dtype: Any = None,
    out: object = None,
    keepdims: object = False,
    *,
    where: object = True,
) -> Array:
    work = _prepare(function, a, axis, keepdims, where, dtype=dtype)
    x, neutral = work.x, int(function in (np.prod, np.nanprod))
    if function in (np.nansum, np.nanprod) and x.dtype.kind == "f":
        x = graph.where(graph.apply("IsNaN", x), neutral, x)
    x = convert(x, to_dtype(work.sample.dtype))
    y = work.over("ReduceProd" if neutral else "ReduceSum", x, neutral)
    return deliver(work.finish(y), out)


def _limits(dtype: DType) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype == BOOL else (-math.inf, math.inf)


def _extreme(
    function: Callable[..., Any],
    a: object,
    axis: object = None,
    out: object = None,
    keepdims: object = False,
    initial: object = None,
    where: object = True,
) -> Array:
    more = {} if initial is None else {"initial": initial}
    work = _prepare(function, a, axis, keepdims, where, **map_nest(miniature, more))
    is_max = function in (np.max, np.nanmax)
    if function in (np.nanmax, np.nanmin) and work.x.dtype.kind == "f":
        work.leave_out_nans()
    if work.mask is not None and initial is None:
        graph.require(work.count(INT64) > 0)
    y = work.over("ReduceMax" if is_max else "ReduceMin", work.x, _limits(work.x.dtype)[not is_max])
    if initial is not None:
        if function in (np.nanmax, np.nanmin) or not is_python_number(initial):
            raise Decline("initial= is followed only if it is a Python number, and NaN is a value")
        y = ufuncs.formula(np.maximum if is_max else np.minimum, [y, to_node(initial, y.dtype)])
    elif where is not True:
        raise Decline("where= needs initial=")
    return deliver(work.finish(y), out)


def _truth(
    function: Callable[..., Any],
    a: object,
    axis: object = None,
    out: object = None,
    keepdims: object = False,
    *,
    where: object = True,
) -> Array:
    work, is_all = _prepare(function, a, axis, keepdims, where), function is np.all
    y = work.over("ReduceMin" if is_all else "ReduceMax", graph.cast(work.x, BOOL), is_all)
    return deliver(work.finish(y), out)


@rule(np.count_nonzero)
def _count_nonzero(a: object, axis: object = None, *, keepdims: object = False) -> Array:
    work = _prepare(np.count_nonzero, a, axis, keepdims)
    if not isinstance(work.sample, np.ndarray | np.generic):
        raise Decline("this version of NumPy counts in Python's ints")
    return work.finish(work.over("ReduceSum", graph.cast(graph.cast(work.x, BOOL), INT64), 0))


def _moments(function: Callable[..., Any], a: object, *options: Any, dtype: Any) -> _Reduction:
    if not isinstance(a, Selection) and not to_array(a).size:
        raise Decline("NumPy warns of a mean of nothing")
    work = _prepare(function, a, *options, dtype=dtype)
    if work.sample.dtype.kind != "f" or (
        work.sample.dtype.itemsize < 4 and function is not np.mean
    ):
        raise Decline(f"it is not computed in {work.sample.dtype}")
    work.x = graph.cast(work.x, _accumulator(work.sample.dtype))
    if function.__name__.startswith("nan"):
        work.leave_out_nans()
    return work


def _mean_of(work: _Reduction) -> Node:
    return work.over("ReduceSum", work.x, 0) / work.count(work.x.dtype)


def _mean(
    function: Callable[..., Any],
    a: object,
    axis: object = None,
    dtype: Any = None,
    out: object = None,
    keepdims: object = False,
    *,
    where: object = True,
) -> Array:
    work = _moments(function, a, axis, keepdims, where, dtype=dtype)
    return deliver(work.finish(_mean_of(work)), out)


def _spread(
    function: Callable[..., Any],
    a: object,
    axis: object = None,
    dtype: Any = None,
    out: object = None,
    ddof: object = 0,
    keepdims: object = False,
) -> Array:
    work = _moments(function, a, axis, keepdims, dtype=dtype)
    deviation = work.x - _mean_of(work)
    freedom = work.count(work.x.dtype) - to_node(ddof, work.x.dtype)
    # For integers, which have no NaN, NumPy's nanvar() is its var().
    skips_nans = function in (np.nanvar, np.nanstd) and dtype_of(a).kind == "f"
    divisor = graph.where(freedom > 0, freedom, math.nan if skips_nans else 0)
    y = work.over("ReduceSum", deviation * deviation, 0) / divisor
    return deliver(work.finish(graph.apply("Sqrt", y) if "std" in function.__name__ else y), out)


def _position(
    function: Callable[..., Any],
    a: object,
    axis: object = None,
    out: object = None,
    *,
    keepdims: object = False,
) -> Array:
    array, keep = to_array(a), bool(hosts.pin(keepdims))
    x = graph.ravel(array.read()) if axis is None else array.read()
    place = 0 if axis is None else to_axis(axis, array.ndim)
    sample = rehearse(function, array, None if axis is None else place, keepdims=keep)
    x = graph.cast(x, UINT8 if x.dtype == BOOL else x.dtype)
    operator = "ArgMax" if function is np.argmax else "ArgMin"
    shape = (*x.shape[:place], *x.shape[place + 1 :])
    y = graph.emit(operator, [x], INT64, shape, axis=place, keepdims=0)
    if keep:
        y = graph.unsqueeze(y, range(array.ndim) if axis is None else [place])
    return deliver(result_like(y, sample), out)


def running(
    function: Callable[..., Any],
    a: object,
    axis: object = None,
    dtype: Any = None,
    out: object = None,
) -> Array:
    array = ravel(a) if axis is None else as_ndarray(a)
    place = to_axis(0 if axis is None else axis, array.ndim)
    sample = rehearse(function, array, place, dtype)
    if sample.dtype.char in "?e":
        raise Decline(f"it is not computed in {sample.dtype}")
    x = to_node(array, to_dtype(sample.dtype))
    operator = "CumSum" if function is np.cumsum else "CumProd"
    y = graph.emit(operator, [x, graph.constant(place, INT64)], x.dtype, x.shape)
    return deliver(result_like(y, sample), out)


_FAMILIES: Final[dict[Callable[..., Array], str]] = {
    total: "sum prod nansum nanprod",
    _extreme: "max min nanmax nanmin",
    _truth: "any all",
    _mean: "mean nanmean",
    _spread: "var std nanvar nanstd",
    _position: "argmax argmin",
    running: "cumsum cumprod",
}
for _implementation, _names in _FAMILIES.items():
    for _name in _names.split():
        _function = getattr(np, _name)
        _method = _name if hasattr(np.ndarray, _name) else ""
        rule(_function, method=_method)(partial(_implementation, _function))
rule(np.amax)(partial(_extreme, np.max))
rule(np.amin)(partial(_extreme, np.min))


def reduce_by(ufunc: np.ufunc, a: object, axis: object = 0, **keywords: Any) -> Array:
    """ufunc.reduce()."""
    rules: dict[np.ufunc, Callable[..., Array]] = {
        np.add: partial(total, np.sum),
        np.multiply: partial(total, np.prod),
        np.maximum: partial(_extreme, np.max),
        np.minimum: partial(_extreme, np.min),
        np.logical_or: partial(_truth, np.any),
        np.logical_and: partial(_truth, np.all),
    }
    if ufunc not in rules:
        raise Decline("tensmith does not reduce by this ufunc")
    return rules[ufunc](a, axis, **keywords)


def accumulate_by(ufunc: np.ufunc, a: object, axis: object = 0, dtype: Any = None) -> Array:
    if ufunc not in (np.add, np.multiply) or axis is None:
        raise Decline("only sums and products are accumulated, along one axis")
    return running(np.cumsum if ufunc is np.add else np.cumprod, a, axis, dtype)


# ---- Functions made of those ----


@rule(np.ptp)
def _peak_to_peak(a: object, axis: object = None, *, keepdims: object = False) -> Any:
    high, low = (_extreme(function, a, axis, None, keepdims) for function in (np.max, np.min))
    return ufuncs.call(np.subtract, high, low)


@rule(np.average)
def _average(
    a: object, axis: object = None, weights: object = None, *, keepdims: object = False
) -> Any:
    if weights is None:
        return _mean(np.mean, a, axis, keepdims=keepdims)
    array, shares = to_array(a), to_array(weights)
    if shares.shape != array.shape:
        place = to_axis(axis, array.ndim)
        if shares.shape != (array.shape[place],):
            raise Decline("the weights have neither the array's shape nor its axis's")
        shares = Array(graph.unsqueeze(shares.read(), [i for i in range(array.ndim) if i != place]))
    dtype = np.result_type(array.dtype, shares.dtype, *[FLOAT64] * (array.dtype.kind != "f"))
    scale = total(np.sum, shares, axis, dtype, None, keepdims)
    graph.require(~graph.equal(scale.read(), 0))
    weighted = ufuncs.call(np.multiply, array, shares, dtype=dtype)
    return ufuncs.call(np.divide, total(np.sum, weighted, axis, keepdims=keepdims), scale)


@rule(np.trace, method="trace")
def _trace(a: object, offset: object = 0, axis1: object = 0, axis2: object = 1) -> Array:
    return total(np.sum, diagonal(a, offset, axis1, axis2), -1)


@rule(np.linalg.norm)
def _norm(x: object, ord: object = None, axis: object = None, keepdims: object = False) -> Array:
    """The norms that take no decomposition."""
    array, order = to_array(x), hosts.pin(ord)
    spanned = len(to_axes(axis, array.ndim))
    is_euclidean = order is None and (axis is None or spanned <= 2)
    is_euclidean |= (spanned, order) in ((1, 2), (2, "fro"))
    if not is_euclidean and (spanned != 1 or order not in (1, math.inf)):
        raise Decline("this norm is left to NumPy")
    if array.dtype.kind != "f":
        array = new_array(graph.cast(array.read(), FLOAT64))
    if is_euclidean:
        squares = ufuncs.call(np.square, array)
        return ufuncs.call(np.sqrt, total(np.sum, squares, axis, keepdims=keepdims))  # type: ignore[no-any-return]
    sizes = ufuncs.call(np.absolute, array)
    if order == 1:
        return total(np.sum, sizes, axis, keepdims=keepdims)
    return _extreme(np.max, sizes, axis, keepdims=keepdims)


@rule(np.allclose)
def _all_close(a: object, b: object, rtol: object = 1e-5, atol: object = 1e-8) -> Array:
    return number(_truth(np.all, ufuncs.is_close(a, b, rtol, atol)).read())


@rule(np.trapezoid)
def _trapezoid(y: object, x: object = None, dx: object = 1.0, axis: object = -1) -> Array:
    array = as_ndarray(y)
    place = to_axis(axis, array.ndim)
    if x is not None:
        dx = difference(x, axis=axis if to_array(x).ndim > 1 else 0)
        if dx.ndim == 1:
            dx = Array(graph.unsqueeze(dx.read(), [i for i in range(array.ndim) if i != place]))
    high, low = (Array(lenses.cut(array.read(), place, *part)) for part in ((1, None), (None, -1)))
    areas = ufuncs.call(np.multiply, dx, ufuncs.call(np.add, high, low))
    return total(np.sum, ufuncs.call(np.divide, areas, 2.0), place)
