"""NetBuilder's neural-network layers. ONNX's take channels first, so NHWC is transposed there and
back; the library cancels that against its own change of layout."""

from collections.abc import Sequence

import numpy as np

from tensmith.compat.cinn._formulas import (
    Integers,
    as_real,
    at_least_1d,
    by_name,
    gradients,
    integers,
    reshape_exactly,
    where,
)
from tensmith.tensor import Attribute, Tensor, apply
from tensmith.tensor.operation import choice, require


def _is_channels_last(layout: str) -> bool:
    return choice("the layout", layout, ["NCHW", "NHWC", "AnyLayout"]) == "NHWC"


def _channels_first(x: Tensor, layout: str) -> Tensor:
    require(x.ndim == 4, f"the images are {x.shape}, but they must have 4 axes")
    return x.moveaxis(3, 1) if _is_channels_last(layout) else x


def _laid_out(y: Tensor, layout: str) -> Tensor:
    return y.moveaxis(1, 3) if _is_channels_last(layout) else y


def _pair(values: Integers) -> list[int]:
    listed = [int(value) for value in integers(values)]
    require(len(listed) in (1, 2), f"{listed} must have one entry, or one for each of 2 axes")
    return [listed[0], listed[-1]]


def _padding(amounts: Integers, algorithm: str) -> dict[str, Attribute]:
    """Four amounts are top, bottom, left and right."""
    if choice("padding_algorithm", algorithm, ["EXPLICIT", "SAME", "VALID"]) != "EXPLICIT":
        return {"auto_pad": "SAME_UPPER" if algorithm == "SAME" else "VALID"}
    listed = integers(amounts)
    return {"pads": listed[[0, 2, 1, 3]].tolist() if listed.size == 4 else _pair(amounts) * 2}


# ---- Convolution ----


