"""Matrix products and contractions."""

import math
import string
from collections import Counter
from typing import Any, Final

import numpy as np

from tensmith._convert import DType
from tensmith.jit.trace import graph, ufuncs
from tensmith.jit.trace.conversion import (
    deliver,
    new_array,
    rehearse,
    result,
    result_like,
    to_array,
    to_axes,
    to_dtype,
    to_integer,
    to_node,
)
from tensmith.jit.trace.graph import BOOL, INT32, INT64, Node
from tensmith.jit.trace.rules import rule
from tensmith.jit.trace.shapes import as_ndarray, expand_dims, ravel
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.values import Array

_SHORT_ROW: Final = 64


def _factor(array: Array, dtype: DType) -> Node:
    """In a type that the kernels multiply. Integers wrap alike in any wider one."""
    x = to_node(array, to_dtype(dtype))
    if dtype.kind == "f":
        return x
    return graph.cast(x, INT64 if dtype.itemsize == 8 or dtype == BOOL else INT32)


def _has_long_stored_rows(x: Node) -> bool:
    while x.operator in ("Identity", "Slice", "Transpose"):
        x = x.inputs[0]
    return (
        x.operator in ("input", "parameter", "result") and x.ndim == 2 and x.shape[1] > _SHORT_ROW
    )


def _multiply(a: Node, b: Node) -> Node:
    """As np.matmul(). A product with a vector is bound by memory, so it is a loop, which fuses with
    what makes the matrix. The kernel is faster only on long rows that are in memory already."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[max(b.ndim - 2, 0)]:
        raise Decline(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    # A loop would be given a copy of the transpose, and so have twice as much to keep in cache.
    if (a.ndim, b.ndim) == (2, 1) and a.operator == "Transpose":
        return _multiply(b, a.inputs[0])
    if (a.ndim, b.ndim) == (1, 2) and b.operator == "Transpose":
        return _multiply(b.inputs[0], a)
    if min(a.ndim, b.ndim) == 1 and not (_has_long_stored_rows(a) or _has_long_stored_rows(b)):
        dtype, axis = a.dtype, -1 if b.ndim == 1 else -2
        wide = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
        a, b = graph.cast(a, wide), graph.cast(b, wide)
        terms = (a if b.ndim == 1 else graph.unsqueeze(a, [1])) * b
        return graph.cast(graph.reduce("ReduceSum", terms, [terms.ndim + axis]), dtype)
    batch = graph.joined_shape([a.shape[:-2], b.shape[:-2]])
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return graph.emit("MatMul", [a, b], a.dtype, (*batch, *a.shape[-2:-1], *columns))


@rule(np.matmul)
def matmul(x1: object, x2: object, /, out: object = None) -> Array:
    a, b = as_ndarray(x1), as_ndarray(x2)
    sample = rehearse(np.matmul, a, b)
    y = _multiply(_factor(a, sample.dtype), _factor(b, sample.dtype))
    return deliver(result_like(y, sample), out)


def _contract(a: Array, b: Array, left: tuple[int, ...], right: tuple[int, ...]) -> Node:
    """The sum over those axes of the products. The other axes of `a` come before those of `b`."""
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise Decline("the axes to sum over differ in extent")
    dtype = np.result_type(a.dtype, b.dtype)
    rows = [axis for axis in range(a.ndim) if axis not in left]
    columns = [axis for axis in range(b.ndim) if axis not in right]
    heights, widths = [a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]
    depth = math.prod(a.shape[axis] for axis in left)
    x = graph.transpose(_factor(a, dtype), (*rows, *left))
    y = graph.transpose(_factor(b, dtype), (*right, *columns))
    x = graph.reshape(x, (math.prod(heights), depth) if rows else (depth,))
    y = graph.reshape(y, (depth, math.prod(widths)) if columns else (depth,))
    return graph.cast(graph.reshape(_multiply(x, y), (*heights, *widths)), dtype)


@rule(np.dot, method="dot")
def _dot(a: object, b: object, out: object = None) -> Array:
    x, y = as_ndarray(a), as_ndarray(b)
    if not x.ndim or not y.ndim:
        raise Decline("a product with a scalar is left to NumPy")
    if isinstance(out, Array) and out.strides != Array(out.read()).strides:
        raise Decline("out is not contiguous")
    return deliver(result(_contract(x, y, (x.ndim - 1,), (max(y.ndim - 2, 0),))), out)


@rule(np.inner)
def _inner(a: object, b: object, /) -> Array:
    x, y = as_ndarray(a), as_ndarray(b)
    return result(_contract(x, y, to_axes(-1, x.ndim), to_axes(-1, y.ndim)))


@rule(np.vdot)
def _vdot(a: object, b: object, /) -> Array:
    return _inner(ravel(a), ravel(b))


@rule(np.tensordot)
def _tensordot(a: object, b: object, axes: Any = 2) -> Array:
    x, y = as_ndarray(a), as_ndarray(b)
    if not isinstance(axes, list | tuple):
        summed = to_integer(axes)
        axes = tuple(range(-summed, 0)), tuple(range(summed))
    left, right = axes
    return new_array(_contract(x, y, to_axes(left, x.ndim), to_axes(right, y.ndim)))


@rule(np.outer)
def _outer(a: object, b: object, out: object = None) -> Any:
    return ufuncs.call(np.multiply, expand_dims(ravel(a), 1), expand_dims(ravel(b), 0), out=out)


def outer_by(ufunc: np.ufunc, a: object, b: object, /) -> Any:
    """ufunc.outer()."""
    x, y = as_ndarray(a), as_ndarray(b)
    return ufuncs.call(ufunc, expand_dims(x, tuple(range(x.ndim, x.ndim + y.ndim))), y)


def _spell_out(equation: str, arrays: list[Array]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with letters in place of any ellipsis."""
    terms, arrow, wanted = equation.replace(" ", "").partition("->")
    pairs = list(zip(terms.split(","), arrays, strict=True))
    hidden = [array.ndim - len(term) + 3 if "..." in term else 0 for term, array in pairs]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    spare = spare[: max(hidden)]
    labels = [
        term.replace("...", spare[len(spare) - count :])
        for (term, _), count in zip(pairs, hidden, strict=True)
    ]
    if arrow:
        return labels, wanted.replace("...", spare)
    once = (letter for letter, uses in Counter(terms).items() if uses == 1 and letter.isalpha())
    return labels, spare + "".join(sorted(once))


