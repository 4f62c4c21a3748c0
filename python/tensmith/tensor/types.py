"""Element types, and the rules by which they mix, which are Paddle's.

The C library never promotes, so operations insert the casts that these rules call for.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from tensmith._convert import DType, is_bfloat16, is_float, to_dtype
from tensmith.errors import ArgumentError

BOOL, INT64 = np.dtype(np.bool_), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)

# Of what is made from Python's floats, or with no type. A list, so that a guard can look inside.
default_dtype: list[DType] = [FLOAT32]

# As tsm_dtype numbers them.
_BFLOAT16_NUMBER = 16
_TYPE_NUMBERS: dict[DType, int] = {
    BOOL: 9,
    FLOAT16: 10,
    FLOAT32: 1,
    FLOAT64: 11,
    np.dtype(np.int8): 3,
    np.dtype(np.int16): 5,
    np.dtype(np.int32): 6,
    INT64: 7,
    np.dtype(np.uint8): 2,
    np.dtype(np.uint16): 4,
    np.dtype(np.uint32): 12,
    np.dtype(np.uint64): 13,
}


def as_dtype(dtype: DTypeLike | None) -> DType:
    """`dtype` as NumPy has it. Raises ArgumentError unless tensmith computes with it."""
    try:
        found = None if dtype is None else to_dtype(dtype)
    except TypeError:
        found = None
    if found is not None and not found.isnative:
        found = found.newbyteorder("=")
    if found is None or not (found in _TYPE_NUMBERS or is_bfloat16(found)):
        names = ", ".join(known.name for known in _TYPE_NUMBERS)
        raise ArgumentError(f"the type is {dtype!r}; it must be one of {names}, bfloat16")
    return found


def or_default(dtype: DTypeLike | None) -> DType:
    return default_dtype[0] if dtype is None else as_dtype(dtype)


def get_default_dtype() -> str:
    return default_dtype[0].name


def set_default_dtype(dtype: DTypeLike) -> None:
    """Choose the type of Python's floats, of new weights, and of zeros(), rand() and their like."""
    if not is_float(as_dtype(dtype)):
        raise ArgumentError(f"the default type must be a float, not {as_dtype(dtype)}")
    default_dtype[0] = as_dtype(dtype)


def type_number(dtype: DTypeLike) -> int:
    """ONNX's number for a type, as attributes give it."""
    return _TYPE_NUMBERS.get(as_dtype(dtype), _BFLOAT16_NUMBER)


def kind(dtype: DType) -> int:
    """Bools, integers and floats, in that order."""
    return 2 if is_float(dtype) else int(dtype != BOOL)


class Operand(NamedTuple):
    """What promotion knows of an operand."""

    dtype: DType
    has_axes: bool
    is_number: bool


def common_dtype(a: Operand, b: Operand) -> DType:
    """A number or a tensor without axes yields to one of its kind. Otherwise only floats mix."""
    if a.is_number != b.is_number:
        tensor, number = (b, a) if a.is_number else (a, b)
        if kind(number.dtype) <= kind(tensor.dtype):
            return tensor.dtype
        return FLOAT32 if is_float(number.dtype) else INT64
    if a.dtype == b.dtype:
        return a.dtype
    if kind(a.dtype) != kind(b.dtype):
        if not (a.has_axes and b.has_axes):
            return max(a.dtype, b.dtype, key=kind)
    elif a.has_axes != b.has_axes:
        return a.dtype if a.has_axes else b.dtype
    elif is_float(a.dtype):
        return np.dtype(f"f{max(a.dtype.itemsize, b.dtype.itemsize, 4)}")
    elif not a.has_axes and (wider := np.promote_types(a.dtype, b.dtype)).kind != "f":
        return wider
    raise ArgumentError(f"{a.dtype} and {b.dtype} do not mix; convert one with astype()")
