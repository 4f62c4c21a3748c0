"""The arguments that every command takes: a model, its inputs, and how to run it."""

import argparse
from collections.abc import Mapping
from contextlib import suppress
from typing import get_args

import tensmith
from tensmith.session import Compile, TensorLike


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, listed = text.rpartition("=")
    extents = listed.replace("x", ",").split(",") if listed else []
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
        help="an input in a .npy file, or a .npz file of inputs; the default is random inputs",
    )
    add_shapes(parser, "a random input")
    parser.add_argument("--seed", type=_seed, default=0, help="of the random inputs (default: 0)")
    parser.add_argument("--threads", type=positive, help="default: one for each available CPU")
    parser.add_argument(
        "--instruction-set", choices=tensmith.instruction_sets(), help="default: the best"
    )
    parser.add_argument(
        "--compile", choices=get_args(Compile), default="auto", help="of loops (default: auto)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def open_session(model: tensmith.Model, arguments: argparse.Namespace) -> tensmith.Session:
    return tensmith.Session(
        model,
        arguments.threads,
        compile=arguments.compile,
        instruction_set=arguments.instruction_set,
    )


def settle(session: tensmith.Session, inputs: Mapping[str, TensorLike]) -> None:
    """Bring the session to the tier that long use would. Its profile says if that failed."""
    session.run(inputs)
    with suppress(tensmith.UnsupportedError, tensmith.FileError):
        session.compile()
