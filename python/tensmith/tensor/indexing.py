"""Subscripts, as NumPy reads them, and the functions that gather and scatter.

A subscript becomes a pattern, which chooses the program, and operands, which are its inputs. So
`x[i]` and `x[i : i + 32]` are each one program, whatever `i` is.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensmith.errors import IndexingError, InputError
from tensmith.tensor import shapes
from tensmith.tensor.elementwise import cast, where
from tensmith.tensor.operation import (
    Operand,
    apply,
    axis_of,
    choice,
    constant,
    integers,
    is_tensor,
    known,
    lift,
    operation,
    require,
)
from tensmith.tensor.reductions import nonzero
from tensmith.tensor.shapes import FIRST, LAST, broadcast_to, iota, moveaxis, reshape, unsqueeze
from tensmith.tensor.types import BOOL, INT64

if TYPE_CHECKING:
    from tensmith.tensor.tensor import Tensor

# A pattern's items. Any other is the step of a slice, whose bounds are two operands.
_WHOLE, _NEW_AXIS, _ELLIPSIS = ":", "new", "..."
_POSITIONS, _MASK = "positions", "mask"  # These have one operand.

# ---- Reading a subscript ----


def _bound(value: Any, default: int) -> Any:
    if value is None:
        return default
    if is_tensor(value):
        return value
    value = operator.index(value)
    return value if FIRST <= value <= LAST else LAST if value > 0 else FIRST


def _as_array(item: Any) -> Any:
    if not is_tensor(item):
        if isinstance(item, list | tuple) and any(map(is_tensor, item)):
            item = shapes.stack(item)
        else:
            array = np.asarray(item)
            item = array if array.size or array is item else array.astype(INT64)
    if item.dtype.kind not in "biu":
        raise IndexingError(f"an index must be of integers or bools, not {item.dtype}")
    return item


def parse(x: Tensor, index: Any) -> tuple[list[Any], list[Any]]:
    """The pattern and the operands."""
    pattern: list[Any] = []
    operands: list[Any] = []
    numbers: list[tuple[int, int]] = []  # Each int with its axis; from the end, after an ellipsis.
    used, ellipsis = 0, None
    for item in index if isinstance(index, tuple) else (index,):
        if type(item) is int or isinstance(item, np.integer):
            pattern.append(_POSITIONS)
            operands.append(int(item))
            numbers.append((int(item), used))
        elif type(item) is slice:
            if item.start is item.stop is item.step is None:
                pattern.append(_WHOLE)
            else:
                step = _bound(None if item.step is None else operator.index(item.step), 1)
                require(step, "a slice's step cannot be zero")
                pattern.append(step)
                operands.append(_bound(item.start, 0 if step > 0 else -1))
                operands.append(_bound(item.stop, LAST if step > 0 else FIRST))
        elif item is None:
            pattern.append(_NEW_AXIS)
            continue
        elif item is Ellipsis:
            if ellipsis is not None:
                raise IndexingError("a subscript can have only one ellipsis")
            pattern.append(_ELLIPSIS)
            ellipsis = len(numbers)
            continue
        else:
            array = _as_array(item)
            operands.append(array)
            pattern.append(_MASK if array.dtype == BOOL else _POSITIONS)
            used += array.ndim - 1 if array.dtype == BOOL else 0
        used += 1
    shape = x._value.shape
    if used > len(shape):
        raise IndexingError(f"the subscript is for {used} axes, but the tensor has {len(shape)}")
    for i, (number, axis) in enumerate(numbers):
        if ellipsis is not None and i >= ellipsis:
            axis += len(shape) - used
        extent = shape[axis]
        if extent is not None and not -extent <= number < extent:
            raise IndexingError(
                f"index {number} is out of range for axis {axis}, of extent {extent}"
            )
    return pattern, operands


def is_basic(operands: Sequence[Any]) -> bool:
    """Whether NumPy would give a view."""
    return all(type(operand) is int for operand in operands)


class _Run(NamedTuple):
    start: Any
    stop: Any
    step: int


class _Subscript:
    """A pattern laid over `x`, which has gained the new axes. Masks have become positions."""

    def __init__(self, x: Tensor, pattern: list[Any], operands: Sequence[Tensor]) -> None:
        self.x = x
        self.runs: dict[int, _Run] = {}  # By axis.
        self.positions: dict[int, Tensor] = {}
        given = iter(operands)
        masks = [item for item in operands if item.dtype == BOOL]
        listed = [item for item in pattern if item not in (_NEW_AXIS, _ELLIPSIS, _MASK)]
        skipped = x.ndim - len(listed) - sum(mask.ndim for mask in masks)
        axis = 0
        for item in pattern:
            if item == _NEW_AXIS:
                self.x = unsqueeze(self.x, axis)
            elif item == _ELLIPSIS:
                axis += skipped - 1
            elif item == _POSITIONS:
                self.positions[axis] = cast(next(given), INT64)
            elif item == _MASK:
                axis += self._add_mask(next(given), axis) - 1
            elif item != _WHOLE:
                self._add_run(axis, next(given), next(given), item)
            axis += 1
        # The positions' axes stay where they are, unless anything stands between two of them.
        places = [i for i, item in enumerate(pattern) if item in (_POSITIONS, _MASK)]
        are_adjacent = places and places[-1] - places[0] < len(places)
        self.place = min(self.positions) if are_adjacent else 0

    def _add_run(self, axis: int, start: Tensor, stop: Tensor, step: int) -> None:
        start, stop = cast(start, INT64), cast(stop, INT64)
        if step < 0:  # From before the first element, ONNX would still take that one.
            stop = where(start < -self.x.shape[axis], 0, stop)
        self.runs[axis] = _Run(start, stop, step)

    def _add_mask(self, mask: Tensor, axis: int) -> int:
        if not mask.ndim:
            self.x, mask = unsqueeze(self.x, axis), unsqueeze(mask, 0)
        covered = self.x.static_shape[axis : axis + mask.ndim]
        if any(
            a != b and None not in (a, b) for a, b in zip(covered, mask.static_shape, strict=True)
        ):
            raise IndexingError(
                f"the mask has shape {mask.shape}, but its axes have {list(covered)}"
            )
        self.positions.update(enumerate(nonzero(mask, as_tuple=True), axis))
        return mask.ndim


def _cut(x: Tensor, runs: dict[int, _Run]) -> Tensor:
    if not runs:
        return x._alias()
    starts, stops, steps = map(integers, zip(*runs.values(), strict=True))
    y = apply("Slice", x, starts, stops, integers(list(runs)), steps)
    return known(y, x.dtype, [None if axis in runs else n for axis, n in enumerate(x.static_shape)])


# ---- Reading and writing ----


@operation("x", "operands")
def select(x: Tensor, pattern: list[Any], *operands: Tensor) -> Tensor:
    subscript = _Subscript(x, pattern, operands)
    y, positions = _cut(subscript.x, subscript.runs), subscript.positions
    if len(positions) == 1 or not any(item.ndim for item in positions.values()):
        for axis in reversed(positions):
            y = apply("Gather", y, positions[axis], axis=axis)
        return y
    tuples = shapes.stack(shapes.broadcast_tensors(list(positions.values())), -1)
    table = moveaxis(y, list(positions), list(range(len(positions))))
    shape = *tuples.static_shape[:-1], *table.static_shape[len(positions) :]
    y = known(apply("GatherND", table, tuples), x.dtype, shape)
    found = range(tuples.ndim - 1)
    return moveaxis(y, list(found), [subscript.place + axis for axis in found])


@operation("x", "value", "operands", overwrites=True)
def replace(x: Tensor, pattern: list[Any], value: Any, *operands: Tensor) -> Tensor:
    """`x`, with `value` in the elements that select() gives. It is for Tensor's assignment alone,
    as it may write over the elements of `x`."""
    return _replaced(x, pattern, value, operands)


def _replaced(
    x: Tensor,
    pattern: list[Any],
    value: Tensor,
    operands: Sequence[Tensor],
    reduction: str = "none",
) -> Tensor:
    value = cast(value, x.dtype)
    subscript = _Subscript(x, pattern, operands)
    if pattern == [_MASK] and not value.ndim and reduction == "none":
        return where(unsqueeze(operands[0], [-1] * (x.ndim - operands[0].ndim)), value, x)
    table, positions = subscript.x, subscript.positions
    indexed = max([*positions, *subscript.runs], default=-1) + 1  # The rest is written as rows.
    if not indexed:
        return shapes.reshape_exactly(_fit(value, table.shape), x.shape)

    # Each coordinate lies along the axes that it has in what select() would give.
    width = max((item.ndim for item in positions.values()), default=0)
    sliced = [axis for axis in range(indexed) if axis not in positions]
    coordinates = []
    for axis in range(indexed):
        if axis in positions:
            coordinate, later = positions[axis], len(sliced) - subscript.place
        else:
            run = {0: subscript.runs[axis]} if axis in subscript.runs else {}
            coordinate, order = _cut(iota(table.shape[axis]), run), sliced.index(axis)
            later = len(sliced) - order - 1 + (width if order < subscript.place else 0)
        coordinates.append(unsqueeze(coordinate, [-1] * later))
    tuples = shapes.stack(shapes.broadcast_tensors(coordinates), -1)
    updates = _fit(value, [*tuples.shape[:-1], *table.shape[indexed:]])
    y = apply("ScatterND", table, tuples, updates, reduction=reduction)
    return known(y, x.dtype, x.static_shape) if table is x else shapes.reshape_exactly(y, x.shape)


def _fit(value: Tensor, shape: list[Any]) -> Tensor:
    while value.ndim > len(shape) and value.static_shape[0] == 1:
        value = shapes.squeeze(value, 0)
    return broadcast_to(value, shape)


# ---- Functions ----


@operation("x", "index")
def gather(x: Tensor, index: Tensor, axis: int | None = None) -> Tensor:
    """The slices along `axis` at `index`. An index of shape [n, 1] counts as a vector."""
    is_column = index.static_shape[1:] == (1,)
    return apply("Gather", x, reshape(index, [-1]) if is_column else index, axis=axis or 0)


@operation("x", "index")
def index_select(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return apply("Gather", x, index, axis=axis)


@operation("x", "index")
def gather_nd(x: Tensor, index: Tensor) -> Tensor:
    """The last axis of `index` holds coordinates on the first axes of `x`."""
    return apply("GatherND", x, cast(index, INT64))


@operation("x", "mask")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = shapes.broadcast_tensors([x, cast(mask, BOOL)])
    return shapes.flatten(x)[shapes.flatten(mask)]


def _spread(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    require(indices.ndim == x.ndim, f"indices has {indices.ndim} axes, but must have {x.ndim}")
    axis = axis_of(axis, x.ndim)
    return apply(
        "Expand", indices, integers([1 if i == axis else n for i, n in enumerate(x.shape)])
    )


@operation("arr", "indices")
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    indices = _spread(indices, arr, axis) if broadcast else indices
    return apply("GatherElements", arr, indices, axis=axis)


@operation("arr", "indices", "values")
def put_along_axis(
    arr: Tensor, indices: Tensor, values: Any, axis: int, reduce: str = "assign"
) -> Tensor:
    """A copy of `arr`, with `values` put in, or combined by "add", "mul", "amax" or "amin"."""
    reductions = {"assign": "none", "add": "add", "mul": "mul", "multiply": "mul"}
    reductions |= {"amax": "max", "amin": "min"}
    choice("reduce", reduce, list(reductions))
    indices = _spread(indices, arr, axis)
    updates = broadcast_to(cast(values, arr.dtype), indices.shape)
    return apply("ScatterElements", arr, indices, updates, axis=axis, reduction=reductions[reduce])


@operation("x", "index", "updates")
def scatter(x: Tensor, index: Tensor, updates: Tensor, overwrite: bool = True) -> Tensor:
    """A copy of `x` whose rows at `index` are `updates`. A row that is named twice gets the last of
    them, or without `overwrite` their sum."""
    rows = [reshape(index, [-1]) if index.ndim else index]
    if overwrite:
        return _replaced(x, [_POSITIONS], updates, rows)
    cleared = _replaced(x, [_POSITIONS], constant(0, x.dtype), rows)
    return _replaced(cleared, [_POSITIONS], updates, rows, "add")


@operation("x", "index", "updates")
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor) -> Tensor:
    return apply("ScatterND", x, cast(index, INT64), updates, reduction="add")


@operation("x", "index", "value")
def index_add(x: Tensor, index: Tensor, axis: int, value: Tensor) -> Tensor:
    return _replaced(x, [_WHOLE] * axis_of(axis, x.ndim) + [_POSITIONS], value, [index], "add")


@operation("x", "value")
def index_put(x: Tensor, indices: Sequence[Tensor], value: Any, accumulate: bool = False) -> Tensor:
    pattern, operands = parse(x, tuple(indices))
    operands = [item if is_tensor(item) else constant(item, INT64) for item in operands]
    return _replaced(x, pattern, value, operands, "add" if accumulate else "none")


def rows_at(table: Tensor, indices: Tensor) -> Tensor:
    """As table[indices], except that a negative index is pushed out of range."""
    indices = cast(indices, INT64)
    return apply("Gather", table, where(indices < 0, indices - table.shape[0], indices))


def check_natural(what: str, indices: Operand, count: int) -> None:
    """After rows_at() has failed, name the index as the caller gave it."""
    if is_tensor(indices) and indices.is_recorded:
        return
    given = np.asarray(indices)
    if (bad := given[(given < 0) | (given >= count)]).size:
        problem = f"{what} {bad[0]} is out of range; it must be between 0 and {count - 1}"
        raise InputError(problem) from None


@operation("x")
def _one_hot(x: Operand, count: int) -> Tensor:
    classes = iota(count)
    return cast(unsqueeze(rows_at(classes, lift(x)), -1) == classes, np.float32)


def one_hot(x: Operand, num_classes: int, name: str | None = None) -> Tensor:
    """As float32, along a new last axis. A class that is out of range is an error."""
    try:
        return _one_hot(x, num_classes)
    except InputError:
        check_natural("class", x, num_classes)
        raise