def conv2d(
    x: Tensor,
    w: Tensor,
    strides: Integers = (1, 1),
    paddings: Integers = (0, 0),
    dilations: Integers = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> Tensor:
    """For NHWC, `w` is [out, h, w, in / groups] or, if that does not fit, as for NCHW."""
    x = _channels_first(x, data_format)
    if _is_channels_last(data_format) and w.ndim == 4 and w.shape[3] * groups == x.shape[1]:
        w = _channels_first(w, data_format)
    padding = _padding(paddings, padding_algorithm)
    y = apply(
        "Conv", x, w, strides=_pair(strides), dilations=_pair(dilations), group=groups, **padding
    )
    return _laid_out(y, data_format)


def depthwise_conv2d(
    x: Tensor,
    w: Tensor,
    strides: Integers = (1, 1),
    paddings: Integers = (0, 0),
    dilations: Integers = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> Tensor:
    """With `groups` left at 1, weights that take one channel make a group of each."""
    channels = _channels_first(x, data_format).shape[1]
    taken = w.shape[1::2] if _is_channels_last(data_format) else w.shape[1:2]
    if groups == 1 and 1 in taken:
        groups = channels
    return conv2d(x, w, strides, paddings, dilations, groups, data_format, padding_algorithm)


def conv(
    x: Tensor,
    w: Tensor,
    strides: Integers = (1, 1),
    paddings: Integers = (0, 0),
    dilations: Integers = (1, 1),
    groups: int = 1,
    conv_type: str = "forward",
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
    output_shape: Sequence[int] = (),
) -> Tensor:
    """Backwards, `x` is the weights or the images, `w` is the result's gradient, and the gradient
    of the other of those two has `output_shape`."""
    options = strides, paddings, dilations, groups, data_format, padding_algorithm
    if choice("conv_type", conv_type, ["forward", "backward_data", "backward_filter"]) == "forward":
        return conv2d(x, w, *options)
    require(len(output_shape) == 4, f"output_shape is {output_shape}, but it must have 4 extents")
    # A product's gradient does not depend on the factor that it is for, so any value will do.
    unknown = apply("Expand", apply("ReduceSum", w, keepdims=0), integers(output_shape))
    if conv_type == "backward_data":
        return gradients(lambda images: conv2d(images, as_real(x), *options), w, unknown)[0]
    return gradients(lambda weights: conv2d(as_real(x), weights, *options), w, unknown)[0]


# ---- Pooling and resizing ----


def _pool_rows(x: Tensor, count: int, is_maximum: bool) -> Tensor:
    """Pools the last axis to `count`. A short window repeats its last element; a mean skips it."""
    require(count > 0, f"the output's size is {count}, but it must be positive")
    extent, numbers = x.shape[-1], np.arange(count)[:, None]
    starts, ends = numbers * extent // count, -(-(numbers + 1) * extent // count)
    taps = starts + np.arange((ends - starts).max())
    windows = apply("Gather", x, np.minimum(taps, ends - 1), axis=-1)
    if is_maximum:
        return apply("ReduceMax", windows, integers(-1), keepdims=0)
    totals = apply("ReduceSum", where(Tensor(taps >= ends), 0, windows), integers(-1), keepdims=0)
    return totals / Tensor((ends - starts)[:, 0], x.dtype)


def pool2d(
    x: Tensor,
    pooling_type: str,
    kernel_size: Integers,
    stride: Integers = (1, 1),
    padding: Integers = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: str = "NCHW",
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Tensor:
    is_maximum = choice("pooling_type", pooling_type.lower(), ["max", "avg"]) == "max"
    y = as_real(_channels_first(x, data_format))
    if global_pooling:
        y = apply("GlobalMaxPool" if is_maximum else "GlobalAveragePool", y)
    elif adaptive:
        for count in reversed(_pair(kernel_size)):
            y = _pool_rows(y, count, is_maximum).transpose([0, 1, 3, 2])
    else:
        window = _padding(padding, padding_algorithm) | {"ceil_mode": int(ceil_mode)}
        window |= {"kernel_shape": _pair(kernel_size), "strides": _pair(stride)}
        window |= {} if is_maximum else {"count_include_pad": int(not exclusive)}
        y = apply("MaxPool" if is_maximum else "AveragePool", y, **window)
    return _laid_out(y.astype(x.dtype), data_format)


_RESIZE_MODES: dict[str, dict[str, Attribute]] = {
    "nearest": {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"},
    "bilinear": {"mode": "linear"},
    "bicubic": {"mode": "cubic", "cubic_coeff_a": -0.5},
}


def resize(x: Tensor, out_shape: Sequence[int], mode: str = "bilinear") -> Tensor:
    attributes = _RESIZE_MODES[choice("mode", mode, list(_RESIZE_MODES))]
    sizes, absent = _channels_first(x, "NCHW").shape[:2] + _pair(out_shape), np.zeros(0, np.float32)
    return apply("Resize", x, absent, absent, integers(sizes), **attributes)


# ---- The rest ----


def channel_axis(x: Tensor, layout: str) -> int:
    require(x.ndim >= 2, f"x is {x.shape}, but it must have a batch axis and a channel axis")
    return x.ndim - 1 if _is_channels_last(layout) else 1


def batchnorm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    data_layout: str = "NCHW",
    is_test: bool = True,
) -> list[Tensor]:
    """The variance that training saves and averages is the batch's own, with no correction."""
    channel = channel_axis(x, data_layout)
    others = integers([axis for axis in range(x.ndim) if axis != channel])
    wide, shape = as_real(x), [x.shape[channel]] + [1] * (x.ndim - 1 - channel)
    factor, term, center, spread = (
        reshape_exactly(parameter.astype(wide.dtype), shape)
        for parameter in (scale, bias, mean, variance)
    )
    statistics = []
    if not is_test:
        own_center = apply("ReduceMean", wide, others)
        own_spread = apply("ReduceMean", (wide - own_center) * (wide - own_center), others)
        pairs = (center, own_center), (spread, own_spread)
        running = [old * momentum + new * (1 - momentum) for old, new in pairs]
        center, spread = own_center, own_spread
        statistics = [each.reshape([-1]).astype(mean.dtype) for each in (center, spread, *running)]
    y = (wide - center) * (factor / apply("Sqrt", spread + epsilon)) + term
    return [y.astype(x.dtype), *statistics]


def softmax(
    x: Tensor, axes: Integers = (-1,), mode: str = "fast", data_format: str = "AnyLayout"
) -> Tensor:
    """Every mode shifts by the maximum, so large values are safe."""
    wide, listed = as_real(at_least_1d(x)), integers(axes)
    weights = apply("Exp", wide - apply("ReduceMax", wide, listed))
    return reshape_exactly(weights / apply("ReduceSum", weights, listed), x.shape).astype(x.dtype)


def relu6(a: Tensor, threshold: float = 6.0) -> Tensor:
    return apply("Clip", a, Tensor(0, a.dtype), Tensor(threshold, a.dtype))


def dropout_infer(
    x: Tensor, dropout_prob: float = 0.5, dropout_implementation: str = "downgrade_in_infer"
) -> Tensor:
    kinds = ["downgrade_in_infer", "upscale_in_train"]
    if choice("dropout_implementation", dropout_implementation, kinds) == "upscale_in_train":
        return x
    return (as_real(x) * (1 - dropout_prob)).astype(x.dtype)


OPERATIONS = by_name(
    conv2d, depthwise_conv2d, conv, pool2d, resize, batchnorm, softmax, relu6, dropout_infer
)
