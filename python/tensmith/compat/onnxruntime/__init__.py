"""ONNX Runtime's Python interface, on tensmith. docs/onnxruntime.md says what is left out.

>>> import tensmith.compat.onnxruntime as onnxruntime
"""

import tensmith
from tensmith.compat.onnxruntime import capi
from tensmith.compat.onnxruntime._binding import IOBinding
from tensmith.compat.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from tensmith.compat.onnxruntime._session import (
    CUDA_PROVIDER,
    PROVIDER,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    set_seed,
)
from tensmith.compat.onnxruntime._values import OrtValue
from tensmith.device import has_device

# Libraries compare this with the least release that they need. It is the one that the tests follow.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_all_providers() -> list[str]:
    return [CUDA_PROVIDER, PROVIDER]


def get_available_providers() -> list[str]:
    return get_all_providers() if has_device("cuda") else [PROVIDER]


def get_device() -> str:
    return "GPU" if has_device("cuda") else "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"tensmith {tensmith.__version__}"


def _ignore(*_: object, **__: object) -> None:
    """tensmith logs nothing, reports to no one, and finds its libraries itself."""


disable_telemetry_events = enable_telemetry_events = _ignore
set_default_logger_severity = set_default_logger_verbosity = _ignore
preload_dlls = _ignore
