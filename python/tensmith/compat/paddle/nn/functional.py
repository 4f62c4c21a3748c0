"""paddle.nn.functional: tensmith's functions, but for those whose arguments differ."""

# ruff: noqa: F403
# mypy: disable-error-code="no-redef, assignment"
from typing import Any

from tensmith.nn import functional as _own
from tensmith.nn.functional import *
from tensmith.tensor import Tensor
from tensmith.tensor.operation import choice, operation, require

swish, upsample = _own.silu, _own.interpolate

# ---- Losses ----


@operation("input", "label", "weight")
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Without a reduction, the losses keep the classes' axis if the labels have it."""
    is_soft = label.is_floating_point()
    require(is_soft == soft_label or label_smoothing, "labels must be floats just if soft_label")
    options: dict[str, Any] = {
        "axis": axis,
        "label_smoothing": label_smoothing,
        "from_logits": use_softmax,
    }
    if is_soft and weight is not None:  # A sample's whole loss is scaled by its classes' weight.
        shares = (label.moveaxis(axis, -1) * weight).sum(-1)
        loss = _own.cross_entropy(input, label, reduction="none", **options) * shares
        choice("reduction", reduction, ["mean", "sum", "none"])
        if reduction != "none":
            loss = loss.sum() / shares.sum() if reduction == "mean" else loss.sum()
    else:
        loss = _own.cross_entropy(input, label, weight, ignore_index, reduction, **options)
    return loss.unsqueeze(axis) if reduction == "none" and label.ndim == input.ndim else loss


@operation("logits", "label")
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    require(label.is_floating_point() == soft_label, "labels must be floats just if soft_label")
    loss = _own.cross_entropy(logits, label, None, ignore_index, "none", axis=axis)
    loss = loss if loss.ndim == logits.ndim else loss.unsqueeze(axis)
    return (loss, logits.softmax(axis)) if return_softmax else loss


smooth_l1_loss = _own.huber_loss  # Its slope is `delta`.


@operation("input", "label")
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    return _own.mse_loss(input, label, "none")


@operation("label", "prior_dist")
def label_smooth(label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.1) -> Tensor:
    return label * (1 - epsilon) + epsilon * (
        1 / label.shape[-1] if prior_dist is None else prior_dist
    )


# ---- Layers ----


@operation("x", "weight")
def embedding(
    x: Tensor, weight: Tensor, padding_idx: int | None = None, sparse: bool = False
) -> Tensor:
    return _own.embedding(x, weight, padding_idx)


@operation("query", "key", "value", "attn_mask")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
) -> Tensor:
    """On [batch, length, heads, width]."""
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    return _own.attention(query, key, value, attn_mask, dropout_p, is_causal, training).swapaxes(
        1, 2
    )


@operation("x")
def avg_pool1d(
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
) -> Tensor:
    return _own.avg_pool1d(x, kernel_size, stride, padding, ceil_mode, exclusive)


@operation("x", "weight", "bias")
def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
    *,
    data_format: str = "NCL",
) -> Tensor:
    settings = stride, padding, output_padding, dilation, groups, data_format
    return _own.conv1d_transpose(x, weight, bias, *settings)


del conv3d_transpose  # noqa: F821  # Paddle orders its arguments differently.