@rule(np.einsum)
def _einsum(
    equation: object, *operands: object, out: object = None, optimize: object = False
) -> Array:
    if not isinstance(equation, str):
        raise Decline("only subscripts in a string are read")
    arrays = [to_array(operand) for operand in operands]
    sample = rehearse(np.einsum, equation, *arrays, optimize=optimize)
    labels, wanted = _spell_out(equation, arrays)
    if len(arrays) == 1 and set(wanted) == set(labels[0]):
        raise Decline("the result is a view")
    extents: dict[str, int] = {}
    for term, array in zip(labels, arrays, strict=True):
        for letter, extent in zip(term, array.shape, strict=True):
            (extents[letter],) = graph.joined_shape([(extents.get(letter, 1),), (extent,)])
    nodes = [_factor(array, sample.dtype) for array in arrays]
    if _is_one_loop(labels) and nodes[0].dtype != np.float16:
        y = _as_loop(nodes, labels, wanted)
    else:
        shape, spelt = tuple(extents[x] for x in wanted), f"{','.join(labels)}->{wanted}"
        y = graph.emit("Einsum", nodes, nodes[0].dtype, shape, equation=spelt)
    return deliver(result_like(y, sample), out)


def _is_one_loop(labels: list[str]) -> bool:
    """Whether one operand has all the labels, so that no element is used twice over."""
    has_diagonal = any(len(set(term)) < len(term) for term in labels)
    return not has_diagonal and max(map(len, labels)) == len(set("".join(labels)))


def _as_loop(nodes: list[Node], labels: list[str], wanted: str) -> Node:
    every: str = max(labels, key=len)
    terms = None
    for node, term in zip(nodes, labels, strict=True):
        node = graph.transpose(node, [term.index(letter) for letter in every if letter in term])
        node = graph.unsqueeze(node, [i for i, letter in enumerate(every) if letter not in term])
        terms = node if terms is None else terms * node
    assert terms is not None
    y = graph.reduce("ReduceSum", terms, [i for i, x in enumerate(every) if x not in wanted])
    kept = [letter for letter in every if letter in wanted]
    return graph.transpose(y, [kept.index(letter) for letter in wanted])
