"""Python's own numbers, where the plan computes them: a loop's index, a counter, float(x.sum()).

An int is an int64 that is kept within 2**53, so that it also converts to a float exactly. Where
Python would raise an exception or need a longer int, the run fails and the original code runs.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, Final

import numpy as np

from tensmith._convert import DType
from tensmith.jit.trace import graph, hosts, ufuncs
from tensmith.jit.trace.conversion import (
    is_number,
    is_python_number,
    python_type,
    require_fit,
    to_array,
    to_dtype,
    to_node,
    to_truth,
)
from tensmith.jit.trace.graph import BOOL, FLOAT64, INT64, Node
from tensmith.jit.trace.rules import FUNCTIONS, rule
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.values import Array, Kind

LARGEST_INT: Final = 2**53
MOST_TURNS: Final = 2**40


def number(node: Node) -> Array:
    return Array(node, kind=Kind.PYTHON)


def lift(value: object) -> Array:
    """Any number as one that the plan holds."""
    if isinstance(value, Array):
        return value
    if python_type(value) is int and not hosts.decide(_is_exact, value):
        raise Decline("an int is beyond 2**53")
    kind = Kind.PYTHON if is_python_number(value) else Kind.SCALAR
    return Array(to_node(value, to_dtype(python_type(value))), kind=kind)


def _is_exact(value: int) -> bool:
    return abs(value) <= LARGEST_INT


def _magnitude(x: Node, depth: int = 8) -> float:
    """A bound on an int, which spares the check on arithmetic with a loop's index."""
    if x.operator == "constant":
        return abs(float(x.payload))
    if x.operator == "parameter" and x.payload[1] is None:
        return MOST_TURNS
    if depth and x.operator in ("Add", "Sub", "Mul"):
        a, b = (_magnitude(operand, depth - 1) for operand in x.inputs)
        return a * b if x.operator == "Mul" else a + b
    return LARGEST_INT


_DIVISIONS: Final = (np.divide, np.floor_divide, np.remainder)
_GROWING: Final = (np.add, np.subtract, np.multiply, np.power)
_ON_BOOLS: Final = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


def operate(ufunc: np.ufunc, *operands: object) -> Array:
    """The operator that `ufunc` stands for, on Python's numbers."""
    if ufunc in (np.matmul, np.left_shift):
        raise Decline("it is not computed on Python's numbers")
    nodes = [lift(operand).read() for operand in operands]
    kinds = {node.dtype.kind for node in nodes}
    dtype: DType = FLOAT64 if "f" in kinds or ufunc is np.divide else INT64
    if kinds == {"b"} and ufunc in _ON_BOOLS:
        dtype = BOOL
    ufunc.resolve_dtypes((*[dtype] * ufunc.nin, None))  # Raises for bitwise work on floats.
    nodes = [graph.cast(node, dtype) for node in nodes]
    y, last = ufuncs.formula(ufunc, nodes), nodes[-1]
    is_positive = last.operator == "constant" and last.payload > 0
    if ufunc in _DIVISIONS and not is_positive:
        graph.require(~graph.equal(last, 0))
    elif ufunc is np.right_shift and not is_positive:
        graph.require(last >= 0)
    elif ufunc is np.power and dtype == FLOAT64:
        graph.require(abs(y) < math.inf)
    elif ufunc in _GROWING and dtype == INT64 and _magnitude(y) >= LARGEST_INT:
        rough = ufuncs.formula(ufunc, [graph.cast(node, FLOAT64) for node in nodes])
        graph.require(abs(rough) < float(LARGEST_INT))
    return number(y)


def _sole_element(x: object) -> Node:
    array = to_array(x)
    if array.ndim:
        raise Decline("an array with axes is not converted to a number")
    return array.read()


@rule(float)
def _float(x: object, /) -> Array:
    return number(graph.cast(_sole_element(x), FLOAT64))


def _to_int(x: Node) -> Array:
    if x.dtype.itemsize == 8 or x.dtype.kind == "f":
        graph.require(abs(graph.cast(x, FLOAT64)) < float(LARGEST_INT))
    return number(graph.cast(x, INT64))


@rule(int)
def _int(x: object, /) -> Array:
    return _to_int(_sole_element(x))


