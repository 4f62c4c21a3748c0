"""The arguments that every command takes: a model, its inputs, and how to run it."""

import argparse
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import get_args

import tensmith
from tensmith.cli import spelling
from tensmith.session import Compile, TensorLike


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _size(text: str) -> int:
    """As in Docker, 2G is 2 GiB."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) *(?:([kmgt])i?)?b?", text.lower())
    count = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if not count:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 512M or 2GiB")
    return count


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    listed = listed.strip("[]() ").removesuffix(",")  # As Python and this program print shapes.
    extents = re.split("[,x]", listed) if listed else []
    if not name or not all(extent.strip().isdecimal() for extent in extents):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=1,128")
    return name, tuple(map(int, extents))


def add_shapes(parser: argparse.ArgumentParser, subject: str) -> None:
    parser.add_argument(
        "--shape",
        metavar="NAME=1,128",
        type=_named_shape,
        action="append",
        default=[],
        help=f"the shape of {subject}, or the extent of a symbol such as batch",
    )


def add_common(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument(
        "files",
        metavar="NAME=FILE",
        nargs="*",
        default=[],
        help="inputs in .npy, .npz, ONNX .pb or JSON files; the default is random inputs",
    )
    add_shapes(parser, "a random input")
    parser.add_argument("--seed", type=_seed, default=0, help="of the random inputs (default: 0)")
    parser.add_argument("--threads", type=positive, help="default: one for each available CPU")
    parser.add_argument(
        "--device", default="cpu", help="cpu, cuda, opencl or one such as cuda:1 (default: cpu)"
    )
    parser.add_argument(
        "--instruction-set", choices=tensmith.instruction_sets(), help="default: the best"
    )
    parser.add_argument(
        "--compile", choices=get_args(Compile), default="auto", help="of loops (default: auto)"
    )
    parser.add_argument(
        "--memory-limit", metavar="SIZE", type=_size, help="such as 2G (default: the machine's)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def add_report(parser: argparse.ArgumentParser, option: str, suffix: str, what: str) -> None:
    """The option's value is None without it, and empty for the default name."""
    parser.add_argument(
        option,
        metavar="FILE",
        nargs="?",
        const="",
        help=f"write {what} (default: the model's name with {suffix}, in this folder)",
    )


def load_model(arguments: argparse.Namespace) -> tensmith.Model:
    try:
        return tensmith.Model(arguments.model)
    except tensmith.MissingFileError as error:
        hint = spelling.similar_file(arguments.model)
        raise tensmith.MissingFileError(f"{error}{hint}") from error


def open_session(model: tensmith.Model, arguments: argparse.Namespace) -> tensmith.Session:
    return tensmith.Session(
        model,
        arguments.threads,
        arguments.device,
        compile=arguments.compile,
        instruction_set=arguments.instruction_set,
        memory_limit=arguments.memory_limit,
    )


def settle(session: tensmith.Session, inputs: Mapping[str, TensorLike]) -> None:
    """Bring the session to the tier that long use would. Its profile says if that failed."""
    session.run(inputs)
    with suppress(tensmith.UnsupportedError, tensmith.FileError):
        session.compile()
