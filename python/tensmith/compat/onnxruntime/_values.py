"""OrtValue: a value in this process's memory, which a run may read or write where it lies."""

import ctypes
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith import errors
from tensmith._convert import STRING_KINDS, DType, to_array, to_dtype

_ELEMENT_NAMES = {"float32": "float", "float64": "double", "object": "string"}


class MisuseError(errors.Error, RuntimeError):
    """What ONNX Runtime reports as a plain RuntimeError."""


def element_name(dtype: DType) -> str:
    return _ELEMENT_NAMES.get(dtype.name, dtype.name.replace("_", ""))


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise MisuseError(f"values can be only on the device 'cpu', not on {device_type!r}")


def _to_dtype(element_type: DTypeLike | int) -> DType:
    """An integer is one of ONNX's numbers for types."""
    if isinstance(element_type, int):
        import onnx.helper  # It is slow to import, and seldom needed.

        element_type = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    dtype = to_dtype(element_type)
    if dtype.kind in STRING_KINDS:
        raise MisuseError("an OrtValue cannot be made of strings")
    # ONNX Runtime packs these, and tensmith gives each element a byte.
    if re.fullmatch("u?int[24]|float[46]_.*", dtype.name):
        raise MisuseError(f"an OrtValue cannot be made of {dtype.name}")
    return dtype


def array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> NDArray[Any]:
    """The caller's memory, which the caller keeps alive."""
    dtype = _to_dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if not size:
        return np.empty(shape, dtype)
    if not address or min(shape, default=0) < 0:
        raise MisuseError(f"there is no tensor of shape {list(shape)} at address {address}")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)))


class OrtValue:
    """It holds what Session.run() takes and gives: an array, a list, a dict or None."""

    def __init__(self, value: Any) -> None:
        self._value = value

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """Shares the array's memory, if that is dense."""
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray) or numpy_obj.dtype.kind in STRING_KINDS:
            raise MisuseError("an OrtValue is made from a NumPy array that holds no strings")
        return cls(to_array(numpy_obj, None, "numpy_obj"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits as those of another type of the same size."""
        dtype = _to_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise MisuseError(f"{data.dtype.name} and {dtype.name} differ in size")
        return cls(cls.ortvalue_from_numpy(data)._value.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.zeros(shape, _to_dtype(element_type)))

    @classmethod
    def from_dlpack(cls, data: object, /) -> "OrtValue":
        return cls(to_array(data, None, "data"))

    def numpy(self) -> NDArray[Any]:
        """A view, and no copy."""
        if not isinstance(self._value, np.ndarray):
            raise MisuseError("this OrtValue holds no tensor")
        return self._value.view()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        source, target = np.asarray(data), self.numpy()
        if (source.size, source.dtype) != (target.size, target.dtype):
            found, wanted = (f"{x.size} of {x.dtype.name}" for x in (source, target))
            raise MisuseError(f"the new elements are {found}, but the OrtValue holds {wanted}")
        target[...] = source.reshape(target.shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return f"seq({OrtValue(self._value[0]).data_type()})"
        return f"tensor({element_name(self.numpy().dtype)})"

    def element_type(self) -> int:
        import onnx.helper

        return int(onnx.helper.np_dtype_to_tensor_dtype(self.numpy().dtype))

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(x, np.ndarray) for x in self._value)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> object:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def unwrap(value: object) -> Any:
    return value._value if isinstance(value, OrtValue) else value
