"""Turns what a user passes as a tensor into an array that the library can read.

The extension calls to_array() for every value that is not such an array already. Anything with a
dtype is judged by that dtype, so that a call which works once works for all values. Python's own
numbers and lists have none, and are judged by their values.
"""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensmith import _core
from tensmith.errors import InputError

DType: TypeAlias = np.dtype[Any]

STRING_KINDS = "OSTU"


def to_dtype(dtype: DTypeLike) -> DType:
    """np.dtype(), which also knows the names of ml_dtypes' types.

    That package takes longer to import than NumPy does, so it waits until one of them is named.
    """
    try:
        return np.dtype(dtype)
    except TypeError:
        import ml_dtypes  # noqa: F401

        return np.dtype(dtype)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


class _Exporter(Protocol):
    def __dlpack__(self, **options: Any) -> Any: ...


class _Relabelled:
    """Stands between a DLPack tensor and NumPy, which would refuse bfloat16."""

    def __init__(self, tensor: _Exporter) -> None:
        self.tensor = tensor
        self.is_bfloat16 = False

    def __dlpack__(self, /, **options: Any) -> Any:
        capsule = self.tensor.__dlpack__(**options)
        self.is_bfloat16 = _core.relabel_bfloat16(capsule)
        return capsule


def is_float(dtype: DType) -> bool:
    """Whether it is a float of 16 bits or more."""
    return (dtype.kind == "f" and dtype.itemsize > 1) or is_bfloat16(dtype)


def _accepts(target: DType, source: DType) -> bool:
    if is_float(target) and source.kind in "iu":
        # NumPy calls int64 to float64 safe, but it rounds.
        magnitude_bits = 8 * source.itemsize - (source.kind == "i")
        return magnitude_bits <= (8 if is_bfloat16(target) else np.finfo(target).nmant + 1)
    return (is_float(target) and source.type is np.float64) or np.can_cast(source, target, "safe")


def needs_dlpack(value: object) -> bool:
    """Whether it is another library's tensor. NumPy's scalars have the method too, and so their
    classes, which name element types."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | np.generic | type)


def _as_is(value: Any) -> NDArray[Any]:
    if not needs_dlpack(value):
        return np.asarray(value)
    tensor = _Relabelled(value)
    array = np.from_dlpack(tensor)
    return array.view(to_dtype("bfloat16")) if tensor.is_bfloat16 else array


def _same_values(value: object, target: DType) -> NDArray[Any] | None:
    """`value` as an array of `target`, if that changes none of its numbers."""
    try:
        with np.errstate(all="ignore"):
            array = np.array(value, dtype=target, order="C")
    except (OverflowError, TypeError, ValueError):
        return None
    # Python compares integers with floats exactly, where NumPy would round both to float64.
    given = np.array(value, dtype=object).ravel()
    numbers = [number.item() if isinstance(number, np.generic) else number for number in given]
    return array if array.ravel().tolist() == numbers else None


def to_array(value: object, target: DType | None, name: str) -> NDArray[Any]:
    """A dense, aligned, native array of `target`, or of the value's own type if that is None.

    Strings become a new array of objects, which the extension checks one by one.
    """
    try:
        if (_as_is(value).dtype if target is None else target).kind in STRING_KINDS:
            return np.array(value, dtype=object, order="C")
        array = _as_is(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f'input "{name}" cannot be read as an array: {error}') from error
    if target is None:
        target = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    if _accepts(target, array.dtype):
        return np.require(array, target, ("C_CONTIGUOUS", "ALIGNED"))

    is_python = isinstance(value, list | tuple | range | int | float)
    if is_python and not isinstance(value, np.generic) and array.dtype.kind in "iufO":
        if (exact := _same_values(value, target)) is not None:
            return exact
        raise InputError(
            f'input "{name}" holds {array.dtype.name} values that would change as {target.name}, '
            "which the model takes"
        )
    if array.dtype.kind in "OSU" and not isinstance(value, np.ndarray):
        found = f"of type {type(value).__name__} and holds no numbers"
        raise InputError(f'input "{name}" is {found}, but the model takes {target.name}')
    raise InputError(
        f'input "{name}" is {array.dtype.name}, but the model takes {target.name}, which cannot '
        "hold every value of that type; convert it with astype()"
    )


def to_maps(parts: list[NDArray[Any]]) -> dict[Any, Any] | list[dict[Any, Any]]:
    """The dict that an array of keys and one of values stand for; or one for each row of values."""
    keys, values = (part.tolist() for part in parts)
    if parts[1].ndim == 1:
        return dict(zip(keys, values, strict=True))
    return [dict(zip(keys, row, strict=True)) for row in values]
