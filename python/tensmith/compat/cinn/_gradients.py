"""NetBuilder's `*_grad` operations. Each records its forward operation and differentiates that."""

from typing import Any

from tensmith.compat.cinn import _arithmetic, _layers
from tensmith.compat.cinn._formulas import by_name, gradients, integers, reshape_exactly
from tensmith.tensor import Tensor, apply
from tensmith.tensor.operation import require


def relu_grad(dout: Tensor, x: Tensor) -> Tensor:
    return gradients(_arithmetic.OPERATIONS["relu"], dout, x)[0]


def elementwise_add_grad(dout: Tensor, x: Tensor, y: Tensor, axis: int = -1) -> list[Tensor]:
    return gradients(lambda x, y: _arithmetic.OPERATIONS["add"](x, y, axis), dout, x, y)


def pool2d_grad(x: Tensor, y: Tensor, dy: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """Takes pool2d()'s options. `y` is not read."""
    return gradients(lambda x: _layers.pool2d(x, *arguments, **options), dy, x)[0]


def _varying_as(value: Tensor, model: Tensor) -> Tensor:
    return value + (model - apply("ai.tensmith:StopGradient", model))


def batch_norm_grad(
    dy: Tensor,
    x: Tensor,
    scale: Tensor,
    save_mean: Tensor,
    save_variance: Tensor,
    epsilon: float = 1e-5,
    data_layout: str = "NCHW",
) -> list[Tensor]:
    """The saved statistics are used as they are given, and vary with `x` as a batch's own do."""
    channel = _layers.channel_axis(x, data_layout)
    others = integers([axis for axis in range(x.ndim) if axis != channel])

    def normalize(x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
        own_mean = apply("ReduceMean", x, others)
        require(save_mean.shape == [x.shape[channel]], "save_mean must have a number a channel")
        mean = reshape_exactly(save_mean.astype(x.dtype), own_mean.shape)
        own_variance = apply("ReduceMean", (x - mean) * (x - mean), others, keepdims=0)
        variance = _varying_as(save_variance.astype(x.dtype), own_variance)
        mean = _varying_as(mean, own_mean)
        return _layers.batchnorm(x, scale, bias, mean, variance, epsilon, 0, data_layout)[0]

    return gradients(normalize, dy, x, scale, scale)


OPERATIONS = by_name(relu_grad, elementwise_add_grad, pool2d_grad, batch_norm_grad)
