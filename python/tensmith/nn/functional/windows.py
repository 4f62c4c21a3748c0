"""Convolution, pooling, padding and resizing, on one to three spatial axes.

`data_format` is "NCHW" or "NHWC", or the like for another rank. A size is one int for all spatial
axes, or one for each. `padding` may also be a pair for each axis, in turn, or "same" or "valid".
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tensmith.nn.functional.layouts import channels_first, is_channels_first, laid_out
from tensmith.tensor import Tensor, apply, apply_several, where
from tensmith.tensor.elementwise import cast, widened
from tensmith.tensor.operation import choice, constant, integers, is_tensor, operation, require
from tensmith.tensor.shapes import iota, reshape_exactly

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Sizes | Sequence[Sequence[int]] | str

_LARGEST_WINDOW = 256


def per_axis(name: str, sizes: Any, rank: int) -> list[Any]:
    listed = list(sizes) if isinstance(sizes, list | tuple) else [sizes]
    require(len(listed) in (1, rank), f"{name} is {sizes}; it must be one number, or {rank}")
    return listed * (rank // len(listed))


def _images(x: Tensor, rank: int, data_format: str) -> Tensor:
    require(
        x.ndim == rank + 2, f"the input is {list(x.static_shape)}, but must have {rank + 2} axes"
    )
    return channels_first(x, data_format)


def _pads(padding: Any, rank: int, data_format: str) -> dict[str, Any]:
    if isinstance(padding, str):
        choice("padding", padding.lower(), ["same", "valid"])
        return {"auto_pad": "SAME_UPPER" if padding.lower() == "same" else "VALID"}
    if isinstance(padding, list) and padding and isinstance(padding[0], list):
        if len(padding) == rank + 2:  # With pairs for the batch and the channels.
            spatial = padding[2:] if is_channels_first(data_format) else padding[1:-1]
            require(sum(map(sum, spatial)) == sum(map(sum, padding)), "only space can be padded")
            padding = spatial
        padding = [amount for pair in padding for amount in pair]
    if isinstance(padding, list) and len(padding) == 2 * rank:
        return {"pads": padding[::2] + padding[1::2]}
    return {"pads": per_axis("padding", padding, rank) * 2}


def _named(body: Callable[..., Any], name: str) -> Any:
    body.__name__ = body.__qualname__ = name
    return operation("x", "weight", "bias")(body)


# ---- Convolution ----


def _convolution(rank: int) -> Callable[..., Tensor]:
    def convolve(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        data_format: str = "NCHW",
    ) -> Tensor:
        """`weight` is [out, in / groups, *window]."""
        options = _pads(padding, rank, data_format)
        options["strides"] = per_axis("stride", stride, rank)
        options["dilations"] = per_axis("dilation", dilation, rank)
        y = apply("Conv", _images(x, rank, data_format), weight, bias, group=groups, **options)
        return laid_out(y, data_format)

    return _named(convolve, f"conv{rank}d")  # type: ignore[no-any-return]


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    def convolve(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        data_format: str = "NCHW",
    ) -> Tensor:
        """`weight` is [in, out / groups, *window]."""
        options = _pads(padding, rank, data_format)
        options["strides"] = per_axis("stride", stride, rank)
        options["dilations"] = per_axis("dilation", dilation, rank)
        options["output_padding"] = per_axis("output_padding", output_padding, rank)
        x = _images(x, rank, data_format)
        return laid_out(
            apply("ConvTranspose", x, weight, bias, group=groups, **options), data_format
        )

    return _named(convolve, f"conv{rank}d_transpose")  # type: ignore[no-any-return]


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_transposed_convolution, (1, 2, 3))

# ---- Pooling ----


def _window(rank: int, size: Sizes, stride: Sizes | None, ceil_mode: bool) -> dict[str, Any]:
    return {
        "kernel_shape": per_axis("kernel_size", size, rank),
        "strides": per_axis("stride", size if stride is None else stride, rank),
        "ceil_mode": int(ceil_mode),
    }


def _max_pooling(rank: int) -> Callable[..., Any]:
    def pool(
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> Any:
        """With `return_mask`, it also gives each maximum's flat position within its image."""
        options = _window(rank, kernel_size, stride, ceil_mode) | _pads(padding, rank, data_format)
        x = _images(x, rank, data_format)
        y, *positions = apply_several("MaxPool", 1 + return_mask, x, **options)
        if not return_mask:
            return laid_out(y, data_format)
        return laid_out(y, data_format), laid_out(
            positions[0] % math.prod(x.shape[2:]), data_format
        )

    return _named(pool, f"max_pool{rank}d")  # type: ignore[no-any-return]


def _average_pooling(rank: int) -> Callable[..., Tensor]:
    def pool(
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        data_format: str = "NCHW",
    ) -> Tensor:
        """If `exclusive`, padding does not count towards a mean."""
        options = _window(rank, kernel_size, stride, ceil_mode) | _pads(padding, rank, data_format)
        x = _images(x, rank, data_format)
        y = apply("AveragePool", x, count_include_pad=int(not exclusive), **options)
        return laid_out(y, data_format)

    return _named(pool, f"avg_pool{rank}d")  # type: ignore[no-any-return]


