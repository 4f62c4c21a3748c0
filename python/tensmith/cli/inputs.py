"""Gives a command its inputs: those in the files named, or else seeded random ones."""

import argparse
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tensmith.cli import display, formats, spelling
from tensmith.cli.random_inputs import random_inputs
from tensmith.errors import FileError, InputError
from tensmith.session import Session, TensorInfo


def _split(argument: str, names: Collection[str]) -> tuple[str | None, str]:
    """Names and paths may both hold "=". The files that exist, and then the names, decide."""
    cuts = [
        (argument[: sign.start()], os.path.expanduser(argument[sign.end() :]))
        for sign in re.finditer("=", argument)
    ]
    found = [cut for cut in cuts if os.path.exists(cut[1])]
    if known := [cut for cut in found if cut[0] in names]:
        return known[-1]
    if not cuts or os.path.exists(argument):
        return None, argument
    return (found or [cut for cut in reversed(cuts) if cut[0] in names] or cuts)[0]


def _guess_name(path: str, required: Sequence[str], names: Collection[str]) -> str | None:
    """The input that a file of one value stands for, if the command line does not say."""
    stem = Path(path).stem
    if stem in names:
        return stem
    numbered = re.fullmatch("input_([0-9]+)", stem)  # As in ONNX's test data.
    if numbered and path.endswith(".pb") and int(numbered[1]) < len(required):
        return required[int(numbered[1])]
    return required[0] if len(required) == 1 else None


def _read_file(
    path: str, name: str | None, required: Sequence[str], infos: Mapping[str, TensorInfo]
) -> dict[str, Any]:
    guess = _guess_name(path, required, infos) if name is None else name
    contents = formats.read(path, None if guess is None else infos[guess])
    if isinstance(contents, formats.Single):
        if name is None and contents.name and (guess is None or contents.name in infos):
            guess = contents.name
        if guess is None:
            raise InputError(
                f'say which input "{path}" is, as in NAME={path}; the model has '
                f"{spelling.listing(required)}"
            )
        return {guess: contents.value}
    if name is None:
        # np.savez() makes this name up for an array that is given without one.
        is_unnamed = [*contents] == ["arr_0"] and "arr_0" not in infos
        return {guess: contents["arr_0"]} if is_unnamed and guess else contents
    if name not in contents and len(contents) != 1:
        raise InputError(f'"{path}" has no "{name}"; it has {spelling.listing(contents)}')
    return {name: contents[name if name in contents else next(iter(contents))]}


def _files_in(argument: str, names: Collection[str]) -> Iterator[tuple[str | None, str]]:
    name, path = _split(argument, names)
    if name is not None:
        spelling.check_name(name, names)
        if not path:
            raise InputError(f'"{argument}" names no file')
    if name is not None or not os.path.isdir(path):
        yield name, path
    elif numbered := sorted(Path(path).glob("input_*.pb")):
        yield from ((None, str(file)) for file in numbered)
    else:
        raise FileError(f'"{path}" is a folder, and has no input_0.pb')


def _read_inputs(session: Session, arguments: Sequence[str]) -> dict[str, Any]:
    required = [info.name for info in session.inputs]
    infos = {info.name: info for info in session.inputs + session.optional_inputs}
    inputs: dict[str, Any] = {}
    for argument in arguments:
        for given_name, path in _files_in(argument, infos):
            for name, value in _read_file(path, given_name, required, infos).items():
                spelling.check_name(name, infos)
                if name in inputs:
                    raise InputError(f'input "{name}" is given twice')
                inputs[name] = formats.to_input(value, infos[name])
    return {name: inputs[name] for name in infos if name in inputs}


def gather(session: Session, arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.files:
        if arguments.shape:
            raise InputError("--shape is for random inputs; a file brings its own shape")
        return _read_inputs(session, arguments.files)
    for info in session.inputs:
        if (kind := formats.kind_of(info)) != "tensor":
            raise InputError(f'input "{info.name}" is a {kind}; give it in a JSON or .pb file')
    inputs = random_inputs(session.inputs, dict(arguments.shape), arguments.seed)
    if inputs:
        made = ", ".join(f"{name} {display.shape(x.shape)}" for name, x in inputs.items())
        display.note(f"using random inputs (seed {arguments.seed}): {made}")
    return inputs
