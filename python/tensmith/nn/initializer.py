"""First values for weights. An initializer is called with a shape and a type, and gives a Tensor;
or with a Tensor, which it fills."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from tensmith import random
from tensmith.tensor import Operand, Tensor, full
from tensmith.tensor.operation import choice, require


@dataclass
class ParamAttr:
    """How Layer.create_parameter() makes a parameter."""

    name: str | None = None
    initializer: Any = None
    trainable: bool = True


class Initializer:
    def __call__(self, target: list[int] | Tensor, dtype: DTypeLike | None = None) -> Tensor:
        if isinstance(target, Tensor):
            return target.copy_(self.make(target.shape, target.dtype))
        return self.make(target, dtype)

    def make(self, shape: list[int], dtype: DTypeLike | None) -> Tensor:
        raise NotImplementedError


@dataclass
class Constant(Initializer):
    value: float = 0.0

    def make(self, shape: list[int], dtype: DTypeLike | None) -> Tensor:
        return full(shape, self.value, dtype)


@dataclass
class Assign(Initializer):
    value: Operand

    def make(self, shape: list[int], dtype: DTypeLike | None) -> Tensor:
        tensor = Tensor(self.value, dtype)
        # Reshaping a matrix, such as a transposed weight, would scramble it. A flat value is fine.
        found, wanted = ([n for n in extents if n != 1] for extents in (tensor.shape, shape))
        fits = found == wanted or (tensor.ndim == 1 and tensor.size == math.prod(shape))
        require(fits, f"the value has shape {tensor.shape}, not {shape}")
        return tensor.reshape(shape)


@dataclass
class Normal(Initializer):
    mean: float = 0.0
    std: float = 1.0

    def make(self, shape: list[int], dtype: DTypeLike | None) -> Tensor:
        return random.normal(shape, self.mean, self.std, dtype)


@dataclass
class TruncatedNormal(Initializer):
    """Normal draws that lie between `a` and `b`."""

    mean: float = 0.0
    std: float = 1.0
    a: float = -2.0
    b: float = 2.0

    def make(self, shape: list[int], dtype: DTypeLike | None) -> Tensor:
        low, high = (math.erf((x - self.mean) / self.std / math.sqrt(2)) for x in (self.a, self.b))
        require(high - low > 0.02, "a and b must enclose at least 1% of the distribution")
        draws = random.normal(shape, self.mean, self.std, dtype)
        while (outside := (draws < self.a) | (draws > self.b)).any():
            draws = outside.where(random.normal(shape, self.mean, self.std, dtype), draws)
        return draws


@dataclass
class Uniform(Initializer):
    low: float = -1.0
    high: float = 1.0

    def make(self, shape: list[int], dtype: DTypeLike | None) -> Tensor:
        return random.uniform(shape, self.low, self.high, dtype)


def _fans(shape: list[int]) -> tuple[int, int]:
    """A matrix is [in, out], and a convolution's weight [out, in, ...]."""
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    window = math.prod(shape[2:])
    return (shape[0], shape[1]) if len(shape) == 2 else (shape[1] * window, shape[0] * window)


def _centered(shape: list[int], dtype: DTypeLike | None, std: float, is_uniform: bool) -> Tensor:
    bound = math.sqrt(3) * std
    return (Uniform(-bound, bound) if is_uniform else Normal(0, std)).make(shape, dtype)


@dataclass
class XavierNormal(Initializer):
    """The variance is gain² times 2 / (fan_in + fan_out)."""

    fan_in: int | None = None
    fan_out: int | None = None
    gain: float = 1.0

    def make(self, shape: list[int], dtype: DTypeLike | None) -> Tensor:
        fan_in, fan_out = _fans(shape)
        total = max((self.fan_in or fan_in) + (self.fan_out or fan_out), 1)
        std = self.gain * math.sqrt(2 / total)
        return _centered(shape, dtype, std, isinstance(self, XavierUniform))


class XavierUniform(XavierNormal):
    pass


@dataclass
class KaimingNormal(Initializer):
    """The variance is calculate_gain()² / fan_in."""

    fan_in: int | None = None
    negative_slope: float = 0.0
    nonlinearity: str = "relu"

    def make(self, shape: list[int], dtype: DTypeLike | None) -> Tensor:
        gain = calculate_gain(self.nonlinearity, self.negative_slope)
        std = gain / math.sqrt(max(self.fan_in or _fans(shape)[0], 1))
        return _centered(shape, dtype, std, isinstance(self, KaimingUniform))


class KaimingUniform(KaimingNormal):
    pass


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on weights that keeps the variance through an activation. `param` is a slope."""
    gains = dict.fromkeys(["linear", "sigmoid", "conv1d", "conv2d", "conv3d"], 1.0)
    gains |= {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}
    gains["leaky_relu"] = math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    choice("nonlinearity", nonlinearity, list(gains))
    return gains[nonlinearity]
