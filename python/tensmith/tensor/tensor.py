"""The class Tensor: its state, its elements, its place on the tape, and writing to it."""

from __future__ import annotations

import copy
import itertools
import math
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith import _core
from tensmith._convert import DType, is_bfloat16, is_float, to_array
from tensmith.errors import GradientError, OperandError, UnsupportedError
from tensmith.tensor import autograd, creation, indexing, shapes
from tensmith.tensor.methods import Methods
from tensmith.tensor.operation import Operand, apply, is_tensor, require
from tensmith.tensor.types import FLOAT64, as_dtype, default_dtype

if TYPE_CHECKING:
    from tensmith.builder import Builder
    from tensmith.recording import Recording

_serials = itertools.count()


class _Origin(NamedTuple):
    """Where a Tensor was cut from, by a subscript for which NumPy would give a view."""

    base: Tensor
    shape: tuple[int | None, ...]  # The base's. Reshaping that in place cuts the tie.
    pattern: list[Any]
    operands: list[Any]


class Tensor(Methods):
    """An array that either holds its elements and computes at once, or stands for a tensor of a
    Recording and adds nodes to it. It has NumPy's operators and subscripts, and Paddle's promotion.

    >>> x = Tensor([1.0, 2.0], stop_gradient=False)
    >>> (x * x).sum().backward()
    >>> x.grad
    Tensor([2., 4.], dtype=float32)

    Args:
        data: Numbers, an array or a DLPack tensor, which is copied; a Tensor; or lists of these.
        dtype: By default that of `data`. Python's floats are float32, and its integers int64.
        stop_gradient: False makes it a leaf of the tape, for which backward() fills `grad`.
    """

    __array_ufunc__ = None  # So that `array + tensor` comes here too.
    __hash__ = object.__hash__

    # Most Tensors never set these, and so never have a dict.
    _edge: autograd.Edge | None = None  # None for a leaf.
    _grad: Tensor | None = None
    _hooks: dict[autograd.Handle, autograd.Hook] | None = None  # Of a leaf.
    _origin: _Origin | None = None
    _given_name: str | None = None
    _role = "generated_tensor"  # Or "owner.part". Names are made from it.
    persistable = False
    place = "cpu"

    def __init__(
        self, data: Operand, dtype: DTypeLike | None = None, stop_gradient: bool = True
    ) -> None:
        if isinstance(data, list | tuple) and _holds_tensors(data):
            data = shapes.stack([Tensor(x) if isinstance(x, list | tuple) else x for x in data])
        if is_tensor(data):
            keeps_type = dtype is None or as_dtype(dtype) == data.dtype
            self._value = (data if keeps_type else data.astype(as_dtype(dtype))).detach()._value
        else:
            array = to_array(data, None, "data")
            if dtype is None:
                dtype = default_dtype[0] if _is_python_float(data, array) else array.dtype
            as_dtype(array.dtype)
            self._value = np.array(array, as_dtype(dtype))
        if not stop_gradient:
            self.stop_gradient = False

    @classmethod
    def _wrap(cls, value: Any) -> Self:
        """Takes over a dense array, or what a Recording has made."""
        tensor = _core.Tensor.__new__(cls)
        tensor._value = value
        return tensor

    def _alias(self) -> Tensor:
        """For a body that gives back its argument: another object, with the same gradient."""
        tensor = Tensor._wrap(self._value)
        tensor._requires_grad = self._requires_grad
        return tensor if autograd.grad_mode.get() else tensor.detach()

    # ---- Recording ----

    @staticmethod
    def of(builder: Builder, name: str) -> Tensor:
        """The builder's tensor `name`. Operations on it add nodes to the builder."""
        from tensmith.recording import Recording

        return Recording.of(builder).tensor(name)

    def name_in(self, builder: Builder) -> str:
        """Its name in the builder. If it holds elements, they are added as an initializer."""
        from tensmith.recording import Recording

        return Recording.of(builder).name_of(self)

    @property
    def is_recorded(self) -> bool:
        return not isinstance(self._value, np.ndarray)

    @property
    def _recording(self) -> Recording | None:
        """The one that an operation on it would go to."""
        return self._value.recording if self.is_recorded else _core.active_recording.get()

    @property
    def _is_number(self) -> bool:
        return getattr(self._value, "is_number", False)

    @property
    def _number(self) -> float | None:
        return getattr(self._value, "number", None)

    # ---- Type and shape ----

    @property
    def dtype(self) -> DType:
        return self._value.dtype  # type: ignore[no-any-return]

    @property
    def static_shape(self) -> tuple[int | None, ...]:
        """None stands for an extent that is chosen when a recorded model runs."""
        return self._value.shape  # type: ignore[no-any-return]

    @property
    def shape(self) -> list[Any]:
        """An extent that is chosen at run time is a recorded number, which can be computed with."""
        shape = self._value.shape
        if None not in shape:
            return list(shape)
        return [self._extent(axis) if n is None else n for axis, n in enumerate(shape)]

    def _extent(self, axis: int) -> Tensor:
        recording, extents = self._value.recording, self._value.extents
        if axis not in extents:
            extent = apply("Gather", apply("Shape", self), axis)
            extents[axis] = recording.name_of(extent)
        return recording.number(extents[axis])  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self._value.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Tensor:  # noqa: N802
        return self.transpose(list(reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:  # noqa: N802
        return shapes.swapaxes(self, -1, -2)

    @property
    def name(self) -> str:
        if self._given_name is not None:
            return self._given_name
        owner, dot, part = self._role.partition(".")
        return f"{owner}_{vars(self).setdefault('_serial', next(_serials))}{dot}{part}"

    @name.setter
    def name(self, name: str) -> None:
        self._given_name = name

    def __len__(self) -> int:
        if not self.ndim:
            raise OperandError("a Tensor with no axes has no length")
        if (length := self._value.shape[0]) is None:
            raise UnsupportedError("the length is not known until the model runs; use shape[0]")
        return int(length)

    # ---- Elements ----

    def _elements(self) -> NDArray[Any]:
        if not isinstance(self._value, np.ndarray):
            raise UnsupportedError(f'"{self._value.name}" is recorded, so it has no elements yet')
        recording = _core.active_recording.get()
        if recording is not None and recording.has_updated(self):
            raise UnsupportedError("a write to the Tensor is recorded, so it has no elements yet")
        return self._value

    def numpy(self) -> NDArray[Any]:
        """A copy of the elements."""
        return self._elements().copy()

    def item(self, *position: int) -> Any:
        """The only element, or that at a position, as a Python number."""
        array = self._elements()
        require(position or array.size == 1, f"a Tensor of shape {self.shape} is not one number")
        return array.item(position[0] if len(position) == 1 else position)

    def tolist(self) -> Any:
        return self._elements().tolist()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        view = self._elements().view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        array = self._elements()
        if not is_bfloat16(array.dtype):
            return array.__dlpack__(**options)
        capsule = array.view(np.uint16).__dlpack__(**options)
        _core.label_bfloat16(capsule)
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._elements().__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if is_float(self.dtype) or self._elements().size != 1:
            raise OperandError(f"{self.dtype}{self.shape} is not one integer")
        return int(self.item())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __repr__(self) -> str:
        if self.is_recorded:
            return f"Tensor({self._value.recording.builder.info(self._value.name)})"
        elements = np.array2string(self._value, separator=", ", prefix="Tensor(")
        suffix = ", stop_gradient=False" if self._requires_grad else ""
        return f"Tensor({elements}, dtype={self.dtype.name}{suffix})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies are leaves, with no gradient and no hooks."""
        transient = "_edge", "_grad", "_hooks", "_origin", "_serial"
        state = {key: value for key, value in vars(self).items() if key not in transient}
        return _restore, (type(self), self._elements(), self._requires_grad), state or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        _, arguments, state = self.__reduce__()
        tensor: Self = _restore(*arguments)
        memo[id(self)] = tensor
        vars(tensor).update(copy.deepcopy(state or {}, memo))
        return tensor

    # ---- Gradients ----

    @property
    def stop_gradient(self) -> bool:
        """If True, no gradient reaches it or passes through it from now on."""
        return not self._requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stops: bool) -> None:
        if bool(stops) != self._requires_grad or not is_float(self.dtype):
            return
        if self.is_recorded:
            if not stops:
                raise UnsupportedError("a recorded Tensor cannot become a leaf of the tape")
            self._value = self.detach()._value
        self._requires_grad, self._edge = not stops, None
        if not stops:
            self._origin = None  # An optimizer may now replace its elements.

    @property
    def is_leaf(self) -> bool:
        return self._edge is None

    @property
    def grad(self) -> Tensor | None:
        """The sum of what backward() has found since it was last cleared."""
        return self._grad

    @grad.setter
    def grad(self, gradient: Operand | None) -> None:
        self._grad = None if gradient is None else self._like_self(gradient)

    def _accumulate(self, gradient: Tensor) -> None:
        total = gradient if self._grad is None else self._grad + gradient
        self._grad = Tensor._wrap(total._value)

    def backward(self, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add its gradient to the `grad` of each leaf behind it. See autograd.backward()."""
        autograd.backward(self, grad_tensor, retain_graph)

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        """Make `grad` zeros, or None. One that is None stays so."""
        self._elements()
        if self._grad is not None:
            self._grad = Tensor._wrap(np.zeros_like(self._grad._value)) if set_to_zero else None

    clear_grad = clear_gradient

    def register_hook(self, hook: autograd.Hook) -> autograd.Handle:
        """Call `hook` with its gradient in each backward pass. What that gives, unless None, takes
        the gradient's place."""
        self._elements()
        if not self._requires_grad:
            raise GradientError("a Tensor that stops gradients cannot have a hook")
        if self._edge is None:
            self._hooks = self._hooks or {}
            return autograd.Handle(self._hooks, hook)
        node, index = self._edge
        node.hooks = node.hooks or {}
        return autograd.Handle(node.hooks.setdefault(index, {}), hook)

    def retain_grads(self) -> None:
        """Have backward() fill `grad`, although this is no leaf."""
        own = weakref.ref(self)  # The tape must not keep it alive.

        def keep(gradient: Tensor) -> None:
            if (tensor := own()) is not None:
                tensor._accumulate(gradient)

        if self._edge is not None and not vars(self).get("_retains"):
            self.register_hook(keep)
            vars(self)["_retains"] = True

    def detach(self) -> Tensor:
        """The same elements, off the tape."""
        recording = self._recording
        return Tensor._wrap(self._value) if recording is None else recording.detach(self)

    # ---- Subscripts ----

    def __getitem__(self, index: Any) -> Tensor:
        pattern, operands = indexing.parse(self, index)
        part = indexing.select(self, pattern, *operands)
        if indexing.is_basic(operands):
            part._origin = _Origin(self, self._value.shape, pattern, operands)
        return part

    def __setitem__(self, index: Any, value: Operand) -> None:
        self._replace(*indexing.parse(self, index), value)

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Operand) -> bool:
        return bool((self == value).any())

    # ---- Writing ----

    def _prepare_write(self) -> None:
        """Check that it and its bases may be written to, and catch up with writes to those."""
        is_leaf = self._edge is None and not self.is_recorded
        if self._requires_grad and is_leaf and autograd.grad_mode.get():
            raise GradientError(
                "a leaf that wants a gradient cannot be written to; use no_grad() or set_value()"
            )
        if origin := self._live_origin():
            origin.base._prepare_write()
            self._adopt(indexing.select(origin.base, origin.pattern, *origin.operands))

    def _live_origin(self) -> _Origin | None:
        origin = self._origin
        return origin if origin and origin.shape == origin.base.static_shape else None

    def _replace(self, pattern: list[Any], operands: list[Any], value: Any) -> None:
        self._prepare_write()
        if isinstance(value, list | tuple):
            value = value if _holds_tensors(value) else np.array(value, self.dtype)
        self._become(indexing.replace(self, pattern, value, *operands))

    def _adopt(self, result: Tensor) -> None:
        """Take the value of a new Tensor and, unless under no_grad(), its place on the tape."""
        if result.is_recorded and not self.is_recorded:
            result._value.recording.assign(self, result)
            return
        self._value = result._value
        if autograd.grad_mode.get() and (result._requires_grad or self._requires_grad):
            self._requires_grad, self._edge = result._requires_grad, result._edge

    def _become(self, result: Tensor) -> Self:
        """As _adopt(), and write on through to the Tensor that it was cut from."""
        self._adopt(result)
        if origin := self._live_origin():
            origin.base._replace(origin.pattern, origin.operands, self)
        return self

    def _like_self(self, value: Operand) -> Tensor:
        tensor = Tensor(value, self.dtype)
        found, own = list(tensor.static_shape), list(self.static_shape)
        require(found == own, f"the value has shape {found}, but the Tensor has {own}")
        return tensor

    def set_value(self, value: Operand) -> None:
        """Replace the elements by those of `value`, which has the same shape, behind the tape."""
        with autograd.GradMode(False):
            tensor, recording = self._like_self(value), self._recording
            self._become(tensor if recording is None else recording.detach(tensor))

    def copy_(self, value: Operand, blocking: bool = True) -> Self:
        self.set_value(value)
        return self

    @property
    def data(self) -> Tensor:
        """As detach(), but writing to it writes to this Tensor too."""
        alias = _Data._wrap(self.detach()._value)
        alias._owner = self
        return alias

    @data.setter
    def data(self, value: Operand) -> None:
        self.set_value(value)

    def _overwrite(self, value: Tensor) -> Self:
        """A leaf stays one. Any other Tensor stops depending on what it was computed from."""
        if self.is_leaf and not self.is_recorded:
            return self.copy_(value)
        self._prepare_write()
        return self._become(value)

    def fill_(self, value: Operand) -> Self:
        return self._overwrite(creation.full_like(self.detach(), value))

    def zero_(self) -> Self:
        return self.fill_(0)

    def uniform_(self, min: float = -1.0, max: float = 1.0) -> Self:
        from tensmith import random

        return self._overwrite(random.uniform(self.shape, min, max, self.dtype))

    def normal_(self, mean: float = 0.0, std: float = 1.0) -> Self:
        from tensmith import random

        return self._overwrite(random.normal(self.shape, mean, std, self.dtype))


class _Data(Tensor):
    _owner: Tensor

    def _become(self, result: Tensor) -> Self:
        self._owner.set_value(result)
        return super()._become(result)


def from_dlpack(x: Any) -> Tensor:
    """A Tensor that shares the memory of a DLPack tensor on the CPU, if that is dense."""
    array = to_array(x._elements() if is_tensor(x) else x, None, "x")
    as_dtype(array.dtype)
    return Tensor._wrap(array.view())


def _restore(kind: type[Tensor], array: NDArray[Any], requires_grad: bool) -> Any:
    tensor = kind._wrap(np.array(array, as_dtype(array.dtype), order="C"))
    tensor._requires_grad = requires_grad
    return tensor


def _holds_tensors(items: Any) -> bool:
    kinds = set(map(type, items))
    if any(issubclass(kind, _core.Tensor) for kind in kinds):
        return True
    return bool(kinds & {list, tuple}) and any(
        _holds_tensors(item) for item in items if isinstance(item, list | tuple)
    )


def _is_python_float(data: object, array: NDArray[Any]) -> bool:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return array.dtype == FLOAT64 and not hasattr(data, "dtype")
