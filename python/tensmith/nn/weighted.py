"""Layers that have weights.

`weight_attr` and `bias_attr` are as for Layer.create_parameter(): False leaves that one out.
"""

import math
from collections.abc import Sequence
from typing import Any

from tensmith.nn import functional
from tensmith.nn.functional.windows import Padding, Sizes, per_axis
from tensmith.nn.initializer import Constant, Normal
from tensmith.nn.layer import Layer, Parameter, computed
from tensmith.tensor import Tensor, full
from tensmith.tensor.operation import choice, require


class Linear(Layer):
    """x @ weight + bias. The weight is [in_features, out_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(name)
        self.in_features, self.out_features = in_features, out_features
        self.weight: Parameter = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias and bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return functional.linear(input, self.weight, self.bias)


class Embedding(Layer):
    """A row for each index. `sparse` has no effect on the results."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        sparse: bool = False,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        is_valid = -num_embeddings <= (padding_idx or 0) < num_embeddings
        require(is_valid, f"padding_idx is {padding_idx}, but there are {num_embeddings} rows")
        self.padding_idx = padding_idx
        self.weight: Parameter = self.create_parameter([num_embeddings, embedding_dim], weight_attr)
        if padding_idx is not None:
            rows = self.weight.numpy()
            rows[padding_idx] = 0
            self.weight._value = rows

    def forward(self, x: Tensor) -> Tensor:
        return functional.embedding(x, self.weight, self.padding_idx)


class PReLU(Layer):
    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.data_format = data_format
        self.weight = self.create_parameter(
            [num_parameters], weight_attr, None, False, Constant(init)
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.prelu(x, self.weight, self.data_format)


# ---- Convolution ----


class _Convolution(Layer):
    _rank: int
    _function: Any
    in_channels: int
    out_channels: int

    def _add_weights(
        self, channels: tuple[int, int], size: Sizes, groups: int, weight_attr: Any, bias_attr: Any
    ) -> None:
        """`channels` are in the order of the weight's first two axes."""
        is_even = groups > 0 and channels[0] % groups == channels[1] % groups == 0
        require(
            is_even, f"{channels[0]} and {channels[1]} channels do not split into {groups} groups"
        )
        window = per_axis("kernel_size", size, self._rank)
        shape = [channels[0], channels[1] // groups, *window]
        draws = Normal(0, math.sqrt(2 / (self.in_channels * math.prod(window))))
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=draws)
        self.bias = self.create_parameter([self.out_channels], bias_attr, is_bias=True)


class _Forward(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        choice("padding_mode", padding_mode, ["zeros", "reflect", "replicate", "circular"])
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.padding_mode, self.data_format = padding_mode, data_format
        self._border: list[int] = []
        if padding_mode != "zeros":
            require(
                not isinstance(padding, str), f"{padding_mode} padding must be given in numbers"
            )
            for amount in reversed(per_axis("padding", padding, self._rank)):
                self._border += [amount, amount]
        channels = out_channels, in_channels
        self._add_weights(channels, kernel_size, groups, weight_attr, bias and bias_attr)

    def forward(self, x: Tensor) -> Tensor:
        padding = self.padding
        if self._border:
            x, padding = functional.pad(x, self._border, self.padding_mode, 0, self.data_format), 0
        settings = self.stride, padding, self.dilation, self.groups, self.data_format
        return type(self)._function(x, self.weight, self.bias, *settings)  # type: ignore[no-any-return]


class _Transposed(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self._settings = stride, padding, output_padding, dilation, groups, data_format
        channels = in_channels, out_channels
        self._add_weights(channels, kernel_size, groups, weight_attr, bias and bias_attr)

    def forward(self, x: Tensor) -> Tensor:
        return type(self)._function(x, self.weight, self.bias, *self._settings)  # type: ignore[no-any-return]


class Conv1D(_Forward):
    _rank, _function = 1, functional.conv1d


class Conv2D(_Forward):
    """The weight is [out_channels, in_channels / groups, height, width]."""

    _rank, _function = 2, functional.conv2d


class Conv3D(_Forward):
    _rank, _function = 3, functional.conv3d


class Conv1DTranspose(_Transposed):
    _rank, _function = 1, functional.conv1d_transpose


class Conv2DTranspose(_Transposed):
    _rank, _function = 2, functional.conv2d_transpose


class Conv3DTranspose(_Transposed):
    _rank, _function = 3, functional.conv3d_transpose


# ---- Normalisation ----


class _Norm(Layer):
    def __init__(
        self, shape: Sizes, epsilon: float, weight_attr: Any, bias_attr: Any, name: str | None
    ) -> None:
        super().__init__(name)
        self.normalized_shape = list(shape) if isinstance(shape, Sequence) else [shape]
        self.epsilon = epsilon
        self.weight = self.create_parameter(
            self.normalized_shape, weight_attr, None, False, Constant(1)
        )
        self.bias = self.create_parameter(self.normalized_shape, bias_attr, is_bias=True)


class LayerNorm(_Norm):
    def __init__(
        self,
        normalized_shape: Sizes,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(normalized_shape, epsilon, weight_attr, bias_attr, name)

    def forward(self, input: Tensor) -> Tensor:
        shape = self.normalized_shape
        return functional.layer_norm(input, shape, self.weight, self.bias, self.epsilon)


class RMSNorm(_Norm):
    def __init__(
        self,
        normalized_shape: Sizes,
        epsilon: float = 1e-6,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(normalized_shape, epsilon, weight_attr, False, name)

    def forward(self, input: Tensor) -> Tensor:
        return functional.rms_norm(input, self.normalized_shape, self.weight, self.epsilon)


class GroupNorm(_Norm):
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_channels, epsilon, weight_attr, bias_attr, name)
        self.num_groups, self.data_format = num_groups, data_format

    def forward(self, input: Tensor) -> Tensor:
        settings = self.epsilon, self.weight, self.bias, self.data_format
        return functional.group_norm(input, self.num_groups, *settings)


class InstanceNorm(_Norm):
    """It always uses each image's own statistics, so `momentum` has no effect."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, weight_attr, bias_attr, name)
        self.data_format = data_format

    def forward(self, input: Tensor) -> Tensor:
        return functional.instance_norm(
            input,
            weight=self.weight,
            bias=self.bias,
            eps=self.epsilon,
            data_format=self.data_format,
        )


class BatchNorm(_Norm):
    """For any rank from 2. The running statistics are the buffers `_mean` and `_variance`,
    of which each step in training keeps the share `momentum`."""

    _mean: Tensor
    _variance: Tensor

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon, weight_attr, bias_attr, name)
        self.momentum, self.data_format = momentum, data_format
        self.use_global_stats = use_global_stats
        self.register_buffer("_mean", computed(lambda: full([num_features], 0.0)))
        self.register_buffer("_variance", computed(lambda: full([num_features], 1.0)))

    def forward(self, input: Tensor) -> Tensor:
        operands = input, self._mean, self._variance, self.weight, self.bias
        settings = self.momentum, self.epsilon, self.data_format, self.use_global_stats
        return functional.batch_norm(*operands, self.training, *settings)


BatchNorm1D = BatchNorm2D = BatchNorm3D = BatchNorm
InstanceNorm1D = InstanceNorm2D = InstanceNorm3D = InstanceNorm
