"""Records operations on Tensors as the nodes of a model."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import Token
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tensmith import _core
from tensmith._convert import DType, is_float, to_array
from tensmith.builder import Builder, Shape
from tensmith.errors import ArgumentError, Error, UnsupportedError
from tensmith.session import operators
from tensmith.tensor.autograd import grad_mode
from tensmith.tensor.operation import Attribute, Operand, is_tensor
from tensmith.tensor.tensor import Tensor

OPSET = 21  # Operations write their nodes as this opset has them.

# The first opset in which these are as in OPSET, where that is not 13 or the operator's own first.
_SETTLED_IN = {
    **{f"Reduce{name}": 18 for name in "L1 L2 LogSum LogSumExp Max Mean Min Prod".split()},  # noqa: SIM905
    "Reshape": 14,
    "BatchNormalization": 14,
    "Shape": 15,
    "LayerNormalization": 17,
    "ScatterElements": 18,
    "ScatterND": 18,
    "Pad": 19,
    "Resize": 19,
    "AveragePool": 19,
    "ReduceSumSquare": 18,
    "Split": 18,
    "GroupNormalization": 21,
}
_RANDOM = frozenset(
    {"Bernoulli", "Dropout", "Multinomial", "ai.tensmith:Normal", "ai.tensmith:Uniform"}
    | {f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")}
)

_first_opsets = functools.cache(operators)
_by_builder: weakref.WeakValueDictionary[int, Recording] = weakref.WeakValueDictionary()


def is_inferring() -> bool:
    """Whether the active recording, if there is one, overrides the Layers' training mode."""
    recording = _core.active_recording.get()
    return recording is not None and recording.infers


def has_tensor(builder: Builder, name: str) -> bool:
    try:
        builder.info(name)
    except Error:
        return False
    return True


