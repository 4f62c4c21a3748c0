"""Tensor: an array that either holds its elements, or stands for a tensor of a Builder's model.

Every operation goes through apply(), so both kinds get their types, shapes and errors from the same
lowering rules. The C library never promotes; the rules for that, which are Paddle's, are here.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith._convert import DType, is_float, to_array
from tensmith.builder import Builder
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.session import Session, TensorLike

Operand: TypeAlias = "Tensor | TensorLike"
Attribute: TypeAlias = float | str | Sequence[int]
Attributes: TypeAlias = tuple[tuple[str, Attribute], ...]

DEFAULT_FLOAT = np.dtype(np.float32)

# By name, as tsm_dtype numbers them.
_TYPE_NUMBERS = {
    "bool": 9,
    "float16": 10,
    "bfloat16": 16,
    "float32": 1,
    "float64": 11,
    "int8": 3,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "uint8": 2,
    "uint16": 4,
    "uint32": 12,
    "uint64": 13,
}


def as_dtype(dtype: DTypeLike) -> DType:
    """`dtype` as NumPy has it. Raises ArgumentError unless tensmith computes with it."""
    try:
        found = np.dtype(dtype)
    except TypeError:
        found = None
    if dtype is None or found is None or found.name not in _TYPE_NUMBERS:
        raise ArgumentError(f"the type is {dtype!r}; it must be one of {', '.join(_TYPE_NUMBERS)}")
    return found.newbyteorder("=") if not found.isnative else found


def type_number(dtype: DTypeLike) -> int:
    """ONNX's number for a type, as attributes give it."""
    return _TYPE_NUMBERS[as_dtype(dtype).name]


class _Recorded(NamedTuple):
    builder: Builder
    name: str


def _binary(
    compute: "str | Callable[[Tensor, Tensor], Tensor]", *, swapped: bool = False
) -> "Callable[[Tensor, Operand], Tensor]":
    function = functools.partial(apply, compute) if isinstance(compute, str) else compute

    def method(self: "Tensor", other: Operand) -> "Tensor":
        if not isinstance(other, Tensor | np.ndarray | np.generic | int | float | list | tuple):
            return NotImplemented  # type: ignore[no-any-return]
        a, b = _promote(self, other)
        return function(b, a) if swapped else function(a, b)

    return method


def _both_ways(
    compute: "str | Callable[[Tensor, Tensor], Tensor]",
) -> "tuple[Callable[[Tensor, Operand], Tensor], Callable[[Tensor, Operand], Tensor]]":
    return _binary(compute), _binary(compute, swapped=True)


def _divide(a: "Tensor", b: "Tensor") -> "Tensor":
    dtype = a.dtype if is_float(a.dtype) else DEFAULT_FLOAT
    return apply("Div", a.astype(dtype), b.astype(dtype))


def _on_bits(operator: str) -> Callable[..., "Tensor"]:
    return lambda *xs: apply(operator if xs[0].dtype == bool else f"Bitwise{operator}", *xs)


def apply(operator: str, /, *inputs: Operand, **attributes: Attribute) -> "Tensor":
    """The result of one of ONNX's operators, or of one named as "domain:Name".

    If an input is recorded, so is the result, and the other inputs become initializers. Otherwise
    it is computed now. Nothing is promoted, and an input that is no Tensor has NumPy's type for it.
    """
    return apply_several(operator, 1, *inputs, **attributes)[0]


def apply_several(
    operator: str, count: int, /, *inputs: Operand, **attributes: Attribute
) -> list["Tensor"]:
    """As apply(), for an operator with `count` outputs."""
    values = [x._value if isinstance(x, Tensor) else to_array(x, None, operator) for x in inputs]
    frozen = tuple((key, tuple(x) if isinstance(x, list) else x) for key, x in attributes.items())
    builder = next((value.builder for value in values if isinstance(value, _Recorded)), None)
    if builder is not None:
        names = [Tensor._wrap(value).name_in(builder) for value in values]
        names = _add_node(builder, operator, count, names, frozen)
        return [Tensor.of(builder, name) for name in names]
    arrays = [value for value in values if isinstance(value, np.ndarray)]
    session = session_for(operator, count, tuple(array.dtype for array in arrays), frozen)
    return run(session, arrays)


