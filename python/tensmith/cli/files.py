"""Reads and writes the NumPy files that are named on the command line."""

import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tensmith._convert import to_dtype
from tensmith.errors import FileError, InputError

_MAGIC_NUMBERS = (b"\x93NUMPY", b"PK")
_DAMAGE = (EOFError, SyntaxError, TokenError, ValueError, zipfile.BadZipFile, zlib.error)


def _load(path: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    try:
        with open(path, "rb") as file:
            if not file.peek().startswith(_MAGIC_NUMBERS):
                raise ValueError("it is neither a .npy nor a .npz file")
            loaded = np.load(file)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise FileError(f'cannot read "{path}": {error.strerror or error}') from error
    except _DAMAGE as error:
        raise FileError(f'cannot read "{path}": {error}') from error


def _split(argument: str, names: Collection[str]) -> tuple[str | None, str]:
    """Names and paths may both hold "=", so the model's names decide where one ends."""
    if matches := [name for name in names if argument.startswith(f"{name}=")]:
        name = max(matches, key=len)
        return name, argument[len(name) + 1 :]
    if "=" not in argument or os.path.exists(argument):
        return None, argument
    name, _, path = argument.partition("=")
    return name, path


def _read(argument: str, names: Collection[str], sole: str | None) -> dict[str, NDArray[Any]]:
    name, path = _split(argument, names)
    loaded = _load(path)
    if isinstance(loaded, np.ndarray):
        if (name := name or sole) is None:
            raise InputError(f'say which input "{path}" is, as in NAME={path}')
        return {name: loaded}
    if name is None:
        return loaded
    if name not in loaded and len(loaded) != 1:
        raise InputError(f'"{path}" has no array "{name}"; it has {", ".join(loaded) or "none"}')
    return {name: loaded[name if name in loaded else next(iter(loaded))]}


def read_inputs(
    arguments: Iterable[str], names: Collection[str], sole: str | None
) -> dict[str, NDArray[Any]]:
    """Read each [NAME=]FILE. `sole` is the input that a .npy file without a name stands for."""
    inputs: dict[str, NDArray[Any]] = {}
    for argument in arguments:
        for name, array in _read(argument, names, sole).items():
            if name in inputs:
                raise InputError(f'input "{name}" is given twice')
            if not isinstance(array, np.ndarray):
                raise FileError(f'"{name}" in "{argument}" is not an array')
            # The format has no bfloat16: NumPy writes it as two bytes of no type.
            inputs[name] = array.view(to_dtype("bfloat16")) if array.dtype == "V2" else array
    return inputs


def portable(array: NDArray[Any]) -> NDArray[Any]:
    """The same values in a type that NumPy alone can read back, and without unpickling."""
    if array.dtype == object:
        return array.astype(str)
    return array.astype(np.float32) if array.dtype.type.__module__ == "ml_dtypes" else array


def _write_archive(file: BinaryIO, arrays: Mapping[str, NDArray[Any]]) -> None:
    # np.savez() would take an output named "file" for its own parameter.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, portable(array))


def _replace(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    partial = path.with_name(f".tensmith-{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            _write_archive(file, arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_outputs(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write a .npz file, whole or not at all."""
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as file:
                _write_archive(file, arrays)
        else:
            _replace(path.resolve(), arrays)
    except OSError as error:
        raise FileError(f'cannot write "{path}": {error.strerror or error}') from error
