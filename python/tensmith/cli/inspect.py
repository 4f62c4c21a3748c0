"""Show a model's inputs, outputs, operators and weights, and the kernels that it runs as."""

import argparse
from pathlib import Path
from typing import Any

import tensmith
from tensmith.cli import display, files, inputs, kernels, options, page, values

_TIMED_SECONDS = 1.0
_MOST_TIMED_RUNS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_common(parser)
    parser.add_argument("--no-plan", action="store_true", help="only read the model")
    options.add_report(parser, "--html", page.SUFFIX, "a page that draws the graph and its kernels")


def _facts(model: dict[str, Any]) -> list[tuple[str, object]]:
    opsets = (f"{domain or 'ai.onnx'} {version}" for domain, version in model["opsets"].items())
    facts = {
        "Producer": model["producer"] or "?",
        "Opsets": ", ".join(opsets),
        "Nodes": model["nodes"],
        "Weights": display.size(model["weight_bytes"]),
    }
    return [*facts.items(), *model["metadata"].items()]


def _show_model(model: dict[str, Any]) -> None:
    display.table("Model", ["", ""], _facts(model))
    for side in ("inputs", "outputs"):
        rows = ([x["name"], x["dtype"] or "?", display.shape(x["shape"])] for x in model[side])
        display.table(side.title(), ["Name", "Type", "Shape"], rows)
    by_count = sorted(model["operators"].items(), key=lambda item: (-item[1], item[0]))
    display.table("Operators", ["Operator", ">Count"], by_count)


def _show_kernels(plan: dict[str, Any]) -> None:
    kernels.show_plan(plan)
    rows = ([index, *kernels.row(kernel)] for index, kernel in enumerate(plan["kernels"]))
    display.table("Kernels", [">#", *kernels.COLUMNS], rows)


def _profile(session: tensmith.Session, given: dict[str, Any], wants_times: bool) -> dict[str, Any]:
    options.settle(session, given)
    plan = session.profile(given)
    if not wants_times:
        return plan
    runs = _TIMED_SECONDS / max(plan["last_run"]["seconds"], _TIMED_SECONDS / _MOST_TIMED_RUNS)
    return session.profile(given, max(round(runs), 1))


def _page_facts(
    report: dict[str, Any], given: dict[str, Any], fault: Exception | None
) -> dict[str, list[tuple[str, object]]]:
    tables = {"Model": _facts(report)}
    if fault:
        return {"It cannot run": [("Error", fault)], **tables}
    if not (plan := report["plan"]):
        return tables
    total = display.duration(sum(kernel["seconds"] for kernel in plan["kernels"]))
    shapes = [
        (x["name"], x["dtype"] + display.shape(x["shape"])) for x in values.describe_all(given)
    ]
    return {
        "Plan": [("Time", total), *kernels.facts(plan).items()],
        "For the inputs": shapes,
    } | tables


def execute(arguments: argparse.Namespace) -> None:
    path = None
    if arguments.html is not None:
        path = files.report_path(arguments.html, arguments.model, page.SUFFIX, page.OPENING)
        page.find_dot()
    model = options.load_model(arguments)
    report = model.describe() | {"plan": None}
    del report["graph"]  # Its thousands of nodes would bury the rest.
    given, fault = {}, None
    try:
        if not arguments.no_plan:
            session = options.open_session(model, arguments)
            given = inputs.gather(session, arguments)
            report["plan"] = _profile(session, given, wants_times=path is not None)
    except tensmith.Error as error:
        fault = error  # A model that cannot run is the one whose description is wanted most.
    if path:
        facts = _page_facts(report, given, fault)
        title = Path(arguments.model).name
        files.write_text(path, page.render(title, model, facts, given, report["plan"]))
        display.note(f'wrote "{path}"')
    if arguments.json:
        display.print_json(report)
    elif not path:
        _show_model(report)
        if report["plan"]:
            _show_kernels(report["plan"])
    if fault:
        raise fault