@rule(method="item")
def _item(x: object, /) -> Array:
    array = to_array(x)
    if array.size != 1:
        raise Decline("the array has not exactly one element")
    node = graph.reshape(array.read(), ())
    if node.dtype.kind in "iu":
        return _to_int(node)
    return number(node if node.dtype == BOOL else graph.cast(node, FLOAT64))


def _rounded(name: str, x: object, /) -> Array:
    if not is_number(x):
        raise Decline("an array is not rounded to an int")
    return _to_int(graph.apply(name, graph.cast(_sole_element(x), FLOAT64)))


def _real_function(ufunc: np.ufunc, *operands: object) -> Array:
    if len(operands) != ufunc.nin:
        raise Decline(f"only the form with {ufunc.nin} arguments is computed")
    y = ufuncs.formula(ufunc, [graph.cast(_sole_element(x), FLOAT64) for x in operands])
    if y.dtype == FLOAT64:
        graph.require(abs(y) < math.inf)  # Python raises where NumPy gives inf or NaN.
    return number(y)


def _extreme(beats: np.ufunc, *candidates: object) -> object:
    """max() and min() give one of their arguments, so all must be of one type."""
    if len(candidates) < 2 or not all(map(is_number, candidates)):
        raise Decline("only numbers are compared")
    if len(set(map(python_type, candidates))) > 1:
        raise Decline("the result's type depends on which argument wins")
    first, *others = map(lift, candidates)
    best = first.read()
    for other in others:
        best = graph.where(ufuncs.formula(beats, [other.read(), best]), other.read(), best)
    return Array(best, kind=first.kind)


def _to_scalar(scalar_type: type, x: object, /) -> Array:
    if not is_number(x):
        raise Decline("only a number is converted to a scalar")
    dtype = to_dtype(scalar_type)
    require_fit(to_array(x).read(), dtype)
    return Array(to_truth(x) if dtype == BOOL else to_node(x, dtype), kind=Kind.SCALAR)


SCALAR_TYPES: Final = [np.dtype(code).type for code in graph.TYPE_CODES]
_SAME_NAMES = (
    "sqrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot fabs isnan isinf"
)
_OTHER_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}
for _name in (*_SAME_NAMES.split(), *_OTHER_NAMES, "isfinite", "radians", "degrees"):
    _ufunc = getattr(np, _OTHER_NAMES.get(_name, _name))
    FUNCTIONS[getattr(math, _name)] = partial(_real_function, _ufunc)
FUNCTIONS.update({scalar_type: partial(_to_scalar, scalar_type) for scalar_type in SCALAR_TYPES})
FUNCTIONS[math.pow] = partial(_real_function, np.power)
FUNCTIONS[math.floor], FUNCTIONS[math.ceil] = partial(_rounded, "Floor"), partial(_rounded, "Ceil")
FUNCTIONS[round] = partial(_rounded, "Round")
FUNCTIONS[max], FUNCTIONS[min] = partial(_extreme, np.greater), partial(_extreme, np.less)


def calculate(function: Callable[..., Any], ufunc: np.ufunc, *operands: object) -> Any:
    """An operator on numbers, wherever they are known."""
    if not any(isinstance(x, Array) for x in operands):
        return hosts.compute(function, *operands)
    if all(map(is_python_number, operands)):
        return operate(ufunc, *operands)
    return ufuncs.call(ufunc, *operands)


def to_index(value: object) -> Any:
    """An int, a Host or an Array that is the Python int which operator.index() would give."""
    if not (is_number(value) and np.dtype(python_type(value)).kind in "iu"):
        raise Decline("an integer is needed")
    if python_type(value) is int:
        return value
    return _int(value) if isinstance(value, Array) else hosts.compute(operator.index, value)


def as_linear(x: Node) -> tuple[Node | None, int, int]:
    """An int as (variable, factor, term)."""
    if x.operator == "constant":
        return None, 0, int(x.payload)
    if x.operator in ("Add", "Sub", "Mul"):
        (u, a, b), (v, c, d) = map(as_linear, x.inputs)
        sign = -1 if x.operator == "Sub" else 1
        if x.operator == "Mul" and (u is None or v is None):
            return u or v, a * d + b * c, b * d
        if x.operator != "Mul" and (u is None or v is None or u is v):
            return u or v, a + sign * c, b + sign * d
    return x, 1, 0
