"""Where a `data_format` has its channels. ONNX's operators want them on axis 1."""

from tensmith.tensor import Tensor, moveaxis
from tensmith.tensor.operation import choice

_FORMATS = ["NC", "NCL", "NCW", "NCHW", "NCDHW", "NLC", "NWC", "NHWC", "NDHWC"]


def is_channels_first(data_format: str) -> bool:
    choice("data_format", data_format, _FORMATS)
    return data_format.startswith("NC")


def channels_first(x: Tensor, data_format: str) -> Tensor:
    return x if is_channels_first(data_format) else moveaxis(x, -1, 1)


def laid_out(y: Tensor, data_format: str) -> Tensor:
    """Undoes channels_first()."""
    return y if is_channels_first(data_format) else moveaxis(y, 1, -1)
