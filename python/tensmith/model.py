"""An ONNX model in memory."""

import os
from typing import Any, Protocol, TypeAlias

from tensmith import _core
from tensmith.errors import ArgumentError, FileError, MissingFileError


class ModelProto(Protocol):
    """What is used of onnx.ModelProto, so that onnx need not be installed."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"


class Model:
    """A parsed model: immutable, so that any number of sessions may share it.

    `source` is a path, a serialised model or an onnx.ModelProto. Its operators need not be
    supported. Raises FileError or ModelError.
    """

    def __init__(self, source: ModelSource) -> None:
        self._handle = _read(source)

    def describe(self) -> dict[str, Any]:
        """The inputs, outputs, opsets, operator counts, weight bytes, metadata and nodes."""
        return self._handle.describe()

    def to_dot(self) -> str:
        """A drawing of the graph, in Graphviz's language."""
        return self._handle.to_dot()

    def serialize(self) -> bytes:
        """The model with its weights, as the contents of an ONNX file."""
        return self._handle.serialize()

    def save(self, path: str | os.PathLike[str], *, external_data: bool = False) -> None:
        """Write an ONNX file atomically. Weights go beside it if asked, or if they pass 2 GiB."""
        self._handle.save(path, external_data)


def _read(source: ModelSource) -> _core.Model:
    if isinstance(source, str | os.PathLike):
        try:
            return _core.Model.load(source)
        except FileError as error:
            if os.path.exists(source):
                raise
            raise MissingFileError(*error.args) from None
    if isinstance(source, bytes | bytearray | memoryview):
        return _core.Model.parse(source)
    if hasattr(source, "SerializeToString"):
        return _core.Model.parse(source.SerializeToString())
    kind = type(source).__name__
    raise ArgumentError(f"a model must be a path, bytes or an onnx.ModelProto, not {kind}")