def _pool_axis(x: Tensor, axis: int, count: int, is_maximum: bool) -> Tensor:
    """Window i runs from floor(i n / count) up to ceil((i + 1) n / count)."""
    n, later = x.shape[axis], [-1] * (x.ndim - axis - 1)
    if count == 1:
        return x.max(axis, True) if is_maximum else x.mean(axis, True)
    if not is_tensor(n) and n % count == 0:
        windows = x.unflatten(axis, [count, n // count])
        return windows.max(axis + 1) if is_maximum else windows.mean(axis + 1)
    i = iota(count).unsqueeze(1)
    starts, ends = i * n // count, ((i + 1) * n + count - 1) // count
    taps = starts + iota((n + count - 1) // count + 1)
    windows = apply("Gather", x, taps.minimum(n - 1), axis=axis)
    is_inside = (taps < ends).unsqueeze(later)
    if is_maximum:
        return where(is_inside, windows, -math.inf).max(axis + 1)
    sizes = cast((ends - starts).squeeze(1).unsqueeze(later), x.dtype)
    return where(is_inside, windows, 0).sum(axis + 1) / sizes


def _pool_whole(x: Tensor, is_maximum: bool) -> Tensor:
    """Both ways sum in an order that no layout changes, so a compiled network gets the same bits.
    A pool does that for the gradients too, but is less exact over a large window."""
    window: Any = x.static_shape[2:]
    if not is_maximum and None not in window and 0 < math.prod(window) <= _LARGEST_WINDOW:
        return apply("AveragePool", x, kernel_shape=window)
    rows = x.flatten(2).flatten(0, 1)
    y = rows.max(1) if is_maximum else rows.mean(1)
    return reshape_exactly(y, [*x.shape[:2], *[1] * len(window)])


def _adaptive_pooling(rank: int, is_maximum: bool) -> Callable[..., Tensor]:
    def pool(x: Tensor, output_size: Any, data_format: str = "NCHW") -> Tensor:
        """Pools to the given extents. None keeps one."""
        y, counts = (
            widened(_images(x, rank, data_format)),
            per_axis("output_size", output_size, rank),
        )
        require(all(n is None or n > 0 for n in counts), f"output_size is {output_size}")
        if counts == [1] * rank:
            y = _pool_whole(y, is_maximum)
        else:
            for axis, count in enumerate(counts, 2):
                y = y if count is None else _pool_axis(y, axis, count, is_maximum)
        return laid_out(cast(y, x.dtype), data_format)

    return _named(pool, f"adaptive_{'max' if is_maximum else 'avg'}_pool{rank}d")  # type: ignore[no-any-return]


max_pool1d, max_pool2d, max_pool3d = map(_max_pooling, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_average_pooling, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = (
    _adaptive_pooling(rank, is_maximum=False) for rank in (1, 2, 3)
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = (
    _adaptive_pooling(rank, is_maximum=True) for rank in (1, 2, 3)
)

# ---- Padding and resizing ----


@operation("x", "value")
def pad(
    x: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = 0, data_format: str = "NCHW"
) -> Tensor:
    """`pad` has pairs for spatial axes, from the last back; or for all axes, from the first."""
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    choice("mode", mode, list(modes))
    require(len(pad) % 2 == 0 and len(pad) <= 2 * x.ndim, f"pad is {pad}, for {x.ndim} axes")
    before, after = list(pad[::2]), list(pad[1::2])
    if len(before) < x.ndim:
        last = [] if is_channels_first(data_format) else [0]
        first = [0] * (x.ndim - len(before) - len(last))
        before, after = first + before[::-1] + last, first + after[::-1] + last
    return apply("Pad", x, integers(before + after), cast(value, x.dtype), mode=modes[mode])


@operation("x")
def interpolate(
    x: Tensor,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    data_format: str = "NCHW",
) -> Tensor:
    """Resizes the spatial axes to `size`, or by `scale_factor`."""
    modes = dict.fromkeys(["linear", "bilinear", "trilinear"], "linear")
    modes |= {"nearest": "nearest", "bicubic": "cubic"}
    choice("mode", mode, list(modes))
    require((size is None) != (scale_factor is None), "give either size or scale_factor")
    require(mode != "nearest" or not align_corners, "align_corners is not for the mode nearest")
    x, scales, sizes = channels_first(x, data_format), None, None
    if size is None:
        scales = constant([1, 1, *per_axis("scale_factor", scale_factor, x.ndim - 2)], "float32")
    else:
        sizes = integers([*x.shape[:2], *per_axis("size", size, x.ndim - 2)])
    mapping = (
        "align_corners" if align_corners else "asymmetric" if mode == "nearest" else "half_pixel"
    )
    options = {"coordinate_transformation_mode": mapping, "nearest_mode": "floor"}
    return laid_out(
        apply("Resize", x, None, scales, sizes, mode=modes[mode], **options), data_format
    )


@operation("x")
def pixel_shuffle(x: Tensor, upscale_factor: int, data_format: str = "NCHW") -> Tensor:
    y = apply("DepthToSpace", channels_first(x, data_format), blocksize=upscale_factor, mode="CRD")
    return laid_out(y, data_format)
