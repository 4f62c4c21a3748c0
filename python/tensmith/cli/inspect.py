"""Show a model's inputs, outputs, operators and weights, and the kernels that it runs as."""

import argparse
from typing import Any

import tensmith
from tensmith.cli import display, inputs, kernels, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_common(parser)
    parser.add_argument("--no-plan", action="store_true", help="only read the model")


def _show_model(model: dict[str, Any]) -> None:
    opsets = (f"{domain or 'ai.onnx'} {version}" for domain, version in model["opsets"].items())
    facts = {
        "Producer": model["producer"] or "?",
        "Opsets": ", ".join(opsets),
        "Nodes": model["nodes"],
        "Weights": display.size(model["weight_bytes"]),
    }
    display.table("Model", ["", ""], [*facts.items(), *model["metadata"].items()])
    for side in ("inputs", "outputs"):
        rows = ([x["name"], x["dtype"] or "?", display.shape(x["shape"])] for x in model[side])
        display.table(side.title(), ["Name", "Type", "Shape"], rows)
    by_count = sorted(model["operators"].items(), key=lambda item: (-item[1], item[0]))
    display.table("Operators", ["Operator", ">Count"], by_count)


def _show_kernels(plan: dict[str, Any]) -> None:
    kernels.show_plan(plan)
    rows = ([index, *kernels.row(kernel)] for index, kernel in enumerate(plan["kernels"]))
    display.table("Kernels", [">#", *kernels.COLUMNS], rows)


def execute(arguments: argparse.Namespace) -> None:
    model = tensmith.Model(arguments.model)
    report = model.describe() | {"plan": None}
    del report["graph"]  # Its thousands of nodes would bury the rest.
    try:
        if not arguments.no_plan:
            session = options.open_session(model, arguments)
            given = inputs.gather(session, arguments)
            options.settle(session, given)
            report["plan"] = session.profile(given)
    finally:  # A model that cannot run is the one whose description is wanted most.
        if arguments.json:
            display.print_json(report)
        else:
            _show_model(report)
            if report["plan"]:
                _show_kernels(report["plan"])
