"""paddle.tensor.random. A `seed` of 0 draws from paddle.seed()'s generator."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from tensmith import random as _random
from tensmith.errors import ArgumentError
from tensmith.random import bernoulli, multinomial
from tensmith.random import permutation as randperm
from tensmith.tensor import Tensor, broadcast_tensors
from tensmith.tensor.shapes import Shape

__all__ = [
    "bernoulli",
    "gaussian",
    "multinomial",
    "normal",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "standard_normal",
    "uniform",
]


def gaussian(
    shape: Shape,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    return _random.normal(shape, mean, std, dtype, seed=seed or None)


def randn(shape: Shape, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return gaussian(shape, dtype=dtype)


standard_normal = randn


def randn_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return randn(x.shape, x.dtype if dtype is None else dtype)


def normal(
    mean: float | Tensor = 0.0,
    std: float | Tensor = 1.0,
    shape: Shape | None = None,
    name: str | None = None,
) -> Tensor:
    """A parameter that is a Tensor decides the shape and the type."""
    if tensors := [x for x in (mean, std) if isinstance(x, Tensor)]:
        extents = broadcast_tensors(tensors)[0].shape
        return _random.normal(extents, mean, std, tensors[0].dtype)
    if shape is None:
        raise ArgumentError("shape must be given unless mean or std is a Tensor")
    return _random.normal(shape, mean, std)


def uniform(
    shape: Shape,
    dtype: DTypeLike | None = None,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    name: str | None = None,
) -> Tensor:
    return _random.uniform(shape, min, max, dtype, seed=seed or None)


def rand(shape: Shape, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return uniform(shape, dtype, 0.0, 1.0)


def rand_like(x: Tensor, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return rand(x.shape, x.dtype if dtype is None else dtype)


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
    return _random.uniform(shape, low, high, np.int64 if dtype is None else dtype)
