"""paddle.nn: tensmith's Layers, but for those whose arguments differ."""

# ruff: noqa: F403
# mypy: disable-error-code="no-redef, assignment, misc"
import importlib as _importlib
from typing import Any

from tensmith import nn as _own
from tensmith.compat.paddle.nn.attention import MultiHeadAttention as MultiHeadAttention
from tensmith.compat.paddle.nn.attention import TransformerEncoder as TransformerEncoder
from tensmith.compat.paddle.nn.attention import TransformerEncoderLayer as TransformerEncoderLayer
from tensmith.compat.paddle.nn.clip import ClipGradByGlobalNorm as ClipGradByGlobalNorm
from tensmith.compat.paddle.nn.clip import ClipGradByNorm as ClipGradByNorm
from tensmith.compat.paddle.nn.clip import ClipGradByValue as ClipGradByValue
from tensmith.nn import *
from tensmith.nn.plain import Applied, Paired
from tensmith.tensor import Tensor

# These take the place of tensmith's own modules, which came with the other names.
functional = _importlib.import_module(f"{__name__}.functional")
initializer = _importlib.import_module(f"{__name__}.initializer")

Silu = Swish = _own.SiLU
SmoothL1Loss = _own.HuberLoss


class CrossEntropyLoss(Paired):
    _function = functional.cross_entropy


class AvgPool1D(Applied):
    _function = functional.avg_pool1d


class BatchNorm(_own.BatchNorm):
    """The older form, which may apply an activation."""

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        *,
        data_layout: str = "NCHW",
        use_global_stats: bool = False,
    ) -> None:
        settings = param_attr, bias_attr, data_layout, use_global_stats or is_test or None
        super().__init__(num_channels, momentum, epsilon, *settings)
        self._act = getattr(functional, act) if act else None

    def forward(self, input: Tensor) -> Tensor:
        y = super().forward(input)
        return y if self._act is None else self._act(y)


class Conv1DTranspose(_own.Conv1DTranspose):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
        *more: Any,
        **options: Any,
    ) -> None:
        settings = kernel_size, stride, padding, output_padding, dilation, groups
        super().__init__(in_channels, out_channels, *settings, *more, **options)
