"""paddle.framework: types, places, parameters, and saving."""

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensmith._convert import is_bfloat16
from tensmith._files import replacing
from tensmith.errors import ArgumentError, UnsupportedError
from tensmith.nn import Layer, Parameter
from tensmith.tensor import Tensor


class CPUPlace:
    def __eq__(self, other: object) -> bool:
        return isinstance(other, CPUPlace) or (isinstance(other, str) and other == Tensor.place)

    def __hash__(self) -> int:
        return hash(Tensor.place)

    def __repr__(self) -> str:
        return "Place(cpu)"


def set_device(device: object) -> CPUPlace:
    if device != CPUPlace():
        raise UnsupportedError(f'Tensors are on "cpu", and cannot be on "{device}"')
    return CPUPlace()


def get_device() -> str:
    return Tensor.place


def is_compiled_with_cuda() -> bool:
    return False


is_compiled_with_xpu = is_compiled_with_rocm = is_compiled_with_cinn = is_compiled_with_cuda


def in_dynamic_mode() -> bool:
    return True


def disable_static(place: object = None) -> None:
    """There is no other mode."""


def enable_static() -> None:
    raise UnsupportedError("tensmith does not offer Paddle's static mode; use paddle.jit.to_static")


def create_parameter(
    shape: list[int],
    dtype: DTypeLike,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Any = None,
) -> Parameter:
    owner = Layer("create_parameter")
    chosen = name if attr is None else attr
    return owner.create_parameter(shape, chosen, dtype, is_bias, default_initializer)  # type: ignore[no-any-return]


# ---- Files ----


def _mapped(function: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_mapped(function, item) for item in value)
    return function(value)


def save(obj: Any, path: str | os.PathLike[str], protocol: int = 4) -> None:
    """Pickle `obj`, with arrays for its Tensors, as Paddle does a state dict. It is atomic."""
    if isinstance(obj, Layer):
        raise ArgumentError("a Layer cannot be saved; save its state_dict()")
    plain = _mapped(lambda x: x.numpy() if isinstance(x, Tensor) else x, obj)
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(target) as draft, draft.open("wb") as file:
        pickle.dump(plain, file, protocol)


def load(path: str | os.PathLike[str], return_numpy: bool = False) -> Any:
    """What save() or Paddle wrote. It is a pickle, so it can run code: load only what you trust."""
    loaded = pickle.loads(Path(path).read_bytes(), encoding="latin1")
    if isinstance(loaded, dict):
        loaded.pop("StructuredToParameterName@@", None)  # Paddle's table of its own names.

    def restore(x: Any) -> Any:
        is_numeric = isinstance(x, np.ndarray) and (x.dtype.kind in "biuf" or is_bfloat16(x.dtype))
        return Tensor(x) if is_numeric and not return_numpy else x

    return _mapped(restore, loaded)
