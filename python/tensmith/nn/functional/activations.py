"""Activations."""

from typing import Any

from tensmith.nn.functional.layouts import is_channels_first
from tensmith.tensor import Tensor, apply, clip, sigmoid, tanh, where
from tensmith.tensor.elementwise import as_float, cast
from tensmith.tensor.operation import operation, require


@operation("x")
def relu(x: Tensor) -> Tensor:
    return apply("Relu", x)


@operation("x")
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0) -> Tensor:
    """As clip(), but no gradient passes at a bound."""
    return where(x <= min, min, where(x >= max, max, x))


@operation("x")
def relu6(x: Tensor) -> Tensor:
    return hardtanh(x, 0, 6)


@operation("x")
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    return where(x > 0, x, x * negative_slope)


@operation("x", "weight")
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW") -> Tensor:
    """`weight` is the slope below 0: one for all, or one for each channel."""
    require(weight.ndim <= 1, f"the weight has {weight.ndim} axes, but must be a vector")
    later = x.ndim - 2 if is_channels_first(data_format) else 0
    return where(x > 0, x, x * weight.reshape([-1] + [1] * later if x.ndim else []))


@operation("x")
def gelu(x: Tensor, approximate: bool | str = False) -> Tensor:
    """With `approximate`, by way of tanh."""
    require(approximate in (False, True, "none", "tanh"), f"approximate is {approximate!r}")
    return apply(
        "Gelu", as_float(x), approximate="tanh" if approximate in (True, "tanh") else "none"
    )


@operation("x")
def silu(x: Tensor) -> Tensor:
    return as_float(x) * sigmoid(x)


@operation("x")
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return apply("Elu", as_float(x), alpha=float(alpha))


@operation("x")
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return apply("Celu", as_float(x), alpha=float(alpha))


@operation("x")
def selu(x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    return where(x > 0, x, elu(x) * alpha) * scale


@operation("x")
def mish(x: Tensor) -> Tensor:
    return apply("Mish", as_float(x))


@operation("x")
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    """log(1 + exp(beta x)) / beta; or x itself, where beta x is above `threshold`."""
    x = as_float(x)
    return where(x * beta > threshold, x, apply("Softplus", x * beta) / beta)


@operation("x")
def log_sigmoid(x: Tensor) -> Tensor:
    return -apply("Softplus", -as_float(x))


@operation("x")
def softsign(x: Tensor) -> Tensor:
    return apply("Softsign", as_float(x))


@operation("x")
def hardsigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    return hardtanh(as_float(x) * slope + offset, 0, 1)


@operation("x")
def hardswish(x: Tensor) -> Tensor:
    return as_float(x) * hardsigmoid(x)


@operation("x")
def hardshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return where(abs(x) <= threshold, 0, x)


@operation("x")
def softshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    return x - clip(x, -threshold, threshold)


@operation("x")
def tanhshrink(x: Tensor) -> Tensor:
    return as_float(x) - tanh(x)


@operation("x", "value")
def thresholded_relu(x: Tensor, threshold: float = 1.0, value: Any = 0.0) -> Tensor:
    return where(x > threshold, x, cast(value, x.dtype))


@operation("x")
def glu(x: Tensor, axis: int = -1) -> Tensor:
    """The first half along `axis`, times the sigmoid of the second."""
    values, gates = x.split(2, axis)
    return values * sigmoid(gates)
