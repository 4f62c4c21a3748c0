"""Reads and writes the ONNX messages in which PopART programs keep their models.

A model that is read from a file takes its external data in. One that is given as bytes goes on
referring to it, by a path that is absolute or starts at the working directory, as in PopART.
"""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from tensmith._files import replacing
from tensmith.compat.popart._errors import popart_exception, require, require_type
from tensmith.compat.popart._types import Array, from_onnx_type, to_dtype, to_onnx_type

FileName: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = FileName | bytes

GRAPHCORE = "ai.graphcore"

# ---- Models ----


def load_model(source: Source) -> ModelProto:
    require_type("a model", source, bytes, str, os.PathLike)
    path = None if isinstance(source, bytes) else Path(source)
    try:
        model: ModelProto = ModelProto.FromString(path.read_bytes() if path else source)
        if not model.HasField("graph"):
            raise DecodeError("it has no graph")
    except (OSError, ValueError, DecodeError) as error:
        raise popart_exception(
            f"Failed to load a ModelProto from the string {source!r:.200} ({error}). Check that it "
            "is either a valid path to an existing onnx model file, or is a valid onnx ModelProto "
            "string."
        ) from None
    for tensor in stored_tensors(model.graph):
        if path and is_external(tensor):
            fill_tensor(tensor, _read_external(tensor, path.parent))
        elif tensor.data_type == TensorProto.FLOAT16 and tensor.int32_data:
            fill_tensor(tensor, read_tensor(tensor))
    return model


def save_model(model: ModelProto, filename: FileName) -> None:
    """ONNX wants external data named from the model's folder, so it is if it lies in there."""
    require_type("filename", filename, str, os.PathLike)
    if any(map(is_external, model.graph.initializer)):
        model = ModelProto.FromString(model.SerializeToString())
        folder = Path(filename).resolve().parent
        for tensor in filter(is_external, model.graph.initializer):
            path, offset = external_place(tensor)
            path = path.resolve()
            _refer(tensor, path.relative_to(folder) if folder in path.parents else path, offset)
    _write_whole(Path(filename), model.SerializeToString())


def _write_whole(path: Path, content: bytes | bytearray) -> None:
    """Whatever goes wrong, an earlier file stays as it was."""
    target = path.resolve()
    require(target.parent.is_dir(), f"Cannot write '{path}': its parent directory does not exist")
    try:
        with replacing(target) as draft:
            draft.write_bytes(content)
    except OSError as error:
        raise popart_exception(f"Cannot write '{path}': {error.strerror or error}") from None


def graphs_within(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph itself, and its subgraphs at every depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_within(attribute.g)


def nodes_within(graph: GraphProto) -> Iterator[NodeProto]:
    return (node for inner in graphs_within(graph) for node in inner.node)


def stored_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    for inner in graphs_within(graph):
        yield from inner.initializer
        for node in inner.node:
            yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))


def opsets_of(model: ModelProto) -> dict[str, int]:
    """The default domain is spelt ""."""
    return {domain_name(entry.domain): entry.version for entry in model.opset_import}


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def keep_only(entries: Any, kept: Sequence[bool]) -> None:
    """Removes entries from a message's list."""
    for index in reversed(range(len(kept))):
        if not kept[index]:
            del entries[index]


# ---- Tensors ----


def read_tensor(tensor: TensorProto) -> Array:
    if is_external(tensor):
        return _read_external(tensor, Path())
    dtype, count = from_onnx_type(tensor.data_type), math.prod(tensor.dims)
    try:
        if dtype == np.float16 and len(tensor.int32_data) == (count + 1) // 2 and count:
            # PopART packs two to an entry. For one element, that is the standard form as well.
            packed = np.array(tensor.int32_data, np.int32).view(np.float16)
            return packed[:count].reshape(tensor.dims)
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise popart_exception(f"The data of tensor '{tensor.name}' is damaged: {error}") from None


def make_tensor(array: Array, name: str = "") -> TensorProto:
    return fill_tensor(TensorProto(name=name), array)


