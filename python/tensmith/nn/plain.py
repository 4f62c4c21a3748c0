"""Layers that have no weights: each calls one function, with settings that it was made with."""

import inspect
from typing import Any, ClassVar

from tensmith import tensor
from tensmith.nn import functional
from tensmith.nn.functional.layouts import is_channels_first
from tensmith.nn.layer import Layer
from tensmith.tensor import Tensor


class Applied(Layer):
    """Its arguments are those of `_function` that follow the `_operands` given to forward()."""

    _function: ClassVar[Any]
    _operands = 1

    def __init__(self, *settings: Any, name: str | None = None, **options: Any) -> None:
        super().__init__(name)
        signature = inspect.signature(type(self)._function)
        given = signature.bind(*[None] * self._operands, *settings, **options).arguments
        self._settings = dict(list(given.items())[self._operands :])

    def forward(self, x: Tensor) -> Any:
        return type(self)._function(x, **self._settings)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._settings.items())


class Paired(Applied):
    _operands = 2

    def forward(self, input: Tensor, label: Tensor) -> Any:  # type: ignore[override]
        return type(self)._function(input, label, **self._settings)


class Identity(Layer):
    def __init__(self, *ignored: Any, **options: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """By default it keeps only the first axis apart."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Tensor) -> Tensor:
        return tensor.flatten(input, self.start_axis, self.stop_axis)


class Dropout(Layer):
    """As functional.dropout(), while the Layer is training."""

    def __init__(
        self,
        p: float = 0.5,
        axis: Any = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self.p, self.axis, self.mode = p, axis, mode

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, self.p, self.axis, self.training, self.mode)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout2D(Dropout):
    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(p, [0, 1 if is_channels_first(data_format) else -1], name=name)


class CELU(Applied):
    _function = functional.celu


class ELU(Applied):
    _function = functional.elu


class GELU(Applied):
    _function = functional.gelu


class GLU(Applied):
    _function = functional.glu


class Hardshrink(Applied):
    _function = functional.hardshrink


class Hardsigmoid(Applied):
    _function = functional.hardsigmoid


class Hardswish(Applied):
    _function = functional.hardswish


class Hardtanh(Applied):
    _function = functional.hardtanh


class LeakyReLU(Applied):
    _function = functional.leaky_relu


class LogSigmoid(Applied):
    _function = functional.log_sigmoid


class LogSoftmax(Applied):
    _function = functional.log_softmax


class Mish(Applied):
    _function = functional.mish


class ReLU(Applied):
    _function = functional.relu


class ReLU6(Applied):
    _function = functional.relu6


class SELU(Applied):
    _function = functional.selu


class SiLU(Applied):
    _function = functional.silu


class Sigmoid(Applied):
    _function = functional.sigmoid


class Softmax(Applied):
    _function = functional.softmax


class Softplus(Applied):
    _function = functional.softplus


class Softshrink(Applied):
    _function = functional.softshrink


class Softsign(Applied):
    _function = functional.softsign


class Tanh(Applied):
    _function = functional.tanh


class Tanhshrink(Applied):
    _function = functional.tanhshrink


class ThresholdedReLU(Applied):
    _function = functional.thresholded_relu


class PixelShuffle(Applied):
    _function = functional.pixel_shuffle


class Upsample(Applied):
    _function = functional.interpolate


class MaxPool1D(Applied):
    _function = functional.max_pool1d


class MaxPool2D(Applied):
    _function = functional.max_pool2d


class MaxPool3D(Applied):
    _function = functional.max_pool3d


class AvgPool1D(Applied):
    _function = functional.avg_pool1d


class AvgPool2D(Applied):
    _function = functional.avg_pool2d


class AvgPool3D(Applied):
    _function = functional.avg_pool3d


class AdaptiveAvgPool1D(Applied):
    _function = functional.adaptive_avg_pool1d


class AdaptiveAvgPool2D(Applied):
    _function = functional.adaptive_avg_pool2d


class AdaptiveAvgPool3D(Applied):
    _function = functional.adaptive_avg_pool3d


class AdaptiveMaxPool1D(Applied):
    _function = functional.adaptive_max_pool1d


class AdaptiveMaxPool2D(Applied):
    _function = functional.adaptive_max_pool2d


class AdaptiveMaxPool3D(Applied):
    _function = functional.adaptive_max_pool3d


class BCELoss(Paired):
    _function = functional.binary_cross_entropy


class BCEWithLogitsLoss(Paired):
    _function = functional.binary_cross_entropy_with_logits


class CrossEntropyLoss(Paired):
    _function = functional.cross_entropy


class HuberLoss(Paired):
    _function = functional.huber_loss


class KLDivLoss(Paired):
    _function = functional.kl_div


class L1Loss(Paired):
    _function = functional.l1_loss


class MSELoss(Paired):
    _function = functional.mse_loss


class NLLLoss(Paired):
    _function = functional.nll_loss


class SmoothL1Loss(Paired):
    _function = functional.smooth_l1_loss


class CosineSimilarity(Paired):
    _function = functional.cosine_similarity
