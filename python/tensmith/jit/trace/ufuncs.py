"""NumPy's ufuncs, and the functions that work element by element as they do.

NumPy chooses the types. A formula then gets its operands in the types of NumPy's own loop.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Final

import numpy as np

from tensmith._convert import DType
from tensmith.jit.trace import graph, hosts, layout
from tensmith.jit.trace.conversion import (
    convert,
    deliver,
    is_python_number,
    miniature,
    new_array,
    python_type,
    rehearse,
    result,
    result_like,
    to_array,
    to_dtype,
    to_integer,
    to_node,
    to_truth,
)
from tensmith.jit.trace.graph import BOOL, FLOAT32, UINT8, Node, apply, equal, where
from tensmith.jit.trace.rules import rule
from tensmith.jit.trace.state import Decline
from tensmith.jit.trace.values import Array, Host, Kind, Selection

Formula = Callable[..., Node]


def _by_kind(**formulas: "str | Formula") -> Formula:
    """Each keyword lists kinds of dtype. A string names an operator."""

    def choose(*operands: Node) -> Node:
        found = next(f for kinds, f in formulas.items() if operands[0].dtype.kind in kinds)
        return apply(found, *operands) if isinstance(found, str) else found(*operands)

    return choose


def _same(x: Node) -> Node:
    return x


def _filled(value: bool, x: Node) -> Node:
    return graph.expand_like(graph.constant(value), x)


def _ordering(name: str, a: Node, b: Node) -> Node:
    dtype = UINT8 if a.dtype == BOOL else a.dtype
    return apply(name, graph.cast(a, dtype), graph.cast(b, dtype))


def _logical(name: str, *operands: Node) -> Node:
    return apply(name, *(graph.cast(x, BOOL) for x in operands))


def _is_nan(x: Node) -> Node:
    return apply("IsNaN", x)


def _sign_bit(x: Node) -> Node:
    signed = np.dtype(f"i{x.dtype.itemsize}")
    return graph.emit("ai.tensmith:Reinterpret", [x], signed, x.shape, to=signed) < 0


def _ignoring_nan(name: str, a: Node, b: Node) -> Node:
    return where(_is_nan(a), b, where(_is_nan(b), a, apply(name, a, b)))


def _integer_power(base: Node, exponent: Node) -> Node:
    if exponent.operator == "constant" and (exponent.payload < 0).any():
        raise Decline("an integer is raised to a negative power")
    if exponent.operator != "constant" and exponent.dtype.kind == "i":
        graph.require(exponent >= 0)
    return apply("Pow", base, exponent)


def _hypot(a: Node, b: Node) -> Node:
    a, b = abs(a), abs(b)
    if a.dtype == FLOAT32:
        wide_a, wide_b = graph.cast(a, graph.FLOAT64), graph.cast(b, graph.FLOAT64)
        y = graph.cast(apply("Sqrt", wide_a * wide_a + wide_b * wide_b), a.dtype)
    else:  # Scaling by a power of two is exact, and keeps the squares in range.
        high, one = apply("Max", a, b), graph.constant(1, a.dtype)
        scale = where(high > 2.0**500, 2.0**-600, where(high < 2.0**-500, 2.0**600, one))
        y = apply("Sqrt", (a * scale) * (a * scale) + (b * scale) * (b * scale)) / scale
    return where(equal(a, math.inf) | equal(b, math.inf), math.inf, y)


def _log_add_exp(a: Node, b: Node) -> Node:
    gap = where(equal(a, b), 0, a - b)  # Equal infinities have no difference.
    return where(a > b, a, b) + apply("Log1p", apply("Exp", where(a > b, -gap, gap)))


def _heaviside(x: Node, at_zero: Node) -> Node:
    return where(equal(x, 0), at_zero, where(_is_nan(x), x, graph.cast(x > 0, x.dtype)))


_OPERATORS: Final = {
    **{name: name.title() for name in ("exp", "expm1", "log", "sqrt", "sin", "cos", "tan")},
    **{name: name.title() for name in ("sinh", "cosh", "tanh", "erf")},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: f"ai.tensmith:{name.title()}" for name in ("log2", "log10", "cbrt")},
    "arctan2": "ai.tensmith:Atan2",
    "divide": "Div",
    "equal": "Equal",
    "expit": "Sigmoid",
    "fabs": "Abs",
    "float_power": "Pow",
    "floor_divide": "ai.tensmith:FloorDiv",
    "log1p": "Log1p",
    "negative": "Neg",
    "rint": "Round",
    "subtract": "Sub",
}
_FORMULAS: Final[dict[str, Formula]] = {
    **{name: partial(apply, operator) for name, operator in _OPERATORS.items()},
    "absolute": _by_kind(bu=_same, fi="Abs"),
    "add": _by_kind(b="Or", fiu="Add"),
    "bitwise_and": _by_kind(b="And", iu="BitwiseAnd"),
    "bitwise_or": _by_kind(b="Or", iu="BitwiseOr"),
    "bitwise_xor": _by_kind(b="Xor", iu="BitwiseXor"),
    "ceil": _by_kind(biu=_same, f="Ceil"),
    "conjugate": _same,
    "copysign": lambda a, b: where(_sign_bit(b), -abs(a), abs(a)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "exp2": lambda x: apply("Pow", 2, x),
    "floor": _by_kind(biu=_same, f="Floor"),
    "fmax": _by_kind(b="Or", iu="Max", f=partial(_ignoring_nan, "Max")),
    "fmin": _by_kind(b="And", iu="Min", f=partial(_ignoring_nan, "Min")),
    "fmod": partial(apply, "Mod", fmod=1),
    "greater": partial(_ordering, "Greater"),
    "greater_equal": partial(_ordering, "GreaterOrEqual"),
    "heaviside": _heaviside,
    "hypot": _hypot,
    "invert": _by_kind(b="Not", iu="BitwiseNot"),
    "isfinite": _by_kind(biu=partial(_filled, True), f=lambda x: abs(x) < math.inf),
    "isinf": _by_kind(biu=partial(_filled, False), f=lambda x: equal(abs(x), math.inf)),
    "isnan": _by_kind(biu=partial(_filled, False), f=_is_nan),
    "left_shift": partial(apply, "ai.tensmith:Shift", direction="LEFT"),
    "less": partial(_ordering, "Less"),
    "less_equal": partial(_ordering, "LessOrEqual"),
    "logaddexp": _log_add_exp,
    "logical_and": partial(_logical, "And"),
    "logical_not": partial(_logical, "Not"),
    "logical_or": partial(_logical, "Or"),
    "logical_xor": partial(_logical, "Xor"),
    "maximum": _by_kind(b="Or", fiu="Max"),
    "minimum": _by_kind(b="And", fiu="Min"),
    "multiply": _by_kind(b="And", fiu="Mul"),
    "not_equal": lambda a, b: ~equal(a, b),
    "positive": _same,
    "power": _by_kind(iu=_integer_power, f="Pow"),
    "rad2deg": lambda x: x * (180 / math.pi),
    "reciprocal": _by_kind(f=lambda x: 1 / x),
    "remainder": partial(apply, "Mod", fmod=0),
    "right_shift": partial(apply, "ai.tensmith:Shift", direction="RIGHT"),
    "sign": _by_kind(iu="Sign", f=lambda x: apply("Sign", x) + 0),  # The sum makes -0 positive.
    "signbit": _sign_bit,
    "square": lambda x: x * x,
    "trunc": _by_kind(biu=_same, f="ai.tensmith:Trunc"),
}
_FORMULAS["radians"], _FORMULAS["degrees"] = _FORMULAS["deg2rad"], _FORMULAS["rad2deg"]
_LOOPS_OF_SCIPY: Final = {"erf", "expit"}


def is_known(ufunc: np.ufunc) -> bool:
    """Any library can make a ufunc, under any name."""
    name = ufunc.__name__
    home = sys.modules.get("scipy.special") if name in _LOOPS_OF_SCIPY else np
    return name in _FORMULAS and getattr(home, name, None) is ufunc


def formula(ufunc: np.ufunc, operands: Sequence[Node]) -> Node:
    """NumPy computes float16 in float32, and rounds once."""
    if operands[0].dtype != np.float16:
        return _FORMULAS[ufunc.__name__](*operands)
    y = _FORMULAS[ufunc.__name__](*(graph.cast(x, FLOAT32) for x in operands))
    return graph.cast(y, operands[0].dtype) if y.dtype == FLOAT32 else y


# ---- Selections ----


def lifted(function: Callable[..., Array], *operands: object) -> Array | Selection:
    """An elementwise function of arrays, some of which the same mask may have selected."""
    chosen = next((x for x in operands if isinstance(x, Selection)), None)
    if chosen is None:
        return function(*operands)
    for x in operands:
        if isinstance(x, Selection):
            fits = x.mask is chosen.mask and x.ndim == chosen.ndim
        else:
            fits = x is None or is_python_number(x) or to_array(x).ndim < chosen.ndim
        if not fits:
            raise Decline("an array that a mask selects meets one whose length may differ")
    y = function(*(x.full if isinstance(x, Selection) else x for x in operands))
    same = (x for x in operands if isinstance(x, Selection) and x.full is y)
    return next(same, None) or Selection(y, chosen.mask)


# ---- Ufuncs ----


def _described(value: object) -> Any:
    """Python's ints and floats are weak: NumPy is told only their type."""
    kind = python_type(value)
    return kind if kind in (int, float) else to_array(value).dtype


