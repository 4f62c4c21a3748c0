"""paddle.tensor.random. A `seed` of 0 draws from paddle.seed()'s generator."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensmith import random as _random
from tensmith.errors import ArgumentError
from tensmith.tensor import DEFAULT_FLOAT, Tensor

__all__ = ["gaussian", "normal", "rand", "randint", "randn", "uniform"]

Shape: TypeAlias = Sequence[int] | Tensor


def _extents(shape: Shape) -> list[int]:
    return [int(extent) for extent in (shape.numpy() if isinstance(shape, Tensor) else shape)]


def _or_default(dtype: DTypeLike | None) -> DTypeLike:
    return DEFAULT_FLOAT if dtype is None else dtype


def gaussian(
    shape: Shape,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    return _random.normal(_extents(shape), mean, std, _or_default(dtype), seed=seed or None)


def randn(shape: Shape, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return gaussian(shape, dtype=dtype)


def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    shape: Shape | None = None,
    name: str | None = None,
) -> Tensor:
    """A parameter that is a Tensor decides the shape and the type."""
    if tensors := [x for x in (mean, std) if isinstance(x, Tensor)]:
        extents = np.broadcast_shapes(*(x.shape for x in tensors))
        return _random.normal(extents, mean, std, tensors[0].dtype)
    if shape is None:
        raise ArgumentError("shape must be given unless mean or std is a Tensor")
    return _random.normal(_extents(shape), mean, std)


def uniform(
    shape: Shape,
    dtype: DTypeLike | None = None,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Tensor:
    return _random.uniform(_extents(shape), min, max, _or_default(dtype), seed=seed or None)


def rand(shape: Shape, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return uniform(shape, dtype, 0.0, 1.0)


def randint(
    low: int = 0,
    high: int | None = None,
    shape: Shape = (1,),
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """Integers in [low, high), or in [0, low) if `high` is None."""
    if high is None:
        low, high = 0, low
    if low >= high:
        raise ArgumentError(f"the range [{low}, {high}) is empty")
    return _random.uniform(_extents(shape), low, high, np.int64 if dtype is None else dtype)
