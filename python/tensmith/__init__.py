"""tensmith: a tensor compiler and runtime.

>>> session = tensmith.Session("model.onnx")
>>> outputs = session.run({"x": x})
"""

from typing import TYPE_CHECKING, Any

from tensmith import _core, compat, jit, nn, optim, random
from tensmith.builder import Builder
from tensmith.device import DeviceInfo, devices
from tensmith.errors import (
    ArgumentError,
    CancelledError,
    DeviceError,
    Error,
    FileError,
    GradientError,
    IndexingError,
    InputError,
    MissingFileError,
    ModelError,
    NotFiniteError,
    OperandError,
    OutOfMemoryError,
    RankError,
    UnsupportedError,
)
from tensmith.exporter import export
from tensmith.jit import explain
from tensmith.model import Model
from tensmith.session import (
    ContainerInfo,
    Session,
    Statistics,
    TensorInfo,
    instruction_sets,
    operators,
)
from tensmith.tensor import Tensor, no_grad
from tensmith.trainer import History, Trainer

if TYPE_CHECKING:
    from tensmith.jit.transforms import grad, to_model, value_and_grad

__version__ = _core.version

__all__ = [
    "ArgumentError",
    "Builder",
    "CancelledError",
    "ContainerInfo",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "FileError",
    "GradientError",
    "History",
    "IndexingError",
    "InputError",
    "MissingFileError",
    "Model",
    "ModelError",
    "NotFiniteError",
    "OperandError",
    "OutOfMemoryError",
    "RankError",
    "Session",
    "Statistics",
    "Tensor",
    "TensorInfo",
    "Trainer",
    "UnsupportedError",
    "compat",
    "devices",
    "explain",
    "export",
    "grad",
    "instruction_sets",
    "jit",
    "nn",
    "no_grad",
    "operators",
    "optim",
    "random",
    "to_model",
    "value_and_grad",
]


def __getattr__(name: str) -> Any:
    """These need the translator, which is imported when first wanted."""
    if name not in ("grad", "to_model", "value_and_grad"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tensmith.jit import transforms

    return getattr(transforms, name)
