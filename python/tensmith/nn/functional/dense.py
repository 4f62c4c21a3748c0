"""Products with weights, lookups, dropout and attention."""

import math
from collections.abc import Sequence
from typing import Any

from tensmith import random
from tensmith._convert import is_float
from tensmith.errors import InputError
from tensmith.nn.functional.layouts import is_channels_first
from tensmith.recording import is_inferring
from tensmith.tensor import Tensor, matmul, softmax, where
from tensmith.tensor.elementwise import cast, widened
from tensmith.tensor.indexing import check_natural, rows_at
from tensmith.tensor.operation import axes_of, choice, operation, require
from tensmith.tensor.shapes import iota
from tensmith.tensor.types import BOOL, INT64


@operation("x", "weight", "bias")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ weight + bias. The weight is [in, out]."""
    y = matmul(x, weight)
    return y if bias is None else y + bias


@operation("x", "weight")
def _embedding(x: Tensor, weight: Tensor, padding_idx: int | None) -> Tensor:
    require(not is_float(x.dtype), f"the indices are {x.dtype}, but must be integers")
    x, count = cast(x, INT64), weight.shape[0]
    rows = rows_at(weight, x)
    return rows if padding_idx is None else where((x == padding_idx % count).unsqueeze(-1), 0, rows)


def embedding(
    x: Tensor, weight: Tensor, padding_idx: int | None = None, name: str | None = None
) -> Tensor:
    """The rows of `weight` at `x`. That at `padding_idx` reads as zeros, and gets no gradient."""
    try:
        return _embedding(x, weight, padding_idx)
    except InputError:
        check_natural("index", x, len(weight))
        raise


@operation("x")
def dropout(
    x: Tensor,
    p: float = 0.5,
    axis: int | Sequence[int] | None = None,
    training: bool = True,
    mode: str = "upscale_in_train",
) -> Tensor:
    """Zeroes each element with the chance `p`; or each slice, where `axis` names the axes that
    tell slices apart. The rest grow to keep the mean, unless `mode` is "downscale_in_infer"."""
    require(0 <= p <= 1, f"p is {p}; it must be between 0 and 1")
    choice("mode", mode, ["upscale_in_train", "downscale_in_infer"])
    if not training or p == 0 or is_inferring():
        return x._alias() if mode == "upscale_in_train" else x * (1 - p)
    axes = range(x.ndim) if axis is None else axes_of(axis, x.ndim)
    shape = [extent if i in axes else 1 for i, extent in enumerate(x.shape)]
    is_kept = random.uniform(shape, dtype="float32") >= p
    return where(is_kept, x * (1 / (1 - p)) if mode == "upscale_in_train" and p < 1 else x, 0)


@operation("x")
def dropout2d(
    x: Tensor, p: float = 0.5, training: bool = True, data_format: str = "NCHW"
) -> Tensor:
    """Zeroes whole channels."""
    return dropout(x, p, [0, 1 if is_channels_first(data_format) else -1], training)


@operation("query", "key", "value", "attn_mask")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
) -> Tensor:
    """Scaled dot products on [..., length, width]. A mask of bools says what may be attended to,
    and one of floats is added to the scores."""
    width: Any = query.shape[-1]
    scores = matmul(widened(query), widened(key), transpose_y=True) * width**-0.5
    if is_causal:
        scores = where(iota(query.shape[-2]).unsqueeze(1) >= iota(key.shape[-2]), scores, -math.inf)
    if attn_mask is not None and attn_mask.dtype == BOOL:
        scores = where(attn_mask, scores, -math.inf)
    elif attn_mask is not None:
        fault = f"the mask is {attn_mask.dtype}, but must be bools, or floats that are to be added"
        require(is_float(attn_mask.dtype), fault)
        scores += cast(attn_mask, scores.dtype)
    weights = dropout(softmax(scores), dropout_p, training=training)
    return cast(matmul(weights, widened(value)), query.dtype)
