"""Decodes the files that hold inputs: NumPy's, ONNX's .pb, and JSON."""

import io
import json
import math
import os
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith._convert import STRING_KINDS, DType, is_float, to_array, to_dtype
from tensmith.cli import spelling
from tensmith.errors import FileError, InputError
from tensmith.session import ContainerInfo, TensorInfo

_NUMPY_SIGNATURES = (b"\x93NUMPY", b"PK")
# zipfile raises a RuntimeError for a password, as json does for deep nesting.
_DAMAGE = (EOFError, MemoryError, RuntimeError, SyntaxError, TokenError, ValueError)
_DAMAGE_TO_ARCHIVES = (zipfile.BadZipFile, zlib.error)
_NOT_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class Single(NamedTuple):
    """A file's one value, and the name that the file gives it, if any."""

    value: Any
    name: str = ""


class Json(NamedTuple):
    """A value as parsed. What it means depends on the input that it is for: see to_input()."""

    parsed: Any


def kind_of(info: TensorInfo | None) -> str:
    return info.kind if isinstance(info, ContainerInfo) else "tensor"


def read(path: str, info: TensorInfo | None) -> Single | dict[str, Any]:
    """One value, or several by name. `info` is the input that a single one would be for."""
    try:
        data = Path(path).read_bytes()  # It may be a pipe, in which NumPy could not seek.
        if not data:
            raise ValueError("it is empty")
        if data.startswith(_NUMPY_SIGNATURES):
            return _read_numpy(data)
        if path.lower().endswith(".pb"):
            return _read_protobuf(data, info, os.path.dirname(path))
        return _read_json(data, info, path.lower().endswith(".json"))
    except OSError as error:
        hint = spelling.similar_file(path) if isinstance(error, FileNotFoundError) else ""
        raise FileError(f'cannot read "{path}": {error.strerror or error}{hint}') from error
    except (*_DAMAGE, *_DAMAGE_TO_ARCHIVES) as error:
        raise FileError(f'cannot read "{path}": {str(error) or "out of memory"}') from error


def _typed(array: object) -> NDArray[Any]:
    if not isinstance(array, np.ndarray):
        raise ValueError("it is a zip file, but not of arrays")
    # The format has no bfloat16: NumPy writes it as two bytes of no type.
    return array.view(to_dtype("bfloat16")) if array.dtype == "V2" else array


def _read_numpy(data: bytes) -> Single | dict[str, Any]:
    loaded = np.load(io.BytesIO(data))
    if isinstance(loaded, np.ndarray):
        return Single(_typed(loaded))
    return {name: _typed(array) for name, array in loaded.items()}


def _read_protobuf(data: bytes, info: TensorInfo | None, folder: str) -> Single:
    """Nothing in such a file says which message it is, so the model's input decides."""
    import onnx  # It is slow to import, and nothing else here needs it.

    helper = onnx.numpy_helper
    message: Any
    convert: Any
    if isinstance(info, ContainerInfo) and info.is_optional:
        message, convert = onnx.OptionalProto(), helper.to_optional
    elif kind_of(info) == "sequence":
        message, convert = onnx.SequenceProto(), helper.to_list
    elif kind_of(info) == "map":
        message, convert = onnx.MapProto(), helper.to_dict
    else:
        message, convert = onnx.TensorProto(), lambda tensor: helper.to_array(tensor, folder)
    try:
        message.ParseFromString(data)
        return Single(convert(message), str(message.name))
    except Exception as error:  # Those of onnx and protobuf have no one base class.
        raise ValueError(f"it is no ONNX {type(message).__name__}: {error}") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f'it has the key "{key}" twice')
    return dict(pairs)


def _read_json(data: bytes, info: TensorInfo | None, is_named_so: bool) -> Single | dict[str, Any]:
    try:
        parsed = json.loads(data, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        if is_named_so or data.lstrip().startswith((b"[", b"{")):
            raise ValueError(f"it is not valid JSON: {error}") from error
        raise ValueError("it is neither a .npy nor a .npz file, nor JSON, nor named .pb") from error
    if not isinstance(parsed, dict):
        return Single(Json(parsed))
    if kind_of(info) == "map" and not any(isinstance(x, dict) for x in parsed.values()):
        return Single(Json(parsed))
    return {name: Json(value) for name, value in parsed.items()}


def _elements(parsed: Any, dtype: DType | None, name: str, index: tuple[int, ...] = ()) -> Any:
    """JSON has one kind of number, and none for NaN or the infinities."""
    if isinstance(parsed, list):
        return [_elements(item, dtype, name, (*index, i)) for i, item in enumerate(parsed)]
    wants_text = dtype is not None and dtype.kind in STRING_KINDS
    if isinstance(parsed, str):
        if wants_text or dtype is None:
            return parsed
        parsed = _NOT_FINITE.get(parsed, parsed)
    if isinstance(parsed, int | float) and not wants_text:
        return float(parsed) if dtype is not None and is_float(dtype) else parsed
    found = "an object" if isinstance(parsed, dict) else f"{json.dumps(parsed):.40}"
    raise InputError(
        f'input "{name}" has {found}{f" at {list(index)}" if index else ""}, where the model takes '
        f"{'a string' if wants_text else 'a number'}"
    )


def _json_tensor(parsed: Any, dtype: DType | None, name: str) -> NDArray[Any]:
    try:
        with np.errstate(over="raise"):
            return to_array(_elements(parsed, dtype, name), dtype, name)
    except (FloatingPointError, OverflowError) as error:
        raise InputError(f'input "{name}" has a number that is too large for {dtype}') from error
    except RecursionError as error:
        raise InputError(f'input "{name}" has too many axes') from error


def _json_map(parsed: dict[str, Any], info: ContainerInfo) -> dict[Any, Any]:
    values = _json_tensor([*parsed.values()], info.dtype, info.name).tolist()
    has_text_keys = info.key_dtype is None or info.key_dtype.kind in STRING_KINDS
    try:
        return dict(zip(map(str if has_text_keys else int, parsed), values, strict=True))
    except ValueError as error:
        raise InputError(f'the keys of input "{info.name}" must be integers') from error


def to_input(value: Any, info: TensorInfo) -> Any:
    """What read() gave for an input, with the model's type if it is from JSON."""
    if not isinstance(value, Json):
        return value
    parsed = value.parsed
    if not isinstance(info, ContainerInfo) or (info.kind == "tensor" and parsed is not None):
        return _json_tensor(parsed, info.dtype, info.name)
    if info.kind == "sequence" and isinstance(parsed, list):
        return [_json_tensor(item, info.dtype, info.name) for item in parsed]
    if info.kind == "map" and isinstance(parsed, dict):
        return _json_map(parsed, info)
    return parsed  # An empty optional, or else the library says what is wrong.
