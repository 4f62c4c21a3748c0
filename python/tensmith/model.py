"""An ONNX model in memory."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

from tensmith import _core
from tensmith._convert import is_float
from tensmith.errors import ArgumentError, FileError, MissingFileError, UnsupportedError


class ModelProto(Protocol):
    """What is used of onnx.ModelProto, so that onnx need not be installed."""

    def SerializeToString(self) -> bytes: ...  # noqa: N802


ModelSource: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto"


class _File(NamedTuple):
    path: str
    version: tuple[int, ...]

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "_File | None":
        try:
            found = os.stat(path)
            return cls(os.path.abspath(path), (found.st_ino, found.st_size, found.st_mtime_ns))
        except OSError:
            return None


class Initializers(Mapping[str, NDArray[Any]]):
    """A model's stored tensors, by name. Reading one copies it out."""

    def __init__(self, handle: _core.Model) -> None:
        self._handle = handle
        infos = handle.initializers()
        self._indices = {name: index for index, (name, _, _) in enumerate(infos)}
        self.dtypes = {name: dtype for name, dtype, _ in infos}
        self.shapes = {name: shape for name, _, shape in infos}

    @property
    def floats(self) -> list[str]:
        """The names of those that hold floats."""
        return [name for name, x in self.dtypes.items() if x is not None and is_float(x)]

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._handle.read_initializer(self._indices[name])

    def __contains__(self, name: object) -> bool:
        return name in self._indices

    def __iter__(self) -> Iterator[str]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class Model:
    """A parsed model: immutable, so that any number of sessions may share it.

    `source` is a path, a serialised model or an onnx.ModelProto. Its operators need not be
    supported. Raises FileError or ModelError.
    """

    _file: "_File | None" = None

    def __init__(self, source: ModelSource) -> None:
        self._handle = _read(source)
        if isinstance(source, str | os.PathLike):
            self._file = _File.at(source)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process may not have the file, so only a model past 2 GiB goes by its path."""
        try:
            return Model, (self.serialize(),)
        except UnsupportedError:
            if self._file is None:
                raise
        if _File.at(self._file.path) != self._file:
            raise FileError(f'"{self._file.path}" has changed since the model was read from it')
        return Model, (self._file.path,)

    def __copy__(self) -> "Model":
        return self

    def __deepcopy__(self, memo: object) -> "Model":
        return self

    @classmethod
    def _wrap(cls, handle: _core.Model) -> "Model":
        model = cls.__new__(cls)
        model._handle = handle
        return model

    @property
    def initializers(self) -> Initializers:
        """The main graph's stored tensors."""
        return Initializers(self._handle)

    def with_initializers(self, values: Mapping[str, object]) -> "Model":
        """A model with copies of `values` as initializers, which shares all else with this one.

        Each replaces the one of its name, whose shape it must have, or is added if the name is new.
        """
        dtypes = self.initializers.dtypes
        tensors = tuple((name, value, dtypes.get(name)) for name, value in values.items())
        return Model._wrap(self._handle.with_initializers(tensors))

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


def as_model(source: "ModelSource | Model") -> Model:
    return source if isinstance(source, Model) else Model(source)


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
