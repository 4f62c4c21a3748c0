"""Run a model once, and show or save its outputs."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensmith
from tensmith._convert import STRING_KINDS
from tensmith.cli import display, files, inputs, options

_VALUES_SHOWN = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_common(parser)
    parser.add_argument("-o", dest="archive", metavar="OUT.npz", type=Path, help="save the outputs")
    parser.add_argument(
        "--tensor",
        metavar="NAME",
        action="append",
        help="compute this tensor of the model instead of its outputs; may be repeated",
    )


def _arrays(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """Takes a sequence, a map or an optional apart, since tables and archives hold only arrays."""
    if isinstance(value, np.ndarray):
        yield name, value
    elif isinstance(value, dict):
        yield f"{name}/keys", np.array([*value])
        yield f"{name}/values", np.array([*value.values()])
    elif value and isinstance(value[0], dict):  # ZipMap's rows, which all have the same keys.
        yield f"{name}/keys", np.array([*value[0]])
        yield f"{name}/values", np.array([[*row.values()] for row in value], np.float32)
    else:
        yield from ((f"{name}/{index}", item) for index, item in enumerate(value or ()))


def _summary(name: str, array: NDArray[Any]) -> dict[str, Any]:
    summary = inputs.describe(name, array) | {"min": None, "mean": None, "max": None}
    if array.size and array.dtype.kind not in STRING_KINDS:
        array = files.portable(array)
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
    session = options.open_session(tensmith.Model(arguments.model), arguments)
    given = inputs.gather(session, arguments)
    results = session.run(given, arguments.tensor)
    outputs = dict(part for result in results.items() for part in _arrays(*result))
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
    described = [inputs.describe(*item) for item in given.items()]
    display.print_json({"inputs": described, "outputs": summaries})