def run(session: Session, inputs: Sequence[NDArray[Any]]) -> list["Tensor"]:
    """Run one of session_for()'s sessions."""
    results = session.run({f"input {i}": array for i, array in enumerate(inputs)})
    return [Tensor._wrap(result) for result in results.values()]


def _add_node(
    builder: Builder, operator: str, count: int, inputs: list[str], attributes: Attributes
) -> list[str]:
    domain, _, name = operator.rpartition(":")
    options: dict[str, Any] = dict(attributes)
    return list(builder.node(name, *inputs, outputs=count, domain=domain, **options))


@functools.lru_cache(maxsize=1024)
def session_for(
    operator: str, count: int, dtypes: tuple[DType, ...], attributes: Attributes
) -> Session:
    """A session of one node. It takes inputs of any shapes, and keeps plans for recent ones."""
    builder = Builder()
    inputs = [builder.input(f"input {i}", dtype) for i, dtype in enumerate(dtypes)]
    for name in _add_node(builder, operator, count, inputs, attributes):
        builder.output(name)
    return Session(builder.finish(), compile="never")  # One node has too little to fuse.


class Tensor:
    """An array with NumPy's operators and Paddle's promotion.

    >>> (Tensor([1, 2]) / 2 + 1).numpy()
    array([1.5, 2. ], dtype=float32)

    Args:
        data: Numbers, an array or a DLPack tensor, which is copied.
        dtype: By default that of `data`. Python's floats are float32, and its integers int64.
    """

    __slots__ = ("_value",)
    __array_ufunc__ = None  # So that `array + tensor` comes here too.

    _value: NDArray[Any] | _Recorded

    def __init__(self, data: Operand, dtype: DTypeLike | None = None) -> None:
        if isinstance(data, Tensor):
            self._value = data.astype(data.dtype if dtype is None else dtype)._value
            return
        array = to_array(data, None, "data")
        if dtype is None:
            dtype = DEFAULT_FLOAT if _is_python_float(data, array) else array.dtype
        self._value = np.array(array, as_dtype(dtype))

    @classmethod
    def _wrap(cls, value: NDArray[Any] | _Recorded) -> Self:
        tensor = cls.__new__(cls)
        tensor._value = value
        return tensor

    @classmethod
    def of(cls, builder: Builder, name: str) -> Self:
        """The builder's tensor `name`. Operations on it add nodes to the builder."""
        return cls._wrap(_Recorded(builder, name))

    def name_in(self, builder: Builder) -> str:
        """Its name in the builder. If it holds elements, they are added as an initializer."""
        if not isinstance(self._value, _Recorded):
            return builder.initializer(self._value)
        if self._value.builder is not builder:
            raise ArgumentError("the tensors are recorded by different builders")
        return self._value.name

    @property
    def is_recorded(self) -> bool:
        return isinstance(self._value, _Recorded)

    @property
    def dtype(self) -> DType:
        if not isinstance(self._value, _Recorded):
            return self._value.dtype
        if (dtype := self._value.builder.info(self._value.name).dtype) is None:
            raise UnsupportedError(f'the type of "{self._value.name}" is not known until it runs')
        return dtype

    @property
    def shape(self) -> list[int]:
        """An extent that is chosen at run time is -1."""
        if not isinstance(self._value, _Recorded):
            return list(self._value.shape)
        if (shape := self._value.builder.info(self._value.name).shape) is None:
            raise UnsupportedError(f'the rank of "{self._value.name}" is not known until it runs')
        return [extent if isinstance(extent, int) else -1 for extent in shape]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return self if as_dtype(dtype) == self.dtype else apply("Cast", self, to=type_number(dtype))

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        """One extent may be -1, to be inferred. A 0 copies the extent at the same position."""
        return apply("Reshape", self, np.array(shape, np.int64))

    def transpose(self, perm: Sequence[int]) -> "Tensor":
        """Axis i of the result is axis perm[i]."""
        rank = self.ndim
        return apply("Transpose", self, perm=[axis + rank if axis < 0 else axis for axis in perm])

    # ---- Elements ----

    def _elements(self) -> NDArray[Any]:
        if isinstance(self._value, _Recorded):
            raise UnsupportedError(f'"{self._value.name}" is recorded, so it has no elements yet')
        return self._value

    def numpy(self) -> NDArray[Any]:
        """A copy of the elements."""
        return self._elements().copy()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self._elements().item()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        view = self._elements().view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._elements().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._elements().__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self._elements())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __repr__(self) -> str:
        if isinstance(self._value, _Recorded):
            return f"Tensor({self._value.builder.info(self._value.name)})"
        elements = np.array2string(self._value, separator=", ", prefix="Tensor(")
        return f"Tensor({elements}, dtype={self.dtype.name})"

    # ---- Operators ----

    __add__, __radd__ = _both_ways("Add")
    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")
    __truediv__, __rtruediv__ = _both_ways(_divide)
    __floordiv__, __rfloordiv__ = _both_ways("ai.tensmith:FloorDiv")
    __mod__, __rmod__ = _both_ways("Mod")
    __pow__, __rpow__ = _both_ways("Pow")
    __matmul__, __rmatmul__ = _both_ways("MatMul")
    __and__, __rand__ = _both_ways(_on_bits("And"))
    __or__, __ror__ = _both_ways(_on_bits("Or"))
    __xor__, __rxor__ = _both_ways(_on_bits("Xor"))
    __lt__, __gt__ = _both_ways("Less")
    __le__, __ge__ = _both_ways("LessOrEqual")
    __eq__ = _binary("Equal")  # type: ignore[assignment]
    __ne__ = _binary(lambda a, b: ~apply("Equal", a, b))  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> "Tensor":
        return apply("Neg", self)

    def __abs__(self) -> "Tensor":
        return apply("Abs", self)

    def __invert__(self) -> "Tensor":
        return _on_bits("Not")(self)