def new_like(node: Node, operands: Sequence[object], dtype: DType | None = None) -> Array:
    """The result of an elementwise function, whose layout follows its operands'."""
    arrays = [x for x in operands if isinstance(x, Array) and x.ndim > 1]
    if all(layout.descends(x.shape, x.strides) for x in arrays):
        return result(node, dtype)
    small = [miniature(x) for x in operands if isinstance(x, Array)]
    small.append(np.broadcast_to(0, [min(extent, 2) for extent in node.shape]))
    flags: Any = [["readonly"]] * len(small) + [["writeonly", "allocate"]]
    types = [None] * len(small) + [BOOL]
    made = np.nditer([*small, None], ["zerosize_ok"], flags, types).operands[-1]
    return new_array(node, layout.axis_order(made.shape, made.strides), dtype)


def _simplify_power(base: object, exponent: object) -> tuple[np.ufunc, list[object]]:
    """NumPy has short cuts for these exponents, and its square root differs from pow() at -inf."""
    if isinstance(exponent, Host) and hosts.decide((-1, 0.5, 2).__contains__, exponent):
        exponent = hosts.pin(exponent)
    is_float_array = isinstance(base, Array) and base.ndim > 0 and base.dtype.kind == "f"
    if is_float_array and type(exponent) is float and exponent == 0.5:
        return np.sqrt, [base]
    return np.power, [base, exponent]