class Recorded:
    """The value of a recorded Tensor. `number` is that of one made from a Python number."""

    def __init__(
        self,
        recording: Recording,
        name: str | None,
        is_number: bool = False,
        number: float | None = None,
    ) -> None:
        self.recording, self._name = recording, name
        self.is_number, self.number = is_number, number
        self.extents: dict[int, str] = {}  # By axis, the run-time ones that have been asked for.
        self.known_dtype: DType | None
        self.known_shape: tuple[int | None, ...] | None
        if name is None:
            self.known_dtype, self.known_shape = np.asarray(number).dtype, ()
            return
        _, self.known_dtype, shape = recording.builder.info(name)
        extents = (x if isinstance(x, int) else None for x in shape or ())
        self.known_shape = None if shape is None else tuple(extents)

    @property
    def name(self) -> str:
        """Most numbers are converted before any node reads them, and never need one."""
        if self._name is None:
            self._name = self.recording.constant(self.number)
        return self._name

    @property
    def dtype(self) -> DType:
        if self.known_dtype is None:
            raise UnsupportedError(f'the type of "{self.name}" is not known until it runs')
        return self.known_dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        if self.known_shape is None:
            raise UnsupportedError(f'the rank of "{self.name}" is not known until it runs')
        return self.known_shape

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Recording:
    """Turns operations on Tensors into nodes of `builder`.

    >>> layer = nn.Linear(4, 2)
    >>> with Recording() as recording:
    ...     y = layer(recording.input("float32", ["batch", 4], "x"))
    >>> recording.builder.output(recording.name_of(y))
    >>> list(recording.captured)
    ['linear_0.weight', 'linear_0.bias']

    An operation on a recorded Tensor is always recorded. Inside `with`, all others are too, so that
    what follows from weights alone, or from a random draw, is still part of the model.

    Attributes:
        captured: Each Tensor with elements that has been used, by its name in the model. The names
            depend only on the order of use, unless the Tensor was given one.
        updates: For each of those that was written to, the name of its new value. The Tensor itself
            is left as it was.
        is_random: Whether any node draws random numbers.
        infers: Whether dropout and batch norm act as in inference, whatever they are told.
    """

    infers = False

    def __init__(self, builder: Builder | None = None) -> None:
        self.builder = Builder() if builder is None else builder
        self.captured: dict[str, Tensor] = {}
        self.updates: dict[str, str] = {}
        self.is_random = False
        self._stand_ins: dict[int, tuple[str, Tensor]] = {}  # By the id of a captured Tensor.
        self._labels: Counter[str] = Counter()
        self._tokens: list[Token[Recording | None]] = []
        _by_builder[id(self.builder)] = self

    @staticmethod
    def of(builder: Builder) -> Recording:
        """The recording that `builder` has, or else a new one."""
        return _by_builder.get(id(builder)) or Recording(builder)

    def __enter__(self) -> Self:
        self._tokens.append(_core.active_recording.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        _core.active_recording.reset(self._tokens.pop())

    # ---- Tensors and their names ----

    def tensor(self, name: str, stop_gradient: bool = False) -> Tensor:
        """The builder's tensor `name`."""
        value = Recorded(self, name)
        tensor = Tensor._wrap(value)
        may_be_float = value.known_dtype is None or is_float(value.known_dtype)
        tensor._requires_grad = may_be_float and not stop_gradient
        return tensor

    def input(
        self,
        dtype: DTypeLike,
        shape: Shape,
        name: str | None = None,
        stop_gradient: bool = True,
    ) -> Tensor:
        """A new input of the model."""
        return self.tensor(self.builder.input(name, dtype, shape), stop_gradient)

    def number(self, name: str) -> Tensor:
        """The bool, int64 or float64 scalar `name`, which promotes as a Python number does."""
        return Tensor._wrap(Recorded(self, name, is_number=True))

    def name_of(self, tensor: Operand) -> str:
        """The name of its present value. A Tensor with elements is captured."""
        return self._value_of(self.lift(tensor)).name

    def lift(self, value: Any) -> Tensor:
        """A Tensor, an array or a number, as a Tensor of this recording."""
        if isinstance(value, int | float):
            return Tensor._wrap(Recorded(self, None, is_number=True, number=value))
        if not is_tensor(value):
            return self.tensor(self.constant(value), stop_gradient=True)
        if isinstance(value._value, Recorded):
            if value._value.recording is not self:
                raise ArgumentError("the tensors are recorded by different builders")
            return value
        if id(value) not in self._stand_ins:
            name = self.capture(value)
            self.captured[name] = value
            self._stand_ins[id(value)] = name, self.tensor(name, value.stop_gradient)
        return self._stand_ins[id(value)][1]

    def constant(self, value: Any) -> str:
        """Add an array. Floats go in a node, since an initializer might be taken for a weight."""
        array = to_array(value, None, "a constant")
        if is_float(array.dtype):
            return self.builder.node("Constant", value=array)
        return self.builder.initializer(array)

    def capture(self, tensor: Tensor) -> str:
        """Add a Tensor with elements to the model, as an initializer, and give its name."""
        owner, dot, role = tensor._role.partition(".")
        numbered = (f"{owner}_{i}{dot}{role}" for i in itertools.count())
        names = itertools.chain([tensor._given_name] if tensor._given_name else [], numbered)
        return self.builder.initializer(tensor._value, next(filter(self._is_free, names)))

    def assign(self, tensor: Tensor, value: Tensor) -> None:
        """From here on, `tensor`, which has elements, stands for `value`."""
        self.lift(tensor)
        name, _ = self._stand_ins[id(tensor)]
        self.updates[name] = self.name_of(value)
        self._stand_ins[id(tensor)] = name, self.tensor(self.updates[name], value.stop_gradient)

    def has_updated(self, tensor: Tensor) -> bool:
        return id(tensor) in self._stand_ins and self._stand_ins[id(tensor)][0] in self.updates

    def _is_free(self, name: str) -> bool:
        return name not in self.captured and not has_tensor(self.builder, name)

    @staticmethod
    def _value_of(tensor: Tensor) -> Recorded:
        assert isinstance(tensor._value, Recorded)
        return tensor._value

    # ---- Nodes ----

    def node(
        self,
        operator: str,
        count: int,
        inputs: Sequence[Operand | None],
        attributes: Mapping[str, Attribute],
    ) -> list[Tensor]:
        """Add a node with `count` outputs. tensor.apply() is the usual way here."""
        tensors = [None if x is None else self.lift(x) for x in inputs]
        names = [None if x is None else self._value_of(x).name for x in tensors]
        outputs = self._add(operator, count, names, attributes)
        self.is_random |= operator in _RANDOM
        wants_gradient = any(x is not None and x._requires_grad for x in tensors)
        results = [self.tensor(name, stop_gradient=not wants_gradient) for name in outputs]
        return results if grad_mode.get() else [self.detach(result) for result in results]

    def detach(self, tensor: Tensor) -> Tensor:
        """The same value, through which no gradient flows."""
        tensor = self.lift(tensor)
        if not tensor._requires_grad:
            return Tensor._wrap(tensor._value)
        name = self.builder.node("StopGradient", self.name_of(tensor), domain="ai.tensmith")
        return self.tensor(name, stop_gradient=True)

    def _add(
        self, operator: str, count: int, inputs: list[str | None], attributes: Mapping[str, Any]
    ) -> Sequence[str]:
        domain, _, name = operator.rpartition(":")
        needed = max(_first_opsets().get(name, 0), _SETTLED_IN.get(name, 13))
        if not domain and self.builder.opset < needed:
            self.builder.opset = max(needed, OPSET)
        if label := attributes.get("name"):  # Errors quote it, and no two nodes may share one.
            self._labels[label] += 1
            number = self._labels[label]
            attributes = {**attributes, "name": label if number == 1 else f"{label} {number}"}
        return self.builder.node(name, *inputs, outputs=count, domain=domain, **attributes)
