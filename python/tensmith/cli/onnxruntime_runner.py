"""Asks ONNX Runtime for any tensors of a model, by declaring them to be outputs."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tensmith

_MODEL_GRAPH, _GRAPH_OUTPUT, _VALUE_NAME = 7, 12, 1


def _field(number: int, contents: bytes) -> bytes:
    """A protobuf field that holds a message or a string."""
    header, size = [number << 3 | 2], len(contents)
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + contents


def _with_outputs(path: str, names: Sequence[str]) -> bytes:
    """Protobuf merges messages that follow one another, so the onnx package is not needed."""
    declared = {output["name"] for output in tensmith.Model(path).describe()["outputs"]}
    added = (_field(_VALUE_NAME, name.encode()) for name in names if name not in declared)
    graph = b"".join(_field(_GRAPH_OUTPUT, value) for value in added)
    return Path(path).read_bytes() + _field(_MODEL_GRAPH, graph)


def run_onnxruntime(path: str, inputs: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    try:
        onnxruntime = importlib.import_module("onnxruntime")
    except ImportError as error:
        raise tensmith.Error(
            "ONNX Runtime is not installed; try pip install onnxruntime"
        ) from error
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its failures are raised as well as logged.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    folder = str(Path(path).absolute().parent)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    model = _with_outputs(path, names)
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        return dict(zip(names, session.run(names, inputs), strict=True))
    except Exception as error:  # Its errors have no one base class.
        raise tensmith.Error(f"ONNX Runtime failed: {error}") from error
