"""Write a model as standalone C, with its weights, a program that runs it, and a Makefile."""

import argparse
import shlex
from typing import get_args

import tensmith
from tensmith.cli import display, options, spelling
from tensmith.exporter import Target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX file")
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the folder to write")
    options.add_shapes(parser, "an input")
    parser.add_argument("--target", choices=get_args(Target), help="default: this machine's")
    parser.add_argument(
        "--prefix", default="model", help="of the files, symbols and macros (default: model)"
    )
    parser.add_argument(
        "--embed-weights", action="store_true", help="link the weights into the program"
    )


def execute(arguments: argparse.Namespace) -> None:
    model = options.load_model(arguments)
    ports = model.describe()["inputs"]
    names = [port["name"] for port in ports]
    names += [x for port in ports for x in port["shape"] or () if isinstance(x, str)]
    for name, _ in arguments.shape:
        if name not in model.initializers:
            spelling.check_name(name, dict.fromkeys(names), "input or symbol")
    tensmith.export(
        model,
        arguments.output,
        dict(arguments.shape),
        target=arguments.target,
        prefix=arguments.prefix,
        embed_weights=arguments.embed_weights,
    )
    display.note(f"exported; build it with: make -C {shlex.quote(arguments.output)}")
