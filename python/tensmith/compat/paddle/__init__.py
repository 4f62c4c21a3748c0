"""The start of Paddle's interface: tensors, types and random creation."""

import numpy as np
from numpy.typing import DTypeLike

from tensmith._convert import BFLOAT16
from tensmith.compat.paddle import tensor
from tensmith.compat.paddle.tensor.random import normal, rand, randint, randn, uniform
from tensmith.random import seed
from tensmith.tensor import Operand, Tensor

__all__ = [
    "Tensor",
    "bfloat16",
    "bool",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "normal",
    "rand",
    "randint",
    "randn",
    "seed",
    "tensor",
    "to_tensor",
    "uint8",
    "uniform",
]

bool, uint8 = np.dtype(np.bool_), np.dtype(np.uint8)
int8, int16, int32, int64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
bfloat16 = BFLOAT16


def to_tensor(
    data: Operand,
    dtype: DTypeLike | None = None,
    place: object = None,
    stop_gradient: object = True,
) -> Tensor:
    """A copy of `data`. The place and `stop_gradient` have no effect on its values."""
    return Tensor(data, dtype)
