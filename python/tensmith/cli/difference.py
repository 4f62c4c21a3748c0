"""How far a result is from what a reference gave."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith._convert import is_float
from tensmith.cli import display


class Difference(NamedTuple):
    """`error` is the largest difference, as a share of the reference's largest finite value.

    It is infinite where no tolerance applies: to types, shapes, NaN, and all that is not a float.
    """

    name: str
    agrees: bool
    error: float
    detail: str


def measure(name: str, result: Any, expected: Any, tolerance: float) -> Difference:
    error, detail = _worst(result, expected)
    return Difference(name, error <= tolerance and math.isfinite(error), error, detail)


def _worst(result: Any, expected: Any) -> tuple[float, str]:
    if isinstance(result, Mapping) and isinstance(expected, Mapping):
        if result.keys() != expected.keys():
            return math.inf, "its keys are not the reference's"
        return _worst_element(
            np.array([result[key] for key in expected]), np.array([*expected.values()])
        )
    if isinstance(result, list) and isinstance(expected, list):
        if len(result) != len(expected):
            return math.inf, f"it has {len(result)} items, not {len(expected)}"
        return max(map(_worst, result, expected), default=(0.0, ""))
    result, expected = np.asarray(result), np.asarray(expected)
    if (result.dtype, result.shape) != (expected.dtype, expected.shape):
        found, wanted = (f"{x.dtype.name}{display.shape(x.shape)}" for x in (result, expected))
        return math.inf, f"it is {found}, not {wanted}"
    return _worst_element(result, expected)


def _float_errors(result: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    largest = np.abs(expected, where=np.isfinite(expected), out=np.zeros_like(expected)).max()
    with np.errstate(all="ignore"):
        errors = np.abs(result - expected) / largest
    same = (result == expected) | (np.isnan(result) & np.isnan(expected))
    return np.where(same, 0.0, np.where(np.isnan(errors), np.inf, errors))


def _worst_element(result: NDArray[Any], expected: NDArray[Any]) -> tuple[float, str]:
    if result.size == 0:
        return 0.0, ""
    if is_float(expected.dtype):
        errors = _float_errors(result, expected)
    else:
        errors = np.where(result == expected, 0.0, np.inf)
    index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    if errors[index] == 0:
        return 0.0, ""
    detail = f"element {display.shape(index)} is {result[index]!s}, not {expected[index]!s}"
    return float(errors[index]), detail
