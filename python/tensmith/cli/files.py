"""Writes the files that a command is asked for, each whole or not at all."""

import os
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tensmith.cli import spelling, values
from tensmith.errors import ArgumentError, FileError

_LONGEST_ENTRY = 0xFFFF  # Of a name in a zip file, in bytes.


def _replace(path: Path, write: Callable[[BinaryIO], object]) -> None:
    partial = path.with_name(f".tensmith-{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _write(path: Path, write: Callable[[BinaryIO], object]) -> None:
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must not be replaced.
            with path.open("wb") as file:
                write(file)
        else:
            _replace(Path(os.path.realpath(path)), write)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise FileError(f'cannot write "{path}": {error.strerror or error}') from error


def _write_archive(file: BinaryIO, arrays: Mapping[str, NDArray[Any]]) -> None:
    # np.savez() would take an output named "file" for its own parameter.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            entry = f"{name}.npy".encode(errors="backslashreplace")  # It may not be UTF-8.
            if len(entry) > _LONGEST_ENTRY:
                raise ArgumentError(f'the name "{name:.40}..." is too long for a .npz file')
            with archive.open(entry.decode(), "w", force_zip64=True) as member:
                np.save(member, values.portable(array))


def write_outputs(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """A .npz file, or a .npy file if that is its name."""
    if path.suffix.lower() != ".npy":
        _write(path, lambda file: _write_archive(file, arrays))
    elif len(arrays) == 1:
        _write(path, lambda file: np.save(file, values.portable(*arrays.values())))
    else:
        raise ArgumentError(
            f"a .npy file holds one array, but the outputs are {spelling.listing(arrays)}; "
            "write a .npz file, or choose one with --tensor"
        )


def report_path(given: str, model: str, suffix: str, opening: str) -> Path:
    """Where a report goes: by default here, and named after the model.

    Its option's value may be left out, so a file after it may have been meant as an input. Hence
    only an earlier report, which starts with `opening`, is ever replaced.
    """
    path = Path(given or Path(model).stem + suffix)
    if path.is_file():
        with path.open("rb") as file:
            if not opening.encode().startswith(file.read(len(opening))):
                raise FileError(f'"{path}" is no earlier report, so it is not replaced')
    return path


def write_text(path: Path, text: str) -> None:
    _write(path, lambda file: file.write(text.encode()))