def _is_python_float(data: object, array: NDArray[Any]) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return array.dtype == np.float64 and not hasattr(data, "dtype")


# ---- Promotion ----


def _kind(dtype: DType) -> int:
    """Bools, integers and floats, in that order."""
    return 2 if is_float(dtype) else int(dtype.kind != "b")


def _promote(tensor: Tensor, other: Operand) -> tuple[Tensor, Tensor]:
    if isinstance(other, np.generic):
        other = other.item()
    if isinstance(other, int | float):
        own = DEFAULT_FLOAT if isinstance(other, float) else np.dtype(type(other))
        dtype = max(tensor.dtype, own, key=_kind)
        return tensor.astype(dtype), Tensor._wrap(np.array(other, dtype))
    other = Tensor(other)
    dtype = _common_dtype(tensor, other)
    return tensor.astype(dtype), other.astype(dtype)


def _common_dtype(a: Tensor, b: Tensor) -> DType:
    """A tensor without axes yields to one of its own kind, and only floats mix otherwise."""
    if a.dtype == b.dtype:
        return a.dtype
    with_axes = [x for x in (a, b) if x.ndim]
    if _kind(a.dtype) != _kind(b.dtype):
        if len(with_axes) < 2:
            return max(a.dtype, b.dtype, key=_kind)
    elif len(with_axes) == 1:
        return with_axes[0].dtype
    elif is_float(a.dtype):
        return np.dtype(f"f{max(a.dtype.itemsize, b.dtype.itemsize, 4)}")
    elif not with_axes and (wider := np.promote_types(a.dtype, b.dtype)).kind != "f":
        return wider
    raise ArgumentError(f"{a.dtype} and {b.dtype} do not mix; convert one with astype()")