def _compute(
    ufunc: np.ufunc, dtype: Any, casting: Any, out: object, mask: object, *operands: object
) -> Array:
    if ufunc is np.power:
        ufunc, simpler = _simplify_power(*operands)
        operands = tuple(simpler)
    if out is not None and not (isinstance(out, Array) and out.kind is Kind.ARRAY):
        raise Decline("out is not an array")
    given = (*map(_described, operands), None if out is None else out.dtype)
    if dtype is None:
        loop = ufunc.resolve_dtypes(given, casting=casting)
    else:
        signature = (*[None] * ufunc.nin, np.dtype(dtype))
        loop = ufunc.resolve_dtypes(given, signature=signature, casting=casting)
    if len(set(loop[:-1])) > 1:
        raise Decline(f"NumPy has a special loop for {loop[0]} and {loop[1]}")
    is_logical = ufunc.__name__.startswith("logical")
    nodes = [to_truth(x) if is_logical else to_node(x, to_dtype(loop[0])) for x in operands]
    y = graph.cast(formula(ufunc, nodes), to_dtype(loop[-1]))
    if out is None:
        if mask is not None:
            raise Decline("where= without out= leaves elements undefined")
        return new_like(y, operands, loop[-1])
    y = convert(y, out.dtype)
    out.write(y if mask is None else where(to_mask(mask), y, out.read()))
    return out


def to_mask(value: object) -> Node:
    if (mask := to_array(value)).dtype != BOOL:
        raise Decline("where= is not of bools")
    return mask.read()


