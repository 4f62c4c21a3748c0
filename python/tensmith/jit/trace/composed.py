"""Functions that NumPy itself writes in terms of others, for which there are rules."""

from functools import partial
from typing import Any

import numpy as np

from tensmith.jit.trace import graph, numbers, shapes, ufuncs
from tensmith.jit.trace.conversion import (
    new_array,
    rehearse,
    result_like,
    to_axes,
    to_dtype,
    to_integer,
    to_node,
    to_shape,
)
from tensmith.jit.trace.graph import BOOL
from tensmith.jit.trace.rules import FUNCTIONS, METHODS, rule
from tensmith.jit.trace.shapes import as_ndarray
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.values import Array, Kind

# ---- Views ----


@rule(np.real, method="conj")
def _itself(val: object) -> Array:
    if not isinstance(val, Array) or val.kind is not Kind.ARRAY:
        raise Decline("only an array is given back as it is")
    return val


METHODS["conjugate"] = _itself


@rule(np.atleast_3d)
def _at_least_3d(a: object, /) -> Array:
    array = shapes.at_least(2, a)
    return array if array.ndim > 2 else shapes.expand_dims(array, 2)


def _split_along(axis: int, least_rank: int, ary: object, indices_or_sections: object) -> Any:
    array = as_ndarray(ary)
    if array.ndim < least_rank:
        raise Decline("the array has too few axes")
    return FUNCTIONS[np.split](array, indices_or_sections, min(axis, array.ndim - 1))


rule(np.vsplit)(partial(_split_along, 0, 2))
rule(np.hsplit)(partial(_split_along, 1, 1))
rule(np.dsplit)(partial(_split_along, 2, 3))


@rule(np.rot90)
def _rotate(m: object, k: object = 1, axes: object = (0, 1)) -> Array:
    array, turns = as_ndarray(m), to_integer(k) % 4
    first, second = to_axes(axes, array.ndim)
    flipped = [(), (second,), (first, second), (first,)][turns]
    view: Array = FUNCTIONS[np.flip](array, flipped)
    return FUNCTIONS[np.swapaxes](view, first, second) if turns % 2 else view


# ---- Grids ----


@rule(np.indices)
def _indices(dimensions: object, dtype: Any = int) -> Array:
    shape = to_shape(dimensions)
    if not isinstance(dimensions, list | tuple) or min(shape) < 0:
        raise Decline("the extents are not a sequence of natural numbers")
    planes = []
    for axis, extent in enumerate(shape):
        others = [other for other in range(len(shape) + 1) if other != axis + 1]
        planes.append(graph.expand(graph.unsqueeze(graph.iota(extent), others), (1, *shape)))
    return new_array(graph.cast(graph.concat(planes, 0), to_dtype(dtype)))


@rule(np.ix_)
def _open_mesh(*sequences: object) -> tuple[Array, ...]:
    vectors = [as_ndarray(sequence) for sequence in sequences]
    if any(x.ndim != 1 or x.dtype.kind not in "iu" for x in vectors):
        raise Decline("only vectors of integers are crossed")
    axes = range(len(vectors))
    return tuple(
        shapes.reshape(x, [x.size if axis == place else 1 for axis in axes])
        for place, x in enumerate(vectors)
    )


# ---- Choices and comparisons ----


@rule(np.select)
def _select(condlist: object, choicelist: object, default: object = 0) -> Array:
    if not isinstance(condlist, list | tuple) or not isinstance(choicelist, list | tuple):
        raise Decline("the conditions and the choices are not in lists")
    sample = rehearse(np.select, condlist, choicelist, default)
    dtype = to_dtype(sample.dtype)
    node = to_node(default, dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        node = graph.where(to_node(condition, BOOL), to_node(choice, dtype), node)
    return result_like(node, sample)


@rule(np.array_equal)
def _array_equal(a1: object, a2: object) -> Array:
    a, b = as_ndarray(a1), as_ndarray(a2)
    if a.shape != b.shape:
        return numbers.number(graph.constant(False))
    return numbers.number(FUNCTIONS[np.all](ufuncs.call(np.equal, a, b)).read())