def fill_tensor(tensor: TensorProto, array: Array) -> TensorProto:
    """Replaces all but the name. FLOAT goes into float_data, where PopART programs look for it."""
    dtype, name = to_dtype(array.dtype), tensor.name
    encoded = TensorProto(raw_data=array.astype(dtype, copy=False).tobytes()).SerializeToString()
    if dtype == np.float32:
        # Packed floats differ from raw bytes only in the field's tag, and this spares a slow loop.
        encoded = bytes([TensorProto.FLOAT_DATA_FIELD_NUMBER << 3 | 2]) + encoded[1:]
    tensor.ParseFromString(encoded)
    tensor.name, tensor.data_type = name, to_onnx_type(dtype)
    tensor.dims.extend(array.shape)
    return tensor


def add_initializer(graph: GraphProto, name: str, array: Array) -> TensorProto:
    """PopART lists each initializer as an input too."""
    tensor = fill_tensor(graph.initializer.add(name=name), array)
    graph.input.append(onnx.helper.make_tensor_value_info(name, tensor.data_type, array.shape))
    return tensor


def declared_shape(value: ValueInfoProto) -> list[int | str] | None:
    """An extent that is left open is its symbol, or "?"."""
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        extent.dim_value if extent.HasField("dim_value") else extent.dim_param or "?"
        for extent in value.type.tensor_type.shape.dim
    ]


# ---- External data ----


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def external_place(tensor: TensorProto) -> tuple[Path, int]:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    offset = entries.get("offset", "0")
    require(offset.isdecimal(), f"Tensor '{tensor.name}' has external data at offset '{offset}'")
    return Path(entries.get("location", "")), int(offset)


def _read_external(tensor: TensorProto, folder: Path) -> Array:
    path, offset = external_place(tensor)
    if (folder / path).exists():
        path = folder / path
    dtype, count = from_onnx_type(tensor.data_type), math.prod(tensor.dims)
    require(
        path.is_file() and 0 <= count * dtype.itemsize <= path.stat().st_size - offset,
        f"The data of tensor '{tensor.name}' should be in '{path}', which is missing or too short",
    )
    return np.fromfile(path, dtype, count, offset=offset).reshape(tensor.dims)


def _refer(tensor: TensorProto, path: Path, offset: int) -> None:
    size = math.prod(tensor.dims) * from_onnx_type(tensor.data_type).itemsize
    tensor.CopyFrom(TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims))
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in ("location", path), ("offset", offset), ("length", size):
        tensor.external_data.add(key=key, value=str(value))


def write_external(path: Path, contents: Sequence[tuple[TensorProto, Array]]) -> None:
    """A tensor that is in the file already keeps its place, and the others are appended."""
    data = bytearray(path.read_bytes() if path.is_file() else b"")
    offsets = []
    for tensor, array in contents:
        offsets.append(external_place(tensor)[1] if is_external(tensor) else len(data))
        data.extend(bytes(max(offsets[-1] - len(data), 0)))
        data[offsets[-1] : offsets[-1] + array.nbytes] = array.tobytes()
    _write_whole(path, data)
    for (tensor, _), offset in zip(contents, offsets, strict=True):
        _refer(tensor, path, offset)


def move_initializers_out(model: ModelProto, ids: Sequence[str], filename: FileName) -> None:
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for name in ids:
        require(name in tensors, f"Tensor '{name}' is not an initializer")
        require(
            not is_external(tensors[name]), f"Tensor '{name}' already has an external data_location"
        )
    write_external(Path(filename), [(tensors[name], read_tensor(tensors[name])) for name in ids])


# ---- Attributes ----


def make_attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, np.ndarray):
        value = make_tensor(value)
    if isinstance(value, list) and not value:
        return AttributeProto(name=name, type=AttributeProto.INTS)
    return onnx.helper.make_attribute(name, value)


def read_attribute(attribute: AttributeProto) -> Any:
    require(attribute.type, f"Attribute '{attribute.name}' has no type")
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return read_tensor(value)
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def read_attributes(node: NodeProto) -> Mapping[str, Any]:
    return {attribute.name: read_attribute(attribute) for attribute in node.attribute}
