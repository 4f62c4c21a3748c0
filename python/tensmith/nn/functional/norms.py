"""Normalisations. A weight or a bias that is None is left out."""

import math
from collections.abc import Sequence

from tensmith.nn.functional.layouts import channels_first, laid_out
from tensmith.recording import is_inferring
from tensmith.tensor import Tensor, broadcast_tensors, clip, norm, rsqrt
from tensmith.tensor.elementwise import cast, widened
from tensmith.tensor.operation import is_tensor, operation, require
from tensmith.tensor.shapes import reshape_exactly


def _last_axes(x: Tensor, normalized_shape: int | Sequence[int]) -> list[int]:
    shape = list(normalized_shape) if isinstance(normalized_shape, Sequence) else [normalized_shape]
    own = x.static_shape[-len(shape) :]
    fits = len(own) == len(shape) and all(
        a is None or is_tensor(b) or a == b for a, b in zip(own, shape, strict=True)
    )
    require(fits, f"the input is {list(x.static_shape)}, which does not end in {shape}")
    return list(range(-len(shape), 0))


def _shaped(x: Tensor, axes: list[int], parameter: Tensor) -> Tensor:
    """A parameter for several axes may be flat."""
    parameter = cast(parameter, x.dtype)
    return parameter if parameter.ndim == len(axes) else parameter.reshape(x.shape[axes[0] :])


@operation("x", "weight", "bias")
def layer_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    """Over the last axes, which have `normalized_shape`."""
    axes, wide = _last_axes(x, normalized_shape), widened(x)
    centered = wide - wide.mean(axes, True)
    y = centered * rsqrt(centered.square().mean(axes, True) + epsilon)
    y = y if weight is None else y * _shaped(y, axes, weight)
    return cast(y if bias is None else y + _shaped(y, axes, bias), x.dtype)


@operation("x", "weight")
def rms_norm(
    x: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    epsilon: float = 1e-6,
) -> Tensor:
    axes, wide = _last_axes(x, normalized_shape), widened(x)
    y = wide * rsqrt(wide.square().mean(axes, True) + epsilon)
    return cast(y if weight is None else y * _shaped(y, axes, weight), x.dtype)


def _standardized(x: Tensor, axes: list[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """With the mean and the variance."""
    mean = x.mean(axes, True)
    variance = (x - mean).square().mean(axes, True)
    return (x - mean) * rsqrt(variance + epsilon), mean, variance


def _per_channel(y: Tensor, name: str, values: Tensor) -> Tensor:
    """`values`, along axis 1 of `y`."""
    shape, channels = list(values.static_shape), y.static_shape[1]
    fits = len(shape) == 1 and (shape == [channels] or None in (*shape, channels))
    require(fits, f"the {name} has shape {shape}, but the input has {channels} channels")
    return cast(values, y.dtype).unsqueeze([-1] * (y.ndim - 2))


def _rescaled(y: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    y = y if weight is None else y * _per_channel(y, "weight", weight)
    return y if bias is None else y + _per_channel(y, "bias", bias)


@operation("x", "weight", "bias")
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    images = widened(channels_first(x, data_format))
    channels = images.shape[1]
    is_even = is_tensor(channels) or channels % num_groups == 0
    require(is_even, f"{channels} channels do not split into {num_groups} groups")
    groups = images.unflatten(1, [num_groups, channels // num_groups]).flatten(2)
    y = _standardized(groups, [2], epsilon)[0].reshape(images.shape)
    return laid_out(cast(_rescaled(y, weight, bias), x.dtype), data_format)


@operation("x", "weight", "bias")
def instance_norm(
    x: Tensor,
    *,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    data_format: str = "NCHW",
) -> Tensor:
    require(x.ndim > 2, "the input needs at least one spatial axis")
    y = _standardized(widened(channels_first(x, data_format)), list(range(2, x.ndim)), eps)[0]
    return laid_out(cast(_rescaled(y, weight, bias), x.dtype), data_format)


@operation("x")
def _channels_last(x: Tensor, data_format: str) -> Tensor:
    require(x.ndim > 1, "the input needs an axis of channels")
    return channels_first(x, data_format).moveaxis(1, -1)


@operation("y")
def _channels_back(y: Tensor, data_format: str) -> Tensor:
    return laid_out(y.moveaxis(-1, 1), data_format)


@operation("x", "weight", "bias")
def _batch_norm_by(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
    data_format: str,
) -> Tensor:
    require(x.ndim > 1, "the input needs an axis of channels")
    images = widened(channels_first(x, data_format))
    centered = images - _per_channel(images, "mean", mean.detach())
    y = centered * rsqrt(_per_channel(images, "variance", variance.detach()) + epsilon)
    return laid_out(cast(_rescaled(y, weight, bias), x.dtype), data_format)


@operation("x", "weight", "bias", "momentum")
def _batch_norm_training(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    epsilon: float,
) -> tuple[Tensor, ...]:
    """On a channels-last `x`. The result comes with the next running statistics."""
    if is_inferring():
        return _batch_norm_by(x, mean, variance, weight, bias, epsilon, "NHWC"), mean, variance
    y, *found = _standardized(widened(x).flatten(0, -2), [0], epsilon)
    moved = []
    for name, old, new in zip(("mean", "variance"), (mean, variance), found, strict=True):
        blend = _per_channel(y, name, old) * momentum + new.squeeze(0) * (1 - momentum)
        moved.append(cast(blend, old.dtype).detach())
    return reshape_exactly(cast(_rescaled(y, weight, bias), x.dtype), x.shape), *moved


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Tensor:
    """In training it uses the batch's statistics, and moves the running ones towards them in place.

    As in ONNX, `momentum` is the share of the old value that is kept, and the variance is biased.
    """
    operands = running_mean, running_var, weight, bias
    if use_global_stats is None:
        use_global_stats = not training
    if use_global_stats:
        return _batch_norm_by(x, *operands, epsilon, data_format)
    # In a compiled network a convolution leaves its channels last. Moving them in steps of their
    # own has the sums over the batch run in the same order here, and give the same bits.
    x = _channels_last(x, data_format)
    y, mean, variance = _batch_norm_training(x, *operands, momentum, epsilon)
    running_mean.set_value(mean)
    running_var.set_value(variance)
    return _channels_back(y, data_format)


@operation("x")
def normalize(x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12) -> Tensor:
    """Divides by the p-norm along `axis`, or by `epsilon` if that is larger."""
    axis = 0 if x.ndim == 1 else axis
    return cast(widened(x) / clip(norm(widened(x), p, axis, True), min=epsilon), x.dtype)


@operation("x1", "x2")
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = broadcast_tensors([widened(x1), widened(x2)])
    squares = a.square().sum(axis) * b.square().sum(axis)
    return cast((a * b).sum(axis) * rsqrt(clip(squares, min=math.pow(eps, 2))), x1.dtype)
