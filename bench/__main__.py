"""Chooses the workloads and runs their suites.

A suite is a module with WORKLOADS, a mapping from names, measure(name, settings), which
gives a record for JSON, and show(records), which prints them. Add one to SUITES.
"""

import argparse
import json
import os
import sys
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path

import tensmith
from bench import (
    chart,
    eager,
    engines,
    exported,
    gpu,
    inference,
    loops,
    new_shapes,
    programs,
    ranks,
    scaling,
    startup,
    training,
)
from bench.settings import BenchmarkError, Settings
from tensmith.cli import display, options

SUITES = [
    inference,
    startup,
    loops,
    new_shapes,
    scaling,
    exported,
    training,
    ranks,
    programs,
    eager,
    gpu,
]


def parse() -> argparse.Namespace:
    names = ", ".join(name for suite in SUITES for name in suite.WORKLOADS)
    parser = argparse.ArgumentParser(prog="python -m bench", epilog=f"Workloads: {names}.")
    parser.add_argument("patterns", metavar="WORKLOAD", nargs="*", help="a name or a glob")
    parser.add_argument("--threads", type=options.positive, default=2, help="default: 2")
    parser.add_argument("--rounds", type=options.positive, default=11, help="default: 11")
    parser.add_argument(
        "--models",
        type=Path,
        default=os.environ.get("TENSMITH_MODELS", "build/models"),
        help="the folder where models are kept (default: $TENSMITH_MODELS or build/models)",
    )
    parser.add_argument(
        "--torch-python",
        default=os.environ.get("TENSMITH_TORCH_PYTHON"),
        help="an interpreter with PyTorch, timm, transformers and onnx "
        "(default: $TENSMITH_TORCH_PYTHON, or one that micromamba installs in build/torch)",
    )
    parser.add_argument(
        "--compile",
        choices=["auto", "always", "never"],
        default="auto",
        help="tensmith's option, for whole models (default: auto)",
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the models' ratios")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the figures")
    arguments = parser.parse_args()
    for pattern in arguments.patterns:
        if not any(fnmatch(name, pattern) for suite in SUITES for name in suite.WORKLOADS):
            parser.error(f"no workload matches {pattern!r}; there are {names}")
    return arguments


def processor() -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, os.uname().machine)


def main() -> None:
    arguments = parse()
    settings = Settings(
        arguments.threads,
        arguments.rounds,
        arguments.models,
        arguments.torch_python,
        arguments.compile,
    )
    setup = {
        "Processor": f"{processor()} ({tensmith.instruction_sets()[-1]})",
        "Threads": settings.threads,
        "Rounds": settings.rounds,
        engines.OURS: tensmith.__version__,
        **{peer: version(engines.MODULES[peer]) for peer in inference.PEERS},
    }
    display.table("Set-up", ["", ""], setup.items())
    figures = {}
    for suite in SUITES:
        records = {}
        for name in suite.WORKLOADS:
            if any(fnmatch(name, pattern) for pattern in arguments.patterns or ["*"]):
                print(f"Measuring {name}", file=sys.stderr)
                records[name] = suite.measure(name, settings)
        if records:
            suite.show(records)
        if records and suite is inference and arguments.chart:
            chart.draw(records, arguments.chart)
        figures |= records
    if arguments.json:
        arguments.json.write_text(json.dumps({"setup": setup, "workloads": figures}, indent=2))


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, tensmith.Error) as error:
        sys.exit(f"bench: {error}")