def call(
    ufunc: np.ufunc,
    *operands: object,
    out: object = None,
    where: object = True,
    dtype: Any = None,
    casting: str = "same_kind",
) -> Any:
    if not is_known(ufunc):
        raise Decline("tensmith has no rule for this ufunc")
    if len(operands) == ufunc.nin + 1 and out is None:
        operands, out = operands[:-1], operands[-1]
    if len(operands) != ufunc.nin:
        raise Decline(f"it takes {ufunc.nin} operands")
    if isinstance(out, tuple):
        (out,) = out
    compute = partial(_compute, ufunc, dtype, casting)
    return lifted(compute, out, None if where is True else where, *operands)


# ---- Functions that are not ufuncs ----


@rule(np.where)
def choose(condition: object, x: object, y: object, /) -> Any:
    def select(condition: object, x: object, y: object) -> Array:
        dtype = to_dtype(rehearse(np.where, True, sole(x), sole(y)).dtype)
        node = where(to_truth(condition), to_node(x, dtype), to_node(y, dtype))
        return new_like(node, (condition, x, y), dtype) if node.shape else new_array(node)

    return lifted(select, condition, x, y)


def sole(value: object) -> Any:
    """One number with the value's part in promotion."""
    return value if is_python_number(value) else to_array(value).dtype.type(1)


_ABSENT: Final = object()


@rule(method="clip")
def _clip_method(a: object, min: object = None, max: object = None, out: object = None) -> Any:
    def bound(x: object, low: object, high: object) -> Array:
        limits = [None if limit is None else sole(limit) for limit in (low, high)]
        dtype = to_dtype(rehearse(np.clip, sole(to_array(x)), *limits).dtype)
        node = to_node(x, dtype)
        for ufunc, limit in (np.maximum, low), (np.minimum, high):
            node = node if limit is None else formula(ufunc, [node, to_node(limit, dtype)])
        return deliver(new_like(node, (x, low, high)), out)

    if out is not None and isinstance(a, Selection):
        raise Decline("out= is not used with an array that a mask selects")
    return lifted(bound, a, min, max)


@rule(np.clip)
def _clip(
    a: object, a_min: object = _ABSENT, a_max: object = _ABSENT, *rest: Any, **more: Any
) -> Any:
    if a_min is _ABSENT and a_max is _ABSENT:
        return _clip_method(a, **more)
    return _clip_method(a, a_min, a_max, *rest, **more)


@rule(np.round, np.around, method="round")
def _round(a: object, decimals: object = 0) -> Any:
    def rounded(value: object) -> Array:
        x, places = to_array(value), to_integer(decimals)
        if x.dtype.kind != "f" or abs(places) > 22:
            raise Decline("only floats are rounded, to at most 22 places")
        node, scale = x.read(), 10.0 ** abs(places)
        if places >= 0:
            node = apply("Round", node * scale) / scale
        else:
            node = apply("Round", node / scale) * scale
        if places and not layout.descends(x.shape, x.strides):
            raise Decline("the result's layout is not known")
        return new_like(node, [x])

    return lifted(rounded, a)


@rule(np.nan_to_num)
def _nan_to_num(
    x: object, *, nan: object = 0.0, posinf: object = None, neginf: object = None
) -> Array:
    array = to_array(x)
    node = original = array.read()
    if array.dtype.kind == "f":
        most = float(np.finfo(array.dtype).max)
        node = where(_is_nan(original), to_node(nan, array.dtype), node)
        for special, given, usual in (math.inf, posinf, most), (-math.inf, neginf, -most):
            fill = to_node(usual if given is None else given, array.dtype)
            node = where(equal(original, special), fill, node)
    return result_like(node, rehearse(np.nan_to_num, array))


@rule(np.isclose)
def is_close(a: object, b: object, rtol: object = 1e-5, atol: object = 1e-8) -> Any:
    if not is_python_number(b) and to_array(b).dtype.kind != "f":
        raise Decline("only floats are compared for closeness")
    if is_python_number(b):
        size: object = abs(float(hosts.pin(b)))
        allowed = hosts.pin(atol) + hosts.pin(rtol) * size
        b = float(hosts.pin(b))
    else:
        allowed = call(np.add, atol, call(np.multiply, rtol, call(np.absolute, b)))
    near = call(np.less_equal, call(np.absolute, call(np.subtract, a, b)), allowed)
    return call(
        np.bitwise_or, call(np.bitwise_and, near, call(np.isfinite, b)), call(np.equal, a, b)
    )
