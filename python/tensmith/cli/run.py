"""Run a model once, and show or save its outputs."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensmith
from tensmith._convert import STRING_KINDS
from tensmith.cli import display, files, inputs, options, spelling, values

_VALUES_SHOWN = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_common(parser)
    parser.add_argument(
        "-o",
        "--output",
        dest="archive",
        metavar="OUT.npz",
        type=Path,
        help="save the outputs, or the only one as OUT.npy",
    )
    parser.add_argument(
        "--tensor",
        metavar="NAME",
        action="append",
        help="compute this tensor of the model instead of its outputs; may be repeated",
    )


def _check_tensors(model: tensmith.Model, wanted: Sequence[str]) -> None:
    description = model.describe()
    names = [name for node in description["graph"]["nodes"] for name in node["outputs"]]
    names += [*(port["name"] for port in description["inputs"]), *model.initializers]
    for name in wanted:
        spelling.check_name(name, names, "tensor")


def _summary(name: str, array: NDArray[Any]) -> dict[str, Any]:
    summary = values.describe(name, array) | {"min": None, "mean": None, "max": None}
    if array.size and array.dtype.kind not in STRING_KINDS:
        array = values.portable(array)
        with np.errstate(all="ignore"):
            mean = float(array.mean(dtype=np.float64))
            summary |= {"min": array.min().item(), "mean": mean, "max": array.max().item()}
    return summary


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _row(name: str, array: NDArray[Any]) -> list[str]:
    summary = _summary(name, array)
    first = [_number(value) for value in array.flat[:_VALUES_SHOWN].tolist()]
    return [
        name,
        f"{array.dtype.name}{display.shape(array.shape)}",
        *(_number(summary[statistic]) for statistic in ("min", "mean", "max")),
        " ".join(first + ["..."] * (array.size > _VALUES_SHOWN)),
    ]


def execute(arguments: argparse.Namespace) -> None:
    model = options.load_model(arguments)
    if (
        arguments.archive
        and arguments.archive.exists()
        and arguments.archive.samefile(arguments.model)
    ):
        raise tensmith.ArgumentError(f'-o would replace the model, "{arguments.model}"')
    if arguments.tensor:
        _check_tensors(model, arguments.tensor)
    session = options.open_session(model, arguments)
    given = inputs.gather(session, arguments)
    wanted = arguments.tensor and list(dict.fromkeys(arguments.tensor))
    outputs = values.to_arrays(session.run(given, wanted))
    if arguments.archive:
        files.write_outputs(arguments.archive, outputs)
    if not arguments.json:
        columns = ["Name", "Type", ">Min", ">Mean", ">Max", "Values"]
        display.table("Outputs", columns, (_row(*output) for output in outputs.items()))
        return
    summaries = [
        _summary(name, array) | ({} if arguments.archive else {"values": array.tolist()})
        for name, array in outputs.items()
    ]
    display.print_json({"inputs": values.describe_all(given), "outputs": summaries})
