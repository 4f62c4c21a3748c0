"""NetBuilder's operations without operands: constants, ranges and random draws."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tensmith import random
from tensmith._convert import is_float
from tensmith.builder import Builder
from tensmith.compat.cinn._formulas import (
    at_least_1d,
    by_name,
    integers,
    iota,
    reshape_exactly,
    where,
)
from tensmith.errors import ArgumentError
from tensmith.tensor import Tensor, apply, as_dtype
from tensmith.tensor.operation import require


def _record(builder: Builder, value: ArrayLike, dtype: DTypeLike) -> Tensor:
    """Without a type, Python's numbers are bool, int64 or float64."""
    tensor = Tensor.of(builder, builder.initializer(np.asarray(value)))
    return tensor if isinstance(dtype, str) and not dtype else tensor.astype(dtype)


def _parse(text: str) -> float:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text) if text.strip().lstrip("+-").isdigit() else float(text)
    except ValueError:
        raise ArgumentError(f"the value is {text!r}, which is no number") from None


def constant(builder: Builder, value: ArrayLike, name: str = "", dtype: str = "") -> Tensor:
    """A scalar has the shape [1]."""
    return at_least_1d(_record(builder, value, dtype))


def fill_constant(
    builder: Builder,
    shape: Sequence[int],
    value: float | str,
    name: str = "",
    dtype: str | bool = "",
    force_cpu: bool = False,
) -> Tensor:
    """Where the type is left out, `force_cpu` may stand in its place."""
    number = _parse(value) if isinstance(value, str) else value
    scalar = _record(builder, number, "" if isinstance(dtype, bool) else dtype).reshape([])
    return apply("Expand", scalar, integers(shape))


def arange(builder: Builder, start: float, stop: float, step: float, dtype: str) -> Tensor:
    first, end, stride = np.array([start, stop, step], np.float32)
    require(stride != 0 and np.isfinite(end - first), "step must not be 0, nor a bound infinite")
    origin = _record(builder, first, np.float64)
    numbers = iota(origin, max(math.ceil((end - first) / stride), 0))
    return (origin + numbers.astype(np.float64) * float(stride)).astype(dtype)


def gaussian_random(
    builder: Builder,
    shape: Sequence[int],
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: str = "float32",
) -> Tensor:
    return random.normal(shape, _record(builder, mean, dtype), std, dtype, seed=seed or None)


def uniform_random(
    builder: Builder,
    shape: Sequence[int],
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    dtype: str = "float32",
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Tensor:
    require(is_float(as_dtype(dtype)), f"dtype is {dtype}, but it must be a float type")
    y = random.uniform(shape, _record(builder, min, dtype), max, dtype, seed=seed or None)
    if diag_num <= 0:
        return y
    require(diag_step >= 0, f"diag_step is {diag_step}, but it must not be negative")
    places, period = reshape_exactly(iota(y, math.prod(shape)), shape), diag_step + 1
    return where((places % period == 0) & (places < diag_num * period), diag_val, y)


def randint(
    builder: Builder,
    shape: Sequence[int],
    min: int = 0,
    max: int = 0,
    seed: int = 0,
    dtype: str = "int64",
) -> Tensor:
    require(as_dtype(dtype).kind in "iu", f"dtype is {dtype}, but it must be an integer type")
    limits = np.iinfo(dtype)
    require(
        limits.min <= min < max <= limits.max, f"[{min}, {max}) is empty, or does not fit {dtype}"
    )
    return random.uniform(shape, _record(builder, min, dtype), max, dtype, seed=seed or None)


OPERATIONS = by_name(constant, fill_constant, arange, gaussian_random, uniform_random, randint)
