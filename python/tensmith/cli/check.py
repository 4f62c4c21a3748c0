"""Compare a model's results with a reference's, and name the first tensor that differs."""

import argparse
import bisect
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tensmith
from tensmith.cli import display, inputs, options
from tensmith.cli.difference import Difference, measure
from tensmith.cli.onnxruntime_runner import run_onnxruntime

Runner: TypeAlias = Callable[[Sequence[str]], Mapping[str, Any]]
Node: TypeAlias = Mapping[str, Any]

_REFERENCES = {
    "unoptimized": "the unoptimised plan",
    "reference": "the scalar evaluator",
    "onnxruntime": "ONNX Runtime",
}


def _tolerance(text: str) -> float:
    try:
        if float(text) >= 0:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of at least 0")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_common(parser)
    parser.add_argument(
        "--against", choices=_REFERENCES, default="unoptimized", help="default: unoptimized"
    )
    parser.add_argument(
        "--tolerance",
        type=_tolerance,
        help="as a share of a tensor's largest value (default: 1e-4, or 1e-2 for a model that "
        "has 16-bit floats)",
    )


def _default_tolerance(description: Mapping[str, Any]) -> float:
    ports = description["inputs"] + description["outputs"]
    dtypes = {port["dtype"] for port in ports}.union(description["weight_dtypes"])
    return 1e-2 if dtypes & {"float16", "bfloat16"} else 1e-4


def _live_after(nodes: Sequence[Node], count: int, outputs: Sequence[str]) -> list[str]:
    """What the first `count` nodes computed that the later ones, or the caller, still need."""
    needed = {name for node in nodes[count:] for name in node["reads"]}.union(outputs)
    return [name for node in nodes[:count] for name in node["outputs"] if name in needed]


def _find_first(
    nodes: Sequence[Node],
    outputs: Sequence[str],
    compare: Callable[[Sequence[str]], list[Difference]],
) -> dict[str, Any] | None:
    """Bisects for a node after which the live tensors differ, although before it they agree.

    A tensor that is asked for is stored, so asking for all of them would switch off the fusion that
    is being checked. Asking for those that cross one cut leaves it alone everywhere else.
    """
    faults: dict[int, list[Difference]] = {}

    def differs(count: int) -> bool:
        names = _live_after(nodes, count, outputs)
        faults[count] = [found for found in compare(names) if not found.agrees] if names else []
        return bool(faults[count])

    count = bisect.bisect_left(range(len(nodes) + 1), True, key=differs)
    if count not in faults:
        return None
    own = (found for found in faults[count] if found.name in nodes[count - 1]["outputs"])
    first = next(own, faults[count][0])
    node = next(node for node in nodes if first.name in node["outputs"])
    return first._asdict() | {"node": node["name"], "operator": node["operator"]}


def _runners(
    model: tensmith.Model, arguments: argparse.Namespace
) -> tuple[tensmith.Session, Runner, Runner]:
    session = options.open_session(model, arguments)
    given = inputs.gather(session, arguments)

    def runner(engine: tensmith.Session) -> Runner:
        def run(names: Sequence[str]) -> Mapping[str, Any]:
            engine.set_seed(arguments.seed % 2**64)  # Or else each run would draw afresh.
            return engine.run(given, names)

        return run

    if arguments.against == "onnxruntime":
        return session, runner(session), functools.partial(run_onnxruntime, arguments.model, given)
    reference = tensmith.Session(
        model,
        arguments.threads,
        instruction_set=arguments.instruction_set,
        engine=arguments.against,
        memory_limit=arguments.memory_limit,
    )
    return session, runner(session), runner(reference)


def _show(report: Mapping[str, Any]) -> None:
    rows = (
        [x["name"], f"{x['error']:.2g}", "agrees" if x["agrees"] else f"differs: {x['detail']}"]
        for x in report["outputs"]
    )
    title = f"Outputs beside {_REFERENCES[report['against']]}, within {report['tolerance']:g}"
    display.table(title, ["Name", ">Error", "Result"], rows)


def execute(arguments: argparse.Namespace) -> None:
    model = options.load_model(arguments)
    description = model.describe()
    session, run, run_reference = _runners(model, arguments)
    tolerance = arguments.tolerance
    if tolerance is None:
        tolerance = _default_tolerance(description)

    def compare(names: Sequence[str]) -> list[Difference]:
        results, expected = run(names), run_reference(names)
        return [measure(name, results[name], expected[name], tolerance) for name in names]

    outputs = list(dict.fromkeys(info.name for info in session.outputs))
    found = compare(outputs)
    wrong = [output.name for output in found if not output.agrees]
    first = _find_first(description["graph"]["nodes"], wrong, compare) if wrong else None
    report = {
        "against": arguments.against,
        "tolerance": tolerance,
        "outputs": [output._asdict() for output in found],
        "first": first,
    }
    (display.print_json if arguments.json else _show)(report)
    if first:
        raise tensmith.Error(
            f'the first tensor that differs is "{first["name"]}", from {first["operator"]} node '
            f'"{first["node"]}": {first["detail"]}'
        )
    if wrong:
        raise tensmith.Error(f'output "{wrong[0]}" differs')
